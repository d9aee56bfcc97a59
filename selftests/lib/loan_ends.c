// SPDX-License-Identifier: MIT
/* Loans among ranks that leave, or are killed, stopped or replaced. */
#include "loans.h"

#define EIGHTH (ROOM / 8)

#define TAKES_END(g, from, result, generation) takes_end_at(HERE, g, from, result, generation)
static void takes_end_at(const char *where, struct shmbell_group *g, int from, int result,
			 shmbell_peer generation)
{
	struct shmbell_status status = {};
	const void *frame;

	check_result(where, "the take", result,
		     shmbell_take(g, from, &frame, &status, NULL, PATIENCE));
	if (status.peer != generation || status.rank != info_of(g, generation).rank ||
	    status.flags != (result == -EPIPE ? SHMBELL_STATUS_LEFT : SHMBELL_STATUS_DIED))
		fail_at(where, "the status has peer %#llx, rank %d and flags %#x",
			(long long)status.peer, status.rank, status.flags);
}

/* Takes one frame, and leaves the rest in its queue. */
static void subscribe_and_keep_one(struct shmbell_group *g)
{
	const void *frame;

	OK(shmbell_subscribe(g, 2, 0));
	counter_add(&board->step);
	OK(shmbell_take(g, 0, &frame, NULL, NULL, PATIENCE));
	counter_add(&board->step);
	idle(g);
}

/* Gives a subscriber on rank 1 that has taken one frame and has a full queue. */
static pid_t clogged_subscriber(struct shmbell_group *g)
{
	int step = board->step;
	pid_t pid = SPAWN(subscribe_and_keep_one, 1, 2, LENDING);

	await(step + 1);
	GIVES(1, emit(g, ALL, 0, EIGHTH));
	await(step + 2);
	GIVES(1, emit(g, ALL, 1, EIGHTH));
	GIVES(1, emit(g, info_of(g, 1).peer, 2, EIGHTH));
	return pid;
}

CASE(a_killed_subscribers_buffers_come_back, LOANS | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2, LENDING);
	struct background job;
	pid_t pid = clogged_subscriber(g);

	NEEDS_TAKERS_TO_KEEP_ROOM();
	block(&job, borrow_all, g);
	kill_rank(pid);
	FINISHES(0, &job);

	pid = clogged_subscriber(g);
	block(&job, emit_99_to_all, g);
	kill_rank(pid);
	FINISHES(0, &job);
	OK(borrow_all(g, 0));

	pid = clogged_subscriber(g);
	block(&job, emit_99_to_rank_1, g);
	kill_rank(pid);
	FINISHES(-ECONNRESET, &job);
	OK(borrow_all(g, 0));
}

CASE(a_subscribers_death_wakes_an_event_loop_that_lacks_room, LOANS | DEATHS | POLL)
{
	struct shmbell_group *g = JOIN(0, 2, LENDING);
	pid_t pid = clogged_subscriber(g);
	int result = borrow_all(g, 0);

	NEEDS_TAKERS_TO_KEEP_ROOM();
	GIVES(-EAGAIN, result);
	settle(g);
	CHECK(!readable(shmbell_fd(g), 0));
	kill_rank(pid);
	while (result == -EAGAIN) {
		CHECK(readable(shmbell_fd(g), PATIENCE));
		while (result == -EAGAIN && shmbell_arm(g) == -EBUSY)
			result = borrow_all(g, 0);
	}
	OK(result);
}

CASE(calls_that_only_try_notice_a_subscribers_death, LOANS | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2, LENDING);

	kill_rank(clogged_subscriber(g));
	EVENTUALLY(!borrow_all(g, 0));
	kill_rank(clogged_subscriber(g));
	EVENTUALLY(!emit_99_to_all(g, 0));
}

CASE(a_subscribers_successor_inherits_nothing, LOANS | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2, LENDING), *s;
	pid_t pid = clogged_subscriber(g);
	shmbell_peer old = info_of(g, 1).peer;

	kill_rank(pid);
	s = JOIN(1, 2, LENDING);
	GIVES(-EAGAIN, take_any(s, 0));
	GIVES(0, emit(g, ALL, 3, ROOM));
	GIVES(-ECONNRESET, emit(g, old, 4, SMALL));
	GIVES(-EALREADY, shmbell_unsubscribe(s));
	for (int tag = 0; tag < 8; tag++)
		GIVES(1, emit(g, 1, tag, EIGHTH));
	for (int tag = 0; tag < 8; tag++)
		CONSUME(s, 0, tag, EIGHTH, 0);
	OK(borrow_all(g, 0));
}

