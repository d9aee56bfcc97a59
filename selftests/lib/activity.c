// SPDX-License-Identifier: MIT
/* What shmbell_inspect() says that a rank has done, and is waiting for. */
#include <shmbell/atomic.h>
#include <shmbell/collective.h>
#include <shmbell/loan.h>
#include <shmbell/request.h>

#include "observing.h"

#define TAG (1ULL << 63 | 7)

static const struct shmbell_rank_info *waiting_in(int rank, const char *call, int peer)
{
	const struct shmbell_rank_info *info;

	EVENTUALLY(!strcmp((info = look_at(rank))->call, call));
	CHECK_EQ(info->peer, peer);
	return info;
}

static void check_traffic(int from, int to, uint64_t messages, uint64_t bytes)
{
	const struct shmbell_region_info *region = look();

	CHECK_EQ(region->rank[from].messages_sent, messages);
	CHECK_EQ(region->rank[from].bytes_sent, bytes);
	CHECK_EQ(region->rank[to].messages_received, messages);
	CHECK_EQ(region->rank[to].bytes_received, bytes);
	CHECK_EQ(region->rank[from].messages_received + region->rank[to].messages_sent, 0);
}

/* Enough of them that the short paths take over. */
CASE(each_message_counts_once_on_every_path, MESSAGES | NAMES)
{
	static const size_t sizes[] = { 0, 8, 48, 49, 1024, 5000, 100 * KIB };
	struct shmbell_group *g0 = JOIN(0, 2), *g1 = JOIN(1, 2);
	uint64_t messages = 0, bytes = 0;

	for (int round = 0; round < 40; round++) {
		for (size_t i = 0; i < sizeof(sizes) / sizeof(sizes[0]); i++) {
			OK(put(g0, 1, 1, sizes[i]));
			OK(take(g1, 0, 1, sizes[i]));
			messages++;
			bytes += sizes[i];
		}
	}
	check_traffic(0, 1, messages, bytes);
}

CASE(failures_and_probes_do_not_count, MESSAGES | NAMES)
{
	struct shmbell_group *g0 = JOIN(0, 2), *g1 = JOIN(1, 2);
	char small[4];

	GIVES(-ETIMEDOUT, put_within(g0, 1, 1, LARGE, BRIEF));
	OK(put(g0, 1, 2, 8));
	OK(shmbell_probe(g1, 0, 2, UINT64_MAX, NULL, PATIENCE));
	GIVES(-EMSGSIZE, shmbell_recv(g1, 0, 2, small, sizeof(small), NULL, PATIENCE));
	OK(take(g1, 0, 2, 8));
	GIVES(-EAGAIN, recv_nothing(g1, 0, 0));
	check_traffic(0, 1, 1, 8);
}

CASE(a_frame_counts_for_each_rank_that_gets_it, LOANS | NAMES)
{
	struct shmbell_group *g[3];
	const void *frame;
	void *buffer;

	for (int rank = 0; rank < 3; rank++)
		g[rank] = JOIN(rank, 3, .loan_bytes = MIB);
	OK(shmbell_subscribe(g[1], 0, 0));
	OK(shmbell_subscribe(g[2], 0, 0));
	OK(shmbell_borrow(g[0], 100, &buffer, 0));
	GIVES(2, shmbell_publish(g[0], SHMBELL_ALL_RANKS, 1, buffer, 100, 0));
	OK(shmbell_take(g[1], 0, &frame, NULL, NULL, PATIENCE));
	CHECK_EQ(look_at(0)->messages_sent, 2);
	CHECK_EQ(look_at(0)->bytes_sent, 200);
	CHECK_EQ(look_at(1)->bytes_received, 100);
	CHECK_EQ(look_at(2)->messages_received, 0);
}

CASE(the_queue_is_the_unmatched_messages, MESSAGES | NAMES)
{
	struct shmbell_group *g0 = JOIN(0, 2), *g1 = JOIN(1, 2);

	for (uint64_t tag = 1; tag <= 4; tag++)
		OK(put(g0, 1, tag, 8));
	OK(take(g1, 0, 4, 8));
	for (uint64_t tag = 1; tag <= 3; tag++) {
		CHECK_EQ(look_at(1)->queued, 4 - tag);
		OK(take(g1, 0, tag, 8));
	}
	CHECK_EQ(look_at(1)->queued, 0);
}

