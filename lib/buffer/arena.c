// SPDX-License-Identifier: MIT
#include "buffer/arena.h"

void arena_init(struct arena *arena, uint64_t budget, uint64_t span)
{
	list_init(&arena->live);
	list_init(&arena->unused);
	arena->rover = &arena->live;
	arena->budget = budget;
	arena->span = span;
	for (size_t i = 0; i < LOAN_BUFFERS; i++)
		list_add_tail(&arena->buffers[i].node, &arena->unused);
}

static struct buffer *buffer_at(const struct arena *arena, struct list *node)
{
	return list_entry_at(&arena->live, node, offsetof(struct buffer, node));
}

/* Where the gap behind @node begins. Even an empty buffer has an address of its own. */
static uint64_t end_of(const struct arena *arena, struct list *node)
{
	const struct buffer *buffer = buffer_at(arena, node);

	return buffer ? buffer->offset + max_u64(buffer->bytes, 1) : 0;
}

/* Where the gap behind @node ends. */
static uint64_t next_start(const struct arena *arena, struct list *node)
{
	const struct buffer *next = buffer_at(arena, node->next);

	return next ? next->offset : arena->span;
}

static void place(struct arena *arena, struct buffer *buffer, struct list *behind, uint64_t offset,
		  uint64_t bytes)
{
	buffer->offset = offset;
	buffer->bytes = bytes;
	list_move_tail(&buffer->node, behind->next);
	arena->used += bytes;
	arena->rover = &buffer->node;
}

struct buffer *arena_alloc(struct arena *arena, uint64_t bytes)
{
	struct buffer *buffer = list_first(&arena->unused, struct buffer, node);
	uint64_t mask = (bytes < LOAN_PAGE ? LINE : LOAN_PAGE) - 1;
	struct list *node = arena->rover;

	if (!buffer || arena->used + bytes > arena->budget)
		return NULL;
	do {
		uint64_t offset = (end_of(arena, node) + mask) & ~mask;

		if (offset + max_u64(bytes, 1) <= next_start(arena, node)) {
			place(arena, buffer, node, offset, bytes);
			return buffer;
		}
		node = node->next;
	} while (node != arena->rover);
	return NULL;
}

void arena_free(struct arena *arena, struct buffer *buffer)
{
	if (arena->rover == &buffer->node)
		arena->rover = buffer->node.prev;
	arena->used -= buffer->bytes;
	list_move_tail(&buffer->node, &arena->unused);
}

/* The figures come from shared memory, so they are cut to fit between the neighbours. */
void arena_adopt(struct arena *arena, struct buffer *buffer, uint64_t offset, uint64_t bytes)
{
	struct list *node = &arena->live;

	offset = min_u64(offset, arena->span);
	while (node->next != &arena->live && next_start(arena, node) <= offset)
		node = node->next;
	offset = min_u64(max_u64(offset, end_of(arena, node)), next_start(arena, node));
	place(arena, buffer, node, offset, min_u64(bytes, next_start(arena, node) - offset));
}
