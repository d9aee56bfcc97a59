// SPDX-License-Identifier: MIT
/* The collective calls that combine numbers. */
#include "group/collective.h"

static NOINLINE int refuse_operation(const struct shmbell_group *group, const char *call, int type,
				     int operation)
{
	const char *address = group->ep->address;

	if (!reduce_type_bytes(type))
		return fail(EINVAL, "%s on %s: there is no type %d", call, address, type);
	if (operation < SHMBELL_SUM || operation > SHMBELL_XOR)
		return fail(EINVAL, "%s on %s: there is no operation %d", call, address, operation);
	return refuse(group, call,
		      operation == SHMBELL_AVERAGE ? "bool has no average" :
						     "floats have no bitwise operations");
}

/* Gives the size of an element. */
static ALWAYS_INLINE int set_operation(const struct shmbell_group *group, struct collective *call,
				       int type, int operation)
{
	size_t unit = reduce_type_bytes(type);

	call->reduction = (struct reduction){ (uint8_t)type, (uint8_t)operation };
	if (likely(unit && reduce_allowed(type, operation)))
		return (int)unit;
	return refuse_operation(group, call->algorithm->name, type, operation);
}

static int reduction(struct shmbell_group *group, struct collective *call,
		     const struct algorithm *algorithm, const int *root, const void *mine,
		     size_t count, int type, int operation, void *result)
{
	int unit = call_init(group, call, algorithm, NULL, root) ?:
			   set_operation(group, call, type, operation);
	int ret;

	if (unit < 0)
		return unit;
	if (__builtin_mul_overflow(count, unit, &call->bytes))
		return refuse(group, algorithm->name, "no buffer can hold that many elements");
	ret = set_block(group, call, &call->in, mine, call->bytes);
	if (ret || !takes_in(call->taker, group->context.rank) ||
	    (algorithm == &exscan_algorithm && !group->context.rank))
		return ret;
	return set_block(group, call, &call->out, result, call->bytes);
}

static int reduce_scatter(struct shmbell_group *group, struct collective *call, struct parts all,
			  int type, int operation, void *mine)
{
	int unit = call_init(group, call, &reduce_scatter_algorithm, NULL, NULL) ?:
			   set_operation(group, call, type, operation);
	int ret = unit < 0 ? unit : set_parts(group, call, &call->in, &all, (size_t)unit);

	if (ret)
		return ret;
	call->uneven = all.uneven;
	call->bytes = call->in.stride;
	return set_block(group, call, &call->out, mine,
			 block_bytes(&call->in, group->context.rank));
}

int shmbell_allreduce(struct shmbell_group *group, const void *mine, size_t count, int type,
		      int operation, void *result, int64_t timeout_ns)
{
	struct collective call;
	int ret = reduction(group, &call, &allreduce_algorithm, NULL, mine, count, type, operation,
			    result);

	return ret ?: collective_run(group, &call, timeout_ns);
}

int shmbell_iallreduce(struct shmbell_group *group, const void *mine, size_t count, int type,
		       int operation, void *result, struct shmbell_request **request)
{
	struct collective call;
	int ret = reduction(group, &call, &allreduce_algorithm, NULL, mine, count, type, operation,
			    result);

	return ret ?: collective_start(group, &call, request);
}

int shmbell_reduce(struct shmbell_group *group, int root, const void *mine, size_t count, int type,
		   int operation, void *result, int64_t timeout_ns)
{
	struct collective call;
	int ret = reduction(group, &call, &reduce_algorithm, &root, mine, count, type, operation,
			    result);

	return ret ?: collective_run(group, &call, timeout_ns);
}

int shmbell_ireduce(struct shmbell_group *group, int root, const void *mine, size_t count, int type,
		    int operation, void *result, struct shmbell_request **request)
{
	struct collective call;
	int ret = reduction(group, &call, &reduce_algorithm, &root, mine, count, type, operation,
			    result);

	return ret ?: collective_start(group, &call, request);
}

int shmbell_scan(struct shmbell_group *group, const void *mine, size_t count, int type,
		 int operation, void *result, int64_t timeout_ns)
{
	struct collective call;
	int ret = reduction(group, &call, &scan_algorithm, NULL, mine, count, type, operation,
			    result);

	return ret ?: collective_run(group, &call, timeout_ns);
}

int shmbell_iscan(struct shmbell_group *group, const void *mine, size_t count, int type,
		  int operation, void *result, struct shmbell_request **request)
{
	struct collective call;
	int ret = reduction(group, &call, &scan_algorithm, NULL, mine, count, type, operation,
			    result);

	return ret ?: collective_start(group, &call, request);
}

int shmbell_exscan(struct shmbell_group *group, const void *mine, size_t count, int type,
		   int operation, void *result, int64_t timeout_ns)
{
	struct collective call;
	int ret = reduction(group, &call, &exscan_algorithm, NULL, mine, count, type, operation,
			    result);

	return ret ?: collective_run(group, &call, timeout_ns);
}

int shmbell_iexscan(struct shmbell_group *group, const void *mine, size_t count, int type,
		    int operation, void *result, struct shmbell_request **request)
{
	struct collective call;
	int ret = reduction(group, &call, &exscan_algorithm, NULL, mine, count, type, operation,
			    result);

	return ret ?: collective_start(group, &call, request);
}

int shmbell_reduce_scatter(struct shmbell_group *group, const void *all, size_t count_each,
			   int type, int operation, void *mine, int64_t timeout_ns)
{
	struct collective call;
	int ret = reduce_scatter(group, &call, even(all, count_each), type, operation, mine);

	return ret ?: collective_run(group, &call, timeout_ns);
}

int shmbell_ireduce_scatter(struct shmbell_group *group, const void *all, size_t count_each,
			    int type, int operation, void *mine, struct shmbell_request **request)
{
	struct collective call;
	int ret = reduce_scatter(group, &call, even(all, count_each), type, operation, mine);

	return ret ?: collective_start(group, &call, request);
}

int shmbell_reduce_scatterv(struct shmbell_group *group, const void *all, const size_t *counts,
			    int type, int operation, void *mine, int64_t timeout_ns)
{
	struct collective call;
	int ret = reduce_scatter(group, &call, uneven(all, counts, NULL), type, operation, mine);

	return ret ?: collective_run(group, &call, timeout_ns);
}

int shmbell_ireduce_scatterv(struct shmbell_group *group, const void *all, const size_t *counts,
			     int type, int operation, void *mine, struct shmbell_request **request)
{
	struct collective call;
	int ret = reduce_scatter(group, &call, uneven(all, counts, NULL), type, operation, mine);

	return ret ?: collective_start(group, &call, request);
}
