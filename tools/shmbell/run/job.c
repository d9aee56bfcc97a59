// SPDX-License-Identifier: MIT
/* The keeper: when ranks start, start again, and are ended. */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../cli.h"
#include "family.h"
#include "job.h"

#define NEVER SHMBELL_FOREVER

#define SAME_TIME_NS (100 * NS_PER_MS) /* failures this close together count as simultaneous */
#define NOTICE_NS NS_PER_S /* for processes to end by themselves, before SIGTERM */
#define STARTUP_NS NS_PER_S /* a rank that fails younger than this has failed at once */
#define BACK_OFF_NS (25 * NS_PER_MS) /* doubles with each such failure in a row */
#define MAX_QUICK_RESTARTS 5

enum rank_state {
	RANK_DUE,
	RANK_RUNNING,
	RANK_OVER
};

struct rank {
	enum rank_state state;
	pid_t pid;
	int64_t start_ns; /* when it is due, or was started */
	int quick_failures;
	struct failure replaced; /* the latest holder that was replaced; pid 0 if there is none */
};

enum phase {
	PHASE_RUNNING,
	PHASE_NOTICE, /* no rank starts any more; SIGTERM follows at the deadline */
	PHASE_GRACE, /* SIGKILL follows at the deadline */
	PHASE_OVER,
};

struct job {
	const struct job_config *config;
	int relay;
	bool launcher_killed;
	struct rank ranks[MAX_RANKS];
	enum phase phase;
	int64_t deadline_ns;
	int64_t finished_ns; /* when a rank last exited with status 0 */
	bool asked_to_stop;
	int status;
	int lost_status; /* of the first rank that the job went on without, or 0 */
	struct absence absence;

	/* The first failures, which await failure_blame() until verdict_ns. */
	struct failure failures[MAX_RANKS];
	int failure_count;
	int64_t verdict_ns;
};

#define for_each_rank(r, job) \
	for (struct rank * (r) = (job)->ranks; (r) < (job)->ranks + (job)->config->ranks; (r)++)

static int number_of(const struct job *job, const struct rank *rank)
{
	return job->config->first_rank + (int)(rank - job->ranks);
}

static int count_ranks(struct job *job, enum rank_state state)
{
	int count = 0;

	for_each_rank(rank, job)
		count += rank->state == state;
	return count;
}

static struct rank *find_rank(struct job *job, pid_t pid)
{
	for_each_rank(rank, job)
		if (rank->state == RANK_RUNNING && rank->pid == pid)
			return rank;
	return NULL;
}

static void wind_up(struct job *job, int status, int64_t notice_ns)
{
	if (job->phase != PHASE_RUNNING)
		return;
	job->phase = PHASE_NOTICE;
	job->status = status;
	job->deadline_ns = cli_deadline(notice_ns);
	for_each_rank(rank, job)
		if (rank->state == RANK_DUE)
			rank->state = RANK_OVER;
}

/* Ranks that were asked to stop may be saving their work, so they get longer. */
static void fail(struct job *job, int status)
{
	wind_up(job, status, MAX(job->asked_to_stop ? job->config->grace_ns : 0, NOTICE_NS));
}

static void forward(struct job *job, struct relayed_signal signal)
{
	for_each_rank(rank, job)
		if (rank->state == RANK_RUNNING &&
		    !(signal.reached_group && getpgid(rank->pid) == job->config->process_group))
			kill(rank->pid, signal.number);

	if (signal.number == SIGUSR1 || signal.number == SIGUSR2)
		return;
	job->asked_to_stop = true;
	if (count_ranks(job, RANK_DUE))
		fail(job, EXIT_SIGNAL(signal.number));
}

/* Returns false unless a signal was forwarded. */
static bool take_relayed_signal(struct job *job)
{
	struct relayed_signal signal;

	job->launcher_killed = read(job->relay, &signal, sizeof(signal)) != sizeof(signal);
	if (job->launcher_killed || signal.number == SIGCHLD)
		return false;
	forward(job, signal);
	return true;
}

/*
 * A rank can die of a Ctrl-C before the launcher has told us of it. The launcher reads the lowest
 * signal first, so a SIGCHLD comes back behind it, unless the launcher is stopped.
 */
static void catch_up_with_launcher(struct job *job)
{
	struct pollfd relay = { job->relay, POLLIN, 0 };

	kill(job->config->launcher, SIGCHLD);
	while (poll(&relay, 1, NOTICE_NS / NS_PER_MS) > 0 && take_relayed_signal(job))
		;
}

