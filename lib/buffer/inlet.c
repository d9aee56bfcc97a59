// SPDX-License-Identifier: MIT
/* Taking frames from a queue. */
#include "buffer/inlet.h"

#include "buffer/outlet.h"
#include "buffer/parcel.h"

int inlet_open(struct loans *loans, struct subscription *sub, int publisher)
{
	struct inlet *inlet = &sub->inlets[publisher];
	int rank = loans->rank, ret = 0;

	if (!loans->pools)
		inlet->shared = device_queue(loans->shm, publisher, rank);
	/* Pairs with ledger_open_queue(). */
	else if (load_acquire(&loans->pools[publisher].queues[rank]) >> sub->number & 1)
		ret = ledger_open_queue(loans, publisher, rank, sub->number, &inlet->shared);
	if (inlet->shared)
		inlet->seen = load_once(&inlet->shared->head);
	return ret;
}

/* The publisher may be overwriting the frame; then the head has moved, and the copy is not used. */
static ALWAYS_INLINE struct shm_frame read_frame(const struct shm_frame *frame)
{
	return (struct shm_frame){
		.buffer = load_once(&frame->buffer),
		.from = load_once(&frame->from),
		.to = load_once(&frame->to),
		.subscription = load_once(&frame->subscription),
		.for_all = load_once(&frame->for_all),
		.for_one = load_once(&frame->for_one),
		.ref = load_once(&frame->ref),
		.offset = load_once(&frame->offset),
		.bytes = load_once(&frame->bytes),
		.tag = load_once(&frame->tag),
	};
}

/* A queue's first frame, as it was when it was read. */
struct front {
	struct subscription *sub;
	struct inlet *inlet;
	int publisher;
	uint32_t head;
	struct shm_frame frame;
};

/* Whether the frame is for our predecessor, or for a subscription that is over. */
static ALWAYS_INLINE bool unwanted(const struct loans *loans, const struct front *front)
{
	return front->frame.to != loans->generation ||
	       ((front->frame.buffer & FRAME_FOR_ALL) &&
		front->frame.subscription != front->sub->word);
}

/* The frame's reference and its state, if that is still queued for us. Else -EAGAIN, or why not. */
static ALWAYS_INLINE int find_ref(struct loans *loans, const struct front *front,
				  struct shm_ref **ref, uint64_t *state)
{
	int ret = ledger_line(loans, front->publisher, front->frame.ref, ref);

	if (unlikely(ret))
		return ret;
	prefetch_for_write(*ref);
	if (unlikely(!ref_queued_for_us(loans, front->sub, front->head, *ref, state)))
		return -EAGAIN;
	/* Pairs with outlet_drop(): while the head stands, the frame that we have read is whole. */
	acquire_fence();
	return load_once(&front->inlet->shared->head) == front->head ? 0 : -EAGAIN;
}

static ALWAYS_INLINE uint64_t link_of(const struct front *front, uint64_t state)
{
	return ref_link((uint32_t)(state >> 32), front->publisher, front->frame.ref);
}

/* False if the head has moved meanwhile, so that what we read may not have been a frame at all. */
static bool skip(struct loans *loans, const struct front *front)
{
	struct shm_ref *ref;
	uint64_t state;

	if (loans->pools && !find_ref(loans, front, &ref, &state) && ref_end(loans, ref, state) &&
	    (front->frame.buffer & FRAME_DESCRIPTORS) &&
	    (loans->ep->features & SHMBELL_FEATURE_DESCRIPTORS))
		shm_parcel_discard(loans->shm, front->publisher, parcel_key(link_of(front, state)));
	return pass_head(loans, front->sub, front->publisher, front->head);
}

/* After this, claiming the frame's parcel cannot fail. It was posted before the frame was queued. */
static NOINLINE int prepare_parcel(struct loans *loans, uint64_t link,
				   struct attachment **attachment)
{
	int ret = parcel_find(loans, link);

	return ret == -ENOENT ? -EPROTO : ret ?: attachment_create(attachment);
}

static ALWAYS_INLINE int claim_ref(struct loans *loans, const struct front *front,
				   struct holding **result)
{
	const struct shm_frame *frame = &front->frame;
	struct attachment *attachment = NULL;
	struct shm_ref *ref = NULL;
	struct view *view;
	struct holding *hold;
	uint64_t state;
	int ret = view_of_frame(loans, front->publisher, frame->offset, frame->bytes, frame->buffer,
				&view);

	if (unlikely(ret))
		return ret;
	__builtin_prefetch(view->memory + (frame->offset - view->offset));
	ret = find_ref(loans, front, &ref, &state);
	if (unlikely(frame->buffer & FRAME_DESCRIPTORS) && !ret)
		ret = prepare_parcel(loans, link_of(front, state), &attachment);
	if (unlikely(ret && ret != -EAGAIN))
		return ret;
	/* Decides between this and the publisher's drop. */
	if (unlikely(ret ||
		     !compare_exchange(&ref->state, &state, state_held_by_us(loans, state)))) {
		attachment_put(attachment);
		pass_head(loans, front->sub, front->publisher, front->head);
		return -EAGAIN;
	}
	pass_head(loans, front->sub, front->publisher, front->head);
	*result = hold = hold_add(loans, view, frame->offset, frame->bytes);
	hold->writable = frame->buffer & FRAME_WRITABLE;
	hold->shared = ref;
	hold->link = link_of(front, state);
	hold->root = load_once(&ref->root);
	if (unlikely(attachment)) {
		attachment_claim(loans, attachment, hold->link);
		hold->attachment = attachment;
	}
	return 0;
}

