// SPDX-License-Identifier: MIT
#include "msg/match.h"

#include <stdlib.h>
#include <string.h>

#include <shmbell/descriptor.h>

#include "base/await.h"
#include "base/clock.h"
#include "msg/fds.h"
#include "msg/msg.h"
#include "progress/progress.h"

bool match_init(struct match *match, struct endpoint *ep)
{
	size_t ranks = (size_t)ep->ranks;

	match->ep = ep;
	keyed_init(&match->ids);
	list_init(&match->taken);
	posted_init(&match->posted);
	match->announced = calloc(ranks, sizeof(*match->announced));
	match->reassembly = calloc(ranks, sizeof(*match->reassembly));
	match->with_fds = calloc(ranks, sizeof(*match->with_fds));
	for (size_t i = 0; match->announced && i < ranks; i++) {
		list_init(&match->announced[i].wanted);
		list_init(&match->announced[i].storable);
		list_init(&match->announced[i].oversized);
	}
	return ends_init(&match->ends, ep->ranks) &&
	       store_init(&match->store, ep->store_bytes, ep->ranks) && match->announced &&
	       match->reassembly && match->with_fds;
}

void match_destroy(struct match *match)
{
	struct shmbell_message *message, *next;

	list_for_each_entry_safe(message, next, &match->taken, node)
		message_free(&match->store, message);
	store_destroy(&match->store);
	posted_destroy(&match->posted);
	ends_destroy(&match->ends);
	keyed_reset(&match->ids);
	for (size_t id = 0; id < ARRAY_SIZE(match->teams); id++)
		free(match->teams[id]);
	free(match->announced);
	free(match->reassembly);
	free(match->with_fds);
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
		activity_sent(match->ep->activity, request->bytes);
	else if (!result && request->kind == REQUEST_RECV)
		activity_received(match->ep->activity, request->status.bytes);
	if (request->background)
		background_remove_request(match->ep->progress);
	if (request->pending)
		endpoint_event(match->ep);
}

static void describe(struct shmbell_request *request, const struct envelope *envelope)
{
	request->status.peer = envelope->sender;
	request->status.rank = peer_rank(envelope->sender);
	request->status.tag = envelope->tag;
	request->status.bytes = envelope->bytes;
	request->status.flags = envelope->fd_count ? SHMBELL_STATUS_DESCRIPTORS : 0;
	if (unlikely(request->descriptors))
		request->descriptors->count = envelope->fd_count;
}

static bool too_large(const struct shmbell_request *request, const struct envelope *envelope)
{
	return envelope->bytes > request->bytes ||
	       (unlikely(request->descriptors) && envelope->fd_count > request->descriptors->room);
}

/* Tell @request of a message that matches. Whether it takes it; if not, it is complete. */
static bool show(struct match *match, struct shmbell_request *request,
		 const struct envelope *envelope)
{
	describe(request, envelope);
	if (request->kind == REQUEST_PROBE)
		match_complete(match, request, 0);
	else if (request->kind == REQUEST_RECV && too_large(request, envelope))
		match_complete(match, request, -EMSGSIZE);
	/* A message that was only described is the next receive's. */
	if (request->peer == SHMBELL_ANY_RANK)
		match->turn = request->status.rank + !request_done(request);
	return !request_done(request);
}

static struct shmbell_request *find_taker(struct match *match, const struct envelope *envelope)
{
	struct shmbell_request *request;

	do
		request = posted_find(&match->posted, envelope);
	while (request && !show(match, request, envelope));
	return request;
}

/* It waits at its sender no more. */
static void unannounce(struct match *match, struct shmbell_message *message)
{
	if (!list_empty(&message->rts))
		keyed_del(&match->ids, &message->key);
	list_del(&message->rts);
}

