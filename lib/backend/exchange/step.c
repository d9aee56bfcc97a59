// SPDX-License-Identifier: MIT
/*
 * One step, level by level. A member's end does not fail it by itself: that rank may have done its
 * part, and what it sent may be on its way here through others. Those whom it owes a note can tell,
 * and each rank that fails tells its own targets.
 */
#include <string.h>

#include "backend/exchange/state.h"

enum fault member_fault(const struct exchange *x, int rank)
{
	shmbell_peer member = member_of(x, rank);
	int ret = holder_of(x, rank) ? ends_resolve(&x->group->match.ends, &member) : 0;

	return ret == -ECONNRESET ? FAULT_DIED : ret == -EPIPE ? FAULT_LEFT : FAULT_NONE;
}

/* Gives 0, -EAGAIN or -ENOMEM. A rank that has ended needs no note. */
int note_send(struct exchange *x, shmbell_peer to, const struct note_header *header,
	      const void *data, size_t bytes)
{
	uint32_t word = holder_of(x, peer_rank(to));
	int ret;

	if (unlikely(word != holder_word(peer_generation(to), SHMBELL_HOLDER_HELD)))
		return !word || generation_after(peer_generation(to), word_generation(word)) ?
			       -EAGAIN :
			       0;
	ret = x->ops->send(x->group, to, header, data, bytes);
	return ret == -EAGAIN || ret == -ENOMEM ? ret : 0;
}

static void step_end(struct exchange *x, enum step_state state)
{
	x->state = state;
	x->announced = false;
	x->question_due = false;
	x->group->match.events++;
}

/* A regroup never fails: the others could not tell which round comes next. */
void step_fail(struct exchange *x, enum fault fault, int culprit)
{
	if (x->fault || x->regrouping)
		return;
	x->fault = fault;
	x->culprit = culprit;
	x->quit = (struct note_header){
		.key = x->key, .rank = (uint16_t)culprit, .type = NOTE_QUIT, .fault = (uint8_t)fault
	};
	x->quit_sent = x->sent;
	/* Everybody learns of a disagreement in the step itself. */
	x->quits = fault == FAULT_DISAGREED ? 0 : (1U << x->levels) - 1;
	step_end(x, STEP_FAILED);
}

static int send_quits(struct exchange *x)
{
	int work = 0;

	for (int level = 0; level < x->levels; level++) {
		struct note_header header = x->quit;

		header.key.step += level < x->quit_sent;
		if (!(x->quits & 1U << level) ||
		    note_send(x, member_of(x, rank_at(x, 1 << level)), &header, NULL, 0))
			continue;
		x->quits &= ~(1U << level);
		work++;
	}
	return work;
}

static void start(struct exchange *x, const struct collective *call)
{
	x->call = (struct signature){ call->bytes, call->detail, call->kind };
	x->state = STEP_RUNNING;
	x->sent = 0;
	x->taken = 0;
	x->odd_rank = NO_RANK;
	x->suspect = NO_RANK;
}

/* Find a member that has ended. A death explains more than a leave, which may be its result. */
static void survey(struct exchange *x)
{
	int before = x->ended;

	x->noticed = false;
	x->ended = NO_RANK;
	x->replaced = false;
	for (int rank = 0; rank < x->ranks; rank++) {
		enum fault fault = member_fault(x, rank);

		if (!fault)
			continue;
		x->replaced |= word_generation(holder_of(x, rank)) != x->member[rank];
		if (x->ended == NO_RANK || fault < member_fault(x, x->ended))
			x->ended = rank;
	}
	if (before == NO_RANK && x->ended != NO_RANK)
		x->suspect = NO_RANK;
}

void step_begin(struct exchange *x, const struct collective *call)
{
	x->key.step++;
	start(x, call);
	if (unlikely(x->noticed))
		survey(x);
	/* With more than one level, a rank's part includes passing on what we have yet to send. */
	if (unlikely(x->ended != NO_RANK) && (x->replaced || x->levels > 1))
		step_fail(x, member_fault(x, x->ended), x->ended);
}

/* Begin an era with the present holders, if all ranks are held and we have not done so. */
static int propose(struct exchange *x)
{
	static const struct collective call = { .kind = COLLECTIVE_REGROUP };
	uint32_t roster = 0;

	x->noticed = false;
	for (int rank = 0; rank < x->ranks; rank++) {
		if (!word_held(holder_of(x, rank)))
			return 0;
		roster += word_generation(holder_of(x, rank));
	}
	if (x->state == STEP_RUNNING && roster == x->key.roster)
		return 0;
	x->key = (struct step_key){ roster, roster == x->key.roster ? x->key.round + 1 : 1, 0 };
	for (int rank = 0; rank < x->ranks; rank++)
		x->member[rank] = word_generation(holder_of(x, rank));
	for (int level = 0; level < x->levels; level++) {
		x->inbox[level].note[0].header = x->inbox[level].early;
		x->inbox[level].note[0].bytes = 0;
	}
	x->ended = NO_RANK;
	x->replaced = false;
	start(x, &call);
	return 1;
}

