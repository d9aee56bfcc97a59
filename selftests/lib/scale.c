// SPDX-License-Identifier: MIT
/* The promise that 256 ranks are cheap. */
#include "suite.h"

#define RANKS 256
/* So many processes take a sanitizer minutes. These still pass one 64-bit word of ranks. */
#define SHARING (SANITIZED ? 66 : RANKS)
/* Over a network each pair has a connection, and here one machine pays for them all. */
#define PROCESSES (has(MEMORY) ? SHARING : 24)
#define LONG_WAIT (4 * PATIENCE)

/* Without the module, a peer is a socket, or the eventfd that the ivshmem protocol gives it. */
static int descriptors_per_peer(void)
{
	/* UCX may connect in each direction, and rank 0 has the roster's connection too. */
	if (scheme_is("ucx:"))
		return 3;
	return !scheme_is("kernel:") && !scheme_is("device:");
}

static void check_costs(void)
{
	struct mappings mappings;

	list_region_mappings(&mappings);
	/* A machine's region also has address space for each rank's spool. */
	CHECK_LE(mappings.bytes, PROCESSES * (scheme_is("ucx:") ? 11 : 2) * MIB);
	CHECK_LE(count_descriptors(), board->value[0] + descriptors_per_peer() * PROCESSES);
}

static void be_one_of_many(struct shmbell_group *g)
{
	int me = shmbell_rank(g), next = (me + 1) % PROCESSES,
	    previous = (me + PROCESSES - 1) % PROCESSES;
	uint32_t all[RANKS], mine = me * 7;

	OK(shmbell_barrier(g, LONG_WAIT));
	OK(put(g, next, me, 40 * KIB));
	OK(take_next(g, previous, previous, 40 * KIB));
	OK(shmbell_allgather(g, &mine, sizeof(mine), all, LONG_WAIT));
	for (int rank = 0; rank < PROCESSES; rank++)
		CHECK_EQ(all[rank], rank * 7);
	if (me) {
		OK(put_within(g, 0, 1000 + me, KIB, 0));
		CHECK_EQ(bells_rung(g), 1);
	} else {
		for (int rank = PROCESSES - 1; rank; rank--)
			OK(take(g, SHMBELL_ANY_RANK, 1000 + rank, KIB));
		OK(shmbell_ring(g, SHMBELL_ALL_RANKS, 1));
	}
	check_costs();
	OK(shmbell_barrier(g, LONG_WAIT));
}

static void count_in_a_pair(struct shmbell_group *g)
{
	OK(shmbell_barrier(g, PATIENCE));
	if (!shmbell_rank(g))
		board->value[0] = count_descriptors();
	OK(shmbell_barrier(g, PATIENCE));
}

CASE(the_largest_group_of_processes_works_and_is_cheap, ALL_CALLS)
{
	ON_ALL_RANKS(count_in_a_pair, 2);
	ON_ALL_RANKS(be_one_of_many, PROCESSES);
}

static void take_large(struct shmbell_group *g)
{
	OK(take(g, 0, 1, LARGE));
	die(g);
}

CASE(the_last_of_256_ranks_gets_large_messages_and_can_die, MESSAGES | DEATHS)
{
	struct shmbell_group *g = JOIN(0, RANKS, .timeout_ns = PATIENCE);

	SPAWN(take_large, RANKS - 1, RANKS);
	OK(put(g, RANKS - 1, 1, LARGE));
	GIVES(-ECONNRESET, recv_nothing(g, SHMBELL_ANY_RANK, PATIENCE));
	SAYS("rank 255");
}

CASE(so_does_the_last_of_4096_on_a_network, MESSAGES | DEATHS)
{
	struct shmbell_group *g;

	REQUIRE(scheme_is("ucx:"), "only ucx: takes more than 256 ranks");
	g = JOIN(0, 4096, .timeout_ns = PATIENCE);
	SPAWN(take_large, 4095, 4096);
	OK(put(g, 4095, 1, LARGE));
	GIVES(-ECONNRESET, recv_nothing(g, SHMBELL_ANY_RANK, PATIENCE));
	SAYS("rank 4095");
}
