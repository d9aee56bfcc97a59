// SPDX-License-Identifier: MIT
/*
 * The engine for ranks that share a region. In a step, a rank writes its stage, publishes its step
 * word and waits for everybody else's. Odd and even steps have a stage each. The words, and where
 * blocks lie in a stage, are part of a device's stored layout.
 *
 * In RAM, a block between two ranks changes direction each time its stage is used. A rank then writes
 * to the lines that it has read last, and has no need to take them from the other's cache first.
 */
#include <stdlib.h>

#include "coll/sharing.h"
#include "progress/progress.h"
#include "transport/shm/shm.h"

/* A step word is the step's name | the kind. */
#define KIND_MASK ((1U << KIND_BITS) - 1)
#define LEAST_PIECE (8 * KIB)
#define SHORT_BYTES (LINE - sizeof(struct shm_stage)) /* these share the line of the arguments */
#define PAIR_STAGE_BYTES \
	(64 * KIB) /* two ranks' steps are cheap, and shorter ones stay in the cache */
#define FILL_BYTES (16 * KIB)

/* Where one rank writes for this group. */
struct seat {
	uint64_t *word, *regroup, *note;
	struct shm_stage *stage[2];
};

struct flat {
	struct coll coll;
	struct shm *shm;
	uint64_t published; /* our latest step word, or regroup word */
	uint64_t seen; /* that of the rank @missing */
	uint32_t turn; /* the bit of a step's number that turns its blocks round, or 0 */
	int missing; /* no rank below this is awaited */
	struct filler filler;
	struct seat seats[];
};

static struct flat *to_flat(struct coll *coll)
{
	return container_of(coll, struct flat, coll);
}

/* Where @rank writes its arguments in step @number. Two ranks swap their whole stages. */
static ALWAYS_INLINE struct shm_stage *stage_of(const struct flat *f, int rank, uint32_t number)
{
	return f->seats[rank ^ (f->coll.steps.ranks == 2 && (number & f->turn))].stage[number % 2];
}

static ALWAYS_INLINE char *block_of(const struct flat *f, const struct step *step, uint32_t number,
				    int from, int to)
{
	size_t skip = f->turn && (step->each || step->common > SHORT_BYTES) ? SHORT_BYTES : 0;
	int owner = from, index = to;

	if (f->coll.steps.ranks == 2) {
		index = 0;
	} else if (number & f->turn) {
		owner = to;
		index = from;
	}
	return (char *)(stage_of(f, owner, number) + 1) + skip + (size_t)index * step->each;
}

/* All ranks have reached the latest step, so nobody still reads the stages of the one before. */
static char *outbox(struct steps *steps, int rank)
{
	struct flat *f = container_of(steps, struct flat, coll.steps);

	return block_of(f, &steps->next, f->coll.step + 1, steps->rank, rank);
}

static const char *inbox(struct steps *steps, int from, int to)
{
	struct flat *f = container_of(steps, struct flat, coll.steps);

	return block_of(f, &steps->done, f->coll.step, from, to);
}

static const char *arriving(struct coll *coll, int from, int to)
{
	return block_of(to_flat(coll), &coll->steps.next, coll->step, from, to);
}

/* Blocks that go only one way gain nothing by turning, and are like those of a long message. */
static void fill(struct steps *steps, char *block, const char *data, size_t bytes)
{
	struct flat *f = container_of(steps, struct flat, coll.steps);
	struct payload payload = { &(struct iovec){ (void *)data, bytes }, 0, 0 };

	if (bytes < LEAST_PIECE ||
	    (steps->next.giver == EVERYBODY && steps->next.taker == EVERYBODY))
		memcpy(block, data, bytes);
	else
		while (payload.sent < bytes)
			fill_block(&f->filler, &payload, block + payload.sent,
				   min_u64(bytes - payload.sent, FILL_BYTES));
}

static ALWAYS_INLINE uint64_t *word_of(const struct flat *f, int rank)
{
	return f->coll.regrouping ? f->seats[rank].regroup : f->seats[rank].word;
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
	bool arguments = f->coll.steps.bytes && f->coll.first_step;

	for (; f->missing < f->coll.steps.ranks; f->missing++) {
		if (f->missing == f->coll.steps.rank)
			continue;
		/* Its arguments then come along with its word, and not after it. */
		if (arguments)
			__builtin_prefetch(stage_of(f, f->missing, f->coll.step));
		/* Pairs with the release in publish(): its stage is written. */
		f->seen = load_acquire(word_of(f, f->missing));
		if (!reached(f, f->seen))
			return false;
	}
	return true;
}

