// SPDX-License-Identifier: MIT
/* A lender's account of which rank uses which buffer, and how it gets them back. */
#include "buffer/lending.h"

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
			lending_pin(loans, rank, buffer);
}

void lending_init(struct shm *shm)
{
	struct loans *loans = shm->loans;
	struct shm_buffer *places = shm_at(shm, shm->layout.buffers);

	loans->memory = loan_arena(shm, shm->transport.ep->rank);
	loans->places = places + (size_t)shm->transport.ep->rank * LOAN_BUFFERS;
	loans->stale = true;
	arena_init(&loans->arena, shm->region->shape.params[PARAM_LOAN_BYTES],
		   shm->layout.arena_stride);
	for (int rank = 0; rank < shm->transport.ep->ranks; rank++) {
		loans->lendings[rank].shared = loan_frames(shm, shm->transport.ep->rank, rank);
		loans->lendings[rank].holder = endpoint_holder(shm->transport.ep, rank);
		if (shm->inherited)
			recover(shm, rank);
	}
	for (size_t i = 0; i < LOAN_BUFFERS; i++)
		if (loans->arena.buffers[i].users)
			arena_adopt(&loans->arena, &loans->arena.buffers[i],
				    load_once(&loans->places[i].offset),
				    load_once(&loans->places[i].bytes));
}

/* All that is queued or held was for a generation that has ended. */
void lending_refresh(struct shm *shm, int rank)
{
	struct lending *lending = &shm->loans->lendings[rank];

	lending->holder = endpoint_holder(shm->transport.ep, rank);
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

void lending_read_subscriptions(struct shm *shm)
{
	struct loans *loans = shm->loans;

	/* Pairs with loan_subscribe(). */
	loans->changes_seen = load_ordered(loans->changes);
	loans->stale = false;
	loans->subscribers = (struct rankset){ 0 };
	for (int rank = 0; rank < shm->transport.ep->ranks; rank++) {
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
		if ((subscription & SUBSCRIPTION_DEPTH) && rank != shm->transport.ep->rank)
			rankset_add(&loans->subscribers, rank);
	}
}

bool lending_ask(struct loans *loans, int rank)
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
int lending_look(struct shm *shm, int rank)
{
	struct loans *loans = shm->loans;
	struct lending *lending = &loans->lendings[rank];

	if (!lending->asked)
		return 0;
	if (lending_stale(loans))
		lending_read_subscriptions(shm);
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

struct buffer *lending_find_room(struct shm *shm, size_t bytes)
{
	struct loans *loans = shm->loans;
	struct buffer *buffer;

	if (lending_stale(loans))
		lending_read_subscriptions(shm);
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

bool lending_make_room(struct shm *shm, int rank)
{
	const struct lending *lending = &shm->loans->lendings[rank];

	reclaim(shm->loans, rank);
	while (lending_full(shm, lending) && droppable(shm->loans, lending))
		drop(shm->loans, rank);
	return !lending_full(shm, lending) && !lending->broken;
}
