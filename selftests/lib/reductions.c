// SPDX-License-Identifier: MIT
/* Broadcast and allreduce. */
#include <fenv.h>
#include <math.h>

#include <shmbell/collective.h>

#include "suite.h"

#define GUARD 0x5a

union element {
	int32_t i32;
	uint32_t u32;
	int64_t i64;
	uint64_t u64;
	float f32;
	double f64;
};

static size_t width(int type)
{
	return type == SHMBELL_INT32 || type == SHMBELL_UINT32 || type == SHMBELL_FLOAT32 ? 4 : 8;
}

/*
 * Integers use every bit, so sums wrap. Floats differ in size, so a sum depends on its order; but if that
 * is @unordered, they have so few bits that it is exact.
 */
static union element input(int type, int rank, size_t index, bool unordered)
{
	uint64_t state = index * 256 + rank, bits = random_next(&state);
	union element e = { .u64 = bits };

	if (type == SHMBELL_FLOAT32)
		e.u32 = (bits & (unordered ? 0x81ff0000 : 0x87ffffff)) | 0x40000000;
	if (type == SHMBELL_FLOAT64)
		e.u64 = (bits & (unordered ? 0x80ffffff00000000 : 0x80ffffffffffffff)) |
			0x4000000000000000;
	return e;
}

#define COMBINE(a, b, operation)                                   \
	((operation) == SHMBELL_SUM		     ? (a) + (b) : \
	 ((operation) == SHMBELL_MIN) == ((b) < (a)) ? (b) :       \
						       (a))

static union element combine(int type, int operation, union element a, union element b)
{
	if (type == SHMBELL_FLOAT32)
		a.f32 = COMBINE(a.f32, b.f32, operation);
	else if (type == SHMBELL_FLOAT64)
		a.f64 = COMBINE(a.f64, b.f64, operation);
	else if (type == SHMBELL_INT32 && operation != SHMBELL_SUM)
		a.i32 = COMBINE(a.i32, b.i32, operation);
	else if (type == SHMBELL_INT64 && operation != SHMBELL_SUM)
		a.i64 = COMBINE(a.i64, b.i64, operation);
	else if (width(type) == 4)
		a.u32 = COMBINE(a.u32, b.u32, operation);
	else
		a.u64 = COMBINE(a.u64, b.u64, operation);
	return a;
}

static char *inputs(int type, int rank, size_t count, bool unordered)
{
	char *data = allocate(count * width(type) + 1);

	for (size_t i = 0; i < count; i++) {
		union element e = input(type, rank, i, unordered);

		memcpy(data + i * width(type), &e, width(type));
	}
	data[count * width(type)] = GUARD;
	return data;
}

static void check_reduced(const char *result, size_t count, int type, int operation, int ranks)
{
	bool unordered = scheme_spans_machines();

	for (size_t i = 0; i < count; i++) {
		union element wanted = input(type, 0, i, unordered);

		for (int rank = 1; rank < ranks; rank++)
			wanted = combine(type, operation, wanted, input(type, rank, i, unordered));
		if (memcmp(result + i * width(type), &wanted, width(type)) != 0)
			FAIL("element %zu of %zu is wrong for type %d, operation %d and %d ranks",
			     i, count, type, operation, ranks);
	}
	CHECK(result[count * width(type)] == GUARD);
}

static void reduce_checked(struct shmbell_group *g, size_t count, int type, int operation,
			   bool in_place)
{
	size_t bytes = count * width(type);
	char *mine = inputs(type, shmbell_rank(g), count, scheme_spans_machines());
	char *other = memcpy(allocate(bytes + 1), mine, bytes + 1);
	char *result = in_place ? mine : memset(allocate(bytes + 1), GUARD, bytes + 1);

	OK(shmbell_allreduce(g, mine, count, type, operation, result, PATIENCE));
	check_reduced(result, count, type, operation, shmbell_ranks(g));
	if (!in_place) {
		CHECK(!memcmp(mine, other, bytes));
		free(result);
	}
	free(other);
	free(mine);
}

static void broadcast_checked(struct shmbell_group *g, int root, size_t bytes)
{
	char *room = memset(allocate(bytes + 2), GUARD, bytes + 2), *data = room + 1;

	if (shmbell_rank(g) == root)
		pattern_fill(data, bytes, bytes + root);
	OK(shmbell_broadcast(g, root, data, bytes, PATIENCE));
	CHECK(pattern_holds(data, bytes, bytes + root));
	CHECK(room[0] == GUARD && data[bytes] == GUARD);
	free(room);
}

