// SPDX-License-Identifier: MIT
/* Pools: what fits, what it costs, and what a frame's taker may do with it. */
#include <linux/seccomp.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "pools.h"

CASE(a_pool_needs_no_setting_and_grows_under_a_taker, POOLS)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	const void *frames[26];

	for (int order = 0; order < 26; order++) {
		GIVES(1, emit(a, 1, order, (1UL << order) + 1));
		frames[order] = FRAME(b, 0, order, (1UL << order) + 1, 0);
	}
	for (int order = 0; order < 26; order++) {
		CHECK(pattern_holds(frames[order], (1UL << order) + 1, order));
		OK(shmbell_release(b, frames[order]));
	}
	if (sizeof(size_t) > 4) {
		GIVES(-EMSGSIZE, try_borrow(a, (size_t)(SHMBELL_POOL_LIMIT + 1), PATIENCE));
		SAYS("loan_bytes");
	}
}

CASE(each_rank_chooses_its_own_room, POOLS)
{
	struct shmbell_group *a = JOIN(0, 4, LENDING), *b = JOIN(1, 4, .loan_bytes = 2 * ROOM);

	GIVES(-EMSGSIZE, try_borrow(a, ROOM + 1, 0));
	OK(try_borrow(b, 2 * ROOM, 0));
	GIVES(-EMSGSIZE, try_borrow(b, 2 * ROOM + 1, 0));
	OK(try_borrow(JOIN(2, 0, .flags = SHMBELL_ATTACH), 4 * ROOM, 0));
	GIVES(-EINVAL, try_borrow(JOIN(3, 4, .lenders = 3), 1, 0));
	SAYS("lenders");
}

CASE(a_camera_restarts_with_larger_frames_under_a_viewer, POOLS | DEATHS)
{
	pid_t camera = SPAWN(idle, 0, 4, .lenders = 1, .loan_bytes = 4 * MIB);
	struct shmbell_group *viewer = JOIN(ANY, 0, .flags = SHMBELL_ATTACH), *next;

	OK(shmbell_subscribe(viewer, 2, DROP));
	kill_rank(camera);
	HEARS(viewer, 0, -ECONNRESET, 0);
	next = JOIN(0, 4, .lenders = 1, .loan_bytes = 64 * MIB);
	GIVES(1, emit(next, ALL, 1, 16 * MIB));
	CONSUME(viewer, ANY, 1, 16 * MIB, 0);
}

CASE(frames_of_5_5_and_8_mib_pass_through_16, POOLS)
{
	static const size_t sizes[] = { 5 * MIB, 5 * MIB, 8 * MIB, 8 * MIB, 3 * MIB, 13 * MIB };
	struct shmbell_group *a = JOIN(0, 2, .loan_bytes = 16 * MIB), *b = JOIN(1, 2);
	const void *held = NULL;

	OK(shmbell_subscribe(b, 1, DROP));
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		GIVES(1, emit(a, ALL, i, sizes[i]));
		if (held) {
			CHECK(pattern_holds(held, sizes[i - 1], i - 1));
			OK(shmbell_release(b, held));
		}
		held = FRAME(b, 0, i, sizes[i], 0);
	}
}

CASE(any_buffers_that_add_up_to_the_room_fit_and_no_byte_more, POOLS)
{
	const size_t room = 2 * MIB + 1;
	struct shmbell_group *g = JOIN(0, 1, .loan_bytes = room);
	size_t bytes[64] = {}, out = 0;
	uint64_t seed = test_seed();
	void *buffers[64];

	for (int turn = 0; turn < 1000; turn++) {
		uint32_t i = random_below(&seed, 64);
		size_t wish = 1 + random_below(&seed, 64U << random_below(&seed, 16));

		if (bytes[i]) {
			CHECK(pattern_holds(buffers[i], bytes[i], i));
			OK(shmbell_release(g, buffers[i]));
			out -= bytes[i];
		}
		bytes[i] = wish < room - out ? wish : room - out;
		if (bytes[i])
			buffers[i] = BORROW(g, bytes[i], i);
		out += bytes[i];
		if (out)
			GIVES(-EAGAIN, try_borrow(g, room - out + 1, 0));
	}
}

#define FEW 2000
#define GROWTH 16
#define MARGIN 4 /* half way between linear and quadratic */

static int64_t cpu_time(void)
{
	struct timespec time;

	SYS(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time));
	return time.tv_sec * SECOND + time.tv_nsec;
}

