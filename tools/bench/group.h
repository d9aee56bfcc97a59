/* SPDX-License-Identifier: MIT */
/* Work that shmbell does. */
#ifndef BENCH_GROUP_H
#define BENCH_GROUP_H

#include <shmbell/shmbell.h>

#include "team.h"

#define GROUP_NAME_BYTES 48
#define GROUP_TAG 1
#define GROUP_BELL 1U

/* A bare name that no other group has. */
void group_fresh_name(char name[GROUP_NAME_BYTES]);

/* All members join a new region, and leave it, together. */
struct shmbell_group *group_join_lending(const struct member *member, int rank,
					 uint64_t loan_bytes);
void group_leave(struct shmbell_group *group);

static inline struct shmbell_group *group_join(const struct member *member, int rank)
{
	return group_join_lending(member, rank, 0);
}

static inline void group_check(int ret)
{
	if (ret < 0)
		member_fail("%s", shmbell_last_error());
}

/* Ping-pong that sends to rank @to and receives from @from. Returns half a round trip. */
double group_latency_with(const struct member *member, struct shmbell_group *group, int to,
			  int from);

double group_latency(const struct member *member);
double group_rate(const struct member *member);
double group_bell(const struct member *member);
double group_barrier(const struct member *member);

#endif /* BENCH_GROUP_H */
