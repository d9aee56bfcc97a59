// SPDX-License-Identifier: MIT
/* A barrier is one step without data. */
#include "coll/collective.h"

const struct algorithm barrier_algorithm = {
	.name = "barrier",
	.kind = 1,
	.activity = ACTIVITY_BARRIER,
};

REGISTER_ALGORITHM(barrier_algorithm)
