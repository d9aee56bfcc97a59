/* SPDX-License-Identifier: MIT */
/*
 * shmbell: shared memory with doorbells, messages and collectives.
 *
 * Failure is a negative errno, and shmbell_last_error() says why. Everywhere:
 *
 *   -ECONNRESET  a rank that the call needs died
 *   -EPIPE       it left
 *   -ETIMEDOUT   the timeout passed; -EAGAIN if it was 0, which only tries
 *   -ECANCELED   shmbell_interrupt() was called, and the timeout is not 0
 *   -EINTR       a signal's handler ran, with SHMBELL_INTERRUPTIBLE
 *   -EPROTO      shared memory holds nonsense, or another version's layout
 *   -ESTALE      the group's device was formatted again; -ENODEV if it was removed
 *   -EBADF       the program closed one of the library's descriptors
 *   -ECHILD      the group was inherited through fork()
 *   -EOPNOTSUPP  the backend lacks the feature, or a flag is unknown
 *   -EINVAL      a bad argument
 *
 * Timeouts are relative nanoseconds on the monotonic clock. Every call but shmbell_leave() is
 * thread-safe. Output pointers may be NULL, except those for a handle.
 */
#ifndef SHMBELL_SHMBELL_H
#define SHMBELL_SHMBELL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHMBELL_VERSION "1.0.0"

#define SHMBELL_API __attribute__((visibility("default")))

#define SHMBELL_ANY_RANK (-1) /* join, receive */
#define SHMBELL_ALL_RANKS (-2) /* ring: all others; publish: all other subscribers */
#define SHMBELL_COMMON (-3) /* memory: the area for the whole region */
#define SHMBELL_ANY_TAG UINT64_MAX /* receive; no message may carry it */
#define SHMBELL_FOREVER INT64_MAX /* a timeout; negative ones are -EINVAL */

#define SHMBELL_ATTACH (1U << 0) /* adopt an existing region's sizes, or fail with -ENOENT */
#define SHMBELL_EXCLUSIVE (1U << 1) /* create the region, or fail with -EEXIST */
#define SHMBELL_ONE_THREAD (1U << 2) /* the caller promises one call at a time */
#define SHMBELL_SET_GID (1U << 3) /* gid is set; else it is the caller's effective group */
#define SHMBELL_BUSY_POLL (1U << 4) /* waits never sleep, and so use a whole CPU */
#define SHMBELL_INTERRUPTIBLE (1U << 5) /* a signal's handler ends a wait with -EINTR */
#define SHMBELL_WAIT (1U << 6) /* the join waits for the region, and for its rank to be free */

struct shmbell_group;

/* Zero means the default. Grows only at the end. */
struct shmbell_config {
	uint32_t size; /* sizeof(struct shmbell_config) */
	uint32_t flags;
	int32_t rank, ranks; /* ranks 0 without SHMBELL_ATTACH: both come from the launcher */
	uint64_t memory_bytes; /* memory for each rank, which all ranks can reach */
	uint64_t common_bytes; /* one more area, for the whole region */
	uint64_t store_bytes; /* private room for unmatched messages; default 64 MiB */
	int64_t timeout_ns; /* for join itself; default 10 s */
	/*
	 * 0060 admits the group, 0006 all others. With mode 0 a new region admits only this user, and
	 * one that exists is taken as it is. Another mode, or a gid, fails if the region admits more.
	 */
	uint32_t mode, gid;
	uint64_t loan_bytes; /* reserve so much for borrowing, and no more; see <shmbell/loan.h> */
	uint32_t lenders; /* only the ranks below this may borrow; default: all */
	uint32_t reserved;
};

