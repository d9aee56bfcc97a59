// SPDX-License-Identifier: MIT
#include "backend/match.h"

#include <string.h>

void match_init(struct match *match, uint64_t store_bytes)
{
	list_init(&match->taken);
	posted_init(&match->posted);
	store_init(&match->store, store_bytes);
	ends_init(&match->ends);
	for (size_t i = 0; i < ARRAY_SIZE(match->offers); i++) {
		list_init(&match->offers[i].wanted);
		list_init(&match->offers[i].storable);
		list_init(&match->offers[i].oversized);
	}
}

void match_destroy(struct match *match)
{
	struct shmbell_message *message, *next;

	list_for_each_entry_safe(message, next, &match->taken, all)
		message_free(&match->store, message);
	store_destroy(&match->store);
	posted_destroy(&match->posted);
	ends_destroy(&match->ends);
}

void match_complete(struct match *match, struct shmbell_request *request, int result)
{
	if (request->kind != REQUEST_SEND)
		posted_del(&match->posted, request);
	if (status_flags(result))
		request->status = (struct shmbell_status){
			.peer = request->status.peer,
			.rank = request->status.rank,
			.flags = status_flags(result),
		};
	request->result = result;
	if (!result && request->kind == REQUEST_SEND)
		activity_sent(match->activity, request->bytes);
	else if (!result && request->kind == REQUEST_RECV)
		activity_received(match->activity, request->status.bytes);
	if (request->pending)
		match_event(match);
}

static void describe(struct shmbell_request *request, shmbell_peer sender, uint64_t tag,
		     uint64_t bytes)
{
	request->status.peer = sender;
	request->status.rank = peer_rank(sender);
	request->status.tag = tag;
	request->status.bytes = bytes;
}

/* Tell @request of a message that matches. Whether it takes it; if not, it is complete. */
static bool show(struct match *match, struct shmbell_request *request, shmbell_peer sender,
		 uint64_t tag, uint64_t bytes)
{
	describe(request, sender, tag, bytes);
	if (request->kind == REQUEST_PROBE)
		match_complete(match, request, 0);
	else if (request->kind == REQUEST_RECV && bytes > request->bytes)
		match_complete(match, request, -EMSGSIZE);
	return request->result == -EINPROGRESS;
}

static struct shmbell_request *find_taker(struct match *match, shmbell_peer sender, uint64_t tag,
					  uint64_t bytes)
{
	struct shmbell_request *request;

	do
		request = posted_find(&match->posted, sender, tag);
	while (request && !show(match, request, sender, tag, bytes));
	return request;
}

/* Put an offer in the list that fits its state. */
static void file_offer(struct match *match, struct shmbell_message *message)
{
	int rank = peer_rank(message->sender);
	struct offers *offers = &match->offers[rank];

	if (message->flowing || message->lost)
		return;
	if (message->receiver || message->unwanted)
		list_move_tail(&message->offer, &offers->wanted);
	else if (message->bytes <= match->store.limit)
		list_move_tail(&message->offer, &offers->storable);
	else
		list_move_tail(&message->offer, &offers->oversized);
	rankset_add(&match->offering, rank);
}

static void forget(struct match *match, struct shmbell_message *message)
{
	/* Another thread may be asleep while a sender waits for this room. */
	if (message->charge && match_crowded(match))
		match_event(match);
	store_del(&match->store, message);
	store_once(&match->activity->queued, match->store.count);
	message_free(&match->store, message);
}

static void deliver(struct match *match, struct shmbell_message *message)
{
	struct shmbell_request *request = message->receiver;

	if (message->stashed && !message->lost)
		memcpy(request->data, message->body.data, message->stashed);
	request->message = NULL;
	match_complete(match, request, message->lost);
	forget(match, message);
}

static void pass_over_leaves(struct match *match, const struct shmbell_request *request,
			     uint64_t order)
{
	if (request->peer == SHMBELL_ANY_RANK)
		ends_pass_over(&match->ends, request->status.rank, order);
}

