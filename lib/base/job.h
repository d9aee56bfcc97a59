/* SPDX-License-Identifier: MIT */
/*
 * Job keys, which keep the ranks of two jobs out of one group. A key is a 64-bit hash of the job's
 * name, and 0 for a joiner that has none. A joiner is refused while any rank is held under a key that
 * conflicts with its own.
 */
#ifndef BASE_JOB_H
#define BASE_JOB_H

#include "base/error.h"

static inline bool jobs_conflict(uint64_t one, uint64_t other)
{
	return one && other && one != other;
}

static inline int job_refused(void)
{
	return fail(EACCES, "another job is using this address: its SHMBELL_JOB_KEY or its "
			    "launcher differs; give each job an address of its own");
}

#endif
