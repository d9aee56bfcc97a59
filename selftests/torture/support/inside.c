// SPDX-License-Identifier: MIT
#include "inside.h"

#include <stdlib.h>
#include <unistd.h>

#include "buffer/account.h"
#include "coll/engine.h"
#include "group/group.h"
#include "transport/shm/shm.h"

#define AGED_PUBLISHERS 3
#define AGED_SUBSCRIPTIONS 2

shmbell_peer peer_of(int rank, uint32_t generation)
{
	return peer_make(rank, generation);
}

uint32_t generation_of(shmbell_peer peer)
{
	return peer_generation(peer);
}

uint32_t next_generation(uint32_t generation)
{
	return generation_add(generation, 1);
}

/* Give each of @slots lines the stamp of the lap before position @head. */
static void stamp_last_lap(void *lines, uint32_t slots, uint32_t head)
{
	for (uint32_t position = head - slots; position != head; position++)
		*(uint32_t *)((char *)lines + (size_t)(position % slots) * LINE) = position + 1;
}

static void age_queues(struct shm *shm, uint32_t margin)
{
	const struct shm_layout *layout = &shm->layout;

	for (uint64_t i = 0; i < (uint64_t)layout->ranks * layout->ranks; i++) {
		struct shm_pair *pair = shm_at(shm, layout->pairs + i * layout->pair_stride);

		pair->head = -margin;
		pair->last_offer = -(margin % 4);
		stamp_last_lap(pair + 1, layout->slots, pair->head);
	}
}

/* Only a rank itself makes its queues, so we pose as it. The others' are made as they are needed. */
static void age_frame_queues(struct loans *loans, int publisher, uint32_t margin)
{
	int rank = loans->rank;

	loans->rank = publisher;
	loans->own = &loans->pools[publisher];
	loans->own->changes = -(margin % 32);
	for (int i = 0; i < AGED_SUBSCRIPTIONS * loans->ep->ranks; i++) {
		struct shm_frames *frames;

		if (ledger_open_queue(loans, publisher, i / AGED_SUBSCRIPTIONS,
				      i % AGED_SUBSCRIPTIONS, &frames))
			abort();
		frames->head = -(margin % 16);
		stamp_last_lap(frames->frame, loans->frame_mask + 1, frames->head);
		/* Not for generation 0, which is about to come. */
		for (uint32_t slot = 0; slot <= loans->frame_mask; slot++)
			frames->frame[slot].to = GENERATION_MASK / 2;
		ledger_close_queue(loans, frames);
	}
	loans->rank = rank;
	loans->own = &loans->pools[rank];
}

void age_region(struct shmbell_group *g, uint32_t margin, bool generations_too, uint32_t *first)
{
	struct shm *shm = to_shm(g->ep->transport);
	struct shmbell_status_page *status = (struct shmbell_status_page *)shm->region->status;

	age_queues(shm, margin);
	endpoint_lock(g->ep);
	for (int rank = 0; rank < g->ep->ranks && rank < AGED_PUBLISHERS; rank++)
		age_frame_queues(g->ep->loans, rank, margin);
	g->ep->loans->common->changes = -(margin % 8);
	endpoint_unlock(g->ep);
	for (int rank = 0; rank < g->ep->ranks; rank++) {
		struct shm_rank *shared = shm->links[rank].shared;

		shared->used = 1;
		shared->sleep = -(margin % 32) * SLEEP_SERIAL;
		shared->subscription = (uint32_t)(-(margin % 4) * SUBSCRIPTION_SERIAL);
		if (generations_too && rank != g->ep->rank) {
			status->rank[rank].holder =
				holder_word(GENERATION_MASK - (margin + (uint32_t)rank) % 6,
					    SHMBELL_HOLDER_LEFT);
			status->rank[rank].events = -(margin % 64);
			status->epoch = -(margin % 16);
		}
		first[rank] = word_living(status->rank[rank].holder);
		g->ep->loans->pools[rank].swept = generation_add(first[rank], -1);
	}
}

void age_member(struct shmbell_group *g)
{
	g->ep->events -= 64;
}

void age_references(struct shmbell_group *g)
{
	struct loans *loans = g->ep->loans;

	endpoint_lock(g->ep);
	if (ledger_grow(loans, 1))
		abort();
	for (struct ref *ref = loans->free_refs; ref; ref = ref->next) {
		uint32_t index = link_index(ref->link);

		ref->link = ref_link(-(1 + index % 4), g->ep->rank, index);
		ref_set_state(ref, ref_state(ref->link, REF_FREE, 0, 0));
	}
	endpoint_unlock(g->ep);
}

void age_era(struct shmbell_group *g)
{
	g->coll->step = -4U;
}

bool has_wrapped(struct shmbell_group *g)
{
	for (int rank = 0; rank < g->ep->ranks; rank++)
		if (to_shm(g->ep->transport)->links[rank].out.tail < INT32_MAX)
			return true;
	return false;
}

uint64_t bytes_in_store(struct shmbell_group *g)
{
	return g->ep->msg->match.store.used;
}

void trim_pool(struct shmbell_group *g)
{
	endpoint_lock(g->ep);
	trim_now(g->ep->loans);
	endpoint_unlock(g->ep);
}

uint32_t references_in_use(struct shmbell_group *g)
{
	struct loans *loans = g->ep->loans;
	uint32_t count;

	endpoint_lock(g->ep);
	count = loans->out_buffers;
	for (uint32_t index = 0; index < loans->ref_count; index++) {
		const struct ref *ref = table_at(&loans->refs, index, sizeof(*ref));

		count += ref->used && ref->kind != REF_BANK;
	}
	endpoint_unlock(g->ep);
	return count;
}

uint64_t idle_pool_bytes(struct shmbell_group *g)
{
	uint64_t bytes;

	endpoint_lock(g->ep);
	bytes = g->ep->loans->reserved_bytes - g->ep->loans->kept_bytes;
	endpoint_unlock(g->ep);
	return bytes;
}

void free_reserve(struct shmbell_group *g)
{
	endpoint_lock(g->ep);
	pool_trim(g->ep->loans, 0, false);
	endpoint_unlock(g->ep);
}

static bool in_a_ledger(const struct loans *loans, uint64_t offset)
{
	uint64_t queues =
		(uint64_t)MAX_SUBSCRIPTIONS * loans->ep->ranks * loans->shm->layout.frames_stride;

	for (const struct shm_pool *pool = loans->pools; pool < loans->pools + loans->ep->ranks;
	     pool++)
		if (pool->ledger &&
		    offset - pool->ledger <
			    align_up(queues, POOL_GRANULE) + pool->refs * sizeof(struct shm_ref))
			return true;
	return false;
}

uint64_t bytes_in_banks(struct shmbell_group *g)
{
	const struct region *region = g->ep->loans->shm->region;
	off_t at = (off_t)region->pool_base, end;
	uint64_t bytes = 0;

	for (; (at = lseek(region->pool_fd, at, SEEK_DATA)) >= 0; at = end) {
		end = lseek(region->pool_fd, at, SEEK_HOLE);
		if (!in_a_ledger(g->ep->loans, (uint64_t)at - region->pool_base))
			bytes += (uint64_t)(end - at);
	}
	return bytes;
}
