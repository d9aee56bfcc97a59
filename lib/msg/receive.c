// SPDX-License-Identifier: MIT
/* Feeding each rank's packets, and then its ends, to matching. Every field is checked first. */
#include "msg/msg.h"

#include "msg/fds.h"
#include "msg/place.h"
#include "msg/reassembly.h"
#include "progress/progress.h"

/* Nothing more will come from the generations before @living. */
static int close_before(struct msg *msg, int rank, uint32_t living, uint32_t death)
{
	shmbell_peer sender = msg->senders[rank];
	struct match *match = &msg->match;

	if (likely(!generation_after(living, match->ends.rank[rank].open)))
		return 0;
	if (sender)
		reassembly_abort(match, rank, endpoint_resolve(msg->ep, &sender) ?: -EPROTO);
	return match_end(match, rank, generation_add(living, -1), death) ? 0 : -ENOBUFS;
}

/* The transports of a mixed group that may have packets of @rank's. */
#define for_each_carrier(t, ep, rank)                                      \
	for (struct transport * (t) = (ep)->transport; t; (t) = (t)->next) \
		if ((t) != (ep)->shared || (ep)->peers[rank].local >= 0)

/* Whether the other transport still has packets from before the generation @from. */
static NOINLINE bool too_early(struct endpoint *ep, int rank, uint32_t from)
{
	for_each_carrier(t, ep, rank)
	{
		uint32_t sender = t->ops->next_sender(t, rank);

		if (sender && generation_after(from, sender))
			return true;
	}
	return false;
}

static int take_hello(struct msg *msg, int rank, const struct packet *hello)
{
	uint32_t from = peer_generation(hello->peer), word = endpoint_holder(msg->ep, rank);
	struct rank_ends *ends = &msg->match.ends.rank[rank];

	if (!word || generation_after(from, word_generation(word)))
		return -EPROTO;
	if (unlikely(rankset_has(&msg->ep->moved, rank)) && too_early(msg->ep, rank, from))
		return -EAGAIN;
	if (generation_after(ends->open, from)) {
		if (msg->senders[rank])
			return -EPROTO;
		/* It sent and ended while we were joining. */
		ends->open = ends->floor = ends->uncalled = from;
	}
	if (close_before(msg, rank, from, hello->id))
		return -ENOBUFS;
	ends->spoke = true;
	msg->senders[rank] = hello->peer;
	return 0;
}

static bool has_ended(const struct endpoint *ep, shmbell_peer peer)
{
	return endpoint_holder(ep, peer_rank(peer)) !=
	       holder_word(peer_generation(peer), SHMBELL_HOLDER_HELD);
}

/*
 * How far @packet may take the store beyond its limit. What all ranks may have under way is allowed
 * for those who must not wait for room: an end, a long message that a receive has matched, and
 * messages whose sender was told that there is room.
 */
static uint64_t overdraft(struct msg *msg, int rank, const struct packet *packet)
{
	const struct endpoint *ep = msg->ep;
	uint64_t under_way = msg->under_way, bytes = 0;

	if (unlikely(has_ended(ep, packet->peer)))
		bytes = ep->store_bytes + under_way + reassembly_half_way(&msg->match);
	else if (unlikely(reassembly_awaited(&msg->match, rank)))
		bytes = under_way + reassembly_half_way(&msg->match);
	if (packet->kind != PACKET_EAGER || packet->bytes > EAGER_LEAST)
		bytes += under_way;
	/* Messages that wait at their senders have as much room again, which data cannot take. */
	return bytes + (packet->kind == PACKET_RTS ? ep->store_bytes : 0);
}

/* Whether we have left the group of @packet. -EPROTO if its sender is in no such group with us. */
static int context_closed(const struct match *match, const struct packet *packet)
{
	int id = packet->context & ~CONTEXT_CONTROL, rank = peer_rank(packet->peer);
	const struct team *team = id <= MAX_TEAMS ? match->teams[id] : NULL;

	if (!id)
		return match->first_closed;
	if (!team || !rankset_has(&team->members, rank) ||
	    team->member[rank].generation != peer_generation(packet->peer))
		return -EPROTO;
	return team->state == TEAM_CLOSED;
}

