// SPDX-License-Identifier: MIT
#include "round.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/shmbell.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <shmbell/inspect.h>

#include "../../lib/support/case.h"
#include "../../lib/support/confine.h"
#include "worker.h"

struct ledger *ledger;
struct totals *totals;
struct process processes[MOST_RANKS];

static int serials;
static uint64_t bytes_before;

void *share(size_t bytes)
{
	void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	CHECK(memory != MAP_FAILED);
	return memory;
}

static _Noreturn void give_up(const char *what)
{
	for (int rank = 0; rank < ledger->config.ranks; rank++) {
		int status;

		if (processes[rank].pid && waitpid(processes[rank].pid, &status, WNOHANG) > 0 &&
		    WIFSIGNALED(status))
			dprintf(STDOUT_FILENO, "# rank %d was ended by signal %d\n", rank,
				WTERMSIG(status));
	}
	FAIL("%s, in the round with seed %" PRIu64 ", %d ranks and %d processes so far", what,
	     ledger->seed, ledger->config.ranks, serials);
}

void round_watch(const char *what, int64_t deadline)
{
	if (board->failed)
		give_up("a worker failed");
	if (now() > deadline)
		give_up(text("%s never held (phase %d)", what, ledger->phase));
	nap(50 * US);
}

static pid_t fork_process(struct process *process)
{
	pid_t parent = getpid();

	CHECK(++serials < LIVES);
	*process = (struct process){ .pid = SYS(fork()), .serial = serials, .turns = -1 };
	if (!process->pid && (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent))
		_exit(1);
	return process->pid;
}

void worker_start(int rank, void (*first)(void))
{
	int turns[2] = { -1, -1 };

	if (ledger->lockstep)
		SYS(socketpair(AF_UNIX, SOCK_STREAM, 0, turns));
	if (fork_process(&processes[rank])) {
		processes[rank].turns = turns[0];
		close(turns[1]);
		return;
	}
	if (first)
		first();
	worker_run(address, rank, serials, turns[1]);
	_exit(0);
}

bool worker_has_joined(int rank)
{
	return processes[rank].pid && ledger->joined[rank] == processes[rank].serial;
}

void worker_reap(int rank, bool killed)
{
	int status;

	SYS(waitpid(processes[rank].pid, &status, 0));
	if (status != (killed ? SIGKILL : 0))
		give_up(text("rank %d ended with status %#x", rank, status));
	close(processes[rank].turns);
	processes[rank] = (struct process){ .turns = -1 };
	*(killed ? &totals->kills : &totals->leaves) += 1;
}

void worker_kill(int rank)
{
	ledger->doomed[processes[rank].serial] = true;
	SYS(kill(processes[rank].pid, SIGKILL));
	worker_reap(rank, true);
}

static bool has_exited(int rank)
{
	siginfo_t info = { 0 };

	SYS(waitid(P_PID, processes[rank].pid, &info, WEXITED | WNOHANG | WNOWAIT));
	return info.si_pid;
}

void worker_dismiss(int rank)
{
	ledger->dismissed[rank] = processes[rank].serial;
	WATCH_UNTIL(has_exited(rank));
	worker_reap(rank, false);
}

void worker_stop(int rank, bool stop)
{
	SYS(kill(processes[rank].pid, stop ? SIGSTOP : SIGCONT));
	processes[rank].stopped = stop;
	totals->stops += stop;
}

/* What this user's regions take in the module. */
static uint64_t bytes_in_module(void)
{
	struct shmbell_ioc_info info = { .size = sizeof(info) };
	int node;

	if (!scheme_is("kernel:"))
		return 0;
	node = SYS(open(DEVICE_NODE, O_RDWR));
	SYS(ioctl(node, SHMBELL_IOC_INFO, &info));
	close(node);
	return info.used_bytes;
}

