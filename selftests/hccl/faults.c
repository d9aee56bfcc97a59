// SPDX-License-Identifier: MIT
/* The transport on a library that holds back, fails or lacks symbols, and with a peer's nonsense. */
#include <endian.h>

#include <shmbell/access.h>
#include <shmbell/log.h>

#include "support/hccd.h"

#define FEATURES (MESSAGES | COLLECTIVES | TEAMS | POLL | JOIN_ALONE | LEADERLESS)

static uint64_t features_of(struct shmbell_group *g)
{
	uint64_t features;

	OK(shmbell_features(g, &features));
	return features;
}

static const char *const hindrances[][2] = { { "WINDOW", "1" },
					     { "AGAIN", "2" },
					     { "DELAY", "3" } };

static void work_hindered(int rank)
{
	struct shmbell_group *g;

	for (size_t i = 0; i < ARRAY_SIZE(hindrances); i++)
		if (board->value[0] >> i & 1)
			set_switch(hindrances[i][0], hindrances[i][1]);
	g = JOIN(rank, 3);
	workout(g);
	for (int tag = 0; tag < 200; tag++)
		OK(put(g, (rank + 1) % 3, tag, tag));
	for (int tag = 0; tag < 200; tag++)
		OK(take_next(g, (rank + 2) % 3, tag, tag));
	leave(g);
}

static void run_hindered(int which)
{
	pid_t pids[3];

	board->value[0] = which;
	prepare_group(CONFIG(0, 3));
	for (int rank = 0; rank < 3; rank++)
		pids[rank] = start(work_hindered, rank);
	for (int rank = 0; rank < 3; rank++)
		reap(pids[rank]);
}

CASE(flow_control_and_delays_lose_and_reorder_nothing, 0)
{
	for (size_t i = 0; i < ARRAY_SIZE(hindrances); i++)
		run_hindered(1 << i);
	run_hindered(7);
}

CASE(the_service_retries_refused_sends_while_the_sender_makes_no_call, 0)
{
	struct shmbell_group *a = JOIN_WITH("WINDOW", "1", 0, 2), *b = JOIN(1, 2);
	int sent = fill_queue(a, 1, 8);

	CHECK_GE(sent, 2);
	for (int tag = 0; tag < sent; tag++)
		OK(take_next(b, 0, tag, 8));
}

static char warning[512];

static void keep_first(void *context, int level, const char *line)
{
	if (!*warning)
		snprintf(warning, sizeof(warning), "%s", line);
}

/* The hello is the first transfer. */
CASE(a_failed_send_ends_that_peer_and_no_other, 0)
{
	struct shmbell_group *b = JOIN(1, 3), *c = JOIN(2, 3);
	struct shmbell_group *a = JOIN_WITH("FAIL_SEND", "3", 0, 3);

	until_state(b, 0, SHMBELL_PEER_HELD);
	shmbell_set_log(keep_first, NULL, SHMBELL_LOG_WARNING);
	GIVES(-ECONNRESET, put(a, 1, 1, LARGE));
	SAYS("rank 1");
	shmbell_set_log(NULL, NULL, 0);
	CHECK(mentions(warning, "a send failed for rank 1"));
	CHECK(mentions(warning, "14 (HCCL_E_ROCE_TRANSFER)"));
	GIVES(-ECONNRESET, put(a, 1, 1, 8));
	GIVES(-ECONNRESET, shmbell_barrier(a, PATIENCE));
	GIVES(-ECONNRESET, recv_nothing(b, 0, PATIENCE));
	OK(put(a, 2, 2, 8));
	OK(take(c, 0, 2, 8));
}

static void receive_up_to_the_failure(int rank)
{
	struct shmbell_group *g = JOIN_WITH("FAIL_RECEIVE", "4", rank, 2);

	OK(take_next(g, 0, 0, 8));
	OK(take_next(g, 0, 1, 8));
	GIVES(-ECONNRESET, take_next(g, 0, 2, 8));
	leave(g);
}

/* The receiver is stopped for the sends, since its failure would fail the later ones. */
CASE(a_failed_receive_leaves_no_gap_among_the_messages, 0)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t receiver = start(receive_up_to_the_failure, 1);

	until_state(g, 1, SHMBELL_PEER_HELD);
	stop_rank(receiver);
	for (int tag = 0; tag < 5; tag++)
		OK(put(g, 1, tag, 8));
	continue_rank(receiver);
	reap(receiver);
}

