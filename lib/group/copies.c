// SPDX-License-Identifier: MIT
/* The collective calls that only copy. */
#include "group/collective.h"

static int broadcast(struct shmbell_group *group, struct collective *call, int root, void *data,
		     size_t bytes)
{
	int ret = call_init(group, call, &broadcast_algorithm, &root, NULL);

	ret = ret ?: set_block(group, call, &call->out, data, bytes);
	if (!ret && root == group->context.rank)
		call->in = call->out;
	call->bytes = bytes;
	return ret;
}

/* Make @one our own block, and @all the buffer for all ranks' if the call's @root takes us in. */
static int set_sides(struct shmbell_group *group, struct collective *call, int root,
		     struct blocks *one, const void *mine, size_t bytes, struct blocks *all,
		     const struct parts *parts)
{
	int ret = set_block(group, call, one, mine, bytes);

	call->uneven = parts->uneven;
	call->bytes = parts->uneven ? 0 : bytes;
	return ret || !takes_in(root, group->context.rank) ? ret :
							     set_parts(group, call, all, parts, 1);
}

static int gather(struct shmbell_group *group, struct collective *call,
		  const struct algorithm *algorithm, const int *root, const void *mine,
		  size_t bytes, struct parts all)
{
	return call_init(group, call, algorithm, NULL, root) ?:
		       set_sides(group, call, call->taker, &call->in, mine, bytes, &call->out,
				 &all);
}

static int scatter(struct shmbell_group *group, struct collective *call, int root, struct parts all,
		   void *mine, size_t bytes)
{
	return call_init(group, call, &scatter_algorithm, &root, NULL) ?:
		       set_sides(group, call, root, &call->out, mine, bytes, &call->in, &all);
}

static int alltoall(struct shmbell_group *group, struct collective *call, struct parts out,
		    struct parts in)
{
	int ret = call_init(group, call, &alltoall_algorithm, NULL, NULL);

	call->uneven = out.uneven;
	call->bytes = out.blocks.stride;
	ret = ret ?: set_parts(group, call, &call->in, &out, 1);
	return ret ?: set_parts(group, call, &call->out, &in, 1);
}

int shmbell_allgather(struct shmbell_group *group, const void *mine, size_t bytes, void *all,
		      int64_t timeout_ns)
{
	struct collective call;
	int ret = gather(group, &call, &allgather_algorithm, NULL, mine, bytes, even(all, bytes));

	return ret ?: collective_run(group, &call, timeout_ns);
}

int shmbell_iallgather(struct shmbell_group *group, const void *mine, size_t bytes, void *all,
		       struct shmbell_request **request)
{
	struct collective call;
	int ret = gather(group, &call, &allgather_algorithm, NULL, mine, bytes, even(all, bytes));

	return ret ?: collective_start(group, &call, request);
}

int shmbell_allgatherv(struct shmbell_group *group, const void *mine, size_t bytes, void *all,
		       const size_t *sizes, const size_t *offsets, int64_t timeout_ns)
{
	struct collective call;
	int ret = gather(group, &call, &allgather_algorithm, NULL, mine, bytes,
			 uneven(all, sizes, offsets));

	return ret ?: collective_run(group, &call, timeout_ns);
}

int shmbell_iallgatherv(struct shmbell_group *group, const void *mine, size_t bytes, void *all,
			const size_t *sizes, const size_t *offsets,
			struct shmbell_request **request)
{
	struct collective call;
	int ret = gather(group, &call, &allgather_algorithm, NULL, mine, bytes,
			 uneven(all, sizes, offsets));

	return ret ?: collective_start(group, &call, request);
}

int shmbell_broadcast(struct shmbell_group *group, int root, void *data, size_t bytes,
		      int64_t timeout_ns)
{
	struct collective call;
	int ret = broadcast(group, &call, root, data, bytes);

	return ret ?: collective_run(group, &call, timeout_ns);
}

int shmbell_ibroadcast(struct shmbell_group *group, int root, void *data, size_t bytes,
		       struct shmbell_request **request)
{
	struct collective call;
	int ret = broadcast(group, &call, root, data, bytes);

	return ret ?: collective_start(group, &call, request);
}

