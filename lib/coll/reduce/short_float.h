/* SPDX-License-Identifier: MIT */
/* Between the bits of a float32 and those of the 16-bit floats. Narrowing rounds to nearest even. */
#ifndef COLL_REDUCE_SHORT_FLOAT_H
#define COLL_REDUCE_SHORT_FLOAT_H

#include "coll/reduce/types.h"

#define FLOAT32_MAGNITUDE 0x7fffffffU
#define FLOAT32_INFINITY 0x7f800000U
/* The exponents' biases are 127 and 15. */
#define FLOAT16_REBIAS (112U << 23)

static ALWAYS_INLINE uint32_t shift_to_even(uint32_t value, int shift)
{
	return (value + (1U << (shift - 1)) - 1 + (value >> shift & 1)) >> shift;
}

static ALWAYS_INLINE uint16_t narrow_bfloat16(uint32_t bits)
{
	return (bits & FLOAT32_MAGNITUDE) > FLOAT32_INFINITY ? BFLOAT16_NAN :
							       shift_to_even(bits, 16);
}

static ALWAYS_INLINE uint32_t widen_float16(uint32_t bits)
{
	uint32_t sign = (bits & 0x8000) << 16, magnitude = bits & 0x7fff;
	int shift;

	if (magnitude >= FLOAT16_INFINITY)
		return sign | FLOAT32_INFINITY | magnitude << 13;
	if (magnitude >= 0x400)
		return sign | ((magnitude << 13) + FLOAT16_REBIAS);
	if (!magnitude)
		return sign;
	/* A subnormal's leading bit moves up to where a normal number's is implied. */
	shift = __builtin_clz(magnitude) - 21;
	return sign | ((magnitude << (13 + shift)) + FLOAT16_REBIAS - ((uint32_t)shift << 23));
}

static ALWAYS_INLINE uint16_t narrow_float16(uint32_t bits)
{
	uint32_t sign = bits >> 16 & 0x8000, magnitude = bits & FLOAT32_MAGNITUDE;
	int exponent = (int)(magnitude >> 23) - 127;

	if (magnitude > FLOAT32_INFINITY)
		return FLOAT16_NAN;
	if (exponent > 15)
		return sign | FLOAT16_INFINITY;
	if (exponent >= -14)
		return sign | shift_to_even(magnitude - FLOAT16_REBIAS, 13);
	if (exponent >= -25)
		return sign | shift_to_even((magnitude & 0x7fffff) | 0x800000, -1 - exponent);
	return sign;
}

#endif
