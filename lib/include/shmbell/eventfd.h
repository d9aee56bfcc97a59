/* SPDX-License-Identifier: MIT */
/*
 * Bells bound to eventfds, so that KVM, VFIO or io_uring can ring or be rung while the caller makes
 * no call. The eventfd stays the caller's; keep it open while it is bound. Leaving unbinds all.
 * -EBADF: @fd is not open. -EINVAL: it is not an eventfd.
 */
#ifndef SHMBELL_EVENTFD_H
#define SHMBELL_EVENTFD_H

#include <shmbell/shmbell.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Let the caller's @bells, a non-empty mask, signal @fd instead of ending a shmbell_wait(). One
 * that is pending now signals at once. Replaces their earlier binding; @fd -1 unbinds them.
 */
SHMBELL_API int shmbell_eventfd_out(struct shmbell_group *group, int fd, uint32_t bells);

/*
 * Let each signal of @fd ring @bells of a peer or of SHMBELL_ALL_RANKS. A plain rank means whoever
 * holds it at the time of the signal. The count is consumed, so nobody else should read @fd.
 * @bells 0 unbinds @fd, and ignores @to.
 *
 * -EBUSY: @fd is bound already. -ENOENT: it is not bound. -ENOSPC: the rank has bound 64.
 * -EMLINK: on kernel:, all bindings of @fd, in any group, would together ring over 1024 ranks.
 */
SHMBELL_API int shmbell_eventfd_in(struct shmbell_group *group, int fd, shmbell_peer to,
				   uint32_t bells);

#ifdef __cplusplus
}
#endif

#endif /* SHMBELL_EVENTFD_H */