/* Starts one, so that signals and failures are seen between two starts. */
static void start_due_rank(struct job *job)
{
	for_each_rank(rank, job) {
		if (rank->state != RANK_DUE || rank->start_ns > cli_now_ns())
			continue;
		rank->pid = spawn_rank(job->config, number_of(job, rank));
		if (rank->pid < 0) {
			wind_up(job, -rank->pid, 0);
			return;
		}
		rank->state = RANK_RUNNING;
		rank->start_ns = cli_now_ns();
		return;
	}
}

static bool restart(struct job *job, struct rank *rank, const struct failure *failure)
{
	int64_t delay_ns = 0;

	if (!job->config->restart || job->asked_to_stop)
		return false;
	if (cli_now_ns() - rank->start_ns >= STARTUP_NS) {
		rank->quick_failures = 0;
	} else if (rank->quick_failures < MAX_QUICK_RESTARTS) {
		delay_ns = BACK_OFF_NS << rank->quick_failures++;
	} else {
		cli_error("giving up on rank %d, which failed at once %d times in a row",
			  failure->rank, MAX_QUICK_RESTARTS + 1);
		return false;
	}
	cli_error("%s; starting it again", failure_describe(failure).text);
	spawn_clear_rank(failure->rank);
	rank->state = RANK_DUE;
	rank->start_ns = cli_deadline(delay_ns);
	rank->replaced = *failure;
	return true;
}

/* A large process can take seconds to exit, long after its peers were told. */
static void add_ranks_still_exiting(struct job *job)
{
	struct family family = family_list();

	for_each_rank(rank, job) {
		const struct process *process = family_find(&family, rank->pid);

		if (rank->state == RANK_RUNNING && process && process->how)
			job->failures[job->failure_count++] =
				(struct failure){ number_of(job, rank), rank->pid, process->how };
	}
	free(family.members);
}

static void give_verdict(struct job *job)
{
	if (!job->failure_count)
		return;
	add_ranks_still_exiting(job);
	job->status = failure_blame(job->failures, job->failure_count);
	job->failure_count = 0;
}

static void first_failure(struct job *job, struct rank *rank, const struct failure *failure)
{
	catch_up_with_launcher(job);
	if (job->launcher_killed || restart(job, rank, failure))
		return;
	if (job->config->keep_going && !job->asked_to_stop) {
		cli_error("%s; going on without it", failure_describe(failure).text);
		job->lost_status = job->lost_status ?: failure_status(failure);
		return;
	}
	job->verdict_ns = cli_deadline(SAME_TIME_NS);
	job->failures[job->failure_count++] = *failure;
	fail(job, failure_status(failure));
}

static void child_ended(struct job *job, pid_t pid, int how)
{
	struct rank *rank = find_rank(job, pid);
	struct failure failure = { .pid = pid, .how = how };

	if (!rank)
		return;
	failure.rank = number_of(job, rank);
	rank->state = RANK_OVER;
	if (!failure_status(&failure))
		job->finished_ns = cli_now_ns();
	else if (job->phase == PHASE_RUNNING)
		first_failure(job, rank, &failure);
	else if (job->failure_count)
		job->failures[job->failure_count++] = failure;
	if (rank->state == RANK_OVER)
		absence_add(&job->absence, &failure);

	/* What the ranks leave running gets a moment too: it may be flushing their output. */
	if (count_ranks(job, RANK_OVER) == job->config->ranks) {
		give_verdict(job);
		wind_up(job, job->lost_status, NOTICE_NS);
		if (job->phase == PHASE_NOTICE)
			job->deadline_ns = MIN(job->deadline_ns, cli_deadline(NOTICE_NS));
	}
}

/* Reap @pid, or with -1 all that have ended. Returns false if there is no such child. */
static bool reap(struct job *job, pid_t pid)
{
	pid_t ended;
	int how;

	while ((ended = waitpid(pid, &how, WNOHANG)) > 0)
		child_ended(job, ended, how);
	return !ended;
}

/*
 * A replacement that starts when the others are finishing may find the region gone, and wait for
 * them for ever. When rank 0 has finished or is alone, and only such latecomers are left, this
 * returns the one that started last. Other launchers' ranks may be at work while rank 0 is.
 */
static struct rank *find_latecomer(struct job *job)
{
	struct rank *last = NULL;

	if (job->phase != PHASE_RUNNING || !job->finished_ns)
		return NULL;
	if (job->config->ranks < job->config->all_ranks &&
	    (job->config->first_rank || job->ranks[0].state != RANK_OVER))
		return NULL;
	for_each_rank(rank, job) {
		if (rank->state == RANK_OVER)
			continue;
		if (last == job->ranks || !rank->replaced.pid ||
		    rank->start_ns < job->finished_ns - STARTUP_NS)
			return NULL;
		if (!last || rank->start_ns > last->start_ns)
			last = rank;
	}
	return last;
}

