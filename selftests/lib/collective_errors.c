// SPDX-License-Identifier: MIT
/* Collectives whose ranks disagree, and those with bad arguments. */
#include "suite.h"
#include "support/tasks.h"

#define RANKS 3

/* It fails on every rank, and so does the next one, until they regroup. */
static void disagree(struct task *t)
{
	static int turn;
	struct shmbell_group *g = t->g;

	if ((turn++ + shmbell_rank(g)) % 3) {
		GIVES(-EINVAL, task_call(t, PATIENCE));
	} else {
		OK(task_start(t));
		GIVES(-EINVAL, task_wait(t, PATIENCE));
		CHECK(!t->request);
	}
	task_free(t);
	GIVES(-EINVAL, shmbell_barrier(g, PATIENCE));
	OK(shmbell_regroup(g, PATIENCE));
}

static void mix_kinds(struct shmbell_group *g)
{
	for (int most = 0; most < KINDS; most++) {
		for (int odd = 0; odd < most; odd++) {
			int kind = shmbell_rank(g) == (most + odd) % RANKS ? odd : most;
			struct task t = task_prepare(g, RECIPE(kind, 8, .shape = LEVEL));

			disagree(&t);
		}
		perform(g, RECIPE(most, 8));
	}
}

CASE(no_kind_matches_another_nor_an_even_call_an_uneven_one, COLLECTIVES)
{
	ON_ALL_RANKS(mix_kinds, RANKS);
}

enum difference {
	IN_SIZE,
	IN_EMPTINESS,
	IN_ROOT,
	IN_TYPE,
	IN_OPERATION,
	DIFFERENCES
};

static void differ(struct shmbell_group *g, int kind, int difference, size_t bytes)
{
	bool odd = shmbell_rank(g) == (kind + difference) % RANKS;
	struct recipe recipe = { .kind = kind, .bytes = bytes, .shape = LEVEL };
	struct task t;

	if ((difference == IN_ROOT && !has_root(kind)) ||
	    (difference >= IN_TYPE && kind < ALLREDUCE))
		return;
	if (odd && difference <= IN_EMPTINESS)
		recipe.bytes = difference == IN_SIZE ? 200 * KIB : 0;
	recipe.root = odd && difference == IN_ROOT;
	t = task_prepare(g, &recipe);
	if (odd && difference == IN_TYPE)
		t.type = SHMBELL_INT32;
	if (odd && difference == IN_OPERATION)
		t.operation = SHMBELL_MAX;
	disagree(&t);
}

static void mix_arguments(struct shmbell_group *g)
{
	for (int kind = BROADCAST; kind < KINDS; kind++) {
		for (int difference = 0; difference < DIFFERENCES; difference++)
			differ(g, kind, difference, 8);
		for (int difference = IN_ROOT; difference < DIFFERENCES; difference++) {
			differ(g, kind, difference, 0);
			differ(g, kind, difference, 40 * KIB);
		}
		perform(g, RECIPE(kind, 8));
	}
}

CASE(sizes_roots_types_and_operations_must_agree, COLLECTIVES)
{
	ON_ALL_RANKS(mix_arguments, RANKS);
}

/* Rank 1, the root, is wrong about one block; or about two, so that the total is right. */
static void miscount(struct shmbell_group *g, int kind, int block, bool twice)
{
	struct task t = task_prepare(g, RECIPE(kind, 40, 1, .shape = LEVEL));
	size_t *sizes = t.out.blocks > 1 ? t.out.sizes : t.in.sizes;

	if (shmbell_rank(g) == 1) {
		sizes[block]--;
		sizes[(block + 1) % RANKS] += twice;
	}
	disagree(&t);
}

static void miscount_each_block(struct shmbell_group *g)
{
	for (int kind = 0; kind < KINDS; kind++) {
		if (!is_uneven(kind))
			continue;
		for (int block = 0; block < RANKS; block++) {
			miscount(g, kind, block, false);
			miscount(g, kind, block, true);
		}
		perform(g, RECIPE(kind, 40));
	}
}

CASE(one_wrong_size_fails_an_uneven_call_on_all_ranks, COLLECTIVES)
{
	ON_ALL_RANKS(miscount_each_block, RANKS);
}

