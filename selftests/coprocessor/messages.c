// SPDX-License-Identifier: MIT
/* The firmware header's messages, against the library. */
#include "support/rig.h"

#define LONG (MIB + 3) /* more than a queue and a quota of blocks hold */

static struct shmbell_request *isend(struct shmbell_group *g, uint64_t tag, const void *data,
				     size_t bytes)
{
	struct shmbell_request *request;

	OK(shmbell_isend(g, 1, tag, data, bytes, &request));
	return request;
}

static void cancel(struct shmbell_group *g, struct shmbell_request *request)
{
	OK(shmbell_request_cancel(g, request));
	GIVES(-ECANCELED, shmbell_request_wait(g, &request, NULL, 0));
}

static void exchange_all_sizes(struct shmbell_group *g)
{
	static const size_t sizes[] = { 1024, 4096, 8192, 16384, 131072, LONG };

	for (size_t i = 0; i < 120 + 3 * ARRAY_SIZE(sizes); i++) {
		size_t bytes = i < 120 ? i : sizes[(i - 120) / 3] + i % 3 - 1;
		uint64_t tag = i << 56 | i;
		void *data = patterned(bytes, tag);
		struct shmbell_request *request = isend(g, tag, data, bytes);

		fw_take(g, i % 2 ? 0 : SHMBELL_FW_ANY_RANK, tag, bytes);
		CHECK_EQ(got.peer, info_of(g, 0).peer);
		CHECK_EQ(got.rank, 0);
		OK(shmbell_request_wait(g, &request, NULL, PATIENCE));
		free(data);
		FW(0, fw_put(g, got.peer, tag, bytes));
		OK(take_next(g, 1, tag, bytes));
	}
	FW(-EAGAIN, fw_try(SHMBELL_FW_ANY_RANK));
}

CASE(every_size_goes_both_ways, MESSAGES)
{
	exchange_all_sizes(RIG(2));
}

CASE(every_size_goes_through_short_queues, MESSAGES)
{
	exchange_all_sizes(RIG(17));
}

CASE(nothing_overtakes_a_long_request, MESSAGES)
{
	struct shmbell_group *g = RIG(2);
	static const size_t sizes[] = { LONG, 8, LONG, 20000, 8 };
	struct shmbell_request *requests[ARRAY_SIZE(sizes)];
	void *data[ARRAY_SIZE(sizes)];

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		data[i] = patterned(sizes[i], i);
		requests[i] = isend(g, i, data[i], sizes[i]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		fw_take(g, 0, i, sizes[i]);
		OK(shmbell_request_wait(g, &requests[i], NULL, PATIENCE));
		free(data[i]);
	}
}

CASE(a_full_queue_wakes_its_sender_when_it_has_room, MESSAGES)
{
	struct shmbell_group *g = RIG(2);
	int sent = 0, ret;

	while (!(ret = shmbell_fw_send(&fw, 0, sent, NULL, 0)))
		sent++;
	FW(-EAGAIN, ret);
	CHECK_EQ(sent, 4095);
	fw_settle();
	for (int i = 0; i < sent; i++)
		OK(take_next(g, 1, i, 0));
	fw_is_woken();
	FW(0, shmbell_fw_send(&fw, 0, 0, NULL, 0));
	OK(take_next(g, 1, 0, 0));

	sent = fill_queue(g, 1, 100);
	settle(g);
	for (int i = 0; i < sent; i++)
		fw_take(g, 0, i, 100);
	CHECK(readable(shmbell_fd(g), PATIENCE));
}

/* After the hello, this record's second slot is slot 2. A lap later it must not look complete. */
CASE(old_data_is_not_taken_for_a_record, MESSAGES)
{
	struct shmbell_group *g = RIG(2);
	uint32_t words[16] = { [12] = 4096 + 2 + 1 };

	FW(0, shmbell_fw_send(&fw, 0, 0, words, sizeof(words)));
	OK(shmbell_recv(g, 1, 0, words, sizeof(words), NULL, PATIENCE));
	for (int i = 0; i < 4100; i++) {
		FW(0, shmbell_fw_send(&fw, 0, i, NULL, 0));
		OK(take_next(g, 1, i, 0));
		GIVES(-EAGAIN, recv_nothing(g, 1, 0));
	}
}

