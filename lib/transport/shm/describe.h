/* SPDX-License-Identifier: MIT */
/* Reading a group's layout from outside. */
#ifndef TRANSPORT_SHM_DESCRIBE_H
#define TRANSPORT_SHM_DESCRIBE_H

#include <shmbell/inspect.h>

#include "region/observe.h"

/* How far into a region these calls read, at most. They touch only a few pages for each rank. */
#define SHM_DESCRIBE_BYTES (5 * MIB)

/* Add the sizes, the sums and each rank's activity to @info, as far as @view holds our layout. */
void shm_describe(const struct region_view *view, struct shmbell_region_info *info);

/* Likewise fill the first @count ranks' @pools, which are zero. */
void shm_describe_pools(const struct region_view *view, struct shmbell_pool_info *pools,
			size_t count);

#endif
