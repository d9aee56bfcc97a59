// SPDX-License-Identifier: MIT
#include "drill.h"

#include <stdlib.h>

#include <shmbell/collective.h>

#include "../../lib/support/check.h"
#include "../../lib/support/traffic.h"

#define WORD sizeof(uint32_t)

enum kind {
	BARRIER,
	BROADCAST,
	GATHER,
	GATHERV,
	ALLGATHER,
	ALLGATHERV,
	SCATTER,
	SCATTERV,
	ALLTOALL,
	ALLTOALLV,
	REDUCE,
	ALLREDUCE,
	REDUCE_SCATTER,
	REDUCE_SCATTERV,
	SCAN,
	EXSCAN,
};

_Static_assert(EXSCAN + 1 == DRILL_KINDS, "callers can choose every kind");

/* Whether a rank has a block for each rank, and not one for all. */
static bool addressed(const struct drill *d)
{
	return (d->kind >= SCATTER && d->kind <= ALLTOALLV) || d->kind == REDUCE_SCATTER ||
	       d->kind == REDUCE_SCATTERV;
}

static uint32_t word_of(const struct drill *d, int from, int to, size_t index)
{
	uint64_t pair = (uint64_t)from * DRILL_RANKS + (addressed(d) ? to : 0);

	return (uint32_t)((d->seed + index) * (2 * pair + 1) * 0x9e3779b97f4a7c15 >> 32);
}

static size_t words_of(const struct drill *d, int from, int to)
{
	if (d->kind == GATHERV || d->kind == ALLGATHERV || d->kind == SCATTERV ||
	    d->kind == ALLTOALLV)
		return word_of(d, from, to, 0) % (d->words + 1);
	if (d->kind == REDUCE_SCATTERV)
		return word_of(d, 0, to, 0) % (d->words + 1);
	return d->kind == BARRIER ? 0 : d->words;
}

void drill_prepare(struct drill *d, struct shmbell_group *g, int kind, size_t words, uint64_t seed)
{
	uint32_t *next;

	drill_free(d);
	*d = (struct drill){
		.g = g, .seed = seed, .rank = shmbell_rank(g), .ranks = shmbell_ranks(g)
	};
	d->kind = kind;
	d->root = (int)random_below(&seed, d->ranks);
	d->words = words;
	next = d->in = calloc(d->words * d->ranks, WORD);
	d->out = calloc(d->words * d->ranks, WORD);
	CHECK(d->in && d->out);
	for (int rank = 0; rank < d->ranks; rank++) {
		d->gives[rank] = words_of(d, d->rank, rank) * WORD;
		d->takes[rank] = words_of(d, rank, d->rank) * WORD;
		for (size_t i = 0; i < d->gives[rank] / WORD; i++)
			*next++ = word_of(d, d->rank, rank, i);
	}
}

#define CALL(name, ...)                                               \
	(queued ? shmbell_i##name(d->g, ##__VA_ARGS__, &d->request) : \
		  shmbell_##name(d->g, ##__VA_ARGS__, timeout))
#define SUMMED d->in, d->words, SHMBELL_UINT32, SHMBELL_SUM, d->out

int drill_call(struct drill *d, bool queued, int64_t timeout)
{
	size_t bytes = d->gives[0], counts[DRILL_RANKS];

	switch (d->kind) {
	case BARRIER:
		return CALL(barrier);
	case BROADCAST:
		return CALL(broadcast, d->root, d->rank == d->root ? d->in : d->out, bytes);
	case GATHER:
		return CALL(gather, d->root, d->in, bytes, d->out);
	case GATHERV:
		return CALL(gatherv, d->root, d->in, bytes, d->out, d->takes, NULL);
	case ALLGATHER:
		return CALL(allgather, d->in, bytes, d->out);
	case ALLGATHERV:
		return CALL(allgatherv, d->in, bytes, d->out, d->takes, NULL);
	case SCATTER:
		return CALL(scatter, d->root, d->in, bytes, d->out);
	case SCATTERV:
		return CALL(scatterv, d->root, d->in, d->gives, NULL, d->out, d->takes[d->root]);
	case ALLTOALL:
		return CALL(alltoall, d->in, bytes, d->out);
	case ALLTOALLV:
		return CALL(alltoallv, d->in, d->gives, NULL, d->out, d->takes, NULL);
	case REDUCE:
		return CALL(reduce, d->root, SUMMED);
	case ALLREDUCE:
		return CALL(allreduce, SUMMED);
	case REDUCE_SCATTER:
		return CALL(reduce_scatter, SUMMED);
	case REDUCE_SCATTERV:
		for (int rank = 0; rank < d->ranks; rank++)
			counts[rank] = d->gives[rank] / WORD;
		return CALL(reduce_scatterv, d->in, counts, SHMBELL_UINT32, SHMBELL_SUM, d->out);
	case SCAN:
		return CALL(scan, SUMMED);
	default:
		return CALL(exscan, SUMMED);
	}
}

/* Whether our result has something of @rank's. */
static bool takes_from(const struct drill *d, int rank)
{
	switch (d->kind) {
	case BROADCAST:
		return rank == d->root && rank != d->rank;
	case SCATTER:
	case SCATTERV:
		return rank == d->root;
	case GATHER:
	case GATHERV:
	case REDUCE:
		return d->rank == d->root;
	case SCAN:
		return rank <= d->rank;
	case EXSCAN:
		return rank < d->rank;
	default:
		return true;
	}
}

/* Take away all that is due, after which nothing may be left. */
bool drill_is_right(const struct drill *d)
{
	uint32_t *block = d->out;

	for (int rank = 0; rank < d->ranks; rank++) {
		if (!takes_from(d, rank))
			continue;
		for (size_t i = 0; i < d->takes[rank] / WORD; i++)
			block[i] -= word_of(d, rank, d->rank, i);
		block += d->kind < REDUCE ? d->takes[rank] / WORD : 0;
	}
	for (size_t i = 0; i < d->words * d->ranks; i++)
		if (d->out[i])
			return false;
	return true;
}

void drill_free(struct drill *d)
{
	free(d->in);
	free(d->out);
}
