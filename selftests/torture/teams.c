// SPDX-License-Identifier: MIT
/*
 * Ranks split, work in their teams and shrink them, while timers kill them in the middle of those
 * calls. $SHMBELL_TEST_KILLS says how long.
 */
#include <time.h>

#include "../lib/suite.h"
#include "support/tournament.h"

#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 7200 /* each call has its own PATIENCE */

/* Deaths come in bursts, so that some fall in the shrink that the first has caused. */
static void tempt_fate(int rank, enum place place, bool shaken, uint64_t *random)
{
	static const uint32_t odds[] = { [IN_WORK] = 1200, [IN_SPLIT] = 150, [IN_SHRINK] = 30 };
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL };
	struct itimerspec delay = { 0 };
	timer_t timer;

	if (rank == diary->keeper || diary->of[rank].doomed ||
	    random_below(random, shaken && place == IN_SHRINK ? 12 : odds[place]))
		return;
	diary->of[rank].doomed = true;
	if (place == IN_SHRINK && random_below(random, 2))
		raise(SIGKILL);
	delay.it_value.tv_nsec = 1 + random_below(random, US << random_below(random, 9));
	SYS(timer_create(CLOCK_MONOTONIC, &event, &timer));
	SYS(timer_settime(timer, 0, &delay, NULL));
}

/* Where a timer strikes is up to the scheduler. */
static bool killed_everywhere(void)
{
	return team_totals && team_totals->kills[IN_WORK] && team_totals->kills[IN_SPLIT] &&
	       team_totals->kills[IN_SHRINK];
}

CASE(survivors_agree_and_go_on, MESSAGES | COLLECTIVES | SHMBELL_FEATURE_TEAMS | DEATHS)
{
	static const int sizes[] = { 2, 3, 4, 4, 5, 6, 7, 8, 9, 10, TEAM_RANKS };
	uint64_t kills = 0, seed = test_seed();

	for (; kills < setting("SHMBELL_TEST_KILLS", 60) || !killed_everywhere(); seed++) {
		scheme_choose_address();
		kills += tournament(seed, sizes[seed % (sizeof(sizes) / sizeof(*sizes))],
				    tempt_fate);
	}
	report_team_totals();
}
