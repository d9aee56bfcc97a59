// SPDX-License-Identifier: MIT
/* The collectives that only copy. They differ in who gives, who takes, and whether all get the same. */
#include "coll/step.h"

static void copy_operand(struct steps *steps, int from, int to, struct span place)
{
	do
		memcpy(place.data, operand(steps, from, to, place.bytes), place.bytes);
	while (operands_moved(steps, from, 1));
}

static void store(struct steps *steps, const struct collective *call)
{
	size_t in_end = 0, out_end = 0;
	bool common = steps->done.common;

	for (int rank = 0; takes_in(call->taker, steps->rank) && rank < steps->ranks; rank++) {
		struct span from = block_piece(steps, &call->in, rank, &in_end);
		struct span to = block_piece(steps, &call->out, rank, &out_end);

		if (!to.bytes || !takes_in(call->giver, rank))
			continue;
		if (rank != steps->rank)
			copy_operand(steps, rank, common ? rank : steps->rank, to);
		else if (from.bytes && from.data != to.data)
			memcpy(to.data, common ? own_common(steps, call) : from.data,
			       min_u64(from.bytes, to.bytes));
	}
}

DEFINE_ALGORITHM(allgather, 2, ACTIVITY_ALLGATHER, load_common, store, PATTERN_SPREAD)
DEFINE_ALGORITHM(broadcast, 3, ACTIVITY_BROADCAST, load_common, store, PATTERN_SPREAD)
DEFINE_ALGORITHM(gather, 9, ACTIVITY_GATHER, load_common, store, PATTERN_PAIRS)
DEFINE_ALGORITHM(scatter, 10, ACTIVITY_SCATTER, load_each, store, PATTERN_PAIRS)
DEFINE_ALGORITHM(alltoall, 11, ACTIVITY_ALLTOALL, load_each, store, PATTERN_PAIRS)
DEFINE_ALGORITHM(split, 14, ACTIVITY_SPLIT, load_common, store, PATTERN_NONE)
