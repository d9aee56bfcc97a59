/* SPDX-License-Identifier: MIT */
/* What scalar.c does to an element, done to a vector. Each type and operation is a constant. */
#ifndef COLL_REDUCE_LANES_H
#define COLL_REDUCE_LANES_H

#include "coll/reduce/types.h"
#include "coll/reduce/vector.h"

/* Only total_parts() of them are used. */
struct total {
	vector a, b, c, d;
};

/* @mask is the outcome of a comparison, and has the lanes of @yes and @no. */
#define SELECT(mask, yes, no) \
	((vector)(((mask) & (typeof(mask))(yes)) | (~(mask) & (typeof(mask))(no))))

/* The @index-th narrow integer of each 32-bit lane. */
HELPER vector field(int type, vector lanes, int index)
{
	int bits = 8 * (int)type_bytes(type);

	lanes <<= 32 - bits * (index + 1);
	return is_signed(type) ? (vector)((vs32)lanes >> (32 - bits)) : lanes >> (32 - bits);
}

/* Elements stay within their 32-bit lanes where they can, which spares the shuffles. */
HELPER struct total widen(int type, int operation, vector lanes)
{
	if (type == SHMBELL_BFLOAT16)
		return (struct total){ .a = lanes << 16, .b = lanes & 0xffff0000 };
	if (type == SHMBELL_FLOAT16)
		return (struct total){ .a = (vector)widen_float16(lanes, false),
				       .b = (vector)widen_float16(lanes, true) };
	if (type == SHMBELL_BOOL)
		return (struct total){ .a = (vector)((vu8)lanes != 0) };
	if (total_parts(type, operation) == 2)
		return (struct total){ .a = field(type, lanes, 0), .b = field(type, lanes, 1) };
	if (total_parts(type, operation) == 4)
		return (struct total){ field(type, lanes, 0), field(type, lanes, 1),
				       field(type, lanes, 2), field(type, lanes, 3) };
	return (struct total){ .a = lanes };
}

/* A total that is NaN, and so differs from itself, stays. So does one that ties. */
#define DEFINE_COMBINE(lanes)                                                   \
	HELPER vector combine_##lanes(int operation, vector total, vector next) \
	{                                                                       \
		lanes a = (lanes)total, b = (lanes)next;                        \
                                                                                \
		if (operation == SHMBELL_MIN)                                   \
			return SELECT((a <= b) | (a != (lanes)total), a, b);    \
		if (operation == SHMBELL_MAX)                                   \
			return SELECT((a >= b) | (a != (lanes)total), a, b);    \
		return (vector)(operation == SHMBELL_PRODUCT ? a * b : a + b);  \
	}

DEFINE_COMBINE(vs8)
DEFINE_COMBINE(vu8)
DEFINE_COMBINE(vs16)
DEFINE_COMBINE(vu16)
DEFINE_COMBINE(vs32)
DEFINE_COMBINE(vu32)
DEFINE_COMBINE(vs64)
DEFINE_COMBINE(vu64)
DEFINE_COMBINE(vf32)
DEFINE_COMBINE(vf64)

/* A bool has only the bitwise operations here, and a signed type only MIN, MAX and AVERAGE. */
HELPER vector combine(int type, int operation, vector a, vector b)
{
	if (is_bitwise(operation))
		return operation == SHMBELL_AND ? a & b : operation == SHMBELL_OR ? a | b : a ^ b;
	if (is_float(type))
		return type == SHMBELL_FLOAT64 ? combine_vf64(operation, a, b) :
						 combine_vf32(operation, a, b);
	if (operation == SHMBELL_AVERAGE)
		return a + b;

	switch (type) {
	case SHMBELL_INT8:
		return combine_vs8(operation, a, b);
	case SHMBELL_UINT8:
		return combine_vu8(operation, a, b);
	case SHMBELL_INT16:
		return combine_vs16(operation, a, b);
	case SHMBELL_UINT16:
		return combine_vu16(operation, a, b);
	case SHMBELL_INT32:
		return combine_vs32(operation, a, b);
	case SHMBELL_UINT32:
		return combine_vu32(operation, a, b);
	case SHMBELL_INT64:
		return combine_vs64(operation, a, b);
	default:
		return combine_vu64(operation, a, b);
	}
}

/*
 * The means of narrow integers, back in their field. A float holds the sum of 256 of them exactly,
 * and the quotient to 1/256, so rounding cannot carry that up to the next integer.
 */
HELPER vector mean_field(int type, vector sums, int count, int index)
{
	int bits = 8 * (int)type_bytes(type);
	vf32 means = __builtin_convertvector((vs32)sums, vf32) / (float)count;

	return ((vector) __builtin_convertvector(means, vs32) & ((1U << bits) - 1)) << bits * index;
}

/*
 * Both parts are rounded at once, in 16-bit lanes. A NaN's payload came from a bfloat16 or is empty,
 * so it has no lower bits to round up.
 */
HELPER vector narrow_bfloat16(vector even, vector odd)
{
	vu16 kept = (vu16)join_halves(even >> 16, odd);
	vu16 lost = (vu16)join_halves(even, odd << 16);

	/* An odd number's last bit tips a tie over. The comparison gives -1. */
	return (vector)(kept - (vu16)((vs16)((lost | (kept & 1)) ^ 0x8000) > 0));
}

HELPER vector one_short_nan(vector lanes, int16_t infinity, int16_t nan)
{
	return SELECT(((vs16)lanes & 0x7fff) > infinity, (vs16){ 0 } + nan, lanes);
}

HELPER vector finish_float(int type, int operation, struct total total, int count)
{
	vf32 a = (vf32)total.a, b = (vf32)total.b;
	vf64 wide = (vf64)total.a;

	if (operation == SHMBELL_AVERAGE) {
		a /= (float)count;
		b /= (float)count;
		wide /= (double)count;
	}
	if (type == SHMBELL_BFLOAT16)
		return one_short_nan(narrow_bfloat16((vector)a, (vector)b), BFLOAT16_INFINITY,
				     BFLOAT16_NAN);
	if (type == SHMBELL_FLOAT16)
		return one_short_nan(narrow_float16(a, b), FLOAT16_INFINITY, FLOAT16_NAN);
	/* NOLINTBEGIN(misc-redundant-expression): only a NaN differs from itself */
	if (type == SHMBELL_FLOAT32)
		return SELECT(a != a, (vs32){ 0 } + FLOAT32_NAN, a);
	return SELECT(wide != wide, (vs64){ 0 } + FLOAT64_NAN, wide);
	/* NOLINTEND(misc-redundant-expression) */
}

HELPER vector finish(int type, int operation, struct total total, int count)
{
	vector means;

	if (is_float(type))
		return finish_float(type, operation, total, count);
	if (type == SHMBELL_BOOL)
		return total.a & 0x01010101;
	if (operation != SHMBELL_AVERAGE)
		return total.a;

	means = mean_field(type, total.a, count, 0) | mean_field(type, total.b, count, 1);
	if (type_bytes(type) == 1)
		means |= mean_field(type, total.c, count, 2) | mean_field(type, total.d, count, 3);
	return means;
}

HELPER struct total accumulate(int type, int operation, struct total total, struct total next)
{
	int parts = total_parts(type, operation);

	total.a = combine(type, operation, total.a, next.a);
	if (parts > 1)
		total.b = combine(type, operation, total.b, next.b);
	if (parts > 2) {
		total.c += next.c;
		total.d += next.d;
	}
	return total;
}

#endif
