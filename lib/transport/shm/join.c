// SPDX-License-Identifier: MIT
/* Setting the transport up on a region, and the table of its operations. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include <shmbell/dmabuf.h>

#include "transport/shm/queue.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/huge.h"
#include "base/thread.h"
#include "region/memory.h"
#include "region/numa.h"

#define COMMON_FEATURES                                                                \
	(SHMBELL_FEATURE_MEMORY | SHMBELL_FEATURE_BELLS | SHMBELL_FEATURE_MESSAGES |   \
	 SHMBELL_FEATURE_COLLECTIVES | SHMBELL_FEATURE_POLL | SHMBELL_FEATURE_DEATHS | \
	 SHMBELL_FEATURE_LOANS | SHMBELL_FEATURE_PUT_GET | SHMBELL_FEATURE_REGISTER |  \
	 SHMBELL_FEATURE_JOIN_ALONE | SHMBELL_FEATURE_FORK | SHMBELL_FEATURE_DURABLE | \
	 SHMBELL_FEATURE_LEADERLESS | SHMBELL_FEATURE_TEAMS)
#define ROUND_TRIP (50 * MICROSECOND) /* allows for a peer that does some work first */
#define STORED_LEAST 256 /* what the store charges for a short message */
#define RAM_FEATURES (SHMBELL_FEATURE_NAMES | SHMBELL_FEATURE_EVENTFD | SHMBELL_FEATURE_POOLS)

void shm_close(struct transport *t)
{
	struct shm *shm = to_shm(t);

	shm_parcels_close(shm);
	if (shm->region)
		shm->region->ops->leave(shm->region);
	free(shm->links);
	free(shm);
}

static int shm_fd(struct transport *t)
{
	struct region *region = to_shm(t)->region;

	return region->ops->program_fd ? region->ops->program_fd(region) : region->poll_fd;
}

static void *shm_memory(struct transport *t, int rank, size_t *bytes)
{
	const struct shm *shm = to_shm(t);
	const struct shm_layout *layout = &shm->layout;
	bool common = rank == SHMBELL_COMMON;
	uint64_t local = common ? 0 : (uint64_t)t->ep->peers[rank].local;

	*bytes = shm->region->shape.params[common ? PARAM_COMMON_BYTES : PARAM_MEMORY_BYTES];
	return shm_at(shm,
		      common ? layout->common : layout->memory + local * layout->memory_stride);
}

static void shm_wake(struct transport *t, bool pollers_too)
{
	region_wake_self(to_shm(t)->region, pollers_too);
}

static void shm_refresh_op(struct transport *t)
{
	shm_refresh(to_shm(t));
}

static int shm_pid(struct transport *t, shmbell_peer peer)
{
	struct region *region = to_shm(t)->region;
	int pid = region->ops->pid(region, t->ep->peers[peer_rank(peer)].local,
				   peer_generation(peer));

	/* That generation may have been on another machine. */
	return pid || !to_shm(t)->mixed ? pid : t->ep->transport->ops->pid(t->ep->transport, peer);
}

/* What lies before this offset is the library's own. */
static uint64_t first_area(const struct shm_layout *layout)
{
	return layout->arenas ?: layout->common;
}

static int shm_export(struct transport *t, const void *data, uint64_t pool_offset, size_t bytes,
		      uint32_t flags)
{
	const struct shm *shm = to_shm(t);
	uint64_t first = first_area(&shm->layout);
	uint64_t offset = pool_offset ?: (uintptr_t)data - (uintptr_t)shm->region->memory;
	long page = sysconf(_SC_PAGESIZE);
	int fd;

	if (!pool_offset &&
	    (offset < first || offset >= shm->layout.bytes || bytes > shm->layout.bytes - offset))
		return fail(EINVAL, "export on %s: the range is not in the group's memory or loans",
			    t->ep->address);
	if (!bytes || (offset | bytes) % (uint64_t)page)
		return fail(EINVAL, "export on %s: the range is not whole pages of %ld bytes",
			    t->ep->address, page);
	fd = shm->region->ops->export_dmabuf(shm->region, offset, bytes, pool_offset,
					     flags & SHMBELL_EXPORT_READ_ONLY);
	if (fd == -EDQUOT)
		return fail(ENOMEM,
			    "export on %s: its list of pages does not fit under the module's limit "
			    "for a user, max_user_bytes",
			    t->ep->address);
	return fd < 0 ? fail(-fd, "export on %s: %s", t->ep->address, text_errno(-fd).s) : fd;
}

