// SPDX-License-Identifier: MIT
/* Frames between machines, each of which is four ranks here: 0 to 3, 4 to 7 and 8 to 11. */
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <shmbell/team.h>

#include "support/frame.h"

#include "../lib/pools.h"

#define RANKS 12
#define BIG (5 * MIB + 1) /* more than is ever on its way to one receiver */

__attribute__((constructor)) static void choose_machines(void)
{
	setenv("SHMBELL_MACHINE_RANKS", "4", 1);
	setenv("UCX_TLS", "tcp", 1);
}

static struct shmbell_group *subscriber(int rank, uint32_t depth, uint32_t flags)
{
	struct shmbell_group *g = JOIN(rank, RANKS);

	OK(shmbell_subscribe(g, depth, flags));
	return g;
}

static int send_frame(struct shmbell_group *g, shmbell_peer to, uint64_t tag, size_t bytes)
{
	return emit_within(g, to, tag, bytes, PATIENCE);
}

/* What all of this process's connections have received. */
static uint64_t network_bytes(void)
{
	struct numbers all;
	uint64_t sum = 0;

	list_descriptors(&all);
	for (int i = 0; i < all.count; i++) {
		struct tcp_info info = {};
		socklen_t size = sizeof(info);

		if (!getsockopt(all.at[i], IPPROTO_TCP, TCP_INFO, &info, &size))
			sum += info.tcpi_bytes_received;
	}
	return sum;
}

/* The file and the offset that @data is mapped from, as from text(). */
static const char *place_of(const void *data)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	unsigned long long start, end, offset, inode;
	char line[512];

	CHECK(maps);
	while (fgets(line, sizeof(line), maps)) {
		/* NOLINTNEXTLINE(cert-err34-c): the kernel writes these numbers */
		CHECK_EQ(sscanf(line, "%llx-%llx %*s %llx %*s %llu", &start, &end, &offset, &inode),
			 4);
		if ((uintptr_t)data >= start && (uintptr_t)data < end) {
			fclose(maps);
			return text("%llu+%llx", inode, offset + (uintptr_t)data - start);
		}
	}
	FAIL("%p is not mapped", data);
}

CASE(a_frame_crosses_once_for_each_machine_whose_takers_share_the_copy, LOANS)
{
	static const int ranks[] = { 1, 4, 5, 6, 8, 9 };
	struct shmbell_group *g = JOIN(0, RANKS), *s[ARRAY_SIZE(ranks)];
	char places[ARRAY_SIZE(ranks)][64], own[64];
	void *buffer = BORROW(g, BIG, 1);
	uint64_t bytes;

	for (size_t i = 0; i < ARRAY_SIZE(ranks); i++)
		s[i] = subscriber(ranks[i], 0, i % 2 ? DROP : 0);
	snprintf(own, sizeof(own), "%s", place_of(buffer));
	bytes = network_bytes();
	GIVES(6, shmbell_publish(g, ALL, 1, buffer, BIG, PATIENCE));
	for (size_t i = 0; i < ARRAY_SIZE(ranks); i++) {
		const void *frame = FRAME(s[i], SHMBELL_ANY_RANK, 1, BIG, 0);

		CHECK(!can_write(frame));
		snprintf(places[i], sizeof(places[i]), "%s", place_of(frame));
	}
	bytes = network_bytes() - bytes;
	CHECK_GE(bytes, 2 * BIG);
	CHECK_LE(bytes, 2 * BIG + BIG / 10);
	CHECK(!strcmp(places[0], own));
	CHECK(!strcmp(places[1], places[2]) && !strcmp(places[1], places[3]));
	CHECK(!strcmp(places[4], places[5]) && strcmp(places[4], places[1]) != 0);
}

CASE(ranks_that_neither_publish_nor_subscribe_are_left_alone, LOANS)
{
	struct shmbell_group *g, *s;
	int before;

	JOIN(0, RANKS);
	g = JOIN(4, RANKS);
	s = subscriber(8, 0, 0);
	GIVES(1, send_frame(g, ALL, 1, SMALL));
	CONSUME(s, 4, 1, SMALL, 0);
	for (int rank = 9; rank < RANKS; rank++)
		JOIN(rank, RANKS);
	let_news_arrive();
	before = count_descriptors();
	OK(shmbell_unsubscribe(s));
	OK(shmbell_subscribe(s, 0, 0));
	GIVES(1, send_frame(g, ALL, 2, SMALL));
	CONSUME(s, 4, 2, SMALL, 0);
	CHECK_EQ(count_descriptors(), before);
}

