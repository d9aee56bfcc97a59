/* SPDX-License-Identifier: MIT */
/* Sets of ranks. */
#ifndef BASE_RANKSET_H
#define BASE_RANKSET_H

#include "base/macros.h"

#define MAX_RANKS 256
#define RANKSET_WORDS (MAX_RANKS / 64)

struct rankset {
	uint64_t word[RANKSET_WORDS];
};

static inline void rankset_add(struct rankset *set, int rank)
{
	set->word[(unsigned int)rank / 64] |= 1ULL << (rank & 63);
}

static inline void rankset_remove(struct rankset *set, int rank)
{
	set->word[(unsigned int)rank / 64] &= ~(1ULL << (rank & 63));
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
	return !(set->word[0] | set->word[1] | set->word[2] | set->word[3]);
}

/* The lowest member that is at least @rank, or -1. */
static inline int rankset_next(const struct rankset *set, int rank)
{
	uint64_t mask = ~0ULL << (rank & 63);

	for (unsigned int i = (unsigned int)rank / 64; i < RANKSET_WORDS; i++, mask = ~0ULL)
		if (set->word[i] & mask)
			return (int)i * 64 + __builtin_ctzll(set->word[i] & mask);
	return -1;
}

/* Remove and give the first member from @rank on, going round. The set is not empty. */
static inline int rankset_pop_from(struct rankset *set, int rank)
{
	rank = rankset_next(set, rank);
	if (rank < 0)
		rank = rankset_next(set, 0);
	rankset_remove(set, rank);
	return rank;
}

/* The body may change the set. */
#define for_each_rank(rank, set) \
	for (int(rank) = rankset_next(set, 0); (rank) >= 0; (rank) = rankset_next(set, (rank) + 1))

#endif
