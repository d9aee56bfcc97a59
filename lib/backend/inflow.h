/* SPDX-License-Identifier: MIT */
/*
 * The messages of one rank whose parts may be arriving. There are at most two: one that was started
 * unasked, whose id is 0, and one offer that was granted. The group's lock guards them.
 */
#ifndef BACKEND_INFLOW_H
#define BACKEND_INFLOW_H

#include "backend/match.h"

/* Add a part to @rank's message @id. -EPROTO: that is not flowing, or is shorter. */
int inflow_append(struct match *match, int rank, uint64_t id, const void *data, size_t bytes);

/* @rank takes back message @id, which we may never have seen. */
void inflow_withdraw(struct match *match, int rank, uint32_t id);

/* Nothing more will come of @rank's flowing messages and offers. Their claims learn @reason. */
void inflow_abort(struct match *match, int rank, int reason);

/* Let @rank's next offer flow. Gives its id, or 0 if there is none or one is flowing already. */
static inline uint32_t inflow_grant(struct match *match, int rank)
{
	struct inflow *inflow = &match->inflows[rank];

	if (inflow->granted)
		return 0;
	inflow->granted = match_grant(match, rank);
	return inflow->granted ? inflow->granted->id : 0;
}

/* Whether a receive has a long message of @rank's, and so waits for what is further down. */
static inline bool inflow_awaited(const struct match *match, int rank)
{
	const struct shmbell_message *granted = match->inflows[rank].granted;

	return (granted && (granted->receiver || granted->unwanted)) ||
	       !list_empty(&match->offers[rank].wanted);
}

/* The room that granted messages take, which their receivers cannot free until they are whole. */
uint64_t inflow_half_way(const struct match *match, int ranks);

#endif
