// SPDX-License-Identifier: MIT
/* How many packets and bytes the exchange engine sends, within machines and between them. */
#include <dlfcn.h>
#include <stdlib.h>

#include <shmbell/collective.h>
#include <shmbell/team.h>

#include "support/net.h"

/* Last, so that it leaves our ARRAY_SIZE alone. */
#include <kselftest_harness.h>

#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 150

#define WORD sizeof(uint32_t)

enum kind {
	BARRIER,
	BROADCAST,
	ALLGATHER,
	ALLREDUCE,
	REDUCE,
	REDUCE_SCATTER,
};

static const struct layout {
	int ranks;
	struct placement placement;
} layouts[] = {
	{ 4, { PLACED_IN_BLOCKS, 2 } }, { 16, { PLACED_IN_BLOCKS, 4 } },
	{ 11, { PLACED_IN_TURN, 3 } },	{ 13, { PLACED_AT_RANDOM, 5 } },
	{ 7, { PLACED_IN_BLOCKS, 1 } }, { 6, { PLACED_NOWHERE, 0 } },
	{ 5, { PLACED_IN_TURN, 1 } },
};

/* Of the latest call. */
static struct traffic within, between;
static uint64_t busiest; /* the most bytes that one machine has sent to others */
static int most_flying;
static uint64_t machines;

static void begin(struct layout layout)
{
	struct rankset used = { 0 };

	net_begin_calm(layout.ranks, layout.placement);
	machines = 0;
	for (int rank = 0; rank < ranks; rank++) {
		machines += !rankset_has(&used, nodes[rank]->machine);
		rankset_add(&used, nodes[rank]->machine);
	}
}

static void count_traffic(void)
{
	static uint64_t sent[MAX_GROUP_RANKS];

	memset(sent, 0, sizeof(sent));
	within = between = (struct traffic){ 0 };
	busiest = 0;
	for (int rank = 0; rank < ranks; rank++) {
		struct node *node = nodes[rank];

		within.packets += node->within.packets;
		within.bytes += node->within.bytes;
		between.packets += node->between.packets;
		between.bytes += node->between.bytes;
		sent[node->machine] += node->between.bytes;
		busiest = max_u64(busiest, sent[node->machine]);
		node->within = node->between = (struct traffic){ 0 };
	}
}

/* In place. The root is the last rank. */
static int start(struct node *node, enum kind kind, uint32_t *data, size_t words)
{
	struct shmbell_request **request = &node->drill.request;
	struct shmbell_group *g = node->group;

	switch (kind) {
	case BARRIER:
		return shmbell_ibarrier(g, request);
	case BROADCAST:
		return shmbell_ibroadcast(g, ranks - 1, data, words * WORD, request);
	case ALLGATHER:
		return shmbell_iallgather(g, data + shmbell_rank(g) * words, words * WORD, data,
					  request);
	case ALLREDUCE:
		return shmbell_iallreduce(g, data, words, SHMBELL_UINT32, SHMBELL_SUM, data,
					  request);
	case REDUCE:
		return shmbell_ireduce(g, ranks - 1, data, words, SHMBELL_UINT32, SHMBELL_SUM, data,
				       request);
	default:
		return shmbell_ireduce_scatter(g, data, words, SHMBELL_UINT32, SHMBELL_SUM, data,
					       request);
	}
}

/* Word i of a rank's buffer is at first its rank + i. */
static uint32_t expected(enum kind kind, int rank, size_t words, size_t i)
{
	if (kind == BROADCAST || kind == ALLGATHER)
		return (uint32_t)((kind == BROADCAST ? (size_t)ranks - 1 : i / words) + i);
	if (kind == REDUCE && rank != ranks - 1)
		return (uint32_t)(rank + i);
	if (kind == REDUCE_SCATTER)
		i += rank * words;
	return (uint32_t)(ranks * (ranks - 1) / 2 + ranks * i);
}

/* All ranks make one call with blocks of @bytes, and must get the right result. */
static void run(enum kind kind, size_t bytes)
{
	size_t words = bytes / WORD;
	size_t each = kind == ALLGATHER || kind == REDUCE_SCATTER ? words * ranks : words;
	uint32_t *all = malloc(each * ranks * WORD + 1);

	MUST(all);
	for (int rank = 0; rank < ranks; rank++) {
		uint32_t *data = all + rank * each;

		for (size_t i = 0; i < each; i++)
			data[i] = (uint32_t)(rank + i);
		MUST(!start(nodes[rank], kind, data, words));
	}
	most_flying = net_settle();
	for (int rank = 0; rank < ranks; rank++) {
		MUST(!shmbell_request_wait(nodes[rank]->group, &nodes[rank]->drill.request, NULL,
					   0));
		for (size_t i = 0; i < (kind == ALLGATHER ? each : words); i++)
			MUST(all[rank * each + i] ==
			     expected(kind, shmbell_rank(nodes[rank]->group), words, i));
	}
	free(all);
	count_traffic();
}

