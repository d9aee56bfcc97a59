// SPDX-License-Identifier: MIT
/* Borrowing, publishing to one rank, taking and releasing. */
#include <sys/wait.h>

#include "loans.h"

CASE(without_loan_bytes_every_call_is_refused, LOANS)
{
	struct shmbell_group *g;
	char byte = 0;

	ONLY_ON_DEVICES();
	g = JOIN(0, 1);
	GIVES(-EINVAL, try_borrow(g, 1, 0));
	SAYS("loan_bytes");
	GIVES(-EINVAL, shmbell_publish(g, ALL, 0, &byte, 1, 0));
	GIVES(-EINVAL, shmbell_subscribe(g, 0, 0));
	GIVES(-EINVAL, shmbell_unsubscribe(g));
	GIVES(-EINVAL, take_any(g, 0));
	GIVES(-EINVAL, shmbell_release(g, &byte));
}

CASE(the_first_joiner_fixes_the_room_and_the_lenders, LOANS)
{
	struct shmbell_group *a;

	ONLY_ON_DEVICES();
	a = JOIN(0, 3, LENDING, .lenders = 2);
	GIVES(-EINVAL, TRY_JOIN(1, 3, .loan_bytes = ROOM + 1, .lenders = 2));
	SAYS("%zu", ROOM);
	SAYS("%zu", ROOM + 1);
	GIVES(-EINVAL, TRY_JOIN(1, 3, .lenders = 2));
	GIVES(-EINVAL, TRY_JOIN(1, 3, LENDING, .lenders = 1));
	GIVES(-EINVAL, TRY_JOIN(1, 3, LENDING));
	OK(borrow_all(a, 0));
	OK(borrow_all(JOIN(1, 0, .flags = SHMBELL_ATTACH), 0));
	GIVES(-EINVAL, try_borrow(JOIN(2, 0, .flags = SHMBELL_ATTACH), 1, 0));
}

CASE(room_that_cannot_be_had_fails_the_join, LOANS | NAMES)
{
	GIVES(-ENOMEM, TRY_JOIN(0, 2, .loan_bytes = 1ULL << 46));
	CHECK_LE(TRY_JOIN(0, 2, .loan_bytes = UINT64_MAX), -1);
	CHECK_LE(TRY_JOIN(0, 4, .loan_bytes = 1ULL << 62), -1);
	GIVES(-EINVAL, TRY_JOIN(0, 2, LENDING, .lenders = 3));
}

CASE(a_rank_that_is_no_lender_still_takes, LOANS)
{
	struct shmbell_group *a = JOIN(0, 2, LENDING, .lenders = 1);
	struct shmbell_group *b = JOIN(1, 2, LENDING, .lenders = 1);

	GIVES(-EINVAL, try_borrow(b, 1, 0));
	OK(shmbell_subscribe(b, 0, 0));
	GIVES(1, emit(a, ALL, 1, ROOM));
	CONSUME(b, 0, 1, ROOM, 0);
	GIVES(-EAGAIN, take_any(b, 0));
}

