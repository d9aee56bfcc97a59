// SPDX-License-Identifier: MIT
/*
 * A short scan takes one step, after which each rank combines its own prefix. A long one takes two for
 * each round: the slices go to their owners, and every prefix of each comes back.
 */
#include "coll/step.h"

/* How many ranks @rank's result combines. */
static int prefix_length(const struct collective *call, int rank)
{
	return rank + (call->algorithm == &scan_algorithm);
}

static void load_prefixes(struct steps *steps, const struct collective *call, size_t round)
{
	struct span mine = slice_of(steps, call->in.data, round, steps->rank);
	int count = prefix_length(call, steps->ranks - 1);
	const void **inputs = steps->inputs;
	void **results = steps->results;

	if (!mine.bytes)
		return;
	do {
		for (int rank = 0; rank < count; rank++) {
			inputs[rank] = rank == steps->rank ?
					       mine.data :
					       operand(steps, rank, steps->rank, mine.bytes);
			results[rank] = steps->outbox(steps, rank + steps->ranks - count);
		}
		reduce_prefixes(call->reduction, results, inputs, count, mine.bytes);
	} while (operands_moved(steps, 0, count));
	if (prefix_length(call, steps->rank))
		memcpy(call->out.data + (mine.data - call->in.data),
		       steps->outbox(steps, steps->rank), mine.bytes);
}

static void load(struct steps *steps, const struct collective *call)
{
	if (!slicing_pays(steps)) {
		load_common(steps, call);
		return;
	}
	if (!steps->number)
		slices_begin(steps, steps->most_each);
	steps->next = (struct step){ EVERYBODY, EVERYBODY, .each = steps->piece,
				     .last = !round_exists(steps, (steps->number + 1) / 2) };
	if (steps->number % 2)
		load_prefixes(steps, call, steps->number / 2);
	else
		slices_load(steps, call, steps->number / 2);
}

static void store(struct steps *steps, const struct collective *call)
{
	int length = prefix_length(call, steps->rank);

	if (!slicing_pays(steps)) {
		if (length)
			reduce_common(steps, call, length);
		return;
	}
	for (int rank = 0; length && steps->number % 2 && rank < steps->ranks; rank++) {
		struct span slice = slice_of(steps, call->out.data, steps->number / 2, rank);

		if (slice.bytes && rank != steps->rank)
			memcpy(slice.data, steps->inbox(steps, rank, steps->rank), slice.bytes);
	}
}

DEFINE_ALGORITHM(scan, 12, ACTIVITY_SCAN, load, store, PATTERN_SCAN)
DEFINE_ALGORITHM(exscan, 13, ACTIVITY_EXSCAN, load, store, PATTERN_EXSCAN)
