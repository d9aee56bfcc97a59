// SPDX-License-Identifier: MIT
#include <string.h>

#include "../../lib/support/case.h"
#include "talk.h"

uint32_t talk_await(struct shmbell_group *g, uint32_t generation)
{
	struct shmbell_peer_info info;

	EVENTUALLY((info = info_of(g, SERVICE_RANK)).state == SHMBELL_PEER_HELD &&
		   info.generation > generation);
	CHECK_EQ(info.pid, 0);
	return info.generation;
}

struct service_report talk_report(struct shmbell_group *g)
{
	struct service_report report;
	struct shmbell_status status;

	OK(shmbell_send(g, SERVICE_RANK, SERVICE_REPORT, NULL, 0, PATIENCE));
	OK(shmbell_recv(g, SERVICE_RANK, SHMBELL_ANY_TAG, &report, sizeof(report), &status,
			PATIENCE));
	CHECK_EQ(status.tag, SERVICE_REPORT);
	CHECK_EQ(status.bytes, sizeof(report));
	return report;
}

void talk_echo(struct shmbell_group *g, uint64_t tag, size_t bytes)
{
	int64_t start = now();

	OK(put(g, SERVICE_RANK, tag, bytes));
	OK(take_next(g, SERVICE_RANK, tag, bytes));
	/* A wait that nobody wakes still finds its answer when it times out. */
	CHECK_LE(now() - start, PATIENCE);
}

void talk_messages(struct shmbell_group *g)
{
	static const size_t sizes[] = { 0,    1,    47,	  48,	  49,	  1024,
					1025, 8192, 8193, 100003, 131073, SERVICE_CAPACITY };
	size_t count = sizeof(sizes) / sizeof(sizes[0]);
	struct service_report before = talk_report(g), after;

	for (size_t i = 0; i < count; i++)
		talk_echo(g, 1ULL << 63 | i, sizes[i]);
	OK(put(g, SERVICE_RANK, 1, SERVICE_CAPACITY + 1));

	/* More than both queues hold, before any answer is received. */
	for (int i = 0; i < 600; i++)
		OK(put(g, SERVICE_RANK, i, 1000));
	for (int i = 0; i < 600; i++)
		OK(take_next(g, SERVICE_RANK, i, 1000));
	after = talk_report(g);
	CHECK_EQ(after.echoes - before.echoes, count + 600);
	CHECK_EQ(after.drops - before.drops, 1);
}

/* A lost interrupt, in either direction, stops this. */
void talk_bells(struct shmbell_group *g)
{
	uint32_t sleeps = talk_report(g).sleeps;

	for (int i = 0; i < 60; i++) {
		uint32_t rung;

		settle(g);
		OK(shmbell_ring(g, SERVICE_RANK, 1U << i % 30));
		CHECK(readable(shmbell_fd(g), PATIENCE));
		OK(shmbell_wait(g, ~0U, &rung, PATIENCE));
		CHECK_EQ(rung, 1U << i % 30);
	}
	EVENTUALLY(talk_report(g).sleeps > sleeps);
}

void talk_memory(struct shmbell_group *g)
{
	size_t bytes;
	unsigned char *ours = shmbell_memory(g, 0, &bytes);
	const unsigned char *theirs = shmbell_memory(g, SERVICE_RANK, &bytes);

	CHECK(ours && theirs && bytes);
	pattern_fill(ours, bytes, now());
	OK(shmbell_ring(g, SERVICE_RANK, SERVICE_BELL_INVERT));
	CHECK_EQ(bells_rung(g), SERVICE_BELL_INVERT);
	for (size_t i = 0; i < bytes; i++)
		CHECK_EQ(theirs[i], ours[i] ^ 0xff);
}

void talk_rejoin(struct shmbell_group *g)
{
	uint32_t generation = talk_await(g, 0);

	OK(put(g, SERVICE_RANK, 1, 10));
	OK(put(g, SERVICE_RANK, SERVICE_REJOIN, 0));
	OK(take_next(g, SERVICE_RANK, 1, 10));
	GIVES(-EPIPE, recv_nothing(g, SERVICE_RANK, PATIENCE));
	CHECK_EQ(talk_await(g, generation), generation + 1);
	talk_echo(g, 2, 10);
}

/* The queue to it holds messages that it has answered, and some that it never read. */
void talk_reset(struct shmbell_group *g)
{
	uint32_t generation = talk_await(g, 0);

	talk_echo(g, 1, 10);
	talk_echo(g, SERVICE_STALL, 0);
	OK(put(g, SERVICE_RANK, 2, 10));
	OK(put(g, SERVICE_RANK, 3, 50000));
	OK(shmbell_ring(g, SERVICE_RANK, SERVICE_BELL_RESET));
	GIVES(-ECONNRESET, recv_nothing(g, SERVICE_RANK, PATIENCE));
	GIVES(-ECONNRESET, wait_nothing(g, PATIENCE));

	CHECK_EQ(talk_await(g, generation), generation + 1);
	CHECK_EQ(talk_report(g).echoes, 0);
	talk_echo(g, 4, 50000);
	GIVES(-EAGAIN, recv_nothing(g, SERVICE_RANK, 0));
	CHECK_EQ(talk_await(g, generation), generation + 1);
}
