// SPDX-License-Identifier: MIT
/* Borrowing and publishing buffers. */
#include "buffer/lending.h"

#include "base/error.h"

/* A borrow or a publish. */
struct lend_call {
	size_t bytes;
	struct buffer *buffer;
	shmbell_peer to;
	uint64_t tag;
	int awaited; /* a rank in the way, or -1 */
};

struct lend_waiter {
	struct waiter waiter;
	struct lend_call *call;
};

static int index_of(const struct loans *loans, const struct buffer *buffer)
{
	return (int)(buffer - loans->arena.buffers);
}

static int await(struct endpoint *ep, int (*check)(struct endpoint *ep, struct waiter *waiter),
		 struct lend_call *call, int64_t timeout_ns)
{
	struct lend_waiter wait = { { .check = check, .due = true }, call };

	return endpoint_wait(ep, &wait.waiter, timeout_ns);
}

static int check_borrow(struct endpoint *ep, struct waiter *waiter)
{
	struct shm *shm = ep->loans->shm;
	struct lend_call *call = container_of(waiter, struct lend_waiter, waiter)->call;
	bool again;

	do {
		call->buffer = lending_find_room(shm, call->bytes);
		if (call->buffer)
			return 0;
		again = false;
		for_each_rank(rank, &shm->loans->pinning)
			again |= lending_ask(shm->loans, rank);
	} while (again);
	call->awaited = rankset_next(&shm->loans->pinning, 0);
	activity_about(&waiter->subject, ACTIVITY_BORROW, call->awaited, 0);
	return -EINPROGRESS;
}

int loan_borrow(struct endpoint *ep, size_t bytes, void **data, int64_t timeout_ns)
{
	struct shm *shm = ep->loans->shm;
	struct loans *loans = shm->loans;
	struct buffer *buffer;

	if (unlikely(bytes > loans->arena.budget))
		return fail(EMSGSIZE, "borrow on %s: %s are more than loan_bytes, %s", ep->address,
			    text_bytes(bytes).s, text_bytes(loans->arena.budget).s);
	buffer = arena_alloc(&loans->arena, bytes);
	if (unlikely(!buffer)) {
		shm_refresh(shm);
		buffer = lending_find_room(shm, bytes);
	}
	if (unlikely(!buffer)) {
		struct lend_call call = { .bytes = bytes };
		int ret = await(ep, check_borrow, &call, timeout_ns);

		if (ret)
			return endpoint_wait_failed(ep, "borrow", ret, timeout_ns,
						    call.awaited < 0 ?
							    "this rank's own borrowed buffers" :
							    endpoint_label(ep, call.awaited));
		buffer = call.buffer;
	}
	rankset_add(&loans->borrowed, index_of(loans, buffer));
	*data = loans->memory + buffer->offset;
	return 0;
}

static ALWAYS_INLINE struct buffer *find_borrowed(struct loans *loans, const void *data)
{
	for_each_rank(index, &loans->borrowed)
		if (loans->memory + loans->arena.buffers[index].offset == data)
			return &loans->arena.buffers[index];
	return NULL;
}

/* Another thread, or an event loop, may be waiting for the room. */
static void free_unused(struct shm *shm, struct buffer *buffer)
{
	arena_free(&shm->loans->arena, buffer);
	endpoint_event(shm->transport.ep);
}

bool lend_give_back(struct shm *shm, const void *data)
{
	struct buffer *buffer = find_borrowed(shm->loans, data);

	if (!buffer)
		return false;
	rankset_remove(&shm->loans->borrowed, index_of(shm->loans, buffer));
	free_unused(shm, buffer);
	return true;
}

/* Whether a frame for @rank must wait. One that drops makes room only when the frame comes. */
static ALWAYS_INLINE bool holds_up(struct shm *shm, int rank)
{
	const struct lending *lending = &shm->loans->lendings[rank];

	if (likely(word_held(lending->holder) && !lending_full(shm, lending)))
		return false;
	if (!word_held(lending->holder))
		return true;
	return !(lending->subscription & SUBSCRIPTION_DROPS) && !lending_make_room(shm, rank) &&
	       !lending->broken;
}

