// SPDX-License-Identifier: MIT
/* Busy polling, waits that signals end, and clearing an interrupt. */
#include <shmbell/atomic.h>
#include <shmbell/inspect.h>

#include "loans.h"
#include "requests.h"

static int probe_any(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_probe(g, SHMBELL_ANY_RANK, 0, 0, NULL, timeout);
}

static int claim_any(struct shmbell_group *g, int64_t timeout)
{
	struct shmbell_message *message;

	return shmbell_claim(g, SHMBELL_ANY_RANK, 0, 0, &message, NULL, timeout);
}

static struct shmbell_request *request;

/* The receive stays pending until the leave. */
static struct shmbell_request **posted(struct shmbell_group *g)
{
	OK(shmbell_irecv(g, 1, 0, 0, NULL, 0, &request));
	return &request;
}

static int wait_for_one(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_request_wait(g, posted(g), NULL, timeout);
}

static int wait_for_any(struct shmbell_group *g, int64_t timeout)
{
	struct shmbell_completion done;

	return shmbell_request_wait_any(g, posted(g), 1, &done, timeout);
}

static int wait_for_all(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_request_wait_all(g, posted(g), 1, NULL, timeout);
}

static int send_and_receive(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_sendrecv(g, 1, 0, NULL, 0, 1, 0, NULL, 0, NULL, timeout);
}

static int poll_for_a_message(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_poll(g, SHMBELL_READY_MESSAGE, 0, timeout);
}

static int borrow_too_much(struct shmbell_group *g, int64_t timeout)
{
	void *held;
	int result;

	OK(shmbell_borrow(g, SMALL, &held, 0));
	result = shmbell_borrow(g, ROOM, &(void *){ NULL }, timeout);
	OK(shmbell_release(g, held));
	return result;
}

static int wait_for_a_word(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_wait_until(g, 1, 0, SHMBELL_CMP_NE, 0, NULL, timeout);
}

static const struct waiting_call more_calls[] = {
	{ "probe", probe_any, MESSAGES, true },
	{ "claim", claim_any, MESSAGES, true },
	{ "request wait", wait_for_one, MESSAGES, true },
	{ "wait for any", wait_for_any, MESSAGES, false },
	{ "wait for all", wait_for_all, MESSAGES, true },
	{ "sendrecv", send_and_receive, MESSAGES, true },
	{ "poll", poll_for_a_message, MESSAGES, false },
	{ "take", take_any, LOANS, false },
	{ "borrow", borrow_too_much, LOANS, false },
	{ "wait until", wait_for_a_word, PUT_GET, true },
	{},
};

/* Run @check on a fresh rank 0 that has @flags, for each call that waits while rank 1 is silent. */
static void for_each_wait(uint32_t flags, void (*check)(struct shmbell_group *g, call_fn *call))
{
	const struct waiting_call *const tables[] = { waiting_calls, more_calls };
	size_t room = has(LOANS) ? ROOM : 0, memory = has(PUT_GET) ? 8 : 0;

	for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
		for (const struct waiting_call *each = tables[i]; each->name; each++) {
			struct shmbell_group *a, *b;

			if (!has(each->needs))
				continue;
			a = JOIN(0, 2, .flags = flags, .memory_bytes = memory, .loan_bytes = room);
			b = JOIN(1, 2, .memory_bytes = memory, .loan_bytes = room);
			check(a, each->call);
			leave(b);
			leave(a);
		}
	}
}

static void stays_awake(struct background *job)
{
	EVENTUALLY(job->tid);
	for (int look = 0; look < 10; look++) {
		nap(2 * MS);
		CHECK(!job->done);
	}
	/* It may sleep for a moment on a lock of the kernel's or the C library's. */
	EVENTUALLY(*thread_field(job->tid, "State") == 'R');
}

static void spins_until_its_end(struct shmbell_group *g, call_fn *call)
{
	static struct shmbell_region_info region;
	struct background job;
	int64_t began = now();

	GIVES(-ETIMEDOUT, call(g, BRIEF));
	CHECK_GE(now() - began, BRIEF);
	background(&job, call, g);
	stays_awake(&job);
	shmbell_interrupt(g);
	FINISHES(-ECANCELED, &job);
	if (has(NAMES)) {
		OK(shmbell_inspect(address, &region));
		CHECK_EQ(region.rank[0].sleeps, 0);
	}
}

CASE(a_busy_wait_never_sleeps_but_times_out_and_is_interrupted, 0)
{
	for_each_wait(SHMBELL_BUSY_POLL, spins_until_its_end);
}

