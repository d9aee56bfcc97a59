// SPDX-License-Identifier: MIT
/* In a guest: the module's ioctls on a device, without the library. */
#include <linux/shmbell_device.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#include "../kmod/raw.h"
#include "support/device.h"

#define LABEL "group"
#define CAPACITY (128 * MIB - SHMBELL_HEADER_BYTES)
#define NOBODY 65534

static int node; /* the device's */

static struct shmbell_ioc_format format_arg(uint32_t flags)
{
	return (struct shmbell_ioc_format){
		.size = sizeof(struct shmbell_ioc_format),
		.flags = flags,
		.name = LABEL,
		.shape = join_arg(0).shape,
	};
}

static int format_with(struct shmbell_ioc_format *arg)
{
	return call(node, SHMBELL_IOC_FORMAT, arg);
}

static int format(uint32_t flags)
{
	struct shmbell_ioc_format arg = format_arg(flags);

	return format_with(&arg);
}

static struct shmbell_ioc_join device_arg(uint32_t rank)
{
	struct shmbell_ioc_join arg = join_arg(rank);

	arg.flags = SHMBELL_JOIN_DEVICE;
	strcpy(arg.name, LABEL);
	return arg;
}

static int join_node(struct shmbell_ioc_join *arg)
{
	return call(node, SHMBELL_IOC_JOIN, arg);
}

static int join_device(uint32_t rank)
{
	struct shmbell_ioc_join arg = device_arg(rank);

	return join_node(&arg);
}

/* A good argument, but for one change. */
#define JOIN_GIVES(result, change)                           \
	do {                                                 \
		struct shmbell_ioc_join arg = device_arg(1); \
		change;                                      \
		SAME(result, join_node(&arg));               \
	} while (0)
#define FORMAT_GIVES(result, change)                                              \
	do {                                                                      \
		struct shmbell_ioc_format arg = format_arg(SHMBELL_FORMAT_FORCE); \
		change;                                                           \
		SAME(result, format_with(&arg));                                  \
	} while (0)

static int try_map(int fd, size_t bytes, int protection, int flags, off_t offset)
{
	return mmap(NULL, bytes, protection, flags, fd, offset) == MAP_FAILED ? -errno : 0;
}

static const volatile struct shmbell_header *map_header(int fd)
{
	return must_map(SHMBELL_HEADER_BYTES, PROT_READ, MAP_SHARED, fd, SHMBELL_OFFSET_HEADER);
}

/* Rank 0 of a new run. */
FIXTURE(run)
{
	int fd;
	const volatile struct shmbell_status_page *status;
};

FIXTURE_SETUP(run)
{
	restore_device();
	OK(node = open_device_node());
	OK(format(SHMBELL_FORMAT_FORCE));
	OK(self->fd = join_device(0));
	self->status = map_status(self->fd);
}

FIXTURE_TEARDOWN(run)
{
	restore_device();
}

TEST_F(run, the_header_follows_joins_and_ends)
{
	const volatile struct shmbell_header *header = map_header(self->fd);
	struct shmbell_ioc_join arg = device_arg(0);
	int fd;

	ASSERT_TRUE(info().features & SHMBELL_INFO_IVSHMEM);
	SAME(0, info().used_bytes);
	SAME(SHMBELL_MAGIC, header->format.magic);
	arg.flags |= SHMBELL_JOIN_ATTACH | SHMBELL_JOIN_ANY_RANK;
	arg.shape.ranks = 0;
	strcpy(arg.name, PCI_NAME);
	OK(fd = join_node(&arg));
	SAME(RANKS, arg.shape.ranks);
	SAME(HELD(1), header->rank[1].holder);
	SAME(SHMBELL_EPOCH(1, HELD(1)), header->epoch);
	SAME(header->station[0], header->station[1]);
	close(fd);
	SAME(DIED(1), header->rank[1].holder);
	OK(leave(join_device(1)));
	SAME(LEFT(2), header->rank[1].holder);
	SAME(DIED(1), header->rank[1].died);
	SAME(0, header->claim[header->station[0] % SHMBELL_MAX_STATIONS]);
}

