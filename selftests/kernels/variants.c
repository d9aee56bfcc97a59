// SPDX-License-Identifier: MIT
/* Every variant gives the scalar code's bits, on any machine and in any float mode. */
#include <fenv.h>

#include "../lib/support/setting.h"
#include "coll/reduce/float_mode.h"
#include "support/compare.h"
#include "support/values.h"
#include "support/wide.h"

/* Last, so that it leaves our ARRAY_SIZE alone. */
#include <kselftest_harness.h>

#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 150

/* The same on x86-64, i386 and arm64. */
#define DIGEST 0x798019d0291978feULL

#ifdef X86_VARIANTS
#define FLUSH_TO_ZERO 0x8040 /* results and inputs */
#else
#define FLUSH_TO_ZERO 0x5000000 /* and the other format of fp16 */
#endif

FIXTURE(kernels){};

FIXTURE_VARIANT(kernels)
{
	const struct variant *under_test;
	const char *needs;
};

/* clang-format off */
FIXTURE_VARIANT_ADD(kernels, scalar) { NULL, NULL };
#ifdef X86_VARIANTS
FIXTURE_VARIANT_ADD(kernels, avx2) { &reduce_avx2, "AVX2 or F16C" };
FIXTURE_VARIANT_ADD(kernels, avx512) { &reduce_avx512, "AVX-512 F, BW or DQ" };
#endif
#if defined(X86_VARIANTS) && defined(WITH_WIDE)
FIXTURE_VARIANT_ADD(kernels, wide_on_avx2) { &wide_on_avx2, "AVX2 or F16C" };
#endif
#ifdef NEON_VARIANT
FIXTURE_VARIANT_ADD(kernels, neon) { &reduce_neon, "NEON" };
#endif
/* clang-format on */

FIXTURE_SETUP(kernels)
{
	seed_values(test_seed());
}

FIXTURE_TEARDOWN(kernels)
{
}

#define NEED_VARIANT()                                                     \
	do {                                                               \
		if (variant->under_test && !variant->under_test->usable()) \
			SKIP(return, "this CPU lacks %s", variant->needs); \
	} while (0)

/* One case, so that a variant which the CPU lacks is not a page of skips. */
TEST_F(kernels, match_the_reference)
{
	NEED_VARIANT();
	/* With no variant, these would compare the reference with itself. */
	if (variant->under_test) {
		EXPECT_TRUE(same_across_tiles(variant->under_test));
		EXPECT_TRUE(same_with_many_inputs(variant->under_test));
		EXPECT_TRUE(same_for_each_short_float(variant->under_test));
	}
	EXPECT_TRUE(same_at_short_lengths(variant->under_test));
	EXPECT_TRUE(same_when_overlapping(variant->under_test));
	EXPECT_TRUE(same_for_each_prefix(variant->under_test));
}

#define DIGEST_IN_UNUSUAL_MODE()                                \
	do {                                                    \
		float_mode before = get_float_mode();           \
                                                                \
		ASSERT_NE(usual, before & ~FLOAT_STATUS_BITS);  \
		EXPECT_EQ(DIGEST, digest(variant->under_test)); \
		EXPECT_EQ(before, get_float_mode());            \
		ASSERT_EQ(0, fesetenv(FE_DFL_ENV));             \
	} while (0)

TEST_F(kernels, give_one_digest_in_any_float_mode)
{
	static const int roundings[] = { FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO };
	float_mode usual = get_float_mode() & ~FLOAT_STATUS_BITS;

	NEED_VARIANT();
	EXPECT_EQ(DIGEST, digest(variant->under_test));
	for (size_t i = 0; i < ARRAY_SIZE(roundings); i++) {
		ASSERT_EQ(0, fesetround(roundings[i]));
		DIGEST_IN_UNUSUAL_MODE();
	}
	set_float_mode(usual | FLUSH_TO_ZERO);
	DIGEST_IN_UNUSUAL_MODE();
#ifdef X86_VARIANTS
	/* Few arm64 CPUs can trap, and QEMU's cannot. */
	ASSERT_EQ(0, feenableexcept(FE_ALL_EXCEPT));
	DIGEST_IN_UNUSUAL_MODE();
#endif
}

TEST(the_widest_usable_variant_is_chosen)
{
	const struct variant *widest = WIDEST_VARIANT;

#ifdef X86_VARIANTS
	if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq"))
		widest = __builtin_cpu_supports("avx2") ? &reduce_avx2 : NULL;
#endif
	EXPECT_TRUE(reduce_variant() == widest);
}

TEST_HARNESS_MAIN
