/* SPDX-License-Identifier: MIT */
#ifndef BASE_LOG_H
#define BASE_LOG_H

#include <shmbell/log.h>

#include "base/macros.h"

bool log_wanted(int level);
void log_write(int level, const char *format, ...) PRINTF(2, 3);

/* Evaluates its arguments only if somebody listens. */
#define log_at(level, ...)                             \
	do {                                           \
		if (log_wanted(level))                 \
			log_write(level, __VA_ARGS__); \
	} while (0)

#endif