#define REFUSED(t) refused_at(HERE, t)

static void refused_at(const char *where, struct task t)
{
	const char *what = text("kind %d", t.recipe.kind);

	check_result(where, what, -EINVAL, task_call(&t, PATIENCE));
	check_result(where, what, -EINVAL, task_start(&t));
	CHECK(!t.request);
}

static void refuse_side(struct task *t, struct side *side)
{
	const struct side good = *side;
	bool counted = is_uneven(t->recipe.kind) && side->blocks > 1;

	side->data = NULL;
	REFUSED(*t);
	*side = good;
	if (!counted)
		return;
	side->sizes = (size_t[]){ SIZE_MAX / 2 + 1, SIZE_MAX / 2 + 1 };
	side->offsets = (size_t[]){ 0, SIZE_MAX / 2 + 1 };
	REFUSED(*t);
	*side = good;
	side->offsets = (size_t[]){ 0, SIZE_MAX - 3 };
	if (t->recipe.kind != REDUCE_SCATTERV)
		REFUSED(*t);
	*side = good;
}

static void refuse_kind(struct shmbell_group *g, int kind)
{
	struct task good = task_prepare(g, RECIPE(kind, 8, .shape = LEVEL)), t;
	const int roots[] = { 2, SHMBELL_ANY_RANK, 1 << 16 };
	const int numbers[] = { 0, -1, 14, 257 };

	good.recipe.shape = STREWN;
	GIVES(-EINVAL, task_call(&good, -1));
	t = good;
	t.g = NULL;
	REFUSED(t);
	for (size_t i = 0; has_root(kind) && i < ARRAY_SIZE(roots); i++) {
		t = good;
		t.recipe.root = roots[i];
		REFUSED(t);
	}
	for (size_t i = 0; kind >= ALLREDUCE && i < 2 * ARRAY_SIZE(numbers); i++) {
		t = good;
		*(i % 2 ? &t.type : &t.operation) = numbers[i / 2];
		REFUSED(t);
	}
	t = good;
	if (kind > BROADCAST)
		refuse_side(&t, &t.in);
	if (kind != BARRIER && kind != EXSCAN)
		refuse_side(&t, &t.out);
	/* Twice this wraps round to a small number. */
	t.in.sizes = t.out.sizes = (size_t[]){ SIZE_MAX / 2 + 2, 0 };
	if (kind != BARRIER)
		REFUSED(t);
	task_free(&good);
}

static void refuse_missing_arrays(struct shmbell_group *g)
{
	const size_t sizes[] = { 4, 4 };
	char x[8] = { 0 }, y[8];

	GIVES(-EINVAL, shmbell_allgatherv(g, x, 4, y, NULL, NULL, PATIENCE));
	GIVES(-EINVAL, shmbell_gatherv(g, 0, x, 4, y, NULL, NULL, PATIENCE));
	GIVES(-EINVAL, shmbell_scatterv(g, 0, x, NULL, NULL, y, 4, PATIENCE));
	GIVES(-EINVAL, shmbell_alltoallv(g, x, NULL, NULL, y, sizes, NULL, PATIENCE));
	GIVES(-EINVAL, shmbell_alltoallv(g, x, sizes, NULL, y, NULL, NULL, PATIENCE));
	GIVES(-EINVAL, shmbell_reduce_scatterv(g, x, NULL, SHMBELL_INT8, SHMBELL_OR, y, PATIENCE));
	GIVES(-EINVAL, shmbell_ibarrier(g, NULL));
	GIVES(-EINVAL, shmbell_ialltoall(g, x, 4, y, NULL));
}

static void make_mistakes_on_rank_0(struct shmbell_group *g)
{
	if (!shmbell_rank(g))
		refuse_missing_arrays(g);
	for (int kind = 0; kind < KINDS; kind++) {
		if (!shmbell_rank(g))
			refuse_kind(g, kind);
		perform(g, RECIPE(kind, 8));
	}
}

CASE(bad_and_overflowing_arguments_enter_nothing, COLLECTIVES)
{
	ON_ALL_RANKS(make_mistakes_on_rank_0, 2);
}
