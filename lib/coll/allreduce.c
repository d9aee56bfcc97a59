// SPDX-License-Identifier: MIT
/*
 * An allreduce takes two steps for each part. An all-to-all gives each rank one slice of everybody's
 * part, which it reduces in rank order, and a gather puts the results side by side. The last slices
 * may be short, or empty.
 */
#include "coll/reduce.h"
#include "coll/step.h"

static void load_slices(struct steps *steps, const struct collective *call)
{
	size_t part = step_part(steps, call, PATTERN_ALLTOALL), bytes;
	size_t slice = align_up(divide_up(part, (uint64_t)steps->ranks), steps->align);

	steps->next = (struct step){ .pattern = PATTERN_ALLTOALL, .block = slice, .total = part };
	for (int rank = 0; (bytes = step_bytes(&steps->next, rank)); rank++)
		memcpy(steps->outbox(steps, rank), call->in + steps->offset + (size_t)rank * slice,
		       bytes);
}

static void load_result(struct steps *steps, const struct collective *call)
{
	size_t bytes = step_bytes(&steps->done, steps->rank);
	char *result;

	steps->next.pattern = PATTERN_GATHER;
	steps->next.completes = steps->next.total;
	if (!bytes)
		return;
	result = memcpy(steps->outbox(steps, 0), steps->inbox(steps, 0), bytes);
	for (int rank = 1; rank < steps->ranks; rank++)
		reduce(call->detail, result, steps->inbox(steps, rank), bytes);
}

static void load(struct steps *steps, const struct collective *call)
{
	if (steps->done.pattern == PATTERN_ALLTOALL)
		load_result(steps, call);
	else
		load_slices(steps, call);
}

static void store(struct steps *steps, const struct collective *call)
{
	size_t bytes;

	if (steps->done.pattern == PATTERN_ALLTOALL)
		return;
	for (int rank = 0; (bytes = step_bytes(&steps->done, rank)); rank++)
		memcpy(call->out + steps->offset + (size_t)rank * steps->done.block,
		       steps->inbox(steps, rank), bytes);
}

const struct algorithm allreduce_algorithm = {
	.name = "allreduce",
	.kind = 4,
	.activity = ACTIVITY_ALLREDUCE,
	.load = load,
	.store = store,
};

REGISTER_ALGORITHM(allreduce_algorithm)
