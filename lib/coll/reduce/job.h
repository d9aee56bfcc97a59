/* SPDX-License-Identifier: MIT */
/* The arguments of reduce() or of reduce_prefixes(). */
#ifndef COLL_REDUCE_JOB_H
#define COLL_REDUCE_JOB_H

#include "coll/reduce.h"

struct job {
	struct reduction reduction;
	bool prefixes; /* each input has a result, and not only the last */
	int count; /* 1 to 4096 */
	const void *const *inputs;
	void *const *results;
};

/* Where byte @at of the total up to @input goes. NULL if that total is not wanted. */
static ALWAYS_INLINE void *job_result(const struct job *job, int input, size_t at)
{
	if (job->prefixes)
		return (char *)job->results[input] + at;
	return input == job->count - 1 ? (char *)job->results[0] + at : NULL;
}

#endif
