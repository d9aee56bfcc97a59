// SPDX-License-Identifier: MIT
/* Publishing to all: the two policies, depths, and subscribers that come and go. */
#include "pools.h"

static struct shmbell_group *subscriber(uint32_t flags, uint32_t depth)
{
	struct shmbell_group *g = JOIN(SHMBELL_ANY_RANK, 0, .flags = SHMBELL_ATTACH);

	OK(shmbell_subscribe(g, depth, flags));
	return g;
}

static void emit_range(struct shmbell_group *g, shmbell_peer to, int first, int end, size_t bytes,
		       int receivers)
{
	for (int tag = first; tag < end; tag++)
		GIVES(receivers, emit_within(g, to, tag, bytes, spans_machines() ? PATIENCE : 0));
}

/* Exactly these frames of rank 0 wait, and @missed were dropped before the first. */
#define QUEUE_IS(g, first, end, bytes, missed) queue_is_at(HERE, g, first, end, bytes, missed)
static void queue_is_at(const char *where, struct shmbell_group *g, int first, int end,
			size_t bytes, uint64_t missed)
{
	for (int tag = first; tag < end; tag++, missed = 0)
		OK(shmbell_release(g, frame_at(where, g, 0, tag, bytes, missed)));
	check_result(where, "one more take", -EAGAIN, try_take(g, 0, 0));
}

/* Publish to rank 1 until that would wait. Gives how many frames it took. */
static int fill_frames(struct shmbell_group *g)
{
	int sent = 0, result;

	while ((result = emit(g, 1, sent, SMALL)) == 1)
		CHECK_LE(++sent, SHMBELL_MAX_LOANS);
	GIVES(-EAGAIN, result);
	CHECK_GE(sent, 16);
	return sent;
}

CASE(subscribing_is_refused_twice_or_with_bad_choices, LOANS)
{
	struct shmbell_group *a = JOIN(0, 2, LENDING), *b = JOIN(1, 2, LENDING);

	GIVES(-EALREADY, shmbell_unsubscribe(b));
	GIVES(-EOPNOTSUPP, shmbell_subscribe(b, 0, DROP << 1));
	GIVES(-EINVAL, shmbell_subscribe(b, 257, 0));
	GIVES(0, emit(a, ALL, 0, SMALL));
	OK(shmbell_subscribe(b, 1, 0));
	GIVES(-EALREADY, shmbell_subscribe(b, 2, DROP));
	GIVES(1, emit(a, ALL, 1, SMALL));
	GIVES(-EAGAIN, emit(a, ALL, 2, SMALL));
	OK(shmbell_unsubscribe(b));
	GIVES(-EALREADY, shmbell_unsubscribe(b));
}

CASE(a_frame_comes_back_when_the_last_subscriber_releases_it, LOANS)
{
	struct shmbell_group *g = JOIN(0, 6, LENDING), *bystander = JOIN(1, 6, LENDING);
	struct shmbell_group *s[] = { subscriber(0, 0), subscriber(DROP, 0), subscriber(0, 0) };
	const void *frames[3];

	NEEDS_TAKERS_TO_KEEP_ROOM();
	for (int last = 0; last < 3; last++) {
		GIVES(3, emit(g, ALL, last, ROOM));
		for (int i = 0; i < 3; i++)
			frames[i] = FRAME(s[i], SHMBELL_ANY_RANK, last, ROOM, 0);
		for (int i = last + 1; i <= last + 3; i++) {
			GIVES(-EAGAIN, try_borrow(g, 1, 0));
			OK(shmbell_release(s[i % 3], frames[i % 3]));
		}
	}
	GIVES(-EAGAIN, take_any(bystander, 0));
	GIVES(-EAGAIN, take_any(g, 0));
}

CASE(subscribers_come_and_go_without_knowing_their_ranks, LOANS)
{
	struct shmbell_group *g = JOIN(0, 4, LENDING, .lenders = 1), *s[3] = {};
	uint64_t seed = test_seed();
	int present = 0;

	GIVES(0, emit(g, ALL, 0, ROOM));
	for (int tag = 0; tag < 80; tag += 2) {
		int i = (int)random_below(&seed, 3);

		/* Whoever goes leaves one frame untaken, and whoever comes must not get it. */
		GIVES(present, emit(g, ALL, tag, ROOM / 2));
		for (int j = 0; j < 3; j++)
			if (s[j] && j != i)
				CONSUME(s[j], SHMBELL_ANY_RANK, tag, ROOM / 2, 0);
		if (s[i])
			leave(s[i]);
		present += s[i] ? -1 : 1;
		s[i] = s[i] ? NULL : subscriber(random_below(&seed, 2) ? DROP : 0, 1);
		GIVES(present, emit_within(g, ALL, tag + 1, ROOM, PATIENCE));
		for (int j = 0; j < 3; j++)
			if (s[j])
				QUEUE_IS(s[j], tag + 1, tag + 2, ROOM, 0);
	}
}

