// SPDX-License-Identifier: MIT
/* The launcher's collector. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "../cli.h"
#include "tracer.h"

void tracer_open(struct tracer *tracer)
{
	if (!tracer->config.path)
		return;
	snprintf(tracer->address, sizeof(tracer->address), "@shmbell-trace-%d-%" PRIx64, getpid(),
		 (uint64_t)cli_now_ns());
	tracer->config.address = tracer->address;
	tracer->stop = eventfd(0, EFD_CLOEXEC);
	if (tracer->stop < 0 || setenv("SHMBELL_TELEMETRY", tracer->address, 1))
		cli_fail("cannot start the trace: %s", strerror(errno));
	tracer->collector = collector_open(&tracer->config);
}

void tracer_disown(struct tracer *tracer)
{
	if (tracer->config.path)
		collector_disown(tracer->collector);
}

static void *collect(void *argument)
{
	struct tracer *tracer = argument;

	tracer->written = collector_run(tracer->collector, tracer->stop);
	return NULL;
}

void tracer_start(struct tracer *tracer)
{
	sigset_t all, old;
	int error;

	if (!tracer->config.path)
		return;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &old);
	error = pthread_create(&tracer->thread, NULL, collect, tracer);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	tracer->started = !error;
	if (error) {
		cli_error("cannot start the trace: %s", strerror(error));
		collector_disown(tracer->collector);
	}
}

bool tracer_finish(struct tracer *tracer)
{
	if (tracer->started) {
		eventfd_write(tracer->stop, 1);
		pthread_join(tracer->thread, NULL);
	}
	return !tracer->config.path || tracer->written;
}
