/* SPDX-License-Identifier: MIT */
/* Mapping a region's memory. */
#ifndef REGION_MAP_H
#define REGION_MAP_H

#include <stdint.h>
#include <sys/types.h>

/* Map @bytes of @fd for reading and writing into *@memory. -1 gives private memory. */
int region_map(int fd, off_t offset, uint64_t bytes, void **memory);
/* Put zeroes of our own in place of such a mapping. */
void region_blank(void *memory, uint64_t bytes);

#endif
