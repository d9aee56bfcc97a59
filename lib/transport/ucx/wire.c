// SPDX-License-Identifier: MIT
/* Numbering packets, and putting those that arrive in order and in the right hands. */
#include "transport/ucx/ucx.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(struct wire) + COLLECTIVE_HEADER_BYTES <= HEADER_MAX, "the longest header");

static ALWAYS_INLINE size_t header_length(unsigned int kind)
{
	if (wire_has_envelope(kind))
		return sizeof(struct wire_envelope);
	return sizeof(struct wire) + (kind == WIRE_COLLECTIVE ? COLLECTIVE_HEADER_BYTES : 0);
}

/* A copy of the packet. Without memory for one, the link is broken. */
struct held_packet *wire_hold(struct ucx *ucx, struct link *link, const void *header,
			      const void *data, size_t bytes)
{
	struct held_packet *held = malloc(sizeof(*held) + bytes);

	if (!held) {
		endpoint_break(ucx->ep, link->rank, "there is no memory for a packet");
		return NULL;
	}
	held->sender = link->session.peer;
	held->died = holder_last_death(&ucx->ep->peers[link->rank].holder);
	held->bytes = bytes;
	memcpy(held->header, header, header_length(*(const uint8_t *)header));
	if (bytes)
		memcpy(held->data, data, bytes);
	return held;
}

/* Whether there is no data, or data with its seal. If not, the link is broken. */
static bool is_sealed(struct ucx *ucx, struct link *link, const char *data, size_t bytes)
{
	uint64_t seal;

	if (!bytes)
		return true;
	if (bytes > sizeof(seal)) {
		bytes -= sizeof(seal);
		seal = wire_seal(data, bytes);
		if (!memcmp(data + bytes, &seal, sizeof(seal)))
			return true;
	}
	endpoint_break(ucx->ep, link->rank, "an address or a key is damaged");
	return false;
}

/* UCX may be calling, so whatever has to be sent in return waits for links_tend(). */
static NOINLINE void control(struct ucx *ucx, struct link *link, const void *header,
			     const void *data, size_t bytes)
{
	const struct wire_envelope envelope = wire_decode(header);
	uint32_t low = (uint32_t)envelope.wire.value, high = (uint32_t)(envelope.wire.value >> 32);

	switch (envelope.wire.kind) {
	case WIRE_GET ... WIRE_ANSWER:
	case WIRE_ATOMIC:
		access_arrive(ucx, link, &envelope, data, bytes);
		break;
	case WIRE_CTS:
		if (!is_sealed(ucx, link, data, bytes))
			break;
		if (link->feed)
			source_cleared(ucx, link, low, data, bytes);
		inbox_arrive_unordered(ucx, link, header, NULL, 0);
		break;
	case WIRE_COLLECTIVE:
		inbox_arrive_unordered(ucx, link, header, data, bytes);
		break;
	case WIRE_INVITE:
		if (is_sealed(ucx, link, data, bytes))
			source_invited(ucx, link, envelope.wire.value, data, bytes);
		break;
	case WIRE_CREDIT:
		link->out.credited = low;
		link->out.eager = high;
		endpoint_credit(ucx->ep, link->rank);
		break;
	case WIRE_RING:
		bells_arrived(ucx, low);
		break;
	case WIRE_BYE:
		link->session.bye = low ? SHMBELL_HOLDER_DIED : SHMBELL_HOLDER_LEFT;
		rankset_add(&ucx->untended, link->rank);
		break;
	case WIRE_FLUSH:
		link->session.owe_confirm = true;
		rankset_add(&ucx->untended, link->rank);
		break;
	case WIRE_CONFIRM:
		if (link->session.unconfirmed == low)
			link->session.unconfirmed = 0;
		if (ucx->leaving)
			endpoint_event(ucx->ep);
		break;
	default:
		endpoint_break(ucx->ep, link->rank, "a packet is of no known kind");
	}
}

static ALWAYS_INLINE void dispatch(struct ucx *ucx, struct link *link, const void *header,
				   const void *data, size_t bytes)
{
	if (likely(wire_in_stream(*(const uint8_t *)header)))
		inbox_arrive(ucx, link, header, data, bytes);
	else
		control(ucx, link, header, data, bytes);
}

