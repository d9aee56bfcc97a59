// SPDX-License-Identifier: MIT
/* The promise that what cannot be had fails at join, and never later. */
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>

#include <shmbell/loop.h>

#include "suite.h"

/* How many numbers in the last error have a unit of size. */
static int sizes_named(void)
{
	const char *at = shmbell_last_error();
	int sizes = 0;

	for (; (at = strchr(at + 1, ' '));)
		sizes += isdigit((unsigned char)at[-1]) &&
			 (!strncmp(at + 1, "bytes", 5) || (at[1] && !strncmp(at + 2, "iB", 2)));
	return sizes;
}

CASE(more_than_the_machine_has_fails_with_the_size_and_the_limit, MEMORY | NAMES)
{
	int fd = SYS(open("/proc/self/oom_score_adj", O_WRONLY));

	/* Should the library try after all, the OOM killer takes this process and no other. */
	SYS(write(fd, "1000", 4));
	GIVES(-ENOMEM, TRY_JOIN(0, 2, .memory_bytes = 1ULL << 43));
	if (sizes_named() < 2)
		FAIL("\"%s\" does not give two sizes", shmbell_last_error());
	GIVES(-ENOMEM, TRY_JOIN(0, 2, .common_bytes = 1ULL << 44));
	nothing_was_made();
}

CASE(sizes_that_overflow_fail, MEMORY | NAMES)
{
	GIVES(-ENOMEM, TRY_JOIN(0, 1, .memory_bytes = UINT64_MAX));
	GIVES(-ENOMEM, TRY_JOIN(0, 1, .common_bytes = UINT64_MAX - 4096));
	GIVES(-ENOMEM, TRY_JOIN(0, 256, .memory_bytes = 1ULL << 56));
	GIVES(-ENOMEM, TRY_JOIN(0, 1, .memory_bytes = 1ULL << 63, .common_bytes = 1ULL << 63));
	nothing_was_made();
}

static void set_limit(int resource, rlim_t value)
{
	struct rlimit limit;

	SYS(getrlimit(resource, &limit));
	limit.rlim_cur = value;
	SYS(setrlimit(resource, &limit));
}

static void join_without_address_space(int unused)
{
	set_limit(RLIMIT_AS, strtoul(thread_field(getpid(), "VmSize"), NULL, 10) * KIB + 16 * MIB);
	GIVES(-ENOMEM, TRY_JOIN(1, 2, .common_bytes = 32 * MIB));
}

CASE(a_limit_on_address_space_fails_the_join, MEMORY | NAMES)
{
	REQUIRE(!SANITIZED, "sanitizers need unlimited address space");
	reap(start(join_without_address_space, 0));
	nothing_was_made();
	JOIN(0, 2, .common_bytes = 32 * MIB);
	reap(start(join_without_address_space, 0));
	OK(TRY_JOIN(1, 2, .common_bytes = 32 * MIB));
}

/* Passing that limit raises SIGXFSZ, which kills. */
static void join_with_small_files(int unused)
{
	int result;

	set_limit(RLIMIT_FSIZE, 8 * MIB);
	result = TRY_JOIN(0, 1, .memory_bytes = 16 * MIB);
	if (result)
		GIVES(-ENOMEM, result);
}

CASE(a_limit_on_file_size_does_not_kill_the_caller, MEMORY | NAMES)
{
	reap(start(join_with_small_files, 0));
}

/* The usual limit, beside what a test program takes. */
static void lock_all_memory(void)
{
	set_limit(RLIMIT_MEMLOCK, 8 * MIB);
	become(4242, 4242, 4242);
	SYS(mlockall(MCL_FUTURE));
}

static void use_stack(void *context, uint64_t missed)
{
	char buffer[384 * KIB];

	pattern_fill(buffer, sizeof(buffer), 1);
	reach(1);
}

static void join_with_locked_memory(int unused)
{
	struct shmbell_loop *loop;
	shmbell_timer timer;

	lock_all_memory();
	GIVES(-ENOMEM, TRY_JOIN(0, 2, .common_bytes = 32 * MIB));
	SAYS("locked memory (ulimit -l) is 8388608 bytes");
	JOIN(0, 2);
	OK(shmbell_loop_create(&loop));
	OK(shmbell_timer_create(loop, use_stack, NULL, &timer));
	OK(shmbell_timer_start(loop, timer, 1, 0));
	OK(shmbell_loop_start(loop));
	await(1);

	set_limit(RLIMIT_MEMLOCK, MIB);
	OK(shmbell_loop_create(&loop));
	GIVES(-ENOMEM, shmbell_loop_start(loop));
	SAYS("locked memory (ulimit -l) is 1048576 bytes");
}

CASE(a_process_that_locks_its_memory_joins_or_is_told_the_limit, MEMORY | NAMES)
{
	REQUIRE(!SANITIZED, "sanitizers ignore mlockall");
	REQUIRE(!geteuid(), "needs root, to become a user whom the limit binds");
	reap(start(join_with_locked_memory, 0));
}

static void on_tick(int number)
{
	board->value[0]++;
}

static void join_under_a_timer(int period_us)
{
	struct itimerval timer = { { 0, period_us }, { 0, period_us } };

	SYS(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_tick }, NULL));
	SYS(setitimer(ITIMER_REAL, &timer, NULL));
	OK(TRY_JOIN(0, 2, .common_bytes = 32 * MIB));
	CHECK(board->value[0]);
}

CASE(a_fast_interval_timer_does_not_undo_the_reserving, MEMORY | NAMES)
{
	reap(start(join_under_a_timer, 500));
}

static void join_with_few_descriptors(int rank)
{
	int before = count_descriptors(), lowest = SYS(dup(STDOUT_FILENO)), result;

	close(lowest);
	for (int spare = 0;; spare++) {
		CHECK_LE(spare, 32);
		set_limit(RLIMIT_NOFILE, lowest + spare);
		result = TRY_JOIN(rank, 2);
		set_limit(RLIMIT_NOFILE, 256);
		CHECK_EQ(count_descriptors(), before);
		if (!result)
			break;
		GIVES(-EMFILE, result);
	}
}

CASE(running_out_of_descriptors_fails_the_join_cleanly, NAMES)
{
	reap(start(join_with_few_descriptors, 0));
	nothing_was_made();
	JOIN(0, 2);
	reap(start(join_with_few_descriptors, 1));
}

static void truncate_everything(int unused)
{
	struct numbers before, after;

	list_descriptors(&before);
	JOIN(1, 2, .memory_bytes = MIB);
	list_descriptors(&after);
	for (int i = 0; i < after.count; i++)
		if (!listed(&before, after.at[i]))
			CHECK_EQ(ftruncate(after.at[i], 0), -1);
}

CASE(a_peer_cannot_shrink_the_region, MEMORY)
{
	void *memory = shmbell_memory(JOIN(0, 2, .memory_bytes = MIB), 1, NULL);

	pattern_fill(memory, MIB, 1);
	reap(start(truncate_everything, 0));
	CHECK(pattern_holds(memory, MIB, 1));
}
