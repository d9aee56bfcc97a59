// SPDX-License-Identifier: MIT
/* A publisher's side: sending each frame once to each machine, and again if its receiver ends. */
#include "buffer/ship/party.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "buffer/account.h"

#define WINDOW (4 * MIB) /* of packets that are on their way to one receiver */
#define SHORT_FRAME (16 * KIB) /* up to this length, it goes in the first packet */
#define PIECE_BYTES (256 * KIB)
#define DRAIN_PATIENCE (3 * SECOND)

/* One taker's claim on a consignment. */
struct claim {
	struct list node; /* in its party's stops; empty once it is settled */
	struct party *party;
	struct consignment *load;
	struct stop stop;
};

/* One frame, for one machine. */
struct consignment {
	struct list node;
	struct list haul; /* in its receiver's, until all of it has gone */
	struct party *receiver;
	struct ref *ref; /* this and the next keep the data */
	struct view *view;
	char *data;
	uint64_t tag, bytes, sent;
	bool begun;
	int count, open, owed; /* claims: all, those not settled, and those of them that are owed */
	struct claim claims[];
};

struct drain_waiter {
	struct waiter waiter;
	struct shipping *ship;
};

static bool drops(const struct party *party)
{
	return party->word & SUBSCRIPTION_DROPS;
}

static bool has_window(const struct party *party)
{
	return party->spent - party->credited < WINDOW;
}

static uint64_t machine_of(const struct shipping *ship, const struct party *party)
{
	return ship->ep->peers[peer_rank(party->peer)].machine;
}

static void settle(struct claim *claim)
{
	if (list_empty(&claim->node))
		return;
	list_del(&claim->node);
	claim->load->open--;
	if (claim->stop.flags & STOP_OWED)
		claim->load->owed--;
	else
		claim->party->unsent--;
}

void consign_drop(struct shipping *ship, struct consignment *load)
{
	for (int i = 0; i < load->count; i++)
		settle(&load->claims[i]);
	list_del(&load->node);
	list_del(&load->haul);
	load->ref->load = NULL;
	ref_release(ship->loans, load->ref->shared, load->ref->link,
		    load_once(&load->ref->shared->root));
	view_put(ship->loans, load->view);
	free(load);
}

bool consign_droppable(const struct consignment *load, bool begun_too)
{
	return !load->owed && (begun_too || !load->begun);
}

static void free_if_done(struct shipping *ship, struct consignment *load)
{
	if (!load->open && (!load->begun || list_empty(&load->haul)))
		consign_drop(ship, load);
}

/*
 * A taker that is owed the frame would hold up the others anyway if it were stopped. One that drops
 * frames must not, so we turn to the next when it has ceased to give credit.
 */
static void route(struct shipping *ship, struct consignment *load)
{
	int best = -1;

	for (int i = 0; i < load->count; i++) {
		const struct claim *claim = &load->claims[i];
		int merit = claim->stop.flags & STOP_OWED ? 2 : has_window(claim->party);

		if (!list_empty(&claim->node) && merit > best) {
			best = merit;
			load->receiver = claim->party;
		}
	}
	list_move_tail(&load->haul, &load->receiver->rank.hauls);
	party_stir(ship, load->receiver);
}

static bool send_packet(struct shipping *ship, struct consignment *load)
{
	struct ship_header header = { .type = SHIP_PIECE, .tag = load->tag, .bytes = load->bytes };
	size_t bytes = min_u64(load->bytes - load->sent, PIECE_BYTES);
	struct stop stops[MAX_RANKS];
	struct iovec iov[] = { { stops, 0 }, { load->data + load->sent, 0 } };

	if (!load->begun) {
		header.type = SHIP_BEGIN;
		bytes = bytes <= SHORT_FRAME ? bytes : 0;
		for (int i = 0; i < load->count; i++)
			if (!list_empty(&load->claims[i].node))
				stops[header.stops++] = load->claims[i].stop;
	}
	iov[0].iov_len = header.stops * sizeof(stops[0]);
	iov[1].iov_len = bytes;
	if (!party_emit(ship, load->receiver, &header, &iov[load->begun], iov[0].iov_len + bytes))
		return false;
	load->receiver->spent += ship_cost(iov[0].iov_len + bytes);
	load->sent += bytes;
	for (int i = 0; !load->begun && i < load->count; i++) {
		struct claim *claim = &load->claims[i];

		if (!list_empty(&claim->node) && after(claim->stop.number, claim->party->sent))
			claim->party->sent = claim->stop.number;
		if (!(claim->stop.flags & STOP_OWED))
			settle(claim);
	}
	load->begun = true;
	return true;
}