/* @request has been shown @message, and takes it. */
static void give(struct match *match, struct shmbell_request *request,
		 struct shmbell_message *message)
{
	pass_over_leaves(match, request, message->order);
	posted_del(&match->posted, request);
	store_del(&match->store, message);
	store_once(&match->activity->queued, match->store.count);
	list_move_tail(&message->all, &match->taken);
	request->message = message;
	if (request->kind == REQUEST_CLAIM) {
		message->claimed = true;
		store_charge(&match->store, message);
		match_complete(match, request, 0);
	} else {
		message->receiver = request;
		if (message->received == message->bytes || message->lost) {
			deliver(match, message);
			return;
		}
	}
	file_offer(match, message);
}

/* Hand @message to @request, or to the store if that is NULL. */
static void place(struct match *match, struct shmbell_request *request,
		  struct shmbell_message *message)
{
	if (request) {
		give(match, request, message);
		return;
	}
	store_add(&match->store, message);
	store_once(&match->activity->queued, match->store.count);
	file_offer(match, message);
}

void match_unclaim(struct match *match, struct shmbell_message *message)
{
	message->claimed = false;
	if (message->lost)
		forget(match, message);
	else
		place(match, find_taker(match, message->sender, message->tag, message->bytes),
		      message);
	match_stir(match);
}

void match_discard(struct match *match, struct shmbell_message *message)
{
	if (message->lost || message->received == message->bytes) {
		forget(match, message);
	} else {
		message->claimed = false;
		message->unwanted = true;
		file_offer(match, message);
	}
	match_stir(match);
}

/* Take a message back from its receiver, with what has arrived of it. */
static void take_back(struct match *match, struct shmbell_request *request)
{
	struct shmbell_message *message = request->message;

	if (message->received > message->stashed)
		memcpy(message->body.data + message->stashed, request->data + message->stashed,
		       message->received - message->stashed);
	message->stashed = message->received;
	message->receiver = NULL;
	request->message = NULL;
	/* A request that is not blocking took over the claim, so nobody else has the handle. */
	message->claimed &= request->blocking;
	if (message->claimed) {
		store_charge(&match->store, message);
		file_offer(match, message);
	} else {
		match_unclaim(match, message);
	}
}

/*
 * @request, which names a plain rank, reports the end of @peer. A question that its caller asked
 * before it saw that would leave its answer to the next receive, so sends fail until then.
 */
static void doom(struct match *match, struct shmbell_request *request, shmbell_peer peer)
{
	struct rank_ends *ends = &match->ends.rank[peer_rank(peer)];

	if (!request->doomed && !ends->untold)
		ends->untold = peer;
	request->doomed = true;
}

static void fail_receive(struct match *match, struct shmbell_request *request, shmbell_peer peer,
			 int error)
{
	if (is_end(error) && request->peer == peer_rank(peer))
		doom(match, request, peer);
	describe(request, peer, 0, 0);
	match_complete(match, request, error);
}

static void report_end(struct match *match, struct shmbell_request *request, struct end *end)
{
	fail_receive(match, request, end->peer, end->died ? -ECONNRESET : -EPIPE);
	if (request->kind != REQUEST_PROBE)
		end_free(end);
}

/* Fail @request if nothing more can come for it. */
static void check_source(struct match *match, struct shmbell_request *request)
{
	shmbell_peer peer = request->peer;
	int ret = 0;

	if (peer == SHMBELL_ANY_RANK) {
		peer = rankset_next(&match->newly_broken, 0);
		if (peer < 0 || request->only_messages)
			return;
		rankset_remove(&match->newly_broken, (int)peer);
	} else {
		/* The first holder of a rank has no name until it comes. */
		if (match->ends.rank[peer_rank(peer)].holder.word)
			peer = request->holder;
		ret = ends_resolve(&match->ends, &peer);
		if (ret != -EINVAL && !generation_after(match->ends.rank[peer_rank(peer)].open,
							peer_generation(peer)))
			ret = 0;
	}
	if (!ret && rankset_has(&match->broken, peer_rank(peer)))
		ret = -EPROTO;
	if (ret)
		fail_receive(match, request, peer, ret);
}

/* Whether @end comes before @message, which may be NULL, for @request. */
static bool end_first(const struct shmbell_request *request, const struct end *end,
		      const struct shmbell_message *message)
{
	return end && (!message || end->order < message->order ||
		       (message->stalled && request->peer == SHMBELL_ANY_RANK));
}

