// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "group.h"
#include "traffic.h"

#define JOIN_TIMEOUT_NS (60 * NS_PER_S) /* 256 ranks may be joining on two busy CPUs */

struct route {
	struct shmbell_group *group;
	int to, from;
};

void group_fresh_name(char name[GROUP_NAME_BYTES])
{
	/* The pid alone may repeat in another container. */
	snprintf(name, GROUP_NAME_BYTES, "bench-%d-%" PRIx32, getpid(),
		 (uint32_t)timing_clock(CLOCK_MONOTONIC));
}

struct shmbell_group *group_join_lending(const struct member *member, int rank, uint64_t loan_bytes)
{
	const struct job *job = member->job;
	struct shmbell_config config = {
		.size = sizeof(config),
		.flags = job->join_flags,
		.rank = rank,
		.ranks = job->members + job->idlers,
		.timeout_ns = JOIN_TIMEOUT_NS,
		.loan_bytes = loan_bytes,
	};
	struct shmbell_group *group = NULL;

	/* Member 0 goes first and insists on a new region, so a group in use is never disturbed. */
	if (member->number == 0) {
		config.flags |= SHMBELL_EXCLUSIVE;
		group_check(shmbell_join(job->address, &config, &group));
	}
	team_gather();
	if (member->number != 0)
		group_check(shmbell_join(job->address, &config, &group));
	team_gather();
	return group;
}

void group_leave(struct shmbell_group *group)
{
	team_gather();
	shmbell_leave(group);
}

static inline void send_one(const struct link *link)
{
	const struct route *route = link->carrier;

	group_check(shmbell_send(route->group, route->to, GROUP_TAG, link->out, link->bytes,
				 SHMBELL_FOREVER));
}

static inline void receive_one(const struct link *link)
{
	const struct route *route = link->carrier;

	group_check(shmbell_recv(route->group, route->from, GROUP_TAG, link->in, link->bytes, NULL,
				 SHMBELL_FOREVER));
}

static inline void ring(const struct link *link)
{
	const struct route *route = link->carrier;

	group_check(shmbell_ring(route->group, route->to, GROUP_BELL));
}

static inline void wait_for_ring(const struct link *link)
{
	const struct route *route = link->carrier;

	group_check(shmbell_wait(route->group, GROUP_BELL, NULL, SHMBELL_FOREVER));
}

static void ping_pong(void *link, uint64_t count)
{
	traffic_ping_pong(link, count, send_one, receive_one);
}

static void stream(void *link, uint64_t count)
{
	traffic_stream(link, count, send_one, receive_one);
}

static void ring_in_turn(void *link, uint64_t count)
{
	traffic_ping_pong(link, count, ring, wait_for_ring);
}

static void barriers(void *group, uint64_t count)
{
	while (count--)
		group_check(shmbell_barrier(group, SHMBELL_FOREVER));
}

double group_latency_with(const struct member *member, struct shmbell_group *group, int to,
			  int from)
{
	struct route route = { group, to, from };
	struct link link = traffic_link(member->number, member->job->bytes, &route);

	return traffic_latency(&link, ping_pong, member->job->time_ns);
}

double group_latency(const struct member *member)
{
	struct shmbell_group *group = group_join(member, member->number);
	double ns = group_latency_with(member, group, !member->number, !member->number);

	group_leave(group);
	return ns;
}

double group_rate(const struct member *member)
{
	struct route route = { group_join(member, member->number), !member->number,
			       !member->number };
	struct link link = traffic_link(member->number, member->job->bytes, &route);
	double rate = traffic_rate(&link, stream, member->job->time_ns);

	group_leave(route.group);
	return rate;
}

double group_bell(const struct member *member)
{
	struct route route = { .group = group_join(member, member->number), .to = !member->number };
	struct link link = traffic_link(member->number, 0, &route);
	double ns = timing_run(ring_in_turn, &link, member->job->time_ns) / 2;

	group_leave(route.group);
	return ns;
}

double group_barrier(const struct member *member)
{
	struct shmbell_group *group = group_join(member, member->number);
	double ns = timing_run(barriers, group, member->job->time_ns);

	group_leave(group);
	return ns;
}
