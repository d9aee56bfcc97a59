/* SPDX-License-Identifier: MIT */
/* What the environment says of this process's place in its job. */
#ifndef GROUP_LAUNCHER_H
#define GROUP_LAUNCHER_H

#include "base/macros.h"

struct job {
	uint64_t key; /* see base/job.h */
	bool placed; /* the launcher gave the rank */
	bool alone; /* it was to, and there is none */
	const char *spread; /* a variable which says that the job spans machines, or NULL */
};

/* Take the key from SHMBELL_JOB_KEY, if that is set. */
int job_init(struct job *job);

/* Ask the innermost launcher for the place, and for the key if @job has none. */
int launcher_place(struct job *job, int32_t *rank, int32_t *ranks);

/* Tell `shmbell run`, if it cannot see that for itself, that @rank has joined at @address. */
void launcher_tell_joined(const char *address, int rank);

#endif
