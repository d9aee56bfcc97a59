// SPDX-License-Identifier: MIT
/*
 * No collective gives wrong data, or lets a rank out before all are in. After each regroup the
 * members name the era by gathering nonces, and then go through a sequence that follows from it.
 */
#include "worker.h"

#include <string.h>

#include <shmbell/collective.h>

#define MOST_WORDS (20 * KIB) /* more than a stage holds */

enum kind {
	BARRIER,
	ALLGATHER,
	BROADCAST,
	ALLREDUCE
};

struct call {
	enum kind kind;
	size_t words;
	int root;
	uint64_t seed;
};

static struct call next_call(const struct worker *w)
{
	uint64_t state = (uint64_t)w->era << 32 | w->collectives;
	struct call call = { .seed = state };

	call.kind = random_below(&state, 2) ? BARRIER : (enum kind)(1 + random_below(&state, 3));
	call.words = 1 + random_below(&state, random_below(&state, 32) ? 32 : MOST_WORDS);
	call.root = (int)random_below(&state, w->ranks);
	return call;
}

static uint64_t word_of(const struct call *call, int rank, size_t index)
{
	return (call->seed + index) * (2 * (uint64_t)rank + 0x9e3779b97f4a7c15);
}

static int enter(struct worker *w, const struct call *call)
{
	size_t bytes = call->words * sizeof(*w->mine);
	int64_t timeout = some_timeout(w);

	switch (call->kind) {
	case BARRIER:
		return shmbell_barrier(w->g, timeout);
	case ALLGATHER:
		return shmbell_allgather(w->g, w->mine, bytes, w->all, timeout);
	case BROADCAST:
		return shmbell_broadcast(w->g, call->root, w->mine, bytes, timeout);
	default:
		return shmbell_allreduce(w->g, w->mine, call->words, SHMBELL_UINT64, SHMBELL_SUM,
					 w->all, timeout);
	}
}

static void check_outcome(const struct worker *w, const struct call *call)
{
	for (int rank = 0; rank < w->ranks; rank++) {
		uint64_t entered = life_of(rank, w->member[rank])->entered;

		CHECK_EQ(entered >> 32, w->era);
		CHECK_GE((uint32_t)entered, w->collectives + 1);
	}
	for (size_t i = 0; call->kind != BARRIER && i < call->words; i++) {
		uint64_t sum = 0;

		for (int rank = 0; rank < w->ranks; rank++) {
			sum += word_of(call, rank, i);
			CHECK(call->kind != ALLGATHER ||
			      w->all[rank * call->words + i] == word_of(call, rank, i));
		}
		CHECK(call->kind != BROADCAST || w->mine[i] == word_of(call, call->root, i));
		CHECK(call->kind != ALLREDUCE || w->all[i] == sum);
	}
}

static int go_on(struct worker *w)
{
	uint64_t entered = (uint64_t)w->era << 32 | (w->collectives + 1);
	struct call call = next_call(w);
	int result;

	/* Not when resuming: a broadcast has written part of the buffer. */
	for (size_t i = 0; w->life->entered != entered && i < call.words; i++)
		w->mine[i] = word_of(&call, w->rank, i);
	w->life->entered = entered;
	result = enter(w, &call);
	if (result)
		return result;
	check_outcome(w, &call);
	w->collectives++;
	totals->collectives++;
	return 0;
}

static int name_era(struct worker *w)
{
	int result = shmbell_allgather(w->g, &w->nonce, sizeof(w->nonce), w->all, some_timeout(w));

	if (result)
		return result;
	w->era = 0;
	for (int rank = 0; rank < w->ranks; rank++) {
		w->member[rank] = (uint32_t)w->all[rank];
		w->era = w->era * 31 + (uint32_t)(w->all[rank] >> 32);
	}
	CHECK_EQ(w->member[w->rank], w->generation);
	w->collectives = 0;
	w->era_state = COUNTING;
	return 0;
}

static void prepare_naming(struct worker *w)
{
	w->nonce = random_next(&w->random) << 32 | w->generation;
	w->era_state = NAMING;
}

static int regroup(struct worker *w)
{
	int result = shmbell_regroup(w->g, some_timeout(w));

	if (result)
		return result;
	if (ledger->wrapping)
		age_era(w->g);
	prepare_naming(w);
	return 0;
}

void collective(struct worker *w)
{
	int result;

	if (!w->mine) {
		w->mine = allocate(MOST_WORDS * sizeof(*w->mine));
		w->all = allocate(MOST_WORDS * sizeof(*w->all) * w->ranks);
		/* A newcomer's first collective regroups by itself, but then we cannot age its era. */
		if (!ledger->wrapping)
			prepare_naming(w);
	}
	result = w->era_state == UNAGREED ? regroup(w) :
		 w->era_state == NAMING	  ? name_era(w) :
					    go_on(w);
	if (!SUCCEEDS(result, 0) && (result == -ECONNRESET || result == -EPIPE))
		w->era_state = UNAGREED;
}
