// SPDX-License-Identifier: MIT
/* Eventfds in both directions. */
#include <linux/aio_abi.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>

#include "raw.h"

PAIR_FIXTURE

static int new_eventfd(void)
{
	return eventfd(0, EFD_NONBLOCK);
}

static int64_t drain(int fd)
{
	eventfd_t count;

	return eventfd_read(fd, &count) ? 0 : (int64_t)count;
}

TEST_F(pair, out_refuses_no_bells)
{
	SAME(-EINVAL, bind_out(self->fd[0], new_eventfd(), 0));
}

TEST_F(pair, refuses_a_closed_descriptor)
{
	SAME(-EBADF, bind_out(self->fd[0], -2, 1));
	SAME(-EBADF, bind_in(self->fd[0], -1, target(1, 1)));
	SAME(-EBADF, unbind_in(self->fd[0], -1));
}

TEST_F(pair, refuses_another_kind_of_file)
{
	SAME(-EINVAL, bind_out(self->fd[0], device, 1));
	SAME(-EINVAL, bind_in(self->fd[0], device, target(1, 1)));
	SAME(-EINVAL, unbind_in(self->fd[0], device));
}

TEST_F(pair, in_refuses_padding)
{
	struct shmbell_ioc_eventfd_in arg = { sizeof(arg), 0, new_eventfd(), 1, target(1, 1) };

	SAME(-EINVAL, call(self->fd[0], SHMBELL_IOC_EVENTFD_IN, &arg));
}

TEST_F(pair, unbind_refuses_a_target)
{
	struct shmbell_ioc_eventfd_in arg = { sizeof(arg), 0, new_eventfd(), 0, target(1, 1) };

	OK(call(self->fd[0], SHMBELL_IOC_EVENTFD_IN, &arg));
	arg.flags = SHMBELL_EVENTFD_UNBIND;
	SAME(-EINVAL, call(self->fd[0], SHMBELL_IOC_EVENTFD_IN, &arg));
}

TEST_F(pair, unbind_refuses_what_another_rank_bound)
{
	int in = new_eventfd();

	OK(bind_in(self->fd[0], in, target(1, 1)));
	SAME(-ENOENT, unbind_in(self->fd[1], in));
}

TEST_F(pair, in_refuses_a_second_binding)
{
	int in = new_eventfd();

	OK(bind_in(self->fd[0], in, target(1, 1)));
	SAME(-EBUSY, bind_in(self->fd[0], dup(in), target(1, 2)));
}

TEST_F(pair, in_refuses_too_many)
{
	int in = -1;

	for (int i = 0; i < SHMBELL_MAX_EVENTFDS; i++) {
		in = new_eventfd();
		OK(bind_in(self->fd[0], in, target(1, 1)));
	}
	SAME(-ENOSPC, bind_in(self->fd[0], new_eventfd(), target(1, 1)));
	OK(unbind_in(self->fd[0], in));
	OK(bind_in(self->fd[0], new_eventfd(), target(1, 1)));
}

TEST_F(pair, bound_bells_signal_instead_of_pending)
{
	uint32_t events = self->status->rank[1].events;
	int out = new_eventfd();

	OK(bind_out(self->fd[1], out, 3));
	OK(ring(self->fd[0], 1, 3));
	SAME(1, drain(out));
	SAME(events, self->status->rank[1].events);
	SAME(0, poll_in(self->fd[1], 0));

	OK(ring(self->fd[0], 1, 5));
	SAME(1, drain(out));
	SAME(events + 1, self->status->rank[1].events);
	SAME(4, take(self->fd[1], ~0U, 0));
}

TEST_F(pair, pending_bells_signal_at_once)
{
	int out = new_eventfd();

	OK(ring(self->fd[0], 1, 3));
	OK(bind_out(self->fd[1], out, 1));
	SAME(1, drain(out));
	SAME(2, take(self->fd[1], ~0U, 0));
}

TEST_F(pair, bells_are_rebound_and_unbound_one_by_one)
{
	int first = new_eventfd(), second = new_eventfd();

	OK(bind_out(self->fd[1], first, 7));
	OK(bind_out(self->fd[1], second, 2));
	OK(bind_out(self->fd[1], -1, 4));
	OK(ring(self->fd[0], 1, 6));
	SAME(0, drain(first));
	SAME(1, drain(second));
	SAME(4, take(self->fd[1], ~0U, 0));
	OK(ring(self->fd[0], 1, 1));
	SAME(1, drain(first));
}

