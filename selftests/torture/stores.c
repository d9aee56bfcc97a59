// SPDX-License-Identifier: MIT
/*
 * A rank is killed before each of its stores to the region in turn, from its join to its leave, and
 * a successor goes on. The ranks take turns, so that the same seed gives the same stores.
 * $SHMBELL_TEST_STRIDE tries only every so many.
 */
#include <inttypes.h>
#include <sys/socket.h>

#include <shmbell/frame.h>

#include "../lib/suite.h"
#include "support/fuse.h"
#include "support/round.h"
#include "support/tournament.h"

#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 7200 /* each step has its own PATIENCE */

#define RANKS 3
#define TURNS_BEFORE 60
#define TURNS 120 /* of each rank, before the victim leaves */
#define TURNS_AFTER 40

static uint64_t fatal_store;

static void get_killed(void)
{
	raise(SIGKILL);
}

static void light_fuse(void)
{
	ledger->doomed[processes[0].serial] = true;
	fuse_light(fatal_store, get_killed);
}

/* A worker answers once it has joined, and after each action. False if it has ended instead. */
static bool answers(int rank)
{
	char token;

	return read(processes[rank].turns, &token, 1) == 1;
}

static bool take_turn(int rank)
{
	return send(processes[rank].turns, "", 1, MSG_NOSIGNAL) == 1 && answers(rank);
}

/* False if rank 0 has ended. */
static bool play(int turns)
{
	for (int turn = 0; turn < turns; turn++) {
		for (int rank = 1; rank < RANKS; rank++)
			CHECK(take_turn(rank));
		if (!take_turn(0))
			return false;
	}
	return true;
}

/* False if the victim made fewer stores than that. */
static bool trial(uint64_t seed)
{
	siginfo_t end;

	round_begin(seed, RANKS, seed % 2, true, 1);
	/* So that the victim has a ledger to take over, with frames and jobs in it. */
	if (seed % 2) {
		worker_start(0, NULL);
		CHECK(answers(0) && play(TURNS_BEFORE));
		worker_kill(0);
	}
	worker_start(0, light_fuse);
	if (answers(0) && play(TURNS)) {
		ledger->dismissed[0] = processes[0].serial;
		CHECK(!take_turn(0));
	}
	SYS(waitid(P_PID, processes[0].pid, &end, WEXITED | WNOWAIT));
	worker_reap(0, end.si_code == CLD_KILLED);
	worker_start(0, NULL);
	CHECK(answers(0) && play(TURNS_AFTER));
	round_end(false);
	return end.si_code == CLD_KILLED;
}

CASE(a_kill_at_any_store_tears_nothing, ALL_CALLS | SHMBELL_FEATURE_POOLS | DEATHS | NAMES)
{
	uint64_t stride = setting("SHMBELL_TEST_STRIDE", 53);

	for (uint64_t seed = test_seed(); seed < test_seed() + 2; seed++) {
		for (fatal_store = 1 + seed % stride; trial(seed);)
			fatal_store += stride;
		printf("# seed %" PRIu64 ": the victim makes fewer than %" PRIu64 " stores\n", seed,
		       fatal_store);
		CHECK_GE(fatal_store, TURNS);
	}
	report_totals();
}

static _Noreturn void pass_a_job_on(void)
{
	struct shmbell_group *g = JOIN(1, RANKS);
	struct shmbell_frame job;

	OK(shmbell_take_frame(g, shmbell_serve_topic(g, 0, 0), 0, &job, PATIENCE));
	fuse_light(fatal_store, get_killed);
	GIVES(1, shmbell_publish(g, SHMBELL_ALL_RANKS, 0, job.data, 1, 0));
	_exit(0);
}

static bool has_died(struct shmbell_group *g, int rank, uint64_t generation)
{
	struct shmbell_peer_info info;

	OK(shmbell_peer_inspect(g, rank, &info));
	return info.generation == generation && info.state == SHMBELL_PEER_DIED;
}

CASE(a_lost_job_that_was_published_onward_is_not_writable, SHMBELL_FEATURE_POOLS | DEATHS | NAMES)
{
	struct shmbell_group *publisher = JOIN(0, RANKS), *viewer = JOIN(2, RANKS);
	int status = SIGKILL, twice = 0;

	OK(shmbell_subscribe(viewer, 0, 0));
	for (fatal_store = 1; status; fatal_store++) {
		struct shmbell_frame lost, seen;
		bool reported;
		void *buffer;
		int result;

		OK(shmbell_borrow(publisher, 1, &buffer, 0));
		OK(shmbell_dispatch(publisher, 0, buffer, 1, SHMBELL_REPORT, 0));
		if (!SYS(fork()))
			pass_a_job_on();
		SYS(wait(&status));
		CHECK(!status || status == SIGKILL);
		EVENTUALLY(has_died(publisher, 1, fatal_store) && has_died(viewer, 1, fatal_store));
		reported = !shmbell_take_frame(publisher, SHMBELL_LOST_JOBS, 0, &lost, 0);
		result = shmbell_take_frame(viewer, 0, 1, &seen, 0);
		if (!result) {
			CHECK(!reported || !(lost.flags & SHMBELL_FRAME_WRITABLE));
			twice += reported;
			OK(shmbell_release_frame(viewer, &seen));
			GIVES(-ECONNRESET, shmbell_take_frame(viewer, 0, 1, &seen, 0));
		}
		CHECK(reported || !result);
		if (reported)
			OK(shmbell_release_frame(publisher, &lost));
	}
	CHECK_GE(twice, 1);
}

#define TEAM_SIZE 4

static int victim;

static void doom_victim(void)
{
	diary->of[victim].doomed = true;
	get_killed();
}

static void light_team_fuse(int rank, enum place place, bool shaken, uint64_t *random)
{
	static bool lit;

	victim = (diary->keeper + 1) % TEAM_SIZE;
	if (rank == victim && !lit)
		fuse_light(fatal_store, doom_victim);
	lit = true;
}

/* These ranks run freely, so the stores differ a little from one round to the next. */
CASE(a_kill_at_any_store_leaves_teams_that_agree,
     ALL_CALLS | SHMBELL_FEATURE_TEAMS | DEATHS | NAMES)
{
	uint64_t stride = setting("SHMBELL_TEST_STRIDE", 59);

	for (fatal_store = 1; tournament(test_seed(), TEAM_SIZE, light_team_fuse);)
		fatal_store += stride;
	report_team_totals();
	CHECK_GE(fatal_store, 10 * stride);
}

static struct shmbell_group *sender;
static bool sent;

static void send_and_leave(void)
{
	sent = !shmbell_send(sender, 1, 7, "last", 4, 0);
	leave(sender);
	sender = NULL;
}

CASE(a_rank_that_sends_and_leaves_during_our_join_is_heard_before_its_end, MESSAGES | NAMES)
{
	int heard = 0;

	for (uint64_t store = 1; !sender; store++) {
		struct shmbell_group *g;
		char data[4];

		sender = JOIN(0, 2);
		fuse_light(store, send_and_leave);
		g = JOIN(1, 2);
		fuse_light(0, NULL);
		if (!sender && sent) {
			OK(shmbell_recv(g, 0, 7, data, sizeof(data), NULL, 0));
			GIVES(-EPIPE, shmbell_recv(g, 0, 7, data, sizeof(data), NULL, 0));
			heard++;
		}
		leave(g);
	}
	CHECK_GE(heard, 1);
}
