/* SPDX-License-Identifier: MIT */
/* Waiting for descriptors. */
#ifndef BASE_AWAIT_H
#define BASE_AWAIT_H

#include <poll.h>
#include <stdbool.h>
#include <stdint.h>

/* Whether @fd had one of @events before @deadline. With -1 it only sleeps. */
bool fd_await(int fd, short events, int64_t deadline);

/* Have @epoll report @events of @fd, with @tag in data.u32. Gives 0 or a negative errno. */
int epoll_set(int epoll, int fd, uint32_t events, uint32_t tag);

#endif