CASE(counts_outlast_a_death_and_start_afresh_with_a_successor, MESSAGES | DEATHS | NAMES)
{
	struct shmbell_group *g = JOIN(0, 2);

	visit(1, 2, 0, LEAVES);
	until_state(g, 1, SHMBELL_PEER_LEFT);
	visit(1, 2, 5, DIES);
	until_state(g, 1, SHMBELL_PEER_DIED);
	CHECK_EQ(look_at(0)->deaths, 1);
	CHECK_EQ(look_at(1)->bytes_sent, 8);
	JOIN(1, 2);
	CHECK_EQ(look_at(1)->flags, SHMBELL_RANK_ACTIVITY);
	CHECK_EQ(look_at(1)->messages_sent + look_at(1)->bytes_sent, 0);
}

static int receive_tag(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_recv(g, 1, TAG, NULL, 0, NULL, timeout);
}

static int wait_for_bells(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_wait(g, 0x80000005, NULL, timeout);
}

CASE(a_wait_shows_while_it_lasts_and_its_time_adds_up, MESSAGES | NAMES)
{
	struct shmbell_group *g0 = JOIN(0, 2), *g1 = JOIN(1, 2);
	int64_t began = now(), asleep, woken;
	const struct shmbell_rank_info *info;
	struct background job;
	uint64_t total;

	block(&job, receive_tag, g0);
	asleep = now();
	nap(BRIEF);
	info = waiting_in(0, "receive", 1);
	CHECK_EQ(info->flags, SHMBELL_RANK_ACTIVITY | SHMBELL_RANK_TAG);
	CHECK(info->tag == TAG);
	CHECK_GE(info->waiting_ns, BRIEF);
	CHECK_LE(info->waiting_ns, now() - began);
	CHECK_GE(info->waited_ns, BRIEF);
	CHECK_GE(info->sleeps, 1);

	woken = now();
	OK(shmbell_send(g1, 0, TAG, NULL, 0, PATIENCE));
	FINISHES(0, &job);
	total = waiting_in(0, "", SHMBELL_ANY_RANK)->waited_ns;
	CHECK_GE(total, woken - asleep);
	CHECK_LE(total, job.returned_at - began);
	nap(MS);
	CHECK_EQ(look_at(0)->waited_ns, total);
	GIVES(-ETIMEDOUT, receive_tag(g0, BRIEF));
	CHECK_GE(waiting_in(0, "", SHMBELL_ANY_RANK)->waited_ns, total + BRIEF);
}

CASE(of_several_threads_the_longest_wait_shows, MESSAGES | BELLS | NAMES)
{
	struct shmbell_group *g0 = JOIN(0, 2), *g1 = JOIN(1, 2);
	struct background jobs[3];
	int64_t began = now();

	block(&jobs[0], receive_tag, g0);
	block(&jobs[1], shmbell_barrier, g0);
	block(&jobs[2], wait_for_bells, g0);
	waiting_in(0, "receive", 1);
	OK(shmbell_barrier(g1, PATIENCE));
	FINISHES(0, &jobs[1]);
	waiting_in(0, "receive", 1);
	OK(shmbell_send(g1, 0, TAG, NULL, 0, PATIENCE));
	FINISHES(0, &jobs[0]);
	CHECK_EQ(waiting_in(0, "wait", SHMBELL_ANY_RANK)->bells, 0x80000005);
	OK(shmbell_ring(g1, 0, 1));
	FINISHES(0, &jobs[2]);
	CHECK_LE(waiting_in(0, "", SHMBELL_ANY_RANK)->waited_ns, now() - began);
}

static int send_large(struct shmbell_group *g, int64_t timeout)
{
	return put_within(g, 1, 0, LARGE, timeout);
}

static int probe_any(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_probe(g, SHMBELL_ANY_RANK, 0, UINT64_MAX, NULL, timeout);
}

static int claim_one(struct shmbell_group *g, int64_t timeout)
{
	struct shmbell_message *message;

	return shmbell_claim(g, 1, 0, UINT64_MAX, &message, NULL, timeout);
}

static int gather(struct shmbell_group *g, int64_t timeout)
{
	char all[2];

	return shmbell_allgather(g, "x", 1, all, timeout);
}

static int take_frame(struct shmbell_group *g, int64_t timeout)
{
	const void *frame;

	return shmbell_take(g, 1, &frame, NULL, NULL, timeout);
}

static int lend(struct shmbell_group *g, size_t bytes, int64_t timeout)
{
	void *buffer;
	int result;

	do
		result = shmbell_borrow(g, bytes, &buffer, timeout) ?:
				 shmbell_publish(g, SHMBELL_ALL_RANKS, 0, buffer, bytes, timeout);
	while (result > 0);
	return result;
}

