// SPDX-License-Identifier: MIT
#include "buffer/outlet.h"

#include <stdlib.h>

#include "base/error.h"
#include "buffer/parcel.h"

int outlet_get(struct loans *loans, int rank, int number, struct outlet **result)
{
	struct partner *partner = &loans->partners[rank];
	struct outlet *outlet = outlet_of(loans, rank, number);

	if (!partner->outlets)
		partner->outlets = calloc(MAX_SUBSCRIPTIONS, sizeof(struct outlet *));
	if (!outlet && partner->outlets) {
		outlet = calloc(1, sizeof(*outlet) +
					   (loans->frame_mask + 1) * sizeof(outlet->sent[0]));
		if (outlet) {
			outlet->rank = rank;
			outlet->number = number;
			outlet->holder = known_holder(loans, rank);
			list_init(&outlet->node);
		}
		partner->outlets[number] = outlet;
	}
	*result = outlet;
	return outlet ? 0 : fail(ENOMEM, "out of memory");
}

/* Let the numbering go on from a predecessor's frame. False if there is none. */
static bool recover_frame(const struct loans *loans, struct outlet *outlet, uint32_t position)
{
	const struct shm_frame *frame = &outlet->shared->frame[position & loans->frame_mask];
	uint32_t flags = load_once(&frame->buffer), to = load_once(&frame->to);
	bool for_all = flags & FRAME_FOR_ALL, blank = !to && !flags && position == UINT32_MAX;

	if (load_once(&frame->stamp) != position + 1)
		return false;
	/* A new queue's last slot looks like a frame for generation 0, which follows a wrap. */
	if (holder_word(to, SHMBELL_HOLDER_HELD) == outlet->holder && !blank) {
		outlet->subscription = load_once(&frame->subscription);
		outlet->for_all = load_once(&frame->for_all) + for_all;
		outlet->for_one = load_once(&frame->for_one) + !for_all;
	}
	outlet->sent[position & loans->frame_mask] =
		(struct sent_frame){ 0, outlet->subscription, for_all, false };
	return true;
}

int outlet_open(struct loans *loans, struct outlet *outlet)
{
	int rank = loans->rank, ret = 0;

	if (loans->pools)
		ret = ledger_open_queue(loans, rank, outlet->rank, outlet->number, &outlet->shared);
	else
		outlet->shared = device_queue(loans->shm, rank, outlet->rank);
	if (ret)
		return ret == -EPROTO ? fail(EPROTO, "the rank's ledger is nonsense") : ret;
	store_once(&outlet->shared->asked, 0);
	/* As in outlet_read_head(). */
	outlet->head = outlet->tail = load_ordered(&outlet->shared->head);
	/* A predecessor's queues are all opened at the join, before any subscription is read. */
	if (loans->publishes)
		return 0;
	recover_frame(loans, outlet, outlet->head - 1);
	while (outlet->tail - outlet->head <= loans->frame_mask &&
	       recover_frame(loans, outlet, outlet->tail))
		outlet->tail++;
	return 0;
}

void outlet_read_head(struct outlet *outlet)
{
	/* Pairs with pass_head(): the taker has read the frame, and on a device set its held bit. */
	uint32_t head = load_ordered(&outlet->shared->head);

	outlet->broken |= head - outlet->head > outlet->tail - outlet->head;
	if (!outlet->broken)
		outlet->head = head;
}

/* Whether the frame will never be taken because of this. */
static bool withdraw(struct loans *loans, struct outlet *outlet, struct sent_frame *sent)
{
	struct ref *ref = ref_of(loans, sent->link);
	bool ended = false;

	sent->link = 0;
	if (ref)
		ref->withdrawn = true;
	if (ref && ref->shared) {
		uint64_t state = load_once(&ref->shared->state);

		ended = (state & REF_STATUS) == REF_QUEUED && ref_end(loans, ref->shared, state);
	}
	if (unlikely(sent->parcel))
		parcel_withdrawn(loans, outlet);
	sent->parcel = false;
	return ended;
}

void outlet_drop(struct loans *loans, struct outlet *outlet)
{
	uint32_t head = outlet->head, expected = head;

	if (withdraw(loans, outlet, &outlet->sent[head & loans->frame_mask]))
		fetch_add(&counts_of(loans, outlet)->dropped, 1);
	if (compare_exchange(&outlet->shared->head, &expected, head + 1) && loans->pools)
		fetch_add(&counts_of(loans, outlet)->queued, -1);
	/* Pairs with find_ref(): a taker that sees the slot being filled anew sees the head move. */
	release_fence();
	outlet_read_head(outlet);
	outlet->broken |= outlet->head == head;
}

