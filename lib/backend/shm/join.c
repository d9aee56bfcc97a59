// SPDX-License-Identifier: MIT
/* Setting a group up on a region, and the table of its operations. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include <shmbell/dmabuf.h>

#include "backend/shm/hold.h"
#include "backend/shm/loan.h"
#include "backend/shm/queue.h"
#include "base/error.h"
#include "base/huge.h"
#include "region/memory.h"
#include "region/numa.h"

#define COMMON_FEATURES                                                                \
	(SHMBELL_FEATURE_MEMORY | SHMBELL_FEATURE_BELLS | SHMBELL_FEATURE_MESSAGES |   \
	 SHMBELL_FEATURE_COLLECTIVES | SHMBELL_FEATURE_POLL | SHMBELL_FEATURE_DEATHS | \
	 SHMBELL_FEATURE_LOANS | SHMBELL_FEATURE_PUT_GET | SHMBELL_FEATURE_REGISTER |  \
	 SHMBELL_FEATURE_JOIN_ALONE | SHMBELL_FEATURE_FORK | SHMBELL_FEATURE_DURABLE | \
	 SHMBELL_FEATURE_LEADERLESS)
#define RAM_FEATURES (SHMBELL_FEATURE_NAMES | SHMBELL_FEATURE_EVENTFD)

static void destroy(struct shm *shm)
{
	if (shm->region)
		shm->region->ops->leave(shm->region);
	for (int rank = 0; shm->links && rank < shm->group.ranks; rank++)
		free(shm->links[rank].out.withdrawn);
	free(shm->links);
	shm_loans_destroy(shm);
	group_destroy(&shm->group);
	free(shm);
}

static void shm_leave(struct shmbell_group *group)
{
	destroy(to_shm(group));
}

static void *shm_memory(struct shmbell_group *group, int rank, size_t *bytes)
{
	const struct shm *shm = to_shm(group);
	const struct shm_layout *layout = &shm->layout;
	bool common = rank == SHMBELL_COMMON;

	*bytes = shm->region->shape.params[common ? PARAM_COMMON_BYTES : PARAM_MEMORY_BYTES];
	return shm_at(shm, common ? layout->common :
				    layout->memory + (uint64_t)rank * layout->memory_stride);
}

static void shm_wake(struct shmbell_group *group, bool pollers_too)
{
	region_wake_self(to_shm(group)->region, pollers_too);
}

static void shm_refresh_op(struct shmbell_group *group)
{
	shm_refresh(to_shm(group));
}

static int shm_pid(struct shmbell_group *group, shmbell_peer peer)
{
	struct region *region = to_shm(group)->region;

	return region->ops->pid(region, peer_rank(peer), peer_generation(peer));
}

static void shm_start(struct shmbell_group *group, struct shmbell_request *request)
{
	shm_refresh(to_shm(group));
	if (request->kind == REQUEST_SEND)
		shm_send_start(to_shm(group), request);
	else
		shm_recv_start(to_shm(group), request);
}

static int check_request(struct shm *shm, struct waiter *waiter)
{
	return match_check(&shm->group.match, waiter->request);
}

static int shm_finish(struct shmbell_group *group, struct shmbell_request *request,
		      int64_t timeout_ns)
{
	struct waiter waiter = { .check = check_request, .request = request };

	return shm_wait(to_shm(group), &waiter, timeout_ns);
}

static void shm_cancel(struct shmbell_group *group, struct shmbell_request *request)
{
	if (request->kind == REQUEST_SEND)
		shm_send_cancel(to_shm(group), request);
	else
		match_cancel(&group->match, request);
}

/* What lies before this offset is the library's own. */
static uint64_t first_area(const struct shm_layout *layout)
{
	return layout->arenas ?: layout->common;
}

