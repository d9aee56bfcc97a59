/* SPDX-License-Identifier: MIT */
/*
 * A stream moves a long call's blocks in rounds, each of which is about one piece of one block. For each
 * round a rank has a plan (plan.c): a list of moves that it makes in order (stream.c). It has up to
 * WINDOW rounds under way, each in a lane. In a round, one rank sends another at most one packet.
 *
 * Pieces are sent straight from the caller's buffers, and combined or stored as they are delivered. So
 * a stream stands still while its caller is away, and what comes meanwhile is kept for it. Nobody gets
 * far ahead: a rank that only gives in a round takes a credit before it ends that round.
 */
#ifndef COLL_EXCHANGE_STREAM_H
#define COLL_EXCHANGE_STREAM_H

#include "coll/exchange/machines.h"

#define WINDOW 16
/* At most, even as a partial result. UCX would cut up and reassemble more than one TCP segment of its. */
#define PIECE_BYTES (63 * KIB)

struct exchange;

enum move_kind {
	GIVE_INPUT,
	GIVE_PARTIAL,
	GIVE_OUTPUT,
	GIVE_CREDIT,

	TAKE_OPERAND, /* an input or a partial result, which is added to ours */
	TAKE_OUTPUT,
	TAKE_CREDIT,

	COPY_OWN, /* our input, to our output */
	ADD_OWN, /* our input, to our partial result */
	FINISH, /* our partial result, to our output */
	FINISH_ADD_OWN, /* those two at once, since the output may replace the input */
};

struct move {
	uint16_t kind, peer;
};

struct lane {
	uint64_t round;
	int block; /* whose it is, in a buffer that has one for each rank */
	size_t offset; /* of the piece, in that block */
	struct move *moves;
	int count, made;
	enum {
		PARTIAL_NONE,
		PARTIAL_OWN, /* only our input, which is still where it was */
		PARTIAL_HELD, /* in @partial */
	} state;
	char *partial;
};

struct stream {
	/* Of the call, which may be gone when the stream has failed. */
	enum pattern pattern;
	int giver, taker;
	struct reduction reduction;
	size_t bytes; /* of its longest block */

	size_t piece;
	uint64_t rounds;
	uint64_t oldest, next; /* the rounds from the one up to the other have lanes */
	struct lane lanes[WINDOW];

	struct move *moves; /* of all lanes */
	char *partials; /* likewise */
	size_t *starts; /* of an uneven call's blocks: those of its input, then of its output */
};

static inline bool move_gives(struct move move)
{
	return move.kind <= GIVE_CREDIT;
}

static inline bool move_takes(struct move move)
{
	return move.kind >= TAKE_OPERAND && move.kind <= TAKE_CREDIT;
}

/* No plan has more moves. */
static inline size_t most_moves(int ranks)
{
	return 2 * (size_t)ranks + 4;
}

/* plan.c. Set the stream's piece and rounds. */
void plan_rounds(struct stream *s, const struct machines *m, int ranks);
/* Fill in @lane for its round, as @rank. */
void plan_round(const struct stream *s, const struct machines *m, int rank, struct lane *lane);

/* stream.c. False without memory. */
bool stream_reserve(struct stream *s, const struct collective *call, int ranks);
void stream_free(struct stream *s);
void stream_load(struct stream *s, const struct collective *call, size_t bytes);

/* These are as the meeting's, in exchange.h. */
bool stream_run(struct exchange *x, bool may_emit);
bool stream_take(struct exchange *x, int rank, uint64_t round, const char *data, size_t bytes);
int stream_needs(const struct exchange *x);
bool stream_starved(struct exchange *x);
/* This one spoils the lanes. */
void stream_targets(struct exchange *x, struct rankset *ranks);

/* Whether the call's buffers may be used. */
static inline bool caller_present(const struct coll *coll)
{
	return coll->call && (coll->call != &coll->entered || coll->calling);
}

/* Whether some move could be made if they might. */
bool stream_awaits_caller(struct exchange *x);

#endif