bool outlet_make_room(struct loans *loans, struct outlet *outlet)
{
	outlet_read_head(outlet);
	while (outlet_full(loans, outlet) && !outlet->broken &&
	       (outlet_drops(outlet) || !outlet->sent[outlet->head & loans->frame_mask].link))
		outlet_drop(loans, outlet);
	return !outlet_full(loans, outlet) && !outlet->broken;
}

/* Its rank skips frames for all from a subscription that is over, wherever they stand. */
void outlet_withdraw_stale(struct loans *loans, struct outlet *outlet)
{
	for (uint32_t position = outlet->head; position != outlet->tail; position++) {
		struct sent_frame *sent = &outlet->sent[position & loans->frame_mask];

		if (sent->for_all && sent->subscription != outlet->subscription)
			withdraw(loans, outlet, sent);
	}
}

void outlet_push(struct loans *loans, struct outlet *outlet, const struct source *source)
{
	outlet_queue(loans, outlet, source, ref_make_child(loans, source, REF_FRAME), false);
}

void outlet_push_held(struct loans *loans, struct outlet *outlet, const struct source *source,
		      struct ref *ref)
{
	ref->withdrawn = false;
	store_once(&loans->own->in_hand, ref->link);
	outlet_queue(loans, outlet, source, ref, true);
}

static struct rankset read_held(const struct outlet *outlet)
{
	struct rankset held = { 0 };

	for (unsigned int i = 0; i < ARRAY_SIZE(outlet->shared->held); i++)
		rankset_set_word(&held, i, load_once(&outlet->shared->held[i]));
	return held;
}

bool outlet_ask(struct loans *loans, struct outlet *outlet)
{
	uint64_t *asked = &loans->partners[outlet->rank].asked;

	if (!outlet->shared || (*asked >> outlet->number & 1))
		return false;
	*asked |= 1ULL << outlet->number;
	store_once(&outlet->shared->asked, 1);
	/* Pairs with inlet_tell(). */
	full_fence();
	outlet->asked_head = load_once(&outlet->shared->head);
	outlet->asked_held = read_held(outlet);
	outlet->asked_subscription = outlet->subscription;
	/* The caller's new look must not see less than these did. */
	acquire_fence();
	return true;
}

/* Whoever still needs room asks again. */
bool outlets_answered(struct loans *loans, int rank)
{
	struct partner *partner = &loans->partners[rank];
	uint64_t asked = partner->asked;

	for_each_number(number, asked)
	{
		struct outlet *outlet = partner->outlets[number];
		struct rankset held = read_held(outlet);

		if (load_once(&outlet->shared->head) == outlet->asked_head &&
		    outlet->subscription == outlet->asked_subscription &&
		    !memcmp(&held, &outlet->asked_held, sizeof(held)))
			continue;
		partner->asked &= ~(1ULL << number);
		store_once(&outlet->shared->asked, 0);
	}
	return partner->asked != asked;
}

/* All that is queued was for a generation that has ended. */
void outlets_reset(struct loans *loans, int rank)
{
	for (int number = 0; loans->partners[rank].outlets && number < MAX_SUBSCRIPTIONS;
	     number++) {
		struct outlet *outlet = outlet_of(loans, rank, number);

		if (!outlet)
			continue;
		if (outlet->head != outlet->tail || outlet->broken) {
			uint32_t head = fetch_set(&outlet->shared->head, outlet->tail);

			if (loans->pools)
				fetch_add(&counts_of(loans, outlet)->queued, head - outlet->tail);
		}
		outlet->holder = known_holder(loans, rank);
		outlet->head = outlet->tail;
		outlet->subscription = 0;
		outlet->for_all = outlet->for_one = 0;
		outlet->broken = false;
	}
	loans->stale = true;
}

void outlets_destroy(struct loans *loans, int rank)
{
	for (int number = 0; number < MAX_SUBSCRIPTIONS; number++) {
		struct outlet *outlet = outlet_of(loans, rank, number);

		if (outlet)
			ledger_close_queue(loans, outlet->shared);
		free(outlet);
	}
	free(loans->partners[rank].outlets);
}