CASE(bad_arguments_change_nothing, LOANS)
{
	struct shmbell_group *a = JOIN(0, 2, LENDING), *b = JOIN(1, 2, LENDING);
	char *buffer = BORROW(a, SMALL, 1), outside[SMALL];

	GIVES(-EINVAL, shmbell_borrow(a, 1, NULL, 0));
	GIVES(-EINVAL, try_borrow(a, 1, -1));
	GIVES(-EINVAL, try_borrow(NULL, 1, 0));
	GIVES(-EMSGSIZE, try_borrow(a, ROOM + 1, PATIENCE));
	GIVES(-EMSGSIZE, try_borrow(a, SIZE_MAX, PATIENCE));
	GIVES(-EINVAL, shmbell_publish(a, 2, 1, buffer, SMALL, 0));
	GIVES(-EINVAL, shmbell_publish(a, SHMBELL_ANY_RANK, 1, buffer, SMALL, 0));
	GIVES(-EINVAL, shmbell_publish(a, 1, 1, buffer, SMALL + 1, 0));
	GIVES(-EINVAL, shmbell_publish(a, 1, 1, buffer, SMALL, -1));
	GIVES(-EINVAL, shmbell_publish(a, 1, 1, buffer + 64, 1, 0));
	GIVES(-EINVAL, shmbell_publish(a, 1, 1, memset(outside, 0, SMALL), SMALL, 0));
	GIVES(-EINVAL, shmbell_publish(a, 1, 1, NULL, 0, 0));
	GIVES(-EINVAL, shmbell_release(a, buffer + 1));
	GIVES(-EINVAL, shmbell_release(a, buffer + 64));
	GIVES(-EINVAL, shmbell_release(a, outside));
	GIVES(-EINVAL, shmbell_release(a, NULL));
	GIVES(-EINVAL, shmbell_release(b, buffer));
	GIVES(-EAGAIN, take_any(b, 0));

	GIVES(1, shmbell_publish(a, 1, 1, buffer, SMALL, 0));
	GIVES(-EINVAL, try_take(b, 2, 0));
	GIVES(-EINVAL, try_take(b, ALL, 0));
	GIVES(-EINVAL, try_take(b, 0, -1));
	GIVES(-EINVAL, shmbell_take(b, 0, NULL, NULL, NULL, 0));
	CONSUME(b, 0, 1, SMALL, 0);
	OK(borrow_all(a, 0));
}

CASE(a_buffer_is_given_up_only_once, LOANS)
{
	struct shmbell_group *a = JOIN(0, 2, LENDING), *b = JOIN(1, 2, LENDING);
	void *buffer = BORROW(a, ROOM, 1);
	const void *frame;

	NEEDS_TAKERS_TO_KEEP_ROOM();
	OK(shmbell_release(a, buffer));
	GIVES(-EINVAL, shmbell_release(a, buffer));
	GIVES(-EINVAL, shmbell_publish(a, 1, 1, buffer, ROOM, 0));
	buffer = BORROW(a, ROOM, 1);
	GIVES(1, shmbell_publish(a, 1, 1, buffer, ROOM, 0));
	GIVES(-EINVAL, shmbell_publish(a, 1, 1, buffer, ROOM, 0));
	GIVES(-EINVAL, shmbell_release(a, buffer));
	frame = FRAME(b, 0, 1, ROOM, 0);
	if (!has_pools())
		GIVES(-EINVAL, shmbell_publish(b, 0, 1, (void *)frame, ROOM, 0));
	GIVES(-EINVAL, shmbell_release(b, (const char *)frame + 4096));
	GIVES(-EAGAIN, try_borrow(a, 1, 0));
	OK(shmbell_release(b, frame));
	GIVES(-EINVAL, shmbell_release(b, frame));

	/* The same memory, published again but not yet taken. */
	GIVES(1, emit(a, 1, 2, ROOM));
	GIVES(-EINVAL, shmbell_release(b, frame));
	GIVES(-EAGAIN, try_borrow(a, 1, 0));
	CONSUME(b, 0, 2, ROOM, 0);
}

CASE(a_frame_is_the_very_memory_that_was_borrowed, LOANS)
{
	struct shmbell_group *a = JOIN(0, 2, LENDING), *b = JOIN(1, 2, LENDING);

	NEEDS_TAKERS_TO_KEEP_ROOM();
	for (size_t bytes = 1; bytes <= ROOM; bytes *= 64) {
		void *buffer = BORROW(a, bytes, 1);
		struct shmbell_status status;
		const void *frame;

		GIVES(1, shmbell_publish(a, info_of(a, 1).peer, UINT64_MAX - 1, buffer, bytes, 0));
		OK(shmbell_take(b, SHMBELL_ANY_RANK, &frame, &status, NULL, 0));
		CHECK(status.peer == info_of(b, 0).peer && status.rank == 0);
		CHECK(status.tag == UINT64_MAX - 1 && status.bytes == bytes);
		pattern_fill(buffer, bytes, 2);
		CHECK(pattern_holds(frame, bytes, 2));
		OK(shmbell_release(b, frame));
	}
}

