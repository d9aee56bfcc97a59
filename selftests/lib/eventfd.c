// SPDX-License-Identifier: MIT
/* Bells bound to the caller's eventfds, in both directions. */
#include <sys/eventfd.h>

#include <shmbell/eventfd.h>

#include "suite.h"

#define BOUND (EVENTFD | BELLS)

static int new_eventfd(void)
{
	return SYS(eventfd(0, 0));
}

static void is_signalled(int fd)
{
	eventfd_t count;

	CHECK(readable(fd, PATIENCE));
	SYS(eventfd_read(fd, &count));
}

static void ring_one_and_two(struct shmbell_group *g)
{
	OK(shmbell_ring(g, 0, 3));
}

CASE(a_bound_bell_signals_instead_of_ending_a_wait, BOUND)
{
	struct shmbell_group *g = JOIN(0, 2);
	int fd = new_eventfd();

	OK(shmbell_eventfd_out(g, fd, 5));
	CHECK(!readable(fd, 0));
	for (int round = 0; round < 3; round++) {
		reap(SPAWN(ring_one_and_two, 1, 2));
		is_signalled(fd);
		CHECK_EQ(bells_rung(g), 2);
	}
	OK(shmbell_ring(g, 0, 2));
	CHECK(!readable(fd, BRIEF));
	OK(shmbell_ring(g, 0, 4));
	CHECK_EQ(bells_rung(g), 2);
	is_signalled(fd);
}

CASE(a_pending_bell_signals_when_it_is_bound, BOUND)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	int fd = new_eventfd();

	OK(shmbell_ring(b, 0, 3));
	let_news_arrive();
	OK(shmbell_eventfd_out(a, fd, 1));
	CHECK(readable(fd, 0));
	CHECK_EQ(bells_rung(a), 2);
}

CASE(binding_again_replaces_and_minus_one_unbinds, BOUND)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	int first = new_eventfd(), second = new_eventfd();

	OK(shmbell_eventfd_out(a, first, 3));
	OK(shmbell_eventfd_out(a, second, 2));
	OK(shmbell_ring(b, 0, 2));
	is_signalled(second);
	CHECK(!readable(first, 0));
	OK(shmbell_eventfd_out(a, -1, 2));
	OK(shmbell_ring(b, 0, 3));
	is_signalled(first);
	CHECK_EQ(bells_rung(a), 2);
	CHECK(!readable(second, BRIEF));
}

static int leave_now(struct shmbell_group *g, int64_t timeout)
{
	leave(g);
	return 0;
}

CASE(an_eventfd_at_its_limit_blocks_nobody, BOUND)
{
	struct shmbell_group *a = JOIN(0, 3), *b = JOIN(1, 3);
	struct background job;
	int fd = new_eventfd();

	SYS(eventfd_write(fd, UINT64_MAX - 1));
	OK(shmbell_eventfd_out(a, fd, 1));
	OK(shmbell_ring(b, 0, 1));
	GIVES(-ETIMEDOUT, wait_nothing(b, BRIEF));
	OK(shmbell_ring(b, 0, 2));
	background(&job, wait_nothing, a);
	FINISHES(0, &job);
	OK(TRY_JOIN(2, 3));
	background(&job, leave_now, a);
	FINISHES(0, &job);
}

CASE(a_signal_rings_and_is_consumed, BOUND)
{
	struct shmbell_group *a = JOIN(0, 3), *b = JOIN(1, 3), *c = JOIN(2, 3);
	int one = new_eventfd(), all = new_eventfd();

	OK(shmbell_eventfd_in(a, one, 1, 6));
	OK(shmbell_eventfd_in(a, all, SHMBELL_ALL_RANKS, 8));
	for (int round = 0; round < 3; round++) {
		SYS(eventfd_write(one, 1));
		CHECK_EQ(bells_rung(b), 6);
		EVENTUALLY(!readable(one, 0));
		SYS(eventfd_write(all, 7));
		CHECK_EQ(bells_rung(b), 8);
		CHECK_EQ(bells_rung(c), 8);
	}
	GIVES(-ETIMEDOUT, wait_nothing(a, BRIEF));
	GIVES(-EAGAIN, wait_nothing(b, 0));
}

CASE(a_semaphore_is_consumed_too, BOUND)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	int fd = SYS(eventfd(2, EFD_SEMAPHORE));

	OK(shmbell_eventfd_in(a, fd, 1, 4));
	SYS(eventfd_write(fd, 100));
	CHECK_EQ(bells_rung(b), 4);
	EVENTUALLY(!readable(fd, 0));
}