/* Keep @count frames, replace them in a scattered order, and release them. */
static int64_t keep_many(int count)
{
	static const void *frames[FEW * GROWTH];
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	int64_t began = cpu_time(), time;

	for (int turn = 0; turn < 3 * count; turn++) {
		int i = (int)(turn * 7919LL % count);

		if (turn >= count) {
			CHECK(pattern_holds(frames[i], SMALL, i));
			OK(shmbell_release(b, frames[i]));
		}
		if (turn < 2 * count) {
			GIVES(1, emit(a, 1, i, SMALL));
			frames[i] = FRAME(b, 0, i, SMALL, 0);
		}
	}
	time = cpu_time() - began;
	leave(a);
	leave(b);
	return time;
}

CASE(tens_of_thousands_of_buffers_cost_each_the_same, POOLS)
{
	/* Other work on the machine can spoil a try. */
	for (int try = 0; try < 5; try++)
		if (keep_many(FEW * GROWTH) <= keep_many(FEW) * GROWTH * MARGIN)
			return;
	FAIL("the cost grows faster than the number");
}

static void stream(struct shmbell_group *a, struct shmbell_group *b, size_t bytes, int count)
{
	for (int tag = 0; tag < count; tag++) {
		GIVES(1, emit(a, 1, tag, bytes));
		CONSUME(b, 0, tag, bytes, 0);
	}
}

CASE(a_stream_keeps_to_the_same_memory_however_large_the_room, POOLS)
{
	for (size_t room = 0; room <= 64 * MIB; room += 64 * MIB) {
		struct shmbell_group *a = JOIN(0, 2, .loan_bytes = room), *b = JOIN(1, 2);
		char *lowest = NULL, *highest = NULL;
		int64_t before = region_memory();

		for (int tag = 0; tag < 40; tag++) {
			char *buffer = BORROW(a, MIB, tag);

			lowest = tag && lowest < buffer ? lowest : buffer;
			highest = tag && highest > buffer ? highest : buffer;
			GIVES(1, shmbell_publish(a, 1, tag, buffer, MIB, 0));
			CONSUME(b, 0, tag, MIB, 0);
		}
		CHECK_LE(highest - lowest, MIB / 8);
		CHECK_LE(region_memory() - before, MIB + SLACK);
		leave(a);
		leave(b);
	}
}

static void stream_all_sizes(struct shmbell_group *a, struct shmbell_group *b)
{
	for (size_t bytes = 1; bytes <= ROOM; bytes *= 8)
		stream(a, b, bytes, 70);
}

static void stream_without_the_kernel(int variant)
{
	struct shmbell_group *a = JOIN(0, 2, STEPWISE, .loan_bytes = variant ? 4 * ROOM : 0);
	struct shmbell_group *b = JOIN(1, 2, STEPWISE);

	stream_all_sizes(a, b);
	stream_all_sizes(a, b);
	forbid_system_calls();
	for (int round = 0; round < 3; round++)
		stream_all_sizes(a, b);
	syscall(SYS_exit_group, 0);
}

CASE(frames_from_a_warm_pool_make_no_system_call, POOLS)
{
	for (int variant = 0; variant < 2; variant++) {
		reap(start(stream_without_the_kernel, variant));
		if (board->value[0])
			FAIL("variant %d made system call %d", variant, (int)board->value[0] - 1);
	}
}

CASE(only_a_frame_for_one_can_be_written, POOLS)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct shmbell_frame shared, own;

	OK(shmbell_subscribe(b, 0, 0));
	GIVES(1, emit(a, ALL, 1, SMALL));
	GIVES(1, emit(a, 1, 2, SMALL));
	shared = NEXT(b, 0, 1, SMALL, 0);
	own = NEXT(b, 0, 2, SMALL, 0);
	CHECK(!shared.flags && !can_write(shared.data));
	CHECK(own.flags == SHMBELL_FRAME_WRITABLE && can_write(own.data));
	pattern_fill(own.data, SMALL, 3);
	CHECK(pattern_holds(shared.data, SMALL, 1));

	/* Also for a rank that can write the same memory as its owner. */
	GIVES(1, pass_on(b, 0, shared));
	shared = NEXT(a, 0, 1, SMALL, 0);
	CHECK(!shared.flags && !can_write(shared.data));
}

