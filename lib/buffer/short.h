/* SPDX-License-Identifier: MIT */
/*
 * The short paths of a steady flow in RAM: frames of one size, to one subscription. A buffer that has
 * come back is borrowed again as it stands, with its place and both its references. Each of these
 * gives false, having done nothing that a caller could see, if the call is any less plain.
 */
#ifndef BUFFER_SHORT_H
#define BUFFER_SHORT_H

#include "buffer/inlet.h"
#include "buffer/outlet.h"
#include "buffer/ship/ship.h"
#include "progress/progress.h"

#define BATCH_BUFFERS 32 /* see borrow.c */
#define SMALL_TURNS 8 /* small buffers that take turns, so that the next is long since released */

/* A publisher that never waits has to look at the timer now and then. */
static ALWAYS_INLINE void count_borrow(struct loans *loans)
{
	if (unlikely(!(++loans->borrows % 64)))
		timer_check(loans->ep->progress);
}

static ALWAYS_INLINE uint32_t next_shift(const struct loans *loans, uint32_t shifts)
{
	return loans->shift + 1 < shifts ? loans->shift + 1 : 0;
}

/* The offset of a large buffer whose extent begins at @start. */
static ALWAYS_INLINE uint64_t shifted(struct loans *loans, uint32_t shifts, uint64_t start)
{
	uint64_t offset;

	do {
		loans->shift = next_shift(loans, shifts);
		offset = start + (uint64_t)loans->shift * LOAN_PAGE;
	} while (offset == loans->last_offset);
	return offset;
}

/* The buffer's only reference, if that is a frame which has ended. */
static ALWAYS_INLINE struct ref *spent_frame(const struct ref *buffer)
{
	struct ref *child = buffer->children;

	/* As in child_in_use(). */
	if (unlikely(!child || child->next || child->kind != REF_FRAME || !child->shared ||
		     (load_ordered(&child->shared->state) & REF_STATUS) != REF_ENDED))
		return NULL;
	return child;
}

/* With more buffers out than the flow needs, a reclaim has to choose the warm ones. */
static ALWAYS_INLINE bool has_its_turn(const struct loans *loans, const struct ref *buffer)
{
	if (buffer->shifts > 1)
		return loans->out_buffers <= 2;
	return loans->out_buffers >= (buffer->bytes < LOAN_PAGE ? SMALL_TURNS : 2) &&
	       loans->out_buffers <= BATCH_BUFFERS && buffer->offset != loans->last_offset;
}

static ALWAYS_INLINE bool borrow_now(struct loans *loans, size_t bytes, void **data)
{
	struct ref *buffer = list_first(&loans->out, struct ref, node), *child;
	struct holding *hold;
	struct view *view;

	if (unlikely(!buffer || buffer->bytes != bytes || !buffer->extent ||
		     buffer->trims != loans->trims || !has_its_turn(loans, buffer) ||
		     !loans->free_holds || loans->rover == &buffer->node ||
		     loans->out_bytes > loans->limit))
		return false;
	child = spent_frame(buffer);
	/* As in in_use(). Without relays, nobody else walks the tree. */
	if (unlikely(!child || load_once(&buffer->shared->relays)))
		return false;
	/* Its frame will most likely go where the last one went. */
	if (child->outlet)
		prefetch_for_write(
			&child->outlet->shared->frame[child->outlet->tail & loans->frame_mask]);
	list_del(&buffer->node);
	view = buffer->extent->bank->view;
	if (buffer->shifts > 1)
		buffer->offset =
			shifted(loans, buffer->shifts, view->offset + buffer->extent->start);
	loans->last_offset = buffer->offset;
	store_once(&buffer->shared->offset, buffer->offset);
	ref_set_state(buffer, state_held_by_us(loans, buffer->link));
	/* A link that does not match would keep the buffer for good, if we were killed just here. */
	store_once(&buffer->shared->child, 0);
	ref_renew_link(child);
	ref_set_state(child, ref_state(child->link, REF_ENDED, 0, 0));
	store_release(&buffer->shared->child, child->link);

	hold = hold_add(loans, view, buffer->offset, bytes);
	hold->buffer = buffer;
	hold->writable = true;
	hold->renewed = child->link;
	*data = hold->data;
	return true;
}

