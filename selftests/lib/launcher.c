// SPDX-License-Identifier: MIT
/* Rank, size and address from the environment. */
#include "suite.h"

static const struct launcher {
	const char *rank, *ranks;
} launchers[] = {
	{ "SHMBELL_RANK", "SHMBELL_RANKS" },
	{ "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE" },
	{ "PMI_RANK", "PMI_SIZE" },
	{ "SLURM_PROCID", "SLURM_NTASKS" },
	{ "RANK", "WORLD_SIZE" },
};

static void launch(const struct launcher *launcher, const char *rank, const char *ranks)
{
	SYS(setenv(launcher->rank, rank, 1));
	SYS(setenv(launcher->ranks, ranks, 1));
}

static void no_launcher(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(launchers); i++) {
		unsetenv(launchers[i].rank);
		unsetenv(launchers[i].ranks);
	}
}

static void joins_as(const char *at, const struct shmbell_config *config, int rank, int ranks)
{
	struct shmbell_group *g, *leader = NULL;

	prepare_group(CONFIG(rank, ranks, .common_bytes = config ? config->common_bytes : 0));
	if (rank && !has(LEADERLESS))
		leader = JOIN(0, ranks);
	g = join_at(HERE, at, config);
	CHECK_EQ(shmbell_rank(g), rank);
	CHECK_EQ(shmbell_ranks(g), ranks);
	leave(g);
	if (leader)
		leave(leader);
}

CASE(each_launcher_gives_rank_and_size, JOIN_ALONE)
{
	for (size_t i = 0; i < ARRAY_SIZE(launchers); i++) {
		no_launcher();
		launch(&launchers[i], "2", "3");
		joins_as(address, NULL, 2, 3);
		joins_as(address, CONFIG(0, 0, .common_bytes = has(MEMORY)), 2, 3);
	}
}

CASE(our_own_variables_come_first, JOIN_ALONE)
{
	for (size_t i = 1; i < ARRAY_SIZE(launchers); i++)
		launch(&launchers[i], "0", "4");
	launch(&launchers[0], "1", "2");
	joins_as(address, NULL, 1, 2);
}

/* Slurm's variables then describe the allocation, not the job that was started inside it. */
CASE(a_launcher_inside_a_slurm_allocation_comes_before_slurm, JOIN_ALONE)
{
	for (size_t i = 1; i <= 2; i++) {
		no_launcher();
		launch(&launchers[3], "0", "1");
		launch(&launchers[i], "1", "2");
		joins_as(address, NULL, 1, 2);
	}
}

CASE(a_given_size_or_attach_ignores_the_launcher, JOIN_ALONE | LEADERLESS)
{
	launch(&launchers[0], "3", "4");
	JOIN(1, 2);
	joins_as(address, CONFIG(0, 2), 0, 2);
	joins_as(address, CONFIG(0, 0, .flags = SHMBELL_ATTACH), 0, 2);
}

CASE(no_launcher_is_an_error_that_names_the_variables, 0)
{
	no_launcher();
	GIVES(-EINVAL, try_join(address, NULL));
	SAYS("SHMBELL_RANK");
}

CASE(half_a_launcher_is_not_completed_by_another, 0)
{
	no_launcher();
	SYS(setenv("SHMBELL_RANK", "0", 1));
	SYS(setenv("WORLD_SIZE", "2", 1));
	GIVES(-EINVAL, try_join(address, NULL));
}

CASE(bad_values_are_refused_and_named, 0)
{
	static const char *const bad[] = { "x",	 "1x",	       "1.5",
					   "-1", "4294967297", "99999999999999999999999" };

	for (size_t i = 0; i < ARRAY_SIZE(launchers); i++) {
		no_launcher();
		for (size_t j = 0; j < ARRAY_SIZE(bad); j++) {
			launch(&launchers[i], bad[j], "2");
			GIVES(-EINVAL, try_join(address, NULL));
			SAYS("%s", launchers[i].rank);
			launch(&launchers[i], "0", bad[j]);
			GIVES(-EINVAL, try_join(address, NULL));
			SAYS("%s", launchers[i].ranks);
		}
		launch(&launchers[i], "2", "2");
		GIVES(-EINVAL, try_join(address, NULL));
		launch(&launchers[i], "0", "0");
		GIVES(-EINVAL, try_join(address, NULL));
	}
}

CASE(a_null_address_comes_from_the_environment, JOIN_ALONE)
{
	char resolved[SHMBELL_ADDRESS_BYTES];

	unsetenv("SHMBELL_ADDRESS");
	GIVES(-EINVAL, try_join(NULL, CONFIG(0, 2)));
	SAYS("SHMBELL_ADDRESS");
	GIVES(-EINVAL, shmbell_resolve(NULL, resolved, sizeof(resolved)));
	SYS(setenv("SHMBELL_ADDRESS", address, 1));
	OK(shmbell_resolve(NULL, resolved, sizeof(resolved)));
	CHECK(!strcmp(resolved, address));
	launch(&launchers[0], "0", "2");
	prepare_group(CONFIG(0, 2));
	CHECK_EQ(shmbell_ranks(join_at(HERE, NULL, NULL)), 2);
	GIVES(-EBUSY, TRY_JOIN(0, 2));
}
