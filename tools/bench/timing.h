/* SPDX-License-Identifier: MIT */
#ifndef BENCH_TIMING_H
#define BENCH_TIMING_H

#include <stdint.h>
#include <time.h>

#include "../shmbell/cli.h"

/* Do @count steps. Member 0 must not return before the other members have done their part. */
typedef void loop_fn(void *context, uint64_t count);

int64_t timing_clock(clockid_t clock);
void timing_sleep(int64_t ns);
void timing_sleep_until(int64_t monotonic_ns);

/* All members call these together. Member 0's clock decides how many steps they take. */
void timing_warm_up(loop_fn *loop, void *context, int64_t time_ns);

/* Run @loop for about @time_ns. Returns the mean nanoseconds of a step. */
double timing_mean(loop_fn *loop, void *context, int64_t time_ns);

/* Warm up, then time. */
double timing_run(loop_fn *loop, void *context, int64_t time_ns);

/* Sort @figures, and return their median. */
double timing_median(double *figures, int count);

#endif /* BENCH_TIMING_H */
