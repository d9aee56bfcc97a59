// SPDX-License-Identifier: MIT
/* A barrier is one step without data. */
#include "coll/collective.h"

DEFINE_ALGORITHM(barrier, 1, ACTIVITY_BARRIER, NULL, NULL, PATTERN_NONE)