CASE(busy_ranks_do_everything, 0)
{
	ON_ALL_RANKS(workout, 2, .flags = SHMBELL_BUSY_POLL);
	ON_ALL_RANKS(workout, 2, .flags = SHMBELL_BUSY_POLL | SHMBELL_ONE_THREAD);
}

CASE(a_busy_wait_notices_a_death, DEATHS)
{
	for (const struct waiting_call *each = waiting_calls; each->name; each++) {
		struct shmbell_group *g;
		struct background job;
		pid_t victim;

		if (!each->fails_on_death)
			continue;
		g = JOIN(0, 2, .flags = SHMBELL_BUSY_POLL);
		victim = SPAWN(idle, 1, 2);
		background(&job, each->call, g);
		stays_awake(&job);
		kill_rank(victim);
		FINISHES(-ECONNRESET, &job);
		leave(g);
	}
}

static _Atomic int signals_seen;

static void count_signal(int number)
{
	signals_seen++;
}

static void catch_signals(int flags)
{
	struct sigaction action = { .sa_handler = count_signal, .sa_flags = flags };

	SYS(sigaction(SIGUSR1, &action, NULL));
}

static void signal_job(struct background *job)
{
	int before = signals_seen;

	CHECK_EQ(pthread_kill(job->thread, SIGUSR1), 0);
	EVENTUALLY(signals_seen > before);
}

static void interrupt_by_signal(struct shmbell_group *g, call_fn *call)
{
	struct background job;

	block(&job, call, g);
	/* It may sleep before its wait, for a lock or until the background thread has started. */
	until_threads_rest();
	signal_job(&job);
	FINISHES(-EINTR, &job);
	CHECK(printable(job.error));
}

static call_fn *endless_call;

static int wait_forever(struct shmbell_group *g, int64_t timeout)
{
	return endless_call(g, SHMBELL_FOREVER);
}

static void one_signal_ends_one_wait(struct shmbell_group *g, call_fn *call)
{
	interrupt_by_signal(g, call);
	GIVES(-ETIMEDOUT, call(g, MS));
	endless_call = call;
	interrupt_by_signal(g, wait_forever);
}

CASE(a_handler_ends_an_interruptible_wait, 0)
{
	catch_signals(0);
	for_each_wait(SHMBELL_INTERRUPTIBLE, one_signal_ends_one_wait);
}

CASE(so_does_one_with_sa_restart, 0)
{
	catch_signals(SA_RESTART);
	for_each_wait(SHMBELL_INTERRUPTIBLE, one_signal_ends_one_wait);
	for_each_wait(SHMBELL_INTERRUPTIBLE | SHMBELL_ONE_THREAD, one_signal_ends_one_wait);
}

/* Nothing shows when a busy call has begun, so the first signals may come before it. */
static void signals_end_the_spin(struct shmbell_group *g, call_fn *call)
{
	struct background job;

	endless_call = call;
	background(&job, wait_forever, g);
	stays_awake(&job);
	EVENTUALLY(job.done || pthread_kill(job.thread, SIGUSR1));
	FINISHES(-EINTR, &job);
}

CASE(a_handler_ends_a_busy_wait_too, 0)
{
	catch_signals(SA_RESTART);
	for_each_wait(SHMBELL_INTERRUPTIBLE | SHMBELL_BUSY_POLL, signals_end_the_spin);
}

static void signals_end_nothing(struct shmbell_group *g, call_fn *call)
{
	struct background job;

	background(&job, call, g);
	for (int i = 0; i < 5; i++) {
		nap(2 * MS);
		signal_job(&job);
	}
	shmbell_interrupt(g);
	FINISHES(-ECANCELED, &job);
}

CASE(without_the_flag_a_handler_ends_no_wait, 0)
{
	catch_signals(0);
	for_each_wait(0, signals_end_nothing);
	for_each_wait(SHMBELL_BUSY_POLL, signals_end_nothing);
}

CASE(a_handler_ends_only_the_wait_of_its_own_thread, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2, .flags = SHMBELL_INTERRUPTIBLE), *b = JOIN(1, 2);
	struct background jobs[2];

	catch_signals(0);
	for (int hit = 0; hit < 2; hit++) {
		block(&jobs[0], probe_any, a);
		block(&jobs[1], probe_any, a);
		until_threads_rest();
		signal_job(&jobs[hit]);
		FINISHES(-EINTR, &jobs[hit]);
		OK(put(b, 0, 1, 8));
		FINISHES(0, &jobs[!hit]);
		OK(take(a, 1, 1, 8));
	}
}

