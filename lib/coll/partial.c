// SPDX-License-Identifier: MIT
#include "coll/partial.h"

#include <string.h>

#include "coll/reduce/float_mode.h"
#include "coll/reduce/scalar.h"
#include "coll/reduce/variant.h"

#define TILE_BYTES (4 * KIB)

static size_t growth(struct reduction reduction)
{
	return partial_growth(reduction.type, reduction.operation);
}

size_t partial_bytes(struct reduction reduction, size_t bytes)
{
	return bytes * growth(reduction);
}

bool partial_is_final(struct reduction reduction)
{
	return growth(reduction) == 1 && reduction.operation != SHMBELL_AVERAGE;
}

/* What combines two partial results. */
static struct reduction widened(struct reduction reduction)
{
	if (growth(reduction) > 1)
		reduction.type = is_float(reduction.type)	? SHMBELL_FLOAT32 :
				 type_bytes(reduction.type) < 4 ? SHMBELL_INT32 :
								  SHMBELL_INT64;
	if (reduction.operation == SHMBELL_AVERAGE)
		reduction.operation = SHMBELL_SUM;
	return reduction;
}

/* How many of the @bytes the vector code converts, and if any, with which *@kernel. */
static size_t vector_bytes(struct reduction reduction, size_t bytes, const struct kernel **kernel)
{
	const struct variant *variant = reduce_variant();

	if (!variant || !is_float(reduction.type))
		return 0;
	*kernel = &variant->kernels[reduction.type][reduction.operation];
	return bytes & -variant->width;
}

void partial_widen(struct reduction reduction, void *partial, const void *input, size_t bytes)
{
	const struct kernel *kernel = NULL;
	float_mode theirs;
	size_t done;

	if (growth(reduction) == 1) {
		memcpy(partial, input, bytes);
		return;
	}
	done = vector_bytes(reduction, bytes, &kernel);
	theirs = enter_default_float_mode();
	if (done)
		kernel->widen(partial, input, done);
	widen_scalar(reduction, partial, input, done, bytes);
	restore_float_mode(theirs);
}

void partial_add(struct reduction reduction, void *sum, const void *first, const void *second,
		 size_t bytes)
{
	reduce(widened(reduction), sum, (const void *[]){ first, second }, 2,
	       partial_bytes(reduction, bytes));
}

void partial_add_input(struct reduction reduction, void *sum, const void *first, const void *input,
		       size_t bytes)
{
	size_t times = growth(reduction);
	_Alignas(64) char tile[TILE_BYTES];

	if (times == 1) {
		partial_add(reduction, sum, first, input, bytes);
		return;
	}
	for (size_t at = 0; at < bytes; at += sizeof(tile) / times) {
		size_t part = min_u64(bytes - at, sizeof(tile) / times);

		partial_widen(reduction, tile, (const char *)input + at, part);
		partial_add(reduction, (char *)sum + at * times, (const char *)first + at * times,
			    tile, part);
	}
}

void partial_finish(struct reduction reduction, void *result, const void *partial, int count,
		    size_t bytes)
{
	const struct kernel *kernel = NULL;
	float_mode theirs;
	size_t done;

	/* Not a plain copy, since one input alone may have any NaN or any true. */
	if (partial_is_final(reduction)) {
		reduce(reduction, result, &partial, 1, bytes);
		return;
	}
	done = vector_bytes(reduction, bytes, &kernel);
	theirs = enter_default_float_mode();
	if (done)
		kernel->finish(result, partial, count, done);
	finish_scalar(reduction, result, partial, count, done, bytes);
	restore_float_mode(theirs);
}
