/* SPDX-License-Identifier: MIT */
/* What the CPU edition of libmf_smem.so exports. See docs/reference/cpu-editions.md. */
#ifndef ASCEND_SMEM_H
#define ASCEND_SMEM_H

#include <stdbool.h>
#include <stdint.h>

#define FAILURE (-1)
#define BAD_PARAMETER (-2000)
#define NO_MEMORY (-2001)
#define DUPLICATE (-2006)
#define NO_SUCH_OBJECT (-2007)
#define NOT_INITIALISED (-2008)

#define OP_MTE 1
#define OP_SDMA 2
#define OP_RDMA 4

enum {
	LEVEL_DEBUG,
	LEVEL_INFO,
	LEVEL_WARN,
	LEVEL_ERROR,
	LEVEL_FATAL
};

/* Timeouts are seconds. */
struct smem_config {
	uint32_t init_timeout, create_timeout, control_timeout;
	bool start_store;
	uint16_t producers; /* padding in 1.0.0 */
	uint32_t flags;
};

#pragma GCC visibility push(default)

int32_t smem_init(uint32_t flags);
void smem_uninit(void);
int32_t smem_set_extern_logger(void (*log)(int level, const char *text));
int32_t smem_set_log_level(int level);
const char *smem_get_last_err_msg(void);
const char *smem_get_and_clear_last_err_msg(void);
int32_t smem_shm_config_init(struct smem_config *config);
int32_t smem_shm_init(const char *url, uint32_t ranks, uint32_t rank, uint16_t device,
		      struct smem_config *config);
void smem_shm_uninit(uint32_t flags);
uint32_t smem_shm_query_support_data_operation(void);
void *smem_shm_create(uint32_t id, uint32_t ranks, uint32_t rank, uint64_t bytes, int operations,
		      uint32_t flags, void **window);
int32_t smem_shm_destroy(void *handle, uint32_t flags);
int32_t smem_shm_set_extra_context(void *handle, const void *data, uint32_t bytes);
uint32_t smem_shm_get_global_rank(void *handle);
uint32_t smem_shm_get_global_rank_size(void *handle);
int32_t smem_shm_control_barrier(void *handle);
int32_t smem_shm_control_allgather(void *handle, const char *mine, uint32_t bytes, char *all,
				   uint32_t all_bytes);
int32_t smem_shm_topology_can_reach(void *handle, uint32_t rank, uint32_t *operations);

/* After 1.0.0. */
uint64_t smem_shm_get_symmetric_size(void *handle);
uint32_t smem_get_abi_version(void);
int32_t smem_get_last_err_code(void);

/* Only here: object @id's extra context, for code that stands in for a kernel. NULL if none. */
const void *smem_cpu_extra_context(uint32_t id, uint32_t *bytes);

#pragma GCC visibility pop

#endif
