// SPDX-License-Identifier: MIT
/* A rank's collectives and teams. No buffer is longer than its call needs. */
#include "support/call.h"

#include <errno.h>

#include <shmbell/collective.h>
#include <shmbell/team.h>

#include "base/rankset.h"

#define MOST_COLLECTED (512 * KIB)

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
	REDUCE_SCATTER,
	REDUCE_SCATTERV,
	REDUCE,
	ALLREDUCE,
	SCAN,
	EXSCAN,
	/* These have no request. */
	REGROUP,
	SPLIT,
	SHRINK,
	LEAVE,
};

struct shape {
	enum kind kind;
	int type, operation;
	size_t each, count; /* this rank's block, in bytes and in elements */
	size_t in_bytes, out_bytes;
	size_t sizes[MAX_GROUP_RANKS], counts[MAX_GROUP_RANKS]; /* all ranks' blocks */
	size_t takes[MAX_GROUP_RANKS]; /* @each for every rank */
};

static void describe(const struct call *call, enum kind kind, struct shape *s)
{
	static const uint8_t types[][2] = { { SHMBELL_UINT8, 1 },
					    { SHMBELL_BFLOAT16, 2 },
					    { SHMBELL_INT32, 4 },
					    { SHMBELL_FLOAT64, 8 } };
	const uint8_t *type = types[call->choice / 64];
	size_t most = min_u64(call->bytes, MOST_COLLECTED / call->ranks) / type[1], all = 0;
	bool uneven = kind > GATHER && kind < REDUCE && kind % 2;
	int self = shmbell_rank(call->group);

	s->kind = kind;
	s->type = type[0];
	s->operation = SHMBELL_SUM + (int)(call->bytes % 5);
	s->count = most >> (uneven ? self % 3 : 0);
	s->each = s->count * type[1];
	for (uint32_t rank = 0; rank < call->ranks; rank++) {
		s->counts[rank] = most >> (uneven ? rank % 3 : 0);
		s->sizes[rank] = s->counts[rank] * type[1];
		s->takes[rank] = s->each;
		all += s->sizes[rank];
	}
	s->in_bytes = kind >= SCATTER && kind < REDUCE ? all : s->each;
	s->out_bytes = kind >= GATHER && kind <= ALLGATHERV ? all : s->each;
	if (kind == ALLTOALL || kind == ALLTOALLV)
		s->out_bytes *= call->ranks;
}

#define CALL(name, ...)                                                   \
	(request ? shmbell_i##name(call->group, ##__VA_ARGS__, request) : \
		   shmbell_##name(call->group, ##__VA_ARGS__, call->timeout_ns))

static int enter(const struct call *call, const struct shape *s, const void *in, void *out,
		 struct shmbell_request **request)
{
	switch (s->kind) {
	case BARRIER:
		return CALL(barrier);
	case BROADCAST:
		return CALL(broadcast, call->rank, out, s->each);
	case GATHER:
		return CALL(gather, call->rank, in, s->each, out);
	case GATHERV:
		return CALL(gatherv, call->rank, in, s->each, out, s->sizes, NULL);
	case ALLGATHER:
		return CALL(allgather, in, s->each, out);
	case ALLGATHERV:
		return CALL(allgatherv, in, s->each, out, s->sizes, NULL);
	case SCATTER:
		return CALL(scatter, call->rank, in, s->each, out);
	case SCATTERV:
		return CALL(scatterv, call->rank, in, s->sizes, NULL, out, s->each);
	case ALLTOALL:
		return CALL(alltoall, in, s->each, out);
	case ALLTOALLV:
		return CALL(alltoallv, in, s->sizes, NULL, out, s->takes, NULL);
	case REDUCE_SCATTER:
		return CALL(reduce_scatter, in, s->count, s->type, s->operation, out);
	case REDUCE_SCATTERV:
		return CALL(reduce_scatterv, in, s->counts, s->type, s->operation, out);
	case REDUCE:
		return CALL(reduce, call->rank, in, s->count, s->type, s->operation, out);
	case ALLREDUCE:
		return CALL(allreduce, in, s->count, s->type, s->operation, out);
	case SCAN:
		return CALL(scan, in, s->count, s->type, s->operation, out);
	default:
		return CALL(exscan, in, s->count, s->type, s->operation, out);
	}
}

void start_collective(const struct call *call)
{
	struct slot *slot = call->slot;
	struct shape shape;

	describe(call, call->choice % REGROUP, &shape);
	slot->given = zeroed(shape.in_bytes);
	slot->buffer = zeroed(shape.out_bytes);
	slot->capacity = SIZE_MAX;
	check(enter(call, &shape, slot->given, slot->buffer, &slot->request));
}

static void *collected(struct member *member, size_t bytes)
{
	if (!member->collected || member->collected_bytes != bytes) {
		free(member->collected);
		member->collected = zeroed(bytes);
		member->collected_bytes = bytes;
	}
	return member->collected;
}

static void block(const struct call *call, enum kind kind)
{
	struct shape shape;
	void *in;

	describe(call, kind, &shape);
	in = zeroed(shape.in_bytes);
	check(enter(call, &shape, in, collected(call->member, shape.out_bytes), NULL));
	free(in);
}

/* Its requests go with it, and the sanitizer reports any later use of their buffers. */
void leave_team(struct member *member)
{
	if (!member->team)
		return;
	shmbell_leave(member->team);
	for (struct slot *slot = member->slot; slot < member->slot + SLOTS; slot++) {
		if (!slot->request || slot->group != member->team)
			continue;
		free(slot->buffer);
		free(slot->given);
		slot->buffer = slot->given = NULL;
		slot->request = NULL;
	}
	member->team = NULL;
}

static void form_team(const struct call *call, enum kind kind)
{
	int self = shmbell_rank(call->group), there;
	struct shmbell_group *team;

	if (kind == SHRINK)
		check(shmbell_shrink(call->group, &team, call->timeout_ns));
	else
		check(shmbell_split(call->group,
				    self == (int)call->tag + 1 ? SHMBELL_NO_TEAM : self / 3,
				    call->rank ? -self : 0, &team, call->timeout_ns));
	if (!team)
		return;
	/* The vandal may have spoilt a device's header by now. */
	there = check(shmbell_translate(team, shmbell_rank(team), call->group));
	EXPECT(there == self || there == -ESTALE);
	call_begins(0);
	leave_team(call->member);
	call->member->team = team;
}

void collective(const struct call *call)
{
	static const enum kind others[] = { REGROUP, REGROUP, SPLIT,  SPLIT,
					    SPLIT,   SHRINK,  SHRINK, LEAVE };
	enum kind kind = call->choice & 16 ? others[call->choice % 8] : call->choice % REGROUP;

	if (kind == REGROUP)
		check(shmbell_regroup(call->group, call->timeout_ns));
	else if (kind == LEAVE)
		leave_team(call->member);
	else if (kind > REGROUP)
		form_team(call, kind);
	else
		block(call, kind);
}
