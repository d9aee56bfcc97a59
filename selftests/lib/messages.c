// SPDX-License-Identifier: MIT
/* Sending, receiving and matching. */
#include "suite.h"

CASE(the_status_describes_the_message, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 3), *c = JOIN(2, 3);
	struct shmbell_status status;
	char buffer[16] = "###############";

	memset(&status, 0xff, sizeof(status));
	OK(shmbell_send(c, 0, SHMBELL_ANY_TAG - 1, "hello", 5, 0));
	OK(shmbell_recv(a, SHMBELL_ANY_RANK, SHMBELL_ANY_TAG, buffer, 16, &status, PATIENCE));
	CHECK(!strcmp(buffer, "hello##########"));
	CHECK_EQ(status.rank, 2);
	CHECK_EQ(status.peer, info_of(a, 2).peer);
	CHECK_EQ(status.tag, SHMBELL_ANY_TAG - 1);
	CHECK_EQ(status.bytes, 5);
	CHECK_EQ(status.flags | status.reserved[0] | status.reserved[1], 0);
	OK(put(a, status.peer, 1, 8));
	OK(take(c, 0, 1, 8));
	GIVES(-EAGAIN, recv_nothing(a, SHMBELL_ANY_RANK, 0));
}

CASE(an_empty_message_needs_no_buffer, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 1);

	OK(shmbell_send(g, 0, 0, NULL, 0, 0));
	OK(shmbell_recv(g, 0, 0, NULL, 0, NULL, PATIENCE));
	GIVES(-EAGAIN, recv_nothing(g, 0, 0));
}

CASE(all_64_bits_of_a_tag_count, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);

	for (int bit = 0; bit < 64; bit++) {
		OK(put(b, 0, 1ULL << bit, 8));
		GIVES(-EAGAIN, shmbell_recv(a, 1, 0, NULL, 0, NULL, 0));
	}
	for (int bit = 63; bit >= 0; bit--)
		OK(take(a, 1, 1ULL << bit, 8));
}

CASE(a_receive_takes_the_oldest_match, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 3), *b = JOIN(1, 3), *c = JOIN(2, 3);

	OK(put(b, 0, 1, 10));
	OK(put(b, 0, 2, 20));
	OK(put(c, 0, 2, 21));
	OK(put(b, 0, 1, 30));
	OK(put(b, 0, 3, 40));
	OK(put(c, 0, 4, 41));
	OK(take(a, 2, 2, 21));
	OK(take(a, SHMBELL_ANY_RANK, 3, 40));
	OK(put(b, 0, 1, 50));
	OK(take(a, SHMBELL_ANY_RANK, 1, 10));
	OK(take_next(a, 1, 2, 20));
	OK(take(a, 1, 1, 30));
	OK(take_next(a, 1, 1, 50));
	GIVES(-EAGAIN, recv_nothing(a, 1, 0));
	OK(take_next(a, SHMBELL_ANY_RANK, 4, 41));
}

/* An odd offset too, so that no copy may rely on alignment; and nothing beyond the end changes. */
static void exchange(struct shmbell_group *g, size_t bytes)
{
	char *buffer = allocate(bytes + 2);

	if (shmbell_rank(g)) {
		pattern_fill(buffer + 1, bytes, bytes);
		OK(shmbell_send(g, 0, bytes, buffer + 1, bytes, PATIENCE));
	} else {
		struct shmbell_status status;

		buffer[0] = buffer[bytes + 1] = '#';
		OK(shmbell_recv(g, 1, SHMBELL_ANY_TAG, buffer + 1, bytes + 1, &status, PATIENCE));
		CHECK_EQ(status.bytes, bytes);
		CHECK_EQ(status.tag, bytes);
		if (!pattern_holds(buffer + 1, bytes, bytes) || buffer[0] != '#' ||
		    buffer[bytes + 1] != '#')
			FAIL("a message of %zu bytes is spoilt", bytes);
	}
	free(buffer);
}

static void exchange_every_size(struct shmbell_group *g)
{
	for (size_t bytes = 0; bytes <= KIB + 130; bytes++)
		exchange(g, bytes);
	for (size_t power = 2 * KIB; power <= 8 * MIB; power *= 2)
		for (size_t bytes = power - 1; bytes <= power + 1; bytes++)
			exchange(g, bytes);
}

static void between_processes(rank_fn *body, int ranks, uint32_t flags)
{
	struct shmbell_group *g = JOIN(0, ranks, .flags = flags);
	pid_t sender = SPAWN(body, 1, ranks, .flags = flags);

	body(g);
	reap(sender);
}

CASE(every_size_arrives_whole, MESSAGES)
{
	between_processes(exchange_every_size, 2, 0);
}

CASE(every_size_arrives_whole_with_one_thread_and_many_ranks, MESSAGES)
{
	between_processes(exchange_every_size, 40, SHMBELL_ONE_THREAD);
}

static void exchange_mixed_sizes(struct shmbell_group *g)
{
	uint64_t state = test_seed();

	for (size_t total = 0; total < 24 * MIB;) {
		size_t bytes = random_below(&state, 2U << random_below(&state, 18));

		exchange(g, bytes);
		total += bytes;
	}
}

