// SPDX-License-Identifier: MIT
/* Making the moves of a stream. */
#include <stdlib.h>

#include "coll/exchange/exchange.h"
#include "coll/partial.h"

bool stream_reserve(struct stream *s, const struct collective *call, int ranks)
{
	if (!s->moves)
		s->moves = malloc(WINDOW * most_moves(ranks) * sizeof(*s->moves));
	if (!s->partials && call->reduction.type)
		s->partials = malloc(WINDOW * PIECE_BYTES);
	if (!s->starts && call->uneven)
		s->starts = malloc(2 * (size_t)ranks * sizeof(*s->starts));
	return s->moves && (s->partials || !call->reduction.type) && (s->starts || !call->uneven);
}

void stream_free(struct stream *s)
{
	free(s->moves);
	free(s->partials);
	free(s->starts);
}

void stream_load(struct stream *s, const struct collective *call, size_t bytes)
{
	s->pattern = call->algorithm->pattern;
	s->giver = call->giver;
	s->taker = call->taker;
	s->reduction = call->reduction;
	s->bytes = bytes;
	s->rounds = s->oldest = s->next = 0;
}

static void find_starts(size_t *starts, const struct blocks *blocks, int ranks)
{
	size_t end = 0;

	for (int rank = 0; blocks->counts && rank < ranks; rank++) {
		starts[rank] = blocks->offsets ? blocks->offsets[rank] : end;
		end += block_bytes(blocks, rank);
	}
}

/* Whether the buffers may be used. A caller that comes back may have them elsewhere. */
static bool take_buffers(struct exchange *x)
{
	const struct collective *call = x->coll.call;
	struct steps *steps = &x->coll.steps;

	if (!caller_present(&x->coll))
		return false;
	if (call->uneven && (steps->resumed || !steps->number)) {
		find_starts(x->stream.starts, &call->in, x->ranks);
		find_starts(x->stream.starts + x->ranks, &call->out, x->ranks);
	}
	steps->resumed = false;
	/* From now on the output has some results. */
	steps->number = 1;
	return true;
}

/* The piece of @lane in the call's @output, or else its input. */
static struct span piece_of(const struct exchange *x, const struct lane *lane, bool output)
{
	const struct blocks *blocks = output ? &x->coll.call->out : &x->coll.call->in;
	size_t start = blocks->counts ? x->stream.starts[output * x->ranks + lane->block] :
					blocks->stride * (size_t)lane->block;

	return span_within(blocks->data, start + block_bytes(blocks, lane->block),
			   start + lane->offset, x->stream.piece);
}

/* A rank's block of the result may replace the first of the input, which earlier rounds read. */
static bool may_finish(const struct stream *s, const struct lane *lane)
{
	return s->pattern != PATTERN_REDUCE_EACH || lane->round == s->oldest;
}

/* Where the present move puts its sum. That is the output if it can save the FINISH after it. */
static char *place_for_sum(struct exchange *x, struct lane *lane)
{
	const struct stream *s = &x->stream;

	if (lane->made + 1 == lane->count || lane->moves[lane->made + 1].kind != FINISH ||
	    !partial_is_final(s->reduction) || !may_finish(s, lane))
		return lane->partial;
	lane->made++;
	return piece_of(x, lane, true).data;
}

/* Add the @operand of @rank, which is a partial result if it is longer than our piece. */
static void add_operand(struct exchange *x, struct lane *lane, int rank, const char *operand,
			size_t bytes)
{
	struct reduction reduction = x->stream.reduction;
	struct span own = piece_of(x, lane, false);
	bool grows = partial_bytes(reduction, 1) > 1, wide = bytes > own.bytes;
	bool lower = rank < x->coll.steps.rank;

	if (lane->state == PARTIAL_OWN && grows) {
		partial_widen(reduction, lane->partial, own.data, own.bytes);
		lane->state = PARTIAL_HELD;
	}
	if (lane->state == PARTIAL_NONE && wide)
		memcpy(lane->partial, operand, bytes);
	else if (lane->state == PARTIAL_NONE)
		partial_widen(reduction, lane->partial, operand, bytes);
	else if (lane->state == PARTIAL_OWN)
		/* Their order decides between the two zeros in a minimum or maximum. */
		partial_add(reduction, place_for_sum(x, lane), lower ? operand : own.data,
			    lower ? own.data : operand, bytes);
	else if (wide)
		partial_add(reduction, lane->partial, lane->partial, operand, own.bytes);
	else
		partial_add_input(reduction, place_for_sum(x, lane), lane->partial, operand, bytes);
	lane->state = PARTIAL_HELD;
}

