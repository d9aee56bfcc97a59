// SPDX-License-Identifier: MIT
/* Only for arm64: 32-bit Arm's NEON flushes subnormals to zero, whatever the mode. */
#include "coll/reduce/variant.h"

#ifdef NEON_VARIANT
#include <arm_neon.h>
#include <sys/auxv.h>

#define TARGET
#define WIDTH 16
#define GRAIN 16

#include "coll/reduce/vector.h"

HELPER vf32 widen_float16(vector halves, bool second)
{
	float16x8_t lanes = (float16x8_t)halves;

	return (vf32)(second ? vcvt_high_f32_f16(lanes) : vcvt_f32_f16(vget_low_f16(lanes)));
}

HELPER vector narrow_float16(vf32 first, vf32 second)
{
	return (vector)vcvt_high_f16_f32(vcvt_f16_f32((float32x4_t)first), (float32x4_t)second);
}

HELPER vector join_halves(vector lower, vector upper)
{
	return (vector)vbslq_u32(vdupq_n_u32(0xffff), (uint32x4_t)lower, (uint32x4_t)upper);
}

#include "coll/reduce/kernels.h"

static bool usable(void)
{
	return getauxval(AT_HWCAP) & HWCAP_ASIMD;
}

const struct variant reduce_neon = { usable, WIDTH, GRAIN, kernels, NULL };
#endif