CASE(one_eventfd_rings_only_so_many_ranks, BOUND)
{
	int fd = new_eventfd();

	REQUIRE(scheme_is("kernel:"), "only the module rings with interrupts off");
	for (int rank = 0; rank < 1024 / 32; rank++)
		OK(shmbell_eventfd_in(JOIN(rank, 33), fd, SHMBELL_ALL_RANKS, 1));
	GIVES(-EMLINK, shmbell_eventfd_in(JOIN(32, 33), fd, 0, 1));
	SAYS("over 1024 ranks");
}

CASE(a_signal_wakes_a_sleeper_and_an_armed_descriptor, BOUND | POLL)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	int fd = new_eventfd();
	struct background job;

	OK(shmbell_eventfd_in(a, fd, 1, 1));
	block(&job, wait_nothing, b);
	SYS(eventfd_write(fd, 1));
	FINISHES(0, &job);
	settle(b);
	SYS(eventfd_write(fd, 1));
	CHECK(readable(shmbell_fd(b), PATIENCE));
	GIVES(-EBUSY, shmbell_arm(b));
	OK(wait_nothing(b, 0));
}

CASE(a_plain_rank_follows_its_holders_and_a_generation_does_not, BOUND | DEATHS)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	int plain = new_eventfd(), exact = new_eventfd();

	OK(shmbell_eventfd_in(a, plain, 1, 1));
	OK(shmbell_eventfd_in(a, exact, info_of(a, 1).peer, 2));
	SYS(eventfd_write(exact, 1));
	CHECK_EQ(bells_rung(b), 2);
	leave(b);
	b = JOIN(1, 2);
	SYS(eventfd_write(exact, 1));
	EVENTUALLY(!readable(exact, 0));
	SYS(eventfd_write(plain, 1));
	CHECK_EQ(bells_rung(b), 1);
	GIVES(-ETIMEDOUT, wait_nothing(b, BRIEF));
}

CASE(an_eventfd_rings_a_bell_that_signals_an_eventfd, BOUND)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	int in = new_eventfd(), out = new_eventfd();

	OK(shmbell_eventfd_in(a, in, 1, 1));
	OK(shmbell_eventfd_out(b, out, 1));
	for (int round = 0; round < 200; round++) {
		SYS(eventfd_write(in, 1));
		is_signalled(out);
	}
}

CASE(unbinding_and_leaving_give_the_eventfd_back, BOUND | DEATHS)
{
	struct shmbell_group *b = JOIN(0, 2), *a = JOIN(1, 2);
	int in = new_eventfd(), out = new_eventfd();

	OK(shmbell_eventfd_in(a, in, 0, 1));
	OK(shmbell_eventfd_in(a, in, 12345, 0));
	SYS(eventfd_write(in, 1));
	GIVES(-ETIMEDOUT, wait_nothing(b, BRIEF));
	is_signalled(in);
	OK(shmbell_eventfd_in(a, in, 0, 1));
	OK(shmbell_eventfd_out(a, out, 1));
	leave(a);
	a = JOIN(1, 2);
	SYS(eventfd_write(in, 1));
	OK(shmbell_ring(b, 1, 1));
	CHECK_EQ(bells_rung(a), 1);
	GIVES(-ETIMEDOUT, wait_nothing(b, BRIEF));
	is_signalled(in);
	CHECK(!readable(out, 0));
	CHECK(!(SYS(fcntl(in, F_GETFL)) & O_NONBLOCK));
}

CASE(bad_bindings_are_refused, BOUND)
{
	struct shmbell_group *g = JOIN(0, 2);
	int fd = new_eventfd(), other = SYS(memfd_create("not an eventfd", 0));

	GIVES(-EBADF, shmbell_eventfd_out(g, 999, 1));
	GIVES(-EBADF, shmbell_eventfd_in(g, 999, 1, 1));
	GIVES(-EINVAL, shmbell_eventfd_out(g, other, 1));
	GIVES(-EINVAL, shmbell_eventfd_in(g, other, 1, 1));
	GIVES(-EINVAL, shmbell_eventfd_out(g, fd, 0));
	GIVES(-EINVAL, shmbell_eventfd_in(g, fd, 2, 1));
	GIVES(-EINVAL, shmbell_eventfd_in(g, fd, SHMBELL_ANY_RANK, 1));
	GIVES(-ENOENT, shmbell_eventfd_in(g, fd, 1, 0));
	OK(shmbell_eventfd_in(g, fd, 1, 1));
	GIVES(-EBUSY, shmbell_eventfd_in(g, fd, 1, 2));
	for (int bound = 1; bound < 64; bound++)
		OK(shmbell_eventfd_in(g, new_eventfd(), 1, 1));
	GIVES(-ENOSPC, shmbell_eventfd_in(g, new_eventfd(), 1, 1));
	OK(shmbell_eventfd_in(g, fd, 1, 0));
	OK(shmbell_eventfd_in(g, new_eventfd(), 1, 1));
}
