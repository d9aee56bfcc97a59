/* SPDX-License-Identifier: MIT */
/*
 * What an algorithm is written against. A call is a series of steps, each of which moves blocks from
 * the ranks' outboxes to their inboxes. Those are the engine's memory, so a step goes on while the
 * caller is away and its buffers may be gone.
 *
 * A block that is a piece of its giver's input is an operand. The giver puts it in with fill(), and the
 * takers get it with operand(), since it may have stayed where it was (sharing.h).
 */
#ifndef COLL_STEP_H
#define COLL_STEP_H

#include <string.h>

#include "coll/collective.h"

/* A giver may have one common block for all, and a block for each other rank. With both, of one size. */
struct step {
	int giver; /* or EVERYBODY */
	int taker; /* of the common blocks; or EVERYBODY */
	size_t common, each; /* the blocks' sizes: at most the call's, rounded up to steps->align */
	bool last; /* of the call */
};

struct steps {
	int rank, ranks;
	size_t bytes; /* of the call's longest block, on any rank */
	size_t number; /* how many of the algorithm's steps are done */
	size_t piece; /* the algorithm's own, which it sets when @number is 0 */
	bool resumed; /* the caller has been away, and may have changed its input since we loaded it */
	bool shared; /* some rank shares its input in this call, or may turn out to */
	struct step done; /* the latest finished step */
	struct step next; /* the one that is being loaded, or is under way */

	/* The longest blocks of a step that has only the one kind, or both. Multiples of @align. */
	size_t most_common, most_broadcast, most_each, most_both;
	size_t least; /* shorter pieces would lose more by their steps than they gain by overlapping */
	size_t align; /* a multiple of any element's size */
	bool unsliced; /* the engine gives an algorithm no reduction that is long enough to slice */
	const void **inputs; /* scratch, with a place for each rank */
	void **results; /* likewise */
	/* In the next step, our block for @rank. For our own rank: the common one, or else scratch. */
	char *(*outbox)(struct steps *steps, int rank);
	/* In the step that is done, the block of @from for @to: for us, or for itself the common one. */
	const char *(*inbox)(struct steps *steps, int from, int to);
	/* Put an operand in an outbox. */
	void (*fill)(struct steps *steps, char *outbox, const char *data, size_t bytes);
	struct sharing *sharing; /* NULL if the engine cannot */
};

/* For an engine in which a rank's blocks lie in rank order in one outbox of @bytes. */
static inline void steps_share_outbox(struct steps *steps, size_t bytes, int ranks)
{
	size_t each = bytes / (size_t)ranks / steps->align * steps->align;

	steps->most_common = steps->most_broadcast = steps->least = bytes;
	steps->most_each = steps->most_both = each;
}

/* Part of a caller's buffer. */
struct span {
	char *data;
	size_t bytes;
};

/* Up to @most of the @bytes at @data, from @offset on. */
static inline struct span span_within(char *data, size_t bytes, size_t offset, size_t most)
{
	if (offset >= bytes)
		return (struct span){ 0 };
	return (struct span){ data + offset, min_u64(bytes - offset, most) };
}

/* The present piece of @rank's block. Call it for each rank in turn, with an *@end that starts as 0. */
static inline struct span block_piece(const struct steps *steps, const struct blocks *blocks,
				      int rank, size_t *end)
{
	size_t bytes = block_bytes(blocks, rank),
	       start = blocks->offsets ? blocks->offsets[rank] : *end;

	*end += blocks->counts ? bytes : blocks->stride;
	return span_within(blocks->data, start + bytes, start + steps->number * steps->piece,
			   steps->piece);
}

/* Shorter blocks are copied in less time than their shares and the last step take. */
#define LEAST_SHARED_BYTES (32 * KIB)

/* Whether the next step is one in which all ranks are to call share_input(). */
static inline bool sharing_begins(const struct steps *steps)
{
	return unlikely(steps->bytes >= LEAST_SHARED_BYTES) && !steps->number && steps->sharing;
}

/*
 * sharing.c. Call the first once steps->next is set, and before any fill(). All our operands lie in
 * @input. Leave that empty if we would write over one before the step after its own is over.
 */
void share_input(struct steps *steps, struct span input);
const char *shared_operand(struct steps *steps, int from, int to, size_t bytes);
bool shared_operands_moved(struct steps *steps, int first, int count);

/* As steps->inbox(), for another rank's operand of @bytes. */
static inline const char *operand(struct steps *steps, int from, int to, size_t bytes)
{
	return unlikely(steps->shared) ? shared_operand(steps, from, to, bytes) :
					 steps->inbox(steps, from, to);
}

/* Whether what was read of the operands of @count ranks from @first on must be read again. */
static inline bool operands_moved(struct steps *steps, int first, int count)
{
	return unlikely(steps->shared) && shared_operands_moved(steps, first, count);
}

/* pieces.c. These load the present piece of call->in: its one block, or each other rank's. */
void load_common(struct steps *steps, const struct collective *call);
void load_each(struct steps *steps, const struct collective *call);
/* Our own common block of the step that is done. */
const char *own_common(struct steps *steps, const struct collective *call);
/* Combine the operands for us, with @mine in our own place, into @result. */
void reduce_inboxes(struct steps *steps, const struct collective *call, void *result,
		    struct span mine);
/* Combine the common blocks of the first @count ranks into the present piece of call->out. */
void reduce_common(struct steps *steps, const struct collective *call, int count);

/*
 * slices.c. A long reduction is cut into slices of steps->piece, which the ranks take in turn, so that
 * no rank's work grows with their number. A round is one slice for each.
 */
void slices_begin(struct steps *steps, size_t most);
void slices_load(struct steps *steps, const struct collective *call, size_t round);

/* Up to this much from all ranks together, reading it all costs a rank less than a second step. */
#define UNSLICED_BYTES (32 * KIB)

/* Two ranks would move as much in slices as they do without. */
static inline bool slicing_pays(const struct steps *steps)
{
	return steps->ranks > 2 && steps->bytes > UNSLICED_BYTES / (size_t)steps->ranks &&
	       !steps->unsliced;
}

static inline struct span slice_of(const struct steps *steps, char *data, size_t round, int rank)
{
	return span_within(data, steps->bytes,
			   (round * (size_t)steps->ranks + (size_t)rank) * steps->piece,
			   steps->piece);
}

static inline bool round_exists(const struct steps *steps, size_t round)
{
	return round * (size_t)steps->ranks * steps->piece < steps->bytes;
}

/* uneven.c. The step that precedes an uneven call's own. The second gives whether the sizes agree. */
void uneven_load(struct steps *steps, const struct collective *call);
bool uneven_store(struct steps *steps);

#endif
