// SPDX-License-Identifier: MIT
/* Subscribing, and taking and releasing frames. */
#include "buffer/loan.h"

#include <shmbell/loan.h>

#include "base/error.h"
#include "progress/progress.h"

struct take_waiter {
	struct waiter waiter;
	int from;
	struct frame *frame;
	shmbell_peer holder; /* the generation that @from meant at the start */
};

/* Follows a change of the head or the held bits. */
static ALWAYS_INLINE void tell_lender(struct shm *shm, int lender)
{
	/* Pairs with lending_ask(): either it sees the change, or we see that it waits for one. */
	if (unlikely(load_ordered(&shm->loans->takings[lender].shared->asked)))
		shm_post_news(shm, &shm->links[lender]);
}

void take_init(struct shm *shm)
{
	for (int lender = 0; lender < shm->transport.ep->lenders; lender++) {
		struct taking *taking = &shm->loans->takings[lender];

		taking->shared = loan_frames(shm, lender, shm->transport.ep->rank);
		taking->arena = loan_arena(shm, lender);
		if (!shm->inherited)
			continue;
		taking->seen = load_once(&taking->shared->head);
		/* A lender that joins now cannot tell our predecessor's bits from ours. */
		for (size_t i = 0; i < RANKSET_WORDS; i++)
			fetch_and(&taking->shared->held[i], 0);
		tell_lender(shm, lender);
	}
}

static ALWAYS_INLINE const struct shm_frame *
frame_at(const struct shm *shm, const struct taking *taking, uint32_t position)
{
	const struct shm_frame *frame = &taking->shared->frame[position & shm->loans->frame_mask];

	/* Pairs with the release in push(), which also covers the buffer's contents. */
	return load_acquire(&frame->stamp) == position + 1 ? frame : NULL;
}

/* Gives the number of new frames. */
int take_look(struct shm *shm, int lender)
{
	struct taking *taking = &shm->loans->takings[lender];
	uint32_t head = load_once(&taking->shared->head);
	int fresh = 0;

	if (taking->seen - head > shm->layout.frame_slots)
		taking->seen = head;
	for (; taking->seen - head < shm->layout.frame_slots && frame_at(shm, taking, taking->seen);
	     taking->seen++)
		fresh++;
	if (fresh)
		rankset_add(&shm->loans->ready, lender);
	return fresh;
}

static ALWAYS_INLINE void unhold(struct taking *taking, int buffer)
{
	/* Pairs with reclaim(): we have finished reading the buffer. */
	fetch_and(&taking->shared->held[buffer / 64], ~(1ULL << (buffer % 64)));
}

/* The lender may be overwriting the frame; then the head has moved, and the copy is not used. */
static ALWAYS_INLINE struct shm_frame read_frame(const struct shm_frame *frame)
{
	return (struct shm_frame){
		.buffer = load_once(&frame->buffer),
		.from = load_once(&frame->from),
		.to = load_once(&frame->to),
		.subscription = load_once(&frame->subscription),
		.for_all = load_once(&frame->for_all),
		.for_one = load_once(&frame->for_one),
		.offset = load_once(&frame->offset),
		.bytes = load_once(&frame->bytes),
		.tag = load_once(&frame->tag),
	};
}

/* Whether the frame is for our predecessor, or for a subscription that is over. */
static bool unwanted(const struct shm *shm, const struct shm_frame *frame)
{
	return frame->to != shm->region->generation ||
	       ((frame->buffer & FRAME_FOR_ALL) && frame->subscription != shm->loans->subscription);
}

/* False if the lender has dropped the frame meanwhile. */
static ALWAYS_INLINE bool pass_head(struct shm *shm, int lender, uint32_t head)
{
	struct taking *taking = &shm->loans->takings[lender];
	bool passed = compare_exchange(&taking->shared->head, &head, head + 1);

	/* Left behind for a whole lap, it would count new frames as seen. */
	if (!after(taking->seen, head))
		taking->seen = head + 1;
	tell_lender(shm, lender);
	return passed;
}

/* Give the end of the publisher whose frames we took, if it has ended. */
static int report_end(struct shm *shm, struct taking *taking, struct frame *frame)
{
	shmbell_peer publisher = taking->publisher;
	int ret = publisher ? endpoint_resolve(shm->transport.ep, &publisher) : 0;

	if (!is_end(ret))
		return -EINPROGRESS;
	frame->peer = publisher;
	taking->publisher = 0;
	return ret;
}