static int shm_export(struct shmbell_group *group, const void *data, size_t bytes, uint32_t flags)
{
	const struct shm *shm = to_shm(group);
	uint64_t first = first_area(&shm->layout);
	uint64_t offset = (uintptr_t)data - (uintptr_t)shm->region->memory;
	long page = sysconf(_SC_PAGESIZE);
	int fd;

	if (offset < first || offset >= shm->layout.bytes || bytes > shm->layout.bytes - offset)
		return fail(EINVAL, "export on %s: the range is not in the group's memory or loans",
			    group->address);
	if (!bytes || (offset | bytes) % (uint64_t)page)
		return fail(EINVAL, "export on %s: the range is not whole pages of %ld bytes",
			    group->address, page);
	fd = shm->region->ops->export_dmabuf(shm->region, offset, bytes,
					     flags & SHMBELL_EXPORT_READ_ONLY);
	if (fd == -EDQUOT)
		return fail(ENOMEM,
			    "export on %s: its list of pages does not fit under the module's limit "
			    "for a user, max_user_bytes",
			    group->address);
	return fd < 0 ? fail(-fd, "export on %s: %s", group->address, text_errno(-fd).s) : fd;
}

static const struct backend_ops shm_ops = {
	.leave = shm_leave,
	.memory = shm_memory,
	.fd = shm_fd,
	.wake = shm_wake,
	.refresh = shm_refresh_op,
	.pid = shm_pid,
	.progress = shm_progress,
	.arm = shm_arm,
	.ring = shm_ring,
	.wait = shm_wait_bells,
	.hold = shm_hold,
	.eventfd_out = shm_eventfd_out,
	.eventfd_in = shm_eventfd_in,
	.send_now = shm_send_now,
	.recv_now = shm_recv_now,
	.start = shm_start,
	.finish = shm_finish,
	.cancel = shm_cancel,
	.collective = shm_collective,
	.borrow = shm_borrow,
	.publish = shm_publish,
	.subscribe = shm_subscribe,
	.take = shm_take,
	.release = shm_release,
	.export_dmabuf = shm_export,
};

int shm_describe_request(struct region_request *request, const struct shmbell_config *config)
{
	struct shm_layout layout;

	request->shape.protocol = SHM_PROTOCOL;
	request->timeout_ns = config->timeout_ns;
	request->mode = config->mode;
	if (config->flags & SHMBELL_SET_GID) {
		request->flags |= SHMBELL_JOIN_GID;
		request->gid = config->gid;
	}
	if (config->rank == SHMBELL_ANY_RANK)
		request->flags |= SHMBELL_JOIN_ANY_RANK;
	else
		request->rank = (uint32_t)config->rank;
	if (config->flags & SHMBELL_EXCLUSIVE)
		request->flags |= SHMBELL_JOIN_EXCLUSIVE;
	if (config->flags & SHMBELL_ATTACH) {
		request->flags |= SHMBELL_JOIN_ATTACH;
		return 0;
	}

	request->shape.ranks = (uint32_t)config->ranks;
	request->shape.params[PARAM_MEMORY_BYTES] = config->memory_bytes;
	request->shape.params[PARAM_COMMON_BYTES] = config->common_bytes;
	request->shape.params[PARAM_LOAN_BYTES] = config->loan_bytes;
	request->shape.params[PARAM_LENDERS] = config->lenders;
	if (!shm_layout_init(&layout, &request->shape))
		return memory_refused(max_u64(max_u64(config->memory_bytes, config->common_bytes),
					      config->loan_bytes));
	request->shape.bytes = layout.bytes;
	request->sparse_bytes = first_area(&layout);
	return 0;
}