TEST_F(run, only_its_own_node_reaches_a_device)
{
	struct shmbell_ioc_format wipe = format_arg(SHMBELL_FORMAT_FORCE);
	struct shmbell_ioc_join enter = device_arg(1);

	SAME(-ENODEV, call(device, SHMBELL_IOC_JOIN, &enter));
	SAME(-ENOTTY, call(device, SHMBELL_IOC_FORMAT, &wipe));
	JOIN_GIVES(-ENODEV, strcpy(arg.name, CONTROL_PCI_NAME));
	FORMAT_GIVES(-ENODEV, strcpy(arg.name, CONTROL_PCI_NAME));
	JOIN_GIVES(-EINVAL, arg.flags = 0);
	SAME(0, self->status->lost);
}

TEST_F(run, a_node_tells_its_devices_names)
{
	struct shmbell_ioc_names arg;

	memset(&arg, 'x', sizeof(arg));
	arg.size = sizeof(arg);
	SAME(-EOPNOTSUPP, call(node, SHMBELL_IOC_NAMES, &arg));
	arg.flags = 0;
	OK(call(node, SHMBELL_IOC_NAMES, &arg));
	SAME(0, memcmp(arg.name,
		       (char[SHMBELL_DEVICE_NAMES][SHMBELL_NAME_BYTES]){ PCI_NAME, "", LABEL },
		       sizeof(arg.name)));
	arg.size--;
	SAME(-EINVAL, call(node, SHMBELL_IOC_NAMES, &arg));
	SAME(-EFAULT, call(node, SHMBELL_IOC_NAMES, NULL));
}

TEST_F(run, the_header_has_each_holders_job)
{
	const volatile struct shmbell_header *header = map_header(self->fd);
	struct shmbell_ioc_join ours = device_arg(2);
	int fd;

	ours.job = 5ULL << 32 | 6;
	OK(fd = join_node(&ours));
	SAME(HELD(1), header->job[2].holder);
	SAME(6, header->job[2].key[0]);
	SAME(5, header->job[2].key[1]);
	JOIN_GIVES(-EKEYREJECTED, arg.job = 6);
	SAME(0, header->rank[1].holder);
	close(fd);
	ours.job = 6;
	OK(join_node(&ours));
}

TEST_F(run, a_bad_join_is_refused_and_disturbs_nobody)
{
	uint32_t epoch = self->status->epoch;

	JOIN_GIVES(-ENODEV, strcpy(arg.name, "other"));
	JOIN_GIVES(-EEXIST, arg.flags |= SHMBELL_JOIN_EXCLUSIVE);
	JOIN_GIVES(-EINVAL, arg.flags |= SHMBELL_JOIN_OWNER);
	JOIN_GIVES(-EINVAL, arg.flags |= SHMBELL_JOIN_GID);
	JOIN_GIVES(-EINVAL, arg.mode = 0660);
	JOIN_GIVES(-EPROTO, arg.shape.protocol++);
	JOIN_GIVES(-EBADFD, arg.shape.ranks++);
	JOIN_GIVES(-EBADFD, arg.shape.bytes++);
	JOIN_GIVES(-EBADFD, arg.shape.params[3]++);
	JOIN_GIVES(-ERANGE, arg.rank = RANKS);
	JOIN_GIVES(-EBUSY, arg.rank = 0);
	JOIN_GIVES(-EINVAL, arg.flags = SHMBELL_JOIN_ATTACH);
	SAME(epoch, self->status->epoch);
	for (int rank = 1; rank < RANKS; rank++)
		OK(join_device(rank));
	JOIN_GIVES(-EUSERS, (arg.rank = 0, arg.flags |= SHMBELL_JOIN_ANY_RANK));
}