static void use_every_kind(struct shmbell_group *g)
{
	static const size_t counts[] = { 0, 1, 2, 3, 16, 18, 1021 };
	static const size_t sizes[] = { 0, 1, 8, 63, 65, 4 * KIB, 64 * KIB + 1, 300 * KIB + 7 };
	int ranks = shmbell_ranks(g), turn = 0;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		broadcast_checked(g, (int)(i % ranks), sizes[i]);
	for (int root = 0; root < ranks; root++)
		broadcast_checked(g, root, 100);
	for (int type = SHMBELL_INT32; type <= SHMBELL_FLOAT64; type++)
		for (int operation = SHMBELL_SUM; operation <= SHMBELL_MAX; operation++)
			for (size_t i = 0; i < ARRAY_SIZE(counts); i++)
				reduce_checked(g, counts[i], type, operation, turn++ % 2);
	reduce_checked(g, 9001, SHMBELL_FLOAT64, SHMBELL_SUM, true);
	allgather_checked(g, 100, 1);
	OK(shmbell_barrier(g, PATIENCE));
}

CASE(every_type_and_operation_on_1_rank, COLLECTIVES)
{
	ON_ALL_RANKS(use_every_kind, 1);
}

CASE(every_type_and_operation_on_2_ranks, COLLECTIVES)
{
	ON_ALL_RANKS(use_every_kind, 2);
}

CASE(every_type_and_operation_on_3_ranks, COLLECTIVES)
{
	ON_ALL_RANKS(use_every_kind, 3, .flags = SHMBELL_ONE_THREAD);
}

CASE(every_type_and_operation_on_17_ranks, COLLECTIVES)
{
	ON_ALL_RANKS(use_every_kind, 17);
}

static void use_long_arrays(struct shmbell_group *g)
{
	broadcast_checked(g, 2, 5 * MIB + 3);
	reduce_checked(g, 3 * MIB / 8 + 1, SHMBELL_INT64, SHMBELL_MIN, false);
	reduce_checked(g, MIB / 4 + 7, SHMBELL_FLOAT32, SHMBELL_SUM, true);
	/* Around the sizes at which a library may change its method. */
	for (size_t bytes = 32; bytes <= 128 * KIB; bytes *= 2) {
		for (size_t count = bytes / 4 - 1; count <= bytes / 4 + 1; count++) {
			broadcast_checked(g, (int)(count % 3), count + bytes / 4 * 3);
			reduce_checked(g, count, SHMBELL_UINT32, SHMBELL_SUM, count % 2);
		}
	}
}

CASE(arrays_may_be_longer_than_any_buffer, COLLECTIVES)
{
	ON_ALL_RANKS(use_long_arrays, 3, .store_bytes = 4 * KIB);
}

#define REDUCE(g, array, type, operation) \
	OK(shmbell_allreduce(g, array, ARRAY_SIZE(array), type, operation, array, PATIENCE))

static void meet_edge_values(struct shmbell_group *g)
{
	int me = shmbell_rank(g);
	int32_t i32[] = { me ? 1 : INT32_MAX, me ? -1 : INT32_MIN };
	int64_t i64[] = { me ? 1 : INT64_MAX, me ? -1 : INT64_MIN };
	uint64_t u64[] = { UINT64_MAX };
	double in_order[] = { (double[]){ 1e30, -1e30, 1 }[me], (double[]){ 1, 1e30, -1e30 }[me],
			      -0.0 };

	REDUCE(g, i32, SHMBELL_INT32, SHMBELL_SUM);
	CHECK(i32[0] == INT32_MIN + 1 && i32[1] == INT32_MAX - 1);
	REDUCE(g, i64, SHMBELL_INT64, SHMBELL_SUM);
	CHECK(i64[0] == INT64_MIN + 1 && i64[1] == INT64_MAX - 1);
	REDUCE(g, u64, SHMBELL_UINT64, SHMBELL_SUM);
	CHECK(u64[0] == UINT64_MAX - 2);
	REDUCE(g, in_order, SHMBELL_FLOAT64, SHMBELL_SUM);
	CHECK(in_order[0] == 1 && in_order[1] == 0 && signbit(in_order[2]));

	for (int operation = SHMBELL_SUM; operation <= SHMBELL_MAX; operation++) {
		float f32[4] = { INFINITY, -INFINITY, 1,
				 operation == SHMBELL_MIN ? INFINITY : -INFINITY };
		double f64[4];

		f32[me] = NAN;
		for (int i = 0; i < 4; i++)
			f64[i] = f32[i];
		REDUCE(g, f32, SHMBELL_FLOAT32, operation);
		REDUCE(g, f64, SHMBELL_FLOAT64, operation);
		for (int i = 0; i < 3; i++)
			CHECK(isnan(f32[i]) && isnan(f64[i]));
		CHECK(f32[3] == (operation == SHMBELL_MIN ? INFINITY : -INFINITY));
		CHECK(f64[3] == f32[3]);
	}
}

