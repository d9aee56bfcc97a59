/* SPDX-License-Identifier: MIT */
/* A caller's eventfd that is bound to bells. It may be a blocking one, and nothing here blocks. */
#ifndef BASE_EVENTFD_H
#define BASE_EVENTFD_H

#include <stdbool.h>
#include <stdint.h>

#define BELL_COUNT 32

/* Gives -EBADF or -EINVAL, unworded, unless @fd is an eventfd as @sample is. */
int binding_check(int fd, int sample);

/* Gives a private copy of @fd, or a negative errno, unworded. */
int binding_copy(int fd);

/*
 * Check @fd as above, and put a copy in @fds for each of @bells, and -1 for the others. With @fd -1
 * all are -1. The caller closes them, also after a failure.
 */
int binding_copy_each(int fd, int sample, uint32_t bells, int fds[BELL_COUNT]);

void binding_signal(int fd);

/* Consume the count. Whether there was one. */
bool binding_take(int fd);

/* Word @error, with which binding @fd on @address failed, and give it. */
int binding_refused(const char *address, int fd, int error);

#endif
