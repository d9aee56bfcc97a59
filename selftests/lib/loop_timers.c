// SPDX-License-Identifier: MIT
/* A loop's timers. Each bound on time is one that no load on the machine can break. */
#include "loops.h"

#define MANY 2000

static struct shmbell_loop *loop;

CASE(a_one_shot_expires_once_and_never_early, 0)
{
	_Atomic int calls = 0;
	shmbell_timer timer;

	loop = new_loop();
	timer = new_timer(loop, count_timer, &calls);
	CHECK(!due(loop, BRIEF));
	for (int i = 1; i <= 3; i++) {
		int64_t began = now();

		OK(shmbell_timer_start(loop, timer, 5 * MS, 0));
		CHECK(due(loop, PATIENCE));
		CHECK_GE(now() - began, 5 * MS);
		GIVES(1, shmbell_loop_progress(loop));
		CHECK(!due(loop, BRIEF));
		CHECK_EQ(calls, i);
	}
	OK(shmbell_loop_destroy(loop));
}

CASE(a_restart_replaces_the_deadline_and_the_kind, 0)
{
	_Atomic int calls = 0;
	shmbell_timer timer;

	loop = new_loop();
	timer = new_timer(loop, count_timer, &calls);
	OK(shmbell_timer_start(loop, timer, SHMBELL_FOREVER, PERIODIC));
	OK(shmbell_timer_start(loop, timer, MS, PERIODIC));
	RUN_UNTIL(loop, calls == 3);
	CHECK(due(loop, PATIENCE));
	OK(shmbell_timer_start(loop, timer, HOUR, PERIODIC));
	CHECK(!due(loop, BRIEF));
	OK(shmbell_timer_start(loop, timer, 1, 0));
	RUN_UNTIL(loop, calls == 4);
	CHECK(!due(loop, BRIEF));
	OK(shmbell_loop_destroy(loop));
}

CASE(a_timer_that_is_stopped_wakes_nobody, 0)
{
	_Atomic int calls = 0;
	shmbell_timer timer;

	loop = new_loop();
	OK(shmbell_timer_start(loop, new_timer(loop, count_timer, &calls), HOUR, 0));
	timer = new_timer(loop, count_timer, &calls);
	OK(shmbell_timer_stop(loop, timer));
	OK(shmbell_timer_start(loop, timer, MS, PERIODIC));
	CHECK(due(loop, PATIENCE));
	OK(shmbell_timer_stop(loop, timer));
	CHECK(!due(loop, BRIEF));
	OK(shmbell_timer_start(loop, timer, MS, PERIODIC));
	OK(shmbell_timer_destroy(loop, timer));
	CHECK(!due(loop, BRIEF));
	OK(shmbell_loop_progress(loop));
	CHECK_EQ(calls, 0);
	OK(shmbell_loop_destroy(loop));
}

CASE(the_thread_rests_among_many_started_timers, 0)
{
	_Atomic int calls = 0;

	loop = new_loop();
	OK(shmbell_loop_start(loop));
	for (int i = 0; i < MANY; i++)
		OK(shmbell_timer_start(loop, new_timer(loop, count_timer, &calls), HOUR - i * MS,
				       PERIODIC));
	EVENTUALLY(rests(100 * MS));
	CHECK_EQ(calls, 0);
	OK(shmbell_loop_destroy(loop));
}

static int64_t periods;

static void add_periods(void *unused, uint64_t missed)
{
	periods += 1 + (int64_t)missed;
}

/* After each call, the periods told must be those that have passed since the start. */
static void follow(int64_t period, int calls, int64_t pause)
{
	int64_t earliest, latest;

	loop = new_loop();
	earliest = now();
	OK(shmbell_timer_start(loop, new_timer(loop, add_periods, NULL), period, PERIODIC));
	latest = now();
	while (calls--) {
		int64_t before;

		if (pause)
			nap(pause);
		CHECK(due(loop, PATIENCE));
		before = now();
		GIVES(1, shmbell_loop_progress(loop));
		CHECK_GE(periods, (before - latest) / period);
		CHECK_LE(periods, (now() - earliest) / period);
	}
	OK(shmbell_loop_destroy(loop));
}

CASE(short_periods_neither_drift_nor_round_up, 0)
{
	follow(130 * US, 1000, 0);
}

