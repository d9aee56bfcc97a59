// SPDX-License-Identifier: MIT
/* Ringing, waiting and polling. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "raw.h"

PAIR_FIXTURE

/* A target that every command that takes one refuses because of @change. */
#define BAD_TARGET(name, error, change)                                    \
	TEST_F(pair, refuses_##name)                                       \
	{                                                                  \
		struct shmbell_ioc_wait arg = wait_arg(1, 0);              \
		struct shmbell_target to = target(1, 1);                   \
                                                                           \
		change;                                                    \
		arg.flags = SHMBELL_WAIT_RING;                             \
		arg.target = to;                                           \
		SAME(-(error), ring_target(self->fd[0], to));              \
		SAME(-(error), call(self->fd[0], SHMBELL_IOC_WAIT, &arg)); \
		SAME(-(error), bind_in(self->fd[0], eventfd(1, 0), to));   \
		SAME(0, self->status->rank[1].bells);                      \
	}

/* clang-format off */
BAD_TARGET(target_flag, EOPNOTSUPP, to.flags = 2)
BAD_TARGET(target_padding, EINVAL, to.pad = 1)
BAD_TARGET(no_rank, EINVAL, to.ranks[0] = 0)
BAD_TARGET(rank_past_the_last, EINVAL, to.ranks[0] |= 1 << RANKS)
BAD_TARGET(rank_in_a_later_word, EINVAL, to.ranks[3] = 1)
BAD_TARGET(generation_without_flag, EINVAL, to.generation = 1)
BAD_TARGET(generation_of_two, EINVAL, (to.flags = SHMBELL_TARGET_GENERATION, to.ranks[0] = 3))
BAD_TARGET(huge_generation, EINVAL, (to.flags = SHMBELL_TARGET_GENERATION, to.generation = 1 << 30))
/* clang-format on */

TEST_F(pair, wait_refuses_padding)
{
	struct shmbell_ioc_wait arg = wait_arg(1, 0);

	arg.pad = 1;
	SAME(-EINVAL, call(self->fd[0], SHMBELL_IOC_WAIT, &arg));
}

TEST_F(pair, wait_refuses_target_without_flag)
{
	struct shmbell_ioc_wait arg = wait_arg(1, 0);

	arg.target = target(1, 1);
	SAME(-EINVAL, call(self->fd[0], SHMBELL_IOC_WAIT, &arg));
}

TEST_F(pair, wait_that_cannot_report_takes_nothing)
{
	struct shmbell_ioc_wait *arg = map_scratch();

	*arg = wait_arg(1, 0);
	OK(mprotect(arg, sizeof(*arg), PROT_READ));
	OK(ring(self->fd[0], 1, 1));
	SAME(-EFAULT, call(self->fd[1], SHMBELL_IOC_WAIT, arg));
	SAME(1, take(self->fd[1], 1, 0));
}

TEST_F(pair, rings_merge_and_are_taken_by_mask)
{
	uint32_t events = self->status->rank[1].events;

	OK(ring(self->fd[0], 1, 0x80000001));
	OK(ring(self->fd[0], 1, 3));
	SAME(0x80000003, self->status->rank[1].bells);
	SAME(events + 2, self->status->rank[1].events);
	SAME(-ETIMEDOUT, take(self->fd[0], ~0U, 0));
	SAME(1, take(self->fd[1], 5, 0));
	SAME(-ETIMEDOUT, take(self->fd[1], 5, 0));
	SAME(0x80000002, take(self->fd[1], ~0U, 0));
}

TEST_F(pair, rings_wait_for_the_first_holder_only)
{
	int fd;

	OK(ring(self->fd[0], 2, 3));
	OK(fd = join(2));
	SAME(1, take(fd, 1, 0));
	OK(leave(fd));
	OK(ring(self->fd[0], 2, 4));
	SAME(-ETIMEDOUT, take(join(2), ~0U, 0));
}

TEST_F(pair, a_ring_to_one_generation_skips_the_others)
{
	struct shmbell_target to = target(1, 1);
	int fd;

	OK(leave(self->fd[1]));
	OK(fd = join(1));
	to.flags = SHMBELL_TARGET_GENERATION;
	to.generation = 1;
	OK(ring_target(self->fd[0], to));
	SAME(-ETIMEDOUT, take(fd, 1, 0));
	to.generation = 2;
	OK(ring_target(self->fd[0], to));
	SAME(1, take(fd, 1, 0));
}

TEST_F(pair, the_deadline_is_absolute)
{
	uint64_t deadline = now_ns() + 20 * MS;

	SAME(-ETIMEDOUT, take(self->fd[0], 1, deadline));
	SAME(true, now_ns() >= deadline);
	SAME(-ETIMEDOUT, take(self->fd[0], 1, 1));
}

/* Were the offset ignored, this would sleep for a day. */
TEST_F(pair, the_deadline_is_in_the_callers_time_namespace)
{
	pid_t outer, inner;

	IN_CHILD(outer)
	{
		OK(unshare(CLONE_NEWTIME));
		OK(write_text("/proc/self/timens_offsets", "monotonic 86400 0"));
		IN_CHILD(inner)
		{
			uint64_t deadline = now_ns() + 20 * MS;

			SAME(-ETIMEDOUT, take(self->fd[0], 1, deadline));
			SAME(true, now_ns() >= deadline);
			SAME(-ETIMEDOUT, take(self->fd[0], 1, 1));
		}
		SAME(0, reap(inner));
	}
	SAME(0, reap(outer));
}

TEST_F(pair, ring_and_wait_loses_no_round)
{
	volatile uint32_t *round = map_memory(self->fd[0], BYTES);
	struct shmbell_ioc_wait arg = wait_arg(1, FOREVER);
	pid_t pid;

	arg.flags = SHMBELL_WAIT_RING;
	IN_CHILD(pid)
	{
		arg.target = target(0, 1);
		SAME(1, take(self->fd[1], 1, FOREVER));
		for (uint32_t i = 1; i < 1000; i += 2) {
			SAME(i, (*round)++);
			OK(call(self->fd[1], SHMBELL_IOC_WAIT, &arg));
		}
	}
	arg.target = target(1, 1);
	for (uint32_t i = 0; i < 1000; i += 2) {
		SAME(i, (*round)++);
		OK(call(self->fd[0], SHMBELL_IOC_WAIT, &arg));
		SAME(1, arg.rung);
	}
	OK(ring(self->fd[0], 1, 1));
	SAME(0, reap(pid));
}

TEST_F(pair, ring_and_wait_rings_before_it_times_out)
{
	struct shmbell_ioc_wait arg = wait_arg(1, 0);

	arg.flags = SHMBELL_WAIT_RING;
	arg.target = target(1, 2);
	SAME(-ETIMEDOUT, call(self->fd[0], SHMBELL_IOC_WAIT, &arg));
	SAME(2, take(self->fd[1], ~0U, 0));
}

struct waiter {
	pthread_t thread;
	atomic_int tid;
	int fd, result;
	struct shmbell_ioc_wait arg;
};

static void *waiter_main(void *data)
{
	struct waiter *waiter = data;

	waiter->tid = gettid();
	waiter->result = call(waiter->fd, SHMBELL_IOC_WAIT, &waiter->arg);
	return NULL;
}

/* Return once the thread is asleep. */
static void waiter_start(struct waiter *waiter, int fd, struct shmbell_ioc_wait arg)
{
	*waiter = (struct waiter){ .fd = fd, .arg = arg };
	if (pthread_create(&waiter->thread, NULL, waiter_main, waiter))
		abort();
	UNTIL(waiter->tid && task_state(waiter->tid) == 'S');
}

static int waiter_result(struct waiter *waiter)
{
	pthread_join(waiter->thread, NULL);
	return waiter->result;
}

TEST_F(pair, an_event_wakes_every_thread)
{
	struct shmbell_ioc_wait arg = wait_arg(0, FOREVER);
	struct waiter waiters[4];

	arg.flags = SHMBELL_WAIT_EVENTS;
	arg.events = self->status->rank[1].events;
	for (int i = 0; i < 4; i++)
		waiter_start(&waiters[i], self->fd[1], arg);
	OK(ring(self->fd[1], 1, 0));
	for (int i = 0; i < 4; i++) {
		SAME(0, waiter_result(&waiters[i]));
		SAME(0, waiters[i].arg.rung);
		SAME(arg.events + 1, waiters[i].arg.events);
	}
	/* A stale count does not sleep. */
	SAME(0, call(self->fd[1], SHMBELL_IOC_WAIT, &arg));
}

TEST_F(pair, other_bells_and_events_do_not_end_a_wait)
{
	struct waiter waiter;

	/* The largest deadline that is not "never". */
	waiter_start(&waiter, self->fd[1], wait_arg(1, FOREVER - 1));
	OK(ring(self->fd[0], 1, 2));
	OK(join(2));
	SAME('S', task_state(waiter.tid));
	OK(ring(self->fd[0], 1, 1));
	SAME(0, waiter_result(&waiter));
	SAME(1, waiter.arg.rung);
}

TEST_F(pair, closing_wakes_the_ranks_own_waiters)
{
	struct waiter waiter;

	waiter_start(&waiter, self->fd[1], wait_arg(1, FOREVER));
	close(self->fd[1]);
	SAME(-ESHUTDOWN, waiter_result(&waiter));
}

static atomic_int signals;

static void count_signal(int number)
{
	signals += number == SIGUSR1;
}

static void interrupt(struct waiter *waiter, int flags)
{
	struct sigaction action = { .sa_handler = count_signal, .sa_flags = flags };

	sigaction(SIGUSR1, &action, NULL);
	pthread_kill(waiter->thread, SIGUSR1);
	UNTIL(signals);
}

TEST_F(pair, a_signal_interrupts_a_wait)
{
	struct waiter waiter;

	waiter_start(&waiter, self->fd[1], wait_arg(1, FOREVER));
	interrupt(&waiter, 0);
	SAME(-EINTR, waiter_result(&waiter));
}

TEST_F(pair, a_plain_wait_restarts)
{
	struct waiter waiter;

	waiter_start(&waiter, self->fd[1], wait_arg(1, FOREVER));
	interrupt(&waiter, SA_RESTART);
	OK(ring(self->fd[0], 1, 1));
	SAME(0, waiter_result(&waiter));
}

TEST_F(pair, a_wait_for_events_does_not_restart)
{
	struct shmbell_ioc_wait arg = wait_arg(0, FOREVER);
	struct waiter waiter;

	arg.flags = SHMBELL_WAIT_EVENTS;
	arg.events = self->status->rank[1].events;
	waiter_start(&waiter, self->fd[1], arg);
	interrupt(&waiter, SA_RESTART);
	SAME(-EINTR, waiter_result(&waiter));
}

TEST_F(pair, a_wait_that_rang_does_not_restart)
{
	struct shmbell_ioc_wait arg = wait_arg(1, FOREVER);
	uint32_t events = self->status->rank[0].events;
	struct waiter waiter;

	arg.flags = SHMBELL_WAIT_RING;
	arg.target = target(0, 1);
	waiter_start(&waiter, self->fd[1], arg);
	interrupt(&waiter, SA_RESTART);
	SAME(-EINTR, waiter_result(&waiter));
	SAME(events + 1, self->status->rank[0].events);
}

TEST_F(pair, poll_follows_bells_events_and_the_end)
{
	struct shmbell_ioc_wait clear = wait_arg(0, 0);
	int fd = self->fd[1];

	clear.flags = SHMBELL_WAIT_CLEAR;
	SAME(0, poll_in(fd, 0));
	OK(join(2));
	SAME(-ETIMEDOUT, take(fd, 0, 0));
	SAME(POLLIN, poll_in(fd, 0));
	SAME(-ETIMEDOUT, call(fd, SHMBELL_IOC_WAIT, &clear));
	SAME(self->status->rank[1].events, clear.events);
	SAME(0, poll_in(fd, 0));

	OK(ring(self->fd[0], 1, 1));
	SAME(-ETIMEDOUT, call(fd, SHMBELL_IOC_WAIT, &clear));
	SAME(POLLIN, poll_in(fd, 0));
	SAME(1, take(fd, 1, 0));
	SAME(0, poll_in(fd, 0));

	OK(leave(fd));
	SAME(POLLHUP, poll_in(fd, 0));
}

TEST_F(pair, a_ring_wakes_a_poller)
{
	pid_t pid;

	IN_CHILD(pid)
	SAME(POLLIN, poll_in(self->fd[1], -1));
	UNTIL(task_state(pid) == 'S');
	OK(ring(self->fd[0], 1, 0));
	SAME(0, reap(pid));
}

TEST_F(pair, the_end_wakes_a_poller)
{
	pid_t pid;

	IN_CHILD(pid)
	SAME(POLLHUP, poll_in(self->fd[1], -1));
	UNTIL(task_state(pid) == 'S');
	OK(leave(self->fd[1]));
	SAME(0, reap(pid));
}

TEST_HARNESS_MAIN
