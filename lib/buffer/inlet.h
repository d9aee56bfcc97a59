/* SPDX-License-Identifier: MIT */
/* Getting one publisher's next frame for one subscription. */
#ifndef BUFFER_INLET_H
#define BUFFER_INLET_H

#include "buffer/hold.h"

/*
 * The calls that get a frame give -EINPROGRESS if there is none, and -EAGAIN if none could be caught
 * but there may be more. Ends and -EPROTO are about frame->status.peer, and set no error text.
 */

static ALWAYS_INLINE const struct shm_frame *frame_at(const struct loans *loans,
						      const struct inlet *inlet, uint32_t position)
{
	const struct shm_frame *frame = &inlet->shared->frame[position & loans->frame_mask];

	/* Pairs with outlet_push(), and also covers the buffer's contents. */
	return load_acquire(&frame->stamp) == position + 1 ? frame : NULL;
}

static inline bool subscription_takes(const struct subscription *sub)
{
	return subscription_active(sub->word) || !sub->number || sub->number == LOST_JOBS;
}

/* inlet.c. Opening does nothing while the publisher has no such queue. */
int inlet_open(struct loans *loans, struct subscription *sub, int publisher);
int inlet_take(struct loans *loans, struct subscription *sub, int publisher,
	       struct shmbell_frame *frame);
/* Pass the frames at the head that will not be taken. Whether one is left that will. */
bool inlet_skip(struct loans *loans, struct subscription *sub, int publisher);
/* Gives how many frames have come since the previous look. */
uint32_t inlet_look(struct loans *loans, struct subscription *sub, int publisher);
/* The end that is due from @publisher; with @next, only one from before that generation. Else 0. */
int inlet_end(struct loans *loans, struct inlet *inlet, shmbell_peer next, shmbell_peer *peer);
int inlet_report_end(struct loans *loans, struct inlet *inlet, shmbell_peer next,
		     struct shmbell_frame *frame);
/* Hand @hold to the caller. */
void inlet_deliver(struct loans *loans, struct subscription *sub, struct holding *hold,
		   struct shmbell_frame *frame);

/* job.c. With @frame NULL it takes nothing, and gives 0 if it could. */
int job_take(struct loans *loans, struct subscription *sub, int publisher,
	     struct shmbell_frame *frame);

/* subscribe.c */
int subscription_create(struct loans *loans, int number);
uint32_t subscriptions_look(struct loans *loans, int publisher);
/* @rank's holder has changed. */
void subscriptions_changed(struct loans *loans, int rank);
/* The holder word of @rank's latest generation that died as a publisher, or 0. */
uint32_t dead_publisher(const struct loans *loans, int rank);
void subscriptions_destroy(struct loans *loans);

#endif