static const struct transport_ops shm_ops = {
	.start = shm_start,
	.close = shm_close,
	.refresh = shm_refresh_op,
	.retire = shm_retire,
	.pid = shm_pid,
	.limits = shm_limits,
	.emit = shm_emit,
	.revoke = shm_revoke,
	.direct_words = shm_direct_words,
	.direct_changed = shm_direct_changed,
	.advertise = shm_advertise,
	.claim_fds = shm_claim_fds,
	.discard_fds = shm_discard_fds,
	.retire_fds = shm_retire_fds,
	.poll = shm_poll,
	.read = shm_read,
	.next_sender = shm_next_sender,
	.send_now = shm_send_now,
	.recv_now = shm_recv_now,
	.watch = shm_watch,
	.crowded = shm_crowded,
	.begin_sleep = shm_begin_sleep,
	.end_sleep = shm_end_sleep,
	.sleep = shm_sleep,
	.wake = shm_wake,
	.fd = shm_fd,
	.arm = shm_arm,
	.disarm = shm_disarm,
	.arm_background = shm_arm_background,
	.absorb = shm_absorb,
	.ring = shm_ring,
	.eventfd_out = shm_eventfd_out,
	.eventfd_in = shm_eventfd_in,
	.memory = shm_memory,
	.awaited = shm_awaited,
	.written = shm_written,
	.export_dmabuf = shm_export,
};

struct shm *shm_of(struct transport *t)
{
	return t->ops == &shm_ops ? to_shm(t) : NULL;
}

