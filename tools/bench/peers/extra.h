/* SPDX-License-Identifier: MIT */
/* Work that only the comparison needs. */
#ifndef BENCH_PEERS_EXTRA_H
#define BENCH_PEERS_EXTRA_H

#include <shmbell/shmbell.h>

#include "../team.h"
#include "operands.h"

/* bare.c */
int bare_open_memory(int fds[1]);
void *bare_map(const struct member *member, size_t bytes); /* zeroed; all members give one size */
double bare_collective(const struct member *member);
double bare_allreduce_by_halves(const struct member *member);

/* bare_messages.c */
double bare_ring(const struct member *member);
double bare_halves(const struct member *member);
double bare_alternating_halves(const struct member *member);
double bare_loan(const struct member *member);

/* collectives.c */
struct operands collectives_operands(const struct member *member, void *carrier);
double collectives_group(const struct member *member);
double collectives_borrowed(const struct member *member);
double collectives_bfloat16(const struct member *member);
double collectives_team(const struct member *member);

/* crowd.c */
double crowd_pthread_barrier(const struct member *member);
double crowd_idle_latency(const struct member *member);
double crowd_one_group(const struct member *member);
double crowd_two_groups(const struct member *member);

/* loan.c */
#define LOAN_BUFFERS 4 /* a member's, wherever the number is fixed; with-roudi has as many */

struct shmbell_group *loan_join(const struct member *member); /* with the default pool */
void *loan_borrow(struct shmbell_group *group, size_t bytes);
double loan_group(const struct member *member);
double loan_short_message(const struct member *member);
double loan_iceoryx(const struct member *member);
double loan_frames(const struct member *member);
double loan_frames_in_4m(const struct member *member);
double loan_frames_in_1g(const struct member *member);

/* messages.c */
double messages_private(const struct member *member);
double messages_borrowed(const struct member *member);
double messages_registered(const struct member *member);

/* sparse.c */
enum sparse_pattern {
	SPARSE_EVEN,
	SPARSE_BURSTS, /* ten back to back, then silence */
	SPARSE_PAUSES, /* a hundred evenly spaced, then both sides pause */
	SPARSE_ANSWERED, /* evenly spaced, and the sender waits for an answer to each */
};

#define SPARSE_MAX_RATE 15000 /* messages a second; the pauses would leave no time for many more */

int sparse_open_pipes(int fds[4]);
double sparse_group_wake(const struct member *member);
double sparse_group_cpu(const struct member *member);
double sparse_futex_wake(const struct member *member);
double sparse_pipe_cpu(const struct member *member);

/* module.c */
int module_open_eventfds(int fds[2]);
double module_eventfd_pair(const struct member *member);

/* loop.c */
double loop_timers(const struct member *member);
double loop_libevent(const struct member *member);
double loop_lateness(const struct member *member);
double loop_timerfd(const struct member *member);
double loop_drift(const struct member *member);
double loop_first_periods(const struct member *member);
double loop_idle_hooks(const struct member *member);
double loop_no_idle_hooks(const struct member *member);

/* telemetry.c */
double telemetry_rate(const struct member *member);
double telemetry_stalled(const struct member *member);
double telemetry_first_drop(const struct member *member);

#endif /* BENCH_PEERS_EXTRA_H */
