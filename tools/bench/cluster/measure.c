// SPDX-License-Identifier: MIT
/*
 * measure ADDRESS FORM MACHINES RANKS_EACH WORK BYTES MILLISECONDS: one sample of shmbell, under
 * selftests/netns/enter. FORM is one-thread or thread-safe, and WORK is latency, allreduce or
 * barrier. Prints machine.c's line, and then the nanoseconds.
 */
#include <shmbell/collective.h>
#include <stdio.h>
#include <string.h>

#include "../group.h"
#include "../peers/operands.h"
#include "../works.h"
#include "machine.h"

#define SETTLE_NS (50 * NS_PER_MS) /* for the idlers to fall asleep */

static int ranks_each;

/* Ranks 0 and 1 talk. Each other machine has one rank, which sleeps. */
static double latency(const struct member *member)
{
	int rank = member->number;
	struct shmbell_group *group;
	double ns = 0;

	/* A region cannot span machines, so on memfd: the same ranks sleep on the first. */
	if (rank > 1 && !strncmp(member->job->address, "ucx:", 4))
		machine_enter(rank - 1);
	group = group_join(member, rank);
	if (rank > 1) {
		group_check(shmbell_wait(group, GROUP_BELL, NULL, SHMBELL_FOREVER));
	} else {
		timing_sleep(SETTLE_NS);
		ns = group_latency_with(member, group, !rank, !rank);
	}
	if (rank == 0)
		group_check(shmbell_ring(group, SHMBELL_ALL_RANKS, GROUP_BELL));
	group_leave(group);
	return ns;
}

static void sum(const struct operands *op)
{
	group_check(shmbell_allreduce(op->carrier, op->out, op->bytes / sizeof(float),
				      SHMBELL_FLOAT32, SHMBELL_SUM, op->in, SHMBELL_FOREVER));
}

static double allreduce(const struct member *member)
{
	const struct job *job = member->job;
	struct operands op = { ALLREDUCE, .rank = member->number, .ranks = job->members,
			       .bytes = job->bytes };
	double ns;

	machine_enter(member->number / ranks_each);
	op.carrier = group_join(member, member->number);
	ns = operands_time(&op, sum, job->time_ns);
	group_leave(op.carrier);
	return ns;
}

static double barrier(const struct member *member)
{
	machine_enter(member->number / ranks_each);
	return group_barrier(member);
}

static const struct work works[] = {
	{ "latency", "one-thread", .run = latency, .join_flags = SHMBELL_ONE_THREAD },
	{ "latency", "thread-safe", .run = latency },
	{ "allreduce", "one-thread", .run = allreduce, .join_flags = SHMBELL_ONE_THREAD },
	{ "allreduce", "thread-safe", .run = allreduce },
	/* As Open MPI does there, it yields and never sleeps. */
	{ "barrier", "one-thread", .run = barrier,
	  .join_flags = SHMBELL_ONE_THREAD | SHMBELL_BUSY_POLL },
	{ "barrier", "thread-safe", .run = barrier, .join_flags = SHMBELL_BUSY_POLL },
	{ 0 },
};

int main(int argc, char **argv)
{
	char error[TEAM_ERROR_BYTES];
	const struct work *work;
	struct job job = { 0 };
	double figure;
	int machines;

	cli_set_command("measure");
	if (argc != 8)
		cli_fail("usage: ADDRESS FORM MACHINES RANKS_EACH WORK BYTES MILLISECONDS");
	work = work_find(works, argv[5], argv[2]);
	if (!work)
		cli_fail("no work '%s' in the form '%s'", argv[5], argv[2]);
	machines = (int)cli_parse_count("MACHINES", argv[3], 1, MACHINES);
	ranks_each = (int)cli_parse_count("RANKS_EACH", argv[4], 1, TEAM_MAX_MEMBERS / MACHINES);

	job.address = argv[1];
	job.members = work->run == latency ? 2 : machines * ranks_each;
	job.idlers = work->run == latency ? machines - 1 : 0;
	job.bytes = cli_parse_size("BYTES", argv[6], 1, JOB_MAX_BYTES);
	job.time_ns = NS_PER_MS *
		      (int64_t)cli_parse_count("MILLISECONDS", argv[7], 1, JOB_MAX_NS / NS_PER_MS);
	if (cpus_choose(&job.cpus))
		cli_fail("cannot tell which CPUs are allowed");

	if (team_run(work, &job, &figure, error))
		cli_fail("%s", error);
	printf("%.3f\n", figure);
	return fflush(stdout) || ferror(stdout);
}
