// SPDX-License-Identifier: MIT
/* Numbering packets, and putting those that arrive in order and in the right hands. */
#include "backend/ucx/ucx.h"

#include <stdlib.h>
#include <string.h>

struct note {
	struct packet packet;
	char header[EXCHANGE_HEADER_BYTES];
};

_Static_assert(sizeof(struct note) <= HEADER_MAX, "the longest header");

struct held_packet *packet_hold(struct ucx *ucx, struct link *link, const void *header,
				size_t header_bytes, const void *data, size_t bytes)
{
	struct held_packet *held = malloc(sizeof(*held) + bytes);

	if (!held) {
		link_break(ucx, link, "there is no memory for a packet");
		return NULL;
	}
	held->sender = link->session.peer;
	held->died = holder_last_death(ucx_holder(ucx, link->rank));
	held->header_bytes = (uint32_t)header_bytes;
	held->bytes = bytes;
	memcpy(held->header, header, header_bytes);
	if (bytes)
		memcpy(held->data, data, bytes);
	return held;
}

void held_free_all(struct list *packets)
{
	struct held_packet *held, *next;

	list_for_each_entry_safe(held, next, packets, node)
		free(held);
	list_init(packets);
}

static ALWAYS_INLINE size_t header_length(unsigned int kind)
{
	if (kind == PACKET_START || kind == PACKET_OFFER || kind == PACKET_GET)
		return sizeof(struct envelope);
	return kind == PACKET_NOTE ? sizeof(struct note) : sizeof(struct packet);
}

static void keep_for_first_holder(struct ucx *ucx, uint64_t rank, uint32_t bells)
{
	if (rank < (uint64_t)ucx->group.ranks)
		ucx_ring_rank(ucx, peer_make((int)rank, 1), bells);
}

/* UCX may be calling, so whatever has to be sent in return waits for links_tend(). */
static NOINLINE void control(struct ucx *ucx, struct link *link, const struct envelope *envelope,
			     const void *header, const void *data, size_t bytes)
{
	const struct packet *packet = &envelope->packet;
	uint32_t low = (uint32_t)packet->value;

	switch (packet->kind) {
	case PACKET_CREDIT:
		link->out.credited = low;
		link->out.eager = (uint32_t)(packet->value >> 32);
		ucx_send_room(ucx, link);
		break;
	case PACKET_GRANT:
		ucx_send_granted(ucx, link, low);
		break;
	case PACKET_RING:
		ucx_rung(ucx, low);
		break;
	case PACKET_RING_LATER:
		keep_for_first_holder(ucx, packet->value >> 32, low);
		break;
	case PACKET_NOTE:
		exchange_deliver(ucx->exchange, link->session.peer,
				 (const char *)header + sizeof(*packet), EXCHANGE_HEADER_BYTES,
				 data, bytes);
		break;
	case PACKET_PUT ... PACKET_ANSWER:
		ucx_access_arrive(ucx, link, envelope, data, bytes);
		break;
	case PACKET_FLUSH:
		link->session.owe_confirm = true;
		rankset_add(&ucx->untended, link->rank);
		break;
	case PACKET_BYE:
		link->session.bye = low ? SHMBELL_HOLDER_DIED : SHMBELL_HOLDER_LEFT;
		rankset_add(&ucx->untended, link->rank);
		break;
	case PACKET_CONFIRM:
		if (link->session.unconfirmed == low)
			link->session.unconfirmed = 0;
		if (ucx->leaving)
			match_event(&ucx->group.match);
		break;
	default:
		link_break(ucx, link, "a packet is of no known kind");
	}
}

/* @header need not be aligned. */
static ALWAYS_INLINE void dispatch(struct ucx *ucx, struct link *link, const void *header,
				   const void *data, size_t bytes)
{
	struct envelope envelope;

	memcpy(&envelope.packet, header, sizeof(envelope.packet));
	if (header_length(envelope.packet.kind) == sizeof(envelope))
		memcpy(&envelope, header, sizeof(envelope));
	if (unlikely(envelope.packet.kind > PACKET_WITHDRAW))
		control(ucx, link, &envelope, header, data, bytes);
	else
		ucx_stream(ucx, link, &envelope, data, bytes);
}