/* Whether @rank got the frame. */
static ALWAYS_INLINE bool push(struct shm *shm, int rank, const struct lend_call *call)
{
	struct loans *loans = shm->loans;
	struct lending *lending = &loans->lendings[rank];
	uint32_t slot = lending->tail & loans->frame_mask;
	struct shm_frame *frame = &lending->shared->frame[slot];
	int buffer = index_of(loans, call->buffer);
	bool for_all = call->to == SHMBELL_ALL_RANKS;

	if (unlikely(lending->broken ||
		     (lending_full(shm, lending) && !lending_make_room(shm, rank))))
		return false;
	store_once(&frame->buffer, (uint32_t)buffer | (for_all ? FRAME_FOR_ALL : 0));
	store_once(&frame->from, shm->region->generation);
	store_once(&frame->to, word_generation(lending->holder));
	store_once(&frame->subscription, lending->subscription);
	store_once(&frame->for_all, lending->for_all);
	store_once(&frame->for_one, lending->for_one);
	store_once(&frame->offset, call->buffer->offset);
	store_once(&frame->bytes, call->bytes);
	store_once(&frame->tag, call->tag);
	/* Pairs with frame_at(). */
	store_release(&frame->stamp, ++lending->tail);
	shm_notify(shm, &shm->links[rank]);
	activity_sent(shm->transport.ep->activity, call->bytes);

	lending->sent[slot] =
		(struct sent_frame){ (uint16_t)buffer, for_all, lending->subscription };
	lending->for_all += for_all;
	lending->for_one += !for_all;
	rankset_add(&lending->queued, buffer);
	lending_pin(loans, rank, buffer);
	return true;
}

/* Gives how many ranks got the frame, or -EINPROGRESS if call->awaited is in the way. */
static ALWAYS_INLINE int try_publish(struct shm *shm, struct lend_call *call)
{
	struct loans *loans = shm->loans;
	struct shm_buffer *place = &loans->places[index_of(loans, call->buffer)];
	struct rankset ranks = { 0 };
	int count = 0;

	if (unlikely(lending_stale(loans)))
		lending_read_subscriptions(shm);
	if (call->to == SHMBELL_ALL_RANKS) {
		ranks = loans->subscribers;
	} else {
		int ret = match_address(&shm->transport.ep->msg->match, &call->to);

		if (unlikely(ret))
			return ret;
		rankset_add(&ranks, peer_rank(call->to));
	}
	for_each_rank(rank, &ranks) {
		call->awaited = rank;
		if (unlikely(holds_up(shm, rank)))
			return -EINPROGRESS;
	}

	/* For our successor. The release of each stamp covers them. */
	store_once(&place->offset, call->buffer->offset);
	store_once(&place->bytes, call->buffer->bytes);
	call->buffer->order = loans->order++;
	for_each_rank(rank, &ranks)
		count += push(shm, rank, call);
	return count || call->to == SHMBELL_ALL_RANKS ? count : -EPROTO;
}

static int check_publish(struct endpoint *ep, struct waiter *waiter)
{
	struct shm *shm = ep->loans->shm;
	struct lend_call *call = container_of(waiter, struct lend_waiter, waiter)->call;
	int ret;

	/* A rank that was never held has no generation to name until it joins. */
	do {
		activity_about(&waiter->subject, ACTIVITY_PUBLISH, call->awaited, 0);
		if (call->to != SHMBELL_ALL_RANKS && !endpoint_holder(ep, peer_rank(call->to)))
			return -EINPROGRESS;
		ret = try_publish(shm, call);
	} while (ret == -EINPROGRESS && lending_ask(shm->loans, call->awaited));
	activity_about(&waiter->subject, ACTIVITY_PUBLISH, call->awaited, 0);
	return ret;
}

int loan_publish(struct endpoint *ep, shmbell_peer to, uint64_t tag, void *data, size_t bytes,
		 int64_t timeout_ns)
{
	struct shm *shm = ep->loans->shm;
	struct loans *loans = shm->loans;
	struct lend_call call = { .bytes = bytes, .to = to, .tag = tag };
	int ret;

	call.buffer = find_borrowed(loans, data);
	if (unlikely(!call.buffer))
		return fail(EINVAL, "publish on %s: %p is not borrowed", ep->address, data);
	if (unlikely(bytes > call.buffer->bytes))
		return fail(EINVAL, "publish on %s: %zu bytes are more than the buffer's %zu",
			    ep->address, bytes, (size_t)call.buffer->bytes);

	/* So that no other thread publishes or releases it while we wait. */
	rankset_remove(&loans->borrowed, index_of(loans, call.buffer));
	shm_refresh(shm);
	ret = try_publish(shm, &call);
	if (unlikely(ret == -EINPROGRESS))
		ret = await(ep, check_publish, &call, timeout_ns);
	if (likely(ret > 0))
		return ret;
	if (!ret) {
		free_unused(shm, call.buffer);
		return 0;
	}
	rankset_add(&loans->borrowed, index_of(loans, call.buffer));
	if (wait_ended(ret))
		return endpoint_wait_failed(ep, "publish", ret, timeout_ns,
					    endpoint_label(ep, call.awaited));
	return msg_peer_failed(ep, "publish", ret, call.to);
}
