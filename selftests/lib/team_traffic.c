// SPDX-License-Identifier: MIT
/* A team's messages and collectives keep apart from those of every other group. */
#include <malloc.h>

#include "crew.h"

#define MOST_TEAMS 32

static const size_t sizes[] = { 0, 8, 5 * KIB, 20 * KIB, 300 * KIB };

/* The same tag goes in three groups. Each message has its own length, and the last is taken first. */
CASE(a_message_is_received_only_in_its_own_group, TEAMS)
{
	struct crew all = JOIN_CREW(3, 3, SMALL_STORE), same = duplicate(&all);
	struct crew pair = split_by(&all, INTS(NONE, 0, 0), INTS(0, 1, 0));
	struct crew *const crews[] = { &all, &same, &pair };
	struct transfer out[3], in;

	for (size_t s = 0; s < ARRAY_SIZE(sizes); s++) {
		size_t bytes = sizes[s];

		for (int k = 0; k < 3; k++)
			out[k] = start_send(crews[k]->at[1], shmbell_rank(crews[k]->at[2]), 7,
					    bytes + k);
		for (int k = 2; k >= 0; k--) {
			in = post(crews[k]->at[2], s % 2 ? SHMBELL_ANY_RANK : 1, 7, bytes + 2);
			RECEIVES(&in, NULL, 1, 7, bytes + k);
			OK(collect(&out[k], NULL));
			GIVES(-EAGAIN, recv_nothing(crews[k]->at[2], SHMBELL_ANY_RANK, 0));
		}
	}
	leave_teams(&same);
	leave_teams(&pair);
}

CASE(a_posted_receive_takes_only_its_own_groups_message, TEAMS)
{
	struct crew all = JOIN_CREW(3, 3, SMALL_STORE), teams = reverse(&all);

	for (size_t s = 0; s < ARRAY_SIZE(sizes); s++) {
		struct crew *first = s % 2 ? &all : &teams, *second = s % 2 ? &teams : &all;
		struct transfer other =
			post(first->at[0], SHMBELL_ANY_RANK, SHMBELL_ANY_TAG, sizes[s]);
		struct transfer in =
			post(second->at[0], SHMBELL_ANY_RANK, SHMBELL_ANY_TAG, sizes[s]);

		OK(put(second->at[2], shmbell_rank(second->at[0]), s, sizes[s]));
		RECEIVES(&in, NULL, shmbell_rank(second->at[2]), s, sizes[s]);
		CHECK(pending(&other));
		abandon(&other);
	}
	leave_teams(&teams);
}

CASE(probes_claims_and_statuses_speak_in_the_teams_ranks, TEAMS)
{
	struct crew all = JOIN_CREW(3, 3, SMALL_STORE);
	struct crew teams = split_by(&all, INTS(NONE, 0, 0), INTS(0));
	struct shmbell_group *a = teams.at[1], *b = teams.at[2];
	struct shmbell_message *message;
	struct shmbell_status status;
	char *data = allocate(OVERSIZE);

	for (int large = 0; large < 2; large++) {
		size_t bytes = large ? OVERSIZE : 8;
		struct transfer out = start_send(b, 0, 3, bytes);

		GIVES(SHMBELL_READY_MESSAGE, shmbell_poll(a, SHMBELL_READY_MESSAGE, 0, PATIENCE));
		GIVES(-EAGAIN, shmbell_poll(all.at[1], SHMBELL_READY_MESSAGE, 0, 0));
		GIVES(-EAGAIN, shmbell_probe(all.at[1], 2, 0, 0, NULL, 0));
		OK(shmbell_probe(a, SHMBELL_ANY_RANK, 0, 0, &status, PATIENCE));
		DESCRIBES(&status, 1, 3, bytes);
		GIVES(-EMSGSIZE, shmbell_recv(a, status.peer, 3, NULL, 0, &status, PATIENCE));
		DESCRIBES(&status, 1, 3, bytes);
		OK(shmbell_claim(a, SHMBELL_ANY_RANK, 0, 0, &message, &status, PATIENCE));
		DESCRIBES(&status, 1, 3, bytes);
		OK(shmbell_recv_claimed(a, &message, data, bytes, &status, PATIENCE));
		DESCRIBES(&status, 1, 3, bytes);
		CHECK(pattern_holds(data, bytes, 3));
		OK(collect(&out, NULL));
	}
	CHECK_EQ(status.peer, info_of(a, 1).peer);
	CHECK_EQ(info_of(a, status.peer).rank, 1);
	OK(put(a, status.peer, 4, 8));
	OK(shmbell_sendrecv(b, 1, 5, NULL, 0, SHMBELL_ANY_RANK, 4, data, 8, &status, PATIENCE));
	CHECK_EQ(status.rank, 0);
	OK(take_next(b, 1, 5, 0));
	GIVES(-EINVAL, put(a, 2, 1, 8));
	free(data);
	leave_teams(&teams);
}

