// SPDX-License-Identifier: MIT
/* Which generations take part in the collectives, and how a regroup changes that. */
#include "coll/engine.h"
#include "msg/msg.h"

const struct algorithm regroup_algorithm = {
	.name = "regroup",
	.kind = 5,
	.activity = ACTIVITY_REGROUP,
};

REGISTER_ALGORITHM(regroup_algorithm)

/* The first epoch is that of every rank's first holder. */
void members_init(struct coll *coll)
{
	coll->epoch.roster = (uint32_t)coll->steps.ranks;
	coll->ended = NO_RANK;
	for (int rank = 0; rank < coll->steps.ranks; rank++) {
		coll->member[rank] = 1;
		coll->regrouping |= word_living(holder_of(coll, rank)) != 1;
	}
}

enum fault member_fault(const struct coll *coll, int rank)
{
	shmbell_peer member = member_of(coll, rank);
	int ret = holder_of(coll, rank) ? endpoint_resolve(coll->ep, &member) : 0;

	if (!ret)
		return FAULT_NONE;
	return ret == -ECONNRESET ? FAULT_DIED : ret == -EPIPE ? FAULT_LEFT : FAULT_NONSENSE;
}

/* A death explains more than a leave, which may be its result. */
void members_survey(struct coll *coll)
{
	coll->ended = NO_RANK;
	coll->replaced = false;
	for (int rank = 0; rank < coll->steps.ranks; rank++) {
		enum fault fault = member_fault(coll, rank);

		if (!fault)
			continue;
		coll->replaced |= word_generation(holder_of(coll, rank)) != coll->member[rank];
		if (coll->ended == NO_RANK || fault < member_fault(coll, coll->ended))
			coll->ended = rank;
	}
}

bool members_propose(struct coll *coll)
{
	struct epoch *epoch = &coll->epoch;
	uint32_t roster = 0;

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
	for (int rank = 0; rank < coll->steps.ranks; rank++)
		msg_forget_ends(coll->ep, member_of(coll, rank));
}
