/* SPDX-License-Identifier: MIT */
/* What only an smem: group can do. On any other, these calls give -EOPNOTSUPP. */
#ifndef SHMBELL_SMEM_H
#define SHMBELL_SMEM_H

#include <shmbell/shmbell.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHMBELL_SMEM_CONTEXT_BYTES 65536

/*
 * Copy 1 to SHMBELL_SMEM_CONTEXT_BYTES bytes to this rank's device, as the extra context that its
 * kernels read. Other ranks do not get it. This always waits, so timeout 0 gives -EAGAIN. After
 * -ETIMEDOUT or -ECANCELED the copy may still be made, but not from @data. -EIO: the vendor library
 * failed.
 */
SHMBELL_API int shmbell_smem_set_context(struct shmbell_group *group, const void *data,
					 size_t bytes, int64_t timeout_ns);

#define SHMBELL_SMEM_MTE (1U << 0)
#define SHMBELL_SMEM_SDMA (1U << 1)
#define SHMBELL_SMEM_RDMA (1U << 2)

/* The ways in which this rank's device reaches the memory of @rank; 0 if there is none. */
SHMBELL_API int shmbell_smem_reach(struct shmbell_group *group, int rank, uint32_t *ways);

#ifdef __cplusplus
}
#endif

#endif /* SHMBELL_SMEM_H */
