// SPDX-License-Identifier: MIT
/* Clients of docs/guide/server.md's server that ask before they read. */
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <shmbell/inspect.h>

#define PATIENCE_NS 30000000000LL
#define STALL_NS 500000000LL
#define QUESTION_BYTES 1000
#define STORE_QUESTIONS ((64 << 20) / QUESTION_BYTES) /* fill the default store */

static void check(int ret)
{
	if (ret)
		errx(EXIT_FAILURE, "%s", shmbell_last_error());
}

static struct shmbell_group *attach(uint64_t store_bytes)
{
	const struct shmbell_config config = {
		.size = sizeof(config),
		.flags = SHMBELL_ATTACH | SHMBELL_WAIT,
		.rank = SHMBELL_ANY_RANK,
		.store_bytes = store_bytes,
		.timeout_ns = PATIENCE_NS,
	};
	struct shmbell_group *group;

	check(shmbell_join("shout", &config, &group));
	return group;
}

static int ask(struct shmbell_group *group, int number, int64_t timeout_ns)
{
	char question[QUESTION_BYTES] = "";

	snprintf(question, sizeof(question), "question %d", number);
	return shmbell_send(group, 0, (uint64_t)number, question, sizeof(question), timeout_ns);
}

static void hear(struct shmbell_group *group, int count)
{
	char answer[QUESTION_BYTES], wanted[32];
	struct shmbell_status status;

	for (int number = 0; number < count; number++) {
		check(shmbell_recv(group, 0, SHMBELL_ANY_TAG, answer, sizeof(answer), &status,
				   PATIENCE_NS));
		snprintf(wanted, sizeof(wanted), "QUESTION %d", number);
		if (status.tag != (uint64_t)number || status.bytes != sizeof(answer) ||
		    strcmp(answer, wanted) != 0)
			errx(EXIT_FAILURE, "answer %d is wrong", number);
	}
}

static void pipeline(int count)
{
	static const char oversized[4096];
	struct shmbell_group *group = attach(0);
	struct shmbell_status status;

	for (int number = 0; number < count; number++)
		check(ask(group, number, PATIENCE_NS));
	check(shmbell_send(group, 0, 0, oversized, sizeof(oversized), PATIENCE_NS));
	hear(group, count);
	check(shmbell_recv(group, 0, 0, NULL, 0, &status, PATIENCE_NS));
	shmbell_leave(group);
}

/* Ask until the server takes no more, and give how many it took. */
static int flood(struct shmbell_group *group)
{
	struct shmbell_region_info region;
	int count = 0, ret;

	do {
		while (!(ret = ask(group, count, STALL_NS)))
			if (++count > 2 * STORE_QUESTIONS)
				errx(EXIT_FAILURE, "the server takes questions without bound");
		check(ret != -ETIMEDOUT);
		check(shmbell_inspect("shout", &region));
	} while (strcmp(region.rank[0].call, "armed") != 0);
	return count;
}

int main(void)
{
	struct shmbell_group *group;
	int count;

	pipeline(200);
	pipeline(5000);

	/* A send that waits moves answers to the store, so this client has next to none. */
	group = attach(4096);
	count = flood(group);
	pipeline(1000);
	hear(group, count);

	flood(group);
	shmbell_leave(group);
	pipeline(200);
	return EXIT_SUCCESS;
}
