// SPDX-License-Identifier: MIT
/* What goes on while a rank makes no call, as it leaves, and after rank 0 has ended. */
#include <shmbell/access.h>

#include "support/frame.h"

static void survive_rank_zero(enum ending ending)
{
	int error = ending == DIES ? -ECONNRESET : -EPIPE;
	pid_t leader = ending == DIES ? SPAWN(idle, 0, 4) : 0, victim;
	struct shmbell_group *first = leader ? NULL : JOIN(0, 4), *a = JOIN(1, 4), *b = JOIN(2, 4);

	victim = SPAWN(idle, 3, 4);
	OK(put(a, 3, 1, 2 * KIB));
	if (leader)
		kill_rank(leader);
	else
		leave(first);
	GIVES(error, recv_nothing(a, 0, PATIENCE));
	GIVES(error, recv_nothing(b, 0, PATIENCE));
	OK(put(a, 2, 1, 100 * KIB));
	OK(take(b, 1, 1, 100 * KIB));

	kill_rank(victim);
	GIVES(-ECONNRESET, recv_nothing(a, 3, PATIENCE));
	SAYS("rank 3 (pid %d)", victim);
	OK(put(b, 1, 2, 8));
	leave(b);
	OK(take(a, 2, 2, 8));
	GIVES(-EPIPE, recv_nothing(a, 2, PATIENCE));
}

CASE(the_others_go_on_after_rank_zero_has_left, 0)
{
	survive_rank_zero(LEAVES);
}

CASE(the_others_go_on_after_rank_zero_has_died, 0)
{
	survive_rank_zero(DIES);
}

CASE(a_new_rank_zero_starts_a_new_group, 0)
{
	struct shmbell_group *first = JOIN(0, 2), *old = JOIN(1, 2), *second;

	leave(first);
	second = JOIN(0, 2);
	CHECK_EQ(info_of(second, 1).state, SHMBELL_PEER_NEVER_HELD);
	CHECK_EQ(info_of(JOIN(1, 2), 1).generation, 1);
	GIVES(-EPIPE, put(old, 0, 1, 8));
}

static void fill_and_rest(struct shmbell_group *g)
{
	await(1);
	board->value[0] = fill_queue(g, 0, KIB);
	OK(shmbell_ring(g, 0, 4));
	reach(2);
	idle(g);
}

static void take_all(struct shmbell_group *g)
{
	await(3);
	for (int tag = 0; tag < board->value[0]; tag++)
		OK(take_next(g, 1, tag, KIB));
	CHECK_EQ(bells_rung(g), 4);
}

CASE(what_waits_for_a_stopped_rank_goes_out_without_another_call, 0)
{
	pid_t receiver = SPAWN(take_all, 0, 2);

	/* Small socket buffers leave most of it with the sender. */
	SYS(setenv("UCX_TCP_SNDBUF", "16k", 1));
	SPAWN(fill_and_rest, 1, 2);
	stop_rank(receiver);
	reach(1);
	await(2);
	reach(3);
	continue_rank(receiver);
	reap(receiver);
}

CASE(a_leave_hands_over_what_was_sent, 0)
{
	struct shmbell_group *a = JOIN(0, 2), *b;
	int sent;

	SYS(setenv("UCX_TCP_SNDBUF", "16k", 1));
	b = JOIN(1, 2);
	sent = fill_queue(b, 0, KIB);
	leave(b);
	for (int tag = 0; tag < sent; tag++)
		OK(take_next(a, 1, tag, KIB));
	GIVES(-EPIPE, recv_nothing(a, 1, 0));
}

static void check_memory_later(struct shmbell_group *g)
{
	await(1);
	CHECK(pattern_holds(shmbell_memory(g, 1, NULL), LARGE, 2));
}

