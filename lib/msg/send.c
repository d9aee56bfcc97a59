// SPDX-License-Identifier: MIT
/*
 * The send queues. A short message is one packet. A middling one starts unasked, so that the
 * receiver copies while we do. A long one is announced by an RTS, and flows after the receiver's CTS.
 * One from a shared buffer is announced too, with the offer of a direct copy.
 */
#include "msg/msg.h"

#include <stdlib.h>

#include "msg/place.h"

/* Of one rank's, in one pass, so that the others get their turn and a call that only tries returns. */
#define PACKETS_PER_PASS 1024
#define BYTES_PER_PASS MIB

/* One rank's queue, while it is being worked on. */
struct sender {
	struct msg *msg;
	struct endpoint *ep;
	struct transport *t;
	struct send_queue *queue;
	int rank;
	uint64_t bytes; /* emitted so far */
	bool refused; /* the transport has no credit */
};

static struct sender sender_for(struct msg *msg, int rank)
{
	return (struct sender){ .msg = msg,
				.ep = msg->ep,
				.t = msg->ep->peers[rank].transport,
				.queue = &msg->queues[rank],
				.rank = rank };
}

static struct shmbell_request *find_announced(struct msg *msg, int rank, uint32_t id)
{
	struct keyed_node *node = keyed_first(&msg->announced, id, (uint32_t)rank);

	return node ? container_of(node, struct shmbell_request, key) : NULL;
}

/* End @request's offer, if it has made one. Whether the receiver has the message through that. */
static bool copied(struct sender *s, struct shmbell_request *request)
{
	return unlikely(request->source.key) && direct_retract(s->msg, request);
}

static void finish(struct sender *s, struct shmbell_request *request, int result)
{
	struct send_queue *queue = s->queue;

	if (copied(s, request))
		result = 0;
	/* The turn is free, for a send that gave -EAGAIN too. */
	if (queue->tried && (request->id || request == queue->started))
		endpoint_event(s->ep);
	if (request->id) {
		if (s->t->ops->release)
			s->t->ops->release(s->t, s->rank, request->id);
		keyed_del(&s->msg->announced, &request->key);
		queue->announced_count--;
	}
	if (queue->started == request)
		queue->started = NULL;
	if (queue->cleared == request)
		queue->cleared = NULL;
	list_del(&request->node);
	match_complete(&s->msg->match, request, result);
}

static void withdraw(struct sender *s, struct shmbell_request *request, int result)
{
	if (copied(s, request)) {
		finish(s, request, 0);
		return;
	}
	if (request->id && s->t->ops->revoke)
		s->t->ops->revoke(s->t, s->rank, request->cookie);
	if (request->id || request == s->queue->started)
		s->queue->cancels[s->queue->cancel_count++] = request->id;
	finish(s, request, result);
}

/* So that withdrawing one more message cannot fail. */
static int reserve_cancel(struct send_queue *queue)
{
	size_t room = 2 * queue->cancel_room + 4;
	uint32_t *ids;

	if (queue->announced_count + queue->cancel_count < queue->cancel_room)
		return 0;
	ids = reallocarray(queue->cancels, room, sizeof(*ids));
	if (!ids)
		return -ENOMEM;
	queue->cancels = ids;
	queue->cancel_room = room;
	return 0;
}

/* Fail all sends with @error, or else those whose generation has ended. */
static void fail_all(struct sender *s, int error)
{
	struct list *lists[] = { &s->queue->announced, &s->queue->queued };
	struct shmbell_request *request, *next;

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		list_for_each_entry_safe(request, next, lists[i], node) {
			int ret = error ?: endpoint_resolve(s->ep, &request->status.peer);

			if (ret)
				finish(s, request, ret);
		}
	}
	s->queue->cancel_count = 0;
	s->queue->notices = (struct notices){ 0 };
	s->queue->tried = false;
}

static uint8_t remote_context(const struct sender *s, uint8_t context)
{
	return (context & CONTEXT_CONTROL) |
	       team_remote_id(match_team(&s->msg->match, context), s->rank);
}

static int emit(struct sender *s, struct shmbell_request *request, enum packet_kind kind,
		uint32_t id)
{
	size_t sent = request->payload.sent;
	struct packet packet = {
		.kind = kind,
		.context = remote_context(s, request->context),
		.blocking = request->blocking,
		.at_once = request->only_try,
		.id = id,
		.peer = request->status.peer,
		.tag = request->tag,
		.total = request->bytes,
		.bytes = request->bytes - sent,
		.descriptors = request->descriptors,
	};
	struct rts_offer offer;
	int ret;

	if (kind == PACKET_RTS && request->source.key) {
		const struct direct_out *out = &s->msg->direct.rank[s->rank].out;

		offer = (struct rts_offer){ request->source, out->known,
					    request->blocking && out->filler.past_cache };
		packet.header = &offer;
	}
	if ((kind == PACKET_FIRST || kind == PACKET_RTS) && s->t->ops->release)
		place_offer(s->msg, request, &packet);
	ret = s->t->ops->emit(s->t, &packet, kind == PACKET_RTS ? NULL : &request->payload);
	if (kind == PACKET_RTS)
		request->cookie = packet.cookie;
	s->bytes += request->payload.sent - sent;
	s->refused |= ret == -EAGAIN;
	return ret;
}

