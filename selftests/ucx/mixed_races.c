// SPDX-License-Identifier: MIT
/* What happens at the same time in a group whose ranks use both a region and UCX. */
#include <poll.h>
#include <sys/eventfd.h>

#include <shmbell/atomic.h>
#include <shmbell/eventfd.h>

#include "support/frame.h"

#define RANKS 6

/* Ranks 0 to 2 are on one machine, and 3 to 5 on another. */
__attribute__((constructor)) static void choose_machines(void)
{
	setenv("SHMBELL_MACHINE_RANKS", "3", 1);
	setenv("UCX_TLS", "tcp", 1);
}

/* Ranks 3 and 4 send each other a message, whose tag tells their generation. */
static void exchange(int rank, int generation)
{
	struct shmbell_group *g = JOIN(rank, RANKS);

	counter_add(&board->step);
	await(2 * generation);
	OK(put(g, 7 - rank, generation, 8));
	OK(take_next(g, 7 - rank, generation, 8));
	leave(g);
}

static void exchange_first(int rank)
{
	exchange(rank, 1);
}

static void exchange_second(int rank)
{
	exchange(rank, 2);
}

/* A member that is stopped holds each join up for a while, after rank 0 has admitted it. */
CASE(successors_that_join_at_once_go_on_with_their_queues, 0)
{
	struct shmbell_group *g = JOIN(0, RANKS);
	pid_t slow = SPAWN(idle, 1, RANKS), first, second;

	SPAWN(idle, 5, RANKS);
	first = start(exchange_first, 3);
	reap(start(exchange_first, 4));
	reap(first);
	until_state(g, 3, SHMBELL_PEER_LEFT);
	stop_rank(slow);
	first = start(exchange_second, 3);
	until_state(g, 3, SHMBELL_PEER_HELD);
	second = start(exchange_second, 4);
	reap(first);
	reap(second);
}

static int take_from_rank_3(struct shmbell_group *g, int64_t timeout)
{
	return take_next(g, 3, 1, 8);
}

static void wait_for_rank_3(struct shmbell_group *g)
{
	struct background job;

	block(&job, take_from_rank_3, g);
	reach(1);
	FINISHES(0, &job);
}

static void send_to_rank_4(struct shmbell_group *g)
{
	OK(put(g, 4, 1, 8));
}

static void join_and_idle(int rank)
{
	idle(JOIN(rank, RANKS));
}

CASE(a_successor_that_is_still_joining_hides_no_message, 0)
{
	struct shmbell_group *g = JOIN(0, RANKS);
	pid_t slow = SPAWN(idle, 1, RANKS), receiver;

	SPAWN(idle, 5, RANKS);
	receiver = SPAWN(wait_for_rank_3, 4, RANKS);
	await(1);
	stop_rank(slow);
	stop_rank(receiver);
	reap(SPAWN(send_to_rank_4, 3, RANKS));
	until_state(g, 3, SHMBELL_PEER_LEFT);
	start(join_and_idle, 3);
	until_state(g, 3, SHMBELL_PEER_HELD);
	continue_rank(receiver);
	reap(receiver);
}

static __thread struct shmbell_group *adder; /* adds to rank 0's word at this thread's next poll */

int __real_poll(struct pollfd *fds, nfds_t count, int timeout_ms); /* NOLINT */
int __wrap_poll(struct pollfd *fds, nfds_t count, int timeout_ms); /* NOLINT */
int __wrap_poll(struct pollfd *fds, nfds_t count, int timeout_ms) /* NOLINT */
{
	struct shmbell_group *g = adder;

	adder = NULL;
	if (g)
		OK(shmbell_fetch_add(g, 0, 0, 1, NULL, PATIENCE));
	return __real_poll(fds, count, timeout_ms);
}

