// SPDX-License-Identifier: MIT
/* More ranks than CPUs. */
#include <pthread.h>
#include <stdio.h>
#include <sys/param.h>

#include "../group.h"
#include "../traffic.h"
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

/* In these two, the carrier is an array of two groups. Member N sends through group N. */
static inline void send_through_own(const struct link *link)
{
	struct shmbell_group **groups = link->carrier;

	group_check(shmbell_send(groups[link->member], link->peer, GROUP_TAG, link->out,
				 link->bytes, SHMBELL_FOREVER));
}

static inline void receive_through_peers(const struct link *link)
{
	struct shmbell_group **groups = link->carrier;

	group_check(shmbell_recv(groups[link->peer], link->peer, GROUP_TAG, link->in, link->bytes,
				 NULL, SHMBELL_FOREVER));
}

static void ask_and_answer(void *link, uint64_t count)
{
	traffic_ping_pong(link, count, send_through_own, receive_through_peers);
}

static double latency_through(const struct member *member, struct shmbell_group *questions,
			      struct shmbell_group *answers)
{
	struct shmbell_group *groups[] = { questions, answers };
	struct link link = traffic_link(member->number, member->job->bytes, groups);

	return traffic_latency(&link, ask_and_answer, member->job->time_ns);
}

double crowd_one_group(const struct member *member)
{
	struct shmbell_group *group = group_join(member, member->number);
	double ns = latency_through(member, group, group);

	group_leave(group);
	return ns;
}

/* Join a group whose address is the job's with a suffix. */
static struct shmbell_group *join_second_group(const struct member *member)
{
	char address[SHMBELL_ADDRESS_BYTES + sizeof("-2")];
	struct job job = *member->job;
	struct member second = { .job = &job, .number = member->number };

	snprintf(address, sizeof(address), "%s-2", job.address);
	job.address = address;
	return group_join(&second, second.number);
}

double crowd_two_groups(const struct member *member)
{
	struct shmbell_group *questions = group_join(member, member->number);
	struct shmbell_group *answers = join_second_group(member);
	double ns = latency_through(member, questions, answers);

	group_leave(answers);
	group_leave(questions);
	return ns;
}