static uint16_t turns_ahead(const struct link *link, const struct held_packet *held)
{
	return (uint16_t)(held->envelope.wire.number - link->session.next_in);
}

static NOINLINE void keep_early(struct ucx *ucx, struct link *link, const void *header,
				const void *data, size_t bytes)
{
	struct held_packet *held = wire_hold(ucx, link, header, data, bytes), *other;
	struct list *place = link->early.prev;

	if (!held)
		return;
	while ((other = list_entry_at(&link->early, place, offsetof(struct held_packet, node))) &&
	       turns_ahead(link, other) > turns_ahead(link, held))
		place = place->prev;
	/* With a gap of half the numbers, they might wrap before it is filled. */
	if (turns_ahead(link, held) > INT16_MAX ||
	    (other && turns_ahead(link, other) == turns_ahead(link, held))) {
		free(held);
		endpoint_break(ucx->ep, link->rank, "a packet's number is taken, or too far ahead");
		return;
	}
	list_add_tail(&held->node, place->next);
}

static NOINLINE void release_early(struct ucx *ucx, struct link *link)
{
	struct held_packet *held, *next;

	list_for_each_entry_safe(held, next, &link->early, node) {
		if (turns_ahead(link, held))
			break;
		link->session.next_in++;
		list_del(&held->node);
		dispatch(ucx, link, held->header, held->data, held->bytes);
		free(held);
	}
}

ucx_status wire_arrive(void *argument, const void *header, size_t header_bytes, void *data,
		       size_t bytes, const struct ucx_arrival *arrival)
{
	struct ucx *ucx = argument;
	struct endpoint *ep = ucx->ep;
	struct link *link;
	struct wire wire;
	int from;

	if (unlikely(header_bytes < sizeof(wire)))
		return 0;
	memcpy(&wire, header, sizeof(wire));
	from = wire_sender(&wire);
	if (unlikely(from >= ep->ranks))
		return 0;
	link = &ucx->links[from];
	/* A generation that we do not know yet sends only hellos, and answers ours later. */
	if (unlikely(!link->session.peer || link->session.its_stamp != wire.stamp)) {
		if (wire.kind == WIRE_HELLO)
			link->stranger = wire.stamp | 1ULL << 32;
		return 0;
	}
	ep->work++;
	if (unlikely(header_bytes != header_length(wire.kind) || bytes > COLLECTIVE_DATA_BYTES ||
		     (arrival->flags & UCX_ARRIVAL_RENDEZVOUS))) {
		endpoint_break(ep, link->rank, "a packet has the wrong length");
	} else if (unlikely(wire.kind == WIRE_HELLO)) {
		connect_greeted(ucx, link, &wire);
	} else if (unlikely(wire.number != link->session.next_in)) {
		keep_early(ucx, link, header, data, bytes);
	} else {
		link->session.next_in++;
		dispatch(ucx, link, header, data, bytes);
		if (unlikely(!list_empty(&link->early)))
			release_early(ucx, link);
	}
	return 0;
}

/* @header is the start of as long a header as its kind has. */
int link_send(struct ucx *ucx, struct link *link, struct wire *header, const void *data,
	      size_t bytes)
{
	size_t header_bytes = header_length(header->kind);
	struct channel *channel = &link->channel;
	int ret;

	header->from = (uint8_t)ucx->ep->rank;
	header->number = link->session.next_out;
	header->stamp = link->session.stamp;
	if (unlikely(!link_clear(ucx, link))) {
		connect_unprompted(ucx, link);
		ret = channel_queue(channel, header, header_bytes, data, bytes);
	} else {
		ret = channel_emit(channel, header, header_bytes, data, bytes);
		if (unlikely(!channel_free(channel))) {
			rankset_add(&ucx->untended, link->rank);
			/* UCX has work now, of which its descriptor may not tell. */
			endpoint_nudge(ucx->ep, false);
		}
	}
	link->session.next_out += !ret;
	link->session.kinds_sent |= 1U << header->kind;
	return ret;
}

/* Send a packet that is only a kind and a value. */
void wire_tell(struct ucx *ucx, struct link *link, enum wire_kind kind, uint64_t value)
{
	struct wire wire = { .kind = (uint8_t)kind, .value = value };

	if (link_send(ucx, link, &wire, NULL, 0))
		endpoint_break(ucx->ep, link->rank, "there is no memory for a packet");
}
