// SPDX-License-Identifier: MIT
/* shmbell bench: choose the measurements, and take them in turn. */
#include <stdio.h>
#include <string.h>

#include "../shmbell/cli.h"
#include "group.h"
#include "results.h"
#include "works.h"

#define MAX_SIZES 64
#define RATE_BYTES 8

static const char usage[] =
	"Usage: shmbell bench [OPTION]...\n"
	"Measure shmbell between two processes, beside what this machine does without it.\n"
	"\n"
	"      --address ADDRESS  a region that is not in use (default: a fresh name)\n"
	"      --rows LIST        any of bell,latency,rate,barrier (default: all)\n"
	"      --subjects LIST    any of these (default: all)\n"
	"                           one-thread   shmbell, joined with SHMBELL_ONE_THREAD\n"
	"                           thread-safe  shmbell, joined without it\n"
	"                           cache-line, futex, socket, memcpy   the machine's floors\n"
	"      --sizes LIST       sizes for latency (default: 8,64,512,4k,64k,512k,4M)\n"
	"      --time TIME        length of one measurement (default: 100ms)\n"
	"      --runs N           measure N times and give the median (default: 3)\n"
	"      --quick            default to --sizes 8,4k,64k,4M --time 40ms --runs 1\n"
	"      --json             print JSON, with every sample, instead of a table\n"
	"  -h, --help             show this text\n";

enum {
	ROW_BELL,
	ROW_LATENCY,
	ROW_RATE,
	ROW_BARRIER,
};

static const char *const row_names[] = {
	[ROW_BELL] = "bell",
	[ROW_LATENCY] = "latency",
	[ROW_RATE] = "rate",
	[ROW_BARRIER] = "barrier",
};

static const char *const subject_names[MAX_SUBJECTS] = {
	"one-thread", "thread-safe", "cache-line", "futex", "socket", "memcpy",
};

/* As typed. NULL means the default. */
struct options {
	const char *address, *rows, *subjects, *sizes, *time, *runs;
	bool quick, json;
};