CASE(integers_wrap_floats_add_in_rank_order_and_nan_spreads, COLLECTIVES)
{
	ON_ALL_RANKS(meet_edge_values, 3);
}

static void round_differently(struct shmbell_group *g)
{
	const int mode = (int[]){ FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO }[shmbell_rank(g) % 3];
	int ranks = shmbell_ranks(g);

	CHECK_EQ(fesetround(mode), 0);
	for (int type = SHMBELL_FLOAT32; type <= SHMBELL_FLOAT64; type++) {
		for (size_t count = 1; count < 40000; count *= 2) {
			size_t bytes = count * width(type);
			char *mine = inputs(type, shmbell_rank(g), count, false);
			char *all = allocate(bytes * ranks);

			OK(shmbell_allreduce(g, mine, count, type, SHMBELL_SUM, mine, PATIENCE));
			OK(shmbell_allgather(g, mine, bytes, all, PATIENCE));
			CHECK(!memcmp(all, all + bytes, bytes * (ranks - 1)));
			free(all);
			free(mine);
		}
	}
	CHECK_EQ(fegetround(), mode);
}

CASE(ranks_that_round_differently_get_the_same_bits, COLLECTIVES)
{
	ON_ALL_RANKS(round_differently, 2);
	ON_ALL_RANKS(round_differently, 3);
}

static int sum_one(struct shmbell_group *g, int64_t timeout)
{
	static __thread uint32_t value;
	static const uint32_t one = 1;
	int result = shmbell_allreduce(g, &one, 1, SHMBELL_UINT32, SHMBELL_SUM, &value, timeout);

	CHECK(result || (int)value == shmbell_ranks(g));
	return result;
}

static int broadcast_one(struct shmbell_group *g, int64_t timeout)
{
	static char bytes[256] = { 1 };
	int result = shmbell_broadcast(g, 0, &bytes[shmbell_rank(g)], 1, timeout);

	CHECK(result || bytes[shmbell_rank(g)] == 1);
	return result;
}

static call_fn *const both_calls[] = { sum_one, broadcast_one };

/* Both ranks only try, in turn, until each has its result. */
static void together(call_fn *call, struct shmbell_group *a, struct shmbell_group *b)
{
	int results[] = { -EAGAIN, -EAGAIN };

	for (int turn = 0; results[0] == -EAGAIN || results[1] == -EAGAIN; turn++) {
		CHECK_LE(turn, 100000);
		if (results[turn % 2] == -EAGAIN)
			results[turn % 2] = call(turn % 2 ? b : a, 0);
	}
	OK(results[0]);
	OK(results[1]);
}