static int64_t latecomer_deadline(struct job *job, const struct rank *rank)
{
	return MAX(rank->start_ns, job->finished_ns) + MAX(job->config->grace_ns, NOTICE_NS);
}

static void announce(struct job *job, const char *signal)
{
	int ranks = count_ranks(job, RANK_RUNNING);

	if (ranks)
		cli_error("sending %s to %d remaining rank%s", signal, ranks, ranks > 1 ? "s" : "");
	else
		cli_error("sending %s to what the ranks left running", signal);
}

static void terminate(pid_t pid)
{
	kill(pid, SIGTERM);
	kill(pid, SIGCONT); /* a stopped process could not act on it */
}

static void terminate_all(struct job *job)
{
	struct family family = family_list();

	announce(job, "SIGTERM");
	for_each_rank(rank, job)
		if (rank->state == RANK_RUNNING)
			terminate(rank->pid);
	for (size_t i = 0; i < family.count; i++)
		if (!find_rank(job, family.members[i].pid))
			terminate(family.members[i].pid);
	free(family.members);
}

static void kill_all(struct job *job)
{
	/* The ranks are known even without /proc. */
	for_each_rank(rank, job)
		if (rank->state == RANK_RUNNING && kill(rank->pid, SIGKILL))
			rank->state = RANK_OVER;
	for_each_rank(rank, job)
		if (rank->state == RANK_RUNNING)
			waitpid(rank->pid, NULL, 0);
	family_kill(NULL, NULL);
	if (waitpid(-1, NULL, WNOHANG) >= 0)
		cli_error(
			"processes are left that are another user's, or that /proc does not show");
	job->phase = PHASE_OVER;
}

static int64_t next_deadline(struct job *job)
{
	const struct rank *late = find_latecomer(job);
	int64_t next = late ? latecomer_deadline(job, late) : job->deadline_ns;

	next = MIN(next, job->absence.due_ns);
	if (job->failure_count)
		next = MIN(next, job->verdict_ns);
	for_each_rank(rank, job)
		if (rank->state == RANK_DUE)
			next = MIN(next, rank->start_ns);
	return next;
}

static void do_what_is_due(struct job *job)
{
	const struct rank *late = find_latecomer(job);
	int64_t now = cli_now_ns();

	if (late && now >= latecomer_deadline(job, late)) {
		cli_error("%s, and the others finished without its replacement",
			  failure_describe(&late->replaced).text);
		wind_up(job, failure_status(&late->replaced), 0);
	}
	if (now >= job->verdict_ns)
		give_verdict(job);
	if (now >= job->absence.due_ns)
		absence_look(&job->absence);
	start_due_rank(job);

	if (now < job->deadline_ns)
		return;
	if (job->phase == PHASE_NOTICE) {
		terminate_all(job);
		job->phase = PHASE_GRACE;
		job->deadline_ns = cli_deadline(job->config->grace_ns);
	} else {
		announce(job, "SIGKILL");
		kill_all(job);
	}
}

static void take_signal(struct job *job, int signals)
{
	struct signalfd_siginfo info;

	if (read(signals, &info, sizeof(info)) != sizeof(info))
		return;
	/* When several SIGCHLDs merge, the one that stays is the earliest child's. */
	if (info.ssi_signo == SIGCHLD)
		reap(job, (pid_t)info.ssi_pid);
	else if (info.ssi_code != SI_KERNEL)
		forward(job, (struct relayed_signal){ .number = info.ssi_signo });
}

int job_run(const struct job_config *config, int signals, int relay)
{
	struct job job = {
		.config = config,
		.relay = relay,
		.deadline_ns = NEVER,
		.absence.due_ns = NEVER,
	};
	struct pollfd fds[] = { { relay, POLLIN, 0 }, { signals, POLLIN, 0 } };

	roll_open(&job.absence.roll);
	while (job.phase != PHASE_OVER) {
		if (poll(fds, ARRAY_SIZE(fds), cli_poll_ms(next_deadline(&job))) < 0)
			continue;
		if (fds[0].revents)
			take_relayed_signal(&job);
		if (fds[1].revents)
			take_signal(&job, signals);
		if (!reap(&job, -1) && job.phase != PHASE_RUNNING)
			break;
		if (job.launcher_killed)
			kill_all(&job);
		else
			do_what_is_due(&job);
	}
	return job.status;
}
