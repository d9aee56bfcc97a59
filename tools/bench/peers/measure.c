// SPDX-License-Identifier: MIT
/*
 * Take samples of one row of the comparison. Not installed.
 *
 * `make bench-peers BASE=COMMIT` links this program with an earlier library, so a call that version
 * 1.0.0 lacks must be listed in absent.c.
 */
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "../group.h"
#include "../works.h"
#include "extra.h"

static const char usage[] =
	"Usage: measure [-a ADDRESS] [-t TIME] [-r RUNS] ROW SUBJECT...\n"
	"       measure [-a ADDRESS] --about\n"
	"Print a line 'ROW RUN SUBJECT FIGURE' for each run and subject.\n"
	"\n"
	"  ROW             FIGURE      SUBJECT, beside one-thread and thread-safe\n"
	"  bell            ns          cache-line, futex\n"
	"  latency:SIZE    ns          socket, memcpy\n"
	"  used:SIZE       ns          bare\n"
	"  borrowed-latency:SIZE  ns   bare, bare/alternating; so too borrowed-used\n"
	"  rate:SIZE       messages/s  socket\n"
	"  registered-rate:SIZE  messages/s\n"
	"  barrier:RANKS   ns          pthread\n"
	"  allreduce:SIZE  ns          bare, bare/halves\n"
	"  allreduce-RANKS:SIZE  ns\n"
	"  allgather:SIZE  ns          bare; so too broadcast, reduce-scatter and alltoall\n"
	"  borrowed-allreduce:SIZE  ns; so too the other collectives\n"
	"  bf16:SIZE       ns          float32\n"
	"  team:SIZE       ns          joined\n"
	"  idle:RANKS      ns          pair\n"
	"  loan:SIZE       ns          message, iceoryx, bare\n"
	"  frame:SIZE      ns          reserved/4M, reserved/1G\n"
	"  wake:SILENCE    ns          futex\n"
	"  cpu:RATE        %           pipe\n"
	"  bursts:RATE     %           pipe\n"
	"  pauses:RATE     %           pipe\n"
	"  server:RATE     %           pipe\n"
	"  two-groups      ns          one-group\n"
	"  sampled:PERIOD  messages/s  off\n"
	"  stalled:PERIOD  KiB         first-drop\n"
	"  timers          ns          only one-thread and libevent\n"
	"  lateness        ns          only one-thread and timerfd\n"
	"  drift           ns          only one-thread and first-periods\n"
	"  hooks           ns          only one-thread and none\n"
	"  module          ns          eventfd\n";

