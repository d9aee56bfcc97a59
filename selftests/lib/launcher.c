// SPDX-License-Identifier: MIT
/* Rank, size, job and address from the environment. */
#include <shmbell/atomic.h>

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

CASE(without_a_launcher_the_caller_is_a_group_of_one, 0)
{
	no_launcher();
	joins_as(address, NULL, 0, 1);
	joins_as(address, CONFIG(0, 0, .common_bytes = has(MEMORY)), 0, 1);
	SYS(setenv("SHMBELL_ADDRESS", address, 1));
	joins_as(NULL, NULL, 0, 1);
}

CASE(two_groups_of_one_meet_only_at_an_address, NAMES)
{
	struct shmbell_group *first, *second;

	no_launcher();
	unsetenv("SHMBELL_ADDRESS");
	first = join_at(HERE, NULL, CONFIG(0, 0));
	second = join_at(HERE, NULL, NULL);
	CHECK_EQ(shmbell_rank(second), 0);
	CHECK_EQ(shmbell_ranks(second), 1);
	OK(put(first, 0, 1, 8));
	GIVES(-EAGAIN, recv_nothing(second, SHMBELL_ANY_RANK, 0));
	workout(second);
	OK(take_next(first, 0, 1, 8));

	join_at(HERE, address, NULL);
	GIVES(-EBUSY, try_join(address, NULL));
}

