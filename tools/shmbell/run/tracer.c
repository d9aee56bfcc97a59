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
#include "../collect/output.h"
#include "tracer.h"

/* By the heading of either format, which trace.c writes. */
static bool is_trace(FILE *file)
{
	char next;

	if (fscanf(file, " { \"traceEvents\"%c", &next) == 1)
		return true;
	rewind(file);
	return fscanf(file, "time_ns,pid,process,counter,%c", &next) == 1;
}

/* A user who takes --trace for a flag gives it the program's name, or that of an input. */
static void protect_other_files(const char *path)
{
	struct stat status;
	FILE *file;

	if (stat(path, &status) || !S_ISREG(status.st_mode) || !status.st_size ||
	    output_standard_fd(&status) >= 0)
		return;
	file = fopen(path, "re");
	if (!file)
		cli_fail("cannot tell whether %s is a trace: %s", path, strerror(errno));
	if (!is_trace(file))
		cli_usage_error("--trace takes the file to write, and would overwrite '%s', "
				"which is not a trace",
				path);
	fclose(file);
}

void tracer_open(struct tracer *tracer)
{
	if (!tracer->config.path)
		return;
	protect_other_files(tracer->config.path);
	snprintf(tracer->address, sizeof(tracer->address), "@shmbell-trace-%d-%" PRIx64, getpid(),
		 (uint64_t)cli_now_ns());
	tracer->config.address = tracer->address;
	tracer->config.job_failed = &tracer->job_failed;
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

bool tracer_finish(struct tracer *tracer, bool job_failed)
{
	tracer->job_failed = job_failed;
	if (tracer->started) {
		eventfd_write(tracer->stop, 1);
		pthread_join(tracer->thread, NULL);
	}
	return !tracer->config.path || tracer->written;
}