/* Complete @request if the emit that gave @result was its last. False if it has to wait. */
static bool conclude(struct sender *s, struct shmbell_request *request, int result)
{
	if (result == -EAGAIN)
		return false;
	if (result == -EPROTO)
		fail_all(s, result);
	else if (result)
		withdraw(s, request, result);
	else if (request->payload.sent == request->bytes)
		finish(s, request, 0);
	return true;
}

static bool flow(struct sender *s, struct shmbell_request *request)
{
	return conclude(s, request, emit(s, request, PACKET_FRAGMENT, request->id));
}

/* No id is 0, or that of a message or a direct copy which is a whole lap of the ids old. */
static int announce(struct sender *s, struct shmbell_request *request)
{
	uint32_t *last = &s->ep->peers[s->rank].last_rts, id = *last;
	int ret;

	if (request->only_try)
		return -EAGAIN;
	while (!++id || find_announced(s->msg, s->rank, id) ||
	       (request->source.key && id == direct_poll(s->msg, s->rank)))
		;
	ret = emit(s, request, PACKET_RTS, id);
	if (ret)
		return ret;
	*last = request->id = id;
	request->key.tag = id;
	request->key.set = (uint32_t)s->rank;
	keyed_add(&s->msg->announced, &request->key, NULL);
	list_move_tail(&request->node, &s->queue->announced);
	s->queue->announced_count++;
	return 0;
}

/* Send, start or announce the first queued message. False if it has to wait. */
static bool begin(struct sender *s, struct shmbell_request *request)
{
	struct limits limits = { .eager = EAGER_LEAST };
	int ret;

	if (request->bytes > EAGER_LEAST)
		limits = s->t->ops->limits(s->t, s->rank);
	if (request->bytes <= limits.eager)
		return conclude(s, request, emit(s, request, PACKET_EAGER, 0));
	ret = reserve_cancel(s->queue);
	if (!ret && request->bytes >= DIRECT_LEAST && direct_offer(s->msg, request)) {
		ret = announce(s, request);
		if (ret)
			direct_retract(s->msg, request);
		return conclude(s, request, ret);
	}
	if (!ret)
		ret = request->bytes <= limits.unasked ? emit(s, request, PACKET_FIRST, 0) : -E2BIG;
	if (ret == -E2BIG)
		return conclude(s, request, announce(s, request));
	if (!ret)
		s->queue->started = request;
	if (!conclude(s, request, ret))
		return false;
	while (s->queue->started && flow(s, request))
		;
	return true;
}

/* Sends to one rank take turns: none overtakes a blocked one, or an RTS that must be answered first. */
static bool turn_taken(const struct sender *s)
{
	const struct shmbell_request *last =
		list_last(&s->queue->announced, struct shmbell_request, node);

	return last && (last->blocking || s->t->ops->limits(s->t, s->rank).in_order);
}

static bool emit_cancel(struct sender *s, shmbell_peer peer)
{
	struct packet packet = { .kind = PACKET_CANCEL,
				 .id = s->queue->cancels[s->queue->cancel_count - 1],
				 .peer = peer };
	int ret = s->t->ops->emit(s->t, &packet, NULL);

	if (ret == -EPROTO)
		fail_all(s, ret);
	else if (!ret)
		s->queue->cancel_count--;
	s->refused |= ret == -EAGAIN;
	return !ret;
}

static bool emit_notice(struct sender *s, shmbell_peer peer)
{
	struct packet packet = { .kind = PACKET_EAGER,
				 .context = CONTEXT_NOTICE,
				 .peer = peer,
				 .tag = notice_next(s->msg, &s->queue->notices, s->rank) };
	int ret = s->t->ops->emit(s->t, &packet, &(struct payload){ 0 });

	if (ret == -EPROTO)
		fail_all(s, ret);
	else if (!ret)
		notice_sent(&s->queue->notices);
	s->refused |= ret == -EAGAIN;
	return !ret;
}

/* The generation that holds the rank, or 0. */
static shmbell_peer holder_of(const struct sender *s)
{
	uint32_t word = endpoint_holder(s->ep, s->rank);

	return word_held(word) ? peer_make(s->rank, word_generation(word)) : 0;
}

