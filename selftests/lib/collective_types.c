// SPDX-License-Identifier: MIT
/* Each type and operation reaches each reduction. The arithmetic's corners are tested elsewhere. */
#include <shmbell/collective.h>

#include "suite.h"

#define RANKS 3
#define EACH 23
#define COUNT (RANKS * EACH)

typedef __int128 wide;

static const struct {
	int bytes;
	bool is_signed;
	int fraction_bits; /* of a float */
} types[] = {
	[SHMBELL_INT8] = { 1, true },
	[SHMBELL_UINT8] = { 1 },
	[SHMBELL_INT16] = { 2, true },
	[SHMBELL_UINT16] = { 2 },
	[SHMBELL_INT32] = { 4, true },
	[SHMBELL_UINT32] = { 4 },
	[SHMBELL_INT64] = { 8, true },
	[SHMBELL_UINT64] = { 8 },
	[SHMBELL_FLOAT16] = { 2, true, 10 },
	[SHMBELL_BFLOAT16] = { 2, true, 7 },
	[SHMBELL_FLOAT32] = { 4, true, 23 },
	[SHMBELL_FLOAT64] = { 8, true, 52 },
	[SHMBELL_BOOL] = { 1 },
};

/* Integers use every bit. Floats are whole numbers whose results are exact in every format. */
static wide input(int type, int rank, int index)
{
	uint64_t state = index * RANKS + rank, bits = random_next(&state);
	int spare = 64 - 8 * types[type].bytes;

	if (types[type].fraction_bits)
		return (wide)(bits & 8 ? -6 : 6) * (1 << bits % 3);
	if (type == SHMBELL_BOOL && bits & 1)
		return 0;
	return types[type].is_signed ? (wide)((int64_t)bits >> spare) : (wide)(bits >> spare);
}

static uint64_t encode(int type, wide value)
{
	int fraction = types[type].fraction_bits, sign = 8 * types[type].bytes - 1, power;
	uint64_t size = value < 0 ? -value : value, bias;

	if (!fraction || !value)
		return (uint64_t)value;
	bias = (1ULL << (sign - fraction - 1)) - 1;
	power = 63 - __builtin_clzll(size);
	return (uint64_t)(value < 0) << sign | (bias + power) << fraction |
	       (uint64_t)((wide)(size - (1ULL << power)) << fraction >> power);
}

static wide combine(int operation, wide a, wide b)
{
	switch (operation) {
	case SHMBELL_MIN:
		return a < b ? a : b;
	case SHMBELL_MAX:
		return a > b ? a : b;
	case SHMBELL_PRODUCT:
		return (int64_t)((uint64_t)a * (uint64_t)b);
	case SHMBELL_AND:
		return a & b;
	case SHMBELL_OR:
		return a | b;
	case SHMBELL_XOR:
		return a ^ b;
	default:
		return a + b;
	}
}

static uint64_t expected(int type, int operation, int terms, int index)
{
	wide result = 0;

	for (int rank = 0; rank < terms; rank++) {
		wide value = input(type, rank, index);

		value = type == SHMBELL_BOOL ? !!value : value;
		result = rank ? combine(operation, result, value) : value;
	}
	if (operation == SHMBELL_AVERAGE)
		result /= terms;
	return encode(type, type == SHMBELL_BOOL ? !!result : result);
}

/* @result has the @count elements from @first on, over the first @terms ranks. It is then spoiled. */
static void check(char *result, int type, int operation, int terms, int first, int count)
{
	size_t bytes = types[type].bytes;

	for (int i = 0; terms && i < count; i++) {
		uint64_t wanted = expected(type, operation, terms, first + i);

		if (memcmp(result + i * bytes, &wanted, bytes) != 0)
			FAIL("element %d of %d is wrong for type %d, operation %d and %d ranks", i,
			     count, type, operation, terms);
	}
	memset(result, 0x5a, count * bytes);
}

static bool is_allowed(int type, int operation)
{
	if (operation == SHMBELL_AVERAGE)
		return type != SHMBELL_BOOL;
	return operation < SHMBELL_AND || !types[type].fraction_bits;
}

static void reduce_in_every_way(struct shmbell_group *g, int type, int op)
{
	int me = shmbell_rank(g), root = (type + op) % RANKS;
	char mine[COUNT * 8], result[COUNT * 8] = { 0 };
	size_t bytes = types[type].bytes;

	for (int i = 0; i < COUNT; i++)
		memcpy(mine + i * bytes, &(uint64_t){ encode(type, input(type, me, i)) }, bytes);
	if (!is_allowed(type, op)) {
		GIVES(-EINVAL, shmbell_allreduce(g, mine, COUNT, type, op, result, PATIENCE));
		GIVES(-EINVAL, shmbell_reduce_scatter(g, mine, EACH, type, op, result, PATIENCE));
		return;
	}
	OK(shmbell_allreduce(g, mine, COUNT, type, op, result, PATIENCE));
	check(result, type, op, RANKS, 0, COUNT);
	OK(shmbell_reduce(g, root, mine, COUNT, type, op, result, PATIENCE));
	check(result, type, op, me == root ? RANKS : 0, 0, COUNT);
	OK(shmbell_reduce_scatter(g, mine, EACH, type, op, result, PATIENCE));
	check(result, type, op, RANKS, me * EACH, EACH);
	OK(shmbell_scan(g, mine, COUNT, type, op, result, PATIENCE));
	check(result, type, op, me + 1, 0, COUNT);
	OK(shmbell_exscan(g, mine, COUNT, type, op, result, PATIENCE));
	check(result, type, op, me, 0, COUNT);
}

static void use_every_pair(struct shmbell_group *g)
{
	for (int type = SHMBELL_INT32; type <= SHMBELL_BOOL; type++)
		for (int operation = SHMBELL_SUM; operation <= SHMBELL_XOR; operation++)
			reduce_in_every_way(g, type, operation);
}

CASE(every_type_and_operation_in_every_reduction, COLLECTIVES)
{
	ON_ALL_RANKS(use_every_pair, RANKS);
}

/* Long arrays are cut into slices and pieces, which must not divide an element of any width. */
static void average_long_arrays(struct shmbell_group *g)
{
	static const int chosen[] = { SHMBELL_INT8, SHMBELL_BFLOAT16, SHMBELL_UINT64 };
	int me = shmbell_rank(g);

	for (size_t i = 0; i < ARRAY_SIZE(chosen); i++) {
		int type = chosen[i], count = 40000 / types[type].bytes + 1;
		size_t bytes = types[type].bytes;
		char *mine = allocate(count * bytes), *result = allocate(count * bytes);

		for (int k = 0; k < count; k++)
			memcpy(mine + k * bytes, &(uint64_t){ encode(type, input(type, me, k)) },
			       bytes);
		OK(shmbell_scan(g, mine, count, type, SHMBELL_AVERAGE, result, PATIENCE));
		check(result, type, SHMBELL_AVERAGE, me + 1, 0, count);
		OK(shmbell_allreduce(g, mine, count, type, SHMBELL_AVERAGE, mine, PATIENCE));
		check(mine, type, SHMBELL_AVERAGE, RANKS, 0, count);
		free(result);
		free(mine);
	}
}

CASE(long_arrays_of_narrow_and_wide_types, COLLECTIVES)
{
	ON_ALL_RANKS(average_long_arrays, RANKS);
}
