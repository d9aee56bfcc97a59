// SPDX-License-Identifier: MIT
/* Encoding and decoding packets. */
#include "transport/hccl/packet.h"

#include <endian.h>
#include <string.h>

_Static_assert(sizeof(struct header) == 24, "the header is alike for 32 and 64 bits");

static bool has_data(unsigned int kind)
{
	return kind == HCCL_EAGER || kind == HCCL_LAST || kind == HCCL_COLLECTIVE;
}

size_t hccl_packet_length(const struct header *header)
{
	size_t length = DATA_OFFSET + (size_t)header->bytes;

	if (header->kind == HCCL_BULK)
		return BULK_BYTES;
	if (!has_data(header->kind))
		return sizeof(*header);
	return length + (length == BULK_BYTES);
}

void hccl_packet_init(struct hccl_packet *packet, struct header header)
{
	packet->header = header;
	if (has_data(header.kind)) {
		packet->room[packet->length - 1] = 0;
		memset(packet->room, 0, DATA_OFFSET);
		packet->data += DATA_OFFSET;
	}
}

/* To little-endian, and back. */
static struct header turned(struct header header)
{
	header.id = htole32(header.id);
	header.tag = htole64(header.tag);
	header.bytes = htole64(header.bytes);
	return header;
}

void hccl_packet_encode(struct hccl_packet *packet)
{
	struct header header = turned(packet->header);

	memcpy(packet->room, &header, sizeof(header));
}

bool hccl_packet_decode(struct hccl_packet *packet)
{
	struct header *header = &packet->header;

	if (packet->length == BULK_BYTES) {
		*header = (struct header){ .kind = HCCL_BULK, .bytes = BULK_BYTES };
		return true;
	}
	if (packet->length < sizeof(*header))
		return false;
	memcpy(header, packet->room, sizeof(*header));
	*header = turned(*header);
	if (has_data(header->kind)) {
		if (header->bytes > packet->length || packet->length < DATA_OFFSET)
			return false;
		packet->data += DATA_OFFSET;
	}
	if (header->kind == HCCL_EAGER && header->bytes > EAGER_BYTES)
		return false;
	if (header->kind == HCCL_COLLECTIVE && header->bytes < COLLECTIVE_HEADER_BYTES)
		return false;
	return header->kind && header->kind < HCCL_BULK &&
	       packet->length == hccl_packet_length(header);
}

struct header hccl_packet_header(const struct packet *packet)
{
	static const uint8_t kinds[] = {
		[PACKET_EAGER] = HCCL_EAGER,   [PACKET_RTS] = HCCL_RTS,
		[PACKET_FRAGMENT] = HCCL_LAST, [PACKET_CANCEL] = HCCL_CANCEL,
		[PACKET_CTS] = HCCL_CTS,       [PACKET_COLLECTIVE] = HCCL_COLLECTIVE,
	};
	struct header header = {
		.kind = kinds[packet->kind],
		.context = packet->context,
		.id = packet->id,
		.tag = packet->tag,
		.bytes = packet->kind == PACKET_RTS ? packet->total : packet->bytes,
	};

	if (header.kind == HCCL_RTS && packet->blocking)
		header.kind = HCCL_BLOCKING_RTS;
	else if (header.kind == HCCL_COLLECTIVE)
		header.bytes += COLLECTIVE_HEADER_BYTES;
	else if (header.kind == HCCL_LAST && header.bytes > BULK_BYTES)
		header = (struct header){ .kind = HCCL_BULK, .bytes = BULK_BYTES };
	return header;
}

struct packet hccl_packet_for_core(const struct hccl_packet *from)
{
	static const enum packet_kind kinds[] = {
		[HCCL_EAGER] = PACKET_EAGER,	  [HCCL_RTS] = PACKET_RTS,
		[HCCL_BLOCKING_RTS] = PACKET_RTS, [HCCL_CTS] = PACKET_CTS,
		[HCCL_BULK] = PACKET_FRAGMENT,	  [HCCL_LAST] = PACKET_FRAGMENT,
		[HCCL_CANCEL] = PACKET_CANCEL,	  [HCCL_COLLECTIVE] = PACKET_COLLECTIVE,
	};
	const struct header *header = &from->header;
	size_t skipped = header->kind == HCCL_COLLECTIVE ? COLLECTIVE_HEADER_BYTES : 0;

	if (header->kind == HCCL_HELLO)
		return (struct packet){ .kind = PACKET_HELLO };
	return (struct packet){
		.kind = kinds[header->kind],
		.context = header->context,
		.blocking = header->kind == HCCL_BLOCKING_RTS,
		.id = header->kind == HCCL_EAGER ? 0 : header->id,
		.tag = header->tag,
		.total = header->bytes,
		.header = from->data,
		.data = from->data + skipped,
		.bytes = from->length > sizeof(*header) ? (size_t)header->bytes - skipped : 0,
	};
}