bool consign_flush(struct shipping *ship, struct party *party)
{
	struct consignment *load;

	while (has_window(party) &&
	       /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): list_del() has changed the head */
	       (load = list_first(&party->rank.hauls, struct consignment, haul))) {
		if (!send_packet(ship, load))
			return false;
		if (load->sent == load->bytes) {
			list_del(&load->haul);
			free_if_done(ship, load);
		}
	}
	return true;
}

/* @party has given credit, and so can take over from receivers that may be stopped. */
static void reroute(struct shipping *ship, const struct party *party)
{
	const struct claim *claim;

	list_for_each_entry(claim, &party->rank.stops, node)
		if (consign_droppable(claim->load, false) && !has_window(claim->load->receiver))
			route(ship, claim->load);
}

bool consign_deliver(struct shipping *ship, struct party *party, const struct ship_header *state)
{
	struct claim *claim, *next;

	if (after(state->landed, party->next.owed_before) || after(state->passed, state->landed) ||
	    after(state->credit, party->spent))
		return false;
	party->arrived = state->arrived;
	party->their_passed = state->passed;
	party->credited = state->credit;
	list_for_each_entry_safe(claim, next, &party->rank.stops, node) {
		if (!after(state->landed, claim->stop.owed_before))
			break;
		settle(claim);
		free_if_done(ship, claim->load);
	}
	if (party->unsent && has_window(party))
		reroute(ship, party);
	if (!list_empty(&party->rank.hauls))
		party_stir(ship, party);
	ship_answered(ship);
	return true;
}

void consign_end(struct shipping *ship, struct party *party)
{
	struct consignment *load, *next;
	struct claim *claim, *following;

	list_for_each_entry_safe(claim, following, &party->rank.stops, node)
		settle(claim);
	list_for_each_entry_safe(load, next, &ship->consignments, node) {
		if (load->receiver == party) {
			load->begun = false;
			load->sent = 0;
			if (load->open)
				route(ship, load);
		}
		free_if_done(ship, load);
	}
}

static int wait_for(struct shipping *ship, shmbell_peer peer, int *awaited)
{
	ship->awaited = true;
	*awaited = peer_rank(peer);
	return -EINPROGRESS;
}

static bool has_room(const struct shipping *ship, const struct party *party)
{
	return drops(party) || party->next.owed_before - party->their_passed <
				       subscription_depth(ship->loans, party->word);
}

static int check_subscribers(struct shipping *ship, int *awaited)
{
	struct party *party, *next;
	int count = 0;

	if (!ship->publishes) {
		ship->publishes = true;
		registry_enrol(ship);
		ship_flush(ship);
	}
	if (ship->spread && !ship->introduced)
		return wait_for(ship, ship->registrar, awaited);
	list_for_each_entry_safe(party, next, &ship->subscribers, rank.subscriber) {
		int rank = peer_rank(party->peer);

		if (!party_held(ship, party))
			return wait_for(ship, party->peer, awaited);
		if (rankset_has(&ship->ep->broken, rank) || rank_here(ship->loans, rank) >= 0) {
			list_del(&party->rank.subscriber);
			continue;
		}
		if (!has_room(ship, party))
			return wait_for(ship, party->peer, awaited);
		party->order = machine_of(ship, party) * MAX_GROUP_RANKS + (uint64_t)rank;
		count++;
	}
	if (ship->unsorted)
		list_sort(&ship->subscribers, list_distance(struct party, rank.subscriber, order));
	ship->unsorted = false;
	return count;
}

int consign_check(struct shipping *ship, shmbell_peer to, int *awaited)
{
	const struct party *party;

	if (to == SHMBELL_ALL_RANKS)
		return check_subscribers(ship, awaited);
	party = party_get(ship, to);
	if (rankset_has(&ship->ep->broken, peer_rank(to)))
		return -EPROTO;
	/* Its end is on its way. */
	if (!party || party->ended)
		return wait_for(ship, to, awaited);
	return has_room(ship, party) ? 1 : wait_for(ship, to, awaited);
}

/* For @first and the @count - 1 subscribers after it. */
static bool add_consignment(struct list *loads, struct party *first, int count)
{
	struct consignment *load = calloc(1, sizeof(*load) + (size_t)count * sizeof(struct claim));
	struct list *node = &first->rank.subscriber;

	if (!load)
		return false;
	list_add_tail(&load->node, loads);
	list_init(&load->haul);
	load->count = load->open = count;
	for (int i = 0; i < count; i++, node = node->next) {
		load->claims[i].party = container_of(node, struct party, rank.subscriber);
		load->claims[i].load = load;
	}
	return true;
}

