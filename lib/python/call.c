// SPDX-License-Identifier: MIT
/*
 * Blocking calls, which release the GIL and which signals end.
 *
 * Python's handler for a signal only sets a flag, which the main thread must look at. So a call first
 * waits only briefly. For the rest, the main thread puts a handler in front of Python's that also
 * interrupts the group. Short calls then cost no system call, and long ones have no wake-ups.
 * SHMBELL_INTERRUPTIBLE would not do: it misses a handler that runs in a spin or on another thread.
 */
#include "python/binding.h"

#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"

#define FIRST_WAIT (10 * MILLISECOND)

/* Sets of the signals from 1 to 64. */
#define SIGNAL(number) (1ULL << ((number)-1))
#define FAULTS                                                                                  \
	(SIGNAL(SIGSEGV) | SIGNAL(SIGBUS) | SIGNAL(SIGFPE) | SIGNAL(SIGILL) | SIGNAL(SIGABRT) | \
	 SIGNAL(SIGTRAP) | SIGNAL(SIGSYS))

/* The main thread writes the first two, and handlers on any thread the others. */
static void (*pythons[NSIG])(int);
static struct shmbell_group *target;
static uint32_t signals, handlers_running;

static void on_signal(int number)
{
	load_ordered (&pythons[number])(number);
	/* These pair with attempt_guarded(): it sees the count, or we see the target. */
	fetch_add(&handlers_running, 1);
	fetch_add(&signals, 1);
	shmbell_interrupt(load_ordered(&target));
	fetch_add(&handlers_running, -1);
}

/* Put @ours in front of the handlers of @set, or take it away. Gives those that it changed. */
static uint64_t set_handlers(uint64_t set, bool ours)
{
	uint64_t changed = 0;

	for (; set; set &= set - 1) {
		int number = __builtin_ctzll(set) + 1;
		struct sigaction action;

		if (sigaction(number, NULL, &action) || (action.sa_flags & SA_SIGINFO) ||
		    action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN ||
		    (action.sa_handler == on_signal) == ours)
			continue;
		if (ours)
			store_ordered(&pythons[number], action.sa_handler);
		action.sa_handler = ours ? on_signal : pythons[number];
		sigaction(number, &action, NULL);
		changed |= SIGNAL(number);
	}
	return changed;
}

static int attempt_once(struct py_group *group, attempt_fn *attempt, void *context,
			int64_t timeout_ns)
{
	PyThreadState *thread;
	int ret;

	if (unlikely(!py_group_open(group)) && !py_group_check(group))
		return RAISED;
	fetch_add(&group->calls, 1);
	thread = PyEval_SaveThread();
	ret = attempt(group->handle, context, timeout_ns);
	/* Pairs with await_calls(), after which the handle is freed. */
	fetch_add(&group->calls, -1);
	PyEval_RestoreThread(thread);
	return ret;
}

struct guard {
	attempt_fn *attempt;
	void *context;
	uint32_t signals; /* from before Python's flag was looked at */
};

static int attempt_guarded(struct shmbell_group *handle, void *context, int64_t timeout_ns)
{
	const struct guard *guard = context;
	int ret = -EINPROGRESS;

	store_ordered(&target, handle);
	if (load_ordered(&signals) == guard->signals)
		ret = guard->attempt(handle, guard->context, timeout_ns);
	store_ordered(&target, NULL);
	while (load_ordered(&handlers_running))
		sched_yield();
	return ret;
}

/* An attempt that any signal of @set ends. */
static int attempt_long(struct py_group *group, attempt_fn *attempt, void *context,
			int64_t timeout_ns, uint64_t set)
{
	struct guard guard = { attempt, context, 0 };
	struct py_group *root = group->root;
	int ret = RAISED;

	if (syscall(SYS_gettid) != getpid())
		return attempt_once(group, attempt, context, timeout_ns);
	set = set_handlers(set, true);
	guard.signals = load_ordered(&signals);
	if (!PyErr_CheckSignals())
		ret = attempt_once(group, attempt_guarded, &guard, timeout_ns);
	set_handlers(set, false);
	if (load_ordered(&signals) != guard.signals && py_group_open(root) && !root->interrupters)
		shmbell_clear_interrupt(root->handle);
	return ret;
}

/* The library has named the time of the last attempt alone. */
static void name_whole_timeout(int64_t last_ns, int64_t whole_ns)
{
	const char *text = shmbell_last_error(), *at = strstr(text, " after ");
	struct text last = text_time(last_ns);

	at = at ? strstr(at, last.s) : NULL;
	if (at)
		error_set("%.*s%s%s", (int)(at - text), text, text_time(whole_ns).s,
			  at + strlen(last.s));
}

int py_call_copying(struct py_group *group, attempt_fn *attempt, void *context, int64_t timeout_ns,
		    size_t bytes)
{
	bool timed = timeout_ns && timeout_ns != SHMBELL_FOREVER;
	int64_t deadline = timed ? clock_deadline(clock_now(), timeout_ns) : NEVER;
	/* A nanosecond for each byte is ample. If that makes the first wait long, Ctrl-C must end it. */
	int64_t left = timeout_ns, most = FIRST_WAIT + (int64_t)min_u64(bytes, INT32_MAX);
	uint64_t set = timeout_ns && most > 2 * FIRST_WAIT ? SIGNAL(SIGINT) : 0;

	for (;;) {
		int64_t given = left < most ? left : most;
		int ret = likely(!set) ? attempt_once(group, attempt, context, given) :
					 attempt_long(group, attempt, context, given, set);

		if (ret == -ETIMEDOUT && given == left) {
			name_whole_timeout(given, timeout_ns);
			return ret;
		}
		if (likely(ret != -ETIMEDOUT && ret != -EINTR && ret != -ECANCELED &&
			   ret != -EINPROGRESS))
			return ret;
		if (PyErr_CheckSignals())
			return RAISED;
		if (ret != -EINPROGRESS) {
			most = SHMBELL_FOREVER;
			set = ~FAULTS;
		}
		left = clock_left(timeout_ns, deadline);
	}
}
