// SPDX-License-Identifier: MIT
/* Subscriptions to topics, and the frames that a publisher keeps for later ones. */
#include "pools.h"

static void emit_range(struct shmbell_group *g, int first, int end, int queues)
{
	for (int tag = first; tag < end; tag++)
		GIVES(queues, emit(g, ALL, tag, SMALL));
}

CASE(without_pools_every_call_is_refused, LOANS)
{
	struct shmbell_group *g;
	struct shmbell_frame frame = {};

	REQUIRE(!has(POOLS), "the backend has pools");
	g = JOIN(0, 1, LENDING);
	GIVES(-EOPNOTSUPP, shmbell_subscribe_topic(g, 0, 0, 0, 0));
	GIVES(-EOPNOTSUPP, shmbell_serve_topic(g, 0, 0));
	GIVES(-EOPNOTSUPP, shmbell_leave_topic(g, 1));
	GIVES(-EOPNOTSUPP, shmbell_retain(g, 0, 0, 1));
	GIVES(-EOPNOTSUPP, shmbell_dispatch(g, 0, BORROW(g, 1, 0), 1, SHMBELL_RETRY, 0));
	GIVES(-EOPNOTSUPP, shmbell_take_frame(g, 0, ANY, &frame, 0));
	GIVES(-EOPNOTSUPP, shmbell_release_frame(g, &frame));
}

CASE(bad_arguments_are_refused, POOLS)
{
	struct shmbell_group *g = JOIN(0, 1);
	struct shmbell_frame frame;

	GIVES(-EINVAL, shmbell_subscribe_topic(NULL, 0, 0, 0, 0));
	GIVES(-EINVAL, shmbell_subscribe_topic(g, 0, 0, 257, 0));
	GIVES(-EOPNOTSUPP, shmbell_subscribe_topic(g, 0, 0, 0, DROP << 1));
	GIVES(-EINVAL, shmbell_retain(g, 0, 0, 257));
	OK(shmbell_retain(g, 0, 0, 0));
	for (int number = -3; number <= SHMBELL_MAX_SUBSCRIPTIONS; number++) {
		GIVES(-EINVAL, shmbell_leave_topic(g, number));
		GIVES(number > -3 && number < 1 ? -EAGAIN : -EINVAL, try_topic(g, number, 0));
	}
	GIVES(-EINVAL, shmbell_take_frame(g, 0, ANY, NULL, 0));
	GIVES(-EINVAL, shmbell_take_frame(g, 0, 1, &frame, 0));
	GIVES(-EINVAL, try_topic(g, 0, -1));
}

CASE(detections_do_not_evict_video, POOLS)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	int video = TOPIC(b, VIDEO, 2, DROP), boxes = TOPIC(b, BOXES, 3, DROP);

	for (int i = 0; i < 10; i++) {
		emit_range(a, VIDEO + i, VIDEO + i + 1, 1);
		emit_range(a, BOXES + 2 * i, BOXES + 2 * i + 2, 1);
		GIVES(0, emit(a, ALL, VIDEO | BOXES, SMALL));
	}
	GIVES(-EAGAIN, take_any(b, 0));
	TOPIC_HAS(b, video, VIDEO + 8, VIDEO + 10, 8);
	TOPIC_HAS(b, boxes, BOXES + 17, BOXES + 20, 17);
}

CASE(a_full_topic_holds_up_only_its_own_tags, POOLS)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	int slow = NUMBER(shmbell_subscribe_topic(b, 99, EXACT, 1, 0));
	int all = NUMBER(shmbell_subscribe_topic(b, 0, 0, 2, DROP));
	struct background job;

	GIVES(2, emit_99_to_all(a, 0));
	emit_range(a, 0, 5, 1);
	GIVES(-ETIMEDOUT, emit_99_to_all(a, BRIEF));
	SAYS("rank 1");
	TOPIC_HAS(b, all, 3, 5, 4);
	block(&job, emit_99_to_all, a);
	OK(try_topic(b, slow, 0));
	FINISHES(2, &job);
	block(&job, emit_99_to_all, a);
	OK(shmbell_leave_topic(b, slow));
	FINISHES(1, &job);

	/* A frame for one rank goes to number 0, whatever its tag. */
	GIVES(1, emit(a, 1, 99, SMALL));
	TOPIC_HAS(b, 0, 99, 100, 0);
}

