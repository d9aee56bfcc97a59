/* SPDX-License-Identifier: MIT */
/* For the programs that use <shmbell/inspect.h>. */
#ifndef SELFTESTS_OBSERVING_H
#define SELFTESTS_OBSERVING_H

#include <shmbell/inspect.h>

#include "suite.h"

/* Lists and monitors reach every memfd: region of the network namespace, so have one of our own. */
static bool alone;

__attribute__((constructor)) static void leave_the_network(void)
{
	const char *chosen = getenv("SHMBELL_TEST_SCHEME");

	/* Other backends cannot be inspected, and need the network even to say so. */
	if (!chosen || !strcmp(chosen, "memfd:") || !strcmp(chosen, "unix:") ||
	    !strcmp(chosen, "kernel:"))
		alone = !unshare(CLONE_NEWNET);
}

#define NEEDS_OWN_NETWORK() REQUIRE(alone, "needs a network namespace of its own")
#define NEEDS_ROOT() REQUIRE(alone && !geteuid() && can_unshare(CLONE_NEWNS), "needs root")

enum {
	OWNER = 60001,
	GUEST,
	OWN_GROUP = 61001,
	OTHER_GROUP
};

/* The result lasts until the next call. */
static inline const struct shmbell_region_info *look(void)
{
	static struct shmbell_region_info region;

	memset(&region, 0xff, sizeof(region));
	OK(shmbell_inspect(address, &region));
	return &region;
}

static inline const struct shmbell_rank_info *look_at(int rank)
{
	return &look()->rank[rank];
}

/* How many descriptors and mappings of regions the caller has. */
static inline int holdings(void)
{
	struct mappings mappings;

	list_region_mappings(&mappings);
	return 1000 * mappings.count + count_descriptors();
}

/* For start(): be rank 0 of 2 of OWNER's region, with @mode. */
static inline void own_a_region(int mode)
{
	become(OWNER, OWN_GROUP, OWN_GROUP);
	JOIN(0, 2, .mode = mode);
	counter_add(&board->step);
	idle(NULL);
}

#endif /* SELFTESTS_OBSERVING_H */
