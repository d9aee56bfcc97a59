// SPDX-License-Identifier: MIT
/* SHMBELL_JOB_KEY keeps the ranks of two jobs out of one group. */
#include "suite.h"

#define RACERS 6

enum job {
	KEYLESS,
	OURS,
	THEIRS
};

/* For the caller's joins from now on. */
static void use_key(enum job job)
{
	if (job == KEYLESS)
		SYS(unsetenv("SHMBELL_JOB_KEY"));
	else
		SYS(setenv("SHMBELL_JOB_KEY", job == OURS ? "job 1" : "job 2", 1));
}

/* Unlike JOIN(), also where a join waits for the other ranks. */
static struct shmbell_group *join_as(enum job job, int rank, int ranks)
{
	struct shmbell_group *g;

	use_key(job);
	scheme_place_rank(rank);
	OK(shmbell_join(address, CONFIG(rank, ranks, .timeout_ns = PATIENCE), &g));
	return g;
}

static void work_in_our_job(int rank)
{
	struct shmbell_group *g = join_as(rank == board->value[0] ? KEYLESS : OURS, rank, 3);

	workout(g);
	shmbell_leave(g);
}

CASE(ranks_with_one_key_or_none_form_a_group, 0)
{
	for (int keyless = 0; keyless < 2; keyless++) {
		pid_t pids[3];

		prepare_group(CONFIG(0, 3));
		board->value[0] = keyless;
		for (int rank = 0; rank < 3; rank++)
			pids[rank] = start(work_in_our_job, rank);
		for (int rank = 0; rank < 3; rank++)
			reap(pids[rank]);
	}
}

static void meet_at_a_barrier(int rank)
{
	struct shmbell_group *g = join_as(OURS, rank, 2);

	reach(1);
	board->value[rank] = !shmbell_barrier(g, PATIENCE);
	idle(g);
}

/* Where a join talks to no other rank, the first call that does is refused. */
static void intrude(int unused)
{
	struct shmbell_group *g;
	int result;

	use_key(THEIRS);
	scheme_place_rank(1);
	result = shmbell_join(address, CONFIG(1, 2, .timeout_ns = PATIENCE), &g);
	board->value[2] = result;
	GIVES(-EACCES, result ?: shmbell_barrier(g, PATIENCE));
	SAYS("SHMBELL_JOB_KEY");
	shmbell_leave(g);
}

CASE(a_rank_of_another_job_never_passes_our_barrier, COLLECTIVES)
{
	prepare_group(CONFIG(0, 2));
	start(meet_at_a_barrier, 0);
	if (has(JOIN_ALONE))
		await(1);
	reap(start(intrude, 0));
	CHECK(!board->value[0]);
	if (!board->value[2])
		return;
	start(meet_at_a_barrier, 1);
	EVENTUALLY(board->value[0] && board->value[1]);
}

static void be_refused(int unused)
{
	use_key(THEIRS);
	GIVES(-EACCES, TRY_JOIN(1, 3));
	SAYS("SHMBELL_JOB_KEY");
	/* The job is the cause, whatever else is wrong. */
	GIVES(-EACCES, TRY_JOIN(1, 5));
	GIVES(-EACCES, TRY_JOIN(2, 3));
	GIVES(-EACCES, TRY_JOIN(SHMBELL_ANY_RANK, 0, .flags = SHMBELL_ATTACH));
	SAYS("SHMBELL_JOB_KEY");
}

