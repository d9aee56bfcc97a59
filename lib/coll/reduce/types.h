/* SPDX-License-Identifier: MIT */
/* Facts about the types and operations, which fold away where those are constants. */
#ifndef COLL_REDUCE_TYPES_H
#define COLL_REDUCE_TYPES_H

#include <shmbell/collective.h>

#include "base/macros.h"

#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__
#error "Reductions need IEEE arithmetic, which -ffast-math gives up"
#endif

#define TYPES_END (SHMBELL_BOOL + 1)
#define OPERATIONS_END (SHMBELL_XOR + 1)

/* CPUs differ in the sign and payload that they give a NaN, so each becomes one of these. */
#define FLOAT16_NAN 0x7e00
#define BFLOAT16_NAN 0x7fc0
#define FLOAT32_NAN 0x7fc00000
#define FLOAT64_NAN 0x7ff8000000000000

#define FLOAT16_INFINITY 0x7c00
#define BFLOAT16_INFINITY 0x7f80

static ALWAYS_INLINE size_t type_bytes(int type)
{
	static const uint8_t bytes[TYPES_END] = {
		[SHMBELL_INT8] = 1,	[SHMBELL_UINT8] = 1,  [SHMBELL_BOOL] = 1,
		[SHMBELL_INT16] = 2,	[SHMBELL_UINT16] = 2, [SHMBELL_FLOAT16] = 2,
		[SHMBELL_INT32] = 4,	[SHMBELL_UINT32] = 4, [SHMBELL_FLOAT32] = 4,
		[SHMBELL_INT64] = 8,	[SHMBELL_UINT64] = 8, [SHMBELL_FLOAT64] = 8,
		[SHMBELL_BFLOAT16] = 2,
	};

	return (unsigned int)type < TYPES_END ? bytes[type] : 0;
}

static ALWAYS_INLINE bool is_short_float(int type)
{
	return type == SHMBELL_FLOAT16 || type == SHMBELL_BFLOAT16;
}

static ALWAYS_INLINE bool is_float(int type)
{
	return is_short_float(type) || type == SHMBELL_FLOAT32 || type == SHMBELL_FLOAT64;
}

static ALWAYS_INLINE bool is_signed(int type)
{
	return type == SHMBELL_INT8 || type == SHMBELL_INT16 || type == SHMBELL_INT32 ||
	       type == SHMBELL_INT64;
}

static ALWAYS_INLINE bool is_bitwise(int operation)
{
	return operation == SHMBELL_AND || operation == SHMBELL_OR || operation == SHMBELL_XOR;
}

/* The vectors in the total of one vector of input, whose lanes may have to grow to 32 bits. */
static ALWAYS_INLINE int total_parts(int type, int operation)
{
	if (!is_short_float(type) && operation != SHMBELL_AVERAGE)
		return 1;
	return type_bytes(type) == 1 ? 4 : type_bytes(type) == 2 ? 2 : 1;
}

/* How many times as long as an input a partial result is. */
static ALWAYS_INLINE size_t partial_growth(int type, int operation)
{
	if (is_short_float(type))
		return operation == SHMBELL_MIN || operation == SHMBELL_MAX ? 1 : 2;
	if (is_float(type) || operation != SHMBELL_AVERAGE)
		return 1;
	return type_bytes(type) == 1 ? 4 : 2;
}

#endif
