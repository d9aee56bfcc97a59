/* SPDX-License-Identifier: MIT */
/*
 * The engine for ranks that can only send each other packets. A step has ceil(log2(ranks)) levels. At
 * level k a rank sends one packet to the rank 2^k above it and takes one from the rank 2^k below,
 * going round. After the last it has heard of every rank. All steps have this shape, and so ranks
 * that call different collectives still meet and find out. A regroup is step 0 of its epoch.
 */
#ifndef COLL_EXCHANGE_EXCHANGE_H
#define COLL_EXCHANGE_EXCHANGE_H

#include "coll/engine.h"

#define MAX_LEVELS 8

struct step_key {
	struct epoch epoch;
	uint32_t step;
};

enum header_type {
	HEADER_NONE,
	HEADER_STEP, /* unless it is NO_RANK, @rank called @odd, which is not @call */
	HEADER_QUIT, /* no packet will come for this step or a later one, because of @rank's @fault */
	HEADER_ASK, /* whom do you wait for? If there is a @fault, @rank had ended before this */
	HEADER_WAITING, /* for @rank */
	HEADER_ABSENT, /* from that step; repeats the question's @rank and @fault */
	HEADER_TYPES,
};

struct header {
	struct signature call, odd;
	struct step_key key;
	uint16_t rank;
	uint8_t type, fault;
};

_Static_assert(sizeof(struct header) == COLLECTIVE_HEADER_BYTES, "the header has no padding");
_Static_assert(1 << MAX_LEVELS >= MAX_RANKS, "the levels reach every rank");

struct room {
	char *data;
	size_t bytes;
};

struct delivery {
	struct header header;
	struct room room;
	size_t bytes;
};

/* What has come from one level's source. */
struct source {
	struct delivery delivery[2]; /* for even and odd steps of this epoch */
	struct header quit;
	struct header early; /* its regroup, in an epoch that we have not begun */
};

struct exchange {
	struct coll coll;
	int levels;

	bool running; /* coll.step is */
	struct signature call;
	int sent, taken; /* levels */
	int odd_rank; /* one whose call was coll.failure.odd, or NO_RANK */
	struct room blocks[2]; /* for even and odd steps */
	struct room packed; /* those that go in one packet */

	/* The latest failure, which the targets must hear of even if a regroup has begun. */
	struct header quit;
	int quit_sent; /* levels of its step that were sent */
	uint32_t quits; /* levels whose target has yet to hear */

	int suspect; /* the last link that is known in the chain of those who wait, or NO_RANK */
	int hops;
	bool question_due;
	bool asked_of_end; /* some member had ended when the questions began */
	struct rankset askers;

	struct source source[MAX_LEVELS];
	struct question {
		struct step_key key;
		shmbell_peer from;
		uint16_t rank;
		uint8_t fault;
	} question[MAX_RANKS];
};

static inline struct exchange *to_exchange(struct coll *coll)
{
	return container_of(coll, struct exchange, coll);
}

/* The rank that is @distance above ours, which is at most the number of ranks either way. */
static inline int rank_at(const struct exchange *x, int distance)
{
	return (x->coll.steps.rank + x->coll.steps.ranks + distance) % x->coll.steps.ranks;
}

static inline struct step_key present_key(const struct exchange *x)
{
	return (struct step_key){ x->coll.epoch, x->coll.step };
}

static inline bool is_present(const struct exchange *x, const struct step_key *key)
{
	return same_epoch(&key->epoch, &x->coll.epoch) && key->step == x->coll.step;
}

/* blocks.c */
bool room_reserve(struct room *room, size_t bytes);
void blocks_init(struct exchange *x, int ranks);
int blocks_reserve(struct coll *coll, const struct collective *call);
size_t blocks_pack(struct exchange *x, int level, const void **data);
bool blocks_unpack(struct exchange *x, int level, const char *data, size_t bytes);

/* step.c */
int exchange_send(struct exchange *x, shmbell_peer to, const struct header *header,
		  const void *data, size_t bytes);
void exchange_fail(struct exchange *x, enum fault fault, int culprit);
int exchange_needs(const struct exchange *x);

/* deliver.c */
void exchange_deliver(struct handler *handler, const struct packet *packet);

/* ask.c */
void ask_begin(struct exchange *x);
void ask_deliver(struct exchange *x, int rank, shmbell_peer from, const struct header *header);
void ask_advance(struct exchange *x);

#endif