CASE(bad_arguments_enter_nothing, COLLECTIVES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	uint64_t x = 0;

	GIVES(-EINVAL, shmbell_broadcast(a, 2, &x, 8, 0));
	GIVES(-EINVAL, shmbell_broadcast(a, SHMBELL_ANY_RANK, &x, 8, 0));
	GIVES(-EINVAL, shmbell_broadcast(a, 0, NULL, 8, 0));
	GIVES(-EINVAL, shmbell_broadcast(a, 0, &x, 8, -1));
	GIVES(-EINVAL, shmbell_broadcast(NULL, 0, &x, 8, 0));
	GIVES(-EINVAL, shmbell_allreduce(a, &x, 1, 0, SHMBELL_SUM, &x, 0));
	GIVES(-EINVAL, shmbell_allreduce(a, &x, 1, SHMBELL_BOOL + 1, SHMBELL_SUM, &x, 0));
	GIVES(-EINVAL, shmbell_allreduce(a, &x, 1, SHMBELL_INT64, 0, &x, 0));
	GIVES(-EINVAL, shmbell_allreduce(a, &x, 1, SHMBELL_INT64, SHMBELL_XOR + 1, &x, 0));
	GIVES(-EINVAL, shmbell_allreduce(a, NULL, 1, SHMBELL_INT64, SHMBELL_SUM, &x, 0));
	GIVES(-EINVAL, shmbell_allreduce(a, &x, 1, SHMBELL_INT64, SHMBELL_SUM, NULL, 0));
	GIVES(-EINVAL, shmbell_allreduce(a, &x, 1, SHMBELL_INT64, SHMBELL_SUM, &x, -1));
	GIVES(-EINVAL,
	      shmbell_allreduce(a, &x, SIZE_MAX / 8 + 2, SHMBELL_INT64, SHMBELL_SUM, &x, 0));
	GIVES(-EINVAL, shmbell_allreduce(NULL, &x, 1, SHMBELL_INT64, SHMBELL_SUM, &x, 0));
	together(sum_one, a, b);
}

CASE(one_that_timed_out_stays_entered, COLLECTIVES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);

	for (int i = 0; i < 2; i++) {
		/* Even the root of a broadcast waits for the others. */
		GIVES(-EAGAIN, both_calls[i](a, 0));
		GIVES(-ETIMEDOUT, both_calls[i](a, BRIEF));
		SAYS("rank 1");
		GIVES(-EINVAL, both_calls[!i](a, 0));
		GIVES(-EINVAL, shmbell_barrier(a, 0));
		together(both_calls[i], a, b);
	}
}

#define LONG_COUNT (MIB / 8 + 3)

static char *arrays[2];

static int sum_in_place(struct shmbell_group *g, int64_t timeout)
{
	char *mine = arrays[shmbell_rank(g)];

	return shmbell_allreduce(g, mine, LONG_COUNT, SHMBELL_UINT64, SHMBELL_SUM, mine, timeout);
}

static int broadcast_array(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_broadcast(g, 1, arrays[shmbell_rank(g)], LONG_COUNT * 8, timeout);
}

CASE(resuming_at_every_step_counts_nothing_twice, COLLECTIVES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);

	for (int rank = 0; rank < 2; rank++)
		arrays[rank] = inputs(SHMBELL_UINT64, rank, LONG_COUNT, false);
	together(sum_in_place, a, b);
	for (int rank = 0; rank < 2; rank++)
		check_reduced(arrays[rank], LONG_COUNT, SHMBELL_UINT64, SHMBELL_SUM, 2);
	pattern_fill(arrays[1], LONG_COUNT * 8, 1);
	together(broadcast_array, a, b);
	for (int rank = 0; rank < 2; rank++) {
		CHECK(pattern_holds(arrays[rank], LONG_COUNT * 8, 1));
		free(arrays[rank]);
	}
}

/* No two of these agree, though most move the same number of bytes. */
#define VARIANTS 11

static int call_variant(struct shmbell_group *g, int variant, int64_t timeout)
{
	static uint64_t data[256][4];
	void *x = data[shmbell_rank(g)];

	switch (variant) {
	case 0:
		return shmbell_broadcast(g, 0, x, 8, timeout);
	case 1:
		return shmbell_broadcast(g, 1, x, 8, timeout);
	case 2:
		return shmbell_broadcast(g, 0, x, 9, timeout);
	case 3:
		return shmbell_broadcast(g, 0, x, 0, timeout);
	case 4:
		return shmbell_allreduce(g, x, 1, SHMBELL_INT64, SHMBELL_SUM, x, timeout);
	case 5:
		return shmbell_allreduce(g, x, 1, SHMBELL_INT64, SHMBELL_MAX, x, timeout);
	case 6:
		return shmbell_allreduce(g, x, 1, SHMBELL_FLOAT64, SHMBELL_SUM, x, timeout);
	case 7:
		return shmbell_allreduce(g, x, 2, SHMBELL_INT32, SHMBELL_SUM, x, timeout);
	case 8:
		return shmbell_allreduce(g, x, 0, SHMBELL_INT64, SHMBELL_SUM, x, timeout);
	case 9:
		return shmbell_allgather(g, "1234567", 8, x, timeout);
	default:
		return shmbell_barrier(g, timeout);
	}
}

