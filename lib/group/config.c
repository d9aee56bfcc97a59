// SPDX-License-Identifier: MIT
/* Completing a join's configuration from its defaults and the launcher. */
#include "group/config.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/rankset.h"
#include "base/sized.h"

#define KNOWN_FLAGS (SHMBELL_ATTACH | SHMBELL_EXCLUSIVE | SHMBELL_ONE_THREAD | SHMBELL_SET_GID)
#define FIRST_SIZE (offsetof(struct shmbell_config, gid) + sizeof(uint32_t))
#define DEFAULT_STORE_BYTES (64 * MIB)
#define DEFAULT_TIMEOUT (10 * SECOND)

/* The first whose rank is set counts. */
static const struct {
	const char *rank, *ranks;
} launchers[] = {
	{ "SHMBELL_RANK", "SHMBELL_RANKS" },
	{ "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE" },
	{ "PMI_RANK", "PMI_SIZE" },
	{ "SLURM_PROCID", "SLURM_NTASKS" },
	{ "RANK", "WORLD_SIZE" },
};

static int read_variable(const char *name, uint64_t least, uint64_t most, int32_t *value)
{
	const char *text = secure_getenv(name);
	uint64_t number;

	if (!text)
		return fail(EINVAL, "the launcher set a rank, but not %s", name);
	if (!text_to_number(text, most, &number) || number < least)
		return fail(EINVAL, "%s is '%.100s', and must be a number from %d to %d", name,
			    text, (int)least, (int)most);
	*value = (int32_t)number;
	return 0;
}

static int read_launcher(struct shmbell_config *config)
{
	size_t i = 0;

	if (secure_getenv(launchers[0].ranks) && !secure_getenv(launchers[0].rank))
		return fail(EINVAL, "SHMBELL_RANKS is set, but SHMBELL_RANK is not");
	while (i < ARRAY_SIZE(launchers) && !secure_getenv(launchers[i].rank))
		i++;
	if (i == ARRAY_SIZE(launchers))
		return fail(EINVAL,
			    "no ranks were given, and SHMBELL_RANK and SHMBELL_RANKS are not "
			    "set; start the program with 'shmbell run'");
	/* torchrun, started by srun or mpirun, leaves its one task's variables to all its ranks. */
	if (i && secure_getenv("TORCHELASTIC_RUN_ID"))
		i = ARRAY_SIZE(launchers) - 1;
	return read_variable(launchers[i].ranks, 1, MAX_RANKS, &config->ranks) ?:
		       read_variable(launchers[i].rank, 0, (uint64_t)config->ranks - 1,
				     &config->rank);
}

static int check_ranks(struct shmbell_config *config)
{
	bool attach = config->flags & SHMBELL_ATTACH;
	int ranks = attach ? MAX_RANKS : config->ranks;

	if (!ranks)
		return read_launcher(config);
	if (ranks < 0 || ranks > MAX_RANKS)
		return fail(EINVAL, "ranks is %d, and must be from 1 to %d", ranks, MAX_RANKS);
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
	if (config->lenders && !config->loan_bytes)
		return fail(EINVAL, "lenders is %u, but loan_bytes is 0", config->lenders);
	if (config->lenders > (uint32_t)config->ranks)
		return fail(EINVAL, "lenders is %u, but there are %d ranks", config->lenders,
			    config->ranks);
	if (config->loan_bytes && !config->lenders)
		config->lenders = (uint32_t)config->ranks;
	return 0;
}

int config_complete(const struct shmbell_config *given, struct shmbell_config *config)
{
	int ret;

	*config = (struct shmbell_config){ 0 };
	ret = given ? sized_copy(config, sizeof(*config), given, FIRST_SIZE, "config") : 0;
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
	return check_ranks(config) ?: check_loans(config);
}
