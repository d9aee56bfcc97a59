// SPDX-License-Identifier: MIT
/* A vendor library that is absent, crashes, fails, hangs or races. */
#include <dlfcn.h>
#include <sys/wait.h>

#include <shmbell/smem.h>

#include "support/frame.h"

CASE(a_missing_library_or_symbol_is_named, 0)
{
	set("SHMBELL_VENDOR_PATH", NULL);
	GIVES(-ENOENT, TRY_JOIN(0, 1));
	SAYS("libmf_smem.so");
	choose_smem();
	set("SHMBELL_CPU_SMEM_MISSING", "smem_shm_get_global_rank,smem_uninit");
	GIVES(-ENOSYS, TRY_JOIN(0, 1));
	SAYS("lacks smem_uninit, smem_shm_get_global_rank");
	set("SHMBELL_CPU_SMEM_MISSING", "smem_get_abi_version,smem_get_last_err_code");
	workout(JOIN(0, 1));
}

CASE(its_other_parts_need_no_library_path, 0)
{
	set("SHMBELL_VENDOR_PATH", build_path("selftests/smem/support/split"));
	workout(JOIN(0, 1));
	CHECK(dlopen("libmf_hybm_core.so", RTLD_LAZY | RTLD_NOLOAD));
}

static void note_the_signal(int number)
{
	board->step = number;
}

CASE(the_crash_without_an_npu_is_an_error, 0)
{
	set("SHMBELL_CPU_SMEM_NO_NPU", "1");
	signal(SIGSEGV, note_the_signal);
	for (int rank = 0; rank < 2; rank++) {
		GIVES(-ENODEV, TRY_JOIN(rank, 2));
		SAYS("crashed (signal %d)", SIGSEGV);
		SAYS("no NPU");
		signal(SIGCHLD, SIG_IGN);
	}
	signal(SIGCHLD, SIG_DFL);
	CHECK(signal(SIGSEGV, SIG_DFL) == note_the_signal);
	CHECK_EQ(board->step, 0);
	set("SHMBELL_CPU_SMEM_NO_NPU", NULL);
	workout(JOIN(0, 1));
}

static void try_without_streams(int unused)
{
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		close(fd);
	OK(TRY_JOIN(0, 1));
	CHECK(waitpid(-1, NULL, WNOHANG) < 0);
}

CASE(the_trial_needs_no_standard_streams_and_leaves_no_child, 0)
{
	reap(start(try_without_streams, 0));
}

static void meet_without_streams(int rank)
{
	struct shmbell_group *g;

	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		close(fd);
	g = enter(rank, 2);
	workout(g);
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		CHECK(fcntl(fd, F_GETFD) < 0);
	shmbell_leave(g);
}

CASE(the_stores_sockets_keep_off_the_standard_descriptors, 0)
{
	pid_t first = start(meet_without_streams, 0);

	reap(start(meet_without_streams, 1));
	reap(first);
}

CASE(a_trial_that_fails_or_hangs_is_an_error, 0)
{
	set("SHMBELL_CPU_SMEM_DELAY", "smem_shm_create:" FOR_EVER);
	GIVES(-ETIMEDOUT, TRY_JOIN(0, 1, .timeout_ns = BRIEF));
	SAYS("child process");
	set("SHMBELL_CPU_SMEM_FAIL", "smem_shm_init:1");
	GIVES(-ENODEV, TRY_JOIN(0, 1));
	SAYS("smem_shm_init failed with code -1: SHMBELL_CPU_SMEM_FAIL");
}

CASE(a_trial_without_loopback_fails_at_once, 0)
{
	REQUIRE(!unshare(CLONE_NEWNET), "needs a network namespace of its own");
	GIVES(-ENETUNREACH, TRY_JOIN(0, 1));
	SAYS("loopback");
}

/* In a trial the same failure would be -ENODEV. */
static void fail_without_trial(void)
{
	set("SHMBELL_CPU_SMEM_FAIL", "smem_shm_create:1");
	GIVES(-EIO, TRY_JOIN(0, 1));
	SAYS("smem_shm_create failed with code -1: SHMBELL_CPU_SMEM_FAIL");
}

CASE(a_library_that_passed_is_not_tried_again, 0)
{
	OK(TRY_JOIN(0, 1));
	fail_without_trial();
}

CASE(a_process_that_has_the_driver_is_not_forked, 0)
{
	CHECK(dlopen(build_path("selftests/smem/support/libascend_hal.so"), RTLD_NOW));
	fail_without_trial();
}

