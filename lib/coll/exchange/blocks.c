// SPDX-License-Identifier: MIT
/*
 * Where a step's blocks lie, and which of them travel at each level. Block i is for the rank that is
 * i above ours when the step begins, and from the one that is i below when it is done.
 */
#include <stdlib.h>

#include "coll/exchange/exchange.h"
#include "base/error.h"

#define BLOCK_ALIGN sizeof(uint64_t)

/* What it held is lost if it grows. */
bool room_reserve(struct room *room, size_t bytes)
{
	char *data;

	if (likely(bytes <= room->bytes))
		return true;
	data = malloc(bytes);
	if (!data)
		return false;
	free(room->data);
	*room = (struct room){ data, bytes };
	return true;
}

/* No packet has more than half of the blocks. */
static size_t blocks_in_packet(int ranks)
{
	return max_u64(ranks / 2, 1);
}

/* Get all the room that @call can need, so that no step fails for the lack of it. */
int blocks_reserve(struct coll *coll, const struct collective *call)
{
	const struct steps *steps = &coll->steps;
	size_t block = min_u64(align_up(call->bytes, BLOCK_ALIGN), steps->capacity[PATTERN_GATHER]);
	struct exchange *x = to_exchange(coll);

	if (room_reserve(&x->blocks[0], block * steps->ranks) &&
	    room_reserve(&x->blocks[1], block * steps->ranks) &&
	    room_reserve(&x->packed, block * blocks_in_packet(steps->ranks)))
		return 0;
	return fail(ENOMEM, "%s on %s: there is no memory for its buffers", call->algorithm->name,
		    coll->ep->address);
}

static char *outbox(struct steps *steps, int rank)
{
	struct exchange *x = container_of(steps, struct exchange, coll.steps);
	int above = (rank + steps->ranks - steps->rank) % steps->ranks;

	return x->blocks[(x->coll.step + 1) % 2].data + block_offset(&steps->next, above);
}

static const char *inbox(struct steps *steps, int rank)
{
	struct exchange *x = container_of(steps, struct exchange, coll.steps);
	int below = steps->done.pattern == PATTERN_BROADCAST ? 0 : rank_at(x, -rank);

	return x->blocks[x->coll.step % 2].data + (size_t)below * steps->done.block;
}

void blocks_init(struct exchange *x, int ranks)
{
	size_t block = COLLECTIVE_DATA_BYTES / blocks_in_packet(ranks) & ~(BLOCK_ALIGN - 1);
	struct steps *steps = &x->coll.steps;

	*steps = (struct steps){ .align = BLOCK_ALIGN, .outbox = outbox, .inbox = inbox };
	steps->capacity[PATTERN_GATHER] = block;
	steps->capacity[PATTERN_BROADCAST] = COLLECTIVE_DATA_BYTES;
	steps->capacity[PATTERN_ALLTOALL] = block * ranks;
}

/* In the step that is under way. */
static char *block(const struct exchange *x, int index)
{
	return x->blocks[x->coll.step % 2].data + (size_t)index * x->coll.steps.next.block;
}

/* Blocks travel whole, so clear the rest of our short ones. */
void blocks_pad(struct exchange *x)
{
	const struct step *step = &x->coll.steps.next;
	int count = step->pattern == PATTERN_ALLTOALL ? x->coll.steps.ranks : !!step->block;

	for (int i = 0; i < count; i++) {
		size_t bytes = step_bytes(step, rank_at(x, i));

		memset(block(x, i) + bytes, 0, step->block - bytes);
	}
}

/* The size of the data at @level, if @sender sends it. */
static size_t level_bytes(const struct exchange *x, int level, int sender)
{
	const struct step *step = &x->coll.steps.next;
	int ranks = x->coll.steps.ranks, span = 1 << level;
	int known = (int)min_u64(span, ranks - span), count = 0;

	if (step->pattern == PATTERN_GATHER)
		count = known;
	else if (step->pattern == PATTERN_BROADCAST)
		count = (sender + ranks - step->root) % ranks < known;
	for (int i = span; step->pattern == PATTERN_ALLTOALL && i < ranks; i++)
		count += !!(i & span);
	return (size_t)count * step->block;
}

/* An all-to-all's block travels at the levels that are the bits of its index, so they go in runs. */
static size_t run_bytes(const struct exchange *x, int level, int first)
{
	return min_u64(1U << level, x->coll.steps.ranks - first) * x->coll.steps.next.block;
}

/* What to send at @level, and its size. */
size_t blocks_pack(struct exchange *x, int level, const void **data)
{
	const struct steps *steps = &x->coll.steps;
	size_t bytes = level_bytes(x, level, steps->rank);
	char *end = x->packed.data;

	*data = x->blocks[x->coll.step % 2].data;
	if (steps->next.pattern != PATTERN_ALLTOALL)
		return bytes;
	for (int first = 1 << level; first < steps->ranks; first += 2 << level)
		end = mempcpy(end, block(x, first), run_bytes(x, level, first));
	*data = x->packed.data;
	return bytes;
}

/* Take what came at @level. False if it has the wrong size. */
bool blocks_unpack(struct exchange *x, int level, const char *data, size_t bytes)
{
	const struct steps *steps = &x->coll.steps;

	if (bytes != level_bytes(x, level, rank_at(x, -(1 << level))))
		return false;
	if (!bytes)
		return true;
	if (steps->next.pattern != PATTERN_ALLTOALL) {
		memcpy(block(x, steps->next.pattern == PATTERN_GATHER ? 1 << level : 0), data,
		       bytes);
		return true;
	}
	for (int first = 1 << level; first < steps->ranks; first += 2 << level) {
		memcpy(block(x, first), data, run_bytes(x, level, first));
		data += run_bytes(x, level, first);
	}
	return true;
}
