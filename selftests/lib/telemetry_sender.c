// SPDX-License-Identifier: MIT
/* The send thread alone, below the counters: this program is its producer. */
#include "suite.h"
#include "support/collector.h"

#undef ARRAY_SIZE
#undef KIB
#undef MIB
#include "telemetry/sender.h"

#define PRODUCERS 4
#define EACH 500

static int prepare(struct shmbell_loop *loop)
{
	return 0;
}

static void nothing(void)
{
}

static int ignore(uint32_t type, const unsigned char *body, size_t bytes)
{
	return 0;
}

static bool settled(bool fresh)
{
	return true;
}

static void start_sender(int64_t delay)
{
	static const struct sender_ops ops = { prepare, nothing, nothing, ignore,
					       nothing, settled, nothing };
	struct endpoint endpoint;

	OK(endpoint_parse(collector.address, &endpoint));
	OK(sender_start(&endpoint, &ops, delay));
}

static int flush(struct shmbell_group *g, int64_t timeout)
{
	return sender_flush(timeout);
}

static void greet(void)
{
	collector_greet();
	EVENTUALLY(sender_state() == SHMBELL_TELEMETRY_ACTIVE);
	OK(flush(NULL, PATIENCE));
}

static void begin(int64_t delay)
{
	collector_listen(NULL);
	start_sender(delay);
	greet();
}

static uint64_t drops(void)
{
	return __atomic_load_n(&sender_drops, __ATOMIC_RELAXED);
}

/* A packet whose type is @number, not 0, and whose body repeats its low byte. */
static bool try_commit(uint32_t number, size_t bytes, enum urgency urgency)
{
	uint32_t header[] = { number, bytes - 8 };
	struct packet *packet = sender_reserve(bytes);

	if (!packet)
		return false;
	memset(packet->data, (int)number, bytes);
	memcpy(packet->data, header, sizeof(header));
	sender_commit(packet, bytes, urgency);
	return true;
}

static uint32_t next_number(void)
{
	while (collector_raw() == METADATA)
		;
	for (size_t i = 0; collector.type != END_OF_STREAM && i < collector.bytes; i++)
		CHECK_EQ(collector.body[i], collector.type & 0xff);
	return collector.type;
}

/* Fill the socket and the pool. Gives the number of packets, the first of which is larger. */
static uint32_t stall(void)
{
	uint32_t count = 0;

	CHECK(try_commit(++count, 2 * MIB, SEND_NOW));
	while (try_commit(count + 1, PACKET_BYTES - 1, SEND_NOW))
		count++;
	CHECK_EQ(count, POOL_PACKETS);
	return count;
}

CASE(sends_in_order_and_skips_empty_packets, 0)
{
	struct packet *first, *second;

	begin(SHMBELL_FOREVER / 2);
	first = sender_reserve(8);
	second = sender_reserve(8);
	CHECK(first && second);
	CHECK(try_commit(1, 9, SEND_SOON));
	sender_commit(second, 0, SEND_NOW);
	memcpy(first->data, (uint32_t[]){ 2, 0 }, 8);
	sender_commit(first, 8, SEND_SOON);
	CHECK(try_commit(3, PACKET_BYTES, SEND_NOW));
	for (uint32_t number = 1; number <= 3; number++)
		CHECK_EQ(next_number(), number);
	sender_stop();
	CHECK_EQ(next_number(), END_OF_STREAM);
	CHECK_EQ(drops(), 0);
}

CASE(the_delay_sends_what_no_commit_woke_it_for, 0)
{
	begin(BRIEF);
	for (uint32_t number = 1; number <= 3; number++) {
		CHECK(try_commit(number, 8, SEND_SOON));
		CHECK_EQ(next_number(), number);
	}
	sender_stop();
}

CASE(half_a_pool_does_not_wait_for_the_delay, 0)
{
	begin(SHMBELL_FOREVER / 2);
	for (uint32_t number = 1; number <= POOL_PACKETS / 2; number++)
		CHECK(try_commit(number, 8, SEND_SOON));
	CHECK_EQ(next_number(), 1);
	sender_stop();
}

CASE(a_full_pool_refuses_and_overwrites_nothing, 0)
{
	uint32_t count;

	begin(BRIEF);
	count = stall();
	CHECK(!sender_reserve(8));
	for (uint32_t number = 1; number <= count; number++)
		CHECK_EQ(next_number(), number);
	OK(flush(NULL, PATIENCE));
	CHECK_EQ(drops(), 0);

	CHECK(try_commit(1, 2 * MIB, SEND_NOW));
	CHECK(!sender_reserve(PACKET_BYTES + 1));
	sender_stop();
}

CASE(a_failed_write_is_a_drop_and_fails_the_flush, 0)
{
	struct background job;
	uint32_t count;

	begin(BRIEF);
	count = stall();
	block(&job, flush, NULL);
	close(collector.listener);
	collector_hang_up();
	FINISHES(-ENOTCONN, &job);
	CHECK_EQ(drops(), count);

	CHECK(try_commit(1, 8, SEND_NOW));
	CHECK_EQ(drops(), count + 1);
	sender_stop();
}

