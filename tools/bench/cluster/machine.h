/* SPDX-License-Identifier: MIT */
/* The machines of selftests/netns/enter, and what passes their interfaces. */
#ifndef BENCH_CLUSTER_MACHINE_H
#define BENCH_CLUSTER_MACHINE_H

#define MACHINES 4

/* Move the caller, which has one thread, to that machine. */
void machine_enter(int machine);

#endif /* BENCH_CLUSTER_MACHINE_H */
