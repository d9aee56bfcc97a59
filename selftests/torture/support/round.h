/* SPDX-License-Identifier: MIT */
/* One region's life under torture, as the process that starts and kills its workers runs it. */
#ifndef SELFTESTS_TORTURE_ROUND_H
#define SELFTESTS_TORTURE_ROUND_H

#include <sys/types.h>

#include "ledger.h"

struct process {
	pid_t pid; /* 0 while the rank is vacant */
	int serial;
	int turns; /* in lockstep, else -1 */
	bool stopped;
};

extern struct process processes[MOST_RANKS];

/* Zeroed memory that later children share. */
void *share(size_t bytes);

/* Make the region, and start a worker on each rank from @vacant on. */
void round_begin(uint64_t seed, int ranks, bool wrapping, bool lockstep, int vacant);
/* Fill the vacant ranks, check that all still works and nothing was lost, and that nothing is left. */
void round_end(bool by_killing);

/* @first runs in the new process before it joins, and may be NULL. */
void worker_start(int rank, void (*first)(void));
bool worker_has_joined(int rank);
void worker_kill(int rank);
void worker_dismiss(int rank);
void worker_stop(int rank, bool stop);
/* Wait for the process to end by SIGKILL, or by exiting with 0. */
void worker_reap(int rank, bool killed);

/* Nap while @condition is false. A worker's failure, or more patience than theirs, ends the case. */
#define WATCH_UNTIL(condition)                                        \
	({                                                            \
		int64_t deadline_ = now() + 2 * PATIENCE;             \
		while (!(condition))                                  \
			round_watch(HERE ": " #condition, deadline_); \
	})
void round_watch(const char *what, int64_t deadline);

/* Print the totals, and fail if some kind of check never had anything to check. */
void report_totals(void);

#endif /* SELFTESTS_TORTURE_ROUND_H */
