// SPDX-License-Identifier: MIT
/* Borrowing and publishing buffers, and getting them back. */
#include "backend/shm/loan.h"

#include "base/error.h"

struct lend_waiter {
	struct waiter waiter;
	size_t bytes;
	struct buffer *buffer;
	shmbell_peer to;
	uint64_t tag;
	int awaited; /* a rank in the way, or -1 */
};

static int index_of(const struct loans *loans, const struct buffer *buffer)
{
	return (int)(buffer - loans->arena.buffers);
}

static void pin(struct loans *loans, int rank, int buffer)
{
	rankset_add(&loans->lendings[rank].pinned, buffer);
	rankset_add(&loans->pinning, rank);
	loans->arena.buffers[buffer].users++;
}

/* Keep only those of @rank's buffers that are in @used. Whether that let any go. */
static bool unpin_all_but(struct loans *loans, int rank, const struct rankset *used)
{
	struct lending *lending = &loans->lendings[rank];
	struct rankset done;

	for (size_t i = 0; i < RANKSET_WORDS; i++) {
		done.word[i] = lending->pinned.word[i] & ~used->word[i];
		lending->pinned.word[i] &= used->word[i];
	}
	for_each_rank(buffer, &done)
		if (!--loans->arena.buffers[buffer].users)
			arena_free(&loans->arena, &loans->arena.buffers[buffer]);
	if (rankset_empty(&lending->pinned))
		rankset_remove(&loans->pinning, rank);
	return !rankset_empty(&done);
}

/* The buffers that a rank has queued or taken. Its head must have been read first. */
static struct rankset in_use(const struct lending *lending)
{
	struct rankset used;

	/* Pairs with unhold(). */
	for (size_t i = 0; i < RANKSET_WORDS; i++)
		used.word[i] = lending->queued.word[i] | load_ordered(&lending->shared->held[i]);
	return used;
}

/* Read what @rank has taken and released. */
static void reclaim(struct loans *loans, int rank)
{
	struct lending *lending = &loans->lendings[rank];
	/* Pairs with the taker's exchange, before which it set its held bit. */
	uint32_t head = load_ordered(&lending->shared->head);
	bool moved = head != lending->head;
	struct rankset used;

	lending->broken |= head - lending->head > lending->tail - lending->head;
	if (lending->broken)
		return;
	for (; lending->head != head; lending->head++)
		if (lending->sent[lending->head & loans->frame_mask].buffer != NO_BUFFER)
			rankset_remove(&lending->queued,
				       lending->sent[lending->head & loans->frame_mask].buffer);
	used = in_use(lending);
	moved |= unpin_all_but(loans, rank, &used);
	lending->moved |= moved && lending->asked;
}

/* Whether the frame at the head may be taken back. */
static bool droppable(const struct loans *loans, const struct lending *lending)
{
	const struct sent_frame *sent = &lending->sent[lending->head & loans->frame_mask];

	if (lending->head == lending->tail || lending->broken)
		return false;
	return (lending->subscription & SUBSCRIPTION_DROPS) || sent->buffer == NO_BUFFER;
}

/* The head moves whether we drop the frame or the rank has just taken it. */
static void drop(struct loans *loans, int rank)
{
	struct lending *lending = &loans->lendings[rank];
	uint32_t head = lending->head, expected = head;

	compare_exchange(&lending->shared->head, &expected, head + 1);
	reclaim(loans, rank);
	lending->broken |= lending->head == head;
}

/* Read a predecessor's frame, and let the numbering go on from it. False if there is none. */
static bool recover_frame(const struct loans *loans, struct lending *lending, uint32_t position)
{
	const struct shm_frame *frame = &lending->shared->frame[position & loans->frame_mask];
	struct sent_frame *sent = &lending->sent[position & loans->frame_mask];
	uint32_t buffer = load_once(&frame->buffer);

	if (load_once(&frame->stamp) != position + 1)
		return false;
	sent->buffer = NO_BUFFER;
	if (holder_word(load_once(&frame->to), SHMBELL_HOLDER_HELD) == lending->holder) {
		lending->subscription = load_once(&frame->subscription);
		lending->for_all = load_once(&frame->for_all) + !!(buffer & FRAME_FOR_ALL);
		lending->for_one = load_once(&frame->for_one) + !(buffer & FRAME_FOR_ALL);
		*sent = (struct sent_frame){ buffer % LOAN_BUFFERS, buffer & FRAME_FOR_ALL,
					     lending->subscription };
	}
	return true;
}

