/* SPDX-License-Identifier: MIT */
/* A fixed number of packets, each free, reserved or queued. The caller serialises all calls. */
#ifndef TELEMETRY_POOL_H
#define TELEMETRY_POOL_H

#include <sys/uio.h>

#include "base/list.h"

#define POOL_PACKETS 64
#define PACKET_BYTES 4096

struct packet {
	struct list node;
	unsigned char *data;
	size_t bytes; /* once queued */
};

struct pool {
	struct list free, queue;
	struct packet *large; /* the one whose data is on the heap */
	uint64_t queued, finished; /* packets that have entered the queue, and left it */
	size_t offset; /* how much of the queue's first is written */
	struct packet packets[POOL_PACKETS];
	unsigned char memory[POOL_PACKETS][PACKET_BYTES]; /* untouched until it is needed */
};

void pool_init(struct pool *pool);

/* NULL if none is free. Only one packet at a time can hold more than PACKET_BYTES. */
struct packet *pool_reserve(struct pool *pool, size_t bytes);
void pool_release(struct pool *pool, struct packet *packet);
void pool_queue(struct pool *pool, struct packet *packet, size_t bytes);

/* Describe all that is unwritten, and give the number of parts. */
size_t pool_gather(struct pool *pool, struct iovec parts[POOL_PACKETS]);

/* Free the first @bytes of the queue, or all of it. Gives how many packets that finished. */
unsigned int pool_consume(struct pool *pool, size_t bytes);

#endif
