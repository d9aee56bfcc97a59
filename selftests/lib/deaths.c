// SPDX-License-Identifier: MIT
/* The promise of a true death notice: prompt for the dead, and never for the living. */
#include <sys/syscall.h>

#include "suite.h"

#define NOTICE (100 * MS)
#define TRIES 5

/* A loaded machine can delay any one try. A library that polls slowly fails most of them. */
static void is_noticed_in_time(call_fn *call, rank_fn *victim_body, const char *name)
{
	int prompt = 0;

	for (int late = 0; prompt <= TRIES / 2;) {
		struct shmbell_group *g = JOIN(0, 2);
		struct background job;
		int64_t gone;
		pid_t victim;

		reach(0);
		victim = SPAWN(victim_body, 1, 2);
		await(1);
		block(&job, call, g);
		kill_rank(victim);
		gone = now();
		FINISHES(-ECONNRESET, &job);
		if (job.returned_at - gone <= NOTICE)
			prompt++;
		else if (++late > TRIES / 2)
			FAIL("%s took %lld ms to fail", name, (job.returned_at - gone) / MS);
		leave(g);
	}
}

static void just_idle(struct shmbell_group *g)
{
	reach(1);
	idle(g);
}

CASE(every_call_fails_within_100_ms, ALL_CALLS | DEATHS)
{
	for (const struct waiting_call *each = waiting_calls; each->name; each++)
		if (each->fails_on_death)
			is_noticed_in_time(each->call, just_idle, each->name);
}

static void fork_then_idle(struct shmbell_group *g)
{
	if (!SYS(fork())) {
		reach(1);
		linger();
	}
	idle(g);
}

CASE(also_when_a_forked_child_lives_on, BELLS | DEATHS)
{
	struct shmbell_group *g;
	pid_t victim;

	is_noticed_in_time(wait_nothing, fork_then_idle, "wait");
	g = JOIN(0, 2);
	reach(0);
	victim = SPAWN(fork_then_idle, 1, 2);
	await(1);
	kill_rank(victim);
	OK(shmbell_ring(JOIN(1, 2), 0, 1));
	let_news_settle();
	CHECK_EQ(bells_rung(g), 1);
}

static void exec_sleep(struct shmbell_group *g)
{
	SYS(execlp("sleep", "sleep", "1000", NULL));
}

CASE(exec_is_a_death, MESSAGES | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t pid = SPAWN(exec_sleep, 1, 2);

	GIVES(-ECONNRESET, recv_nothing(g, 1, PATIENCE));
	OK(TRY_JOIN(1, 2));
	until_asleep(pid);
	kill_rank(pid);
}

static void exit_without_leaving(struct shmbell_group *g)
{
	exit(0);
}

CASE(exit_is_a_death_even_before_it_is_reaped, MESSAGES | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t pid = SPAWN(exit_without_leaving, 1, 2);

	GIVES(-ECONNRESET, recv_nothing(g, 1, PATIENCE));
	OK(TRY_JOIN(1, 2));
	reap(pid);
}

CASE(a_rank_that_only_sends_or_rings_learns_of_it_too, MESSAGES | BELLS | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 3);

	visit(1, 3, 0, DIES);
	EVENTUALLY(shmbell_ring(g, 1, 1) == -ECONNRESET);
	visit(2, 3, 0, DIES);
	EVENTUALLY(put_within(g, 2, 1, 0, 0) == -ECONNRESET);
}

static void hold_three_ranks(int unused)
{
	for (int rank = 1; rank <= 3; rank++)
		JOIN(rank, 4);
	just_idle(NULL);
}

CASE(every_rank_of_an_earlier_process_dies_with_it, MESSAGES | DEATHS | LEADERLESS)
{
	struct shmbell_status status;
	struct shmbell_group *g;
	int dead = 0;
	pid_t pid;

	prepare_group(CONFIG(0, 4));
	pid = start(hold_three_ranks, 0);
	await(1);
	g = JOIN(0, 4);
	kill_rank(pid);
	for (int i = 0; i < 3; i++) {
		GIVES(-ECONNRESET,
		      shmbell_recv(g, SHMBELL_ANY_RANK, 1, NULL, 0, &status, PATIENCE));
		dead |= 1 << status.rank;
	}
	CHECK_EQ(dead, 0xe);
}