static void recover(struct shm *shm, int rank)
{
	struct loans *loans = shm->loans;
	struct lending *lending = &loans->lendings[rank];
	struct rankset used;

	store_once(&lending->shared->asked, 0);
	/* As in reclaim(). */
	lending->head = lending->tail = load_ordered(&lending->shared->head);
	recover_frame(loans, lending, lending->head - 1);
	while (lending->tail - lending->head < shm->layout.frame_slots &&
	       recover_frame(loans, lending, lending->tail)) {
		uint16_t buffer = lending->sent[lending->tail++ & loans->frame_mask].buffer;

		if (buffer != NO_BUFFER)
			rankset_add(&lending->queued, buffer);
	}
	used = in_use(lending);
	if (word_held(lending->holder))
		for_each_rank(buffer, &used)
			pin(loans, rank, buffer);
}

void lend_init(struct shm *shm, bool inherited)
{
	struct loans *loans = shm->loans;
	struct shm_buffer *places = shm_at(shm, shm->layout.buffers);

	loans->memory = loan_arena(shm, shm->group.rank);
	loans->places = places + (size_t)shm->group.rank * LOAN_BUFFERS;
	loans->stale = true;
	arena_init(&loans->arena, shm->region->shape.params[PARAM_LOAN_BYTES],
		   shm->layout.arena_stride);
	for (int rank = 0; rank < shm->group.ranks; rank++) {
		loans->lendings[rank].shared = loan_frames(shm, shm->group.rank, rank);
		loans->lendings[rank].holder = shm_holder(shm, rank)->word;
		if (inherited)
			recover(shm, rank);
	}
	for (size_t i = 0; i < LOAN_BUFFERS; i++)
		if (loans->arena.buffers[i].users)
			arena_adopt(&loans->arena, &loans->arena.buffers[i],
				    load_once(&loans->places[i].offset),
				    load_once(&loans->places[i].bytes));
}

/* All that is queued or held was for a generation that has ended. */
void lend_refresh(struct shm *shm, int rank)
{
	struct lending *lending = &shm->loans->lendings[rank];

	lending->holder = shm_holder(shm, rank)->word;
	lending->queued = (struct rankset){ 0 };
	unpin_all_but(shm->loans, rank, &lending->queued);
	if (lending->head != lending->tail || lending->broken)
		store_once(&lending->shared->head, lending->tail);
	lending->head = lending->tail;
	lending->subscription = 0;
	lending->for_all = lending->for_one = 0;
	lending->broken = false;
	shm->loans->stale = true;
}

/* The rank skips frames for all from a subscription that is over, wherever they stand. */
static void void_stale_frames(const struct loans *loans, struct lending *lending)
{
	for (uint32_t position = lending->head; position != lending->tail; position++) {
		struct sent_frame *sent = &lending->sent[position & loans->frame_mask];

		if (sent->buffer != NO_BUFFER && sent->for_all &&
		    sent->subscription != lending->subscription) {
			rankset_remove(&lending->queued, sent->buffer);
			sent->buffer = NO_BUFFER;
		}
	}
}

static NOINLINE void read_subscriptions(struct shm *shm)
{
	struct loans *loans = shm->loans;

	/* Pairs with shm_subscribe(). */
	loans->changes_seen = load_ordered(loans->changes);
	loans->stale = false;
	loans->subscribers = (struct rankset){ 0 };
	for (int rank = 0; rank < shm->group.ranks; rank++) {
		struct lending *lending = &loans->lendings[rank];
		/* Pairs with its release: what the rank took before is marked as held. */
		uint64_t word = load_acquire(&shm->links[rank].shared->subscription);
		uint32_t subscription = word >> 32 == lending->holder ? (uint32_t)word : 0;

		if (subscription != lending->subscription) {
			lending->for_all = 0;
			lending->moved = lending->asked;
		}
		lending->subscription = subscription;
		void_stale_frames(loans, lending);
		if ((subscription & SUBSCRIPTION_DEPTH) && rank != shm->group.rank)
			rankset_add(&loans->subscribers, rank);
	}
}

static ALWAYS_INLINE bool subscriptions_changed(const struct loans *loans)
{
	return loans->stale || load_ordered(loans->changes) != loans->changes_seen;
}

/* Have @rank tell us of its next take or release. Whether that is new, and so needs a new look. */
static bool ask(struct loans *loans, int rank)
{
	struct lending *lending = &loans->lendings[rank];

	if (lending->asked)
		return false;
	lending->asked = true;
	store_once(&lending->shared->asked, 1);
	/* Pairs with tell_lender(). */
	full_fence();
	return true;
}

