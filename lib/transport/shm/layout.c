// SPDX-License-Identifier: MIT
#include "transport/shm/layout.h"

#include "transport/context.h"
#include "transport/shm/pools.h"
#include "base/huge.h"

#define AREA_ALIGN (64 * KIB) /* the largest page size */
#define LEAST_TEAM_STAGE (MAX_RANKS * sizeof(uint64_t)) /* one element for each rank */
#define MAX_AREA_BYTES (1ULL << 52) /* keeps every sum below from overflowing */

_Static_assert(sizeof(struct shm_record) == LINE, "a slot is one cache line");
_Static_assert(sizeof(struct shm_pair) == 2 * (size_t)LINE, "published layout");
_Static_assert(sizeof(struct shm_rank) == 20 * (size_t)LINE, "published layout");
_Static_assert(sizeof(struct shm_frame) == LINE, "published layout");
_Static_assert(sizeof(struct shm_frames) == 2 * (size_t)LINE, "published layout");
_Static_assert(sizeof(struct shm_stage) == 16, "published layout");

/* Lay out @count areas that are @stride apart, and give the offset of the first. */
static uint64_t place(struct shm_layout *layout, uint64_t count, uint64_t stride)
{
	uint64_t offset = align_up(layout->bytes, 4 * KIB);

	layout->bytes = offset + count * stride;
	return offset;
}

uint32_t shm_team_stage_bytes(const struct shm_layout *layout, int id)
{
	return (uint32_t)max_u64(layout->team_stage_bytes >> (id - 1) / 2, LEAST_TEAM_STAGE);
}

uint64_t shm_team_seat(const struct shm_layout *layout, int rank, int id)
{
	uint64_t offset = layout->seats + (uint64_t)rank * layout->seats_stride;

	while (--id)
		offset +=
			sizeof(struct shm_seat) + 2ULL * (shm_team_stage_bytes(layout, id) + LINE);
	return offset;
}

/* Version 1 has no area for seats, so a rank puts them in those of its blocks that exceed the quota. */
static void place_seats(struct shm_layout *layout, bool in_ram)
{
	if (in_ram) {
		layout->own_blocks = layout->blocks;
		layout->team_stage_bytes = layout->ranks > 64 ? 16 * KIB : 64 * KIB;
		layout->seats_stride =
			shm_team_seat(layout, 0, teams_limit((int)layout->ranks) + 1);
		layout->seats = place(layout, layout->ranks, layout->seats_stride);
	} else {
		layout->own_blocks = layout->quota;
		layout->team_stage_bytes = layout->ranks > 128 ? LEAST_TEAM_STAGE : 16 * KIB;
		layout->seats_stride = (uint64_t)layout->blocks * BLOCK_BYTES;
		layout->seats = layout->pools + (uint64_t)layout->quota * BLOCK_BYTES;
	}
}

static void place_arenas(struct shm_layout *layout, uint64_t lenders, uint64_t loan_bytes)
{
	/* Room to align as many buffers as may be out. */
	uint64_t slack = min_u64(loan_bytes, (uint64_t)LOAN_BUFFERS * LOAN_PAGE) +
			 (uint64_t)LOAN_BUFFERS * LINE;

	layout->arena_stride = align_up(loan_bytes + slack, LOAN_PAGE);
	layout->subscriptions = place(layout, 1, LINE);
	layout->buffers = place(layout, lenders * LOAN_BUFFERS, sizeof(struct shm_buffer));
	layout->frames = place(layout, lenders * layout->ranks, layout->frames_stride);
	layout->bytes = align_up(layout->bytes, AREA_ALIGN);
	layout->arenas = place(layout, lenders, layout->arena_stride);
}

/* Where the region ends with a huge page, areas of whole huge pages then start with one too. */
static void pad(struct shm_layout *layout, uint64_t bytes)
{
	uint64_t padding = bytes - layout->bytes;

	if (padding >= HUGE_PAGE || padding % AREA_ALIGN)
		return;
	layout->padding = padding;
	layout->common += padding;
	layout->memory += padding;
	layout->bytes += padding;
}

bool shm_layout_init(struct shm_layout *layout, const struct shmbell_shape *shape)
{
	bool in_ram = shape->protocol == SHM_PROTOCOL_RAM;
	uint64_t ranks = shape->ranks;
	uint32_t slots = 4096;

	for (size_t i = 0; i < ARRAY_SIZE(shape->params); i++)
		if (shape->params[i] > MAX_AREA_BYTES)
			return false;
	if (shape->params[PARAM_LENDERS] > ranks)
		return false;

	/* A rank's queues take about 1 MiB in all, and its overhead stays within 2 MiB at 256. */
	while (ranks * slots * LINE > MIB)
		slots /= 2;
	*layout = (struct shm_layout){
		.ranks = shape->ranks,
		.slots = slots,
		.record_bytes = (uint32_t)min_u64(max_u64(WHOLE_BYTES, slots * LINE / 8), 8 * KIB),
		.blocks = ranks > 128 ? 20 : MAX_BLOCKS,
		.quota = ranks > 128 ? 16 : 32,
		.stage_bytes = ranks > 64 && !in_ram ? 32 * KIB : 128 * KIB,
	};

	/* A record never wraps: it runs on into spare slots behind the queue. */
	layout->pair_stride =
		align_up(sizeof(struct shm_pair) +
				 (slots + record_slots(layout->record_bytes) - 1ULL) * LINE,
			 2ULL * LINE);
	layout->stage_stride = layout->stage_bytes + 2 * LINE;
	layout->frame_slots = (uint32_t)min_u64(slots / 4, MAX_FRAMES);
	layout->frames_stride =
		sizeof(struct shm_frames) + layout->frame_slots * sizeof(struct shm_frame);
	layout->memory_stride = align_up(shape->params[PARAM_MEMORY_BYTES], AREA_ALIGN);

	layout->steps = place(layout, ranks, sizeof(uint64_t));
	layout->cpus = place(layout, SHM_CPUS, sizeof(struct shm_cpu));
	layout->rank = place(layout, ranks, sizeof(struct shm_rank));
	/* Observers map only as far as this. */
	if (in_ram) {
		layout->subscriptions = place(layout, 1, LINE);
		layout->pool_words = place(layout, ranks, sizeof(struct shm_pool));
	}
	if (in_ram && shape->params[PARAM_SPOOL_BYTES]) {
		layout->spool_bytes = shape->params[PARAM_SPOOL_BYTES];
		layout->machine = place(layout, 1, sizeof(struct shm_machine));
		layout->bypass_words = place(layout, ranks, sizeof(struct shm_bypass_words));
	}
	layout->pairs = place(layout, ranks * ranks, layout->pair_stride);
	layout->stages = place(layout, 2 * ranks, layout->stage_stride);
	layout->pools = place(layout, ranks * layout->blocks, BLOCK_BYTES);
	place_seats(layout, in_ram);
	if (layout->spool_bytes) {
		layout->bypasses = place(layout, ranks * ranks, sizeof(struct shm_bypass));
		layout->spools = place(layout, ranks, layout->spool_bytes);
	}
	if (!in_ram && shape->params[PARAM_LENDERS])
		place_arenas(layout, shape->params[PARAM_LENDERS], shape->params[PARAM_LOAN_BYTES]);
	layout->bytes = align_up(layout->bytes, AREA_ALIGN);
	layout->common = place(layout, 1, align_up(shape->params[PARAM_COMMON_BYTES], AREA_ALIGN));
	layout->memory = place(layout, ranks, layout->memory_stride);
	pad(layout, shape->bytes);
	return true;
}
