/* SPDX-License-Identifier: MIT */
/* Sets of ranks. */
#ifndef BASE_RANKSET_H
#define BASE_RANKSET_H

#include "base/macros.h"

#define MAX_RANKS 256 /* of a region, and so of a machine */
#define MAX_GROUP_RANKS 4096 /* of a group that spans machines */

/* Large, so paths that are hot neither clear nor copy a whole one. */
struct rankset {
	uint64_t used; /* bit N is set if word N is not 0 */
	uint64_t word[MAX_GROUP_RANKS / 64];
};

/* Make @word the members from rank 64 * @index on. */
static inline void rankset_set_word(struct rankset *set, unsigned int index, uint64_t word)
{
	set->word[index] = word;
	set->used = (set->used & ~(1ULL << index)) | (uint64_t)(word != 0) << index;
}

static inline void rankset_add(struct rankset *set, int rank)
{
	set->word[(unsigned int)rank / 64] |= 1ULL << (rank & 63);
	set->used |= 1ULL << (unsigned int)rank / 64;
}

static inline void rankset_remove(struct rankset *set, int rank)
{
	unsigned int index = (unsigned int)rank / 64;

	rankset_set_word(set, index, set->word[index] & ~(1ULL << (rank & 63)));
}

static inline void rankset_assign(struct rankset *set, int rank, bool member)
{
	if (member)
		rankset_add(set, rank);
	else
		rankset_remove(set, rank);
}

static inline bool rankset_has(const struct rankset *set, int rank)
{
	return (set->word[(unsigned int)rank / 64] >> (rank & 63)) & 1;
}

static inline bool rankset_empty(const struct rankset *set)
{
	return !set->used;
}

/* The lowest member that is at least @rank, or -1. */
static inline int rankset_next(const struct rankset *set, int rank)
{
	unsigned int index = (unsigned int)rank / 64;
	uint64_t word, later;

	if (unlikely(index >= ARRAY_SIZE(set->word)))
		return -1;
	word = set->word[index] & ~0ULL << (rank & 63);
	if (word)
		return (int)index * 64 + __builtin_ctzll(word);
	later = set->used & ~1ULL << index;
	if (!later)
		return -1;
	index = (unsigned int)__builtin_ctzll(later);
	return (int)index * 64 + __builtin_ctzll(set->word[index]);
}

/* The member after @last, or the first if that is -1, in one round from @start on. Else -1. */
static inline int rankset_next_round(const struct rankset *set, int start, int last)
{
	int rank;

	if (last < 0 || last >= start) {
		rank = rankset_next(set, last < 0 ? start : last + 1);
		if (rank >= 0)
			return rank;
		last = -1;
	}
	rank = rankset_next(set, last + 1);
	return rank < start ? rank : -1;
}

/* For a set that is valid already. It touches only the words that are in use. */
static inline void rankset_clear(struct rankset *set)
{
	for (; set->used; set->used &= set->used - 1)
		set->word[__builtin_ctzll(set->used)] = 0;
}

/* Add the members of @more. */
static inline void rankset_merge(struct rankset *set, const struct rankset *more)
{
	set->used |= more->used;
	for (uint64_t left = more->used; left; left &= left - 1)
		set->word[__builtin_ctzll(left)] |= more->word[__builtin_ctzll(left)];
}

/* Whether @other has all members of @set. */
static inline bool rankset_within(const struct rankset *set, const struct rankset *other)
{
	for (uint64_t left = set->used; left; left &= left - 1)
		if (set->word[__builtin_ctzll(left)] & ~other->word[__builtin_ctzll(left)])
			return false;
	return true;
}

/* Remove and give the first member from @rank on, going round. The set is not empty. */
static inline int rankset_pop_from(struct rankset *set, int rank)
{
	rank = rankset_next(set, rank);
	if (rank < 0)
		rank = rankset_next(set, 0);
	if (rank < 0)
		__builtin_unreachable();
	rankset_remove(set, rank);
	return rank;
}

/* The body may change the set. */
#define for_each_rank(rank, set) \
	for (int(rank) = rankset_next(set, 0); (rank) >= 0; (rank) = rankset_next(set, (rank) + 1))

/* The same from @start on, going round once. The body must not change @start. */
#define for_each_rank_from(rank, set, start)                              \
	for (int(rank) = rankset_next_round(set, start, -1); (rank) >= 0; \
	     (rank) = rankset_next_round(set, start, rank))

#endif
