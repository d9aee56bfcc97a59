/* SPDX-License-Identifier: MIT */
/* The thread's rounding mode, flush-to-zero and traps. <fenv.h> is slower, and needs libm. */
#ifndef COLL_REDUCE_FLOAT_MODE_H
#define COLL_REDUCE_FLOAT_MODE_H

#include "base/macros.h"

#if defined(__x86_64__) || defined(__i386__)

/* The x87 at most converts a count, which is exact, so its own mode does not matter. */
typedef uint32_t float_mode;

#define DEFAULT_FLOAT_MODE 0x1f80
#define FLOAT_STATUS_BITS 0x3f

static inline float_mode get_float_mode(void)
{
	float_mode mode;

	__asm__ volatile("stmxcsr %0" : "=m"(mode));
	return mode;
}

static inline void set_float_mode(float_mode mode)
{
	__asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory");
}

#else

#include <fpu_control.h>

/* FPCR has 64 bits, and clang objects to fewer. */
#ifdef __aarch64__
typedef uint64_t float_mode;
#else
typedef fpu_control_t float_mode;
#endif

#define DEFAULT_FLOAT_MODE _FPU_DEFAULT
#define FLOAT_STATUS_BITS 0

static inline float_mode get_float_mode(void)
{
	float_mode mode;

	_FPU_GETCW(mode);
	return mode;
}

static inline void set_float_mode(float_mode mode)
{
	_FPU_SETCW(mode);
}

#endif

static inline bool is_default_float_mode(float_mode mode)
{
	return (mode & ~FLOAT_STATUS_BITS) == DEFAULT_FLOAT_MODE;
}

/* Gives the thread's own mode, for restore_float_mode(). */
static inline float_mode enter_default_float_mode(void)
{
	float_mode theirs = get_float_mode();

	if (!is_default_float_mode(theirs))
		set_float_mode(DEFAULT_FLOAT_MODE);
	return theirs;
}

static inline void restore_float_mode(float_mode theirs)
{
	if (!is_default_float_mode(theirs))
		set_float_mode(theirs);
}

#endif
