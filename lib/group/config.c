// SPDX-License-Identifier: MIT
/* Completing a join's configuration from its defaults and the launcher. */
#include "group/config.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/rankset.h"
#include "base/sized.h"

#define KNOWN_FLAGS                                                                  \
	(SHMBELL_ATTACH | SHMBELL_EXCLUSIVE | SHMBELL_ONE_THREAD | SHMBELL_SET_GID | \
	 SHMBELL_BUSY_POLL | SHMBELL_INTERRUPTIBLE | SHMBELL_WAIT)
#define DEFAULT_STORE_BYTES (64 * MIB)
#define DEFAULT_TIMEOUT (10 * SECOND)

static int check_ranks(struct shmbell_config *config, struct job *job)
{
	bool attach = config->flags & SHMBELL_ATTACH;
	int ranks = attach ? MAX_GROUP_RANKS : config->ranks;

	if (!ranks)
		return launcher_place(job, &config->rank, &config->ranks);
	if (ranks < 0 || ranks > MAX_GROUP_RANKS)
		return fail(EINVAL,
			    "ranks is %d, and must be from 1 to %d, or to %d on ucx:", ranks,
			    MAX_RANKS, MAX_GROUP_RANKS);
	if (config->rank < SHMBELL_ANY_RANK || config->rank >= ranks)
		return fail(EINVAL, "there is no rank %d among %d ranks", config->rank, ranks);
	return 0;
}

static int check_loans(struct shmbell_config *config)
{
	if (config->reserved)
		return fail(EINVAL, "config.reserved is not 0");
	if (config->flags & SHMBELL_ATTACH)
		return 0;
	if (config->lenders > (uint32_t)config->ranks)
		return fail(EINVAL, "lenders is %u, but there are %d ranks", config->lenders,
			    config->ranks);
	if (config->loan_bytes && !config->lenders)
		config->lenders = (uint32_t)config->ranks;
	return 0;
}

int config_complete(const struct shmbell_config *given, struct shmbell_config *config,
		    struct job *job)
{
	int ret;

	*config = (struct shmbell_config){ 0 };
	ret = given ? sized_copy(config, sizeof(*config), given, sizeof(*config), "config") : 0;
	if (ret)
		return ret;
	if (config->flags & ~KNOWN_FLAGS)
		return fail(EOPNOTSUPP, "the flags %#x are unknown", config->flags & ~KNOWN_FLAGS);
	if ((config->flags & SHMBELL_ATTACH) && (config->flags & SHMBELL_EXCLUSIVE))
		return fail(EINVAL, "SHMBELL_ATTACH and SHMBELL_EXCLUSIVE exclude each other");
	if (config->mode & ~0666)
		return fail(EINVAL, "the mode %#o has bits outside 0666", config->mode);
	if (config->gid && !(config->flags & SHMBELL_SET_GID))
		return fail(EINVAL, "gid is %u, but SHMBELL_SET_GID is not set", config->gid);
	if (config->gid == UINT32_MAX)
		return fail(EINVAL, "gid is -1, which is no group");
	if (config->timeout_ns < 0)
		return fail(EINVAL, "the timeout is negative");
	config->store_bytes = config->store_bytes ?: DEFAULT_STORE_BYTES;
	config->timeout_ns = config->timeout_ns ?: DEFAULT_TIMEOUT;
	return job_init(job) ?: check_ranks(config, job) ?: check_loans(config);
}
