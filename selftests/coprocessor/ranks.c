// SPDX-License-Identifier: MIT
/* The firmware header's joins, ends, bells and sleep, against the library. */
#include <linux/shmbell.h>
#include <shmbell/device.h>

#include "support/rig.h"

static void fw_reset(void)
{
	shmbell_fw_start(&station.fw);
	FW(0, fw_join(1));
}

CASE(a_join_that_cannot_work_is_refused, MESSAGES)
{
	struct shmbell_group *g = RIG(3);
	struct shmbell_header *header = station.fw.memory;
	struct shmbell_fw_station bad[] = { station.fw, station.fw, station.fw, station.fw };

	FW(-EBUSY, fw_join(0));
	FW(-ESHUTDOWN, fw_try(0));
	FW(-EBUSY, fw_join(1));
	GIVES(-EBUSY, TRY_JOIN(1, 3));
	FW(-EINVAL, fw_join(3));
	FW(-ENOMEM, shmbell_fw_join(&fw, &station.fw, 2, links, 2));

	bad[0].memory = (char *)header + 2;
	bad[1].number = 512;
	bad[2].ring = NULL;
	for (int i = 0; i < 3; i++)
		FW(-EINVAL, shmbell_fw_join(&fw, &bad[i], 2, links, 3));
	bad[3].bytes = SHMBELL_HEADER_BYTES + header->format.shape.bytes - 1;
	FW(-EPROTO, shmbell_fw_join(&fw, &bad[3], 2, links, 3));

	for (size_t i = 0; i < sizeof(header->format); i++) {
		((char *)header)[i] ^= 1;
		FW(i < 4 ? -ENOMEDIUM : -EPROTO, fw_join(2));
		((char *)header)[i] ^= 1;
	}
	header->claim[511] = 2 + 1;
	FW(-EAGAIN, fw_join(2));
	header->claim[511] = SHMBELL_CLAIM_ALL;
	FW(-EAGAIN, fw_join(2));
	CHECK_EQ(header->claim[station.fw.number], 0);
	CHECK_EQ(info_of(g, 2).state, SHMBELL_PEER_NEVER_HELD);
	header->claim[511] = 1;
	FW(0, fw_join(2));
	CHECK_EQ(shmbell_fw_ranks(&fw), 3);
}

#define RACES 2000

static void contend(int unused)
{
	station_connect(&station, address);
	for (int won = 0; won < RACES;) {
		if (fw_join(1)) {
			sched_yield();
			continue;
		}
		CHECK_EQ(board->value[0]++, 0);
		won++;
		board->value[0]--;
		shmbell_fw_leave(&fw);
	}
}

CASE(two_stations_never_both_win_a_rank, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t first = start(contend, 0), second = start(contend, 0);

	reap(first);
	reap(second);
	CHECK_EQ(info_of(g, 1).generation, 2 * RACES);
}

CASE(bells_and_memory_go_both_ways, BELLS)
{
	struct shmbell_group *g = RIG(3, .memory_bytes = 100, .common_bytes = 200);
	static const int areas[] = { 0, 1, 2, SHMBELL_COMMON };
	size_t bytes;
	uint32_t rung;

	for (int i = 0; i < 4; i++) {
		shmbell_fw_memory(&fw, areas[i], &bytes)[24] = 7 + i;
		CHECK_EQ(bytes, i < 3 ? 100 : 200);
		CHECK_EQ(((uint32_t *)shmbell_memory(g, areas[i], NULL))[24], 7 + i);
	}
	CHECK(!shmbell_fw_memory(&fw, 3, &bytes) && !bytes);

	for (int i = 0; i < 3; i++) {
		OK(shmbell_ring(g, 1, 0x80000001));
		OK(shmbell_ring(g, 1, 0x11));
		FW(0, shmbell_fw_take_bells(&fw, &rung));
		CHECK_EQ(rung, 0x80000011);
		FW(-EAGAIN, shmbell_fw_take_bells(&fw, &rung));
		FW(0, shmbell_fw_ring(&fw, 0, 0x80000001));
		FW(0, shmbell_fw_ring(&fw, SHMBELL_FW_ALL_RANKS, 0x11));
		CHECK_EQ(bells_rung(g), 0x80000011);
		GIVES(-EAGAIN, wait_nothing(g, 0));
	}
	CHECK_EQ(bells_rung(JOIN(2, 3, .memory_bytes = 100, .common_bytes = 200)), 0x11);
}