/* Whoever still needs room asks again. */
int lend_look(struct shm *shm, int rank)
{
	struct loans *loans = shm->loans;
	struct lending *lending = &loans->lendings[rank];

	if (!lending->asked)
		return 0;
	if (subscriptions_changed(loans))
		read_subscriptions(shm);
	reclaim(loans, rank);
	if (!lending->moved)
		return 0;
	lending->asked = false;
	lending->moved = false;
	store_once(&lending->shared->asked, 0);
	return 1;
}

/* Free the oldest buffer that is only in queues from which frames may be dropped, if there is one. */
static bool drop_oldest(struct loans *loans)
{
	struct rankset soft = { 0 }, hard = { 0 };
	int oldest = -1;

	for_each_rank(rank, &loans->pinning) {
		const struct lending *lending = &loans->lendings[rank];
		bool drops = (lending->subscription & SUBSCRIPTION_DROPS) && !lending->broken;

		for (size_t i = 0; i < RANKSET_WORDS; i++) {
			uint64_t loose = drops ? lending->queued.word[i] : 0;

			soft.word[i] |= loose;
			hard.word[i] |= lending->pinned.word[i] & ~loose;
		}
	}
	for_each_rank(buffer, &soft)
		if (!rankset_has(&hard, buffer) &&
		    (oldest < 0 ||
		     loans->arena.buffers[buffer].order < loans->arena.buffers[oldest].order))
			oldest = buffer;
	if (oldest < 0)
		return false;
	for_each_rank(rank, &loans->pinning)
		while (rankset_has(&loans->lendings[rank].queued, oldest) &&
		       droppable(loans, &loans->lendings[rank]))
			drop(loans, rank);
	return true;
}

static struct buffer *find_room(struct shm *shm, size_t bytes)
{
	struct loans *loans = shm->loans;
	struct buffer *buffer;

	if (subscriptions_changed(loans))
		read_subscriptions(shm);
	for_each_rank(rank, &loans->pinning) {
		const struct lending *lending = &loans->lendings[rank];

		reclaim(loans, rank);
		while (!(lending->subscription & SUBSCRIPTION_DROPS) && droppable(loans, lending))
			drop(loans, rank);
	}
	while (!(buffer = arena_alloc(&loans->arena, bytes)) && drop_oldest(loans))
		;
	return buffer;
}

static int check_borrow(struct shm *shm, struct waiter *waiter)
{
	struct lend_waiter *wait = container_of(waiter, struct lend_waiter, waiter);
	bool again;

	do {
		wait->buffer = find_room(shm, wait->bytes);
		if (wait->buffer)
			return 0;
		again = false;
		for_each_rank(rank, &shm->loans->pinning)
			again |= ask(shm->loans, rank);
	} while (again);
	wait->awaited = rankset_next(&shm->loans->pinning, 0);
	activity_about(&waiter->subject, ACTIVITY_BORROW, wait->awaited, 0);
	return -EINPROGRESS;
}

