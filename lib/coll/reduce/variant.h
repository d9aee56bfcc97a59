/* SPDX-License-Identifier: MIT */
/* The vector kernels for one instruction set. They expect the default float mode. */
#ifndef COLL_REDUCE_VARIANT_H
#define COLL_REDUCE_VARIANT_H

#include "coll/reduce/job.h"
#include "coll/reduce/types.h"

struct kernel {
	/* Reduce bytes @from to @to, whole grains, with the totals in registers. */
	void (*direct)(void *result, const void *const *inputs, int count, size_t from, size_t to);
	/*
	 * Take whole vectors of the @nth input, counted from 1, into the aligned @totals, which are
	 * total_parts() times as long. Write what they come to in @result, unless that is NULL.
	 */
	void (*fold)(void *totals, const void *input, int nth, void *result, size_t bytes);
	/* For floats: whole vectors of input to a partial result, and back. See partial.h. */
	void (*widen)(void *partial, const void *input, size_t bytes);
	void (*finish)(void *result, const void *partial, int count, size_t bytes);
};

struct variant {
	bool (*usable)(void);
	size_t width, grain; /* the bytes of a vector, and the fewest that it can load */
	const struct kernel (*kernels)[OPERATIONS_END]; /* by type; empty where it has none */
	const struct variant *narrower; /* does what this one leaves; NULL is the scalar code */
};

#if defined(__x86_64__) || defined(__i386__)
#define X86_VARIANTS
#define WIDEST_VARIANT (&reduce_avx512)
extern const struct variant reduce_avx2, reduce_avx512;
#elif defined(__AARCH64EL__) && defined(__ARM_NEON)
#define NEON_VARIANT
#define WIDEST_VARIANT (&reduce_neon)
extern const struct variant reduce_neon;
#else
#define WIDEST_VARIANT NULL
#endif

/* For tests: the variant that reduce() uses, and a reduction by any usable one. */
const struct variant *reduce_variant(void);
void reduce_with(const struct variant *variant, const struct job *job, size_t bytes);

#endif
