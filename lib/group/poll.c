// SPDX-License-Identifier: MIT
/* The calls for event loops and signal handlers. */
#include "group/check.h"

int shmbell_fd(struct shmbell_group *group)
{
	return check_call(group, "fd", SHMBELL_FEATURE_POLL, 0) ?: group->ops->fd(group);
}

int shmbell_arm(struct shmbell_group *group)
{
	int ret = check_call(group, "arm", SHMBELL_FEATURE_POLL, 0);

	return ret ?: locked(group, group->ops->arm(group));
}

int shmbell_progress(struct shmbell_group *group)
{
	return check_call(group, "progress", 0, 0) ?: locked(group, group->ops->progress(group));
}

void shmbell_interrupt(struct shmbell_group *group)
{
	int error = errno;

	if (!call_allowed(group, 0, 0))
		return;
	/* A waiter reads this after the count that the wake changes, so it sees one or the other. */
	while (fetch_add(&group->interrupts, 1) == UINT32_MAX)
		;
	group->ops->wake(group, true);
	errno = error;
}