CASE(missed_periods_come_as_a_number_and_not_as_a_burst, 0)
{
	follow(MS, 5, 10 * MS + 500 * US);
	CHECK_GE(periods, 52);
}

struct entry {
	shmbell_timer timer, victim;
	int64_t earliest, latest; /* bounds on its deadline */
	bool started;
};

static int64_t passed;
static int waiting;

static void expire_in_order(void *context, uint64_t missed)
{
	struct entry *entry = context;

	CHECK(entry->started);
	CHECK_EQ(missed, 0);
	CHECK_GE(now(), entry->earliest);
	CHECK_GE(entry->latest, passed);
	passed = entry->earliest > passed ? entry->earliest : passed;
	entry->started = false;
	waiting--;
}

CASE(many_expire_in_the_order_of_their_deadlines, 0)
{
	static struct entry entries[MANY];
	uint64_t seed = test_seed();

	loop = new_loop();
	for (int i = 0; i < MANY; i++)
		entries[i].timer = new_timer(loop, expire_in_order, &entries[i]);
	for (int i = 0; i < 4 * MANY; i++) {
		struct entry *entry = &entries[random_below(&seed, MANY)];
		int64_t period = 1 + random_below(&seed, 50 * MS);

		waiting -= entry->started;
		entry->started = random_below(&seed, 3);
		waiting += entry->started;
		entry->earliest = now() + period;
		OK(entry->started ? shmbell_timer_start(loop, entry->timer, period, 0) :
				    shmbell_timer_stop(loop, entry->timer));
		entry->latest = now() + period;
	}
	RUN_UNTIL(loop, !waiting);
	CHECK(!due(loop, 0));
	OK(shmbell_loop_destroy(loop));
}

CASE(a_burst_of_ever_earlier_deadlines_loses_none, 0)
{
	_Atomic int calls = 0;
	shmbell_timer timer;

	loop = new_loop();
	timer = new_timer(loop, count_timer, &calls);
	for (int i = 0; i < MANY; i++)
		OK(shmbell_timer_start(loop, timer, HOUR - i * SECOND, 0));
	OK(shmbell_timer_start(loop, timer, MS, 0));
	RUN_UNTIL(loop, calls);
	CHECK(!due(loop, 0));
	OK(shmbell_loop_destroy(loop));
}

static void stop_victim(void *context, uint64_t missed)
{
	OK(shmbell_timer_stop(loop, ((struct entry *)context)->victim));
}

static void destroy_victim(void *context, uint64_t missed)
{
	OK(shmbell_timer_destroy(loop, ((struct entry *)context)->victim));
}

CASE(a_due_timer_that_a_callback_stops_or_destroys_does_not_run, 0)
{
	shmbell_timer_fn *const callbacks[] = { stop_victim, destroy_victim };
	_Atomic int calls = 0;

	loop = new_loop();
	for (int i = 0; i < 4; i++) {
		struct entry entry = { .timer = new_timer(loop, callbacks[i % 2], &entry) };
		bool itself = i / 2;

		entry.victim = itself ? entry.timer : new_timer(loop, count_timer, &calls);
		OK(shmbell_timer_start(loop, entry.timer, 1, 0));
		OK(shmbell_timer_start(loop, entry.victim, US, PERIODIC));
		nap(2 * MS);
		CHECK(due(loop, PATIENCE));
		GIVES(1, shmbell_loop_progress(loop));
		CHECK(!due(loop, 2 * MS));
	}
	CHECK_EQ(calls, 0);
	OK(shmbell_loop_destroy(loop));
}

static void stay_and_restart(void *context, uint64_t missed)
{
	struct slow *slow = context;

	stay(slow);
	shmbell_timer_start(slow->loop, slow->handle, 1, PERIODIC);
}

static void end_while_running(int (*end)(struct shmbell_loop *, shmbell_timer))
{
	struct slow slow = { .loop = new_loop() };
	int entered;

	slow.handle = new_timer(slow.loop, stay_and_restart, &slow);
	OK(shmbell_timer_start(slow.loop, slow.handle, 1, PERIODIC));
	catch_staying(&slow);
	OK(end(slow.loop, slow.handle));
	entered = slow.entered;
	CHECK_EQ(slow.returned, entered);
	nap(BRIEF);
	CHECK_EQ(slow.entered, entered);
	OK(shmbell_loop_destroy(slow.loop));
}

