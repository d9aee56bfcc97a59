/* SPDX-License-Identifier: MIT */
/*
 * What ranks send each other, all under one tag of the library. That has no wildcards, 32-bit tags
 * and counts, and no way to call a transfer off, so it carries only packets that we own, and our
 * tags and lengths travel inside them. A probe gives a packet's length before its bytes, so the
 * length says what it is:
 *
 *   0             its sender has left. With nothing to fetch, this outlives the communicator
 *   1             a ping, which says nothing
 *   a header      control: job key, hello, credit, RTS, CTS, cancel
 *   BULK_BYTES    the next fragment of the message that has a CTS, with no header
 *   longer ones   a header, and data from DATA_OFFSET
 */
#ifndef TRANSPORT_HCCL_PACKET_H
#define TRANSPORT_HCCL_PACKET_H

#include "base/list.h"
#include "transport/packet.h"

#define HCCL_VERSION 4
#define BYE_BYTES 0
#define PING_BYTES 1
#define DATA_OFFSET 32
#define EAGER_BYTES (16 * KIB) /* the longest message that may go as one packet */
#define BULK_BYTES (256 * KIB)
#define LONGEST_PACKET (DATA_OFFSET + COLLECTIVE_HEADER_BYTES + COLLECTIVE_DATA_BYTES)

/*
 * Flow control: how many packets one rank may have sent another that the other has not yet dealt
 * with. Fragments have their own window, so that messages that wait for room never hold them up.
 */
enum lane {
	LANE_MESSAGES,
	LANE_FRAGMENTS,
	LANES,
	LANE_FREE = LANES, /* there are few of these at any time */
};

#define WINDOW 40
#define FRAGMENTS_WINDOW 4

enum hccl_kind {
	HCCL_HELLO = 1, /* @id is a pid, @tag its pid_space(), @bytes is the store's size */
	HCCL_CREDIT,
	HCCL_EAGER,
	HCCL_RTS,
	HCCL_CTS,
	HCCL_CANCEL,
	HCCL_LAST, /* a message's last fragment */
	HCCL_COLLECTIVE,
	HCCL_JOB, /* @tag is its sender's job key. It comes before the hello, if there is a key */
	HCCL_BLOCKING_RTS,
	HCCL_BULK, /* never in a header */
};

/* Little-endian on its way. */
struct header {
	uint8_t kind;
	uint8_t context; /* in a hello, HCCL_VERSION */
	uint8_t credit[LANES]; /* how much of each window comes back with this packet */
	uint32_t id; /* of an RTS */
	uint64_t tag;
	uint64_t bytes; /* of the data; in an RTS, of the message */
};

struct hccl_packet {
	struct list node;
	void *request; /* the library's, while it has the packet */
	struct header header; /* in this machine's byte order */
	size_t length; /* on its way */
	int64_t deadline; /* for a fetch whose completion the library may have lost; else 0 */
	unsigned int size_class; /* the pool's */
	char *data; /* in @room, unless it has landed in a receiver's buffer */
	_Alignas(16) char room[];
};

/* The length of a packet with @header, and with header.bytes of data if its kind has any. */
size_t hccl_packet_length(const struct header *header);

/* Give @header to a new packet of that length. */
void hccl_packet_init(struct hccl_packet *packet, struct header header);

void hccl_packet_encode(struct hccl_packet *packet);
/* False if it is nonsense. */
bool hccl_packet_decode(struct hccl_packet *packet);

/* From and to the core's form. Neither has the peer, and a bulk packet has no id. */
struct header hccl_packet_header(const struct packet *packet);
struct packet hccl_packet_for_core(const struct hccl_packet *packet);

static inline struct hccl_packet *first_packet(const struct list *packets)
{
	return list_first(packets, struct hccl_packet, node);
}

static inline bool is_rts(unsigned int kind)
{
	return kind == HCCL_RTS || kind == HCCL_BLOCKING_RTS;
}

static inline bool packet_landed(const struct hccl_packet *packet)
{
	return packet->length == BULK_BYTES && packet->data != packet->room;
}

/* Whether losing it loses something that its sender was told had been sent. */
static inline bool packet_precious(const struct hccl_packet *packet)
{
	return packet->length >= DATA_OFFSET;
}

static inline unsigned int lane_window(enum lane lane)
{
	return lane == LANE_FRAGMENTS ? FRAGMENTS_WINDOW : WINDOW;
}

static inline enum lane lane_of(unsigned int kind)
{
	if (kind == HCCL_EAGER || is_rts(kind))
		return LANE_MESSAGES;
	return kind == HCCL_BULK || kind == HCCL_LAST ? LANE_FRAGMENTS : LANE_FREE;
}

#endif
