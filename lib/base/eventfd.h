/* SPDX-License-Identifier: MIT */
/* A caller's eventfd that is bound to bells. It may be a blocking one, and nothing here blocks. */
#ifndef BASE_EVENTFD_H
#define BASE_EVENTFD_H

#include <stdbool.h>

/* Gives -EBADF or -EINVAL, unworded, unless @fd is an eventfd as @sample is. */
int binding_check(int fd, int sample);

void binding_signal(int fd);

/* Consume the count. Whether there was one. */
bool binding_take(int fd);

/* Word @error, with which binding @fd on @address failed, and give it. */
int binding_refused(const char *address, int fd, int error);

#endif
