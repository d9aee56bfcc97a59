/* SPDX-License-Identifier: MIT */
/* The operations behind <shmbell/smem.h>. They set the error text. */
#ifndef TRANSPORT_SMEM_DEVICE_H
#define TRANSPORT_SMEM_DEVICE_H

#include "transport/smem/step.h"

/* The first needs the endpoint's lock, and the second none. */
int smem_set_context(struct smem *s, const void *data, size_t bytes, int64_t timeout_ns);
int smem_reach(struct smem *s, int rank, uint32_t *ways);

#endif
