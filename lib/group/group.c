// SPDX-License-Identifier: MIT
/* Making a group, and asking about it. */
#include <stdlib.h>

#include "group/owned.h"

#define NOT_IN_TEAMS (MACHINE_FEATURES | SHMBELL_FEATURE_EVENTFD)

_Static_assert(SHMBELL_PEER_HELD == SHMBELL_HOLDER_HELD &&
		       SHMBELL_PEER_LEFT == SHMBELL_HOLDER_LEFT &&
		       SHMBELL_PEER_DIED == SHMBELL_HOLDER_DIED,
	       "a peer's state is its holder's");

static size_t tables_bytes(const struct context *context)
{
	return (size_t)context->ranks * (sizeof(*context->generation) + sizeof(*context->map)) +
	       (size_t)context->ep->ranks * sizeof(*context->unmap);
}

static void fill_tables(struct context *context, uint32_t *tables, const uint16_t *members)
{
	uint16_t *map = (uint16_t *)(tables + context->ranks);
	int16_t *unmap = (int16_t *)(map + context->ranks);

	memset(unmap, -1, (size_t)context->ep->ranks * sizeof(*unmap));
	for (int rank = 0; rank < context->ranks; rank++) {
		map[rank] = members ? members[rank] : (uint16_t)rank;
		unmap[map[rank]] = (int16_t)rank;
		tables[rank] = context->team ? context->team->member[map[rank]].generation : 1;
		context->epoch.roster += tables[rank];
	}
	context->generation = tables;
	context->map = map;
	context->unmap = unmap;
	context->rank = unmap[context->ep->rank];
}

struct shmbell_group *group_create(struct endpoint *ep, struct team *team, const uint16_t *map,
				   int ranks)
{
	const struct context context = {
		.ep = ep, .team = team, .ranks = ranks, .id = team ? (uint8_t)team->address.id : 0
	};
	struct shmbell_group *group = calloc(1, sizeof(*group) + tables_bytes(&context));

	if (!group)
		return NULL;
	group->ep = ep;
	group->features = ep->features & ~(team ? NOT_IN_TEAMS : 0);
	group->context = context;
	fill_tables(&group->context, group->tables, map);
	ep->msg->match.terms[context.id] = (struct term){ group->context.epoch, 0 };
	list_init(&group->requests);
	group->coll = coll_create(&group->context);
	if (!group->coll) {
		free(group);
		return NULL;
	}
	list_add_tail(&group->node, &engine_of(ep)->groups);
	return group;
}

static bool all_in_region(const struct context *context)
{
	const struct endpoint *ep = context->ep;

	for (int rank = 0; rank < context->ranks; rank++)
		if (ep->peers[context->map[rank]].machine != ep->peers[ep->rank].machine)
			return false;
	return true;
}

void group_place(struct shmbell_group *team, bool machine)
{
	struct endpoint *ep = team->ep;

	team->machine = machine;
	if (machine)
		team->features |= ep->features & MACHINE_FEATURES;
	if (endpoint_mixed(ep) && (machine || all_in_region(&team->context)))
		team->features |= SHMBELL_FEATURE_MEMORY | (machine ? MACHINE_FEATURES : 0);
}

void group_close(struct shmbell_group *group)
{
	struct msg *msg = group->ep->msg;
	struct owned_request *owned;

	forming_end(group->ep, &group->split);
	forming_end(group->ep, &group->shrink);
	coll_cancel(group->coll);
	/* Backwards, so that no send begins because an earlier one has made way. */
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that list_del() changes the head */
	while ((owned = list_last(&group->requests, struct owned_request, node))) {
		if (!request_done(&owned->request) && owned->request.kind == REQUEST_SEND)
			send_cancel(msg, &owned->request);
		else if (!request_done(&owned->request))
			match_abandon(&msg->match, &owned->request);
		list_del(&owned->node);
		free(owned);
	}
	if (!group->context.team) {
		msg->match.first_closed = true;
		match_drop_context(&msg->match, 0);
	}
	team_close(msg, group->context.team);
	group_destroy(group);
}

void group_destroy(struct shmbell_group *group)
{
	struct owned_request *owned, *next;

	if (!group)
		return;
	list_for_each_entry_safe(owned, next, &group->requests, node)
		free(owned);
	coll_destroy(group->coll);
	list_del(&group->node);
	free(group->split);
	free(group->shrink);
	free(group);
}

