/* SPDX-License-Identifier: MIT */
/*
 * Placing buffers in banks. Only the owner allocates, so all of this is private. It takes the front
 * of the smallest gap that fits, and so keeps coming back to the same, warm memory.
 */
#ifndef BUFFER_ARENA_H
#define BUFFER_ARENA_H

#include "base/list.h"

#define ARENA_BINS 192 /* four for each power of two */

struct bank;

/* A buffer's place, or a gap. */
struct extent {
	struct list node; /* in its bank, by offset */
	struct list bin; /* empty unless it is a gap */
	struct bank *bank;
	uint64_t start, bytes; /* within the bank */
};

struct bank {
	struct list node;
	struct list extents;
	struct view *view;
	/* A bit for each granule; NULL on a device. Warm ones were used since the latest trim. */
	uint64_t *backed, *warm;
};

struct arena {
	struct list banks;
	struct list spare; /* extents that are not in use */
	unsigned int spares;
	uint64_t filled[ARENA_BINS / 64]; /* bins that may have a gap */
	struct list bins[ARENA_BINS];
};

void arena_init(struct arena *arena);
/* Frees the banks too. */
void arena_destroy(struct arena *arena);

bool arena_refill(struct arena *arena);

/* Must come before each of the next three. False without memory. */
static inline bool arena_prepare(struct arena *arena)
{
	return likely(arena->spares >= 2) || arena_refill(arena);
}

void arena_add(struct arena *arena, struct bank *bank, uint64_t bytes);
/* @bytes are a multiple of @align, a power of two. NULL if there is no room. */
struct extent *arena_alloc(struct arena *arena, uint64_t bytes, uint64_t align);
/* Take that very place, or as much of its front as is free. NULL if none is. */
struct extent *arena_adopt(struct arena *arena, struct bank *bank, uint64_t start, uint64_t bytes);
void arena_free(struct arena *arena, struct extent *extent);

static inline bool extent_is_gap(const struct extent *extent)
{
	return !list_empty(&extent->bin);
}

#endif
