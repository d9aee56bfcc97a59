// SPDX-License-Identifier: MIT
/* The ranks that we deal with: their lives, their packets, and the state that each side tells. */
#include "buffer/ship/party.h"

#include <stdlib.h>

#include "base/error.h"

void party_lacks_memory(struct shipping *ship, shmbell_peer peer)
{
	endpoint_break(ship->ep, peer_rank(peer), "there is no memory to keep track of frames");
}

void ship_answered(struct shipping *ship)
{
	if (ship->awaited)
		endpoint_event(ship->ep);
	ship->awaited = false;
}

static void end(struct shipping *ship, struct party *party)
{
	if (party->ended)
		return;
	party->ended = true;
	list_del(&party->rank.due);
	list_del(&party->rank.subscriber);
	consign_end(ship, party);
	landing_end(ship, party);
	dock_end(ship, party);
}

static struct party *create(struct shipping *ship)
{
	struct party *party = calloc(1, sizeof(*party));

	if (!party)
		return NULL;
	list_add_tail(&party->rank.node, &ship->all);
	list_init(&party->rank.due);
	list_init(&party->rank.subscriber);
	list_init(&party->rank.ready);
	list_init(&party->rank.stops);
	list_init(&party->rank.hauls);
	list_init(&party->rank.handovers);
	list_init(&party->rank.early);
	list_init(&party->rank.queue);
	return party;
}

struct party *party_get(struct shipping *ship, shmbell_peer peer)
{
	struct party **place = &ship->parties[peer_rank(peer)], *party = *place;

	if (party && !peer_after(peer, party->peer))
		return party->peer == peer ? party : NULL;
	if (party) {
		/* Others may tell of a successor before the roster does. */
		end(ship, party);
		dock_clear(ship, party);
		memset(party, 0, offsetof(struct party, rank));
	} else {
		*place = party = create(ship);
	}
	if (!party) {
		party_lacks_memory(ship, peer);
		return NULL;
	}
	party->peer = party->next.taker = peer;
	party->ended = is_end(endpoint_resolve(ship->ep, &peer));
	return party;
}

void party_stir(struct shipping *ship, struct party *party)
{
	if (party->ended || !list_empty(&party->rank.due))
		return;
	list_add_tail(&party->rank.due, &ship->due);
	ship->ep->work++;
}

void party_send_state(struct shipping *ship, struct party *party)
{
	party->state_due = party->told = true;
	party_stir(ship, party);
}

void party_learn(struct shipping *ship, struct party *party, uint32_t word, bool publishes)
{
	if (publishes && !party->publishes) {
		party->publishes = true;
		party_send_state(ship, party);
	}
	/* The registrar's word may be older than the party's own. */
	if (party->ended || !after(word & -SUBSCRIPTION_SERIAL, party->word & -SUBSCRIPTION_SERIAL))
		return;
	party->word = party->next.subscription = word;
	party->next.for_all = 0;
	list_del(&party->rank.subscriber);
	if (subscription_active(word))
		list_add_tail(&party->rank.subscriber, &ship->subscribers);
	ship->unsorted = true;
	party_send_state(ship, party);
	ship_answered(ship);
}

static bool take_packet(struct shipping *ship, struct party *party, const struct packet *packet)
{
	struct ship_header header;

	memcpy(&header, packet->header, sizeof(header));
	switch (header.type) {
	case SHIP_ENROL:
	case SHIP_LIST:
	case SHIP_SUMMONS:
		return registry_deliver(ship, party, &header, packet);
	case SHIP_STATE:
		party->heard = header.heard;
		party_learn(ship, party, header.word, header.publishes);
		return party->ended || consign_deliver(ship, party, &header);
	case SHIP_BEGIN:
	case SHIP_PIECE:
		return party->ended || landing_deliver(ship, party, &header, packet);
	case SHIP_HANDOVER:
		return dock_deliver(ship, party, packet);
	default:
		return false;
	}
}

/* A short path may have brought the packet, and would go on making no pass. */
static void call_for_pass(struct shipping *ship)
{
	if (list_empty(&ship->due))
		return;
	rankset_add(&ship->ep->readable, ship->ep->rank);
	endpoint_nudge(ship->ep, false);
}