CASE(all_subscriptions_of_a_rank_have_their_turn, POOLS)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);

	OK(shmbell_subscribe(b, 0, 0));
	for (int number = 1; number < SHMBELL_MAX_SUBSCRIPTIONS; number++)
		CHECK_EQ(TOPIC(b, 0, 0, 0), number);
	GIVES(-ENOSPC, shmbell_subscribe_topic(b, 0, 0, 0, 0));
	GIVES(-ENOSPC, shmbell_serve_topic(b, 0, 0));
	emit_range(a, 0, 3, SHMBELL_MAX_SUBSCRIPTIONS);
	for (int tag = 0; tag < 3; tag++) {
		uint64_t seen = 0;

		for (int i = 0; i < SHMBELL_MAX_SUBSCRIPTIONS; i++) {
			struct shmbell_frame frame =
				NEXT(b, SHMBELL_ANY_SUBSCRIPTION, tag, SMALL, 0);

			seen |= 1ULL << frame.subscription;
			release(b, frame);
		}
		CHECK(seen == UINT64_MAX);
	}
	GIVES(-EAGAIN, take_any_topic(b, 0));
}

CASE(a_frame_that_two_subscriptions_got_is_held_twice, POOLS)
{
	struct shmbell_group *a = JOIN(0, 3, LENDING), *b = JOIN(1, 3), *c = JOIN(2, 3);
	int subs[] = { TOPIC(b, VIDEO, 0, 0), TOPIC(b, VIDEO, 0, 0) };

	for (int first = 0; first < 2; first++) {
		struct shmbell_frame frames[2];

		GIVES(2, emit(a, ALL, VIDEO, ROOM));
		for (int i = 0; i < 2; i++)
			frames[i] = NEXT(b, subs[i], VIDEO, ROOM, 0);
		GIVES(1, pass_on(b, 2, frames[first]));
		CONSUME(c, 1, VIDEO, ROOM, 0);
		GIVES(-EINVAL, shmbell_release_frame(b, &frames[first]));
		GIVES(-EAGAIN, try_borrow(a, 1, 0));
		release(b, frames[!first]);
	}
	OK(borrow_all(a, 0));
}

static int take_from_topic_1(struct shmbell_group *g, int64_t timeout)
{
	return try_topic(g, 1, timeout);
}

CASE(leaving_a_topic_gives_back_what_waits_and_ends_its_takes, POOLS)
{
	struct shmbell_group *a = JOIN(0, 2, LENDING), *b = JOIN(1, 2);
	int sub = TOPIC(b, VIDEO, 0, 0);
	struct shmbell_frame kept;
	struct background job;

	for (int i = 0; i < 4; i++)
		GIVES(1, emit(a, ALL, VIDEO + i, ROOM / 4));
	kept = NEXT(b, sub, VIDEO, ROOM / 4, 0);
	OK(shmbell_leave_topic(b, sub));
	GIVES(-EINVAL, shmbell_leave_topic(b, sub));
	GIVES(-EINVAL, try_topic(b, sub, 0));
	GIVES(0, emit(a, ALL, VIDEO, 3 * ROOM / 4));
	GIVES(-EAGAIN, borrow_all(a, 0));

	/* The number is used again, for another topic. */
	CHECK_EQ(TOPIC(b, BOXES, 0, 0), 1);
	GIVES(0, emit(a, ALL, VIDEO, SMALL));
	emit_range(a, BOXES, BOXES + 2, 1);
	TOPIC_HAS(b, 1, BOXES, BOXES + 2, 0);
	CHECK(pattern_holds(kept.data, ROOM / 4, VIDEO));
	release(b, kept);
	block(&job, take_from_topic_1, b);
	OK(shmbell_leave_topic(b, 1));
	FINISHES(-EINVAL, &job);
	OK(borrow_all(a, 0));
}

CASE(a_topic_wakes_takes_polls_and_event_loops_and_another_does_not, POOLS | POLL)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	int sub = TOPIC(b, VIDEO, 0, 0);
	struct background job;

	for (int tag = VIDEO; tag < VIDEO + 3; tag++) {
		settle(b);
		GIVES(0, emit(a, ALL, BOXES, SMALL));
		CHECK(!readable(shmbell_fd(b), 0));
		GIVES(-EAGAIN, shmbell_poll(b, SHMBELL_READY_FRAME, 0, 0));
		settle(b);
		GIVES(1, emit(a, ALL, tag, SMALL));
		CHECK(readable(shmbell_fd(b), PATIENCE));
		GIVES(SHMBELL_READY_FRAME, shmbell_poll(b, SHMBELL_READY_FRAME, 0, 0));
		TOPIC_HAS(b, sub, tag, tag + 1, 0);
	}
	TOPIC(b, BOXES, 0, 0);
	block(&job, take_any_topic, b);
	GIVES(1, emit(a, ALL, BOXES, SMALL));
	FINISHES(0, &job);
	block(&job, take_from_topic_1, b);
	GIVES(1, emit(a, ALL, VIDEO, SMALL));
	FINISHES(0, &job);
}