static int take_message(struct msg *msg, int rank, const struct packet *packet)
{
	struct match *match = &msg->match;
	struct shmbell_message **started = &match->reassembly[rank].started, *announced = NULL;
	struct arrival arrival = {
		.envelope = { .sender = packet->peer,
			      .tag = packet->tag,
			      .bytes = packet->total,
			      .context = packet->context },
		.overdraft = overdraft(msg, rank, packet),
	};
	int ret, closed;

	if (unlikely(*started || packet->tag == SHMBELL_ANY_TAG))
		return -EPROTO;
	if (unlikely(packet->context == CONTEXT_NOTICE && packet->kind == PACKET_EAGER))
		return notice_take(msg, packet->peer, packet->tag);
	closed = likely(!packet->context) ? match->first_closed : context_closed(match, packet);
	if (unlikely(closed < 0))
		return closed;
	if (unlikely(packet->context & CONTEXT_CONTROL) && packet->kind == PACKET_EAGER)
		closed |= match_outdated(match, packet->context, packet->data, packet->bytes);
	if (unlikely(packet->descriptors)) {
		arrival.envelope.fd_count = (uint8_t)packet->descriptors->count;
		arrival.envelope.fd_key = packet->descriptors->key;
		if (closed && packet->kind == PACKET_EAGER)
			fds_discard(match, &arrival.envelope);
	}
	if (likely(packet->kind == PACKET_EAGER)) {
		arrival.envelope.bytes = packet->bytes;
		return closed ? 0 : match_eager(match, &arrival, packet->data ?: "");
	}
	if (!packet->total || packet->bytes > packet->total)
		return -EPROTO;
	if (packet->kind == PACKET_FIRST) {
		ret = match_begin(match, &arrival, started);
		if (!ret && closed)
			match_drop(match, *started);
		if (ret || !packet->bytes)
			return ret;
		return reassembly_append(match, rank, 0, packet->data, packet->bytes);
	}
	if (!packet->id)
		return -EPROTO;
	arrival.id = packet->id;
	arrival.blocking = packet->blocking;
	arrival.in_place = packet->in_place;
	if (packet->header && direct_reaches(msg, rank) && !packet->descriptors) {
		const struct rts_offer *offer = packet->header;

		arrival.source = offer->source;
		msg->direct.rank[rank].in.known = offer->known;
		msg->direct.rank[rank].in.leave_to_sender = offer->whole;
	}
	ret = has_ended(msg->ep, packet->peer) ? 0 : match_begin(match, &arrival, &announced);
	if (announced && closed)
		match_drop(match, announced);
	return ret;
}

static int take_packet(struct msg *msg, const struct packet *packet)
{
	int rank = peer_rank(packet->peer);
	struct handler *handler;

	switch (packet->kind) {
	case PACKET_HELLO:
		return take_hello(msg, rank, packet);
	case PACKET_CTS:
		send_cleared(msg, rank, packet->id);
		return 0;
	case PACKET_COLLECTIVE:
		list_for_each_entry(handler, &msg->ep->handlers, node)
			if (handler->deliver)
				handler->deliver(handler, packet);
		/* What it leads to is sent in a pass, and a call that only polls makes none. */
		if (unlikely(!msg->ep->matching && !msg->ep->in_background))
			endpoint_nudge(msg->ep, false);
		return 0;
	case PACKET_CANCEL:
		reassembly_cancel(&msg->match, rank, packet->id);
		return 0;
	default:
		break;
	}
	if (unlikely(packet->peer != msg->senders[rank]))
		return -EPROTO;
	if (unlikely(msg_closed(msg->ep, packet->peer)))
		return 0;
	if (packet->kind == PACKET_FRAGMENT)
		return reassembly_append(&msg->match, rank, packet->id, packet->data,
					 packet->bytes);
	return take_message(msg, rank, packet);
}

