/* SPDX-License-Identifier: MIT */
/* The operations behind <shmbell/smem.h>, under the rules of struct backend_ops. */
#ifndef BACKEND_SMEM_DEVICE_H
#define BACKEND_SMEM_DEVICE_H

#include "backend/backend.h"

bool smem_carries(const struct shmbell_group *group);
int smem_set_context(struct shmbell_group *group, const void *data, size_t bytes,
		     int64_t timeout_ns);

/* Needs no lock. */
int smem_reach(struct shmbell_group *group, int rank, uint32_t *ways);

#endif