CASE(a_subscription_covers_publishers_that_join_later, LOANS)
{
	struct shmbell_group *s;

	join_leader_if_needed(4);
	s = JOIN(3, 4, LENDING);
	OK(shmbell_subscribe(s, 0, 0));
	GIVES(1, emit(JOIN(1, 4, LENDING), ALL, 1, SMALL));
	GIVES(1, emit(JOIN(2, 4, LENDING), ALL, 2, SMALL));
	CONSUME(s, 2, 2, SMALL, 0);
	CONSUME(s, 1, 1, SMALL, 0);
}

CASE(a_full_queue_holds_up_the_publisher_and_then_nobody_gets_it, LOANS)
{
	struct shmbell_group *g = JOIN(0, 4, LENDING);
	struct shmbell_group *quick = subscriber(0, 0), *slow = subscriber(0, 3);
	struct shmbell_group *dropper = subscriber(DROP, 3);
	struct background job;
	void *buffer;

	emit_range(g, ALL, 0, 3, SMALL, 3);
	buffer = BORROW(g, SMALL, 3);
	GIVES(-EAGAIN, shmbell_publish(g, ALL, 3, buffer, SMALL, 0));
	GIVES(-ETIMEDOUT, shmbell_publish(g, ALL, 3, buffer, SMALL, BRIEF));
	SAYS("rank %d", shmbell_rank(slow));
	QUEUE_IS(quick, 0, 3, SMALL, 0);
	QUEUE_IS(dropper, 0, 3, SMALL, 0);

	/* Taking makes room in the queue; releasing is not needed. */
	FRAME(slow, 0, 0, SMALL, 0);
	GIVES(3, shmbell_publish(g, ALL, 3, buffer, SMALL, 0));
	block(&job, emit_99_to_all, g);
	FRAME(slow, 0, 1, SMALL, 0);
	FINISHES(3, &job);
	block(&job, emit_99_to_all, g);
	OK(shmbell_unsubscribe(slow));
	FINISHES(2, &job);
}

static void check_depth(struct shmbell_group *g, struct shmbell_group *s, uint32_t asked, int depth)
{
	OK(shmbell_subscribe(s, asked, 0));
	emit_range(g, ALL, 0, depth, SMALL, 1);
	GIVES(-EAGAIN, emit(g, ALL, depth, SMALL));
	QUEUE_IS(s, 0, depth, SMALL, 0);
	OK(shmbell_unsubscribe(s));

	OK(shmbell_subscribe(s, asked, DROP));
	emit_range(g, ALL, 0, depth + 700, SMALL, 1);
	QUEUE_IS(s, 700, depth + 700, SMALL, 700);
	OK(shmbell_unsubscribe(s));
}

CASE(both_policies_keep_exactly_the_depth, LOANS)
{
	static const int depths[] = { 1, 2, 3, 16, 17, 255, 256 };
	struct shmbell_group *g = JOIN(0, 16, LENDING, .lenders = 1);
	struct shmbell_group *s = JOIN(15, 0, .flags = SHMBELL_ATTACH);

	check_depth(g, s, 0, 16);
	for (size_t i = 0; i < ARRAY_SIZE(depths); i++)
		check_depth(g, s, depths[i], depths[i]);
}

CASE(the_greatest_depth_halves_in_a_larger_group, LOANS)
{
	struct shmbell_group *g, *s;

	ONLY_ON_ONE_MACHINE("the depth goes by the ranks that a machine may have");
	g = JOIN(0, 32, LENDING, .lenders = 1);
	s = JOIN(31, 0, .flags = SHMBELL_ATTACH);
	GIVES(-EINVAL, shmbell_subscribe(s, 129, 0));
	SAYS("128");
	check_depth(g, s, 128, 128);
}

