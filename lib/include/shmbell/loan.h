/* SPDX-License-Identifier: MIT */
/*
 * Loans: publishing without a copy.
 *
 * A rank borrows a buffer from its pool, fills it and publishes it as a frame. Other ranks take the
 * frame, read it in place and release it. The buffer comes back once every one of them has released
 * it or ended. A frame outlives its publisher, even if the rank is held anew.
 *
 * With SHMBELL_FEATURE_POOLS, a pool needs no setting: it grows up to SHMBELL_POOL_LIMIT, and gives
 * idle memory back. A rank that sets config.loan_bytes has that much reserved instead, and any
 * buffers that add up to it fit. A device has the arenas that it was formatted with: without
 * loan_bytes, and for a borrow on a rank that is no lender, the calls give -EINVAL there.
 *
 * Frames keep their order between two ranks, apart from messages. An armed descriptor also wakes for
 * a frame, and for room for a borrow or publish that gave -EAGAIN.
 *
 * A ucx: group has such pools too. A frame is copied once to each other machine that has a taker, and
 * keeps its publisher's buffer only until it has landed. There, a rank's first publish to all waits to
 * learn of the subscribers, and a change of subscription for the publishers, at most a second.
 */
#ifndef SHMBELL_LOAN_H
#define SHMBELL_LOAN_H

#include <shmbell/shmbell.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHMBELL_POOL_LIMIT (1ULL << 32) /* the bytes that may be out at a time without loan_bytes */
#define SHMBELL_MAX_LOANS 256 /* on a device: the buffers that one rank may have out at a time */

/*
 * Borrow @bytes, aligned to 64, or to 4096 from that size up. If too much is out it waits for room,
 * but first takes frames back from the queues of those who chose SHMBELL_DROP_OLDEST.
 * -EMSGSIZE: more than the pool's limit. -ENOMEM: the memory cannot be had, or passes a cap.
 */
SHMBELL_API int shmbell_borrow(struct shmbell_group *group, size_t bytes, void **buffer,
			       int64_t timeout_ns);

/*
 * Publish the first @bytes of a borrowed @buffer to one peer, which need not have subscribed, or with
 * SHMBELL_ALL_RANKS to all other ranks' subscriptions. With pools, @buffer may also be a frame that
 * the caller took. Gives how many queues got it, which may be 0, and the buffer is no longer the
 * caller's. Waits for a first holder, and while a subscription that holds up its publishers has a
 * full queue. After a failure nobody got it, and it is still the caller's.
 * For one peer, -ECONNRESET and -EPIPE are as for shmbell_send().
 */
SHMBELL_API int shmbell_publish(struct shmbell_group *group, shmbell_peer to, uint64_t tag,
				void *buffer, size_t bytes, int64_t timeout_ns);

#define SHMBELL_DROP_OLDEST (1U << 0) /* lose the oldest frame not yet taken; never hold up */

/*
 * Get what other ranks publish to all from now on. At most @depth frames of each publisher wait to be
 * taken: 16 if it is 0, and at most 256 in groups of up to 16 ranks, halving to 16 at 256 ranks.
 * The choices also apply to frames for this rank alone; without them it holds up its publishers at
 * the greatest depth. -EINVAL: @depth is too great. -EALREADY: the rank is subscribed.
 */
SHMBELL_API int shmbell_subscribe(struct shmbell_group *group, uint32_t depth, uint32_t flags);

/* End the subscription, and give back its frames that are not yet taken. -EALREADY: there is none. */
SHMBELL_API int shmbell_unsubscribe(struct shmbell_group *group);

/*
 * Take the oldest frame of rank @from, or of SHMBELL_ANY_RANK. @status has its publisher, tag and
 * length, and *@missed how many of that rank's frames were dropped just before it. A frame for this
 * rank alone may be written, unless its publisher could not. With pools, writing any other faults.
 * A forked child gets a copy of each frame that is held, at the same address.
 *
 * After the last frame of a publisher whose frames the caller took, one take gives -ECONNRESET or
 * -EPIPE and fills @status. A subscriber hears in that way of any publisher's death: of a rank that
 * has borrowed or published, or is one of fewer config.lenders than ranks. So does every take that
 * names a vacant rank with no frame left, or is under way when the rank's holder ends. A take that
 * names a rank passes over an end once the caller has sent or published to the successor.
 */
SHMBELL_API int shmbell_take(struct shmbell_group *group, int from, const void **buffer,
			     struct shmbell_status *status, uint64_t *missed, int64_t timeout_ns);

/*
 * Give back a frame that was taken, or a borrowed buffer unpublished. -EINVAL: it is neither. In a
 * pool, successive buffers have different addresses, so that a second release of one is refused.
 * Addresses do recur in time, which shmbell_release_frame() is proof against.
 */
SHMBELL_API int shmbell_release(struct shmbell_group *group, const void *buffer);

#ifdef __cplusplus
}
#endif

#endif /* SHMBELL_LOAN_H */
