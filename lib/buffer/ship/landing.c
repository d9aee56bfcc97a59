// SPDX-License-Identifier: MIT
/* A receiver's side: putting a frame in our pool, and handing it to this machine's takers. */
#include "buffer/ship/party.h"

#include <stdlib.h>

#include "buffer/hold.h"

struct landing {
	struct holding *hold; /* NULL if there was no memory for the frame */
	uint64_t tag, bytes, filled;
	uint32_t
		users; /* its publisher while it comes in, and then the takers that have no share */
	uint32_t count;
	struct stop stops[];
};

/* One that is not owed stays after it is sent, so that a taker that is stopped keeps only a few. */
struct pending {
	struct list node;
	struct landing *landing; /* NULL once it has its share */
	struct handover handover;
	bool sent;
};

static void landing_put(struct shipping *ship, struct landing *landing)
{
	if (!landing || --landing->users)
		return;
	if (landing->hold)
		hold_end(ship->loans, landing->hold);
	free(landing);
}

static void pending_free(struct shipping *ship, struct pending *pending)
{
	landing_put(ship, pending->landing);
	list_del(&pending->node);
	free(pending);
}

static void withdraw(struct shipping *ship, struct pending *pending)
{
	if (pending->handover.share.link)
		share_revoke(ship->loans, &pending->handover.share);
	pending_free(ship, pending);
}

/* A taker that drops frames would keep only @publisher's latest @room, so take back the others. */
static void prune(struct shipping *ship, struct party *taker, shmbell_peer publisher, uint32_t room)
{
	struct list *head = &taker->rank.handovers;

	for (struct list *node = head->prev; node != head;) {
		struct pending *pending = container_of(node, struct pending, node);
		const struct handover *handover = &pending->handover;

		node = node->prev;
		if (pending->sent && !share_waits(ship->loans, &handover->share))
			pending_free(ship, pending);
		else if (handover->publisher != publisher || (handover->stop.flags & STOP_OWED))
			continue;
		else if (room)
			room--;
		else
			withdraw(ship, pending);
	}
}

static void hand_over(struct shipping *ship, const struct party *publisher, const struct stop *stop)
{
	struct party *taker = party_get(ship, stop->taker);
	struct landing *landing = publisher->landing;
	struct pending *pending;

	if (!taker || taker->ended)
		return;
	pending = calloc(1, sizeof(*pending));
	if (!pending) {
		party_lacks_memory(ship, publisher->peer);
		return;
	}
	pending->landing = landing;
	landing->users++;
	pending->handover.publisher = publisher->peer;
	pending->handover.stop = *stop;
	pending->handover.tag = landing->tag;
	pending->handover.bytes = landing->bytes;
	list_add_tail(&pending->node, &taker->rank.handovers);
	party_stir(ship, taker);
	if (!(stop->flags & STOP_OWED))
		prune(ship, taker, publisher->peer,
		      subscription_depth(ship->loans, stop->subscription));
}

/* Not before the endpoint has heard of the taker, and so knows its rank in the region. */
static void make_share(struct shipping *ship, struct pending *pending)
{
	struct holding *hold = pending->landing->hold;
	struct handover *handover = &pending->handover;

	/* If that fails, it has no link, and the taker counts the frame as missed. */
	if (hold)
		share_make(ship->loans, hold, hold->data, handover->stop.taker,
			   !(handover->stop.flags & FRAME_FOR_ALL), &handover->share);
	landing_put(ship, pending->landing);
	pending->landing = NULL;
}

bool landing_flush(struct shipping *ship, struct party *party)
{
	const struct ship_header header = { .type = SHIP_HANDOVER };
	struct pending *pending, *next;

	list_for_each_entry_safe(pending, next, &party->rank.handovers, node) {
		struct iovec iov = { &pending->handover, sizeof(pending->handover) };

		if (pending->landing)
			make_share(ship, pending);
		if (!pending->sent && !party_emit(ship, party, &header, &iov, iov.iov_len))
			return false;
		pending->sent = true;
		if ((pending->handover.stop.flags & STOP_OWED) ||
		    !share_waits(ship->loans, &pending->handover.share))
			pending_free(ship, pending);
	}
	return true;
}

/* A frame that is still coming in has been given up by its publisher. */
static bool begin(struct shipping *ship, struct party *party, const struct ship_header *header,
		  const struct packet *packet)
{
	size_t bytes = header->stops * sizeof(struct stop);
	struct landing *landing;

	landing_put(ship, party->landing);
	party->landing = NULL;
	if (header->stops > MAX_RANKS || bytes > packet->bytes ||
	    header->bytes > SHMBELL_POOL_LIMIT)
		return false;
	party->landing = landing = calloc(1, sizeof(*landing) + bytes);
	if (!landing) {
		party_lacks_memory(ship, party->peer);
		return false;
	}
	landing->tag = header->tag;
	landing->bytes = header->bytes;
	landing->users = 1;
	memcpy(landing->stops, packet->data, bytes);
	for (; landing->count < header->stops; landing->count++) {
		shmbell_peer taker = landing->stops[landing->count].taker;

		if (!peer_exact(taker) || !peer_valid(taker, ship->ep->ranks) ||
		    peer_rank(taker) == peer_rank(party->peer) ||
		    (peer_rank(taker) == ship->ep->rank &&
		     peer_generation(taker) != ship->loans->generation))
			return false;
	}
	landing->hold = borrow_for_landing(ship->loans, header->bytes);
	return true;
}

bool landing_deliver(struct shipping *ship, struct party *party, const struct ship_header *header,
		     const struct packet *packet)
{
	size_t skipped = header->type == SHIP_BEGIN ? header->stops * sizeof(struct stop) : 0;
	size_t bytes = packet->bytes - skipped;
	struct landing *landing;

	if (header->type == SHIP_BEGIN && !begin(ship, party, header, packet))
		return false;
	landing = party->landing;
	if (!landing || bytes > landing->bytes - landing->filled)
		return false;
	if (landing->hold && bytes)
		memcpy(landing->hold->data + landing->filled, (const char *)packet->data + skipped,
		       bytes);
	landing->filled += bytes;
	if (landing->filled == landing->bytes) {
		for (uint32_t i = 0; i < landing->count; i++)
			hand_over(ship, party, &landing->stops[i]);
		landing_put(ship, landing);
		party->landing = NULL;
	}
	/* After the handovers, so that one state tells of this and of our own landing. */
	party->credit += ship_cost(packet->bytes);
	party_send_state(ship, party);
	return true;
}

void landing_end(struct shipping *ship, struct party *party)
{
	struct pending *pending, *next;

	landing_put(ship, party->landing);
	party->landing = NULL;
	list_for_each_entry_safe(pending, next, &party->rank.handovers, node)
		withdraw(ship, pending);
}

void landing_destroy(struct party *party)
{
	struct pending *pending;

	free(party->landing);
	list_for_each_entry(pending, &party->rank.handovers, node)
		if (pending->landing && !--pending->landing->users)
			free(pending->landing);
	list_free(&party->rank.handovers);
}
