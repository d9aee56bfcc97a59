// SPDX-License-Identifier: MIT
/*
 * A rank is killed before each of its stores to the region in turn, from its join to its leave, and
 * a successor goes on. The ranks take turns, so that the same seed gives the same stores.
 * $SHMBELL_TEST_STRIDE tries only every so many.
 */
#include <inttypes.h>
#include <sys/socket.h>

#include "../lib/suite.h"
#include "support/fuse.h"
#include "support/round.h"

#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 7200 /* each step has its own PATIENCE */

#define RANKS 3
#define TURNS 120 /* of each rank, before the victim leaves */
#define TURNS_AFTER 40

static uint64_t fatal_store;

static void light_fuse(void)
{
	ledger->doomed[processes[0].serial] = true;
	fuse_light(fatal_store);
}

/* A worker answers once it has joined, and after each action. False if it has ended instead. */
static bool answers(int rank)
{
	char token;

	return read(processes[rank].turns, &token, 1) == 1;
}

static bool take_turn(int rank)
{
	return send(processes[rank].turns, "", 1, MSG_NOSIGNAL) == 1 && answers(rank);
}

/* False if rank 0 has ended. */
static bool play(int turns)
{
	for (int turn = 0; turn < turns; turn++) {
		for (int rank = 1; rank < RANKS; rank++)
			CHECK(take_turn(rank));
		if (!take_turn(0))
			return false;
	}
	return true;
}

/* False if the victim made fewer stores than that. */
static bool trial(uint64_t seed)
{
	siginfo_t end;

	round_begin(seed, RANKS, seed % 2, true, 1);
	worker_start(0, light_fuse);
	if (answers(0) && play(TURNS)) {
		ledger->dismissed[0] = processes[0].serial;
		CHECK(!take_turn(0));
	}
	SYS(waitid(P_PID, processes[0].pid, &end, WEXITED | WNOWAIT));
	worker_reap(0, end.si_code == CLD_KILLED);
	worker_start(0, NULL);
	CHECK(answers(0) && play(TURNS_AFTER));
	round_end(false);
	return end.si_code == CLD_KILLED;
}

CASE(a_kill_at_any_store_tears_nothing, ALL_CALLS | LOANS | DEATHS | NAMES)
{
	uint64_t stride = setting("SHMBELL_TEST_STRIDE", 23);

	for (uint64_t seed = test_seed(); seed < test_seed() + 2; seed++) {
		for (fatal_store = 1 + seed % stride; trial(seed);)
			fatal_store += stride;
		printf("# seed %" PRIu64 ": the victim makes fewer than %" PRIu64 " stores\n", seed,
		       fatal_store);
		CHECK_GE(fatal_store, TURNS);
	}
	report_totals();
}
