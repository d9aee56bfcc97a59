// SPDX-License-Identifier: MIT
#include "backend/hccl/packet.h"

#include <endian.h>
#include <string.h>

_Static_assert(sizeof(struct header) == 24, "the header is alike for 32 and 64 bits");

static bool has_data(unsigned int kind)
{
	return kind == PACKET_WHOLE || kind == PACKET_LAST || kind == PACKET_NOTE;
}

size_t packet_length(const struct header *header)
{
	size_t length = DATA_OFFSET + (size_t)header->bytes;

	if (header->kind == PACKET_BULK)
		return BULK_BYTES;
	if (!has_data(header->kind))
		return sizeof(*header);
	return length + (length == BULK_BYTES);
}

void packet_init(struct packet *packet, struct header header)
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

void packet_encode(struct packet *packet)
{
	struct header header = turned(packet->header);

	memcpy(packet->room, &header, sizeof(header));
}

bool packet_decode(struct packet *packet)
{
	struct header *header = &packet->header;

	if (packet->length == BULK_BYTES) {
		*header = (struct header){ .kind = PACKET_BULK, .bytes = BULK_BYTES };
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
	if (header->kind == PACKET_WHOLE && header->bytes > WHOLE_BYTES)
		return false;
	return header->kind && header->kind < PACKET_BULK &&
	       packet->length == packet_length(header);
}