int shm_describe_request(struct region_request *request, const struct shmbell_config *config)
{
	struct shm_layout layout;

	request->shape.protocol = request->device ? SHM_PROTOCOL : SHM_PROTOCOL_RAM;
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
	if (request->device) {
		if (config->lenders && !config->loan_bytes)
			return fail(EINVAL, "lenders is %u, but loan_bytes is 0", config->lenders);
		request->shape.params[PARAM_LOAN_BYTES] = config->loan_bytes;
		request->shape.params[PARAM_LENDERS] = config->lenders;
	}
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

static void link_init(struct shm *shm, int local)
{
	struct shm_rank *shared = shm_at(shm, shm->layout.rank);
	struct endpoint *ep = shm->transport.ep;
	struct link *link = &shm->links[local];

	*link = (struct link){
		.ours = pair_of(shm, shm->region->rank, local),
		.theirs = pair_of(shm, local, shm->region->rank),
		.shared = &shared[local],
		.rank = shm->mixed ? -1 : local,
		.local = local,
	};
	link->holder = shm_holder(shm, link);
	link->out.slots = (struct shm_record *)(link->ours + 1);
	link->in.slots = (const struct shm_record *)(link->theirs + 1);
	if (shm->mixed &&
	    ((!link->holder.word && local != shm->region->rank) || !shm_identify(shm, link)))
		return;
	ep->peers[link->rank].holder = link->holder;
	ep->peers[link->rank].local = local;
	ep->peers[link->rank].transport = &shm->transport;
	ep->peers[link->rank].machine = shm->machine;
	if (link->holder.word)
		rankset_add(&ep->readable, link->rank);
}

/* Go on from where an earlier holder of our rank stopped, at whatever instruction that was. */
static void link_inherit(struct shm *shm, struct link *link)
{
	queue_recover(shm, link);
	store_once(&link->ours->wants_room, 0);
	link->in.head = load_once(&link->ours->head);
	shm_skip_stale(shm, link);
	if (shm->mixed)
		bypass_inherit(shm, link);
	rankset_add(&shm->transport.ep->readable, link->rank);
}

/*
 * The queues, blocks and stages stay where they are. Each has its writer and its reader in different
 * ranks, and moving them would slow down every join.
 */
static void move_own_areas(const struct shm *shm)
{
	const struct shm_layout *layout = &shm->layout;
	uint64_t rank = (uint64_t)shm->region->rank;

	numa_move_here(shm->region, layout->memory + rank * layout->memory_stride,
		       layout->memory_stride);
}

static void describe_transport(struct shm *shm)
{
	struct transport *t = &shm->transport;

	t->wakes = shm->region->events;
	t->window = (uint64_t)shm->layout.slots * STORED_LEAST +
		    (uint64_t)shm->layout.blocks * BLOCK_BYTES;
	t->round_trip_ns = ROUND_TRIP;
	t->background_fd = shm->region->poll_fd;
}

int shm_set_up(struct shm *shm)
{
	struct endpoint *ep = shm->transport.ep;
	struct region *region = shm->region;
	int ranks = (int)region->shape.ranks;
	bool in_ram = region->shape.protocol == SHM_PROTOCOL_RAM;

	shm->links = aligned_alloc(LINE, (size_t)ranks * sizeof(*shm->links));
	if (!shm->links)
		return fail(ENOMEM, "out of memory");
	ep->shared = &shm->transport;
	ep->lenders = in_ram ? ranks : (int)region->shape.params[PARAM_LENDERS];
	if (in_ram)
		move_own_areas(shm);
	shm->slot_mask = shm->layout.slots - 1;
	shm->epoch_word = &region->status->epoch;
	/* As in shm_refresh_changed(). */
	shm->epoch = load_acquire(shm->epoch_word);
	for (int local = 0; local < ranks; local++)
		link_init(shm, local);
	shm->shared = shm->links[region->rank].shared;
	if (shm->mixed) {
		shm->bypass_words = shm_at(shm, shm->layout.bypass_words);
		/* A predecessor may have cleared it, and ended before it looked. */
		store_once(&shm->bypass_words[region->rank].news, 1);
	}
	shm->inherited = load_once(&shm->shared->used);
	ep->activity = &shm->shared->activity;
	store_once(&shm->shared->used, 1);
	store_once(&shm->shared->bound, 0);
	shm_advertise(&shm->transport);
	shm_attention_init(shm);
	for (int local = 0; shm->inherited && local < ranks; local++)
		if (shm->links[local].rank >= 0)
			link_inherit(shm, &shm->links[local]);
	if (region->ops->serve && thread_may_starve())
		region->serve_at = clock_now();
	describe_transport(shm);
	return 0;
}

/* The region has the whole group. */
static int take_group(struct shm *shm)
{
	struct endpoint *ep = shm->transport.ep;
	struct region *region = shm->region;
	const struct shm_layout *layout = &shm->layout;

	if (!shm_layout_init(&shm->layout, &region->shape) ||
	    layout->bytes != region->shape.bytes ||
	    (layout->padding && !(ep->features & SHMBELL_FEATURE_NAMES)))
		return shapes_differ(&region->shape, &region->shape);
	if (layout->spool_bytes)
		return fail(EINVAL, "the region is one machine's part of a ucx: group");
	if (region->exports)
		ep->features |= SHMBELL_FEATURE_DMABUF;
	if (region->ops->send_parcel)
		ep->features |= SHMBELL_FEATURE_DESCRIPTORS;
	ep->rank = region->rank;
	ep->ranks = (int)region->shape.ranks;
	return shm_set_up(shm);
}

/* On a device, other kernels take part, and no membarrier reaches their CPUs. */
static int name_request(struct shm *shm, struct region_request *request, const char *name)
{
	request->address = shm->transport.ep->address;
	if (shm->transport.ep->features & SHMBELL_FEATURE_NAMES) {
		shm_register_fences(shm);
		if (!strncmp(request->address, "unix:", strlen("unix:")))
			return region_path_parse(name, &request->name);
		return region_name_parse(name, &request->name);
	}
	shm->unfenced = UINT32_MAX;
	shm->transport.ep->lost = shm_lost;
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

struct shm *shm_create(struct endpoint *ep)
{
	struct shm *shm = calloc(1, sizeof(*shm));

	if (!shm)
		return NULL;
	shm->transport.ops = &shm_ops;
	shm->transport.ep = ep;
	list_init(&shm->spool);
	return shm;
}

static int join(region_join_fn *region_join, uint64_t features, struct endpoint *ep,
		struct join_request *joiner)
{
	struct shm *shm = shm_create(ep);
	struct region_request request = { .job = joiner->job };
	struct shmbell_shape shape;
	int ret;

	if (!shm)
		return fail(ENOMEM, "out of memory");
	ep->features = COMMON_FEATURES | features;
	ret = name_request(shm, &request, joiner->name);
	ret = ret ?: shm_describe_request(&request, joiner->config);
	if (!request.device)
		fill_last_huge_page(&request,
				    region_join == memfd_region_join ? MEMFD_MEMORY_OFFSET : 0);
	shape = request.shape;
	ret = ret ?: region_join(&request, &shm->region);
	joiner->may_pass = ret == -ENOENT || ret == -ENOMEDIUM || ret == -ESTALE || ret == -EBUSY ||
			   ret == -EUSERS;
	if (ret == -EBADFD)
		ret = shapes_differ(&shape, &request.shape);
	else if (!ret)
		ret = take_group(shm);
	if (ret)
		shm_close(&shm->transport);
	else
		endpoint_attach(ep, &shm->transport);
	return ret;
}

int shm_join_kernel(struct endpoint *ep, struct join_request *request)
{
	return join(kernel_region_join, RAM_FEATURES | SHMBELL_FEATURE_CONTAINERS, ep, request);
}

int shm_join_memfd(struct endpoint *ep, struct join_request *request)
{
	return join(memfd_region_join, RAM_FEATURES, ep, request);
}

int shm_join_unix(struct endpoint *ep, struct join_request *request)
{
	return join(memfd_region_join, RAM_FEATURES | SHMBELL_FEATURE_CONTAINERS, ep, request);
}

int shm_join_device(struct endpoint *ep, struct join_request *request)
{
	return join(kernel_region_join, SHMBELL_FEATURE_CONTAINERS, ep, request);
}

int shm_join_ivshmem(struct endpoint *ep, struct join_request *request)
{
	return join(ivshmem_region_join, SHMBELL_FEATURE_CONTAINERS, ep, request);
}
