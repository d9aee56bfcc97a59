// SPDX-License-Identifier: MIT
/* Groups whose ranks share a region within each machine. Here a machine is two ranks on loopback. */
#include <malloc.h>
#include <netinet/in.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <shmbell/atomic.h>
#include <shmbell/collective.h>
#include <shmbell/eventfd.h>

#include "support/wire.h"

#include "../lib/suite.h"

#define NEAR 1 /* on rank 0's machine */
#define FAR 2

static void machines_of(const char *ranks)
{
	SYS(setenv("SHMBELL_MACHINE_RANKS", ranks, 1));
}

__attribute__((constructor)) static void make_pairs(void)
{
	setenv("SHMBELL_MACHINE_RANKS", "2", 1);
}

static int port_of(int fd, int (*name)(int, __SOCKADDR_ARG, socklen_t *))
{
	struct sockaddr_in where = { 0 };
	socklen_t bytes = sizeof(where);

	if (name(fd, (struct sockaddr *)&where, &bytes) || where.sin_family != AF_INET)
		return 0;
	return ntohs(where.sin_port);
}

/* The ends of UCX's connections in this process, which are all but the roster's. */
static int connection_ends(void)
{
	struct numbers fds;
	int count = 0;

	let_news_settle();
	list_descriptors(&fds);
	for (int i = 0; i < fds.count; i++) {
		int theirs = port_of(fds.at[i], getpeername);

		count += theirs && theirs != case_port() &&
			 port_of(fds.at[i], getsockname) != case_port();
	}
	return count;
}

static void swap_messages(struct shmbell_group **g, int one, int other)
{
	OK(put(g[one], other, 1, 100));
	OK(take(g[other], one, 1, 100));
	OK(put(g[other], one, 2, 100));
	OK(take(g[one], other, 2, 100));
}

CASE(ranks_of_one_machine_make_no_connection, 0)
{
	struct shmbell_group *g[3];

	SYS(unsetenv("SHMBELL_MACHINE_RANKS"));
	for (int rank = 0; rank < 3; rank++)
		g[rank] = JOIN(rank, 3);
	swap_messages(g, 0, 1);
	swap_messages(g, 1, 2);
	CHECK_EQ(connection_ends(), 0);
}

CASE(others_connect_when_they_first_need_to, 0)
{
	struct shmbell_group *g[8];

	for (int rank = 0; rank < 8; rank++)
		g[rank] = JOIN(rank, 8);
	/* Each machine but the first has tried one. */
	CHECK_EQ(connection_ends(), 2 * 3);
	swap_messages(g, 1, 7);
	CHECK_EQ(connection_ends(), 2 * 4);
	OK(shmbell_ring(g[7], 3, 1));
	CHECK_EQ(bells_rung(g[3]), 1);
	CHECK_EQ(connection_ends(), 2 * 5);
}

CASE(a_bad_number_of_ranks_for_a_machine_is_refused, 0)
{
	static const char *const values[] = { "0", "257", "two", "-1" };

	for (size_t i = 0; i < sizeof(values) / sizeof(values[0]); i++) {
		machines_of(values[i]);
		GIVES(-EINVAL, TRY_JOIN(0, 2));
		SAYS("SHMBELL_MACHINE_RANKS must be a number from 1 to 256");
	}
}

CASE(a_machine_takes_256_ranks_of_a_group, 0)
{
	REQUIRE(getdtablesize() >= 1024 && !SANITIZED, "it needs many descriptors, and many joins");
	SYS(unsetenv("SHMBELL_MACHINE_RANKS"));
	JOIN(0, 300);
	for (int rank = 45; rank < 300; rank++)
		OK(TRY_JOIN(rank, 300));
	GIVES(-EUSERS, TRY_JOIN(1, 300));
	SAYS("256 of the group's ranks");
	OK(TRY_JOIN(299, 300));
}

CASE(holders_that_change_machines_keep_their_order, 0)
{
	static const bool elsewhere[] = { false, true, false, false, true, true, false };
	const int holders = sizeof(elsewhere) / sizeof(elsewhere[0]);
	struct shmbell_group *g = JOIN(0, 2);

	for (int i = 0; i < holders; i++) {
		struct shmbell_group *other;

		machines_of(elsewhere[i] ? "1" : "2");
		other = JOIN(1, 2);
		OK(put(other, 0, 2 * i, 8));
		OK(put(other, 0, 2 * i + 1, 1000));
		leave(other);
	}
	for (int i = 0; i < holders; i++) {
		OK(take_next(g, 1, 2 * i, 8));
		OK(take_next(g, 1, 2 * i + 1, 1000));
		GIVES(-EPIPE, recv_nothing(g, 1, PATIENCE));
	}
}

static void echo_elsewhere_and_die(int elsewhere)
{
	struct shmbell_group *g;

	machines_of(elsewhere ? "1" : "2");
	g = JOIN(1, 2);
	counter_add(&board->joined);
	for (int tag = 0; tag < 40; tag++) {
		OK(take_next(g, 0, tag, tag % 8 ? 8 : MIB));
		OK(put(g, 0, tag, tag % 8 ? 8 : MIB));
	}
	idle(g);
}

