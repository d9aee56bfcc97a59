// SPDX-License-Identifier: MIT
/* More ranks than CPUs. */
#include <pthread.h>
#include <sys/param.h>

#include "../group.h"
#include "extra.h"

#define SETTLE_NS (100 * NS_PER_MS) /* for the idlers to fall asleep */

_Static_assert(sizeof(pthread_barrier_t) <= TEAM_SCRATCH_BYTES, "the barrier fits the scratch");

static void barriers(void *barrier, uint64_t count)
{
	while (count--)
		pthread_barrier_wait(barrier);
}

double crowd_pthread_barrier(const struct member *member)
{
	pthread_barrierattr_t shared;

	if (member->number == 0) {
		pthread_barrierattr_init(&shared);
		pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
		pthread_barrier_init(member->scratch, &shared, member->job->members);
		pthread_barrierattr_destroy(&shared);
	}
	team_gather();
	return timing_run(barriers, member->scratch, member->job->time_ns);
}

/* The first rank and the last one talk, and receive from any rank. Those between sleep. */
double crowd_idle_latency(const struct member *member)
{
	int last = member->job->idlers + 1;
	int rank = member->number == 1 ? last : MAX(member->number - 1, 0);
	struct shmbell_group *group = group_join(member, rank);
	double ns = 0;

	if (rank == 0 || rank == last) {
		if (member->job->idlers)
			timing_sleep(SETTLE_NS);
		ns = group_latency_with(member, group, last - rank, SHMBELL_ANY_RANK);
	} else {
		group_check(shmbell_wait(group, GROUP_BELL, NULL, SHMBELL_FOREVER));
	}
	if (rank == 0)
		group_check(shmbell_ring(group, SHMBELL_ALL_RANKS, GROUP_BELL));
	group_leave(group);
	return ns;
}
