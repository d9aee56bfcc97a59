/* SPDX-License-Identifier: MIT */
/* What `shmbell bench` measures, and the forms in which it prints that. */
#ifndef BENCH_RESULTS_H
#define BENCH_RESULTS_H

#include <stdbool.h>

#include "team.h"

#define MAX_RUNS 99
#define MAX_SUBJECTS 6

struct cell {
	const struct work *work; /* NULL if the subject does not do the row */
	const char *skipped; /* why it is not measured, or NULL */
	double samples[MAX_RUNS]; /* in the order of the runs */
	double median, min, max;
};

struct row {
	const char *name;
	size_t bytes; /* 0 if it moves no message */
	bool is_rate; /* messages a second, and not nanoseconds */
	struct cell cells[MAX_SUBJECTS];
};

struct results {
	struct job job; /* what all rows share */
	int runs;
	const char *subjects[MAX_SUBJECTS];
	int subject_count;
	struct row *rows;
	int row_count;
};

/* The table comes a row at a time, as they are measured. */
void table_print_head(const struct results *results);
void table_print_row(const struct results *results, const struct row *row);
void table_print_foot(const struct results *results);

void results_print_json(const struct results *results);

#endif /* BENCH_RESULTS_H */