int shmbell_gather(struct shmbell_group *group, int root, const void *mine, size_t bytes, void *all,
		   int64_t timeout_ns)
{
	struct collective call;
	int ret = gather(group, &call, &gather_algorithm, &root, mine, bytes, even(all, bytes));

	return ret ?: collective_run(group, &call, timeout_ns);
}

int shmbell_igather(struct shmbell_group *group, int root, const void *mine, size_t bytes,
		    void *all, struct shmbell_request **request)
{
	struct collective call;
	int ret = gather(group, &call, &gather_algorithm, &root, mine, bytes, even(all, bytes));

	return ret ?: collective_start(group, &call, request);
}

int shmbell_gatherv(struct shmbell_group *group, int root, const void *mine, size_t bytes,
		    void *all, const size_t *sizes, const size_t *offsets, int64_t timeout_ns)
{
	struct collective call;
	int ret = gather(group, &call, &gather_algorithm, &root, mine, bytes,
			 uneven(all, sizes, offsets));

	return ret ?: collective_run(group, &call, timeout_ns);
}

int shmbell_igatherv(struct shmbell_group *group, int root, const void *mine, size_t bytes,
		     void *all, const size_t *sizes, const size_t *offsets,
		     struct shmbell_request **request)
{
	struct collective call;
	int ret = gather(group, &call, &gather_algorithm, &root, mine, bytes,
			 uneven(all, sizes, offsets));

	return ret ?: collective_start(group, &call, request);
}

int shmbell_scatter(struct shmbell_group *group, int root, const void *all, size_t bytes,
		    void *mine, int64_t timeout_ns)
{
	struct collective call;
	int ret = scatter(group, &call, root, even(all, bytes), mine, bytes);

	return ret ?: collective_run(group, &call, timeout_ns);
}

int shmbell_iscatter(struct shmbell_group *group, int root, const void *all, size_t bytes,
		     void *mine, struct shmbell_request **request)
{
	struct collective call;
	int ret = scatter(group, &call, root, even(all, bytes), mine, bytes);

	return ret ?: collective_start(group, &call, request);
}

int shmbell_scatterv(struct shmbell_group *group, int root, const void *all, const size_t *sizes,
		     const size_t *offsets, void *mine, size_t bytes, int64_t timeout_ns)
{
	struct collective call;
	int ret = scatter(group, &call, root, uneven(all, sizes, offsets), mine, bytes);

	return ret ?: collective_run(group, &call, timeout_ns);
}

int shmbell_iscatterv(struct shmbell_group *group, int root, const void *all, const size_t *sizes,
		      const size_t *offsets, void *mine, size_t bytes,
		      struct shmbell_request **request)
{
	struct collective call;
	int ret = scatter(group, &call, root, uneven(all, sizes, offsets), mine, bytes);

	return ret ?: collective_start(group, &call, request);
}

int shmbell_alltoall(struct shmbell_group *group, const void *out, size_t bytes_each, void *in,
		     int64_t timeout_ns)
{
	struct collective call;
	int ret = alltoall(group, &call, even(out, bytes_each), even(in, bytes_each));

	return ret ?: collective_run(group, &call, timeout_ns);
}

int shmbell_ialltoall(struct shmbell_group *group, const void *out, size_t bytes_each, void *in,
		      struct shmbell_request **request)
{
	struct collective call;
	int ret = alltoall(group, &call, even(out, bytes_each), even(in, bytes_each));

	return ret ?: collective_start(group, &call, request);
}

int shmbell_alltoallv(struct shmbell_group *group, const void *out, const size_t *out_sizes,
		      const size_t *out_offsets, void *in, const size_t *in_sizes,
		      const size_t *in_offsets, int64_t timeout_ns)
{
	struct collective call;
	int ret = alltoall(group, &call, uneven(out, out_sizes, out_offsets),
			   uneven(in, in_sizes, in_offsets));

	return ret ?: collective_run(group, &call, timeout_ns);
}

int shmbell_ialltoallv(struct shmbell_group *group, const void *out, const size_t *out_sizes,
		       const size_t *out_offsets, void *in, const size_t *in_sizes,
		       const size_t *in_offsets, struct shmbell_request **request)
{
	struct collective call;
	int ret = alltoall(group, &call, uneven(out, out_sizes, out_offsets),
			   uneven(in, in_sizes, in_offsets));

	return ret ?: collective_start(group, &call, request);
}
