/* SPDX-License-Identifier: MIT */
/* What the table of schemes and a device's format need of shared memory. */
#ifndef TRANSPORT_SHM_JOIN_H
#define TRANSPORT_SHM_JOIN_H

#include "region/region.h"
#include "transport/transport.h"

transport_join_fn shm_join_kernel, shm_join_memfd, shm_join_unix, shm_join_device, shm_join_ivshmem;
machine_join_fn shm_join_machine;

/* Fill in all of @request but the name. */
int shm_describe_request(struct region_request *request, const struct shmbell_config *config);

#endif