/* Match @request with what is here already. */
static void look(struct match *match, struct shmbell_request *request)
{
	struct shmbell_message *message = store_find(&match->store, request);
	struct end *end = request->only_messages ? NULL : ends_find(&match->ends, request->peer);

	if (end_first(request, end, message))
		report_end(match, request, end);
	else if (!message)
		check_source(match, request);
	else if (show(match, request, message->sender, message->tag, message->bytes))
		give(match, request, message);
}

static void post(struct match *match, struct shmbell_request *request)
{
	describe(request, request->peer, 0, 0);
	look(match, request);
	if (request->result == -EINPROGRESS && !request->message)
		posted_add(&match->posted, request);
}

void match_post(struct match *match, struct shmbell_request *request)
{
	struct shmbell_message *message = request->message;

	request->order = ++match->order;
	request->message = NULL;
	request->doomed = false;
	request->holder = request->peer;
	if (request->peer != SHMBELL_ANY_RANK)
		ends_resolve(&match->ends, &request->holder);
	if (!message)
		post(match, request);
	else if (show(match, request, message->sender, message->tag, message->bytes))
		give(match, request, message);
}

int match_address_anew(struct match *match, shmbell_peer *to)
{
	struct rank_ends *ends = &match->ends.rank[peer_rank(*to)];
	struct shmbell_request *request;
	bool plain = !peer_exact(*to);
	int ret = ends_resolve(&match->ends, to);

	if (ret || *to == ends->addressed)
		return ret;
	/* These will fail once the predecessor's last messages are read. */
	list_for_each_entry(request, &match->posted.all, node)
		if (request->peer == peer_rank(*to) && request->holder != *to)
			doom(match, request, request->holder);
	if (plain && ends->untold) {
		*to = ends->untold;
		return ends_resolve(&match->ends, to);
	}
	ends_address(&match->ends, *to);
	return 0;
}

void match_cancel(struct match *match, struct shmbell_request *request)
{
	if (request->message)
		take_back(match, request);
	match_complete(match, request, -ECANCELED);
}

bool match_unstall(struct match *match, struct shmbell_request *request)
{
	struct shmbell_message *message = request->message, *other;

	if (request->peer != SHMBELL_ANY_RANK || !message)
		return false;
	message->stalled = true;
	other = store_find(&match->store, request);
	if (list_empty(&match->ends.deaths) && (!other || other->stalled))
		return false;
	take_back(match, request);
	post(match, request);
	return request->message != message;
}

static bool admit(const struct match *match, const struct arrival *arrival, uint64_t bytes)
{
	return store_has_room(&match->store, store_cost(bytes), arrival->overdraft);
}

int match_whole(struct match *match, const struct arrival *arrival, const void *data)
{
	struct shmbell_request *request =
		find_taker(match, arrival->sender, arrival->tag, arrival->bytes);
	struct shmbell_message *message;

	if (request && request->kind == REQUEST_RECV) {
		if (arrival->bytes)
			memcpy(request->data, data, arrival->bytes);
		pass_over_leaves(match, request, UINT64_MAX);
		match_complete(match, request, 0);
		return 0;
	}
	if (!request && !admit(match, arrival, arrival->bytes))
		return -ENOBUFS;
	message = message_new(arrival->sender, arrival->tag, arrival->bytes, true);
	if (!message)
		return -ENOBUFS;
	memcpy(message->small, data, arrival->bytes);
	message->received = message->stashed = arrival->bytes;
	message->flowing = true;
	message->order = ++match->order;
	place(match, request, message);
	match_event(match);
	return 0;
}

int match_begin(struct match *match, const struct arrival *arrival, struct shmbell_message **result)
{
	struct shmbell_request *request =
		find_taker(match, arrival->sender, arrival->tag, arrival->bytes);
	struct shmbell_message *message;

	if (!request && !admit(match, arrival, arrival->id ? 0 : arrival->bytes))
		return -ENOBUFS;
	message = message_new(arrival->sender, arrival->tag, arrival->bytes, false);
	if (!message)
		return -ENOBUFS;
	message->receiver = request && request->kind == REQUEST_RECV ? request : NULL;
	message->id = arrival->id;
	message->flowing = !arrival->id;
	message->blocking = arrival->blocking;
	message->order = ++match->order;
	if (message->flowing && !message_add_body(&match->store, message)) {
		message_free(&match->store, message);
		return -ENOBUFS;
	}
	place(match, request, message);
	if (!request)
		match_event(match);
	*result = message;
	return 0;
}

