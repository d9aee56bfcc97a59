/* SPDX-License-Identifier: MIT */
/* The vendor library's calls, with our errors and our log. Any but reach may never return. */
#ifndef TRANSPORT_SMEM_OBJECT_H
#define TRANSPORT_SMEM_OBJECT_H

#include "transport/smem/address.h"
#include "vendor/smem.h"

/* One piece of symmetric memory, and the store that it needs. */
struct smem_object {
	const struct smem_api *api;
	char url[SMEM_URL_BYTES];
	uint32_t rank, ranks;
	uint16_t device;
	bool rdma;
	uint64_t bytes; /* of each rank; a multiple of SMEM_SIZE_UNIT */

	union smem_config config;
	bool connected;
	int32_t code; /* of the latest failure to open it or of a collective; 0 if unknown */
	void *handle;
	char *window;
	uint64_t stride;
};

/* Rank 0's connect starts the store. The others' waits for it. */
int smem_object_connect(struct smem_object *object);
int smem_object_create(struct smem_object *object);

/* A barrier if @bytes is 0. */
int smem_object_gather(struct smem_object *object, const void *mine, size_t bytes, void *all);
int smem_object_set_context(const struct smem_object *object, const void *data, uint32_t bytes);
int smem_object_reach(const struct smem_object *object, int rank, uint32_t *ways);

/* Each undoes what there is to undo. */
void smem_object_destroy(struct smem_object *object);
void smem_object_disconnect(struct smem_object *object);

/*
 * Make a small object like @object in a child process, since a build without an NPU crashes at
 * that. -ENODEV if it does, or fails. Only the process's one user of the library may call this.
 */
int smem_trial(const struct smem_object *object, int64_t deadline, int64_t timeout_ns);

#endif
