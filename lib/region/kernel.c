// SPDX-License-Identifier: MIT
/* Regions in the module: in RAM, or on a device. */
#include "region/kernel.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/stdfd.h"
#include "region/header.h"
#include "region/map.h"
#include "region/memory.h"

#define CPUS_PER_STATION 16 /* a guess; CPU numbers are only hints */

static size_t status_bytes(const struct region *region)
{
	return sizeof(*region->status) + region->shape.ranks * sizeof(region->status->rank[0]);
}

static void kernel_leave(struct region *region)
{
	struct shmbell_ioc_leave leave = { .size = sizeof(leave) };
	struct kernel_region *k = to_kernel(region);

	ioctl(region->poll_fd, SHMBELL_IOC_LEAVE, &leave);
	if (region->memory)
		munmap(region->memory, region->shape.bytes);
	if (k->page)
		munmap((void *)k->page, status_bytes(region));
	if (k->header)
		munmap((void *)k->header, sizeof(*k->header));
	private_close(&k->program_fd);
	private_close(&region->poll_fd);
	free(k);
}

/* Closing a copy of the rank's descriptor would end the rank, so a program gets an epoll of it. */
static int kernel_program_fd(struct region *region)
{
	struct epoll_event event = { .events = EPOLLIN };
	int *known = &to_kernel(region)->program_fd;
	/* Pairs with the exchange below: whoever gets the epoll finds the rank in it. */
	int first = load_acquire(known), fd;

	if (first >= 0)
		return first;
	if (!private_intact(region->poll_fd))
		return fail(EBADF, "the program has closed the rank's descriptor");
	fd = private_fd(epoll_create1(EPOLL_CLOEXEC));
	if (fd < 0 || epoll_ctl(fd, EPOLL_CTL_ADD, region->poll_fd, &event))
		first = fail_errno("make the group's descriptor");
	else if (compare_exchange(known, &first, fd))
		return fd;
	private_close(&fd);
	return first;
}

static void kernel_ring(struct region *region, const struct shmbell_target *target)
{
	struct shmbell_ioc_ring ring = { .size = sizeof(ring), .target = *target };

	ioctl(region->poll_fd, SHMBELL_IOC_RING, &ring);
}

static void kernel_wake(struct region *region, const struct rankset *ranks,
			const struct rankset *polling UNUSED)
{
	struct shmbell_target target = { 0 };

	memcpy(target.ranks, ranks->word, sizeof(target.ranks));
	kernel_ring(region, &target);
}

static int kernel_sleep(struct region *region, uint32_t events, int64_t deadline)
{
	struct shmbell_ioc_wait wait = {
		.size = sizeof(wait),
		.flags = SHMBELL_WAIT_EVENTS,
		.deadline_ns = deadline == NEVER ? UINT64_MAX : (uint64_t)deadline,
		.events = events,
	};

	return ioctl(region->poll_fd, SHMBELL_IOC_WAIT, &wait) && errno == EINTR ? -EINTR : 0;
}

static void kernel_clear(struct region *region)
{
	struct shmbell_ioc_wait wait = { .size = sizeof(wait), .flags = SHMBELL_WAIT_CLEAR };

	ioctl(region->poll_fd, SHMBELL_IOC_WAIT, &wait);
}

static uint32_t kernel_take_bells(struct region *region)
{
	struct shmbell_ioc_wait wait = { .size = sizeof(wait), .bells = UINT32_MAX };

	return ioctl(region->poll_fd, SHMBELL_IOC_WAIT, &wait) ? 0 : wait.rung;
}

static int kernel_eventfd_out(struct region *region, int fd, uint32_t bells)
{
	struct shmbell_ioc_eventfd_out out = { .size = sizeof(out), .fd = fd, .bells = bells };

	return ioctl(region->poll_fd, SHMBELL_IOC_EVENTFD_OUT, &out) ? -errno : 0;
}

static int kernel_eventfd_in(struct region *region, int fd, const struct shmbell_target *target)
{
	struct shmbell_ioc_eventfd_in in = { .size = sizeof(in), .fd = fd };

	if (target)
		in.target = *target;
	else
		in.flags = SHMBELL_EVENTFD_UNBIND;
	return ioctl(region->poll_fd, SHMBELL_IOC_EVENTFD_IN, &in) ? -errno : 0;
}

static int kernel_pid(struct region *region, int rank, uint32_t generation)
{
	struct shmbell_ioc_pid pid = {
		.size = sizeof(pid),
		.rank = (uint32_t)rank,
		.generation = generation,
	};

	return ioctl(region->poll_fd, SHMBELL_IOC_PID, &pid) ? 0 : pid.pid;
}