/* Give up any step, and begin an era as soon as all ranks are held. */
void step_regroup(struct exchange *x)
{
	survey(x);
	if (x->state == STEP_RUNNING && x->ended != NO_RANK)
		step_fail(x, member_fault(x, x->ended), x->ended);
	x->fault = FAULT_NONE;
	x->regrouping = true;
	x->state = STEP_IDLE;
	x->noticed = true;
}

static bool send_level(struct exchange *x)
{
	struct note_header header = {
		.call = x->call, .key = x->key, .rank = (uint16_t)x->odd_rank, .type = NOTE_STEP
	};
	const void *data = NULL;
	size_t bytes = 0;
	int ret;

	if (likely(x->odd_rank == NO_RANK))
		bytes = blocks_pack(x, x->sent, &data);
	else
		header.odd = x->odd;
	ret = note_send(x, member_of(x, rank_at(x, 1 << x->sent)), &header, data, bytes);
	if (unlikely(ret == -ENOMEM))
		step_fail(x, FAULT_MEMORY, x->rank);
	x->sent += !ret;
	return !ret;
}

/* The present step's note from the source of @level, if it has come. */
static const struct note *note_at(const struct exchange *x, int level)
{
	const struct note *note = &x->inbox[level].note[x->key.step % 2];

	return note->header.type && same_step(&note->header.key, &x->key) ? note : NULL;
}

static bool take_level(struct exchange *x)
{
	const struct note *note = note_at(x, x->taken);
	int source = rank_at(x, -(1 << x->taken));

	if (!note)
		return false;
	if (unlikely(x->regrouping || x->odd_rank != NO_RANK)) {
		/* There is nothing to agree on, or one witness already. */
	} else if (unlikely(memcmp(&note->header.call, &x->call, sizeof(x->call)) != 0)) {
		x->odd_rank = source;
		x->odd = note->header.call;
	} else if (unlikely(note->header.rank != NO_RANK)) {
		x->odd_rank = note->header.rank;
		x->odd = note->header.odd;
	} else if (!blocks_unpack(x, x->taken, note->room.data, note->bytes)) {
		step_fail(x, FAULT_NONSENSE, source);
		return false;
	}
	x->taken++;
	return true;
}

static int advance(struct exchange *x)
{
	int work = 0;

	while (x->taken < x->levels) {
		if (!(x->sent == x->taken ? send_level(x) : take_level(x)))
			return work;
		x->suspect = NO_RANK;
		work++;
	}
	if (unlikely(x->odd_rank != NO_RANK))
		step_fail(x, FAULT_DISAGREED, x->odd_rank);
	else
		step_end(x, STEP_DONE);
	return work;
}

/* Fail if a note that the step needs will never come. */
static void check_sources(struct exchange *x)
{
	const struct ends *ends = &x->group->match.ends;

	for (int level = x->taken; level < x->levels; level++) {
		const struct note_header *quit = &x->inbox[level].quit;
		int source = rank_at(x, -(1 << level));

		if (note_at(x, level))
			continue;
		if (unlikely(quit->type) && same_era(&quit->key, &x->key) &&
		    !after(quit->key.step, x->key.step))
			step_fail(x, quit->fault, quit->rank);
		else if (unlikely(x->ended != NO_RANK) && member_fault(x, source) &&
			 generation_after(ends->rank[source].open, x->member[source]))
			step_fail(x, member_fault(x, x->ended), x->ended);
	}
	if (unlikely(x->replaced))
		step_fail(x, member_fault(x, x->ended), x->ended);
}

/* The rank that a running step needs next. */
int step_awaited(const struct exchange *x)
{
	return rank_at(x, x->sent == x->taken ? 1 << x->sent : -(1 << x->taken));
}

int exchange_progress(struct exchange *x)
{
	/* First, because a rank that has finished may have ended already. */
	int work = x->state == STEP_RUNNING ? advance(x) : 0;

	if (unlikely(x->regrouping)) {
		if (x->noticed && !exchange_ready(x) && propose(x))
			work += 1 + advance(x);
	} else if (x->state == STEP_RUNNING) {
		if (unlikely(x->noticed))
			survey(x);
		check_sources(x);
		if (unlikely(x->ended != NO_RANK) && x->suspect == NO_RANK)
			ask_begin(x);
	}
	if (unlikely(x->quits))
		work += send_quits(x);
	if (unlikely(x->question_due || !rankset_empty(&x->askers)))
		work += ask_progress(x);
	return work;
}

void exchange_notice(struct exchange *x)
{
	x->noticed = true;
}

bool exchange_ready(const struct exchange *x)
{
	return x->state == STEP_DONE || x->state == STEP_FAILED;
}

bool exchange_news(struct exchange *x)
{
	if (!x->entered.kind || x->calling || x->announced || !exchange_ready(x))
		return false;
	x->announced = true;
	return true;
}
