/* SPDX-License-Identifier: MIT */
/* Getting one publisher's next frame for one subscription. */
#ifndef BUFFER_INLET_H
#define BUFFER_INLET_H

#include "buffer/hold.h"
#include "buffer/parcel.h"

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

/* Whether @ref is that of the frame at @position, and has yet to be taken or dropped. Gives its state. */
static ALWAYS_INLINE bool ref_queued_for_us(const struct loans *loans,
					    const struct subscription *sub, uint32_t position,
					    const struct shm_ref *ref, uint64_t *state)
{
	/* Pairs with ref_set_state(). */
	*state = load_acquire(&ref->state);
	return *state == ref_state(*state, REF_QUEUED, loans->rank, loans->generation) &&
	       load_once(&ref->place) == ((uint64_t)sub->number << 32 | position);
}

/* False if the publisher has moved the head meanwhile. */
static ALWAYS_INLINE bool pass_head(struct loans *loans, struct subscription *sub, int publisher,
				    uint32_t head)
{
	struct inlet *inlet = &sub->inlets[publisher];
	uint32_t expected = head;
	bool passed = compare_exchange(&inlet->shared->head, &expected, head + 1);

	if (sub->counts)
		store_once(&sub->counts->passed, load_once(&sub->counts->passed) + passed);
	/* Left behind for a whole lap, it would count new frames as seen. */
	if (!after(inlet->seen, head))
		inlet->seen = head + 1;
	inlet_tell(loans, inlet, publisher);
	return passed;
}

/* @word is the subscription's. Frames for one that is over were given up, not missed. */
static ALWAYS_INLINE uint64_t inlet_count_missed(struct inlet *inlet, uint32_t word,
						 const struct shm_frame *frame)
{
	uint64_t missed = frame->for_one - inlet->for_one;

	if (unlikely(frame->subscription != inlet->subscription))
		inlet->for_all = 0;
	if (likely(frame->subscription == word))
		missed += frame->for_all - inlet->for_all;
	inlet->subscription = frame->subscription;
	inlet->for_all = frame->for_all + !!(frame->buffer & FRAME_FOR_ALL);
	inlet->for_one = frame->for_one + !(frame->buffer & FRAME_FOR_ALL);
	return missed;
}

/* The end of the generation @ended is to be reported, also if it follows no frame, or has been. */
static inline void inlet_expect_end(struct inlet *inlet, shmbell_peer ended)
{
	if (!inlet->publisher || peer_after(inlet->publisher, ended))
		inlet->publisher = ended;
}

/* Hand @hold to the caller. */
static ALWAYS_INLINE void inlet_deliver(struct loans *loans, struct subscription *sub,
					struct holding *hold, struct shmbell_frame *frame)
{
	hold->subscription = sub;
	hold->job = sub->serves;
	hold_begin_frame(loans, hold);
	frame->data = hold->data;
	frame->id = hold_id(hold);
	frame->status.bytes = hold->bytes;
	frame->flags |= hold->writable ? SHMBELL_FRAME_WRITABLE : 0;
	if (unlikely(hold->attachment) && hold->attachment->count)
		frame->flags |= SHMBELL_FRAME_DESCRIPTORS;
	activity_received(loans->ep->activity, hold->bytes);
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
