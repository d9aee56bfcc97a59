/* SPDX-License-Identifier: MIT */
#ifndef COLL_REDUCE_SCALAR_H
#define COLL_REDUCE_SCALAR_H

#include "coll/reduce/job.h"

/* Do bytes @from to @to of @job, an element at a time. Expects the default float mode. */
void reduce_scalar(const struct job *job, size_t from, size_t to);
/* As partial_widen() and partial_finish(), for the input's bytes @from to @to. */
void widen_scalar(struct reduction reduction, void *partial, const void *input, size_t from,
		  size_t to);
void finish_scalar(struct reduction reduction, void *result, const void *partial, int count,
		   size_t from, size_t to);

#endif