CASE(a_message_that_is_too_long_stays_until_it_is_dropped, MESSAGES)
{
	struct shmbell_group *g = RIG(2);
	static const size_t sizes[] = { 1, 20000, LONG };

	FW(-EINVAL, shmbell_fw_drop(&fw, 0));
	for (size_t i = 0; i < 2 * ARRAY_SIZE(sizes); i++) {
		size_t bytes = sizes[i / 2];
		void *data = patterned(bytes, 1);
		struct shmbell_request *first = isend(g, 1, data, bytes),
				       *next = isend(g, 2, "", 0);

		FW(-EMSGSIZE, shmbell_fw_recv(&fw, 0, data, bytes - 1, &got));
		FW(-EMSGSIZE, fw_try(SHMBELL_FW_ANY_RANK));
		CHECK_EQ(got.bytes, bytes);
		CHECK_EQ(got.tag, 1);
		if (i % 2)
			FW(0, shmbell_fw_drop(&fw, 0));
		else
			fw_take(g, 0, 1, bytes);
		fw_take(g, 0, 2, 0);
		OK(shmbell_request_wait(g, &first, NULL, PATIENCE));
		OK(shmbell_request_wait(g, &next, NULL, PATIENCE));
		free(data);
	}
}

CASE(a_drop_spares_the_message_after_a_withdrawn_one, MESSAGES)
{
	struct shmbell_group *g = RIG(2);
	void *data = patterned(LONG, 1);
	struct shmbell_request *request = isend(g, 1, data, LONG);

	FW(-EMSGSIZE, fw_try(0));
	cancel(g, request);
	OK(put(g, 1, 2, 10));
	FW(0, shmbell_fw_drop(&fw, 0));
	fw_take(g, 0, 2, 10);
	free(data);
}

CASE(a_buffer_serves_one_message_at_a_time, MESSAGES)
{
	struct shmbell_group *g = RIG(3, STEPWISE), *other = JOIN(2, 3);
	char *data = patterned(LONG, 1), *buffer = allocate(LONG);
	struct shmbell_request *request = isend(g, 1, data, LONG);

	FW(-EINPROGRESS, shmbell_fw_recv(&fw, 0, buffer, LONG, &got));
	OK(put(other, 1, 2, 10));
	FW(-EINPROGRESS, shmbell_fw_recv(&fw, SHMBELL_FW_ANY_RANK, buffer, LONG, &got));
	CHECK_EQ(got.rank, 0);
	FW(-EBUSY, shmbell_fw_recv(&fw, 2, buffer, LONG, &got));
	FW(-EBUSY, shmbell_fw_recv(&fw, 0, buffer, LONG - 1, &got));
	FW(-EBUSY, fw_try(0));
	fw_take(other, SHMBELL_FW_ANY_RANK, 2, 10);

	FW(0, shmbell_fw_drop(&fw, 0));
	memset(buffer, 0, LONG);
	EVENTUALLY(fw_try(0) == -EAGAIN && !shmbell_request_wait(g, &request, NULL, 0));
	OK(put(g, 1, 3, 10));
	fw_take(g, 0, 3, 10);
	CHECK(!buffer[0] && !memcmp(buffer, buffer + 1, LONG - 1));
	free(data);
	free(buffer);
}

