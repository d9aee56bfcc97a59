// SPDX-License-Identifier: MIT
/* The pools' space. */
#include <sys/stat.h>

#include "raw.h"

#define GRANULE ((uint64_t)SHMBELL_POOL_GRANULE)
#define PAGE ((uint64_t)getpagesize())
#define SPACE SHMBELL_POOL_SPACE
#define FAR (sizeof(long) < 8 ? 1ULL << 42 : SPACE - 1024 * MIB) /* but still mappable */
#define CGROUP "/sys/fs/cgroup/shmbell-pools"
#define COLLAPSE 25 /* MADV_COLLAPSE, which libc may lack */

/* Of the caller's cap, apart from the region's own memory. */
static uint64_t used(void)
{
	struct shmbell_ioc_info now = info();

	return now.used_bytes - (uint64_t)now.used_regions * BYTES;
}

/* Aligned for huge pages, as the library does it. */
static char *map_pools(int fd, uint64_t offset, size_t bytes)
{
	char *room = must_map(bytes + 2 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *memory = mmap(room + -(uintptr_t)room % (2 * MIB), bytes, PROT_NONE,
			    MAP_SHARED | MAP_FIXED, fd, (off_t)(SHMBELL_OFFSET_POOLS + offset));

	if (memory == MAP_FAILED || madvise(memory, bytes, MADV_DONTFORK) ||
	    mprotect(memory, bytes, PROT_READ | PROT_WRITE))
		abort();
	return memory;
}

/* What the kernel really holds there. */
static uint64_t resident(char *memory, size_t bytes)
{
	unsigned char *pages = malloc(bytes / PAGE);
	uint64_t sum = 0;

	if (mincore(memory, bytes, pages))
		abort();
	for (size_t page = 0; page < bytes / PAGE; page++)
		sum += (pages[page] & 1) * PAGE;
	free(pages);
	return sum;
}

static int map_error(int fd, uint64_t offset, size_t bytes, int flags)
{
	off_t at = (off_t)(SHMBELL_OFFSET_POOLS + offset);

	return mmap(NULL, bytes, PROT_READ, flags, fd, at) == MAP_FAILED ? errno : 0;
}

static int export(int fd, uint64_t offset, uint64_t bytes)
{
	struct shmbell_ioc_export arg = { sizeof(arg), SHMBELL_EXPORT_POOLS, offset, bytes };

	return call(fd, SHMBELL_IOC_EXPORT, &arg);
}

static bool has_huge_pages(void)
{
	return !access("/sys/kernel/mm/transparent_hugepage", F_OK) && !kernel_is_before("6.1") &&
	       !write_text("/proc/sys/vm/compact_memory", "1");
}

FIXTURE(pools)
{
	int fd[2];
	uint64_t cap;
};

FIXTURE_SETUP(pools)
{
	self->cap = info().max_bytes;
	OK(self->fd[0] = join(0));
	OK(self->fd[1] = join(1));
}

FIXTURE_TEARDOWN(pools)
{
	become(0, 0, 0);
	write_number(PARAMETERS "max_user_bytes", self->cap);
	UNTIL(!rmdir(CGROUP) || errno != EBUSY);
}

TEST_F(pools, refuses_bad_ranges)
{
	ASSERT_TRUE(info().features & SHMBELL_INFO_POOLS);
	for (uint32_t flags = 0; flags <= SHMBELL_POOL_FREE; flags++) {
		SAME(-EINVAL, change_pool(self->fd[0], flags, 0, 0));
		SAME(-EINVAL, change_pool(self->fd[0], flags, 4096, GRANULE));
		SAME(-EINVAL, change_pool(self->fd[0], flags, 0, GRANULE + 4096));
		SAME(-EINVAL, change_pool(self->fd[0], flags, SPACE, GRANULE));
		SAME(-EINVAL, change_pool(self->fd[0], flags, GRANULE, SPACE));
		SAME(-EINVAL, change_pool(self->fd[0], flags, GRANULE, -GRANULE));
		OK(change_pool(self->fd[0], flags, SPACE - GRANULE, GRANULE));
	}
	SAME(-EINVAL, export(self->fd[0], SPACE, PAGE));
	SAME(-EINVAL, export(self->fd[0], PAGE, -PAGE));
	SAME(EINVAL, map_error(self->fd[0], 0, PAGE, MAP_PRIVATE));
	SAME(EINVAL, map_error(self->fd[0], SPACE - PAGE, 2 * PAGE, MAP_SHARED));
	SAME(0, used());
}

TEST_F(pools, are_not_for_observers)
{
	struct shmbell_ioc_observe arg = { .size = sizeof(arg), .name = "test" };
	int observer = call(device, SHMBELL_IOC_OBSERVE, &arg);

	OK(observer);
	SAME(EINVAL, map_error(observer, 0, PAGE, MAP_SHARED));
}

TEST_F(pools, are_shared_and_read_as_zero_once_freed)
{
	char *one = map_pools(self->fd[0], FAR, 256 * MIB);
	volatile char *other = map_pools(self->fd[1], FAR + GRANULE, GRANULE);

	OK(reserve(self->fd[0], FAR + GRANULE, GRANULE));
	SAME(GRANULE, resident(one, 256 * MIB));
	SAME(0, other[1]);
	one[GRANULE + 1] = 42;
	OK(reserve(self->fd[1], FAR, 3 * GRANULE));
	SAME(42, other[1]);
	SAME(3 * GRANULE, used());
	SAME(3 * GRANULE, resident(one, 256 * MIB));

	/* This would never end if it took each granule in turn. */
	OK(release(self->fd[1], 0, SPACE));
	SAME(0, used());
	SAME(0, resident(one, 256 * MIB));
	SAME(0, other[1]);
}

TEST_F(pools, freeing_uncharges_whoever_reserved)
{
	become(1000, 1000, 1000);
	OK(reserve(self->fd[1], 0, 2 * GRANULE));
	become(0, 0, 0);
	OK(reserve(self->fd[0], 0, 3 * GRANULE));
	SAME(GRANULE, used());
	OK(release(self->fd[0], GRANULE, 2 * GRANULE));
	SAME(0, used());
	become(1000, 1000, 1000);
	SAME(GRANULE, used());
}

TEST_F(pools, stay_under_the_cap)
{
	OK(write_number(PARAMETERS "max_user_bytes", BYTES + MIB));
	SAME(-EDQUOT, reserve(self->fd[0], 0, MIB + GRANULE));
	SAME(-EDQUOT, reserve(self->fd[0], 0, SPACE));
	SAME(0, used());
	OK(reserve(self->fd[0], 0, MIB));
	OK(reserve(self->fd[0], 0, MIB));
	SAME(-EDQUOT, reserve(self->fd[0], MIB, GRANULE));
	OK(write_number(PARAMETERS "max_user_bytes", UINT64_MAX));
	SAME(-ENOMEM, reserve(self->fd[0], 0, SPACE));
	SAME(MIB, used());
}

TEST_F(pools, touching_a_hole_reserves_it_up_to_the_cap)
{
	pid_t pid;

	OK(write_number(PARAMETERS "max_user_bytes", BYTES + 2 * GRANULE));
	IN_CHILD(pid)
	{
		volatile char *memory = map_pools(self->fd[0], 0, 16 * MIB);

		SAME(0, memory[GRANULE + PAGE]);
		memory[4 * MIB] = 1;
		SAME(2 * GRANULE, resident((char *)memory, 16 * MIB));
		memory[8 * MIB] = 1;
	}
	SAME(SIGBUS, reap(pid) & 0x7f);
	SAME(2 * GRANULE, used());
}

TEST_F(pools, advice_changes_no_granule)
{
	char *memory = map_pools(self->fd[0], 0, 16 * MIB);

	madvise(memory, 16 * MIB, MADV_HUGEPAGE);
	memory[0] = 1;
	SAME(-1, madvise(memory, 2 * MIB, COLLAPSE));
	SAME(-1, madvise(memory, 2 * MIB, MADV_REMOVE));
	OK(madvise(memory, 16 * MIB, MADV_WILLNEED));
	OK(write_text("/proc/sys/vm/drop_caches", "1"));
	SAME(GRANULE, resident(memory, 16 * MIB));
	SAME(GRANULE, used());
}

TEST_F(pools, a_cgroup_limit_undoes_the_call_and_kills_nobody)
{
	pid_t pid;

	OK(write_text("/sys/fs/cgroup/cgroup.subtree_control", "+memory"));
	OK(mkdir(CGROUP, 0755));
	OK(write_number(CGROUP "/memory.max", 16 * MIB));
	IN_CHILD(pid)
	{
		char *memory = map_pools(self->fd[0], 0, 32 * MIB);

		OK(write_text(CGROUP "/cgroup.procs", "0"));
		memory[3 * MIB] = 7;
		SAME(-ENOMEM, reserve(self->fd[0], 0, 32 * MIB));
		SAME(GRANULE, used());
		SAME(GRANULE, resident(memory, 32 * MIB));
		SAME(7, memory[3 * MIB]);
		OK(reserve(self->fd[0], 0, 8 * MIB));
		ASSERT_LE(8LL << 20, read_number(CGROUP "/memory.current", ""));
	}
	SAME(0, reap(pid));
	SAME(0, read_number(CGROUP "/memory.events", "oom "));
}

TEST_F(pools, have_huge_pages_only_where_they_fit)
{
	char *memory = map_pools(self->fd[0], FAR, 16 * MIB);

	if (!has_huge_pages())
		SKIP(return, "needs transparent huge pages, and Linux 6.1");
	OK(reserve(self->fd[0], FAR + MIB, 6 * MIB));
	memset(memory + MIB, 1, 6 * MIB);
	SAME(4096, read_number("/proc/self/smaps_rollup", "ShmemPmdMapped:"));
	SAME(6 * MIB, resident(memory, 16 * MIB));

	OK(release(self->fd[0], FAR + 3 * MIB, GRANULE));
	SAME(6 * MIB - GRANULE, used());
	SAME(used(), resident(memory, 16 * MIB));
	SAME(1, memory[3 * MIB - 1]);
	SAME(1, memory[3 * MIB + GRANULE]);
}

TEST_F(pools, an_export_is_charged_for_pages_that_outlive_the_range)
{
	char *memory = map_pools(self->fd[0], FAR, GRANULE), *view;
	int dmabuf = export(self->fd[0], FAR, GRANULE);

	OK(dmabuf);
	view = must_map(GRANULE, PROT_READ, MAP_SHARED, dmabuf, 0);
	memory[GRANULE - 1] = 42;
	OK(release(self->fd[1], FAR, GRANULE));
	SAME(GRANULE + 2 * PAGE, used());
	SAME(42, view[GRANULE - 1]);

	OK(write_number(PARAMETERS "max_user_bytes", BYTES + 3 * GRANULE));
	SAME(-EDQUOT, export(self->fd[0], 0, GRANULE));
	OK(release(self->fd[1], 0, GRANULE));
	munmap(view, GRANULE);
	close(dmabuf);
	UNTIL(!used());
}

TEST_F(pools, a_pinned_huge_page_stays_charged_as_a_whole)
{
	char *memory = map_pools(self->fd[0], 0, 2 * MIB);

	if (!has_huge_pages())
		SKIP(return, "needs transparent huge pages, and Linux 6.1");
	OK(reserve(self->fd[0], 0, 2 * MIB));
	memset(memory, 1, 2 * MIB);
	OK(export(self->fd[0], PAGE, PAGE));
	OK(release(self->fd[0], MIB, MIB));
	SAME(4 * MIB + 2 * PAGE, used());
	SAME(1, memory[MIB - 1]);
	SAME(0, memory[MIB]);
	OK(release(self->fd[0], 0, 2 * MIB));
	SAME(2 * MIB + 2 * PAGE, used());
}

TEST_F(pools, go_with_the_last_mapping)
{
	char *memory = map_pools(self->fd[0], 0, MIB);

	OK(reserve(self->fd[0], FAR, MIB));
	close(self->fd[0]);
	close(self->fd[1]);
	memory[0] = 1;
	SAME(MIB + GRANULE, info().used_bytes);
	OK(munmap(memory, MIB));
	SAME(0, info().used_bytes);
}

static void churn(int fd, unsigned int seed)
{
	volatile char *memory = map_pools(fd, 0, 8 * MIB);

	for (;;) {
		uint64_t offset = rand_r(&seed) % 64 * GRANULE;

		change_pool(fd, rand_r(&seed) % 2, offset, (1 + rand_r(&seed) % 64) * GRANULE);
		memory[rand_r(&seed) % (8 * MIB)]++;
	}
}

TEST_F(pools, races_and_kills_leave_the_count_exact)
{
	char *memory = map_pools(self->fd[0], 0, 8 * MIB);

	for (unsigned int round = 0; round < 10; round++) {
		pid_t pid[2];

		for (unsigned int i = 0; i < 2; i++) {
			IN_CHILD(pid[i])
			churn(join(2 + i), 2 * round + i);
		}
		usleep(100000);
		SAME(SIGKILL, kill_and_reap(pid[0]));
		SAME(SIGKILL, kill_and_reap(pid[1]));
		SAME(resident(memory, 8 * MIB), used());
	}
	OK(munmap(memory, 8 * MIB));
	close(self->fd[0]);
	close(self->fd[1]);
	SAME(0, info().used_bytes);
}

TEST_HARNESS_MAIN