CASE(a_disagreement_and_a_regroup_stay_in_their_team, TEAMS)
{
	struct crew all = JOIN_CREW(3, 3), teams = reverse(&all), others = duplicate(&all);
	struct task waiting = task_begin(others.at[0], SAMPLE), tasks[3];

	for (int round = 0; round < 2; round++) {
		for_each_in(i, &teams)
			tasks[i] = task_prepare(teams.at[i], RECIPE(i == round ? SCAN : EXSCAN, 8));
		IN_TURN(&teams, -EINVAL, task_call(&tasks[i], 0));
		all_work(&all);
		ALL_GIVE(0, shmbell_regroup, &all);
		ALL_GIVE(-EINVAL, shmbell_barrier, &teams);
		ALL_GIVE(0, shmbell_regroup, &teams);
		all_work(&teams);
		for_each_in(i, &teams)
			task_free(&tasks[i]);
	}
	all_work(&(struct crew){ { others.at[1], others.at[2] } });
	task_end(&waiting);
	leave_teams(&teams);
	leave_teams(&others);
}

/* Of a grid of 2 by 2: the whole, the whole backwards, the row and the column. */
static void make_grid(struct shmbell_group *g, struct shmbell_group **groups)
{
	int me = shmbell_rank(g);

	groups[0] = g;
	groups[1] = split(g, 0, -me);
	groups[2] = split(g, me / 2, 0);
	groups[3] = split(g, me % 2, 0);
}

static struct recipe nth(int kind, int group)
{
	return *RECIPE(kind, (kind + group) % 4 ? 50 : 70 * KIB, kind % 2,
		       (kind + group) % PLACINGS, STREWN, kind * 4 + group);
}

static void start_in_opposite_orders(struct shmbell_group *g)
{
	struct shmbell_group *groups[4];
	struct task tasks[4][KINDS];

	make_grid(g, groups);
	for (int k = 0; k < 4; k++) {
		int group = k ^ shmbell_rank(g);

		for (int kind = 0; kind < KINDS; kind++) {
			struct recipe recipe = nth(kind, group);

			tasks[k][kind] = task_begin(groups[group], &recipe);
		}
	}
	for (int k = 0; k < 4; k++)
		for (int kind = 0; kind < KINDS; kind++)
			task_end(&tasks[k][kind]);
	for (int k = 1; k < 4; k++)
		shmbell_leave(groups[k]);
}

CASE(requests_of_overlapping_teams_may_start_in_opposite_orders, TEAMS)
{
	ON_ALL_RANKS(start_in_opposite_orders, 4);
	ON_ALL_RANKS(start_in_opposite_orders, 4, STEPWISE);
}

static int use_and_split(struct shmbell_group *g, int64_t timeout)
{
	for (int kind = 0; kind < KINDS; kind++) {
		struct shmbell_group *part = split(g, 0, -shmbell_rank(g));
		struct recipe recipe = nth(kind, shmbell_ranks(g));

		perform(kind % 3 ? g : part, &recipe);
		shmbell_leave(part);
	}
	return 0;
}