static const struct work extra_works[] = {
	{ "used", "one-thread", .run = messages_private, .join_flags = SHMBELL_ONE_THREAD },
	{ "used", "thread-safe", .run = messages_private },
	{ "used", "bare", .run = bare_ring, .open_fds = bare_open_memory },
	{ "registered-rate", "one-thread", .run = messages_registered,
	  .join_flags = SHMBELL_ONE_THREAD },
	{ "registered-rate", "thread-safe", .run = messages_registered },
	{ "borrowed-message", "one-thread", .run = messages_borrowed,
	  .join_flags = SHMBELL_ONE_THREAD },
	{ "borrowed-message", "thread-safe", .run = messages_borrowed },
	{ "borrowed-message", "bare", .run = bare_halves, .open_fds = bare_open_memory },
	{ "borrowed-message", "bare/alternating", .run = bare_alternating_halves,
	  .open_fds = bare_open_memory },
	{ "barrier", "pthread", .run = crowd_pthread_barrier },
	{ "collective", "one-thread", .run = collectives_group, .join_flags = SHMBELL_ONE_THREAD },
	{ "collective", "thread-safe", .run = collectives_group },
	{ "collective", "bare", .run = bare_collective, .open_fds = bare_open_memory },
	{ "allreduce", "bare/halves", .run = bare_allreduce_by_halves,
	  .open_fds = bare_open_memory },
	{ "borrowed-collective", "one-thread", .run = collectives_borrowed,
	  .join_flags = SHMBELL_ONE_THREAD },
	{ "borrowed-collective", "thread-safe", .run = collectives_borrowed },
	{ "bf16", "one-thread", .run = collectives_bfloat16, .join_flags = SHMBELL_ONE_THREAD },
	{ "bf16", "thread-safe", .run = collectives_bfloat16 },
	{ "bf16", "float32", .run = collectives_group, .join_flags = SHMBELL_ONE_THREAD },
	{ "team", "one-thread", .run = collectives_team, .join_flags = SHMBELL_ONE_THREAD },
	{ "team", "thread-safe", .run = collectives_team },
	{ "team", "joined", .run = collectives_group, .join_flags = SHMBELL_ONE_THREAD },
	{ "idle", "one-thread", .run = crowd_idle_latency, .join_flags = SHMBELL_ONE_THREAD },
	{ "idle", "thread-safe", .run = crowd_idle_latency },
	{ "idle", "pair", .run = crowd_idle_latency, .join_flags = SHMBELL_ONE_THREAD,
	  .traits = WORK_NO_IDLERS },
	{ "loan", "one-thread", .run = loan_group, .join_flags = SHMBELL_ONE_THREAD },
	{ "loan", "thread-safe", .run = loan_group },
	{ "loan", "iceoryx", .run = loan_iceoryx },
	{ "loan", "message", .run = loan_short_message, .join_flags = SHMBELL_ONE_THREAD },
	{ "loan", "bare", .run = bare_loan, .open_fds = bare_open_memory },
	{ "frame", "one-thread", .run = loan_frames, .join_flags = SHMBELL_ONE_THREAD },
	{ "frame", "thread-safe", .run = loan_frames },
	{ "frame", "reserved/4M", .run = loan_frames_in_4m, .join_flags = SHMBELL_ONE_THREAD },
	{ "frame", "reserved/1G", .run = loan_frames_in_1g, .join_flags = SHMBELL_ONE_THREAD },
	{ "wake", "one-thread", .run = sparse_group_wake, .join_flags = SHMBELL_ONE_THREAD },
	{ "wake", "thread-safe", .run = sparse_group_wake },
	{ "wake", "futex", .run = sparse_futex_wake },
	{ "cpu", "one-thread", .run = sparse_group_cpu, .join_flags = SHMBELL_ONE_THREAD },
	{ "cpu", "thread-safe", .run = sparse_group_cpu },
	{ "cpu", "pipe", .run = sparse_pipe_cpu, .open_fds = sparse_open_pipes },
	{ "two-groups", "one-thread", .run = crowd_two_groups, .join_flags = SHMBELL_ONE_THREAD,
	  .traits = WORK_ONE_CPU },
	{ "two-groups", "thread-safe", .run = crowd_two_groups, .traits = WORK_ONE_CPU },
	{ "two-groups", "one-group", .run = crowd_one_group, .join_flags = SHMBELL_ONE_THREAD,
	  .traits = WORK_ONE_CPU },
	{ "sampled", "one-thread", .run = telemetry_rate, .join_flags = SHMBELL_ONE_THREAD },
	{ "sampled", "thread-safe", .run = telemetry_rate },
	{ "sampled", "off", .run = group_rate, .join_flags = SHMBELL_ONE_THREAD },
	{ "stalled", "one-thread", .run = telemetry_stalled, .join_flags = SHMBELL_ONE_THREAD,
	  .traits = WORK_ALONE },
	{ "stalled", "thread-safe", .run = telemetry_stalled, .traits = WORK_ALONE },
	{ "stalled", "first-drop", .run = telemetry_first_drop, .join_flags = SHMBELL_ONE_THREAD,
	  .traits = WORK_ALONE },
	{ "timers", "one-thread", .run = loop_timers, .traits = WORK_ALONE },
	{ "timers", "libevent", .run = loop_libevent, .traits = WORK_ALONE },
	{ "lateness", "one-thread", .run = loop_lateness, .traits = WORK_ALONE },
	{ "lateness", "timerfd", .run = loop_timerfd, .traits = WORK_ALONE },
	{ "drift", "one-thread", .run = loop_drift, .traits = WORK_ALONE },
	{ "drift", "first-periods", .run = loop_first_periods, .traits = WORK_ALONE },
	{ "hooks", "one-thread", .run = loop_idle_hooks, .traits = WORK_ALONE },
	{ "hooks", "none", .run = loop_no_idle_hooks, .traits = WORK_ALONE },
	{ "module", "one-thread", .run = group_bell, .join_flags = SHMBELL_ONE_THREAD },
	{ "module", "thread-safe", .run = group_bell },
	{ "module", "eventfd", .run = module_eventfd_pair, .open_fds = module_open_eventfds },
	{ 0 },
};