CASE(mixed_sizes_keep_their_order_as_queues_wrap, MESSAGES)
{
	between_processes(exchange_mixed_sizes, 2, 0);
}

CASE(a_small_send_needs_only_queue_space, MESSAGES)
{
	static const size_t sizes[] = { 0, 8, 100, KIB };
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);

	for (size_t i = 0; i < 2 * ARRAY_SIZE(sizes); i++) {
		size_t bytes = sizes[i % ARRAY_SIZE(sizes)];
		int sent = fill_queue(b, 0, bytes);

		CHECK_GE(sent, 1);
		GIVES(-ETIMEDOUT, put_within(b, 0, sent, bytes, MS));
		for (int tag = 0; tag < sent; tag++)
			OK(take_next(a, 1, tag, bytes));
		GIVES(-EAGAIN, recv_nothing(a, 1, 0));
	}
}

static int put_one_kib(struct shmbell_group *g, int64_t timeout)
{
	return put_within(g, !shmbell_rank(g), 1000000, KIB, timeout);
}

CASE(a_send_waits_for_queue_space, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	int sent = fill_queue(b, 0, KIB);
	struct background job;

	block(&job, put_one_kib, b);
	for (int tag = 0; tag < sent; tag++)
		OK(take_next(a, 1, tag, KIB));
	FINISHES(0, &job);
	OK(take_next(a, 1, 1000000, KIB));
}

CASE(a_send_waits_for_the_first_holder, MESSAGES)
{
	int from = has(LEADERLESS), to = !from;
	struct shmbell_group *b = JOIN(from, 2), *a;
	struct background job;

	GIVES(-EAGAIN, put_within(b, to, 1, 8, 0));
	GIVES(-ETIMEDOUT, put_within(b, to, 2, 8, BRIEF));
	SAYS("rank %d", to);
	block(&job, put_one_kib, b);
	a = JOIN(to, 2);
	FINISHES(0, &job);
	leave(b);
	OK(take_next(a, from, 1000000, KIB));
}

static int take_from_one(struct shmbell_group *g, int64_t timeout)
{
	return take(g, 1, 1, 8);
}

CASE(a_receive_waits_for_the_first_holder, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 2);
	struct background job;

	block(&job, take_from_one, g);
	visit(1, 2, 1, LEAVES);
	FINISHES(0, &job);
}

static const size_t oversized[] = { 1, 100, KIB + 1, 100 * KIB, LARGE };

static void send_oversized(struct shmbell_group *g)
{
	for (size_t i = 0; i < ARRAY_SIZE(oversized); i++)
		OK(put(g, 0, i, oversized[i]));
}

CASE(a_buffer_too_small_consumes_nothing, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 2);

	SPAWN(send_oversized, 1, 2);
	for (size_t i = 0; i < ARRAY_SIZE(oversized); i++) {
		void *buffer = allocate(oversized[i] - 1);

		for (int again = 0; again < 3; again++) {
			struct shmbell_status status = {};

			GIVES(-EMSGSIZE,
			      shmbell_recv(g, again ? 1 : SHMBELL_ANY_RANK, SHMBELL_ANY_TAG, buffer,
					   oversized[i] - 1, &status, PATIENCE));
			CHECK_EQ(status.bytes, oversized[i]);
			CHECK_EQ(status.tag, i);
			CHECK_EQ(status.rank, 1);
			CHECK_EQ(status.flags, 0);
			if (again)
				CHECK_GE(shmbell_progress(g), 0);
		}
		free(buffer);
		OK(take_next(g, 1, i, oversized[i]));
	}
}

static void send_numbered(struct shmbell_group *g)
{
	for (int number = 0; number < 500; number++)
		OK(put(g, 0, number, number * 7));
}

CASE(a_wildcard_keeps_each_senders_order, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 5);
	struct shmbell_status status;
	char buffer[4 * KIB];
	int next[5] = {};

	for (int rank = 1; rank < 5; rank++)
		SPAWN(send_numbered, rank, 5);
	for (int i = 0; i < 4 * 500; i++) {
		OK(shmbell_recv(g, SHMBELL_ANY_RANK, SHMBELL_ANY_TAG, buffer, sizeof(buffer),
				&status, PATIENCE));
		CHECK(status.rank >= 1 && status.rank < 5);
		CHECK_EQ(status.tag, next[status.rank]++);
		CHECK_EQ(status.bytes, status.tag * 7);
		CHECK(pattern_holds(buffer, status.bytes, status.tag));
	}
}

CASE(a_busy_sender_does_not_starve_another, MESSAGES)
{
	struct shmbell_group *groups[] = { JOIN(0, 3), JOIN(1, 3), JOIN(2, 3) };
	struct shmbell_status status;

	for (int busy = 1; busy <= 2; busy++) {
		int received = 0;

		OK(put(groups[busy], 0, 1, 0));
		OK(put(groups[3 - busy], 0, 1, 0));
		do {
			CHECK_LE(received++, 10000);
			OK(put(groups[busy], 0, 1, 0));
			OK(shmbell_recv(groups[0], SHMBELL_ANY_RANK, 1, NULL, 0, &status,
					PATIENCE));
		} while (status.rank == busy);
		while (!recv_nothing(groups[0], busy, 0))
			;
	}
}
