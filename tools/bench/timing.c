// SPDX-License-Identifier: MIT
/* Time a loop that several processes run together. */
#include <errno.h>
#include <sys/param.h>

#include "member.h"
#include "timing.h"

#define WARM_UP_SHARE 4 /* warm up for a quarter of the measured time */
#define BATCHES 4 /* several, so that a machine that slows down does not stretch the time much */
#define GROWTH 16 /* a batch is at most this many times the one that its size was judged from */

struct total {
	int64_t ns;
	uint64_t steps;
};

/* Where the warm-up leaves the size of the first timed batch. A process does one measurement. */
static uint64_t batch_steps = 1;

int64_t timing_clock(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

void timing_sleep(int64_t ns)
{
	struct timespec left = { .tv_sec = ns / NS_PER_S, .tv_nsec = ns % NS_PER_S };

	while (nanosleep(&left, &left) && errno == EINTR)
		;
}

void timing_sleep_until(int64_t monotonic_ns)
{
	struct timespec due = { .tv_sec = monotonic_ns / NS_PER_S,
				.tv_nsec = monotonic_ns % NS_PER_S };

	while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL) == EINTR)
		;
}

static int64_t time_batch(loop_fn *loop, void *context)
{
	int64_t start;

	/* Agreeing may have put a member to sleep. One untimed step lines them up again. */
	loop(context, 1);
	start = timing_clock(CLOCK_MONOTONIC);
	loop(context, batch_steps);
	return MAX(timing_clock(CLOCK_MONOTONIC) - start, 1);
}

static struct total run_batches(loop_fn *loop, void *context, int64_t time_ns, int64_t batch_ns)
{
	struct total total = { 0 };
	double scale;
	int64_t took;

	do {
		took = time_batch(loop, context);
		total.ns += took;
		total.steps += batch_steps;
		scale = MIN((double)batch_ns / (double)took, GROWTH);
		batch_steps = member_agree((uint64_t)((double)batch_steps * scale) + 1);
	} while (member_agree(total.ns + batch_ns / 2 < time_ns));
	return total;
}

void timing_warm_up(loop_fn *loop, void *context, int64_t time_ns)
{
	int64_t batch_ns = time_ns / BATCHES;

	member_agree(0);
	run_batches(loop, context, time_ns / WARM_UP_SHARE + batch_ns / 2, batch_ns);
}

double timing_mean(loop_fn *loop, void *context, int64_t time_ns)
{
	struct total total;

	member_agree(0);
	total = run_batches(loop, context, time_ns, time_ns / BATCHES);
	return (double)total.ns / (double)total.steps;
}

double timing_run(loop_fn *loop, void *context, int64_t time_ns)
{
	timing_warm_up(loop, context, time_ns);
	return timing_mean(loop, context, time_ns);
}

static int compare_figures(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

double timing_median(double *figures, int count)
{
	qsort(figures, (size_t)count, sizeof(*figures), compare_figures);
	return (figures[(count - 1) / 2] + figures[count / 2]) / 2;
}