TEST_F(run, a_bad_format_is_refused_and_disturbs_nobody)
{
	struct {
		struct shmbell_ioc_format known;
		uint64_t more;
	} longer = { format_arg(SHMBELL_FORMAT_FORCE), 1 };

	SAME(136, sizeof(longer.known));
	FORMAT_GIVES(-EINVAL, arg.size--);
	FORMAT_GIVES(-EOPNOTSUPP, arg.flags |= 1U << 31);
	FORMAT_GIVES(-EINVAL, arg.pad = 1);
	FORMAT_GIVES(-EINVAL, memset(arg.name, 0, sizeof(arg.name)));
	FORMAT_GIVES(-EINVAL, memset(arg.name, 'x', sizeof(arg.name)));
	FORMAT_GIVES(-ENODEV, strcpy(arg.name, "other"));
	FORMAT_GIVES(-EINVAL, arg.shape.ranks = 0);
	FORMAT_GIVES(-EINVAL, arg.shape.ranks = SHMBELL_MAX_RANKS + 1);
	FORMAT_GIVES(-EINVAL, arg.shape.bytes = 0);
	FORMAT_GIVES(-ENOSPC, arg.shape.bytes = CAPACITY + 1);
	SAME(-ENOTTY, call(self->fd, SHMBELL_IOC_FORMAT, &longer));
	SAME(-EFAULT, format_with(NULL));
	longer.known.size = sizeof(longer);
	SAME(-E2BIG, format_with(&longer.known));
	become(NOBODY, NOBODY, NOBODY);
	SAME(-EPERM, format(SHMBELL_FORMAT_FORCE));
	become(0, 0, 0);
	SAME(0, self->status->lost);
	SAME(SHMBELL_MAGIC, map_header(self->fd)->format.magic);
}

TEST_F(run, a_format_waits_for_the_last_rank_and_clears_the_memory)
{
	struct shmbell_ioc_format arg = format_arg(0);
	char *memory = map_memory(self->fd, BYTES);
	int fd = join_device(2);

	memory[BYTES - 1] = 42;
	OK(leave(self->fd));
	SAME(-EBUSY, format_with(&arg));
	SAME(2, arg.rank);
	SAME(CAPACITY, arg.capacity);
	OK(leave(fd));
	OK(fd = join_device(0));
	memory = map_memory(fd, BYTES);
	SAME(42, memory[BYTES - 1]);
	OK(leave(fd));

	become(NOBODY, NOBODY, NOBODY);
	OK(format(0));
	become(0, 0, 0);
	OK(fd = join_device(0));
	SAME(HELD(1), map_status(fd)->rank[0].holder);
	memory = map_memory(fd, BYTES);
	SAME(0, memory[BYTES - 1]);
}

TEST_F(run, bells_eventfds_exports_and_observers_are_refused)
{
	struct shmbell_ioc_export export = { .size = sizeof(export), .bytes = BYTES };
	struct shmbell_ioc_observe observe = { .size = sizeof(observe), .name = LABEL };
	struct shmbell_ioc_wait wait = wait_arg(0, 0);
	int other = join_device(1), event = eventfd(0, 0);
	uint32_t events = self->status->rank[0].events;

	SAME(-EOPNOTSUPP, ring(other, 0, 1));
	wait.flags = SHMBELL_WAIT_RING;
	wait.target = target(0, 1);
	SAME(-EOPNOTSUPP, call(other, SHMBELL_IOC_WAIT, &wait));
	SAME(-EINVAL, ring(other, RANKS, 0));
	SAME(-EOPNOTSUPP, bind_out(other, event, 1));
	SAME(-EOPNOTSUPP, bind_in(other, event, target(0, 0)));
	SAME(-EOPNOTSUPP, call(other, SHMBELL_IOC_EXPORT, &export));
	SAME(-ENOENT, call(device, SHMBELL_IOC_OBSERVE, &observe));
	SAME(events, self->status->rank[0].events);
	OK(ring(other, 0, 0));
	SAME(events + 1, self->status->rank[0].events);
}

