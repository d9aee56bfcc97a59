// SPDX-License-Identifier: MIT
/*
 * Bells. A ring flips a bit of the pair's ring word, and taking it flips the same bit of the
 * acknowledge word, so it needs no system call. Bells bound to eventfds go through the region.
 */
#include "transport/shm/shm.h"

static void target_add(struct shmbell_target *target, int rank)
{
	target->ranks[rank / 64] |= 1ULL << (rank % 64);
}

static struct shmbell_target target_of(const struct shm *shm, shmbell_peer to, uint32_t bells)
{
	struct shmbell_target target = { .bells = bells };

	if (peer_exact(to)) {
		target.flags = SHMBELL_TARGET_GENERATION;
		target.generation = peer_generation(to);
	}
	if (to != SHMBELL_ALL_RANKS)
		target_add(&target, shm_link(shm, peer_rank(to))->local);
	for (int rank = 0; to == SHMBELL_ALL_RANKS && rank < (int)shm->layout.ranks; rank++)
		if (rank != shm->region->rank)
			target_add(&target, rank);
	return target;
}

static void ring_region(struct shm *shm, shmbell_peer to, uint32_t bells)
{
	struct shmbell_target target = target_of(shm, to, bells);

	shm->region->ops->ring(shm->region, &target);
}

static void flip(struct shm *shm, struct link *link, uint32_t holder, uint32_t bells)
{
	uint32_t ring = load_once(&link->ours->ring), ack;

	/* Pairs with shm_collect_bells(): a ring that merges is seen with what we wrote before. */
	full_fence();
	ack = load_once(&link->theirs->ack);
	if (load_once(&link->ours->ring_holder) != holder) {
		/* Drop what a predecessor did not take. The release pairs with its reader's acquire. */
		ring = ack;
		store_once(&link->ours->ring, ring);
		store_release(&link->ours->ring_holder, holder);
	}
	/* Pairs with the acquire in shm_collect_bells(). */
	store_release(&link->ours->ring, ring ^ (bells & ~(ring ^ ack)));
	shm_notify(shm, link);
}

/* No rank of a device has an eventfd, whatever its word says. */
static uint32_t bound_bells(const struct shm *shm, const struct link *link)
{
	return shm->region->ops->ring ? load_once(&link->shared->bound) : 0;
}

void shm_ring(struct transport *t, shmbell_peer to, uint32_t bells)
{
	struct shm *shm = to_shm(t);
	struct link *link = shm_link(shm, peer_rank(to));
	uint32_t bound = bound_bells(shm, link);

	if (bells & ~bound) {
		flip(shm, link, holder_word(peer_generation(to), SHMBELL_HOLDER_HELD),
		     bells & ~bound);
		/* Pairs with shm_eventfd_out(): it sees our ring, or we see its binding. */
		full_fence();
		bound |= bound_bells(shm, link);
	}
	if (bells & bound)
		ring_region(shm, to, bells & bound);
}

/* Keep @bells for shmbell_wait(), or pass them on to their eventfds. */
static bool keep(struct shm *shm, uint32_t bells)
{
	if (bells & shm->bound)
		ring_region(shm, shm->transport.ep->rank, bells & shm->bound);
	endpoint_rung(shm->transport.ep, bells & ~shm->bound);
	return bells != 0;
}

bool shm_collect_bells(struct shm *shm, struct link *link)
{
	uint32_t self = holder_word(shm->region->generation, SHMBELL_HOLDER_HELD), ack;
	/* Both acquires pair with the releases in flip(). */
	bool mine = load_acquire(&link->theirs->ring_holder) == self;

	link->ring = load_acquire(&link->theirs->ring);
	if (!mine)
		return false;
	ack = load_once(&link->ours->ack);
	if (link->ring == ack)
		return false;
	store_once(&link->ours->ack, link->ring);
	/* Pairs with flip(): it sees this and rings anew, or our caller sees what it wrote. */
	full_fence();
	return keep(shm, link->ring ^ ack);
}

bool shm_collect_region_bells(struct shm *shm)
{
	return keep(shm, shm->region->ops->take_bells(shm->region));
}

int shm_eventfd_out(struct transport *t, int fd, uint32_t bells)
{
	struct shm *shm = to_shm(t);
	int ret = shm->region->ops->eventfd_out(shm->region, fd, bells);
	uint32_t pending = t->ep->bells;

	if (ret)
		return ret;
	shm->bound = fd < 0 ? shm->bound & ~bells : shm->bound | bells;
	store_once(&shm->shared->bound, shm->bound);
	/* Pairs with shm_ring(). */
	full_fence();
	t->ep->bells &= ~shm->bound;
	keep(shm, pending & shm->bound);
	for (uint32_t local = 0; local < shm->layout.ranks; local++)
		if (shm->links[local].rank >= 0)
			shm_collect_bells(shm, &shm->links[local]);
	return 0;
}

int shm_eventfd_in(struct transport *t, int fd, shmbell_peer to, uint32_t bells)
{
	struct shm *shm = to_shm(t);
	struct shmbell_target target;

	if (!bells)
		return shm->region->ops->eventfd_in(shm->region, fd, NULL);
	/* With no other rank, bind it to an event of our own, which nobody waits for. */
	if (to == SHMBELL_ALL_RANKS && t->ep->ranks == 1)
		target = target_of(shm, t->ep->rank, 0);
	else
		target = target_of(shm, to, bells);
	return shm->region->ops->eventfd_in(shm->region, fd, &target);
}