CASE(its_log_goes_to_ours_and_never_to_stdout, 0)
{
	int capture = SYS(memfd_create("output", 0)), out = SYS(dup(STDOUT_FILENO));
	struct shmbell_group *g;

	fflush(stdout);
	SYS(dup2(capture, STDOUT_FILENO));
	set("SHMBELL_CPU_SMEM_FAIL", "smem_shm_set_extra_context:1");
	g = JOIN(0, 1);
	GIVES(-EIO, shmbell_smem_set_context(g, "x", 1, PATIENCE));
	keep_log(SHMBELL_LOG_ERROR);
	GIVES(-EIO, shmbell_smem_set_context(g, "x", 1, PATIENCE));
	CHECK(logged("<0>libmf_smem.so: SHMBELL_CPU_SMEM_FAIL"));
	keep_log(SHMBELL_LOG_DEBUG);
	OK(shmbell_barrier(g, PATIENCE));
	CHECK(logged("<3>libmf_smem.so: smem_shm_control_barrier begins"));
	leave(g);
	EVENTUALLY(logged("<2>libmf_smem.so: the store is closed"));
	SYS(dup2(out, STDOUT_FILENO));
	CHECK_EQ(lseek(capture, 0, SEEK_CUR), 0);
}

static const char *const opening_calls[] = { "smem_shm_init", "smem_shm_create",
					     "smem_shm_get_symmetric_size" };

static void open_with_a_failure(int rank)
{
	const char *call = opening_calls[board->value[0]];
	int culprit = (int)board->value[1];

	if (rank == culprit)
		set_after_trial("SHMBELL_CPU_SMEM_FAIL", text("%s:1", call));
	GIVES(-EIO, TRY_JOIN(rank, 2, .timeout_ns = PATIENCE));
	if (rank == culprit)
		SAYS("%s failed", call);
	else
		SAYS("libmf_smem.so failed on rank %d", culprit);
	_exit(0);
}

CASE(a_failure_on_one_rank_fails_every_join, 0)
{
	for (size_t i = 0; i < 2 * ARRAY_SIZE(opening_calls); i++) {
		pid_t first;

		board->value[0] = (int64_t)i / 2;
		board->value[1] = (int64_t)i % 2;
		first = start(open_with_a_failure, 0);
		reap(start(open_with_a_failure, 1));
		reap(first);
	}
}

static void fail_the_second_gather(int rank)
{
	struct shmbell_group *g;
	char all[2];

	if (rank)
		set("SHMBELL_CPU_SMEM_FAIL", "smem_shm_control_allgather:2");
	g = enter(rank, 2);
	allgather_checked(g, 8, 1);
	GIVES(-EIO, shmbell_allgather(g, "x", 1, all, PATIENCE));
	SAYS("allgather on %s", address);
	if (rank)
		SAYS("smem_shm_control_allgather failed with code -1: SHMBELL_CPU_SMEM_FAIL");
	else
		SAYS("failed on rank 1 (pid %d), with code -1", info_of(g, 1).pid);
	GIVES(-EIO, shmbell_barrier(g, PATIENCE));
	GIVES(-EIO, shmbell_regroup(g, PATIENCE));
	shmbell_leave(g);
	_exit(0);
}

CASE(a_failed_collective_fails_all_ranks_for_good, 0)
{
	pid_t first = start(fail_the_second_gather, 0);

	reap(start(fail_the_second_gather, 1));
	reap(first);
}

CASE(a_join_keeps_its_timeout_when_the_library_does_not, 0)
{
	set_after_trial("SHMBELL_CPU_SMEM_DELAY", "smem_shm_init:" FOR_EVER);
	keep_log(SHMBELL_LOG_DEBUG);
	while (!logged("smem_shm_init begins"))
		GIVES(-ETIMEDOUT, TRY_JOIN(0, 1, .timeout_ns = 10 * BRIEF));
	GIVES(-EBUSY, TRY_JOIN(0, 1, .timeout_ns = BRIEF));
	SAYS("previous group");
}

static void hang_in_a_barrier(int unused)
{
	struct shmbell_group *g;
	struct background job;

	set("SHMBELL_CPU_SMEM_DELAY", "smem_shm_control_barrier:" FOR_EVER);
	keep_log(SHMBELL_LOG_DEBUG);
	g = enter(0, 1);
	GIVES(-EAGAIN, shmbell_barrier(g, 0));
	EVENTUALLY(logged("smem_shm_control_barrier begins"));
	GIVES(-ETIMEDOUT, shmbell_barrier(g, BRIEF));
	SAYS("timed out after 20 ms waiting for libmf_smem.so");
	GIVES(-ETIMEDOUT, shmbell_smem_set_context(g, "x", 1, BRIEF));
	block(&job, shmbell_barrier, g);
	shmbell_interrupt(g);
	FINISHES(-ECANCELED, &job);
	shmbell_leave(g);
	exit(0);
}

