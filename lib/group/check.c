// SPDX-License-Identifier: MIT
#include "group/check.h"

#include <inttypes.h>

int refuse_call(const struct shmbell_group *group, const char *call, uint64_t feature,
		int64_t timeout_ns)
{
	if (!group)
		return fail(EINVAL, "%s: the group is NULL", call);
	if (fork_mark_inherited(&group->mark))
		return fail(ECHILD,
			    "%s on %s: rank %d belongs to the process that joined, not its child",
			    call, group->address, group->rank);
	if ((group->features & feature) != feature)
		return fail(EOPNOTSUPP, "%s on %s: the backend cannot do that", call,
			    group->address);
	if (timeout_ns < 0)
		return refuse(group, call, "the timeout is negative; use SHMBELL_FOREVER");
	return group_wait_failed(group, call, -ECANCELED, timeout_ns, NULL);
}

int refuse_peer(const struct shmbell_group *group, const char *call, shmbell_peer peer)
{
	return fail(EINVAL, "%s on %s: there is no rank %" PRId64 " among %d ranks", call,
		    group->address, peer_exact(peer) ? peer_rank(peer) : peer, group->ranks);
}
