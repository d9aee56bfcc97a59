// SPDX-License-Identifier: MIT
/* Two guests and the host in one group, and contending for its ranks. */
#include "../lib/suite.h"
#include "support/guests.h"

#define CROWD 7
#define CROWD_SIZES .memory_bytes = (64 * KIB)
#define RACES 200
#define PRIZE GUESTS
#define WINS 50
#define TALLY_SIZES .common_bytes = sizeof(struct tally)

struct tally {
	int inside, wins[GUESTS + 1];
};

/* Rank 0 is the host's, and the guests take the others in turn. */
static int guest_of(int rank)
{
	return rank ? (rank - 1) % GUESTS : -1;
}

static void work_in_crowd(int me)
{
	struct shmbell_group *g = JOIN(me, CROWD, CROWD_SIZES);
	pid_t mine = getpid(), pids[CROWD];

	OK(shmbell_allgather(g, &mine, sizeof(mine), pids, PATIENCE));
	for (int rank = 0; rank < CROWD; rank++) {
		bool same_kernel = guest_of(rank) == guest_of(me);

		CHECK_EQ(info_of(g, rank).pid, same_kernel ? pids[rank] : 0);
	}
	GIVES(-EBUSY, TRY_JOIN((me + 1) % CROWD, CROWD, CROWD_SIZES));
	GIVES(-EUSERS, TRY_JOIN(SHMBELL_ANY_RANK, CROWD, CROWD_SIZES));
	workout(g);
	leave(g);
}

CASE(several_processes_of_each_guest_hold_ranks, ALL_CALLS)
{
	int jobs[CROWD];

	prepare_group(CONFIG(0, CROWD, CROWD_SIZES));
	for (int rank = 1; rank < CROWD; rank++)
		jobs[rank] = start_in(guest_of(rank), work_in_crowd, rank);
	work_in_crowd(0);
	for (int rank = 1; rank < CROWD; rank++)
		SUCCEEDS(jobs[rank]);
}

/* A winner keeps the rank until both have told their results, so two winners would overlap. */
static void race(int me)
{
	struct shmbell_group *g = JOIN(me, PRIZE + 1), *prize;
	int results[PRIZE], wins = 0;

	for (int round = 0; round < RACES; round++) {
		OK(put(g, !me, round, 0));
		OK(take(g, !me, round, 0));
		results[me] = shmbell_join(address, CONFIG(PRIZE, PRIZE + 1), &prize);
		if (results[me])
			GIVES(-EBUSY, results[me]);
		OK(shmbell_send(g, !me, round, &results[me], sizeof(int), PATIENCE));
		OK(shmbell_recv(g, !me, round, &results[!me], sizeof(int), NULL, PATIENCE));
		CHECK(results[0] || results[1]);
		wins += !results[0] + !results[1];
		if (!results[me])
			shmbell_leave(prize);
	}
	CHECK_GE(wins, 1);
	CHECK_EQ(info_of(g, PRIZE).generation, wins);
	leave(g);
}

CASE(two_guests_race_for_one_rank_and_never_both_win, MESSAGES)
{
	int first;

	prepare_group(CONFIG(0, PRIZE + 1));
	first = start_in(0, race, 0);
	SUCCEEDS(start_in(1, race, 1));
	SUCCEEDS(first);
}

/* Each goes on until all have had their share, so that nobody wins for lack of rivals. */
static void use_rank_as_lock(int me)
{
	int64_t deadline = now() + 3 * PATIENCE;

	for (bool enough = false; !enough; nap(US)) {
		struct shmbell_group *g;
		volatile struct tally *tally;
		int result = shmbell_join(address, CONFIG(0, 1, TALLY_SIZES), &g), wins = 1;

		CHECK_LE(now(), deadline);
		if (result == -EBUSY)
			continue;
		OK(result);
		tally = shmbell_memory(g, SHMBELL_COMMON, NULL);
		CHECK_EQ(tally->inside++, 0);
		enough = true;
		for (int rival = 0; rival <= GUESTS; rival++) {
			wins += tally->wins[rival];
			enough &= tally->wins[rival] >= WINS;
		}
		CHECK_EQ(info_of(g, 0).generation, wins);
		tally->wins[me]++;
		CHECK_EQ(--tally->inside, 0);
		/* Whoever is ahead gives the others a chance. */
		wins = tally->wins[me];
		shmbell_leave(g);
		if (wins > WINS)
			nap(5 * MS);
	}
}

CASE(one_rank_excludes_guests_and_host_from_each_other, MEMORY)
{
	int jobs[GUESTS];

	prepare_group(CONFIG(0, 1, TALLY_SIZES));
	for (int guest = 0; guest < GUESTS; guest++)
		jobs[guest] = start_in(guest, use_rank_as_lock, guest);
	use_rank_as_lock(GUESTS);
	for (int guest = 0; guest < GUESTS; guest++)
		SUCCEEDS(jobs[guest]);
}

#define STATIONS (GUESTS + 1)

/* Tell the other stations @value, and give the sum of all three. */
static int add_up(struct shmbell_group *g, int me, int value)
{
	int sum = value;

	for (int i = 1; i < STATIONS; i++)
		OK(shmbell_send(g, (me + i) % STATIONS, 0, &value, sizeof(value), PATIENCE));
	for (int i = 1; i < STATIONS; i++) {
		OK(shmbell_recv(g, (me + i) % STATIONS, 0, &value, sizeof(value), NULL, PATIENCE));
		sum += value;
	}
	return sum;
}

/* Each station has a keyless rank to talk through, and tries another as a job of its own. */
static void race_as_a_job(int me)
{
	const struct shmbell_config *config =
		CONFIG(STATIONS + me, 2 * STATIONS, .timeout_ns = PATIENCE);
	struct shmbell_group *g, *keyed;

	SYS(unsetenv("SHMBELL_JOB_KEY"));
	g = JOIN(me, 2 * STATIONS);
	SYS(setenv("SHMBELL_JOB_KEY", text("job %d", me), 1));
	for (int round = 0; round < WINS; round++) {
		int result;

		add_up(g, me, 0);
		result = shmbell_join(address, config, &keyed);
		if (result)
			GIVES(-EACCES, result);
		CHECK_EQ(add_up(g, me, !result), 1);
		shmbell_leave(keyed);
	}
	leave(g);
}

CASE(of_three_jobs_on_three_stations_one_gets_in, MESSAGES)
{
	int jobs[GUESTS];

	prepare_group(CONFIG(0, 2 * STATIONS));
	for (int guest = 0; guest < GUESTS; guest++)
		jobs[guest] = start_in(guest, race_as_a_job, guest);
	race_as_a_job(GUESTS);
	for (int guest = 0; guest < GUESTS; guest++)
		SUCCEEDS(jobs[guest]);
}
