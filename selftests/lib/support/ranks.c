// SPDX-License-Identifier: MIT
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "elsewhere.h"
#include "proc.h"
#include "ranks.h"
#include "traffic.h"

#define MAX_CHILDREN 320

struct request {
	enum {
		START,
		SPAWN,
		REAP,
		STOP
	} what;
	int number; /* START: the argument. REAP: the pid */
	int wait_flags;
	void (*run)(int);
	rank_fn *body;
	struct shmbell_config config;
};

static int keeper_socket;
static pid_t keeper;
static int spawned, alive;

/* The keeper's own. */
static pid_t children[MAX_CHILDREN];

static pid_t *find_child(pid_t pid)
{
	for (int i = 0; i < MAX_CHILDREN; i++)
		if (children[i] == pid)
			return &children[i];
	FAIL("too many processes, or %d is not one of the case's", pid);
}

static pid_t keeper_fork(const struct request *request)
{
	pid_t *place = find_child(0);
	struct shmbell_group *g;

	*place = SYS(fork());
	if (*place)
		return *place;
	close(keeper_socket);
	signal(SIGHUP, SIG_DFL);
	doomed_flag = &board->over;
	if (request->what == START) {
		request->run(request->number);
	} else {
		scheme_place_rank(request->config.rank);
		OK(shmbell_join(address, &request->config, &g));
		counter_add(&board->joined);
		request->body(g);
		shmbell_leave(g);
	}
	/* The receivers may still have to fetch what was sent, which exit() lets them do. */
	if (!has(SHMBELL_FEATURE_DURABLE) && !has(SHMBELL_FEATURE_MEMORY))
		exit(0);
	_exit(0);
}

static int keeper_reap(pid_t pid, int flags)
{
	pid_t *place = find_child(pid);
	int status;

	SYS(waitpid(pid, &status, flags));
	if (!WIFSTOPPED(status))
		*place = 0;
	return status;
}

static bool was_killed(int status)
{
	return WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
}

static _Noreturn void keeper_finish(void)
{
	int status;
	pid_t pid;

	for (int i = 0; i < MAX_CHILDREN; i++)
		if (children[i])
			kill(children[i], SIGKILL);
	while ((pid = wait(&status)) > 0)
		if (status && !was_killed(status))
			FAIL("process %d ended with wait status %#x", pid, status);
	_exit(0);
}

/* The harness gives each case a process group of its own. */
static void kill_the_case(int signal_number)
{
	kill(0, SIGKILL);
}

static _Noreturn void keeper_serve(void)
{
	struct request request;
	int answer;

	signal(SIGHUP, kill_the_case);
	SYS(prctl(PR_SET_PDEATHSIG, SIGHUP));
	SYS(prctl(PR_SET_CHILD_SUBREAPER, 1));
	while (read(keeper_socket, &request, sizeof(request)) == sizeof(request)) {
		if (request.what == STOP)
			keeper_finish();
		if (request.what == REAP)
			answer = keeper_reap(request.number, request.wait_flags);
		else
			answer = keeper_fork(&request);
		send(keeper_socket, &answer, sizeof(answer), MSG_NOSIGNAL);
	}
	kill_the_case(0);
	_exit(1);
}

void keeper_start(void)
{
	int pair[2];

	CHECK_EQ(getpgrp(), getpid());
	SYS(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair));
	keeper = SYS(fork());
	keeper_socket = pair[!keeper];
	close(pair[!!keeper]);
	if (!keeper)
		keeper_serve();
}

void keeper_stop(void)
{
	const struct request request = { .what = STOP };
	int status;

	SYS(write(keeper_socket, &request, sizeof(request)));
	SYS(waitpid(keeper, &status, 0));
	if (status)
		FAIL("a process of the case failed");
}

static int ask(struct request request)
{
	int answer;

	SYS(write(keeper_socket, &request, sizeof(request)));
	CHECK_EQ(read(keeper_socket, &answer, sizeof(answer)), sizeof(answer));
	return answer;
}

int processes_alive(void)
{
	return alive;
}

pid_t start(void (*run)(int), int argument)
{
	alive++;
	return ask((struct request){ .what = START, .run = run, .number = argument });
}

static pid_t begin_spawn(rank_fn *body, const struct shmbell_config *config)
{
	prepare_group(config);
	spawned++;
	alive++;
	return ask((struct request){ .what = SPAWN, .body = body, .config = *config });
}

