// SPDX-License-Identifier: MIT
/* The scalar code and the two entry points, against values that come from elsewhere. */
#include <math.h>
#include <string.h>

#include "../lib/support/setting.h"
#include "coll/reduce/short_float.h"
#include "coll/reduce/variant.h"
#include "support/values.h"

/* Last, so that it leaves our ARRAY_SIZE alone. */
#include <kselftest_harness.h>

/* Enough for every width to have a part. */
#define ROW_BYTES 248

#define F64_ONE 0x3ff0000000000000
#define ROW(type, operation, result, ...)                                  \
	{                                                                  \
		{ SHMBELL_##type, SHMBELL_##operation }, __LINE__,         \
			ARRAY_SIZE(((uint64_t[]){ __VA_ARGS__ })), result, \
		{                                                          \
			__VA_ARGS__                                        \
		}                                                          \
	}

static const struct example {
	struct reduction reduction;
	int line, count;
	uint64_t result, inputs[3];
} examples[] = {
	ROW(INT8, SUM, -128, 127, 1),
	ROW(INT8, PRODUCT, -128, -128, -1),
	ROW(INT8, MIN, -1, 1, -1),
	ROW(UINT8, MIN, 1, 1, 255),
	ROW(INT16, MAX, 1, -1, 1),
	ROW(UINT16, MAX, 65535, 1, 65535),
	ROW(UINT16, PRODUCT, 1, 65535, 65535),
	ROW(INT32, MIN, INT32_MIN, 0, INT32_MIN, 5),
	ROW(UINT32, MAX, UINT32_MAX, 0, UINT32_MAX, 5),
	ROW(INT64, MAX, 0, INT64_MIN, 0),
	ROW(UINT64, MIN, 1, UINT64_MAX, 1),
	ROW(UINT64, SUM, 1ULL << 32, UINT32_MAX, 1),
	ROW(INT64, PRODUCT, -(3LL << 40), 1LL << 20, -3, 1LL << 20),
	ROW(INT32, AND, 8, 12, 10),
	ROW(INT32, OR, 14, 12, 10),
	ROW(INT32, XOR, 6, 12, 10),

	ROW(INT8, AVERAGE, -1, -1, -2),
	ROW(INT16, AVERAGE, 0, INT16_MIN, INT16_MAX),
	ROW(INT64, AVERAGE, 0, INT64_MIN, INT64_MAX),
	ROW(INT64, AVERAGE, -3074457345618258603, INT64_MIN, INT64_MIN, INT64_MAX),
	ROW(UINT64, AVERAGE, 12297829382473034410U, UINT64_MAX, UINT64_MAX, 0),

	ROW(BOOL, SUM, 1, 2),
	ROW(BOOL, SUM, 1, 128, 128),
	ROW(BOOL, SUM, 0, 0, 0),
	ROW(BOOL, MAX, 1, 0, 7),
	ROW(BOOL, PRODUCT, 1, 16, 16),
	ROW(BOOL, PRODUCT, 0, 16, 0),
	ROW(BOOL, MIN, 0, 9, 0),
	ROW(BOOL, AND, 1, 1, 2),
	ROW(BOOL, OR, 1, 0, 2),
	ROW(BOOL, XOR, 0, 1, 2),
	ROW(BOOL, XOR, 1, 1, 2, 4),

	/* 1 and two halves of its last place: the order counts, and short floats round once. */
	ROW(FLOAT32, SUM, 0x3f800000, 0x3f800000, 0x33800000, 0x33800000),
	ROW(FLOAT32, SUM, 0x3f800001, 0x33800000, 0x33800000, 0x3f800000),
	ROW(FLOAT16, SUM, 0x3c01, 0x3c00, 0x1000, 0x1000),
	ROW(BFLOAT16, SUM, 0x3f81, 0x3f80, 0x3b80, 0x3b80),
	ROW(BFLOAT16, SUM, 0x3f80, 0x3f80, 0x3b80),
	ROW(BFLOAT16, SUM, 0x3f82, 0x3f81, 0x3b80),
	/* The x87 would first round this to a tie. */
	ROW(FLOAT64, SUM, F64_ONE + 1, F64_ONE, 0x3ca0000000000001),
	ROW(FLOAT32, SUM, 3, 1, 2),
	ROW(FLOAT32, SUM, 0x80000000, 0x80000000, 0x80000000),
	ROW(FLOAT32, PRODUCT, 0xc0c00000, 0x40000000, 0xc0400000),
	ROW(FLOAT16, SUM, 0x7c00, 0x7bff, 0x7bff),
	ROW(FLOAT16, AVERAGE, 0x7bff, 0x7bff, 0x7bff),
	/* 5 times a rounded third would differ in the last place. */
	ROW(FLOAT32, AVERAGE, 0x3fd55555, 0x40a00000, 0, 0),
	ROW(FLOAT64, AVERAGE, 0x3ffaaaaaaaaaaaab, 0x4014000000000000, 0, 0),

	ROW(FLOAT32, MIN, 0, 0, 0x80000000),
	ROW(FLOAT32, MAX, 0x80000000, 0x80000000, 0),
	ROW(FLOAT16, MIN, 0xc000, 0xbc00, 0xc000, 0x3c00),
	ROW(BFLOAT16, MAX, 0x3f80, 0xbf80, 0x3f80, 0),
	ROW(FLOAT32, MIN, 0x7fc00000, 0, 0xff800001, 0),
	ROW(FLOAT64, MAX, 0x7ff8000000000000, UINT64_MAX, F64_ONE),
	ROW(FLOAT32, SUM, 0x7fc00000, 0x7f800000, 0xff800000),
	ROW(FLOAT16, PRODUCT, 0x7e00, 0x7c00, 0),
	ROW(BFLOAT16, SUM, 0x7fc0, 0xff81),
};

static uint8_t rows[MAX_INPUTS][ROW_BYTES], outputs[MAX_INPUTS][ROW_BYTES];

static void repeat(uint8_t *row, uint64_t value, size_t size)
{
	for (size_t at = 0; at < ROW_BYTES; at += size)
		memcpy(row + at, &value, size);
}

/* Whether the scalar code, reduce() and the last prefix all make @result of @values. */
static bool gives(struct reduction reduction, const uint64_t *values, int count, uint64_t result)
{
	const void *inputs[MAX_INPUTS];
	void *results[MAX_INPUTS];
	uint8_t expected[ROW_BYTES], scalar[ROW_BYTES], chosen[ROW_BYTES];
	struct job job = { reduction, false, count, inputs, (void *[]){ scalar } };

	for (int i = 0; i < count; i++) {
		repeat(rows[i], values[i], reduce_type_bytes(reduction.type));
		inputs[i] = rows[i];
		results[i] = outputs[i];
	}
	repeat(expected, result, reduce_type_bytes(reduction.type));
	reduce_with(NULL, &job, ROW_BYTES);
	reduce(reduction, chosen, inputs, count, ROW_BYTES);
	reduce_prefixes(reduction, results, inputs, count, ROW_BYTES);
	return !memcmp(scalar, expected, ROW_BYTES) && !memcmp(chosen, expected, ROW_BYTES) &&
	       !memcmp(outputs[count - 1], expected, ROW_BYTES);
}

TEST(worked_examples)
{
	for (const struct example *e = examples; e < examples + ARRAY_SIZE(examples); e++) {
		EXPECT_TRUE(gives(e->reduction, e->inputs, e->count, e->result))
		TH_LOG("the example in line %d", e->line);
	}
}

/* With one input a step nearer to 0 than the others, the mean is less than a step nearer. */
TEST(integer_averages_at_the_extremes)
{
	uint64_t values[MAX_INPUTS];

	for (int type = 1; type < TYPES_END; type++) {
		struct reduction average = { type, SHMBELL_AVERAGE };
		uint64_t top = 1ULL << (8 * type_bytes(type) - 1);

		if (is_float(type) || type == SHMBELL_BOOL)
			continue;
		for (int low = 0; low <= is_signed(type); low++) {
			uint64_t extreme = is_signed(type) ? top - !low : UINT64_MAX;

			for (int count = 1; count <= MAX_INPUTS;
			     count = count == 9 ? 249 : count + 1) {
				for (int i = 0; i < count; i++)
					values[i] = extreme;
				ASSERT_TRUE(gives(average, values, count, extreme));
				values[0] += low ? 1 : -1;
				ASSERT_TRUE(gives(average, values, count, values[0]));
			}
		}
	}
}

#ifdef __SIZEOF_INT128__
TEST(integer_averages_are_those_of_128_bits)
{
	uint64_t values[MAX_INPUTS];

	seed_values(test_seed());
	for (int round = 0; round < 400; round++) {
		int count = 1 + random_bits() % (round & 1 ? MAX_INPUTS : 7);
		__int128 with_sign = 0, without = 0;

		for (int i = 0; i < count; i++) {
			values[i] = (int64_t)random_bits() >> round % 63;
			with_sign += (int64_t)values[i];
			without += values[i];
		}
		ASSERT_TRUE(gives((struct reduction){ SHMBELL_INT64, SHMBELL_AVERAGE }, values,
				  count, with_sign / count));
		ASSERT_TRUE(gives((struct reduction){ SHMBELL_UINT64, SHMBELL_AVERAGE }, values,
				  count, without / count));
	}
}
#endif

/* By the format's definition. Infinity comes out as the power of two that it stands in for. */
static double value_of(int pattern, int digits, int bias)
{
	int exponent = pattern >> digits, fraction = pattern & ((1 << digits) - 1);

	return exponent ? ldexp(fraction + (1 << digits), exponent - bias - digits) :
			  ldexp(fraction, 1 - bias - digits);
}

static uint32_t bits_of(float value)
{
	uint32_t bits;

	memcpy(&bits, &value, sizeof(bits));
	return bits;
}

TEST(every_float16_is_widened_exactly)
{
	for (int pattern = 0; pattern < 0x8000; pattern++) {
		uint32_t wide = widen_float16(pattern);

		if (pattern < 0x7c00) {
			ASSERT_EQ(bits_of(value_of(pattern, 10, 15)), wide);
		} else if (pattern == 0x7c00) {
			ASSERT_EQ(bits_of(INFINITY), wide);
		} else {
			ASSERT_LT(bits_of(INFINITY), wide);
		}
		ASSERT_EQ(wide | 0x80000000, widen_float16(pattern | 0x8000));
	}
}

static bool narrows(bool brain, uint32_t bits, int pattern)
{
	if (brain)
		return narrow_bfloat16(bits) == pattern &&
		       narrow_bfloat16(bits | 0x80000000) == (pattern | 0x8000);
	return narrow_float16(bits) == pattern &&
	       narrow_float16(bits | 0x80000000) == (pattern | 0x8000);
}

TEST(every_boundary_between_short_floats_rounds_to_even)
{
	for (int brain = 0; brain < 2; brain++) {
		int digits = brain ? 7 : 10, bias = brain ? 127 : 15;
		int infinity = brain ? 0x7f80 : 0x7c00;

		for (int pattern = 0; pattern < infinity; pattern++) {
			double value = value_of(pattern, digits, bias);
			uint32_t tie = bits_of((value + value_of(pattern + 1, digits, bias)) / 2);

			ASSERT_TRUE(narrows(brain, bits_of(value), pattern));
			ASSERT_TRUE(narrows(brain, tie - 1, pattern));
			ASSERT_TRUE(narrows(brain, tie, pattern + (pattern & 1)));
			ASSERT_TRUE(narrows(brain, tie + 1, pattern + 1));
		}
		EXPECT_TRUE(narrows(brain, 1, 0));
		EXPECT_TRUE(narrows(brain, 0x7f7fffff, infinity));
		EXPECT_TRUE(narrows(brain, 0x7f800000, infinity));
	}
}

TEST(types_and_their_operations)
{
	static const size_t bytes[] = { 0, 4, 4, 8, 8, 4, 8, 1, 1, 2, 2, 2, 2, 1, 0 };
	/* A bit for each operation. */
	static const int allowed[] = { 0,     0x1fe, 0x1fe, 0x1fe, 0x1fe, 0x3e, 0x3e,
				       0x1fe, 0x1fe, 0x1fe, 0x1fe, 0x3e,  0x3e, 0x1de };

	EXPECT_EQ(0, reduce_type_bytes(-1));
	for (size_t type = 0; type < ARRAY_SIZE(bytes); type++)
		EXPECT_EQ(bytes[type], reduce_type_bytes(type));
	for (size_t type = 1; type < ARRAY_SIZE(allowed); type++) {
		EXPECT_FALSE(reduce_allowed(type, -1));
		EXPECT_FALSE(reduce_allowed(type, 256 + SHMBELL_SUM));
		for (int operation = 0; operation < 16; operation++)
			EXPECT_EQ(allowed[type] >> operation & 1, reduce_allowed(type, operation));
	}
}

TEST_HARNESS_MAIN
