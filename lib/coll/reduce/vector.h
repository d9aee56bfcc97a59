/* SPDX-License-Identifier: MIT */
/*
 * Vectors of WIDTH bytes, for functions with the attribute TARGET. A variant's file defines those two
 * and GRAIN, includes this, defines the helpers that are declared here, and includes kernels.h.
 */
#ifndef COLL_REDUCE_VECTOR_H
#define COLL_REDUCE_VECTOR_H

#include "base/macros.h"

#define HELPER static TARGET ALWAYS_INLINE

typedef int8_t vs8 __attribute__((vector_size(WIDTH)));
typedef uint8_t vu8 __attribute__((vector_size(WIDTH)));
typedef int16_t vs16 __attribute__((vector_size(WIDTH)));
typedef uint16_t vu16 __attribute__((vector_size(WIDTH)));
typedef int32_t vs32 __attribute__((vector_size(WIDTH)));
typedef uint32_t vu32 __attribute__((vector_size(WIDTH)));
typedef int64_t vs64 __attribute__((vector_size(WIDTH)));
typedef uint64_t vu64 __attribute__((vector_size(WIDTH)));
typedef float vf32 __attribute__((vector_size(WIDTH)));
typedef double vf64 __attribute__((vector_size(WIDTH)));
typedef uint16_t half_vu16 __attribute__((vector_size(WIDTH / 2)));

/* Lanes of whatever type a reduction has. */
typedef vu32 vector;

/* The first or second half of the lanes of @halves, as float32, and the way back. */
HELPER vf32 widen_float16(vector halves, bool second);
HELPER vector narrow_float16(vf32 first, vf32 second);

/* In each lane, the lower 16 bits of @lower and the upper 16 of @upper. */
HELPER vector join_halves(vector lower, vector upper);

#if GRAIN < WIDTH
/* Half a vector. The other lanes are loaded as zero. */
HELPER vector load_grain(const void *from);
HELPER void store_grain(void *to, vector lanes);
#endif

#endif