TEST_F(pair, an_eventfd_rings_until_unbound)
{
	int in = new_eventfd();

	OK(bind_in(self->fd[0], in, target(1, 6)));
	SAME(-ETIMEDOUT, take(self->fd[1], ~0U, 0));
	OK(eventfd_write(in, 5));
	SAME(6, take(self->fd[1], ~0U, 0));
	SAME(0, drain(in));
	OK(unbind_in(self->fd[0], in));
	OK(eventfd_write(in, 1));
	SAME(-ETIMEDOUT, take(self->fd[1], ~0U, 0));
	SAME(1, drain(in));
}

TEST_F(pair, an_earlier_count_rings_at_once)
{
	int in = eventfd(3, EFD_NONBLOCK);

	OK(bind_in(self->fd[0], in, target(1, 1)));
	SAME(1, take(self->fd[1], ~0U, 0));
	SAME(0, drain(in));
}

TEST_F(pair, two_ranks_share_an_eventfd)
{
	int in = new_eventfd();

	OK(bind_in(self->fd[0], in, target(1, 1)));
	OK(bind_in(self->fd[1], in, target(0, 2)));
	OK(eventfd_write(in, 1));
	SAME(1, take(self->fd[1], ~0U, 0));
	SAME(2, take(self->fd[0], ~0U, 0));
}

TEST_F(pair, an_eventfd_wakes_a_sleeper_and_a_poller)
{
	int in = new_eventfd();
	pid_t sleeper, poller;

	OK(bind_in(self->fd[0], in, target(1, 1)));
	IN_CHILD(sleeper)
	SAME(1, take(self->fd[1], 1, FOREVER));
	IN_CHILD(poller)
	SAME(POLLIN, poll_in(self->fd[1], -1));
	UNTIL(task_state(sleeper) == 'S' && task_state(poller) == 'S');
	OK(eventfd_write(in, 1));
	SAME(0, reap(sleeper));
	SAME(0, reap(poller));
}

TEST_F(pair, bindings_go_with_the_generation)
{
	int in = new_eventfd(), out = new_eventfd(), fd;

	OK(bind_in(self->fd[1], in, target(0, 1)));
	OK(bind_out(self->fd[1], out, 1));
	OK(leave(self->fd[1]));
	OK(fd = join(1));
	OK(eventfd_write(in, 1));
	OK(ring(self->fd[0], 1, 1));
	SAME(-ETIMEDOUT, take(self->fd[0], ~0U, 0));
	SAME(0, drain(out));
	SAME(1, take(fd, ~0U, 0));
}

TEST_F(pair, an_eventfd_reaches_an_eventfd)
{
	int in = new_eventfd(), out = new_eventfd();

	OK(bind_in(self->fd[0], in, target(1, 1)));
	OK(bind_out(self->fd[1], out, 1));
	for (int i = 0; i < 100; i++) {
		OK(eventfd_write(in, 1));
		SAME(POLLIN, poll_in(out, -1));
		SAME(1, drain(out));
	}
}

/* The ranks are closed while the cycle runs. */
TEST_F(pair, a_cycle_keeps_running_and_hangs_nothing)
{
	int loop = new_eventfd();

	OK(bind_out(self->fd[1], loop, 1));
	OK(bind_in(self->fd[0], loop, target(1, 3)));
	OK(ring(self->fd[0], 1, 1));
	for (int i = 0; i < 10; i++)
		SAME(2, take(self->fd[1], 2, FOREVER));
}

TEST_F(pair, a_semaphores_count_is_consumed)
{
	int in = eventfd(3, EFD_NONBLOCK | EFD_SEMAPHORE);

	for (int rank = 0; rank < 2; rank++) {
		OK(bind_in(self->fd[rank], in, target(rank, 1)));
		SAME(0, poll_in(in, 0));
		OK(eventfd_write(in, SHMBELL_MAX_EVENTFD_COUNT));
		SAME(0, poll_in(in, 0));
		OK(eventfd_write(in, 1));
		SAME(0, poll_in(in, 0));
		SAME(1, take(self->fd[rank], ~0U, 0));
	}
	OK(eventfd_write(in, SHMBELL_MAX_EVENTFD_COUNT + 1));
	SAME(1, drain(in));
	SAME(0, drain(in));
	/* Consuming this would take centuries. */
	OK(eventfd_write(in, 1ULL << 63));
	SAME(1, take(self->fd[0], ~0U, 0));
}