static int kernel_export_dmabuf(struct region *region, uint64_t offset, uint64_t bytes,
				bool in_pools, bool read_only)
{
	struct shmbell_ioc_export export = {
		.size = sizeof(export),
		.flags = (read_only ? SHMBELL_EXPORT_READ_ONLY : 0) |
			 (in_pools ? SHMBELL_EXPORT_POOLS : 0),
		.offset = offset,
		.bytes = bytes,
	};
	int fd;

	/* The descriptor is the caller's, so a forked child keeps it. */
	stdfd_reserve();
	fd = ioctl(region->poll_fd, SHMBELL_IOC_EXPORT, &export);
	stdfd_release();
	return fd < 0 ? -errno : fd;
}

/* The module ends a rank whose process closes the descriptor, or any copy of it. */
static int kernel_lost(struct region *region)
{
	uint32_t holder = load_once(&to_kernel(region)->page->rank[region->rank].holder);

	return holder == holder_word(region->generation, SHMBELL_HOLDER_HELD) ? 0 : -EBADF;
}

static int device_lost(struct region *region)
{
	struct kernel_region *k = to_kernel(region);
	bool lasts = header_has_run(k->header, k->run);

	/* Pairs with the module, which says why before it makes the header blank. */
	full_fence();
	return -(int)load_once(&k->page->lost) ?: lasts ? kernel_lost(region) : -ESTALE;
}

static const struct region_ops device_ops = {
	.leave = kernel_leave,
	.wake = kernel_wake,
	.sleep = kernel_sleep,
	.clear = kernel_clear,
	.program_fd = kernel_program_fd,
	.pid = kernel_pid,
	.lost = device_lost,
};

static const struct region_ops kernel_ops = {
	.leave = kernel_leave,
	.wake = kernel_wake,
	.sleep = kernel_sleep,
	.clear = kernel_clear,
	.program_fd = kernel_program_fd,
	.ring = kernel_ring,
	.take_bells = kernel_take_bells,
	.eventfd_out = kernel_eventfd_out,
	.eventfd_in = kernel_eventfd_in,
	.pool_cover = kernel_pool_cover,
	.pool_reserve = kernel_pool_reserve,
	.pool_free = kernel_pool_free,
	.send_parcel = kernel_send_parcel,
	.receive_parcel = kernel_receive_parcel,
	.pid = kernel_pid,
	.export_dmabuf = kernel_export_dmabuf,
	.lost = kernel_lost,
};

int kernel_open_node(void)
{
	int node;

	stdfd_reserve();
	node = open(KERNEL_NODE, O_RDWR | O_CLOEXEC);
	stdfd_release();
	return node;
}

/* A container may hide /sys or /proc, and a node may outlive the module. */
bool kernel_module_loaded(void)
{
	char line[128];
	bool found = false;
	FILE *misc;
	int fd;

	if (!access("/sys/class/misc/shmbell", F_OK))
		return true;
	misc = fopen("/proc/misc", "re");
	while (misc && !found && fgets(line, sizeof(line), misc))
		found = strstr(line, " shmbell\n");
	if (misc)
		fclose(misc);
	if (found)
		return true;
	fd = kernel_open_node();
	if (fd >= 0)
		close(fd);
	return fd >= 0;
}

/* Gives the descriptor, or fails and says why. */
static int open_node(void)
{
	int node = kernel_open_node(), error = errno;

	if (node >= 0)
		return node;
	if (error == EMFILE || error == ENFILE || error == ENOMEM)
		return fail(error, "cannot open " KERNEL_NODE ": %s", text_errno(error).s);
	if (!kernel_module_loaded())
		return fail(ENODEV, "the module behind " KERNEL_NODE
				    " is not loaded; load it, or use memfd:");
	if (error == EACCES || error == EPERM)
		return fail(EACCES,
			    "the module is loaded, but user %u is denied " KERNEL_NODE
			    "; grant access, or give every rank a memfd: address",
			    geteuid());
	return fail(ENODEV,
		    "the module is loaded, but its node " KERNEL_NODE " is missing (%s); "
		    "provide it, or give every rank a memfd: address",
		    text_errno(error).s);
}

int kernel_too_old(void)
{
	return fail(EPROTO, "the loaded module is older than this library; load it again");
}

int kernel_bytes_refused(const struct shmbell_ioc_info *info, uint64_t bytes)
{
	return fail(ENOMEM, "cannot reserve %s: the module's limit is %s a user, with %s in use",
		    text_bytes(bytes).s, text_bytes(info->max_bytes).s,
		    text_bytes(info->used_bytes).s);
}

static int cap_refused(int node, uint64_t bytes)
{
	struct shmbell_ioc_info info = { .size = sizeof(info) };

	if (ioctl(node, SHMBELL_IOC_INFO, &info))
		return fail_errno("ask the module for its caps");
	if (info.used_regions >= info.max_regions)
		return fail(ENOMEM, "cannot reserve %s: the module's limit is %u regions a user",
			    text_bytes(bytes).s, info.max_regions);
	return kernel_bytes_refused(&info, bytes);
}

