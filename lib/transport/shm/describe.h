/* SPDX-License-Identifier: MIT */
/* Reading a group's layout from outside. */
#ifndef TRANSPORT_SHM_DESCRIBE_H
#define TRANSPORT_SHM_DESCRIBE_H

#include <shmbell/inspect.h>

#include "region/observe.h"

/* How much of a region's start shm_describe() reads, at most. */
#define SHM_DESCRIBE_BYTES (512 * KIB)

/* Add the sizes and each rank's activity to @info, as far as @view holds our layout. */
void shm_describe(const struct region_view *view, struct shmbell_region_info *info);

#endif
