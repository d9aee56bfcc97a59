/* SPDX-License-Identifier: MIT */
/* The telemetry counters that every group brings. */
#ifndef GROUP_COUNTERS_H
#define GROUP_COUNTERS_H

#include "transport/endpoint.h"
#include "telemetry/telemetry.h"

void counters_add(struct endpoint *ep);

static inline void counters_remove(struct endpoint *ep)
{
	telemetry_remove(ep->activity);
}

#endif
