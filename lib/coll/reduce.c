// SPDX-License-Identifier: MIT
/* The reduction kernels, one for each type. */
#include "coll/reduce.h"

#include <shmbell/collective.h>

/* Sums are done in @sum_type, so that signed ones wrap. Only a NaN differs from itself. */
#define DEFINE_REDUCE(name, type, sum_type)                                               \
	static void name(uint32_t operation, void *total, const void *next, size_t count) \
	{                                                                                 \
		typeof(type) *restrict a = total;                                         \
		const typeof(type) *restrict b = next;                                    \
                                                                                          \
		for (size_t i = 0; operation == SHMBELL_SUM && i < count; i++)            \
			a[i] = (type)((sum_type)a[i] + (sum_type)b[i]);                   \
		for (size_t i = 0; operation == SHMBELL_MIN && i < count; i++)            \
			a[i] = a[i] <= b[i] || a[i] != a[i] ? a[i] : b[i];                \
		for (size_t i = 0; operation == SHMBELL_MAX && i < count; i++)            \
			a[i] = a[i] >= b[i] || a[i] != a[i] ? a[i] : b[i];                \
	}

DEFINE_REDUCE(reduce_int32, int32_t, uint32_t)
DEFINE_REDUCE(reduce_uint32, uint32_t, uint32_t)
DEFINE_REDUCE(reduce_int64, int64_t, uint64_t)
DEFINE_REDUCE(reduce_uint64, uint64_t, uint64_t)
DEFINE_REDUCE(reduce_float32, float, float)
DEFINE_REDUCE(reduce_float64, double, double)

static const struct {
	size_t bytes;
	void (*reduce)(uint32_t operation, void *total, const void *next, size_t count);
} types[] = {
	[SHMBELL_INT32] = { 4, reduce_int32 },	   [SHMBELL_UINT32] = { 4, reduce_uint32 },
	[SHMBELL_INT64] = { 8, reduce_int64 },	   [SHMBELL_UINT64] = { 8, reduce_uint64 },
	[SHMBELL_FLOAT32] = { 4, reduce_float32 }, [SHMBELL_FLOAT64] = { 8, reduce_float64 },
};

size_t reduce_type_bytes(int type)
{
	return (unsigned int)type < ARRAY_SIZE(types) ? types[type].bytes : 0;
}

void reduce(uint32_t detail, void *total, const void *next, size_t bytes)
{
	uint32_t type = detail >> REDUCE_TYPE_SHIFT;

	types[type].reduce(detail & ((1U << REDUCE_TYPE_SHIFT) - 1), total, next,
			   bytes / types[type].bytes);
}