CASE(stopped_members_do_not_delay_the_notice, MESSAGES | DEATHS | LEADERLESS)
{
	pid_t creator = SPAWN(idle, 0, 4), victim = SPAWN(idle, 1, 4), other = SPAWN(idle, 3, 4);
	struct shmbell_group *g = JOIN(2, 4);

	stop_rank(creator);
	stop_rank(other);
	kill_rank(victim);
	GIVES(-ECONNRESET, recv_nothing(g, 1, PATIENCE));
}

static void expect_death_of_one(struct shmbell_group *g)
{
	GIVES(-ECONNRESET, recv_nothing(g, 1, PATIENCE));
	reach(1);
	GIVES(-ECONNRESET, recv_nothing(g, 1, PATIENCE));
}

CASE(a_rank_that_was_stopped_catches_up_and_watches_the_successor, MESSAGES | DEATHS | LEADERLESS)
{
	pid_t watcher = SPAWN(expect_death_of_one, 0, 3), successor;

	SPAWN(idle, 2, 3);
	stop_rank(watcher);
	visit(1, 3, 0, DIES);
	successor = SPAWN(idle, 1, 3);
	continue_rank(watcher);
	await(1);
	until_asleep(watcher);
	kill_rank(successor);
	reap(watcher);
}

static void echo(struct shmbell_group *g)
{
	OK(take(g, 0, 1, 8));
	OK(put(g, 0, 2, 8));
}

CASE(a_stopped_process_is_not_dead, MESSAGES | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t peer = SPAWN(echo, 1, 2);

	stop_rank(peer);
	OK(put(g, 1, 1, 8));
	GIVES(-ETIMEDOUT, recv_nothing(g, 1, 5 * NOTICE));
	GIVES(-EBUSY, TRY_JOIN(1, 2));
	CHECK_EQ(info_of(g, 1).state, SHMBELL_PEER_HELD);
	continue_rank(peer);
	OK(take(g, 1, 2, 8));
}

static struct shmbell_group *joined_by_thread;

static int join_as_one(struct shmbell_group *unused, int64_t timeout)
{
	return shmbell_join(address, CONFIG(1, 2), &joined_by_thread);
}

CASE(the_end_of_the_joining_thread_is_no_death, MESSAGES | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2);
	struct background job;

	background(&job, join_as_one, NULL);
	FINISHES(0, &job);
	GIVES(-ETIMEDOUT, recv_nothing(g, 1, 2 * NOTICE));
	shmbell_leave(joined_by_thread);
	GIVES(-EPIPE, recv_nothing(g, 1, PATIENCE));
}

static int echo_and_exit(struct shmbell_group *g, int64_t timeout)
{
	echo(g);
	_exit(0);
}

static void end_the_main_thread(struct shmbell_group *g)
{
	static struct background job;

	background(&job, echo_and_exit, g);
	syscall(SYS_exit, 0);
}

CASE(the_end_of_the_main_thread_is_no_death, MESSAGES | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t peer = SPAWN(end_the_main_thread, 1, 2);

	EVENTUALLY(*thread_field(peer, "State") == 'Z');
	GIVES(-ETIMEDOUT, recv_nothing(g, 1, 2 * NOTICE));
	OK(put(g, 1, 1, 8));
	OK(take(g, 1, 2, 8));
	GIVES(-ECONNRESET, recv_nothing(g, 1, PATIENCE));
}

static void join_for_ever(int unused)
{
	reach(1);
	for (;;)
		OK(TRY_JOIN(1, 2));
}

CASE(a_kill_inside_join_or_leave_blocks_no_later_joiner, DEATHS)
{
	uint64_t state = test_seed();

	for (int round = 0; round < 30; round++) {
		pid_t pid;

		/* From then on the victim joins a region that exists. */
		if (round == (has(LEADERLESS) ? 10 : 0))
			JOIN(0, 2);
		prepare_group(CONFIG(0, 2));
		reach(0);
		pid = start(join_for_ever, 0);
		await(1);
		nap(random_below(&state, 3 * MS));
		kill_rank(pid);
		OK(TRY_JOIN(1, 2));
	}
}
