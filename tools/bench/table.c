// SPDX-License-Identifier: MIT
/* The results for people. */
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "../shmbell/cli.h"
#include "results.h"

#define TITLE_WIDTH 16
#define FIGURE_WIDTH 8

static struct cli_text format_rate(double per_second)
{
	static const char *const prefixes[] = { "", "k", "M", "G" };
	struct cli_text result;
	size_t i = 0;

	for (; per_second >= 999.5 && i + 1 < ARRAY_SIZE(prefixes); i++)
		per_second /= 1000;
	snprintf(result.text, sizeof(result.text), "%.3g %s/s", per_second, prefixes[i]);
	return result;
}

static void print_column(const char *subject, const char *text)
{
	printf("  %*s", (int)MAX(strlen(subject), FIGURE_WIDTH), text);
}

void table_print_head(const struct results *results)
{
	const struct job *job = &results->job;

	/* The scheme says all that matters here, and a name may hold control characters. */
	printf("shmbell %s on %.*s:, ", shmbell_version(), (int)strcspn(job->address, ":"),
	       job->address);
	if (job->cpus.first == job->cpus.second)
		printf("CPU %d only, ", job->cpus.first);
	else
		printf("CPUs %d and %d, ", job->cpus.first, job->cpus.second);
	if (results->runs == 1)
		printf("one run");
	else
		printf("median of %d runs", results->runs);
	printf(" of %s\n\n%*s", cli_format_time((double)job->time_ns).text, TITLE_WIDTH, "");
	for (int i = 0; i < results->subject_count; i++)
		print_column(results->subjects[i], results->subjects[i]);
	putchar('\n');
	fflush(stdout);
}

static struct cli_text format_cell(const struct row *row, const struct cell *cell)
{
	if (!cell->work)
		return (struct cli_text){ "-" };
	if (cell->skipped)
		return (struct cli_text){ "skipped" };
	return row->is_rate ? format_rate(cell->median) : cli_format_time(cell->median);
}

void table_print_row(const struct results *results, const struct row *row)
{
	printf("%s %-*s", row->name, TITLE_WIDTH - 1 - (int)strlen(row->name),
	       row->bytes ? cli_format_size(row->bytes).text : "");
	for (int i = 0; i < results->subject_count; i++)
		print_column(results->subjects[i], format_cell(row, &row->cells[i]).text);
	putchar('\n');
	fflush(stdout);
}

void table_print_foot(const struct results *results)
{
	puts("\nBell and latency are half a round trip between two processes.");
	if (results->job.cpus.first == results->job.cpus.second)
		puts("Only one CPU is allowed, so they took turns on it and no cache line moved.");
}
