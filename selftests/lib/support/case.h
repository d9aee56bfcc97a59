/* SPDX-License-Identifier: MIT */
/* What one case owns: an address, a board that its processes share, and the groups it joined. */
#ifndef SELFTESTS_CASE_H
#define SELFTESTS_CASE_H

#include <stdatomic.h>
#include <stdbool.h>

#include <shmbell/info.h>

struct board {
	_Atomic bool failed;
	_Atomic bool over;
	_Atomic int step;
	_Atomic int joined; /* how many spawned ranks have */
	_Atomic int64_t value[256]; /* the case's to use */
};

extern struct board *board;

/* $SHMBELL_TEST_SCHEME, and the case's own name without and with it. */
extern const char *scheme;
extern char region_name[64], address[SHMBELL_ADDRESS_BYTES];

/* What the backend offers. All bits if it cannot be joined, so that cases fail and do not skip. */
extern uint64_t backend_features;

void suite_begin(void);
void case_begin(void);
void case_end(void);

bool scheme_is(const char *name);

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

/* The result of a join; a rank that it took is left at once. */
#define TRY_JOIN(...) try_join(address, CONFIG(__VA_ARGS__))
int try_join(const char *at, const struct shmbell_config *config);

struct shmbell_peer_info info_of(struct shmbell_group *g, shmbell_peer peer);

/* Wait until @g has noticed that the latest holder of @rank is in @state. */
void until_state(struct shmbell_group *g, int rank, uint32_t state);

#endif /* SELFTESTS_CASE_H */