/*
 * Take a rank in the region at @address, creating the region if need be. Does not wait for other
 * ranks, as far as SHMBELL_FEATURE_JOIN_ALONE and SHMBELL_FEATURE_LEADERLESS say. A NULL @address
 * means $SHMBELL_ADDRESS, and a NULL @config all defaults. Where the launcher is to give the rank
 * and there is none, the caller is rank 0 of 1, and needs no address.
 *
 * With SHMBELL_WAIT, a missing region (-ENOENT, -ENOMEDIUM) or a rank that is held (-EBUSY, -EUSERS)
 * is waited for, and gives -ETIMEDOUT at the end of config.timeout_ns.
 *
 * -EINVAL: a bad address; sizes that differ from the region's; a mode or gid stricter than its; an
 * id that the user namespace does not map; or a launcher's variables that give no place at this
 * address. -EBUSY: the rank is held. -EUSERS: SHMBELL_ANY_RANK found no free rank other than 0.
 * -ENOMEM: the memory cannot be had, or passes a cap. -EACCES: the owner or the device node does
 * not admit the caller, or another job holds a rank. -ENODEV: kernel: without the module or its
 * node. -ENOENT, -EEXIST: see the flags; another user's region is never created. -EADDRINUSE, -EIO:
 * on memfd:, nested user namespaces or one without /proc would make a second region. -E2BIG:
 * @config is from a later version and sets a field that this one lacks.
 */
SHMBELL_API int shmbell_join(const char *address, const struct shmbell_config *config,
			     struct shmbell_group **group);

/*
 * Free the group, on which no other call may be running, and give up the rank unless a team of it
 * goes on. NULL is fine.
 *
 * A rank that its launcher placed waits for the first holder of each rank that it has rung, up to its
 * join's timeout, unless it was interrupted. Without SHMBELL_FEATURE_DURABLE, any rank may wait a few
 * seconds to hand over what was sent.
 */
SHMBELL_API void shmbell_leave(struct shmbell_group *group);

/* The caller's rank, and how many the group has. */
SHMBELL_API int shmbell_rank(const struct shmbell_group *group);
SHMBELL_API int shmbell_ranks(const struct shmbell_group *group);

/*
 * The memory of @rank or SHMBELL_COMMON: page-aligned, zero at first, and not inherited by fork().
 * NULL, with *@bytes 0, if there is none.
 */
SHMBELL_API void *shmbell_memory(struct shmbell_group *group, int rank, size_t *bytes);

/* A plain rank, which means its present holder, or one generation of it as found in a status. */
typedef int64_t shmbell_peer;

/*
 * Ring @bells, a non-empty mask, of a peer or of SHMBELL_ALL_RANKS. Never blocks. What the caller
 * wrote before is visible to the rank that takes the ring.
 */
SHMBELL_API int shmbell_ring(struct shmbell_group *group, shmbell_peer to, uint32_t bells);

/*
 * Wait until one of @bells was rung, and take those that were into *@rung. When none is pending,
 * gives -ECONNRESET once for each rank that died.
 */
SHMBELL_API int shmbell_wait(struct shmbell_group *group, uint32_t bells, uint32_t *rung,
			     int64_t timeout_ns);

/*
 * Send a message of any size. After success it stays receivable whatever the sender does next;
 * after failure nothing is delivered. Waits for a first holder and for queue space. Above 1 KiB it
 * may also wait for the receiver, so with timeout 0 it may never succeed.
 *
 * -ECONNRESET, -EPIPE: the peer ended. A send to a plain rank also gives these when a successor is
 * there already, if the caller had sent to the predecessor and no call has told it of that end.
 */
SHMBELL_API int shmbell_send(struct shmbell_group *group, shmbell_peer to, uint64_t tag,
			     const void *data, size_t bytes, int64_t timeout_ns);

#define SHMBELL_STATUS_DIED (1U << 0) /* the status reports a death and no message */
#define SHMBELL_STATUS_LEFT (1U << 1) /* the status reports a leave and no message */
#define SHMBELL_STATUS_SENT (1U << 2) /* only from shmbell_sendrecv() */
#define SHMBELL_STATUS_RECEIVED (1U << 3)

struct shmbell_status {
	shmbell_peer peer;
	int32_t rank;
	uint32_t flags;
	uint64_t tag, bytes, reserved[2];
};

/*
 * Receive a sender's oldest message that matches. A receive from any rank serves the senders in
 * turn. A failed receive consumes no message.
 *
 * -EMSGSIZE: it is longer than @capacity. -ECONNRESET, -EPIPE: the sender ended and has no matching
 * message left. Those three fill @status. -ENOBUFS: unmatched messages fill the store and stand in
 * the way; receive them first.
 *
 * Every receive that names a rank and is under way when its holder ends reports that end. One that
 * starts after a send has gone to the successor passes over it.
 */