CASE(a_blocked_write_does_not_hold_up_the_stop, 0)
{
	struct background job;
	uint32_t count;

	begin(BRIEF);
	count = stall();
	GIVES(-ETIMEDOUT, flush(NULL, BRIEF));
	SAYS("to read");
	block(&job, flush, NULL);
	sender_stop();
	FINISHES(-ENOTCONN, &job);
	CHECK_EQ(drops(), count);
	CHECK(!sender_reserve(8));
}

CASE(every_flush_waits_for_all_before_it_and_no_more, 0)
{
	struct background jobs[3];
	uint32_t count = 1;
	pid_t thread;

	begin(BRIEF);
	CHECK(try_commit(count, 2 * MIB, SEND_NOW));
	for (int i = 0; i < 3; i++)
		block(&jobs[i], flush, NULL);
	thread = send_thread();
	until_asleep(thread);
	CHECK(!jobs[0].done && !jobs[1].done && !jobs[2].done);

	/* More than the socket can hold, and never read. */
	while (try_commit(count + 1, PACKET_BYTES, SEND_NOW))
		count++;
	CHECK_EQ(next_number(), 1);
	EVENTUALLY(try_commit(++count, 2 * MIB, SEND_NOW));
	for (int i = 0; i < 3; i++)
		FINISHES(0, &jobs[i]);
	GIVES(-ETIMEDOUT, flush(NULL, BRIEF));
	sender_stop();
}

static int close_sender(struct shmbell_group *g, int64_t timeout)
{
	return sender_close(timeout);
}

CASE(nothing_follows_the_close, 0)
{
	struct background job;

	begin(BRIEF);
	CHECK(try_commit(1, 8, SEND_SOON));
	background(&job, close_sender, NULL);
	CHECK_EQ(next_number(), 1);
	CHECK_EQ(next_number(), END_OF_STREAM);
	collector_hang_up();
	FINISHES(0, &job);
	EVENTUALLY(sender_state() == SHMBELL_TELEMETRY_NOT_CONNECTED);
	CHECK(try_commit(2, 2 * MIB, SEND_NOW));
	GIVES(-ENOTCONN, flush(NULL, PATIENCE));
	sender_stop();
	CHECK_EQ(drops(), 1);
}

CASE(what_a_collector_leaves_unread_is_a_drop, 0)
{
	begin(BRIEF);
	CHECK(try_commit(1, 8, SEND_NOW));
	OK(flush(NULL, PATIENCE));
	close(collector.listener);
	collector_hang_up();
	EVENTUALLY(drops() == 1);
	sender_stop();
}

CASE(a_commit_before_the_acknowledgement_sends_nothing, 0)
{
	int64_t began = now();

	collector_listen(NULL);
	start_sender(BRIEF);
	collector_accept();
	CHECK_EQ(collector_next(), METADATA);
	CHECK(try_commit(1, 8, SEND_NOW));
	CHECK_EQ(drops(), 1);
	GIVES(-ETIMEDOUT, flush(NULL, BRIEF));
	SAYS("to acknowledge");

	CHECK_EQ(collector_next(), METADATA);
	CHECK_GE(now() - began, SECOND);
	until_asleep(send_thread());
	sender_stop();
}

CASE(the_first_commit_after_a_restart_is_sent, 0)
{
	collector_listen(NULL);
	for (uint32_t number = 1; number <= 30; number++) {
		start_sender(SHMBELL_FOREVER / 2);
		collector_greet();
		while (sender_state() != SHMBELL_TELEMETRY_ACTIVE)
			sched_yield();
		CHECK(try_commit(number, 8, SEND_NOW));
		CHECK_EQ(next_number(), number);
		sender_stop();
		collector_hang_up();
	}
}

static int produce(struct shmbell_group *g, int64_t timeout)
{
	uint32_t producer = board->value[0]++;

	for (uint32_t i = 1; i <= EACH; i++)
		EVENTUALLY(try_commit(producer << 16 | i, 8 + i, i % 2 ? SEND_SOON : SEND_NOW));
	return flush(NULL, timeout);
}

CASE(each_of_many_producers_keeps_its_order, 0)
{
	struct background jobs[PRODUCERS];
	uint32_t latest[PRODUCERS] = { 0 };

	begin(BRIEF);
	for (int i = 0; i < PRODUCERS; i++)
		background(&jobs[i], produce, NULL);
	for (int i = 0; i < PRODUCERS * EACH; i++) {
		uint32_t number = next_number();

		CHECK_LE(number >> 16, PRODUCERS - 1);
		CHECK_EQ(number & 0xffff, ++latest[number >> 16]);
	}
	for (int i = 0; i < PRODUCERS; i++)
		FINISHES(0, &jobs[i]);
	CHECK_EQ(drops(), 0);
	sender_stop();
}