CASE(a_frame_stays_while_any_living_rank_has_it, LOANS)
{
	struct shmbell_group *g = JOIN(0, 3, LENDING);
	struct shmbell_group *s[] = { JOIN(1, 3, LENDING), JOIN(2, 3, LENDING) };
	const void *frame;
	void *buffer;

	NEEDS_TAKERS_TO_KEEP_ROOM();
	OK(shmbell_subscribe(s[0], 0, 0));
	OK(shmbell_subscribe(s[1], 0, 0));
	GIVES(2, emit(g, ALL, 1, ROOM));
	FRAME(s[0], 0, 1, ROOM, 0);
	frame = FRAME(s[1], 0, 1, ROOM, 0);
	leave(s[0]);
	until_state(g, 1, SHMBELL_PEER_LEFT);
	GIVES(-EAGAIN, try_borrow(g, 1, 0));
	OK(shmbell_release(s[1], frame));

	buffer = BORROW(g, ROOM, 2);
	GIVES(-EPIPE, shmbell_publish(g, 1, 2, buffer, ROOM, PATIENCE));
	GIVES(1, shmbell_publish(g, ALL, 2, buffer, ROOM, 0));
	CONSUME(s[1], 0, 2, ROOM, 0);
}

/* Publishes three frames, numbered from the board's first value, and keeps a fourth buffer. */
static void publish_three_and_die(struct shmbell_group *g)
{
	for (int i = 0; i < 3; i++)
		GIVES(1, emit(g, ALL, board->value[0] + i, EIGHTH));
	BORROW(g, EIGHTH, 1000);
	die(g);
}

static shmbell_peer publisher_dies(struct shmbell_group *g, int first_tag)
{
	board->value[0] = first_tag;
	reap_killed(SPAWN(publish_three_and_die, 1, 2, LENDING));
	until_state(g, 1, SHMBELL_PEER_DIED);
	return info_of(g, 1).peer;
}

/* Borrow and overwrite everything that can be had, in pieces of @bytes. Gives how much that was. */
static size_t overwrite_all(struct shmbell_group *g, size_t bytes)
{
	void *buffers[SHMBELL_MAX_LOANS + 1];
	int count = 0, result;

	while (!(result = shmbell_borrow(g, bytes, &buffers[count], 0))) {
		memset(buffers[count], 0xee, bytes);
		CHECK_LE(++count, SHMBELL_MAX_LOANS);
	}
	GIVES(-EAGAIN, result);
	for (int i = 0; i < count; i++)
		OK(shmbell_release(g, buffers[i]));
	return count * bytes;
}

CASE(a_killed_publishers_frames_survive_its_successors, LOANS | DEATHS)
{
	struct shmbell_group *s = JOIN(0, 2, LENDING), *next;
	shmbell_peer dead[2];
	const void *frames[6];

	NEEDS_TAKERS_TO_KEEP_ROOM();
	OK(shmbell_subscribe(s, 0, 0));
	dead[0] = publisher_dies(s, 0);
	frames[0] = FRAME(s, 1, 0, EIGHTH, 0);
	dead[1] = publisher_dies(s, 3);
	next = JOIN(1, 2, LENDING);
	CHECK_EQ(overwrite_all(next, EIGHTH), 2 * EIGHTH);
	CHECK_LE(overwrite_all(next, 5000), 2 * EIGHTH);
	if (!has_pools())
		CHECK_LE(overwrite_all(next, 1), SHMBELL_MAX_LOANS - 6);
	GIVES(1, emit(next, ALL, 6, EIGHTH));

	for (int tag = 1; tag < 6; tag++) {
		frames[tag] = FRAME(s, tag % 2 ? 1 : SHMBELL_ANY_RANK, tag, EIGHTH, 0);
		if (tag % 3 == 2)
			TAKES_END(s, 1, -ECONNRESET, dead[tag / 3]);
	}
	CONSUME(s, 1, 6, EIGHTH, 0);
	GIVES(-EAGAIN, take_any(s, 0));
	for (int tag = 0; tag < 6; tag++) {
		CHECK_EQ(overwrite_all(next, EIGHTH), (2 + tag) * EIGHTH);
		CHECK(pattern_holds(frames[tag], EIGHTH, tag));
		OK(shmbell_release(s, frames[tag]));
	}
	OK(borrow_all(next, 0));
}

CASE(a_successor_waits_for_and_drops_its_predecessors_frames, LOANS | DEATHS)
{
	struct shmbell_group *s = JOIN(0, 2, LENDING), *next;
	struct background job;
	shmbell_peer dead;
	const void *kept;

	NEEDS_TAKERS_TO_KEEP_ROOM();
	OK(shmbell_subscribe(s, 0, DROP));
	dead = publisher_dies(s, 0);
	kept = FRAME(s, 1, 0, EIGHTH, 0);
	next = JOIN(1, 2, LENDING);
	block(&job, borrow_all, next);
	OK(shmbell_release(s, kept));
	FINISHES(0, &job);
	GIVES(1, emit(next, ALL, 3, ROOM));
	TAKES_END(s, SHMBELL_ANY_RANK, -ECONNRESET, dead);
	CONSUME(s, 1, 3, ROOM, 2);
}

CASE(a_status_names_the_generation_that_published, LOANS | DEATHS)
{
	struct shmbell_group *s = JOIN(0, 2, LENDING);
	struct shmbell_status status;
	const void *frame;
	shmbell_peer dead;

	OK(shmbell_subscribe(s, 0, 0));
	dead = publisher_dies(s, 0);
	JOIN(1, 2, LENDING);
	OK(shmbell_take(s, 1, &frame, &status, NULL, 0));
	CHECK_EQ(status.peer, dead);
}