/* These rows all do the work of "cpu", each with its own pattern. */
static const char *const cpu_rows[] = {
	[SPARSE_EVEN] = "cpu",
	[SPARSE_BURSTS] = "bursts",
	[SPARSE_PAUSES] = "pauses",
	[SPARSE_ANSWERED] = "server",
};

/* The pattern of a row that measures the receiver's CPU, or -1 for any other. */
static int pattern_of(const char *kind)
{
	for (size_t i = 0; i < ARRAY_SIZE(cpu_rows); i++) {
		if (!strcmp(kind, cpu_rows[i]))
			return (int)i;
	}
	return -1;
}

/* The WORK of a row borrowed-WORK, or "" for any other. */
static const char *borrowed_work(const char *kind)
{
	static const char prefix[] = "borrowed-";

	return strncmp(kind, prefix, strlen(prefix)) ? "" : kind + strlen(prefix);
}

static bool is_borrowed_message(const char *kind)
{
	return !strcmp(kind, "borrowed-latency") || !strcmp(kind, "borrowed-used");
}

/* The enum collective of a row, or -1. Moves the RANKS of allreduce-RANKS from @kind to @job. */
static int parse_collective(char *kind, struct job *job)
{
	static const char crowd[] = "allreduce-";
	size_t length = strlen(crowd);

	if (!strncmp(kind, crowd, length)) {
		job->members =
			(int)cli_parse_count("allreduce", kind + length, 2, TEAM_MAX_MEMBERS);
		kind[length - 1] = '\0';
	}
	if (!strcmp(kind, "bf16") || !strcmp(kind, "team"))
		return ALLREDUCE;
	return operands_collective(*borrowed_work(kind) ? borrowed_work(kind) : kind);
}

/* Put the row's argument into @job, and its name into @kind. */
static void parse_row(const char *row, char *kind, size_t capacity, struct job *job)
{
	const char *colon = strchrnul(row, ':');
	const char *argument = *colon ? colon + 1 : "";

	snprintf(kind, capacity, "%.*s", (int)(colon - row), row);
	job->pattern = pattern_of(kind);
	job->collective = parse_collective(kind, job);
	job->used = !strcmp(kind, "used") || !strcmp(kind, "borrowed-used");
	if (job->pattern >= 0)
		job->silence_ns =
			NS_PER_S / (int64_t)cli_parse_count(kind, argument, 1, SPARSE_MAX_RATE);
	else if (job->collective >= 0 || !strcmp(kind, "latency") || job->used ||
		 is_borrowed_message(kind) || !strcmp(kind, "frame") || !strcmp(kind, "rate") ||
		 !strcmp(kind, "registered-rate"))
		job->bytes = cli_parse_size(kind, argument, 1, JOB_MAX_BYTES);
	else if (!strcmp(kind, "loan"))
		job->bytes = cli_parse_size(kind, argument, sizeof(uint64_t), JOB_MAX_BYTES);
	else if (!strcmp(kind, "barrier"))
		job->members = (int)cli_parse_count(kind, argument, 2, TEAM_MAX_MEMBERS);
	else if (!strcmp(kind, "idle"))
		job->idlers = (int)cli_parse_count(kind, argument, 2, TEAM_MAX_MEMBERS) - 2;
	else if (!strcmp(kind, "wake"))
		job->silence_ns = cli_parse_time(kind, argument, 1, NS_PER_S);
	else if (!strcmp(kind, "sampled") || !strcmp(kind, "stalled"))
		job->silence_ns = cli_parse_time(kind, argument, NS_PER_MS / 10, NS_PER_S);
	else if (*borrowed_work(kind) ||
		 (strcmp(row, "bell") != 0 && !work_find(extra_works, row, "one-thread")))
		cli_usage_error("unknown row '%s'", row);
}