static int shapes_differ(const struct shmbell_shape *ours, const struct shmbell_shape *theirs)
{
	static const char *const names[] = {
		[PARAM_MEMORY_BYTES] = "memory_bytes",
		[PARAM_COMMON_BYTES] = "common_bytes",
		[PARAM_LOAN_BYTES] = "loan_bytes",
		[PARAM_LENDERS] = "lenders",
	};

	if (ours->ranks != theirs->ranks)
		return fail(EINVAL, "the region has %u ranks, and this rank asked for %u",
			    theirs->ranks, ours->ranks);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (ours->params[i] != theirs->params[i])
			return fail(
				EINVAL,
				"the region has %s %" PRIu64 ", and this rank asked for %" PRIu64,
				names[i], (uint64_t)theirs->params[i], (uint64_t)ours->params[i]);
	return fail(EPROTO, "the region's size does not fit its layout");
}

static struct shm_pair *pair_of(const struct shm *shm, int from, int to)
{
	uint64_t index = (uint64_t)to * shm->layout.ranks + (uint64_t)from;

	return shm_at(shm, shm->layout.pairs + index * shm->layout.pair_stride);
}

static void link_init(struct shm *shm, int rank)
{
	struct holder holder = region_holder(shm->region, rank);
	struct shm_rank *shared = shm_at(shm, shm->layout.rank);
	struct link *link = &shm->links[rank];

	*link = (struct link){
		.ours = pair_of(shm, shm->group.rank, rank),
		.theirs = pair_of(shm, rank, shm->group.rank),
		.shared = &shared[rank],
		.rank = rank,
	};
	link->out.slots = (struct shm_record *)(link->ours + 1);
	link->in.slots = (const struct shm_record *)(link->theirs + 1);
	list_init(&link->out.queued);
	list_init(&link->out.offered);
	ends_begin(&shm->group.match.ends, rank, &holder);
	if (holder.word)
		rankset_add(&shm->pending, rank);
}

/* Go on from where an earlier holder of our rank stopped, at whatever instruction that was. */
static void link_inherit(struct shm *shm, struct link *link)
{
	queue_recover(shm, link);
	store_once(&link->ours->wants_room, 0);
	link->in.head = load_once(&link->ours->head);
	link->in.credited = link->in.head;
}

/*
 * The queues, pools and stages stay where they are. Each has its writer and its reader in different
 * ranks, and moving them would slow down every join.
 */
static void move_own_areas(const struct shm *shm)
{
	const struct shm_layout *layout = &shm->layout;
	uint64_t rank = (uint64_t)shm->group.rank;

	numa_move_here(shm->region, layout->memory + rank * layout->memory_stride,
		       layout->memory_stride);
	if (shm->group.rank < shm->group.lenders)
		numa_move_here(shm->region, layout->arenas + rank * layout->arena_stride,
			       layout->arena_stride);
}

static int set_up(struct shm *shm)
{
	const struct region *region = shm->region;
	int ranks = (int)region->shape.ranks;
	bool in_ram = shm->group.features & SHMBELL_FEATURE_NAMES, inherited;

	if (!shm_layout_init(&shm->layout, &region->shape) ||
	    shm->layout.bytes != region->shape.bytes || (shm->layout.padding && !in_ram))
		return shapes_differ(&region->shape, &region->shape);
	shm->links = aligned_alloc(LINE, (size_t)ranks * sizeof(*shm->links));
	if (!shm->links)
		return fail(ENOMEM, "out of memory");
	if (region->exports)
		shm->group.features |= SHMBELL_FEATURE_DMABUF;
	shm->group.rank = region->rank;
	shm->group.ranks = ranks;
	shm->group.lenders = (int)region->shape.params[PARAM_LENDERS];
	if (in_ram)
		move_own_areas(shm);
	shm->slot_mask = shm->layout.slots - 1;
	shm->epoch_word = &region->status->epoch;
	/* As in shm_refresh_changed(). */
	shm->epoch = load_acquire(shm->epoch_word);
	for (int rank = 0; rank < ranks; rank++)
		link_init(shm, rank);

	shm->shared = shm->links[region->rank].shared;
	inherited = load_once(&shm->shared->used);
	group_set_activity(&shm->group, &shm->shared->activity,
			   shm_holder(shm, region->rank)->word);
	store_once(&shm->shared->used, 1);
	store_once(&shm->shared->bound, 0);
	shm_limit_eager(shm);
	for (int rank = 0; inherited && rank < ranks; rank++)
		link_inherit(shm, &shm->links[rank]);
	shm_attention_init(shm, inherited);
	shm_wait_init(shm);
	shm_collectives_init(shm);
	if (shm->group.lenders && shm_loans_init(shm, inherited))
		return -ENOMEM;

	/* Skip what was sent to a predecessor, so that its senders have room again. */
	for (int rank = 0; inherited && rank < ranks; rank++) {
		shm_receive(shm, &shm->links[rank], NULL);
		shm_credit(shm, &shm->links[rank]);
		rankset_add(&shm->pending, rank);
	}
	return 0;
}

