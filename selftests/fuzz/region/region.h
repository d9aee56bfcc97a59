/* SPDX-License-Identifier: MIT */
/*
 * The region's contents as input. Real groups share a stand-in region in one thread, and the input
 * is a program: their calls, and what a vandal writes between those and at any load within them.
 */
#ifndef FUZZ_REGION_H
#define FUZZ_REGION_H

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
} world;

void world_create(const struct shmbell_config *config);
void world_destroy(void);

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
