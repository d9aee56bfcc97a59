// SPDX-License-Identifier: MIT
/* Unmatched messages and the private store. */
#include "requests.h"

#define MANY 4096 /* messages of 1 KiB: more than a queue holds */

static void send_many_then_one(struct shmbell_group *g)
{
	for (int tag = 0; tag <= MANY; tag++)
		OK(put(g, 0, tag, KIB));
}

CASE(unmatched_messages_do_not_hold_up_later_ones, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 2);

	SPAWN(send_many_then_one, 1, 2);
	OK(take(g, 1, MANY, KIB));
	for (int tag = 0; tag < MANY; tag++)
		OK(take_next(g, 1, tag, KIB));
}

CASE(progress_empties_the_queue_and_counts_its_work, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	int sent = fill_queue(b, 0, KIB);

	CHECK_GE(shmbell_progress(a), 1);
	for (int calls = 0; shmbell_progress(a); calls++)
		CHECK_LE(calls, sent);
	OK(put_within(b, 0, sent, KIB, 0));
	for (int tag = 0; tag <= sent; tag++)
		OK(take_next(a, 1, tag, KIB));
	CHECK_EQ(shmbell_progress(a), 0);
}

CASE(every_call_that_waits_makes_progress, MESSAGES)
{
	for (const struct waiting_call *each = waiting_calls; each->name; each++) {
		struct shmbell_group *a = JOIN(0, 3), *b = JOIN(1, 3), *c = JOIN(2, 3);
		struct background job;

		/* That one would match the message. */
		if (strcmp(each->name, "recv from any") != 0) {
			block(&job, each->call, a);
			OK(put(c, 0, 1, LARGE));
			shmbell_interrupt(a);
			FINISHES(-ECANCELED, &job);
			GIVES(-EMSGSIZE, recv_nothing(a, 2, 0));
		}
		leave(a);
		leave(b);
		leave(c);
	}
}

static void send_before_receiving(struct shmbell_group *g)
{
	int other = !shmbell_rank(g);

	OK(put(g, other, MANY, LARGE));
	for (int tag = 0; tag < MANY; tag++)
		OK(put(g, other, tag, KIB));
	OK(take_next(g, other, MANY, LARGE));
	for (int tag = 0; tag < MANY; tag++)
		OK(take_next(g, other, tag, KIB));
}

CASE(crossed_sends_complete, MESSAGES)
{
	ON_ALL_RANKS(send_before_receiving, 2);
}

CASE(sends_to_oneself_complete, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 1);

	send_many_then_one(g);
	OK(put(g, 0, 1, LARGE));
	for (int tag = 0; tag <= MANY; tag++)
		OK(take_next(g, 0, tag, KIB));
	OK(take_next(g, 0, 1, LARGE));
}

CASE(the_default_store_is_64_mib, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 1);
	void *zeros = mmap(NULL, 63 * MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(zeros != MAP_FAILED);
	OK(shmbell_send(g, 0, 1, zeros, 63 * MIB, PATIENCE));
	CHECK_NE(shmbell_send(g, 0, 2, zeros, LARGE, 200 * MS), 0);
	munmap(zeros, 63 * MIB);
}

CASE(a_send_to_oneself_beyond_the_store_fails_cleanly, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 1, SMALL_STORE);

	GIVES(-ETIMEDOUT, put_within(g, 0, 1, LARGE, BRIEF));
	OK(put(g, 0, 2, 32 * KIB));
	OK(take_next(g, 0, 2, 32 * KIB));
}

static void send_large(struct shmbell_group *g)
{
	OK(put(g, 0, 1, LARGE));
	reach(1);
}

CASE(a_message_too_large_for_the_store_waits_at_its_sender, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 2, SMALL_STORE);
	pid_t sender = SPAWN(send_large, 1, 2);

	until_asleep(sender);
	GIVES(-ETIMEDOUT, shmbell_recv(g, 1, 2, NULL, 0, NULL, 100 * MS));
	until_asleep(sender);
	CHECK_EQ(board->step, 0);
	OK(take(g, 1, 1, LARGE));
	reap(sender);
}