/* Only leaders use the network, and each other rank sends one packet and takes one. */
static void check_meeting(void)
{
	uint64_t levels = 0;

	while (1U << levels < machines)
		levels++;
	MUST(between.packets == machines * levels);
	MUST(within.packets == 2 * (ranks - machines));
}

static void check_barrier(void)
{
	run(BARRIER, 0);
	check_meeting();
	MUST(!between.bytes && !within.bytes);
}

static void check_copies(enum kind kind, size_t bytes)
{
	run(kind, bytes);
	MUST(between.bytes == (machines - 1) * bytes * (kind == ALLGATHER ? ranks : 1));
}

static void check_short_allreduce(void)
{
	run(ALLREDUCE, 8);
	check_meeting();
	MUST(between.bytes == machines * (machines - 1) * 8);
}

/* In a ring, every byte takes machines - 1 hops to be reduced, and as many to get to all. */
static void check_long_reduction(enum kind kind, size_t bytes)
{
	uint64_t times = kind == ALLREDUCE ? 2 : kind == REDUCE_SCATTER ? ranks : 1;

	run(kind, bytes);
	MUST(between.bytes == (machines - 1) * times * bytes);
	MUST(within.bytes == (ranks - machines) * times * bytes);
}

TEST(a_barrier_takes_log_n_packets_from_each_machine)
{
	for (size_t i = 0; i < ARRAY_SIZE(layouts); i++) {
		begin(layouts[i]);
		check_barrier();
		check_short_allreduce();
	}
}

TEST(a_block_comes_to_each_machine_once)
{
	for (size_t i = 0; i < ARRAY_SIZE(layouts); i++) {
		begin(layouts[i]);
		check_copies(BROADCAST, 12);
		check_copies(BROADCAST, 3 * MIB + 4);
		check_copies(ALLGATHER, 12);
		check_copies(ALLGATHER, 60000);
		check_copies(ALLGATHER, 300000);
	}
}

TEST(long_reductions_move_what_a_ring_does)
{
	for (size_t i = 0; i < ARRAY_SIZE(layouts); i++) {
		size_t bytes;

		begin(layouts[i]);
		bytes = machines * 240 * KIB;
		check_long_reduction(ALLREDUCE, bytes);
		MUST(busiest == 2 * (machines - 1) * bytes / machines);
		check_long_reduction(ALLREDUCE, 200004);
		check_long_reduction(REDUCE, 3 * MIB + 4);
		check_long_reduction(REDUCE_SCATTER, 300004);
	}
}

TEST(several_pieces_are_under_way_but_not_all)
{
	begin((struct layout){ 2, { PLACED_IN_BLOCKS, 1 } });
	for (enum kind kind = BROADCAST; kind <= REDUCE_SCATTER; kind++) {
		run(kind, 16 * MIB);
		MUST(most_flying >= 4 && most_flying <= 32);
	}
}

/* Its order is neither the group's nor that of the machines. */
TEST(a_team_goes_by_machines_too)
{
	int made = 0;

	begin((struct layout){ 12, { PLACED_IN_BLOCKS, 4 } });
	for (int turns = 0; made < ranks; turns++) {
		struct node *node = nodes[turns % ranks];

		MUST(turns < MAX_TURNS);
		if (!node->made &&
		    !shmbell_split(node->joined, 0, node->rank * 5 % ranks, &node->made, 0))
			made++;
		node->group = node->made;
		net_settle();
	}
	count_traffic();
	check_barrier();
	check_long_reduction(ALLREDUCE, MIB);
}

/* They take 2 GiB, and several times as many addresses, for which ASan keeps a shadow. */
static bool fits_in_memory(void)
{
	return sizeof(long) == 8 && !dlsym(RTLD_DEFAULT, "__asan_init");
}

static void check_largest_group(int each)
{
	begin((struct layout){ MAX_GROUP_RANKS, { PLACED_IN_BLOCKS, each } });
	check_barrier();
	check_short_allreduce();
	check_copies(BROADCAST, 12);
	check_copies(BROADCAST, 68 * KIB);
	check_copies(ALLGATHER, 4);
	check_long_reduction(ALLREDUCE, 4 * KIB);
	check_long_reduction(REDUCE, 4 * KIB);
}

TEST(so_do_4096_ranks_on_16_machines)
{
	if (!fits_in_memory())
		SKIP(return, "4096 endpoints take too much memory in this build");
	check_largest_group(256);
}

TEST(so_do_4096_ranks_on_512_machines)
{
	if (!fits_in_memory())
		SKIP(return, "4096 endpoints take too much memory in this build");
	check_largest_group(8);
}

TEST_HARNESS_MAIN
