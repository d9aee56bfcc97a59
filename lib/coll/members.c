// SPDX-License-Identifier: MIT
/* Which generations take part in the collectives, and how a regroup changes that. */
#include "coll/engine.h"

DEFINE_ALGORITHM(regroup, 5, ACTIVITY_REGROUP, NULL, NULL, PATTERN_NONE)

enum fault member_fault(const struct coll *coll, int rank)
{
	shmbell_peer member = member_of(coll, rank);
	int ret = holder_of(coll, rank) ? team_resolve(coll->ep, coll->context->team, &member) : 0;

	if (!ret)
		return FAULT_NONE;
	return ret == -ECONNRESET ? FAULT_DIED : ret == -EPIPE ? FAULT_LEFT : FAULT_NONSENSE;
}

/* A death explains more than a leave, which may be its result. */
void members_review(struct coll *coll, int rank)
{
	enum fault fault = member_fault(coll, rank), known;

	if (!fault)
		return;
	coll->replaced |= word_generation(holder_of(coll, rank)) != coll->member[rank];
	known = coll->ended == NO_RANK ? FAULT_NONE : member_fault(coll, coll->ended);
	if (!known || fault < known || (fault == known && rank < coll->ended))
		coll->ended = rank;
}

static void members_survey(struct coll *coll)
{
	coll->ended = NO_RANK;
	coll->replaced = false;
	for (int rank = 0; rank < coll->steps.ranks; rank++)
		members_review(coll, rank);
}

void members_init(struct coll *coll)
{
	struct context *context = coll->context;

	coll->epoch = context->epoch;
	memcpy(coll->member, context->generation, (size_t)context->ranks * sizeof(*coll->member));
	coll->ended = NO_RANK;
	if (context->team)
		members_survey(coll);
	for (int rank = 0; !context->team && rank < context->ranks; rank++)
		coll->regrouping |= word_living(holder_of(coll, rank)) != 1;
}

bool members_propose(struct coll *coll)
{
	struct epoch *epoch = &coll->epoch;
	uint32_t roster = 0;

	if (coll->context->team && coll->ended != NO_RANK)
		return false;
	for (int rank = 0; rank < coll->steps.ranks; rank++) {
		if (!word_held(holder_of(coll, rank)))
			return false;
		roster += word_generation(holder_of(coll, rank));
	}
	if (coll->proposed && roster == epoch->roster)
		return false;
	*epoch = (struct epoch){ roster, roster == epoch->roster ? epoch->round + 1 : 1 };
	for (int rank = 0; rank < coll->steps.ranks; rank++)
		coll->member[rank] = word_generation(holder_of(coll, rank));
	members_survey(coll);
	coll->step = 0;
	coll->proposed = true;
	return true;
}

void members_end_regroup(struct coll *coll)
{
	coll->regrouping = false;
	coll->proposed = false;
	coll->context->epoch = coll->epoch;
	if (coll->context->team)
		return;
	memcpy(coll->context->generation, coll->member,
	       (size_t)coll->context->ranks * sizeof(*coll->member));
	for (int rank = 0; rank < coll->steps.ranks; rank++)
		msg_forget_ends(coll->ep, member_of(coll, rank));
}
