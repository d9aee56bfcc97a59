/* SPDX-License-Identifier: MIT */
/* Running one call's steps, without waiting. */
#ifndef COLL_DRIVE_H
#define COLL_DRIVE_H

#include "coll/sharing.h"

#define STEPS_IN_A_ROW 32

enum drive {
	DRIVE_ENDED, /* the call is complete, or has met a fault */
	DRIVE_WAITS, /* until coll_step_over() */
	DRIVE_PAUSED, /* it could go on, but others may want the lock */
};

/* Make @call the one that runs, which a fault from before ends at once. */
static inline void coll_begin(struct coll *coll, const struct collective *call)
{
	coll->call = call;
	coll->first_step = true;
	coll->may_share = true;
	coll->closing = false;
	coll->steps.bytes = call->bytes;
	coll->steps.number = 0;
	coll->steps.resumed = false;
	if (coll->context->team)
		coll->context->team->reading = true;
}

bool coll_step_over(struct coll *coll);
/* Tell observers and the spin what the call that runs is waiting for. */
void coll_describe(struct coll *coll, struct waiter *waiter);
/* Deal with a fault or a regroup. Whether that is all for now, as *@state says. */
bool coll_drive_unusual(struct coll *coll, enum drive *state);

static const struct step no_data = { .giver = EVERYBODY, .taker = EVERYBODY, .last = true };

static inline void take_result(struct coll *coll)
{
	coll->started = false;
	coll->over = false;
	coll->announced = false;
}

static ALWAYS_INLINE void start_step(struct coll *coll, bool may_spin)
{
	const struct collective *call = coll->call;
	bool empty = seats_lost(coll) || unlikely(coll->closing);

	if (unlikely(call->uneven && coll->first_step) && !empty)
		uneven_load(&coll->steps, call);
	else if (!call->algorithm->load || !coll->steps.bytes || empty)
		coll->steps.next = no_data;
	else if (coll->ops->load)
		coll->ops->load(coll);
	else
		call->algorithm->load(&coll->steps, call);
	coll->step++;
	coll->started = true;
	coll->over = coll->ops->start(coll, may_spin);
}

/* Whether that was the last step. */
static ALWAYS_INLINE bool store_step(struct coll *coll)
{
	struct steps *steps = &coll->steps;

	if (!coll->call->algorithm->load || unlikely(coll->closing))
		return true;
	steps->done = steps->next;
	if (unlikely(coll->call->uneven && coll->first_step)) {
		coll->sizes_agree = uneven_store(steps);
	} else if (steps->bytes) {
		if (coll->ops->store)
			coll->ops->store(coll);
		else
			coll->call->algorithm->store(steps, coll->call);
		steps->number++;
	}
	coll->first_step = false;
	if (unlikely(coll->call->uneven) && steps->done.last && !coll->sizes_agree)
		coll_fail(coll, FAULT_SIZES, 0);
	if (likely(!steps->shared) || !steps->done.last)
		return steps->done.last;
	sharing_close(coll);
	coll->closing = true;
	return false;
}

static inline enum drive end_call(struct coll *coll)
{
	if (unlikely(coll->steps.shared))
		sharing_end(coll, !coll->failure.fault);
	coll->call = NULL;
	if (coll->context->team)
		team_stop_reading(coll->ep->msg, coll->context->team);
	return DRIVE_ENDED;
}

/* Take the call that runs as far as it goes. */
static ALWAYS_INLINE enum drive coll_drive(struct coll *coll, bool may_spin)
{
	enum drive state;

	if (unlikely(coll->failure.fault || coll->regrouping ||
		     coll->call->algorithm == &regroup_algorithm) &&
	    coll_drive_unusual(coll, &state))
		return state;
	for (int steps = 0; steps < STEPS_IN_A_ROW; steps++) {
		if (!coll->started)
			start_step(coll, may_spin);
		if (!coll->over)
			return DRIVE_WAITS;
		take_result(coll);
		if (coll->failure.fault || store_step(coll))
			return end_call(coll);
	}
	return DRIVE_PAUSED;
}

#endif
