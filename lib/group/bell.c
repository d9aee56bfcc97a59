// SPDX-License-Identifier: MIT
/* Ringing, waiting, and binding bells to eventfds. */
#include <shmbell/eventfd.h>

#include "group/check.h"

#define BINDING "binding an eventfd"

static int check_bells(const struct shmbell_group *group, const char *call, uint32_t bells)
{
	return bells ? 0 : refuse(group, call, "the mask of bells is 0");
}

/* For shmbell_leave(). Gives @result, that of ringing @to. */
static int note_ring(struct shmbell_group *group, shmbell_peer to, int result)
{
	if (result || !group->leave_timeout_ns)
		return result;
	if (to != SHMBELL_ALL_RANKS)
		rankset_add(&group->rung, peer_rank(to));
	else
		for (int rank = 0; rank < group->ranks; rank++)
			rankset_add(&group->rung, rank);
	return 0;
}

int shmbell_ring(struct shmbell_group *group, shmbell_peer to, uint32_t bells)
{
	int ret = check_call(group, "ring", SHMBELL_FEATURE_BELLS, 0);

	ret = ret ?: check_peer(group, "ring", to, SHMBELL_ALL_RANKS);
	ret = ret ?: check_bells(group, "ring", bells);
	return ret ?: locked(group, note_ring(group, to, group->ops->ring(group, to, bells)));
}

int shmbell_wait(struct shmbell_group *group, uint32_t bells, uint32_t *rung, int64_t timeout_ns)
{
	int ret = check_call(group, "wait", SHMBELL_FEATURE_BELLS, timeout_ns);
	uint32_t taken = 0;

	ret = ret ?: locked(group, group->ops->wait(group, bells, &taken, timeout_ns));
	if (rung)
		*rung = taken;
	return ret;
}

int shmbell_eventfd_out(struct shmbell_group *group, int fd, uint32_t bells)
{
	int ret = check_call(group, BINDING, SHMBELL_FEATURE_EVENTFD, 0);

	ret = ret ?: check_bells(group, BINDING, bells);
	return ret ?: locked(group, group->ops->eventfd_out(group, fd, bells));
}

static int bind_in(struct shmbell_group *group, int fd, shmbell_peer to, uint32_t bells)
{
	int ret = group->ops->eventfd_in(group, fd, to, bells);

	return bells ? note_ring(group, to, ret) : ret;
}

int shmbell_eventfd_in(struct shmbell_group *group, int fd, shmbell_peer to, uint32_t bells)
{
	int ret = check_call(group, BINDING, SHMBELL_FEATURE_EVENTFD, 0);

	if (!ret && bells)
		ret = check_peer(group, BINDING, to, SHMBELL_ALL_RANKS);
	return ret ?: locked(group, bind_in(group, fd, to, bells));
}
