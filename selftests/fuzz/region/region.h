/* SPDX-License-Identifier: MIT */
/*
 * The region's contents as input. Real groups share a stand-in region in one thread, and the input
 * is a program: their calls, and what a vandal writes between those and at any load within them.
 */
#ifndef FUZZ_REGION_H
#define FUZZ_REGION_H

#include "region/memfd/memfd.h"
#include "transport/shm/layout.h"
#include "support/calls.h"

/* standin.c: the region behind kernel: and device: addresses, and its observer. */
extern struct world {
	struct shmbell_header *header; /* the memory follows, and all around is unmapped */
	char *memory;
	size_t bytes; /* with the header; 0 between inputs */
	struct shm_layout layout;
	bool device;
	bool membarrier; /* is allowed */
	bool crowded; /* all ranks run on one CPU */
	bool dying; /* whoever leaves dies instead */
	bool spoilt;
	bool stingy; /* pools may be refused memory */
	int pool_fd;
	char *slots; /* where the library's mappings of the pools go */
	char *window; /* ours, of the start of their space */
} world;

void world_create(const struct shmbell_config *config);
void world_destroy(void);

/* space.c */
#define MAPPING_SLOTS 4096
#define SLOT_BYTES ((size_t)1 << 30)
#define WINDOW_BYTES ((size_t)1 << 36)

void pools_create(void);
void pools_destroy(void);
int pools_reserve(struct region *region, uint64_t offset, uint64_t bytes);
void pools_free(struct region *region, uint64_t offset, uint64_t bytes);
/* Whether @buffer lies within one of the library's mappings. */
bool pools_have(const void *buffer, uint64_t bytes, bool writable);
/* Where the window shows an address in the slots. It and window_at() give NULL for what is beyond. */
void *window_for(const void *at);

static inline void *window_at(uint64_t offset, uint64_t bytes)
{
	return offset <= WINDOW_BYTES - bytes ? world.window + offset : NULL;
}

static inline bool in_slots(const void *at)
{
	return world.bytes && (uintptr_t)at - (uintptr_t)world.slots < MAPPING_SLOTS * SLOT_BYTES;
}

/* vandal.c */
void vandal_reset(void);
void vandal_scribble(struct input *input);
void vandal_wipe(struct input *input);
void vandal_ambush(struct input *input);
void vandal_flood(struct input *input);
void vandal_forge(struct input *input, struct shmbell_group *sender);
/* Write a vote or a notice as @sender; or spoil what it has put in a stage, or the words near that. */
void vandal_campaign(struct input *input, struct shmbell_group *sender);
void vandal_upstage(struct input *input, struct shmbell_group *sender);
/* Make a link in a ledger lead to another reference, or spoil a word of a reference, a pool or a frame. */
void vandal_relink(struct input *input);
/* End what lasts for one call. */
void vandal_rest(void);

/* stopwatch.c: a clock that moves only when it is read, and the limit on a call's time. */
struct stopwatch {
	int64_t timeout_ns, deadline; /* the second is 0 until the call first reads the clock */
	int64_t paused_at;
	unsigned int late_readings;
	uint64_t loads; /* since the last reading before the deadline */
};

extern uint64_t total_loads;

void stopwatch_reset(void);
void stopwatch_start(int64_t timeout_ns);
void stopwatch_count_load(void);
void stopwatch_sleep(int64_t deadline);
/* Other ranks' calls do not count. */
struct stopwatch stopwatch_pause(void);
void stopwatch_resume(const struct stopwatch *paused);

/* checks.c */
void check_inspection(void);

/* main.c: run the program's next step in the middle of a call. */
void interlude(void);

#endif
