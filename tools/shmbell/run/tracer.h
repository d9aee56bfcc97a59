/* SPDX-License-Identifier: MIT */
/*
 * `shmbell run --trace`: a collector on a thread of the launcher. It cannot outlive the launcher,
 * and a slow file does not hold up the signals.
 */
#ifndef SHMBELL_TRACER_H
#define SHMBELL_TRACER_H

#include <pthread.h>

#include "../collect/collect.h"

/* Without a path in @config, none of the calls does anything. */
struct tracer {
	struct collect_config config;
	char address[64];
	struct collector *collector;
	int stop;
	pthread_t thread;
	bool started;
	atomic_bool job_failed;
	bool written; /* the thread's until it is joined */
};

/*
 * Listen at a fresh address, put that in the environment, and open the file; or exit. A file that
 * holds anything but a trace is refused.
 */
void tracer_open(struct tracer *tracer);

/* After the fork: the first in the child, the second in the parent. */
void tracer_disown(struct tracer *tracer);
void tracer_start(struct tracer *tracer);

/* Returns false, having said why, if the trace is incomplete. */
bool tracer_finish(struct tracer *tracer, bool job_failed);

#endif /* SHMBELL_TRACER_H */
