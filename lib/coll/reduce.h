/* SPDX-License-Identifier: MIT */
/* The arithmetic of a reduction. Its bits depend on neither the CPU nor the thread's settings. */
#ifndef COLL_REDUCE_H
#define COLL_REDUCE_H

#include "base/macros.h"

struct reduction {
	uint8_t type, operation;
};

/* 0 if there is no such type. */
size_t reduce_type_bytes(int type);
/* Whether there is such an operation on @type, which exists. */
bool reduce_allowed(int type, int operation);

/*
 * Combine the @count @inputs, of @bytes each, in their order and in one pass. Nothing needs to be
 * aligned. @result may be an input, or overlap one from below.
 */
void reduce(struct reduction reduction, void *result, const void *const *inputs, int count,
	    size_t bytes);

/* The same for each prefix: @results[i] combines the inputs up to i. No result overlaps an input. */
void reduce_prefixes(struct reduction reduction, void *const *results, const void *const *inputs,
		     int count, size_t bytes);

#endif
