// SPDX-License-Identifier: MIT
/* Ringing and waiting. */
#include "suite.h"

#define ROUNDS 500

CASE(all_32_bells_are_the_callers, BELLS)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);

	for (uint32_t bell = 1; bell; bell <<= 1) {
		OK(shmbell_ring(a, 1, bell));
		CHECK_EQ(bells_rung(b), bell);
	}
	OK(shmbell_ring(a, 1, UINT32_MAX));
	CHECK_EQ(bells_rung(b), UINT32_MAX);
	GIVES(-EAGAIN, wait_nothing(b, 0));
	GIVES(-EAGAIN, wait_nothing(a, 0));
}

CASE(a_wait_takes_only_its_own_bells, BELLS)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	uint32_t rung;

	OK(shmbell_ring(a, 1, 0x0f));
	GIVES(-ETIMEDOUT, shmbell_wait(b, 0xf0, &rung, BRIEF));
	OK(shmbell_wait(b, 0x36, &rung, PATIENCE));
	CHECK_EQ(rung, 0x06);
	CHECK_EQ(bells_rung(b), 0x09);
}

CASE(repeated_rings_may_merge_but_never_cancel, BELLS)
{
	struct shmbell_group *a = JOIN(0, 3), *b = JOIN(1, 3), *c = JOIN(2, 3);

	for (int rings = 1; rings <= 6; rings++) {
		int taken = 1;

		for (int i = 0; i < rings; i++)
			OK(shmbell_ring(i % 3 == 1 ? b : c, 0, 1));
		CHECK_EQ(bells_rung(a), 1);
		while (!wait_nothing(a, 0))
			CHECK_LE(++taken, rings);
	}
}

CASE(a_rank_can_ring_itself, BELLS)
{
	struct shmbell_group *g;

	join_leader_if_needed(2);
	g = JOIN(1, 2);
	OK(shmbell_ring(g, 1, 8));
	CHECK_EQ(bells_rung(g), 8);
}

CASE(a_ring_is_kept_for_the_first_holder, BELLS)
{
	struct shmbell_group *a = JOIN(0, 3), *b = JOIN(1, 3);

	OK(shmbell_ring(a, 2, 1));
	OK(shmbell_ring(b, SHMBELL_ALL_RANKS, 2));
	leave(b);
	CHECK_EQ(bells_rung(JOIN(2, 3)), 3);
}

CASE(all_ranks_means_the_others_that_have_not_ended, BELLS | DEATHS)
{
	struct shmbell_group *a = JOIN(0, 5), *b = JOIN(1, 5), *e = JOIN(4, 5);

	visit(2, 5, 0, LEAVES);
	visit(3, 5, 0, DIES);
	OK(shmbell_ring(b, SHMBELL_ALL_RANKS, 5));
	CHECK_EQ(bells_rung(a), 5);
	CHECK_EQ(bells_rung(e), 5);
	CHECK_NE(wait_nothing(b, 0), 0);
	GIVES(-EAGAIN, wait_nothing(JOIN(2, 5), 0));
	GIVES(-EAGAIN, wait_nothing(JOIN(3, 5), 0));
}

static void take_bell_later(struct shmbell_group *g)
{
	uint32_t rung;

	await(1);
	rung = bells_rung(g);
	/* Rings that had to wait at their sender come only now. */
	while (!has(DURABLE) && rung == 1)
		rung |= bells_rung(g);
	CHECK_EQ(rung, 3);
}

CASE(ringing_a_stopped_rank_never_blocks, BELLS)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t peer = SPAWN(take_bell_later, 1, 2);

	stop_rank(peer);
	for (int i = 0; i < 100000; i++)
		OK(shmbell_ring(g, 1, 1));
	OK(shmbell_ring(g, 1, 2));
	reach(1);
	continue_rank(peer);
	reap(peer);
}

static void take_turns_writing(struct shmbell_group *g)
{
	int me = shmbell_rank(g);
	void *common = shmbell_memory(g, SHMBELL_COMMON, NULL);

	for (int turn = me; turn < ROUNDS; turn += 2) {
		if (turn) {
			CHECK_EQ(bells_rung(g), 1U << (turn - 1) % 32);
			CHECK(pattern_holds(common, 8 * KIB, turn - 1));
		}
		pattern_fill(common, 8 * KIB, turn);
		if (turn + 1 < ROUNDS)
			OK(shmbell_ring(g, !me, 1U << turn % 32));
	}
}

