/* SPDX-License-Identifier: MIT */
/*
 * The messages of one rank whose fragments may be arriving. There are at most two: one that started
 * unasked, whose id is 0, and one that has had its CTS.
 */
#ifndef MSG_REASSEMBLY_H
#define MSG_REASSEMBLY_H

#include "msg/match.h"

/* Add a fragment to @rank's message @id. -EPROTO: that is not flowing, or is shorter. */
int reassembly_append(struct match *match, int rank, uint32_t id, const void *data, size_t bytes);
/* @rank takes back message @id, which we may never have seen. */
void reassembly_cancel(struct match *match, int rank, uint32_t id);
/* Nothing more will come of @rank's flowing and announced messages. Their claims learn @reason. */
void reassembly_abort(struct match *match, int rank, int reason);

/* The message of @rank's that is to get a CTS now. NULL if there is none, or one flows already. */
static inline struct shmbell_message *reassembly_clear(struct match *match, int rank)
{
	struct reassembly *reassembly = &match->reassembly[rank];

	if (reassembly->cleared)
		return NULL;
	reassembly->cleared = match_clear(match, rank);
	rankset_assign(&match->cleared, rank, reassembly->cleared);
	return reassembly->cleared;
}

/* Whether a receive has a long message of @rank's, and so waits for what is further down. */
static inline bool reassembly_awaited(const struct match *match, int rank)
{
	const struct shmbell_message *cleared = match->reassembly[rank].cleared;

	return (cleared && (cleared->receiver || cleared->unwanted)) ||
	       !list_empty(&match->announced[rank].wanted);
}

static inline bool reassembly_stalled(const struct match *match, int rank)
{
	const struct reassembly *reassembly = &match->reassembly[rank];

	return (reassembly->started && reassembly->started->stalled) ||
	       (reassembly->cleared && reassembly->cleared->stalled);
}

/* The room that cleared messages take, which their receivers cannot free until they are whole. */
uint64_t reassembly_half_way(struct match *match);

#endif