CASE(the_doorbell_rings_once_for_each_sleep, MESSAGES)
{
	struct shmbell_group *g = RIG(3), *other;

	fw_settle();
	CHECK(!station_rung(&station, BRIEF));
	OK(put(g, 1, 1, 10));
	CHECK(station_rung(&station, 0));
	OK(put(g, 1, 2, 10));
	CHECK(!station_rung(&station, 0));
	FW(-EBUSY, shmbell_fw_arm(&fw));

	fw_settle();
	OK(shmbell_ring(g, 1, 1));
	fw_is_woken();
	fw_settle();
	other = JOIN(2, 3);
	fw_is_woken();
	fw_settle();
	leave(other);
	fw_is_woken();
}

static int take_one(struct shmbell_group *g, int64_t timeout)
{
	return recv_nothing(g, 1, timeout);
}

CASE(firmware_wakes_a_sleeping_rank, MESSAGES)
{
	struct shmbell_group *g = RIG(2);
	struct background job;

	block(&job, wait_nothing, g);
	FW(0, shmbell_fw_ring(&fw, 0, 1));
	FINISHES(0, &job);
	block(&job, take_one, g);
	FW(0, shmbell_fw_send(&fw, 0, 0, NULL, 0));
	FINISHES(0, &job);
	block(&job, take_one, g);
	shmbell_fw_leave(&fw);
	FINISHES(-EPIPE, &job);
	FW(-ESHUTDOWN, shmbell_fw_arm(&fw));

	FW(0, fw_join(1));
	block(&job, take_one, g);
	shmbell_fw_start(&station.fw);
	FINISHES(-ECONNRESET, &job);
	FW(-ESHUTDOWN, shmbell_fw_send(&fw, 0, 0, NULL, 0));
}

CASE(ends_come_after_their_messages, DEATHS)
{
	struct shmbell_group *g = JOIN(1, 3);
	shmbell_fw_peer died, left;

	station_connect(&station, address);
	FW(0, fw_join(0));
	visit(2, 3, 1, DIES);
	until_state(g, 2, SHMBELL_PEER_DIED);
	visit(2, 3, 2, LEAVES);
	visit(2, 3, 0, LEAVES);
	fw_take(g, 2, 1, 8);
	died = got.peer;
	FW(-ECONNRESET, fw_try(SHMBELL_FW_ANY_RANK));
	CHECK_EQ(got.peer, died);
	fw_take(g, 2, 2, 8);
	left = got.peer;
	FW(-EPIPE, fw_try(2));
	CHECK_EQ(got.peer, info_of(g, 2).peer);
	FW(-EAGAIN, fw_try(2));
	FW(-EPIPE, shmbell_fw_send(&fw, 2, 0, NULL, 0));

	visit(2, 3, 0, DIES);
	until_state(g, 2, SHMBELL_PEER_DIED);
	visit(2, 3, 0, LEAVES);
	g = JOIN(2, 3);
	FW(-ECONNRESET, fw_try(2));
	FW(-EAGAIN, fw_try(2));

	FW(-ECONNRESET, shmbell_fw_send(&fw, died, 0, NULL, 0));
	FW(-ECONNRESET, shmbell_fw_ring(&fw, died, 1));
	FW(-EPIPE, shmbell_fw_send(&fw, left, 0, NULL, 0));
	FW(0, fw_put(g, 2, 3, 10));
	OK(take_next(g, 0, 3, 10));
	GIVES(-EAGAIN, wait_nothing(g, 0));
}

CASE(no_question_gets_anothers_answer_across_a_restart, DEATHS)
{
	struct shmbell_group *other = JOIN(1, 3), *server = JOIN(2, 3);

	station_connect(&station, address);
	FW(0, fw_join(0));
	for (uint64_t question = 1; question <= 3; question++) {
		FW(0, fw_put(server, 2, question, 8));
		OK(take_next(server, 0, question, 8));
		OK(put(server, 0, question, 8));
		fw_take(server, 2, question, 8);
		leave(server);
		server = JOIN(2, 3);
		/* A receive tells of the end as well as a send does. */
		FW(-EPIPE, question == 2 ? fw_try(2) : fw_put(other, 2, 9, 8));
	}
}

static void send_long(struct shmbell_group *g)
{
	put(g, 1, 1, LARGE);
}

