/* SPDX-License-Identifier: MIT */
/* Getting a region's memory, and saying which limit refused it. */
#ifndef REGION_MEMORY_H
#define REGION_MEMORY_H

#include <stdint.h>

/* Gives -ENOMEM if the machine or the cgroup plainly lacks room for @bytes. */
int memory_check(uint64_t bytes);
/* Word a failure to get @bytes, with the tightest limit that is known. Gives -ENOMEM. */
int memory_refused(uint64_t bytes);
/* Give the empty memfd @fd its @bytes, or fail with -ENOMEM or, after @deadline, -ETIMEDOUT. */
int memory_reserve(int fd, uint64_t bytes, int64_t deadline);

#endif
