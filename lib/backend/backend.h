/* SPDX-License-Identifier: MIT */
/* What every group has, and the operations through which a backend carries one. */
#ifndef BACKEND_BACKEND_H
#define BACKEND_BACKEND_H

#include <pthread.h>

#include <shmbell/info.h>

#include "backend/activity.h"
#include "backend/collective.h"
#include "backend/hold.h"
#include "backend/match.h"
#include "base/fork.h"
#include "base/text.h"

/* A backend embeds this in its own struct. */
struct shmbell_group {
	const struct backend_ops *ops;
	struct fork_mark mark;
	struct activity *activity; /* where observers see it; may be read until the leave begins */
	uint64_t features;
	/* Under the lock: 0, or the worded error that all calls give from now on. Mostly NULL. */
	int (*lost)(struct shmbell_group *group);
	uint32_t interrupts; /* not under the lock: a signal handler counts it up */
	struct attachment *attachment; /* to a loop; not under the lock either */
	int rank, ranks, lenders;
	bool locking;
	int64_t leave_timeout_ns; /* how long a leave waits for the first holders of @rung */

	/* Guards the rest, and the backend's state. Not used with SHMBELL_ONE_THREAD. */
	pthread_mutex_t lock;
	uint32_t contenders; /* threads that want the lock; changed without it */
	uint32_t sleepers; /* threads asleep in the backend */
	uint32_t told; /* match.events when they were last woken */
	struct list requests; /* those that the caller has yet to collect */
	struct list waits; /* struct activity_wait */
	struct match match;
	struct rankset rung; /* ranks that the caller has rung, or bound an eventfd to ring */
	struct {
		uint32_t word; /* the holder that @text describes */
		struct text text;
	} labels[MAX_RANKS];
	char address[4 * SHMBELL_ADDRESS_BYTES]; /* printable */
};

/* A frame that was taken. After a failure only @peer is set. */
struct frame {
	const void *data;
	shmbell_peer peer;
	uint64_t tag, bytes, missed;
};

/*
 * The public calls check their arguments and the feature, and hold the lock. An operation that waits
 * drops it meanwhile. Operations word their failures, unless it says otherwise here.
 */
struct backend_ops {
	/* These four run without the lock. Wake is async-signal-safe. */
	void (*leave)(struct shmbell_group *group);
	void *(*memory)(struct shmbell_group *group, int rank, size_t *bytes);
	int (*fd)(struct shmbell_group *group);
	void (*wake)(struct shmbell_group *group, bool pollers_too);

	/* Bring match.ends up to date. */
	void (*refresh)(struct shmbell_group *group);
	int (*pid)(struct shmbell_group *group, shmbell_peer peer);
	int (*progress)(struct shmbell_group *group);
	int (*arm)(struct shmbell_group *group);

	int (*ring)(struct shmbell_group *group, shmbell_peer to, uint32_t bells);
	int (*wait)(struct shmbell_group *group, uint32_t bells, uint32_t *rung,
		    int64_t timeout_ns);
	/* Gives what hold_check() gave, or why the wait ended, unworded. May be NULL. */
	int (*hold)(struct shmbell_group *group, struct hold *hold, int64_t timeout_ns);
	int (*eventfd_out)(struct shmbell_group *group, int fd, uint32_t bells);
	int (*eventfd_in)(struct shmbell_group *group, int fd, shmbell_peer to, uint32_t bells);

	/* Short paths. If they give false, they did nothing, and the call becomes a request. */
	bool (*send_now)(struct shmbell_group *group, shmbell_peer to, uint64_t tag,
			 const void *data, size_t bytes);
	bool (*recv_now)(struct shmbell_group *group, shmbell_peer from, uint64_t tag, void *data,
			 size_t capacity, struct shmbell_status *status, bool may_spin);

	/* Finish gives 0 once the request is complete, else why the wait ended, unworded. */
	void (*start)(struct shmbell_group *group, struct shmbell_request *request);
	int (*finish)(struct shmbell_group *group, struct shmbell_request *request,
		      int64_t timeout_ns);
	void (*cancel)(struct shmbell_group *group, struct shmbell_request *request);

	int (*collective)(struct shmbell_group *group, const struct collective *call,
			  int64_t timeout_ns);

	int (*borrow)(struct shmbell_group *group, size_t bytes, void **buffer, int64_t timeout_ns);
	int (*publish)(struct shmbell_group *group, shmbell_peer to, uint64_t tag, void *buffer,
		       size_t bytes, int64_t timeout_ns);
	/* A @depth of 0 unsubscribes. */
	int (*subscribe)(struct shmbell_group *group, uint32_t flags, uint32_t depth);
	int (*take)(struct shmbell_group *group, int from, struct frame *frame, int64_t timeout_ns);
	int (*release)(struct shmbell_group *group, const void *buffer);