/* Once the store is nearly full, long messages are to wait at their senders. */
static void advertise(struct msg *msg)
{
	struct endpoint *ep = msg->ep;
	uint64_t bytes = ep->store_bytes / 4;

	if (!store_has_room(&msg->match.store, bytes, 0))
		bytes = 0;
	if (likely(bytes == ep->eager_bytes))
		return;
	ep->eager_bytes = bytes;
	for (struct transport *t = ep->transport; t; t = t->next)
		if (t->ops->advertise)
			t->ops->advertise(t);
}

int receive_packet(struct endpoint *ep, const struct packet *packet)
{
	int ret = take_packet(ep->msg, packet);

	ep->work += !ret;
	advertise(ep->msg);
	return ret;
}

/* Give up all that is under way from and to a rank that has sent nonsense. */
static NOINLINE void drop(struct msg *msg, int rank)
{
	endpoint_break(msg->ep, rank, "what it sent is nonsense");
	if (rankset_has(&msg->match.broken, rank))
		return;
	reassembly_abort(&msg->match, rank, -EPROTO);
	match_break(&msg->match, rank);
	send_advance(msg, rank);
}

/* Each transport stops at a generation that is not next, so they take turns until both are empty. */
static NOINLINE int read_moved(struct endpoint *ep, int rank)
{
	int ret = 0;

	for_each_carrier(t, ep, rank)
	{
		int own = t->ops->read(t, rank);

		if (!ret || ret == -EAGAIN || own == -EPROTO)
			ret = own ?: ret;
	}
	return ret;
}

static void read_rank(struct msg *msg, int rank)
{
	struct endpoint *ep = msg->ep;
	/* Taken first: all that these generations sent has arrived by now. */
	struct holder holder = ep->peers[rank].holder;
	struct transport *t = ep->peers[rank].transport;
	uint32_t work = ep->work;
	bool ending;
	int ret;

	rankset_remove(&ep->readable, rank);
	ret = unlikely(rankset_has(&ep->moved, rank)) ? read_moved(ep, rank) :
							t->ops->read(t, rank);
	if (unlikely(ret == -EPROTO || rankset_has(&ep->broken, rank))) {
		drop(msg, rank);
		ret = 0;
	}
	ret = ret ?: close_before(msg, rank, word_living(holder.word), holder_last_death(&holder));
	/* A thread that sleeps may be stuck behind the store now, or be waiting for what is left. */
	if (ret == -ENOBUFS ? work != ep->work || !rankset_has(&ep->blocked, rank) :
			      ret && ep->sleepers)
		endpoint_event(ep);
	rankset_assign(&ep->blocked, rank, ret == -ENOBUFS);
	/* The reading may have brought news of a later end. */
	ending = generation_after(word_living(endpoint_holder(ep, rank)),
				  msg->match.ends.rank[rank].open);
	rankset_assign(&msg->ending, rank, ending);
	if (ret || ending)
		rankset_add(&ep->readable, rank);
	else if (holder.word == endpoint_holder(ep, rank) && unlikely(!rankset_empty(&ep->moved)))
		rankset_remove(&ep->moved, rank);
}

void receive_emit_cts(struct msg *msg, struct shmbell_message *message)
{
	struct packet cts = { .kind = PACKET_CTS,
			      .id = message->id,
			      .peer = message->envelope.sender,
			      .total = message->envelope.bytes };
	struct endpoint *ep = msg->ep;
	int rank = message_rank(message);
	struct transport *t = ep->peers[rank].transport;

	/* A blocked receive from any rank may turn to another message at any time. */
	if (message->receiver && t->ops->recall &&
	    !(message->receiver->blocking && message->receiver->peer == SHMBELL_ANY_RANK))
		cts.data = message->receiver->data;
	if (message->in_place)
		place_accept(msg, message, &cts);
	if (t->ops->emit(t, &cts, NULL))
		endpoint_break(ep, rank, "a CTS cannot be sent");
	message->place = cts.in_place ? cts.data : NULL;
}

static void clear_to_send(struct msg *msg, int rank)
{
	struct shmbell_message *message;

	if (has_ended(msg->ep, msg->senders[rank]) || direct_holds_back(msg, rank))
		return;
	message = reassembly_clear(&msg->match, rank);
	if (!message)
		return;
	if (!message->source.key || !direct_begin(msg, message))
		receive_emit_cts(msg, message);
	msg->ep->work++;
}

