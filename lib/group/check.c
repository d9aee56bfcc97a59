// SPDX-License-Identifier: MIT
#include "group/check.h"

#include <inttypes.h>

int refuse_team(const struct shmbell_group *group, const char *call)
{
	return fail(EOPNOTSUPP, "%s on %s: a team cannot do that; use the group that joined", call,
		    group->ep->address);
}

int refuse_call(const struct shmbell_group *group, const char *call, uint64_t feature,
		int64_t timeout_ns)
{
	uint64_t missing = group ? feature & ~group->features : 0;

	if (!group)
		return fail(EINVAL, "%s: the group is NULL", call);
	if (fork_mark_inherited(&group->ep->mark))
		return fail(ECHILD,
			    "%s on %s: rank %d belongs to the process that joined, not its child",
			    call, group->ep->address, group->context.rank);
	if (endpoint_mixed(group->ep) && (missing & (MACHINE_FEATURES | SHMBELL_FEATURE_MEMORY)))
		return fail(EOPNOTSUPP,
			    "%s on %s: only ranks that share memory can do that; use the team of "
			    "shmbell_split_machine()",
			    call, group->ep->address);
	if (missing & ~group->ep->features)
		return fail(EOPNOTSUPP, "%s on %s: the backend cannot do that", call,
			    group->ep->address);
	if (missing)
		return refuse_team(group, call);
	if (timeout_ns < 0)
		return refuse(group, call, "the timeout is negative; use SHMBELL_FOREVER");
	return endpoint_wait_failed(group->ep, call, -ECANCELED, timeout_ns, NULL);
}

void refuse_peer(const struct shmbell_group *group, const char *call, shmbell_peer peer)
{
	if (peer_valid(peer, group->context.ranks))
		error_set("%s on %s: that generation of rank %d is no member of the team", call,
			  group->ep->address, peer_rank(peer));
	else
		error_set("%s on %s: there is no rank %" PRId64 " among %d ranks", call,
			  group->ep->address, peer_exact(peer) ? peer_rank(peer) : peer,
			  group->context.ranks);
}
