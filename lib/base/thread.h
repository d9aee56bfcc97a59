/* SPDX-License-Identifier: MIT */
#ifndef BASE_THREAD_H
#define BASE_THREAD_H

#include <pthread.h>

/* Start a named thread that blocks all signals. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

#endif
