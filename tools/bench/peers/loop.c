// SPDX-License-Identifier: MIT
/* A loop's timers and hooks. */
#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <event2/event.h>

#include <shmbell/loop.h>

#include "../group.h"
#include "extra.h"

#define TIMERS 100000
#define HOUR_US 3600000000LL
#define IDLE_HOOKS 1000
#define LATENESS_PERIOD_NS NS_PER_MS
#define DRIFT_PERIOD_NS (NS_PER_MS / 10)
#define DRIFT_PERIODS 10000
#define WINDOW 1000 /* lateness is the median of the calls in this many last periods */

static struct shmbell_loop *loop;

static void never_called(void *context, uint64_t missed)
{
	(void)context;
	(void)missed;
	member_fail("a timer expired an hour early");
}

static struct {
	int64_t period_us;
	union {
		shmbell_timer timer;
		struct event *event;
	};
} timers[TIMERS];

/* Between one hour and two, in no order, and the same for both subjects. */
static void choose_periods(void)
{
	unsigned short seed[3] = { 1, 2, 3 };

	for (int i = 0; i < TIMERS; i++)
		timers[i].period_us = HOUR_US + (int64_t)(erand48(seed) * HOUR_US);
}

static void cycle_timers(void *context, uint64_t count)
{
	while (count--) {
		for (int i = 0; i < TIMERS; i++)
			group_check(shmbell_timer_start(context, timers[i].timer,
							timers[i].period_us * 1000, 0));
		for (int i = 0; i < TIMERS; i++)
			group_check(shmbell_timer_stop(context, timers[i].timer));
	}
}

double loop_timers(const struct member *member)
{
	choose_periods();
	group_check(shmbell_loop_create(&loop));
	for (int i = 0; i < TIMERS; i++)
		group_check(shmbell_timer_create(loop, never_called, NULL, &timers[i].timer));
	return timing_run(cycle_timers, loop, member->job->time_ns);
}

static void cycle_events(void *context, uint64_t count)
{
	int failed = 0;

	(void)context;
	while (count--) {
		for (int i = 0; i < TIMERS; i++) {
			struct timeval period = { timers[i].period_us / 1000000,
						  timers[i].period_us % 1000000 };

			failed |= event_add(timers[i].event, &period);
		}
		for (int i = 0; i < TIMERS; i++)
			failed |= event_del(timers[i].event);
	}
	if (failed)
		member_fail("libevent could not start or stop a timer");
}

double loop_libevent(const struct member *member)
{
	struct event_base *base = event_base_new();

	choose_periods();
	for (int i = 0; i < TIMERS; i++) {
		timers[i].event = base ? evtimer_new(base, NULL, NULL) : NULL;
		if (!timers[i].event)
			member_fail("libevent could not make a timer");
	}
	return timing_run(cycle_events, NULL, member->job->time_ns);
}

/* A periodic timer's calls, against the times that its start fixed. */
struct ticks {
	int64_t start_ns, period_ns, periods, wanted;
	int count;
	int64_t late_ns[WINDOW];
};

static void note_ticks(struct ticks *ticks, uint64_t periods)
{
	int64_t now = timing_clock(CLOCK_MONOTONIC);

	/* The first of the periods is the one that this call was due for. */
	if (ticks->periods + (int64_t)periods > ticks->wanted - WINDOW &&
	    ticks->periods < ticks->wanted)
		ticks->late_ns[ticks->count++] =
			now - ticks->start_ns - (ticks->periods + 1) * ticks->period_ns;
	ticks->periods += (int64_t)periods;
}

static int by_value(const void *a, const void *b)
{
	return (*(const int64_t *)a > *(const int64_t *)b) -
	       (*(const int64_t *)a < *(const int64_t *)b);
}

static double median_lateness(struct ticks *ticks)
{
	int middle = ticks->count / 2;

	qsort(ticks->late_ns, ticks->count, sizeof(ticks->late_ns[0]), by_value);
	if (ticks->late_ns[0] < 0)
		member_fail("a timer expired early");
	return (double)ticks->late_ns[middle];
}

static void tick(void *context, uint64_t missed)
{
	struct ticks *ticks = context;

	note_ticks(ticks, missed + 1);
	if (ticks->periods >= ticks->wanted)
		group_check(shmbell_loop_stop(loop));
}

static double run_timer(int64_t period_ns, int64_t periods)
{
	struct ticks ticks = { .period_ns = period_ns, .wanted = periods };
	shmbell_timer timer;

	group_check(shmbell_loop_create(&loop));
	group_check(shmbell_timer_create(loop, tick, &ticks, &timer));
	ticks.start_ns = timing_clock(CLOCK_MONOTONIC);
	group_check(shmbell_timer_start(loop, timer, period_ns, SHMBELL_TIMER_PERIODIC));
	group_check(shmbell_loop_run(loop, SHMBELL_FOREVER));
	group_check(shmbell_loop_destroy(loop));
	return median_lateness(&ticks);
}

double loop_lateness(const struct member *member)
{
	return run_timer(LATENESS_PERIOD_NS, member->job->time_ns / LATENESS_PERIOD_NS);
}

double loop_timerfd(const struct member *member)
{
	struct ticks ticks = { .period_ns = LATENESS_PERIOD_NS,
			       .wanted = member->job->time_ns / LATENESS_PERIOD_NS };
	struct itimerspec when = { .it_interval.tv_nsec = LATENESS_PERIOD_NS };
	int fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
	uint64_t periods;

	ticks.start_ns = timing_clock(CLOCK_MONOTONIC);
	when.it_value.tv_sec = (ticks.start_ns + ticks.period_ns) / NS_PER_S;
	when.it_value.tv_nsec = (ticks.start_ns + ticks.period_ns) % NS_PER_S;
	if (fd < 0 || timerfd_settime(fd, TFD_TIMER_ABSTIME, &when, NULL))
		member_fail("cannot start a timerfd: %m");
	do {
		if (read(fd, &periods, sizeof(periods)) < 0)
			member_fail("cannot read a timerfd: %m");
		note_ticks(&ticks, periods);
	} while (ticks.periods < ticks.wanted);
	close(fd);
	return median_lateness(&ticks);
}

double loop_drift(const struct member *member)
{
	(void)member;
	return run_timer(DRIFT_PERIOD_NS, DRIFT_PERIODS);
}

double loop_first_periods(const struct member *member)
{
	(void)member;
	return run_timer(DRIFT_PERIOD_NS, WINDOW);
}

static int make_progress(void *context)
{
	(void)context;
	return 1;
}

static void passes(void *context, uint64_t count)
{
	while (count--)
		if (shmbell_loop_progress(context) != 1)
			member_fail("a pass did not run exactly one hook");
}

/* The last hook stays active. The others have been. */
static double pass_among(const struct member *member, int inactive)
{
	shmbell_hook hooks[IDLE_HOOKS + 1];

	group_check(shmbell_loop_create(&loop));
	for (int i = 0; i <= inactive; i++) {
		group_check(shmbell_hook_create(loop, make_progress, NULL, &hooks[i]));
		group_check(shmbell_hook_activate(loop, hooks[i]));
	}
	if (shmbell_loop_progress(loop) != inactive + 1)
		member_fail("a pass did not run every hook");
	for (int i = 0; i < inactive; i++)
		group_check(shmbell_hook_deactivate(loop, hooks[i]));
	return timing_run(passes, loop, member->job->time_ns);
}

double loop_idle_hooks(const struct member *member)
{
	return pass_among(member, IDLE_HOOKS);
}

double loop_no_idle_hooks(const struct member *member)
{
	return pass_among(member, 0);
}
