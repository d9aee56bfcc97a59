// SPDX-License-Identifier: MIT
/* No wake-up is lost when it races with going to sleep. */
#include <linux/seccomp.h>
#include <sys/syscall.h>

#include "suite.h"

#define DURATION (400 * MS)

/* On the board. */
enum {
	MEANS,
	POLLED,
	NO_MEMBARRIER,
	LAST_ROUND
};

enum means {
	BY_MESSAGE,
	BY_BELL,
	BY_BARRIER,
	BY_ROOM
};

/* Between 1 and 200 us, which is round the point where a waiter stops spinning. */
static void pause_a_moment(uint64_t *state)
{
	int64_t until = now() + US + (random_below(state, 199 * US) >> random_below(state, 4));

	while (now() < until)
		;
}

/* A wait that slept through its wake-up may still succeed, but only when it times out. */
static void wait_for(call_fn *call, struct shmbell_group *g)
{
	int64_t began = now();
	int result;

	while ((result = call(g, board->value[POLLED] ? 0 : PATIENCE)) == -EAGAIN)
		if (!shmbell_arm(g))
			CHECK(readable(shmbell_fd(g), PATIENCE));
	OK(result);
	CHECK_LE(now() - began, PATIENCE / 2);
}

static int recv_from_other(struct shmbell_group *g, int64_t timeout)
{
	char data[KIB];

	return shmbell_recv(g, !shmbell_rank(g), 1, data, sizeof(data), NULL, timeout);
}

static int send_to_other(struct shmbell_group *g, int64_t timeout)
{
	static const char data[KIB];

	return shmbell_send(g, !shmbell_rank(g), 1, data, sizeof(data), timeout);
}

static void play_round(struct shmbell_group *g, uint64_t *state)
{
	int me = shmbell_rank(g);

	for (int turn = 0; turn < 2; turn++) {
		if (turn == me)
			pause_a_moment(state);
		if (board->value[MEANS] == BY_BARRIER)
			wait_for(shmbell_barrier, g);
		else if (turn != me)
			wait_for(board->value[MEANS] == BY_BELL ? wait_nothing : recv_from_other,
				 g);
		else if (board->value[MEANS] == BY_BELL)
			OK(shmbell_ring(g, !me, 1));
		else
			OK(shmbell_send(g, !me, 1, NULL, 0, PATIENCE));
	}
}

/* Rank 0 only sends, so it is always short of room. */
static void play_for_room(struct shmbell_group *g, uint64_t *state)
{
	if (shmbell_rank(g))
		pause_a_moment(state);
	for (int i = 0; i < 16; i++)
		wait_for(shmbell_rank(g) ? recv_from_other : send_to_other, g);
}

static void play(int rank)
{
	static const int membarrier[] = { SYS_membarrier, -1 };
	uint64_t state = test_seed() + rank;
	struct shmbell_group *g;
	int64_t end;

	if (board->value[NO_MEMBARRIER] && rank)
		filter_calls(membarrier, SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_ALLOW);
	g = JOIN(rank, 2);
	OK(shmbell_barrier(g, PATIENCE));
	end = now() + DURATION;
	/* Rank 1 cannot finish a round before rank 0 has begun it, and so sees the last in time. */
	for (int round = 1; round - 1 != board->value[LAST_ROUND]; round++) {
		if (!rank && round >= 50 && now() > end)
			board->value[LAST_ROUND] = round;
		if (board->value[MEANS] == BY_ROOM)
			play_for_room(g, &state);
		else
			play_round(g, &state);
	}
	leave(g);
}

static void ping_pong(enum means means, bool polled)
{
	pid_t players[2];

	board->value[MEANS] = means;
	board->value[POLLED] = polled;
	board->value[LAST_ROUND] = -1;
	need(JOIN_ALONE);
	prepare_group(CONFIG(0, 2));
	for (int rank = 0; rank < 2; rank++)
		players[rank] = start(play, rank);
	for (int rank = 0; rank < 2; rank++)
		reap(players[rank]);
}

CASE(messages, MESSAGES | COLLECTIVES)
{
	ping_pong(BY_MESSAGE, false);
}

static void hold_up(int number)
{
	static uint64_t state = 1;
	int64_t until = now() + 40 * US + random_below(&state, 40 * US);

	while (now() < until)
		;
}

/* The timer holds rank 1 up at any instruction, for about as long as rank 0 spins. */
static void play_without_pause(int rank)
{
	struct sigaction action = { .sa_handler = hold_up, .sa_flags = SA_RESTART };
	struct shmbell_group *g = JOIN(rank, 2);
	int64_t end = now() + 2 * DURATION;

	SYS(sigaction(SIGALRM, &action, NULL));
	for (int round = 1; round - 1 != board->value[LAST_ROUND]; round++) {
		if (rank && round % 64 == 1)
			ualarm(10, 0);
		if (!rank && now() > end)
			board->value[LAST_ROUND] = round;
		if (rank)
			wait_for(recv_from_other, g);
		OK(shmbell_send(g, !rank, 1, NULL, 0, PATIENCE));
		if (!rank)
			wait_for(recv_from_other, g);
	}
	leave(g);
}

/* A sender that is held up inside a send wakes a receiver that has had that message already. */
CASE(a_late_wake_does_not_use_up_the_next_one, MESSAGES | COLLECTIVES)
{
	pid_t players[2];

	board->value[LAST_ROUND] = -1;
	prepare_group(CONFIG(0, 2));
	for (int rank = 0; rank < 2; rank++)
		players[rank] = start(play_without_pause, rank);
	for (int rank = 0; rank < 2; rank++)
		reap(players[rank]);
}

CASE(messages_when_one_rank_lacks_membarrier, MESSAGES | COLLECTIVES)
{
	board->value[NO_MEMBARRIER] = true;
	ping_pong(BY_MESSAGE, false);
}

CASE(bells, ALL_CALLS)
{
	ping_pong(BY_BELL, false);
}

CASE(barriers, COLLECTIVES)
{
	ping_pong(BY_BARRIER, false);
}

CASE(room, MESSAGES | COLLECTIVES)
{
	ping_pong(BY_ROOM, false);
}

CASE(each_of_those_through_arm_and_poll, MESSAGES | COLLECTIVES | POLL)
{
	for (enum means means = BY_MESSAGE; means <= BY_ROOM; means++)
		if (means != BY_BELL || has(BELLS))
			ping_pong(means, true);
}
