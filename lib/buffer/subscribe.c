// SPDX-License-Identifier: MIT
/* A rank's subscriptions, and which publishers have something for each. */
#include "buffer/inlet.h"

#include <stdlib.h>

#include "base/error.h"
#include "buffer/outlet.h"
#include "buffer/parcel.h"
#include "buffer/ship/ship.h"

_Static_assert(MAX_SUBSCRIPTIONS == SHMBELL_MAX_SUBSCRIPTIONS, "the public limit");

static uint64_t *word_of(const struct loans *loans, int number)
{
	return number ? &loans->own->subscription[number].word : &loans->shm->shared->subscription;
}

/* It stays until the leave, since publishers may go on filling its queues for a moment. */
int subscription_create(struct loans *loans, int number)
{
	struct subscription *sub = loans->subscriptions[number];

	if (sub)
		return 0;
	sub = calloc(1, sizeof(*sub) + (size_t)loans->ranks * sizeof(sub->inlets[0]));
	if (!sub)
		return fail(ENOMEM, "out of memory");
	loans->subscriptions[number] = sub;
	sub->number = number;
	sub->serves = number == LOST_JOBS;
	if (number == LOST_JOBS) {
		rankset_add(&sub->ready, loans->rank);
		return 0;
	}
	loans->subscribed |= 1ULL << number;
	if (loans->pools) {
		sub->counts = &loans->own->subscription[number];
		store_once(&loans->own->subscribed,
			   load_once(&loans->own->subscribed) | 1ULL << number);
		store_once(&sub->counts->held, 0);
		store_once(&sub->counts->dropped_before, load_once(&sub->counts->dropped));
	}
	return 0;
}

void subscriptions_destroy(struct loans *loans)
{
	for (size_t number = 0; number < ARRAY_SIZE(loans->subscriptions); number++) {
		struct subscription *sub = loans->subscriptions[number];

		for (int rank = 0; sub && rank < loans->ranks; rank++)
			ledger_close_queue(loans, sub->inlets[rank].shared);
		free(sub);
	}
}

static void tell_publisher(struct loans *loans, struct subscription *sub, int rank)
{
	struct inlet *inlet = &sub->inlets[rank];

	if (!inlet->shared)
		inlet_open(loans, sub, rank);
	inlet_skip(loans, sub, rank);
	if (inlet->shared)
		inlet_tell(loans, inlet, rank);
	/* These pair with account_ask() and subscribers_watch(). */
	if (loans->pools && load_ordered(&loans->pools[rank].asked))
		pool_answer(loans, rank);
	else if (loans->pools && load_ordered(&loans->pools[rank].retains))
		shm_post_news(loans->shm, &loans->shm->links[rank]);
}

/* With @choices 0, it ends. */
static void announce(struct loans *loans, struct subscription *sub, uint32_t choices)
{
	sub->word = (sub->word / SUBSCRIPTION_SERIAL + 1) * SUBSCRIPTION_SERIAL | choices;
	/* All pair with read_choices(), and the count with subscribers_update() and job_add(). */
	if (sub->number) {
		store_release(&sub->counts->tag, sub->tag);
		store_release(&sub->counts->mask, sub->mask);
		store_release(&sub->counts->serves, sub->serves);
	}
	store_release(word_of(loans, sub->number),
		      (uint64_t)holder_word(loans->generation, SHMBELL_HOLDER_HELD) << 32 |
			      sub->word);
	fetch_add(&loans->common->changes, 1);
	for (int rank = 0; rank < loans->ep->lenders; rank++)
		tell_publisher(loans, sub, rank);
}

static int free_number(const struct loans *loans)
{
	for (int number = 1; number < MAX_SUBSCRIPTIONS; number++)
		if (!loans->subscriptions[number] ||
		    !subscription_active(loans->subscriptions[number]->word))
			return number;
	return fail(ENOSPC, "subscribe on %s: the rank has %d subscriptions", loans->ep->address,
		    MAX_SUBSCRIPTIONS);
}

/* Nothing that an earlier subscription of this number was to report concerns this one. */
static void begin(struct loans *loans, struct subscription *sub)
{
	for (int rank = 0; sub->number && rank < loans->ranks; rank++) {
		struct inlet *inlet = &sub->inlets[rank];

		inlet->publisher = inlet->untold = 0;
		inlet->passed = inlet->anchor = 0;
		rankset_add(&sub->ready, rank);
	}
	if (sub->counts)
		store_once(&sub->counts->dropped_before, load_once(&sub->counts->dropped));
	/* Jobs may be waiting already. */
	if (sub->serves)
		endpoint_event(loans->ep);
}

