/* SPDX-License-Identifier: MIT */
/* A rank that works in teams, shrinks those that fail, and checks all that it sees. */
#ifndef SELFTESTS_TORTURE_PLAYER_H
#define SELFTESTS_TORTURE_PLAYER_H

#include "diary.h"

/* Runs before each call. @shaken says that the rank has seen some team fail. */
typedef void fate_fn(int rank, enum place place, bool shaken, uint64_t *random);

/* From the join to the leave. */
void player_run(int rank, fate_fn *fate);

#endif /* SELFTESTS_TORTURE_PLAYER_H */
