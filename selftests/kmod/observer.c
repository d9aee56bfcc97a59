// SPDX-License-Identifier: MIT
/* Mapping a region without joining it. */
#include "raw.h"

enum {
	OWNER = 1000,
	GUEST = 1001
};

static struct shmbell_ioc_observe observe_arg(uid_t owner)
{
	return (struct shmbell_ioc_observe){
		.size = sizeof(struct shmbell_ioc_observe),
		.name = "test",
		.owner = owner,
	};
}

static int observe(uid_t owner)
{
	struct shmbell_ioc_observe arg = observe_arg(owner);

	return call(device, SHMBELL_IOC_OBSERVE, &arg);
}

static int try_map(int fd, size_t bytes, int protection, int flags, off_t offset)
{
	return mmap(NULL, bytes, protection, flags, fd, offset) == MAP_FAILED ? -errno : 0;
}

static volatile char *look(int fd)
{
	return must_map(BYTES, PROT_READ, MAP_SHARED, fd, SHMBELL_OFFSET_MEMORY);
}

TEST(sees_changes_and_makes_none)
{
	const volatile struct shmbell_status_page *status;
	int rank = join(0), fd = observe(0);
	char *memory = map_memory(rank, BYTES);
	volatile char *seen = look(fd);

	SAME(FD_CLOEXEC, fcntl(fd, F_GETFD));
	status = map_status(fd);
	close(fd);
	SAME(1, status->epoch);
	SAME(0, poll_in(rank, 0));
	SAME(0, seen[BYTES - 1]);
	memory[BYTES - 1] = 42;
	SAME(42, seen[BYTES - 1]);
	for (int i = 1; i < RANKS; i++) {
		OK(join(i));
		SAME(HELD(1), status->rank[i].holder);
	}
}

TEST(cannot_write)
{
	static const off_t offsets[] = { SHMBELL_OFFSET_STATUS, SHMBELL_OFFSET_MEMORY };
	int rank = join(0), fd = observe(0), self = open("/proc/self/mem", O_RDWR | O_CLOEXEC);
	size_t page = getpagesize();

	OK(rank);
	OK(self);
	for (int i = 0; i < 2; i++) {
		void *map = must_map(page, PROT_READ, MAP_SHARED, fd, offsets[i]);

		SAME(-EACCES, try_map(fd, page, PROT_READ | PROT_WRITE, MAP_SHARED, offsets[i]));
		SAME(-EINVAL, try_map(fd, page, PROT_READ, MAP_PRIVATE, offsets[i]));
		SAME(-1, mprotect(map, page, PROT_READ | PROT_WRITE));
		SAME(EACCES, errno);
		SAME(-1, remap_file_pages(map, page, 0, 0, 0));
		SAME(EINVAL, errno);
		SAME(-1, madvise(map, page, MADV_REMOVE));
		SAME(-1, pwrite(self, "x", 1, (off_t)(uintptr_t)map));
	}
	SAME(-EINVAL, try_map(fd, BYTES + page, PROT_READ, MAP_SHARED, SHMBELL_OFFSET_MEMORY));
	SAME(-ENOTTY, ring(fd, 0, 1));
	SAME(-ENOTTY, leave(fd));
}

TEST(keeps_the_memory_but_not_the_name)
{
	struct shmbell_ioc_observe first = observe_arg(0), second = observe_arg(0);
	int rank = join(0), fd = call(device, SHMBELL_IOC_OBSERVE, &first);
	char *memory = map_memory(rank, BYTES);
	volatile char *seen;

	memory[0] = 42;
	munmap(memory, BYTES);
	close(rank);
	SAME(-ENOENT, observe(0));
	OK(join_flags(0, SHMBELL_JOIN_EXCLUSIVE));
	OK(call(device, SHMBELL_IOC_OBSERVE, &second));
	ASSERT_NE(first.id, second.id);

	seen = look(fd);
	close(fd);
	SAME(42, seen[0]);
	SAME(2, info().used_regions);
	munmap((void *)seen, BYTES);
	SAME(1, info().used_regions);
}

TEST(is_for_those_who_may_join_and_for_root)
{
	struct shmbell_ioc_join arg = join_arg(0);
	int rank;

	become(OWNER, OWNER, OWNER);
	arg.mode = 0064;
	OK(rank = join_with(&arg));
	OK(observe(OWNER));
	become(GUEST, GUEST, GUEST);
	SAME(-EACCES, observe(OWNER));
	SAME(-ENOENT, observe(GUEST));
	become(GUEST, GUEST, OWNER);
	OK(observe(OWNER));
	become(0, 0, 0);
	OK(observe(OWNER));
}

TEST(bad_arguments_are_refused)
{
	struct shmbell_ioc_observe arg[7], *fixed = map_scratch();
	static const int error[7] = { EINVAL, EOPNOTSUPP, EINVAL, EINVAL, EINVAL, EINVAL, EINVAL };
	int rank = join(0), next = dup(0);

	SAME(88, sizeof(*arg));
	close(next);
	for (int i = 0; i < 7; i++)
		arg[i] = observe_arg(0);
	arg[0].size--;
	arg[1].flags = 1;
	arg[2].pad = 1;
	arg[3].owner = UINT32_MAX;
	arg[4].name[SHMBELL_NAME_BYTES - 1] = 'x';
	memset(arg[5].name, 'x', SHMBELL_NAME_BYTES);
	memset(arg[6].name, 0, SHMBELL_NAME_BYTES);
	for (int i = 0; i < 7; i++)
		SAME(-error[i], call(device, SHMBELL_IOC_OBSERVE, &arg[i]));

	*fixed = observe_arg(0);
	SAME(-ENOTTY, call(rank, SHMBELL_IOC_OBSERVE, fixed));
	OK(mprotect(fixed, getpagesize(), PROT_READ));
	SAME(-EFAULT, call(device, SHMBELL_IOC_OBSERVE, fixed));
	SAME(next, dup(0));
	close(rank);
	SAME(0, info().used_regions);
}

TEST_HARNESS_MAIN
