// SPDX-License-Identifier: MIT
#include "telemetry/pool.h"

#include <stdlib.h>

void pool_init(struct pool *pool)
{
	list_init(&pool->free);
	list_init(&pool->queue);
	pool->large = NULL;
	pool->queued = 0;
	pool->finished = 0;
	pool->offset = 0;
	for (size_t i = 0; i < POOL_PACKETS; i++)
		list_add_tail(&pool->packets[i].node, &pool->free);
}

struct packet *pool_reserve(struct pool *pool, size_t bytes)
{
	struct packet *packet = list_last(&pool->free, struct packet, node);

	if (!packet)
		return NULL;
	if (bytes <= PACKET_BYTES) {
		packet->data = pool->memory[packet - pool->packets];
	} else {
		packet->data = pool->large ? NULL : malloc(bytes);
		if (!packet->data)
			return NULL;
		pool->large = packet;
	}
	list_del(&packet->node);
	return packet;
}

void pool_release(struct pool *pool, struct packet *packet)
{
	if (packet == pool->large) {
		free(packet->data);
		pool->large = NULL;
	}
	list_move_tail(&packet->node, &pool->free);
}

void pool_queue(struct pool *pool, struct packet *packet, size_t bytes)
{
	packet->bytes = bytes;
	list_add_tail(&packet->node, &pool->queue);
	pool->queued++;
}

size_t pool_gather(struct pool *pool, struct iovec parts[POOL_PACKETS])
{
	size_t count = 0, skip = pool->offset;
	struct packet *packet;

	list_for_each_entry(packet, &pool->queue, node) {
		parts[count++] = (struct iovec){ packet->data + skip, packet->bytes - skip };
		skip = 0;
	}
	return count;
}

unsigned int pool_consume(struct pool *pool, size_t bytes)
{
	struct packet *packet, *following;
	unsigned int count = 0;

	list_for_each_entry_safe(packet, following, &pool->queue, node) {
		if (bytes < packet->bytes - pool->offset) {
			pool->offset += bytes;
			break;
		}
		bytes -= packet->bytes - pool->offset;
		pool->offset = 0;
		pool_release(pool, packet);
		count++;
	}
	pool->finished += count;
	return count;
}
