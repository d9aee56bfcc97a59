/* SPDX-License-Identifier: MIT */
/* What the machine does without shmbell. */
#ifndef BENCH_FLOORS_H
#define BENCH_FLOORS_H

#include "team.h"

double floor_cache_line(const struct member *member);
double floor_futex(const struct member *member);
double floor_memcpy(const struct member *member);

int floor_open_sockets(int fds[2]);
double floor_socket_latency(const struct member *member);
double floor_socket_rate(const struct member *member);

#endif /* BENCH_FLOORS_H */