TEST_F(run, only_the_regions_memory_can_be_written)
{
	void *header = (void *)map_header(self->fd), *memory = map_memory(self->fd, BYTES);
	const int both = PROT_READ | PROT_WRITE, page = getpagesize(), fd = self->fd;

	SAME(-EACCES, try_map(fd, page, both, MAP_SHARED, SHMBELL_OFFSET_HEADER));
	SAME(-1, mprotect(header, page, both));
	SAME(EACCES, errno);
	SAME(-EINVAL, try_map(fd, SHMBELL_HEADER_BYTES + page, PROT_READ, MAP_SHARED,
			      SHMBELL_OFFSET_HEADER));
	SAME(-EINVAL, try_map(fd, page, both, MAP_PRIVATE, SHMBELL_OFFSET_MEMORY));
	SAME(-EINVAL, try_map(fd, BYTES + page, both, MAP_SHARED, SHMBELL_OFFSET_MEMORY));
	SAME(-EINVAL, try_map(fd, page, both, MAP_SHARED, SHMBELL_OFFSET_MEMORY + BYTES));
	ASSERT_EQ(MAP_FAILED, mremap(memory, BYTES, 2UL * BYTES, MREMAP_MAYMOVE));
	/* This would be a mapping of the header, if offsets were the device's own. */
	SAME(-1, remap_file_pages(memory, page, 0, 0, 0));
}

static void format_again(void)
{
	if (format(SHMBELL_FORMAT_FORCE))
		abort();
}

static void is_lost(struct __test_metadata *_metadata, int fd, void (*lose)(void), int error)
{
	const volatile struct shmbell_status_page *status = map_status(fd);
	const volatile struct shmbell_header *header = map_header(fd);
	volatile char *memory = map_memory(fd, BYTES);
	pid_t waiter;

	memory[0] = 42;
	SAME(SHMBELL_MAGIC, header->format.magic);
	IN_CHILD(waiter)
	{
		SAME(42, memory[0]);
		SAME(-error, take(fd, 1, FOREVER));
		UNTIL(!header->format.magic);
		UNTIL(!memory[0]);
	}
	UNTIL(task_state(waiter) == 'S');
	lose();
	SAME(0, reap(waiter));
	SAME(error, status->lost);
	SAME(0, header->format.magic);
	SAME(0, memory[0]);
	memory[BYTES - 1] = 1;
	ASSERT_TRUE(poll_in(fd, 0) & POLLIN);
	SAME(-error, ring(fd, 1, 0));
	SAME(-error, take(fd, 1, 0));
	SAME(-error, try_map(fd, BYTES, PROT_READ, MAP_SHARED, SHMBELL_OFFSET_MEMORY));
}

TEST_F(run, a_forced_format_cuts_off_its_files)
{
	is_lost(_metadata, self->fd, format_again, ESTALE);
	OK(join_device(0));
}

TEST_F(run, so_does_unbinding)
{
	is_lost(_metadata, self->fd, unbind_device, ENODEV);
	SAME(-ENODEV, join_device(1));
	SAME(-ENODEV, format(0));
}

TEST_F(run, so_does_removal)
{
	is_lost(_metadata, self->fd, remove_device, ENODEV);
}

TEST_F(run, a_device_comes_back_with_its_number_but_not_to_nodes_that_were_open)
{
	struct shmbell_ioc_names names = { .size = sizeof(names) };
	struct stat before, after;

	OK(fstat(node, &before));
	remove_device();
	SAME(-1, open_device_node());
	restore_device();
	SAME(-ENODEV, join_device(1));
	SAME(-ENODEV, format(0));
	SAME(-ENODEV, call(node, SHMBELL_IOC_NAMES, &names));
	OK(node = open_device_node());
	OK(fstat(node, &after));
	SAME(before.st_rdev, after.st_rdev);
	OK(join_device(1));
}

TEST_HARNESS_MAIN
