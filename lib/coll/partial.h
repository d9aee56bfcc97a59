/* SPDX-License-Identifier: MIT */
/*
 * A partial result combines the inputs of some ranks, and can travel to be combined with others. It is
 * neither rounded to a 16-bit float nor divided, and so it may be longer than an input. All sizes here
 * are an input's, and nothing needs to be aligned.
 */
#ifndef COLL_PARTIAL_H
#define COLL_PARTIAL_H

#include "coll/reduce.h"

size_t partial_bytes(struct reduction reduction, size_t bytes);
/* Whether a partial result of all inputs is the result already. */
bool partial_is_final(struct reduction reduction);

/* Make a partial result of one @input. */
void partial_widen(struct reduction reduction, void *partial, const void *input, size_t bytes);
/* Combine two partial results. @sum may be either. */
void partial_add(struct reduction reduction, void *sum, const void *first, const void *second,
		 size_t bytes);
/* The same, with an input for the second. */
void partial_add_input(struct reduction reduction, void *sum, const void *first, const void *input,
		       size_t bytes);
/* Give the @result of a @partial one that has all @count inputs. */
void partial_finish(struct reduction reduction, void *result, const void *partial, int count,
		    size_t bytes);

#endif