/* On a device, other kernels take part, and no membarrier reaches their CPUs. */
static int name_request(struct shm *shm, struct region_request *request, const char *name)
{
	request->address = shm->group.address;
	if (shm->group.features & SHMBELL_FEATURE_NAMES) {
		shm_register_fences(shm);
		return region_name_parse(name, &request->name);
	}
	shm->unfenced = UINT32_MAX;
	shm->group.lost = shm_lost;
	request->device = name;
	return 0;
}

/* Have a large region's last area end where a huge page does. Its file has @offset bytes before it. */
static void fill_last_huge_page(struct region_request *request, uint64_t offset)
{
	struct shmbell_shape *shape = &request->shape;

	if (suits_huge_pages(shape->bytes) && shape->bytes > request->sparse_bytes)
		shape->bytes = align_up(offset + shape->bytes, HUGE_PAGE) - offset;
}

static int join(region_join_fn *region_join, uint64_t features, const char *address,
		const char *name, const struct shmbell_config *config, uint64_t job,
		struct shmbell_group **group)
{
	struct shm *shm = calloc(1, sizeof(*shm));
	struct region_request request = { .job = job };
	struct shmbell_shape shape;
	int ret;

	if (!shm)
		return fail(ENOMEM, "out of memory");
	shm->group.ops = &shm_ops;
	shm->group.features = COMMON_FEATURES | features;

	ret = group_init(&shm->group, address, config);
	ret = ret ?: name_request(shm, &request, name);
	ret = ret ?: shm_describe_request(&request, config);
	if (!request.device)
		fill_last_huge_page(&request,
				    region_join == memfd_region_join ? MEMFD_MEMORY_OFFSET : 0);
	shape = request.shape;
	ret = ret ?: region_join(&request, &shm->region);
	if (ret == -EBADFD)
		ret = shapes_differ(&shape, &request.shape);
	ret = ret ?: set_up(shm);
	if (ret)
		destroy(shm);
	else
		*group = &shm->group;
	return ret;
}

int shm_join_kernel(const char *address, const char *name, const struct shmbell_config *config,
		    uint64_t job, struct shmbell_group **group)
{
	return join(kernel_region_join, RAM_FEATURES | SHMBELL_FEATURE_CONTAINERS, address, name,
		    config, job, group);
}

int shm_join_memfd(const char *address, const char *name, const struct shmbell_config *config,
		   uint64_t job, struct shmbell_group **group)
{
	return join(memfd_region_join, RAM_FEATURES, address, name, config, job, group);
}

int shm_join_device(const char *address, const char *name, const struct shmbell_config *config,
		    uint64_t job, struct shmbell_group **group)
{
	return join(kernel_region_join, SHMBELL_FEATURE_CONTAINERS, address, name, config, job,
		    group);
}

int shm_join_ivshmem(const char *address, const char *name, const struct shmbell_config *config,
		     uint64_t job, struct shmbell_group **group)
{
	return join(ivshmem_region_join, SHMBELL_FEATURE_CONTAINERS, address, name, config, job,
		    group);
}
