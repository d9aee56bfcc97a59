/* SPDX-License-Identifier: MIT */
/* The backend suite's frame. Each program includes this once, and consists of CASE()s. */
#ifndef SELFTESTS_SUITE_H
#define SELFTESTS_SUITE_H

#include <fcntl.h>
#include <sched.h>
#include <signal.h>

#include <kselftest_harness.h>

#include "support/case.h"
#include "support/check.h"
#include "support/confine.h"
#include "support/proc.h"
#include "support/ranks.h"
#include "support/traffic.h"

/* Longer than PATIENCE, so that the check that waits in vain is the one to report it. */
#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 150

#define MEMORY SHMBELL_FEATURE_MEMORY
#define BELLS SHMBELL_FEATURE_BELLS
#define MESSAGES SHMBELL_FEATURE_MESSAGES
#define COLLECTIVES SHMBELL_FEATURE_COLLECTIVES
#define POLL SHMBELL_FEATURE_POLL
#define EVENTFD SHMBELL_FEATURE_EVENTFD
#define DEATHS SHMBELL_FEATURE_DEATHS
#define LOANS SHMBELL_FEATURE_LOANS
#define POOLS SHMBELL_FEATURE_POOLS
#define PUT_GET SHMBELL_FEATURE_PUT_GET
#define NAMES SHMBELL_FEATURE_NAMES
#define JOIN_ALONE SHMBELL_FEATURE_JOIN_ALONE
#define DURABLE SHMBELL_FEATURE_DURABLE
#define LEADERLESS SHMBELL_FEATURE_LEADERLESS
#define FORK SHMBELL_FEATURE_FORK
#define TEAMS SHMBELL_FEATURE_TEAMS
#define DESCRIPTORS SHMBELL_FEATURE_DESCRIPTORS
#define ALL_CALLS (BELLS | MESSAGES | COLLECTIVES)

/* For a join: the rank's requests advance only in its calls, so a case can catch them at any stage. */
#define STEPWISE .flags = SHMBELL_ONE_THREAD

#define REQUIRE(condition, reason)                  \
	do {                                        \
		if (!(condition))                   \
			SKIP(return, "%s", reason); \
	} while (0)

/* For what is true of a NAME, and not of a unix: path. directory.c has the rules for those. */
#define NEEDS_PLAIN_NAMES() REQUIRE(!scheme_is("unix:"), "a path has other rules than a name")

#define NEEDS_MONITOR() REQUIRE(!scheme_is("unix:"), "monitors do not cover unix:")

static struct __test_metadata *running_case;

static void skip_running_case(const char *reason)
{
	struct __test_metadata *_metadata = running_case;

	SKIP(_exit(KSFT_SKIP), "%s", reason);
}

/* A case that runs where the backend has all of the features in @needs. */
#define CASE(name, needs)                                           \
	static void name##_body(struct __test_metadata *_metadata); \
	TEST(name)                                                  \
	{                                                           \
		running_case = _metadata;                           \
		need(needs);                                        \
		case_begin();                                       \
		name##_body(_metadata);                             \
		case_end();                                         \
	}                                                           \
	static void name##_body(struct __test_metadata *_metadata)

int main(int argc, char **argv)
{
	skip_case = skip_running_case;
	suite_begin();
	return test_harness_run(argc, argv);
}

#endif /* SELFTESTS_SUITE_H */
