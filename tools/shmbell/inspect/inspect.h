/* SPDX-License-Identifier: MIT */
/* What list, show, top and monitor share. */
#ifndef SHMBELL_INSPECT_COMMANDS_H
#define SHMBELL_INSPECT_COMMANDS_H

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

#include <shmbell/inspect.h>

#include "../cli.h"

/* regions.c */

struct sample {
	int64_t time_ns;
	struct shmbell_region_info info;
};

struct samples {
	size_t count;
	struct sample **at; /* in the order of their addresses */
};

/* Fill @samples, which is zero, with the region at @address if it exists, or with all if NULL. */
void samples_take(struct samples *samples, const char *address);
/* Add the unix: regions whose directory is @path, or is directly in it. */
void samples_search(struct samples *samples, const char *path);
const struct sample *samples_find(const struct samples *samples, const char *address);
void samples_free(struct samples *samples);

/* options.c */

enum output {
	OUTPUT_TEXT,
	OUTPUT_JSON,
	OUTPUT_HELP, /* it has been printed */
};

enum output choose_output(int argc, char **argv, const char *usage);

/* words.c */

struct shown_address {
	char text[CLI_ESCAPED_BYTES(SHMBELL_ADDRESS_BYTES)];
};

struct shown_address shown_address(const char *address);

/* "rank 3 (pid 4711)" */
struct rank_label {
	char text[48];
};

struct rank_label rank_label(int rank, int pid);

/* One word. For a rank that is held it says more: "waiting", "armed", "busy" or "stopped". */
const char *rank_word(const struct shmbell_rank_info *rank);
bool rank_is_armed(const struct shmbell_rank_info *rank);

/* "87", "1.5k", "120M"; "-" for a pid of 0. */
struct cli_text short_count(double count);
struct cli_text pid_text(int pid);

/* The line "memfd:jobs: 3 of 4 ranks held, 5.5 MiB". */
void print_summary(FILE *out, const struct shmbell_region_info *region);

/* blame.c */

/*
 * Follow the long waits from @rank to the rank that waits for no other, or to the lowest of a circle.
 * -1 if @rank itself is in no such wait.
 */
int blame(const struct shmbell_region_info *region, int rank);

/* A line for each rank that holds others up, and @before ahead of the first. */
void print_blame(FILE *out, const struct shmbell_region_info *region, const char *before);

/* keyboard.c */

/* Take single keys from now on, if standard input and output are terminals. */
void keyboard_open(void);

/* The next key, or EOF at @deadline. */
int keyboard_read(int64_t deadline);

/* json.c */

json_t *region_json(const struct shmbell_region_info *region);
/* A NULL @event is an overflow. */
json_t *event_json(const struct shmbell_event *event, const char *time, const char *what);
void json_append(json_t *array, json_t *value);
/* Print @value, which may be NULL for want of memory, and let go of it. */
void json_print(json_t *value, bool one_line);

#endif /* SHMBELL_INSPECT_COMMANDS_H */