CASE(a_part_or_none_of_a_buffer_can_be_published, LOANS)
{
	struct shmbell_group *a = JOIN(0, 2, LENDING), *b = JOIN(1, 2, LENDING);
	const void *frames[2];

	GIVES(1, shmbell_publish(a, 1, 1, BORROW(a, 5000, 1), 17, 0));
	GIVES(1, shmbell_publish(a, 1, 2, BORROW(a, 5000, 2), 0, 0));
	CONSUME(b, 0, 1, 17, 0);
	CONSUME(b, 0, 2, 0, 0);
	GIVES(1, emit(a, 1, 3, 0));
	GIVES(1, emit(a, 1, 4, 0));
	frames[0] = FRAME(b, 0, 3, 0, 0);
	frames[1] = FRAME(b, 0, 4, 0, 0);
	OK(shmbell_release(b, frames[0]));
	OK(shmbell_release(b, frames[1]));
	OK(borrow_all(a, 0));
}

static void check_alignment(const void *buffer, size_t bytes)
{
	CHECK_EQ((uintptr_t)buffer % (bytes < 4096 ? 64 : 4096), 0);
}

static void fit_equal_buffers(struct shmbell_group *g, size_t room, int count, uint64_t *seed)
{
	void *buffers[SHMBELL_MAX_LOANS];
	size_t bytes = room / count;

	for (int i = 0; i < count; i++)
		buffers[i] = BORROW(g, bytes, i);
	GIVES(-EAGAIN, try_borrow(g, room % count + 1, 0));
	for (int turn = 0; turn < 8; turn++) {
		int i = (int)random_below(seed, count);

		OK(shmbell_release(g, buffers[i]));
		buffers[i] = BORROW(g, bytes, i);
	}
	for (int i = 0; i < count; i++) {
		check_alignment(buffers[i], bytes);
		CHECK(pattern_holds(buffers[i], bytes, i));
		OK(shmbell_release(g, buffers[i]));
	}
}

CASE(n_equal_buffers_fit_and_nothing_more, LOANS)
{
	static const size_t rooms[] = { 1, 300, 4097, 65 * 256, 100003, 4097 * 256 };
	static const int counts[] = { 1, 2, 3, 7, 24, 100, 255, 256 };
	uint64_t seed = test_seed();

	for (size_t i = 0; i < ARRAY_SIZE(rooms); i++) {
		struct shmbell_group *g = JOIN(0, 1, .loan_bytes = rooms[i]);

		for (size_t j = 0; j < ARRAY_SIZE(counts) && rooms[i] / counts[j]; j++)
			fit_equal_buffers(g, rooms[i], counts[j], &seed);
		leave(g);
	}
}

CASE(mixed_sizes_never_overlap_or_pass_the_room, LOANS)
{
	struct shmbell_group *g = JOIN(0, 1, LENDING);
	uint64_t seed = test_seed();
	size_t bytes[64], out = 0;
	void *buffers[64] = {};
	int granted = 0;

	for (int turn = 0; turn < 3000 + 64; turn++) {
		int i = turn < 3000 ? (int)random_below(&seed, 64) : turn - 3000, result;

		if (buffers[i]) {
			CHECK(pattern_holds(buffers[i], bytes[i], i));
			OK(shmbell_release(g, buffers[i]));
			buffers[i] = NULL;
			out -= bytes[i];
		} else if (turn < 3000) {
			bytes[i] = 1 + random_below(&seed, 64U << random_below(&seed, 12));
			result = shmbell_borrow(g, bytes[i], &buffers[i], 0);
			if (result) {
				GIVES(-EAGAIN, result);
				buffers[i] = NULL;
				continue;
			}
			check_alignment(buffers[i], bytes[i]);
			pattern_fill(buffers[i], bytes[i], i);
			CHECK_LE(out += bytes[i], ROOM);
			granted++;
		}
	}
	CHECK_GE(granted, 500);
	fit_equal_buffers(g, ROOM, 3, &seed);
}

