// SPDX-License-Identifier: MIT
/* The calls on loans. */
#include <shmbell/loan.h>

#include "buffer/short.h"
#include "group/loan.h"

static ALWAYS_INLINE int check(const struct shmbell_group *group, const char *call,
			       int64_t timeout_ns)
{
	int ret = check_call(group, call, SHMBELL_FEATURE_LOANS, timeout_ns);

	return ret || likely(group->ep->loans) ? ret : refuse(group, call, "loan_bytes is 0");
}

static ALWAYS_INLINE int check_place(const struct shmbell_group *group, const char *call,
				     const void *place)
{
	return likely(place) ? 0 : refuse(group, call, "the place for the buffer is NULL");
}

static ALWAYS_INLINE int check_lender(const struct shmbell_group *group, const char *call, int rank)
{
	if (likely(group->ep->loans->pools ||
		   peer_rank(group_to_endpoint(group, rank)) < group->ep->lenders))
		return 0;
	return fail(EINVAL, "%s on %s: rank %d is not among the %d lenders", call,
		    group->ep->address, rank, group->ep->lenders);
}

int shmbell_borrow(struct shmbell_group *group, size_t bytes, void **buffer, int64_t timeout_ns)
{
	int ret = check(group, "borrow", timeout_ns);

	ret = ret ?: check_lender(group, "borrow", group->context.rank);
	if (unlikely(!ret && !group->ep->loans->lends))
		ret = refuse(group, "borrow", "this rank is not among config.lenders");
	ret = ret ?: check_place(group, "borrow", buffer);
	return ret   ?:
		       locked(group,
			      likely(borrow_now(group->ep->loans, bytes, buffer)) ?
				      0 :
				      loan_borrow(group->ep->loans, bytes, buffer, timeout_ns));
}

int shmbell_publish(struct shmbell_group *group, shmbell_peer to, uint64_t tag, void *buffer,
		    size_t bytes, int64_t timeout_ns)
{
	int ret = check(group, "publish", timeout_ns);
	struct shipping *ship;
	struct loans *loans;

	ret = ret ?: check_lender(group, "publish", group->context.rank);
	ret = ret ?: check_peer(group, "publish", to, SHMBELL_ALL_RANKS);
	ret = ret ?: check_tag(group, "publish", tag);
	if (unlikely(ret))
		return ret;
	loans = group->ep->loans;
	ship = group_ship(group);
	to = group_to_endpoint(group, to);
	return locked(group,
		      likely(publish_now(loans, ship, to, tag, buffer, bytes)) ?
			      1 :
			      loan_publish(loans, ship, to, 0, tag, buffer, bytes, timeout_ns));
}

int group_subscribe(struct shmbell_group *group, int number, struct topic_request request)
{
	if (request.flags & ~SHMBELL_DROP_OLDEST)
		return fail(EOPNOTSUPP, "subscribe on %s: the flags %#x are unknown",
			    group->ep->address, request.flags & ~SHMBELL_DROP_OLDEST);
	request.depth = request.depth ?: 16;
	return locked(group, loan_subscribe(group->ep->loans, group_ship(group), number, &request));
}

int shmbell_subscribe(struct shmbell_group *group, uint32_t depth, uint32_t flags)
{
	struct topic_request request = { .depth = depth, .flags = flags };

	return check(group, "subscribe", 0) ?: group_subscribe(group, 0, request);
}

int shmbell_unsubscribe(struct shmbell_group *group)
{
	return check(group, "unsubscribe", 0) ?:
						locked(group, loan_unsubscribe(group->ep->loans, 0));
}

int shmbell_take(struct shmbell_group *group, int from, const void **buffer,
		 struct shmbell_status *status, uint64_t *missed, int64_t timeout_ns)
{
	int ret = check(group, "take", timeout_ns);
	struct shmbell_frame frame = { 0 };

	ret = ret ?: check_peer(group, "take", from, SHMBELL_ANY_RANK);
	ret = ret ?: check_lender(group, "take", from);
	ret = ret ?: check_place(group, "take", buffer);
	if (unlikely(ret))
		return ret;
	ret = group_take(group, 0, from, &frame, timeout_ns);
	*buffer = frame.data;
	if (missed)
		*missed = frame.missed;
	if (status)
		*status = frame.status;
	return ret;
}

int shmbell_release(struct shmbell_group *group, const void *buffer)
{
	return check(group, "release", 0) ?:
		       locked(group, likely(release_now(group->ep->loans, buffer)) ?
					     0 :
					     loan_release(group->ep->loans, buffer));
}