static void deliver(struct handler *handler, const struct packet *packet)
{
	struct shipping *ship = container_of(handler, struct shipping, handler);
	struct party *party;

	if (packet->context != CONTEXT_FRAMES)
		return;
	party = party_get(ship, packet->peer);
	if (party && !take_packet(ship, party, packet))
		endpoint_break(ship->ep, peer_rank(packet->peer),
			       "what it says of frames is nonsense");
	call_for_pass(ship);
}

bool party_emit(struct shipping *ship, struct party *party, const struct ship_header *header,
		const struct iovec *iov, size_t bytes)
{
	struct transport *t = ship->ep->peers[peer_rank(party->peer)].transport;
	struct payload payload = { .iov = iov };
	struct packet packet = { .kind = PACKET_COLLECTIVE,
				 .context = CONTEXT_FRAMES,
				 .peer = party->peer,
				 .header = header,
				 .bytes = bytes };
	int ret;

	if (peer_rank(party->peer) == ship->ep->rank) {
		packet.data = bytes ? iov->iov_base : NULL;
		take_packet(ship, party, &packet);
		return true;
	}
	ret = t->ops->emit(t, &packet, &payload);
	if (ret == -EAGAIN || ret == -ENOMEM)
		return false;
	ship->ep->work++;
	return true;
}

/* A state says all there is to say, so changes merge while it waits. */
static bool flush_state(struct shipping *ship, struct party *party)
{
	const struct ship_header state = {
		.type = SHIP_STATE,
		.publishes = ship->publishes,
		.word = ship->word,
		.heard = party->word,
		.arrived = party->latest,
		.landed = party->landed,
		.passed = party->passed,
		.credit = party->credit,
	};

	party->state_due = party->state_due && !party_emit(ship, party, &state, NULL, 0);
	return !party->state_due;
}

/* A party that the endpoint has yet to hear of is stirred again when it does. */
void ship_flush(struct shipping *ship)
{
	struct party *party;
	struct list stuck;

	list_init(&stuck);
	while ((party = list_first(&ship->due, struct party, rank.due))) {
		list_del(&party->rank.due);
		if (party_held(ship, party) &&
		    !(registry_flush(ship, party) && landing_flush(ship, party) &&
		      flush_state(ship, party) && consign_flush(ship, party)))
			list_move_tail(&party->rank.due, &stuck);
	}
	while (!list_empty(&stuck))
		list_move_tail(stuck.next, &ship->due);
}

static void advance(struct handler *handler)
{
	struct shipping *ship = container_of(handler, struct shipping, handler);

	if (!list_empty(&ship->due))
		ship_flush(ship);
}

static bool is_elsewhere(const struct shipping *ship, int rank)
{
	return endpoint_holder(ship->ep, rank) && rank_here(ship->loans, rank) < 0;
}

static void changed(struct handler *handler, int rank)
{
	struct shipping *ship = container_of(handler, struct shipping, handler);
	struct party *party = ship->parties[rank];

	ship->spread |= is_elsewhere(ship, rank);
	if (party) {
		shmbell_peer peer = party->peer;

		if (is_end(endpoint_resolve(ship->ep, &peer)))
			end(ship, party);
		party_stir(ship, party);
		dock_changed(ship, party);
	}
	registry_changed(ship, rank);
	call_for_pass(ship);
}

int ship_start(struct loans *loans)
{
	struct endpoint *ep = loans->ep;
	struct shipping *ship =
		calloc(1, sizeof(*ship) + (size_t)ep->ranks * sizeof(struct party *));

	if (!ship)
		return fail(ENOMEM, "out of memory");
	ship->loans = loans;
	ship->ep = ep;
	list_init(&ship->all);
	list_init(&ship->due);
	list_init(&ship->subscribers);
	list_init(&ship->consignments);
	list_init(&ship->ready);
	for (int rank = 0; rank < ep->ranks; rank++)
		ship->spread |= is_elsewhere(ship, rank);
	ship->handler =
		(struct handler){ .advance = advance, .changed = changed, .deliver = deliver };
	list_add_tail(&ship->handler.node, &ep->handlers);
	loans->ship = ship;
	return 0;
}

void ship_destroy(struct shipping *ship)
{
	struct party *party, *next;

	if (!ship)
		return;
	list_del(&ship->handler.node);
	list_free(&ship->consignments);
	list_for_each_entry_safe(party, next, &ship->all, rank.node) {
		landing_destroy(party);
		list_free(&party->rank.early);
		list_free(&party->rank.queue);
		free(party);
	}
	ship->loans->ship = NULL;
	free(ship);
}
