/* SPDX-License-Identifier: MIT */
/* The limits on memory that /proc and /sys show. A container may hide its ancestors' limits. */
#ifndef REGION_LIMIT_H
#define REGION_LIMIT_H

#include <stdbool.h>
#include <stdint.h>

struct limit {
	uint64_t bytes;
	uint64_t room; /* counts page cache, which can be reclaimed */
	const char *owner; /* for messages */
};

struct limit machine_limit(bool with_swap);

/* These two give a room of UINT64_MAX if there is no such limit. */
struct limit cgroup_limit(void);
struct limit commit_limit(void);

static inline struct limit tighter(struct limit a, struct limit b)
{
	return b.room < a.room ? b : a;
}

#endif
