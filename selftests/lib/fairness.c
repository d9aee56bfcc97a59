// SPDX-License-Identifier: MIT
/* A receive from any rank serves the senders in turn. */
#include "requests.h"

#define ANY SHMBELL_ANY_RANK
#define SENDERS 3
#define EACH 20

static struct shmbell_group *g[1 + SENDERS];

/* Message n of each sender has the tag n. */
static int next_tag[1 + SENDERS];

static void join_all(void)
{
	for (int rank = 0; rank <= SENDERS; rank++)
		g[rank] = JOIN(rank, 1 + SENDERS);
}

static void send_from(int rank, int count)
{
	for (int i = 0; i < count; i++)
		OK(put(g[rank], 0, next_tag[rank] + i, 8));
	let_news_arrive();
}

static void store_all(void)
{
	exchange(g[0], g[0]);
}

/* Each of these takes the next message from any rank, and gives its sender. */
static int by_receive(void)
{
	struct shmbell_status status;
	char data[8];

	OK(shmbell_recv(g[0], ANY, SHMBELL_ANY_TAG, data, 8, &status, PATIENCE));
	CHECK_EQ(status.tag, next_tag[status.rank]++);
	return status.rank;
}

static int by_request(void)
{
	struct transfer in = post(g[0], ANY, SHMBELL_ANY_TAG, 8);

	OK(collect(&in, NULL));
	CHECK_EQ(in.status.tag, next_tag[in.status.rank]++);
	return in.status.rank;
}

static int by_claim(void)
{
	struct shmbell_message *message;
	struct shmbell_status status;

	OK(shmbell_claim(g[0], ANY, 0, 0, &message, &status, PATIENCE));
	OK(shmbell_discard(g[0], &message));
	CHECK_EQ(status.tag, next_tag[status.rank]++);
	return status.rank;
}

static int by_probe_and_receive(void)
{
	struct shmbell_status first, again;

	OK(shmbell_probe(g[0], ANY, 0, 0, &first, PATIENCE));
	OK(shmbell_probe(g[0], ANY, 0, 0, &again, PATIENCE));
	CHECK_EQ(again.rank, first.rank);
	CHECK_EQ(by_receive(), first.rank);
	return first.rank;
}

static int by_each_in_turn(void)
{
	static int calls;

	return ++calls % 2 ? by_receive() : by_claim();
}

/* The senders in the mask @stored have their messages in the store, and the rest in their queues. */
static void take_in_turn(int (*take_one)(void), unsigned int stored)
{
	int last;

	for (int rank = SENDERS; rank; rank--)
		if (stored & 1U << rank)
			send_from(rank, EACH);
	store_all();
	for (int rank = SENDERS; rank; rank--)
		if (!(stored & 1U << rank))
			send_from(rank, EACH);
	last = take_one();
	for (int i = 1; i < SENDERS * EACH; i++) {
		last = last % SENDERS + 1;
		CHECK_EQ(take_one(), last);
	}
	GIVES(-EAGAIN, recv_nothing(g[0], ANY, 0));
}

static void from_the_store_and_the_queues(int (*take_one)(void))
{
	join_all();
	for (unsigned int stored = 0; stored < 1U << SENDERS; stored++)
		take_in_turn(take_one, stored << 1);
}

CASE(receives_serve_senders_in_turn, MESSAGES)
{
	from_the_store_and_the_queues(by_receive);
}

CASE(requests_serve_senders_in_turn, MESSAGES)
{
	from_the_store_and_the_queues(by_request);
}

CASE(claims_and_receives_share_the_turn, MESSAGES)
{
	from_the_store_and_the_queues(by_each_in_turn);
}

CASE(a_probe_shows_whose_turn_it_is_and_does_not_use_it_up, MESSAGES)
{
	from_the_store_and_the_queues(by_probe_and_receive);
}

CASE(a_receive_gets_what_was_probed_though_others_have_sent_since, MESSAGES)
{
	join_all();
	for (int i = 0; i < 2 * SENDERS; i++) {
		struct shmbell_status status;
		int first = 1 + i / 2;

		send_from(first, 1);
		OK(shmbell_probe(g[0], ANY, 0, 0, &status, PATIENCE));
		for (int rank = 1; rank <= SENDERS; rank++)
			if (rank != first)
				send_from(rank, 1);
		if (i % 2)
			store_all();
		for (int n = 0; n < SENDERS; n++)
			CHECK_EQ(by_receive(), (first - 1 + n) % SENDERS + 1);
	}
}

CASE(a_sender_with_no_matching_message_is_passed_over, MESSAGES)
{
	struct shmbell_status status;
	int last = 0;

	join_all();
	for (int rank = 1; rank <= SENDERS; rank++)
		for (int i = 0; i < EACH; i++)
			OK(put(g[rank], 0, rank == 2, 0));
	let_news_arrive();
	for (int i = 0; i < 2 * EACH; i++) {
		OK(shmbell_recv(g[0], ANY, 0, NULL, 0, &status, PATIENCE));
		CHECK(status.rank != 2 && status.rank != last);
		last = status.rank;
	}
}

CASE(a_newcomer_does_not_wait_for_a_backlog, MESSAGES)
{
	join_all();
	for (int tag = 0; tag < 2000; tag++) {
		OK(put(g[1], 0, tag, 8));
		progress(g[0]);
	}
	for (int round = 0; round < 10; round++) {
		for (int i = 0; i <= round; i++)
			CHECK_EQ(by_receive(), 1);
		send_from(2 + round % 2, 1);
		CHECK_EQ(by_receive(), 2 + round % 2);
	}
}

enum {
	FLOODER = 1,
	QUIET,
	BULKY
};

static void keep_sending(struct shmbell_group *sender)
{
	size_t bytes = shmbell_rank(sender) == BULKY ? MIB : 8;
	void *data = allocate(bytes);

	pattern_fill(data, bytes, 1);
	for (;;)
		OK(shmbell_send(sender, 0, 1, data, bytes, SHMBELL_FOREVER));
}

CASE(neither_a_flood_nor_long_messages_starve_a_sender, MESSAGES)
{
	struct shmbell_group *server = JOIN(0, 4), *quiet = JOIN(QUIET, 4);
	int64_t deadline = now() + 2 * PATIENCE;
	void *data = allocate(MIB);
	struct shmbell_status status;
	int served[4] = {};

	SPAWN(keep_sending, FLOODER, 4);
	SPAWN(keep_sending, BULKY, 4);
	while (served[FLOODER] < EACH || served[BULKY] < EACH) {
		int others = 0;

		CHECK_LE(now(), deadline);
		/* A server that is slower than its clients. */
		nap(MS);
		OK(put(quiet, 0, 1, 8));
		let_news_arrive();
		do {
			CHECK_LE(others++, SENDERS);
			OK(shmbell_recv(server, ANY, 1, data, MIB, &status, PATIENCE));
			CHECK(pattern_holds(data, status.bytes, 1));
			served[status.rank]++;
		} while (status.rank != QUIET);
	}
	free(data);
}