/* Emit one more thing. False if there is nothing, or no credit for it. */
static bool step(struct sender *s)
{
	struct send_queue *queue = s->queue;
	struct shmbell_request *first = list_first(&queue->queued, struct shmbell_request, node);

	if (!holder_of(s))
		return false;
	if (queue->cancel_count)
		return emit_cancel(s, holder_of(s));
	if (queue->started)
		return flow(s, queue->started);
	/* First what the receiver is waiting for: it may have no room for anything else. */
	if (queue->cleared && flow(s, queue->cleared))
		return true;
	if (unlikely(notices_due(&queue->notices)))
		return emit_notice(s, holder_of(s));
	return first && !turn_taken(s) && begin(s, first);
}

/* Record what the rank now waits for, and whether the short path is open. */
static void settle(const struct sender *s)
{
	const struct send_queue *queue = s->queue;
	bool backlog =
		queue->cancel_count || !list_empty(&queue->queued) || notices_due(&queue->notices);
	struct endpoint *ep = s->ep;
	shmbell_peer holder = holder_of(s);

	rankset_assign(&ep->wants_credit, s->rank, s->refused || queue->tried);
	rankset_assign(&ep->sending, s->rank, backlog || queue->announced_count || queue->tried);
	if (backlog || !s->t->ops->send_now ||
	    holder != s->msg->match.ends.rank[s->rank].addressed ||
	    rankset_has(&ep->broken, s->rank) || (holder && turn_taken(s)))
		holder = 0;
	ep->peers[s->rank].direct = holder;
}

/* Do our part of the copy that the receiver has begun. After one that is stopped, a CTS comes. */
static void help(struct sender *s)
{
	struct shmbell_request *request =
		find_announced(s->msg, s->rank, direct_poll(s->msg, s->rank));

	if (!request || !request->source.key || !direct_help(s->msg, request))
		return;
	s->ep->work++;
	if (copied(s, request))
		finish(s, request, 0);
}

void send_advance(struct msg *msg, int rank)
{
	struct sender s = sender_for(msg, rank);
	int packets = 0;

	if (unlikely(rankset_has(&s.ep->broken, rank)))
		fail_all(&s, -EPROTO);
	if (s.queue->announced_count && msg->direct.rank[rank].out.offers)
		help(&s);
	/* The credit that it asked for has been reported. */
	s.queue->tried &= rankset_has(&s.ep->wants_credit, rank);
	while (step(&s)) {
		s.ep->work++;
		if (++packets == PACKETS_PER_PASS || s.bytes >= BYTES_PER_PASS) {
			/* Nothing else would make a sleeper go on with the rest. */
			endpoint_event(s.ep);
			break;
		}
	}
	s.queue->tried &= rankset_has(&s.ep->wants_credit, rank);
	settle(&s);
}

void send_start(struct msg *msg, struct shmbell_request *request)
{
	int rank = peer_rank(request->peer), ret;

	/* A first holder may have come since the last pass. */
	if (unlikely(!endpoint_holder(msg->ep, rank)))
		endpoint_refresh(msg->ep);
	else
		endpoint_refresh_region(msg->ep);
	if (likely(!request->context))
		ret = match_address(&msg->match, &request->status.peer);
	else
		ret = team_resolve(msg->ep, match_team(&msg->match, request->context),
				   &request->status.peer);
	request->status.tag = request->tag;
	request->status.bytes = request->bytes;
	if (unlikely(ret)) {
		match_complete(&msg->match, request, ret);
		return;
	}
	list_add_tail(&request->node, &msg->queues[rank].queued);
	send_advance(msg, rank);
}

void send_cancel(struct msg *msg, struct shmbell_request *request)
{
	struct sender s = sender_for(msg, peer_rank(request->peer));

	withdraw(&s, request, -ECANCELED);
	if (request->only_try) {
		s.queue->tried = true;
		rankset_add(&s.ep->wants_credit, s.rank);
	}
	send_advance(msg, s.rank);
}

/* It may have been withdrawn meanwhile. */
void send_cleared(struct msg *msg, int rank, uint32_t id)
{
	struct shmbell_request *request = find_announced(msg, rank, id);

	if (!request)
		return;
	msg->queues[rank].cleared = request;
	endpoint_event(msg->ep);
}

void send_fail_context(struct msg *msg, int rank, uint8_t id)
{
	struct sender s = sender_for(msg, rank);
	struct list *lists[] = { &s.queue->announced, &s.queue->queued };
	struct shmbell_request *request, *next;

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		list_for_each_entry_safe(request, next, lists[i], node)
			if ((request->context & ~CONTEXT_CONTROL) == id)
				withdraw(&s, request, -EPIPE);
	settle(&s);
}

void send_holder_changed(struct msg *msg, int rank)
{
	struct sender s = sender_for(msg, rank);

	fail_all(&s, 0);
	settle(&s);
}
