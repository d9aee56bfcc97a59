/* SPDX-License-Identifier: MIT */
/* A publisher's queues, and what else it does with a buffer. */
#ifndef BUFFER_OUTLET_H
#define BUFFER_OUTLET_H

#include "buffer/account.h"

static inline struct shm_frames *device_queue(const struct shm *shm, int lender, int taker)
{
	uint64_t index = (uint64_t)lender * shm->layout.ranks + (uint64_t)taker;

	return shm_at(shm, shm->layout.frames + index * shm->layout.frames_stride);
}

/* Where our buffer @number is, for a successor on a device. */
static inline struct shm_buffer *device_place(const struct shm *shm, int number)
{
	struct shm_buffer *places = shm_at(shm, shm->layout.buffers);

	return &places[shm->region->rank * LOAN_BUFFERS + number];
}

static ALWAYS_INLINE struct outlet *outlet_of(const struct loans *loans, int rank, int number)
{
	return loans->partners[rank].outlets ? loans->partners[rank].outlets[number] : NULL;
}

static ALWAYS_INLINE bool outlet_full(const struct loans *loans, const struct outlet *outlet)
{
	return outlet->tail - outlet->head >= subscription_depth(loans, outlet->subscription);
}

static inline bool outlet_drops(const struct outlet *outlet)
{
	return (outlet->subscription & SUBSCRIPTION_DROPS) && !outlet->broken;
}

static inline bool outlet_has(const struct outlet *outlet, uint32_t position)
{
	return position - outlet->head < outlet->tail - outlet->head;
}

/* outlet.c. The first two set the error text. Opening goes on from where a predecessor stopped. */
int outlet_get(struct loans *loans, int rank, int number, struct outlet **outlet);
int outlet_open(struct loans *loans, struct outlet *outlet);
void outlet_read_head(struct outlet *outlet);
/* Take back the frame at the head, unless its rank takes it first. */
void outlet_drop(struct loans *loans, struct outlet *outlet);
/* Drop frames where that is allowed. Whether there is room now. */
bool outlet_make_room(struct loans *loans, struct outlet *outlet);
void outlet_withdraw_stale(struct loans *loans, struct outlet *outlet);
/* Needs room, and a free reference. */
void outlet_push(struct loans *loans, struct outlet *outlet, const struct source *source);
/* The same with a reference that we have made for it, and hold. */
void outlet_push_held(struct loans *loans, struct outlet *outlet, const struct source *source,
		      struct ref *ref);
/* Have its rank tell us of its next take. Whether that is new, and so needs a new look. */
bool outlet_ask(struct loans *loans, struct outlet *outlet);
/* Whether @rank has done what it was asked to tell of. */
bool outlets_answered(struct loans *loans, int rank);
/* @rank's holder has changed. */
void outlets_reset(struct loans *loans, int rank);
void outlets_destroy(struct loans *loans, int rank);

/* subscribers.c. The first sets the error text. The second reads the choice anew. */
int subscribers_read(struct loans *loans);
bool subscriber_drops(const struct loans *loans, int rank, int number);
/* Whether @rank is a worker for @tag just now. */
bool rank_serves(const struct loans *loans, int rank, uint64_t tag);
/* Count one more or one less reason to hear of each new subscription at once. */
void subscribers_watch(struct loans *loans, bool watches);

static ALWAYS_INLINE bool subscribers_current(const struct loans *loans)
{
	/* Pairs with announce(). */
	return !loans->stale && load_ordered(&loans->common->changes) == loans->changes_seen;
}

static ALWAYS_INLINE int subscribers_update(struct loans *loans)
{
	return likely(subscribers_current(loans)) ? 0 : subscribers_read(loans);
}

/* retain.c. Preparing sets the error text, and must come before keeping, which needs a free reference. */
int retain_prepare(struct loans *loans, uint64_t tag);
void retain_keep(struct loans *loans, const struct source *source);
/* Give a subscription that has just begun the frames of its topic. */
void retain_replay(struct loans *loans, struct outlet *outlet);
void retain_let_go(struct loans *loans, const struct ref *child);
void retain_end(struct loans *loans);

/* job.c. Adding needs a free reference. */
bool jobs_have_room(struct loans *loans);
void job_add(struct loans *loans, const struct source *source, int policy);
void job_unlink(struct loans *loans, struct ref *job);
/* Whether a worker may take it. */
bool job_waits(const struct loans *loans, const struct shm_ref *job);

/* Say that children were added to a buffer that others may be reading the tree of. */
static inline void source_close(struct loans *loans, const struct source *source)
{
	uint64_t root = source->parent->root;
	struct shm_ref *line;

	/* Pairs with ref_read(). The reference that the caller has keeps the line in use. */
	if (!ledger_line(loans, link_rank(root), link_index(root), &line))
		fetch_add(&line->moves, 1);
}

static inline struct shm_subscription *counts_of(const struct loans *loans,
						 const struct outlet *outlet)
{
	return &loans->pools[outlet->rank].subscription[outlet->number];
}

/* Put @ref, which is in hand, in the queue. */
static ALWAYS_INLINE void outlet_queue(struct loans *loans, struct outlet *outlet,
				       const struct source *source, struct ref *ref, bool parcel)
{
	uint32_t slot = outlet->tail & loans->frame_mask, to = word_generation(outlet->holder);
	struct shm_frame *frame = &outlet->shared->frame[slot];
	bool for_all = source->flags & FRAME_FOR_ALL;

	if (likely(ref->shared)) {
		store_once(&ref->shared->place, (uint64_t)outlet->number << 32 | outlet->tail);
		ref_set_state(ref, ref_state(ref->link, REF_QUEUED, outlet->rank, to));
	}
	store_once(&frame->buffer, source->flags);
	store_once(&frame->from, loans->generation);
	store_once(&frame->to, to);
	store_once(&frame->subscription, outlet->subscription);
	store_once(&frame->for_all, outlet->for_all);
	store_once(&frame->for_one, outlet->for_one);
	store_once(&frame->ref, ref->shared ? link_index(ref->link) : 0);
	store_once(&frame->offset, source->offset);
	store_once(&frame->bytes, source->bytes);
	store_once(&frame->tag, source->tag);
	/* Pairs with frame_at(). */
	store_release(&frame->stamp, outlet->tail + 1);
	ref_put_down(loans);
	shm_notify(loans->shm, &loans->shm->links[outlet->rank]);
	activity_sent(loans->ep->activity, source->bytes);

	ref->outlet = outlet;
	ref->position = outlet->tail++;
	ref->holder = outlet->holder;
	outlet->sent[slot] =
		(struct sent_frame){ ref->link, outlet->subscription, for_all, parcel };
	outlet->for_all += for_all;
	outlet->for_one += !for_all;
	if (likely(loans->pools))
		fetch_add(&counts_of(loans, outlet)->queued, 1);
}

#endif