static void finish(struct exchange *x, struct lane *lane)
{
	const struct stream *s = &x->stream;
	struct span own = piece_of(x, lane, false), result = piece_of(x, lane, true);
	int count = s->pattern == PATTERN_SCAN	 ? x->coll.steps.rank + 1 :
		    s->pattern == PATTERN_EXSCAN ? x->coll.steps.rank :
						   x->ranks;

	if (lane->state == PARTIAL_OWN)
		reduce(s->reduction, result.data, (const void *[]){ own.data }, 1, result.bytes);
	else
		partial_finish(s->reduction, result.data, lane->partial, count, result.bytes);
}

/* A move that needs no other rank. */
static void make_alone(struct exchange *x, struct lane *lane, enum move_kind kind)
{
	struct span own = piece_of(x, lane, false), result = piece_of(x, lane, true);

	if (!own.bytes)
		return;
	if (kind == COPY_OWN) {
		if (result.bytes && own.data != result.data)
			memcpy(result.data, own.data, min_u64(own.bytes, result.bytes));
		return;
	}
	if (kind == FINISH_ADD_OWN)
		own.data = memcpy(lane->partial + PIECE_BYTES / 2, own.data, own.bytes);
	if (kind != ADD_OWN)
		finish(x, lane);
	if (kind != FINISH && lane->state == PARTIAL_NONE)
		lane->state = PARTIAL_OWN;
	else if (kind != FINISH)
		add_operand(x, lane, x->coll.steps.rank, own.data, own.bytes);
}

static bool give(struct exchange *x, const struct lane *lane, struct move move)
{
	const struct header header = { .round = lane->round,
				       .key = present_key(x),
				       .type = HEADER_PIECE };
	struct span data[2] = { 0 };

	if (move.kind != GIVE_CREDIT)
		data[0] = piece_of(x, lane, move.kind == GIVE_OUTPUT);
	if (move.kind == GIVE_PARTIAL && lane->state == PARTIAL_HELD)
		data[0] = (struct span){ lane->partial,
					 partial_bytes(x->stream.reduction, data[0].bytes) };
	return exchange_give(x, move.peer, &header, data);
}

static bool take(struct exchange *x, struct lane *lane, struct move move, const char *data,
		 size_t bytes)
{
	struct span piece = { 0 };

	if (move.kind != TAKE_CREDIT)
		piece = piece_of(x, lane, move.kind == TAKE_OUTPUT);
	if (bytes != piece.bytes && (move.kind != TAKE_OPERAND ||
				     bytes != partial_bytes(x->stream.reduction, piece.bytes))) {
		exchange_fail(x, FAULT_NONSENSE, move.peer);
		return false;
	}
	if (piece.bytes && move.kind == TAKE_OPERAND)
		add_operand(x, lane, move.peer, data, bytes);
	else if (piece.bytes)
		memcpy(piece.data, data, bytes);
	return true;
}

static bool make_move(struct exchange *x, struct lane *lane, bool may_emit)
{
	struct move move = lane->moves[lane->made];
	struct kept *kept;
	bool taken;

	if (move_gives(move))
		return may_emit && give(x, lane, move);
	if (!move_takes(move)) {
		if (move.kind == FINISH && !may_finish(&x->stream, lane))
			return false;
		make_alone(x, lane, move.kind);
		return true;
	}
	kept = kept_find(x, move.peer, HEADER_PIECE, lane->round);
	if (!kept)
		return false;
	taken = take(x, lane, move, kept->data, kept->bytes);
	kept_drop(x, move.peer, kept);
	return taken;
}

