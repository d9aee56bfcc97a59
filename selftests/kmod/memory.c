// SPDX-License-Identifier: MIT
/* Mapping the memory and the status page. */
#include <linux/io_uring.h>
#include <semaphore.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "raw.h"

PAIR_FIXTURE

static int map_error(int fd, size_t bytes, int protection, int flags, off_t offset)
{
	return mmap(NULL, bytes, protection, flags, fd, offset) == MAP_FAILED ? errno : 0;
}

TEST_F(pair, refuses_private_memory)
{
	SAME(EINVAL, map_error(self->fd[0], BYTES, PROT_READ, MAP_PRIVATE, SHMBELL_OFFSET_MEMORY));
}

TEST_F(pair, refuses_memory_past_the_end)
{
	SAME(EINVAL,
	     map_error(self->fd[0], BYTES + 1, PROT_READ, MAP_SHARED, SHMBELL_OFFSET_MEMORY));
	SAME(EINVAL,
	     map_error(self->fd[0], 1, PROT_READ, MAP_SHARED, SHMBELL_OFFSET_MEMORY + BYTES));
}

TEST_F(pair, refuses_private_status)
{
	SAME(EINVAL, map_error(self->fd[0], 1, PROT_READ, MAP_PRIVATE, SHMBELL_OFFSET_STATUS));
}

TEST_F(pair, refuses_status_past_the_end)
{
	SAME(EINVAL, map_error(self->fd[0], getpagesize() + 1, PROT_READ, MAP_SHARED, 0));
	SAME(EINVAL, map_error(self->fd[0], 1, PROT_READ, MAP_SHARED, getpagesize()));
}

TEST_F(pair, refuses_writable_status)
{
	int memory = open("/proc/self/mem", O_RDWR);

	SAME(EACCES, map_error(self->fd[0], 1, PROT_WRITE, MAP_SHARED, SHMBELL_OFFSET_STATUS));
	SAME(-1, mprotect((void *)self->status, 1, PROT_READ | PROT_WRITE));
	SAME(EACCES, errno);
	SAME(-1, pwrite(memory, "x", 1, (off_t)(uintptr_t)self->status));
	SAME(EIO, errno);
}

TEST_F(pair, refuses_an_ended_rank)
{
	OK(leave(self->fd[1]));
	SAME(ESHUTDOWN, map_error(self->fd[1], 1, PROT_READ, MAP_SHARED, SHMBELL_OFFSET_MEMORY));
}

TEST_F(pair, is_zeroed_and_shared_at_any_offset)
{
	volatile char *all = map_memory(self->fd[0], BYTES);
	size_t last = BYTES - getpagesize();
	volatile char *part = must_map(1, PROT_WRITE, MAP_SHARED, self->fd[1],
				       (off_t)(SHMBELL_OFFSET_MEMORY + last));
	static const char zeros[BYTES];

	SAME(0, memcmp((void *)all, zeros, BYTES));
	part[1] = 42;
	SAME(42, all[last + 1]);
}

/* Dropping the caches would take the pages of an ordinary shmem file that nobody has written. */
TEST_F(pair, is_resident_from_the_start_and_stays)
{
	void *memory = map_memory(self->fd[0], BYTES);
	unsigned char resident[BYTES / 4096];

	OK(write_text("/proc/sys/vm/drop_caches", "1"));
	OK(mincore(memory, BYTES, resident));
	for (int page = 0; page < BYTES / getpagesize(); page++)
		SAME(1, resident[page] & 1);
}

TEST_F(pair, cannot_be_shrunk_or_punched)
{
	char *memory = map_memory(self->fd[0], BYTES), path[80];

	memory[0] = 1;
	SAME(-1, ftruncate(self->fd[0], 0));
	SAME(-1, fallocate(self->fd[0], FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 2 * MIB));
	SAME(-1, madvise(memory, BYTES, MADV_REMOVE));
	snprintf(path, sizeof(path), "/proc/self/map_files/%lx-%lx", (unsigned long)memory,
		 (unsigned long)memory + BYTES);
	SAME(-1, truncate(path, 0));
	SAME(EPERM, errno);
	OK(madvise(memory, BYTES, MADV_DONTNEED));
	SAME(1, memory[0]);
}

TEST_F(pair, can_be_spliced)
{
	struct iovec range = { map_memory(self->fd[0], BYTES), 4 };
	char text[4];
	int ends[2];

	OK(pipe(ends));
	SAME(4, vmsplice(ends[1], &range, 1, 0));
	/* The pipe holds the page itself, so it sees a later write. */
	memcpy(range.iov_base, "abc", 4);
	SAME(4, read(ends[0], text, 4));
	ASSERT_STREQ("abc", text);
}

/* Registered buffers take the same long-term pin as RDMA. */
TEST_F(pair, can_be_pinned_for_long)
{
	struct iovec range = { map_memory(self->fd[0], BYTES), BYTES };
	struct io_uring_params params = { 0 };
	long uring = syscall(SYS_io_uring_setup, 1, &params);

	OK(uring);
	OK(syscall(SYS_io_uring_register, uring, IORING_REGISTER_BUFFERS, &range, 1));
}

TEST_F(pair, carries_futexes)
{
	sem_t *semaphore = map_memory(self->fd[0], BYTES);
	pid_t pid;

	OK(sem_init(semaphore, 1, 0));
	IN_CHILD(pid)
	OK(sem_wait(map_memory(self->fd[1], BYTES)));
	UNTIL(task_state(pid) == 'S');
	OK(sem_post(semaphore));
	SAME(0, reap(pid));
}

static long faults(void)
{
	struct rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_minflt + usage.ru_majflt;
}

TEST(a_large_one_has_huge_pages_wherever_the_kernel_maps_it)
{
	const size_t bytes = 32 * MIB;
	char *memory;
	long before;

	if (access("/sys/kernel/mm/transparent_hugepage", F_OK))
		SKIP(return, "this kernel has no transparent huge pages");
	if (sizeof(long) < 8 || kernel_is_before("5.18"))
		SKIP(return,
			   "the kernel aligns mappings only from Linux 5.18, for 64-bit programs");
	OK(write_text("/proc/sys/vm/compact_memory", "1"));
	memory = map_memory(join_bytes(0, bytes + 1), bytes + 1);
	before = faults();
	memset(memory, 1, bytes);
	ASSERT_GT(100, faults() - before);
	SAME(bytes + getpagesize(), info().used_bytes);
}

TEST(goes_with_the_last_mapping)
{
	int fd = join_bytes(0, BYTES - 1);
	char *memory = map_memory(fd, BYTES);

	/* This replaces the mapping without going through the rank. */
	OK(remap_file_pages(memory, BYTES, 0, 0, 0));
	close(fd);
	memory[BYTES - 1] = 1;
	SAME(BYTES, info().used_bytes);
	SAME(1, info().used_regions);
	OK(munmap(memory, BYTES));
	SAME(0, info().used_bytes);
	SAME(0, info().used_regions);
}

TEST(goes_with_the_last_descriptor)
{
	int fd = join(0);

	OK(leave(fd));
	SAME(BYTES, info().used_bytes);
	close(fd);
	SAME(0, info().used_bytes);
}

TEST_HARNESS_MAIN
