// SPDX-License-Identifier: MIT
#include <string.h>

#include "floors.h"
#include "group.h"
#include "works.h"

const struct work bench_works[] = {
	{ "bell", "one-thread", .run = group_bell, .join_flags = SHMBELL_ONE_THREAD },
	{ "bell", "thread-safe", .run = group_bell },
	{ "bell", "cache-line", .run = floor_cache_line, .traits = WORK_SPINS },
	{ "bell", "futex", .run = floor_futex },
	{ "latency", "one-thread", .run = group_latency, .join_flags = SHMBELL_ONE_THREAD },
	{ "latency", "thread-safe", .run = group_latency },
	{ "latency", "socket", .run = floor_socket_latency, .open_fds = floor_open_sockets },
	{ "latency", "memcpy", .run = floor_memcpy, .traits = WORK_ALONE },
	{ "rate", "one-thread", .run = group_rate, .join_flags = SHMBELL_ONE_THREAD },
	{ "rate", "thread-safe", .run = group_rate },
	{ "rate", "socket", .run = floor_socket_rate, .open_fds = floor_open_sockets },
	{ "barrier", "one-thread", .run = group_barrier, .join_flags = SHMBELL_ONE_THREAD },
	{ "barrier", "thread-safe", .run = group_barrier },
	{ 0 },
};

const struct work *work_find(const struct work *works, const char *row, const char *subject)
{
	for (; works->row; works++) {
		if (!strcmp(works->row, row) && !strcmp(works->subject, subject))
			return works;
	}
	return NULL;
}