CASE(a_failure_half_way_delivers_nothing_and_gives_the_buffer_back, 0)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN_WITH("FAIL_RECEIVE", "5", 1, 2, STEPWISE);
	struct transfer out = start_send(a, 1, 1, LARGE), in = post(b, 0, 1, LARGE);

	OK(shmbell_register(b, in.data, LARGE));
	GIVES(-ECONNRESET, outcome(&in, a));
	OK(shmbell_unregister(b, in.data));
	free(in.data);
	GIVES(-ECONNRESET, collect(&out, NULL));
	GIVES(-ECONNRESET, recv_nothing(b, 0, 0));
}

CASE(a_call_that_waits_for_a_killed_rank_fails, 0)
{
	for (const struct waiting_call *each = waiting_calls; each->name; each++) {
		struct shmbell_group *g;
		struct background job;
		pid_t peer;

		if (!each->fails_on_death)
			continue;
		g = JOIN(0, 2);
		peer = SPAWN(idle, 1, 2);
		until_state(g, 1, SHMBELL_PEER_HELD);
		block(&job, each->call, g);
		kill_rank(peer);
		FINISHES(-ECONNRESET, &job);
		CHECK(mentions(job.error, text("rank 1 (pid %d)", peer)));
		leave(g);
	}
}

CASE(a_stopped_rank_is_not_taken_for_dead, 0)
{
	struct shmbell_group *g = JOIN(0, 2);

	stop_rank(SPAWN(idle, 1, 2));
	GIVES(-ETIMEDOUT, recv_nothing(g, 1, 700 * MS));
	CHECK_EQ(info_of(g, 1).state, SHMBELL_PEER_HELD);
}

CASE(the_librarys_refusals_to_start_are_worded, 0)
{
	set_switch("FAIL_INIT", "10");
	GIVES(-ENODEV, TRY_JOIN(0, 1));
	SAYS("libascend_hal.so");
	set_switch("FAIL_INIT", "12");
	GIVES(-EIO, TRY_JOIN(0, 1));
	SAYS("HcclInitComm gave 12 (HCCL_E_ROCE_CONNECT)");
	set_switch("FAIL_INIT", "1042");
	GIVES(-EIO, TRY_JOIN(0, 1));
	SAYS("1042 (an unknown code)");
	set_switch("FAIL_INIT", NULL);
	CHECK_EQ(features_of(JOIN(0, 1)), FEATURES | SHMBELL_FEATURE_REGISTER);
}

CASE(a_missing_optional_symbol_removes_only_its_feature, 0)
{
	static const char *const names[] = { "HcclRegisterMemory", "HcclUnregisterMemory",
					     "HcclGetCount", "HcclSetGrpIdCallback" };
	char byte = 0;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		struct shmbell_group *a = JOIN_WITH("MISSING", names[i], 0, 2), *b = JOIN(1, 2);
		struct transfer out = start_send(b, 0, 1, OVERSIZE);

		CHECK_EQ(features_of(a), FEATURES | (i < 2 ? 0 : SHMBELL_FEATURE_REGISTER));
		GIVES(i < 2 ? -EOPNOTSUPP : 0, shmbell_register(a, &byte, 1));
		NEXT_IS(a, b, 1, OVERSIZE);
		OK(collect(&out, a));
		leave(a);
		leave(b);
	}
}

CASE(missing_required_symbols_are_all_named, 0)
{
	set_switch("MISSING", "HcclIsend,HcclGetCount,HcclTestSome");
	GIVES(-ENOSYS, TRY_JOIN(0, 1));
	SAYS("libhccd.so lacks HcclIsend, HcclTestSome");
}

#define VERSION 4

enum {
	HELLO = 1,
	CREDIT,
	EAGER,
	RTS,
	CTS,
	CANCEL,
	LAST,
	COLLECTIVE,
	JOB,
	BLOCKING_RTS
};

struct raw_packet {
	int length;
	uint8_t kind, context;
	uint16_t credit;
	uint32_t id;
	uint64_t tag, bytes;
};

/* As rank 1. Gives the buffer, which the library keeps. */
static void *send_raw(void *comm, const struct raw_packet *packet)
{
	uint64_t *words = calloc(1, packet->length + 24);
	void *request;

	CHECK(words);
	words[0] = htole64(packet->kind | packet->context << 8 | (uint64_t)packet->credit << 16 |
			   (uint64_t)packet->id << 32);
	words[1] = htole64(packet->tag);
	words[2] = htole64(packet->bytes);
	CHECK_EQ(HcclIsend(words, packet->length, INT8, 0, 0, comm, &request), 0);
	return words;
}

