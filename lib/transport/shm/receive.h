/* SPDX-License-Identifier: MIT */
/* Stepping through a rank's queue, for the short path and the general one. */
#ifndef TRANSPORT_SHM_RECEIVE_H
#define TRANSPORT_SHM_RECEIVE_H

#include "transport/shm/shm.h"

/* Whether credit is due. No message takes much more than a quarter of the queue, so it waits that long. */
static ALWAYS_INLINE bool advance(const struct shm *shm, struct link *link, uint32_t slots)
{
	link->in.head += slots;
	return link->in.head - link->in.credited > shm->slot_mask / 4;
}

static ALWAYS_INLINE const struct shm_record *peek(const struct shm *shm, const struct inbound *in)
{
	const struct shm_record *record = &in->slots[in->head & shm->slot_mask];

	/* Pairs with the release in queue_push(). */
	return load_acquire(&record->stamp) == in->head + 1 ? record : NULL;
}

static inline const char *record_data(const struct shm_record *record)
{
	return (const char *)record + offsetof(struct shm_record, data);
}

#endif
