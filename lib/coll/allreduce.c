// SPDX-License-Identifier: MIT
/*
 * Allreduce, and reduce. A short one takes one step, after which each taker combines everybody's data.
 * In a long one the rounds overlap: a step carries the slices of one and the results of the one before.
 */
#include "coll/step.h"

static void load_result(struct steps *steps, const struct collective *call, size_t round)
{
	struct span mine = slice_of(steps, call->in.data, round, steps->rank);
	char *result = steps->outbox(steps, steps->rank);

	if (!mine.bytes)
		return;
	reduce_inboxes(steps, call, result, mine);
	if (takes_in(call->taker, steps->rank))
		memcpy(call->out.data + (mine.data - call->in.data), result, mine.bytes);
}

static void load(struct steps *steps, const struct collective *call)
{
	size_t round = steps->number;

	if (!slicing_pays(steps)) {
		load_common(steps, call);
		return;
	}
	if (!round)
		slices_begin(steps, steps->most_both);
	steps->next = (struct step){ EVERYBODY, call->taker, round ? steps->piece : 0,
				     round_exists(steps, round) ? steps->piece : 0,
				     !round_exists(steps, round) };
	if (round)
		load_result(steps, call, round - 1);
	slices_load(steps, call, round);
}

static void store(struct steps *steps, const struct collective *call)
{
	bool takes = takes_in(call->taker, steps->rank);

	if (!slicing_pays(steps)) {
		if (takes)
			reduce_common(steps, call, steps->ranks);
		return;
	}
	for (int rank = 0; takes && steps->number && rank < steps->ranks; rank++) {
		struct span slice = slice_of(steps, call->out.data, steps->number - 1, rank);

		if (slice.bytes && rank != steps->rank)
			memcpy(slice.data, steps->inbox(steps, rank, rank), slice.bytes);
	}
}

/* Kind 4 is taken: on a device, a member of release 1.0 has it for an allreduce of other steps. */
DEFINE_ALGORITHM(allreduce, 6, ACTIVITY_ALLREDUCE, load, store, PATTERN_REDUCE)
DEFINE_ALGORITHM(reduce, 7, ACTIVITY_REDUCE, load, store, PATTERN_REDUCE)