/* The name in extra_works of the work that several kinds of row have in common, or else @kind. */
static const char *common_work(const char *kind, const struct job *job)
{
	if (job->pattern >= 0)
		return "cpu";
	if (is_borrowed_message(kind))
		return "borrowed-message";
	if (operands_collective(borrowed_work(kind)) >= 0)
		return "borrowed-collective";
	return operands_collective(kind) >= 0 ? "collective" : kind;
}

static double sample(const char *kind, const char *subject, const struct job *job)
{
	const struct work *work = work_find(bench_works, kind, subject);
	char error[TEAM_ERROR_BYTES];
	double figure;

	if (!work)
		work = work_find(extra_works, kind, subject);
	if (!work)
		work = work_find(extra_works, common_work(kind, job), subject);
	if (!work)
		cli_usage_error("row '%s' has no subject '%s'", kind, subject);
	if (team_run(work, job, &figure, error))
		cli_fail("%s, %s: %s", kind, subject, error);
	return figure;
}

static void take_samples(struct job *job, int runs, const char *row, char **subjects, int count)
{
	char kind[32];

	parse_row(row, kind, sizeof(kind), job);
	for (int run = 0; run < runs; run++) {
		/* Each run starts with the next subject. */
		for (int i = 0; i < count; i++) {
			const char *subject = subjects[(run + i) % count];

			printf("%s %d %s %.3f\n", row, run + 1, subject,
			       sample(kind, subject, job));
			fflush(stdout);
		}
	}
}

int main(int argc, char **argv)
{
	static const struct option longs[] = {
		{ "about", no_argument, NULL, 'A' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	char name[GROUP_NAME_BYTES], address[SHMBELL_ADDRESS_BYTES];
	struct job job = {
		.address = address, .members = 2, .bytes = 8, .time_ns = 100 * NS_PER_MS
	};
	const char *typed = name;
	int option, runs = 1;
	bool about = false;

	cli_set_command("measure");
	group_fresh_name(name);
	while ((option = cli_option(argc, argv, ":a:r:t:h", longs)) != -1) {
		if (option == 'a')
			typed = optarg;
		else if (option == 'r')
			runs = (int)cli_parse_count("-r", optarg, 1, 1000);
		else if (option == 't')
			job.time_ns = cli_parse_time("-t", optarg, JOB_MIN_NS, JOB_MAX_NS);
		else if (option == 'A')
			about = true;
		else
			return fputs(usage, stdout) < 0;
	}
	cli_address(typed, address);
	if (cpus_choose(&job.cpus) || job.cpus.first == job.cpus.second)
		cli_fail("the comparison needs two CPUs");

	if (about)
		printf("%s %.*s: %d %d\n", shmbell_version(), (int)strcspn(address, ":"), address,
		       job.cpus.first, job.cpus.second);
	else if (argc - optind < 2)
		cli_usage_error("name a row and at least one subject");
	else
		take_samples(&job, runs, argv[optind], argv + optind + 1, argc - optind - 1);
	return fflush(stdout) || ferror(stdout);
}