CASE(a_successor_is_reached_wherever_it_runs, 0)
{
	struct shmbell_group *g = JOIN(0, 2);

	for (int turn = 0; turn < 4; turn++) {
		pid_t pid = start(echo_elsewhere_and_die, turn % 2);

		counter_await(&board->joined, turn + 1);
		for (int tag = 0; tag < 40; tag++) {
			OK(put(g, 1, tag, tag % 8 ? 8 : MIB));
			OK(take_next(g, 1, tag, tag % 8 ? 8 : MIB));
		}
		kill_rank(pid);
		GIVES(-ECONNRESET, recv_nothing(g, 1, PATIENCE));
		SAYS("rank 1 (pid %d) died", pid);
	}
}

CASE(a_receive_from_any_rank_takes_turns_between_near_and_far, 0)
{
	struct shmbell_group *g[] = { JOIN(0, 3), JOIN(1, 3), JOIN(2, 3) };
	struct shmbell_status status;
	int last = 0;

	for (int i = 0; i < 100; i++) {
		OK(put(g[NEAR], 0, 0, 0));
		OK(put(g[FAR], 0, 0, 0));
	}
	let_news_arrive();
	for (int i = 0; i < 200; i++) {
		OK(shmbell_recv(g[0], SHMBELL_ANY_RANK, 0, NULL, 0, &status, PATIENCE));
		CHECK(status.rank != last);
		last = status.rank;
	}
}

static int take_from_any(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_recv(g, SHMBELL_ANY_RANK, 5, NULL, 0, NULL, timeout);
}

CASE(one_descriptor_and_one_sleep_hear_of_near_and_far, 0)
{
	struct shmbell_group *g[] = { JOIN(0, 3), JOIN(1, 3), JOIN(2, 3) };
	int fd = shmbell_fd(g[0]);
	struct background job;

	swap_messages(g, 0, FAR);
	for (int turn = 0; turn < 6; turn++) {
		struct shmbell_group *sender = g[turn % 2 ? FAR : NEAR];

		let_news_arrive();
		settle(g[0]);
		CHECK(!readable(fd, 0));
		OK(put(sender, 0, 5, 0));
		CHECK(readable(fd, PATIENCE));
		OK(take_from_any(g[0], PATIENCE));
		block(&job, take_from_any, g[0]);
		OK(put(sender, 0, 5, 0));
		FINISHES(0, &job);
	}
}

CASE(eventfds_ring_and_are_rung_near_and_far, 0)
{
	struct shmbell_group *g[] = { JOIN(0, 3), JOIN(1, 3), JOIN(2, 3) };
	int in = SYS(eventfd(0, EFD_CLOEXEC)), out = SYS(eventfd(0, EFD_CLOEXEC));
	eventfd_t count;

	OK(shmbell_eventfd_in(g[0], in, SHMBELL_ALL_RANKS, 2));
	OK(shmbell_eventfd_out(g[0], out, 4));
	SYS(eventfd_write(in, 1));
	for (int rank = NEAR; rank <= FAR; rank++) {
		CHECK_EQ(bells_rung(g[rank]), 2);
		OK(shmbell_ring(g[rank], 0, 4));
		CHECK(readable(out, PATIENCE));
		SYS(eventfd_read(out, &count));
	}
}

static int add_to_near(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_fetch_add(g, NEAR, 0, 5, NULL, timeout);
}

CASE(what_waits_for_a_first_holder_finds_it_in_the_region, 0)
{
	struct shmbell_group *g = JOIN(0, 3, .memory_bytes = 8), *near, *far;
	struct background job;
	uint64_t old;

	OK(shmbell_ring(g, NEAR, 8));
	block(&job, add_to_near, g);
	near = JOIN(NEAR, 3, .memory_bytes = 8);
	FINISHES(0, &job);
	CHECK_EQ(bells_rung(near), 8);
	far = JOIN(FAR, 3, .memory_bytes = 8);
	OK(shmbell_fetch_add(far, NEAR, 0, 1, &old, PATIENCE));
	CHECK_EQ(old, 5);
	CHECK_EQ(*(uint64_t *)shmbell_memory(near, NEAR, NULL), 6);
	leave(near);
	near = JOIN(NEAR, 3, .memory_bytes = 8);
	CHECK_EQ(*(uint64_t *)shmbell_memory(near, NEAR, NULL), 0);
}

static void gather_behind_messages(struct shmbell_group *g)
{
	if (shmbell_rank(g) == NEAR) {
		await(1);
		while (fill_queue(g, 0, 100) || !board->value[0])
			reach(2);
	} else if (!shmbell_rank(g)) {
		reach(1);
		await(2);
		GIVES(-ENOBUFS, shmbell_recv(g, NEAR, 1ULL << 40, NULL, 0, NULL, PATIENCE));
		board->value[0] = 1;
	}
	allgather_checked(g, 3 * MIB + 1, 1);
	OK(shmbell_barrier(g, PATIENCE));
}

