// SPDX-License-Identifier: MIT
#include "coll/sharing.h"

#include <stdlib.h>

#include "buffer/share.h"

/* A note is the name of the call's first step with data, and one of these in place of the kind. */
enum note {
	NOTE_NONE,
	NOTE_SHARED,
	NOTE_RECALLING, /* the input is still good, and the rank is writing to its outboxes */
	NOTE_RECALLED,
	NOTE_ABANDONED, /* a member has ended, and the input may have changed */
	NOTE_NO_MEMORY, /* the rank cannot map another's input, and has failed */
};

/* What lies in a block in place of the data. All but the first member are only in the first step. */
struct reference {
	uint64_t offset; /* of the piece, in the input */
	uint64_t bytes; /* of the input */
	struct {
		struct share share;
	} __attribute__((aligned(8))) offer[]; /* in a common block, by rank; else one */
};

/* A block that we have not filled. */
struct unfilled {
	char *block;
	const char *data;
	size_t bytes;
};

struct sharer {
	uint64_t *note;
	struct share offered; /* our input to it, if that has a link */
	struct open_share input; /* its input, if that has data */
	uint64_t bytes, offset; /* as in its reference for the latest step that is over */
};

struct sharing {
	struct coll *coll;
	uint64_t name;
	bool first; /* the step is the one with the offers */
	enum note ours;
	const char *input;
	void (*fill)(struct steps *steps, char *outbox, const char *data, size_t bytes);
	struct batch {
		uint32_t step;
		int count;
		struct unfilled *blocks;
	} batch[2]; /* for even and odd steps */
	struct sharer ranks[];
};

struct sharing *sharing_create(struct coll *coll, int ranks)
{
	size_t each = sizeof(struct sharer) + 2 * sizeof(struct unfilled);
	struct sharing *s = calloc(1, sizeof(*s) + (size_t)ranks * each);

	if (!s)
		return NULL;
	s->coll = coll;
	s->fill = coll->steps.fill;
	s->batch[0].blocks = (void *)&s->ranks[ranks];
	s->batch[1].blocks = s->batch[0].blocks + ranks;
	return s;
}

void sharing_place_note(struct sharing *s, int rank, uint64_t *note)
{
	s->ranks[rank].note = note;
}

static enum note read_note(const struct sharing *s, int rank)
{
	/* Pairs with tell(): the outboxes of a rank that has recalled are filled. */
	uint64_t note = load_acquire(s->ranks[rank].note) - s->name;

	return note <= NOTE_NO_MEMORY ? (enum note)note : NOTE_NONE;
}

static void write_note(struct sharing *s, enum note note)
{
	uint64_t *word = s->ranks[s->coll->steps.rank].note, old = s->name + s->ours;

	/* A rank that has lost its place still ends its call, and must spare its successor's note. */
	if (s->ours)
		compare_exchange(word, &old, note ? s->name + note : 0);
	else
		store_release(word, s->name + note);
	s->ours = note;
}

/* Give those who wait for us a new note. */
static void tell(struct sharing *s, enum note note)
{
	write_note(s, note);
	/*
	 * Pairs with operands_moved(): who has seen a later change of our input also sees the note.
	 * And with the fence before a sleep.
	 */
	full_fence();
	shm_wake_peers(s->coll->ep->loans->shm, s->coll->context);
}

/* Whether @rank gets a block from each other giver in @step. */
static bool reads(const struct step *step, int rank)
{
	return step->each || takes_in(step->taker, rank);
}

/* Takes the place of steps->fill(). */
static void refer(struct steps *steps, char *block, const char *data, size_t bytes)
{
	struct sharing *s = steps->sharing;
	uint32_t step = s->coll->step + 1;
	struct batch *batch = &s->batch[step % 2];
	struct reference *reference = (void *)block;

	if (batch->step != step)
		*batch = (struct batch){ step, 0, batch->blocks };
	batch->blocks[batch->count++] = (struct unfilled){ block, data, bytes };
	store_once(&reference->offset, (uint64_t)(data - s->input));
}

static void revoke_offers(struct sharing *s)
{
	for (int rank = 0; rank < s->coll->steps.ranks; rank++) {
		struct share *share = &s->ranks[rank].offered;

		if (share->link)
			share_revoke(s->coll->ep->loans, share);
		share->link = 0;
	}
}

