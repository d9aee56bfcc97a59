// SPDX-License-Identifier: MIT
/*
 * A taker's side: its queues of frames from other machines. Each frame's share is opened as it comes,
 * so that it outlives its receiver. Frames that came through different receivers are put in order here.
 */
#include "buffer/ship/party.h"

#include <stdlib.h>

#include "buffer/inlet.h"

struct docked {
	struct list node;
	struct handover handover;
	struct open_share open; /* without data if the frame is lost */
	int maker; /* of the share, by its rank in the region */
};

static void discard(struct shipping *ship, struct docked *docked)
{
	if (docked->open.data)
		share_close(ship->loans, &docked->open);
	list_del(&docked->node);
	free(docked);
}

/* Take it out of the queue, which gives its publisher room. */
static void pass(struct shipping *ship, struct party *party, struct docked *docked)
{
	party->rank.queued--;
	if ((docked->handover.stop.flags & STOP_OWED) &&
	    docked->handover.publisher == party->peer) {
		party->passed++;
		party_send_state(ship, party);
	}
	discard(ship, docked);
}

static struct docked *front(const struct party *party)
{
	return list_first(&party->rank.queue, struct docked, node);
}

static bool unwanted(const struct shipping *ship, const struct docked *docked)
{
	const struct stop *stop = &docked->handover.stop;

	return !docked->open.data ||
	       ((stop->flags & FRAME_FOR_ALL) && stop->subscription != ship->word);
}

void dock_changed(struct shipping *ship, struct party *party)
{
	if (list_empty(&party->rank.ready))
		list_add_tail(&party->rank.ready, &ship->ready);
}

static void admit(struct shipping *ship, struct party *party, struct docked *docked)
{
	struct docked *oldest, *next;

	party->latest = docked->handover.stop.number;
	party->landed += docked->handover.stop.flags & STOP_OWED;
	party_send_state(ship, party);
	list_move_tail(&docked->node, &party->rank.queue);
	party->rank.queued++;
	if (unwanted(ship, docked)) {
		pass(ship, party, docked);
		return;
	}
	list_for_each_entry_safe(oldest, next, &party->rank.queue, node) {
		if (!(ship->word & SUBSCRIPTION_DROPS) ||
		    party->rank.queued <= subscription_depth(ship->loans, ship->word))
			break;
		pass(ship, party, oldest);
	}
	dock_changed(ship, party);
	endpoint_event(ship->ep);
}

/* One with an old number has been sent twice, or was not owed and has been overtaken. */
static void sort_in(struct shipping *ship, struct party *party, struct docked *docked)
{
	struct docked *early, *next;

	list_for_each_entry(early, &party->rank.early, node)
		if (after(early->handover.stop.number, docked->handover.stop.number))
			break;
	list_add_tail(&docked->node, early ? &early->node : &party->rank.early);
	list_for_each_entry_safe(early, next, &party->rank.early, node) {
		if (!after(early->handover.stop.number, party->latest))
			discard(ship, early);
		else if (after(early->handover.stop.owed_before, party->landed))
			break;
		else
			admit(ship, party, early);
	}
}

bool dock_deliver(struct shipping *ship, const struct party *receiver, const struct packet *packet)
{
	struct open_share open;
	struct handover handover;
	struct docked *docked;
	struct party *party;
	int ret = -ENOMEM;

	if (packet->bytes != sizeof(handover))
		return false;
	memcpy(&handover, packet->data, sizeof(handover));
	if (!peer_exact(handover.publisher) || !peer_valid(handover.publisher, ship->ep->ranks) ||
	    peer_rank(handover.publisher) == ship->ep->rank)
		return false;
	if (handover.share.link)
		ret = share_open(ship->loans, peer_rank(receiver->peer), &handover.share,
				 handover.bytes, &open);
	/* The receiver has dropped it, or has ended; then it comes again if we are owed it. */
	if (ret == -ECANCELED)
		return true;
	party = party_get(ship, handover.publisher);
	docked = party && !party->closed ? calloc(1, sizeof(*docked)) : NULL;
	if (docked) {
		docked->handover = handover;
		docked->open = ret ? (struct open_share){ 0 } : open;
		docked->maker = ship->ep->peers[peer_rank(receiver->peer)].local;
		party->published = true;
		sort_in(ship, party, docked);
		return ret != -EPROTO;
	}
	if (!ret)
		share_close(ship->loans, &open);
	if (party && !party->closed)
		party_lacks_memory(ship, party->peer);
	return true;
}

void dock_resubscribed(struct shipping *ship, struct party *party)
{
	struct docked *docked, *next;

	list_for_each_entry_safe(docked, next, &party->rank.queue, node)
		if (unwanted(ship, docked))
			pass(ship, party, docked);
}

/* Whether it was a death may not be known yet. */
void dock_end(struct shipping *ship, struct party *party)
{
	if ((party->publishes || party->published) && subscription_active(ship->word))
		party->rank.inlet.untold = party->peer;
	dock_changed(ship, party);
}

