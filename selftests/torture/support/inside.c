// SPDX-License-Identifier: MIT
#include "inside.h"

#include "coll/engine.h"
#include "group/group.h"
#include "transport/shm/shm.h"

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
	for (uint64_t i = 0; i < (uint64_t)shm->transport.ep->lenders * layout->ranks; i++) {
		struct shm_frames *frames = shm_at(shm, layout->frames + i * layout->frames_stride);

		frames->head = -(margin % 16);
		stamp_last_lap(frames->frame, layout->frame_slots, frames->head);
	}
	if (shm->transport.ep->lenders)
		*(uint32_t *)shm_at(shm, layout->subscriptions) = -(margin % 8);
}

void age_region(struct shmbell_group *g, uint32_t margin, bool generations_too, uint32_t *first)
{
	struct shm *shm = to_shm(g->ep->transport);
	struct shmbell_status_page *status = (struct shmbell_status_page *)shm->region->status;

	age_queues(shm, margin);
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
	}
}

void age_member(struct shmbell_group *g)
{
	g->ep->events -= 64;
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