static void disagree_in_every_way(struct shmbell_group *g)
{
	for (int most = 0; most < VARIANTS; most++) {
		for (int odd = 0; odd < VARIANTS; odd++) {
			int variant = shmbell_rank(g) == (most + odd) % 3 ? odd : most;

			GIVES(most == odd ? 0 : -EINVAL, call_variant(g, variant, PATIENCE));
			if (most == odd)
				continue;
			CHECK_LE(sum_one(g, PATIENCE), -1);
			OK(shmbell_regroup(g, PATIENCE));
			OK(sum_one(g, PATIENCE));
		}
	}
}

CASE(ranks_that_disagree_all_fail_until_they_regroup, COLLECTIVES)
{
	ON_ALL_RANKS(disagree_in_every_way, 3);
}

CASE(another_root_or_operation_does_not_resume_it, COLLECTIVES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);

	for (int entered = 0; entered < VARIANTS; entered++) {
		GIVES(-EAGAIN, call_variant(a, entered, 0));
		for (int other = 0; other < VARIANTS; other++)
			GIVES(other == entered ? -EAGAIN : -EINVAL, call_variant(a, other, 0));
		together(shmbell_regroup, a, b);
	}
}

static void take_part(struct shmbell_group *g)
{
	OK(sum_one(g, PATIENCE));
	OK(broadcast_one(g, PATIENCE));
	idle(g);
}

CASE(a_death_fails_them_until_the_survivors_regroup, COLLECTIVES | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t pid = SPAWN(idle, 1, 2);
	struct background job;

	for (int i = 0; i < 2; i++) {
		block(&job, both_calls[i], g);
		kill_rank(pid);
		FINISHES(-ECONNRESET, &job);
		CHECK(mentions(job.error, text("%d", pid)));
		pid = SPAWN(take_part, 1, 2);
		GIVES(-ECONNRESET, both_calls[!i](g, PATIENCE));
		OK(shmbell_regroup(g, PATIENCE));
		OK(sum_one(g, PATIENCE));
		OK(broadcast_one(g, PATIENCE));
	}
}

CASE(a_rank_that_leaves_half_way_fails_them, COLLECTIVES | DEATHS)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	call_fn *const calls[] = { sum_in_place, broadcast_array };

	for (int rank = 0; rank < 2; rank++)
		arrays[rank] = inputs(SHMBELL_UINT64, rank, LONG_COUNT, false);
	for (int i = 0; i < 2; i++) {
		GIVES(-EAGAIN, calls[i](b, 0));
		GIVES(-EAGAIN, calls[i](a, 0));
		leave(b);
		GIVES(-EPIPE, calls[i](a, PATIENCE));
		b = JOIN(1, 2);
		together(shmbell_regroup, a, b);
		together(sum_one, a, b);
	}
	free(arrays[0]);
	free(arrays[1]);
}

static void broadcast_and_go(struct shmbell_group *g)
{
	broadcast_checked(g, 0, 300 * KIB);
}

static void reduce_and_go(struct shmbell_group *g)
{
	reduce_checked(g, 30000, SHMBELL_INT32, SHMBELL_MAX, true);
}

CASE(a_rank_may_leave_as_soon_as_it_returns, COLLECTIVES)
{
	for (int i = 0; i < 3; i++) {
		ON_ALL_RANKS(broadcast_and_go, 5);
		ON_ALL_RANKS(reduce_and_go, 5);
	}
}

/* A program that polls may well go on updating what it has given. */
CASE(input_that_changes_after_a_timeout_gives_no_rank_another_result, COLLECTIVES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);

	for (int round = 0; round < 5; round++) {
		uint32_t first = 1, second = 20, sums[2];

		GIVES(-EAGAIN,
		      shmbell_allreduce(a, &first, 1, SHMBELL_UINT32, SHMBELL_SUM, &sums[0], 0));
		first = 2;
		OK(shmbell_allreduce(b, &second, 1, SHMBELL_UINT32, SHMBELL_SUM, &sums[1],
				     PATIENCE));
		OK(shmbell_allreduce(a, &first, 1, SHMBELL_UINT32, SHMBELL_SUM, &sums[0],
				     PATIENCE));
		CHECK(sums[0] == 21 && sums[1] == 21);
	}
}