CASE(only_on_a_device_has_a_rank_at_most_256_buffers_out, LOANS)
{
	struct shmbell_group *a = JOIN(0, 2, LENDING), *b = JOIN(1, 2, LENDING);

	GIVES(1, emit(a, 1, 1, SMALL));
	for (int i = 1; i < SHMBELL_MAX_LOANS; i++)
		BORROW(a, 1, i);
	GIVES(has_pools() ? 0 : -EAGAIN, try_borrow(a, 1, 0));
	GIVES(has_pools() ? 0 : -ETIMEDOUT, try_borrow(a, 1, BRIEF));
	OK(borrow_all(b, 0));
	CONSUME(b, 0, 1, SMALL, 0);
	OK(try_borrow(a, 1, 0));
}

#define WITH_AREAS LENDING, .memory_bytes = 5000, .common_bytes = 5000

static void work_with_the_room_full(struct shmbell_group *g)
{
	void *buffer = BORROW(g, ROOM, 10 + shmbell_rank(g));

	pattern_fill(shmbell_memory(g, SHMBELL_COMMON, NULL), 5000, 0);
	OK(shmbell_barrier(g, PATIENCE));
	workout(g);
	CHECK(pattern_holds(buffer, ROOM, 10 + shmbell_rank(g)));
	CHECK(pattern_holds(shmbell_memory(g, SHMBELL_COMMON, NULL), 5000, 0));
}

CASE(each_lender_has_room_of_its_own, LOANS | MEMORY | ALL_CALLS)
{
	ON_ALL_RANKS(work_with_the_room_full, 3, WITH_AREAS);
}

CASE(a_publish_waits_for_the_first_holder, LOANS)
{
	struct shmbell_group *a = JOIN(0, 2, LENDING), *b;
	void *buffer = BORROW(a, SMALL, 1);
	struct background job;

	GIVES(-EAGAIN, shmbell_publish(a, 1, 1, buffer, SMALL, 0));
	GIVES(-ETIMEDOUT, shmbell_publish(a, 1, 1, buffer, SMALL, BRIEF));
	SAYS("rank 1");
	block(&job, emit_99_to_rank_1, a);
	b = JOIN(1, 2, LENDING);
	FINISHES(1, &job);
	GIVES(1, shmbell_publish(a, 1, 1, buffer, SMALL, 0));
	CONSUME(b, 0, 99, SMALL, 0);
	CONSUME(b, 0, 1, SMALL, 0);
}

CASE(a_rank_gets_its_own_frame_only_by_name, LOANS)
{
	struct shmbell_group *g = JOIN(0, 1, LENDING);

	GIVES(1, emit(g, 0, 1, ROOM));
	GIVES(-EAGAIN, borrow_all(g, 0));
	CONSUME(g, 0, 1, ROOM, 0);
	OK(shmbell_subscribe(g, 0, 0));
	GIVES(0, emit(g, ALL, 2, ROOM));
	GIVES(-EAGAIN, take_any(g, 0));
	OK(borrow_all(g, 0));
}

CASE(frames_and_messages_keep_apart, LOANS | MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2, LENDING), *b = JOIN(1, 2, LENDING);
	int sent = fill_queue(a, 1, 8);

	GIVES(-EAGAIN, take_any(b, 0));
	GIVES(1, emit(a, 1, 0, SMALL));
	GIVES(1, emit(a, 1, 1, SMALL));
	CONSUME(b, 0, 0, SMALL, 0);
	for (int i = 0; i < sent; i++)
		OK(take_next(b, 0, i, 8));
	GIVES(-EAGAIN, recv_nothing(b, 0, 0));
	CONSUME(b, 0, 1, SMALL, 0);
}

