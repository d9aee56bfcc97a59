// SPDX-License-Identifier: MIT
/* Shares the bytes of a reduction among the vector kernels and the scalar code. */
#include "coll/reduce.h"

#include "coll/reduce/float_mode.h"
#include "coll/reduce/scalar.h"
#include "coll/reduce/types.h"
#include "coll/reduce/variant.h"

/*
 * Inputs often lie a power of two apart, so more than these evict each other from a cache set if
 * they are read side by side.
 */
#define MAX_STREAMS 8
#define LINE_BYTES 64
#define TILE_BYTES 4096
#define MOST_VECTOR_MEANS 256 /* inputs of an integer average; see mean_field() */

/* Until it is set, the scalar code gives the same results. */
static const struct variant *chosen;

static __attribute__((constructor)) void choose_variant(void)
{
	const struct variant *variant = WIDEST_VARIANT;

	while (variant && !variant->usable())
		variant = variant->narrower;
	chosen = variant;
}

const struct variant *reduce_variant(void)
{
	return chosen;
}

size_t reduce_type_bytes(int type)
{
	return type_bytes(type);
}

bool reduce_allowed(int type, int operation)
{
	if (operation == SHMBELL_AVERAGE)
		return type != SHMBELL_BOOL;
	if (is_bitwise(operation))
		return !is_float(type);
	return operation >= SHMBELL_SUM && operation <= SHMBELL_PRODUCT;
}

static const struct kernel *find_kernel(const struct variant *variant, struct reduction reduction)
{
	return &variant->kernels[reduction.type][reduction.operation];
}

/* Read a long run of each input in turn, with totals that stay in the first cache. */
static NOINLINE void in_tiles(const struct kernel *kernel, const struct job *job, size_t from,
			      size_t to)
{
	_Alignas(LINE_BYTES) char totals[TILE_BYTES];
	size_t step = TILE_BYTES / total_parts(job->reduction.type, job->reduction.operation);

	for (size_t at = from; at < to; at += step) {
		for (int i = 0; i < job->count; i++)
			kernel->fold(totals, (const char *)job->inputs[i] + at, i + 1,
				     job_result(job, i, at), min_u64(step, to - at));
	}
}

static void share_out(const struct variant *variant, const struct job *job, size_t bytes)
{
	size_t done = 0;

	for (; variant && done < bytes; variant = variant->narrower) {
		const struct kernel *kernel = find_kernel(variant, job->reduction);
		size_t vectors = bytes & -variant->width, grains = bytes & -variant->grain;

		if (!kernel->direct)
			continue;
		if (done < vectors &&
		    (job->prefixes || (job->count > MAX_STREAMS && vectors > LINE_BYTES))) {
			in_tiles(kernel, job, done, vectors);
			done = vectors;
		}
		if (done < grains && !job->prefixes) {
			kernel->direct(job->results[0], job->inputs, job->count, done, grains);
			done = grains;
		}
	}
	if (done < bytes)
		reduce_scalar(job, done, bytes);
}

void reduce_with(const struct variant *variant, const struct job *job, size_t bytes)
{
	float_mode theirs = enter_default_float_mode();

	if (job->count > MOST_VECTOR_MEANS && job->reduction.operation == SHMBELL_AVERAGE &&
	    !is_float(job->reduction.type))
		variant = NULL;
	share_out(variant, job, bytes);
	restore_float_mode(theirs);
}

static NOINLINE void reduce_in_parts(struct reduction reduction, void *result,
				     const void *const *inputs, int count, size_t bytes)
{
	reduce_with(chosen, &(struct job){ reduction, false, count, inputs, &result }, bytes);
}

/* Most calls need only one kernel, and jump straight to it. */
void reduce(struct reduction reduction, void *result, const void *const *inputs, int count,
	    size_t bytes)
{
	const struct variant *variant = chosen;

	if (variant && bytes < variant->grain)
		variant = variant->narrower;
	if (likely(variant && !(bytes & (variant->grain - 1)) && count <= MAX_STREAMS)) {
		const struct kernel *kernel = find_kernel(variant, reduction);

		if (likely(kernel->direct && is_default_float_mode(get_float_mode()))) {
			kernel->direct(result, inputs, count, 0, bytes);
			return;
		}
	}
	reduce_in_parts(reduction, result, inputs, count, bytes);
}

void reduce_prefixes(struct reduction reduction, void *const *results, const void *const *inputs,
		     int count, size_t bytes)
{
	reduce_with(chosen, &(struct job){ reduction, true, count, inputs, results }, bytes);
}
