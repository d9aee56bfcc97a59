/* SPDX-License-Identifier: MIT */
/* The buffers and frames that the caller has. */
#ifndef BUFFER_HOLD_H
#define BUFFER_HOLD_H

#include "buffer/ledger.h"

#define MANY_BYTES (64 * MIB) /* see snapshot_share() */

/* hold.c. Sets the error text. */
int holds_grow(struct loans *loans);
/* One that is not busy, or NULL. */
struct holding *hold_find(struct loans *loans, const void *data);
/* Say that there is none, and give -EINVAL. */
int hold_missing(const struct loans *loans, const char *call, const void *data);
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

/* Needs holds_prepare(). Most holds end before the next begins, so the latest is kept out of the table. */
static ALWAYS_INLINE struct holding *hold_add(struct loans *loans, struct view *view,
					      uint64_t offset, uint64_t bytes)
{
	struct holding *hold = loans->free_holds, *last = loans->last_hold;

	loans->free_holds = hold->next;
	/* Each release pairs with read_frame(): who sees it also sees that the serial has changed. */
	store_release(&hold->data, view->memory + (offset - view->offset));
	store_release(&hold->bytes, bytes);
	store_release(&hold->view, view);
	hold->busy = false;
	hold->pinned = false;
	hold->buffer = NULL;
	view->holds++;
	if (unlikely(last)) {
		last->key.tag = (uintptr_t)last->data;
		keyed_add(&loans->holds_by_data, &last->key, NULL);
	}
	loans->last_hold = hold;
	return hold;
}

/* That hold is a frame, and its other members have been set. */
static ALWAYS_INLINE void hold_begin_frame(struct loans *loans, struct holding *hold)
{
	struct shm_subscription *counts = hold->subscription->counts;

	/* Pairs with read_frame(). */
	store_release(&hold->serial, hold->serial + 1);
	if (counts)
		store_once(&counts->held, load_once(&counts->held) + 1);
	loans->held_bytes += hold->bytes;
	if (unlikely(loans->held_bytes > MANY_BYTES && loans->held_bytes > hold->bytes))
		snapshot_share(loans);
}

static ALWAYS_INLINE void hold_end_frame(struct loans *loans, struct holding *hold)
{
	struct shm_subscription *counts = hold->subscription->counts;

	store_once(&hold->serial, hold->serial + 1);
	loans->held_bytes -= hold->bytes;
	if (counts)
		store_once(&counts->held, load_once(&counts->held) - 1);
	if (unlikely(!loans->pools)) {
		device_unhold(loans, hold->publisher, hold->number);
		return;
	}
	ref_release(loans, hold->shared, hold->link, hold->root);
}

static ALWAYS_INLINE void hold_remove(struct loans *loans, struct holding *hold)
{
	if (likely(hold == loans->last_hold))
		loans->last_hold = NULL;
	else
		keyed_del(&loans->holds_by_data, &hold->key);
	hold->busy = true;
	hold->next = loans->free_holds;
	loans->free_holds = hold;
	view_put(loans, hold->view);
}

#endif