CASE(a_take_names_its_publisher_and_any_rank_starves_none, LOANS)
{
	struct shmbell_group *g[] = { JOIN(0, 3, LENDING), JOIN(1, 3, LENDING),
				      JOIN(2, 3, LENDING) };
	struct shmbell_status status = {};
	const void *frame;

	GIVES(1, emit(g[1], 0, 1, SMALL));
	GIVES(-EAGAIN, try_take(g[0], 2, 0));
	GIVES(-ETIMEDOUT, try_take(g[0], 2, BRIEF));
	SAYS("rank 2");
	GIVES(1, emit(g[2], 0, 2, SMALL));
	GIVES(1, emit(g[2], 0, 3, SMALL));
	CONSUME(g[0], 2, 2, SMALL, 0);
	for (int turn = 0; status.rank != 2; turn++) {
		CHECK_LE(turn, 100);
		GIVES(1, emit(g[1], 0, 1, SMALL));
		OK(shmbell_take(g[0], SHMBELL_ANY_RANK, &frame, &status, NULL, 0));
		OK(shmbell_release(g[0], frame));
	}
}

CASE(frames_come_back_in_any_order_while_one_is_kept, LOANS)
{
	struct shmbell_group *a = JOIN(0, 2, LENDING), *b = JOIN(1, 2, LENDING);
	uint64_t seed = test_seed();
	const void *held[200];
	int tags[200];

	NEEDS_TAKERS_TO_KEEP_ROOM();
	/* Frame 0 stays out while every queue position and buffer number is used many times. */
	for (int tag = 0; tag < 3000; tag++) {
		int i = tag < 200 ? tag : 1 + (int)random_below(&seed, 199);

		if (tag >= 200) {
			CHECK(pattern_holds(held[i], ROOM / 200, tags[i]));
			OK(shmbell_release(b, held[i]));
		}
		GIVES(1, emit(a, 1, tag, ROOM / 200));
		held[i] = FRAME(b, 0, tag, ROOM / 200, 0);
		tags[i] = tag;
	}
	for (int i = 0; i < 200; i++) {
		GIVES(-EAGAIN, borrow_all(a, 0));
		CHECK(pattern_holds(held[i], ROOM / 200, tags[i]));
		OK(shmbell_release(b, held[i]));
	}
	OK(borrow_all(a, 0));
}

CASE(sleepers_wake_for_a_frame_and_for_room, LOANS)
{
	struct shmbell_group *a = JOIN(0, 2, LENDING), *b = JOIN(1, 2, LENDING);
	struct background job;
	const void *held;

	NEEDS_TAKERS_TO_KEEP_ROOM();
	block(&job, take_any, b);
	GIVES(1, emit(a, 1, 1, SMALL));
	FINISHES(0, &job);

	GIVES(1, emit(a, 1, 2, SMALL));
	held = FRAME(b, 0, 2, SMALL, 0);
	block(&job, borrow_all, a);
	OK(shmbell_release(b, held));
	FINISHES(0, &job);

	held = BORROW(a, SMALL, 3);
	block(&job, borrow_all, a);
	OK(shmbell_release(a, held));
	FINISHES(0, &job);

	/* A frame that reaches nobody gives its room back too. */
	held = BORROW(a, SMALL, 4);
	block(&job, borrow_all, a);
	GIVES(0, shmbell_publish(a, ALL, 4, (void *)held, SMALL, 0));
	FINISHES(0, &job);
}

CASE(blocked_calls_hold_up_no_other_thread_and_end_on_an_interrupt, LOANS)
{
	struct shmbell_group *a, *c;
	struct background jobs[3];
	void *second;

	NEEDS_TAKERS_TO_KEEP_ROOM();
	a = JOIN(0, 3, LENDING);
	c = JOIN(2, 3, LENDING);

	block(&jobs[0], emit_99_to_rank_1, a);
	block(&jobs[1], borrow_all, a);
	block(&jobs[2], take_any, a);
	GIVES(1, emit(a, 2, 1, SMALL));
	shmbell_interrupt(a);
	for (int i = 0; i < 3; i++)
		FINISHES(-ECANCELED, &jobs[i]);
	GIVES(-ECANCELED, try_borrow(a, 1, PATIENCE));
	OK(shmbell_borrow(a, SMALL, &second, 0));
	pattern_fill(second, SMALL, 2);
	GIVES(1, shmbell_publish(a, 2, 2, second, SMALL, 0));
	CONSUME(c, 0, 1, SMALL, 0);
	CONSUME(c, 0, 2, SMALL, 0);
}

