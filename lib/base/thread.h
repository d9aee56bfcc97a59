/* SPDX-License-Identifier: MIT */
#ifndef BASE_THREAD_H
#define BASE_THREAD_H

#include <pthread.h>

/* Start a named thread that blocks all signals. Its stack is the default, unless that is locked. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

#endif
