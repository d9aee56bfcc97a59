/* SPDX-License-Identifier: MIT */
/*
 * A collective is made of steps, and a step of ceil(log2(ranks)) levels. At level k a rank sends one
 * note to the rank 2^k above it and takes one from the rank 2^k below, going round. After the last
 * it has heard of every rank, so none gets more than one step ahead. All collectives have this
 * shape, and so ranks that call different ones still meet and find out.
 *
 * Steps count within an era, of which a regroup is step 0. The members agree on it through the
 * roster, the sum of their generations, which only grows.
 */
#ifndef BACKEND_EXCHANGE_STATE_H
#define BACKEND_EXCHANGE_STATE_H

#include "backend/exchange/exchange.h"

#define MAX_LEVELS 8
#define NO_RANK UINT16_MAX

struct step_key {
	uint32_t roster, round; /* the era; rounds count the regroups with one roster */
	uint32_t step;
};

/* What all ranks' calls must agree on. */
struct signature {
	uint64_t bytes;
	uint32_t detail, kind;
};

enum note_type {
	NOTE_NONE,
	NOTE_STEP, /* unless it is NO_RANK, @rank called @odd, which is not @call */
	NOTE_QUIT, /* no note will come for this step or a later one, because of @rank's @fault */
	NOTE_ASK, /* whom do you wait for? If there is a @fault, @rank had ended before this */
	NOTE_WAITING, /* for @rank */
	NOTE_ABSENT, /* from that step; repeats the question's @rank and @fault */
	NOTE_TYPES,
};

enum fault {
	FAULT_NONE,
	FAULT_DIED,
	FAULT_LEFT,
	FAULT_NONSENSE,
	FAULT_MEMORY,
	FAULT_DISAGREED
};

struct note_header {
	struct signature call, odd;
	struct step_key key;
	uint16_t rank;
	uint8_t type, fault;
};

_Static_assert(sizeof(struct note_header) == EXCHANGE_HEADER_BYTES, "the header has no padding");
_Static_assert(1 << MAX_LEVELS >= MAX_RANKS, "the levels reach every rank");

struct room {
	char *data;
	size_t bytes;
};

struct note {
	struct note_header header;
	struct room room;
	size_t bytes;
};

/* What has come from one level's source. */
struct inbox {
	struct note note[2]; /* for even and odd steps of this era */
	struct note_header quit;
	struct note_header early; /* its regroup, in an era that we have not begun */
};

/* How data moves in a step. Block i is from, or for, the rank that is i away. */
enum pattern {
	PATTERN_NONE,
	PATTERN_GATHER, /* everybody gets everybody's block 0 */
	PATTERN_SPREAD, /* everybody gets the root's block 0 */
	PATTERN_DEAL, /* everybody gets one block from each */
};

/* A step works on copies, so it goes on while the caller is away and its buffers may be gone. */
struct blocks {
	struct room room, packed;
	enum pattern pattern;
	size_t each; /* bytes in a block */
	size_t offset, part; /* of the call's bytes: those that are done, and those under way */
};

enum step_state {
	STEP_IDLE,
	STEP_RUNNING,
	STEP_DONE,
	STEP_FAILED
};

struct exchange {
	struct shmbell_group *group;
	const struct exchange_ops *ops;
	int rank, ranks, levels;

	struct collective entered;
	bool calling; /* a thread is in the entered call */
	bool regrouping; /* called for, or owed by a newcomer */
	bool announced;

	struct step_key key; /* the latest step that began */
	enum step_state state;
	struct signature call;
	int sent, taken; /* levels */
	int odd_rank; /* one whose call was @odd, or NO_RANK */
	struct signature odd;
	struct blocks blocks;

	enum fault fault; /* stays until a regroup */
	int culprit;

	/* The latest failure, which the targets must hear of even if a regroup has begun. */
	struct note_header quit;
	int quit_sent; /* levels of its step that were sent */
	uint32_t quits; /* levels whose target has yet to hear */

	bool noticed; /* some holder has changed since these were found */
	int ended; /* a member that has, or NO_RANK */
	bool replaced;

	int suspect; /* the last link that is known in the chain of those who wait, or NO_RANK */
	int hops;
	bool question_due;
	struct rankset askers;

	struct inbox inbox[MAX_LEVELS];
	uint32_t member[MAX_RANKS]; /* generations in this era */
	struct question {
		struct step_key key;
		uint32_t generation;
		uint16_t rank;
		uint8_t fault;
	} question[MAX_RANKS];
};

/* The rank that is @distance above ours, which is at most the number of ranks either way. */
static inline int rank_at(const struct exchange *x, int distance)
{
	return (x->rank + x->ranks + distance) % x->ranks;
}

static inline shmbell_peer member_of(const struct exchange *x, int rank)
{
	return peer_make(rank, x->member[rank]);
}

static inline uint32_t holder_of(const struct exchange *x, int rank)
{
	return x->group->match.ends.rank[rank].holder.word;
}

static inline bool same_era(const struct step_key *a, const struct step_key *b)
{
	return a->roster == b->roster && a->round == b->round;
}

static inline bool era_after(const struct step_key *a, const struct step_key *b)
{
	return a->roster == b->roster ? after(a->round, b->round) : after(a->roster, b->roster);
}

static inline bool same_step(const struct step_key *a, const struct step_key *b)
{
	return same_era(a, b) && a->step == b->step;
}

/* blocks.c */
bool room_reserve(struct room *room, size_t bytes);
bool blocks_reserve(struct exchange *x, const struct collective *call);
void blocks_load(struct exchange *x, const struct collective *call);
bool blocks_store(struct exchange *x, const struct collective *call);
size_t blocks_pack(struct exchange *x, int level, const void **data);
bool blocks_unpack(struct exchange *x, int level, const char *data, size_t bytes);

/* step.c */
int note_send(struct exchange *x, shmbell_peer to, const struct note_header *header,
	      const void *data, size_t bytes);
enum fault member_fault(const struct exchange *x, int rank);
void step_begin(struct exchange *x, const struct collective *call);
void step_regroup(struct exchange *x);
void step_fail(struct exchange *x, enum fault fault, int culprit);
int step_awaited(const struct exchange *x);

/* ask.c */
void ask_begin(struct exchange *x);
void ask_deliver(struct exchange *x, shmbell_peer from, const struct note_header *header);
int ask_progress(struct exchange *x);

#endif
