/* SPDX-License-Identifier: MIT */
/* What one case owns: an address, a board that its processes share, and the groups it joined. */
#ifndef SELFTESTS_CASE_H
#define SELFTESTS_CASE_H

#include <stdatomic.h>
#include <stdbool.h>

#include "scheme.h"

struct board {
	_Atomic bool failed;
	_Atomic bool over;
	_Atomic int step;
	_Atomic int joined; /* how many spawned ranks have */
	_Atomic int64_t value[256]; /* the case's to use */
};

extern struct board *board;

/* What the backend offers. All bits if it cannot be joined, so that cases fail and do not skip. */
extern uint64_t backend_features;

void suite_begin(void);
void case_begin(void);
void case_end(void);

/* Whether the backend has all of @features. need() ends the case as skipped unless it does. */
bool has(uint64_t features);
void need(uint64_t features);
extern void (*skip_case)(const char *reason);

/*
 * Unless the case has a group or a process, make its address ready for a new group of @config's
 * sizes. JOIN(), TRY_JOIN(), SPAWN() and ON_ALL_RANKS() do that themselves; call it before start()
 * or shmbell_join(). JOIN() and SPAWN() also need() JOIN_ALONE for a group of more than one.
 */
void prepare_group(const struct shmbell_config *config);

/* Order the processes and threads of a case: await(n) returns once somebody has reached n. */
void reach(int step);
void await(int step);
void counter_add(_Atomic int *counter);
void counter_await(_Atomic int *counter, int value);

#define CONFIG(rank_, ranks_, ...)                                        \
	(&(struct shmbell_config){ .size = sizeof(struct shmbell_config), \
				   .rank = (rank_),                       \
				   .ranks = (ranks_),                     \
				   __VA_ARGS__ })

/* Join, or fail the case. The end of the case leaves what leave() has not. One thread at a time. */
#define JOIN(...) join_at(HERE, address, CONFIG(__VA_ARGS__))
#define JOIN_AT(address, ...) join_at(HERE, address, CONFIG(__VA_ARGS__))
struct shmbell_group *join_at(const char *where, const char *at,
			      const struct shmbell_config *config);
void leave(struct shmbell_group *g);

/* For a case that has no use for rank 0: join it if the others cannot do without. */
void join_leader_if_needed(int ranks);

/* The result of a join; a rank that it took is left at once. */
#define TRY_JOIN(...) try_join(address, CONFIG(__VA_ARGS__))
int try_join(const char *at, const struct shmbell_config *config);

/* Where joins make regions, there is none at the case's address. */
void nothing_was_made(void);

struct shmbell_peer_info info_of(struct shmbell_group *g, shmbell_peer peer);

/* Wait until @g has noticed that the latest holder of @rank is in @state. */
void until_state(struct shmbell_group *g, int rank, uint32_t state);

#endif /* SELFTESTS_CASE_H */