static bool all_began(struct coll *coll)
{
	return all_reached(to_flat(coll));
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
	shm_wake_peers(f->shm, f->coll.context);
	return true;
}

/*
 * Fail if a member was replaced, or has ended without doing its part of a step that has @begun. In a
 * team any end will do: that member may have given its seat to another team, so nobody begins a step
 * after hearing of it, and those who have begun would wait in vain.
 */
static NOINLINE bool members_failed(struct flat *f, bool begun)
{
	struct coll *coll = &f->coll;

	for (int rank = 0; rank < coll->steps.ranks; rank++) {
		enum fault fault = member_fault(coll, rank);

		if (fault && (coll->context->team ||
			      word_generation(holder_of(coll, rank)) != coll->member[rank] ||
			      (begun && !reached(f, load_once(f->seats[rank].word)))))
			return coll_fail(coll, fault, rank);
	}
	return false;
}

/* All ranks have published the step, so compare their arguments. */
static NOINLINE void compare_arguments(struct flat *f)
{
	struct coll *coll = &f->coll;
	const struct signature ours = signature_of(coll->call);

	for (int rank = 0; rank < coll->steps.ranks; rank++) {
		const struct shm_stage *stage = stage_of(f, rank, coll->step);
		struct signature theirs = ours;

		/* Ours has gone to another core by now. */
		if (rank == coll->steps.rank)
			continue;
		theirs.bytes = load_once(&stage->bytes);
		theirs.detail = load_once(&stage->detail);
		if (theirs.bytes != ours.bytes || theirs.detail != ours.detail) {
			coll->failure.odd = theirs;
			coll_fail(coll, FAULT_DISAGREED, rank);
			return;
		}
	}
}

static NOINLINE bool conclude_shared(struct flat *f)
{
	int rank = sharing_conclude(&f->coll);

	if (rank != NO_RANK)
		f->missing = rank;
	return rank == NO_RANK;
}

/* All ranks have published the step. Whether it is over. */
static ALWAYS_INLINE bool conclude(struct flat *f)
{
	if (f->coll.first_step && f->coll.call->algorithm->load)
		compare_arguments(f);
	return likely(!f->coll.steps.shared) || f->coll.failure.fault || conclude_shared(f);
}

