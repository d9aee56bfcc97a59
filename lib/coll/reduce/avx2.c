// SPDX-License-Identifier: MIT
#include "coll/reduce/variant.h"

#ifdef X86_VARIANTS
#include <immintrin.h>

#define TARGET __attribute__((target("avx2,f16c")))
#define WIDTH 32
#define GRAIN 16

#include "coll/reduce/vector.h"
#include "coll/reduce/x86.h"

HELPER vf32 widen_float16(vector halves, bool second)
{
	return _mm256_cvtph_ps(second ? _mm256_extracti128_si256((__m256i)halves, 1) :
					_mm256_castsi256_si128((__m256i)halves));
}

HELPER vector narrow_float16(vf32 first, vf32 second)
{
	return (vector)_mm256_set_m128i(_mm256_cvtps_ph(second, _MM_FROUND_TO_NEAREST_INT),
					_mm256_cvtps_ph(first, _MM_FROUND_TO_NEAREST_INT));
}

HELPER vector join_halves(vector lower, vector upper)
{
	return (vector)_mm256_blend_epi16((__m256i)lower, (__m256i)upper, 0xaa);
}

HELPER vector load_grain(const void *from)
{
	return (vector)_mm256_zextsi128_si256(_mm_loadu_si128(from));
}

HELPER void store_grain(void *to, vector lanes)
{
	_mm_storeu_si128(to, _mm256_castsi256_si128((__m256i)lanes));
}

#include "coll/reduce/kernels.h"

static bool usable(void)
{
	return has_avx2_and(0, SAVES_YMM);
}

const struct variant reduce_avx2 = { usable, WIDTH, GRAIN, kernels, NULL };
#endif
