// SPDX-License-Identifier: MIT
/* What the rest of the library sees of loans: a rank's roles as one. */
#include "buffer/inlet.h"

#include <stdlib.h>

#include "base/error.h"
#include "buffer/outlet.h"
#include "buffer/patch.h"
#include "buffer/range.h"
#include "buffer/parcel.h"
#include "buffer/ship/ship.h"
#include "progress/progress.h"

/* Whether a call waits for what has happened. */
static bool take_answer(struct loans *loans)
{
	bool awaited = loans->awaited;

	loans->asked = loans->awaited = false;
	store_once(&loans->own->asked, 0);
	/* An answer that this wipes out is to something that the next look at the buffers finds. */
	fetch_set(&loans->own->answered, 0);
	trim_soon(loans);
	return awaited;
}

static uint32_t look(struct shm *shm, int rank)
{
	struct loans *loans = shm->loans;
	struct partner *partner = &loans->partners[rank];
	uint32_t news = 0;

	if (rank < loans->ep->lenders)
		news = subscriptions_look(loans, rank);
	parcels_look(loans);
	if (unlikely(partner->asked)) {
		subscribers_update(loans);
		news += outlets_answered(loans, rank);
	}
	if (unlikely(loans->asked) && load_once(&loans->own->answered))
		news += take_answer(loans);
	if (news)
		endpoint_event(loans->ep);
	return news;
}

/* The background thread's passes read no queues unless there are requests, and so make no look(). */
static void advance(struct handler *handler)
{
	struct loans *loans = container_of(handler, struct loans, handler);

	if (loans->watchers)
		subscribers_update(loans);
	parcels_look(loans);
	offers_advance(loans);
	if (loans->asked && load_once(&loans->own->answered) && take_answer(loans))
		endpoint_event(loans->ep);
	/* Once for all the ends that a pass has found. */
	if (loans->ends_found) {
		loans->ends_found = false;
		sweep(loans, false);
	}
	if (!loans->trim_waits && !loans->watchers)
		handler->advance = NULL;
}

void loans_listen(struct loans *loans, bool listens)
{
	loans->handler.advance = advance;
	background_listen(loans->ep->progress, listens);
}

static void changed(struct handler *handler, int changed_rank)
{
	struct loans *loans = container_of(handler, struct loans, handler);
	int rank = loans->ep->peers[changed_rank].local;

	if (rank < 0)
		return;
	subscriptions_changed(loans, rank);
	if (loans->partners[rank].holder == known_holder(loans, rank))
		return;
	loans->partners[rank].holder = known_holder(loans, rank);
	outlets_reset(loans, rank);
	if (!loans->pools)
		return;
	views_retire(loans, rank);
	ref_end_in_hand(loans, rank);
	parcels_doubt(loans, rank);
	loans->offers_due = true;
	loans->ends_found = true;
	handler->advance = advance;
	trim_soon(loans);
}

static void timer(struct handler *handler)
{
	struct loans *loans = container_of(handler, struct loans, handler);

	trim_now(loans);
	loans->offers_due |= !rankset_empty(&loans->refused);
	offers_advance(loans);
}

void loans_begin_publishing(struct loans *loans)
{
	loans->publishes = true;
	if (!loans->pools)
		return;
	store_once(&loans->own->dead_publisher, dead_publisher(loans, loans->rank));
	/* Pairs with dead_publisher(). */
	store_release(&loans->own->publisher, holder_word(loans->generation, SHMBELL_HOLDER_HELD));
}

static int start_on_device(struct loans *loans)
{
	const struct shm_layout *layout = &loans->shm->layout;
	struct subscription *sub = loans->subscriptions[0];
	struct endpoint *ep = loans->ep;
	struct view *view;
	int ret = view_create(loans, shm_at(loans->shm, layout->arenas), 0,
			      align_up((uint64_t)ep->lenders * layout->arena_stride, POOL_GRANULE),
			      true, &view);

	for (int lender = 0; lender < ep->lenders; lender++) {
		inlet_open(loans, sub, lender);
		if (!loans->shm->inherited)
			continue;
		/* A lender that joins now cannot tell our predecessor's bits from ours. */
		for (size_t i = 0; i < LOAN_BUFFERS / 64; i++)
			fetch_and(&sub->inlets[lender].shared->held[i], 0);
		inlet_tell(loans, &sub->inlets[lender], lender);
	}
	loans->lends = loans->rank < ep->lenders;
	if (!ret && loans->lends)
		ret = pool_start(loans, 0) ?: loans->shm->inherited ? account_inherit(loans) : 0;
	return ret;
}

