/* SPDX-License-Identifier: MIT */
/* Waiting for one descriptor. */
#ifndef BASE_AWAIT_H
#define BASE_AWAIT_H

#include <poll.h>
#include <stdbool.h>
#include <stdint.h>

/* Whether @fd had one of @events before @deadline. With -1 it only sleeps. */
bool fd_await(int fd, short events, int64_t deadline);

#endif
