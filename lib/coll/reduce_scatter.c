// SPDX-License-Identifier: MIT
/* A reduce-scatter is an all-to-all whose takers combine what they get. */
#include "coll/step.h"

static void store(struct steps *steps, const struct collective *call)
{
	struct span mine = { 0 };
	size_t end = 0;

	for (int rank = 0; rank <= steps->rank; rank++)
		mine = block_piece(steps, &call->in, rank, &end);
	if (mine.bytes)
		reduce_inboxes(steps, call, call->out.data + steps->number * steps->piece, mine);
}

DEFINE_ALGORITHM(reduce_scatter, 8, ACTIVITY_REDUCE_SCATTER, load_each, store, PATTERN_REDUCE_EACH)
