// SPDX-License-Identifier: MIT
/* 64 ranks are killed together, in the middle of their calls and of a cycle of eventfds. */
#include <stdatomic.h>

#include "calls.h"

#define CROWD 64
#define CROWD_BYTES MIB

static void keep_mapping(int fd)
{
	volatile char *memory = map_memory(fd, CROWD_BYTES);

	for (size_t at = 0; at < CROWD_BYTES; at += 16 * (size_t)getpagesize())
		memory[at]++;
	munmap((void *)memory, CROWD_BYTES);
	munmap((void *)map_status(fd), getpagesize());
}

static void keep_waiting(int fd)
{
	take(fd, 2, FOREVER);
}

static void keep_exporting(int fd)
{
	struct shmbell_ioc_export arg = export_arg(CROWD_BYTES);
	int dmabuf = call(fd, SHMBELL_IOC_EXPORT, &arg);

	if (dmabuf < 0)
		abort();
	close(dmabuf);
}

static int join_crowd(uint32_t rank)
{
	struct shmbell_ioc_join arg = join_arg(rank);

	arg.shape.ranks = CROWD + 1;
	arg.shape.bytes = CROWD_BYTES;
	return join_with(&arg);
}

/* Bell 0 signals an eventfd that rings bell 0 of the next rank. */
static void be_one_of_them(uint32_t rank, _Atomic int *ready)
{
	static void (*const chores[])(int) = { keep_mapping, keep_waiting, keep_exporting };
	int fd = join_crowd(rank), event = eventfd(1, 0);

	if (fd < 0 || bind_out(fd, event, 1) || bind_in(fd, event, target((rank + 1) % CROWD, 1)))
		abort();
	++*ready;
	while (*ready < CROWD)
		usleep(50000);
	for (;;)
		chores[rank % 3](fd);
}

static void kill_a_crowd(struct __test_metadata *_metadata, unsigned int delay_us)
{
	_Atomic int *ready = map_scratch();
	pid_t pids[CROWD];

	for (uint32_t rank = 0; rank < CROWD; rank++) {
		IN_CHILD(pids[rank]) be_one_of_them(rank, ready);
		OK(setpgid(pids[rank], pids[0]));
	}
	UNTIL(*ready == CROWD);
	usleep(100000 + delay_us);
	OK(kill(-pids[0], SIGKILL));
	for (int rank = 0; rank < CROWD; rank++)
		SAME(SIGKILL, reap(pids[rank]));
}

TEST(a_witness_sees_them_all_die)
{
	const volatile struct shmbell_status_page *status;
	int witness;

	OK(witness = join_crowd(CROWD));
	status = map_status(witness);
	for (uint32_t round = 1; round <= setting("SHMBELL_TEST_CROWDS", 1); round++) {
		kill_a_crowd(_metadata, round * 7919 % 100000);
		for (int rank = 0; rank < CROWD; rank++)
			SAME(DIED(round), status->rank[rank].holder);
	}
	munmap((void *)status, getpagesize());
	close(witness);
	NOTHING_IS_LEFT();
}

TEST(without_one_the_region_goes_with_them)
{
	for (uint32_t round = 1; round <= setting("SHMBELL_TEST_CROWDS", 1); round++) {
		kill_a_crowd(_metadata, round * 7919 % 100000);
		SAME(-ENOENT, join_flags(0, SHMBELL_JOIN_ATTACH));
		NOTHING_IS_LEFT();
	}
}

TEST_HARNESS_MAIN
