// SPDX-License-Identifier: MIT
/* A real-time rank that never sleeps, and so lets nothing else run on its CPU. */
#include <sys/resource.h>

#include "guest.h"

#define TOP_PRIORITY 99

enum when {
	BEFORE_JOINING,
	AFTER_JOINING
};

static void pin(int cpu)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	SYS(sched_setaffinity(0, sizeof(cpus), &cpus));
}

static void set_priority(int priority)
{
	SYS(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ priority }));
}

static void poll_for_a_death(int when)
{
	int64_t deadline = now() + PATIENCE;
	struct shmbell_group *g;
	int result;

	pin(1);
	if (when == BEFORE_JOINING)
		set_priority(TOP_PRIORITY);
	else
		SYS(setrlimit(RLIMIT_RTPRIO, &(struct rlimit){ TOP_PRIORITY, TOP_PRIORITY }));
	g = JOIN(0, 2);
	set_priority(TOP_PRIORITY);
	reach(1 + when);
	do
		result = recv_nothing(g, SHMBELL_ANY_RANK, 0);
	while (result == -EAGAIN && now() < deadline);
	GIVES(-ECONNRESET, result);
}

static void join_and_die(int unused)
{
	pin(0);
	die(JOIN(1, 2));
}

CASE(a_busy_poller_lets_others_join_and_sees_them_die, MESSAGES | DEATHS | NAMES)
{
	IN_A_GUEST();
	pin(0);
	for (int when = BEFORE_JOINING; when <= AFTER_JOINING; when++) {
		pid_t poller = start(poll_for_a_death, when);

		await(1 + when);
		reap_killed(start(join_and_die, 0));
		reap(poller);
	}
}
