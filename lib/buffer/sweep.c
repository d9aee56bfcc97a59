// SPDX-License-Identifier: MIT
/*
 * Freeing the memory of ended ranks. Every survivor does it, so one that is stopped delays nobody.
 * No buffer is ever placed in such a bank again, so none can do harm by being late.
 */
#include "buffer/account.h"

#include <stdlib.h>

struct range {
	uint64_t start, end;
	bool bank;
};

struct ranges {
	struct range *all;
	size_t count, room;
};

static bool add_range(struct ranges *ranges, const struct shm_ref *ref)
{
	uint64_t start = min_u64(ref->offset, POOL_SPACE);

	if (ranges->count == ranges->room) {
		size_t room = 2 * ranges->room + 16;
		struct range *all = reallocarray(ranges->all, room, sizeof(*all));

		if (!all)
			return false;
		*ranges = (struct ranges){ all, ranges->count, room };
	}
	ranges->all[ranges->count++] =
		(struct range){ start, start + min_u64(ref->bytes, POOL_SPACE),
				ref_kind(ref) == REF_BANK };
	return true;
}

/* Each bank comes before the buffers in it. */
static int compare_ranges(const void *a, const void *b)
{
	const struct range *one = a, *other = b;

	if (one->start != other->start)
		return one->start < other->start ? -1 : 1;
	return other->bank - one->bank;
}

/* The banks of generations up to @last, and their buffers that are in use. False if some may be missing. */
static bool gather(struct loans *loans, int rank, uint32_t last, struct ranges *ranges)
{
	uint32_t count = ledger_count(loans, rank);

	for (uint32_t index = 0; index < count; index++) {
		struct shm_ref *line, ref;
		uint64_t state, link;

		if (ledger_line(loans, rank, index, &line))
			return false;
		state = load_once(&line->state);
		link = ref_link((uint32_t)(state >> 32), rank, index);
		if ((state & REF_STATUS) == REF_FREE || ref_read(loans, link, &ref) ||
		    generation_after(ref.from, last))
			continue;
		if ((ref_kind(&ref) == REF_BANK ||
		     (ref_kind(&ref) == REF_BUFFER && tree_alive(loans, link))) &&
		    !add_range(ranges, &ref))
			return false;
	}
	return true;
}

/* Whether no buffer is in use. */
static bool free_gaps(struct loans *loans, struct ranges *ranges)
{
	struct range rest = { 0 };
	bool empty = true;

	if (ranges->count)
		qsort(ranges->all, ranges->count, sizeof(*ranges->all), compare_ranges);
	for (size_t i = 0; i < ranges->count; i++) {
		const struct range *range = &ranges->all[i];

		space_free(loans, rest.start, min_u64(rest.end, range->start));
		if (range->bank)
			rest = *range;
		else
			rest.start = max_u64(rest.start, range->end);
		empty &= range->bank;
	}
	space_free(loans, rest.start, rest.end);
	return empty;
}

static void sweep_rank(struct loans *loans, int rank, uint32_t last)
{
	struct ranges ranges = { 0 };

	if (gather(loans, rank, last, &ranges) && free_gaps(loans, &ranges)) {
		store_once(&loans->pools[rank].swept, last);
		if (rank == loans->rank)
			account_forget_old_banks(loans);
	}
	free(ranges.all);
}

void sweep(struct loans *loans, bool leaving)
{
	loans->sweep_due = false;
	for (int rank = 0; rank < loans->ranks; rank++)
		if (pool_unswept(loans, rank))
			sweep_rank(loans, rank,
				   generation_add(word_living(present_holder(loans, rank)), -1));
	if (leaving && loans->reserved_bytes)
		sweep_rank(loans, loans->rank, loans->generation);
}

/* The granules that it shares with others have to wait for a whole sweep. */
void sweep_buffer(struct loans *loans, uint64_t root)
{
	struct shm_ref buffer;

	if (ref_read(loans, root, &buffer) ||
	    generation_lives(loans, link_rank(root), buffer.from) || tree_alive(loans, root))
		return;
	space_free(loans, buffer.offset, buffer.offset + min_u64(buffer.bytes, POOL_SPACE));
	loans->sweep_due = true;
	trim_soon(loans);
}
