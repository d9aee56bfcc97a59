/* SPDX-License-Identifier: MIT */
/* A wait for bells that depends on one producer. Unlike shmbell_wait(), it takes no report of an end. */
#ifndef BACKEND_HOLD_H
#define BACKEND_HOLD_H

#include "backend/ends.h"

/* The group's lock guards it. */
struct hold {
	shmbell_peer from; /* one generation, which need not have begun; SHMBELL_ANY_RANK: none */
	uint32_t bells, rung;
	bool until_joined; /* it is over once the rank has had a holder */
	bool cancelled; /* whoever sets it calls match_event() */
};

/*
 * Run after each pass, with the bells that are rung and not yet taken. Gives -EINPROGRESS while the
 * wait goes on. What a producer rang before its end must be among them once @ends shows that end.
 */
static inline int hold_check(struct hold *hold, const struct ends *ends, uint32_t *pending)
{
	shmbell_peer from = hold->from;
	int ret;

	if (hold->cancelled)
		return -ECANCELED;
	if (hold->until_joined && ends->rank[peer_rank(from)].holder.word)
		return 0;
	hold->rung = *pending & hold->bells;
	*pending &= ~hold->bells;
	if (hold->rung)
		return 0;
	ret = from == SHMBELL_ANY_RANK ? 0 : ends_resolve(ends, &from);
	return is_end(ret) ? ret : -EINPROGRESS;
}

#endif
