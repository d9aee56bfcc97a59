// SPDX-License-Identifier: MIT
/* Regions in the module. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "region/region.h"

static size_t status_bytes(const struct region *region)
{
	return sizeof(*region->status) + region->shape.ranks * sizeof(region->status->rank[0]);
}

static void kernel_leave(struct region *region)
{
	struct shmbell_ioc_leave leave = { .size = sizeof(leave) };

	ioctl(region->poll_fd, SHMBELL_IOC_LEAVE, &leave);
	if (region->memory)
		munmap(region->memory, region->shape.bytes);
	if (region->status)
		munmap((void *)region->status, status_bytes(region));
	private_close(&region->poll_fd);
	free(region);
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

static void kernel_sleep(struct region *region, uint32_t events, int64_t deadline)
{
	struct shmbell_ioc_wait wait = {
		.size = sizeof(wait),
		.flags = SHMBELL_WAIT_EVENTS,
		.deadline_ns = deadline == NEVER ? UINT64_MAX : (uint64_t)deadline,
		.events = events,
	};

	ioctl(region->poll_fd, SHMBELL_IOC_WAIT, &wait);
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

static const struct region_ops kernel_ops = {
	.leave = kernel_leave,
	.wake = kernel_wake,
	.sleep = kernel_sleep,
	.clear = kernel_clear,
	.ring = kernel_ring,
	.take_bells = kernel_take_bells,
	.eventfd_out = kernel_eventfd_out,
	.eventfd_in = kernel_eventfd_in,
	.pid = kernel_pid,
};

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
	fd = open(KERNEL_NODE, O_RDWR | O_CLOEXEC);
	if (fd >= 0)
		close(fd);
	return fd >= 0;
}

static int node_refused(int error)
{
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

static int cap_refused(int node, uint64_t bytes)
{
	struct shmbell_ioc_info info = { .size = sizeof(info) };

	if (ioctl(node, SHMBELL_IOC_INFO, &info))
		return fail_errno("ask the module for its caps");
	if (info.used_regions >= info.max_regions)
		return fail(ENOMEM, "cannot reserve %s: the module's limit is %u regions a user",
			    text_bytes(bytes).s, info.max_regions);
	return fail(ENOMEM, "cannot reserve %s: the module's limit is %s a user, with %s in use",
		    text_bytes(bytes).s, text_bytes(info.max_bytes).s,
		    text_bytes(info.used_bytes).s);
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
	case ENOTTY:
		return fail(ENODEV, KERNEL_NODE " is not the module's node");
	default:
		return region_refused(request, error, &join->shape, join->pid);
	}
}

static int take_rank(struct region_request *request, struct region *region)
{
	struct shmbell_ioc_join join = {
		.size = sizeof(join),
		.flags = request->flags,
		.shape = request->shape,
		.rank = request->rank,
		.mode = request->mode,
		.gid = request->gid,
	};
	int node = open(KERNEL_NODE, O_RDWR | O_CLOEXEC), ret = 0;

	if (node < 0)
		return node_refused(errno);
	memcpy(join.name, request->name.text, sizeof(join.name));
	if (request->name.owner != geteuid()) {
		join.flags |= SHMBELL_JOIN_OWNER;
		join.owner = request->name.owner;
	}
	do
		region->poll_fd = private_fd(ioctl(node, SHMBELL_IOC_JOIN, &join));
	while (region->poll_fd < 0 && errno == EINTR);
	if (region->poll_fd < 0)
		ret = join_refused(request, node, errno, &join);
	close(node);

	region->shape = join.shape;
	region->rank = (int)join.rank;
	region->generation = join.generation;
	return ret;
}

static int map(struct region *region)
{
	region->status = private_map(region->poll_fd, SHMBELL_OFFSET_STATUS, status_bytes(region),
				     PROT_READ);
	if (!region->status)
		return fail_errno("map the status page");
	region->bells = &region->status->rank[region->rank].bells;
	return region_map(region->poll_fd, SHMBELL_OFFSET_MEMORY, region->shape.bytes,
			  &region->memory);
}

int kernel_region_join(struct region_request *request, struct region **result)
{
	struct region *region = calloc(1, sizeof(*region));
	int ret;

	if (!region)
		return fail(ENOMEM, "out of memory");
	region->ops = &kernel_ops;
	ret = take_rank(request, region);
	if (ret) {
		free(region);
		return ret;
	}
	ret = map(region);
	if (ret) {
		kernel_leave(region);
		return ret;
	}
	*result = region;
	return 0;
}
