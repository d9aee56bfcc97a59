/* SPDX-License-Identifier: MIT */
/* Getting a region's memory, and saying which limit refused it. */
#ifndef REGION_MEMORY_H
#define REGION_MEMORY_H

#include "base/macros.h"

/* A memfd: region's memory starts this far into its file. */
#define MEMFD_MEMORY_OFFSET (64 * KIB)

/* Word a failure to get @bytes of RAM, with the limit that explains it. Gives -ENOMEM. */
int memory_refused(uint64_t bytes);

/*
 * Give the empty memfd @fd its @bytes, without waking the OOM killer. -ENOMEM: a limit is in the
 * way. -ETIMEDOUT: @deadline has passed, and the memory has stopped coming.
 */
int memory_reserve(int fd, uint64_t bytes, int64_t deadline);
/* Likewise, and try for huge pages for all but the first @sparse bytes. That zeroes them at once. */
int memory_reserve_huge(int fd, uint64_t bytes, uint64_t sparse, int64_t deadline);
/* Likewise for @bytes at @offset of a memfd that is long enough, with huge pages where whole ones fit. */
int memory_reserve_range(int fd, uint64_t offset, uint64_t bytes);
/* -ENOMEM unless a file may be @bytes long. */
int memory_check_file_size(uint64_t bytes);

#endif
