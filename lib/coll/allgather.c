// SPDX-License-Identifier: MIT
/* An allgather takes one gather for each part. */
#include "coll/step.h"

static void load(struct steps *steps, const struct collective *call)
{
	step_load_part(steps, call, PATTERN_GATHER, 0);
}

static void store(struct steps *steps, const struct collective *call)
{
	for (int rank = 0; rank < steps->ranks; rank++)
		memcpy(call->out + (size_t)rank * call->bytes + steps->offset,
		       steps->inbox(steps, rank), steps->done.block);
}

const struct algorithm allgather_algorithm = {
	.name = "allgather",
	.kind = 2,
	.activity = ACTIVITY_ALLGATHER,
	.load = load,
	.store = store,
};

REGISTER_ALGORITHM(allgather_algorithm)