/* Put an announced message in the list that fits its state. */
static void file_announced(struct match *match, struct shmbell_message *message)
{
	int rank = message_rank(message);
	struct announced *announced = &match->announced[rank];

	if (message->flowing || message->lost)
		return;
	if (list_empty(&message->rts)) {
		message->key = (struct keyed_node){ .tag = message->id, .set = (uint32_t)rank };
		keyed_add(&match->ids, &message->key, NULL);
	}
	if (message->receiver || message->unwanted)
		list_move_tail(&message->rts, &announced->wanted);
	else if (message->envelope.bytes <= match->store.limit)
		list_move_tail(&message->rts, &announced->storable);
	else
		list_move_tail(&message->rts, &announced->oversized);
	rankset_add(&match->announcing, rank);
}

static void forget(struct match *match, struct shmbell_message *message)
{
	/* Another thread may be asleep while a sender waits for this room. */
	if (message->charge && match_crowded(match))
		endpoint_event(match->ep);
	store_del(&match->store, message);
	store_once(&match->ep->activity->queued, match->store.count);
	unannounce(match, message);
	if (unlikely(message->envelope.fd_count))
		fds_release(match, message);
	message_free(&match->store, message);
}

/*
 * A message that is turned down goes to the next receive, which may turn it down too. Only blocking
 * calls take descriptors, so that recurs at most once for each thread.
 */
/* NOLINTBEGIN(misc-no-recursion) */
static bool take_back(struct match *match, struct shmbell_request *request);

/* Whether @message's receiver is to get descriptors with it. */
static bool passes_fds(const struct shmbell_message *message)
{
	return unlikely(message->envelope.fd_count) && message->receiver->descriptors &&
	       !message->lost;
}

/* Fail a receive that has taken a message, and keep that. If it flows, it must have a body. */
static void turn_down(struct match *match, struct shmbell_request *request, int error)
{
	take_back(match, request);
	match_complete(match, request, error);
}

static void deliver(struct match *match, struct shmbell_message *message)
{
	struct shmbell_request *request = message->receiver;
	int ret = passes_fds(message) ? fds_take(match, message) : 0;

	if (unlikely(ret == -EPROTO)) {
		message->lost = ret;
	} else if (unlikely(ret)) {
		turn_down(match, request, ret);
		return;
	}
	if (message->stashed && !message->lost)
		memcpy(request->data, message->body.data, message->stashed);
	request->message = NULL;
	match_complete(match, request, message->lost);
	forget(match, message);
}

static void pass_over_leaves(struct match *match, const struct shmbell_request *request,
			     uint64_t order)
{
	if (request->peer == SHMBELL_ANY_RANK && !request->context)
		ends_pass_over(&match->ends, request->status.rank, order);
}

/* @request has been shown @message, and takes it. */
static void give(struct match *match, struct shmbell_request *request,
		 struct shmbell_message *message)
{
	pass_over_leaves(match, request, message->order);
	posted_del(&match->posted, request);
	store_del(&match->store, message);
	store_once(&match->ep->activity->queued, match->store.count);
	list_move_tail(&message->node, &match->taken);
	request->message = message;
	if (request->kind == REQUEST_CLAIM) {
		message->claimed = true;
		store_charge(&match->store, message);
		match_complete(match, request, 0);
	} else {
		message->receiver = request;
		/* Only at its end will we know whether the descriptors find room. */
		if (passes_fds(message) && !message_add_body(&match->store, message)) {
			turn_down(match, request, -ENOMEM);
			return;
		}
		if (message->received == message->envelope.bytes || message->lost) {
			deliver(match, message);
			return;
		}
	}
	file_announced(match, message);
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
	store_once(&match->ep->activity->queued, match->store.count);
	file_announced(match, message);
}

static void unclaim(struct match *match, struct shmbell_message *message)
{
	message->claimed = false;
	if (message->lost)
		forget(match, message);
	else
		place(match, find_taker(match, &message->envelope), message);
}

void match_unclaim(struct match *match, struct shmbell_message *message)
{
	unclaim(match, message);
	endpoint_stir(match->ep);
}

