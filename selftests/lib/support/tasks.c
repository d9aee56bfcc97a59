// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "scheme.h"
#include "tasks.h"
#include "traffic.h"

#define GUARD 0x5a
#define MARGIN ((size_t)67) /* odd, so that outputs are not aligned */

#define UNCHECKED __attribute__((no_sanitize("thread", "address", "undefined")))

bool is_uneven(enum kind kind)
{
	return kind == ALLGATHERV || kind == GATHERV || kind == SCATTERV || kind == ALLTOALLV ||
	       kind == REDUCE_SCATTERV;
}

static bool root_gives(enum kind kind)
{
	return kind == BROADCAST || kind == SCATTER || kind == SCATTERV;
}

static bool root_takes(enum kind kind)
{
	return kind == GATHER || kind == GATHERV || kind == REDUCE;
}

bool has_root(enum kind kind)
{
	return root_gives(kind) || root_takes(kind);
}

static bool gives_each_its_own(enum kind kind)
{
	return (kind >= SCATTER && kind <= ALLTOALLV) || kind == REDUCE_SCATTER ||
	       kind == REDUCE_SCATTERV;
}

static bool keeps_givers_apart(enum kind kind)
{
	return (kind >= ALLGATHER && kind <= GATHERV) || kind == ALLTOALL || kind == ALLTOALLV;
}

static size_t unit(enum kind kind)
{
	return kind >= ALLREDUCE ? sizeof(float) : 1;
}

static uint64_t block_seed(const struct recipe *r, int giver, int taker)
{
	return (uint64_t)r->seed << 16 | giver << 8 | (gives_each_its_own(r->kind) ? taker : 0);
}

static size_t block_size(const struct recipe *r, int giver, int taker)
{
	size_t most = (r->bytes + unit(r->kind) - 1) / unit(r->kind);
	uint64_t state;

	if (!is_uneven(r->kind) || r->shape == LEVEL)
		return most;
	/* One buffer means the same size in both directions. */
	if (r->kind == ALLTOALLV && r->placing >= IN_PLACE && giver > taker)
		state = block_seed(r, taker, giver);
	else
		state = block_seed(r, keeps_givers_apart(r->kind) ? giver : 0, taker);
	switch (random_below(&state, 4)) {
	case 0:
		return 0;
	case 1:
		return random_below(&state, (uint32_t)most + 1);
	default:
		return most;
	}
}

static void lay_out(struct task *t, struct side *side, bool parts)
{
	const struct recipe *r = &t->recipe;
	bool strewn = parts && is_uneven(r->kind) && r->shape == STREWN && r->kind < ALLREDUCE;
	int me = shmbell_rank(t->g), turn = me + (side == &t->in && r->placing < IN_PLACE);

	side->blocks = parts ? shmbell_ranks(t->g) : 1;
	side->sizes = allocate(side->blocks * sizeof(size_t));
	side->offsets = allocate(side->blocks * sizeof(size_t));
	for (int i = 0; i < side->blocks; i++) {
		int rank = strewn ? (side->blocks - i + turn) % side->blocks : i;

		side->sizes[rank] = side == &t->in ? block_size(r, me, rank) :
						     block_size(r, parts ? rank : r->root, me);
		side->offsets[rank] = side->bytes + (strewn ? (i * 5 + 3) % 8 : 0);
		side->bytes = side->offsets[rank] + side->sizes[rank] * unit(r->kind);
	}
}

/* Replace @sum by @count floats that @seed chooses, or add them to it. */
static UNCHECKED void put_floats(char *sum, size_t count, uint64_t seed, bool add)
{
	uint32_t state = (uint32_t)random_next(&seed);
	/* With few bits, the order of a sum makes no difference. */
	uint32_t mask = scheme_spans_machines() ? 0x81ff0000 : 0x87ffffff;

	for (; count; count--, sum += sizeof(float), state += 0x9e3779b9) {
		uint32_t bits = (state & mask) | 0x40000000;
		float value, before;

		__builtin_memcpy(&value, &bits, sizeof(value));
		__builtin_memcpy(&before, sum, sizeof(before));
		value = add ? before + value : value;
		__builtin_memcpy(sum, &value, sizeof(value));
	}
}

static void fill_input(const struct task *t)
{
	for (int i = 0; t->in.used && i < t->in.blocks; i++) {
		uint64_t seed = block_seed(&t->recipe, shmbell_rank(t->g), i);
		char *block = t->in.data + t->in.offsets[i];

		if (t->recipe.kind >= ALLREDUCE)
			put_floats(block, t->in.sizes[i], seed, false);
		else
			pattern_fill(block, t->in.sizes[i], seed);
	}
}

