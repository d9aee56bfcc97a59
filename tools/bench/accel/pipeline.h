/* SPDX-License-Identifier: MIT */
/* A camera writes every pixel of a frame, a kernel inverts it, and a checker reads every pixel. */
#ifndef BENCH_ACCEL_PIPELINE_H
#define BENCH_ACCEL_PIPELINE_H

#include "../team.h"

/* The last stage is member 0, which keeps the time. */
enum stage {
	CHECKER,
	FILTER,
	CAMERA,
	STAGES
};

#define FRAME_ALIGN 4096
#define FRAME_UNIT 64 /* the bytes of one work item; a frame has a whole number of them */

/* stages.c: what both subjects do. Each call is for the frame after that of the previous call. */
void frame_draw(void *frame, size_t bytes);
void frame_check(const void *frame, size_t bytes);

/* Gives the queue. */
void *device_open(void);
void *device_buffer(void *frame, size_t bytes);
void device_invert(void *buffer, size_t bytes);

/* Wait for the device, and make @buffer's result readable at its frame. */
void device_collect(void *buffer, void *frame, size_t bytes);
/* The other way round, after a CPU has written the frame. */
void device_supply(void *buffer, const void *frame, size_t bytes);

/* shared.c, sockets.c. These give the nanoseconds for a frame. */
double pipeline_shared(const struct member *member);
double pipeline_sockets(const struct member *member);

/* Once, before the first pipeline_sockets(). */
void sockets_open(void);

#endif /* BENCH_ACCEL_PIPELINE_H */
