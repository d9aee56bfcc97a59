// SPDX-License-Identifier: MIT
/*
 * Crash torture: ranks work at full speed while they are killed, stopped, dismissed and replaced.
 * The seed fixes every choice, and the scheduler the rest. $SHMBELL_TEST_KILLS says how long.
 */
#include "../lib/suite.h"
#include "support/round.h"

#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 7200 /* each step has its own PATIENCE */

#define STRIKES 80 /* in a round */

/* Somebody else must keep the region, and run, so that joiners are answered and work goes on. */
static bool can_spare(int victim)
{
	for (int rank = 0; rank < ledger->config.ranks; rank++)
		if (rank != victim && worker_has_joined(rank) && !processes[rank].stopped)
			return true;
	return false;
}

static void strike(uint64_t *state)
{
	int rank = (int)random_below(state, ledger->config.ranks);
	uint32_t choice = random_below(state, 16);
	bool settled = worker_has_joined(rank) && !processes[rank].stopped;

	if (!processes[rank].pid) {
		worker_start(rank, NULL);
	} else if (!can_spare(rank)) {
		return;
	} else if (choice < 2 || (choice < 12 && processes[rank].stopped)) {
		worker_stop(rank, !processes[rank].stopped);
	} else if (choice == 2 && settled) {
		worker_dismiss(rank);
	} else {
		worker_kill(rank);
		if (choice > 4)
			worker_start(rank, NULL);
	}
}

CASE(ranks_survive_each_others_ends, ALL_CALLS | SHMBELL_FEATURE_POOLS | DEATHS | NAMES)
{
	static const int sizes[] = { 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 5, 5, 6, 6, 10, MOST_RANKS };
	uint64_t kills = setting("SHMBELL_TEST_KILLS", 300), seed = test_seed();
	int descriptors = count_descriptors();

	do {
		uint64_t state = seed;
		int ranks = sizes[random_below(&state, sizeof(sizes) / sizeof(*sizes))];

		round_begin(seed, ranks, seed % 2, false, 0);
		for (int i = 0; i < STRIKES; i++) {
			uint64_t until = totals->actions + random_below(&state, 1 << (i % 11));

			WATCH_UNTIL(totals->actions >= until);
			strike(&state);
		}
		round_end(random_below(&state, 2));
		seed++;
	} while (totals->kills < kills || seed < test_seed() + 2);
	report_totals();
	CHECK(totals->stops && totals->leaves);
	CHECK_EQ(count_descriptors(), descriptors);
}