static void publish_video_and_die(struct shmbell_group *g)
{
	GIVES(1, emit(g, ALL, VIDEO, SMALL));
	die(g);
}

static void borrow_and_leave(struct shmbell_group *g)
{
	BORROW(g, SMALL, 0);
}

CASE(each_subscription_hears_of_a_publishers_death_once, POOLS | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2);
	int video = TOPIC(g, VIDEO, 0, 0), boxes = TOPIC(g, BOXES, 0, 0), late;

	for (int life = 0; life < 2; life++) {
		reap_killed(SPAWN(publish_video_and_die, 1, 2));
		/* Its successor may come and go before anybody looks. */
		if (life)
			reap(SPAWN(borrow_and_leave, 1, 2));
		HEARS(g, boxes, -ECONNRESET, 1);
		GIVES(SHMBELL_READY_FRAME, shmbell_poll(g, SHMBELL_READY_FRAME, 0, 0));
		late = TOPIC(g, VIDEO, 0, 0);
		release(g, NEXT(g, video, VIDEO, SMALL, 0));
		HEARS(g, video, -ECONNRESET, 1);
		GIVES(-EAGAIN, take_any_topic(g, 0));
		OK(shmbell_leave_topic(g, late));
	}

	/* Neither a publisher's leave nor a viewer's death is news. */
	reap(SPAWN(borrow_and_leave, 1, 2));
	reap_killed(SPAWN(die, 1, 2));
	until_state(g, 1, SHMBELL_PEER_DIED);
	GIVES(-EAGAIN, take_any_topic(g, 0));
}

static void view_and_idle(struct shmbell_group *g)
{
	TOPIC(g, VIDEO, 256, DROP);
	TOPIC(g, VIDEO, 1, DROP);
	reach(1);
	idle(g);
}

CASE(a_stopped_viewer_stalls_nothing_and_its_successor_inherits_nothing, POOLS | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2, LENDING), *next;
	pid_t pid = SPAWN(view_and_idle, 1, 2);

	await(1);
	stop_rank(pid);
	for (int i = 0; i < 600; i++)
		GIVES(2, emit(g, ALL, VIDEO + i, i % 300 < 290 ? SMALL : ROOM / 3));
	kill_rank(pid);
	next = JOIN(1, 2);
	GIVES(0, emit(g, ALL, VIDEO, SMALL));
	CHECK_EQ(TOPIC(next, VIDEO, 256, DROP), 1);
	emit_range(g, VIDEO, VIDEO + 2, 1);
	TOPIC_HAS(next, 1, VIDEO, VIDEO + 2, 0);
}

CASE(a_late_subscription_gets_the_last_frames_first, POOLS)
{
	struct shmbell_group *a = JOIN(0, 2, STEPWISE), *b = JOIN(1, 2);
	int early = TOPIC(b, VIDEO, 0, 0), deep, shallow, boxes;

	GIVES(0, emit(a, ALL, BOXES, SMALL));
	OK(shmbell_retain(a, VIDEO, KIND, 3));
	OK(shmbell_retain(a, 0, 0, 1));
	emit_range(a, VIDEO, VIDEO + 5, 1);
	emit_range(a, BOXES + 1, BOXES + 3, 0);
	GIVES(1, emit(a, 1, VIDEO + 99, SMALL));
	CONSUME(b, 0, VIDEO + 99, SMALL, 0);
	deep = TOPIC(b, VIDEO, 0, 0);
	shallow = TOPIC(b, VIDEO, 2, 0);
	boxes = TOPIC(b, BOXES, 0, DROP);
	GIVES(-ETIMEDOUT, take_any(a, BRIEF));
	TOPIC_HAS(b, shallow, VIDEO + 3, VIDEO + 5, 0);
	TOPIC_HAS(b, boxes, BOXES + 2, BOXES + 3, 0);

	OK(shmbell_subscribe(b, 0, 0));
	GIVES(4, emit(a, ALL, VIDEO + 5, SMALL));
	TOPIC_HAS(b, early, VIDEO, VIDEO + 6, 0);
	TOPIC_HAS(b, deep, VIDEO + 2, VIDEO + 6, 0);
	for (int tag = VIDEO + 2; tag < VIDEO + 5; tag++)
		CONSUME(b, 0, tag, SMALL, 0);
	CONSUME(b, 0, BOXES + 2, SMALL, 0);
	TOPIC_HAS(b, 0, VIDEO + 5, VIDEO + 6, 0);
}