CASE(an_atomic_in_the_middle_of_an_arm_is_news, 0)
{
	struct shmbell_group *g = JOIN(0, 2, .memory_bytes = 8);
	struct shmbell_group *other = JOIN(1, 2, .memory_bytes = 8);
	int ret;

	settle(g);
	adder = other;
	do
		ret = shmbell_arm(g);
	while (adder && ret == -EBUSY);
	CHECK(!adder);
	CHECK(ret == -EBUSY || readable(shmbell_fd(g), PATIENCE));
}

/* Its child signals the eventfd while it is stopped. */
static void ring_rank_3_by_eventfd(int unused)
{
	int fd = SYS(eventfd(0, EFD_CLOEXEC));
	struct shmbell_group *g;
	struct background job;

	if (!SYS(fork())) {
		await(2);
		SYS(eventfd_write(fd, 1));
		reach(3);
		_exit(0);
	}
	g = JOIN(4, RANKS);
	OK(shmbell_eventfd_in(g, fd, 3, 2));
	block(&job, wait_nothing, g);
	reach(1);
	idle(g);
}

CASE(an_eventfd_rings_a_successor_that_its_rank_has_yet_to_notice, 0)
{
	struct shmbell_group *first, *second;
	pid_t ringer;

	JOIN(0, RANKS);
	JOIN(5, RANKS);
	first = JOIN(3, RANKS);
	ringer = start(ring_rank_3_by_eventfd, 0);
	await(1);
	stop_rank(ringer);
	leave(first);
	second = JOIN(3, RANKS);
	reach(2);
	await(3);
	continue_rank(ringer);
	CHECK_EQ(bells_rung(second), 2);
}

static void send_from_afar(int unused)
{
	struct shmbell_group *g;

	SYS(setenv("SHMBELL_MACHINE_RANKS", "1", 1));
	g = JOIN(5, RANKS);
	reach(1);
	await(3);
	OK(put(g, 3, 1, 8));
	leave(g);
}

static void expect_the_message_or_a_death(struct shmbell_group *g)
{
	shmbell_peer sender;
	int ret;

	await(1);
	until_state(g, 5, SHMBELL_PEER_HELD);
	sender = info_of(g, 5).peer;
	reach(2);
	await(4);
	until_state(g, 5, SHMBELL_PEER_HELD);
	ret = shmbell_recv(g, sender, 1, &(uint64_t){ 0 }, 8, NULL, PATIENCE);
	if (ret)
		GIVES(-ECONNRESET, ret);
}

CASE(a_leave_that_lost_a_message_is_a_death_though_the_successor_is_near, 0)
{
	pid_t receiver, sender;

	JOIN(0, RANKS);
	JOIN(4, RANKS);
	receiver = SPAWN(expect_the_message_or_a_death, 3, RANKS);
	sender = start(send_from_afar, 0);
	await(2);
	stop_rank(receiver);
	/* So that the roster is the first thing that it finds waiting. */
	JOIN(1, RANKS);
	reach(3);
	reap(sender);
	JOIN(5, RANKS);
	continue_rank(receiver);
	reach(4);
	reap(receiver);
}

static bool dawdles;

/* A leave has handed over all, and is about to close. The background thread still runs. */
void __real_leave_delist(void *ucx); /* NOLINT */
void __wrap_leave_delist(void *ucx); /* NOLINT */
void __wrap_leave_delist(void *ucx) /* NOLINT */
{
	if (dawdles) {
		reach(1);
		nap(100 * MS);
	}
	__real_leave_delist(ucx);
}

static void leave_slowly(struct shmbell_group *g)
{
	dawdles = true;
}

CASE(a_leave_at_the_same_time_as_rank_0s_is_no_death, 0)
{
	struct shmbell_group *leader = JOIN(0, RANKS), *g = JOIN(5, RANKS);
	pid_t leaver = SPAWN(leave_slowly, 1, RANKS);
	int64_t began;

	await(1);
	began = now();
	leave(leader);
	if (now() - began >= 500 * MS)
		skip_case("the leaver was so slow that rank 0 gave up on it");
	reap(leaver);
	GIVES(-EPIPE, recv_nothing(g, 1, PATIENCE));
}