static int join_refused(struct region_request *request, int node, int error,
			const struct shmbell_ioc_join *join)
{
	switch (error) {
	case EDQUOT:
		return cap_refused(node, request->shape.bytes);
	case ENOMEM:
		return memory_refused(request->shape.bytes);
	case EBADFD:
		request->shape = join->shape;
		return -error;
	case EBADE:
		return region_too_open(request, join->mode, join->gid);
	case E2BIG:
		return kernel_too_old();
	case ENODEV:
		return device_missing();
	case ENOTTY:
		return fail(ENODEV, KERNEL_NODE " is not the module's node");
	default:
		return region_refused(request, error, &join->shape, join->pid);
	}
}

/* A device has no creator to give it a mode and a group. */
static void name_region(const struct region_request *request, struct shmbell_ioc_join *join)
{
	if (request->device) {
		join->flags = (join->flags & ~SHMBELL_JOIN_GID) | SHMBELL_JOIN_DEVICE;
		memcpy(join->name, request->device, strlen(request->device));
		return;
	}
	memcpy(join->name, request->name.text, sizeof(join->name));
	join->mode = request->mode;
	join->gid = request->gid;
	if (request->name.owner != geteuid()) {
		join->flags |= SHMBELL_JOIN_OWNER;
		join->owner = request->name.owner;
	}
}

/*
 * private_fd() would move a descriptor that gets a recorded number, and closing the old one would
 * end the rank. So copies of the node fill such numbers meanwhile.
 */
static int call_join(int node, struct shmbell_ioc_join *join)
{
	int *copies = NULL, fd = -1, error;
	size_t count = 0;

	for (;;) {
		int *grown = reallocarray(copies, count + 1, sizeof(*copies)), next;

		if (!grown)
			break;
		copies = grown;
		next = fcntl(node, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
		if (next < 0)
			break;
		if (!private_recorded(next)) {
			close(next);
			fd = private_fd(ioctl(node, SHMBELL_IOC_JOIN, join));
			break;
		}
		copies[count++] = next;
	}
	error = errno;
	while (count)
		close(copies[--count]);
	free(copies);
	errno = error;
	return fd;
}

static int take_rank(struct region_request *request, struct region *region)
{
	struct shmbell_ioc_join join = {
		.size = sizeof(join),
		.flags = request->flags,
		.shape = request->shape,
		.rank = request->rank,
		.job = request->job,
	};
	int64_t deadline = clock_deadline(clock_now(), request->timeout_ns);
	struct shmbell_ioc_info info = { .size = sizeof(info) };
	int node = request->device ? device_open_node(request->device) : open_node(), ret = 0;

	if (node < 0)
		return node;
	name_region(request, &join);
	if (!request->device && !ioctl(node, SHMBELL_IOC_INFO, &info))
		to_kernel(region)->features = info.features;
	region->exports = to_kernel(region)->features & SHMBELL_INFO_DMABUF;
	do
		region->poll_fd = call_join(node, &join);
	while (region->poll_fd < 0 &&
	       (errno == EINTR || (errno == EAGAIN && clock_now() < deadline)));
	if (region->poll_fd < 0)
		ret = join_refused(request, node, errno, &join);
	close(node);

	region->pool_fd = request->device ? -1 : region->poll_fd;
	region->pool_base = SHMBELL_OFFSET_POOLS;
	region->shape = join.shape;
	region->rank = (int)join.rank;
	region->generation = join.generation;
	return ret;
}

/* The status page lags behind the header, and a message may arrive before its sender shows there. */
static int map_header(struct kernel_region *k)
{
	struct region *region = &k->region;

	k->header =
		private_map(region->poll_fd, SHMBELL_OFFSET_HEADER, sizeof(*k->header), PROT_READ);
	if (!k->header)
		return fail_errno("map the device's header");
	region->status = header_status(k->header);
	region->first_cpu = (load_once(&k->header->station[region->rank]) + 1) * CPUS_PER_STATION;
	k->run[0] = load_once(&k->header->format.run[0]);
	k->run[1] = load_once(&k->header->format.run[1]);
	return 0;
}

static int map(struct kernel_region *k)
{
	struct region *region = &k->region;

	k->page = private_map(region->poll_fd, SHMBELL_OFFSET_STATUS, status_bytes(region),
			      PROT_READ);
	if (!k->page)
		return fail_errno("map the status page");
	region->status = k->page;
	region->events = &k->page->rank[region->rank].events;
	region->bells = &k->page->rank[region->rank].bells;
	return region_map(region->poll_fd, SHMBELL_OFFSET_MEMORY, region->shape.bytes,
			  &region->memory);
}

int kernel_region_join(struct region_request *request, struct region **result)
{
	struct kernel_region *k = calloc(1, sizeof(*k));
	int ret;

	if (!k)
		return fail(ENOMEM, "out of memory");
	k->program_fd = -1;
	k->region.ops = request->device ? &device_ops : &kernel_ops;
	ret = take_rank(request, &k->region);
	if (ret) {
		free(k);
		return ret;
	}
	ret = map(k);
	if (!ret && request->device)
		ret = map_header(k);
	if (ret) {
		kernel_leave(&k->region);
		return ret;
	}
	*result = &k->region;
	return 0;
}
