/* SPDX-License-Identifier: MIT */
/* What the public calls check before they go further. Each check sets the error text. */
#ifndef GROUP_CHECK_H
#define GROUP_CHECK_H

#include "group/group.h"
#include "base/error.h"

int refuse_call(const struct shmbell_group *group, const char *call, uint64_t feature,
		int64_t timeout_ns);
int refuse_team(const struct shmbell_group *group, const char *call);
void refuse_peer(const struct shmbell_group *group, const char *call, shmbell_peer peer);

/* Give -EINVAL. */
static inline int refuse(const struct shmbell_group *group, const char *call, const char *why)
{
	return fail(EINVAL, "%s on %s: %s", call, group->ep->address, why);
}

static ALWAYS_INLINE bool call_allowed(const struct shmbell_group *group, uint64_t feature,
				       int64_t timeout_ns)
{
	return likely(group && !fork_mark_inherited(&group->ep->mark) &&
		      (group->features & feature) == feature && timeout_ns >= 0 &&
		      (!load_once(&group->ep->interrupted) || !timeout_ns));
}

/* A call that never waits has timeout 0. */
static ALWAYS_INLINE int check_call(const struct shmbell_group *group, const char *call,
				    uint64_t feature, int64_t timeout_ns)
{
	int ret;

	if (call_allowed(group, feature, timeout_ns))
		return 0;
	ret = refuse_call(group, call, feature, timeout_ns);
	return ret < 0 ? ret : -EINVAL;
}

/* Whether @peer names a generation that is not its team's. */
static ALWAYS_INLINE bool is_stranger(const struct context *context, shmbell_peer peer)
{
	return unlikely(peer_exact(peer) && context->id) &&
	       peer_generation(peer) != context->generation[peer_rank(peer)];
}

/* @wildcard is the constant that the call takes in place of a peer, or 0. */
static ALWAYS_INLINE int check_peer(const struct shmbell_group *group, const char *call,
				    shmbell_peer peer, shmbell_peer wildcard)
{
	if (likely(peer_valid(peer, group->context.ranks) ? !is_stranger(&group->context, peer) :
							    peer == wildcard))
		return 0;
	refuse_peer(group, call, peer);
	return -EINVAL;
}

/* For the calls that have no feature by which a team could refuse them. */
static inline int check_joined(const struct shmbell_group *group, const char *call)
{
	return group->context.team ? refuse_team(group, call) : 0;
}

static ALWAYS_INLINE int check_buffer(const struct shmbell_group *group, const char *call,
				      const void *data, size_t bytes)
{
	return likely(data || !bytes) ? 0 : refuse(group, call, "the buffer is NULL");
}

static ALWAYS_INLINE int check_tag(const struct shmbell_group *group, const char *call,
				   uint64_t tag)
{
	return likely(tag != SHMBELL_ANY_TAG) ?
		       0 :
		       refuse(group, call, "SHMBELL_ANY_TAG is only for receiving");
}

static ALWAYS_INLINE int check_send(const struct shmbell_group *group, shmbell_peer to,
				    uint64_t tag, int64_t timeout_ns)
{
	int ret = check_call(group, "send", SHMBELL_FEATURE_MESSAGES, timeout_ns);

	ret = ret ?: check_peer(group, "send", to, 0);
	return ret ?: check_tag(group, "send", tag);
}

static ALWAYS_INLINE int check_receive(const struct shmbell_group *group, const char *call,
				       shmbell_peer from, int64_t timeout_ns)
{
	int ret = check_call(group, call, SHMBELL_FEATURE_MESSAGES, timeout_ns);

	return ret ?: check_peer(group, call, from, SHMBELL_ANY_RANK);
}

static ALWAYS_INLINE int check_lost(struct endpoint *ep)
{
	return unlikely(ep->lost) ? ep->lost(ep) : 0;
}

/*
 * Run @operation under the endpoint's lock, and give its result. If the group was lost meanwhile, what
 * it read means nothing.
 */
#define locked(group, operation)                                   \
	({                                                         \
		struct endpoint *locked_ep = (group)->ep;          \
		int locked_ret;                                    \
                                                                   \
		endpoint_lock(locked_ep);                          \
		locked_ret = check_lost(locked_ep) ?: (operation); \
		locked_ret = check_lost(locked_ep) ?: locked_ret;  \
		endpoint_unlock(locked_ep);                        \
		locked_ret;                                        \
	})

#endif
