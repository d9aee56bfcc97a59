// SPDX-License-Identifier: MIT
/* What show, list and top say of a camera, a viewer, a worker, and a rank that left a job behind. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <kselftest_harness.h>
#include <shmbell/frame.h>

#define MIB (1 << 20)

enum {
	CAMERA,
	VIEWER,
	WORKER,
	GONE,
	RANKS
};

FIXTURE(pools)
{
	struct shmbell_group *group[RANKS];
};

static int publish(struct shmbell_group *group, uint64_t tag)
{
	void *buffer;

	return shmbell_borrow(group, MIB, &buffer, 0) ?:
		       shmbell_publish(group, SHMBELL_ALL_RANKS, tag, buffer, MIB, 0);
}

static int dispatch(struct shmbell_group *group, uint64_t tag)
{
	void *buffer;

	return shmbell_borrow(group, MIB, &buffer, 0) ?:
		       shmbell_dispatch(group, tag, buffer, MIB, SHMBELL_RETRY, 0);
}

FIXTURE_SETUP(pools)
{
	struct shmbell_config config = { .size = sizeof(config), .ranks = RANKS };
	struct shmbell_group **group = self->group;
	struct shmbell_frame frame;
	char address[64];

	snprintf(address, sizeof(address), "%spools-%d",
		 getenv("SHMBELL_TEST_SCHEME") ?: "memfd:", getpid());
	ASSERT_EQ(0, setenv("SHMBELL_ADDRESS", address, 1));
	for (; config.rank < RANKS; config.rank++) {
		config.loan_bytes = config.rank == CAMERA ? 16 * MIB : 0;
		ASSERT_EQ(0, shmbell_join(NULL, &config, &group[config.rank]));
	}
	ASSERT_EQ(0, shmbell_subscribe(group[VIEWER], 8, 0));
	ASSERT_EQ(1, shmbell_subscribe_topic(group[VIEWER], 0x10, 0xf0, 2, SHMBELL_DROP_OLDEST));
	ASSERT_EQ(1, shmbell_serve_topic(group[WORKER], 7, UINT64_MAX));
	ASSERT_EQ(0, shmbell_retain(group[CAMERA], 0, 0, 1));
	for (int i = 0; i < 5; i++)
		ASSERT_EQ(2, publish(group[CAMERA], 0x11));
	ASSERT_EQ(0, shmbell_take_frame(group[VIEWER], 1, CAMERA, &frame, 0));
	ASSERT_EQ(0, dispatch(group[GONE], 7));
	ASSERT_EQ(0, dispatch(group[GONE], 7));
	ASSERT_EQ(0, shmbell_take_frame(group[WORKER], 1, GONE, &frame, 0));
	shmbell_leave(group[GONE]);
}

FIXTURE_TEARDOWN(pools)
{
}

/* Whether @filter succeeds on the output of `shmbell @words`. If not, that output is printed. */
static bool passes(const char *words, const char *filter)
{
	char command[1024];

	snprintf(command, sizeof(command),
		 "out=$(\"${O:?}/shmbell\" %s) && printf '%%s\\n' \"$out\" | %s >/dev/null || "
		 "{ printf '%%s\\n' \"$out\" >&2; exit 1; }",
		 words, filter);
	/* NOLINTNEXTLINE(cert-env33-c): the commands are fixed */
	return !system(command);
}

#define HAS_LINE(words, pattern) EXPECT_TRUE(passes(words, "grep -xE \" *" pattern "\""))
#define HOLDS(words, filter) EXPECT_TRUE(passes(words " --json", "jq -e '" filter "'"))

TEST_F(pools, show_has_a_row_for_each_pool_and_subscription)
{
	HAS_LINE("show", "0 +16 MiB +17 MiB +5 MiB +5 +1 +0");
	HAS_LINE("show", "3( +-){5} +1");
	HAS_LINE("show", "1 +0 hold +8 +5 +0 +0 +any tag");
	HAS_LINE("show", "1 +1 drop +2 +1 +1 +3 +tag 0x10, mask 0xf0");
	HAS_LINE("show", "2 +1 serve +- +0 +1 +0 +tag 7");
}

TEST_F(pools, list_and_top_give_the_sums)
{
	HAS_LINE("list", "3/4 .* 17 MiB +3 +$SHMBELL_ADDRESS");
	HAS_LINE("top --count 1 --period 10ms $SHMBELL_ADDRESS",
		 "pools 17 MiB, 5 MiB out; frames 6 waiting, 2 held, 3 dropped; jobs 1");
}

TEST_F(pools, json_says_the_same)
{
	if (!passes("version", "command -v jq"))
		SKIP(return, "needs jq");
	HOLDS("show", ".lenders == 1 and .loan_bytes == 16777216 and .bytes > 17825792");
	HOLDS("show", ".ranks[0].pool == {limit: 16777216, reserved_bytes: 17825792, "
		      "out_bytes: 5242880, out_buffers: 5, retained: 1, jobs_waiting: 0}");
	HOLDS("show", ".ranks[1].subscriptions[1] == {number: 1, tag: \"16\", mask: \"240\", "
		      "policy: \"drop\", depth: 2, waiting: 1, held: 1, dropped: 3}");
	HOLDS("show", ".ranks[2].subscriptions[0] | .policy == \"serve\" and .depth == null and "
		      ".mask == \"18446744073709551615\"");
	HOLDS("show", ".ranks[3].pool | .jobs_waiting == 1 and .reserved_bytes == null");
	HOLDS("list", ".[] | select(.address == env.SHMBELL_ADDRESS) | .pools == "
		      "{reserved_bytes: 17825792, out_bytes: 5242880, jobs_waiting: 1, "
		      "frames_waiting: 6, frames_held: 2, frames_dropped: 3}");
}

TEST_HARNESS_MAIN
