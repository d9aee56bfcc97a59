/* SPDX-License-Identifier: MIT */
#ifndef BACKEND_SHM_HOLD_H
#define BACKEND_SHM_HOLD_H

#include "backend/hold.h"

int shm_hold(struct shmbell_group *group, struct hold *hold, int64_t timeout_ns);

#endif