static bool start(struct coll *coll, bool may_spin)
{
	const struct collective *call = coll->call;
	struct flat *f = to_flat(coll);

	shm_refresh(f->shm);
	if (unlikely(coll->ended != NO_RANK) && members_failed(f, false))
		return true;
	/* On a device, a member of release 1.0 compares them in every step. */
	if (call->algorithm->load && (coll->first_step || !f->turn)) {
		struct shm_stage *mine = stage_of(f, coll->steps.rank, coll->step);

		store_once(&mine->bytes, call->bytes);
		store_once(&mine->detail, signature_of(call).detail);
	}
	if (publish(f, step_name(coll, coll->step) | call->algorithm->kind))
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
	/* A successor takes no notice of its predecessor's teams, and may use their seats. */
	if (unlikely(f->coll.replaced) && f->coll.context->team)
		return members_failed(f, true);
	if (all_reached(f))
		return conclude(f);
	if (f->seen >> KIND_BITS == f->published >> KIND_BITS) {
		/* Its kind differs. Those who sleep would wait for a last rank that never comes. */
		shm_wake_peers(f->shm, f->coll.context);
		f->coll.failure.odd.kind = f->seen & KIND_MASK;
		return coll_fail(&f->coll, FAULT_DISAGREED, f->missing);
	}
	if (unlikely(f->coll.steps.shared) && sharing_failed(&f->coll))
		return true;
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

static void watch_step(struct handler *handler, struct watch *watch)
{
	const struct flat *f = container_of(handler, struct flat, coll.handler);
	const struct coll *coll = &f->coll;

	/* A call that has timed out is nobody's concern until it is repeated. */
	if (coll->started && !coll->over && coll->needs != NO_RANK &&
	    (coll->calling || !list_empty(&coll->queue)))
		watch_word(watch, (const uint32_t *)word_of(f, coll->needs), (uint32_t)f->seen);
}

static const char *awaited(struct coll *coll, struct rankset *ranks)
{
	const struct flat *f = to_flat(coll);

	for (int rank = 0; rank < coll->steps.ranks; rank++)
		if (!reached(f, load_once(word_of(f, rank))))
			rankset_add(ranks, rank);
	if (rankset_empty(ranks) && coll->steps.shared && f->missing < coll->steps.ranks)
		rankset_add(ranks, f->missing);
	return NULL;
}

/* These two take a rank of the region, and give the size of the seat's stages. */
static size_t find_seat(const struct shm *shm, int rank, struct seat *seat)
{
	const struct shm_layout *layout = &shm->layout;
	uint64_t stages = layout->stages + 2 * (uint64_t)rank * layout->stage_stride;

	*seat = (struct seat){
		.word = shm_at(shm, layout->steps + (uint64_t)rank * sizeof(uint64_t)),
		.regroup = &shm->links[rank].shared->regroup,
		/* No block reaches the last line of a stage. */
		.note = shm_at(shm, stages + layout->stage_stride - LINE),
		.stage = { shm_at(shm, stages), shm_at(shm, stages + layout->stage_stride) },
	};
	return layout->stage_bytes;
}

static size_t find_team_seat(const struct shm *shm, int rank, uint8_t id, struct seat *seat)
{
	size_t bytes = shm_team_stage_bytes(&shm->layout, id);
	struct shm_seat *words = shm_at(shm, shm_team_seat(&shm->layout, rank, id));
	char *stages = (char *)(words + 1);

	*seat = (struct seat){
		.word = &words->step,
		.regroup = &words->regroup,
		.note = &words->note,
		.stage = { (void *)stages, (void *)(stages + bytes + LINE) },
	};
	return bytes;
}

/* The step that tells the members of this seat is a release. */
bool flat_prepare_team(struct shm *shm, uint8_t id)
{
	struct seat seat;

	/* On a device, a predecessor that knew no teams may have left a message there. */
	if (shm->busy_blocks >> shm->layout.own_blocks)
		return false;
	find_team_seat(shm, shm->region->rank, id, &seat);
	store_once(seat.word, 0);
	store_once(seat.regroup, 0);
	store_once(seat.note, 0);
	return true;
}

static bool allow_sharing(struct flat *f, int ranks)
{
	struct sharing *sharing = sharing_create(&f->coll, ranks);

	for (int rank = 0; sharing && rank < ranks; rank++)
		sharing_place_note(sharing, rank, f->seats[rank].note);
	f->coll.steps.sharing = sharing;
	return sharing;
}

struct coll *flat_create(struct shm *shm, const struct context *context)
{
	static const struct engine_ops ops = {
		.start = start,
		.test = test,
		.awaited = awaited,
		.all_began = all_began,
		.arriving = arriving,
	};
	struct flat *f = calloc(1, sizeof(*f) + (size_t)context->ranks * sizeof(f->seats[0]));
	bool in_ram = shm->region->shape.protocol == SHM_PROTOCOL_RAM;
	size_t bytes = SIZE_MAX;
	struct steps *steps;

	if (!f)
		return NULL;
	for (int i = 0; i < context->ranks; i++) {
		int rank = context->map[i], local = context->ep->peers[rank].local;

		/* A member that never told of its seat has ended, and so no step will begin. */
		bytes = min_u64(bytes, context->team ?
					       find_team_seat(shm, local,
							      context->team->member[rank].id ?: 1,
							      &f->seats[i]) :
					       find_seat(shm, local, &f->seats[i]));
	}
	f->shm = shm;
	f->coll.ops = &ops;
	f->coll.handler.watch = watch_step;
	steps = &f->coll.steps;
	*steps = (struct steps){ .outbox = outbox, .inbox = inbox, .fill = fill };
	if (in_ram && context->ranks == 2)
		bytes = min_u64(bytes, PAIR_STAGE_BYTES);
	steps->align = bytes / (size_t)context->ranks >= LINE ? LINE : sizeof(uint64_t);
	steps_share_outbox(steps, bytes, context->ranks);
	/* Two ranks have only one block each. */
	if (context->ranks == 2)
		steps->most_each = bytes;
	if (in_ram) {
		steps->least = LEAST_PIECE;
		f->turn = 2;
	}
	if (in_ram && context->ranks > 1 && steps->align == LINE &&
	    !allow_sharing(f, context->ranks)) {
		free(f);
		return NULL;
	}
	return &f->coll;
}
