// SPDX-License-Identifier: MIT
/* Starting the library's threads. */
#include "base/thread.h"

#include <semaphore.h>
#include <signal.h>
#include <sys/prctl.h>

#include "base/error.h"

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

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
	struct start start = { .name = name, .run = run, .argument = argument };
	sigset_t all, old;
	int error;

	sem_init(&start.named, 0, 0);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	error = pthread_create(thread, NULL, begin, &start);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	while (!error && sem_wait(&start.named))
		;
	sem_destroy(&start.named);
	if (!error)
		return 0;
	/* Callers take -EAGAIN to mean "would wait". */
	return fail(error == EAGAIN ? ENOMEM : error, "cannot start a thread: %s",
		    text_errno(error).s);
}
