/* SPDX-License-Identifier: MIT */
/* Monotonic time in nanoseconds. */
#ifndef BASE_CLOCK_H
#define BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define MICROSECOND ((int64_t)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER INT64_MAX

static inline int64_t clock_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

static inline int64_t clock_deadline(int64_t now, int64_t timeout_ns)
{
	return timeout_ns > NEVER - now ? NEVER : now + timeout_ns;
}

/* What is left of @timeout_ns, which ends at @deadline. It is 0, to only try, only if the whole was. */
static inline int64_t clock_left(int64_t timeout_ns, int64_t deadline)
{
	int64_t left;

	if (timeout_ns <= 0 || timeout_ns == NEVER)
		return timeout_ns;
	left = deadline - clock_now();
	return left > 0 ? left : 1;
}

/* Cut to what a 32-bit time_t holds: whoever waits checks the deadline again. */
static inline struct timespec clock_timespec(int64_t ns)
{
	int64_t seconds = ns / SECOND;

	return (struct timespec){ .tv_sec = seconds < INT32_MAX ? seconds : INT32_MAX,
				  .tv_nsec = ns % SECOND };
}

#endif