CASE(any_rank_reports_an_end_once_and_a_named_vacant_rank_always, LOANS | DEATHS | MESSAGES)
{
	struct shmbell_group *s = JOIN(0, 2, LENDING), *next;
	shmbell_peer ended;

	OK(shmbell_subscribe(s, 0, 0));
	ended = publisher_dies(s, 0);
	for (int tag = 0; tag < 3; tag++)
		CONSUME(s, SHMBELL_ANY_RANK, tag, EIGHTH, 0);
	TAKES_END(s, SHMBELL_ANY_RANK, -ECONNRESET, ended);
	GIVES(-EAGAIN, take_any(s, 0));
	TAKES_END(s, 1, -ECONNRESET, ended);
	TAKES_END(s, 1, -ECONNRESET, ended);
	GIVES(-ECONNRESET, recv_nothing(s, SHMBELL_ANY_RANK, 0));

	next = JOIN(1, 2, LENDING);
	ended = info_of(s, 1).peer;
	GIVES(-EAGAIN, try_take(s, 1, 0));
	GIVES(1, emit(next, 0, 3, SMALL));
	leave(next);
	CONSUME(s, 1, 3, SMALL, 0);
	TAKES_END(s, SHMBELL_ANY_RANK, -EPIPE, ended);
	GIVES(-EAGAIN, take_any(s, 0));
	TAKES_END(s, 1, -EPIPE, ended);
}

static int take_from_rank_1(struct shmbell_group *g, int64_t timeout)
{
	return try_take(g, 1, timeout);
}

CASE(a_rank_that_published_nothing_ends_only_takes_that_name_it, LOANS | DEATHS)
{
	struct shmbell_group *s = JOIN(0, 2, LENDING);
	pid_t pid = SPAWN(idle, 1, 2, LENDING);
	struct background job;

	OK(shmbell_subscribe(s, 0, 0));
	block(&job, take_from_rank_1, s);
	kill_rank(pid);
	FINISHES(-ECONNRESET, &job);
	CHECK(mentions(job.error, text("%d", pid)));
	GIVES(-EAGAIN, take_any(s, 0));
}

static void publish_two_and_idle(struct shmbell_group *g)
{
	GIVES(1, emit(g, 0, 0, EIGHTH));
	GIVES(1, emit(g, 0, 1, EIGHTH));
	reach(1);
	idle(g);
}

CASE(a_stopped_publisher_is_not_needed_and_its_death_wakes_a_take, LOANS | DEATHS)
{
	struct shmbell_group *s = JOIN(0, 2, LENDING);
	pid_t pid = SPAWN(publish_two_and_idle, 1, 2, LENDING);
	struct background job;

	await(1);
	stop_rank(pid);
	OK(shmbell_subscribe(s, 0, 0));
	CONSUME(s, 1, 0, EIGHTH, 0);
	CONSUME(s, 1, 1, EIGHTH, 0);
	OK(shmbell_unsubscribe(s));
	GIVES(-ETIMEDOUT, try_take(s, 1, BRIEF));
	block(&job, take_any, s);
	kill_rank(pid);
	FINISHES(-ECONNRESET, &job);
}

static void keep_one_through_a_stop(struct shmbell_group *g)
{
	const void *kept;

	OK(shmbell_subscribe(g, 0, DROP));
	reach(1);
	await(2);
	kept = FRAME(g, 0, 0, EIGHTH, 0);
	reach(3);
	await(4);
	CHECK(pattern_holds(kept, EIGHTH, 0));
	CONSUME(g, 0, 93, EIGHTH, 92);
}

CASE(a_stopped_dropper_keeps_what_it_took_and_holds_up_nobody, LOANS)
{
	struct shmbell_group *g = JOIN(0, 2, LENDING);
	pid_t pid = SPAWN(keep_one_through_a_stop, 1, 2, LENDING);

	NEEDS_TAKERS_TO_KEEP_ROOM();
	await(1);
	GIVES(1, emit(g, ALL, 0, EIGHTH));
	reach(2);
	await(3);
	stop_rank(pid);
	for (int tag = 1; tag < 100; tag++)
		GIVES(1, emit(g, ALL, tag, EIGHTH));
	reach(4);
	continue_rank(pid);
	reap(pid);
}

CASE(a_stopped_subscriber_that_holds_up_is_not_taken_for_dead, LOANS)
{
	struct shmbell_group *g = JOIN(0, 2, LENDING);
	pid_t pid = clogged_subscriber(g);

	NEEDS_TAKERS_TO_KEEP_ROOM();
	stop_rank(pid);
	GIVES(-ETIMEDOUT, emit_99_to_all(g, BRIEF));
	GIVES(-ETIMEDOUT, borrow_all(g, BRIEF));
	CHECK_EQ(overwrite_all(g, EIGHTH), 5 * EIGHTH);
}
