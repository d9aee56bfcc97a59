/* SPDX-License-Identifier: MIT */
/* What the files for regions in the module share. */
#ifndef REGION_KERNEL_H
#define REGION_KERNEL_H

#include "region/region.h"

struct kernel_region {
	struct region region;
	const struct shmbell_status_page *page;
	const struct shmbell_header *header; /* of a device */
	uint32_t run[2];
	int program_fd; /* -1 until it is asked for */
	uint64_t features; /* SHMBELL_INFO_*, or 0 on a device */
};

static inline struct kernel_region *to_kernel(struct region *region)
{
	return container_of(region, struct kernel_region, region);
}

/* kernel.c. These word a failure, and give its error. */
int kernel_too_old(void);
int kernel_bytes_refused(const struct shmbell_ioc_info *info, uint64_t bytes);

/* kernel_parcel.c */
int kernel_send_parcel(struct region *region, int rank, const struct parcel *parcel);
int kernel_receive_parcel(struct region *region, int rank, struct parcel *parcel);

/* kernel_pool.c */
int kernel_pool_cover(struct region *region, uint64_t offset, uint64_t bytes);
int kernel_pool_reserve(struct region *region, uint64_t offset, uint64_t bytes);
void kernel_pool_free(struct region *region, uint64_t offset, uint64_t bytes);

#endif