/* Frames for a subscription that is over were given up, not missed. */
static ALWAYS_INLINE uint64_t count_missed(const struct shm *shm, struct taking *taking,
					   const struct shm_frame *copy)
{
	uint64_t missed = copy->for_one - taking->for_one;

	if (unlikely(copy->subscription != taking->subscription))
		taking->for_all = 0;
	if (likely(copy->subscription == shm->loans->subscription))
		missed += copy->for_all - taking->for_all;
	taking->subscription = copy->subscription;
	taking->for_all = copy->for_all + !!(copy->buffer & FRAME_FOR_ALL);
	taking->for_one = copy->for_one + !(copy->buffer & FRAME_FOR_ALL);
	return missed;
}

/* -EAGAIN: look at the head again. */
static ALWAYS_INLINE int take_frame(struct shm *shm, int lender, uint32_t head,
				    const struct shm_frame *copy, struct frame *frame)
{
	struct taking *taking = &shm->loans->takings[lender];
	shmbell_peer publisher = peer_make(lender, copy->from & GENERATION_MASK);
	int buffer = (int)(copy->buffer % LOAN_BUFFERS);
	uint64_t span = shm->layout.arena_stride;

	if (unlikely(unwanted(shm, copy))) {
		pass_head(shm, lender, head);
		return -EAGAIN;
	}
	if (unlikely(publisher != taking->publisher && taking->publisher &&
		     peer_after(publisher, taking->publisher))) {
		int ret;

		shm_refresh(shm);
		ret = report_end(shm, taking, frame);
		if (ret != -EINPROGRESS)
			return ret;
	}
	if (unlikely(copy->offset >= span || copy->bytes > span - copy->offset ||
		     rankset_has(&taking->held, buffer))) {
		if (!pass_head(shm, lender, head))
			return -EAGAIN;
		frame->peer = lender;
		return -EPROTO;
	}

	__builtin_prefetch(taking->arena + copy->offset);
	rankset_add(&taking->held, buffer);
	/* Ordered before the head moves by that exchange. */
	store_once(&taking->shared->held[buffer / 64], taking->held.word[buffer / 64]);
	if (unlikely(!pass_head(shm, lender, head))) {
		rankset_remove(&taking->held, buffer);
		unhold(taking, buffer);
		tell_lender(shm, lender);
		return -EAGAIN;
	}

	*frame = (struct frame){ taking->arena + copy->offset, publisher, copy->tag, copy->bytes,
				 count_missed(shm, taking, copy) };
	taking->offsets[buffer] = copy->offset;
	taking->publisher = publisher;
	activity_received(shm->transport.ep->activity, copy->bytes);
	return 0;
}

/* -EINPROGRESS: there is no frame. -EAGAIN: none could be caught, but there may be more. */
static ALWAYS_INLINE int take_from(struct shm *shm, int lender, struct frame *frame)
{
	const struct taking *taking = &shm->loans->takings[lender];
	int ret = -EAGAIN;

	for (uint32_t tries = 2 * shm->layout.frame_slots; tries && ret == -EAGAIN; tries--) {
		uint32_t head = load_acquire(&taking->shared->head);
		const struct shm_frame *shared = frame_at(shm, taking, head);
		struct shm_frame copy;

		if (shared) {
			copy = read_frame(shared);
			ret = take_frame(shm, lender, head, &copy, frame);
		} else if (load_once(&taking->shared->head) == head) {
			/* Otherwise the slot may have been dropped and filled anew. */
			return -EINPROGRESS;
		}
	}
	return ret;
}

/* The caller has refreshed, so every frame of a generation that shows as ended is visible. */
static int take_or_end(struct shm *shm, int lender, struct frame *frame)
{
	uint32_t word = endpoint_holder(shm->transport.ep, lender);
	int ret = take_from(shm, lender, frame);

	if (ret == -EAGAIN ||
	    (ret == -EINPROGRESS && word != endpoint_holder(shm->transport.ep, lender)))
		return -EINPROGRESS;
	if (ret == -EINPROGRESS)
		ret = report_end(shm, &shm->loans->takings[lender], frame);
	if (ret == -EINPROGRESS)
		rankset_remove(&shm->loans->ready, lender);
	return ret;
}

