/* SPDX-License-Identifier: MIT */
/* What one call does to a rank's memory, and how whoever has that memory mapped carries it out. */
#ifndef TRANSPORT_ACCESS_H
#define TRANSPORT_ACCESS_H

#include <string.h>

#include "base/atomic.h"
#include "base/macros.h"

#define WORD_BYTES sizeof(uint64_t)

/* Packets carry these numbers. */
enum atomic_kind {
	ATOMIC_NONE,
	ATOMIC_ADD,
	ATOMIC_SWAP,
	ATOMIC_COMPARE_SWAP,
};

struct atomic {
	enum atomic_kind kind;
	uint64_t offset, value, expected;
};

/* A copy, an atomic, or a put and then an atomic. */
struct access {
	const void *source; /* a put's */
	void *target; /* a get's */
	uint64_t offset;
	size_t bytes;
	struct atomic atomic;
	uint64_t old; /* what the atomic found */
};

/*
 * The least range of a rank's memory that holds all the words that it has waited for. A put outside
 * it wakes nobody. Only the owner writes it, and it only grows, so any mix of old and new ends holds
 * the old range. Part of the published layout.
 */
struct awaited {
	uint64_t start, end;
};

/* The owner calls this before it reads the word at @offset. */
static inline void awaited_add(struct awaited *awaited, uint64_t offset)
{
	uint64_t start = load_once(&awaited->start), end = load_once(&awaited->end);

	if (offset >= start && offset < end)
		return;
	store_once(&awaited->start, end ? min_u64(start, offset) : offset);
	store_once(&awaited->end, max_u64(end, offset + WORD_BYTES));
	/* Pairs with a writer's fence before awaited_overlaps(): it sees the range, or we its word. */
	full_fence();
}

static inline bool awaited_overlaps(const struct awaited *awaited, uint64_t offset, uint64_t bytes)
{
	return bytes && offset < load_once(&awaited->end) &&
	       offset + bytes > load_once(&awaited->start);
}

static inline uint64_t *word_at(void *memory, uint64_t offset)
{
	return (void *)((char *)memory + offset);
}

/* Gives the word as it was. As a release it pairs with the acquire of a wait or another atomic. */
static inline uint64_t atomic_apply(const struct atomic *atomic, void *memory)
{
	uint64_t *word = word_at(memory, atomic->offset), old = atomic->expected;

	if (atomic->kind == ATOMIC_ADD)
		return fetch_add(word, atomic->value);
	if (atomic->kind == ATOMIC_SWAP)
		return fetch_set(word, atomic->value);
	compare_exchange(word, &old, atomic->value);
	return old;
}

/* One word is stored whole, since it may be awaited. */
static inline void put_apply(void *memory, uint64_t offset, const void *data, size_t bytes)
{
	uint64_t value;

	/* Either release pairs with the acquire of a wait for a word that the put covers. */
	if (bytes == WORD_BYTES && !(offset % WORD_BYTES)) {
		memcpy(&value, data, sizeof(value));
		store_release(word_at(memory, offset), value);
	} else {
		release_fence();
		memmove((char *)memory + offset, data, bytes);
	}
}

#endif