CASE(at_256_ranks_loans_stay_within_2_mib_of_overhead_a_rank, LOANS)
{
	/* One byte past a page, so that 256 buffers would need the most padding. */
	const size_t room = 4097;
	struct shmbell_group *g, *s;
	struct mappings mappings;

	REQUIRE(!scheme_is("ucx:"), "a machine's region has memory only for the ranks that come");
	g = JOIN(0, 256, .loan_bytes = room, .timeout_ns = PATIENCE);
	list_region_mappings(&mappings);
	/* Most of a pool's mapping has no memory. */
	if (has(POOLS))
		mappings.bytes = region_memory();
	CHECK_GE(mappings.bytes, 256 * room);
	CHECK_LE(mappings.bytes, 256 * (room + 2 * MIB));
	s = JOIN(255, 0, .flags = SHMBELL_ATTACH, .timeout_ns = PATIENCE);
	GIVES(-EINVAL, shmbell_subscribe(s, 17, 0));
	check_depth(g, s, 16, 16);
	GIVES(1, emit(s, 0, 1, room));
	CONSUME(g, SHMBELL_ANY_RANK, 1, room, 0);
}

CASE(a_dropper_is_told_each_gap_once_and_slows_nobody, LOANS)
{
	struct shmbell_group *g = JOIN(0, 3, LENDING);
	struct shmbell_group *fast = subscriber(0, 0), *slow = subscriber(DROP, 2);
	const void *kept;

	emit_range(g, ALL, 0, 5, SMALL, 2);
	kept = FRAME(slow, 0, 3, SMALL, 3);
	emit_range(g, ALL, 5, 6, SMALL, 2);
	CONSUME(slow, 0, 4, SMALL, 0);
	emit_range(g, ALL, 6, 8, SMALL, 2);
	CONSUME(slow, 0, 6, SMALL, 1);
	QUEUE_IS(fast, 0, 8, SMALL, 0);
	for (int tag = 8; tag < 1000; tag++) {
		GIVES(2, emit(g, ALL, tag, SMALL));
		CONSUME(fast, 0, tag, SMALL, 0);
	}
	QUEUE_IS(slow, 998, 1000, SMALL, 991);
	CHECK(pattern_holds(kept, SMALL, 3));
}

CASE(depth_and_gaps_are_counted_for_each_publisher, LOANS)
{
	struct shmbell_group *a = JOIN(0, 3, LENDING), *b = JOIN(1, 3, LENDING);
	struct shmbell_group *s = subscriber(DROP, 2);

	emit_range(a, ALL, 0, 3, SMALL, 1);
	emit_range(b, ALL, 0, 9, SMALL, 1);
	CONSUME(s, 1, 7, SMALL, 7);
	QUEUE_IS(s, 1, 3, SMALL, 1);
	CONSUME(s, SHMBELL_ANY_RANK, 8, SMALL, 0);
}

CASE(a_borrow_takes_back_the_oldest_untaken_frames_of_droppers, LOANS)
{
	struct shmbell_group *g = JOIN(0, 3, LENDING);
	struct shmbell_group *s[] = { subscriber(DROP, 0), subscriber(DROP, 0) };
	const void *kept;

	NEEDS_TAKERS_TO_KEEP_ROOM();
	emit_range(g, ALL, 0, 10, ROOM / 4, 2);
	QUEUE_IS(s[0], 6, 10, ROOM / 4, 6);
	kept = FRAME(s[1], 0, 6, ROOM / 4, 6);
	emit_range(g, ALL, 10, 20, ROOM / 4, 2);
	CHECK(pattern_holds(kept, ROOM / 4, 6));
	QUEUE_IS(s[0], 17, 20, ROOM / 4, 7);
	GIVES(-EAGAIN, borrow_all(g, 0));
	OK(shmbell_release(s[1], kept));

	/* The gap is told with the next frame, however much later that comes. */
	OK(borrow_all(g, 0));
	GIVES(-EAGAIN, take_any(s[1], 0));
	GIVES(2, emit(g, ALL, 20, SMALL));
	QUEUE_IS(s[0], 20, 21, SMALL, 0);
	QUEUE_IS(s[1], 20, 21, SMALL, 13);
}

CASE(a_borrow_takes_nothing_back_from_one_who_holds_up, LOANS)
{
	struct shmbell_group *g = JOIN(0, 3, LENDING);
	struct shmbell_group *holder = subscriber(0, 0), *dropper = subscriber(DROP, 0);
	struct shmbell_status status;
	const void *frame;
	uint64_t missed;

	NEEDS_TAKERS_TO_KEEP_ROOM();
	emit_range(g, ALL, 0, 4, ROOM / 4, 2);
	GIVES(-EAGAIN, try_borrow(g, ROOM / 4, 0));
	GIVES(-ETIMEDOUT, try_borrow(g, ROOM / 4, BRIEF));
	QUEUE_IS(holder, 0, 4, ROOM / 4, 0);
	GIVES(2, emit(g, ALL, 4, ROOM / 4));
	OK(shmbell_take(dropper, 0, &frame, &status, &missed, 0));
	CHECK_EQ(missed, status.tag);
	CHECK(pattern_holds(frame, ROOM / 4, status.tag));
}

