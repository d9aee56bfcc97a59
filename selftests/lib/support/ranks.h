/* SPDX-License-Identifier: MIT */
/*
 * Ranks as real processes, and calls on threads.
 *
 * Processes are forked by a keeper, which is a copy of the case from before its first line. So they
 * inherit no group and no thread, which sanitizers need, and take their parameters from the board.
 * Those still running at the end of the case are killed; any that failed fails the case.
 */
#ifndef SELFTESTS_RANKS_H
#define SELFTESTS_RANKS_H

#include <pthread.h>
#include <sys/types.h>

#include "case.h"

typedef void rank_fn(struct shmbell_group *g);

void keeper_start(void);
void keeper_stop(void);
int processes_alive(void); /* started, and not yet reaped */

/* A process that runs @run(@argument) and exits. */
pid_t start(void (*run)(int), int argument);

/* A process that joins, runs @body, leaves and exits. Returns once it has joined. */
#define SPAWN(body, ...) spawn(body, CONFIG(__VA_ARGS__))
pid_t spawn(rank_fn *body, const struct shmbell_config *config);

/* Run @body on every rank, joining all at once, and wait for them. */
#define ON_ALL_RANKS(body, ranks, ...) on_all_ranks(body, CONFIG(0, ranks, __VA_ARGS__))
void on_all_ranks(rank_fn *body, const struct shmbell_config *config);
void start_all_ranks(rank_fn *body, const struct shmbell_config *config, pid_t *pids); /* no wait */

/* Bodies, or their last lines: make no further call; be killed. */
_Noreturn void idle(struct shmbell_group *g);
_Noreturn void die(struct shmbell_group *g);

/* For a process that the keeper did not fork: stay until the case is over. */
_Noreturn void linger(void);

void reap(pid_t pid); /* it must exit with 0 */
void reap_killed(pid_t pid); /* it must end by SIGKILL */
void kill_rank(pid_t pid); /* SIGKILL, and reap */
void stop_rank(pid_t pid); /* SIGSTOP, and wait until every thread has stopped */
void continue_rank(pid_t pid);

/* One whole generation: joins, sends rank 0 eight bytes unless @tag is 0, and ends. */
enum ending {
	LEAVES,
	DIES
};
pid_t visit(int rank, int ranks, uint64_t tag, enum ending ending);

typedef int call_fn(struct shmbell_group *g, int64_t timeout);

struct background {
	call_fn *call;
	struct shmbell_group *g;
	pthread_t thread;
	_Atomic int tid;
	_Atomic bool done;
	int result;
	int64_t returned_at;
	char error[512];
};

/* Run @call(@g, PATIENCE) on a thread. block() also waits until it sleeps in there. */
void background(struct background *job, call_fn *call, struct shmbell_group *g);
void block(struct background *job, call_fn *call, struct shmbell_group *g);

/* Wait for the call, which must give @result well before its timeout. */
#define FINISHES(result, job) finish_at(HERE, result, job)
void finish_at(const char *where, int result, struct background *job);

#endif /* SELFTESTS_RANKS_H */
