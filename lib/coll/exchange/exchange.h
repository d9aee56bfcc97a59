/* SPDX-License-Identifier: MIT */
/*
 * The engine for ranks that send each other packets. It goes in two levels: within each machine, and
 * between machines.
 *
 * Every step begins with a meeting (meeting.c), after which a rank has heard of all others. Meetings all
 * have one shape, and so ranks that call different collectives still meet and find out. Short blocks
 * travel in the meeting, between rooms of the engine's (blocks.c). Long ones follow it in a stream
 * (stream.h), between the callers' buffers. A regroup is step 0 of its epoch.
 */
#ifndef COLL_EXCHANGE_EXCHANGE_H
#define COLL_EXCHANGE_EXCHANGE_H

#include "coll/exchange/machines.h"
#include "coll/exchange/stream.h"

struct step_key {
	struct epoch epoch;
	uint32_t step;
};

enum header_type {
	HEADER_NONE,
	HEADER_STEP, /* of a meeting. Unless it is NO_RANK, @rank called @odd, which is not @call */
	HEADER_PIECE, /* of a stream, in @round */
	HEADER_QUIT, /* this step and the later ones have failed, because of @rank's @fault */
	HEADER_ASK, /* whom do you wait for? If there is a @fault, @rank had ended before this */
	HEADER_WAITING, /* for @rank */
	HEADER_ABSENT, /* from that step; repeats the question's @rank and @fault */
	HEADER_TYPES,
};

struct header {
	union {
		struct signature call; /* in a regroup, its bytes are the machines' hash */
		uint64_t round;
	};
	struct signature odd;
	struct step_key key;
	uint16_t rank;
	uint8_t type, fault;
};

_Static_assert(sizeof(struct header) == COLLECTIVE_HEADER_BYTES, "the header has no padding");

/* A packet of this epoch that has come before its turn. */
struct kept {
	struct kept *next;
	struct header header;
	size_t bytes, capacity;
	char data[];
};

/* What has come from one rank. */
struct source {
	struct kept *kept;
	/* Its packets in a regroup, which needs no memory: of our epoch, and of a later one. */
	struct regrouped {
		struct epoch epoch;
		uint32_t hash;
	} present, early;
	struct question {
		struct step_key key;
		uint16_t rank;
		uint8_t fault;
		shmbell_peer from;
	} question;
};

struct room {
	char *data;
	size_t bytes;
};

/* What becomes of a step's data. A rank's record is all the blocks that it gives in the meeting. */
enum way {
	WAY_COPIED, /* the takers get the givers' records */
	WAY_COMBINED, /* they get one that is the reduction of those */
	WAY_STREAMED, /* there are none, and a stream follows */
};

struct exchange {
	struct coll coll;
	struct machines machines;

	bool running; /* coll.step is */
	bool streaming; /* and its meeting is over */
	struct step_key finished; /* the latest step of which we have sent all packets */
	enum way way, next_way;
	struct signature call;
	struct reduction reduction;

	int met; /* how many of our turns in the meeting are done; -1 until we know the machines */
	int odd_rank; /* one whose call was coll.failure.odd, or NO_RANK */
	struct room mine; /* our record; or the one that all get */
	struct room all; /* the ranks' records, by place; or each machine's partial result */
	struct stream stream;
	struct kept *spares; /* long ones, which the allocator would give back to the kernel */
	int spare_count;

	/* Our latest failure, which the others must hear of even if a regroup has begun. */
	struct header quit;
	bool quit_unaddressed; /* we did not know the machines yet */
	struct rankset quits; /* those who have yet to hear */
	struct header heard; /* the QUIT for the earliest step that has come */

	int suspect; /* the last link that is known in the chain of those who wait, or NO_RANK */
	int hops;
	bool question_due;
	bool asked_of_end; /* some member had ended when the questions began */
	struct rankset askers;

	int ranks;
	struct source source[];
};

static inline struct exchange *to_exchange(struct coll *coll)
{
	return container_of(coll, struct exchange, coll);
}

static inline struct step_key present_key(const struct exchange *x)
{
	return (struct step_key){ x->coll.epoch, x->coll.step };
}

static inline bool is_present(const struct exchange *x, const struct step_key *key)
{
	return same_epoch(&key->epoch, &x->coll.epoch) && key->step == x->coll.step;
}

static inline size_t record_bytes(const struct step *step, int ranks)
{
	return step->common + step->each * (size_t)ranks;
}

/* The step has got further. */
static inline void exchange_moved(struct exchange *x)
{
	x->suspect = NO_RANK;
	x->coll.ep->work++;
}

/* blocks.c */
void blocks_init(struct exchange *x);
int blocks_reserve(struct coll *coll, const struct collective *call);
void blocks_load(struct coll *coll);
void blocks_store(struct coll *coll);

/* meeting.c. All but the first are for when we know the machines. Whether the meeting is over. */
bool meeting_run(struct exchange *x, bool may_emit);
/* Take a packet of the present meeting, if it is the one that is needed next. */
bool meeting_take(struct exchange *x, int rank, const struct header *header, const char *data,
		  size_t bytes);
int meeting_needs(const struct exchange *x);
/* Whether a packet that the meeting needs will never come. */
bool meeting_starved(struct exchange *x);
/* Add those to whom we send in a meeting. */
void meeting_targets(const struct exchange *x, struct rankset *ranks);

/* step.c. The data is two spans, or NULL. */
int exchange_send(struct exchange *x, shmbell_peer to, const struct header *header,
		  const struct span *data);
/* The same for the running step, which fails if there is no memory. Whether it was sent. */
bool exchange_give(struct exchange *x, int rank, const struct header *header,
		   const struct span *data);
/* Take the running step as far as it goes. */
void exchange_run(struct exchange *x, bool may_emit);
void exchange_fail(struct exchange *x, enum fault fault, int culprit);
/* Keep a QUIT of this epoch, which fails the step that it names when that runs. */
void exchange_hear(struct exchange *x, const struct header *quit);
int exchange_needs(const struct exchange *x);
/* Whether nothing more can come from the member at @rank. */
bool exchange_closed(const struct exchange *x, int rank);

/* deliver.c */
void exchange_deliver(struct handler *handler, const struct packet *packet);
/* The present step's packet from @rank, or NULL. @round counts only for a HEADER_PIECE. */
struct kept *kept_find(struct exchange *x, int rank, enum header_type type, uint64_t round);
void kept_drop(struct exchange *x, int rank, struct kept *kept);
void kept_free_all(struct exchange *x);

/* ask.c */
void ask_begin(struct exchange *x);
void ask_deliver(struct exchange *x, int rank, shmbell_peer from, const struct header *header);
void ask_advance(struct exchange *x);

#endif
