// SPDX-License-Identifier: MIT
/*
 * The data of a step. A long call takes one part after another. An allreduce takes two steps for
 * each: the part is dealt out in slices, each rank combines one slice in rank order, and all gather
 * the results.
 */
#include <stdlib.h>
#include <string.h>

#include "backend/exchange/state.h"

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

/* No note has more than half of the blocks. */
static size_t blocks_in_note(const struct exchange *x)
{
	return max_u64(x->ranks / 2, 1);
}

/* The size of a block, when @left bytes of @call remain. */
static size_t block_bytes(const struct exchange *x, const struct collective *call, size_t left)
{
	size_t most = EXCHANGE_DATA_BYTES / blocks_in_note(x) & ~(sizeof(uint64_t) - 1);

	if (call->kind == COLLECTIVE_BROADCAST)
		return min_u64(left, EXCHANGE_DATA_BYTES);
	if (call->kind == COLLECTIVE_ALLREDUCE)
		left = align_up(divide_up(left, x->ranks),
				reduce_type_bytes((int)(call->detail >> REDUCE_TYPE_SHIFT)));
	return min_u64(left, most);
}

/* Get all the room that @call will need. No step may be under way. */
bool blocks_reserve(struct exchange *x, const struct collective *call)
{
	struct blocks *b = &x->blocks;
	size_t each = block_bytes(x, call, call->bytes);

	b->pattern = PATTERN_NONE;
	b->offset = 0;
	if (call->kind == COLLECTIVE_ALLREDUCE &&
	    !room_reserve(&b->packed, each * blocks_in_note(x)))
		return false;
	return room_reserve(&b->room, call->kind == COLLECTIVE_BROADCAST ? each : each * x->ranks);
}

static char *block(const struct blocks *b, int index)
{
	return b->room.data + (size_t)index * b->each;
}

/* The block that came from @rank. */
static char *block_from(const struct exchange *x, int rank)
{
	return block(&x->blocks, rank_at(x, -rank));
}

/* Where @rank's slice of the part begins. The last ones may be short, or empty. */
static size_t slice(const struct blocks *b, int rank, size_t *bytes)
{
	size_t start = min_u64((size_t)rank * b->each, b->part);

	*bytes = min_u64(b->each, b->part - start);
	return b->offset + start;
}

static void load_slices(struct exchange *x, const struct collective *call)
{
	const struct blocks *b = &x->blocks;

	for (int i = 0; i < x->ranks; i++) {
		size_t bytes, start = slice(b, rank_at(x, i), &bytes);

		memcpy(block(b, i), call->in + start, bytes);
		memset(block(b, i) + bytes, 0, b->each - bytes);
	}
}

static void combine(struct exchange *x, const struct collective *call)
{
	const struct blocks *b = &x->blocks;

	for (int rank = 1; rank < x->ranks; rank++)
		reduce(call->detail, block_from(x, 0), block_from(x, rank), b->each);
	memmove(block(b, 0), block_from(x, 0), b->each);
}

/* Prepare the next step of @call. */
void blocks_load(struct exchange *x, const struct collective *call)
{
	struct blocks *b = &x->blocks;
	size_t left = call->bytes - b->offset;

	if (!left)
		return;
	if (b->pattern == PATTERN_DEAL) {
		combine(x, call);
		b->pattern = PATTERN_GATHER;
		return;
	}
	b->each = block_bytes(x, call, left);
	if (call->kind == COLLECTIVE_ALLREDUCE) {
		b->pattern = PATTERN_DEAL;
		b->part = min_u64(left, b->each * x->ranks);
		load_slices(x, call);
		return;
	}
	b->pattern = call->kind == COLLECTIVE_BROADCAST ? PATTERN_SPREAD : PATTERN_GATHER;
	b->part = b->each;
	if (call->in)
		memcpy(block(b, 0), call->in + b->offset, b->part);
}

/* Give the caller what the step brought. Whether @call is complete. */
bool blocks_store(struct exchange *x, const struct collective *call)
{
	struct blocks *b = &x->blocks;

	if (b->pattern == PATTERN_NONE)
		return true;
	if (b->pattern == PATTERN_DEAL)
		return false;
	if (b->pattern == PATTERN_SPREAD && !call->in)
		memcpy(call->out + b->offset, block(b, 0), b->part);
	for (int rank = 0; b->pattern == PATTERN_GATHER && rank < x->ranks; rank++) {
		size_t bytes = b->part, start = (size_t)rank * call->bytes + b->offset;

		if (call->kind == COLLECTIVE_ALLREDUCE)
			start = slice(b, rank, &bytes);
		memcpy(call->out + start, block_from(x, rank), bytes);
	}
	b->offset += b->part;
	return b->offset == call->bytes;
}

/* How many blocks the note of @level has, if @sender sends it. */
static size_t blocks_at(const struct exchange *x, int level, int sender)
{
	int span = 1 << level, known = (int)min_u64(span, x->ranks - span), count = 0;

	switch (x->regrouping ? PATTERN_NONE : x->blocks.pattern) {
	case PATTERN_GATHER:
		return known;
	case PATTERN_SPREAD:
		return (sender + x->ranks - (int)x->call.detail) % x->ranks < known;
	case PATTERN_DEAL:
		for (int i = span; i < x->ranks; i++)
			count += !!(i & span);
		return count;
	default:
		return 0;
	}
}

/* A dealt block travels at the levels that are the bits of its index, so they go in runs. */
static size_t run_bytes(const struct exchange *x, int level, int first)
{
	return min_u64(1U << level, x->ranks - first) * x->blocks.each;
}

/* What to send at @level, and its size. */
size_t blocks_pack(struct exchange *x, int level, const void **data)
{
	const struct blocks *b = &x->blocks;
	size_t bytes = blocks_at(x, level, x->rank) * b->each;
	char *end = b->packed.data;

	*data = b->room.data;
	if (!bytes || b->pattern != PATTERN_DEAL)
		return bytes;
	for (int first = 1 << level; first < x->ranks; first += 2 << level)
		end = mempcpy(end, block(b, first), run_bytes(x, level, first));
	*data = b->packed.data;
	return bytes;
}

/* Take what came at @level. False if it has the wrong size. */
bool blocks_unpack(struct exchange *x, int level, const char *data, size_t bytes)
{
	const struct blocks *b = &x->blocks;

	if (bytes != blocks_at(x, level, rank_at(x, -(1 << level))) * b->each)
		return false;
	if (!bytes)
		return true;
	if (b->pattern != PATTERN_DEAL) {
		memcpy(block(b, b->pattern == PATTERN_GATHER ? 1 << level : 0), data, bytes);
		return true;
	}
	for (int first = 1 << level; first < x->ranks; first += 2 << level) {
		memcpy(block(b, first), data, run_bytes(x, level, first));
		data += run_bytes(x, level, first);
	}
	return true;
}
