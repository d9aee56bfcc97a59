// SPDX-License-Identifier: MIT
/* Threads, signals and interrupts. */
#include "suite.h"

static int put_large(struct shmbell_group *g, int64_t timeout)
{
	return put_within(g, 1, 1, LARGE, timeout);
}

static int put_small(struct shmbell_group *g, int64_t timeout)
{
	return put_within(g, 1, 2, 8, timeout);
}

static int take_first(struct shmbell_group *g, int64_t timeout)
{
	return take(g, 1, 1, 8);
}

static int take_second(struct shmbell_group *g, int64_t timeout)
{
	return take(g, 1, 2, 16);
}

CASE(blocked_calls_hold_up_no_other_thread, MESSAGES | COLLECTIVES)
{
	struct shmbell_group *a = JOIN(0, 3), *b = JOIN(1, 3), *c = JOIN(2, 3);
	call_fn *const calls[] = { put_large, take_first, shmbell_barrier };
	struct background jobs[ARRAY_SIZE(calls)];

	for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
		block(&jobs[i], calls[i], a);
	OK(put(a, 2, 3, 8));
	OK(take(c, 0, 3, 8));
	OK(put(c, 0, 4, LARGE));
	OK(take(a, 2, 4, LARGE));
	OK(put(b, 0, 5, 8));
	OK(take(a, 1, 5, 8));
	if (has(BELLS)) {
		OK(shmbell_ring(c, 0, 1));
		CHECK_EQ(bells_rung(a), 1);
	}
	shmbell_interrupt(a);
	for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
		FINISHES(-ECANCELED, &jobs[i]);
}

CASE(a_send_waits_for_its_turn_no_longer_than_its_timeout, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct background large, small;
	int sent;

	block(&large, put_large, a);
	sent = fill_queue(a, 1, 8);
	GIVES(-ETIMEDOUT, put_small(a, BRIEF));
	block(&small, put_small, a);
	OK(take_next(b, 0, 1, LARGE));
	FINISHES(0, &large);
	for (int tag = 0; tag < sent; tag++)
		OK(take_next(b, 0, tag, 8));
	FINISHES(0, &small);
	OK(take_next(b, 0, 2, 8));
	GIVES(-EAGAIN, recv_nothing(b, 0, 0));
}

CASE(a_short_send_does_not_overtake_a_blocked_one, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct background large;

	block(&large, put_large, a);
	GIVES(-EAGAIN, put_small(a, 0));
	GIVES(-ETIMEDOUT, put_small(a, BRIEF));
	OK(take_next(b, 0, 1, LARGE));
	FINISHES(0, &large);
	OK(put_small(a, 0));
	OK(take_next(b, 0, 2, 8));
}

CASE(each_receiving_thread_gets_its_own_tag, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct background jobs[2];

	for (int first = 0; first < 2; first++) {
		block(&jobs[0], take_first, a);
		block(&jobs[1], take_second, a);
		OK(put(b, 0, 1 + first, 8 << first));
		FINISHES(0, &jobs[first]);
		OK(put(b, 0, 1 + !first, 8 << !first));
		FINISHES(0, &jobs[!first]);
	}
}

static int take_from_oneself(struct shmbell_group *g, int64_t timeout)
{
	return take(g, 0, 1, LARGE);
}

CASE(one_thread_sends_to_another_past_the_store, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 1, .store_bytes = 4 * KIB);
	struct background job;

	block(&job, take_from_oneself, g);
	OK(put(g, 0, 1, LARGE));
	FINISHES(0, &job);
}

CASE(a_death_wakes_every_thread_that_needs_the_rank, ALL_CALLS | DEATHS)
{
	call_fn *const calls[] = { put_large,	put_large,    take_first,
				   take_second, wait_nothing, shmbell_barrier };
	struct background jobs[ARRAY_SIZE(calls)];
	struct shmbell_group *g = JOIN(0, 2);
	pid_t victim = SPAWN(idle, 1, 2);

	for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
		block(&jobs[i], calls[i], g);
	kill_rank(victim);
	for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
		FINISHES(-ECONNRESET, &jobs[i]);
}

