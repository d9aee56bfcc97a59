// SPDX-License-Identifier: MIT
/* Mapping the parts of ranks' ledgers as they are needed, and growing our own. */
#include "buffer/ledger.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"

#define REFS_A_GRANULE (uint32_t)(POOL_GRANULE / sizeof(struct shm_ref))

_Static_assert(MAX_REFS == TABLE_MOST && REFS_A_GRANULE == TABLE_FIRST, "chunks are granules");

static uint64_t refs_start(const struct loans *loans)
{
	const struct shm_layout *layout = &loans->shm->layout;

	return align_up((uint64_t)MAX_SUBSCRIPTIONS * layout->ranks * layout->frames_stride,
			POOL_GRANULE);
}

static int ledger_offset(struct loans *loans, int rank, uint64_t *offset)
{
	int ret;

	*offset = load_once(&loans->pools[rank].ledger);
	if (*offset || rank != loans->rank)
		return !*offset || *offset % POOL_GRANULE || *offset >= POOL_SPACE ? -EPROTO : 0;
	ret = space_take(loans, refs_start(loans) + MAX_REFS * sizeof(struct shm_ref), POOL_GRANULE,
			 offset);
	if (!ret)
		store_once(&loans->own->ledger, *offset);
	return ret;
}

int ledger_open_queue(struct loans *loans, int publisher, int taker, int number,
		      struct shm_frames **queue)
{
	const struct shm_layout *layout = &loans->shm->layout;
	uint64_t *queues = &loans->pools[publisher].queues[taker], start, end, within;
	bool fresh = publisher == loans->rank && !(load_once(queues) >> number & 1);
	int ret = ledger_offset(loans, publisher, &start);
	void *mapping;

	start += ((uint64_t)number * layout->ranks + (uint64_t)taker) * layout->frames_stride;
	end = start + layout->frames_stride;
	within = start % POOL_GRANULE;
	if (!ret && fresh)
		ret = space_reserve(loans, start - within,
				    align_up(end, POOL_GRANULE) - (start - within));
	within %= (uint64_t)getpagesize();
	ret = ret ?: space_map(loans, start - within, end - start + within, true, &mapping);
	if (ret)
		return ret;
	*queue = (void *)((char *)mapping + within);
	if (fresh) {
		/* These pair with inlet_open() and take_look(). */
		store_release(queues, load_once(queues) | 1ULL << number);
		fetch_add(&loans->own->changes, 1);
	}
	return 0;
}

void ledger_close_queue(const struct loans *loans, struct shm_frames *queue)
{
	size_t within = (uintptr_t)queue % (size_t)getpagesize();

	if (queue && loans->pools)
		munmap((char *)queue - within, within + loans->shm->layout.frames_stride);
}

static int map_chunk(struct loans *loans, int rank, unsigned int chunk)
{
	void **memory = &loans->partners[rank].refs.chunk[chunk];
	uint64_t offset;
	int ret;

	if (*memory)
		return 0;
	ret = ledger_offset(loans, rank, &offset);
	if (ret)
		return ret;
	return space_map(loans,
			 offset + refs_start(loans) + chunk_start(chunk) * sizeof(struct shm_ref),
			 chunk_length(chunk) * sizeof(struct shm_ref), true, memory);
}

int ledger_map_refs(struct loans *loans, int rank, uint32_t index)
{
	/* Pairs with add_refs(), and so covers the ledger's offset. */
	if (index >= load_acquire(&loans->pools[rank].refs))
		return -EPROTO;
	return map_chunk(loans, rank, table_chunk(index));
}

static int add_lines(struct loans *loans, uint32_t first)
{
	int rank = loans->rank;
	struct shm_ref *line;
	uint64_t offset;
	int ret = map_chunk(loans, rank, table_chunk(first)) ?: ledger_offset(loans, rank, &offset);

	if (ret || first < load_once(&loans->own->refs))
		return ret;
	ret = space_reserve(loans, offset + refs_start(loans) + first * sizeof(struct shm_ref),
			    POOL_GRANULE);
	if (ret)
		return ret;
	line = table_at(&loans->partners[rank].refs, first, sizeof(*line));
	store_once(&line->state, ref_state(ref_link(1, rank, first), REF_FREE, 0, 0));
	store_release(&loans->own->refs, first + REFS_A_GRANULE);
	return 0;
}

/* Reading a hole would fill it, so nonsense ends at the first granule that add_lines() has not marked. */
uint32_t ledger_count(struct loans *loans, int rank)
{
	/* Pairs with add_lines(). */
	uint32_t count = (uint32_t)min_u64(load_acquire(&loans->pools[rank].refs), MAX_REFS);
	struct shm_ref *line;

	for (uint32_t at = 0; at < count && !ledger_line(loans, rank, at, &line);
	     at += REFS_A_GRANULE)
		if (!load_once(&line->state))
			return at;
	return count;
}

static int add_refs(struct loans *loans)
{
	uint32_t first = loans->ref_count;
	unsigned int chunk = table_chunk(first);
	int rank = loans->rank, ret;

	if (first == MAX_REFS)
		return fail(ENOMEM, "the rank has %u buffers and frames in use", MAX_REFS);
	if (!loans->refs.chunk[chunk])
		loans->refs.chunk[chunk] = calloc(chunk_length(chunk), sizeof(struct ref));
	if (!loans->refs.chunk[chunk])
		return fail(ENOMEM, "out of memory");
	ret = loans->pools ? add_lines(loans, first) : 0;
	if (ret)
		return ret == -EPROTO ? fail(EPROTO, "the rank's ledger is nonsense") : ret;
	for (uint32_t index = first + REFS_A_GRANULE; index-- > first;) {
		struct ref *ref = table_at(&loans->refs, index, sizeof(*ref));

		if (loans->pools)
			ref->shared =
				table_at(&loans->partners[rank].refs, index, sizeof(*ref->shared));
		ref->link = ref_link(1, rank, index);
		list_init(&ref->node);
		ref->next = loans->free_refs;
		loans->free_refs = ref;
	}
	loans->ref_count += REFS_A_GRANULE;
	loans->free_count += REFS_A_GRANULE;
	return 0;
}

int ledger_grow(struct loans *loans, uint32_t count)
{
	int ret = 0;

	while (!ret && loans->free_count < count)
		ret = add_refs(loans);
	return ret;
}

void ledgers_close(struct loans *loans)
{
	for (unsigned int chunk = 0; chunk < TABLE_CHUNKS; chunk++) {
		free(loans->refs.chunk[chunk]);
		for (int rank = 0; rank < loans->ranks; rank++)
			if (loans->partners[rank].refs.chunk[chunk])
				munmap(loans->partners[rank].refs.chunk[chunk],
				       chunk_length(chunk) * sizeof(struct shm_ref));
	}
}
