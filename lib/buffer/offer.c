// SPDX-License-Identifier: MIT
/*
 * The descriptors of jobs. Nobody knows who will take a job, so its publisher keeps copies until it is
 * finished, and offers a parcel to each worker. One that has none passes the job over. The winner tells
 * the others to close theirs, and if it ends with the job, they are offered new ones.
 *
 * A job names one worker that has a parcel, its keeper. Once the publisher has ended, a worker without
 * one leaves the job to the keeper. If that no longer serves, it takes the job and reports the loss.
 */
#include "buffer/parcel.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "buffer/outlet.h"
#include "progress/progress.h"

#define RETRY_PERIOD (SECOND / 10)

struct offer {
	struct list node; /* the oldest first */
	uint64_t link, tag;
	uint64_t state; /* the job's, when it last began to wait */
	struct rankset offered; /* since then */
	struct attachment *attachment;
};

int offer_prepare(struct loans *loans)
{
	if (!loans->spare_offer)
		loans->spare_offer = malloc(sizeof(struct offer));
	return loans->spare_offer ? background_prepare(loans->ep->progress) :
				    fail(ENOMEM, "out of memory");
}

static void remove_offer(struct loans *loans, struct offer *offer)
{
	attachment_put(offer->attachment);
	list_del(&offer->node);
	free(offer);
	if (list_empty(&loans->offers))
		subscribers_watch(loans, false);
}

/* No news says that descriptors or memory are to be had again, so a timer does. */
static void offer_to(struct loans *loans, struct offer *offer, struct shm_ref *job, int rank)
{
	int ret = shm_parcel_post(loans->shm, rank, parcel_key(offer->link), offer->attachment->fds,
				  offer->attachment->count);

	if (ret) {
		rankset_add(ret == -EAGAIN ? &loans->crowded : &loans->refused, rank);
		if (ret != -EAGAIN)
			timer_set(loans->ep->progress, clock_now() + RETRY_PERIOD);
		return;
	}
	rankset_add(&offer->offered, rank);
	/* Its worker may be changing the other flags. */
	fetch_and(&job->flags, ((1U << JOB_KEEPER_SHIFT) - 1) & ~JOB_KEPT);
	fetch_or(&job->flags, JOB_KEPT | (uint32_t)rank << JOB_KEEPER_SHIFT);
	/* Pairs with subscriptions_look(). */
	fetch_add(&loans->own->changes, 1);
	shm_notify(loans->shm, &loans->shm->links[rank]);
	/* Pairs with claim(): if the winner's note came before this parcel, we see that it has won. */
	if (load_ordered(&job->state) != offer->state)
		parcels_note(loans, rank, loans->rank);
}

static void advance(struct loans *loans, struct offer *offer)
{
	const struct ref *ref = ref_of(loans, offer->link);
	const struct outlet *outlet;
	struct shm_ref job;

	if (!ref || ref_read(loans, offer->link, &job) ||
	    !ref_alive(loans, offer->link, job.state, &job)) {
		/* One that left the topic as its parcel came has had no note. */
		for_each_rank(rank, &offer->offered)
			if (!rank_serves(loans, rank, offer->tag))
				parcels_note(loans, rank, loans->rank);
		remove_offer(loans, offer);
		return;
	}
	if (!job_waits(loans, &job))
		return;
	if (job.state != offer->state)
		offer->offered = (struct rankset){ 0 };
	offer->state = job.state;
	list_for_each_entry(outlet, &loans->subscribers, node) {
		int rank = outlet->rank;

		if (outlet->serves && topic_has(outlet->tag, outlet->mask, offer->tag) &&
		    rank != loans->rank && !rankset_has(&offer->offered, rank) &&
		    !rankset_has(&loans->crowded, rank) && !rankset_has(&loans->refused, rank))
			offer_to(loans, offer, ref->shared, rank);
	}
}

void offers_advance(struct loans *loans)
{
	struct offer *offer, *next;

	if (list_empty(&loans->offers))
		return;
	subscribers_update(loans);
	for_each_rank(rank, &loans->crowded)
		loans->offers_due |= !shm_parcel_room(loans->shm, rank);
	if (!loans->offers_due)
		return;
	loans->offers_due = false;
	loans->crowded = loans->refused = (struct rankset){ 0 };
	list_for_each_entry_safe(offer, next, &loans->offers, node)
		advance(loans, offer);
}

void offer_add(struct loans *loans, const struct ref *job, const struct source *source)
{
	struct offer *offer = loans->spare_offer;

	if (list_empty(&loans->offers))
		subscribers_watch(loans, true);
	loans->spare_offer = NULL;
	*offer = (struct offer){ .link = job->link,
				 .tag = source->tag,
				 .attachment = attachment_get(source->attachment) };
	list_add_tail(&offer->node, &loans->offers);
	loans->offers_due = true;
	offers_advance(loans);
}

void offers_renew(struct loans *loans, int rank)
{
	struct offer *offer;

	list_for_each_entry(offer, &loans->offers, node)
		rankset_remove(&offer->offered, rank);
	loans->offers_due = true;
}

void offers_end(struct loans *loans)
{
	struct offer *offer, *next;

	list_for_each_entry_safe(offer, next, &loans->offers, node)
		remove_offer(loans, offer);
	free(loans->spare_offer);
}

static struct offer *own_offer(const struct loans *loans, uint64_t link)
{
	struct offer *offer;

	if (link_rank(link) != loans->rank)
		return NULL;
	list_for_each_entry(offer, &loans->offers, node)
		if (offer->link == link)
			break;
	return offer;
}

int offer_find(struct loans *loans, uint64_t link, const struct shm_ref *job)
{
	/* Read first, so that no parcel can follow the search. */
	bool may_come = generation_lives(loans, link_rank(link), job->from);
	int ret = own_offer(loans, link) ? 0 : parcel_find(loans, link), keeper;
	struct shm_ref last;

	if (ret != -ENOENT || may_come || ref_read(loans, link, &last))
		return ret;
	keeper = (int)(last.flags >> JOB_KEEPER_SHIFT);
	if (!(last.flags & JOB_KEPT) || keeper == loans->rank || keeper >= loans->ranks ||
	    !rank_serves(loans, keeper, job->tag))
		return 0;
	rankset_add(&loans->deferred, link_rank(link));
	return -ENOENT;
}

void offer_accept(struct loans *loans, struct holding *hold, uint64_t tag, struct attachment *spare,
		  struct shmbell_frame *frame)
{
	const struct offer *own = own_offer(loans, hold->link);

	hold->attachment = own ? attachment_get(own->attachment) : spare;
	if (own)
		attachment_put(spare);
	else if (!parcel_find(loans, hold->link))
		attachment_claim(loans, spare, hold->link);
	if (!hold->attachment->count)
		frame->flags |= SHMBELL_FRAME_DESCRIPTORS_LOST;
	/* Our own rank too, which may have been offered them twice. */
	for (int rank = 0; rank < loans->ranks; rank++)
		if (rank_serves(loans, rank, tag))
			parcels_note(loans, rank, link_rank(hold->link));
}
