/* SPDX-License-Identifier: MIT */
/* What the parts of the CPU edition share. cpu_NAME() is what NAME() runs. */
#ifndef ASCEND_SMEM_EDITION_H
#define ASCEND_SMEM_EDITION_H

#include <stddef.h>
#include <time.h>

#include <shmbell/info.h>

#include "smem.h"

#define MILLISECOND 1000000LL
#define SECOND (1000 * MILLISECOND)
#define MOST_RANKS 1024
#define MOST_BYTES 65536 /* of an allgather, and of the extra context */

#define EACH_SYMBOL(apply)                            \
	apply(smem_init);                             \
	apply(smem_uninit);                           \
	apply(smem_set_extern_logger);                \
	apply(smem_set_log_level);                    \
	apply(smem_get_last_err_msg);                 \
	apply(smem_get_and_clear_last_err_msg);       \
	apply(smem_shm_config_init);                  \
	apply(smem_shm_init);                         \
	apply(smem_shm_uninit);                       \
	apply(smem_shm_query_support_data_operation); \
	apply(smem_shm_create);                       \
	apply(smem_shm_destroy);                      \
	apply(smem_shm_set_extra_context);            \
	apply(smem_shm_get_global_rank);              \
	apply(smem_shm_get_global_rank_size);         \
	apply(smem_shm_control_barrier);              \
	apply(smem_shm_control_allgather);            \
	apply(smem_shm_topology_can_reach);           \
	apply(smem_shm_get_symmetric_size);           \
	apply(smem_get_abi_version);                  \
	apply(smem_get_last_err_code)

#define DECLARE(name) typeof(name) cpu_##name
EACH_SYMBOL(DECLARE);

static inline int64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

/* log.c */
void say(int level, const char *format, ...) __attribute__((format(printf, 2, 3)));
void set_error(int32_t code, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Log an error, make it the thread's last, and give @code. */
#define refuse(code, ...) (set_error(code, __VA_ARGS__), (code))

/* switches.c: read by smem_shm_init(), and constant until the uninit. */
struct call_switch {
	const char *call; /* or NULL */
	uint32_t number;
};

extern struct switches {
	struct call_switch fail, delay;
	uint32_t heartbeat_ms, race_ms, no_npu, protect, unreachable;
	bool first_release;
} switches;

bool is_first_release(void);
int32_t switches_read(void);
void pause_for(uint32_t ms);

/* Apply the switches to @call, which is a __func__. Gives FAILURE if it is to fail. */
int32_t switches_enter(const char *call);

/* store.c */
int32_t store_open(const char *url, bool serve);
void store_close(void);

/* Tells this store from every other, earlier ones at the same address included. */
uint64_t store_identity(void);

/* Sleep until @deadline, or until the store has gone. Whether it has. */
bool store_gone(int64_t deadline);

/* object.c */
struct object {
	_Atomic bool live; /* set last, so it publishes the rest */
	uint32_t creations; /* since the init; the same on all ranks */
	uint32_t rank, ranks, operations;
	struct shmbell_group *group;
	char *window;
	uint64_t stride;
	int64_t timeout;
	uint32_t context_bytes;
	char *context;

	/* A collective that timed out still counts for the ranks that come later. */
	bool entered;
	uint32_t entered_bytes; /* 0 for a barrier */
	char *mine, *all;
};

/* Gives a code if @handle is no live object. */
int32_t object_check(const void *handle);

/* control.c: an allgather from @mine to object->all, or a barrier if @bytes is 0. */
int32_t control_run(struct object *object, const void *mine, uint32_t bytes);

#endif
