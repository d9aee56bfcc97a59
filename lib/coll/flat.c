// SPDX-License-Identifier: MIT
/*
 * The engine for ranks that share a region. In a step, a rank writes its stage, publishes its step
 * word and waits for everybody else's. Odd and even steps have a stage each. The words, and where
 * blocks lie in a stage, are part of a device's stored layout.
 */
#include <stdlib.h>

#include "coll/engine.h"
#include "progress/progress.h"
#include "transport/shm/shm.h"

/* A step word is the epoch's hash << 32 | the step's number << KIND_BITS | the kind. */
#define ROSTER_HASH 0x9e3779b1
#define KIND_MASK ((1U << KIND_BITS) - 1)

struct flat {
	struct coll coll;
	struct shm *shm;
	uint64_t *words; /* each rank's step word */
	uint64_t published; /* our latest step word, or regroup word */
	uint64_t seen; /* that of the rank @missing */
	int missing; /* no rank below this is awaited */
};

static struct flat *to_flat(struct coll *coll)
{
	return container_of(coll, struct flat, coll);
}

static struct shm_stage *stage_of(const struct flat *f, int rank, uint32_t step)
{
	uint64_t index = 2ULL * (uint64_t)rank + step % 2;

	return shm_at(f->shm, f->shm->layout.stages + index * f->shm->layout.stage_stride);
}

/* All ranks have reached the latest step, so nobody still reads the stage of the one before. */
static char *outbox(struct steps *steps, int rank)
{
	struct flat *f = container_of(steps, struct flat, coll.steps);

	return (char *)(stage_of(f, steps->rank, f->coll.step + 1) + 1) +
	       block_offset(&steps->next, rank);
}

static const char *inbox(struct steps *steps, int rank)
{
	struct flat *f = container_of(steps, struct flat, coll.steps);

	return (char *)(stage_of(f, rank, f->coll.step) + 1) +
	       block_offset(&steps->done, steps->rank);
}

static ALWAYS_INLINE uint64_t *word_of(const struct flat *f, int rank)
{
	return f->coll.regrouping ? &f->shm->links[rank].shared->regroup : &f->words[rank];
}

/* Whether a rank that published @word has reached ours, or the one after it. */
static ALWAYS_INLINE bool reached(const struct flat *f, uint64_t word)
{
	uint32_t ahead = (uint32_t)word - (uint32_t)f->published;

	if (word >> 32 != f->published >> 32)
		return false;
	if (f->coll.regrouping)
		return ahead <= 1;
	return !ahead || ((uint32_t)word & ~KIND_MASK) == (f->coll.step + 1) << KIND_BITS;
}

/* Move on to the first rank that is awaited. True if there is none. */
static ALWAYS_INLINE bool all_reached(struct flat *f)
{
	for (; f->missing < f->coll.steps.ranks; f->missing++) {
		/* Pairs with the release in publish(): its stage is written. */
		f->seen = load_acquire(word_of(f, f->missing));
		if (!reached(f, f->seen))
			return false;
	}
	return true;
}

/* Whether ours was the last word. */
static ALWAYS_INLINE bool publish(struct flat *f, uint64_t word)
{
	f->published = word;
	f->missing = 0;
	store_release(word_of(f, f->coll.steps.rank), word);
	/*
	 * Pairs with the same fence on the others, and with the one before a sleep. Whoever fences
	 * last sees all words, and a sleeper either sees them too or is seen.
	 */
	full_fence();
	if (!all_reached(f))
		return false;
	shm_wake_peers(f->shm);
	return true;
}

/* Fail if a member was replaced, or has ended without doing its part of a step that has @begun. */
static NOINLINE bool members_failed(struct flat *f, bool begun)
{
	struct coll *coll = &f->coll;

	for (int rank = 0; rank < coll->steps.ranks; rank++) {
		enum fault fault = member_fault(coll, rank);

		if (fault && (word_generation(holder_of(coll, rank)) != coll->member[rank] ||
			      (begun && !reached(f, load_once(&f->words[rank])))))
			return coll_fail(coll, fault, rank);
	}
	return false;
}