CASE(collectives_pass_messages_for_which_the_store_has_no_room, 0)
{
	ON_ALL_RANKS(gather_behind_messages, 3, .store_bytes = 64 * KIB);
}

/* Rank 3's packet lets rank 0 send the one that rank 2 waits for. */
CASE(a_rank_passes_on_a_packet_that_came_while_it_read_from_its_store, 0)
{
	struct shmbell_request *requests[4];
	struct shmbell_group *g[4];

	/* So that the background thread does not get to the packet first. */
	use_one_cpu();
	SYS(sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){ 0 }));
	machines_of("1");
	for (int rank = 0; rank < 4; rank++)
		g[rank] = JOIN(rank, 4);
	for (int turn = 0; turn < 5; turn++) {
		OK(put(g[1], 0, 5, 0));
		OK(put(g[1], 0, 6, 0));
		OK(take(g[0], 1, 6, 0));
		for (int rank = 0; rank < 3; rank++)
			OK(shmbell_ibarrier(g[rank], &requests[rank]));
		let_news_arrive();
		OK(shmbell_ibarrier(g[3], &requests[3]));
		OK(take_from_any(g[0], 0));
		for (int rank = 3; rank >= 0; rank--)
			OK(shmbell_request_wait(g[rank], &requests[rank], NULL, PATIENCE));
	}
}

CASE(a_joiner_whose_machine_is_stopped_goes_through_ucx, 0)
{
	struct shmbell_group *g, *late;
	pid_t stopped;

	g = JOIN(0, 4);
	stopped = SPAWN(workout, 2, 4);
	stop_rank(stopped);
	late = JOIN(3, 4);
	OK(put(late, 0, 1, 8));
	OK(take(g, 3, 1, 8));
	continue_rank(stopped);
	/* It has begun to work out, with a ring for the next rank. */
	CHECK_EQ(bells_rung(late), 1U << 31);
}

static void end_in_turn(bool leader_first)
{
	pid_t leader = SPAWN(idle, 0, 8), victim;
	struct shmbell_group *g, *leaver;

	g = JOIN(7, 8);
	leaver = JOIN(4, 8);
	victim = SPAWN(idle, 2, 8);
	kill_rank(leader_first ? leader : victim);
	GIVES(-ECONNRESET, recv_nothing(g, leader_first ? 0 : 2, PATIENCE));
	leave(leaver);
	GIVES(-EPIPE, recv_nothing(g, 4, PATIENCE));
	kill_rank(leader_first ? victim : leader);
	GIVES(-ECONNRESET, recv_nothing(g, leader_first ? 2 : 0, PATIENCE));
}

CASE(ranks_that_never_spoke_hear_of_ends_through_rank_0, 0)
{
	end_in_turn(false);
}

CASE(and_when_it_has_died, 0)
{
	end_in_turn(true);
}

CASE(and_when_it_has_left, 0)
{
	struct shmbell_group *leader = JOIN(0, 24), *g = JOIN(7, 24), *leaver = JOIN(4, 24);
	pid_t victim = SPAWN(idle, 2, 24);

	leave(leader);
	leave(leaver);
	GIVES(-EPIPE, recv_nothing(g, 0, PATIENCE));
	GIVES(-EPIPE, recv_nothing(g, 4, PATIENCE));
	kill_rank(victim);
	GIVES(-ECONNRESET, recv_nothing(g, 2, PATIENCE));
}

#define VISITS 60

static void visit_often(int talks)
{
	for (int i = 1; i <= 2 * VISITS; i++) {
		struct shmbell_group *g = JOIN(FAR, 3);

		if (talks)
			OK(put(g, 0, 1, 8));
		leave(g);
		reach(2 * i - 1);
		await(2 * i);
	}
}

static size_t growth_for_each_visit(bool talks)
{
	struct shmbell_group *g;
	size_t before = 0, after;
	pid_t visitor;

	g = JOIN(0, 3);
	visitor = start(visit_often, talks);
	for (int i = 1; i <= 2 * VISITS; i++) {
		await(2 * i - 1);
		if (talks)
			OK(take(g, FAR, 1, 8));
		GIVES(-EPIPE, recv_nothing(g, FAR, PATIENCE));
		if (i == VISITS)
			before = mallinfo2().uordblks;
		reach(2 * i);
	}
	reap(visitor);
	after = mallinfo2().uordblks;
	return after > before ? (after - before) / VISITS : 0;
}

CASE(rank_0_does_not_grow_with_each_join, 0)
{
	REQUIRE(!SANITIZED, "a sanitizer has its own heap");
	CHECK_LE(growth_for_each_visit(false), 32);
}

CASE(nor_keep_a_connection_of_a_rank_that_has_left, 0)
{
	REQUIRE(!SANITIZED, "a sanitizer has its own heap");
	/* UCX keeps a number for each process that it has been connected to. */
	CHECK_LE(growth_for_each_visit(true), 256);
}
