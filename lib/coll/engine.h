/* SPDX-License-Identifier: MIT */
/*
 * An engine runs one step or one regroup at a time, and call.c does the rest. No rank finishes a step
 * before all have begun it, so none gets more than one step ahead. Ranks here are the group's.
 *
 * Steps count within an epoch, which each regroup begins. The members agree on it through the roster,
 * the sum of their generations, which only grows.
 */
#ifndef COLL_ENGINE_H
#define COLL_ENGINE_H

#include "coll/coll.h"
#include "coll/step.h"

#define NO_RANK UINT16_MAX

/* What all ranks' calls must agree on. */
struct signature {
	uint64_t bytes;
	uint32_t detail, kind;
};

struct epoch {
	uint32_t roster;
	uint32_t round; /* counts the regroups with this roster */
};

/* What the culprit did. Packets carry those up to FAULT_MEMORY. */
enum fault {
	FAULT_NONE,
	FAULT_DIED,
	FAULT_LEFT,
	FAULT_NONSENSE,
	FAULT_MEMORY,
	FAULT_DISAGREED, /* it called coll->odd */
	FAULT_ENGINE, /* there is no culprit; admit() says what is wrong */
};

struct engine_ops {
	/* Optional. Get ready for @call, which resumes none, or refuse it with an error text. */
	int (*admit)(struct coll *coll, const struct collective *call);
	/* Start steps.next, which is loaded and is number coll->step. Whether it is over already. */
	bool (*start)(struct coll *coll, bool may_spin);
	/* Optional. Give up any step. The regroup that follows is under way until test() says so. */
	void (*regroup)(struct coll *coll);
	/* Whether that step or regroup is over, perhaps with a fault. If not, sets coll->needs. */
	bool (*test)(struct coll *coll);
	/* Optional. A timeout is near, so find out whom to name. */
	void (*inquire)(struct coll *coll);
	/* Add those who are awaited to @ranks and give NULL, or give words for them. */
	const char *(*awaited)(struct coll *coll, struct rankset *ranks);
	/* Optional. Free what it has allocated since its creation. */
	void (*release)(struct coll *coll);
};

/* The first member of an engine's state. */
struct coll {
	const struct engine_ops *ops;
	struct endpoint *ep;
	struct collective entered; /* has no algorithm unless a call is unfinished */
	bool calling; /* a thread is in that call */
	bool started; /* the engine has a step or a regroup, whose result no call has taken */
	bool announced; /* an arm has reported that result */
	bool regrouping; /* called for, or owed because we joined after some end */
	bool proposed; /* this regroup has begun an epoch */
	bool replaced; /* some member has a successor */
	int ended; /* a member that has, or NO_RANK */
	int needs; /* the rank that is needed next, or NO_RANK */
	enum fault fault; /* calls fail with it until a regroup */
	int culprit;
	struct signature odd;
	struct steps steps;
	struct waiter waiter; /* an engine may set its watch() */
	struct handler handler; /* and this one's advance() and deliver() */
	struct epoch epoch;
	uint32_t step; /* the latest that began in it */
	struct context context;
	uint32_t member[MAX_RANKS]; /* the generations of this epoch */
};

/* The engines. Each allocates and fills in its own part of the state, or gives NULL. */
struct shm;
struct smem;
struct coll *flat_create(struct shm *shm);
struct coll *exchange_create(int ranks);
struct coll *offload_create(struct smem *smem);

/* members.c */
void members_init(struct coll *coll);
enum fault member_fault(const struct coll *coll, int rank);
/* Bring coll->ended and coll->replaced up to date. */
void members_survey(struct coll *coll);
/* In a regroup: begin an epoch with the present holders, if all ranks are held and we have not. */
bool members_propose(struct coll *coll);
void members_end_regroup(struct coll *coll);

static inline uint32_t holder_of(const struct coll *coll, int rank)
{
	return endpoint_holder(coll->ep, coll->context.map[rank]);
}

/* As the endpoint knows it. */
static inline shmbell_peer member_of(const struct coll *coll, int rank)
{
	return peer_make(coll->context.map[rank], coll->member[rank]);
}

static inline struct signature signature_of(const struct collective *call)
{
	return (struct signature){ call->bytes, call->detail, call->algorithm->kind };
}

/* Where the block for @rank is, among all that one rank gives to @step. */
static inline size_t block_offset(const struct step *step, int rank)
{
	return step->pattern == PATTERN_ALLTOALL ? (size_t)rank * step->block : 0;
}

/* Gives true, since the step is over. */
static inline bool coll_fail(struct coll *coll, enum fault fault, int culprit)
{
	coll->fault = fault;
	coll->culprit = culprit;
	return true;
}

#endif