static int check_take(struct endpoint *ep, struct waiter *waiter)
{
	struct shm *shm = ep->loans->shm;
	struct take_waiter *wait = container_of(waiter, struct take_waiter, waiter);
	struct rankset due = shm->loans->ready;
	shmbell_peer peer = wait->from;
	int ret = -EINPROGRESS;

	if (wait->from != SHMBELL_ANY_RANK) {
		shmbell_peer *publisher = &shm->loans->takings[wait->from].publisher;

		/* This take reports the end, also if it follows no frame, or another take has. */
		if (is_end(endpoint_resolve(ep, &wait->holder)) &&
		    (!*publisher || peer_after(*publisher, wait->holder)))
			*publisher = wait->holder;
		ret = take_or_end(shm, wait->from, wait->frame);
		if (ret != -EINPROGRESS || rankset_has(&shm->loans->ready, wait->from))
			return ret;
		ret = endpoint_resolve(ep, &peer);
		wait->frame->peer = ret ? peer : wait->from;
		return ret ?: -EINPROGRESS;
	}
	while (ret == -EINPROGRESS && !rankset_empty(&due)) {
		int lender = rankset_pop_from(&due, shm->loans->next_lender);

		shm->loans->next_lender = lender + 1;
		ret = take_or_end(shm, lender, wait->frame);
	}
	return ret;
}

/* The lender that the short path may spin on: the only one that can have a frame, or -1. */
static ALWAYS_INLINE int only_lender(const struct shm *shm, int from)
{
	struct rankset others;

	if (from != SHMBELL_ANY_RANK)
		return shm->links[from].in.hot ? from : -1;
	if (shm->hot_count != 1 || shm->hot[0]->rank >= shm->transport.ep->lenders ||
	    !shm_only_hot_readable(shm))
		return -1;
	others = shm->loans->ready;
	rankset_remove(&others, shm->hot[0]->rank);
	return rankset_empty(&others) ? shm->hot[0]->rank : -1;
}

static ALWAYS_INLINE int take_now(struct shm *shm, int from, struct frame *frame, uint32_t spins)
{
	int lender = only_lender(shm, from), ret;

	if (unlikely(lender < 0))
		return -EINPROGRESS;
	while (from != SHMBELL_ANY_RANK ||
	       (shm_current(shm) && !load_once(&shm->shared->any_news))) {
		ret = take_from(shm, lender, frame);
		if (ret != -EINPROGRESS)
			return ret == -EAGAIN ? -EINPROGRESS : ret;
		if (!spins-- || load_once(&shm->transport.ep->contenders))
			break;
		cpu_relax();
	}
	return -EINPROGRESS;
}

void take_watch(struct endpoint *ep, struct waiter *waiter UNUSED, struct watch *watch)
{
	const struct loans *loans = ep->loans;

	for (unsigned int i = 0; i < loans->shm->hot_count; i++) {
		int lender = loans->shm->hot[i]->rank;
		const struct taking *taking;

		if (lender >= ep->lenders)
			continue;
		taking = &loans->takings[lender];
		watch_stamp(watch, &taking->shared->frame[taking->seen & loans->frame_mask].stamp,
			    taking->seen);
	}
}

static int wait_for_frame(struct shm *shm, int from, struct frame *frame, int64_t timeout_ns)
{
	struct take_waiter wait = {
		{ .check = check_take, .watch = take_watch }, from, frame, from
	};
	const struct ends *ends = &shm->transport.ep->msg->match.ends;

	if (from != SHMBELL_ANY_RANK) {
		shm_refresh(shm);
		/* The answer that the caller awaits may be from a holder that is gone already. */
		wait.holder = ends->rank[from].untold ?: from;
		endpoint_resolve(shm->transport.ep, &wait.holder);
	}
	activity_about(&wait.waiter.subject, ACTIVITY_TAKE, from, 0);
	return endpoint_wait(shm->transport.ep, &wait.waiter, timeout_ns);
}

