/* SPDX-License-Identifier: MIT */
/*
 * Agreeing on who survives. In each round a member sends the others the set of those that it believes
 * to be alive, and reads theirs or their ends. It decides once it has heard exactly its own set from all
 * who are in that, or another's decision. Else it keeps those that all still have, and goes round again.
 *
 * It then sends its decision, and reads everybody's. So when any rank returns, all that live have the
 * same set and have made the team, and no vote is left over.
 *
 * A death may let only some finish a regroup. Votes therefore carry their epoch: those of an earlier
 * one are dropped, and one of a later makes its reader begin again there.
 */
#ifndef COLL_SHRINK_H
#define COLL_SHRINK_H

#include "coll/coll.h"
#include "msg/team.h"

#define AGREEMENT_VOID 1

/* Its ranks are the group's. */
struct vote {
	struct epoch epoch;
	struct team_address address;
	uint32_t decided;
	uint32_t full; /* in a decision: 1 more than a survivor that has no id to spare, or 0 */
	struct rankset alive;
	/* The low bits of the epoch's members'. Only as many travel as there are. */
	uint16_t generation[MAX_GROUP_RANKS];
};

struct agreement {
	const struct context *context;
	struct vote ours;
	uint32_t generation[MAX_GROUP_RANKS];
	struct team_address addresses[MAX_GROUP_RANKS];
	struct rankset gone; /* those that left in place of sending their decision */
	int late; /* votes that the present call has sent or read with no time left */

	/* The present round. */
	int sent, heard; /* the ranks below these are done */
	int early; /* 1 more than a rank that was heard before its turn, or 0 */
	bool unanimous;
	struct rankset next;
	struct rankset decided; /* those whose decision has been read */
};

void agreement_begin(struct agreement *a, const struct context *context);
/* Follows that, and each AGREEMENT_VOID. Others may have given up a team at the earlier address. */
void agreement_offer(struct agreement *a, struct team_address address);

/*
 * Each goes on from where it gave up, and sets the error text. After the first, a->ours is the
 * decision. AGREEMENT_VOID: a later regroup has come to light, and it has begun again.
 */
int agreement_decide(struct agreement *a, struct timeout *timeout);
int agreement_confirm(struct agreement *a, struct timeout *timeout);

#endif
