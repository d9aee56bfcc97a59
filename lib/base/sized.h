/* SPDX-License-Identifier: MIT */
/* A caller's struct that starts with its size, and that may be from any version of the header. */
#ifndef BASE_SIZED_H
#define BASE_SIZED_H

#include <stddef.h>

/*
 * Copy @given, a struct shmbell_@name that had @first bytes when it was introduced, over the zeroes
 * at @ours. -EINVAL: it is shorter. -E2BIG: it sets a field that we do not know.
 */
int sized_copy(void *ours, size_t bytes, const void *given, size_t first, const char *name);

#endif