static ALWAYS_INLINE struct outlet *only_outlet(struct loans *loans, shmbell_peer to, uint64_t tag)
{
	struct outlet *outlet = loans->only;
	const struct remote *remote;

	if (unlikely(!shm_current(loans->shm) || !subscribers_current(loans)))
		return NULL;
	if (to == SHMBELL_ALL_RANKS)
		return outlet && !outlet->serves && topic_has(outlet->tag, outlet->mask, tag) &&
				       list_empty(&loans->topics) ?
			       outlet :
			       NULL;
	remote = &loans->ep->peers[peer_rank(to)];
	if (unlikely(!match_addressed(&loans->ep->msg->match, to) || remote->local < 0))
		return NULL;
	outlet = outlet_of(loans, remote->local, 0);
	/* They differ if the rank's holder is now on another machine. */
	return outlet && outlet->holder == remote->holder.word ? outlet : NULL;
}

/* Have the lines ready that the next borrow and its caller will write. */
static ALWAYS_INLINE void prefetch_next(struct loans *loans, const struct ref *buffer)
{
	const struct ref *next = list_first(&loans->out, struct ref, node);
	uint64_t shift = 0;

	if (buffer->shifts > 1) {
		loans->latest = buffer->children->shared;
		shift = (uint64_t)next_shift(loans, buffer->shifts) * LOAN_PAGE;
	} else if (next->children) {
		prefetch_for_write(next->children->shared);
	}
	if (next->extent)
		prefetch_for_write(next->extent->bank->view->memory + next->extent->start + shift);
}

static ALWAYS_INLINE bool publish_now(struct loans *loans, const struct shipping *ship,
				      shmbell_peer to, uint64_t tag, const void *data, size_t bytes)
{
	struct holding *hold = loans->last_hold;
	struct outlet *outlet;
	struct source source;
	struct ref *child;

	if (unlikely(!hold || hold->data != data || hold->busy || !hold->buffer ||
		     bytes > hold->bytes || hold->attachment || !list_empty(&loans->patches) ||
		     loans->awaited || (to == SHMBELL_ALL_RANKS && ship_concerned(ship))))
		return false;
	child = hold->buffer->children;
	outlet = only_outlet(loans, to, tag);
	if (unlikely(!child || child->link != hold->renewed || !outlet || !outlet->shared))
		return false;
	if (unlikely(outlet_full(loans, outlet)))
		outlet_read_head(outlet);
	if (unlikely(outlet_full(loans, outlet) || outlet->broken))
		return false;
	source = (struct source){
		.parent = hold->buffer,
		.offset = hold->buffer->offset,
		.bytes = bytes,
		.tag = tag,
		.flags = (to == SHMBELL_ALL_RANKS ? FRAME_FOR_ALL : FRAME_WRITABLE) |
			 view_order(hold->view),
	};
	child->withdrawn = false;
	store_once(&loans->own->in_hand, child->link);
	store_once(&child->shared->flags, source.flags | REF_FRAME << REF_KIND_SHIFT);
	outlet_queue(loans, outlet, &source, child, false);
	account_retire(loans, source.parent);
	hold_remove(loans, hold);
	prefetch_next(loans, source.parent);
	count_borrow(loans);
	return true;
}

/* Whether the frame follows the last one with no gap and no change. */
static ALWAYS_INLINE bool follows(const struct loans *loans, const struct subscription *sub,
				  const struct inlet *inlet, const struct shm_frame *frame)
{
	return inlet->publisher && inlet->subscription == sub->word &&
	       !((load_once(&frame->from) ^ peer_generation(inlet->publisher)) |
		 (load_once(&frame->to) ^ loans->generation) |
		 (load_once(&frame->subscription) ^ sub->word) |
		 (load_once(&frame->for_all) ^ inlet->for_all) |
		 (load_once(&frame->for_one) ^ inlet->for_one));
}

/*
 * Whether the frame at @head is complete. If so, its data and its reference are on their way. That
 * takes no branch, since the one that ends a spin is always mispredicted. Any address may be prefetched.
 */