static bool add_for_machines(struct shipping *ship, struct list *loads)
{
	struct party *first = list_first(&ship->subscribers, struct party, rank.subscriber);

	while (first) {
		struct party *party = first;
		int count = 0;

		for (; party && machine_of(ship, party) == machine_of(ship, first) &&
		       count < MAX_RANKS;
		     count++)
			party = list_next(party, &ship->subscribers, rank.subscriber);
		if (!add_consignment(loads, first, count))
			return false;
		first = party;
	}
	return true;
}

/* The taker would drop it anyway, were the newer ones there. */
static void drop_oldest_unsent(struct shipping *ship, struct party *party)
{
	struct claim *claim;

	list_for_each_entry(claim, &party->rank.stops, node) {
		if (claim->stop.flags & STOP_OWED)
			continue;
		settle(claim);
		free_if_done(ship, claim->load);
		return;
	}
}

static void stake(struct shipping *ship, struct claim *claim, bool for_all)
{
	struct party *party = claim->party;
	bool owed = !drops(party);

	if (!owed && party->unsent >= subscription_depth(ship->loans, party->word))
		drop_oldest_unsent(ship, party);
	party->next.number++;
	claim->stop = party->next;
	claim->stop.flags = (owed ? STOP_OWED : 0) | (for_all ? FRAME_FOR_ALL : 0);
	party->next.owed_before += owed;
	party->next.for_all += for_all;
	party->next.for_one += !for_all;
	party->unsent += !owed;
	claim->load->owed += owed;
	list_add_tail(&claim->node, &party->rank.stops);
	activity_sent(ship->ep->activity, claim->load->bytes);
}

int consign_load(struct shipping *ship, shmbell_peer to, const struct holding *hold,
		 const struct source *source)
{
	const struct source kept = { .parent = source->parent, .flags = REF_SHARE };
	bool for_all = to == SHMBELL_ALL_RANKS;
	struct consignment *load, *next;
	struct list loads;

	if (source->attachment)
		return fail(EOPNOTSUPP, "descriptors cannot go to another machine");
	if (source->bytes > SHMBELL_POOL_LIMIT)
		return fail(EMSGSIZE, "a frame for another machine has at most %s",
			    text_bytes(SHMBELL_POOL_LIMIT).s);
	list_init(&loads);
	if (for_all ? !add_for_machines(ship, &loads) :
		      !add_consignment(&loads, ship->parties[peer_rank(to)], 1)) {
		list_free(&loads);
		return fail(ENOMEM, "out of memory");
	}
	list_for_each_entry_safe(load, next, &loads, node) {
		list_move_tail(&load->node, &ship->consignments);
		load->ref = ref_make_child(ship->loans, &kept, REF_FRAME);
		load->ref->load = load;
		ref_set_state(load->ref, state_held_by_us(ship->loans, load->ref->link));
		ref_put_down(ship->loans);
		load->view = hold->view;
		load->view->holds++;
		load->data = hold->data;
		load->tag = source->tag;
		load->bytes = source->bytes;
		for (int i = 0; i < load->count; i++)
			stake(ship, &load->claims[i], for_all);
		route(ship, load);
	}
	return 0;
}

/* A measure of what has yet to land: 0 if nothing has, and less with each step. */
static uint64_t outstanding(const struct shipping *ship)
{
	const struct consignment *load;
	const struct party *party;
	uint64_t sum = 0;

	list_for_each_entry(load, &ship->consignments, node)
		sum += load->bytes - load->sent + 2 * (uint64_t)load->open;
	list_for_each_entry(party, &ship->all, rank.node)
		sum += !party->ended && after(party->sent, party->arrived);
	return sum;
}

static int check_drained(struct endpoint *ep UNUSED, struct waiter *waiter)
{
	struct shipping *ship = container_of(waiter, struct drain_waiter, waiter)->ship;

	if (!outstanding(ship))
		return 0;
	ship->awaited = true;
	return -EINPROGRESS;
}

/* The other end of a broken link takes our leave for a death, and so knows that it has lost something. */
static void give_up_owed(struct shipping *ship)
{
	const struct consignment *load;

	list_for_each_entry(load, &ship->consignments, node)
		for (const struct claim *claim = load->claims; claim < load->claims + load->count;
		     claim++)
			if (!list_empty(&claim->node) && (claim->stop.flags & STOP_OWED))
				endpoint_break(ship->ep, peer_rank(claim->party->peer),
					       "we leave, and frames for it have not landed");
}

void consign_drain(struct shipping *ship)
{
	struct drain_waiter wait = { { .check = check_drained, .uninterruptible = true }, ship };
	uint64_t before;

	activity_about(&wait.waiter.subject, ACTIVITY_PUBLISH, SHMBELL_ANY_RANK, 0);
	do
		before = outstanding(ship);
	while (before && endpoint_wait(ship->ep, &wait.waiter, DRAIN_PATIENCE) == -ETIMEDOUT &&
	       outstanding(ship) < before);
	give_up_owed(ship);
}
