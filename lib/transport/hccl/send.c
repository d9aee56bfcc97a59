// SPDX-License-Identifier: MIT
/* Sending the core's packets. */
#include "transport/hccl/wire.h"

/* If there is none, the credit's coming is an arrival. */
static bool has_room(struct wire *wire, struct channel *channel, enum lane lane)
{
	struct window *window = &channel->windows[lane];

	/* A message for a rank that has left should fail, though no pass has come since. */
	if (lane == LANE_MESSAGES)
		channel_move(wire, channel);
	/* A send to a rank that is failing waits for the end, and gets that as its result. */
	if (window->room && channel_sends(channel))
		return true;
	window->wants_credit = true;
	return false;
}

/* The fragments are fetched straight to the receiver's buffer, if that lies in registered memory. */
static void send_cts(struct wire *wire, struct channel *channel, const struct packet *cts)
{
	channel->cts_id = cts->id;
	channel->missing = cts->total;
	wire_lock(wire);
	if (cts->data && memory_registered(wire, cts->data, cts->total)) {
		channel->landing = (char *)cts->data;
		/* The last fragment, which is never empty, has a header. */
		channel->landing_end =
			channel->landing + (cts->total - 1) / BULK_BYTES * BULK_BYTES;
	}
	channel_control(wire, channel, hccl_packet_header(cts));
	wire_unlock(wire);
}

/* The data is copied, so a send can end whatever the library still holds. */
int send_emit(struct transport *t, struct packet *packet, struct payload *payload)
{
	struct wire *wire = wire_of(t);
	struct channel *channel = &wire->channels[peer_rank(packet->peer)];
	struct header header = hccl_packet_header(packet);
	enum lane lane = lane_of(header.kind);
	struct hccl_packet *out;
	bool room;

	if (packet->kind == PACKET_CTS) {
		send_cts(wire, channel, packet);
		return 0;
	}
	wire_lock(wire);
	room = lane == LANE_FREE || has_room(wire, channel, lane);
	out = room ? packets_make(wire, header) : NULL;
	wire_unlock(wire);
	if (!out)
		return room ? -ENOMEM : -EAGAIN;
	if (packet->kind == PACKET_COLLECTIVE)
		payload_copy(payload, mempcpy(out->data, packet->header, COLLECTIVE_HEADER_BYTES),
			     packet->bytes);
	else if (packet->kind == PACKET_EAGER || packet->kind == PACKET_FRAGMENT)
		payload_copy(payload, out->data, header.bytes);
	wire_lock(wire);
	channel_send(wire, channel, out);
	wire_unlock(wire);
	return 0;
}
