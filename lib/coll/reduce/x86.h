/* SPDX-License-Identifier: MIT */
/* What an x86 CPU and its kernel support. clang 14's __builtin_cpu_supports() does not know F16C. */
#ifndef COLL_REDUCE_X86_H
#define COLL_REDUCE_X86_H

#include <cpuid.h>

#include "base/macros.h"

/* The bits of XCR0 which say that the kernel saves these registers. */
#define SAVES_YMM 0x06
#define SAVES_ZMM 0xe6

/* Whether there are AVX2 and F16C, the features @more of CPUID leaf 7, and the @registers. */
static inline bool has_avx2_and(uint32_t more, uint32_t registers)
{
	const uint32_t basic = bit_OSXSAVE | bit_AVX | bit_F16C, extended = bit_AVX2 | more;
	uint32_t eax, ebx, ecx, edx;

	if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || (ecx & basic) != basic)
		return false;
	if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) || (ebx & extended) != extended)
		return false;
	__asm__ volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
	return (eax & registers) == registers;
}

#endif
