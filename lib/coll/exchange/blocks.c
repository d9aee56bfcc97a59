// SPDX-License-Identifier: MIT
/*
 * Choosing the way that a call's blocks go, and where they lie if they go in the meeting. We may not
 * know the machines yet when a step is loaded, so the choice depends only on the number of ranks.
 */
#include <stdlib.h>

#include "coll/exchange/exchange.h"
#include "coll/partial.h"
#include "base/error.h"

#define BLOCK_ALIGN sizeof(uint64_t)

/* Up to this much from all givers together, a meeting's few hops make up for its copies. */
#define SHORT_BYTES (128 * KIB)
#define SHORT_RECORD 128 /* or this much from each */
#define SHORT_SPREAD (64 * KIB) /* of one block that goes to all, in as many steps as it takes */

_Static_assert(SHORT_RECORD *MAX_GROUP_RANKS <= COLLECTIVE_DATA_BYTES, "they fit in a packet");

static bool combines(const struct collective *call)
{
	return call->algorithm->pattern == PATTERN_REDUCE ||
	       call->algorithm->pattern == PATTERN_REDUCE_EACH;
}

static size_t blocks_in_record(const struct collective *call, int ranks)
{
	enum pattern pattern = call->algorithm->pattern;

	if (pattern == PATTERN_REDUCE_EACH ||
	    (pattern == PATTERN_PAIRS && call->taker == EVERYBODY))
		return (size_t)ranks;
	return 1;
}

/* How many times a block's size the records of all givers come to, at most. */
static size_t blocks_in_all(const struct collective *call, int ranks)
{
	size_t blocks = blocks_in_record(call, ranks) * (call->giver == EVERYBODY ? ranks : 1);

	return combines(call) ? partial_bytes(call->reduction, blocks) : blocks;
}

/* For @call, if its longest block has @bytes. */
static enum way choose_way(const struct collective *call, size_t bytes, int ranks)
{
	size_t most = max_u64(SHORT_BYTES, SHORT_RECORD * (size_t)ranks);

	if (ranks == 1 || !call->algorithm->pattern)
		return WAY_COPIED;
	if (call->algorithm->pattern == PATTERN_SPREAD)
		return bytes > SHORT_SPREAD ? WAY_STREAMED : WAY_COPIED;
	if (align_up(bytes, BLOCK_ALIGN) > most / blocks_in_all(call, ranks))
		return WAY_STREAMED;
	return combines(call) ? WAY_COMBINED : WAY_COPIED;
}

/* Blocks travel whole even if they are short, so no byte is left as the heap had it. */
static bool room_reserve(struct room *room, uint64_t wanted)
{
	size_t bytes = min_u64(wanted, COLLECTIVE_DATA_BYTES);
	char *data;

	if (likely(bytes <= room->bytes))
		return true;
	data = calloc(1, bytes);
	if (!data)
		return false;
	/* An earlier request may be using it. */
	if (room->bytes)
		memcpy(data, room->data, room->bytes);
	free(room->data);
	*room = (struct room){ data, bytes };
	return true;
}

static bool rooms_reserve(struct exchange *x, const struct collective *call)
{
	uint64_t block = align_up(min_u64(call->bytes, COLLECTIVE_DATA_BYTES), BLOCK_ALIGN);

	if (call->uneven)
		block = COLLECTIVE_DATA_BYTES;
	return room_reserve(&x->mine, block * blocks_in_record(call, x->ranks)) &&
	       room_reserve(&x->all, block * blocks_in_all(call, x->ranks));
}

/* Get all the room that @call can need. An uneven one may turn out to go either way. */
int blocks_reserve(struct coll *coll, const struct collective *call)
{
	struct exchange *x = to_exchange(coll);
	bool streams;

	if (!call->bytes && !call->uneven)
		return 0;
	streams = choose_way(call, call->bytes, x->ranks) == WAY_STREAMED;
	if ((streams || rooms_reserve(x, call)) &&
	    (!(streams || call->uneven) || stream_reserve(&x->stream, call, x->ranks)))
		return 0;
	return fail(ENOMEM, "%s on %s: there is no memory for its buffers", call->algorithm->name,
		    coll->ep->address);
}

static char *outbox(struct steps *steps, int rank)
{
	struct exchange *x = container_of(steps, struct exchange, coll.steps);

	return x->mine.data + (size_t)rank * steps->next.each;
}

static const char *inbox(struct steps *steps, int from, int to)
{
	struct exchange *x = container_of(steps, struct exchange, coll.steps);
	const struct step *step = &steps->done;
	const char *record = x->mine.data;

	if (step->giver == EVERYBODY && from != steps->rank)
		record = x->all.data + x->machines.place[from] * record_bytes(step, steps->ranks);
	return record + (size_t)to * step->each;
}

/* The blocks of a record that is combined lie side by side, each as long as the longest. */
static void load_combined(struct exchange *x, const struct collective *call)
{
	struct steps *steps = &x->coll.steps;
	size_t blocks = blocks_in_record(call, x->ranks), end = 0;

	steps->piece = steps->bytes;
	steps->next = (struct step){ EVERYBODY, call->taker, blocks * steps->bytes, .last = true };
	x->reduction = call->reduction;
	for (size_t i = 0; i < blocks; i++) {
		struct span block = block_piece(steps, &call->in, (int)i, &end);

		if (block.bytes)
			memcpy(x->mine.data + i * steps->bytes, block.data, block.bytes);
	}
}

void blocks_load(struct coll *coll)
{
	const struct collective *call = coll->call;
	struct exchange *x = to_exchange(coll);

	x->next_way = choose_way(call, coll->steps.bytes, x->ranks);
	if (x->next_way == WAY_COPIED) {
		call->algorithm->load(&coll->steps, call);
	} else if (x->next_way == WAY_COMBINED) {
		load_combined(x, call);
	} else {
		coll->steps.next = (struct step){ EVERYBODY, EVERYBODY, .last = true };
		stream_load(&x->stream, call, coll->steps.bytes);
	}
}

void blocks_store(struct coll *coll)
{
	const struct collective *call = coll->call;
	struct exchange *x = to_exchange(coll);
	struct steps *steps = &coll->steps;
	size_t ours = blocks_in_record(call, x->ranks) > 1 ? (size_t)steps->rank : 0;

	if (x->way == WAY_COPIED)
		call->algorithm->store(steps, call);
	else if (x->way == WAY_COMBINED && call->out.bytes)
		memcpy(call->out.data, x->mine.data + ours * steps->bytes,
		       min_u64(call->out.bytes, steps->bytes));
}

/* No step has both kinds of block, and choose_way() keeps those with a block for each short. */
void blocks_init(struct exchange *x)
{
	size_t share = COLLECTIVE_DATA_BYTES / (size_t)x->ranks & ~(BLOCK_ALIGN - 1);

	x->coll.steps = (struct steps){
		.most_common = share,
		.most_broadcast = COLLECTIVE_DATA_BYTES,
		.most_each = share,
		.least = COLLECTIVE_DATA_BYTES,
		.align = BLOCK_ALIGN,
		.unsliced = true,
		.outbox = outbox,
		.inbox = inbox,
	};
}