/* As a receive does, a take that names a rank passes over an end that a send has overtaken. */
static ALWAYS_INLINE void pass_over_end(struct shm *shm, int lender)
{
	struct taking *taking = &shm->loans->takings[lender];

	if (taking->publisher &&
	    ends_overtaken(&shm->transport.ep->msg->match.ends, taking->publisher))
		taking->publisher = 0;
}

int loan_take(struct endpoint *ep, int from, struct frame *frame, int64_t timeout_ns)
{
	struct shm *shm = ep->loans->shm;
	int ret;

	if (from != SHMBELL_ANY_RANK)
		pass_over_end(shm, from);
	ret = take_now(shm, from, frame, timeout_ns ? progress_short_spins(ep) : 0);
	if (unlikely(ret == -EINPROGRESS))
		ret = wait_for_frame(shm, from, frame, timeout_ns);
	if (likely(!ret))
		return 0;
	if (is_end(ret) || ret == -EPROTO)
		return msg_peer_failed(ep, "take", ret, frame->peer);
	return endpoint_wait_failed(ep, "take", ret, timeout_ns,
				    from < 0 ? "a frame from any rank" : endpoint_label(ep, from));
}

bool take_give_back(struct shm *shm, const void *data)
{
	uint64_t offset = (uintptr_t)data - (uintptr_t)loan_arena(shm, 0);
	uint64_t lender = offset / shm->layout.arena_stride;
	struct taking *taking;

	if (lender >= (uint64_t)shm->transport.ep->lenders)
		return false;
	taking = &shm->loans->takings[lender];
	for_each_rank(buffer, &taking->held) {
		if (taking->arena + taking->offsets[buffer] == data) {
			rankset_remove(&taking->held, buffer);
			unhold(taking, buffer);
			tell_lender(shm, (int)lender);
			return true;
		}
	}
	return false;
}

static void skip_unwanted(struct shm *shm, int lender)
{
	const struct taking *taking = &shm->loans->takings[lender];

	for (uint32_t i = 0; i < shm->layout.frame_slots; i++) {
		uint32_t head = load_acquire(&taking->shared->head);
		const struct shm_frame *shared = frame_at(shm, taking, head);
		struct shm_frame copy;

		if (!shared)
			break;
		copy = read_frame(shared);
		if (!unwanted(shm, &copy))
			break;
		pass_head(shm, lender, head);
	}
}

bool take_ready(struct endpoint *ep)
{
	struct shm *shm = ep->loans->shm;

	for_each_rank(lender, &ep->loans->ready) {
		const struct taking *taking = &ep->loans->takings[lender];
		shmbell_peer publisher = taking->publisher;

		skip_unwanted(shm, lender);
		if (frame_at(shm, taking, load_acquire(&taking->shared->head)) ||
		    (publisher && is_end(endpoint_resolve(ep, &publisher))))
			return true;
	}
	return false;
}

/* A @depth of 0 unsubscribes. */
int loan_subscribe(struct endpoint *ep, uint32_t flags, uint32_t depth)
{
	struct shm *shm = ep->loans->shm;
	struct loans *loans = shm->loans;
	uint32_t serial = loans->subscription / SUBSCRIPTION_SERIAL + 1;

	if (!depth == !(loans->subscription & SUBSCRIPTION_DEPTH))
		return fail(EALREADY, "%ssubscribe on %s: the rank is %s", depth ? "" : "un",
			    ep->address, depth ? "subscribed already" : "not subscribed");
	if (depth > shm->layout.frame_slots)
		return fail(EINVAL, "subscribe on %s: the depth is %u, and %d ranks allow %u",
			    ep->address, depth, ep->ranks, shm->layout.frame_slots);
	loans->subscription = serial * SUBSCRIPTION_SERIAL | depth |
			      (flags & SHMBELL_DROP_OLDEST ? SUBSCRIPTION_DROPS : 0);
	/* Both pair with lending_read_subscriptions(). */
	store_release(&shm->shared->subscription,
		      (uint64_t)holder_word(shm->region->generation, SHMBELL_HOLDER_HELD) << 32 |
			      loans->subscription);
	fetch_add(loans->changes, 1);
	for (int lender = 0; lender < ep->lenders; lender++) {
		skip_unwanted(shm, lender);
		tell_lender(shm, lender);
	}
	return 0;
}
