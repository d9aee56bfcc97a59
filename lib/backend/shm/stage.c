// SPDX-License-Identifier: MIT
#include "backend/shm/stage.h"

struct shm_stage *stage_of(const struct shm *shm, int rank, uint32_t step)
{
	uint64_t index = 2ULL * (uint64_t)rank + step / STEP_ONE % 2;

	return shm_at(shm, shm->layout.stages + index * shm->layout.stage_stride);
}

static char *data_of(const struct shm *shm, int rank, uint32_t step)
{
	return (char *)(stage_of(shm, rank, step) + 1);
}

static size_t part_bytes(const struct shm *shm, const struct collective *call)
{
	return min_u64(call->bytes - shm->collectives.offset, shm->layout.stage_bytes);
}

void stage_write(struct shm *shm, const struct collective *call)
{
	const struct collectives *c = &shm->collectives;
	struct shm_stage *mine = stage_of(shm, shm->group.rank, c->step);

	store_once(&mine->bytes, call->bytes);
	store_once(&mine->detail, call->detail);
	if (call->in && call->bytes && !c->reduced)
		memcpy(mine + 1, call->in + c->offset, part_bytes(shm, call));
}

int stage_disagreement(const struct shm *shm, const struct collective *call)
{
	for (int rank = 0; rank < shm->group.ranks; rank++) {
		const struct shm_stage *theirs = stage_of(shm, rank, shm->collectives.step);

		if (load_once(&theirs->bytes) != call->bytes ||
		    load_once(&theirs->detail) != call->detail)
			return rank;
	}
	return -1;
}

/* The length of the slice of @bytes that @rank reduces, and in *@start where it begins. */
static size_t slice_of(const struct shm *shm, int rank, size_t bytes, size_t *start)
{
	uint64_t each = align_up(divide_up(bytes, shm->layout.ranks), LINE);

	*start = min_u64(each * (uint64_t)rank, bytes);
	return min_u64(each, bytes - *start);
}

/* Into our stage for the next step. All ranks have reached this one, so nobody still reads that. */
static void reduce_slice(const struct shm *shm, const struct collective *call, size_t bytes)
{
	uint32_t step = shm->collectives.step;
	char *total = data_of(shm, shm->group.rank, step + STEP_ONE);
	size_t start, length = slice_of(shm, shm->group.rank, bytes, &start);

	memcpy(total, data_of(shm, 0, step) + start, length);
	for (int rank = 1; length && rank < shm->group.ranks; rank++)
		reduce(call->detail, total, data_of(shm, rank, step) + start, length);
}

void stage_read(struct shm *shm, const struct collective *call)
{
	struct collectives *c = &shm->collectives;
	size_t bytes = part_bytes(shm, call), start, length;

	if (!bytes)
		return;
	if (call->kind == COLLECTIVE_ALLGATHER) {
		for (int rank = 0; rank < shm->group.ranks; rank++)
			memcpy(call->out + (size_t)rank * call->bytes + c->offset,
			       data_of(shm, rank, c->step), bytes);
	} else if (call->kind == COLLECTIVE_BROADCAST) {
		if (!call->in)
			memcpy(call->out + c->offset, data_of(shm, (int)call->detail, c->step),
			       bytes);
	} else if (!c->reduced) {
		reduce_slice(shm, call, bytes);
		c->reduced = true;
		return;
	} else {
		for (int rank = 0; (length = slice_of(shm, rank, bytes, &start)); rank++)
			memcpy(call->out + c->offset + start, data_of(shm, rank, c->step), length);
		c->reduced = false;
	}
	c->offset += bytes;
}