SHMBELL_API int shmbell_recv(struct shmbell_group *group, shmbell_peer from, uint64_t tag,
			     void *data, size_t capacity, struct shmbell_status *status,
			     int64_t timeout_ns);

/*
 * Send and receive at once, so that ranks which all send first cannot deadlock. Gives 0 when both are
 * complete, and otherwise the first failure, which cancels the other half. Either half may have been
 * done by then: status->flags has SHMBELL_STATUS_SENT and SHMBELL_STATUS_RECEIVED for those.
 */
SHMBELL_API int shmbell_sendrecv(struct shmbell_group *group, shmbell_peer to, uint64_t send_tag,
				 const void *out, size_t bytes, shmbell_peer from,
				 uint64_t recv_tag, void *in, size_t capacity,
				 struct shmbell_status *status, int64_t timeout_ns);

#define SHMBELL_READY_MESSAGE (1U << 0) /* a receive from any rank has a message or a death */
#define SHMBELL_READY_FRAME (1U << 1) /* a take from any rank has a frame or an end */
#define SHMBELL_READY_BELL (1U << 2) /* a wait for those bells has a ring or a death */

/*
 * Wait until any of @wanted, a mask of SHMBELL_READY_*, holds, and give those that do. Consumes
 * nothing: follow it with that call. @bells is for SHMBELL_READY_BELL, and 0 without it.
 */
SHMBELL_API int shmbell_poll(struct shmbell_group *group, uint32_t wanted, uint32_t bells,
			     int64_t timeout_ns);

/*
 * Wait until every rank has called it.
 *
 * Collectives run one at a time, and all ranks call the same ones in the same order. One that timed
 * out stays entered: repeat it with the same arguments. Any other but regroup gives -EINVAL, as do
 * ranks whose calls disagree. After that, or once a rank has ended without doing its part or was
 * replaced (-ECONNRESET, -EPIPE), they fail until all ranks have regrouped.
 */
SHMBELL_API int shmbell_barrier(struct shmbell_group *group, int64_t timeout_ns);

/* Gather @bytes from each rank into @all, in rank order. @mine may be the caller's part of @all. */
SHMBELL_API int shmbell_allgather(struct shmbell_group *group, const void *mine, size_t bytes,
				  void *all, int64_t timeout_ns);

/*
 * Wait until every rank is held and has regrouped, and forget the ends before that. Collectives that
 * are requests complete with -ECANCELED. In a team, it fails once a member has ended.
 */
SHMBELL_API int shmbell_regroup(struct shmbell_group *group, int64_t timeout_ns);

/*
 * A descriptor to poll for reading after shmbell_arm(). The group owns it: do not read or close it.
 * A duplicate is the caller's to close. The first call may make it, and so fail with -EMFILE.
 */
SHMBELL_API int shmbell_fd(struct shmbell_group *group);

/*
 * Call before each poll. -EBUSY: something happened since the previous arm, so receive and wait
 * until -EAGAIN, then arm again. After 0 the descriptor is quiet until the next message, ring,
 * join, end, step of a collective, atomic, interrupt, or room for a send that gave -EAGAIN.
 */
SHMBELL_API int shmbell_arm(struct shmbell_group *group);

/* Advance requests, and move unmatched messages to the store. Never blocks. Gives the work done. */
SHMBELL_API int shmbell_progress(struct shmbell_group *group);

/* Make present and later calls whose timeout is not 0 give -ECANCELED. Async-signal-safe. */
SHMBELL_API void shmbell_interrupt(struct shmbell_group *group);

/* Let later calls wait again. Gives 1 if the group was interrupted, and else 0. */
SHMBELL_API int shmbell_clear_interrupt(struct shmbell_group *group);

/* One printable sentence on the calling thread's latest failure, valid until its next call. */
SHMBELL_API const char *shmbell_last_error(void);

#ifdef __cplusplus
}
#endif

#endif /* SHMBELL_SHMBELL_H */
