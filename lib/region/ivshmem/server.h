/* SPDX-License-Identifier: MIT */
#ifndef REGION_IVSHMEM_SERVER_H
#define REGION_IVSHMEM_SERVER_H

#include <shmbell/device.h>

#include "region/region.h"

/*
 * Serve at request->device, with the request's shape, mode and group. @options is checked, and has
 * its clients, bytes and label filled in.
 */
int ivshmem_serve(const struct region_request *request,
		  const struct shmbell_server_options *options, struct shmbell_server **server);

#endif
