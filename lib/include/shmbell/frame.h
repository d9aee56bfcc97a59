/* SPDX-License-Identifier: MIT */
/*
 * Topics and work queues, on top of <shmbell/loan.h>. All need SHMBELL_FEATURE_POOLS.
 *
 * A topic is the tags that equal @tag in the bits of @mask. A rank's subscriptions have numbers.
 * Number 0 is that of shmbell_subscribe() and shmbell_take(), and gets the frames for this rank alone.
 */
#ifndef SHMBELL_FRAME_H
#define SHMBELL_FRAME_H

#include <shmbell/loan.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHMBELL_MAX_SUBSCRIPTIONS 64 /* of one rank, with number 0 */
#define SHMBELL_MAX_JOBS 1024 /* of one rank's, that no worker has taken */

/*
 * As shmbell_subscribe(), for one topic and with a queue of its own. Gives the subscription's number.
 * -ENOSPC: the rank has too many.
 */
SHMBELL_API int shmbell_subscribe_topic(struct shmbell_group *group, uint64_t tag, uint64_t mask,
					uint32_t depth, uint32_t flags);

/* Be a worker for a topic's jobs, also for those that wait already. Gives a number likewise. */
SHMBELL_API int shmbell_serve_topic(struct shmbell_group *group, uint64_t tag, uint64_t mask);

/* End a subscription that one of those two gave. Frames that were taken stay. -EINVAL: there is none. */
SHMBELL_API int shmbell_leave_topic(struct shmbell_group *group, int subscription);

/*
 * Keep the last @count frames of a topic that this rank publishes to all from now on, at most 256, or
 * with 0 no longer. A subscription that begins later gets them first, as far as its depth allows. With
 * SHMBELL_ONE_THREAD that happens in this rank's next publish or wait. A borrow that would wait takes
 * them back. A frame counts for the first topic that has its tag.
 */
SHMBELL_API int shmbell_retain(struct shmbell_group *group, uint64_t tag, uint64_t mask,
			       uint32_t count);

/* What becomes of a job whose worker ends without releasing it or publishing it onward. */
#define SHMBELL_RETRY 1 /* another worker gets it. So that it is unchanged, none may write it */
#define SHMBELL_REPORT 2 /* it comes back to its publisher, in SHMBELL_LOST_JOBS */

/*
 * Publish @buffer, as shmbell_publish() would, as a job: a frame for exactly one worker of its tag.
 * It goes to whichever takes first, the oldest job first, and stays until one does, even after the
 * caller has ended. Waits while SHMBELL_MAX_JOBS of the caller's stay so.
 */
SHMBELL_API int shmbell_dispatch(struct shmbell_group *group, uint64_t tag, void *buffer,
				 size_t bytes, int policy, int64_t timeout_ns);

#define SHMBELL_ANY_SUBSCRIPTION (-1) /* all of this rank's in turn, and the next */
#define SHMBELL_LOST_JOBS (-2) /* its own with SHMBELL_REPORT; status.peer is the worker */

#define SHMBELL_FRAME_WRITABLE (1U << 0) /* nobody else has it */
#define SHMBELL_FRAME_RETRIED (1U << 1) /* an earlier worker ended with this job */
#define SHMBELL_FRAME_DESCRIPTORS (1U << 2) /* see shmbell_frame_fds() */
#define SHMBELL_FRAME_DESCRIPTORS_LOST (1U << 3) /* a job's ended with its publisher */

struct shmbell_frame {
	void *data; /* read-only without SHMBELL_FRAME_WRITABLE */
	struct shmbell_status status;
	uint64_t missed;
	uint64_t id; /* names this take of it */
	int32_t subscription;
	uint32_t flags; /* SHMBELL_FRAME_* */
	uint64_t reserved[3];
};

/*
 * As shmbell_take(), from one subscription. Each of them reports a publisher's end for itself, and
 * then fills @frame's status and subscription. -EINVAL: there is no such subscription, or it was
 * ended meanwhile. -ENOMEM: the frame cannot be mapped, and stays in its queue. -EMFILE: there
 * is no room for its descriptors, and it stays likewise.
 */
SHMBELL_API int shmbell_take_frame(struct shmbell_group *group, int subscription, int from,
				   struct shmbell_frame *frame, int64_t timeout_ns);

/* As shmbell_release(). -EINVAL: it was released or published before, whatever has its address now. */
SHMBELL_API int shmbell_release_frame(struct shmbell_group *group,
				      const struct shmbell_frame *frame);

#ifdef __cplusplus
}
#endif

#endif /* SHMBELL_FRAME_H */
