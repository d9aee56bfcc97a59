// SPDX-License-Identifier: MIT
#include "tournament.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <shmbell/team.h>

#include "../../lib/support/case.h"
#include "../../lib/support/check.h"
#include "../../lib/support/traffic.h"
#include "round.h"

static pid_t fork_child(void)
{
	pid_t parent = getpid(), child = SYS(fork());

	if (!child && (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent))
		_exit(1);
	return child;
}

static pid_t start_player(int rank, fate_fn *fate)
{
	pid_t child = fork_child();

	if (child)
		return child;
	player_run(rank, fate);
	_exit(0);
}

/* It is in no team, and holds up none. */
static pid_t start_successor(int rank)
{
	struct shmbell_group *g, *team;
	pid_t child = fork_child();

	if (child)
		return child;
	OK(shmbell_join(address, CONFIG(rank, diary->ranks, .timeout_ns = PATIENCE), &g));
	GIVES(-EINVAL, shmbell_shrink(g, &team, PATIENCE));
	counter_add(&diary->joined);
	EVENTUALLY((shmbell_progress(g), diary->over));
	shmbell_leave(g);
	_exit(0);
}

/* Whether it has ended, which it may do by SIGKILL if it is doomed. */
static bool has_ended(pid_t pid, int rank, int options, bool *killed)
{
	int status = 0;

	if (!SYS(waitpid(pid, &status, options)))
		return false;
	*killed = status == SIGKILL && diary->of[rank].doomed;
	if (status && !*killed)
		FAIL("rank %d ended with status %#x, in the round with seed %" PRIu64
		     " and %d ranks",
		     rank, status, diary->seed, diary->ranks);
	return true;
}

int tournament(uint64_t seed, int ranks, fate_fn *fate)
{
	int playing = ranks - 1, joins = ranks, kills = 0;
	pid_t players[TEAM_RANKS] = { 0 }, stayers[TEAM_RANKS] = { 0 };
	bool killed;

	team_totals = team_totals ?: share(sizeof(*team_totals));
	diary = share(sizeof(*diary));
	diary->seed = seed;
	diary->ranks = ranks;
	diary->keeper = has(SHMBELL_FEATURE_LEADERLESS) ? (int)random_below(&seed, ranks) : 0;
	scheme_prepare(CONFIG(0, ranks));
	for (int rank = 0; rank < ranks; rank++)
		players[rank] = start_player(rank, fate);
	stayers[diary->keeper] = players[diary->keeper];

	/* A player that waits in vain fails by itself. */
	for (; playing; nap(200 * US)) {
		for (int rank = 0; rank < ranks; rank++) {
			if (!players[rank] || !has_ended(players[rank], rank, WNOHANG, &killed))
				continue;
			players[rank] = 0;
			playing--;
			kills += killed;
			team_totals->kills[diary->of[rank].place] += killed;
			if (killed && !random_below(&seed, 3)) {
				stayers[rank] = start_successor(rank);
				joins++;
			}
		}
	}
	counter_await(&diary->joined, joins);
	diary->over = true;
	for (int rank = 0; rank < ranks; rank++)
		if (stayers[rank])
			CHECK(has_ended(stayers[rank], rank, 0, &killed) && !killed);
	SYS(munmap(diary, sizeof(*diary)));
	return kills;
}

void report_team_totals(void)
{
	const struct team_totals *t = team_totals;

	printf("# %" PRIu64 " kills in a split, %" PRIu64 " in a shrink, %" PRIu64
	       " elsewhere; %" PRIu64 " splits, %" PRIu64 " shrinks, %" PRIu64
	       " desertions, %" PRIu64 " collectives, %" PRIu64 " messages\n",
	       t->kills[IN_SPLIT], t->kills[IN_SHRINK], t->kills[IN_WORK], t->splits, t->shrinks,
	       t->desertions, t->collectives, t->messages);
	fflush(stdout);
	CHECK(t->splits && t->shrinks && t->collectives && t->messages);
}
