// SPDX-License-Identifier: MIT
/*
 * The rank that we wait for may only be waiting itself. So before a timeout we ask it for whom, then
 * ask that one, and blame the first that is absent or silent.
 *
 * We also ask when a member has ended. If anybody is absent from the step even after that, the
 * member cannot have finished it, and we need not wait until those whom it owes a note arrive.
 */
#include "backend/exchange/state.h"

void ask_begin(struct exchange *x)
{
	if (x->state != STEP_RUNNING)
		return;
	x->suspect = step_awaited(x);
	x->hops = 0;
	x->question_due = true;
}

void ask_deliver(struct exchange *x, shmbell_peer from, const struct note_header *header)
{
	int rank = peer_rank(from);

	if (header->type == NOTE_ASK) {
		struct question *question = &x->question[rank];
		bool keeps_fault = rankset_has(&x->askers, rank) && question->fault &&
				   same_step(&question->key, &header->key);

		if (!keeps_fault)
			*question = (struct question){ header->key, peer_generation(from),
						       header->rank, header->fault };
		rankset_add(&x->askers, rank);
		return;
	}
	if (x->state != STEP_RUNNING || !same_step(&header->key, &x->key))
		return;
	if (header->type == NOTE_ABSENT) {
		if (header->fault)
			step_fail(x, header->fault, header->rank);
	} else if (rank == x->suspect && header->rank != x->rank && x->hops < x->levels) {
		x->hops++;
		x->suspect = header->rank;
		x->question_due = true;
	}
}

/* False if it has to be tried again. One who is past the step says nothing: its note will come. */
static bool answer(struct exchange *x, int rank)
{
	const struct question *question = &x->question[rank];
	struct note_header header = { .key = question->key,
				      .rank = question->rank,
				      .type = NOTE_ABSENT,
				      .fault = question->fault };

	if (!same_era(&question->key, &x->key)) {
		if (era_after(&x->key, &question->key))
			return true;
	} else if (after(x->key.step, question->key.step)) {
		return true;
	} else if (x->key.step == question->key.step) {
		if (x->sent == x->levels)
			return true;
		if (x->state == STEP_RUNNING)
			header = (struct note_header){ .key = x->key,
						       .rank = (uint16_t)step_awaited(x),
						       .type = NOTE_WAITING };
	}
	return note_send(x, peer_make(rank, question->generation), &header, NULL, 0) != -EAGAIN;
}

static bool ask(struct exchange *x)
{
	struct note_header header = { .key = x->key, .rank = NO_RANK, .type = NOTE_ASK };

	if (x->state != STEP_RUNNING || x->suspect == NO_RANK)
		return true;
	if (x->ended != NO_RANK) {
		header.rank = (uint16_t)x->ended;
		header.fault = (uint8_t)member_fault(x, x->ended);
	}
	return note_send(x, member_of(x, x->suspect), &header, NULL, 0) != -EAGAIN;
}

int ask_progress(struct exchange *x)
{
	int work = 0;

	if (x->question_due && ask(x)) {
		x->question_due = false;
		work++;
	}
	for_each_rank(rank, &x->askers) {
		if (answer(x, rank)) {
			rankset_remove(&x->askers, rank);
			work++;
		}
	}
	return work;
}