CASE(a_receive_behind_a_full_store_fails_and_loses_nothing, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 3, SMALL_STORE), *c = JOIN(2, 3);

	SPAWN(send_many_then_one, 1, 3);
	GIVES(-ENOBUFS, take(a, 1, MANY, KIB));
	GIVES(-ENOBUFS, take(a, SHMBELL_ANY_RANK, MANY, KIB));
	/* Another sender's message is not behind anything. */
	OK(put(c, 0, MANY + 1, KIB));
	let_news_arrive();
	OK(take(a, SHMBELL_ANY_RANK, MANY + 1, KIB));
	GIVES(-ETIMEDOUT, recv_nothing(a, 2, BRIEF));
	for (int tag = 0; tag <= MANY; tag++)
		OK(take_next(a, 1, tag, KIB));
}

static void send_long_then_short(struct shmbell_group *g)
{
	struct transfer out[101];

	for (int tag = 0; tag <= 100; tag++)
		out[tag] = start_send(g, 0, tag, tag ? KIB : LARGE);
	reach(1);
	for (int tag = 0; tag <= 100; tag++)
		OK(collect(&out[tag], NULL));
}

/* A receive of any tag could take nothing else to make room. */
CASE(later_messages_that_fill_the_store_do_not_strand_a_long_one, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 2, SMALL_STORE);

	SPAWN(send_long_then_short, 1, 2);
	await(1);
	OK(take_next(g, 1, 0, LARGE));
	for (int tag = 1; tag <= 100; tag++)
		OK(take_next(g, 1, tag, KIB));
}

CASE(a_full_store_stops_neither_bells_nor_collectives, MESSAGES | COLLECTIVES)
{
	struct shmbell_group *a = JOIN(0, 2, SMALL_STORE), *b = JOIN(1, 2);
	struct background job;

	do
		fill_queue(b, 0, KIB);
	while (shmbell_progress(a) > 0);
	if (has(BELLS)) {
		OK(shmbell_ring(b, 0, 1));
		CHECK_EQ(bells_rung(a), 1);
	}
	background(&job, shmbell_barrier, b);
	OK(shmbell_barrier(a, PATIENCE));
	FINISHES(0, &job);
}

CASE(empty_messages_count_as_256_bytes, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2, SMALL_STORE), *b = JOIN(1, 2);
	int queue = fill_queue(b, 0, 0), stored = 0;

	while (shmbell_progress(a) > 0) {
		stored += fill_queue(b, 0, 0);
		CHECK_LE(stored, 64 * KIB / 256 + queue);
	}
	GIVES(-ENOBUFS, shmbell_recv(a, 1, 1ULL << 40, NULL, 0, NULL, PATIENCE));
}

CASE(receiving_gives_the_room_back, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 1, SMALL_STORE);

	for (int round = 0; round < 300; round++) {
		OK(put(g, 0, 1, 48 * KIB + round));
		OK(put(g, 0, 2, 0));
		OK(put(g, 0, 3, 8));
		OK(take(g, 0, 3, 8));
		OK(take(g, 0, 2, 0));
		OK(take(g, 0, 1, 48 * KIB + round));
	}
}

static void take_large(struct shmbell_group *g)
{
	OK(take_next(g, 0, 1, LARGE));
}

CASE(slow_receivers_hold_up_only_sends_to_themselves, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 16);
	pid_t quick = SPAWN(take_large, 15, 16);

	for (int rank = 1; rank < 15; rank++) {
		stop_rank(SPAWN(idle, rank, 16));
		fill_queue(g, rank, 64 * KIB);
		fill_queue(g, rank, 4 * KIB);
		fill_queue(g, rank, KIB);
	}
	OK(put(g, 15, 1, LARGE));
	reap(quick);
}
