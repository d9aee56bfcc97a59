// SPDX-License-Identifier: MIT
#include "group/check.h"

static ALWAYS_INLINE int check(const struct shmbell_group *group, const struct collective *call,
			       int64_t timeout_ns)
{
	return check_call(group, collective_name(call->kind), SHMBELL_FEATURE_COLLECTIVES,
			  timeout_ns);
}

static int run(struct shmbell_group *group, const struct collective *call, int64_t timeout_ns)
{
	return locked(group, group->ops->collective(group, call, timeout_ns));
}

int shmbell_barrier(struct shmbell_group *group, int64_t timeout_ns)
{
	static const struct collective call = { .kind = COLLECTIVE_BARRIER };

	return check(group, &call, timeout_ns) ?: run(group, &call, timeout_ns);
}

int shmbell_regroup(struct shmbell_group *group, int64_t timeout_ns)
{
	static const struct collective call = { .kind = COLLECTIVE_REGROUP };

	return check(group, &call, timeout_ns) ?: run(group, &call, timeout_ns);
}

int shmbell_allgather(struct shmbell_group *group, const void *mine, size_t bytes, void *all,
		      int64_t timeout_ns)
{
	const struct collective call = { COLLECTIVE_ALLGATHER, 0, mine, all, bytes };
	int ret = check(group, &call, timeout_ns);

	ret = ret ?: check_buffer(group, "allgather", mine, bytes);
	ret = ret ?: check_buffer(group, "allgather", all, bytes);
	if (!ret && bytes > PTRDIFF_MAX / (size_t)group->ranks)
		ret = refuse(group, "allgather", "no buffer can hold all ranks' bytes");
	return ret ?: run(group, &call, timeout_ns);
}