CASE(a_withdrawn_message_is_not_delivered, MESSAGES)
{
	struct shmbell_group *g = RIG(2, STEPWISE);
	char *data = patterned(LONG, 1), *buffer = allocate(LONG);

	FW(-EINVAL, shmbell_fw_withdraw(&fw, 0));
	for (int rounds = 0; rounds < 3; rounds++) {
		struct shmbell_request *request = isend(g, 1, data, LONG);

		for (int i = 0; i < rounds; i++) {
			FW(-EINPROGRESS, shmbell_fw_recv(&fw, 0, buffer, LONG, &got));
			if (!i)
				shmbell_progress(g);
		}
		cancel(g, request);
		FW(-EAGAIN, shmbell_fw_recv(&fw, 0, buffer, LONG, &got));
		OK(put(g, 1, 2, 10));
		fw_take(g, 0, 2, 10);

		FW(-EINPROGRESS, shmbell_fw_send(&fw, 0, 1, data, LONG));
		for (int i = 0; i < rounds; i++) {
			shmbell_progress(g);
			FW(-EINPROGRESS, shmbell_fw_send(&fw, 0, 1, data, LONG));
		}
		FW(-EBUSY, shmbell_fw_send(&fw, 0, 2, data, 10));
		FW(0, shmbell_fw_withdraw(&fw, 0));
		FW(0, fw_put(g, 0, 2, 10));
		OK(take_next(g, 1, 2, 10));
	}
	free(data);
	free(buffer);
}

CASE(two_firmware_ranks_cross_long_messages, MESSAGES)
{
	static struct shmbell_fw_link other_links[3];
	char *data = patterned(LONG, 1), *buffers[] = { allocate(LONG), allocate(LONG) };
	int sent[] = { -EINPROGRESS, -EINPROGRESS }, received[] = { -EAGAIN, -EAGAIN };
	struct shmbell_fw other, *both[] = { &fw, &other };

	RIG(3);
	FW(0, shmbell_fw_join(&other, &station.fw, 2, other_links, 3));
	for (int turn = 0; received[0] || received[1]; turn++) {
		int i = turn % 2;

		CHECK_LE(turn, 100);
		/* They go on only as far as they are told to. */
		if (!shmbell_fw_arm(both[i]))
			continue;
		if (sent[i])
			sent[i] = shmbell_fw_send(both[i], 2 - i, 1, data, LONG);
		if (received[i])
			received[i] = shmbell_fw_recv(both[i], 2 - i, buffers[i], LONG, &got);
	}
	for (int i = 0; i < 2; i++) {
		FW(0, sent[i]);
		CHECK(pattern_holds(buffers[i], LONG, 1));
		free(buffers[i]);
	}
	free(data);
}

CASE(ranks_take_turns_and_one_can_send_to_itself, MESSAGES)
{
	struct shmbell_group *g = RIG(3), *other = JOIN(2, 3);

	for (int i = 0; i < 2; i++) {
		OK(put(g, 1, 0, 10));
		FW(0, fw_put(g, 1, 1, 10));
		OK(put(other, 1, 2, 10));
	}
	for (int i = 0; i < 6; i++)
		fw_take(g, SHMBELL_FW_ANY_RANK, i % 3, 10);
}

CASE(bad_arguments_are_refused, MESSAGES)
{
	struct shmbell_group *g = RIG(3);

	FW(-EINVAL, shmbell_fw_send(&fw, 3, 0, NULL, 0));
	FW(-EINVAL, shmbell_fw_send(&fw, SHMBELL_FW_ANY_RANK, 0, NULL, 0));
	FW(-EINVAL, shmbell_fw_send(&fw, info_of(g, 0).peer + (1LL << 32), 0, NULL, 0));
	FW(-EINVAL, shmbell_fw_send(&fw, 0, UINT64_MAX, NULL, 0));
	FW(-EINVAL, shmbell_fw_send(&fw, 0, 0, NULL, 1));
	FW(-EAGAIN, shmbell_fw_send(&fw, 2, 0, NULL, 0));
	FW(-EINVAL, fw_try(3));
	FW(-EINVAL, fw_try(SHMBELL_FW_ALL_RANKS));
	FW(-EINVAL, shmbell_fw_recv(&fw, 0, NULL, 1, &got));
	FW(-EINVAL, shmbell_fw_recv(&fw, 0, NULL, 0, NULL));
	FW(-EINVAL, shmbell_fw_drop(&fw, 3));
	FW(-EINVAL, shmbell_fw_withdraw(&fw, 3));
	FW(-EINVAL, shmbell_fw_ring(&fw, 3, 1));
	FW(-EINVAL, shmbell_fw_ring(&fw, 0, 0));
	GIVES(-EAGAIN, recv_nothing(g, 1, 0));
}
