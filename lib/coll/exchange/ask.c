// SPDX-License-Identifier: MIT
/*
 * Finding whom to blame. The rank that we wait for may only be waiting itself. So before a timeout we
 * ask it for whom, then ask that one, and blame the first that is absent or silent.
 *
 * We also ask when a member has ended. If anybody is absent from the step even after that, the
 * member cannot have finished it, and we need not wait until those whom it owes a packet arrive.
 */
#include "coll/exchange/exchange.h"

void ask_begin(struct exchange *x)
{
	if (!x->running)
		return;
	x->suspect = exchange_needs(x);
	x->hops = 0;
	x->question_due = true;
	x->asked_of_end = x->coll.ended != NO_RANK;
}

/* @from is the generation of @rank that sent it, as the endpoint knows it. */
void ask_deliver(struct exchange *x, int rank, shmbell_peer from, const struct header *header)
{
	if (header->type == HEADER_ASK) {
		struct question *question = &x->source[rank].question;
		bool keeps_fault = rankset_has(&x->askers, rank) && question->fault &&
				   !memcmp(&question->key, &header->key, sizeof(header->key));

		if (!keeps_fault)
			*question =
				(struct question){ header->key, header->rank, header->fault, from };
		rankset_add(&x->askers, rank);
		return;
	}
	if (!x->running || !is_present(x, &header->key))
		return;
	if (header->type == HEADER_ABSENT) {
		if (header->fault)
			exchange_fail(x, header->fault, header->rank);
	} else if (rank == x->suspect && header->rank != x->coll.steps.rank && x->hops < x->ranks) {
		x->hops++;
		x->suspect = header->rank;
		x->question_due = true;
	}
}

static bool has_finished(const struct exchange *x, const struct step_key *key)
{
	if (same_epoch(&key->epoch, &x->finished.epoch))
		return !after(key->step, x->finished.step);
	return epoch_after(&x->finished.epoch, &key->epoch);
}

/* False if it has to be tried again. One who has finished the step says nothing: its packet will come. */
static bool answer(struct exchange *x, const struct question *question)
{
	struct header header = { .key = question->key,
				 .rank = question->rank,
				 .type = HEADER_ABSENT,
				 .fault = question->fault };

	if (has_finished(x, &question->key))
		return true;
	if (x->running && is_present(x, &question->key)) {
		header = (struct header){ .key = question->key,
					  .rank = (uint16_t)exchange_needs(x),
					  .type = HEADER_WAITING };
		/* A stream that waits for our caller, or for nobody, leaves the blame with us. */
		if (header.rank == NO_RANK || (x->streaming && !caller_present(&x->coll)))
			return true;
	}
	return exchange_send(x, question->from, &header, NULL) != -EAGAIN;
}

static bool ask(struct exchange *x)
{
	struct header header = { .key = present_key(x),
				 .rank = (uint16_t)x->coll.ended,
				 .type = HEADER_ASK };

	if (!x->running || x->suspect == NO_RANK)
		return true;
	if (x->coll.ended != NO_RANK)
		header.fault = (uint8_t)member_fault(&x->coll, x->coll.ended);
	return exchange_send(x, member_of(&x->coll, x->suspect), &header, NULL) != -EAGAIN;
}

void ask_advance(struct exchange *x)
{
	if (x->question_due && ask(x)) {
		x->question_due = false;
		x->coll.ep->work++;
	}
	for_each_rank(rank, &x->askers) {
		if (answer(x, &x->source[rank].question)) {
			rankset_remove(&x->askers, rank);
			x->coll.ep->work++;
		}
	}
}
