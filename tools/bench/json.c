// SPDX-License-Identifier: MIT
/* The results for scripts. */
#include <jansson.h>
#include <string.h>

#include "../shmbell/cli.h"
#include "results.h"

#define DIGITS 6

static json_t *made(json_t *value)
{
	if (!value)
		cli_fail("no memory for the JSON output");
	return value;
}

static void append(json_t *array, json_t *value)
{
	if (json_array_append_new(array, value))
		made(NULL);
}

static json_t *figures(const struct cell *cell, int runs)
{
	json_t *samples;

	if (cell->skipped)
		return json_pack("{ss}", "skipped", cell->skipped);
	samples = json_array();
	for (int run = 0; run < runs; run++)
		append(samples, json_real(cell->samples[run]));
	return json_pack("{sf sf sf so}", "median", cell->median, "min", cell->min, "max",
			 cell->max, "samples", samples);
}

static json_t *entry(const struct row *row, const struct cell *cell, int runs)
{
	json_t *object = json_pack("{ss sI ss ss}", "row", row->name, "bytes",
				   (json_int_t)row->bytes, "subject", cell->work->subject, "unit",
				   row->is_rate ? "messages/s" : "ns");

	if (json_object_update_new(object, figures(cell, runs)))
		made(NULL);
	return object;
}

void results_print_json(const struct results *results)
{
	const struct job *job = &results->job;
	json_t *cpus = json_array(), *entries = json_array(), *root;

	append(cpus, json_integer(job->cpus.first));
	if (job->cpus.second != job->cpus.first)
		append(cpus, json_integer(job->cpus.second));

	for (int r = 0; r < results->row_count; r++) {
		const struct row *row = &results->rows[r];

		for (int i = 0; i < results->subject_count; i++) {
			if (row->cells[i].work)
				append(entries, entry(row, &row->cells[i], results->runs));
		}
	}

	root = made(json_pack("{ss ss% so si sI so}", "version", shmbell_version(), "backend",
			      job->address, strcspn(job->address, ":"), "cpus", cpus, "runs",
			      results->runs, "time_ns", (json_int_t)job->time_ns, "results",
			      entries));
	if (json_dumpf(root, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(DIGITS)) &&
	    !ferror(stdout))
		made(NULL);
	putchar('\n');
	json_decref(root);
}
