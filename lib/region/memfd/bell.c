// SPDX-License-Identifier: MIT
/* Bells that come from eventfds or go to them. The thread carries them across. */
#include "region/memfd/memfd.h"

#define RING_TRIES 4096 /* bounded, since a peer may be writing rubbish */

_Static_assert(TRIGGERS == SHMBELL_MAX_EVENTFDS, "the limit is the same as with the module");

/* Bells for a later generation replace those for an earlier one, and never the reverse. */
void memfd_add_bells(struct memfd_slot *slot, uint32_t generation, uint32_t bells)
{
	uint64_t old = load_once(&slot->rung), fresh = (uint64_t)generation << 32 | bells;

	/* The exchange pairs with take(): what the ringer wrote before is visible. */
	for (int i = 0; i < RING_TRIES && !generation_after((uint32_t)(old >> 32), generation); i++)
		if (compare_exchange(&slot->rung, &old,
				     old >> 32 == generation ? old | bells : fresh))
			return;
}

static uint32_t take(struct memfd_region *m, uint32_t bells)
{
	return (uint32_t)fetch_and(&m->slots[m->region.rank].rung, ~(uint64_t)bells) & bells;
}

void memfd_forward_bells(struct memfd_region *m)
{
	if (m->bindings.bound)
		bindings_signal(&m->bindings, take(m, m->bindings.bound));
}

uint32_t memfd_take_bells(struct region *region)
{
	struct memfd_region *m = to_memfd(region);
	uint32_t rung;

	pthread_mutex_lock(&m->lock);
	rung = take(m, ~m->bindings.bound);
	pthread_mutex_unlock(&m->lock);
	return rung;
}

static void ring(struct memfd_region *m, const struct shmbell_target *target)
{
	struct rankset ranks = { 0 };

	for (unsigned int i = 0; i < ARRAY_SIZE(target->ranks); i++)
		rankset_set_word(&ranks, i, target->ranks[i]);
	for_each_rank(rank, &ranks) {
		uint32_t word = region_holder(&m->region, rank).word;

		if (word_ended(word) || ((target->flags & SHMBELL_TARGET_GENERATION) &&
					 target->generation != word_living(word)))
			continue;
		memfd_add_bells(&m->slots[rank], word_living(word), target->bells);
		if (rank == m->region.rank)
			memfd_forward_bells(m);
		memfd_wake_all(m, rank);
	}
}

void memfd_ring(struct region *region, const struct shmbell_target *target)
{
	struct memfd_region *m = to_memfd(region);

	pthread_mutex_lock(&m->lock);
	ring(m, target);
	pthread_mutex_unlock(&m->lock);
}

void memfd_fire(struct memfd_region *m, int trigger)
{
	trigger_take(&m->bindings, trigger);
	ring(m, &m->targets[trigger]);
}

int memfd_eventfd_out(struct region *region, int fd, uint32_t bells)
{
	struct memfd_region *m = to_memfd(region);
	int ret;

	pthread_mutex_lock(&m->lock);
	memfd_forward_bells(m);
	ret = bindings_set(&m->bindings, fd, m->self_fd, bells);
	if (!ret)
		memfd_watch_peers(m);
	memfd_forward_bells(m);
	pthread_mutex_unlock(&m->lock);
	return ret;
}

int memfd_eventfd_in(struct region *region, int fd, const struct shmbell_target *target)
{
	struct memfd_region *m = to_memfd(region);
	int ret = binding_check(fd, m->self_fd);

	if (ret)
		return ret;
	pthread_mutex_lock(&m->lock);
	/* Signals from before an unbinding still ring, and a count that is there rings at once. */
	memfd_serve(m);
	ret = target ? trigger_add(&m->bindings, fd, m->watch_fd, TAG_TRIGGER) :
		       trigger_remove(&m->bindings, fd, m->watch_fd);
	if (target && ret >= 0)
		m->targets[ret] = *target;
	memfd_serve(m);
	pthread_mutex_unlock(&m->lock);
	return ret < 0 ? ret : 0;
}