CASE(kept_frames_go_when_fewer_are_asked_for_or_a_borrow_would_wait, POOLS)
{
	struct shmbell_group *a = JOIN(0, 2, LENDING, STEPWISE), *b = JOIN(1, 2);
	int sub;

	OK(shmbell_retain(a, 0, 0, 256));
	emit_range(a, 0, 300, 0);
	sub = TOPIC(b, 0, 256, 0);
	GIVES(-ETIMEDOUT, take_any(a, BRIEF));
	TOPIC_HAS(b, sub, 44, 300, 0);

	OK(shmbell_retain(a, 0, 0, 4));
	OK(try_borrow(a, ROOM - 2 * SMALL, 0));
	sub = TOPIC(b, 0, 0, 0);
	GIVES(-ETIMEDOUT, take_any(a, BRIEF));
	TOPIC_HAS(b, sub, 298, 300, 0);

	OK(shmbell_retain(a, 0, 0, 0));
	sub = TOPIC(b, 0, 0, 0);
	GIVES(3, emit(a, ALL, 300, SMALL));
	TOPIC_HAS(b, sub, 300, 301, 0);
}

static void retain_and_idle(struct shmbell_group *g)
{
	OK(shmbell_retain(g, VIDEO, KIND, 2));
	emit_range(g, VIDEO, VIDEO + 3, 0);
	reach(1);
	idle(g);
}

CASE(late_joiners_are_served_while_the_publisher_makes_no_call, POOLS | DEATHS)
{
	pid_t pid = SPAWN(retain_and_idle, 0, 3, LENDING);
	struct shmbell_group *g;
	struct shmbell_frame kept;
	int sub;

	await(1);
	for (int life = 0; life < 20; life++) {
		g = JOIN(1 + life % 2, 3);
		sub = life % 3 ? TOPIC(g, VIDEO, 0, 0) : shmbell_subscribe(g, 0, DROP);
		release(g, NEXT_WITHIN(g, sub, VIDEO + 1, SMALL, 0, PATIENCE));
		if (life % 4)
			NEXT_WITHIN(g, sub, VIDEO + 2, SMALL, 0, PATIENCE);
		leave(g);
	}
	g = JOIN(1, 3);
	sub = TOPIC(g, VIDEO, 1, 0);
	kept = NEXT_WITHIN(g, sub, VIDEO + 2, SMALL, 0, PATIENCE);
	kill_rank(pid);
	HEARS(g, sub, -ECONNRESET, 0);
	OK(try_borrow(JOIN(0, 3, LENDING), ROOM - SMALL, 0));
	CHECK(pattern_holds(kept.data, SMALL, VIDEO + 2));
}

/* Its background thread sees each piece of news too. */
CASE(a_publisher_that_keeps_frames_misses_nothing_in_its_event_loop, POOLS | POLL)
{
	struct shmbell_group *a = JOIN(0, 2, LENDING), *b = JOIN(1, 2);

	OK(shmbell_retain(a, VIDEO, KIND, 1));
	for (int round = 0; round < 12; round++) {
		const void *frame;

		GIVES(1, emit(a, 1, round, ROOM));
		frame = FRAME(b, 0, round, ROOM, 0);
		GIVES(-EAGAIN, borrow_all(a, 0));
		settle(a);
		nap(round % 4 * MS);
		OK(shmbell_release(b, frame));
		nap(round % 3 * MS);
		CHECK(readable(shmbell_fd(a), PATIENCE));
		OK(borrow_all(a, 0));

		settle(a);
		nap(round % 4 * MS);
		GIVES(1, emit(b, 0, round, SMALL));
		nap(round % 3 * MS);
		CHECK(readable(shmbell_fd(a), PATIENCE));
		GIVES(-EBUSY, shmbell_arm(a));
		CONSUME(a, 1, round, SMALL, 0);
	}
}

static void publish_for_ever(struct shmbell_group *g)
{
	OK(shmbell_retain(g, 0, 0, 4));
	for (uint64_t tag = 0;; tag++) {
		CHECK_GE(emit_within(g, ALL, tag, SMALL, PATIENCE), 0);
		board->value[0] = (int64_t)tag;
	}
}

CASE(kept_and_new_frames_join_up_without_a_gap_or_a_repeat, POOLS | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2);

	SPAWN(publish_for_ever, 1, 2);
	EVENTUALLY(board->value[0] > 4);
	for (int round = 0; round < 100; round++) {
		int sub = NUMBER(shmbell_subscribe_topic(g, 0, 0, 2 + round % 8, 0));
		struct shmbell_frame first;

		OK(shmbell_take_frame(g, sub, 1, &first, PATIENCE));
		CHECK(!first.missed && pattern_holds(first.data, SMALL, first.status.tag));
		for (int i = 1; i < 8; i++)
			release(g, NEXT_WITHIN(g, sub, first.status.tag + i, SMALL, 0, PATIENCE));
		release(g, first);
		OK(shmbell_leave_topic(g, sub));
	}
}
