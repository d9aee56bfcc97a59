/* SPDX-License-Identifier: MIT */
/* The loops, and from them the table kernels[] of the variant that includes this. */
#ifndef COLL_REDUCE_KERNELS_H
#define COLL_REDUCE_KERNELS_H

#include "coll/reduce/lanes.h"
#include "coll/reduce/variant.h"

typedef vector unaligned_vector __attribute__((aligned(1), may_alias));
typedef vector aligned_vector __attribute__((may_alias));

HELPER vector load(const void *from, size_t at, UNUSED size_t bytes)
{
#if GRAIN < WIDTH
	if (bytes < WIDTH)
		return load_grain((const char *)from + at);
#endif
	return *(const unaligned_vector *)((const char *)from + at);
}

HELPER void store(void *to, size_t at, UNUSED size_t bytes, vector lanes)
{
#if GRAIN < WIDTH
	if (bytes < WIDTH) {
		store_grain((char *)to + at, lanes);
		return;
	}
#endif
	*(unaligned_vector *)((char *)to + at) = lanes;
}

/* One vector or one grain. */
HELPER void step(int type, int operation, void *result, const void *const *inputs, int count,
		 size_t at, size_t bytes)
{
	struct total total = widen(type, operation, load(inputs[0], at, bytes));

	for (int i = 1; i < count; i++)
		total = accumulate(type, operation, total,
				   widen(type, operation, load(inputs[i], at, bytes)));
	store(result, at, bytes, finish(type, operation, total, count));
}

/* Two vectors, which share the cost of the loops. All loads come first, in case of an overlap. */
HELPER void double_step(int type, void *result, const void *const *inputs, int count, size_t at)
{
	struct total first = widen(type, SHMBELL_SUM, load(inputs[0], at, WIDTH));
	struct total second = widen(type, SHMBELL_SUM, load(inputs[0], at + WIDTH, WIDTH));

	for (int i = 1; i < count; i++) {
		first = accumulate(type, SHMBELL_SUM, first,
				   widen(type, SHMBELL_SUM, load(inputs[i], at, WIDTH)));
		second = accumulate(type, SHMBELL_SUM, second,
				    widen(type, SHMBELL_SUM, load(inputs[i], at + WIDTH, WIDTH)));
	}
	store(result, at, WIDTH, finish(type, SHMBELL_SUM, first, count));
	store(result, at + WIDTH, WIDTH, finish(type, SHMBELL_SUM, second, count));
}

/* Float sums are common enough to earn two more loops. Returns where it stopped. */
HELPER size_t float_sum(int type, void *result, const void *const *inputs, int count, size_t at,
			size_t to)
{
	const size_t stride = 2 * (size_t)WIDTH;

	if (count == 2) {
		const void *const pair[] = { inputs[0], inputs[1] };

		for (; at + stride <= to; at += stride)
			double_step(type, result, pair, 2, at);
	} else {
		for (; at + stride <= to; at += stride)
			double_step(type, result, inputs, count, at);
	}
	return at;
}

HELPER void direct(int type, int operation, void *result, const void *const *inputs, int count,
		   size_t at, size_t to)
{
	for (; at + WIDTH <= to; at += WIDTH)
		step(type, operation, result, inputs, count, at, WIDTH);
	if (GRAIN < WIDTH && at < to)
		step(type, operation, result, inputs, count, at, GRAIN);
}

HELPER void fold(int type, int operation, aligned_vector *totals, const void *input, int nth,
		 void *result, size_t bytes)
{
	int parts = total_parts(type, operation);

	for (size_t at = 0; at < bytes; at += WIDTH, totals += parts) {
		struct total total = widen(type, operation, load(input, at, WIDTH));

		/* Parts that the total lacks stand for its first. */
		if (nth > 1)
			total = accumulate(type, operation,
					   (struct total){ totals[0], totals[1 % parts],
							   totals[2 % parts], totals[3 % parts] },
					   total);
		totals[0] = total.a;
		if (parts > 1)
			totals[1] = total.b;
		if (parts > 2) {
			totals[2] = total.c;
			totals[3] = total.d;
		}
		if (result)
			store(result, at, WIDTH, finish(type, operation, total, nth));
	}
}

/* The two halves of a vector of 16-bit floats. Unlike a total, a partial result keeps their order. */
union halves {
	vector whole;
	half_vu16 half[2];
};

HELPER void to_partial(int type, void *partial, const void *input, size_t bytes)
{
	for (size_t at = 0; is_short_float(type) && at < bytes; at += WIDTH) {
		union halves lanes = { load(input, at, WIDTH) };
		struct total total = widen(type, SHMBELL_SUM, lanes.whole);

		if (type == SHMBELL_BFLOAT16) {
			total.a = __builtin_convertvector(lanes.half[0], vector) << 16;
			total.b = __builtin_convertvector(lanes.half[1], vector) << 16;
		}
		store(partial, 2 * at, WIDTH, total.a);
		store(partial, 2 * at + WIDTH, WIDTH, total.b);
	}
}

HELPER void from_partial(int type, int operation, void *result, const void *partial, int count,
			 size_t bytes)
{
	size_t parts = is_short_float(type) ? 2 : 1;

	for (size_t at = 0; at < bytes; at += WIDTH) {
		struct total total = { .a = load(partial, parts * at, WIDTH),
				       .b = load(partial, parts * (at + WIDTH) - WIDTH, WIDTH) };
		vector lanes = finish(type, operation, total, count);

		if (type == SHMBELL_BFLOAT16)
			lanes = (union halves){
				.half = { __builtin_convertvector(lanes, half_vu16),
					  __builtin_convertvector(lanes >> 16, half_vu16) }
			}.whole;
		store(result, at, WIDTH, lanes);
	}
}

