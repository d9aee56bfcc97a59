// SPDX-License-Identifier: MIT
/* In a guest: the device goes while it is in use. */
#include <poll.h>

#include "../lib/suite.h"
#include "support/device.h"

#define SIZES .common_bytes = MIB

static void (*const removals[])(void) = { unbind_device, remove_device };

static void fails_while_waiting(const struct waiting_call *each, void (*take_away)(void))
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct background job;

	block(&job, each->call, a);
	take_away();
	FINISHES(-ENODEV, &job);
	CHECK(mentions(job.error, "removed"));
	GIVES(-ENODEV, each->call(a, 0));
	GIVES(-ENODEV, put(b, 0, 1, 8));
	GIVES(-ENODEV, shmbell_ring(b, 0, 1));
	leave(a);
	leave(b);
	restore_device();
}

CASE(every_wait_fails, ALL_CALLS)
{
	restore_device();
	for (size_t i = 0; waiting_calls[i].name; i++)
		fails_while_waiting(&waiting_calls[i], removals[i % ARRAY_SIZE(removals)]);
}

CASE(the_descriptor_tells, POLL)
{
	struct shmbell_group *g;

	restore_device();
	g = JOIN(0, 2);
	settle(g);
	CHECK(!readable(shmbell_fd(g), 0));
	unbind_device();
	CHECK_EQ(poll(&(struct pollfd){ shmbell_fd(g), POLLIN, 0 }, 1, PATIENCE / MS), 1);
	GIVES(-ENODEV, recv_nothing(g, SHMBELL_ANY_RANK, 0));
	restore_device();
}

CASE(old_mappings_stay_usable_and_never_reach_the_device_again, MEMORY | DEATHS)
{
	restore_device();
	for (size_t i = 0; i < ARRAY_SIZE(removals); i++) {
		struct shmbell_group *old = JOIN(0, 2, SIZES), *g;
		char *memory = shmbell_memory(old, SHMBELL_COMMON, NULL);

		/* The second half has never been touched. */
		pattern_fill(memory, MIB / 2, 1);
		removals[i]();
		memset(memory, 2, MIB);
		GIVES(-ENODEV, TRY_JOIN(1, 2, SIZES));
		restore_device();
		memset(memory, 3, MIB);

		g = JOIN(1, 2, SIZES);
		memory = shmbell_memory(g, SHMBELL_COMMON, NULL);
		CHECK(pattern_holds(memory, MIB / 2, 1));
		CHECK(!memory[MIB - 1]);
		CHECK_EQ(info_of(g, 0).state, SHMBELL_PEER_DIED);
		GIVES(-ENODEV, put(old, 1, 1, 8));
		leave(old);
		CHECK_EQ(info_of(g, 0).state, SHMBELL_PEER_DIED);
		leave(g);
	}
}

/* take() gives -EBADMSG for a message that was spoilt on its way. */
static void talk_until_removed(struct shmbell_group *g)
{
	int me = shmbell_rank(g), result = 0;

	for (uint64_t tag = 0; !result; tag++) {
		size_t bytes = (size_t)8 << tag / 2 % 18;

		result = (int)(tag % 2) == me ? put(g, !me, tag, bytes) : take(g, !me, tag, bytes);
		board->value[me]++;
	}
	GIVES(-ENODEV, result);
}

static void join_until_removed(int rank)
{
	struct shmbell_group *g;
	int result;

	while (!(result = shmbell_join(address, CONFIG(rank, 3, SIZES), &g))) {
		memset(shmbell_memory(g, SHMBELL_COMMON, NULL), 1, MIB);
		shmbell_leave(g);
		board->value[rank]++;
	}
	GIVES(-ENODEV, result);
}

CASE(traffic_joins_and_page_faults_end_in_an_error, MESSAGES | MEMORY)
{
	uint64_t state = test_seed();

	for (size_t round = 0; round < 8; round++) {
		int64_t messages = 1 + random_below(&state, 72);
		pid_t pids[3];

		restore_device();
		board->value[0] = board->value[2] = 0;
		pids[0] = SPAWN(talk_until_removed, 0, 3, SIZES);
		pids[1] = SPAWN(talk_until_removed, 1, 3, SIZES);
		pids[2] = start(join_until_removed, 2);
		EVENTUALLY(board->value[0] >= messages && board->value[2]);
		removals[round % ARRAY_SIZE(removals)]();
		for (int i = 0; i < 3; i++)
			reap(pids[i]);
	}
	restore_device();
}