static bool make_offers(struct sharing *s, struct holding *hold, struct span input)
{
	struct coll *coll = s->coll;
	struct steps *steps = &coll->steps;

	for (int rank = 0; rank < steps->ranks; rank++) {
		struct share *share = &s->ranks[rank].offered;
		struct reference *reference;

		if (rank == steps->rank || !reads(&steps->next, rank))
			continue;
		/* A share for a rank that has yet to join would not last. */
		if (!holder_of(coll, rank) || share_make(coll->ep->loans, hold, input.data,
							 member_of(coll, rank), false, share)) {
			revoke_offers(s);
			return false;
		}
		reference = (void *)steps->outbox(steps, steps->next.each ? rank : steps->rank);
		reference->bytes = input.bytes;
		reference->offer[steps->next.each ? 0 : rank].share = *share;
	}
	return true;
}

void share_input(struct steps *steps, struct span input)
{
	struct sharing *s = steps->sharing;
	struct coll *coll = s->coll;
	struct loans *loans = coll->ep->loans;
	struct holding *hold = NULL;

	if (!loans || !loans->pools)
		return;
	steps->shared = true;
	s->name = step_name(coll, coll->step + 1);
	s->first = true;
	s->ours = NOTE_NONE;
	if (input.bytes && coll->may_share && !steps->resumed)
		hold = hold_around(loans, input.data, input.bytes, 1);
	if (!hold || !make_offers(s, hold, input))
		return;
	s->input = input.data;
	s->batch[0].count = s->batch[1].count = 0;
	steps->fill = refer;
	write_note(s, NOTE_SHARED);
}

static void close_input(struct sharing *s, int rank)
{
	struct open_share *input = &s->ranks[rank].input;

	if (input->data)
		share_close(s->coll->ep->loans, input);
	input->data = NULL;
}

/* Find @rank's piece of the step. -ECANCELED if it has recalled it meanwhile, or has ended. */
static int follow_reference(struct sharing *s, int rank)
{
	struct sharer *sharer = &s->ranks[rank];
	struct steps *steps = &s->coll->steps;
	bool each = steps->next.each;
	const struct reference *reference =
		(const void *)s->coll->ops->arriving(s->coll, rank, each ? steps->rank : rank);
	struct open_share input;
	struct share share = { 0 };
	int ret;

	sharer->offset = load_once(&reference->offset);
	if (!sharer->input.data) {
		sharer->bytes = load_once(&reference->bytes);
		share = reference->offer[each ? 0 : steps->rank].share;
	}
	/* Pairs with the fence in sharing_recall(), which goes on to write over the reference. */
	acquire_fence();
	if (read_note(s, rank) != NOTE_SHARED)
		return -ECANCELED;
	if (sharer->input.data)
		return 0;
	ret = share_open(s->coll->ep->loans, s->coll->context->map[rank], &share, sharer->bytes,
			 &input);
	if (!ret)
		sharer->input = input;
	return ret;
}

/* Whether the step need not wait for @rank, whose note is @note. It may have failed. */
static bool settle(struct sharing *s, int rank, enum note note)
{
	struct coll *coll = s->coll;
	int ret = 0;

	if (note == NOTE_NO_MEMORY)
		return coll_fail(coll, FAULT_MEMORY, rank);
	if (note == NOTE_NONE || note == NOTE_RECALLED)
		close_input(s, rank);
	else if (note != NOTE_SHARED)
		ret = -ECANCELED;
	else if (s->first ? reads(&coll->steps.next, coll->steps.rank) :
			    !!s->ranks[rank].input.data)
		ret = follow_reference(s, rank);
	if (!ret)
		return true;
	if (ret == -EPROTO)
		return coll_fail(coll, FAULT_NONSENSE, rank);
	if (ret != -ECANCELED) {
		tell(s, NOTE_NO_MEMORY);
		return coll_fail(coll, FAULT_MEMORY, coll->steps.rank);
	}
	/* Any other member may have left because it has finished. */
	return coll->ended != NO_RANK && (note == NOTE_ABANDONED || member_fault(coll, rank)) &&
	       coll_fail(coll, member_fault(coll, coll->ended), coll->ended);
}

