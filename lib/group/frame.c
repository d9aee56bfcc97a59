// SPDX-License-Identifier: MIT
/* The calls on topics and work queues. */
#include <shmbell/frame.h>

#include "group/loan.h"

static ALWAYS_INLINE int check(const struct shmbell_group *group, const char *call,
			       int64_t timeout_ns)
{
	return check_call(group, call, SHMBELL_FEATURE_POOLS, timeout_ns);
}

int shmbell_subscribe_topic(struct shmbell_group *group, uint64_t tag, uint64_t mask,
			    uint32_t depth, uint32_t flags)
{
	struct topic_request request = { tag, mask, depth, flags, false };

	return check(group, "subscribe", 0) ?: group_subscribe(group, -1, request);
}

int shmbell_serve_topic(struct shmbell_group *group, uint64_t tag, uint64_t mask)
{
	struct topic_request request = { .tag = tag, .mask = mask, .serves = true };

	return check(group, "serving a topic", 0) ?: group_subscribe(group, -1, request);
}

int shmbell_leave_topic(struct shmbell_group *group, int subscription)
{
	int ret = check(group, "leaving a topic", 0);

	if (!ret && (subscription < 1 || subscription >= MAX_SUBSCRIPTIONS))
		return fail(EINVAL, "leaving a topic on %s: %d is no topic's subscription",
			    group->ep->address, subscription);
	return ret ?: locked(group, loan_unsubscribe(group->ep->loans, subscription));
}

int shmbell_retain(struct shmbell_group *group, uint64_t tag, uint64_t mask, uint32_t count)
{
	int ret = check(group, "retain", 0);

	if (!ret && count > MAX_FRAMES)
		return fail(EINVAL, "retain on %s: the count is %u, and the most is %d",
			    group->ep->address, count, MAX_FRAMES);
	return ret ?: locked(group, loan_retain(group->ep->loans, tag, mask, count));
}

int shmbell_dispatch(struct shmbell_group *group, uint64_t tag, void *buffer, size_t bytes,
		     int policy, int64_t timeout_ns)
{
	int ret = check(group, "dispatch", timeout_ns) ?: check_tag(group, "dispatch", tag);

	if (!ret && policy != SHMBELL_RETRY && policy != SHMBELL_REPORT)
		return refuse(group, "dispatch",
			      "the policy is not SHMBELL_RETRY or SHMBELL_REPORT");
	return ret   ?:
		       locked(group, loan_publish(group->ep->loans, NULL, SHMBELL_ANY_RANK, policy,
						  tag, buffer, bytes, timeout_ns));
}

int shmbell_take_frame(struct shmbell_group *group, int subscription, int from,
		       struct shmbell_frame *frame, int64_t timeout_ns)
{
	int ret = check(group, "take", timeout_ns);

	ret = ret ?: check_peer(group, "take", from, SHMBELL_ANY_RANK);
	if (unlikely(ret || !frame))
		return ret ?: refuse(group, "take", "the place for the frame is NULL");
	*frame = (struct shmbell_frame){ .subscription = subscription };
	if (unlikely(subscription < SHMBELL_LOST_JOBS || subscription >= MAX_SUBSCRIPTIONS))
		return fail(EINVAL, "take on %s: there is no subscription %d", group->ep->address,
			    subscription);
	return group_take(group, subscription == SHMBELL_LOST_JOBS ? LOST_JOBS : subscription, from,
			  frame, timeout_ns);
}

int shmbell_release_frame(struct shmbell_group *group, const struct shmbell_frame *frame)
{
	int ret = check(group, "release", 0);

	if (unlikely(ret || !frame))
		return ret ?: refuse(group, "release", "the frame is NULL");
	return locked(group, loan_release_id(group->ep->loans, frame->id));
}