CASE(a_call_that_hangs_holds_up_no_timeout_interrupt_leave_or_exit, 0)
{
	reap(start(hang_in_a_barrier, 0));
}

CASE(a_slow_call_is_resumed_and_never_touches_the_callers_buffers, 0)
{
	char *mine = strdup("first"), *stale = calloc(1, 6), all[6];
	struct shmbell_group *g;

	set("SHMBELL_CPU_SMEM_DELAY", "smem_shm_control_allgather:200");
	g = JOIN(0, 1);
	GIVES(-EAGAIN, shmbell_allgather(g, mine, 6, stale, 0));
	memset(mine, 0, 6);
	OK(shmbell_allgather(g, "first", 6, all, PATIENCE));
	CHECK(!strcmp(all, "first") && !*stale);
	free(mine);
	free(stale);
}

CASE(a_destroy_that_hangs_holds_up_no_leave, 0)
{
	set("SHMBELL_CPU_SMEM_DELAY", "smem_shm_destroy:" FOR_EVER);
	leave(JOIN(0, 1));
	GIVES(-EBUSY, TRY_JOIN(0, 1, .timeout_ns = BRIEF));
}

/* Called directly, the library strands the slow rank in this very sequence: see edition.c. */
static void go_straight_after_a_collective(int rank)
{
	struct shmbell_group *g;

	if (rank == board->value[0])
		set_after_trial("SHMBELL_CPU_SMEM_RACE", "150");
	g = enter(rank, 2);
	OK(shmbell_barrier(g, PATIENCE));
	if (board->value[1])
		allgather_checked(g, 64 * KIB + 1, 1);
	shmbell_leave(g);
	_exit(0);
}

CASE(no_rank_tears_down_while_another_is_inside, 0)
{
	for (int i = 0; i < 4; i++) {
		pid_t first;

		board->value[0] = i % 2;
		board->value[1] = i / 2;
		first = start(go_straight_after_a_collective, 0);
		reap(start(go_straight_after_a_collective, 1));
		reap(first);
	}
}

static void leave_on_cue(int rank)
{
	struct shmbell_group *g = enter(rank, 2);

	await(1);
	shmbell_leave(g);
}

CASE(rank_zero_leaves_at_once_but_its_store_goes_last, 0)
{
	pid_t peer = start(leave_on_cue, 1);
	int64_t began;

	keep_log(SHMBELL_LOG_DEBUG);
	began = now();
	shmbell_leave(enter(0, 2));
	EVENTUALLY(logged("smem_shm_destroy begins"));
	nap(BRIEF);
	/* It gives up on the others after 5 s. */
	CHECK(!logged("the store is closed") || now() - began > 5 * SECOND);
	reach(1);
	reap(peer);
	EVENTUALLY(logged("the store is closed"));
}

static void stay_in_the_uninit(int rank)
{
	set("SHMBELL_CPU_SMEM_HEARTBEAT", FOR_EVER);
	shmbell_leave(enter(rank, 2));
	idle(NULL);
}

/* Rank 0 gives up on the others after 5 s, which is more than its second join allows. */
CASE(rank_zero_does_not_wait_for_the_others_uninit, 0)
{
	start(stay_in_the_uninit, 1);
	shmbell_leave(enter(0, 2));
	OK(TRY_JOIN(0, 1, .timeout_ns = 4 * SECOND));
}

static void exit_with_a_closed_store(void)
{
	if (!logged("the store is closed"))
		_exit(1);
}

static void leave_and_exit(int rank)
{
	struct shmbell_group *g;

	set("SHMBELL_CPU_SMEM_HEARTBEAT", NULL);
	keep_log(SHMBELL_LOG_DEBUG);
	CHECK_EQ(atexit(exit_with_a_closed_store), 0);
	g = enter(rank, 2);
	shmbell_leave(g);
	reach(1);
	EVENTUALLY(logged("smem_shm_uninit begins"));
	exit(0);
}

/* The real library's destructors would take apart what its uninit is still using. */
CASE(exit_waits_out_an_uninit_of_the_real_length, 0)
{
	pid_t first = start(leave_and_exit, 0);

	leave_on_cue(1);
	reap(first);
}