/* It stops once the pass is satisfied, so that a caller who keeps up gets nothing by way of the store. */
void receive_advance(struct msg *msg)
{
	struct endpoint *ep = msg->ep;
	const int start = msg->next_rank;

	if (unlikely(!rankset_empty(&msg->direct.copying)))
		direct_advance(msg);
	for_each_rank_from(rank, &ep->readable, start) {
		if (endpoint_satisfied(ep))
			break;
		read_rank(msg, rank);
		msg->next_rank = rank + 1;
	}
	if (!rankset_empty(&msg->match.announcing) && !endpoint_satisfied(ep))
		for_each_rank(rank, &msg->match.announcing)
			clear_to_send(msg, rank);
}

/* One that flows and fits is best taken at once, before more of it goes to the store. */
static bool needs_look(const struct shmbell_message *message, const struct shmbell_request *request)
{
	return message && message->received != message->envelope.bytes &&
	       !(message->flowing && message->envelope.bytes <= request->bytes);
}

/* The stored message that @request would get, after a look whether it has been withdrawn. */
static const struct shmbell_message *find_stored(struct msg *msg,
						 const struct shmbell_request *request)
{
	const struct shmbell_message *message = match_find(&msg->match, request);

	while (needs_look(message, request) && !rankset_has(&msg->looked, message_rank(message))) {
		int rank = message_rank(message);

		rankset_add(&msg->looked, rank);
		progress_poll(msg->ep);
		read_rank(msg, rank);
		message = match_find(&msg->match, request);
	}
	rankset_clear(&msg->looked);
	return message;
}

/* The ranks whose turn comes before @last's have nothing stored for @request, but may have sent more. */
static void read_in_turn(struct msg *msg, struct shmbell_request *request, int last)
{
	struct match *match = &msg->match;
	struct endpoint *ep = msg->ep;
	const int turn = match->turn;

	match_post_ahead(match, request);
	ep->result = &request->result;
	for_each_rank_from(rank, &ep->readable, turn) {
		/* Unsigned, so that the ranks below @turn come last. */
		if (request_done(request) || request->message ||
		    (unsigned int)(rank - turn) >= (unsigned int)(last - turn))
			break;
		if (!store_find_from(&match->store, request, rank))
			read_rank(msg, rank);
	}
	ep->result = NULL;
	match_look(match, request);
}

/* A receive that the store can serve makes no pass, and must still hear of the other senders. */
static void look_around(struct msg *msg)
{
	progress_poll(msg->ep);
	for_each_rank(rank, &msg->ep->readable)
		if (reassembly_stalled(&msg->match, rank))
			read_rank(msg, rank);
}

void receive_start(struct msg *msg, struct shmbell_request *request)
{
	const struct shmbell_message *stored = NULL;
	struct match *match = &msg->match;
	struct endpoint *ep = msg->ep;
	bool any = request->peer == SHMBELL_ANY_RANK;

	/* A receive that names a rank is for the generation that holds it now. */
	if (!any)
		endpoint_refresh_region(ep);
	if (any && match->store.count)
		look_around(msg);
	if (match->store.count && !request->message)
		stored = find_stored(msg, request);
	if (any)
		msg->next_rank = match->turn;
	if (any && stored && message_rank(stored) != match->turn && match_in_turn(match, request))
		read_in_turn(msg, request, message_rank(stored));
	else
		match_post(match, request);
	advertise(msg);
	/* If the caller does not wait, a thread that sleeps is to send the CTS, or to use the room. */
	if (unlikely(ep->sleepers) && match_crowded(match))
		endpoint_event(ep);
}

bool receive_woken(struct msg *msg, struct shmbell_request *request)
{
	struct short_recv recv = {
		.from = request->peer,
		.tag = request->tag,
		.data = request->data,
		.capacity = request->bytes,
		.status = &request->status,
		.spins = AFTER_SLEEP,
	};

	if (posted_first(&msg->match.posted) != request || request->context ||
	    !receive_now(msg->ep, &recv))
		return false;
	request->pending = false;
	match_complete(&msg->match, request, 0);
	return true;
}
