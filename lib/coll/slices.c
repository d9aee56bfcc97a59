// SPDX-License-Identifier: MIT
/* Cutting a reduction into slices, each of which one rank computes. */
#include "coll/step.h"

/* All slices have one size, so that the last round has work for every rank too. */
void slices_begin(struct steps *steps, size_t most)
{
	uint64_t share = divide_up(steps->bytes, (uint64_t)steps->ranks);

	steps->piece = align_up(divide_up(share, divide_up(share, most)), steps->align);
}

void slices_load(struct steps *steps, const struct collective *call, size_t round)
{
	/* The result of a slice comes a step after it, so it may take its place. */
	if (sharing_begins(steps))
		share_input(steps, (struct span){ call->in.data, steps->bytes });
	for (int rank = 0; rank < steps->ranks; rank++) {
		struct span slice = slice_of(steps, call->in.data, round, rank);

		if (slice.bytes && rank != steps->rank)
			steps->fill(steps, steps->outbox(steps, rank), slice.data, slice.bytes);
	}
}
