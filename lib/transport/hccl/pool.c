// SPDX-License-Identifier: MIT
/*
 * The memory of all packets. The library would register any other buffer with the card for each
 * transfer. The pool grows by chunks, each registered once, and keeps them until the wire goes.
 */
#include "transport/hccl/wire.h"

#include <stdlib.h>

#include "base/error.h"

/* ASan sees only whole chunks, unless it is told which parts are in use. */
#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes)
#endif

/* A power of two for the data, and a little more for the headers. */
#define CLASS_BYTES(size_class) (((size_t)64 << (size_class)) + 256)
#define CHUNK_BYTES (4 * (BULK_BYTES + KIB))

_Static_assert(CLASS_BYTES(SIZE_CLASSES - 1) >= sizeof(struct hccl_packet) + LONGEST_PACKET &&
		       CLASS_BYTES(SIZE_CLASSES - 1) <= CHUNK_BYTES,
	       "every packet has a class, and fits a chunk");

struct chunk {
	struct chunk *older;
	size_t used;
	_Alignas(struct hccl_packet) char room[CHUNK_BYTES];
};

void packets_init(struct packet_pool *pool)
{
	for (int size_class = 0; size_class < SIZE_CLASSES; size_class++)
		list_init(&pool->free[size_class]);
}

int packets_grow(struct wire *wire)
{
	struct chunk *chunk = aligned_alloc(_Alignof(struct chunk), sizeof(*chunk));
	int result = 0;

	if (!chunk)
		return fail(ENOMEM, "no memory for packets");
	chunk->older = wire->pool.newest;
	chunk->used = 0;
	if (memory_can_register(wire))
		result = wire->calls->HcclRegisterMemory(wire->comm, chunk->room, CHUNK_BYTES);
	if (result) {
		free(chunk);
		return hccd_failed("HcclRegisterMemory", result);
	}
	ASAN_POISON_MEMORY_REGION(chunk->room, CHUNK_BYTES);
	wire->pool.newest = chunk;
	return 0;
}

static struct hccl_packet *carve(struct wire *wire, size_t bytes)
{
	struct chunk *chunk;

	if (bytes > CHUNK_BYTES - wire->pool.newest->used && packets_grow(wire))
		return NULL;
	chunk = wire->pool.newest;
	chunk->used += bytes;
	return (struct hccl_packet *)(void *)(chunk->room + chunk->used - bytes);
}

struct hccl_packet *packets_get(struct wire *wire, size_t length)
{
	size_t bytes = sizeof(struct hccl_packet) + length;
	unsigned int size_class = 0;
	struct hccl_packet *packet;

	while (CLASS_BYTES(size_class) < bytes)
		size_class++;
	packet = first_packet(&wire->pool.free[size_class]);
	if (packet)
		list_del(&packet->node);
	else
		packet = carve(wire, CLASS_BYTES(size_class));
	if (!packet)
		return NULL;
	ASAN_UNPOISON_MEMORY_REGION(packet, bytes);
	*packet = (struct hccl_packet){ .length = length,
					.size_class = size_class,
					.data = packet->room };
	list_init(&packet->node);
	return packet;
}

struct hccl_packet *packets_make(struct wire *wire, struct header header)
{
	struct hccl_packet *packet = packets_get(wire, hccl_packet_length(&header));

	if (packet)
		hccl_packet_init(packet, header);
	return packet;
}

/* It is the next to be used, while it is still in the cache. */
void packets_put(struct wire *wire, struct hccl_packet *packet)
{
	list_del(&packet->node);
	list_add_tail(&packet->node, wire->pool.free[packet->size_class].next);
	ASAN_POISON_MEMORY_REGION(packet->room, packet->length);
}

void packets_put_all(struct wire *wire, struct list *packets)
{
	while (!list_empty(packets))
		packets_put(wire, first_packet(packets));
}

void packets_unregister(struct wire *wire)
{
	for (struct chunk *chunk = wire->pool.newest; chunk && memory_can_register(wire);
	     chunk = chunk->older)
		wire->calls->HcclUnregisterMemory(wire->comm, chunk->room);
}

void packets_destroy(struct packet_pool *pool)
{
	for (struct chunk *chunk = pool->newest, *older; chunk; chunk = older) {
		older = chunk->older;
		free(chunk);
	}
}
