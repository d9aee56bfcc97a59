/* SPDX-License-Identifier: MIT */
/*
 * Agreeing on who survives. The first member that has not ended leads, and the others talk only to it:
 *
 *   REPORT    to the leader: our address for the new team.
 *   PROPOSAL  from it: all that have reported. Each makes that team.
 *   MADE      to it.
 *   SURE      from it: all that live have made the team, so it is final and may be used.
 *   HEARD     to it.
 *   DONE      from it: all that live are sure, so nobody needs us any more.
 *
 * If the leader ends, the next begins again. It repeats the proposal that it has, if any: once a member
 * is sure, all that live have that one. A member that is sure cannot follow another leader, who may have
 * had its DONE and returned. It sends everybody a RELAY instead and returns, and so does whoever reads
 * one. Apart from the next paragraph, that is the only case in which all talk to all.
 *
 * A death may let only some finish a regroup, so members may differ on who the members are. A CALL
 * therefore comes before a sender's other votes, and one of a later term makes its reader begin again
 * there. First holders lead before successors, since they are members of every epoch. If none is left,
 * there may be several leaders, and each member calls all others.
 *
 * No vote is longer than EAGER_LEAST, and those of a term that is over are dropped as they arrive.
 */
#ifndef COLL_SHRINK_H
#define COLL_SHRINK_H

#include "coll/coll.h"
#include "msg/team.h"

#define AGREEMENT_VOID 1
#define AGREEMENT_PROPOSED 2

/* In the order of an agreement's steps. */
enum vote_kind {
	VOTE_CALL,
	VOTE_REPORT,
	VOTE_PROPOSAL,
	VOTE_MADE,
	VOTE_SURE,
	VOTE_HEARD,
	VOTE_DONE,
	VOTE_RELAY,
};

/* What a proposal says of one rank. All zero unless it survives. */
struct survivor {
	uint32_t serial; /* with @id, its address */
	uint16_t generation; /* the low bits */
	uint8_t id;
	uint8_t survives;
};

#define VOTE_SURVIVORS 120

/* Its ranks are the group's. Only as much of it travels as is in use. */
struct vote {
	struct term term;
	uint32_t kind;
	union {
		struct survivor report;
		struct survivor survivors[VOTE_SURVIVORS]; /* the next part of a proposal */
		uint64_t gone[MAX_GROUP_RANKS / 64]; /* in a SURE or RELAY; see struct agreement */
	};
};

struct agreement {
	const struct context *context;
	struct term term;
	struct team_address address; /* ours */
	uint32_t *generation; /* of the term's members */
	struct survivor *proposal; /* the latest, if @proposed */
	struct survivor *draft; /* the next, while it arrives or the reports do */
	struct rankset gone; /* survivors that left in place of making the team */
	bool proposed;
	bool unmade; /* the caller has yet to make the team of @proposal, and then clears this */
	bool called_all;
	bool finished;
	int late; /* votes that the present call has sent or read with no time left */

	/* Where it goes on. */
	int candidate; /* the leader's rank; more by the number of ranks if that is a successor */
	enum vote_kind step;
	int done; /* in that step, with the ranks below this */
	int part; /* and in a proposal, with the survivors below this */

	uint64_t tables[];
};

/* The size of the agreement of so many @ranks. */
size_t agreement_bytes(int ranks);
void agreement_begin(struct agreement *a, const struct context *context);

/*
 * Go on from where it gave up, until all are agreed. Sets the error text. a->address must be set first,
 * and anew after each AGREEMENT_VOID: a later regroup has come to light, and others may have given up a
 * team at the earlier address. AGREEMENT_PROPOSED: see a->unmade.
 */
int agreement_run(struct agreement *a, struct timeout *timeout);

/* The generation of the survivor @rank in a->proposal. */
uint32_t agreement_generation(const struct agreement *a, int rank);

#endif