static struct shmbell_group *_Atomic to_interrupt;
static _Atomic int signals_seen;

static void on_signal(int number)
{
	if (to_interrupt)
		shmbell_interrupt(to_interrupt);
	signals_seen++;
}

/* Without SA_RESTART. */
static void catch_signals(void)
{
	SYS(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = on_signal }, NULL));
}

static int wait_a_while(struct shmbell_group *g, int64_t timeout)
{
	return waiting_calls->call(g, 100 * MS);
}

CASE(signals_neither_shorten_nor_restart_a_timeout, 0)
{
	struct shmbell_group *g = JOIN(0, 2);
	struct background job;
	int64_t began = now();

	catch_signals();
	background(&job, wait_a_while, g);
	EVENTUALLY(job.done || pthread_kill(job.thread, SIGUSR1));
	FINISHES(-ETIMEDOUT, &job);
	CHECK_GE(job.returned_at - began, 100 * MS);
	CHECK_GE(signals_seen, 1);
}

CASE(a_signal_ends_no_wait_unless_its_handler_interrupts, 0)
{
	catch_signals();
	for (const struct waiting_call *each = waiting_calls; each->name; each++) {
		struct shmbell_group *a = JOIN(0, 2, .flags = SHMBELL_ONE_THREAD), *b = JOIN(1, 2);
		struct background job;

		to_interrupt = NULL;
		signals_seen = 0;
		block(&job, each->call, a);
		CHECK_EQ(pthread_kill(job.thread, SIGUSR1), 0);
		EVENTUALLY(signals_seen);
		until_asleep(job.tid);
		to_interrupt = a;
		CHECK_EQ(pthread_kill(job.thread, SIGUSR1), 0);
		FINISHES(-ECANCELED, &job);
		leave(a);
		leave(b);
	}
}

static void wait_for_a_bell(struct shmbell_group *g)
{
	CHECK_EQ(bells_rung(g), 1);
}

CASE(stopping_and_continuing_does_not_end_a_wait, BELLS)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t peer = SPAWN(wait_for_a_bell, 1, 2);

	until_asleep(peer);
	stop_rank(peer);
	continue_rank(peer);
	until_asleep(peer);
	OK(shmbell_ring(g, 1, 1));
	reap(peer);
}

CASE(after_an_interrupt_only_timeout_zero_works, ALL_CALLS)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);

	OK(put(b, 0, 1, 0));
	OK(shmbell_ring(b, 0, 1));
	let_news_arrive();
	errno = EDOM;
	shmbell_interrupt(a);
	CHECK_EQ(errno, EDOM);
	GIVES(-ECANCELED, recv_nothing(a, 1, 1));
	GIVES(-ECANCELED, wait_nothing(a, PATIENCE));
	GIVES(-ECANCELED, put(a, 1, 1, 8));
	GIVES(-ECANCELED, shmbell_barrier(a, PATIENCE));
	OK(recv_nothing(a, 1, 0));
	OK(wait_nothing(a, 0));
	GIVES(-EAGAIN, wait_nothing(a, 0));
	GIVES(-ECANCELED, wait_nothing(a, SHMBELL_FOREVER));
	OK(shmbell_ring(a, 1, 2));
	OK(put_within(a, 1, 2, 8, 0));
	GIVES(-EAGAIN, shmbell_barrier(a, 0));
	/* The other group of this process goes on. */
	CHECK_EQ(bells_rung(b), 2);
	OK(take_next(b, 0, 2, 8));
	OK(shmbell_barrier(b, PATIENCE));
	EVENTUALLY(!shmbell_barrier(a, 0));
}

CASE(an_interrupt_is_not_lost_on_the_way_to_sleep, BELLS)
{
	for (int round = 0; round < 40; round++) {
		struct shmbell_group *g = JOIN(0, 1);
		struct background job;
		int64_t until;

		background(&job, wait_nothing, g);
		while (!job.tid)
			sched_yield();
		for (until = now() + round * 5 * US; now() < until;)
			;
		shmbell_interrupt(g);
		FINISHES(-ECANCELED, &job);
		leave(g);
	}
}
