// SPDX-License-Identifier: MIT
/* Ringing, waiting for bells, and binding them to eventfds. */
#include <shmbell/eventfd.h>

#include "base/eventfd.h"
#include "group/check.h"
#include "group/hold.h"

#define BINDING "binding an eventfd"

struct bell_waiter {
	struct waiter waiter;
	struct hold *hold;
	struct shmbell_group *group; /* whose deaths end the wait, or NULL */
};

static int check_bells(const struct shmbell_group *group, const char *call, uint32_t bells)
{
	return bells ? 0 : refuse(group, call, "the mask of bells is 0");
}

/* Turn *@to into one generation of the endpoint's, unless it is SHMBELL_ALL_RANKS. */
static int find_target(struct shmbell_group *group, const char *call, shmbell_peer *to)
{
	struct endpoint *ep = group->ep;
	int ret;

	endpoint_refresh_region(ep);
	*to = group_to_endpoint(group, *to);
	ret = *to == SHMBELL_ALL_RANKS ? 0 : group_resolve(group, to);
	return ret ? msg_peer_failed(ep, call, ret, *to) : 0;
}

static void ring_one(struct shmbell_group *group, shmbell_peer to, uint32_t bells)
{
	struct transport *t = group->ep->peers[peer_rank(to)].transport;

	rankset_add(&engine_of(group->ep)->rung, peer_rank(to));
	group->ep->progress->rang = true;
	t->ops->ring(t, to, bells);
}

static int ring(struct shmbell_group *group, shmbell_peer to, uint32_t bells)
{
	int ret = find_target(group, "ring", &to);

	if (ret)
		return ret;
	if (to != SHMBELL_ALL_RANKS) {
		ring_one(group, to, bells);
		return 0;
	}
	for (int rank = 0; rank < group->context.ranks; rank++) {
		to = group_to_endpoint(group, rank);
		if (rank != group->context.rank && !group_resolve(group, &to))
			ring_one(group, to, bells);
	}
	return 0;
}

int shmbell_ring(struct shmbell_group *group, shmbell_peer to, uint32_t bells)
{
	int ret = check_call(group, "ring", SHMBELL_FEATURE_BELLS, 0);

	ret = ret ?: check_peer(group, "ring", to, SHMBELL_ALL_RANKS);
	ret = ret ?: check_bells(group, "ring", bells);
	return ret ?: locked(group, ring(group, to, bells));
}

static bool take_bells(struct endpoint *ep, struct hold *hold)
{
	hold->rung = ep->bells & hold->bells;
	ep->bells &= ~hold->bells;
	return hold->rung;
}

/* The pass that shows an end has also collected what that rank rang before it. */
static int check_hold(struct endpoint *ep, struct waiter *waiter)
{
	struct hold *hold = container_of(waiter, struct bell_waiter, waiter)->hold;
	shmbell_peer from = hold->from;
	int ret;

	if (hold->cancelled)
		return -ECANCELED;
	if ((hold->until_joined && endpoint_holder(ep, peer_rank(from))) || take_bells(ep, hold))
		return 0;
	ret = from == SHMBELL_ANY_RANK ? 0 : endpoint_resolve(ep, &from);
	return is_end(ret) ? ret : -EINPROGRESS;
}

static int check_wait(struct endpoint *ep, struct waiter *waiter)
{
	const struct bell_waiter *wait = container_of(waiter, struct bell_waiter, waiter);

	if (take_bells(ep, wait->hold))
		return 0;
	return group_has_death(wait->group, REPORT_WAIT) ? -ECONNRESET : -EINPROGRESS;
}

static int await(struct endpoint *ep, struct shmbell_group *group, struct hold *hold,
		 int64_t timeout_ns)
{
	struct bell_waiter wait = { { .check = group ? check_wait : check_hold }, hold, group };

	activity_about(&wait.waiter.subject, ACTIVITY_BELLS, peer_rank(hold->from), hold->bells);
	return endpoint_wait(ep, &wait.waiter, timeout_ns);
}

int hold_wait(struct endpoint *ep, struct hold *hold, int64_t timeout_ns)
{
	return await(ep, NULL, hold, timeout_ns);
}

static int wait_for_bells(struct shmbell_group *group, struct hold *hold, int64_t timeout_ns)
{
	int ret = await(group->ep, group, hold, timeout_ns);

	if (ret == -ECONNRESET)
		return msg_peer_failed(group->ep, "wait", ret,
				       group_take_death(group, REPORT_WAIT));
	return ret ? endpoint_wait_failed(group->ep, "wait", ret, timeout_ns, "a bell") : 0;
}

int shmbell_wait(struct shmbell_group *group, uint32_t bells, uint32_t *rung, int64_t timeout_ns)
{
	int ret = check_call(group, "wait", SHMBELL_FEATURE_BELLS, timeout_ns);
	struct hold hold = { .from = SHMBELL_ANY_RANK, .bells = bells };

	ret = ret ?: locked(group, wait_for_bells(group, &hold, timeout_ns));
	if (rung)
		*rung = hold.rung;
	return ret;
}

static int bind_out(struct endpoint *ep, int fd, uint32_t bells)
{
	struct transport *first = ep->transport, *second = first->next;
	int ret = first->ops->eventfd_out(first, fd, bells);

	if (!ret && second) {
		ret = second->ops->eventfd_out(second, fd, bells);
		if (ret)
			first->ops->eventfd_out(first, -1, bells);
	}
	return ret ? binding_refused(ep->address, fd, ret) : 0;
}

int shmbell_eventfd_out(struct shmbell_group *group, int fd, uint32_t bells)
{
	int ret = check_call(group, BINDING, SHMBELL_FEATURE_EVENTFD, 0);

	ret = ret ?: check_bells(group, BINDING, bells);
	return ret ?: locked(group, bind_out(group->ep, fd, bells));
}

/* A plain rank stays one, so that the eventfd rings whoever holds it then. */
static int bind_in(struct shmbell_group *group, int fd, shmbell_peer to, uint32_t bells)
{
	struct transport *t = group->ep->transport;
	shmbell_peer present = to;
	int ret = bells ? find_target(group, BINDING, &present) : 0;

	if (ret)
		return ret;
	to = bells ? group_to_endpoint(group, to) : SHMBELL_ALL_RANKS;
	ret = t->ops->eventfd_in(t, fd, to, bells);
	if (ret)
		return binding_refused(group->ep->address, fd, ret);
	for (int rank = 0; bells && rank < group->ep->ranks; rank++)
		if (to == SHMBELL_ALL_RANKS || rank == peer_rank(to))
			rankset_add(&engine_of(group->ep)->rung, rank);
	return 0;
}

int shmbell_eventfd_in(struct shmbell_group *group, int fd, shmbell_peer to, uint32_t bells)
{
	int ret = check_call(group, BINDING, SHMBELL_FEATURE_EVENTFD, 0);

	if (!ret && bells)
		ret = check_peer(group, BINDING, to, SHMBELL_ALL_RANKS);
	return ret ?: locked(group, bind_in(group, fd, to, bells));
}
