// SPDX-License-Identifier: MIT
/*
 * The calls that are newer than 1.0.0, so that measure links with any BASE. This file is linked
 * after that library, whose own definitions win.
 */
#include <shmbell/collective.h>
#include <shmbell/team.h>

#include "../member.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define ABSENT() member_fail("this commit's library has no %s", __func__)

__attribute__((weak)) int shmbell_reduce_scatter(struct shmbell_group *group, const void *all,
						 size_t count_each, int type, int operation,
						 void *mine, int64_t timeout_ns)
{
	ABSENT();
}

__attribute__((weak)) int shmbell_alltoall(struct shmbell_group *group, const void *out,
					   size_t bytes_each, void *in, int64_t timeout_ns)
{
	ABSENT();
}

__attribute__((weak)) int shmbell_split(struct shmbell_group *group, int color, int key,
					struct shmbell_group **team, int64_t timeout_ns)
{
	ABSENT();
}
