/* SPDX-License-Identifier: MIT */
/* The data of a collective's present step, which passes through the ranks' stages. */
#ifndef BACKEND_SHM_STAGE_H
#define BACKEND_SHM_STAGE_H

#include "backend/shm/shm.h"

/* The low bits of a step word say which collective it belongs to. */
#define KIND_BITS 4
#define STEP_ONE (1U << KIND_BITS)

struct shm_stage *stage_of(const struct shm *shm, int rank, uint32_t step);

/* Before the step is published. */
void stage_write(struct shm *shm, const struct collective *call);

/* Once all ranks have published it: the first whose arguments differ from @call's, or -1. */
int stage_disagreement(const struct shm *shm, const struct collective *call);

/* Then: take the data, and move on. */
void stage_read(struct shm *shm, const struct collective *call);

#endif
