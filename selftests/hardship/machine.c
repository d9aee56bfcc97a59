// SPDX-License-Identifier: MIT
/* Work goes on while the machine is hard on it. These change the clock and cgroups: guests only. */
#include <sys/resource.h>
#include <sys/stat.h>

#include <shmbell/loop.h>
#include <shmbell/request.h>

#include "guest.h"

#define CGROUP "/sys/fs/cgroup/shmbell-frozen"
#define DAY (24 * 3600)
#define CROWD 70

static void serve_everybody(int unused)
{
	struct shmbell_group *g;

	SYS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 64, 64 }));
	g = JOIN(0, CROWD);
	reach(1);
	for (int rank = 1; rank < CROWD; rank++) {
		OK(take(g, rank, 1, 100));
		OK(put(g, rank, 2, 100));
	}
	GIVES(-EPIPE, recv_nothing(g, CROWD - 1, PATIENCE));
}

CASE(a_rank_with_64_descriptors_serves_more_peers_than_that, MESSAGES | DEATHS)
{
	pid_t server;

	REQUIRE(scheme_is("kernel:"), "only kernel: takes no descriptor for each peer");
	server = start(serve_everybody, 0);
	await(1);
	for (int rank = 1; rank < CROWD; rank++) {
		struct shmbell_group *g = JOIN(rank, CROWD);

		OK(put(g, 0, 1, 100));
		OK(take(g, 0, 2, 100));
		if (rank == CROWD - 1)
			leave(g);
	}
	reap(server);
}

static bool is_frozen(void)
{
	return strstr(read_file(CGROUP "/cgroup.events"), "frozen 1");
}

static void freeze(bool frozen)
{
	write_file(CGROUP "/cgroup.freeze", frozen ? "1" : "0");
	EVENTUALLY(is_frozen() == frozen);
}

static void echo_large(struct shmbell_group *g)
{
	for (int round = 0; round < 3; round++) {
		OK(take(g, 0, round, LARGE));
		OK(put(g, 0, round, LARGE));
	}
	workout(g);
	idle(g);
}

/* It is frozen while it waits, while it receives, and while it sends. */
CASE(a_frozen_rank_is_only_slow, ALL_CALLS | DEATHS)
{
	struct shmbell_group *g;
	pid_t peer;
	char *data;

	IN_A_GUEST();
	data = allocate(LARGE);
	g = JOIN(0, 2, STEPWISE);
	peer = SPAWN(echo_large, 1, 2);
	SYS(mkdir(CGROUP, 0755));
	write_file(CGROUP "/cgroup.procs", text("%d", peer));
	for (int round = 0; round < 3; round++) {
		struct shmbell_request *request;

		pattern_fill(data, LARGE, round);
		OK(shmbell_isend(g, 1, round, data, LARGE, &request));
		if (round)
			EVENTUALLY(shmbell_progress(g) > 0);
		if (round == 2)
			OK(shmbell_request_wait(g, &request, NULL, PATIENCE));
		freeze(true);
		GIVES(-ETIMEDOUT, wait_nothing(g, 200 * MS));
		CHECK_EQ(info_of(g, 1).state, SHMBELL_PEER_HELD);
		freeze(false);
		if (request)
			OK(shmbell_request_wait(g, &request, NULL, PATIENCE));
		OK(take(g, 1, round, LARGE));
	}
	workout(g);

	freeze(true);
	kill_rank(peer);
	GIVES(-ECONNRESET, recv_nothing(g, 1, PATIENCE));
	EVENTUALLY(!rmdir(CGROUP));
	free(data);
}

static void step_clock(time_t seconds)
{
	struct timespec time;

	SYS(clock_gettime(CLOCK_REALTIME, &time));
	time.tv_sec += seconds;
	SYS(clock_settime(CLOCK_REALTIME, &time));
}

static int wait_a_second(struct shmbell_group *g, int64_t unused)
{
	return wait_nothing(g, SECOND);
}

static int run_a_second(struct shmbell_group *unused, int64_t also_unused)
{
	struct shmbell_loop *loop;
	int result;

	OK(shmbell_loop_create(&loop));
	result = shmbell_loop_run(loop, SECOND);
	OK(shmbell_loop_destroy(loop));
	return result;
}

static void work_out(struct shmbell_group *g)
{
	await(1);
	workout(g);
}

CASE(a_stepped_clock_neither_ends_nor_stretches_a_wait, ALL_CALLS)
{
	static call_fn *const calls[] = { wait_a_second, run_a_second };
	struct background jobs[ARRAY_SIZE(calls)];
	struct shmbell_group *g;

	IN_A_GUEST();
	g = JOIN(0, 2);
	SPAWN(work_out, 1, 2);
	for (int sign = 1; sign >= -1; sign -= 2) {
		int64_t began = now();

		for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
			background(&jobs[i], calls[i], g);
		nap(SECOND / 4);
		step_clock((time_t)sign * DAY);
		for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
			FINISHES(-ETIMEDOUT, &jobs[i]);
			CHECK_GE(jobs[i].returned_at - began, SECOND);
		}
	}
	reach(1);
	step_clock(DAY);
	workout(g);
	step_clock(-DAY);
}
