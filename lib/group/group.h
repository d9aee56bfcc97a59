/* SPDX-License-Identifier: MIT */
/* A group is a context on an endpoint. Public calls turn its ranks into the endpoint's, and back. */
#ifndef GROUP_GROUP_H
#define GROUP_GROUP_H

#include "coll/coll.h"
#include "msg/msg.h"
#include "progress/progress.h"

/* Of all teams, only those of shmbell_split_machine() have these. */
#define MACHINE_FEATURES (SHMBELL_FEATURE_LOANS | SHMBELL_FEATURE_POOLS)

/* What one join makes. It lasts until its last group is left. */
struct engine {
	struct endpoint ep;
	struct progress progress;
	struct msg msg;
	void *memory; /* what to free; the engine lies in it, aligned */

	/* The endpoint's lock guards the rest. */
	struct list groups;
	unsigned int users; /* groups that the program holds */
	int64_t leave_timeout_ns; /* how long the leave waits for the first holders of @rung */
	struct rankset rung; /* ranks that the caller has rung, or bound an eventfd to */
};

struct shmbell_group {
	struct endpoint *ep;
	uint64_t features;
	struct context context;
	bool machine; /* shmbell_split_machine() made it */
	struct attachment *attachment; /* to a loop; not under the lock */

	/* The endpoint's lock guards the rest. */
	struct list node; /* in the engine's groups */
	struct coll *coll;
	struct list requests; /* those that the caller has yet to collect */
	struct forming *split, *shrink; /* the calls that are unfinished, or NULL */
	uint32_t tables[]; /* the context's */
};

static inline struct engine *engine_of(struct endpoint *ep)
{
	return container_of(ep, struct engine, ep);
}

/* Whether the region of @ep holds only the ranks of one machine among several. */
static inline bool endpoint_mixed(const struct endpoint *ep)
{
	return ep->shared && ep->shared != ep->transport;
}

/*
 * The group of @team, whose @ranks members have the endpoint's ranks at @map; or, if both are NULL, the
 * group that joined. NULL without memory.
 */
struct shmbell_group *group_create(struct endpoint *ep, struct team *team, const uint16_t *map,
				   int ranks);
/* Give a new team the features that follow from where its members are. */
void group_place(struct shmbell_group *team, bool machine);
/* Take a group out of an endpoint that goes on, and free it. */
void group_close(struct shmbell_group *group);
/* No request may be pending, unless the endpoint has closed. NULL is fine. */
void group_destroy(struct shmbell_group *group);

/* team.c. Give up the team that is being made at *@place, if no thread is in that call. */
void forming_end(struct endpoint *ep, struct forming **place);

/* Whether there is a death that the wait @report has yet to give; and taking it, by the endpoint's name. */
bool group_has_death(const struct shmbell_group *group, enum team_report report);
shmbell_peer group_take_death(struct shmbell_group *group, enum team_report report);

static ALWAYS_INLINE shmbell_peer group_to_endpoint(const struct shmbell_group *group,
						    shmbell_peer peer)
{
	return context_to_endpoint(&group->context, peer);
}

/* For the endpoint's name of a member. */
static inline int group_resolve(const struct shmbell_group *group, shmbell_peer *peer)
{
	return team_resolve(group->ep, group->context.team, peer);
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
