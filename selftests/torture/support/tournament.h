/* SPDX-License-Identifier: MIT */
/* A round of teams, as the process that starts and buries its players runs it. */
#ifndef SELFTESTS_TORTURE_TOURNAMENT_H
#define SELFTESTS_TORTURE_TOURNAMENT_H

#include "player.h"

/* Gives how many players were killed, which is up to @fate. That must doom them first. */
int tournament(uint64_t seed, int ranks, fate_fn *fate);

/* Print the totals, and fail if some kind of check never had anything to check. */
void report_team_totals(void);

#endif /* SELFTESTS_TORTURE_TOURNAMENT_H */