/* Only the module writes the status page of kernel:, so there generations start at 1. */
static void found_region(void)
{
	uint64_t state = ledger->seed;
	struct shmbell_group *g;

	OK(shmbell_join(address, &ledger->config, &g));
	if (ledger->wrapping)
		age_region(g, 1 + random_below(&state, 2000), scheme_is("memfd:"), ledger->first);
	for (int rank = 0; rank < ledger->config.ranks; rank++)
		life_of(rank, ledger->first[rank] - 1)->leaving = true;
	ledger->joined[0] = serials;
	for (;;)
		pause();
}

static void await_join(int rank)
{
	char token;

	WATCH_UNTIL(worker_has_joined(rank));
	if (processes[rank].turns >= 0)
		CHECK_EQ(read(processes[rank].turns, &token, 1), 1);
}

void round_begin(uint64_t seed, int ranks, bool wrapping, bool lockstep, int vacant)
{
	totals = totals ?: share(sizeof(*totals));
	ledger = share(sizeof(*ledger));
	ledger->config =
		*CONFIG(0, ranks, .lenders = ranks < 4 ? ranks : 4, .timeout_ns = 4 * PATIENCE);
	ledger->seed = seed;
	ledger->wrapping = wrapping;
	ledger->lockstep = lockstep;
	for (int rank = 0; rank < ranks; rank++)
		ledger->first[rank] = 1;
	serials = 0;
	bytes_before = bytes_in_module();

	if (!fork_process(&processes[0]))
		found_region();
	await_join(0);
	worker_start(ranks - 1, NULL);
	await_join(ranks - 1);
	worker_kill(0);
	for (int rank = vacant; rank < ranks - 1; rank++) {
		worker_start(rank, NULL);
		if (lockstep)
			await_join(rank);
	}
}

static void run_phase(enum phase phase)
{
	ledger->finished = 0;
	ledger->phase = phase;
	for (int rank = 0; phase == GATHERING && rank < ledger->config.ranks; rank++)
		if (processes[rank].turns >= 0)
			SYS(shutdown(processes[rank].turns, SHUT_WR));
	WATCH_UNTIL(ledger->finished == ledger->config.ranks);
}

void round_end(bool by_killing)
{
	static struct shmbell_region_info info;
	int ranks = ledger->config.ranks;

	for (int rank = 0; rank < ranks; rank++) {
		if (!processes[rank].pid)
			worker_start(rank, NULL);
		else if (processes[rank].stopped)
			worker_stop(rank, false);
	}
	for (enum phase phase = GATHERING; phase <= SWEEPING; phase++) {
		run_phase(phase);
		if (phase == DRAINING)
			audit_jobs();
	}
	if (!by_killing)
		ledger->phase = LEAVING;
	for (int rank = 0; rank < ranks; rank++) {
		if (by_killing)
			worker_kill(rank);
		else
			worker_reap(rank, false);
	}
	GIVES(-ENOENT, shmbell_inspect(address, &info));
	WATCH_UNTIL(bytes_in_module() == bytes_before);
	SYS(munmap(ledger, sizeof(*ledger)));
}

void report_totals(void)
{
	printf("# %" PRIu64 " kills, %" PRIu64 " stops, %" PRIu64 " leaves; %" PRIu64
	       " messages, %" PRIu64 " frames, %" PRIu64 " collectives; %" PRIu64
	       " ended senders audited; %" PRIu64 " ranks past a wrap\n",
	       totals->kills, totals->stops, totals->leaves, totals->messages, totals->frames,
	       totals->collectives, totals->audits, totals->wraps);
	printf("# %" PRIu64 " published onward; %" PRIu64 " jobs, %" PRIu64 " retried, %" PRIu64
	       " reported\n",
	       totals->relays, totals->jobs, totals->retries, totals->reports);
	fflush(stdout);
	CHECK(totals->relays && totals->jobs && totals->retries + totals->reports);
	CHECK(totals->messages && totals->frames && totals->collectives && totals->audits &&
	      totals->wraps);
}