CASE(a_subscription_is_in_force_when_its_call_returns, LOANS)
{
	struct shmbell_group *g = JOIN(0, RANKS), *s = JOIN(4, RANKS);
	void *buffer;

	until_state(g, 4, SHMBELL_PEER_HELD);
	GIVES(0, send_frame(g, ALL, 0, SMALL));
	for (int tag = 0; tag < 50; tag++) {
		buffer = BORROW(g, SMALL, tag);
		OK(shmbell_subscribe(s, 0, 0));
		GIVES(1, shmbell_publish(g, ALL, tag, buffer, SMALL, 0));
		CONSUME(s, 0, tag, SMALL, 0);
		buffer = BORROW(g, SMALL, tag);
		OK(shmbell_unsubscribe(s));
		GIVES(0, shmbell_publish(g, ALL, tag, buffer, SMALL, 0));
	}
}

CASE(frames_for_one_and_for_all_keep_their_order_on_different_paths, LOANS)
{
	struct shmbell_group *g = JOIN(0, RANKS);
	struct shmbell_group *s[] = { subscriber(4, 0, 0), subscriber(5, 0, 0) };

	until_state(g, 5, SHMBELL_PEER_HELD);
	for (int tag = 0; tag < 8; tag += 4) {
		GIVES(2, send_frame(g, ALL, tag, BIG));
		GIVES(1, send_frame(g, 4, tag + 1, SMALL));
		GIVES(1, send_frame(g, 5, tag + 1, SMALL));
	}
	for (int i = 0; i < 2; i++) {
		for (int tag = 0; tag < 8; tag += 4) {
			CONSUME(s[i], 0, tag, BIG, 0);
			CHECK(can_write(FRAME(s[i], 0, tag + 1, SMALL, 0)));
		}
	}
}

/* Rank 4 is its machine's lowest, and so receives for it. */
static void subscribe_and_idle(struct shmbell_group *g)
{
	OK(shmbell_subscribe(g, 0, (uint32_t)board->value[0]));
	counter_add(&board->step);
	idle(g);
}

static pid_t spawn_receiver(struct shmbell_group *publisher, uint32_t flags)
{
	pid_t pid;

	GIVES(0, send_frame(publisher, ALL, 0, SMALL));
	board->value[0] = flags;
	pid = SPAWN(subscribe_and_idle, 4, RANKS, .store_bytes = 64 * KIB, .loan_bytes = 4096);
	await(1);
	until_state(publisher, 4, SHMBELL_PEER_HELD);
	return pid;
}

CASE(a_receiver_needs_no_call_no_room_in_its_store_and_none_in_its_pool, LOANS)
{
	struct shmbell_group *g = JOIN(0, RANKS), *s;

	spawn_receiver(g, 0);
	s = subscriber(5, 0, 0);
	fill_queue(g, 4, 1000);
	for (int tag = 0; tag < 4; tag++) {
		GIVES(2, send_frame(g, ALL, tag, BIG));
		CONSUME(s, 0, tag, BIG, 0);
	}
}

CASE(what_a_killed_receiver_had_not_handed_over_is_sent_again, LOANS)
{
	struct shmbell_group *g = JOIN(0, RANKS), *s[2];
	pid_t pid = spawn_receiver(g, 0);
	const void *kept;

	s[0] = subscriber(5, 0, 0);
	s[1] = subscriber(6, 0, DROP);
	GIVES(3, send_frame(g, ALL, 0, MIB));
	GIVES(3, send_frame(g, ALL, 1, MIB));
	kept = FRAME(s[0], 0, 0, MIB, 0);
	CONSUME(s[1], 0, 0, MIB, 0);
	CONSUME(s[1], 0, 1, MIB, 0);
	let_news_arrive();
	stop_rank(pid);
	for (int tag = 2; tag < 10; tag++)
		GIVES(3, send_frame(g, ALL, tag, MIB));
	CONSUME(s[0], 0, 1, MIB, 0);
	GIVES(-ETIMEDOUT, try_take(s[0], 0, BRIEF));
	kill_rank(pid);
	for (int tag = 2; tag < 10; tag++)
		CONSUME(s[0], 0, tag, MIB, 0);
	CHECK(pattern_holds(kept, MIB, 0));

	/* The four that had set out were not owed to a rank that drops frames. */
	CONSUME(s[1], 0, 6, MIB, 4);
	GIVES(2, send_frame(g, ALL, 10, SMALL));
	CONSUME(s[0], 0, 10, SMALL, 0);
	GIVES(-EAGAIN, take_any(s[0], 0));
}