CASE(a_death_ends_long_messages_in_both_directions, DEATHS)
{
	struct shmbell_group *g = RIG(3);
	char *data = patterned(LARGE, 1), *buffer = allocate(LARGE);
	pid_t peer = SPAWN(send_long, 2, 3);

	EVENTUALLY(shmbell_fw_recv(&fw, 2, buffer, LARGE, &got) == -EINPROGRESS);
	FW(-EINPROGRESS, shmbell_fw_send(&fw, 2, 1, data, LARGE));
	kill_rank(peer);
	until_state(g, 2, SHMBELL_PEER_DIED);
	g = JOIN(2, 3);
	OK(put(g, 1, 2, 10));

	FW(-ECONNRESET, shmbell_fw_send(&fw, 2, 1, data, LARGE));
	FW(-ECONNRESET, PUMP(g, shmbell_fw_recv(&fw, 2, buffer, LARGE, &got)));
	fw_take(g, 2, 2, 10);
	FW(0, fw_put(g, 2, 3, 10));
	OK(take_next(g, 1, 3, 10));
	free(data);
	free(buffer);
}

CASE(a_reset_delivers_nothing_twice_and_nothing_to_the_successor, DEATHS)
{
	struct shmbell_group *g = RIG(2);
	char *data = patterned(LARGE, 9);
	uint32_t rung;

	for (int round = 0; round < 3; round++) {
		OK(put(g, 1, 1, 10));
		OK(put(g, 1, 2, 50000));
		OK(shmbell_ring(g, 1, 1));
		fw_take(g, 0, 1, 10);
		FW(0, fw_put(g, 0, 3, 10));
		OK(take_next(g, 1, 3, 10));
		FW(0, fw_put(g, 0, 4, 5000));
		for (int i = 0; i < round; i++) {
			FW(-EINPROGRESS, shmbell_fw_send(&fw, 0, 9, data, LARGE));
			shmbell_progress(g);
		}

		fw_reset();
		FW(-EAGAIN, fw_try(SHMBELL_FW_ANY_RANK));
		FW(-EAGAIN, shmbell_fw_take_bells(&fw, &rung));
		FW(0, fw_put(g, 0, 5, 100000));
		OK(take_next(g, 1, 4, 5000));
		GIVES(-ECONNRESET, recv_nothing(g, 1, PATIENCE));
		OK(take_next(g, 1, 5, 100000));
	}
	free(data);
}

CASE(firmware_and_the_library_succeed_each_other, DEATHS)
{
	struct shmbell_group *g = RIG(2), *successor;

	for (int round = 0; round < 2; round++) {
		OK(put(g, 1, 1, 10));
		FW(0, fw_put(g, 0, 2, 10));
		shmbell_fw_leave(&fw);
		successor = JOIN(1, 2);
		OK(take_next(g, 1, 2, 10));
		GIVES(-EPIPE, recv_nothing(g, 1, PATIENCE));
		/* Enough for it to poll the queue, and so to need no waking. */
		for (int i = 0; i < 100; i++) {
			OK(put(g, 1, 3, 10));
			OK(take_next(successor, 0, 3, 10));
		}
		OK(put(successor, 0, 4, 10));
		leave(successor);

		FW(0, fw_join(1));
		FW(-EAGAIN, fw_try(0));
		OK(take_next(g, 1, 4, 10));
		GIVES(-EPIPE, recv_nothing(g, 1, PATIENCE));
		fw_settle();
		OK(put(g, 1, 5, 10));
		fw_is_woken();
		fw_take(g, 0, 5, 10);
	}
}

CASE(a_format_ends_the_run, MESSAGES)
{
	struct shmbell_group *g = RIG(2, .memory_bytes = 100);
	uint32_t rung;
	size_t bytes;

	OK(put(g, 1, 1, 10));
	leave(g);
	GIVES(-EBUSY, shmbell_format(address, CONFIG(0, 2), 0));
	fw_settle();
	OK(shmbell_format(address, CONFIG(0, 2, .memory_bytes = 100), SHMBELL_FORMAT_FORCE));
	CHECK(station_rung(&station, 0));
	FW(-ESTALE, shmbell_fw_arm(&fw));
	FW(-ESTALE, fw_try(0));
	FW(-ESTALE, shmbell_fw_send(&fw, 0, 0, NULL, 0));
	FW(-ESTALE, shmbell_fw_ring(&fw, 0, 1));
	FW(-ESTALE, shmbell_fw_take_bells(&fw, &rung));
	CHECK(!shmbell_fw_memory(&fw, 0, &bytes));
	shmbell_fw_leave(&fw);
	CHECK_EQ(((struct shmbell_header *)station.fw.memory)->rank[1].holder, 0);
	FW(0, fw_join(1));
	FW(-EAGAIN, fw_try(0));
}
