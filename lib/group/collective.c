// SPDX-License-Identifier: MIT
/* What all collective calls share; barrier and regroup. */
#include "group/collective.h"

#include "group/owned.h"

int set_parts(const struct shmbell_group *group, const struct collective *call, struct blocks *side,
	      const struct parts *parts, size_t unit)
{
	const char *name = call->algorithm->name;
	bool overflows;
	size_t end = 0;

	*side = parts->blocks;
	if (parts->uneven && !side->counts)
		return refuse(group, name, "the array of sizes is NULL");
	overflows = __builtin_mul_overflow(side->bytes, unit, &side->bytes);
	if (!parts->uneven) {
		side->stride = side->bytes;
		overflows |= __builtin_mul_overflow(side->bytes, group->context.ranks, &end);
	}
	for (int rank = 0; parts->uneven && rank < group->context.ranks; rank++) {
		size_t bytes;

		overflows |= __builtin_mul_overflow(side->counts[rank], unit, &bytes);
		if (bytes)
			overflows |= __builtin_add_overflow(
				side->offsets ? side->offsets[rank] : end, bytes, &bytes);
		end = max_u64(end, bytes);
	}
	if (overflows || end > PTRDIFF_MAX)
		return refuse(group, name, "no buffer can hold all ranks' bytes");
	return check_buffer(group, name, side->data, end);
}

int collective_start(struct shmbell_group *group, const struct collective *call,
		     struct shmbell_request **request)
{
	size_t array = call->uneven ? (size_t)group->context.ranks * sizeof(size_t) : 0;
	int ret = check_handle(group, call->algorithm->name, request);
	struct coll_request *queued;
	struct owned_request *owned;
	const size_t **arrays[4];

	ret = ret   ?:
		      owned_allocate(group, call->algorithm->name,
				     sizeof(*queued) + ARRAY_SIZE(arrays) * array, &owned);
	if (ret)
		return ret;
	queued = (void *)owned->room;
	queued->request = &owned->request;
	queued->call = *call;
	arrays[0] = &queued->call.in.counts;
	arrays[1] = &queued->call.in.offsets;
	arrays[2] = &queued->call.out.counts;
	arrays[3] = &queued->call.out.offsets;
	for (size_t i = 0; i < ARRAY_SIZE(arrays); i++)
		if (*arrays[i])
			*arrays[i] = memcpy((char *)(queued + 1) + i * array, *arrays[i], array);
	owned->request.kind = REQUEST_COLLECTIVE;
	owned->request.collective = queued;
	return owned_start(group, owned, request);
}

static const struct collective barrier = { &barrier_algorithm, .giver = EVERYBODY,
					   .taker = EVERYBODY };

int shmbell_barrier(struct shmbell_group *group, int64_t timeout_ns)
{
	int ret = check_call(group, "barrier", SHMBELL_FEATURE_COLLECTIVES, timeout_ns);
	struct timeout timeout = { .ns = timeout_ns };

	return ret ?: locked(group, coll_barrier(group->coll, &barrier, &timeout));
}

int shmbell_ibarrier(struct shmbell_group *group, struct shmbell_request **request)
{
	return check_call(group, "barrier", SHMBELL_FEATURE_COLLECTIVES, 0) ?:
		       collective_start(group, &barrier, request);
}

static int regroup(struct shmbell_group *group, int64_t timeout_ns)
{
	static const struct collective call = { &regroup_algorithm, .giver = EVERYBODY,
						.taker = EVERYBODY };

	forming_end(group->ep, &group->split);
	return coll_run(group->coll, &call, &(struct timeout){ .ns = timeout_ns });
}

int shmbell_regroup(struct shmbell_group *group, int64_t timeout_ns)
{
	return check_call(group, "regroup", SHMBELL_FEATURE_COLLECTIVES, timeout_ns) ?:
		       locked(group, regroup(group, timeout_ns));
}
