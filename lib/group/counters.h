/* SPDX-License-Identifier: MIT */
/* The telemetry counters that every group brings. */
#ifndef GROUP_COUNTERS_H
#define GROUP_COUNTERS_H

#include "backend/backend.h"
#include "telemetry/telemetry.h"

void group_add_counters(struct shmbell_group *group);

static inline void group_remove_counters(struct shmbell_group *group)
{
	telemetry_remove(group->activity);
}

#endif