int loan_subscribe(struct loans *loans, struct shipping *ship, int number,
		   const struct topic_request *request)
{
	const struct endpoint *ep = loans->ep;
	struct subscription *sub;
	int ret;

	if (!number && subscription_active(loans->subscriptions[0]->word))
		return fail(EALREADY, "subscribe on %s: the rank is subscribed already",
			    ep->address);
	if (request->depth > loans->frame_mask + 1)
		return fail(EINVAL, "subscribe on %s: the depth is %u, and %d ranks allow %u",
			    ep->address, request->depth, loans->ranks, loans->frame_mask + 1);
	number = number ? free_number(loans) : 0;
	ret = number < 0 ? number : subscription_create(loans, number);
	if (ret)
		return ret;
	/* Deaths before this are not its business. */
	shm_refresh(loans->shm);
	sub = loans->subscriptions[number];
	sub->tag = request->tag;
	sub->mask = request->mask;
	sub->serves = request->serves;
	begin(loans, sub);
	announce(loans, sub,
		 request->depth | (request->flags & SHMBELL_DROP_OLDEST ? SUBSCRIPTION_DROPS : 0));
	if (ship)
		ship_subscribe(ship);
	return number;
}

int loan_unsubscribe(struct loans *loans, int number)
{
	struct subscription *sub = loans->subscriptions[number];

	if (!sub || !subscription_active(sub->word))
		return number ? fail(EINVAL, "leaving a topic on %s: there is no subscription %d",
				     loans->ep->address, number) :
				fail(EALREADY, "unsubscribe on %s: the rank is not subscribed",
				     loans->ep->address);
	announce(loans, sub, 0);
	if (loans->pools)
		parcels_unsubscribed(loans, sub);
	/* Another thread may be in a take from it. */
	if (number)
		endpoint_event(loans->ep);
	else if (loans->ship && subscription_active(loans->ship->word))
		ship_subscribe(loans->ship);
	return 0;
}

/* Gives how much there is that a take has yet to look at. */
uint32_t subscriptions_look(struct loans *loans, int publisher)
{
	struct partner *partner = &loans->partners[publisher];
	/* Pairs with ledger_open_queue() and job_add(). */
	uint32_t changes = loans->pools ? load_acquire(&loans->pools[publisher].changes) : 0;
	bool changed = changes != partner->changes;
	uint32_t news = 0;

	partner->changes = changes;
	for_each_number(number, loans->subscribed)
	{
		struct subscription *sub = loans->subscriptions[number];
		const struct inlet *inlet = &sub->inlets[publisher];
		uint32_t fresh = 0;

		/* If the queue cannot be mapped, the take says why. */
		if (changed && !inlet->shared && inlet_open(loans, sub, publisher))
			fresh++;
		if (inlet->shared)
			fresh += inlet_look(loans, sub, publisher);
		if (unlikely(fresh && (sub->serves || !subscription_takes(sub)))) {
			inlet_skip(loans, sub, publisher);
			fresh = 0;
		}
		fresh += changed && sub->serves && subscription_takes(sub);
		if (fresh)
			rankset_add(&sub->ready, publisher);
		news += fresh;
	}
	return news;
}

uint32_t dead_publisher(const struct loans *loans, int rank)
{
	const struct endpoint *ep = loans->ep;
	const struct holder *holder = &loans->shm->links[rank].holder;
	uint32_t word;

	if (!loans->pools)
		return rank < ep->lenders && ep->lenders < ep->ranks ? holder_last_death(holder) :
								       0;
	/* Pairs with loans_begin_publishing(). */
	word = load_acquire(&loans->pools[rank].publisher);
	if (word && !generation_after(word_generation(word), word_generation(holder->word)) &&
	    holder_state(holder, word_generation(word)) == SHMBELL_HOLDER_DIED)
		return word;
	word = load_once(&loans->pools[rank].dead_publisher);
	/* Of a death that no refresh has found yet, we will hear. */
	if (generation_after(word_living(holder->word), word_generation(word)))
		return word;
	return loans->partners[rank].dead_publisher;
}

void subscriptions_changed(struct loans *loans, int rank)
{
	uint32_t dead = dead_publisher(loans, rank);
	bool died = dead && dead != loans->partners[rank].dead_publisher;

	loans->partners[rank].dead_publisher = dead;
	for_each_subscription(sub, loans)
	{
		if (rank < loans->ep->lenders && sub->number != LOST_JOBS)
			rankset_add(&sub->ready, rank);
		if (died && subscription_active(sub->word))
			sub->inlets[rank].untold = peer_at(loans, rank, word_generation(dead));
		/* It may have held anybody's jobs. */
		for (int other = 0; sub->serves && other < loans->ranks; other++) {
			sub->inlets[other].passed = sub->inlets[other].anchor = 0;
			if (sub->number != LOST_JOBS || other == loans->rank)
				rankset_add(&sub->ready, other);
		}
	}
}
