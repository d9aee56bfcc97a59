// SPDX-License-Identifier: MIT
/* The parts of driving a call that are off its short path. */
#include "coll/drive.h"

/* No successor can take the place of a team's member. */
static bool regroup_failed(struct coll *coll)
{
	return coll->context->team && coll->ended != NO_RANK &&
	       coll_fail(coll, member_fault(coll, coll->ended), coll->ended);
}

bool coll_step_over(struct coll *coll)
{
	if (!coll->over)
		coll->over = coll->failure.fault || coll->ops->test(coll) ||
			     (coll->regrouping && regroup_failed(coll));
	return coll->over;
}

/* Whether it is over. */
static bool regroup(struct coll *coll)
{
	if (!coll->regrouping || !coll->started) {
		if (coll->ops->regroup)
			coll->ops->regroup(coll);
		take_result(coll);
		if (regroup_failed(coll))
			return true;
		coll->failure = (struct failure){ 0 };
		coll->steps.next = no_data;
		coll->regrouping = true;
		coll->started = true;
	}
	if (!coll->over)
		return false;
	take_result(coll);
	if (!coll->failure.fault)
		members_end_regroup(coll);
	return true;
}

bool coll_drive_unusual(struct coll *coll, enum drive *state)
{
	bool regroups = coll->call->algorithm == &regroup_algorithm && !coll->steps.number;

	if (!regroups && coll->failure.fault && !coll->started) {
		*state = end_call(coll);
		return true;
	}
	if (!regroups && !coll->regrouping)
		return false;
	*state = DRIVE_WAITS;
	if (!regroup(coll))
		return true;
	if ((regroups && !coll->context->team) || coll->failure.fault) {
		*state = end_call(coll);
		return true;
	}
	/* Any end fails a team's regroup, so a plain step follows, after which one may leave. */
	coll->steps.number = regroups;
	return false;
}

void coll_describe(struct coll *coll, struct waiter *waiter)
{
	const struct context *context = coll->context;

	if (!coll->call)
		return;
	waiter->due = !coll->regrouping;
	activity_about(&waiter->subject,
		       coll->regrouping ? ACTIVITY_REGROUP : coll->call->algorithm->activity,
		       coll->needs == NO_RANK ? SHMBELL_ANY_RANK : context->map[coll->needs],
		       context->id);
}
