/* SPDX-License-Identifier: MIT */
/*
 * What an algorithm is written against. A call is a series of steps, each of which moves blocks from
 * the ranks' outboxes to their inboxes. Those are the engine's memory, so a step goes on while the
 * caller is away and its buffers may be gone.
 */
#ifndef COLL_STEP_H
#define COLL_STEP_H

#include <string.h>

#include "coll/collective.h"

enum pattern {
	PATTERN_NONE,
	PATTERN_GATHER, /* everybody gets everybody's one block */
	PATTERN_BROADCAST, /* everybody gets the root's one block */
	PATTERN_ALLTOALL, /* everybody has a block for each, and gets one from each */
	PATTERNS,
};

struct step {
	enum pattern pattern;
	int root;
	size_t block; /* bytes in a block; at most the call's, rounded up to steps->align */
	size_t total; /* the ranks' blocks, laid end to end, are cut off here; see step_bytes() */
	size_t completes; /* how many of the call's bytes are done with this step */
};

struct steps {
	int rank, ranks;
	size_t offset; /* how many of the call's bytes are done */
	struct step done; /* the call's latest finished step; has no pattern before the first */
	struct step next; /* the one that is being loaded, or is under way */

	size_t capacity[PATTERNS]; /* the longest block, or for an all-to-all the longest total */
	size_t align; /* an all-to-all's blocks are a multiple of this, and it of any element */
	/* In the next step, our block for @rank. Only an all-to-all has more than one. */
	char *(*outbox)(struct steps *steps, int rank);
	/* In the step that is done, our block from @rank. It lasts while the next is loaded. */
	const char *(*inbox)(struct steps *steps, int rank);
};

/* The length of the block that goes to @rank in an all-to-all, or else that comes from it. */
static inline size_t step_bytes(const struct step *step, int rank)
{
	return min_u64(step->block, step->total - min_u64((size_t)rank * step->block, step->total));
}

/* As much of the rest of @call as one step of @pattern takes. */
static inline size_t step_part(const struct steps *steps, const struct collective *call,
			       enum pattern pattern)
{
	return min_u64(call->bytes - steps->offset, steps->capacity[pattern]);
}

/* Make the next step one whose blocks are the ranks' next parts of @call, and load ours if any. */
static inline void step_load_part(struct steps *steps, const struct collective *call,
				  enum pattern pattern, int root)
{
	size_t part = step_part(steps, call, pattern);

	steps->next = (struct step){ pattern, root, part, part * (size_t)steps->ranks, part };
	if (call->in)
		memcpy(steps->outbox(steps, 0), call->in + steps->offset, part);
}

#endif
