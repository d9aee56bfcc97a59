/* SPDX-License-Identifier: MIT */
/* Telemetry, for the rest of the library. */
#ifndef TELEMETRY_TELEMETRY_H
#define TELEMETRY_TELEMETRY_H

#include "telemetry/counter.h"

/* Start telemetry if SHMBELL_TELEMETRY asks for it. This must succeed before the two below. */
int telemetry_from_environment(void);

/* Add counters named "@prefix: NAME", in ASCII, that read @source. A failure counts as a drop. */
void telemetry_add(const void *source, const char *prefix, const struct counter_spec *specs,
		   size_t count);

/* On return @source is read no more. */
void telemetry_remove(const void *source);

#endif
