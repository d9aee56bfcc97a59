/* SPDX-License-Identifier: MIT */
/*
 * The objects behind handles. Their memory stays where it is until the table goes, so a handle can
 * be checked without a lock, and a stale one touches nothing that was freed.
 *
 * A handle is generation << 32 | index << 4 | kind. A slot's word is its handle, with kind 0 while it
 * is free, and with two flags in the lowest bits.
 */
#ifndef LOOP_SLOTS_H
#define LOOP_SLOTS_H

#include "base/atomic.h"
#include "base/macros.h"

#define SLOT_ACTIVE ((uint64_t)1) /* cleared with the kind */
#define SLOT_LISTED ((uint64_t)2) /* outlasts the handle */
#define SLOT_FLAGS (SLOT_ACTIVE | SLOT_LISTED)

enum slot_kind {
	SLOT_HOOK = 4,
	SLOT_TIMER = 8,
	SLOT_WATCH = 12
};

#define SLOT_KINDS ((uint64_t)12)
#define SLOT_INDEX_SHIFT 4
#define SLOT_FIRST_CHUNK 16 /* each further one is twice as large */
#define SLOT_CHUNKS 22

/* Each object starts with this. */
struct slot {
	_Alignas(8) uint64_t word;
	struct slot *next_free;
};

/* All but slot_find() need the loop's lock. */
struct slots {
	uint32_t count; /* slots that have been used */
	uint32_t first_generation;
	enum slot_kind kind;
	size_t object_bytes;
	struct slot *free;
	char *chunks[SLOT_CHUNKS];
};

void slots_init(struct slots *slots, enum slot_kind kind, size_t object_bytes);
void slots_destroy(struct slots *slots);

/* An object that is zero, or as its last user left it. NULL without memory. */
void *slot_take(struct slots *slots);
void slot_give_back(struct slots *slots, struct slot *slot);

/* Give a taken slot a new handle, and end that again. */
uint64_t slot_publish(struct slots *slots, struct slot *slot);
void slot_revoke(struct slot *slot);

/* Word -ENOENT, and give it. */
int slot_unknown(const struct slots *slots, const char *call);

static inline unsigned int slot_chunk(uint32_t index)
{
	return 31 - __builtin_clz(index / SLOT_FIRST_CHUNK + 1);
}

static inline struct slot *slot_at(const struct slots *slots, uint32_t index)
{
	unsigned int chunk = slot_chunk(index);

	index -= SLOT_FIRST_CHUNK * ((1U << chunk) - 1);
	return (void *)(slots->chunks[chunk] + index * slots->object_bytes);
}

static inline void *slot_find(const struct slots *slots, uint64_t handle)
{
	uint32_t index = (uint32_t)handle >> SLOT_INDEX_SHIFT;
	struct slot *slot;

	/* The acquire pairs with slot_take(), which has set the chunk. */
	if ((handle & SLOT_KINDS) != slots->kind || index >= load_acquire(&slots->count))
		return NULL;
	slot = slot_at(slots, index);
	return (load_once(&slot->word) & ~SLOT_FLAGS) == handle ? slot : NULL;
}

#endif
