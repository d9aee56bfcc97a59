// SPDX-License-Identifier: MIT
/* What is shorter than a vector goes to AVX2, so a small call never wakes the 512-bit units. */
#include "coll/reduce/variant.h"

#ifdef X86_VARIANTS
#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq")))
#define WIDTH 64
#define GRAIN 64

#include "coll/reduce/vector.h"
#include "coll/reduce/x86.h"

HELPER vf32 widen_float16(vector halves, bool second)
{
	return _mm512_cvtph_ps(second ? _mm512_extracti64x4_epi64((__m512i)halves, 1) :
					_mm512_castsi512_si256((__m512i)halves));
}

HELPER vector narrow_float16(vf32 first, vf32 second)
{
	__m256i lower = _mm512_cvtps_ph(first, _MM_FROUND_TO_NEAREST_INT);
	__m256i upper = _mm512_cvtps_ph(second, _MM_FROUND_TO_NEAREST_INT);

	return (vector)_mm512_inserti64x4(_mm512_castsi256_si512(lower), upper, 1);
}

HELPER vector join_halves(vector lower, vector upper)
{
	return (vector)_mm512_mask_blend_epi16(0xaaaaaaaa, (__m512i)lower, (__m512i)upper);
}

#include "coll/reduce/kernels.h"

static bool usable(void)
{
	return has_avx2_and(bit_AVX512F | bit_AVX512BW | bit_AVX512DQ, SAVES_ZMM);
}

const struct variant reduce_avx512 = { usable, WIDTH, GRAIN, kernels, &reduce_avx2 };
#endif
