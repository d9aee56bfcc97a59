/* SPDX-License-Identifier: MIT */
/* More collectives, under the rules that shmbell_barrier() gives. */
#ifndef SHMBELL_COLLECTIVE_H
#define SHMBELL_COLLECTIVE_H

#include <shmbell/shmbell.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Copy @bytes at @data from rank @root to all others. Every rank takes part before any returns. */
SHMBELL_API int shmbell_broadcast(struct shmbell_group *group, int root, void *data, size_t bytes,
				  int64_t timeout_ns);

#define SHMBELL_INT32 1
#define SHMBELL_UINT32 2
#define SHMBELL_INT64 3
#define SHMBELL_UINT64 4
#define SHMBELL_FLOAT32 5
#define SHMBELL_FLOAT64 6

#define SHMBELL_SUM 1 /* integers wrap; floats are added in rank order */
#define SHMBELL_MIN 2 /* a NaN on any rank gives a NaN */
#define SHMBELL_MAX 3

/*
 * Combine the ranks' @count elements of @type, one by one, into @result, which may be @mine. Each
 * element is computed once, so every rank gets the same bits.
 */
SHMBELL_API int shmbell_allreduce(struct shmbell_group *group, const void *mine, size_t count,
				  int type, int operation, void *result, int64_t timeout_ns);

#ifdef __cplusplus
}
#endif

#endif /* SHMBELL_COLLECTIVE_H */
