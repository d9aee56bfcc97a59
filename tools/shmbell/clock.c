// SPDX-License-Identifier: MIT
/* Deadlines on the monotonic clock. */
#include <limits.h>
#include <time.h>

#include "cli.h"

int64_t cli_now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

int64_t cli_deadline(int64_t ns)
{
	int64_t deadline;

	return __builtin_add_overflow(cli_now_ns(), ns, &deadline) ? SHMBELL_FOREVER : deadline;
}

int cli_poll_ms(int64_t deadline)
{
	int64_t left;

	if (deadline == SHMBELL_FOREVER)
		return -1;
	left = deadline - cli_now_ns();
	if (left <= 0)
		return 0;
	return left / NS_PER_MS >= INT_MAX ? INT_MAX : (int)((left - 1) / NS_PER_MS + 1);
}