static int run_out_of_buffers(struct shmbell_group *g, int64_t timeout)
{
	return lend(g, MIB, timeout);
}

static int fill_the_subscription(struct shmbell_group *g, int64_t timeout)
{
	return lend(g, 8, timeout);
}

static int wait_for_a_word(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_wait_until(g, 1, 0, SHMBELL_CMP_NE, 0, NULL, timeout);
}

CASE(every_call_names_itself_and_its_peer, ALL_CALLS | LOANS | NAMES)
{
	static const struct {
		call_fn *call;
		const char *name;
		int peer;
	} calls[] = {
		{ send_large, "send", 1 },
		{ probe_any, "probe", SHMBELL_ANY_RANK },
		{ claim_one, "claim", 1 },
		{ gather, "allgather", 1 },
		{ shmbell_regroup, "regroup", 1 },
		{ take_frame, "take", 1 },
		{ run_out_of_buffers, "borrow", 1 },
		{ fill_the_subscription, "publish", 1 },
		{ wait_for_a_word, "wait_until", 1 },
	};

	for (size_t i = 0; i < sizeof(calls) / sizeof(calls[0]); i++) {
		struct shmbell_group *g0 =
			JOIN(0, 2, .memory_bytes = 8, .loan_bytes = MIB, .lenders = 2);
		struct shmbell_group *g1 =
			JOIN(1, 2, .memory_bytes = 8, .loan_bytes = MIB, .lenders = 2);
		struct background job;

		OK(shmbell_subscribe(g1, 2, 0));
		block(&job, calls[i].call, g0);
		waiting_in(0, calls[i].name, calls[i].peer);
		shmbell_interrupt(g0);
		FINISHES(-ECANCELED, &job);
		waiting_in(0, "", SHMBELL_ANY_RANK);
		leave(g0);
		leave(g1);
	}
}

static void check_first_missing(call_fn *call, const char *name)
{
	struct shmbell_group *g0 = JOIN(0, 3), *g1 = JOIN(1, 3), *g2 = JOIN(2, 3);
	struct background jobs[2];

	block(&jobs[0], call, g0);
	waiting_in(0, name, 1);
	block(&jobs[1], call, g1);
	waiting_in(0, name, 2);
	waiting_in(1, name, 2);
	OK(call(g2, PATIENCE));
	FINISHES(0, &jobs[0]);
	FINISHES(0, &jobs[1]);
}

CASE(a_sleeper_in_a_barrier_names_the_rank_that_is_missing_now, COLLECTIVES | NAMES)
{
	check_first_missing(shmbell_barrier, "barrier");
}

CASE(and_so_does_one_that_regroups, COLLECTIVES | NAMES)
{
	check_first_missing(shmbell_regroup, "regroup");
}

CASE(a_regroup_names_a_vacant_rank_first, COLLECTIVES | NAMES)
{
	struct shmbell_group *g = JOIN(0, 3);
	struct background job;

	JOIN(1, 3);
	block(&job, shmbell_regroup, g);
	waiting_in(0, "regroup", 2);
	shmbell_interrupt(g);
	FINISHES(-ECANCELED, &job);
}

CASE(a_rank_is_armed_until_something_happens, MESSAGES | POLL | NAMES)
{
	struct shmbell_group *g0 = JOIN(0, 2), *g1 = JOIN(1, 2);

	settle(g0);
	GIVES(-EAGAIN, recv_nothing(g0, 1, 0));
	nap(BRIEF);
	CHECK_GE(waiting_in(0, "armed", SHMBELL_ANY_RANK)->waiting_ns, BRIEF);
	OK(put(g1, 0, 1, 8));
	CHECK(!look_at(0)->call[0]);
	OK(take(g0, 1, 1, 8));
	CHECK(!look_at(0)->call[0]);
}

static void receive_for_ever(struct shmbell_group *g)
{
	receive_tag(g, SHMBELL_FOREVER);
}

CASE(a_rank_that_died_in_a_wait_waits_no_more, MESSAGES | DEATHS | NAMES)
{
	struct shmbell_group *g = JOIN(1, 2);
	pid_t pid = SPAWN(receive_for_ever, 0, 2);

	waiting_in(0, "receive", 1);
	kill_rank(pid);
	until_state(g, 0, SHMBELL_PEER_DIED);
	CHECK(!look_at(0)->call[0]);
	CHECK_EQ(look_at(0)->waited_ns, 0);
}
