// SPDX-License-Identifier: MIT
/* A broadcast takes one step for each part. Its detail is the root, which alone has an input. */
#include "coll/step.h"

static void load(struct steps *steps, const struct collective *call)
{
	step_load_part(steps, call, PATTERN_BROADCAST, (int)call->detail);
}

static void store(struct steps *steps, const struct collective *call)
{
	if (!call->in)
		memcpy(call->out + steps->offset, steps->inbox(steps, steps->done.root),
		       steps->done.block);
}

const struct algorithm broadcast_algorithm = {
	.name = "broadcast",
	.kind = 3,
	.activity = ACTIVITY_BROADCAST,
	.load = load,
	.store = store,
};

REGISTER_ALGORITHM(broadcast_algorithm)
