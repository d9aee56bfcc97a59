/* SPDX-License-Identifier: MIT */
/* The buffers and frames that the caller has. */
#ifndef BUFFER_HOLD_H
#define BUFFER_HOLD_H

#include "buffer/ledger.h"

/* hold.c. The first sets the error text, and must come before the second. */
int holds_grow(struct loans *loans);
struct holding *hold_add(struct loans *loans, struct view *view, uint64_t offset, uint64_t bytes);
/* That hold is a frame, and its other members have been set. */
void hold_begin_frame(struct loans *loans, struct holding *hold);
/* One that is not busy, or NULL. */
struct holding *hold_find(struct loans *loans, const void *data);
/* Give up the buffer or frame. */
void hold_end(struct loans *loans, struct holding *hold);
/* All but jobs, whose end by a leave is not their release. */
void holds_end_all(struct loans *loans);

static inline int holds_prepare(struct loans *loans)
{
	return likely(loans->free_holds) ? 0 : holds_grow(loans);
}

static inline struct holding *hold_at(const struct loans *loans, uint32_t index)
{
	return table_at(&loans->holds, index, sizeof(struct holding));
}

static inline uint64_t hold_id(const struct holding *hold)
{
	return (uint64_t)hold->serial << 32 | hold->index;
}

/* Follows an ordered change of a queue's head or held bits. */
static ALWAYS_INLINE void inlet_tell(struct loans *loans, const struct inlet *inlet, int publisher)
{
	/* Pairs with outlet_ask(): either it sees the change, or we see that it waits for one. */
	if (unlikely(load_ordered(&inlet->shared->asked)))
		shm_post_news(loans->shm, &loans->shm->links[publisher]);
}

/* On a device: we no longer hold @publisher's buffer @number. */
void device_unhold(struct loans *loans, int publisher, int number);

/* snapshot.c. The lock guards the list of views and their snapshots, and is held across fork(). */
int snapshot_register(struct loans *loans);
void snapshot_unregister(struct loans *loans);
/* The caller holds so much that forks had better share their copies. */
void snapshot_share(struct loans *loans);
void snapshot_lock(void);
void snapshot_unlock(void);
void snapshot_drop(struct view *view);

#endif
