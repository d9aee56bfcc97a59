// SPDX-License-Identifier: MIT
#include "base/sized.h"

#include <string.h>

#include <shmbell/shmbell.h>

#include "base/error.h"

#define LARGEST_SIZE 4096

int sized_copy(void *ours, size_t bytes, const void *given, size_t first, const char *name)
{
	uint32_t size = *(const uint32_t *)given;

	if (size < first || size > LARGEST_SIZE)
		return fail(size < first ? EINVAL : E2BIG,
			    "%s.size is %u; set it to sizeof(struct shmbell_%s)", name, size, name);
	for (size_t i = bytes; i < size; i++)
		if (((const char *)given)[i])
			return fail(E2BIG, "%s sets a field, at byte %zu, that version %s lacks",
				    name, i, SHMBELL_VERSION);
	memcpy(ours, given, min_u64(size, bytes));
	return 0;
}