static uint16_t turns_ahead(const struct link *link, const struct held_packet *held)
{
	return (uint16_t)(held->envelope.packet.number - link->session.next_in);
}

static NOINLINE void keep_early(struct ucx *ucx, struct link *link, const void *header,
				size_t header_bytes, const void *data, size_t bytes)
{
	struct held_packet *held = packet_hold(ucx, link, header, header_bytes, data, bytes),
			   *other;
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
		link_break(ucx, link, "a packet's number is taken, or too far ahead");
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

ucx_status packet_arrive(void *argument, const void *header, size_t header_bytes, void *data,
			 size_t bytes, const struct ucx_arrival *arrival)
{
	struct ucx *ucx = argument;
	struct packet packet;
	struct link *link;

	if (unlikely(header_bytes < sizeof(packet)))
		return 0;
	memcpy(&packet, header, sizeof(packet));
	if (unlikely(packet.from >= ucx->group.ranks || packet.from == ucx->group.rank))
		return 0;
	link = &ucx->links[packet.from];
	/* A generation that we do not know yet sends only hellos, and answers ours later. */
	if (unlikely(!link->session.peer ||
		     peer_generation(link->session.peer) != packet.stamp - ucx->nonce))
		return 0;
	ucx->arrivals++;
	if (unlikely(header_bytes != header_length(packet.kind) || bytes > EXCHANGE_DATA_BYTES ||
		     (arrival->flags & UCX_ARRIVAL_RENDEZVOUS))) {
		link_break(ucx, link, "a packet has the wrong length");
	} else if (unlikely(packet.kind == PACKET_HELLO)) {
		connect_greeted(ucx, link, &packet);
	} else if (unlikely(packet.number != link->session.next_in)) {
		keep_early(ucx, link, header, header_bytes, data, bytes);
	} else {
		link->session.next_in++;
		dispatch(ucx, link, header, data, bytes);
		if (unlikely(!list_empty(&link->early)))
			release_early(ucx, link);
	}
	return 0;
}

static NOINLINE void send_to_self(struct ucx *ucx, struct link *link, const void *header,
				  const void *data, size_t bytes)
{
	dispatch(ucx, link, header, data, bytes);
	ucx_tell_poller(ucx);
}

int packet_send(struct ucx *ucx, struct link *link, struct packet *header, size_t header_bytes,
		const void *data, size_t bytes)
{
	struct channel *channel = &link->channel;
	int ret;

	header->from = (uint8_t)ucx->group.rank;
	header->number = link->session.next_out;
	header->stamp = link->session.stamp;
	if (unlikely(link->rank == ucx->group.rank)) {
		send_to_self(ucx, link, header, data, bytes);
		return 0;
	}
	if (unlikely(!link_clear(ucx, link))) {
		ret = channel_queue(channel, header, header_bytes, data, bytes);
	} else {
		ret = channel_emit(channel, header, header_bytes, data, bytes);
		if (unlikely(!channel_free(channel))) {
			rankset_add(&ucx->untended, link->rank);
			watch_nudge(ucx);
		}
	}
	link->session.next_out += !ret;
	link->session.kinds_sent |= 1U << header->kind;
	return ret;
}

void packet_tell(struct ucx *ucx, struct link *link, enum packet_kind kind, uint64_t value)
{
	struct packet packet = { .kind = (uint8_t)kind, .value = value };

	if (packet_send(ucx, link, &packet, sizeof(packet), NULL, 0))
		link_break(ucx, link, "there is no memory for a packet");
}

int packet_send_note(struct shmbell_group *group, shmbell_peer to, const void *header,
		     const void *data, size_t bytes)
{
	struct ucx *ucx = to_ucx(group);
	struct link *link = &ucx->links[peer_rank(to)];
	struct note note = { .packet.kind = PACKET_NOTE };

	if (link->session.peer != to)
		return -ECONNRESET;
	memcpy(note.header, header, sizeof(note.header));
	return packet_send(ucx, link, &note.packet, sizeof(note), data, bytes);
}