void dock_clear(struct shipping *ship, struct party *party)
{
	struct docked *docked, *next;

	list_for_each_entry_safe(docked, next, &party->rank.early, node)
		discard(ship, docked);
}

struct inlet *dock_inlet(const struct shipping *ship, int rank)
{
	return ship->parties[rank] ? &ship->parties[rank]->rank.inlet : NULL;
}

/* What a take would give: an end, 0 for the frame at the front, or -EINPROGRESS. */
static int look(struct shipping *ship, struct party *party)
{
	struct inlet *inlet = &party->rank.inlet;
	shmbell_peer next = front(party) ? front(party)->handover.publisher : 0, peer;
	int ret;

	if (inlet->untold && endpoint_resolve(ship->ep, &inlet->untold) == -EPIPE)
		inlet->untold = 0;
	ret = inlet_end(ship->loans, inlet, next, &peer);
	/* The caller must be able to answer the frame's publisher. */
	if (ret || (next && endpoint_resolve(ship->ep, &next) != -EINVAL))
		return ret;
	list_del(&party->rank.ready);
	return -EINPROGRESS;
}

static uint64_t count_missed(const struct shipping *ship, struct party *party,
			     const struct handover *handover)
{
	const struct shm_frame counts = { .buffer = handover->stop.flags,
					  .subscription = handover->stop.subscription,
					  .for_all = handover->stop.for_all,
					  .for_one = handover->stop.for_one };
	struct inlet *inlet = &party->rank.inlet;

	if (party->rank.counted != handover->publisher)
		inlet->for_all = inlet->for_one = 0;
	party->rank.counted = handover->publisher;
	return inlet_count_missed(inlet, ship->word, &counts);
}

/* Its receiver has published it to us too, and calls tell the two apart by their addresses. */
static int move_to_other_view(struct loans *loans, struct docked *docked)
{
	struct open_share *open = &docked->open;
	struct view *view;
	int ret = view_find(loans, docked->maker, docked->handover.share.offset, open->view->bytes,
			    open->view->writable, &view);

	if (ret)
		return ret;
	view->holds++;
	open->data = view->memory + (docked->handover.share.offset - view->offset);
	view_put(loans, open->view);
	open->view = view;
	return 0;
}

static int take_front(struct shipping *ship, struct party *party, struct shmbell_frame *frame)
{
	struct docked *docked = front(party);
	const struct handover *handover = &docked->handover;
	struct open_share *open = &docked->open;
	struct loans *loans = ship->loans;
	struct holding *hold;
	int ret = holds_prepare(loans);

	if (!ret && hold_is_at(loans, open->data))
		ret = move_to_other_view(loans, docked);
	if (ret)
		return ret;
	hold = hold_add(loans, open->view, handover->share.offset, handover->bytes);
	hold->writable = open->view->writable;
	hold->shared = open->ref;
	hold->link = open->link;
	hold->root = load_once(&open->ref->root);
	view_put(loans, open->view);
	open->data = NULL;
	frame->status.peer = party->rank.inlet.publisher = handover->publisher;
	frame->status.tag = handover->tag;
	frame->missed = count_missed(ship, party, handover);
	inlet_deliver(loans, loans->subscriptions[0], hold, frame);
	pass(ship, party, docked);
	ship_flush(ship);
	return 0;
}

static int take(struct shipping *ship, struct party *party, struct shmbell_frame *frame)
{
	int ret = look(ship, party);

	if (ret == -EINPROGRESS)
		return ret;
	list_move_tail(&party->rank.ready, &ship->ready);
	if (!ret)
		return take_front(ship, party, frame);
	inlet_report_end(ship->loans, &party->rank.inlet,
			 front(party) ? front(party)->handover.publisher : 0, frame);
	if (frame->status.peer == party->peer) {
		party->closed = true;
		dock_clear(ship, party);
	}
	return ret;
}

int dock_take(struct shipping *ship, int from, shmbell_peer ended, struct shmbell_frame *frame)
{
	struct party *party;

	if (from == SHMBELL_ANY_RANK)
		return dock_ready(ship, from) ?
			       take(ship, list_first(&ship->ready, struct party, rank.ready),
				    frame) :
			       -EINPROGRESS;
	if (ended && !ship->parties[from])
		party_get(ship, ended);
	party = ship->parties[from];
	if (!party)
		return -EINPROGRESS;
	if (ended)
		inlet_expect_end(&party->rank.inlet, ended);
	return take(ship, party, frame);
}

bool dock_ready(struct shipping *ship, int from)
{
	struct party *party;

	if (from != SHMBELL_ANY_RANK)
		return ship->parties[from] && look(ship, ship->parties[from]) != -EINPROGRESS;
	while ((party = list_first(&ship->ready, struct party, rank.ready)))
		if (look(ship, party) != -EINPROGRESS)
			return true;
	return false;
}
