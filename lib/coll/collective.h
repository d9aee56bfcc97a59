/* SPDX-License-Identifier: MIT */
/* One call of a collective, and the algorithm that it asks for. */
#ifndef COLL_COLLECTIVE_H
#define COLL_COLLECTIVE_H

#include "coll/reduce.h"
#include "transport/activity.h"

#define KIND_BITS 4
#define EVERYBODY (-1)

struct steps;

/* A caller's buffer, seen as one block for each rank. */
struct blocks {
	char *data;
	size_t bytes; /* of each block; with @counts, of what those count */
	size_t stride; /* without @counts. 0 if all ranks' blocks are the same one */
	const size_t *counts, *offsets; /* without @offsets the blocks lie side by side */
};

struct collective {
	const struct algorithm *algorithm;
	int16_t giver, taker; /* the one rank that gives, or gets the result; or EVERYBODY */
	struct reduction reduction;
	bool uneven; /* the ranks' blocks differ in size, and @bytes is 0 */
	size_t bytes; /* of a block */
	struct blocks in, out; /* what this rank gives to each rank, and takes from each */
};

/* What a call does with its blocks, for an engine that has ways of its own to move long ones. */
enum pattern {
	PATTERN_NONE, /* only its steps say, and they have only common blocks */
	PATTERN_SPREAD, /* each giver's block goes to all */
	PATTERN_PAIRS, /* each giver has a block for each taker */
	PATTERN_REDUCE, /* the takers get all blocks combined */
	PATTERN_REDUCE_EACH, /* each rank gets those for it combined */
	PATTERN_SCAN,
	PATTERN_EXSCAN,
};

/* A call of no bytes is one step without data, for which neither function is called. */
struct algorithm {
	const char *name;
	uint32_t kind; /* unique, not 0, and of KIND_BITS; devices store it, so it never changes */
	enum activity_call activity;
	/* Describe steps->next, and fill its outboxes. NULL if the call has no arguments. */
	void (*load)(struct steps *steps, const struct collective *call);
	/* Give the caller what steps->done brought. */
	void (*store)(struct steps *steps, const struct collective *call);
	enum pattern pattern;
};

extern const struct algorithm barrier_algorithm, regroup_algorithm, allgather_algorithm,
	broadcast_algorithm, gather_algorithm, scatter_algorithm, alltoall_algorithm,
	split_algorithm, allreduce_algorithm, reduce_algorithm, reduce_scatter_algorithm,
	scan_algorithm, exscan_algorithm;

/* By kind, to say what another rank has called. */
extern const char *algorithm_names[1 << KIND_BITS];

/* The rest are the members that follow the name. */
#define DEFINE_ALGORITHM(name, kind, ...)                                       \
	const struct algorithm name##_algorithm = { #name, kind, __VA_ARGS__ }; \
	static void __attribute__((constructor)) register_##name(void)          \
	{                                                                       \
		algorithm_names[kind] = #name;                                  \
	}

static inline size_t block_bytes(const struct blocks *blocks, int rank)
{
	return blocks->counts ? blocks->counts[rank] * blocks->bytes : blocks->bytes;
}

/* Whether a call's or a step's @giver or @taker takes in @rank. */
static inline bool takes_in(int who, int rank)
{
	return who == EVERYBODY || who == rank;
}

#endif