CASE(what_was_written_before_a_ring_is_visible, BELLS | MEMORY)
{
	struct shmbell_group *g = JOIN(0, 2, .common_bytes = 8 * KIB);
	pid_t peer = SPAWN(take_turns_writing, 1, 2, .common_bytes = 8 * KIB);

	take_turns_writing(g);
	reap(peer);
}

static void count_and_ring(struct shmbell_group *g)
{
	int me = shmbell_rank(g);

	for (int round = 1; round <= ROUNDS; round++) {
		board->value[me] = round;
		OK(shmbell_ring(g, 0, 1));
		CHECK_EQ(bells_rung(g), 1);
	}
}

/* Each ringer waits for an answer, so a ring that is lost in a merge stalls the case. */
CASE(no_ring_is_lost_among_many_ringers, BELLS)
{
	struct shmbell_group *g = JOIN(0, 4);
	int64_t answered[4] = {};

	for (int rank = 1; rank < 4; rank++)
		SPAWN(count_and_ring, rank, 4);
	for (int answers = 0; answers < 3 * ROUNDS;) {
		CHECK_EQ(bells_rung(g), 1);
		for (int rank = 1; rank < 4; rank++) {
			if (board->value[rank] == answered[rank])
				continue;
			answered[rank]++;
			answers++;
			OK(shmbell_ring(g, rank, 1));
		}
	}
}

static void ring_and_die(struct shmbell_group *g)
{
	OK(shmbell_ring(g, 0, 2));
	die(g);
}

CASE(a_ring_outlives_its_ringer, BELLS | DEATHS)
{
	struct shmbell_group *a = JOIN(0, 2), *b;

	reap_killed(SPAWN(ring_and_die, 1, 2));
	b = JOIN(1, 2);
	OK(shmbell_ring(b, 0, 4));
	let_news_settle();
	CHECK_EQ(bells_rung(a), 6);
	OK(shmbell_ring(b, 0, 2));
	CHECK_EQ(bells_rung(a), 2);
}

CASE(rings_never_pass_to_a_successor, BELLS | DEATHS)
{
	struct shmbell_group *a = JOIN(0, 2), *b;
	pid_t first = SPAWN(idle, 1, 2);
	shmbell_peer old = info_of(a, 1).peer;

	OK(shmbell_ring(a, old, 1));
	kill_rank(first);
	b = JOIN(1, 2);
	GIVES(-ECONNRESET, shmbell_ring(a, old, 2));
	GIVES(-EAGAIN, wait_nothing(b, 0));
	OK(shmbell_ring(a, 1, 1));
	CHECK_EQ(bells_rung(b), 1);
	OK(shmbell_ring(a, 1, 4));
	leave(b);
	GIVES(-EAGAIN, wait_nothing(JOIN(1, 2), 0));
}

static int wait_for_first_bell(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_wait(g, 1, NULL, timeout);
}

static int wait_for_second_bell(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_wait(g, 2, NULL, timeout);
}

CASE(threads_wait_for_different_bells, BELLS)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct background jobs[2];

	for (int first = 0; first < 2; first++) {
		block(&jobs[0], wait_for_first_bell, a);
		block(&jobs[1], wait_for_second_bell, a);
		OK(shmbell_ring(b, 0, 1U << first));
		FINISHES(0, &jobs[first]);
		until_asleep(jobs[!first].tid);
		OK(shmbell_ring(b, 0, 1U << !first));
		FINISHES(0, &jobs[!first]);
	}
}

CASE(one_ring_ends_one_wait, BELLS)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct background jobs[2];
	int loser;

	block(&jobs[0], wait_for_first_bell, a);
	block(&jobs[1], wait_for_first_bell, a);
	OK(shmbell_ring(b, 0, 1));
	EVENTUALLY(jobs[0].done || jobs[1].done);
	loser = jobs[0].done;
	until_asleep(jobs[loser].tid);
	OK(shmbell_ring(b, 0, 1));
	FINISHES(0, &jobs[0]);
	FINISHES(0, &jobs[1]);
}