void match_discard(struct match *match, struct shmbell_message *message)
{
	if (message->lost || message->received == message->envelope.bytes) {
		forget(match, message);
	} else {
		message->claimed = false;
		message->unwanted = true;
		file_announced(match, message);
	}
	endpoint_stir(match->ep);
}

void match_drop(struct match *match, struct shmbell_message *message)
{
	store_del(&match->store, message);
	store_once(&match->ep->activity->queued, match->store.count);
	list_move_tail(&message->node, &match->taken);
	match_discard(match, message);
}

static bool belongs(const struct shmbell_message *message, uint8_t id)
{
	return (message->envelope.context & ~CONTEXT_CONTROL) == id;
}

void match_drop_context(struct match *match, uint8_t id)
{
	struct shmbell_message *message, *next;

	list_for_each_entry_safe(message, next, &match->taken, node)
		if (belongs(message, id) && message->claimed)
			match_discard(match, message);
	for_each_rank(rank, &match->store.senders)
		list_for_each_entry_safe(message, next, &match->store.from[rank], node)
			if (belongs(message, id))
				match_drop(match, message);
}

bool match_outdated(const struct match *match, uint8_t context, const void *data, uint64_t bytes)
{
	struct term term;

	if (!(context & CONTEXT_CONTROL) || bytes < sizeof(term))
		return false;
	memcpy(&term, data, sizeof(term));
	return term_after(&match->terms[context & ~CONTEXT_CONTROL], &term);
}

void match_begin_term(struct match *match, uint8_t id, const struct term *term)
{
	struct shmbell_message *message, *next;

	match->terms[id] = *term;
	for_each_rank(rank, &match->store.senders)
		list_for_each_entry_safe(message, next, &match->store.from[rank], node)
			if (belongs(message, id) &&
			    match_outdated(match, message->envelope.context, message->body.data,
					   message->stashed))
				match_drop(match, message);
}

/* Have the transport put no more of @message straight into its receiver's buffer. */
static void recall(struct match *match, const struct shmbell_message *message)
{
	struct transport *t = match->ep->peers[message_rank(message)].transport;

	if (message->id && message->flowing && (message->receiver || message->place) &&
	    t->ops->recall)
		t->ops->recall(t, message_rank(message));
}

/* Move what has come of @message from its receiver's buffer to its body. */
static void stash(struct shmbell_message *message)
{
	const char *data = message->receiver->data;
	uint64_t end = message->received;

	/* Its sender may have put all of it there, and count it as sent, though we have yet to hear. */
	if (message->place && message->place == data) {
		message->place = message->body.data;
		end = message->envelope.bytes;
	}
	if (end > message->stashed && !message->unwanted)
		memcpy(message->body.data + message->stashed, data + message->stashed,
		       end - message->stashed);
	message->stashed = message->received;
}

/* The same for a caller that cannot fail, so it waits for memory or for a direct copy's sender. */
static void recall_for_good(struct match *match, struct shmbell_message *message, bool wanted)
{
	while (message->direct && !direct_recall(match->ep->msg, message, wanted))
		fd_await(-1, 0, clock_now() + MILLISECOND);
	recall(match, message);
}