static void wait_for_a_message(struct shmbell_group *g)
{
	OK(take(g, 0, 1, 8));
}

CASE(a_signal_without_a_handler_ends_no_wait, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t peer = SPAWN(wait_for_a_message, 1, 2, .flags = SHMBELL_INTERRUPTIBLE);

	until_asleep(peer);
	SYS(kill(peer, SIGWINCH));
	stop_rank(peer);
	continue_rank(peer);
	until_asleep(peer);
	OK(put(g, 1, 1, 8));
	reap(peer);
}

static int take_large(struct shmbell_group *g, int64_t timeout)
{
	return take(g, 1, 1, LARGE);
}

static int put_large(struct shmbell_group *g, int64_t timeout)
{
	return put(g, 1, 2, LARGE);
}

static struct transfer awaited;

static int wait_for_awaited(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_request_wait(g, &awaited.request, NULL, timeout);
}

CASE(a_signal_loses_no_message_and_sends_none, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2, SMALL_STORE, .flags = SHMBELL_INTERRUPTIBLE);
	struct shmbell_group *b = JOIN(1, 2, SMALL_STORE, STEPWISE);
	struct transfer out = start_send(b, 0, 1, LARGE);

	catch_signals(0);
	interrupt_by_signal(a, take_large);
	progress(b);
	interrupt_by_signal(a, take_large);
	awaited = post(a, 1, 1, LARGE);
	interrupt_by_signal(a, wait_for_awaited);
	RECEIVES(&awaited, b, 1, 1, LARGE);
	OK(collect(&out, a));

	interrupt_by_signal(a, put_large);
	OK(put(a, 1, 3, 8));
	exchange(a, b);
	OK(take_next(b, 0, 3, 8));
}

static char gathered[2];

static int gather_letters(struct shmbell_group *g, int64_t timeout)
{
	char all[2];

	return shmbell_allgather(g, &"ab"[shmbell_rank(g)], 1, shmbell_rank(g) ? all : gathered,
				 timeout);
}

CASE(a_collective_that_a_signal_ended_stays_entered, COLLECTIVES)
{
	struct shmbell_group *a = JOIN(0, 2, .flags = SHMBELL_INTERRUPTIBLE), *b = JOIN(1, 2);
	call_fn *const calls[] = { shmbell_barrier, gather_letters };
	struct background job;

	catch_signals(0);
	for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
		interrupt_by_signal(a, calls[i]);
		interrupt_by_signal(a, calls[i]);
		background(&job, calls[i], b);
		OK(calls[i](a, PATIENCE));
		FINISHES(0, &job);
	}
	CHECK(!memcmp(gathered, "ab", 2));
	GIVES(-ETIMEDOUT, shmbell_barrier(b, BRIEF));
}

static void waits_again_once_cleared(struct shmbell_group *g, call_fn *call)
{
	struct background job;

	GIVES(0, shmbell_clear_interrupt(g));
	shmbell_interrupt(g);
	shmbell_interrupt(g);
	GIVES(-ECANCELED, call(g, PATIENCE));
	GIVES(1, shmbell_clear_interrupt(g));
	GIVES(0, shmbell_clear_interrupt(g));
	GIVES(-ETIMEDOUT, call(g, MS));

	/* The waiter has no time to see the interrupt before it is cleared. */
	block(&job, call, g);
	shmbell_interrupt(g);
	GIVES(1, shmbell_clear_interrupt(g));
	FINISHES(-ECANCELED, &job);
	GIVES(-ETIMEDOUT, call(g, MS));
}

CASE(clearing_an_interrupt_lets_only_later_calls_wait, 0)
{
	GIVES(-EINVAL, shmbell_clear_interrupt(NULL));
	for_each_wait(0, waits_again_once_cleared);
}

CASE(each_interrupt_after_a_clearing_is_an_event, POLL | COLLECTIVES)
{
	struct shmbell_group *g = JOIN(0, 1);

	for (int round = 0; round < 3; round++) {
		settle(g);
		CHECK(!readable(shmbell_fd(g), BRIEF));
		shmbell_interrupt(g);
		CHECK(readable(shmbell_fd(g), PATIENCE));
		GIVES(-EBUSY, shmbell_arm(g));
		GIVES(1, shmbell_clear_interrupt(g));
	}
	workout(g);
}
