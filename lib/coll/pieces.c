// SPDX-License-Identifier: MIT
/* Steps that take one piece of the callers' blocks at a time. */
#include "coll/step.h"

#define BROADCAST_PIECES \
	4 /* at least, so that the takers copy one while the giver copies the next */

#define TILE_BYTES (4 * KIB)

static size_t piece_for(const struct steps *steps, const struct collective *call, size_t most)
{
	if (call->giver == EVERYBODY || steps->bytes <= steps->least)
		return most;
	return min_u64(most, max_u64(steps->least,
				     align_up(steps->bytes / BROADCAST_PIECES, steps->align)));
}

/* What is left of the longest block, from the present piece on. */
static size_t rest(const struct steps *steps)
{
	return steps->bytes - steps->number * steps->piece;
}

static bool overlap(struct span one, struct span other)
{
	return one.bytes && other.bytes &&
	       (uintptr_t)one.data < (uintptr_t)other.data + other.bytes &&
	       (uintptr_t)other.data < (uintptr_t)one.data + one.bytes;
}

/* All of @rank's block. Call it as block_piece(). */
static struct span whole_block(const struct blocks *blocks, int rank, size_t *end)
{
	return block_piece(&(struct steps){ .piece = SIZE_MAX }, blocks, rank, end);
}

/* The least span that has all @blocks. */
static struct span extent(const struct steps *steps, const struct blocks *blocks)
{
	struct span all = { 0 };
	char *stop = NULL;
	size_t end = 0;

	for (int rank = 0; rank < steps->ranks; rank++) {
		struct span block = whole_block(blocks, rank, &end);

		if (!block.bytes)
			continue;
		if (!all.bytes || block.data < all.data)
			all.data = block.data;
		if (!all.bytes || block.data + block.bytes > stop)
			stop = block.data + block.bytes;
		all.bytes = (size_t)(stop - all.data);
	}
	return all;
}

/* A copy in place leaves our own block as it is, but a reduction does not. */
static NOINLINE void share_common(struct steps *steps, const struct collective *call)
{
	struct span input = { call->in.data, call->in.bytes };

	if (call->reduction.type && overlap(input, extent(steps, &call->out)))
		input.bytes = 0;
	share_input(steps, input);
}

/* Only our own block may be written over, since nobody else reads that. */
static NOINLINE void share_each(struct steps *steps, const struct collective *call)
{
	struct span input = extent(steps, &call->in), output = extent(steps, &call->out);
	size_t end = 0;

	for (int rank = 0; rank < steps->ranks; rank++)
		if (overlap(whole_block(&call->in, rank, &end), output) && rank != steps->rank)
			input.bytes = 0;
	share_input(steps, input);
}

void load_common(struct steps *steps, const struct collective *call)
{
	struct span mine;

	if (!steps->number)
		steps->piece = piece_for(steps, call,
					 call->giver == EVERYBODY ? steps->most_common :
								    steps->most_broadcast);
	steps->next = (struct step){ call->giver, call->taker,
				     .common = min_u64(rest(steps), steps->piece),
				     .last = rest(steps) <= steps->piece };
	if (sharing_begins(steps))
		share_common(steps, call);
	mine = block_piece(steps, &call->in, 0, &(size_t){ 0 });
	if (mine.bytes)
		steps->fill(steps, steps->outbox(steps, steps->rank), mine.data, mine.bytes);
}

void load_each(struct steps *steps, const struct collective *call)
{
	size_t end = 0;

	if (!steps->number)
		steps->piece = piece_for(steps, call, steps->most_each);
	steps->next =
		(struct step){ call->giver, EVERYBODY,
			       .each = align_up(min_u64(rest(steps), steps->piece), steps->align),
			       .last = rest(steps) <= steps->piece };
	if (sharing_begins(steps))
		share_each(steps, call);
	for (int rank = 0; takes_in(call->giver, steps->rank) && rank < steps->ranks; rank++) {
		struct span theirs = block_piece(steps, &call->in, rank, &end);

		if (theirs.bytes && rank != steps->rank)
			steps->fill(steps, steps->outbox(steps, rank), theirs.data, theirs.bytes);
	}
}

/*
 * An operand may have to be read again, and ours with it. So a @result that replaces ours is put there
 * only once it is known to be good, in tiles that stay in the first cache.
 */
static NOINLINE void combine_shared(struct steps *steps, struct reduction reduction, char *result,
				    struct span mine, int count)
{
	bool replaces = overlap(mine, (struct span){ result, mine.bytes });
	_Alignas(64) char tile[TILE_BYTES];
	const void **inputs = steps->inputs;

	for (size_t at = 0; at < mine.bytes;) {
		size_t bytes = replaces ? min_u64(mine.bytes - at, sizeof(tile)) : mine.bytes;

		for (int rank = 0; rank < count; rank++)
			inputs[rank] = at + (rank == steps->rank ?
						     mine.data :
						     operand(steps, rank,
							     steps->done.each ? steps->rank : rank,
							     mine.bytes));
		reduce(reduction, replaces ? tile : result, inputs, count, bytes);
		if (operands_moved(steps, 0, count))
			continue;
		if (replaces)
			memcpy(result + at, tile, bytes);
		at += bytes;
	}
}

/* The operands of the first @count ranks, which are @common or for us, with @mine in our own place. */
static ALWAYS_INLINE void combine(struct steps *steps, struct reduction reduction, char *result,
				  struct span mine, int count, bool common)
{
	const void **inputs = steps->inputs;

	if (unlikely(steps->shared)) {
		combine_shared(steps, reduction, result, mine, count);
		return;
	}
	for (int rank = 0; rank < count; rank++)
		inputs[rank] = rank == steps->rank ?
				       mine.data :
				       steps->inbox(steps, rank, common ? rank : steps->rank);
	reduce(reduction, result, inputs, count, mine.bytes);
}

void reduce_inboxes(struct steps *steps, const struct collective *call, void *result,
		    struct span mine)
{
	combine(steps, call->reduction, result, mine, steps->ranks, false);
}

/* All ranks must have the same bytes. The input is quicker to read, since no other core has had it. */
const char *own_common(struct steps *steps, const struct collective *call)
{
	if (unlikely(steps->resumed))
		return steps->inbox(steps, steps->rank, steps->rank);
	return call->in.data + steps->number * steps->piece;
}

void reduce_common(struct steps *steps, const struct collective *call, int count)
{
	struct span mine = { (char *)own_common(steps, call), steps->done.common };

	combine(steps, call->reduction, call->out.data + steps->number * steps->piece, mine, count,
		true);
}