CASE(a_stopped_receiver_that_drops_frames_holds_up_nobody, LOANS)
{
	struct shmbell_group *g = JOIN(0, RANKS, .loan_bytes = 2 * MIB), *s;
	pid_t pid = spawn_receiver(g, DROP);
	struct shmbell_status status = {};
	uint64_t missed, next = 0;
	const void *frame;

	s = subscriber(5, 1, DROP);
	stop_rank(pid);
	for (int tag = 0; tag < 20; tag++)
		GIVES(2, send_frame(g, ALL, tag, MIB));
	while (next < 20) {
		OK(shmbell_take(s, 0, &frame, &status, &missed, PATIENCE));
		CHECK_EQ(status.tag, next + missed);
		CHECK(pattern_holds(frame, MIB, status.tag));
		next = status.tag + 1;
	}
}

CASE(a_stopped_taker_that_drops_frames_keeps_only_its_depth_of_them, LOANS)
{
	struct shmbell_group *g = JOIN(0, RANKS), *s;
	pid_t pid = spawn_receiver(g, DROP);
	struct shmbell_status status;
	const void *frame;
	char first[64];
	bool reused = false;

	s = subscriber(5, 1, 0);
	stop_rank(pid);
	for (int tag = 0; tag < 60 && !reused; tag++) {
		GIVES(2, send_frame(g, ALL, tag, 20 * KIB));
		OK(shmbell_take(s, 0, &frame, &status, NULL, PATIENCE));
		if (tag)
			reused = !strcmp(first, place_of(frame));
		else
			snprintf(first, sizeof(first), "%s", place_of(frame));
		CHECK(!reused || tag > 16);
		OK(shmbell_release(s, frame));
	}
	CHECK(reused);
}

static void publish_and_idle(struct shmbell_group *g)
{
	for (int tag = 0; tag < 3; tag++)
		GIVES(2, send_frame(g, ALL, tag, MIB));
	idle(g);
}

CASE(a_killed_publishers_frames_come_before_its_end_and_its_successors_after, LOANS)
{
	struct shmbell_group *s[] = { subscriber(0, 0, 0), subscriber(1, 0, 0) };
	pid_t pid = SPAWN(publish_and_idle, 4, RANKS);
	struct shmbell_status status;
	const void *frame;

	for (int tag = 0; tag < 3; tag++)
		CONSUME(s[1], 4, tag, MIB, 0);
	kill_rank(pid);
	GIVES(-ECONNRESET, shmbell_take(s[1], SHMBELL_ANY_RANK, &frame, &status, NULL, PATIENCE));
	CHECK(status.rank == 4 && status.flags == SHMBELL_STATUS_DIED);
	GIVES(-EAGAIN, take_any(s[1], 0));
	GIVES(2, send_frame(JOIN(4, RANKS), ALL, 3, SMALL));
	CONSUME(s[1], 4, 3, SMALL, 0);
	for (int tag = 0; tag < 3; tag++)
		CONSUME(s[0], SHMBELL_ANY_RANK, tag, MIB, 0);
	GIVES(-ECONNRESET, take_any(s[0], PATIENCE));
	CONSUME(s[0], SHMBELL_ANY_RANK, 3, SMALL, 0);
}

static void publish_big_and_idle(struct shmbell_group *g)
{
	GIVES(1, send_frame(g, ALL, 0, SMALL));
	reach(2);
	await(3);
	GIVES(1, send_frame(g, ALL, 1, BIG));
	reach(4);
	idle(g);
}

static void take_one_and_an_end(struct shmbell_group *g)
{
	OK(shmbell_subscribe(g, 0, 0));
	reach(1);
	CONSUME(g, SHMBELL_ANY_RANK, 0, SMALL, 0);
	counter_add(&board->joined);
	GIVES(-ECONNRESET, take_any(g, PATIENCE));
	GIVES(-ETIMEDOUT, take_any(g, BRIEF));
}

CASE(a_frame_whose_publisher_is_killed_half_way_is_never_taken, LOANS)
{
	pid_t taker, publisher;

	JOIN(0, RANKS);
	taker = SPAWN(take_one_and_an_end, 4, RANKS);
	await(1);
	publisher = SPAWN(publish_big_and_idle, 8, RANKS);
	await(2);
	counter_await(&board->joined, 3);
	stop_rank(taker);
	reach(3);
	await(4);
	kill_rank(publisher);
	continue_rank(taker);
	reap(taker);
}

/* Rank 1, on rank 0's machine or on one of its own. */
static struct shmbell_group *join_rank_1(bool elsewhere)
{
	SYS(setenv("SHMBELL_MACHINE_RANKS", elsewhere ? "1" : "4", 1));
	return JOIN(1, RANKS);
}

