// SPDX-License-Identifier: MIT
/*
 * How publishers to all and subscribers find each other, without a word to ranks that are neither.
 *
 * Each enrols with the registrar, which answers with those of the other kind that have enrolled before.
 * From then on the two talk directly. When the registrar changes, all enrol anew. The new one
 * cannot know whom to expect, so it summons every rank, and answers none until all have come.
 */
#include "buffer/ship/party.h"

#include <stdlib.h>

#include "base/clock.h"

#define PATIENCE SECOND /* for a publisher that may be stopped */

struct subscribe_waiter {
	struct waiter waiter;
	struct shipping *ship;
};

static shmbell_peer find_registrar(const struct endpoint *ep)
{
	int rank = 0;

	while (rank < ep->rank && !word_held(endpoint_holder(ep, rank)))
		rank++;
	return peer_make(rank, word_generation(endpoint_holder(ep, rank)));
}

void registry_enrol(struct shipping *ship)
{
	struct party *registrar;

	ship->registrar = find_registrar(ship->ep);
	ship->enrolment++;
	registrar = party_get(ship, ship->registrar);
	if (!registrar)
		return;
	registrar->enrolment_due = true;
	party_stir(ship, registrar);
}

static void summon(struct shipping *ship)
{
	ship->summoned = true;
	for (int rank = 0; rank < ship->ep->ranks; rank++) {
		uint32_t word = endpoint_holder(ship->ep, rank);
		struct party *party =
			word_held(word) ? party_get(ship, peer_make(rank, word_generation(word))) :
					  NULL;

		if (!party)
			continue;
		rankset_add(&ship->unenrolled, rank);
		party->summons_due = true;
		party_stir(ship, party);
	}
}

static void expect_no_more(struct shipping *ship, int rank)
{
	struct party *party;

	if (!rankset_has(&ship->unenrolled, rank))
		return;
	rankset_remove(&ship->unenrolled, rank);
	if (rankset_empty(&ship->unenrolled))
		list_for_each_entry(party, &ship->all, rank.node)
			party_stir(ship, party);
}

void registry_changed(struct shipping *ship, int rank)
{
	if (!word_held(endpoint_holder(ship->ep, rank)))
		expect_no_more(ship, rank);
	if (ship->registrar && rank <= peer_rank(ship->registrar) &&
	    find_registrar(ship->ep) != ship->registrar)
		registry_enrol(ship);
}

static bool read_list(struct shipping *ship, const struct ship_header *header,
		      const struct packet *packet)
{
	if (packet->bytes % sizeof(struct listed))
		return false;
	for (size_t at = 0; at < packet->bytes; at += sizeof(struct listed)) {
		struct listed listed;
		struct party *party;

		memcpy(&listed, (const char *)packet->data + at, sizeof(listed));
		if (!peer_exact(listed.peer) || !peer_valid(listed.peer, ship->ep->ranks) ||
		    peer_rank(listed.peer) == ship->ep->rank)
			return false;
		party = party_get(ship, listed.peer);
		if (!party)
			continue;
		party_learn(ship, party, listed.word, listed.publishes);
		party_send_state(ship, party);
	}
	if (header->serial == ship->enrolment) {
		ship->answered = header->serial;
		ship->introduced = ship->publishes;
		ship_answered(ship);
	}
	return true;
}

bool registry_deliver(struct shipping *ship, struct party *party, const struct ship_header *header,
		      const struct packet *packet)
{
	if (header->type == SHIP_LIST)
		return read_list(ship, header, packet);
	if (header->type == SHIP_SUMMONS) {
		party->enrolment_due = true;
		party_stir(ship, party);
		return true;
	}
	if (ship->ep->rank && !ship->summoned)
		summon(ship);
	expect_no_more(ship, peer_rank(party->peer));
	party->enrolled = (struct listed){ party->peer, header->word, header->publishes };
	party->enrolment = header->serial;
	party->list_due = true;
	party_stir(ship, party);
	return true;
}

static bool feeds(const struct listed *publisher, const struct listed *subscriber)
{
	return publisher->publishes && subscription_active(subscriber->word);
}

static bool should_meet(const struct shipping *ship, const struct party *a, const struct party *b)
{
	const struct remote *peers = ship->ep->peers;

	return (feeds(&a->enrolled, &b->enrolled) || feeds(&b->enrolled, &a->enrolled)) &&
	       !b->ended && peers[peer_rank(a->peer)].machine != peers[peer_rank(b->peer)].machine;
}

static bool send_list(struct shipping *ship, struct party *party)
{
	const struct ship_header header = { .type = SHIP_LIST, .serial = party->enrolment };
	struct listed *list = malloc((size_t)ship->ep->ranks * sizeof(*list));
	struct iovec iov = { list, 0 };
	const struct party *other;
	size_t count = 0;
	bool sent;

	if (!list)
		return false;
	list_for_each_entry(other, &ship->all, rank.node)
		if (should_meet(ship, party, other))
			list[count++] = other->enrolled;
	iov.iov_len = count * sizeof(*list);
	sent = party_emit(ship, party, &header, &iov, iov.iov_len);
	free(list);
	return sent;
}

bool registry_flush(struct shipping *ship, struct party *party)
{
	if (party->summons_due &&
	    !party_emit(ship, party, &(struct ship_header){ .type = SHIP_SUMMONS }, NULL, 0))
		return false;
	party->summons_due = false;
	if (party->enrolment_due) {
		const struct ship_header header = { .type = SHIP_ENROL,
						    .publishes = ship->publishes,
						    .word = ship->word,
						    .serial = ship->enrolment };

		if (!party_emit(ship, party, &header, NULL, 0))
			return false;
		party->enrolment_due = false;
	}
	if (!rankset_empty(&ship->unenrolled))
		return true;
	party->list_due = party->list_due && !send_list(ship, party);
	return !party->list_due;
}

static int check_heard(struct endpoint *ep UNUSED, struct waiter *waiter)
{
	struct shipping *ship = container_of(waiter, struct subscribe_waiter, waiter)->ship;
	bool heard = ship->answered == ship->enrolment;
	const struct party *party;

	list_for_each_entry(party, &ship->all, rank.node)
		heard &= !party->publishes || party->ended || party->heard == ship->word;
	ship->awaited |= !heard;
	return heard ? 0 : -EINPROGRESS;
}

void ship_subscribe(struct shipping *ship)
{
	struct subscribe_waiter wait = { { .check = check_heard, .uninterruptible = true }, ship };
	struct party *party;

	ship->word = ship->loans->subscriptions[0]->word;
	list_for_each_entry(party, &ship->all, rank.node) {
		dock_resubscribed(ship, party);
		if (party->told)
			party_send_state(ship, party);
	}
	registry_enrol(ship);
	ship_flush(ship);
	activity_about(&wait.waiter.subject, ACTIVITY_TAKE, SHMBELL_ANY_RANK, 0);
	if (ship->spread)
		endpoint_wait(ship->ep, &wait.waiter, PATIENCE);
}
