/* SPDX-License-Identifier: MIT */
/* Placing a lender's buffers in its arena. Only that rank allocates, so all of this is private. */
#ifndef BUFFER_ARENA_H
#define BUFFER_ARENA_H

#include "transport/shm/layout.h"
#include "base/list.h"

/* A set of buffers has the same form as a set of ranks. */
_Static_assert(LOAN_BUFFERS == MAX_RANKS, "sets of buffers are ranksets");

struct buffer {
	struct list node; /* by offset, or among the unused ones */
	uint64_t offset, bytes;
	uint64_t order; /* of its publishing */
	uint32_t users; /* ranks that have it queued or taken */
};

struct arena {
	struct list live, unused;
	struct list *rover; /* the search for a gap starts behind this */
	uint64_t used, budget, span;
	struct buffer buffers[LOAN_BUFFERS];
};

/* Buffers may add up to @budget. @span is larger, to leave room for their alignment. */
void arena_init(struct arena *arena, uint64_t budget, uint64_t span);

/* NULL if there is no room. */
struct buffer *arena_alloc(struct arena *arena, uint64_t bytes);
void arena_free(struct arena *arena, struct buffer *buffer);

/* Keep the place of a buffer that an earlier holder of our rank published. */
void arena_adopt(struct arena *arena, struct buffer *buffer, uint64_t offset, uint64_t bytes);

#endif
