// SPDX-License-Identifier: MIT
/* The collective calls. */
#include <shmbell/collective.h>

#include "group/check.h"
#include "coll/coll.h"
#include "coll/reduce.h"

static ALWAYS_INLINE int check(const struct shmbell_group *group, const struct collective *call,
			       int64_t timeout_ns)
{
	return check_call(group, call->algorithm->name, SHMBELL_FEATURE_COLLECTIVES, timeout_ns);
}

static ALWAYS_INLINE int run(struct shmbell_group *group, const struct collective *call,
			     int64_t timeout_ns)
{
	return locked(group, coll_run(group->coll, call, timeout_ns));
}

int shmbell_barrier(struct shmbell_group *group, int64_t timeout_ns)
{
	static const struct collective call = { .algorithm = &barrier_algorithm };

	return check(group, &call, timeout_ns) ?: run(group, &call, timeout_ns);
}

int shmbell_regroup(struct shmbell_group *group, int64_t timeout_ns)
{
	static const struct collective call = { .algorithm = &regroup_algorithm };

	return check(group, &call, timeout_ns) ?: run(group, &call, timeout_ns);
}

int shmbell_allgather(struct shmbell_group *group, const void *mine, size_t bytes, void *all,
		      int64_t timeout_ns)
{
	const struct collective call = { &allgather_algorithm, 0, mine, all, bytes };
	int ret = check(group, &call, timeout_ns);

	ret = ret ?: check_buffer(group, "allgather", mine, bytes);
	ret = ret ?: check_buffer(group, "allgather", all, bytes);
	if (!ret && bytes > PTRDIFF_MAX / (size_t)group->context.ranks)
		ret = refuse(group, "allgather", "no buffer can hold all ranks' bytes");
	return ret ?: run(group, &call, timeout_ns);
}

int shmbell_broadcast(struct shmbell_group *group, int root, void *data, size_t bytes,
		      int64_t timeout_ns)
{
	struct collective call = { &broadcast_algorithm, (uint32_t)root, NULL, data, bytes };
	int ret = check(group, &call, timeout_ns);

	ret = ret ?: check_peer(group, "broadcast", root, 0);
	ret = ret ?: check_buffer(group, "broadcast", data, bytes);
	if (ret)
		return ret;
	if (root == group->context.rank)
		call.in = data;
	return run(group, &call, timeout_ns);
}

int shmbell_allreduce(struct shmbell_group *group, const void *mine, size_t count, int type,
		      int operation, void *result, int64_t timeout_ns)
{
	struct collective call = { .algorithm = &allreduce_algorithm, .in = mine, .out = result };
	int ret = check(group, &call, timeout_ns);

	ret = ret ?: check_buffer(group, "allreduce", mine, count);
	ret = ret ?: check_buffer(group, "allreduce", result, count);
	if (ret)
		return ret;
	if (!reduce_type_bytes(type))
		return fail(EINVAL, "allreduce on %s: there is no type %d", group->ep->address,
			    type);
	if (operation < SHMBELL_SUM || operation > SHMBELL_MAX)
		return fail(EINVAL, "allreduce on %s: there is no operation %d", group->ep->address,
			    operation);
	if (count > PTRDIFF_MAX / reduce_type_bytes(type))
		return refuse(group, "allreduce", "no buffer can hold that many elements");
	call.bytes = count * reduce_type_bytes(type);
	call.detail = (uint32_t)(type << REDUCE_TYPE_SHIFT | operation);
	return run(group, &call, timeout_ns);
}
