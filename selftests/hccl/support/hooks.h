/* SPDX-License-Identifier: MIT */
/* Watching the threads that run the progress hooks of this process. */
#ifndef SELFTESTS_HOOKS_H
#define SELFTESTS_HOOKS_H

#include "hccd.h"

static inline bool runs_a_hook(pid_t thread)
{
	return !strcmp(thread_field(thread, "Name"), "shmbell-hccl");
}

/* Gives how many threads run a hook, and adds up how often they have slept. */
static inline int hook_threads(long *sleeps)
{
	struct numbers threads;
	int count = 0;

	*sleeps = 0;
	list_threads(getpid(), &threads);
	for (int i = 0; i < threads.count; i++) {
		if (!runs_a_hook(threads.at[i]))
			continue;
		*sleeps += switches(threads.at[i]);
		count++;
	}
	return count;
}

static inline bool hooks_asleep(void)
{
	struct numbers threads;

	list_threads(getpid(), &threads);
	for (int i = 0; i < threads.count; i++)
		if (runs_a_hook(threads.at[i]) && *thread_field(threads.at[i], "State") != 'S')
			return false;
	return true;
}

/* For far longer than a hook pauses. One that only lacks a processor is not asleep. */
static inline bool hooks_rest(void)
{
	long before, after;

	hook_threads(&before);
	nap(100 * MS);
	return hooks_asleep() && hook_threads(&after) && before == after;
}

static inline void hooks_run(void)
{
	long before, after;

	hook_threads(&before);
	EVENTUALLY((hook_threads(&after), after > before + 30));
}

#endif /* SELFTESTS_HOOKS_H */