static void parse_options(int argc, char **argv, struct options *options)
{
	static const struct option longs[] = {
		{ "address", required_argument, NULL, 'a' },
		{ "rows", required_argument, NULL, 'R' },
		{ "subjects", required_argument, NULL, 'S' },
		{ "sizes", required_argument, NULL, 's' },
		{ "time", required_argument, NULL, 't' },
		{ "runs", required_argument, NULL, 'r' },
		{ "quick", no_argument, NULL, 'q' },
		{ "json", no_argument, NULL, 'J' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	int option;

	while ((option = cli_option(argc, argv, ":h", longs)) != -1) {
		switch (option) {
		case 'a':
			options->address = optarg;
			break;
		case 'R':
			options->rows = optarg;
			break;
		case 'S':
			options->subjects = optarg;
			break;
		case 's':
			options->sizes = optarg;
			break;
		case 't':
			options->time = optarg;
			break;
		case 'r':
			options->runs = optarg;
			break;
		case 'q':
			options->quick = true;
			break;
		case 'J':
			options->json = true;
			break;
		default:
			fputs(usage, stdout);
			exit(EXIT_SUCCESS);
		}
	}
	if (optind < argc)
		cli_usage_error("unexpected argument '%s'", argv[optind]);

	if (!options->sizes)
		options->sizes = options->quick ? "8,4k,64k,4M" : "8,64,512,4k,64k,512k,4M";
	if (!options->time)
		options->time = options->quick ? "40ms" : "100ms";
	if (!options->runs)
		options->runs = options->quick ? "1" : "3";
}

/* Take the next word of a comma-separated list. The caller frees it. NULL after the last. */
static char *next_word(const char **list)
{
	const char *end;
	char *word;

	if (!*list)
		return NULL;
	end = strchrnul(*list, ',');
	word = strndup(*list, end - *list);
	if (!word)
		cli_fail("out of memory");
	*list = *end ? end + 1 : NULL;
	return word;
}

/* A bit for each of @names that is in @list; all of them if there is no list. */
static unsigned int parse_names(const char *option, const char *list, const char *const *names,
				size_t count)
{
	unsigned int chosen = list ? 0 : ~0U;
	char *word;
	size_t i;

	while ((word = next_word(&list))) {
		for (i = 0; i < count && strcmp(word, names[i]) != 0; i++)
			;
		if (i == count)
			cli_usage_error("%s: unknown name '%s'", option, word);
		chosen |= 1U << i;
		free(word);
	}
	return chosen;
}

static int parse_sizes(const char *list, size_t sizes[MAX_SIZES])
{
	int count = 0;
	char *word;

	while ((word = next_word(&list))) {
		if (count == MAX_SIZES)
			cli_usage_error("--sizes: '%s' is beyond the limit of %d sizes", word,
					MAX_SIZES);
		sizes[count++] = cli_parse_size("--sizes", word, 1, JOB_MAX_BYTES);
		free(word);
	}
	return count;
}

/* Keep the chosen subjects that do a chosen row. */
static void choose_subjects(struct results *results, unsigned int rows, unsigned int subjects)
{
	for (size_t s = 0; s < ARRAY_SIZE(subject_names); s++) {
		for (size_t r = 0; r < ARRAY_SIZE(row_names); r++) {
			if ((subjects & 1U << s) && (rows & 1U << r) &&
			    work_find(bench_works, row_names[r], subject_names[s])) {
				results->subjects[results->subject_count++] = subject_names[s];
				break;
			}
		}
	}
}

/* Add the row, unless no chosen subject does it. */
static void add_row(struct results *results, int kind, size_t bytes)
{
	const struct cpus *cpus = &results->job.cpus;
	struct row *row = &results->rows[results->row_count];
	bool any = false;

	*row = (struct row){ .name = row_names[kind], .bytes = bytes, .is_rate = kind == ROW_RATE };
	for (int i = 0; i < results->subject_count; i++) {
		struct cell *cell = &row->cells[i];

		cell->work = work_find(bench_works, row->name, results->subjects[i]);
		if (!cell->work)
			continue;
		any = true;
		if ((cell->work->traits & WORK_SPINS) && cpus->first == cpus->second)
			cell->skipped = "needs two CPUs";
	}
	results->row_count += any;
}

static void plan(struct results *results, const struct options *options)
{
	unsigned int rows = parse_names("--rows", options->rows, row_names, ARRAY_SIZE(row_names));
	unsigned int subjects = parse_names("--subjects", options->subjects, subject_names,
					    ARRAY_SIZE(subject_names));
	size_t sizes[MAX_SIZES];
	int size_count = parse_sizes(options->sizes, sizes);

	choose_subjects(results, rows, subjects);
	if (!results->subject_count)
		cli_usage_error("none of --subjects '%s' does any of --rows '%s'",
				options->subjects, options->rows);

	results->rows = calloc(size_count + ARRAY_SIZE(row_names), sizeof(*results->rows));
	if (!results->rows)
		cli_fail("out of memory");
	if (rows & 1U << ROW_BELL)
		add_row(results, ROW_BELL, 0);
	for (int i = 0; (rows & 1U << ROW_LATENCY) && i < size_count; i++)
		add_row(results, ROW_LATENCY, sizes[i]);
	if (rows & 1U << ROW_RATE)
		add_row(results, ROW_RATE, RATE_BYTES);
	if (rows & 1U << ROW_BARRIER)
		add_row(results, ROW_BARRIER, 0);
}

static void summarize(struct cell *cell, int runs)
{
	double sorted[MAX_RUNS];

	memcpy(sorted, cell->samples, sizeof(sorted));
	cell->median = timing_median(sorted, runs);
	cell->min = sorted[0];
	cell->max = sorted[runs - 1];
}

/* The subjects take turns, so that a change in the machine reaches all of them. */
static void measure_row(const struct results *results, struct row *row)
{
	char error[TEAM_ERROR_BYTES];
	struct job job = results->job;

	job.bytes = row->bytes;
	for (int run = 0; run < results->runs; run++) {
		for (int i = 0; i < results->subject_count; i++) {
			struct cell *cell = &row->cells[i];

			if (cell->work && !cell->skipped &&
			    team_run(cell->work, &job, &cell->samples[run], error))
				cli_fail("%s, %s: %s", row->name, cell->work->subject, error);
		}
	}
	for (int i = 0; i < results->subject_count; i++)
		summarize(&row->cells[i], results->runs);
}

int bench_main(int argc, char **argv)
{
	char name[GROUP_NAME_BYTES], address[SHMBELL_ADDRESS_BYTES];
	struct results results = { .job = { .address = address, .members = 2 } };
	struct options options = { 0 };
	int ret;

	parse_options(argc, argv, &options);
	results.job.time_ns = cli_parse_time("--time", options.time, JOB_MIN_NS, JOB_MAX_NS);
	results.runs = (int)cli_parse_count("--runs", options.runs, 1, MAX_RUNS);
	group_fresh_name(name);
	cli_address(options.address ? options.address : name, address);
	ret = cpus_choose(&results.job.cpus);
	if (ret)
		cli_fail("cannot learn which CPUs are allowed: %s", strerror(-ret));
	plan(&results, &options);

	if (!options.json)
		table_print_head(&results);
	for (int i = 0; i < results.row_count && !ferror(stdout); i++) {
		measure_row(&results, &results.rows[i]);
		if (!options.json)
			table_print_row(&results, &results.rows[i]);
	}
	if (options.json)
		results_print_json(&results);
	else
		table_print_foot(&results);

	free(results.rows);
	return EXIT_SUCCESS;
}
