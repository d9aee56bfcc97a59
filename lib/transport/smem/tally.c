// SPDX-License-Identifier: MIT
/* Rank 0 counts the votes. */
#include "transport/smem/smem.h"

/* Most rounds are over sooner, and then nobody is told who was late. */
#define TELL_AFTER (5 * MILLISECOND)

static int first_missing(const struct smem *s)
{
	for (int rank = 0; rank < s->ranks; rank++)
		if (!rankset_has(&s->voted, rank))
			return rank;
	return -1;
}

void smem_tell_awaited(struct smem *s)
{
	int missing = first_missing(s);
	const struct smem_message waiting = { .type = SMEM_WAITING, .rank = (uint32_t)missing };

	s->tell_at = NEVER;
	for_each_rank(rank, &s->voted) {
		if (s->told[rank] != missing)
			smem_answer(s, rank, &waiting);
		s->told[rank] = missing;
	}
}

static void give_verdicts(struct smem *s)
{
	const struct smem_message *first = &s->votes[0], *odd = first;

	for (int rank = 1; rank < s->ranks && odd == first; rank++)
		if (!smem_calls_agree(&first->call, &s->votes[rank].call))
			odd = &s->votes[rank];
	for (int rank = 0; rank < s->ranks; rank++) {
		struct smem_message verdict =
			smem_calls_agree(&first->call, &s->votes[rank].call) ? *odd : *first;

		verdict.type = SMEM_VERDICT;
		smem_answer(s, rank, &verdict);
	}
	s->voted = (struct rankset){ 0 };
	s->tell_at = NEVER;
}

bool smem_tally(struct smem *s, const struct smem_message *vote)
{
	if (rankset_has(&s->voted, (int)vote->rank))
		return false;
	rankset_add(&s->voted, (int)vote->rank);
	s->votes[vote->rank] = *vote;
	s->told[vote->rank] = -1;
	if (first_missing(s) < 0) {
		give_verdicts(s);
	} else if (s->tell_at == NEVER) {
		s->tell_at = clock_now() + TELL_AFTER;
		service_schedule(&s->service, s->tell_at);
	}
	return true;
}
