// SPDX-License-Identifier: MIT
/* Waiting for whatever comes first, and the calls for event loops and signal handlers. */
#include "group/loan.h"

#define KNOWN_READY (SHMBELL_READY_MESSAGE | SHMBELL_READY_FRAME | SHMBELL_READY_BELL)

struct poller {
	struct waiter waiter;
	struct shmbell_request probe; /* never posted */
	struct shmbell_group *group;
	uint32_t wanted, bells;
};

static bool has_death(struct match *match, const struct shmbell_request *probe)
{
	if (probe->context)
		return match_team_death(match, probe) >= 0;
	return !list_empty(&match->ends.deaths) || !rankset_empty(&match->newly_broken);
}

static int check_ready(struct endpoint *ep, struct waiter *waiter)
{
	const struct poller *poller = container_of(waiter, struct poller, waiter);
	struct match *match = &ep->msg->match;
	uint32_t ready = 0;

	if (match_find(match, &poller->probe) || has_death(match, &poller->probe))
		ready |= SHMBELL_READY_MESSAGE;
	if ((poller->wanted & SHMBELL_READY_FRAME) &&
	    take_ready(ep->loans, group_ship(poller->group)))
		ready |= SHMBELL_READY_FRAME;
	if ((ep->bells & poller->bells) || group_has_death(poller->group, REPORT_WAIT))
		ready |= SHMBELL_READY_BELL;
	return (int)(ready & poller->wanted) ?: -EINPROGRESS;
}

static int await_ready(struct shmbell_group *group, uint32_t wanted, uint32_t bells,
		       int64_t timeout_ns)
{
	struct poller poller = {
		.waiter.check = check_ready, .group = group, .wanted = wanted, .bells = bells
	};
	struct activity_subject *subject = &poller.waiter.subject;
	int ret;

	request_init_recv(&poller.probe, REQUEST_PROBE, &group->context, SHMBELL_ANY_RANK,
			  SHMBELL_ANY_TAG, 0, NULL, 0);
	if (wanted & SHMBELL_READY_FRAME)
		poller.waiter.watch = take_watch;
	/* Observers see the first of what it waits for. */
	if (wanted & SHMBELL_READY_MESSAGE)
		activity_about(subject, ACTIVITY_PROBE, SHMBELL_ANY_RANK, SHMBELL_ANY_TAG);
	else
		activity_about(subject,
			       wanted & SHMBELL_READY_FRAME ? ACTIVITY_TAKE : ACTIVITY_BELLS,
			       SHMBELL_ANY_RANK, bells);
	ret = endpoint_wait(group->ep, &poller.waiter, timeout_ns);
	return ret < 0 ? endpoint_wait_failed(group->ep, "poll", ret, timeout_ns, "any rank") : ret;
}

int shmbell_poll(struct shmbell_group *group, uint32_t wanted, uint32_t bells, int64_t timeout_ns)
{
	int ret = check_call(group, "poll",
			     (wanted & SHMBELL_READY_MESSAGE ? SHMBELL_FEATURE_MESSAGES : 0) |
				     (wanted & SHMBELL_READY_FRAME ? SHMBELL_FEATURE_LOANS : 0) |
				     (wanted & SHMBELL_READY_BELL ? SHMBELL_FEATURE_BELLS : 0),
			     timeout_ns);

	if (ret)
		return ret;
	if (wanted & ~KNOWN_READY)
		return fail(EOPNOTSUPP, "poll on %s: the bits %#x are unknown", group->ep->address,
			    wanted & ~KNOWN_READY);
	if (!wanted)
		return refuse(group, "poll", "nothing is wanted");
	if (bells && !(wanted & SHMBELL_READY_BELL))
		return refuse(group, "poll", "there are bells, but no SHMBELL_READY_BELL");
	if (!bells && (wanted & SHMBELL_READY_BELL))
		return refuse(group, "poll", "the mask of bells is 0");
	if ((wanted & SHMBELL_READY_FRAME) && !group->ep->loans)
		return refuse(group, "poll", "loan_bytes is 0");
	return locked(group, await_ready(group, wanted, bells, timeout_ns));
}

int shmbell_fd(struct shmbell_group *group)
{
	int ret = check_call(group, "fd", SHMBELL_FEATURE_POLL, 0);

	return ret ?: group->ep->transport->ops->fd(group->ep->transport);
}

int shmbell_arm(struct shmbell_group *group)
{
	int ret = check_call(group, "arm", SHMBELL_FEATURE_POLL, 0);

	return ret ?: locked(group, progress_arm(group->ep));
}

int shmbell_progress(struct shmbell_group *group)
{
	return check_call(group, "progress", 0, 0) ?: locked(group, progress_call(group->ep));
}

void shmbell_interrupt(struct shmbell_group *group)
{
	int error = errno;

	if (!call_allowed(group, 0, 0))
		return;
	/* A waiter reads these after the count that the wake changes, so it sees them or that. */
	store_ordered(&group->ep->interrupted, true);
	fetch_add(&group->ep->interrupts, 1);
	group->ep->transport->ops->wake(group->ep->transport, true);
	errno = error;
}

int shmbell_clear_interrupt(struct shmbell_group *group)
{
	int ret = check_call(group, "clearing an interrupt", 0, 0);

	return ret ?: fetch_set(&group->ep->interrupted, false);
}
