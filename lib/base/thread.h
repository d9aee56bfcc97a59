/* SPDX-License-Identifier: MIT */
#ifndef BASE_THREAD_H
#define BASE_THREAD_H

#include <pthread.h>
#include <stdbool.h>

/* Start a named thread that blocks all signals. Its stack is the default, unless that is locked. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/*
 * Whether the caller, if it never sleeps, may keep the threads that it starts from running: it is
 * real-time, or it has one CPU and RLIMIT_RTPRIO lets it become so.
 */
bool thread_may_starve(void);

#endif
