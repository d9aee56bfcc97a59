/* SPDX-License-Identifier: MIT */
#ifndef COLL_REDUCE_SCALAR_H
#define COLL_REDUCE_SCALAR_H

#include "coll/reduce/job.h"

/* Do bytes @from to @to of @job, an element at a time. Expects the default float mode. */
void reduce_scalar(const struct job *job, size_t from, size_t to);

#endif