CASE(a_put_that_timed_out_neither_keeps_its_buffer_nor_overtakes_the_next, 0)
{
	struct shmbell_group *g = JOIN(0, 2, .memory_bytes = LARGE);
	pid_t peer = SPAWN(check_memory_later, 1, 2, .memory_bytes = LARGE);
	char *data = mmap(NULL, LARGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(data != MAP_FAILED);
	OK(shmbell_put(g, 1, 0, data, 8, PATIENCE));
	stop_rank(peer);
	GIVES(-ETIMEDOUT, shmbell_put(g, 1, 0, data, LARGE, BRIEF));
	SAYS("rank 1 (pid %d)", peer);
	GIVES(-ETIMEDOUT, shmbell_get(g, 1, 0, data, LARGE, BRIEF));
	SYS(mprotect(data, LARGE, PROT_NONE));
	continue_rank(peer);
	data = allocate(LARGE);
	pattern_fill(data, LARGE, 2);
	OK(shmbell_put(g, 1, 0, data, LARGE, PATIENCE));
	free(data);
	reach(1);
	reap(peer);
}

/* Leaves work with a stopped owner: a long put, many short ones, or a long get. */
static void give_up_on_the_owner(struct shmbell_group *g)
{
	int64_t kind = board->value[0];
	char *data = allocate(LARGE);

	OK(shmbell_get(g, 0, 0, data, LARGE, PATIENCE));
	counter_add(&board->step);
	await(3 * kind + 2);
	for (int i = 0; kind == 1 && i < 20; i++)
		GIVES(-EAGAIN, shmbell_put(g, 0, 0, data, 8, 0));
	GIVES(-ETIMEDOUT, kind == 2 ? shmbell_get(g, 0, 0, data, LARGE, BRIEF) :
				      shmbell_put(g, 0, 0, data, LARGE, BRIEF));
	counter_add(&board->step);
	idle(g);
}

CASE(an_owner_outlives_the_rank_whose_put_or_get_it_answers, 0)
{
	pid_t owner = SPAWN(idle, 0, 2, .memory_bytes = LARGE);
	char byte;

	for (int kind = 0; kind < 3; kind++) {
		pid_t victim;

		board->value[0] = kind;
		victim = SPAWN(give_up_on_the_owner, 1, 2, .memory_bytes = LARGE);
		await(3 * kind + 1);
		stop_rank(owner);
		counter_add(&board->step);
		await(3 * kind + 3);
		kill_rank(victim);
		continue_rank(owner);
	}
	OK(shmbell_get(JOIN(1, 2, .memory_bytes = LARGE), 0, 0, &byte, 1, PATIENCE));
}

static int get_without_pause(struct shmbell_group *g, int64_t timeout)
{
	char *data = allocate(LARGE);

	while (board->step < 2) {
		OK(shmbell_get(g, 0, 0, data, LARGE, timeout));
		if (!board->value[0]++)
			reach(1);
	}
	free(data);
	return 0;
}

CASE(messages_pass_between_the_answers_to_endless_gets, 0)
{
	struct shmbell_group *owner, *reader;
	struct background jobs[3];

	SYS(setenv("UCX_TCP_SNDBUF", "128k", 1));
	owner = JOIN(0, 2, .memory_bytes = LARGE);
	reader = JOIN(1, 2, .memory_bytes = LARGE);
	for (size_t i = 0; i < ARRAY_SIZE(jobs); i++)
		background(&jobs[i], get_without_pause, reader);
	await(1);
	OK(put(owner, 1, 1, MIB));
	OK(take(reader, 0, 1, MIB));
	reach(2);
	for (size_t i = 0; i < ARRAY_SIZE(jobs); i++)
		FINISHES(0, &jobs[i]);
}

#define BACKLOG 10000

static void send_the_backlog(struct shmbell_group *g)
{
	for (int i = 0; i < BACKLOG; i++)
		OK(put(g, 0, 1, 8));
	/* Its answer shows that all before it has arrived. */
	OK(shmbell_put(g, 0, 0, "", 1, PATIENCE));
	reach(1);
	idle(g);
}

static void put_and_then_send(struct shmbell_group *g)
{
	await(2);
	OK(put(g, 0, 2, 8));
	OK(shmbell_put(g, 0, 0, "", 1, PATIENCE));
	OK(put(g, 0, 3, 8));
	idle(g);
}

CASE(a_rank_that_works_through_a_backlog_still_reads_the_network, 0)
{
	struct shmbell_group *g = JOIN(0, 3, .memory_bytes = 8);
	struct shmbell_status status = { 0 };
	char data[8];

	SPAWN(put_and_then_send, 2, 3, .memory_bytes = 8);
	SPAWN(send_the_backlog, 1, 3, .memory_bytes = 8);
	await(1);
	for (int jobs = 0; status.tag != 3; jobs++) {
		CHECK(jobs < BACKLOG / 2);
		OK(shmbell_recv(g, SHMBELL_ANY_RANK, SHMBELL_ANY_TAG, data, sizeof(data), &status,
				PATIENCE));
		if (jobs == 100)
			reach(2);
		/* Calls come too often for the background thread to take over. */
		for (int64_t until = now() + 100 * US; now() < until;)
			;
	}
}

static void use_shared_memory(int rank)
{
	struct shmbell_group *g;
	uint64_t word = 0;

	SYS(setenv("UCX_TLS", "sm", 1));
	g = JOIN(rank, 3, .memory_bytes = 8, .timeout_ns = PATIENCE);
	workout(g);
	OK(shmbell_put(g, (rank + 1) % 3, 0, &(uint64_t){ 7 + rank }, 8, PATIENCE));
	OK(shmbell_get(g, (rank + 1) % 3, 0, &word, 8, PATIENCE));
	CHECK_EQ(word, 7 + rank);
	OK(shmbell_barrier(g, PATIENCE));
	counter_add(&board->step);
	if (rank == 2)
		idle(g);
	GIVES(-ECONNRESET, recv_nothing(g, 2, PATIENCE));
	counter_add(&board->step);
	await(5);
	leave(g);
}

CASE(ucx_tls_may_choose_shared_memory, 0)
{
	pid_t pids[3];

	for (int rank = 0; rank < 3; rank++)
		pids[rank] = start(use_shared_memory, rank);
	await(3);
	kill_rank(pids[2]);
	reap(pids[0]);
	reap(pids[1]);
}

static void join_and_rest(int rank)
{
	idle(JOIN(rank, 5, .timeout_ns = PATIENCE));
}

/* A member is stopped after it has begun to connect, and finds the joiner gone when it goes on. */
CASE(a_rank_that_dies_while_the_others_connect_takes_none_with_it, 0)
{
	struct shmbell_group *g = JOIN(0, 5);
	pid_t members[] = { SPAWN(idle, 1, 5), SPAWN(idle, 2, 5), SPAWN(idle, 3, 5) };
	uint64_t state = test_seed();

	for (uint32_t generation = 1; generation <= 20; generation++) {
		pid_t victim = start(join_and_rest, 4);

		EVENTUALLY(info_of(g, 4).generation == generation);
		SYS(kill(victim, SIGSTOP));
		nap(random_below(&state, 5 * MS));
		for (size_t i = 0; i < ARRAY_SIZE(members); i++)
			stop_rank(members[i]);
		continue_rank(victim);
		nap(random_below(&state, 5 * MS));
		kill_rank(victim);
		for (size_t i = 0; i < ARRAY_SIZE(members); i++)
			continue_rank(members[i]);
	}
	until_state(g, 4, SHMBELL_PEER_DIED);
	for (int rank = 1; rank <= 3; rank++) {
		OK(put(g, rank, 1, MIB));
		CHECK_EQ(info_of(g, rank).state, SHMBELL_PEER_HELD);
	}
}