CASE(a_ranks_holders_may_change_machines, LOANS)
{
	struct shmbell_group *g = subscriber(0, 0, 0), *other = join_rank_1(false);

	for (int turn = 1; turn < 4; turn++) {
		/* Enough for the short paths to begin. */
		for (int tag = 0; tag < 20; tag++) {
			GIVES(1, send_frame(g, 1, tag, SMALL));
			OK(take_any(other, PATIENCE));
		}
		GIVES(1, send_frame(other, ALL, 1, SMALL));
		leave(other);
		other = join_rank_1(turn % 2);
		GIVES(1, send_frame(other, 0, 2, SMALL));
		until_state(g, 1, SHMBELL_PEER_HELD);
		CONSUME(g, 1, 1, SMALL, 0);
		GIVES(-EPIPE, try_take(g, 1, PATIENCE));
		CONSUME(g, 1, 2, SMALL, 0);
		GIVES(-EAGAIN, take_any(g, 0));
	}
}

CASE(a_leave_waits_for_its_frames_to_land, LOANS)
{
	struct shmbell_group *s[] = { subscriber(0, 0, 0), subscriber(1, 0, DROP) };
	struct shmbell_group *g = JOIN(4, RANKS);

	for (int tag = 0; tag < 3; tag++)
		GIVES(2, send_frame(g, ALL, tag, BIG));
	leave(g);
	for (int i = 0; i < 2; i++) {
		for (int tag = 0; tag < 3; tag++)
			CONSUME(s[i], 4, tag, BIG, 0);
		GIVES(-EPIPE, take_any(s[i], PATIENCE));
	}
}

static void publish_and_leave(struct shmbell_group *g)
{
	GIVES(2, send_frame(g, ALL, 0, SMALL));
	await(2);
	GIVES(2, send_frame(g, ALL, 1, SMALL));
}

CASE(a_leave_that_gives_up_on_a_frame_is_a_death_to_its_taker, LOANS)
{
	struct shmbell_group *s;
	pid_t receiver, publisher;

	receiver = spawn_receiver(JOIN(0, RANKS), 0);
	s = subscriber(5, 0, 0);
	publisher = SPAWN(publish_and_leave, 8, RANKS);
	CONSUME(s, SHMBELL_ANY_RANK, 0, SMALL, 0);
	stop_rank(receiver);
	reach(2);
	GIVES(-ECONNRESET, try_take(s, 8, PATIENCE));
	continue_rank(receiver);
	reap(publisher);
}

CASE(a_frame_that_is_held_twice_has_two_addresses, LOANS)
{
	struct shmbell_group *g = JOIN(0, RANKS), *receiver = subscriber(4, 0, 0);
	struct shmbell_group *s = subscriber(5, 0, 0);
	const void *again, *first;

	GIVES(2, send_frame(g, ALL, 1, MIB));
	GIVES(SHMBELL_READY_FRAME, shmbell_poll(s, SHMBELL_READY_FRAME, 0, PATIENCE));
	first = FRAME(receiver, 0, 1, MIB, 0);
	GIVES(1, shmbell_publish(receiver, 5, 1, (void *)first, SMALL, PATIENCE));
	again = FRAME(s, 4, 1, SMALL, 0);
	first = FRAME(s, 0, 1, MIB, 0);
	CHECK(first != again);
	OK(shmbell_release(s, again));
	GIVES(1, shmbell_publish(s, 0, 1, (void *)first, MIB, PATIENCE));
	CONSUME(g, 5, 1, MIB, 0);
}

CASE(a_rank_that_is_no_lender_receives_frames_of_any_length, LOANS)
{
	struct shmbell_group *g = JOIN(0, RANKS, .lenders = 1), *s = JOIN(4, RANKS, .lenders = 1);

	OK(shmbell_subscribe(s, 0, 0));
	for (size_t bytes = 0; bytes < BIG; bytes = 9 * bytes + 1) {
		GIVES(1, send_frame(g, ALL, bytes, bytes));
		CONSUME(s, 0, bytes, bytes, 0);
	}
}

CASE(publishers_and_subscribers_meet_after_rank_0_has_left, LOANS)
{
	struct shmbell_group *leader = JOIN(0, RANKS), *g = JOIN(4, RANKS);
	struct shmbell_group *early = subscriber(8, 0, 0), *late = JOIN(9, RANKS);

	until_state(g, 9, SHMBELL_PEER_HELD);
	leave(leader);
	until_state(g, 0, SHMBELL_PEER_LEFT);
	until_state(early, 0, SHMBELL_PEER_LEFT);
	OK(shmbell_subscribe(late, 0, 0));
	GIVES(2, send_frame(g, ALL, 1, SMALL));
	CONSUME(early, 4, 1, SMALL, 0);
	CONSUME(late, 4, 1, SMALL, 0);
}

