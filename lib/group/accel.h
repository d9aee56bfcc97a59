/* SPDX-License-Identifier: MIT */
/* A device's queue, tied to a group. */
#ifndef GROUP_ACCEL_H
#define GROUP_ACCEL_H

#include <shmbell/accel.h>

#include "group/hold.h"
#include "group/check.h"
#include "vendor/opencl.h"

struct shmbell_accel {
	struct shmbell_group *group;
	struct opencl *cl;
	pthread_t thread;

	/* The endpoint's lock guards the rest. It is never held while calling the runtime or held work. */
	struct hold hold; /* the thread's wait; cancelled from the close on */
	pthread_cond_t asked; /* there is a step, or it is closing */
	struct list steps, finishers;
	uint64_t begun, over; /* steps */
	bool failed; /* and no finish has reported it */
	uint64_t failures;
	int error; /* of the latest failure, like the sentence */
	char sentence[SENTENCE_BYTES];
};

static inline int accel_check(const struct shmbell_accel *accel, const char *call,
			      int64_t timeout_ns)
{
	if (!accel)
		return fail(EINVAL, "%s: the accelerator is NULL", call);
	return check_call(accel->group, call, 0, timeout_ns);
}

/* Say in front of the runtime's failure, if @ret is one, what it was in. */
static inline int accel_worded(const struct shmbell_group *group, const char *call, int ret)
{
	if (ret < 0)
		error_prefix("%s on %s: ", call, group->ep->address);
	return ret;
}

/* accel_step.c */
void *accel_run(void *accel);

#endif
