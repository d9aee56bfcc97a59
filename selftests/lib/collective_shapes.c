// SPDX-License-Identifier: MIT
/* Every collective moves the right bytes, whatever its sizes, root, buffers and manner of calling. */
#include "suite.h"
#include "support/tasks.h"

enum manner {
	BLOCKING,
	REQUESTED,
	RESUMED, /* with timeout 0, whenever the descriptor says so */
	MANNERS
};

static void resume(struct task *t)
{
	int fd = shmbell_fd(t->g), result;

	CHECK_GE(fd, 0);
	while ((result = task_call(t, 0)) == -EAGAIN)
		if (!shmbell_arm(t->g))
			CHECK(readable(fd, PATIENCE));
	OK(result);
}

/* At some turns all ranks call in one manner, and at others each in its own. */
static void run(struct shmbell_group *g, struct recipe recipe)
{
	static uint64_t state;
	static uint32_t turn;
	uint32_t manner = random_below(&state, MANNERS + 1);
	struct task t;

	recipe.seed = ++turn * 2 + random_below(&state, 2);
	t = task_prepare(g, &recipe);
	switch (manner < MANNERS ? manner : (turn + shmbell_rank(g)) % MANNERS) {
	case BLOCKING:
		OK(task_call(&t, PATIENCE));
		break;
	case REQUESTED:
		OK(task_start(&t));
		OK(task_wait(&t, PATIENCE));
		break;
	default:
		resume(&t);
	}
	task_finish(&t);
}

/* Every kind once. Their roots, placings and shapes go round from one call of this to the next. */
static void run_kinds(struct shmbell_group *g, size_t bytes)
{
	static int round;

	for (int kind = 0; kind < KINDS; kind++)
		run(g, *RECIPE(kind, bytes, (round + kind) % shmbell_ranks(g),
			       (round + kind) % PLACINGS, (round + kind) / PLACINGS % 2));
	round++;
}

static void run_placings(struct shmbell_group *g, size_t bytes)
{
	for (int placing = 0; placing < PLACINGS; placing++)
		run_kinds(g, bytes);
}

static void use_short_blocks(struct shmbell_group *g)
{
	run_kinds(g, 0);
	run_kinds(g, 1);
	run_placings(g, 61);
	run_placings(g, 1021);
	for (int kind = 0; kind < KINDS; kind++)
		for (int root = 0; has_root(kind) && root < shmbell_ranks(g); root++)
			run(g, *RECIPE(kind, 100, root, root % 2 ? IN_PLACE : APART, STREWN));
}

/* Around the sizes at which a library may change its method. */
static void use_middling_blocks(struct shmbell_group *g)
{
	size_t edge = 32 * KIB / shmbell_ranks(g) / 4 * 4;

	run_kinds(g, edge - 4);
	run_kinds(g, edge);
	run_kinds(g, edge + 1);
	run_kinds(g, edge + 4);
}

static void use_short_and_middling_blocks(struct shmbell_group *g)
{
	use_short_blocks(g);
	use_middling_blocks(g);
}

CASE(every_collective_on_1_rank, COLLECTIVES)
{
	ON_ALL_RANKS(use_short_and_middling_blocks, 1);
}

CASE(every_collective_on_2_ranks, COLLECTIVES)
{
	ON_ALL_RANKS(use_short_and_middling_blocks, 2);
}

CASE(every_collective_on_3_ranks, COLLECTIVES)
{
	ON_ALL_RANKS(use_short_and_middling_blocks, 3, STEPWISE);
}

CASE(every_collective_on_5_ranks, COLLECTIVES)
{
	ON_ALL_RANKS(use_short_and_middling_blocks, 5);
}

static void be_one_of_17(struct shmbell_group *g)
{
	run_kinds(g, 13);
	use_middling_blocks(g);
	run_kinds(g, 20 * KIB + 3);
}

CASE(every_collective_on_17_ranks, COLLECTIVES)
{
	ON_ALL_RANKS(be_one_of_17, 17);
}

static void use_long_blocks(struct shmbell_group *g)
{
	run_kinds(g, 128 * KIB);
	run_placings(g, 270 * KIB + 5);
}

static void use_longer_blocks(struct shmbell_group *g)
{
	run_kinds(g, 512 * KIB);
	run_kinds(g, MIB + 9 * KIB + 1);
}

CASE(blocks_may_take_many_pieces, COLLECTIVES)
{
	ON_ALL_RANKS(use_long_blocks, 3, .store_bytes = 4 * KIB);
	ON_ALL_RANKS(use_longer_blocks, 2);
}

CASE(a_lone_rank_may_have_long_blocks, COLLECTIVES)
{
	ON_ALL_RANKS(use_long_blocks, 1);
}
