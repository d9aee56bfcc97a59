/* SPDX-License-Identifier: MIT */
/* Messages whose every byte can be checked, and short forms of the calls that carry them. */
#ifndef SELFTESTS_TRAFFIC_H
#define SELFTESTS_TRAFFIC_H

#include <stdbool.h>

#include <shmbell/info.h>

#include "check.h"
#include "setting.h"

/* Fits the default store, but is taken to be more than any backend buffers for one receiver. */
#define LARGE (8 * MIB + 13)

uint64_t random_next(uint64_t *state);
uint32_t random_below(uint64_t *state, uint32_t limit);

void *allocate(size_t bytes);
void pattern_fill(void *data, size_t bytes, uint64_t seed);
bool pattern_holds(const void *data, size_t bytes, uint64_t seed);

/* Send the pattern that @tag seeds. The buffer is spoiled and freed as soon as the call returns. */
int put_within(struct shmbell_group *g, shmbell_peer to, uint64_t tag, size_t bytes,
	       int64_t timeout);
int put(struct shmbell_group *g, shmbell_peer to, uint64_t tag, size_t bytes);

/*
 * Receive what put() sent: take() asks for @tag, and take_next() for any tag. Both give -EBADMSG,
 * and say why, if another message comes.
 */
int take(struct shmbell_group *g, shmbell_peer from, uint64_t tag, size_t bytes);
int take_next(struct shmbell_group *g, shmbell_peer from, uint64_t tag, size_t bytes);

/* A receive of any tag, or a wait for any bell, that is expected to fail. */
int recv_nothing(struct shmbell_group *g, shmbell_peer from, int64_t timeout);
int wait_nothing(struct shmbell_group *g, int64_t timeout);

/* Wait for any bell, and give those that were rung. */
uint32_t bells_rung(struct shmbell_group *g);

/* Send @bytes, with the tags 0, 1, 2..., until -EAGAIN. Gives the number sent. */
int fill_queue(struct shmbell_group *g, shmbell_peer to, size_t bytes);

/* Arm until that gives 0, receiving nothing. */
void settle(struct shmbell_group *g);
bool readable(int fd, int64_t timeout);

/*
 * Where a library thread carries news between the ranks of this process, wait until it has. On
 * kernel:, memfd: and hccl: the next call finds the news by itself, and this does nothing.
 */
void let_news_arrive(void);
/* The same on ucx:, and slower, for what takes more than one trip: a first connection, or a burst. */
void let_news_settle(void);
/* All other threads of this process at once, so that none is waiting for a step of another. */
void until_threads_rest(void);

void allgather_checked(struct shmbell_group *g, size_t bytes, uint64_t seed);

/* When every rank calls it, uses collectives, and the memory, bells and messages there are. */
void workout(struct shmbell_group *g);

/* A call that waits, on rank 0, as long as rank 1 does nothing. */
struct waiting_call {
	const char *name;
	int (*call)(struct shmbell_group *g, int64_t timeout);
	uint64_t needs;
	bool fails_on_death;
};

/* Those that the backend has. The table ends with a NULL name. */
extern struct waiting_call waiting_calls[];
void choose_waiting_calls(uint64_t features);

#endif /* SELFTESTS_TRAFFIC_H */
