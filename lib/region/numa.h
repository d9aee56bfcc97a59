/* SPDX-License-Identifier: MIT */
/* Bringing part of a region to the caller's NUMA node. See docs/reference/memory.md. */
#ifndef REGION_NUMA_H
#define REGION_NUMA_H

#include "region/region.h"

/*
 * Move each page whose middle lies in the @bytes at @offset, as far as the kernel lets us. A region
 * that suits huge pages must end where one does.
 */
void numa_move_here(const struct region *region, uint64_t offset, uint64_t bytes);

#endif
