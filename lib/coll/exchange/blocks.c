// SPDX-License-Identifier: MIT
/*
 * Where a step's blocks lie, and which of them travel at each level. The common blocks come first, and
 * number i is that of the rank i below ours. Of the others, number i is for the rank i above ours when
 * the step begins, and from the one i below when it is done.
 */
#include <stdlib.h>

#include "coll/exchange/exchange.h"
#include "base/error.h"

#define BLOCK_ALIGN sizeof(uint64_t)

/* Blocks travel whole even if they are short, so no byte is left as the heap had it. */
bool room_reserve(struct room *room, size_t bytes)
{
	char *data;

	if (likely(bytes <= room->bytes))
		return true;
	data = realloc(room->data, bytes);
	if (!data)
		return false;
	memset(data + room->bytes, 0, bytes - room->bytes);
	*room = (struct room){ data, bytes };
	return true;
}

/* No packet has more than half of the blocks of a kind. */
static size_t blocks_in_packet(int ranks)
{
	return max_u64(ranks / 2, 1);
}

/* Get all the room that @call can need, so that no step fails for the lack of it. */
int blocks_reserve(struct coll *coll, const struct collective *call)
{
	const struct steps *steps = &coll->steps;
	struct exchange *x = to_exchange(coll);
	size_t block = steps->most_common;

	if (!call->uneven)
		block = min_u64(block, 2 * align_up(call->bytes, BLOCK_ALIGN));
	if (room_reserve(&x->blocks[0], block * steps->ranks) &&
	    room_reserve(&x->blocks[1], block * steps->ranks) &&
	    room_reserve(&x->packed, block * blocks_in_packet(steps->ranks)))
		return 0;
	return fail(ENOMEM, "%s on %s: there is no memory for its buffers", call->algorithm->name,
		    coll->ep->address);
}

/* These two are of the step with @number. Of one giver's, only one common block is kept. */
static char *common_block(const struct exchange *x, const struct step *step, uint32_t number, int i)
{
	return x->blocks[number % 2].data +
	       (step->giver == EVERYBODY ? (size_t)i * step->common : 0);
}

static char *each_block(const struct exchange *x, const struct step *step, uint32_t number, int i)
{
	return x->blocks[number % 2].data + (size_t)x->coll.steps.ranks * step->common +
	       (size_t)i * step->each;
}

static char *outbox(struct steps *steps, int rank)
{
	struct exchange *x = container_of(steps, struct exchange, coll.steps);
	int above = (rank + steps->ranks - steps->rank) % steps->ranks;

	return above ? each_block(x, &steps->next, x->coll.step + 1, above) :
		       common_block(x, &steps->next, x->coll.step + 1, 0);
}

static const char *inbox(struct steps *steps, int from, int to)
{
	struct exchange *x = container_of(steps, struct exchange, coll.steps);

	return (from == to ? common_block : each_block)(x, &steps->done, x->coll.step,
							rank_at(x, -from));
}

void blocks_init(struct exchange *x, int ranks)
{
	size_t block = COLLECTIVE_DATA_BYTES / blocks_in_packet(ranks) & ~(2 * BLOCK_ALIGN - 1);

	x->coll.steps = (struct steps){
		.most_common = block,
		.most_broadcast = COLLECTIVE_DATA_BYTES,
		.most_each = block,
		.most_both = block / 2,
		.least = COLLECTIVE_DATA_BYTES,
		.align = BLOCK_ALIGN,
		.outbox = outbox,
		.inbox = inbox,
	};
}

/* How many common blocks @sender passes on to the rank @span above it. */
static int common_count(const struct step *step, int ranks, int sender, int span)
{
	int known = (int)min_u64(span, ranks - span), to_taker;

	if (step->giver != EVERYBODY)
		return (sender + ranks - step->giver) % ranks < known;
	if (step->taker == EVERYBODY)
		return known;
	/* A binomial tree: each rank sends once, at the lowest bit of its distance. */
	to_taker = (step->taker + ranks - sender) % ranks;
	return (to_taker & -to_taker) == span ? (int)min_u64(span, ranks - to_taker) : 0;
}

/* The other blocks travel at the levels that are the bits of their number. */
static bool travels(const struct step *step, int ranks, int sender, int span, int i)
{
	return (i & span) && (step->giver == EVERYBODY ||
			      (i & (span - 1)) == (sender + ranks - step->giver) % ranks);
}

/* The size of the data that @sender sends to the rank @span above it. */
static size_t level_bytes(const struct steps *steps, int sender, int span)
{
	const struct step *step = &steps->next;
	size_t bytes = (size_t)common_count(step, steps->ranks, sender, span) * step->common;

	for (int i = span; step->each && i < steps->ranks; i++)
		bytes += travels(step, steps->ranks, sender, span, i) * step->each;
	return bytes;
}

/* What to send at @level, and its size. */
size_t blocks_pack(struct exchange *x, int level, const void **data)
{
	const struct steps *steps = &x->coll.steps;
	const struct step *step = &steps->next;
	int span = 1 << level;
	size_t common = (size_t)common_count(step, steps->ranks, steps->rank, span) * step->common;
	char *end;

	*data = x->blocks[x->coll.step % 2].data;
	if (!step->each)
		return common;
	end = mempcpy(x->packed.data, *data, common);
	for (int i = span; i < steps->ranks; i++)
		if (travels(step, steps->ranks, steps->rank, span, i))
			end = mempcpy(end, each_block(x, step, x->coll.step, i), step->each);
	*data = x->packed.data;
	return (size_t)(end - x->packed.data);
}

/* Take what came at @level. False if it has the wrong size. */
bool blocks_unpack(struct exchange *x, int level, const char *data, size_t bytes)
{
	const struct steps *steps = &x->coll.steps;
	const struct step *step = &steps->next;
	int span = 1 << level, sender = rank_at(x, -span);
	size_t common = (size_t)common_count(step, steps->ranks, sender, span) * step->common;

	if (bytes != level_bytes(steps, sender, span))
		return false;
	if (common)
		memcpy(common_block(x, step, x->coll.step, span), data, common);
	for (int i = span; step->each && i < steps->ranks; i++) {
		if (travels(step, steps->ranks, sender, span, i)) {
			memcpy(each_block(x, step, x->coll.step, i), data + common, step->each);
			common += step->each;
		}
	}
	return true;
}
