// SPDX-License-Identifier: MIT
/* A group with more ranks than a region takes, on four machines. Runs under ./enter. */
#include <shmbell/collective.h>
#include <shmbell/team.h>

#include "../lib/suite.h"

#define MACHINES 4 /* rank R runs on machine R % MACHINES */
#define RANKS 320
#define VICTIM 301
#define LONG_WAIT (4 * PATIENCE)

/* One for each neighbour in the region, some for the library, and a few connections. */
#define MOST_DESCRIPTORS (RANKS / MACHINES + 60)

static void check_sum(struct shmbell_group *g, int mine, int expected)
{
	int32_t given = mine, sum;

	OK(shmbell_allreduce(g, &given, 1, SHMBELL_INT32, SHMBELL_SUM, &sum, LONG_WAIT));
	CHECK_EQ(sum, expected);
}

static void pass_on(struct shmbell_group *g, int distance)
{
	int rank = shmbell_rank(g), from = (rank + RANKS - distance) % RANKS;

	OK(put(g, (rank + distance) % RANKS, rank, 2 * KIB));
	OK(take_next(g, from, from, 2 * KIB));
}

static void share_the_machine(struct shmbell_group *g)
{
	int rank = shmbell_rank(g), ranks = RANKS / MACHINES;
	struct shmbell_group *machine;

	*(int *)shmbell_memory(g, rank, NULL) = rank;
	OK(shmbell_split_machine(g, &machine, LONG_WAIT));
	CHECK_EQ(shmbell_ranks(machine), ranks);
	CHECK_EQ(shmbell_rank(machine), rank / MACHINES);
	check_sum(machine, 1, ranks);
	CHECK_EQ(*(int *)shmbell_memory(machine, (rank / MACHINES + 1) % ranks, NULL),
		 (rank + MACHINES) % RANKS);
	shmbell_leave(machine);
}

static void be_one_of_the_crowd(int rank)
{
	const int sum = RANKS * (RANKS - 1) / 2;
	struct shmbell_group *g, *survivors;

	SYS(unsetenv("SHMBELL_MACHINE_RANKS"));
	scheme_place_rank(rank);
	OK(shmbell_join(address, CONFIG(rank, RANKS, .memory_bytes = KIB, .timeout_ns = LONG_WAIT),
			&g));
	OK(shmbell_barrier(g, LONG_WAIT));
	pass_on(g, MACHINES);
	pass_on(g, 1);
	check_sum(g, rank, sum);
	share_the_machine(g);
	counter_add(&board->step);
	if (rank == VICTIM) {
		await(RANKS);
		die(g);
	}
	GIVES(-ECONNRESET, recv_nothing(g, VICTIM, LONG_WAIT));
	OK(shmbell_shrink(g, &survivors, LONG_WAIT));
	CHECK_EQ(shmbell_rank(survivors), rank - (rank > VICTIM));
	check_sum(survivors, rank, sum - VICTIM);
	/* Rank 0 keeps the roster and leads the shrink, and UCX may connect in each direction. */
	CHECK_LE(count_descriptors(), MOST_DESCRIPTORS + (rank ? 0 : 3 * RANKS));
	OK(shmbell_barrier(survivors, LONG_WAIT));
	/* In this order, so that the team ends with the rank and nobody needs telling. */
	shmbell_leave(g);
	shmbell_leave(survivors);
	exit(0);
}

CASE(it_works_with_few_connections_and_outlives_a_death, 0)
{
	pid_t pids[RANKS];

	REQUIRE(getenv("SHMBELL_TEST_NETNS") && scheme_is("ucx:"),
		"needs SHMBELL_TEST_SCHEME=ucx: under selftests/netns/enter");
	prepare_group(CONFIG(0, RANKS));
	for (int rank = 0; rank < RANKS; rank++)
		pids[rank] = start(be_one_of_the_crowd, rank);
	for (int rank = 0; rank < RANKS; rank++)
		(rank == VICTIM ? reap_killed : reap)(pids[rank]);
}