static struct lane *plan_lane(struct exchange *x, uint64_t round)
{
	struct stream *s = &x->stream;
	size_t index = round % WINDOW;
	struct lane *lane = &s->lanes[index];

	*lane = (struct lane){ .round = round,
			       .moves = s->moves + index * most_moves(x->ranks),
			       .partial = s->partials ? s->partials + index * PIECE_BYTES : NULL };
	plan_round(s, &x->machines, x->coll.steps.rank, lane);
	return lane;
}

static void fill_lanes(struct exchange *x)
{
	struct stream *s = &x->stream;

	if (!s->rounds)
		plan_rounds(s, &x->machines, x->ranks);
	while (s->next < s->rounds && s->next < s->oldest + WINDOW)
		plan_lane(x, s->next++);
}

bool stream_run(struct exchange *x, bool may_emit)
{
	struct stream *s = &x->stream;

	fill_lanes(x);
	if (!take_buffers(x))
		return false;
	for (uint64_t round = s->oldest; round < s->next; round++) {
		struct lane *lane = &s->lanes[round % WINDOW];

		for (; lane->made < lane->count && make_move(x, lane, may_emit); lane->made++)
			exchange_moved(x);
		if (!x->running)
			return false;
		if (round == s->oldest && lane->made == lane->count) {
			s->oldest++;
			fill_lanes(x);
		}
	}
	return s->oldest == s->rounds;
}

bool stream_take(struct exchange *x, int rank, uint64_t round, const char *data, size_t bytes)
{
	struct lane *lane = &x->stream.lanes[round % WINDOW];
	struct move move;

	if (lane->round != round || round >= x->stream.next || lane->made == lane->count)
		return false;
	move = lane->moves[lane->made];
	if (!move_takes(move) || move.peer != rank || !take_buffers(x))
		return false;
	if (take(x, lane, move, data, bytes)) {
		lane->made++;
		exchange_moved(x);
	}
	return true;
}

/* Ourselves, if the oldest round's next move is ours alone. */
int stream_needs(const struct exchange *x)
{
	const struct lane *lane = &x->stream.lanes[x->stream.oldest % WINDOW];

	return lane->made < lane->count ? lane->moves[lane->made].peer : x->coll.steps.rank;
}

static bool lacks(struct exchange *x, const struct lane *lane, int nth)
{
	struct move move = lane->moves[nth];

	return move_takes(move) && !kept_find(x, move.peer, HEADER_PIECE, lane->round);
}

bool stream_awaits_caller(struct exchange *x)
{
	const struct stream *s = &x->stream;

	for (uint64_t round = s->oldest; round < s->next; round++) {
		const struct lane *lane = &s->lanes[round % WINDOW];
		bool done = lane->made == lane->count;

		if (done || lane->moves[lane->made].kind == FINISH ? round == s->oldest :
								     !lacks(x, lane, lane->made))
			return true;
	}
	return false;
}

bool stream_starved(struct exchange *x)
{
	const struct stream *s = &x->stream;

	for (uint64_t round = s->oldest; round < s->next; round++) {
		const struct lane *lane = &s->lanes[round % WINDOW];

		for (int nth = lane->made; nth < lane->count; nth++)
			if (exchange_closed(x, lane->moves[nth].peer) && lacks(x, lane, nth))
				return true;
	}
	return false;
}

/* Nobody is further ahead than @horizon, and an uneven call may have as many rounds as a peer likes. */
void stream_targets(struct exchange *x, struct rankset *ranks)
{
	struct stream *s = &x->stream;
	uint64_t horizon = s->oldest + (uint64_t)x->ranks * WINDOW + WINDOW;

	plan_rounds(s, &x->machines, x->ranks);
	for (uint64_t round = s->oldest; round < s->rounds && round < horizon; round++) {
		const struct lane *lane = plan_lane(x, round);

		for (int nth = 0; nth < lane->count; nth++)
			if (move_gives(lane->moves[nth]))
				rankset_add(ranks, lane->moves[nth].peer);
	}
}