int shm_borrow(struct shmbell_group *group, size_t bytes, void **data, int64_t timeout_ns)
{
	struct shm *shm = to_shm(group);
	struct loans *loans = shm->loans;
	struct buffer *buffer;

	if (unlikely(bytes > loans->arena.budget))
		return fail(EMSGSIZE, "borrow on %s: %s are more than loan_bytes, %s",
			    group->address, text_bytes(bytes).s, text_bytes(loans->arena.budget).s);
	buffer = arena_alloc(&loans->arena, bytes);
	if (unlikely(!buffer)) {
		shm_refresh(shm);
		buffer = find_room(shm, bytes);
	}
	if (unlikely(!buffer)) {
		struct lend_waiter wait = { { .check = check_borrow }, .bytes = bytes };
		int ret = shm_wait(shm, &wait.waiter, timeout_ns);

		if (ret)
			return group_wait_failed(group, "borrow", ret, timeout_ns,
						 wait.awaited < 0 ?
							 "this rank's own borrowed buffers" :
							 group_label(group, wait.awaited));
		buffer = wait.buffer;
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
	match_event(&shm->group.match);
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

static ALWAYS_INLINE bool full(const struct shm *shm, const struct lending *lending)
{
	uint32_t depth = lending->subscription & SUBSCRIPTION_DEPTH;

	return lending->tail - lending->head >= shm->layout.frame_slots ||
	       (depth && lending->tail - lending->head >= depth);
}

static NOINLINE bool drop_for_room(struct shm *shm, int rank)
{
	const struct lending *lending = &shm->loans->lendings[rank];

	reclaim(shm->loans, rank);
	while (full(shm, lending) && droppable(shm->loans, lending))
		drop(shm->loans, rank);
	return !full(shm, lending) && !lending->broken;
}

/* Whether a frame for @rank must wait. One that drops makes room only when the frame comes. */
static ALWAYS_INLINE bool holds_up(struct shm *shm, int rank)
{
	const struct lending *lending = &shm->loans->lendings[rank];

	if (likely(word_held(lending->holder) && !full(shm, lending)))
		return false;
	if (!word_held(lending->holder))
		return true;
	return !(lending->subscription & SUBSCRIPTION_DROPS) && !drop_for_room(shm, rank) &&
	       !lending->broken;
}

/* Whether @rank got the frame. */
static ALWAYS_INLINE bool push(struct shm *shm, int rank, const struct lend_waiter *call)
{
	struct loans *loans = shm->loans;
	struct lending *lending = &loans->lendings[rank];
	uint32_t slot = lending->tail & loans->frame_mask;
	struct shm_frame *frame = &lending->shared->frame[slot];
	int buffer = index_of(loans, call->buffer);
	bool for_all = call->to == SHMBELL_ALL_RANKS;

	if (unlikely(lending->broken || (full(shm, lending) && !drop_for_room(shm, rank))))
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
	activity_sent(shm->group.activity, call->bytes);

	lending->sent[slot] =
		(struct sent_frame){ (uint16_t)buffer, for_all, lending->subscription };
	lending->for_all += for_all;
	lending->for_one += !for_all;
	rankset_add(&lending->queued, buffer);
	pin(loans, rank, buffer);
	return true;
}

/* Gives how many ranks got the frame, or -EINPROGRESS if call->awaited is in the way. */
static ALWAYS_INLINE int try_publish(struct shm *shm, struct lend_waiter *call)
{
	struct loans *loans = shm->loans;
	struct shm_buffer *place = &loans->places[index_of(loans, call->buffer)];
	struct rankset ranks = { 0 };
	int count = 0;

	if (unlikely(subscriptions_changed(loans)))
		read_subscriptions(shm);
	if (call->to == SHMBELL_ALL_RANKS) {
		ranks = loans->subscribers;
	} else {
		int ret = ends_resolve(&shm->group.match.ends, &call->to);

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

static int check_publish(struct shm *shm, struct waiter *waiter)
{
	struct lend_waiter *call = container_of(waiter, struct lend_waiter, waiter);
	int ret;

	/* A rank that was never held has no generation to name until it joins. */
	do {
		activity_about(&waiter->subject, ACTIVITY_PUBLISH, call->awaited, 0);
		if (call->to != SHMBELL_ALL_RANKS && !shm_holder(shm, peer_rank(call->to))->word)
			return -EINPROGRESS;
		ret = try_publish(shm, call);
	} while (ret == -EINPROGRESS && ask(shm->loans, call->awaited));
	activity_about(&waiter->subject, ACTIVITY_PUBLISH, call->awaited, 0);
	return ret;
}

int shm_publish(struct shmbell_group *group, shmbell_peer to, uint64_t tag, void *data,
		size_t bytes, int64_t timeout_ns)
{
	struct shm *shm = to_shm(group);
	struct loans *loans = shm->loans;
	struct lend_waiter call = { .bytes = bytes, .to = to, .tag = tag };
	int ret;

	call.buffer = find_borrowed(loans, data);
	if (unlikely(!call.buffer))
		return fail(EINVAL, "publish on %s: %p is not borrowed", group->address, data);
	if (unlikely(bytes > call.buffer->bytes))
		return fail(EINVAL, "publish on %s: %zu bytes are more than the buffer's %zu",
			    group->address, bytes, (size_t)call.buffer->bytes);

	/* So that no other thread publishes or releases it while we wait. */
	rankset_remove(&loans->borrowed, index_of(loans, call.buffer));
	shm_refresh(shm);
	ret = try_publish(shm, &call);
	if (unlikely(ret == -EINPROGRESS)) {
		call.waiter.check = check_publish;
		ret = shm_wait(shm, &call.waiter, timeout_ns);
	}
	if (likely(ret > 0))
		return ret;
	if (!ret) {
		free_unused(shm, call.buffer);
		return 0;
	}
	rankset_add(&loans->borrowed, index_of(loans, call.buffer));
	if (ret == -EAGAIN || ret == -ETIMEDOUT || ret == -ECANCELED)
		return group_wait_failed(group, "publish", ret, timeout_ns,
					 group_label(group, call.awaited));
	return group_peer_failed(group, "publish", ret, call.to);
}