CASE(the_choices_also_apply_to_frames_for_one_rank, LOANS)
{
	struct shmbell_group *g = JOIN(0, 2, LENDING), *s = subscriber(DROP, 2);

	for (int tag = 0; tag < 7; tag++)
		GIVES(1, emit(g, tag % 3 ? 1 : ALL, tag, SMALL));
	QUEUE_IS(s, 5, 7, SMALL, 5);
	OK(shmbell_unsubscribe(s));
	OK(shmbell_subscribe(s, 2, 0));
	GIVES(1, emit(g, ALL, 0, SMALL));
	GIVES(1, emit(g, 1, 1, SMALL));
	GIVES(-EAGAIN, emit(g, 1, 2, SMALL));
	QUEUE_IS(s, 0, 2, SMALL, 0);

	/* Without a subscription, a rank holds up its publishers. */
	OK(shmbell_unsubscribe(s));
	QUEUE_IS(s, 0, fill_frames(g), SMALL, 0);
}

CASE(unsubscribing_gives_back_only_untaken_frames_for_all, LOANS)
{
	struct shmbell_group *g = JOIN(0, 2, LENDING), *s = subscriber(0, 0);
	const void *kept;

	NEEDS_TAKERS_TO_KEEP_ROOM();
	for (int tag = 0; tag < 8; tag++)
		GIVES(1, emit(g, tag == 2 || tag == 5 ? 1 : ALL, tag, ROOM / 8));
	kept = FRAME(s, 0, 0, ROOM / 8, 0);
	OK(shmbell_unsubscribe(s));
	for (int i = 0; i < 5; i++)
		BORROW(g, ROOM / 8, 100);
	GIVES(-EAGAIN, try_borrow(g, 1, 0));
	CHECK(pattern_holds(kept, ROOM / 8, 0));
	CONSUME(s, 0, 2, ROOM / 8, 0);
	CONSUME(s, 0, 5, ROOM / 8, 0);
	GIVES(-EAGAIN, take_any(s, 0));
	OK(shmbell_release(s, kept));
}

CASE(unsubscribing_wakes_a_borrower, LOANS)
{
	struct shmbell_group *g = JOIN(0, 2, LENDING), *s = subscriber(0, 0);
	struct background job;

	NEEDS_TAKERS_TO_KEEP_ROOM();
	GIVES(1, emit(g, ALL, 0, SMALL));
	block(&job, borrow_all, g);
	OK(shmbell_unsubscribe(s));
	FINISHES(0, &job);
}

CASE(a_new_subscription_starts_afresh, LOANS)
{
	struct shmbell_group *g = JOIN(0, 2, LENDING), *s = subscriber(DROP, 2);

	emit_range(g, ALL, 0, 5, SMALL, 1);
	OK(shmbell_unsubscribe(s));
	GIVES(0, emit(g, ALL, 5, SMALL));
	OK(shmbell_subscribe(s, 2, DROP));
	GIVES(-EAGAIN, take_any(s, 0));
	emit_range(g, ALL, 6, 8, SMALL, 1);
	QUEUE_IS(s, 6, 8, SMALL, 0);
}

CASE(choosing_to_drop_frees_a_publisher_that_is_held_up, LOANS)
{
	struct shmbell_group *g = JOIN(0, 2, LENDING), *s = JOIN(1, 2, LENDING);
	struct background job;
	int sent = fill_frames(g);

	block(&job, emit_99_to_rank_1, g);
	OK(shmbell_subscribe(s, 1, DROP));
	FINISHES(1, &job);
	QUEUE_IS(s, 99, 100, SMALL, sent);
}

CASE(frames_that_waited_before_subscribing_are_not_dropped_untold, LOANS)
{
	struct shmbell_group *g = JOIN(0, 2, LENDING), *s = JOIN(1, 2, LENDING);

	emit_range(g, 1, 0, 3, SMALL, 1);
	OK(shmbell_subscribe(s, 1, DROP));
	GIVES(1, emit(g, 1, 3, SMALL));
	QUEUE_IS(s, 3, 4, SMALL, 3);
}
