// SPDX-License-Identifier: MIT
/* Compare the frame pipeline in shared memory with the same through sockets. Not installed. */
#include <stdio.h>

#include "../group.h"
#include "pipeline.h"

#define MAX_RUNS 1000

enum column {
	SHARED,
	SOCKETS,
	RATIO,
	COLUMNS
};

static const char usage[] =
	"Usage: pipeline [-a ADDRESS] [-s SIZE] [-t TIME] [-r RUNS]\n"
	"Pass frames from a camera through an OpenCL kernel to a checker, in shared memory and\n"
	"through sockets. Print the frames a second of each run, and the medians.\n"
	"The defaults are 8MB, 1s and 9 runs, on two CPUs.\n";

static const struct work works[] = {
	[SHARED] = { "pipeline", "shmbell", .run = pipeline_shared },
	[SOCKETS] = { "pipeline", "sockets", .run = pipeline_sockets },
};

static double frames_a_second(const struct work *work, const struct job *job)
{
	char error[TEAM_ERROR_BYTES];
	double ns;

	if (team_run(work, job, &ns, error))
		cli_fail("%s: %s", work->subject, error);
	return NS_PER_S / ns;
}

static void compare(const struct job *job, int runs)
{
	static double figures[COLUMNS][MAX_RUNS];

	printf("Frames of %zu bytes a second\n%-6s %10s %10s %7s\n", job->bytes, "run",
	       works[SHARED].subject, works[SOCKETS].subject, "ratio");
	for (int run = 0; run < runs; run++) {
		fflush(stdout);
		/* The subjects take turns at going first. */
		for (int i = run; i < run + 2; i++)
			figures[i % 2][run] = frames_a_second(&works[i % 2], job);
		figures[RATIO][run] = figures[SHARED][run] / figures[SOCKETS][run];
		printf("%-6d %10.1f %10.1f %7.2f\n", run + 1, figures[SHARED][run],
		       figures[SOCKETS][run], figures[RATIO][run]);
	}
	printf("%-6s %10.1f %10.1f %7.2f\n", "median", timing_median(figures[SHARED], runs),
	       timing_median(figures[SOCKETS], runs), timing_median(figures[RATIO], runs));
}

int main(int argc, char **argv)
{
	static const struct option longs[] = { { "help", no_argument, NULL, 'h' }, { 0 } };
	char name[GROUP_NAME_BYTES], address[SHMBELL_ADDRESS_BYTES];
	struct job job = {
		.address = address, .members = STAGES, .bytes = 8000000, .time_ns = NS_PER_S
	};
	const char *typed = name;
	int option, runs = 9;

	cli_set_command("pipeline");
	group_fresh_name(name);
	while ((option = cli_option(argc, argv, ":a:r:s:t:h", longs)) != -1) {
		if (option == 'a')
			typed = optarg;
		else if (option == 'r')
			runs = (int)cli_parse_count("-r", optarg, 1, MAX_RUNS);
		else if (option == 's')
			job.bytes = cli_parse_size("-s", optarg, FRAME_UNIT, JOB_MAX_BYTES);
		else if (option == 't')
			job.time_ns = cli_parse_time("-t", optarg, JOB_MIN_NS, JOB_MAX_NS);
		else
			return fputs(usage, stdout) < 0;
	}
	if (optind < argc)
		cli_usage_error("unexpected argument '%s'", argv[optind]);
	if (job.bytes % FRAME_UNIT)
		cli_usage_error("-s must be a multiple of %d bytes", FRAME_UNIT);
	cli_address(typed, address);
	if (cpus_choose(&job.cpus))
		cli_fail("cannot tell which CPUs may be used");
	sockets_open();
	compare(&job, runs);
	return fflush(stdout) || ferror(stdout);
}