int sharing_conclude(struct coll *coll)
{
	struct sharing *s = coll->steps.sharing;
	bool any = s->ours;

	/*
	 * Pairs with sharing_recall(): either it sees that all have begun this step, or we see its
	 * note and do not reuse the outboxes of the step before until it has written them.
	 */
	if (!s->first)
		full_fence();
	for (int rank = 0; rank < coll->steps.ranks && !coll->failure.fault; rank++) {
		enum note note;

		if (rank == coll->steps.rank)
			continue;
		note = read_note(s, rank);
		any |= note;
		if (!settle(s, rank, note))
			return rank;
	}
	if (s->first && !any)
		coll->steps.shared = false;
	s->first = false;
	return NO_RANK;
}

/* A rank may have done its part and yet have taken its input with it, so any end will do. */
bool sharing_failed(struct coll *coll)
{
	const struct sharing *s = coll->steps.sharing;

	if (s->first)
		return false;
	for (int rank = 0; rank < coll->steps.ranks; rank++)
		if (read_note(s, rank) == NOTE_NO_MEMORY)
			return coll_fail(coll, FAULT_MEMORY, rank);
	return coll->ended != NO_RANK &&
	       coll_fail(coll, member_fault(coll, coll->ended), coll->ended);
}

const char *shared_operand(struct steps *steps, int from, int to, size_t bytes)
{
	const struct sharer *sharer = &steps->sharing->ranks[from];

	/* A piece that is not within the input is nonsense, and so is what the inbox has. */
	if (!sharer->input.data || sharer->offset > sharer->bytes ||
	    bytes > sharer->bytes - sharer->offset)
		return steps->inbox(steps, from, to);
	return sharer->input.data + sharer->offset;
}

bool shared_operands_moved(struct steps *steps, int first, int count)
{
	struct sharing *s = steps->sharing;
	bool moved = false;

	/* Pairs with tell(). */
	acquire_fence();
	for (int rank = first; rank < first + count; rank++) {
		if (s->ranks[rank].input.data && read_note(s, rank) == NOTE_RECALLED) {
			close_input(s, rank);
			moved = true;
		}
	}
	return moved;
}

void sharing_close(struct coll *coll)
{
	for (int rank = 0; rank < coll->steps.ranks; rank++)
		close_input(coll->steps.sharing, rank);
}

/* Fill our outboxes of @step. False if there are some, and they may not be written any more. */
static bool fill_late(struct sharing *s, uint32_t step)
{
	const struct batch *batch = &s->batch[step % 2];
	struct endpoint *ep = s->coll->ep;

	if (batch->step != step || !batch->count)
		return true;
	if (seats_lost(s->coll) || (ep->lost && ep->lost(ep)))
		return false;
	for (int i = 0; i < batch->count; i++)
		memcpy(batch->blocks[i].block, batch->blocks[i].data, batch->blocks[i].bytes);
	return true;
}

void sharing_recall(struct coll *coll)
{
	struct sharing *s = coll->steps.sharing;
	bool filled;

	if (s->ours != NOTE_SHARED)
		return;
	coll->steps.fill = s->fill;
	write_note(s, NOTE_RECALLING);
	/* Pairs with sharing_conclude() and follow_reference(). */
	full_fence();
	/* A rank that has yet to begin this step may be reading the one before. */
	filled = (coll->ops->all_began(coll) || fill_late(s, coll->step - 1)) &&
		 fill_late(s, coll->step);
	tell(s, filled ? NOTE_RECALLED : NOTE_ABANDONED);
	revoke_offers(s);
}

void sharing_end(struct coll *coll, bool complete)
{
	struct sharing *s = coll->steps.sharing;

	/* Otherwise a note stays, for those who have yet to see it. A regroup gives steps new names. */
	if (!complete)
		sharing_recall(coll);
	else if (s->ours == NOTE_SHARED || s->ours == NOTE_RECALLED)
		write_note(s, NOTE_NONE);
	revoke_offers(s);
	sharing_close(coll);
	coll->steps.fill = s->fill;
	coll->steps.shared = false;
}