static int join_crowd(char name, uint32_t rank)
{
	struct shmbell_ioc_join arg = join_arg(rank);

	arg.name[0] = name;
	arg.shape.ranks = SHMBELL_MAX_RANKS;
	return join_with(&arg);
}

static struct shmbell_target everybody(uint32_t bells)
{
	struct shmbell_target to = { .bells = bells };

	memset(to.ranks, 0xff, sizeof(to.ranks));
	return to;
}

TEST(one_eventfd_rings_a_bounded_number_of_ranks_in_all_regions)
{
	int in = new_eventfd(), last = -1, other = join(0);

	for (int i = 0; i < SHMBELL_MAX_EVENTFD_RINGS / SHMBELL_MAX_RANKS; i++)
		OK(bind_in(last = join_crowd((char)('a' + i), 0), in, everybody(1)));
	SAME(-EMLINK, bind_in(other, in, target(0, 1)));
	OK(bind_in(other, new_eventfd(), target(0, 2)));
	OK(eventfd_write(in, 1));
	SAME(1, take(last, ~0U, 0));
	SAME(-ETIMEDOUT, take(other, ~0U, 0));

	OK(unbind_in(last, in));
	OK(bind_in(other, in, target(0, 1)));
	SAME(-EMLINK, bind_in(last, in, everybody(1)));
	OK(leave(other));
	OK(bind_in(last, in, everybody(1)));
}

/* Each turn rings bell 1 of every rank, which signals the eventfd again, and bell 2. Gives rank 0. */
static int start_cycle(int ranks)
{
	int loop = new_eventfd(), fd = -1;

	while (ranks--) {
		fd = join_crowd('c', ranks);
		if (bind_out(fd, loop, 1) || bind_in(fd, loop, target(ranks, 3)))
			return -1;
	}
	return eventfd_write(loop, 1) ?: fd;
}

/* A slow machine only makes fewer turns. */
TEST(a_cycle_through_many_ranks_rings_one_rank_a_millisecond)
{
	const int ranks = 64;
	uint64_t began = now_ns();
	int fd = start_cycle(ranks);
	const volatile struct shmbell_status_page *status = map_status(fd);
	uint32_t turns;

	/* The others' joins were events too. */
	UNTIL((turns = status->rank[0].events - (ranks - 1)) >= 8);
	/* The write made one, the first relay waited for none, and a jiffy may have been under way. */
	ASSERT_LE(turns, 3 + (now_ns() - began) / MS / ranks);
}

TEST(a_cycle_holds_up_no_other_users_relays_and_goes_with_its_process)
{
	volatile int *running = map_scratch();
	int fds[4], rank;
	pid_t pid;

	IN_CHILD(pid)
	{
		OK(rank = start_cycle(SHMBELL_MAX_RANKS));
		SAME(2, take(rank, 2, FOREVER));
		SAME(2, take(rank, 2, FOREVER));
		*running = 1;
		pause();
	}
	UNTIL(*running);

	/* Behind that user's turns, each of these rounds would take two minutes. */
	become(1000, 1000, 1000);
	OK(rank = join(0));
	for (int i = 0; i < 4; i++)
		fds[i] = new_eventfd();
	for (int i = 0; i < 3; i++) {
		OK(bind_in(rank, fds[i], target(0, 1U << i)));
		OK(bind_out(rank, fds[i + 1], 1U << i));
	}
	for (int round = 0; round < 5; round++) {
		OK(eventfd_write(fds[0], 1));
		SAME(POLLIN, poll_in(fds[3], -1));
		SAME(1, drain(fds[3]));
	}
	become(0, 0, 0);
	SAME(SIGKILL, kill_and_reap(pid));
	UNTIL(!info().used_regions);
}

/* An AIO poll signals its eventfd from within the rank's own wake-up. */
TEST_F(pair, a_poller_may_signal_an_eventfd_that_rings)
{
	int in = new_eventfd();
	struct iocb request = {
		.aio_lio_opcode = IOCB_CMD_POLL,
		.aio_fildes = self->fd[1],
		.aio_buf = POLLIN,
		.aio_flags = IOCB_FLAG_RESFD,
		.aio_resfd = in,
	};
	struct iocb *requests = &request;
	aio_context_t context = 0;

	OK(bind_in(self->fd[0], in, target(1, 2)));
	OK(syscall(SYS_io_setup, 1, &context));
	SAME(1, syscall(SYS_io_submit, context, 1, &requests));
	OK(ring(self->fd[0], 1, 1));
	SAME(2, take(self->fd[1], 2, FOREVER));
}

TEST_HARNESS_MAIN
