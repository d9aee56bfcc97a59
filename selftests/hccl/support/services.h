/* SPDX-License-Identifier: MIT */
/* Watching the background threads of this process: ours, and that of the CPU edition. */
#ifndef SELFTESTS_SERVICES_H
#define SELFTESTS_SERVICES_H

#include "hccd.h"

static inline bool runs_services(pid_t thread)
{
	return !strcmp(thread_field(thread, "Name"), "shmbell-work");
}

/* Gives how many threads run services, and adds up how often they have slept. */
static inline int service_threads(long *sleeps)
{
	struct numbers threads;
	int count = 0;

	*sleeps = 0;
	list_threads(getpid(), &threads);
	for (int i = 0; i < threads.count; i++) {
		if (!runs_services(threads.at[i]))
			continue;
		*sleeps += switches(threads.at[i]);
		count++;
	}
	return count;
}

static inline bool services_asleep(void)
{
	struct numbers threads;

	list_threads(getpid(), &threads);
	for (int i = 0; i < threads.count; i++)
		if (runs_services(threads.at[i]) && *thread_field(threads.at[i], "State") != 'S')
			return false;
	return true;
}

/* For far longer than a service pauses. One that only lacks a processor is not asleep. */
static inline bool services_rest(void)
{
	long before, after;

	service_threads(&before);
	nap(100 * MS);
	return services_asleep() && service_threads(&after) && before == after;
}

static inline void services_run(void)
{
	long before, after;

	service_threads(&before);
	EVENTUALLY((service_threads(&after), after > before + 30));
}

#endif /* SELFTESTS_SERVICES_H */
