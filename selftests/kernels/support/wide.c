// SPDX-License-Identifier: MIT
/*
 * The kernels at AVX-512's width, in AVX2's instructions, for machines that lack it. This covers the
 * shared code and the hand-over to narrower variants, but nothing in avx512.c.
 */
#include "wide.h"

#ifdef X86_VARIANTS
#include <immintrin.h>

#define TARGET __attribute__((target("avx2,f16c")))
#define WIDTH 64
#define GRAIN 64

#include "coll/reduce/vector.h"

union pieces {
	vector whole;
	__m256 halves[2];
	__m128i quarters[4];
};

HELPER vf32 widen_float16(vector halves, bool second)
{
	union pieces from = { halves }, to;

	for (int i = 0; i < 2; i++)
		to.halves[i] = _mm256_cvtph_ps(from.quarters[2 * second + i]);
	return (vf32)to.whole;
}

HELPER vector narrow_float16(vf32 first, vf32 second)
{
	union pieces from[] = { { (vector)first }, { (vector)second } }, to;

	for (int i = 0; i < 4; i++)
		to.quarters[i] = _mm256_cvtps_ph(from[i / 2].halves[i % 2], 0);
	return to.whole;
}

HELPER vector join_halves(vector lower, vector upper)
{
	return (lower & 0xffff) | (upper & 0xffff0000);
}

#include "coll/reduce/kernels.h"

static bool usable(void)
{
	return reduce_avx2.usable();
}

const struct variant wide_on_avx2 = { usable, WIDTH, GRAIN, kernels, &reduce_avx2 };
#endif