/* All ranks have published the step, so compare their arguments. Gives true. */
static NOINLINE bool compare_arguments(struct flat *f)
{
	struct coll *coll = &f->coll;

	for (int rank = 0; rank < coll->steps.ranks; rank++) {
		const struct shm_stage *theirs = stage_of(f, rank, coll->step);

		coll->odd = signature_of(&coll->entered);
		coll->odd.bytes = load_once(&theirs->bytes);
		if (coll->odd.bytes != coll->entered.bytes ||
		    load_once(&theirs->detail) != coll->entered.detail)
			return coll_fail(coll, FAULT_DISAGREED, rank);
	}
	return true;
}

static ALWAYS_INLINE bool conclude(struct flat *f)
{
	return !f->coll.entered.algorithm->load || compare_arguments(f);
}

static bool start(struct coll *coll, bool may_spin)
{
	const struct collective *call = &coll->entered;
	struct flat *f = to_flat(coll);
	uint64_t hash = coll->epoch.roster * ROSTER_HASH + coll->epoch.round;

	shm_refresh(f->shm);
	if (unlikely(coll->ended != NO_RANK) && members_failed(f, false))
		return true;
	if (call->algorithm->load) {
		struct shm_stage *mine = stage_of(f, coll->steps.rank, coll->step);

		store_once(&mine->bytes, call->bytes);
		store_once(&mine->detail, call->detail);
	}
	if (publish(f, hash << 32 | coll->step << KIND_BITS | call->algorithm->kind))
		return conclude(f);
	for (uint32_t spins = may_spin ? progress_short_spins(coll->ep) : 0;
	     spins && !load_once(&coll->ep->contenders); spins--) {
		cpu_relax();
		if (all_reached(f))
			return conclude(f);
	}
	return false;
}

static bool test_step(struct flat *f)
{
	if (all_reached(f))
		return conclude(f);
	if (f->seen >> KIND_BITS == f->published >> KIND_BITS) {
		/* Its kind differs. Those who sleep would wait for a last rank that never comes. */
		shm_wake_peers(f->shm);
		f->coll.odd.kind = f->seen & KIND_MASK;
		return coll_fail(&f->coll, FAULT_DISAGREED, f->missing);
	}
	return f->coll.ended != NO_RANK && members_failed(f, true);
}

static bool test_regroup(struct flat *f)
{
	struct coll *coll = &f->coll;

	/* First, because a rank that has finished may have left already. */
	if (coll->proposed && all_reached(f))
		return true;
	return members_propose(coll) &&
	       publish(f, (uint64_t)coll->epoch.roster << 32 | coll->epoch.round);
}

static bool test(struct coll *coll)
{
	struct flat *f = to_flat(coll);

	if (coll->regrouping ? test_regroup(f) : test_step(f))
		return true;
	coll->needs = coll->regrouping && !coll->proposed ? NO_RANK : f->missing;
	return false;
}

static void watch_step(struct endpoint *ep UNUSED, struct waiter *waiter, struct watch *watch)
{
	const struct flat *f = container_of(waiter, struct flat, coll.waiter);

	if (f->coll.needs != NO_RANK)
		watch_word(watch, (const uint32_t *)word_of(f, f->coll.needs), (uint32_t)f->seen);
}

static const char *awaited(struct coll *coll, struct rankset *ranks)
{
	const struct flat *f = to_flat(coll);

	for (int rank = 0; rank < coll->steps.ranks; rank++)
		if (!reached(f, load_once(word_of(f, rank))))
			rankset_add(ranks, rank);
	return NULL;
}

struct coll *flat_create(struct shm *shm)
{
	static const struct engine_ops ops = { .start = start, .test = test, .awaited = awaited };
	struct flat *f = calloc(1, sizeof(*f));

	if (!f)
		return NULL;
	f->shm = shm;
	f->words = shm_at(shm, shm->layout.steps);
	f->coll.ops = &ops;
	f->coll.waiter.watch = watch_step;
	f->coll.steps = (struct steps){ .align = LINE, .outbox = outbox, .inbox = inbox };
	for (int pattern = 0; pattern < PATTERNS; pattern++)
		f->coll.steps.capacity[pattern] = shm->layout.stage_bytes;
	return &f->coll;
}
