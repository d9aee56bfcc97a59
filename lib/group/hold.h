/* SPDX-License-Identifier: MIT */
/* A wait for bells that depends on one producer. Unlike shmbell_wait(), it takes no report of an end. */
#ifndef GROUP_HOLD_H
#define GROUP_HOLD_H

#include "transport/endpoint.h"

/* The endpoint's lock guards it. */
struct hold {
	shmbell_peer from; /* one generation, which need not have begun; SHMBELL_ANY_RANK: none */
	uint32_t bells, rung;
	bool until_joined; /* it is over once the rank has had a holder */
	bool cancelled; /* whoever sets it calls endpoint_event() */
};

/* Gives 0, the producer's end, or why the wait ended. Sets no error text. */
int hold_wait(struct endpoint *ep, struct hold *hold, int64_t timeout_ns);

#endif