static void release_each_twice(size_t room, const size_t *sizes, int count)
{
	struct shmbell_group *a = JOIN(0, 2, .loan_bytes = room), *b = JOIN(1, 2);
	const void *old_frame = NULL, *old_buffer = NULL;

	for (int tag = 0; tag < 70; tag++) {
		size_t bytes = sizes[tag % count];
		void *buffer = BORROW(a, bytes, tag);
		const void *frame;

		GIVES(-EINVAL, shmbell_release(a, old_buffer));
		GIVES(1, shmbell_publish(a, 1, tag, buffer, bytes, 0));
		frame = FRAME(b, 0, tag, bytes, 0);
		GIVES(-EINVAL, shmbell_release(b, old_frame));
		OK(shmbell_release(b, frame));
		old_buffer = buffer;
		old_frame = frame;
	}
	leave(a);
	leave(b);
}

CASE(a_second_release_does_not_hit_the_next_frame, POOLS)
{
	static const size_t sizes[] = { 1, 4 * KIB, 20000, 32 * KIB, ROOM, SMALL, MIB };

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		release_each_twice(0, &sizes[i], 1);
		release_each_twice(sizes[i], &sizes[i], 1);
	}
	release_each_twice(0, sizes, ARRAY_SIZE(sizes));
	release_each_twice(MIB, sizes + 3, 4);
}

CASE(a_second_release_by_name_is_refused_when_the_address_recurs, POOLS)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct shmbell_frame first, later = {};

	GIVES(-EINVAL, shmbell_release_frame(b, &later));
	GIVES(-EINVAL, shmbell_release_frame(b, NULL));
	GIVES(1, emit(a, 1, 0, ROOM));
	first = NEXT(b, 0, 0, ROOM, 0);
	release(b, first);
	for (int tag = 1; later.data != first.data; tag++) {
		CHECK_LE(tag, 100);
		GIVES(1, emit(a, 1, tag, ROOM));
		later = NEXT(b, 0, tag, ROOM, 0);
		GIVES(-EINVAL, shmbell_release_frame(b, &first));
		release(b, later);
	}
	BORROW(b, SMALL, 0);
	GIVES(-EINVAL, shmbell_release_frame(b, &later));
}

static void limit_to(int resource, rlim_t value)
{
	struct rlimit limit;

	SYS(getrlimit(resource, &limit));
	limit.rlim_cur = value ?: limit.rlim_max;
	SYS(setrlimit(resource, &limit));
}

CASE(without_address_space_calls_fail_and_lose_nothing, POOLS)
{
	struct shmbell_group *a, *b;

	REQUIRE(!SANITIZED, "sanitizers need address space of their own");
	a = JOIN(0, 2);
	b = JOIN(1, 2);
	GIVES(1, emit(a, 1, 1, SMALL));
	limit_to(RLIMIT_AS, strtoull(thread_field(getpid(), "VmSize"), NULL, 10) * KIB + 4 * MIB);
	GIVES(-ENOMEM, try_borrow(a, 20 * MIB, PATIENCE));
	SAYS("cannot map");
	GIVES(-ENOMEM, take_any(b, PATIENCE));
	SAYS("cannot map");
	GIVES(1, emit(a, 1, 2, SMALL));
	limit_to(RLIMIT_AS, 0);
	CONSUME(b, 0, 1, SMALL, 0);
	CONSUME(b, 0, 2, SMALL, 0);
	stream(a, b, 20 * MIB, 1);
}

CASE(memory_that_cannot_be_had_fails_the_borrow_and_leaves_nothing, POOLS)
{
	static const int fallocate_call[] = { SYS_fallocate, -1 };
	struct shmbell_group *a, *b;
	int64_t before;

	REQUIRE(!scheme_is("kernel:"), "the module's own tests cover its refusals");
	a = JOIN(0, 2, STEPWISE);
	b = JOIN(1, 2, STEPWISE);
	OK(shmbell_subscribe(b, 0, DROP));
	for (int tag = 0; tag < 3; tag++)
		GIVES(1, emit(a, ALL, tag, MIB));
	before = region_memory();
	filter_calls(fallocate_call, SECCOMP_RET_ERRNO | ENOMEM, SECCOMP_RET_ALLOW);

	/* A viewer that drops the oldest is not what makes a borrow fail. */
	for (int tag = 3; tag < 10; tag++)
		GIVES(1, emit(a, ALL, tag, MIB));
	CONSUME(b, 0, 7, MIB, 7);
	GIVES(-ENOMEM, try_borrow(a, 8 * MIB, PATIENCE));
	SAYS("cannot reserve");
	GIVES(-ENOMEM, try_borrow(b, 1, PATIENCE));
	CHECK_LE(region_memory(), before);
}
