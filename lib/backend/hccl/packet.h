/* SPDX-License-Identifier: MIT */
/*
 * What ranks send each other, all under one tag of the library. That has no wildcards, 32-bit tags
 * and counts, and no way to call a transfer off, so it carries only packets that we own, and our
 * tags and lengths travel inside them. A probe gives a packet's length before its bytes, so the
 * length says what it is:
 *
 *   0             its sender has left. With nothing to fetch, this outlives the communicator
 *   1             a ping, which says nothing
 *   a header      control: job key, hello, credit, offer, grant, withdrawal
 *   BULK_BYTES    the next part of the granted message, with no header
 *   longer ones   a header, and data from DATA_OFFSET
 */
#ifndef BACKEND_HCCL_PACKET_H
#define BACKEND_HCCL_PACKET_H

#include "backend/exchange/exchange.h"

#define PACKET_VERSION 2
#define BYE_BYTES 0
#define PING_BYTES 1
#define DATA_OFFSET 32
#define WHOLE_BYTES (16 * KIB) /* the longest message that may go as one packet */
#define BULK_BYTES (256 * KIB)
#define LONGEST_PACKET (DATA_OFFSET + EXCHANGE_HEADER_BYTES + EXCHANGE_DATA_BYTES)

/*
 * Flow control: how many packets one rank may have sent another that the other has not yet dealt
 * with. Parts have a window of their own, so that messages that wait for room never hold them up.
 */
enum lane {
	LANE_MESSAGES,
	LANE_PARTS,
	LANES,
	LANE_FREE = LANES, /* there are few of these at any time */
};

#define WINDOW 40
#define PARTS_WINDOW 4

enum packet_kind {
	PACKET_HELLO = 1, /* @id is a pid, @tag its pid_space(), @bytes is the store's size */
	PACKET_CREDIT,
	PACKET_WHOLE,
	PACKET_OFFER, /* @flag: its sender is blocked in it */
	PACKET_GRANT,
	PACKET_WITHDRAW,
	PACKET_LAST, /* the granted message's last part */
	PACKET_NOTE, /* for a collective */
	PACKET_JOB, /* @tag is its sender's job key. It comes before the hello, if there is a key */
	PACKET_BULK, /* never in a header */
};

/* Little-endian on its way. */
struct header {
	uint8_t kind;
	uint8_t flag; /* in a hello, PACKET_VERSION */
	uint8_t credit[LANES]; /* how much of each window comes back with this packet */
	uint32_t id; /* of an offer */
	uint64_t tag;
	uint64_t bytes; /* of the data; in an offer, of the message */
};

struct packet {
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
size_t packet_length(const struct header *header);

/* Give @header to a new packet of that length. */
void packet_init(struct packet *packet, struct header header);

void packet_encode(struct packet *packet);
/* False if it is nonsense. */
bool packet_decode(struct packet *packet);

/* Whether losing it loses something that its sender was told had been sent. */
static inline bool packet_precious(const struct packet *packet)
{
	return packet->length >= DATA_OFFSET;
}

static inline unsigned int lane_window(enum lane lane)
{
	return lane == LANE_PARTS ? PARTS_WINDOW : WINDOW;
}

static inline enum lane lane_of(unsigned int kind)
{
	if (kind == PACKET_WHOLE || kind == PACKET_OFFER)
		return LANE_MESSAGES;
	return kind == PACKET_BULK || kind == PACKET_LAST ? LANE_PARTS : LANE_FREE;
}

#endif