static int claim_on_device(struct loans *loans, const struct front *front, struct holding **result)
{
	struct rankset *held = &loans->partners[front->publisher].held;
	uint64_t span = loans->shm->layout.arena_stride;
	const struct shm_frame *frame = &front->frame;
	int number = (int)(frame->buffer % LOAN_BUFFERS);

	if (frame->offset >= span || frame->bytes > span - frame->offset ||
	    rankset_has(held, number))
		return -EPROTO;
	rankset_add(held, number);
	/* Ordered before the head moves by that exchange. */
	store_once(&front->inlet->shared->held[number / 64], held->word[number / 64]);
	if (!pass_head(loans, front->sub, front->publisher, front->head)) {
		device_unhold(loans, front->publisher, number);
		return -EAGAIN;
	}
	*result = hold_add(loans, list_first(&loans->views, struct view, node),
			   (uint64_t)front->publisher * span + frame->offset, frame->bytes);
	(*result)->writable = !(frame->buffer & FRAME_FOR_ALL);
	(*result)->publisher = front->publisher;
	(*result)->number = (uint16_t)number;
	return 0;
}

int inlet_end(struct loans *loans, struct inlet *inlet, shmbell_peer next, shmbell_peer *peer)
{
	const shmbell_peer due[] = { inlet->publisher, inlet->untold };

	for (size_t i = 0; i < ARRAY_SIZE(due); i++) {
		*peer = due[i];
		if (*peer && (!next || peer_after(next, *peer)) &&
		    is_end(endpoint_resolve(loans->ep, peer)))
			return endpoint_resolve(loans->ep, peer);
	}
	return 0;
}

int inlet_report_end(struct loans *loans, struct inlet *inlet, shmbell_peer next,
		     struct shmbell_frame *frame)
{
	shmbell_peer peer;
	int ret = inlet_end(loans, inlet, next, &peer);

	if (!ret)
		return 0;
	frame->status.peer = peer;
	if (inlet->publisher == peer)
		inlet->publisher = 0;
	if (inlet->untold == peer)
		inlet->untold = 0;
	return ret;
}

static ALWAYS_INLINE int take_front(struct loans *loans, const struct front *front,
				    struct shmbell_frame *frame)
{
	shmbell_peer publisher = peer_at(loans, front->publisher, front->frame.from);
	struct inlet *inlet = front->inlet;
	struct holding *hold = NULL;
	int ret = 0;

	if (unlikely(unwanted(loans, front))) {
		skip(loans, front);
		return -EAGAIN;
	}
	if (unlikely(publisher != inlet->publisher)) {
		shm_refresh(loans->shm);
		publisher = peer_at(loans, front->publisher, front->frame.from);
		ret = inlet_report_end(loans, inlet, publisher, frame);
	}
	ret = ret ?: holds_prepare(loans);
	if (unlikely(ret))
		return ret;
	ret = likely(loans->pools) ? claim_ref(loans, front, &hold) :
				     claim_on_device(loans, front, &hold);
	if (unlikely(ret == -EPROTO && !skip(loans, front)))
		return -EAGAIN;
	frame->status.peer = ret ? peer_rank(publisher) : publisher;
	if (unlikely(ret))
		return ret;
	frame->status.tag = front->frame.tag;
	frame->missed = inlet_count_missed(inlet, front->sub->word, &front->frame);
	inlet->publisher = publisher;
	inlet_deliver(loans, front->sub, hold, frame);
	return 0;
}

static ALWAYS_INLINE int read_front(const struct loans *loans, struct front *front)
{
	const struct shm_frame *shared;

	front->head = load_acquire(&front->inlet->shared->head);
	shared = frame_at(loans, front->inlet, front->head);
	if (shared) {
		front->frame = read_frame(shared);
		return 0;
	}
	/* The slot may have been dropped and filled anew. */
	return load_once(&front->inlet->shared->head) == front->head ? -EINPROGRESS : -EAGAIN;
}

int inlet_take(struct loans *loans, struct subscription *sub, int publisher,
	       struct shmbell_frame *frame)
{
	struct front front;
	int ret = -EAGAIN;

	front.sub = sub;
	front.inlet = &sub->inlets[publisher];
	front.publisher = publisher;
	for (uint32_t tries = 2 * loans->frame_mask + 2; tries && ret == -EAGAIN; tries--)
		ret = read_front(loans, &front) ?: take_front(loans, &front, frame);
	return ret;
}

/* Whether somebody has ended the frame's reference, and left it in the queue. */
static bool withdrawn(struct loans *loans, const struct front *front)
{
	struct shm_ref *ref;
	uint64_t state;

	return loans->pools && find_ref(loans, front, &ref, &state) == -EAGAIN;
}

bool inlet_skip(struct loans *loans, struct subscription *sub, int publisher)
{
	struct front front = { .sub = sub,
			       .inlet = &sub->inlets[publisher],
			       .publisher = publisher };

	for (uint32_t tries = 2 * loans->frame_mask + 2; tries && front.inlet->shared; tries--) {
		int ret = read_front(loans, &front);

		if (ret == -EINPROGRESS)
			break;
		if (!ret && !unwanted(loans, &front) && !withdrawn(loans, &front))
			return true;
		if (!ret)
			skip(loans, &front);
	}
	return false;
}

uint32_t inlet_look(struct loans *loans, struct subscription *sub, int publisher)
{
	struct inlet *inlet = &sub->inlets[publisher];
	uint32_t head = load_once(&inlet->shared->head), fresh = 0;

	if (inlet->seen - head > loans->frame_mask + 1)
		inlet->seen = head;
	for (; inlet->seen - head <= loans->frame_mask && frame_at(loans, inlet, inlet->seen);
	     inlet->seen++)
		fresh++;
	return fresh;
}
