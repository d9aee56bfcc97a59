// SPDX-License-Identifier: MIT
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "cpus.h"

#define MAX_CPUS 8192 /* the most that Linux can be built for */

struct mask {
	cpu_set_t sets[MAX_CPUS / CPU_SETSIZE];
};

/* A core is named by the lowest of its hardware threads. */
static long core_of(int cpu)
{
	char path[96], list[32];
	long core = cpu;
	FILE *file;

	snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
		 cpu);
	file = fopen(path, "re");
	if (!file)
		return core;
	if (fgets(list, sizeof(list), file))
		core = strtol(list, NULL, 10);
	fclose(file);
	return core;
}

int cpus_choose(struct cpus *cpus)
{
	struct mask allowed;

	if (sched_getaffinity(0, sizeof(allowed), allowed.sets))
		return -errno;

	cpus->first = cpus->second = -1;
	for (int cpu = 0; cpu < MAX_CPUS; cpu++) {
		if (!CPU_ISSET_S(cpu, sizeof(allowed), allowed.sets))
			continue;
		cpus->second = cpu;
		if (cpus->first < 0)
			cpus->first = cpu;
		else if (core_of(cpu) != core_of(cpus->first))
			break;
	}
	return 0;
}

int cpus_confine(int first, int second)
{
	struct mask mask = { 0 };

	CPU_SET_S(first, sizeof(mask), mask.sets);
	CPU_SET_S(second, sizeof(mask), mask.sets);
	return sched_setaffinity(0, sizeof(mask), mask.sets) ? -errno : 0;
}
