/* SPDX-License-Identifier: MIT */
/*
 * A job of `shmbell run` has two processes above its ranks, so that either can be killed and the
 * other clears up:
 *
 *   launcher (run.c)      the process that the user started. Relays signals through a pipe.
 *     keeper (job.c)      starts, watches and ends the ranks. Has a process group of its own, to
 *                         outlive a SIGKILL to the launcher's.
 *       ranks (spawn.c)   in the launcher's process group, so the terminal treats them as its job.
 */
#ifndef SHMBELL_JOB_H
#define SHMBELL_JOB_H

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "../collect/listener.h"

#define MAX_RANKS 256 /* of one launcher, as of a machine */
#define MAX_JOB_RANKS 4096 /* of all launchers together, on ucx: */

#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNAL(signal) (128 + (signal))

struct job_config {
	char **program;
	int ranks; /* those that this launcher starts */
	int first_rank, all_ranks;
	bool restart, keep_going;
	int64_t grace_ns;
	int cpus[MAX_RANKS]; /* rank first_rank + i runs on cpus[i % cpu_count] */
	int cpu_count; /* 0: anywhere */
	pid_t launcher;
	pid_t process_group; /* the launcher's; 0 if its leader is outside our PID namespace */
	sigset_t mask; /* the signal mask that the launcher was started with */
};

/* What the launcher writes to the pipe for each signal. A SIGCHLD only shows that it is awake. */
struct relayed_signal {
	uint8_t number;
	uint8_t reached_group; /* the terminal sent it to the launcher's whole process group */
};

/* job.c */

/* Be the keeper, reading the signalfd @signals and the pipe @relay. Returns the job's status. */
int job_run(const struct job_config *config, int signals, int relay);

/* spawn.c */

/* Fill in the CPUs that the caller may use. */
void spawn_find_cpus(struct job_config *config);

/* Start a rank. Returns its pid, or says why not and returns a negated exit status. */
pid_t spawn_rank(const struct job_config *config, int rank);

/* Kill what earlier holders of @rank have left running. */
void spawn_clear_rank(int rank);

/* blame.c */

struct failure {
	int rank;
	pid_t pid;
	int how; /* from waitpid() */
};

struct failure_text {
	char text[96];
};

/* "rank 2 (pid 4711) was killed by SIGSEGV" */
struct failure_text failure_describe(const struct failure *failure);

/* As a shell gives it. */
int failure_status(const struct failure *failure);

/* Pick the likely cause among simultaneous failures, report them all, and return its status. */
int failure_blame(const struct failure *failures, int count);

/* roll.c */

struct roll {
	char address[64]; /* empty where $SHMBELL_ADDRESS can be inspected, and no roll is kept */
	struct collect_config config;
	struct listener listener;
	bool joined[MAX_JOB_RANKS];
};

/* Call this before starting a rank. */
void roll_open(struct roll *roll);

/* Bring @joined up to date. */
void roll_read(struct roll *roll);

/* absence.c */

struct absence {
	struct roll roll;
	struct failure ends[MAX_JOB_RANKS]; /* by rank; pid 0 unless it has ended for good */
	int reported; /* how many were absent at the latest report */
	bool named[MAX_JOB_RANKS]; /* reported from the roll */
	int64_t due_ns; /* of the next look; starts as SHMBELL_FOREVER */
	int64_t pause_ns;
};

/* Note a rank that has ended, with any status, and will not be started again. */
void absence_add(struct absence *absence, const struct failure *end);

/* Say so if the ranks at $SHMBELL_ADDRESS are waiting for one of those that never joined them. */
void absence_look(struct absence *absence);

#endif /* SHMBELL_JOB_H */