CASE(another_job_is_refused_and_disturbs_nobody, BELLS | MESSAGES | POLL | DEATHS)
{
	struct shmbell_group *a, *b;

	use_key(OURS);
	a = JOIN(0, 3);
	b = JOIN(2, 3);
	OK(shmbell_ring(a, 1, 4));
	until_state(a, 2, SHMBELL_PEER_HELD);
	let_news_arrive();
	settle(a);
	settle(b);
	reap(start(be_refused, 0));
	CHECK(!readable(shmbell_fd(a), BRIEF) && !readable(shmbell_fd(b), 0));
	CHECK_EQ(info_of(a, 1).state, SHMBELL_PEER_NEVER_HELD);
	GIVES(-EAGAIN, recv_nothing(a, SHMBELL_ANY_RANK, 0));
	b = JOIN(1, 3);
	CHECK_EQ(info_of(b, 1).generation, 1);
	CHECK_EQ(bells_rung(b), 4);
}

static void hold_rank_1(int job)
{
	struct shmbell_group *g = join_as(job, 1, 3);

	reach(1);
	await(2);
	shmbell_leave(g);
}

static void try_rank_2(int job)
{
	use_key(job);
	GIVES(board->value[0], TRY_JOIN(2, 3));
}

static void rank_2_gets(int result, enum job job)
{
	board->value[0] = result;
	reap(start(try_rank_2, job));
}

CASE(a_job_keeps_others_out_only_while_it_holds_a_rank, DEATHS)
{
	struct shmbell_group *client;

	use_key(KEYLESS);
	client = JOIN(0, 3);
	for (int dies = 0; dies < 2; dies++) {
		enum job holder = dies ? THEIRS : OURS, other = dies ? OURS : THEIRS;
		pid_t pid;

		reach(0);
		pid = start(hold_rank_1, holder);
		await(1);
		rank_2_gets(-EACCES, other);
		rank_2_gets(0, KEYLESS);
		until_state(client, 2, SHMBELL_PEER_LEFT);
		if (dies) {
			kill_rank(pid);
		} else {
			reach(2);
			reap(pid);
		}
		until_state(client, 1, dies ? SHMBELL_PEER_DIED : SHMBELL_PEER_LEFT);
		rank_2_gets(0, other);
		until_state(client, 2, SHMBELL_PEER_LEFT);
	}
}

CASE(a_keyless_holder_inherits_no_key, DEATHS)
{
	struct shmbell_group *client;
	pid_t pid;

	use_key(KEYLESS);
	client = JOIN(0, 3);
	pid = start(hold_rank_1, OURS);
	await(1);
	kill_rank(pid);
	until_state(client, 1, SHMBELL_PEER_DIED);
	JOIN(1, 3);
	rank_2_gets(0, THEIRS);
}

CASE(a_death_frees_the_address_at_once, DEATHS | LEADERLESS)
{
	pid_t client = SPAWN(idle, 0, 3), holder = start(hold_rank_1, OURS);

	await(1);
	kill_rank(holder);
	rank_2_gets(0, THEIRS);
	kill_rank(client);
}

static void race(int index)
{
	struct shmbell_group *g;

	use_key(index % 2 ? OURS : THEIRS);
	counter_add(&board->step);
	await(RACERS);
	board->value[index] =
		shmbell_join(address, CONFIG(1 + index, 1 + RACERS, .timeout_ns = PATIENCE), &g);
	counter_add(&board->step);
	await(2 * RACERS + 1);
	shmbell_leave(g);
}

CASE(of_two_jobs_that_race_one_gets_in_whole, DEATHS)
{
	struct shmbell_group *client;

	use_key(KEYLESS);
	client = JOIN(0, 1 + RACERS);
	for (int round = 0; round < 4; round++) {
		pid_t pids[RACERS];
		int winners;

		reach(0);
		for (int i = 0; i < RACERS; i++)
			pids[i] = start(race, i);
		await(2 * RACERS);
		winners = board->value[0] != 0;
		for (int i = 0; i < RACERS; i++)
			CHECK_EQ(board->value[i], i % 2 == winners ? 0 : -EACCES);
		reach(2 * RACERS + 1);
		for (int i = 0; i < RACERS; i++) {
			reap(pids[i]);
			if (i % 2 == winners)
				until_state(client, 1 + i, SHMBELL_PEER_LEFT);
		}
	}
}