CASE(stop_waits_for_the_callback_and_undoes_its_restart, 0)
{
	end_while_running(shmbell_timer_stop);
}

CASE(destroy_waits_for_the_callback, 0)
{
	end_while_running(shmbell_timer_destroy);
}

static void wait_for_step_2(void *unused, uint64_t missed)
{
	reach(1);
	await(2);
}

CASE(a_callback_holds_no_lock, 0)
{
	_Atomic int calls = 0;
	shmbell_timer other;

	loop = new_loop();
	OK(shmbell_timer_start(loop, new_timer(loop, wait_for_step_2, NULL), 1, 0));
	OK(shmbell_loop_start(loop));
	await(1);
	other = new_timer(loop, count_timer, &calls);
	OK(shmbell_timer_start(loop, other, 1, 0));
	OK(shmbell_timer_destroy(loop, other));
	OK(shmbell_timer_start(loop, new_timer(loop, count_timer, &calls), 1, 0));
	reach(2);
	counter_await(&calls, 1);
	OK(shmbell_loop_destroy(loop));
	CHECK_EQ(calls, 1);
}

static void restart(void *timer, uint64_t missed)
{
	OK(shmbell_timer_start(loop, *(shmbell_timer *)timer, 1, 0));
}

CASE(a_timer_that_is_always_due_runs_once_in_a_pass, 0)
{
	shmbell_timer timer;

	loop = new_loop();
	timer = new_timer(loop, restart, &timer);
	restart(&timer, 0);
	for (int i = 0; i < 5; i++) {
		CHECK(due(loop, PATIENCE));
		GIVES(1, shmbell_loop_progress(loop));
	}
	OK(shmbell_loop_destroy(loop));
}

static void *churn(void *unused)
{
	for (int i = 0; i < MANY; i++) {
		_Atomic int *calls = calloc(1, sizeof(*calls));
		shmbell_timer timer = new_timer(loop, count_timer, calls);

		OK(shmbell_timer_start(loop, timer, US, PERIODIC));
		if (!(i % 200))
			counter_await(calls, 1);
		/* Both would fail now and then if the two threads were given the same handle. */
		OK(shmbell_timer_destroy(loop, timer));
		GIVES(-ENOENT, shmbell_timer_destroy(loop, timer));
		free(calls);
	}
	return NULL;
}

CASE(threads_create_and_destroy_timers_while_they_run, 0)
{
	pthread_t other;

	loop = new_loop();
	OK(shmbell_loop_start(loop));
	CHECK(!pthread_create(&other, NULL, churn, NULL));
	churn(NULL);
	pthread_join(other, NULL);
	OK(shmbell_loop_destroy(loop));
}

CASE(a_stale_handle_never_comes_to_mean_a_live_timer, 0)
{
	_Atomic int calls = 0;
	shmbell_timer stale, live;

	loop = new_loop();
	stale = live = new_timer(loop, count_timer, &calls);
	for (int i = 0; i < 70000; i++) {
		CHECK(!shmbell_timer_destroy(loop, live));
		live = new_timer(loop, count_timer, &calls);
		CHECK_NE(live, stale);
	}
	OK(shmbell_timer_start(loop, live, 1, 0));
	GIVES(-ENOENT, shmbell_timer_start(loop, stale, HOUR, 0));
	GIVES(-ENOENT, shmbell_timer_stop(loop, stale));
	GIVES(-ENOENT, shmbell_timer_destroy(loop, stale));
	SAYS("no such timer");
	RUN_UNTIL(loop, calls);
	OK(shmbell_loop_destroy(loop));
}

CASE(a_bad_period_or_flag_is_refused_and_changes_nothing, 0)
{
	_Atomic int calls = 0;
	shmbell_timer timer;

	loop = new_loop();
	timer = new_timer(loop, count_timer, &calls);
	OK(shmbell_timer_start(loop, timer, MS, 0));
	GIVES(-EINVAL, shmbell_timer_start(loop, timer, 0, PERIODIC));
	SAYS("period is 0 ns");
	GIVES(-EINVAL, shmbell_timer_start(loop, timer, 0, 0));
	GIVES(-EINVAL, shmbell_timer_start(loop, timer, -1, 0));
	GIVES(-EOPNOTSUPP, shmbell_timer_start(loop, timer, HOUR, 2));
	RUN_UNTIL(loop, calls);
	OK(shmbell_loop_destroy(loop));
}