CASE(a_rank_of_a_larger_job_still_needs_an_address, 0)
{
	no_launcher();
	unsetenv("SHMBELL_ADDRESS");
	launch(&launchers[0], "0", "2");
	GIVES(-EINVAL, try_join(NULL, NULL));
	SAYS("SHMBELL_ADDRESS");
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

/* The environment becomes @variables, and no other launcher's. */
static void launched_with(const char *variables)
{
	static char *earlier;
	char *rest = earlier, *word;

	no_launcher();
	while ((word = strsep(&rest, " ")))
		SYS(unsetenv(strsep(&word, "=")));
	free(earlier);
	earlier = strdup(variables);
	for (rest = strdupa(variables); (word = strsep(&rest, " "));) {
		const char *name = strsep(&word, "=");

		SYS(setenv(name, word, 1));
	}
}

#define OPEN_MPI "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2"
#define MPICH "PMI_RANK=1 PMI_SIZE=2"
#define SLURM "SLURM_PROCID=1 SLURM_NTASKS=2"
#define PLAIN "RANK=1 WORLD_SIZE=2"
#define TORCHRUN PLAIN " TORCHELASTIC_RUN_ID=none"
#define BATCH "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=4"

CASE(an_outer_launcher_does_not_hide_an_inner_one, JOIN_ALONE)
{
	static const char *const inner[] = { OPEN_MPI, MPICH, PLAIN, TORCHRUN };
	static const char *const outer[] = {
		BATCH,
		BATCH " SLURM_STEP_ID=4294967290",
		"SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_NTASKS=1",
		"SHMBELL_RANK=0 SHMBELL_RANKS=1",
	};

	for (size_t i = 0; i < ARRAY_SIZE(inner); i++) {
		for (size_t j = 0; j < ARRAY_SIZE(outer); j++) {
			launched_with(text("%s %s", outer[j], inner[i]));
			joins_as(address, NULL, 1, 2);
		}
	}
	launched_with("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1 " MPICH);
	joins_as(address, NULL, 1, 2);
	launched_with("RANK=0 WORLD_SIZE=1 " MPICH);
	joins_as(address, NULL, 1, 2);
}

CASE(launchers_that_disagree_are_an_error_that_names_both, 0)
{
	launched_with(OPEN_MPI " PMI_RANK=0 PMI_SIZE=3");
	GIVES(-EINVAL, try_join(address, NULL));
	SAYS("OMPI_COMM_WORLD_RANK and PMI_RANK");
	launched_with(SLURM " RANK=5 WORLD_SIZE=8");
	GIVES(-EINVAL, try_join(address, NULL));
	SAYS("SLURM_PROCID and RANK");
}

CASE(a_batch_script_is_a_job_only_if_it_has_one_task, JOIN_ALONE)
{
	launched_with(BATCH);
	GIVES(-EINVAL, try_join(address, NULL));
	SAYS("srun");
	launched_with("SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=1");
	joins_as(address, NULL, 0, 1);
}

CASE(a_job_that_spans_machines_needs_an_address_that_can, JOIN_ALONE)
{
	static const struct {
		const char *place, *variable;
		int one_machine, two;
	} jobs[] = {
		{ OPEN_MPI, "OMPI_COMM_WORLD_LOCAL_SIZE", 2, 1 },
		{ MPICH, "MPI_LOCALNRANKS", 2, 1 },
		{ TORCHRUN, "LOCAL_WORLD_SIZE", 2, 1 },
		{ TORCHRUN " " SLURM " SLURM_STEP_NUM_NODES=2", "LOCAL_WORLD_SIZE", 2, 1 },
		{ SLURM, "SLURM_STEP_NUM_NODES", 1, 2 },
		{ SLURM " " MPICH, "SLURM_STEP_NUM_NODES", 1, 2 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(jobs); i++) {
		launched_with(
			text("%s %s=%d", jobs[i].place, jobs[i].variable, jobs[i].one_machine));
		joins_as(address, NULL, 1, 2);
		launched_with(text("%s %s=%d", jobs[i].place, jobs[i].variable, jobs[i].two));
		if (has(NAMES)) {
			GIVES(-EINVAL, try_join(address, NULL));
			SAYS("%s says that the job spans machines", jobs[i].variable);
			/* Containers on one kernel can be told their places by hand. */
			launch(&launchers[0], "1", "2");
		}
		joins_as(address, NULL, 1, 2);
	}
}

CASE(a_rank_takes_its_key_from_its_launcher, JOIN_ALONE | DEATHS)
{
	static const struct {
		int launcher;
		const char *ours, *theirs;
	} jobs[] = {
		{ 0, "SHMBELL_RUN_ID=1", "SHMBELL_RUN_ID=2" },
		{ 1, "PMIX_NAMESPACE=a@1", "PMIX_NAMESPACE=b@1" },
		{ 3, "SLURM_JOB_ID=7 SLURM_STEP_ID=0", "SLURM_JOB_ID=7 SLURM_STEP_ID=1" },
		{ 3, "SLURM_JOB_ID=7 SLURM_STEP_ID=11", "SLURM_JOB_ID=71 SLURM_STEP_ID=1" },
		{ 4, "TORCHELASTIC_RUN_ID=a", "TORCHELASTIC_RUN_ID=b" },
		{ 4, "TORCHELASTIC_RUN_ID=none MASTER_PORT=1",
		  "TORCHELASTIC_RUN_ID=none MASTER_PORT=2" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(jobs); i++) {
		const struct launcher *launcher = &launchers[jobs[i].launcher];
		struct shmbell_group *g;

		prepare_group(CONFIG(0, 3));
		launched_with(jobs[i].ours);
		launch(launcher, "0", "3");
		g = join_at(HERE, address, NULL);
		launch(launcher, "1", "3");
		OK(try_join(address, NULL));

		launched_with(jobs[i].theirs);
		launch(launcher, "2", "3");
		GIVES(-EACCES, try_join(address, NULL));
		SAYS("another job");
		/* These are not placed by it. */
		OK(TRY_JOIN(2, 3));
		OK(TRY_JOIN(SHMBELL_ANY_RANK, 0, .flags = SHMBELL_ATTACH));
		leave(g);
	}
}

CASE(a_given_key_comes_before_the_launchers, JOIN_ALONE)
{
	prepare_group(CONFIG(0, 2));
	launched_with("SHMBELL_JOB_KEY=k SHMBELL_RANK=0 SHMBELL_RANKS=2 SHMBELL_RUN_ID=1");
	join_at(HERE, address, NULL);
	launched_with("SHMBELL_JOB_KEY=k PMIX_NAMESPACE=a " OPEN_MPI);
	OK(try_join(address, NULL));
}

static struct shmbell_group *placed_as_first_of_2(int64_t timeout)
{
	size_t bytes = has(MEMORY) ? 4 * KIB : 0;

	prepare_group(CONFIG(0, 2, .memory_bytes = bytes));
	launched_with("SHMBELL_RANK=0 SHMBELL_RANKS=2");
	return join_at(HERE, address, CONFIG(0, 0, .memory_bytes = bytes, .timeout_ns = timeout));
}

static int leave_now(struct shmbell_group *g, int64_t timeout)
{
	leave(g);
	return 0;
}

static void take_the_ring(int rank)
{
	struct shmbell_group *g;

	OK(shmbell_join(address, CONFIG(rank, 0, .flags = SHMBELL_ATTACH), &g));
	CHECK_EQ(bells_rung(g), 4);
	CHECK(!has(MEMORY) || pattern_holds(shmbell_memory(g, 0, NULL), KIB, 1));
	shmbell_leave(g);
}

CASE(a_placed_rank_leaves_only_once_the_rank_that_it_rang_has_joined, JOIN_ALONE | BELLS)
{
	static const shmbell_peer targets[] = { 1, SHMBELL_ALL_RANKS };

	for (size_t i = 0; i < ARRAY_SIZE(targets); i++) {
		struct shmbell_group *g = placed_as_first_of_2(2 * PATIENCE);
		struct background job;
		pid_t late;

		if (has(MEMORY))
			pattern_fill(shmbell_memory(g, 0, NULL), KIB, 1);
		OK(shmbell_ring(g, targets[i], 4));
		block(&job, leave_now, g);
		late = start(take_the_ring, 1);
		FINISHES(0, &job);
		reap(late);
	}
}

static void see_the_signal(int rank)
{
	struct shmbell_group *g;

	OK(shmbell_join(address, CONFIG(rank, 0, .flags = SHMBELL_ATTACH), &g));
	OK(shmbell_wait_until(g, 0, 8, SHMBELL_CMP_EQ, 4, NULL, PATIENCE));
	shmbell_leave(g);
}

CASE(so_does_one_that_has_signalled, JOIN_ALONE | MEMORY | PUT_GET)
{
	struct shmbell_group *g = placed_as_first_of_2(2 * PATIENCE);
	struct background job;
	pid_t late;

	OK(shmbell_put_signal(g, 1, 0, "x", 1, 8, 4, SHMBELL_SIGNAL_SET, 0));
	block(&job, leave_now, g);
	late = start(see_the_signal, 1);
	FINISHES(0, &job);
	reap(late);
}

CASE(that_wait_ends_with_the_joins_timeout, NAMES)
{
	struct shmbell_group *g = placed_as_first_of_2(SECOND);
	int64_t began = now();

	OK(shmbell_ring(g, 1, 4));
	leave(g);
	CHECK_GE(now() - began, SECOND);
	CHECK_LE(now() - began, PATIENCE);
}

CASE(no_other_leave_waits, JOIN_ALONE | BELLS)
{
	enum {
		SILENT,
		INTERRUPTED,
		UNPLACED
	};

	for (int kind = SILENT; kind <= UNPLACED; kind++) {
		struct shmbell_group *g = kind == UNPLACED ?
						  JOIN(0, 2, .timeout_ns = 2 * PATIENCE) :
						  placed_as_first_of_2(2 * PATIENCE);
		struct background job;

		OK(shmbell_ring(g, kind == SILENT ? 0 : 1, 4));
		if (kind == INTERRUPTED)
			shmbell_interrupt(g);
		background(&job, leave_now, g);
		FINISHES(0, &job);
	}
}
