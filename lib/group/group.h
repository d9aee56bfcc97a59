/* SPDX-License-Identifier: MIT */
/* A group is a context on an endpoint. Public calls turn its ranks into the endpoint's, and back. */
#ifndef GROUP_GROUP_H
#define GROUP_GROUP_H

#include "coll/coll.h"
#include "msg/msg.h"
#include "progress/progress.h"

struct shmbell_group {
	struct endpoint *ep;
	struct context context;
	struct attachment *attachment; /* to a loop; not under the lock */

	/* The endpoint's lock guards the rest. */
	struct coll *coll;
	struct list requests; /* those that the caller has yet to collect */
	int64_t leave_timeout_ns; /* how long a leave waits for the first holders of @rung */
	struct rankset
		rung; /* the endpoint's ranks that the caller has rung, or bound an eventfd to */
};

/* The group with context @id of the @ranks ranks at @map, ours among them. NULL without memory. */
struct shmbell_group *group_create(struct endpoint *ep, uint8_t id, const uint8_t *map, int ranks);
/* No request may be pending, unless the endpoint has closed. NULL is fine. */
void group_destroy(struct shmbell_group *group);

static ALWAYS_INLINE shmbell_peer group_to_endpoint(const struct shmbell_group *group,
						    shmbell_peer peer)
{
	return context_to_endpoint(&group->context, peer);
}

static inline shmbell_peer group_from_endpoint(const struct shmbell_group *group, shmbell_peer peer)
{
	if (likely(!group->context.id) || peer < 0)
		return peer;
	return peer - peer_rank(peer) + context_rank(&group->context, peer_rank(peer));
}

/* Give @status, which may be NULL, the group's ranks. */
static inline void group_status(const struct shmbell_group *group, struct shmbell_status *status)
{
	if (likely(!group->context.id) || !status)
		return;
	status->peer = group_from_endpoint(group, status->peer);
	status->rank = peer_rank(status->peer);
}

/* As request_run(), with the group's ranks in @status. */
int group_run(struct shmbell_group *group, struct shmbell_request *request,
	      struct shmbell_status *status, int64_t timeout_ns);

#endif
