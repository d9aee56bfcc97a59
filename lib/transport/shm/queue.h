/* SPDX-License-Identifier: MIT */
/* The sender's side of a queue: its slots, and the blocks of the pool that its records name. */
#ifndef TRANSPORT_SHM_QUEUE_H
#define TRANSPORT_SHM_QUEUE_H

#include "transport/shm/shm.h"

/* Find the tail that an earlier holder of our rank left, and the blocks that are still in use. */
void queue_recover(struct shm *shm, struct link *link);

/* Read the receiver's head, and take back what it has passed. Whether it moved. */
bool queue_reclaim(struct shm *shm, struct link *link);

/* Take back all blocks from a receiver that has ended. */
void queue_drop_blocks(struct shm *shm, struct link *link);

/* How many blocks @link may have now. Looks for returned ones if that is less than @wanted. */
uint32_t queue_spare_blocks(struct shm *shm, struct link *link, uint32_t wanted);

/* Take a spare block for the record at the tail. */
uint32_t queue_take_block(struct shm *shm, struct link *link);

void queue_guard(struct shm *shm, struct outbound *out, uint32_t slots);

static inline uint32_t queue_room(const struct shm *shm, const struct outbound *out)
{
	return out->head + shm->layout.slots - out->tail;
}

static inline struct shm_record *queue_tail(const struct shm *shm, const struct outbound *out)
{
	return &out->slots[out->tail & shm->slot_mask];
}

/* Complete the record at the tail, whose data is written. */
static ALWAYS_INLINE void queue_push(struct shm *shm, struct outbound *out, uint32_t meta,
				     uint64_t tag, uint32_t slots)
{
	struct shm_record *record = queue_tail(shm, out);
	uint32_t tail = out->tail;

	if (unlikely(slots > 1 || out->dirty))
		queue_guard(shm, out, slots);
	store_once(&record->meta, meta);
	store_once(&record->tag, tag);
	/* Pairs with the receiver's acquire of the stamp. */
	store_release(&record->stamp, tail + 1);
	out->tail = tail + slots;
}

#endif
