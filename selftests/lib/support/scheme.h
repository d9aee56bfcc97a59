/* SPDX-License-Identifier: MIT */
/* What each backend needs from the suite: a fresh address, and whatever must stand behind it. */
#ifndef SELFTESTS_SCHEME_H
#define SELFTESTS_SCHEME_H

#include <stdbool.h>

#include <shmbell/info.h>

/* $SHMBELL_TEST_SCHEME, a name that is the case's alone, and the case's address. */
extern const char *scheme;
extern char region_name[64], address[SHMBELL_ADDRESS_BYTES];

bool scheme_is(const char *name);
bool scheme_has_memfd(void); /* memfd: or unix:, which differ only in their sockets' names */
/* Whether ranks may be on several machines. Floats are then not added in rank order. */
bool scheme_spans_machines(void);

/* Once in each program, and then once before and after each case, all in the case's own process. */
void scheme_select(void);
void scheme_choose_address(void);
void scheme_finish(void);

/* Make the address ready for a new group with @config's sizes. Nobody holds a rank there. */
void scheme_prepare(const struct shmbell_config *config);

/* In a process that is about to join as @rank: go where $SHMBELL_TEST_NETNS puts that rank. */
void scheme_place_rank(int rank);

/* Whether two ranks of a ucx: group, of which one was spawned, have the same region. */
bool share_a_machine(int one, int other);

/* As from text(): @name in the build that this program is from, or in its folder for scratch. */
const char *build_path(const char *name);
const char *scratch_path(const char *name);

/* A TCP port that is free, and that no other test will be given while this process lives. */
int reserve_port(void);

#endif /* SELFTESTS_SCHEME_H */
