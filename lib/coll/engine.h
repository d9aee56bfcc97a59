/* SPDX-License-Identifier: MIT */
/*
 * An engine runs one step or one regroup at a time, and drive.h does the rest. No rank finishes a step
 * before all have begun it, so none gets more than one step ahead. Ranks here are the group's.
 *
 * Steps count within an epoch.
 */
#ifndef COLL_ENGINE_H
#define COLL_ENGINE_H

#include "coll/coll.h"
#include "coll/step.h"
#include "msg/msg.h"

#define NO_RANK UINT16_MAX

#define DETAIL_UNEVEN (1U << 31)
#define ROSTER_HASH 0x9e3779b1

struct engine_ops {
	/* Optional. Get ready for @call, which resumes none, or refuse it with an error text. */
	int (*admit)(struct coll *coll, const struct collective *call);
	/* Optional. These take the place of the algorithm's, and may call them. */
	void (*load)(struct coll *coll);
	void (*store)(struct coll *coll);
	/* Start steps.next, which is loaded and is number coll->step. Whether it is over already. */
	bool (*start)(struct coll *coll, bool may_spin);
	/* Optional. Give up any step. The regroup that follows is under way until test() says so. */
	void (*regroup)(struct coll *coll);
	/* Whether that step or regroup is over, perhaps with a fault. If not, sets coll->needs. */
	bool (*test)(struct coll *coll);
	/* Optional. Whether the step would get further if the caller came back with its buffers. */
	bool (*awaits_caller)(struct coll *coll);
	/* Optional. A timeout is near, so find out whom to name. */
	void (*inquire)(struct coll *coll);
	/* Add those who are awaited to @ranks and give NULL, or give words for them. */
	const char *(*awaited)(struct coll *coll, struct rankset *ranks);
	/* Optional. Free what it has allocated since its creation. */
	void (*release)(struct coll *coll);

	/* With steps.sharing. Whether all ranks have begun the latest step, and its inboxes. */
	bool (*all_began)(struct coll *coll);
	const char *(*arriving)(struct coll *coll, int from, int to);
};

/* The first member of an engine's state. */
struct coll {
	const struct engine_ops *ops;
	struct endpoint *ep;
	struct context *context;
	const struct collective
		*call; /* the one that runs: the first request's, or else @entered */
	struct list queue; /* requests */
	struct collective entered; /* has no algorithm unless a blocking call is unfinished */
	bool calling; /* a thread is in that call */
	bool first_step; /* of @call */
	bool sizes_agree; /* if that is uneven. If not, it goes on as a call of no bytes, and then fails */
	bool may_share; /* @call is not one that gives up at once */
	bool closing; /* @call has stored all, and its last step is for those who have shared */
	bool started; /* the engine has a step or a regroup, whose result no call has taken */
	bool over; /* it has that result */
	bool announced; /* an arm has reported that the call would get further */
	bool regrouping; /* called for, or owed because we joined after some end */
	bool proposed; /* this regroup has begun an epoch */
	bool replaced; /* some member has a successor */
	int ended; /* a member that has, or NO_RANK */
	int needs; /* the rank that is needed next, or NO_RANK */
	struct failure failure; /* calls fail with it until a regroup */
	struct steps steps;
	struct waiter waiter;
	struct handler handler; /* an engine may set its advance(), deliver() and watch() */
	struct handler runner; /* listed while there are requests */
	struct epoch epoch;
	uint32_t step; /* the latest that began in it */
	uint32_t *member; /* the generations of this epoch */
};

/* The engines. Each allocates and fills in its own part of the state, or gives NULL. */
struct shm;
struct smem;
bool flat_prepare_team(struct shm *shm, uint8_t id);
struct coll *flat_create(struct shm *shm, const struct context *context);
struct coll *exchange_create(int ranks);
struct coll *offload_create(struct smem *smem, int ranks);

/* members.c */
void members_init(struct coll *coll);
enum fault member_fault(const struct coll *coll, int rank);
/* Bring coll->ended and coll->replaced up to date, after a change at @rank. */
void members_review(struct coll *coll, int rank);
/* In a regroup: begin an epoch with the present holders, if all ranks are held and we have not. */
bool members_propose(struct coll *coll);
void members_end_regroup(struct coll *coll);

static inline uint32_t holder_of(const struct coll *coll, int rank)
{
	return endpoint_holder(coll->ep, coll->context->map[rank]);
}

/* As the endpoint knows it. */
static inline shmbell_peer member_of(const struct coll *coll, int rank)
{
	return peer_make(coll->context->map[rank], coll->member[rank]);
}

/* A member's seat is not the team's any more once it has ended, and our outboxes may lie in it. */
static inline bool seats_lost(const struct coll *coll)
{
	return unlikely(coll->ended != NO_RANK) && coll->context->team;
}

/* The epoch's hash << 32 | the step's @number << KIND_BITS. */
static inline uint64_t step_name(const struct coll *coll, uint32_t number)
{
	uint64_t hash = coll->epoch.roster * ROSTER_HASH + coll->epoch.round;

	return hash << 32 | number << KIND_BITS;
}

static inline struct signature signature_of(const struct collective *call)
{
	int root = call->giver != EVERYBODY ? call->giver :
		   call->taker != EVERYBODY ? call->taker :
					      0;
	/* Devices store this, and their roots have only the lower 8 bits. */
	uint32_t detail = (uint32_t)((root & 0xff) | call->reduction.operation << 8 |
				     call->reduction.type << 16 | root >> 8 << 24);

	return (struct signature){ call->bytes, detail | (call->uneven ? DETAIL_UNEVEN : 0),
				   call->algorithm->kind };
}

static inline int fault_error(enum fault fault)
{
	static const int errors[] = {
		[FAULT_DIED] = -ECONNRESET, [FAULT_LEFT] = -EPIPE,	 [FAULT_NONSENSE] = -EPROTO,
		[FAULT_MEMORY] = -ENOMEM,   [FAULT_DISAGREED] = -EINVAL, [FAULT_SIZES] = -EINVAL,
		[FAULT_ENGINE] = -EIO,
	};

	return errors[fault];
}

/* Gives true, since the step is over. */
static inline bool coll_fail(struct coll *coll, enum fault fault, int culprit)
{
	coll->failure.fault = fault;
	coll->failure.culprit = culprit;
	coll->failure.peer = member_of(coll, culprit);
	return true;
}

#endif