/* Take a message back from its receiver, with what has arrived of it. False without memory. */
static bool take_back(struct match *match, struct shmbell_request *request)
{
	struct shmbell_message *message = request->message;
	struct endpoint *ep = match->ep;

	if (message->flowing && !message_add_body(&match->store, message)) {
		if (!ep->lost || !ep->lost(ep))
			return false;
		/* Nobody can receive it any more. */
		message->unwanted = true;
	}
	if (message->direct && !direct_recall(ep->msg, message, true))
		return false;
	if (!message->place || message->place != message->body.data)
		recall(match, message);
	stash(message);
	message->receiver = NULL;
	request->message = NULL;
	/* A request that is not blocking took over the claim, so nobody else has the handle. */
	message->claimed &= request->blocking;
	if (message->claimed || message->unwanted) {
		store_charge(&match->store, message);
		file_announced(match, message);
		return true;
	}
	unclaim(match, message);
	/* A loop whose callback tries a message that stands still would spin. */
	if (!request->only_try)
		endpoint_stir(ep);
	return true;
}
/* NOLINTEND(misc-no-recursion) */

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
	describe(request, &(struct envelope){ .sender = peer });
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
		if (endpoint_holder(match->ep, peer_rank(peer)))
			peer = request->holder;
		ret = endpoint_resolve(match->ep, &peer);
		if (ret != -EINVAL && !generation_after(match->ends.rank[peer_rank(peer)].open,
							peer_generation(peer)))
			ret = 0;
	}
	if (!ret && rankset_has(&match->broken, peer_rank(peer)))
		ret = -EPROTO;
	if (ret)
		fail_receive(match, request, peer, ret);
}

/* A death follows those of its rank's messages that match. */
int match_team_death(struct match *match, const struct shmbell_request *request)
{
	const struct team *team = match_team(match, request->context);
	int rank = -1;

	while ((rank = team_next_death(team, REPORT_RECEIVE, rank + 1)) >= 0)
		if ((generation_after(match->ends.rank[rank].open, team->member[rank].generation) ||
		     rankset_has(&match->broken, rank)) &&
		    !store_find_from(&match->store, request, rank))
			break;
	return rank;
}

/* Each member is one generation, so a team needs no list of ends, and takes none from the first group. */
static NOINLINE void look_in_team(struct match *match, struct shmbell_request *request,
				  struct shmbell_message *message)
{
	struct team *team = match_team(match, request->context);
	bool any = request->peer == SHMBELL_ANY_RANK;
	int rank = any ? match_team_death(match, request) : peer_rank(request->peer);

	if (any && rank >= 0)
		fail_receive(match, request, peer_make(rank, team->member[rank].generation),
			     -ECONNRESET);
	else if (message && show(match, request, &message->envelope))
		give(match, request, message);
	else if (!message && !any && team_left(team, rank))
		fail_receive(match, request, request->peer, -EPIPE);
	else if (!message && !any)
		check_source(match, request);
	if (request->result == -ECONNRESET && request->kind != REQUEST_PROBE &&
	    !(request->context & CONTEXT_CONTROL))
		rankset_add(&team->reported[REPORT_RECEIVE], rank);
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
	struct shmbell_message *message = match_find(match, request);
	struct end *end = request->only_messages || request->context ?
				  NULL :
				  ends_find(&match->ends, request->peer);

	if (unlikely(request->context & ~CONTEXT_CONTROL))
		look_in_team(match, request, message);
	else if (end_first(request, end, message))
		report_end(match, request, end);
	else if (!message)
		check_source(match, request);
	else if (show(match, request, &message->envelope))
		give(match, request, message);
}

static void post(struct match *match, struct shmbell_request *request)
{
	describe(request, &(struct envelope){ .sender = request->peer });
	look(match, request);
	if (!request_done(request) && !request->message)
		posted_add(&match->posted, request);
}

static void prepare(struct match *match, struct shmbell_request *request)
{
	request->order = ++match->order;
	request->message = NULL;
	request->doomed = false;
	request->holder = request->peer;
	if (request->peer != SHMBELL_ANY_RANK)
		endpoint_resolve(match->ep, &request->holder);
}

void match_post(struct match *match, struct shmbell_request *request)
{
	struct shmbell_message *message = request->message;

	prepare(match, request);
	if (!message)
		post(match, request);
	else if (show(match, request, &message->envelope))
		give(match, request, message);
}

void match_post_ahead(struct match *match, struct shmbell_request *request)
{
	prepare(match, request);
	posted_add(&match->posted, request);
}

