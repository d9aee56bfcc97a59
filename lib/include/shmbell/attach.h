/* SPDX-License-Identifier: MIT */
/*
 * A group attached to a loop: bells, messages and ends call back, and requests advance, while the
 * caller makes no call. All other calls on the group go on working, in callbacks too, but for
 * shmbell_arm(), which is then the loop's. As with the loop's other callbacks, no exception or
 * longjmp() may leave one.
 *
 * For a SHMBELL_ONE_THREAD group a pass of the loop counts as a call. While the loop has a thread,
 * only attach, detach and leave may then be called outside its callbacks.
 */
#ifndef SHMBELL_ATTACH_H
#define SHMBELL_ATTACH_H

#include <shmbell/loop.h>
#include <shmbell/request.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Any callback may be NULL. Grows only at the end. */
struct shmbell_callbacks {
	uint32_t size; /* sizeof(struct shmbell_callbacks) */
	uint32_t bells; /* those for on_bells. Do not wait for them too */
	uint64_t tag, mask; /* the messages for on_message, as in a receive; mask 0 means all */
	void *context;

	void (*on_bells)(void *context, uint32_t rung);

	/*
	 * *@message is a claim on a message that no posted receive took. Receive it, or keep the
	 * handle for later and set *@message to NULL. While *@message is not NULL the message stays
	 * first in line, and is offered again when something next happens in the group.
	 */
	void (*on_message)(void *context, struct shmbell_message **message,
			   const struct shmbell_status *status);

	/*
	 * Once for each generation that has died or left since the join, as status->flags says: after
	 * its bells and messages, and before its successor's messages. Receives and waits still get
	 * their own reports. When a device is lost, all other ranks count as having died.
	 */
	void (*on_end)(void *context, const struct shmbell_status *status);

	/*
	 * After whatever makes an armed descriptor readable, after a request starts or completes, and
	 * sometimes for nothing: the time to test requests, take frames and repeat a collective.
	 */
	void (*on_activity)(void *context);

	void *reserved;
};

/*
 * Copies @callbacks; NULL means none. They may run before this returns, and also tell of what is
 * pending already. -EBUSY: the group is attached. -E2BIG: @callbacks is from a later version and
 * sets a field that this one lacks.
 */
SHMBELL_API int shmbell_loop_attach(struct shmbell_loop *loop, struct shmbell_group *group,
				    const struct shmbell_callbacks *callbacks);

/*
 * Bells and messages that no callback has taken go back to shmbell_wait() and to receives. Waits
 * for a running callback of the group, unless called from it. shmbell_leave() and
 * shmbell_loop_destroy() do the same. -ENOENT: the group is not attached.
 */
SHMBELL_API int shmbell_loop_detach(struct shmbell_group *group);

#ifdef __cplusplus
}
#endif

#endif /* SHMBELL_ATTACH_H */