static int start_in_ram(struct loans *loans, const struct shmbell_config *config)
{
	struct shm_pool *own = loans->own;
	int ret = 0;

	msg_use_ranges(loans->ep->msg, &loan_range_ops);
	store_once(&own->asked, 0);
	store_once(&own->retains, 0);
	store_once(&own->retained, 0);
	store_once(&own->loan_bytes, 0);
	store_once(&own->reserved_bytes, 0);
	account_count(loans, 0, 0);
	if (load_once(&own->ledger))
		ret = account_inherit(loans);
	if (ret)
		return ret;
	/* Ahead of our own memory, which may fit only in its place. */
	sweep(loans, false);
	loans->lends = !config->lenders || (uint32_t)loans->ep->rank < config->lenders;
	if (!loans->lends)
		return 0;
	ret = pool_start(loans, config->loan_bytes);
	if (!ret && config->lenders && config->lenders < (uint32_t)loans->ep->ranks)
		loans_begin_publishing(loans);
	return ret;
}

static struct loans *loans_create(struct shm *shm)
{
	struct endpoint *ep = shm->transport.ep;
	struct loans *loans =
		calloc(1, sizeof(*loans) + shm->layout.ranks * sizeof(struct partner));

	if (!loans)
		return NULL;
	loans->shm = shm;
	loans->ep = ep;
	loans->rank = shm->region->rank;
	loans->ranks = (int)shm->layout.ranks;
	loans->holders = shm->region->status->rank;
	loans->common = shm_at(shm, shm->layout.subscriptions);
	loans->notes = &loans->no_notes;
	if (shm->layout.pool_words) {
		loans->pools = shm_at(shm, shm->layout.pool_words);
		loans->own = &loans->pools[loans->rank];
		loans->notes = &loans->own->notes;
	}
	loans->generation = shm->region->generation;
	loans->frame_mask = shm->layout.frame_slots - 1;
	loans->stale = true;
	loans->rover = &loans->out;
	list_init(&loans->views);
	list_init(&loans->snapshot_node);
	list_init(&loans->out);
	list_init(&loans->old_banks);
	list_init(&loans->patches);
	list_init(&loans->subscribers);
	list_init(&loans->topics);
	list_init(&loans->retained);
	list_init(&loans->jobs);
	list_init(&loans->offers);
	keyed_init(&loans->holds_by_data);
	keyed_init(&loans->relays);
	arena_init(&loans->arena);
	for (int rank = 0; rank < loans->ranks; rank++) {
		list_init(&loans->partners[rank].views);
		loans->partners[rank].holder = known_holder(loans, rank);
		loans->partners[rank].dead_publisher = dead_publisher(loans, rank);
	}
	loans->handler.changed = changed;
	loans->handler.timer = timer;
	list_add_tail(&loans->handler.node, &ep->handlers);
	return loans;
}

int loans_init(struct endpoint *ep, const struct shmbell_config *config)
{
	struct shm *shm = ep->shared ? to_shm(ep->shared) : NULL;
	struct loans *loans;
	int ret;

	if (!shm || !ep->lenders)
		return 0;
	shm->loans = ep->loans = loans = loans_create(shm);
	if (!loans)
		return fail(ENOMEM, "out of memory");
	shm->look_at_frames = look;
	ret = snapshot_register(loans) ?: subscription_create(loans, 0);
	ret = ret ?: loans->pools ? start_in_ram(loans, config) : start_on_device(loans);
	if (ret || ep->shared == ep->transport)
		return ret;
	ep->features |= SHMBELL_FEATURE_LOANS;
	return ship_start(loans);
}

void loans_leave(struct endpoint *ep)
{
	if (ep->loans && ep->loans->ship)
		consign_drain(ep->loans->ship);
}

/* Survivors do the same after a death, but only in their next call. */
static void give_up_memory(struct loans *loans)
{
	struct endpoint *ep = loans->ep;

	/* No timer is to start any more. */
	loans->trim_due = true;
	retain_end(loans);
	if (ep->lost && ep->lost(ep))
		return;
	holds_end_all(loans);
	sweep(loans, true);
}

void loans_destroy(struct endpoint *ep)
{
	struct loans *loans = ep->loans;

	if (!loans)
		return;
	list_del(&loans->handler.node);
	ship_destroy(loans->ship);
	snapshot_unregister(loans);
	if (loans->pools)
		give_up_memory(loans);
	patches_destroy(loans);
	parcels_destroy(loans);
	subscriptions_destroy(loans);
	for (int rank = 0; rank < loans->ranks; rank++)
		outlets_destroy(loans, rank);
	while (!list_empty(&loans->views))
		view_destroy(loans, container_of(loans->views.next, struct view, node));
	ledgers_close(loans);
	for (size_t chunk = 0; chunk < TABLE_CHUNKS; chunk++)
		free(loans->holds.chunk[chunk]);
	keyed_reset(&loans->holds_by_data);
	keyed_reset(&loans->relays);
	arena_destroy(&loans->arena);
	free(loans);
	ep->loans = NULL;
}
