// SPDX-License-Identifier: MIT
/* Ranks in namespaces, under a system call filter, and of another word size. */
#include <linux/seccomp.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "suite.h"

#define EVERYTHING (ALL_CALLS | MEMORY | DEATHS)
#define SIZES .memory_bytes = 5001, .common_bytes = 4
#define PID_AND_MOUNT (CLONE_NEWPID | CLONE_NEWNS)

/* Rank 0's side, for a rank 1 that does a workout and dies when it is rung. */
static void work_then_see_it_die(struct shmbell_group *g)
{
	workout(g);
	OK(shmbell_ring(g, 1, 1));
	GIVES(-ECONNRESET, recv_nothing(g, 1, PATIENCE));
}

static void as_init_of_a_container(int flags)
{
	pid_t init;
	int status;

	SYS(unshare(flags));
	init = SYS(fork());
	if (init) {
		board->value[0] = init;
		reach(1);
		SYS(waitpid(init, &status, 0));
		/* A sanitizer's exit would want a thread, which this process can no longer have. */
		syscall(SYS_exit_group, status != 0);
	}
	await(1);
	CHECK_EQ(getpid(), 1);
	SYS(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	SYS(mount("proc", "/proc", "proc", 0, NULL));
	/* Any other address may lead through a file there. */
	if (has(NAMES) && !scheme_is("unix:"))
		SYS(mount("none", "/tmp", "tmpfs", 0, NULL));
}

static void work_in_a_container(int flags)
{
	struct shmbell_group *g;

	as_init_of_a_container(flags);
	g = JOIN(1, 2, SIZES);
	reach(2);
	workout(g);
	CHECK_EQ(info_of(g, 0).pid, 0);
	CHECK_EQ(info_of(g, 1).pid, 1);
	CHECK_EQ(bells_rung(g), 1);
}

static void reaches_a_container(int flags)
{
	struct shmbell_group *g = JOIN(0, 2, SIZES);
	pid_t container = start(work_in_a_container, flags);

	await(2);
	/* Only the kernel can translate a pid, and a device's memory holds just the number. */
	CHECK_EQ(info_of(g, 1).pid, has(NAMES) ? board->value[0] : 0);
	work_then_see_it_die(g);
	reap(container);
}

CASE(a_rank_in_its_own_pid_and_mount_namespaces, EVERYTHING)
{
	REQUIRE(can_unshare(PID_AND_MOUNT), "cannot make PID and mount namespaces");
	reaches_a_container(PID_AND_MOUNT);
}

static void find_no_region(int flags)
{
	as_init_of_a_container(flags);
	GIVES(-ENOENT, TRY_JOIN(1, 0, .flags = SHMBELL_ATTACH));
	JOIN(0, 3, .flags = SHMBELL_EXCLUSIVE);
}

CASE(a_name_reaches_another_network_namespace_only_if_the_features_say_so, EVERYTHING)
{
	REQUIRE(can_unshare(PID_AND_MOUNT | CLONE_NEWNET), "cannot make a network namespace");
	if (backend_features & SHMBELL_FEATURE_CONTAINERS) {
		reaches_a_container(PID_AND_MOUNT | CLONE_NEWNET);
	} else {
		need(NAMES);
		JOIN(0, 2);
		reap(start(find_no_region, PID_AND_MOUNT | CLONE_NEWNET));
	}
}

static void deny_calls(int error)
{
	static const int denied[] = {
		SYS_process_vm_readv,  SYS_process_vm_writev, SYS_membarrier,
		SYS_pidfd_getfd,       SYS_io_uring_setup,    SYS_io_uring_enter,
		SYS_io_uring_register, SYS_pidfd_open,	      -1
	};

	filter_calls(denied, SECCOMP_RET_ERRNO | error, SECCOMP_RET_ALLOW);
	CHECK(syscall(SYS_membarrier, 0, 0, 0) == -1 && errno == error);
}

static void work_filtered(int rank)
{
	struct shmbell_group *g;

	if (board->value[rank])
		deny_calls((int)board->value[rank]);
	g = JOIN(rank, 2, SIZES);
	GIVES(-ETIMEDOUT, shmbell_wait(g, 2, NULL, MS));
	if (rank) {
		workout(g);
		CHECK_EQ(bells_rung(g), 1);
	} else {
		work_then_see_it_die(g);
	}
}

CASE(it_works_where_a_filter_denies_the_unusual_system_calls, EVERYTHING)
{
	static const int errors[][2] = { { EPERM, EPERM }, { 0, ENOSYS }, { EPERM, 0 } };

	for (size_t i = 0; i < ARRAY_SIZE(errors); i++) {
		pid_t pids[2];

		prepare_group(CONFIG(0, 2, SIZES));
		for (int rank = 0; rank < 2; rank++) {
			board->value[rank] = errors[i][rank];
			pids[rank] = start(work_filtered, rank);
		}
		reap(pids[0]);
		reap(pids[1]);
	}
}

static void exec_peer(int unused)
{
	const char *program = getenv("SHMBELL_TEST_PEER32");

	CHECK(program);
	SYS(execl(program, program, address, "5001", NULL));
}

CASE(a_32_bit_rank_works_beside_a_64_bit_one, EVERYTHING)
{
	REQUIRE(getenv("SHMBELL_TEST_PEER32"), "$SHMBELL_TEST_PEER32 names no 32-bit program");
	for (int peer_creates = 0; peer_creates < 2; peer_creates++) {
		struct shmbell_group *g = peer_creates ? NULL : JOIN(0, 2, SIZES);
		pid_t peer;

		prepare_group(CONFIG(0, 2, SIZES));
		peer = start(exec_peer, 0);
		if (peer_creates) {
			EVENTUALLY(TRY_JOIN(2, 0, .flags = SHMBELL_ATTACH) != -ENOENT);
			g = JOIN(0, 2, SIZES);
		}
		work_then_see_it_die(g);
		CHECK_EQ(*(uint32_t *)shmbell_memory(g, SHMBELL_COMMON, NULL), 4);
		reap(peer);
		leave(g);
	}
}