static void subscribe_and_take_one(struct shmbell_group *g)
{
	OK(shmbell_subscribe(g, 0, 0));
	reach(1);
	CONSUME(g, 4, 1, SMALL, 0);
}

CASE(a_subscriber_that_is_slow_to_hear_of_that_misses_nothing, LOANS)
{
	struct shmbell_group *leader = JOIN(0, RANKS), *g = JOIN(4, RANKS);
	pid_t slow = SPAWN(subscribe_and_take_one, 8, RANKS);
	void *buffer;

	await(1);
	stop_rank(slow);
	leave(leader);
	until_state(g, 0, SHMBELL_PEER_LEFT);
	OK(shmbell_borrow(g, SMALL, &buffer, 0));
	GIVES(-ETIMEDOUT, shmbell_publish(g, ALL, 1, buffer, SMALL, BRIEF));
	continue_rank(slow);
	GIVES(1, send_frame(g, ALL, 1, SMALL));
	reap(slow);
}

CASE(a_frame_from_elsewhere_is_polled_for_and_published_onward, LOANS)
{
	struct shmbell_group *g = JOIN(0, RANKS), *middle = JOIN(4, RANKS);
	struct shmbell_group *s[] = { subscriber(5, 0, 0), subscriber(8, 0, 0) };
	void *frame;

	settle(middle);
	GIVES(1, send_frame(g, 4, 1, MIB));
	CHECK(readable(shmbell_fd(middle), PATIENCE));
	GIVES(SHMBELL_READY_FRAME, shmbell_poll(middle, SHMBELL_READY_FRAME, 0, PATIENCE));
	frame = (void *)FRAME(middle, 0, 1, MIB, 0);
	GIVES(2, shmbell_publish(middle, ALL, 1, frame, MIB, PATIENCE));
	CONSUME(s[0], 4, 1, MIB, 0);
	CONSUME(s[1], 4, 1, MIB, 0);
	GIVES(-EAGAIN, shmbell_poll(middle, SHMBELL_READY_FRAME, 0, 0));
}

CASE(topics_and_jobs_are_refused_with_the_way_to_get_them, LOANS)
{
	struct shmbell_group *g = JOIN(0, RANKS);

	GIVES(-EOPNOTSUPP, shmbell_subscribe_topic(g, VIDEO, KIND, 0, 0));
	SAYS("shmbell_split_machine()");
	GIVES(-EOPNOTSUPP,
	      shmbell_dispatch(g, VIDEO, BORROW(g, SMALL, 1), SMALL, SHMBELL_RETRY, 0));
	SAYS("shmbell_split_machine()");
}

/* Ranks 4 and 5 are 0 and 1 in their team. */
static void share_a_subscription(struct shmbell_group *g)
{
	int rank = shmbell_rank(g);
	struct shmbell_group *team;

	OK(shmbell_split_machine(g, &team, PATIENCE));
	if (rank == 1 || rank == 5)
		OK(shmbell_subscribe(rank == 1 ? team : g, 0, 0));
	OK(shmbell_barrier(g, PATIENCE));
	if (rank == 0) {
		GIVES(2, send_frame(g, ALL, 1, SMALL));
		GIVES(1, send_frame(team, ALL, 2, SMALL));
	} else if (rank == 4) {
		GIVES(1, send_frame(g, ALL, 3, SMALL));
	}
	OK(shmbell_barrier(g, PATIENCE));
	if (rank == 1) {
		GIVES(-EALREADY, shmbell_subscribe(g, 0, 0));
		CONSUME(g, 0, 1, SMALL, 0);
		CONSUME(team, 0, 2, SMALL, 0);
		GIVES(-EAGAIN, take_any(g, 0));
	} else if (rank == 5) {
		CONSUME(team, 0, 3, SMALL, 0);
		GIVES(SHMBELL_READY_FRAME, shmbell_poll(g, SHMBELL_READY_FRAME, 0, PATIENCE));
		GIVES(-EAGAIN, shmbell_poll(team, SHMBELL_READY_FRAME, 0, 0));
		GIVES(-EAGAIN, take_any(team, 0));
		CONSUME(g, 0, 1, SMALL, 0);
		GIVES(-EAGAIN, take_any(g, 0));
	}
	OK(shmbell_barrier(g, PATIENCE));
	shmbell_leave(team);
}

CASE(a_machines_team_has_the_same_subscription_and_reaches_no_other_machine, LOANS)
{
	ON_ALL_RANKS(share_a_subscription, 6);
}
