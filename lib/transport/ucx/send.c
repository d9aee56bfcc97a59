// SPDX-License-Identifier: MIT
/* Encoding the core's packets, and sending them as the window and the channel allow. */
#include "transport/ucx/ucx.h"

#define BURST_BYTES (128 * KIB) /* up to this length, all fragments go out in one step */

static bool has_credit(const struct ucx *ucx, const struct outbound *out, uint64_t cost)
{
	return out->spent - out->credited + cost <= ucx->window;
}

/*
 * Puts and gets take the channel as soon as it is free, so a packet may queue behind each of theirs.
 * Packets also queue while the link is being connected, as they would in a socket.
 */
static bool has_turn(const struct ucx *ucx, const struct link *link)
{
	return link_clear(ucx, link) || link->out.overtaken || !link->session.known;
}

/* An eager message is one that UCX moves in one piece. */
static size_t eager_limit(const struct link *link)
{
	return max_u64(EAGER_LEAST, min_u64(link->channel.part, link->out.eager));
}

struct limits ucx_limits(struct transport *t, int rank)
{
	const struct ucx *ucx = to_ucx(t);
	const struct link *link = &ucx->links[rank];

	return (struct limits){ .eager = eager_limit(link),
				.unasked = min_u64(link->out.eager, ucx->window / 2) };
}

bool ucx_send_now(struct transport *t, int rank, uint64_t tag, const void *data, size_t bytes)
{
	struct wire wire = { .kind = WIRE_EAGER, .value = tag };
	struct ucx *ucx = to_ucx(t);
	struct link *link = &ucx->links[rank];

	/*
	 * A caller that only ever sends must not leave the channel's queue to the background thread, nor
	 * the credit for long messages, since that thread would compete with it for the lock.
	 */
	if (unlikely(!link_clear(ucx, link) || bytes > eager_limit(link))) {
		store_once(&ucx->ep->polls, ucx->ep->polls + 1);
		ucx_progress(ucx, 1);
		return false;
	}
	if (unlikely(!has_credit(ucx, &link->out, wire_cost(bytes)) ||
		     link_send(ucx, link, &wire, data, bytes)))
		return false;
	link->out.spent += wire_cost(bytes);
	return true;
}

/* Send @packet as a @kind, with the next @bytes of @payload. */
static int push(struct ucx *ucx, struct link *link, enum wire_kind kind,
		const struct packet *packet, struct payload *payload, size_t bytes)
{
	struct wire_envelope envelope = {
		.wire.kind = (uint8_t)kind,
		.wire.value = kind == WIRE_FRAGMENT ? packet->id : packet->tag,
		.bytes = packet->total,
		.id = packet->id,
		.context = packet->context,
		.blocking = packet->blocking,
		.in_place = (uint8_t)(kind == WIRE_RTS ? source_offer(ucx, packet) : 0),
	};
	const void *data;

	if (!has_credit(ucx, &link->out, wire_cost(bytes)))
		return -EAGAIN;
	data = bytes ? payload_take(payload, ucx->scratch, bytes) : NULL;
	if (link_send(ucx, link, &envelope.wire, data, bytes))
		return -ENOMEM;
	link->out.spent += wire_cost(bytes);
	link->out.overtaken = false;
	return 0;
}

static int emit_first(struct ucx *ucx, struct link *link, const struct packet *packet,
		      struct payload *payload)
{
	bool burst = packet->at_once || packet->bytes <= BURST_BYTES;
	size_t part = min_u64(link->channel.part, packet->bytes);

	if (source_offer(ucx, packet) == IN_PLACE_WANTED)
		return -E2BIG;
	if (!has_turn(ucx, link) ||
	    (burst &&
	     !has_credit(ucx, &link->out, divide_up(packet->bytes, part) * wire_cost(part))))
		return -EAGAIN;
	link->out.burst = burst ? (uint32_t)part : 0;
	return push(ucx, link, WIRE_FIRST, packet, payload, part);
}

static int emit_fragment(struct ucx *ucx, struct link *link, const struct packet *packet,
			 struct payload *payload)
{
	uint32_t burst = packet->id ? 0 : link->out.burst;
	int ret = link->feed ? source_put(ucx, link, packet, payload) : -ENOTSUP;

	if (!ret) {
		ret = push(ucx, link, WIRE_FRAGMENT, packet, payload, 0);
		payload->sent = ret ? 0 : packet->total;
	}
	if (ret != -ENOTSUP)
		return ret;
	if (!burst && !has_turn(ucx, link))
		return -EAGAIN;
	return push(ucx, link, WIRE_FRAGMENT, packet, payload,
		    min_u64(burst ?: link->channel.part, packet->bytes));
}

static int emit_message(struct ucx *ucx, struct link *link, const struct packet *packet,
			struct payload *payload)
{
	/* After a failure the sends wait to learn whether the rank has ended. */
	if (unlikely(link->session.heard && link->channel.failure))
		return -EAGAIN;
	if (packet->kind == PACKET_FRAGMENT)
		return emit_fragment(ucx, link, packet, payload);
	if (packet->kind == PACKET_FIRST)
		return emit_first(ucx, link, packet, payload);
	if (packet->kind == PACKET_RTS)
		return push(ucx, link, WIRE_RTS, packet, payload, 0);
	if (packet->bytes > EAGER_LEAST && !has_turn(ucx, link))
		return -EAGAIN;
	return push(ucx, link, packet->context ? WIRE_EAGER_IN_CONTEXT : WIRE_EAGER, packet,
		    payload, packet->bytes);
}

static int emit_collective(struct ucx *ucx, struct link *link, const struct packet *packet,
			   struct payload *payload)
{
	struct {
		struct wire wire;
		char header[COLLECTIVE_HEADER_BYTES];
	} both = { .wire = { .kind = WIRE_COLLECTIVE, .value = packet->context } };

	memcpy(both.header, packet->header, sizeof(both.header));
	return link_send(ucx, link, &both.wire,
			 packet->bytes ? payload_take(payload, ucx->scratch, packet->bytes) : NULL,
			 packet->bytes);
}

int ucx_emit(struct transport *t, struct packet *packet, struct payload *payload)
{
	struct ucx *ucx = to_ucx(t);
	struct link *link = &ucx->links[peer_rank(packet->peer)];
	bool open = link->session.peer == packet->peer && !ucx->leaving;

	switch (packet->kind) {
	case PACKET_CTS:
		if (open && sink_grant(ucx, link, packet))
			return 0;
		packet->in_place = IN_PLACE_NEVER;
		if (open)
			wire_tell(ucx, link, WIRE_CTS, packet->id);
		return 0;
	case PACKET_CANCEL:
		if (open)
			wire_tell(ucx, link, WIRE_CANCEL, packet->id);
		return 0;
	case PACKET_COLLECTIVE:
		return open ? emit_collective(ucx, link, packet, payload) : 0;
	default:
		return open ? emit_message(ucx, link, packet, payload) : -EAGAIN;
	}
}
