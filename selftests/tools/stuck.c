// SPDX-License-Identifier: MIT
/* Which rank `shmbell show` blames. The test holds all the ranks, and they wait on its threads. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <kselftest_harness.h>
#include <shmbell/shmbell.h>

#define RANKS 5

/* What a rank does, if it does not wait for a message from the rank of that number. */
enum {
	BUSY = 100,
	ARMED,
	BELLS
};

struct rank {
	struct shmbell_group *group;
	int does;
	pthread_t thread;
};

FIXTURE(stuck)
{
	struct rank ranks[RANKS];
	char address[64];
};

FIXTURE_VARIANT(stuck)
{
	int does[RANKS];
	const char *verdicts[2]; /* what follows "rank R (pid P)" */
	int causes[2];
};

#define GROUP(name, ...)                 \
	FIXTURE_VARIANT_ADD(stuck, name) \
	{                                \
		__VA_ARGS__              \
	}

GROUP(chain, { 1, 2, 3, BUSY, 0 }, { "is busy with something else, and has held up ranks 0-2, 4" },
      { 3 });
GROUP(circle, { 3, 4, BUSY, 1, 3 },
      { "waits in a circle, 1 -> 4 -> 3 -> 1, and has held up ranks 0-1, 3-4" }, { 1 });
GROUP(two_causes, { ARMED, 0, BELLS, 2, 0 },
      { "is idle in its event loop, and has held up ranks 1, 4",
	"is itself in wait, and has held up rank 3" },
      { 0, 2 });

static void *act(void *argument)
{
	struct rank *rank = argument;

	if (rank->does == BELLS)
		shmbell_wait(rank->group, 1, NULL, SHMBELL_FOREVER);
	else if (rank->does < RANKS)
		shmbell_recv(rank->group, rank->does, 0, NULL, 0, NULL, SHMBELL_FOREVER);
	while (rank->does == ARMED && shmbell_arm(rank->group) == -EBUSY)
		;
	return NULL;
}

FIXTURE_SETUP(stuck)
{
	struct shmbell_config config = { .size = sizeof(config), .ranks = RANKS };

	snprintf(self->address, sizeof(self->address), "%sstuck-%d",
		 getenv("SHMBELL_TEST_SCHEME") ?: "memfd:", getpid());
	for (; config.rank < RANKS; config.rank++)
		ASSERT_EQ(0, shmbell_join(self->address, &config, &self->ranks[config.rank].group));
	for (int i = 0; i < RANKS; i++) {
		self->ranks[i].does = variant->does[i];
		ASSERT_EQ(0, pthread_create(&self->ranks[i].thread, NULL, act, &self->ranks[i]));
	}
}

FIXTURE_TEARDOWN(stuck)
{
}

/* Whether the lines that blame are just the wanted ones. */
static bool blames_as(const FIXTURE_VARIANT(stuck) * variant)
{
	/* NOLINTNEXTLINE(cert-env33-c): the command is fixed */
	FILE *show = popen("exec \"${O:?}/shmbell\" show", "re");
	char line[256], wanted[256];
	size_t count = 0, right = 0;

	while (show && fgets(line, sizeof(line), show)) {
		if (strncmp(line, "rank ", 5) != 0)
			continue;
		if (count < 2 && variant->verdicts[count]) {
			snprintf(wanted, sizeof(wanted), "rank %d (pid %d) %s for ",
				 variant->causes[count], getpid(), variant->verdicts[count]);
			right += !strncmp(line, wanted, strlen(wanted));
		}
		count++;
	}
	return show && !pclose(show) && count == right && count == (variant->verdicts[1] ? 2 : 1);
}

TEST_F(stuck, show_blames_the_cause)
{
	ASSERT_EQ(0, setenv("SHMBELL_ADDRESS", self->address, 1));
	for (int tries = 0; tries < 200; tries++) {
		if (blames_as(variant))
			return;
		usleep(50000);
	}
	ASSERT_TRUE(blames_as(variant));
}

TEST_HARNESS_MAIN
