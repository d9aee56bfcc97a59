// SPDX-License-Identifier: MIT
/* Joining and leaving, and asking about a group. */
#include "base/clock.h"
#include "base/log.h"
#include "group/address.h"
#include "group/attach.h"
#include "group/check.h"
#include "group/config.h"
#include "group/counters.h"

_Static_assert(SHMBELL_PEER_HELD == SHMBELL_HOLDER_HELD &&
		       SHMBELL_PEER_LEFT == SHMBELL_HOLDER_LEFT &&
		       SHMBELL_PEER_DIED == SHMBELL_HOLDER_DIED,
	       "a peer's state is its holder's");

static int check_reach(const struct address *address, const struct job *job)
{
	if (!job->spread || !address->one_machine)
		return 0;
	return fail(EINVAL,
		    "%s says that the job spans machines, and this address reaches only "
		    "one; use ucx:HOST:PORT",
		    job->spread);
}

int shmbell_join(const char *text, const struct shmbell_config *given, struct shmbell_group **group)
{
	struct shmbell_config config;
	struct address address;
	struct job job;
	int ret;

	if (!group)
		return fail(EINVAL, "join: the place for the group is NULL");
	*group = NULL;
	ret = address_parse(text, &address);
	if (ret)
		return ret;
	ret = config_complete(given, &config, &job) ?: check_reach(&address, &job);
	ret = ret ?: telemetry_from_environment();
	ret = ret   ?:
		      address.join(address.text, address.text + address.name, &config, job.key,
				   group);
	if (ret) {
		error_prefix("join of %s: ", address.text);
		return ret;
	}
	(*group)->leave_timeout_ns = job.placed ? config.timeout_ns : 0;
	launcher_tell_joined(address.text, (*group)->rank);
	group_add_counters(*group);
	log_at(SHMBELL_LOG_INFO, "%s: joined as rank %d of %d", address.text, (*group)->rank,
	       (*group)->ranks);
	return 0;
}

/* A ring for a first holder would go with us, and the memory too if we are its last holder. */
static void await_rung_ranks(struct shmbell_group *group)
{
	int64_t deadline = clock_deadline(clock_now(), group->leave_timeout_ns);

	for_each_rank(rank, &group->rung) {
		struct hold hold = { .from = rank, .until_joined = true };
		int64_t left = deadline - clock_now();

		if (left > 0 && !group->match.ends.rank[rank].holder.word)
			group->ops->hold(group, &hold, left);
	}
}

void shmbell_leave(struct shmbell_group *group)
{
	/* A child has none of its descriptors or mappings, and may have caught it half changed. */
	if (!group || fork_mark_inherited(&group->mark))
		return;
	attachment_end(group);
	if (group->leave_timeout_ns)
		locked(group, (await_rung_ranks(group), 0));
	log_at(SHMBELL_LOG_INFO, "%s: left as rank %d", group->address, group->rank);
	group_remove_counters(group);
	group->ops->leave(group);
}

int shmbell_rank(const struct shmbell_group *group)
{
	return check_call(group, "rank", 0, 0) ?: group->rank;
}

int shmbell_ranks(const struct shmbell_group *group)
{
	return check_call(group, "ranks", 0, 0) ?: group->ranks;
}

static int check_memory(const struct shmbell_group *group, int rank)
{
	int ret = check_call(group, "memory", 0, 0);

	if (ret || (group->features & (SHMBELL_FEATURE_MEMORY | SHMBELL_FEATURE_DEVICE_MEMORY)))
		return ret ?: check_peer(group, "memory", rank, SHMBELL_COMMON);
	ret = check_call(group, "memory", SHMBELL_FEATURE_PUT_GET, 0);
	ret = ret ?: check_peer(group, "memory", rank, SHMBELL_COMMON);
	if (ret || rank == group->rank)
		return ret;
	return fail(EOPNOTSUPP, "memory on %s: only this rank's own is mapped; use put and get",
		    group->address);
}

void *shmbell_memory(struct shmbell_group *group, int rank, size_t *bytes)
{
	void *memory = NULL;
	size_t size = 0;

	if (!check_memory(group, rank)) {
		memory = group->ops->memory(group, rank, &size);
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
	const struct holder *holder = &group->match.ends.rank[peer_rank(peer)].holder;

	group->ops->refresh(group);
	*info = (struct shmbell_peer_info){ .peer = peer, .rank = peer_rank(peer) };
	if (ends_resolve(&group->match.ends, &peer) == -EINVAL)
		return group_peer_failed(group, "peer info", -EINVAL, peer);
	if (holder->word) {
		info->peer = peer;
		info->generation = peer_generation(peer);
		info->state = holder_state(holder, info->generation);
		info->pid = group->ops->pid(group, peer);
		if (info->state != SHMBELL_PEER_HELD)
			ends_tell(&group->match.ends, peer);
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
