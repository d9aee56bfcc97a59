/* SPDX-License-Identifier: MIT */
/* Reading and writing a rank's memory whether or not it is mapped, and registering buffers. */
#ifndef SHMBELL_ACCESS_H
#define SHMBELL_ACCESS_H

#include <shmbell/shmbell.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Copy @bytes to @offset in the memory of @to, which may be the caller. They are there when it gives
 * 0, so a rank that takes a later ring or message from the caller, or ends a later collective, sees
 * them. Nothing tells @to, unless it waits for one of those words with shmbell_wait_until(). No part
 * of the copy is atomic, unless it is just one aligned word. Needs SHMBELL_FEATURE_PUT_GET.
 *
 * Where memory is mapped this never waits. Elsewhere it waits for a first holder and for the
 * network, so with timeout 0 it may never succeed, and one that failed may have written any part, or
 * still do so. Once it returns, @data is the caller's again.
 *
 * -ERANGE: the bytes pass the size that shmbell_memory() gives. -ECONNRESET, -EPIPE: @to has ended.
 */
SHMBELL_API int shmbell_put(struct shmbell_group *group, shmbell_peer to, uint64_t offset,
			    const void *data, size_t bytes, int64_t timeout_ns);

/*
 * Copy @bytes from @offset in the memory of @from, under the same rules. It sees what a rank wrote or
 * put before a ring or message that the caller has taken. After a failure @data is unspecified.
 */
SHMBELL_API int shmbell_get(struct shmbell_group *group, shmbell_peer from, uint64_t offset,
			    void *data, size_t bytes, int64_t timeout_ns);

/*
 * Prepare a buffer that will be sent, received, put or got many times. Calls work without this, but
 * a transport may have to pin the buffer for each. Where none does, both give 0 and do nothing.
 * Unregister by the same address, when no call uses the buffer and before it is freed. Leaving
 * unregisters all. Needs SHMBELL_FEATURE_REGISTER. On hccl:, -EEXIST: a buffer at @data is
 * registered already; -ENOENT: none is.
 */
SHMBELL_API int shmbell_register(struct shmbell_group *group, void *data, size_t bytes);
SHMBELL_API int shmbell_unregister(struct shmbell_group *group, void *data);

#ifdef __cplusplus
}
#endif

#endif /* SHMBELL_ACCESS_H */