	/* The range lies in the rank's memory. NULL where all memory is mapped: a copy does it. */
	int (*put)(struct shmbell_group *group, shmbell_peer to, uint64_t offset, const void *data,
		   size_t bytes, int64_t timeout_ns);
	int (*get)(struct shmbell_group *group, shmbell_peer from, uint64_t offset, void *data,
		   size_t bytes, int64_t timeout_ns);
	/* NULL where the transport gains nothing by it. */
	int (*register_memory)(struct shmbell_group *group, void *data, size_t bytes);
	int (*unregister_memory)(struct shmbell_group *group, void *data);
	/* Gives a descriptor. */
	int (*export_dmabuf)(struct shmbell_group *group, const void *data, size_t bytes,
			     uint32_t flags);
};

/*
 * @config is complete and checked. @address is for messages, and @name is what follows its ':'.
 * @job is the joiner's job key, as base/job.h describes.
 */
typedef int backend_join_fn(const char *address, const char *name,
			    const struct shmbell_config *config, uint64_t job,
			    struct shmbell_group **group);

/* The memory at @group must be zero. */
int group_init(struct shmbell_group *group, const char *address,
	       const struct shmbell_config *config);
void group_destroy(struct shmbell_group *group);

/* Start afresh in @activity, as the generation whose holder word is @holder. */
void group_set_activity(struct shmbell_group *group, struct activity *activity, uint32_t holder);

void group_lock_contended(struct shmbell_group *group);

static inline void group_lock(struct shmbell_group *group)
{
	if (group->locking && unlikely(pthread_mutex_trylock(&group->lock)))
		group_lock_contended(group);
}

/* Wake the threads that sleep, if anything has happened that they may be waiting for. */
static inline void group_tell(struct shmbell_group *group)
{
	if (unlikely(group->sleepers) && group->told != group->match.events) {
		group->told = group->match.events;
		group->ops->wake(group, false);
	}
}

static inline void group_unlock(struct shmbell_group *group)
{
	if (group->locking) {
		group_tell(group);
		pthread_mutex_unlock(&group->lock);
	}
}

/* Let a thread that wants the lock have it. */
void group_breathe(struct shmbell_group *group);

/* These two go around a sleep, for which the first drops the lock. */
static inline void group_lie_down(struct shmbell_group *group)
{
	group->told = group->match.events;
	group->sleepers++;
	activity_add(&group->activity->sleeps, 1);
	group_unlock(group);
}

static inline void group_get_up(struct shmbell_group *group)
{
	group_lock(group);
	group->sleepers--;
}

/*
 * A blocked receive from any rank must not wait for one sender while another has a message. Whether
 * @request, which may be NULL, has turned to another. *@tries counts up to one for each rank.
 */
static inline bool group_unstall(struct shmbell_group *group, struct shmbell_request *request,
				 int *tries)
{
	return request && request->kind == REQUEST_RECV && request->blocking &&
	       ++*tries <= group->ranks && match_unstall(&group->match, request);
}

/* "rank 3 (pid 4711)". The label, of the latest generation, is kept and so is cheap. */
struct text group_peer_text(struct shmbell_group *group, shmbell_peer peer);
const char *group_label(struct shmbell_group *group, int rank);

/* Take @holder as @rank's present state: as ends_update(), and count, log and announce it. */
void group_update_holder(struct shmbell_group *group, int rank, const struct holder *holder);

/* Word -ECONNRESET, -EPIPE, -EPROTO or -EINVAL about @peer, and give it to the caller. Needs the lock. */
int group_peer_failed(struct shmbell_group *group, const char *call, int error, shmbell_peer peer);

/* Word -EAGAIN, -ETIMEDOUT or -ECANCELED from waiting for @whom, and give it. */
int group_wait_failed(const struct shmbell_group *group, const char *call, int error,
		      int64_t timeout_ns, const char *whom);

/* Word -EBUSY from an arm, and give it. */
int group_arm_refused(const struct shmbell_group *group);

/*
 * Conclude a wait for @bells that gave @result: move them from *@pending to *@rung, or consume the
 * report of a death, or word why it ended.
 */
int group_take_bells(struct shmbell_group *group, int result, uint32_t *pending, uint32_t bells,
		     uint32_t *rung, int64_t timeout_ns);

#endif
