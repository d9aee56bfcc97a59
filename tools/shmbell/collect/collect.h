/* SPDX-License-Identifier: MIT */
/*
 * The collector, for `shmbell collect` and `shmbell run --trace`:
 *
 *   collector.c     the loop over all connections, and how it ends
 *     listener.c    the address, and who may connect
 *     producer.c    the conversation with one producer, with directory.c and wire.c to decode it
 *       trace.c     samples as JSON or CSV
 *         output.c  the file, kept valid
 */
#ifndef SHMBELL_COLLECT_H
#define SHMBELL_COLLECT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_PATTERNS 64

enum trace_format {
	FORMAT_BY_NAME,
	FORMAT_JSON,
	FORMAT_CSV
};

struct collect_config {
	const char *address;
	const char *path; /* NULL: standard output */
	enum trace_format format;
	uint32_t period_us; /* 0: the default */
	const char *patterns[MAX_PATTERNS];
	size_t pattern_count; /* 0: every counter */
	bool any_user;
	const atomic_bool *job_failed; /* NULL if no job is traced; see struct output */
};

/* Take the values of options. These end in cli_usage_error() when @text is wrong. */
void collect_set_period(struct collect_config *config, const char *option, const char *text);
void collect_add_pattern(struct collect_config *config, const char *option, const char *text);

struct collector;

/* Listen and create the file, or say why not and exit. @config must outlast the collector. */
struct collector *collector_open(const struct collect_config *config);

/* In a child of the process that opened it: close the descriptors, and leave the rest alone. */
void collector_disown(struct collector *collector);

/*
 * Collect until @stop is readable, finish the file and free the collector. Returns false, having
 * said why, if the file could not be written. SIGPIPE and SIGXFSZ must be blocked.
 */
bool collector_run(struct collector *collector, int stop);

#endif /* SHMBELL_COLLECT_H */
