// SPDX-License-Identifier: MIT
/* Starting one rank's process. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../cli.h"
#include "family.h"
#include "job.h"

#define MAX_CPUS 8192 /* the largest CONFIG_NR_CPUS */
#define RANK_ENTRY "SHMBELL_RANK=%d"

struct cpu_mask {
	cpu_set_t sets[MAX_CPUS / CPU_SETSIZE];
};

void spawn_find_cpus(struct job_config *config)
{
	struct cpu_mask allowed;

	if (sched_getaffinity(0, sizeof(allowed), allowed.sets))
		cli_fail("cannot tell which CPUs are allowed: %s", strerror(errno));
	for (int cpu = 0; cpu < MAX_CPUS && config->cpu_count < config->ranks; cpu++)
		if (CPU_ISSET_S(cpu, sizeof(allowed), allowed.sets))
			config->cpus[config->cpu_count++] = cpu;
}

static int bind_to(int cpu)
{
	struct cpu_mask one = { 0 };

	CPU_SET_S(cpu, sizeof(one), one.sets);
	return sched_setaffinity(0, sizeof(one), one.sets);
}

static int read_nothing(void)
{
	close(STDIN_FILENO);
	return open("/dev/null", O_RDONLY);
}

/* Returns only on failure, with the exit status for it. */
static int become_rank(const struct job_config *config, int rank, pid_t keeper)
{
	int local = rank - config->first_rank, error;
	char entry[32], local_entry[32];
	const char *failed = NULL;

	/* For when the keeper and the launcher are killed together. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != keeper)
		return EXIT_FAILURE;

	snprintf(entry, sizeof(entry), RANK_ENTRY, rank);
	snprintf(local_entry, sizeof(local_entry), "SHMBELL_LOCAL_RANK=%d", local);
	if (putenv(entry) || putenv(local_entry))
		failed = "set its environment";
	else if (config->process_group && setpgid(0, config->process_group))
		failed = "join the launcher's process group";
	else if (rank && read_nothing() < 0)
		failed = "open /dev/null";
	else if (config->cpu_count && bind_to(config->cpus[local % config->cpu_count]))
		failed = "bind to its CPU";
	if (failed) {
		cli_error("rank %d cannot %s: %s", rank, failed, strerror(errno));
		return EXIT_FAILURE;
	}

	sigprocmask(SIG_SETMASK, &config->mask, NULL);
	execvp(config->program[0], config->program);
	error = errno;
	cli_error("cannot run '%s': %s", config->program[0], strerror(error));
	return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

pid_t spawn_rank(const struct job_config *config, int rank)
{
	pid_t keeper = getpid(), pid;
	int report[2]; /* an exec closes it; a failure writes the status */
	uint8_t status;

	if (pipe2(report, O_CLOEXEC)) {
		cli_error("cannot start rank %d: %s", rank, strerror(errno));
		return -EXIT_FAILURE;
	}
	pid = fork();
	if (!pid) {
		status = become_rank(config, rank, keeper);
		_exit(write(report[1], &status, 1) == 1 ? status : EXIT_FAILURE);
	}
	if (pid < 0) {
		cli_error("cannot start rank %d: %s", rank, strerror(errno));
		pid = -EXIT_FAILURE;
	}
	close(report[1]);
	if (read(report[0], &status, 1) == 1) {
		waitpid(pid, NULL, 0);
		pid = -status;
	}
	close(report[0]);
	return pid;
}

static bool started_with(pid_t pid, const void *entry)
{
	return family_has_environment(pid, entry);
}

/* A script's child may still hold the rank. Once it is an orphan, only its environment tells. */
void spawn_clear_rank(int rank)
{
	char entry[32];

	snprintf(entry, sizeof(entry), RANK_ENTRY, rank);
	family_kill(started_with, entry);
}