#define DEFINE_KERNEL(type, operation, head)                                                    \
	static TARGET void direct_##type##_##operation(void *result, const void *const *inputs, \
						       int count, size_t from, size_t to)       \
	{                                                                                       \
		direct(SHMBELL_##type, SHMBELL_##operation, result, inputs, count, head, to);   \
	}                                                                                       \
                                                                                                \
	static TARGET void fold_##type##_##operation(void *totals, const void *input, int nth,  \
						     void *result, size_t bytes)                \
	{                                                                                       \
		fold(SHMBELL_##type, SHMBELL_##operation, totals, input, nth, result, bytes);   \
	}

#define DEFINE(type, operation) DEFINE_KERNEL(type, operation, from)

#define DEFINE_INTEGERS(bits)       \
	DEFINE(UINT##bits, SUM)     \
	DEFINE(UINT##bits, PRODUCT) \
	DEFINE(UINT##bits, MIN)     \
	DEFINE(UINT##bits, MAX)     \
	DEFINE(INT##bits, MIN)      \
	DEFINE(INT##bits, MAX)

#define DEFINE_FINISH(type, operation)                                                            \
	static TARGET void finish_##type##_##operation(void *result, const void *partial,         \
						       int count, size_t bytes)                   \
	{                                                                                         \
		from_partial(SHMBELL_##type, SHMBELL_##operation, result, partial, count, bytes); \
	}

#define DEFINE_FLOATS(type)                                                                  \
	static TARGET void widen_##type(void *partial, const void *input, size_t bytes)      \
	{                                                                                    \
		to_partial(SHMBELL_##type, partial, input, bytes);                           \
	}                                                                                    \
                                                                                             \
	DEFINE_FINISH(type, SUM)                                                             \
	DEFINE_FINISH(type, AVERAGE)                                                         \
	DEFINE_KERNEL(type, SUM, float_sum(SHMBELL_##type, result, inputs, count, from, to)) \
	DEFINE(type, PRODUCT)                                                                \
	DEFINE(type, MIN)                                                                    \
	DEFINE(type, MAX)                                                                    \
	DEFINE(type, AVERAGE)

DEFINE_INTEGERS(8)
DEFINE_INTEGERS(16)
DEFINE_INTEGERS(32)
DEFINE_INTEGERS(64)
DEFINE(INT8, AVERAGE)
DEFINE(UINT8, AVERAGE)
DEFINE(INT16, AVERAGE)
DEFINE(UINT16, AVERAGE)
DEFINE(UINT8, AND)
DEFINE(UINT8, OR)
DEFINE(UINT8, XOR)
DEFINE(BOOL, AND)
DEFINE(BOOL, OR)
DEFINE(BOOL, XOR)
DEFINE_FLOATS(FLOAT16)
DEFINE_FLOATS(BFLOAT16)
DEFINE_FLOATS(FLOAT32)
DEFINE_FLOATS(FLOAT64)

#define AS(operation, type, other) \
	[SHMBELL_##operation] = { .direct = direct_##type##_##other, .fold = fold_##type##_##other }
#define OWN(type, operation) AS(operation, type, operation)
#define BITWISE(type) OWN(type, AND), OWN(type, OR), OWN(type, XOR)

/* Sums and products wrap, so the sign makes no difference to them. */
#define INTEGERS(type, bits)                                                            \
	OWN(UINT##bits, SUM), OWN(UINT##bits, PRODUCT), OWN(type, MIN), OWN(type, MAX), \
		BITWISE(UINT8)
#define ROUNDED(type, operation, as)                                                      \
	[SHMBELL_##operation] = { direct_##type##_##operation, fold_##type##_##operation, \
				  widen_##type, finish_##type##_##as }
#define FLOATS(type)                                                                          \
	ROUNDED(type, SUM, SUM), ROUNDED(type, PRODUCT, SUM), OWN(type, MIN), OWN(type, MAX), \
		ROUNDED(type, AVERAGE, AVERAGE)

/* The averages of wider integers do not fit a float, and are left to the scalar code. */
static const struct kernel kernels[TYPES_END][OPERATIONS_END] = {
	[SHMBELL_INT8] = { INTEGERS(INT8, 8), OWN(INT8, AVERAGE) },
	[SHMBELL_UINT8] = { INTEGERS(UINT8, 8), OWN(UINT8, AVERAGE) },
	[SHMBELL_INT16] = { INTEGERS(INT16, 16), OWN(INT16, AVERAGE) },
	[SHMBELL_UINT16] = { INTEGERS(UINT16, 16), OWN(UINT16, AVERAGE) },
	[SHMBELL_INT32] = { INTEGERS(INT32, 32) },
	[SHMBELL_UINT32] = { INTEGERS(UINT32, 32) },
	[SHMBELL_INT64] = { INTEGERS(INT64, 64) },
	[SHMBELL_UINT64] = { INTEGERS(UINT64, 64) },
	[SHMBELL_FLOAT16] = { FLOATS(FLOAT16) },
	[SHMBELL_BFLOAT16] = { FLOATS(BFLOAT16) },
	[SHMBELL_FLOAT32] = { FLOATS(FLOAT32) },
	[SHMBELL_FLOAT64] = { FLOATS(FLOAT64) },
	[SHMBELL_BOOL] = { BITWISE(BOOL), AS(SUM, BOOL, OR), AS(MAX, BOOL, OR),
			   AS(PRODUCT, BOOL, AND), AS(MIN, BOOL, AND) },
};

#endif
