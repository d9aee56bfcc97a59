/* SPDX-License-Identifier: MIT */
/* Handing a region's memory to a driver. */
#ifndef SHMBELL_DMABUF_H
#define SHMBELL_DMABUF_H

#include <shmbell/shmbell.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHMBELL_EXPORT_READ_ONLY (1U << 0) /* binds mappings of the descriptor, not devices */

/*
 * Give a dma-buf descriptor, close-on-exec, for whole pages of a rank's memory, the common memory
 * or a loan. It keeps the region's memory alive, but neither its name nor the rank. Needs
 * SHMBELL_FEATURE_DMABUF. -ENOMEM: its list of pages does not fit under the module's cap.
 * -EBUSY: a stopped sender may yet write to that part of a borrowed buffer.
 */
SHMBELL_API int shmbell_export(struct shmbell_group *group, const void *data, size_t bytes,
			       uint32_t flags);

#ifdef __cplusplus
}
#endif

#endif /* SHMBELL_DMABUF_H */