static void fill_output(const struct task *t, char *data)
{
	const struct recipe *r = &t->recipe;
	int me = shmbell_rank(t->g);
	int terms = r->kind == SCAN ? me + 1 : r->kind == EXSCAN ? me : shmbell_ranks(t->g);

	for (int giver = 0; r->kind >= ALLREDUCE && giver < terms; giver++)
		put_floats(data, t->out.sizes[0], block_seed(r, giver, me), giver);
	for (int i = 0; r->kind < ALLREDUCE && i < t->out.blocks; i++)
		pattern_fill(data + t->out.offsets[i], t->out.sizes[i],
			     block_seed(r, keeps_givers_apart(r->kind) ? i : r->root, me));
}

static char *copy_of(const char *data, size_t bytes)
{
	return memcpy(allocate(bytes), data, bytes);
}

static void make_source(struct task *t)
{
	size_t page = getpagesize(), bytes = t->in.bytes;
	bool protect = t->recipe.placing == READ_ONLY;

	if (protect) {
		t->source_bytes = (bytes / page + 2) * page;
		t->source = mmap(NULL, t->source_bytes, PROT_READ | PROT_WRITE,
				 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		CHECK(t->source != MAP_FAILED);
		t->in.data = t->source + t->source_bytes - page - bytes;
	} else {
		t->in.data = t->source = memset(allocate(bytes), ~GUARD, bytes);
	}
	fill_input(t);
	if (protect) {
		SYS(mprotect(t->source, t->source_bytes - page, PROT_READ));
		SYS(mprotect(t->in.data + bytes, page, PROT_NONE));
	} else {
		t->original = copy_of(t->source, bytes);
	}
}

struct task task_prepare(struct shmbell_group *g, const struct recipe *r)
{
	struct task t = { .g = g, .recipe = *r, .type = SHMBELL_FLOAT32, .operation = SHMBELL_SUM };
	int me = shmbell_rank(g);
	bool shared;

	t.in.used = r->kind != BARRIER && (!root_gives(r->kind) || me == r->root);
	t.out.used = r->kind != BARRIER && (!root_takes(r->kind) || me == r->root);
	shared = t.in.used && t.out.used && (r->placing >= IN_PLACE || r->kind == BROADCAST);
	lay_out(&t, &t.in, gives_each_its_own(r->kind));
	lay_out(&t, &t.out, keeps_givers_apart(r->kind));
	t.room_bytes = (shared && t.in.bytes > t.out.bytes ? t.in.bytes : t.out.bytes) + 2 * MARGIN;
	t.room = memset(allocate(t.room_bytes), GUARD, t.room_bytes);
	t.in.data = t.out.data = t.room + MARGIN;
	if (shared && !gives_each_its_own(r->kind) && keeps_givers_apart(r->kind))
		t.in.data += t.out.offsets[me];
	if (shared && gives_each_its_own(r->kind) && !keeps_givers_apart(r->kind) &&
	    (r->placing == IN_PLACE || r->kind < ALLREDUCE))
		t.out.data += t.in.offsets[me];
	if (shared)
		fill_input(&t);
	else if (t.in.used)
		make_source(&t);
	t.wanted = copy_of(t.room, t.room_bytes);
	if (t.out.used)
		fill_output(&t, t.wanted + (t.out.data - t.room));
	t.out.used &= r->kind != EXSCAN || me;
	return t;
}

/* The side as the call gets it. */
static struct side given(const struct task *t, struct side side)
{
	if (t->recipe.shape != STREWN)
		side.offsets = NULL;
	if (t->recipe.seed % 2 && !side.bytes)
		side.data = NULL;
	return t->recipe.seed % 2 && !side.used ? (struct side){ 0 } : side;
}

#define CALL(name, ...)                                          \
	(request ? shmbell_i##name(t->g, __VA_ARGS__, request) : \
		   shmbell_##name(t->g, __VA_ARGS__, timeout))

static int call_reduction(struct task *t, struct shmbell_request **request, int64_t timeout)
{
	const struct side in = given(t, t->in), out = given(t, t->out);
	int type = t->type, operation = t->operation;
	size_t count = t->in.sizes[0];

	switch (t->recipe.kind) {
	case ALLREDUCE:
		return CALL(allreduce, in.data, count, type, operation, out.data);
	case REDUCE:
		return CALL(reduce, t->recipe.root, in.data, count, type, operation, out.data);
	case REDUCE_SCATTER:
		return CALL(reduce_scatter, in.data, count, type, operation, out.data);
	case REDUCE_SCATTERV:
		return CALL(reduce_scatterv, in.data, in.sizes, type, operation, out.data);
	case SCAN:
		return CALL(scan, in.data, count, type, operation, out.data);
	default:
		return CALL(exscan, in.data, count, type, operation, out.data);
	}
}

static int call(struct task *t, struct shmbell_request **request, int64_t timeout)
{
	const struct side in = given(t, t->in), out = given(t, t->out);
	size_t gives = t->in.sizes[0], takes = t->out.sizes[0];
	int root = t->recipe.root;

	switch (t->recipe.kind) {
	case BARRIER:
		return request ? shmbell_ibarrier(t->g, request) : shmbell_barrier(t->g, timeout);
	case BROADCAST:
		return CALL(broadcast, root, out.data, takes);
	case ALLGATHER:
		return CALL(allgather, in.data, gives, out.data);
	case ALLGATHERV:
		return CALL(allgatherv, in.data, gives, out.data, out.sizes, out.offsets);
	case GATHER:
		return CALL(gather, root, in.data, gives, out.data);
	case GATHERV:
		return CALL(gatherv, root, in.data, gives, out.data, out.sizes, out.offsets);
	case SCATTER:
		return CALL(scatter, root, in.data, takes, out.data);
	case SCATTERV:
		return CALL(scatterv, root, in.data, in.sizes, in.offsets, out.data, takes);
	case ALLTOALL:
		return CALL(alltoall, in.data, gives, out.data);
	case ALLTOALLV:
		return CALL(alltoallv, in.data, in.sizes, in.offsets, out.data, out.sizes,
			    out.offsets);
	default:
		return call_reduction(t, request, timeout);
	}
}

int task_call(struct task *t, int64_t timeout)
{
	return call(t, NULL, timeout);
}

static void spoil_arrays(struct side *side)
{
	memset(side->sizes, GUARD, side->blocks * sizeof(size_t));
	memset(side->offsets, GUARD, side->blocks * sizeof(size_t));
}

int task_start(struct task *t)
{
	int result = call(t, &t->request, 0);

	if (!result) {
		CHECK(t->request);
		spoil_arrays(&t->in);
		spoil_arrays(&t->out);
	}
	return result;
}

int task_wait(struct task *t, int64_t timeout)
{
	return shmbell_request_wait(t->g, &t->request, NULL, timeout);
}

bool task_is_right(const struct task *t)
{
	return !memcmp(t->room, t->wanted, t->room_bytes) &&
	       (!t->original || !memcmp(t->source, t->original, t->in.bytes));
}

void task_free(struct task *t)
{
	if (t->source_bytes)
		SYS(munmap(t->source, t->source_bytes));
	else
		free(t->source);
	free(t->original);
	free(t->room);
	free(t->wanted);
	free(t->in.sizes);
	free(t->in.offsets);
	free(t->out.sizes);
	free(t->out.offsets);
}

void task_finish(struct task *t)
{
	const struct recipe *r = &t->recipe;
	size_t at = 0;

	if (task_is_right(t)) {
		task_free(t);
		return;
	}
	while (at < t->room_bytes && t->room[at] == t->wanted[at])
		at++;
	FAIL("%s on rank %d of %d: kind %d, %zu bytes, root %d, placing %d, shape %d, seed %u",
	     at < t->room_bytes ? text("byte %td is wrong", t->room + at - t->out.data) :
				  "the input has changed",
	     shmbell_rank(t->g), shmbell_ranks(t->g), r->kind, r->bytes, r->root, r->placing,
	     r->shape, r->seed);
}

void perform(struct shmbell_group *g, const struct recipe *recipe)
{
	struct task t = task_prepare(g, recipe);

	OK(task_call(&t, PATIENCE));
	task_finish(&t);
}

struct task task_begin(struct shmbell_group *g, const struct recipe *recipe)
{
	struct task t = task_prepare(g, recipe);

	OK(task_start(&t));
	return t;
}

/* A wait that slept through its wake-up would still find its result when it times out. */
void task_end(struct task *t)
{
	int64_t deadline = now() + PATIENCE;

	OK(task_wait(t, PATIENCE));
	CHECK_LE(now(), deadline);
	task_finish(t);
}