/* Rank 1 sends @count packets, which give a receive of the tag 9 @result. */
static void meet(const struct raw_packet *packets, size_t count, int result)
{
	const char *table = table_with("");
	struct shmbell_group *g = JOIN_AT(saved("raw", table, strlen(table)), 0, 2);
	void *comm = comm_on(table, 1), *buffers[48];
	char room[100];

	for (size_t i = 0; i < count; i++)
		buffers[i] = send_raw(comm, &packets[i]);
	GIVES(result, shmbell_recv(g, 1, 9, room, sizeof(room), NULL, PATIENCE));
	GIVES(result, put(g, 1, 1, 8));
	OK(put(g, 0, 1, 8));
	OK(take(g, 0, 1, 8));
	CHECK_EQ(HcclFinalizeComm(comm), 0);
	leave(g);
	for (size_t i = 0; i < count; i++)
		free(buffers[i]);
}

CASE(a_peers_nonsense_ends_only_the_traffic_with_it, 0)
{
	static const struct raw_packet hello = { 24, .kind = HELLO, .context = VERSION };
	static const struct raw_packet good = { 40, .kind = EAGER, .tag = 9, .bytes = 8 };
	static const struct raw_packet nonsense[] = {
		{ 23, .kind = CTS },
		{ 24, .kind = 0 },
		{ 24, .kind = JOB },
		{ 24, .kind = BLOCKING_RTS + 1 },
		{ 24, .kind = HELLO, .context = VERSION },
		{ 24, .kind = CREDIT, .credit = 1 },
		{ 24, .kind = CREDIT, .credit = 0x100 },
		{ 32 + 16 * KIB + 1, .kind = EAGER, .tag = 9, .bytes = 16 * KIB + 1 },
		{ 24, .kind = EAGER, .tag = 9 },
		{ 40, .kind = EAGER, .tag = 9, .bytes = 9 },
		{ 31, .kind = EAGER, .tag = 9, .bytes = UINT64_MAX },
		{ 40, .kind = EAGER, .tag = SHMBELL_ANY_TAG, .bytes = 8 },
		{ 40, .kind = EAGER, .context = 1, .tag = 9, .bytes = 8 },
		{ 24, .kind = RTS, .tag = 9, .bytes = 50 },
		{ 24, .kind = RTS, .id = 1, .tag = 9 },
		{ 24, .kind = CANCEL },
		{ 40, .kind = LAST, .id = 1, .bytes = 8 },
		{ 40, .kind = COLLECTIVE, .bytes = 8 },
		{ .length = 256 * KIB },
		{ 2 * MIB + 32, .kind = EAGER, .tag = 9, .bytes = 2 * MIB },
	};
	struct raw_packet flood[42] = { hello };

	meet((struct raw_packet[]){ hello, good }, 2, 0);
	meet(&good, 1, -EPROTO);
	meet(&(struct raw_packet){ 24, .kind = HELLO, .context = VERSION - 1 }, 1, -EPROTO);
	for (size_t i = 0; i < ARRAY_SIZE(nonsense); i++)
		meet((struct raw_packet[]){ hello, nonsense[i], good }, 3, -EPROTO);
	for (size_t i = 1; i < ARRAY_SIZE(flood); i++)
		flood[i] = (struct raw_packet){ 32, .kind = EAGER, .tag = 1 };
	meet(flood, ARRAY_SIZE(flood), -EPROTO);
}

CASE(a_fragment_longer_than_its_message_is_not_written, 0)
{
	static const struct raw_packet parts[] = { { 32 + 51, .kind = LAST, .id = 1, .bytes = 51 },
						   { .length = 256 * KIB } };

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		const char *table = table_with("");
		struct shmbell_group *g = JOIN_AT(saved("raw", table, strlen(table)), 0, 2);
		void *comm = comm_on(table, 1), *buffers[3];
		struct transfer in = post(g, 1, 9, 50);

		pattern_fill(in.data, 50, 1);
		OK(shmbell_register(g, in.data, 50));
		buffers[0] = send_raw(
			comm, &(struct raw_packet){ 24, .kind = HELLO, .context = VERSION });
		buffers[1] = send_raw(comm, &(struct raw_packet){ 24, .kind = RTS, .id = 1,
								  .tag = 9, .bytes = 50 });
		CHECK(pending(&in));
		buffers[2] = send_raw(comm, &parts[i]);
		GIVES(-EPROTO, outcome(&in, NULL));
		CHECK(pattern_holds(in.data, 50, 1));
		CHECK_EQ(HcclFinalizeComm(comm), 0);
		leave(g);
		free(in.data);
		for (size_t j = 0; j < ARRAY_SIZE(buffers); j++)
			free(buffers[j]);
	}
}
