/* SPDX-License-Identifier: MIT */
/* What borrowing and publishing need of the lender's account. */
#ifndef BUFFER_LENDING_H
#define BUFFER_LENDING_H

#include "buffer/loan.h"

static inline void lending_pin(struct loans *loans, int rank, int buffer)
{
	rankset_add(&loans->lendings[rank].pinned, buffer);
	rankset_add(&loans->pinning, rank);
	loans->arena.buffers[buffer].users++;
}

static ALWAYS_INLINE bool lending_stale(const struct loans *loans)
{
	return loans->stale || load_ordered(loans->changes) != loans->changes_seen;
}

static ALWAYS_INLINE bool lending_full(const struct shm *shm, const struct lending *lending)
{
	uint32_t depth = lending->subscription & SUBSCRIPTION_DEPTH;

	return lending->tail - lending->head >= shm->layout.frame_slots ||
	       (depth && lending->tail - lending->head >= depth);
}

void lending_read_subscriptions(struct shm *shm);

/* Get back what can be, dropping frames where that is allowed, and allocate. NULL if that fails. */
struct buffer *lending_find_room(struct shm *shm, size_t bytes);

/* The same for @rank's queue. Whether it has room now. */
bool lending_make_room(struct shm *shm, int rank);

/* Have @rank tell us of its next take or release. Whether that is new, and so needs a new look. */
bool lending_ask(struct loans *loans, int rank);

#endif