static ALWAYS_INLINE bool frame_arrives(const struct loans *loans, const struct inlet *inlet,
					int publisher, uint32_t head)
{
	const struct shm_frame *frame = &inlet->shared->frame[head & loans->frame_mask];
	const struct partner *partner = &loans->partners[publisher];
	const struct view *view = list_first(&partner->views, struct view, peer);
	uintptr_t space = view ? (uintptr_t)view->memory - (uintptr_t)view->offset : 0;
	uintptr_t refs = (uintptr_t)partner->refs.chunk[0], idle = (uintptr_t)inlet;
	/* As in frame_at(). */
	uintptr_t complete = -(uintptr_t)(load_acquire(&frame->stamp) == head + 1);
	uintptr_t ref = refs + load_once(&frame->ref) % TABLE_FIRST * sizeof(struct shm_ref);
	uintptr_t data = space + (uintptr_t)load_once(&frame->offset);
	/* If this frame is an answer, the next borrow will find our last one released. */
	uintptr_t latest = (uintptr_t)loans->latest ?: idle;

	/* NOLINTBEGIN(performance-no-int-to-ptr) */
	prefetch_for_write((const void *)(idle + ((ref - idle) & complete)));
	__builtin_prefetch((const void *)(idle + ((data - idle) & complete)));
	prefetch_for_write((const void *)(idle + ((latest - idle) & complete)));
	/* NOLINTEND(performance-no-int-to-ptr) */
	return complete;
}

/*
 * Nobody else ends a frame that is in the queue of a present subscription which drops none. If we change
 * the subscription, announce() makes this visible first.
 */
static ALWAYS_INLINE bool claim_plain(const struct loans *loans, const struct subscription *sub,
				      struct shm_ref *ref, uint64_t state)
{
	if (sub->word & SUBSCRIPTION_DROPS)
		return compare_exchange(&ref->state, &state, state_held_by_us(loans, state));
	store_once(&ref->state, state_held_by_us(loans, state));
	return true;
}

/* The frame at @head is complete. inlet.c gives the reasons for these steps. */
static ALWAYS_INLINE bool take_plain(struct loans *loans, struct subscription *sub, int publisher,
				     uint32_t head, struct shmbell_frame *frame)
{
	struct partner *partner = &loans->partners[publisher];
	struct view *view = list_first(&partner->views, struct view, peer);
	struct inlet *inlet = &sub->inlets[publisher];
	const struct shm_frame *shared = &inlet->shared->frame[head & loans->frame_mask];
	uint32_t index = load_once(&shared->ref), flags = load_once(&shared->buffer);
	uint64_t offset = load_once(&shared->offset), bytes = load_once(&shared->bytes);
	uint64_t tag = load_once(&shared->tag), within, state;
	struct shm_ref *ref = partner->refs.chunk[0];
	struct holding *hold;

	if (unlikely(!view || !ref || index >= TABLE_FIRST || offset - view->offset >= view->bytes))
		return false;
	within = offset - view->offset;
	ref += index;
	loans->latest = NULL;
	if (unlikely((flags & ~FRAME_FOR_ALL) !=
			     (view_order(view) | (view->writable ? FRAME_WRITABLE : 0)) ||
		     bytes > view->bytes - within || !follows(loans, sub, inlet, shared) ||
		     !loans->free_holds ||
		     (view->holds && hold_is_at(loans, view->memory + within))))
		return false;
	/* The head goes first, while those lines are on their way. It vouches for what we have read. */
	if (unlikely(!pass_head(loans, sub, publisher, head)))
		return false;
	hold = hold_add(loans, view, offset, bytes);
	hold->writable = view->writable;
	hold->shared = ref;
	if (unlikely(!ref_queued_for_us(loans, sub, head, ref, &state) ||
		     !claim_plain(loans, sub, ref, state))) {
		/* It has been dropped, and the next frame will count it as missed. */
		hold_remove(loans, hold);
		return false;
	}
	inlet->for_all += !!(flags & FRAME_FOR_ALL);
	inlet->for_one += !(flags & FRAME_FOR_ALL);
	hold->link = ref_link((uint32_t)(state >> 32), publisher, index);
	hold->root = load_once(&ref->root);
	frame->status.peer = inlet->publisher;
	frame->status.tag = tag;
	inlet_deliver(loans, sub, hold, frame);
	return true;
}

static ALWAYS_INLINE bool release_now(struct loans *loans, const void *data)
{
	struct holding *hold = loans->last_hold;

	if (unlikely(!hold || hold->data != data || hold->busy || hold->buffer || hold->attachment))
		return false;
	hold_end_frame(loans, hold);
	hold_remove(loans, hold);
	return true;
}

#endif