static void give_each_a_thread(struct shmbell_group *g)
{
	struct shmbell_group *groups[4];
	struct background jobs[4];

	make_grid(g, groups);
	for (int k = 0; k < 4; k++)
		background(&jobs[k], use_and_split, groups[k ^ shmbell_rank(g)]);
	for (int k = 0; k < 4; k++)
		FINISHES(0, &jobs[k]);
	for (int k = 1; k < 4; k++)
		shmbell_leave(groups[k]);
}

CASE(threads_may_use_and_split_overlapping_teams_at_once, TEAMS)
{
	ON_ALL_RANKS(give_each_a_thread, 4);
}

/* A rank's later teams may have less room. These members have a different number of them each. */
CASE(long_collectives_work_in_a_ranks_last_team, TEAMS)
{
	struct crew all = JOIN_CREW(3, 3), earlier[MOST_TEAMS - 1], last;
	struct task waiting;
	struct transfer out[8];

	for (int k = 0; k < MOST_TEAMS - 1; k++)
		earlier[k] = split_by(&all, INTS(NONE, 0, k % 6 ? NONE : 0), INTS(0));
	last = reverse(&all);
	waiting = task_begin(earlier[MOST_TEAMS - 2].at[1], RECIPE(ALLGATHER, 40 * KIB));
	/* On a device, the teams' room lies beside that for messages. */
	for (size_t k = 0; k < ARRAY_SIZE(out); k++)
		out[k] = start_send(all.at[1], k % 2 * 2, k, 200 * KIB);
	for (int kind = 0; kind < KINDS; kind++)
		all_perform(&last,
			    RECIPE(kind, 70 * KIB + 1, kind % 3, kind % PLACINGS, STREWN, kind));
	perform(earlier[MOST_TEAMS - 2].at[2], RECIPE(ALLGATHER, 40 * KIB));
	task_end(&waiting);
	for (size_t k = 0; k < ARRAY_SIZE(out); k++) {
		OK(take_next(all.at[k % 2 * 2], 1, k, 200 * KIB));
		OK(collect(&out[k], NULL));
	}
	leave_teams(&last);
	for (int k = 0; k < MOST_TEAMS - 1; k++)
		leave_teams(&earlier[k]);
}

#define ROUNDS 300

/* Each team is left with messages unread and under way, and without waiting for the others. */
static void split_and_leave_often(struct shmbell_group *g)
{
	static char litter[100 * KIB];
	int me = shmbell_rank(g);
	size_t heap = 0;

	for (int round = 0; round < ROUNDS; round++) {
		struct shmbell_group *team = split(g, me == round % 4, round % 2 ? me : -me);
		int ranks = shmbell_ranks(team), next = (shmbell_rank(team) + 1) % ranks;
		struct shmbell_request *request;
		int result;

		OK(put(team, next, round, 8));
		OK(take_next(team, SHMBELL_ANY_RANK, round, 8));
		perform(team, RECIPE(round % KINDS, 24, .seed = round));
		result = put(team, next, ROUNDS, 8);
		CHECK(!result || result == -EPIPE);
		OK(shmbell_isend(team, next, ROUNDS, litter, sizeof(litter) >> round % 8,
				 &request));
		shmbell_leave(team);
		if (round == ROUNDS / 6)
			heap = mallinfo2().uordblks;
	}
	/* A vendor's library has pools that grow. */
	if (has(MEMORY))
		CHECK_LE(mallinfo2().uordblks, heap + 200 * KIB);
	GIVES(-EAGAIN, recv_nothing(g, SHMBELL_ANY_RANK, 0));
	OK(shmbell_barrier(g, PATIENCE));
}

/* The store is too small to keep what the old teams have left behind. */
CASE(no_old_message_reaches_a_new_team_or_stays_in_the_store, TEAMS)
{
	ON_ALL_RANKS(split_and_leave_often, 3, SMALL_STORE);
}