static void arm_quietly(struct shmbell_group *g)
{
	settle(g);
	CHECK(!readable(shmbell_fd(g), 0));
}

CASE(an_event_loop_wakes_for_a_frame, LOANS | POLL)
{
	struct shmbell_group *a = JOIN(0, 3, LENDING), *b = JOIN(1, 3, LENDING);
	struct shmbell_group *bystander = JOIN(2, 3, LENDING);

	OK(shmbell_subscribe(b, 1, DROP));
	arm_quietly(bystander);
	for (int tag = 0; tag < 4; tag++) {
		arm_quietly(b);
		GIVES(1, emit(a, tag % 2 ? ALL : 1, tag, SMALL));
		CHECK(readable(shmbell_fd(b), PATIENCE));
		CONSUME(b, 0, tag, SMALL, 0);
	}
	CHECK(!readable(shmbell_fd(bystander), 0));

	/* One that comes between the last take and the arm. */
	arm_quietly(b);
	GIVES(1, emit(a, ALL, 4, SMALL));
	GIVES(-EBUSY, shmbell_arm(b));
	CONSUME(b, 0, 4, SMALL, 0);
	GIVES(-EAGAIN, take_any(b, 0));
	GIVES(1, emit(a, ALL, 5, SMALL));
	GIVES(-EBUSY, shmbell_arm(b));
	arm_quietly(b);
}

CASE(an_event_loop_wakes_for_room, LOANS | POLL)
{
	struct shmbell_group *a = JOIN(0, 2, LENDING), *b = JOIN(1, 2, LENDING);
	const void *frame;
	void *buffer;

	NEEDS_TAKERS_TO_KEEP_ROOM();
	OK(shmbell_subscribe(b, 1, 0));
	for (int armed = 0; armed < 2; armed++) {
		GIVES(1, emit(a, ALL, 1, SMALL));
		buffer = BORROW(a, SMALL, 2);
		arm_quietly(a);
		GIVES(-EAGAIN, shmbell_publish(a, ALL, 2, buffer, SMALL, 0));
		if (armed)
			arm_quietly(a);
		frame = FRAME(b, 0, 1, SMALL, 0);
		CHECK(armed ? readable(shmbell_fd(a), PATIENCE) : shmbell_arm(a) == -EBUSY);
		GIVES(1, shmbell_publish(a, ALL, 2, buffer, SMALL, 0));
		CONSUME(b, 0, 2, SMALL, 0);

		arm_quietly(a);
		GIVES(-EAGAIN, borrow_all(a, 0));
		if (armed)
			arm_quietly(a);
		OK(shmbell_release(b, frame));
		CHECK(armed ? readable(shmbell_fd(a), PATIENCE) : shmbell_arm(a) == -EBUSY);
		OK(borrow_all(a, 0));
	}

	/* A publisher that lacks nothing is left to sleep. */
	GIVES(1, emit(a, ALL, 3, SMALL));
	arm_quietly(a);
	CONSUME(b, 0, 3, SMALL, 0);
	CHECK(!readable(shmbell_fd(a), 0));
}

CASE(a_forked_child_cannot_use_loans, LOANS)
{
	struct shmbell_group *a = JOIN(0, 2, LENDING), *b = JOIN(1, 2, LENDING);
	void *buffer = BORROW(a, SMALL, 1);
	pid_t child = SYS(fork());
	int status;

	if (!child) {
		GIVES(-ECHILD, try_borrow(a, 1, 0));
		GIVES(-ECHILD, shmbell_publish(a, 1, 1, buffer, SMALL, 0));
		GIVES(-ECHILD, shmbell_release(a, buffer));
		GIVES(-ECHILD, shmbell_subscribe(b, 0, 0));
		GIVES(-ECHILD, shmbell_unsubscribe(b));
		GIVES(-ECHILD, take_any(b, 0));
		shmbell_leave(a);
		_exit(0);
	}
	SYS(waitpid(child, &status, 0));
	CHECK_EQ(status, 0);
	GIVES(1, shmbell_publish(a, 1, 1, buffer, SMALL, 0));
	CONSUME(b, 0, 1, SMALL, 0);
}