void match_look(struct match *match, struct shmbell_request *request)
{
	if (!list_empty(&request->node))
		look(match, request);
}

int match_address_anew(struct match *match, shmbell_peer *to)
{
	struct rank_ends *ends = &match->ends.rank[peer_rank(*to)];
	struct shmbell_request *request;
	bool plain = !peer_exact(*to);
	int ret = endpoint_resolve(match->ep, to);

	if (ret || *to == ends->addressed)
		return ret;
	/* These will fail once the predecessor's last messages are read. */
	list_for_each_entry(request, &match->posted.all, node)
		if (request->peer == peer_rank(*to) && request->holder != *to)
			doom(match, request, request->holder);
	if (plain && ends->untold) {
		*to = ends->untold;
		return endpoint_resolve(match->ep, to);
	}
	ends_address(&match->ends, *to);
	return 0;
}

int match_cancel(struct match *match, struct shmbell_request *request)
{
	if (request->message && !take_back(match, request))
		return -ENOMEM;
	match_complete(match, request, -ECANCELED);
	return 0;
}

void match_abandon(struct match *match, struct shmbell_request *request)
{
	struct shmbell_message *message = request->message;

	if (message) {
		recall_for_good(match, message, true);
		message->receiver = NULL;
		request->message = NULL;
		match_discard(match, message);
	}
	match_complete(match, request, -ECANCELED);
}

bool match_unstall(struct match *match, struct shmbell_request *request)
{
	struct shmbell_message *message = request->message, *other;

	if (request->peer != SHMBELL_ANY_RANK || !message)
		return false;
	message->stalled = true;
	other = match_find(match, request);
	if (list_empty(&match->ends.deaths) && (!other || other->stalled))
		return false;
	if (!take_back(match, request))
		return false;
	post(match, request);
	return request->message != message;
}

static bool admit(const struct match *match, const struct arrival *arrival, uint64_t bytes)
{
	return store_has_room(&match->store, store_cost(bytes), arrival->overdraft);
}

int match_eager(struct match *match, const struct arrival *arrival, const void *data)
{
	struct shmbell_request *request = find_taker(match, &arrival->envelope);
	struct shmbell_message *message;

	if (request && request->kind == REQUEST_RECV && likely(!arrival->envelope.fd_count)) {
		if (arrival->envelope.bytes)
			memcpy(request->data, data, arrival->envelope.bytes);
		pass_over_leaves(match, request, UINT64_MAX);
		match_complete(match, request, 0);
		return 0;
	}
	if (!request && !admit(match, arrival, arrival->envelope.bytes))
		return -ENOBUFS;
	message = message_new(&arrival->envelope, true);
	if (!message)
		return -ENOBUFS;
	memcpy(message->small, data, arrival->envelope.bytes);
	message->received = message->stashed = arrival->envelope.bytes;
	message->flowing = true;
	message->order = ++match->order;
	if (unlikely(message->envelope.fd_count))
		fds_count(match, message);
	place(match, request, message);
	endpoint_event(match->ep);
	return 0;
}

int match_begin(struct match *match, const struct arrival *arrival, struct shmbell_message **result)
{
	struct shmbell_request *request = find_taker(match, &arrival->envelope);
	struct shmbell_message *message;

	if (!request && !admit(match, arrival, arrival->id ? 0 : arrival->envelope.bytes))
		return -ENOBUFS;
	message = message_new(&arrival->envelope, false);
	if (!message)
		return -ENOBUFS;
	message->receiver = request && request->kind == REQUEST_RECV ? request : NULL;
	message->id = arrival->id;
	message->source = arrival->source;
	message->flowing = !arrival->id;
	message->blocking = arrival->blocking;
	message->in_place = arrival->in_place;
	message->order = ++match->order;
	if (message->flowing && (!message->receiver || passes_fds(message)) &&
	    !message_add_body(&match->store, message)) {
		message_free(&match->store, message);
		return -ENOBUFS;
	}
	if (unlikely(message->envelope.fd_count))
		fds_count(match, message);
	place(match, request, message);
	if (!request)
		endpoint_event(match->ep);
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
	if (message->received < message->envelope.bytes)
		return;
	if (message->receiver)
		deliver(match, message);
	else if (message->unwanted)
		forget(match, message);
	else
		endpoint_event(match->ep);
}

