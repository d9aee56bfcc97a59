/* SPDX-License-Identifier: MIT */
/* Sleeping on a count of events, which may be in shared memory. */
#ifndef BASE_FUTEX_H
#define BASE_FUTEX_H

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/atomic.h"
#include "base/clock.h"

/* Count an event, and wake all sleepers. Async-signal-safe. */
static inline void futex_count(uint32_t *events)
{
	/* Pairs with the sleeper's acquire of the count, before it looks for work. */
	fetch_add(events, 1);
	syscall(SYS_futex, events, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

/*
 * Sleep while *@events is @seen, at most until @deadline. May end early. Gives -EINTR if a signal's
 * handler ran, and else 0. With NEVER, one that has SA_RESTART does not end the sleep.
 */
static inline int futex_sleep(const uint32_t *events, uint32_t seen, int64_t deadline)
{
	struct timespec until = clock_timespec(deadline);
	/* SYS_futex takes these two longs, whatever the width of time_t. */
	long timeout[2] = { (long)until.tv_sec, until.tv_nsec };

	if (!syscall(SYS_futex, events, FUTEX_WAIT_BITSET, seen, deadline == NEVER ? NULL : timeout,
		     NULL, FUTEX_BITSET_MATCH_ANY))
		return 0;
	return errno == EINTR ? -EINTR : 0;
}

#endif
