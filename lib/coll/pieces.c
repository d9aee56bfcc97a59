// SPDX-License-Identifier: MIT
/* Steps that take one piece of the callers' blocks at a time. */
#include "coll/step.h"
#include "base/rankset.h"

#define BROADCAST_PIECES \
	4 /* at least, so that the takers copy one while the giver copies the next */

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
	for (int rank = 0; takes_in(call->giver, steps->rank) && rank < steps->ranks; rank++) {
		struct span theirs = block_piece(steps, &call->in, rank, &end);

		if (theirs.bytes && rank != steps->rank)
			steps->fill(steps, steps->outbox(steps, rank), theirs.data, theirs.bytes);
	}
}

void reduce_inboxes(struct steps *steps, const struct collective *call, void *result,
		    struct span mine)
{
	const void *inputs[MAX_RANKS];

	for (int rank = 0; rank < steps->ranks; rank++)
		inputs[rank] =
			rank == steps->rank ? mine.data : steps->inbox(steps, rank, steps->rank);
	reduce(call->reduction, result, inputs, steps->ranks, mine.bytes);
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
	const void *inputs[MAX_RANKS];

	for (int rank = 0; rank < count; rank++)
		inputs[rank] = rank == steps->rank ? own_common(steps, call) :
						     steps->inbox(steps, rank, rank);
	reduce(call->reduction, call->out.data + steps->number * steps->piece, inputs, count,
	       steps->done.common);
}