pid_t spawn(rank_fn *body, const struct shmbell_config *config)
{
	pid_t pid;

	if (config->ranks > 1)
		need(SHMBELL_FEATURE_JOIN_ALONE);
	pid = begin_spawn(body, config);
	counter_await(&board->joined, spawned);
	return pid;
}

void start_all_ranks(rank_fn *body, const struct shmbell_config *config, pid_t *pids)
{
	struct shmbell_config own = *config;

	own.timeout_ns = 2 * PATIENCE;
	for (own.rank = 0; own.rank < config->ranks; own.rank++)
		pids[own.rank] = begin_spawn(body, &own);
}

void on_all_ranks(rank_fn *body, const struct shmbell_config *config)
{
	pid_t pids[256];

	start_all_ranks(body, config, pids);
	for (int rank = 0; rank < config->ranks; rank++)
		reap(pids[rank]);
}

void idle(struct shmbell_group *g)
{
	for (;;)
		pause();
}

void die(struct shmbell_group *g)
{
	kill(getpid(), SIGKILL);
	idle(g);
}

void linger(void)
{
	while (!board->over)
		nap(5 * MS);
	_exit(0);
}

static int wait_status(pid_t pid, int flags)
{
	int status = ask((struct request){ .what = REAP, .number = pid, .wait_flags = flags });

	alive -= !WIFSTOPPED(status);
	if (elsewhere_signal)
		elsewhere_signal(pid, WIFSTOPPED(status) ? SIGSTOP : SIGKILL);
	return status;
}

void reap(pid_t pid)
{
	int status = wait_status(pid, 0);

	if (status)
		FAIL("process %d ended with wait status %#x", pid, status);
}

void reap_killed(pid_t pid)
{
	int status = wait_status(pid, 0);

	if (!was_killed(status))
		FAIL("process %d ended with wait status %#x before it was killed", pid, status);
}

void kill_rank(pid_t pid)
{
	SYS(kill(pid, SIGKILL));
	reap_killed(pid);
}

void stop_rank(pid_t pid)
{
	int status;

	SYS(kill(pid, SIGSTOP));
	status = wait_status(pid, WUNTRACED);
	CHECK(WIFSTOPPED(status));
}

void continue_rank(pid_t pid)
{
	if (elsewhere_signal)
		elsewhere_signal(pid, SIGCONT);
	SYS(kill(pid, SIGCONT));
}

enum {
	VISIT_TAG = 254,
	VISIT_ENDING
};

static void visitor(struct shmbell_group *g)
{
	if (board->value[VISIT_TAG])
		OK(put(g, 0, board->value[VISIT_TAG], 8));
	if (board->value[VISIT_ENDING] == DIES)
		die(g);
}

pid_t visit(int rank, int ranks, uint64_t tag, enum ending ending)
{
	pid_t pid;

	board->value[VISIT_TAG] = (int64_t)tag;
	board->value[VISIT_ENDING] = ending;
	pid = SPAWN(visitor, rank, ranks);
	if (ending == DIES)
		reap_killed(pid);
	else
		reap(pid);
	return pid;
}

static void *run_background(void *argument)
{
	struct background *job = argument;

	job->tid = gettid();
	job->result = job->call(job->g, PATIENCE);
	job->returned_at = now();
	snprintf(job->error, sizeof(job->error), "%s", job->result ? shmbell_last_error() : "");
	job->done = true;
	return NULL;
}

void background(struct background *job, call_fn *call, struct shmbell_group *g)
{
	*job = (struct background){ .call = call, .g = g };
	CHECK_EQ(pthread_create(&job->thread, NULL, run_background, job), 0);
}

void block(struct background *job, call_fn *call, struct shmbell_group *g)
{
	background(job, call, g);
	EVENTUALLY(job->done || (job->tid && is_asleep(job->tid)));
	if (job->done)
		FAIL("a call gave %d and did not wait. %s", job->result, job->error);
}

/* A call that slept through its wake-up would still find its result when it times out. */
void finish_at(const char *where, int result, struct background *job)
{
	int64_t deadline = now() + PATIENCE / 2;

	while (!job->done) {
		if (now() > deadline)
			fail_at(where, "the call on the other thread does not return");
		nap(MS / 4);
	}
	CHECK_EQ(pthread_join(job->thread, NULL), 0);
	if (job->result != result)
		fail_at(where, "the call on the other thread gave %d, not %d. %s", job->result,
			result, job->error);
}