static bool fits(const struct match *match, const struct shmbell_message *message)
{
	return store_has_room(&match->store, message->envelope.bytes, message->charge);
}

/* The newest is tried too, because a blocked sender may be waiting for just that one. */
static struct shmbell_message *clear_storable(struct match *match, struct announced *announced)
{
	struct shmbell_message *message =
		list_first(&announced->storable, struct shmbell_message, rts);

	if (message && !fits(match, message))
		message = list_last(&announced->storable, struct shmbell_message, rts);
	if (!message || !fits(match, message) || !message_add_body(&match->store, message))
		return NULL;
	store_charge(&match->store, message);
	return message;
}

struct shmbell_message *match_clear(struct match *match, int rank)
{
	struct announced *announced = &match->announced[rank];
	struct shmbell_message *message =
		list_first(&announced->wanted, struct shmbell_message, rts) ?:
			clear_storable(match, announced);

	if (message) {
		unannounce(match, message);
		message->flowing = true;
	}
	if (list_empty(&announced->wanted) && list_empty(&announced->storable))
		rankset_remove(&match->announcing, rank);
	return message;
}

struct shmbell_message *match_announced(struct match *match, int rank, uint32_t id)
{
	struct announced *announced = &match->announced[rank];
	struct keyed_node *node;

	if (!id)
		return list_first(&announced->wanted, struct shmbell_message, rts)	     ?:
			       list_first(&announced->storable, struct shmbell_message, rts) ?:
			       list_first(&announced->oversized, struct shmbell_message, rts);
	node = keyed_first(&match->ids, id, (uint32_t)rank);
	return node ? container_of(node, struct shmbell_message, key) : NULL;
}

void match_abort(struct match *match, struct shmbell_message *message, int reason)
{
	struct shmbell_request *request = message->receiver;

	recall_for_good(match, message, false);
	/* Its sender has finished a direct copy, and then ended. */
	if (message->received == message->envelope.bytes) {
		deliver(match, message);
		return;
	}
	if (message->claimed) {
		message->lost = reason;
		unannounce(match, message);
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
		list_last(&match->announced[rank].storable, struct shmbell_message, rts);

	return last && last->blocking && !fits(match, last);
}

bool match_stuck(const struct match *match, const struct shmbell_request *request)
{
	int rank = request->status.rank;

	if (request->kind == REQUEST_SEND || request->kind == REQUEST_COLLECTIVE)
		return false;
	if (rank >= 0)
		return rankset_has(&match->ep->blocked, rank) ||
		       (!request->message && held_up(match, rank));
	for_each_rank(sender, &match->announcing)
		if (held_up(match, sender))
			return true;
	return !rankset_empty(&match->ep->blocked);
}

void match_review(struct match *match, int rank)
{
	struct shmbell_request *request, *next;

	posted_first(&match->posted);
	list_for_each_entry_safe(request, next, &match->posted.all, node)
		if (request->peer == SHMBELL_ANY_RANK || peer_rank(request->peer) == rank)
			look(match, request);
	endpoint_event(match->ep);
}

bool match_end(struct match *match, int rank, uint32_t last, uint32_t death)
{
	if (!ends_close(&match->ends, rank, last, death, ++match->order))
		return false;
	fds_ended(match, rank);
	match_review(match, rank);
	return true;
}

void match_break(struct match *match, int rank)
{
	rankset_add(&match->broken, rank);
	rankset_add(&match->newly_broken, rank);
	match_review(match, rank);
}
