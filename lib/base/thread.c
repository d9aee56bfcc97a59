// SPDX-License-Identifier: MIT
/* Starting the library's threads. */
#include "base/thread.h"

#include <link.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/error.h"
#include "base/memlock.h"

/* Under a limit on locked memory, a stack gets this fraction of it: 512 KiB of the usual 8 MiB. */
#define LOCKED_SHARE 16
#define MIN_STACK (256 * KIB)

struct start {
	const char *name;
	void *(*run)(void *);
	void *argument;
	sem_t named; /* posted once the thread needs this struct no more */
};

/* A thread can name itself even where /proc is missing. */
static void *begin(void *argument)
{
	struct start *start = argument;
	void *(*run)(void *) = start->run;

	argument = start->argument;
	prctl(PR_SET_NAME, start->name);
	sem_post(&start->named);
	return run(argument);
}

static int add_tls(struct dl_phdr_info *object, size_t size UNUSED, void *sum)
{
	for (int i = 0; i < object->dlpi_phnum; i++)
		if (object->dlpi_phdr[i].p_type == PT_TLS)
			*(size_t *)sum += object->dlpi_phdr[i].p_memsz;
	return 0;
}

/* The default stack is as large as the default limit on locked memory. */
static void fit_stack(pthread_attr_t *attributes)
{
	uint64_t share = max_u64(memlock_limit() / LOCKED_SHARE, MIN_STACK);
	size_t usual, tls = 0;

	pthread_attr_getstacksize(attributes, &usual);
	if (share >= usual)
		return;
	/* The C library takes thread-local storage out of the stack. */
	dl_iterate_phdr(add_tls, &tls);
	pthread_attr_setstacksize(attributes, (size_t)min_u64(share + tls, usual));
}

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
	struct start start = { .name = name, .run = run, .argument = argument };
	pthread_attr_t attributes;
	sigset_t all, old;
	int error;

	if (pthread_getattr_default_np(&attributes))
		return fail(ENOMEM, "cannot start a thread: out of memory");
	fit_stack(&attributes);
	sem_init(&start.named, 0, 0);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	error = pthread_create(thread, &attributes, begin, &start);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	pthread_attr_destroy(&attributes);
	while (!error && sem_wait(&start.named))
		;
	sem_destroy(&start.named);
	if (!error)
		return 0;
	/* Callers take -EAGAIN to mean "would wait". */
	return fail(error == EAGAIN ? ENOMEM : error, "cannot start a thread: %s",
		    text_errno(error).s);
}

bool thread_may_starve(void)
{
	int policy = sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;
	struct rlimit limit;
	cpu_set_t cpus;

	if (policy == SCHED_FIFO || policy == SCHED_RR)
		return true;
	return !getrlimit(RLIMIT_RTPRIO, &limit) && limit.rlim_cur &&
	       !sched_getaffinity(0, sizeof(cpus), &cpus) && CPU_COUNT(&cpus) == 1;
}