static struct rankset *unreported(struct endpoint *ep, enum team_report report)
{
	return report == REPORT_WAIT ? &ep->unwaited : &ep->unwaited_until;
}

bool group_has_death(const struct shmbell_group *group, enum team_report report)
{
	if (group->context.team)
		return team_next_death(group->context.team, report, 0) >= 0;
	return !rankset_empty(unreported(group->ep, report));
}

shmbell_peer group_take_death(struct shmbell_group *group, enum team_report report)
{
	struct team *team = group->context.team;
	struct endpoint *ep = group->ep;
	int rank;

	if (team) {
		rank = team_next_death(team, report, 0);
		rankset_add(&team->reported[report], rank);
		return peer_make(rank, team->member[rank].generation);
	}
	rank = rankset_pop_from(unreported(ep, report), 0);
	return peer_make(rank, word_generation(holder_last_death(&ep->peers[rank].holder)));
}

int shmbell_rank(const struct shmbell_group *group)
{
	return check_call(group, "rank", 0, 0) ?: group->context.rank;
}

int shmbell_ranks(const struct shmbell_group *group)
{
	return check_call(group, "ranks", 0, 0) ?: group->context.ranks;
}

static int check_memory(const struct shmbell_group *group, int rank)
{
	int ret = check_call(group, "memory", 0, 0);

	if (ret || (group->features & (SHMBELL_FEATURE_MEMORY | SHMBELL_FEATURE_DEVICE_MEMORY)))
		return ret ?: check_peer(group, "memory", rank, SHMBELL_COMMON);
	ret = check_call(group, "memory", SHMBELL_FEATURE_PUT_GET, 0);
	ret = ret ?: check_peer(group, "memory", rank, SHMBELL_COMMON);
	if (ret || rank == group->context.rank)
		return ret;
	return fail(EOPNOTSUPP, "memory on %s: only this rank's own is mapped; use put and get",
		    group->ep->address);
}

void *shmbell_memory(struct shmbell_group *group, int rank, size_t *bytes)
{
	void *memory = NULL;
	size_t size = 0;

	if (!check_memory(group, rank)) {
		/* A member's memory stays in the region, even if its successor runs elsewhere. */
		struct transport *t = group->ep->shared ?: group->ep->transport;

		memory = t->ops->memory(t, (int)group_to_endpoint(group, rank), &size);
		if (!size)
			refuse(group, "memory",
			       rank == SHMBELL_COMMON ? "common_bytes is 0" : "memory_bytes is 0");
	}
	if (bytes)
		*bytes = size;
	return size ? memory : NULL;
}

int shmbell_features(const struct shmbell_group *group, uint64_t *features)
{
	int ret = check_call(group, "features", 0, 0);

	if (!ret && features)
		*features = group->features;
	return ret;
}

static int describe_peer(struct shmbell_group *group, shmbell_peer peer,
			 struct shmbell_peer_info *info)
{
	const struct remote *remote;
	const struct holder *holder;

	endpoint_refresh(group->ep);
	/* That a member has left a team comes as a packet. */
	if (group->context.team)
		progress_call(group->ep);
	*info = (struct shmbell_peer_info){ .peer = peer, .rank = peer_rank(peer) };
	peer = group_to_endpoint(group, peer);
	remote = &group->ep->peers[peer_rank(peer)];
	holder = &remote->holder;
	if (endpoint_resolve(group->ep, &peer) == -EINVAL)
		return msg_peer_failed(group->ep, "peer info", -EINVAL, peer);
	if (holder->word) {
		info->peer = group_from_endpoint(group, peer);
		info->generation = peer_generation(peer);
		info->state = holder_state(holder, info->generation);
		info->pid = remote->transport->ops->pid(remote->transport, peer);
		if (info->state != SHMBELL_PEER_HELD)
			ends_tell(&group->ep->msg->match.ends, peer);
		if (team_left(group->context.team, peer_rank(peer)))
			info->state = SHMBELL_PEER_LEFT;
	}
	return 0;
}

int shmbell_peer_inspect(struct shmbell_group *group, shmbell_peer peer,
			 struct shmbell_peer_info *info)
{
	struct shmbell_peer_info ignored;
	int ret = check_call(group, "peer info", 0, 0) ?: check_peer(group, "peer info", peer, 0);

	return ret ?: locked(group, describe_peer(group, peer, info ?: &ignored));
}

const char *shmbell_version(void)
{
	return SHMBELL_VERSION;
}
