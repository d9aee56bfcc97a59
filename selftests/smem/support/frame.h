/* SPDX-License-Identifier: MIT */
/* The suite's frame, always on smem: and its CPU edition. Each program includes this once. */
#ifndef SELFTESTS_SMEM_FRAME_H
#define SELFTESTS_SMEM_FRAME_H

#include <shmbell/log.h>

#include "../../lib/suite.h"

/* In milliseconds: a delay that outlasts any case. */
#define FOR_EVER "999999999"

static __attribute__((constructor)) void choose_smem(void)
{
	setenv("SHMBELL_TEST_SCHEME", "smem:", 1);
	setenv("SHMBELL_VENDOR_PATH", build_path("ascend-cpu"), 1);
}

static inline void set(const char *name, const char *value)
{
	SYS(value ? setenv(name, value, 1) : unsetenv(name));
}

/* For a switch that is not meant for the child in which the library is tried. */
static inline void set_after_trial(const char *name, const char *value)
{
	set("SHMBELL_ASCEND_TRIAL", "0");
	set(name, value);
}

/* Join from any process. The caller leaves. */
static inline struct shmbell_group *enter(int rank, int ranks)
{
	struct shmbell_group *g;

	OK(shmbell_join(address, CONFIG(rank, ranks, .timeout_ns = PATIENCE), &g));
	return g;
}

/* Guards the lines that the log has given. */
static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static char log_lines[64 * KIB];

static inline void keep_line(void *unused, int level, const char *line)
{
	size_t used;

	pthread_mutex_lock(&log_lock);
	used = strlen(log_lines);
	snprintf(log_lines + used, sizeof(log_lines) - used, "<%d>%s\n", level, line);
	pthread_mutex_unlock(&log_lock);
}

static inline void keep_log(int level)
{
	shmbell_set_log(keep_line, NULL, level);
}

/* Each line starts with its level, as in "<2>". */
static inline bool logged(const char *part)
{
	bool found;

	pthread_mutex_lock(&log_lock);
	found = mentions(log_lines, part);
	pthread_mutex_unlock(&log_lock);
	return found;
}

static inline void forget_log(void)
{
	pthread_mutex_lock(&log_lock);
	log_lines[0] = '\0';
	pthread_mutex_unlock(&log_lock);
}

#endif /* SELFTESTS_SMEM_FRAME_H */
