// SPDX-License-Identifier: MIT
#include "buffer/arena.h"

#include <stdlib.h>

#define MISFITS 512 /* gaps to try in one bin; more than a device's arena can have */

void arena_init(struct arena *arena)
{
	list_init(&arena->banks);
	list_init(&arena->spare);
	for (size_t i = 0; i < ARENA_BINS; i++)
		list_init(&arena->bins[i]);
}

void arena_destroy(struct arena *arena)
{
	struct bank *bank;

	list_for_each_entry(bank, &arena->banks, node)
		list_free(&bank->extents);
	list_free(&arena->banks);
	list_free(&arena->spare);
}

static void keep_spare(struct arena *arena, struct extent *extent)
{
	list_add_tail(&extent->node, &arena->spare);
	list_init(&extent->bin);
	arena->spares++;
}

bool arena_refill(struct arena *arena)
{
	while (arena->spares < 2) {
		struct extent *extent = malloc(sizeof(*extent));

		if (!extent)
			return false;
		keep_spare(arena, extent);
	}
	return true;
}

static struct extent *make(struct arena *arena, struct bank *bank, struct list *before,
			   uint64_t start, uint64_t bytes)
{
	struct extent *extent = container_of(arena->spare.prev, struct extent, node);

	arena->spares--;
	list_move_tail(&extent->node, before);
	extent->bank = bank;
	extent->start = start;
	extent->bytes = bytes;
	return extent;
}

static unsigned int bin_of(uint64_t bytes)
{
	unsigned int order = 63 - (unsigned int)__builtin_clzll(bytes | 4);

	return 4 * order + (bytes >> (order - 2) & 3);
}

/* The latest gap comes first. */
static void file_gap(struct arena *arena, struct extent *gap)
{
	unsigned int bin = bin_of(gap->bytes);

	list_add_tail(&gap->bin, arena->bins[bin].next);
	arena->filled[bin / 64] |= 1ULL << bin % 64;
}

void arena_add(struct arena *arena, struct bank *bank, uint64_t bytes)
{
	list_init(&bank->extents);
	list_add_tail(&bank->node, &arena->banks);
	file_gap(arena, make(arena, bank, &bank->extents, 0, bytes));
}

static struct extent *carve(struct arena *arena, struct extent *gap, uint64_t start, uint64_t bytes)
{
	uint64_t behind = gap->start + gap->bytes - start - bytes;

	list_del(&gap->bin);
	if (start > gap->start)
		file_gap(arena, make(arena, gap->bank, &gap->node, gap->start, start - gap->start));
	if (behind)
		file_gap(arena, make(arena, gap->bank, gap->node.next, start + bytes, behind));
	gap->start = start;
	gap->bytes = bytes;
	return gap;
}

static struct extent *alloc_in(struct arena *arena, unsigned int bin, uint64_t bytes,
			       uint64_t align)
{
	unsigned int tries = MISFITS;
	struct extent *gap;

	list_for_each_entry(gap, &arena->bins[bin], bin) {
		uint64_t start = (gap->start + align - 1) & -align;

		if (start + bytes <= gap->start + gap->bytes)
			return carve(arena, gap, start, bytes);
		if (!--tries)
			break;
	}
	if (list_empty(&arena->bins[bin]))
		arena->filled[bin / 64] &= ~(1ULL << bin % 64);
	return NULL;
}

struct extent *arena_alloc(struct arena *arena, uint64_t bytes, uint64_t align)
{
	unsigned int first = bin_of(bytes);
	uint64_t mask = ~0ULL << first % 64;

	for (unsigned int word = first / 64; word < ARENA_BINS / 64; word++, mask = ~0ULL) {
		for (uint64_t bins = arena->filled[word] & mask; bins; bins &= bins - 1) {
			unsigned int bin = 64 * word + (unsigned int)__builtin_ctzll(bins);
			struct extent *extent = alloc_in(arena, bin, bytes, align);

			if (extent)
				return extent;
		}
	}
	return NULL;
}

struct extent *arena_adopt(struct arena *arena, struct bank *bank, uint64_t start, uint64_t bytes)
{
	struct extent *gap;

	list_for_each_entry(gap, &bank->extents, node)
		if (extent_is_gap(gap) && start - gap->start < gap->bytes)
			return carve(arena, gap, start,
				     min_u64(bytes, gap->start + gap->bytes - start));
	return NULL;
}

static void absorb(struct arena *arena, struct extent *extent, struct list *node)
{
	struct extent *gap = container_of(node, struct extent, node);

	if (node == &extent->bank->extents || !extent_is_gap(gap))
		return;
	extent->start = min_u64(extent->start, gap->start);
	extent->bytes += gap->bytes;
	list_del(&gap->bin);
	list_del(&gap->node);
	keep_spare(arena, gap);
}

void arena_free(struct arena *arena, struct extent *extent)
{
	absorb(arena, extent, extent->node.prev);
	absorb(arena, extent, extent->node.next);
	file_gap(arena, extent);
}