void match_append(struct match *match, struct shmbell_message *message, const void *data,
		  size_t bytes)
{
	char *to = message->receiver ? message->receiver->data : message->body.data;

	if (!message->unwanted && data != to + message->received)
		memcpy(to + message->received, data, bytes);
	message->received += bytes;
	message->stalled = false;
	if (!message->receiver && !message->unwanted)
		message->stashed = message->received;
	if (message->received < message->bytes)
		return;
	if (message->receiver)
		deliver(match, message);
	else if (message->unwanted)
		forget(match, message);
	else
		match_event(match);
}

static bool fits(const struct match *match, const struct shmbell_message *message)
{
	return store_has_room(&match->store, message->bytes, message->charge);
}

static struct shmbell_message *grant_wanted(struct match *match, struct offers *offers)
{
	struct shmbell_message *message;

	while ((message = list_first(&offers->wanted, struct shmbell_message, offer)) &&
	       !message->unwanted && !message_add_body(&match->store, message)) {
		struct shmbell_request *request = message->receiver;

		take_back(match, request);
		match_complete(match, request, -ENOMEM);
	}
	return message;
}

/* The newest is tried too, because a blocked sender may be waiting for just that one. */
static struct shmbell_message *grant_storable(struct match *match, struct offers *offers)
{
	struct shmbell_message *message =
		list_first(&offers->storable, struct shmbell_message, offer);

	if (message && !fits(match, message))
		message = list_last(&offers->storable, struct shmbell_message, offer);
	if (!message || !fits(match, message) || !message_add_body(&match->store, message))
		return NULL;
	store_charge(&match->store, message);
	return message;
}

struct shmbell_message *match_grant(struct match *match, int rank)
{
	struct offers *offers = &match->offers[rank];
	struct shmbell_message *message =
		grant_wanted(match, offers) ?: grant_storable(match, offers);

	if (message) {
		list_del(&message->offer);
		message->flowing = true;
	}
	if (list_empty(&offers->wanted) && list_empty(&offers->storable))
		rankset_remove(&match->offering, rank);
	return message;
}

struct shmbell_message *match_offer(struct match *match, int rank, uint32_t id)
{
	struct offers *offers = &match->offers[rank];
	struct list *lists[] = { &offers->wanted, &offers->storable, &offers->oversized };
	struct shmbell_message *message;

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		list_for_each_entry(message, lists[i], offer)
			if (!id || message->id == id)
				return message;
	return NULL;
}

void match_abort(struct match *match, struct shmbell_message *message, int reason)
{
	struct shmbell_request *request = message->receiver;

	if (message->claimed) {
		message->lost = reason;
		list_del(&message->offer);
		if (request)
			deliver(match, message);
		return;
	}
	forget(match, message);
	if (request) {
		request->message = NULL;
		post(match, request);
	}
}

/* Whether @rank is blocked in a send that an emptier store would take. */
static bool held_up(const struct match *match, int rank)
{
	const struct shmbell_message *last =
		list_last(&match->offers[rank].storable, struct shmbell_message, offer);

	return last && last->blocking && !fits(match, last);
}

bool match_stuck(const struct match *match, const struct shmbell_request *request)
{
	int rank = request->status.rank;

	if (request->kind == REQUEST_SEND)
		return false;
	if (rank >= 0)
		return rankset_has(&match->jammed, rank) ||
		       (!request->message && held_up(match, rank));
	for_each_rank(sender, &match->offering)
		if (held_up(match, sender))
			return true;
	return !rankset_empty(&match->jammed);
}

/* Let the posted receives that @rank concerns look again. */
static void review(struct match *match, int rank)
{
	struct shmbell_request *request, *next;

	list_for_each_entry_safe(request, next, &match->posted.all, node)
		if (request->peer == SHMBELL_ANY_RANK || peer_rank(request->peer) == rank)
			look(match, request);
	match_event(match);
}

bool match_end(struct match *match, int rank, uint32_t last, uint32_t death)
{
	if (!ends_close(&match->ends, rank, last, death, ++match->order))
		return false;
	review(match, rank);
	return true;
}

void match_break(struct match *match, int rank)
{
	rankset_add(&match->broken, rank);
	rankset_add(&match->newly_broken, rank);
	review(match, rank);
}
