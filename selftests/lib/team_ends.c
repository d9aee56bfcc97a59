// SPDX-License-Identifier: MIT
/* Members that leave a team or die, and their successors. */
#include <shmbell/access.h>
#include <shmbell/atomic.h>

#include "crew.h"

#define ENDS_WITH(error, g, from, rank, flag) ends_with_at(HERE, error, g, from, rank, flag)
static void ends_with_at(const char *where, int error, struct shmbell_group *g, shmbell_peer from,
			 int rank, uint32_t flag)
{
	struct shmbell_status status;

	check_result(where, "the receive", error,
		     shmbell_recv(g, from, SHMBELL_ANY_TAG, NULL, 0, &status, PATIENCE));
	if (status.rank != rank || status.flags != flag)
		fail_at(where, "rank %d with flags %#x", status.rank, status.flags);
}

CASE(a_member_that_leaves_a_team_has_left_only_that, TEAMS)
{
	struct crew all = JOIN_CREW(3, 3), teams = reverse(&all), others = duplicate(&all);
	struct shmbell_group *g = teams.at[0];

	OK(put(teams.at[2], 2, 1, 8));
	OK(put(teams.at[2], 2, 2, KIB));
	leave_team(&teams, 2);
	until_state(g, 0, SHMBELL_PEER_LEFT);
	GIVES(-EPIPE, put(g, 0, 1, 8));
	if (has(BELLS))
		GIVES(-EPIPE, shmbell_ring(g, 0, 1));
	OK(take_next(g, 0, 1, 8));
	OK(take_next(g, SHMBELL_ANY_RANK, 2, KIB));
	ENDS_WITH(-EPIPE, g, 0, 0, SHMBELL_STATUS_LEFT);
	ENDS_WITH(-EPIPE, g, 0, 0, SHMBELL_STATUS_LEFT);
	GIVES(-EAGAIN, recv_nothing(g, SHMBELL_ANY_RANK, 0));
	ALL_GIVE(-EPIPE, shmbell_barrier, &teams);
	ALL_GIVE(-EPIPE, shmbell_regroup, &teams);
	OK(put(teams.at[1], 2, 3, 8));
	OK(take_next(g, 1, 3, 8));
	CHECK_EQ(info_of(all.at[0], 2).state, SHMBELL_PEER_HELD);
	all_work(&all);
	all_work(&others);
	leave_teams(&teams);
	leave_teams(&others);
}

static int receive_from_0(struct shmbell_group *g, int64_t timeout)
{
	return recv_nothing(g, 0, timeout);
}

static int send_to_0(struct shmbell_group *g, int64_t timeout)
{
	return put_within(g, 0, 1, OVERSIZE, timeout);
}

static int split_again(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_split(g, 0, 0, &(struct shmbell_group *){ NULL }, timeout);
}

CASE(a_leave_wakes_the_calls_that_wait_for_that_member, TEAMS)
{
	call_fn *const calls[] = { receive_from_0, send_to_0, shmbell_barrier, shmbell_regroup,
				   split_again };
	struct crew all = JOIN_CREW(2, 2, SMALL_STORE);
	struct background job;

	for (size_t k = 0; k < ARRAY_SIZE(calls); k++) {
		struct crew teams = reverse(&all);

		block(&job, calls[k], teams.at[0]);
		leave_team(&teams, 1);
		FINISHES(-EPIPE, &job);
		leave_teams(&teams);
	}
}

CASE(a_leave_ends_the_requests_on_both_sides, TEAMS)
{
	struct crew all = JOIN_CREW(2, 2, SMALL_STORE), teams = duplicate(&all);
	struct transfer out[2], in[2], kept = post(all.at[1], 0, 9, 8);
	struct shmbell_message *claims[2];
	char *data = allocate(OVERSIZE);
	struct task tasks[2];
	int result;

	for_each_in(i, &teams) {
		out[i] = start_send(teams.at[i], !i, 1, OVERSIZE);
		in[i] = post(teams.at[i], !i, 2, 8);
	}
	for_each_in(i, &teams)
		OK(shmbell_claim(teams.at[i], !i, 1, SHMBELL_WHOLE_TAG, &claims[i], NULL,
				 PATIENCE));
	tasks[1] = task_begin(teams.at[1], SAMPLE);
	leave_team(&teams, 1);
	task_free(&tasks[1]);
	free(out[1].data);
	free(in[1].data);

	GIVES(-EPIPE, collect(&in[0], NULL));
	result = shmbell_recv_claimed(teams.at[0], &claims[0], data, OVERSIZE, NULL, PATIENCE);
	CHECK((result == -ENOMSG || result == -EPIPE) && !claims[0]);
	free(data);
	/* To its sender, a message that was thrown away is as good as received. */
	result = collect(&out[0], NULL);
	CHECK(!result || result == -EPIPE);
	tasks[0] = task_begin(teams.at[0], SAMPLE);
	GIVES(-EPIPE, task_wait(&tasks[0], PATIENCE));
	task_free(&tasks[0]);
	OK(put(all.at[0], 1, 9, 8));
	RECEIVES(&kept, NULL, 0, 9, 8);
	leave_teams(&teams);
}

CASE(a_leave_in_mid_message_spoils_no_other_groups, TEAMS)
{
	struct crew all = JOIN_CREW(2, 2, STEPWISE);

	for (int leaver = 0; leaver < 2; leaver++) {
		struct crew teams = duplicate(&all);
		struct transfer halves[2], out, in;

		halves[1] = post(teams.at[1], 0, 1, LARGE);
		halves[0] = start_send(teams.at[0], 1, 1, LARGE);
		out = start_send(all.at[0], 1, 1, 100 * KIB);
		progress(all.at[1]);
		leave_team(&teams, leaver);
		free(halves[leaver].data);
		in = post(all.at[1], 0, 1, 100 * KIB);
		RECEIVES(&in, all.at[0], 0, 1, 100 * KIB);
		OK(collect(&out, all.at[1]));
		if (outcome(&halves[!leaver], all.at[leaver]))
			SAYS("left");
		else
			CHECK(pattern_holds(halves[!leaver].data, LARGE, 1));
		free(halves[!leaver].data);
		leave_teams(&teams);
	}
}

CASE(a_leave_does_not_break_into_another_groups_message, TEAMS)
{
	struct crew all = JOIN_CREW(2, 2, STEPWISE);

	for (size_t bytes = 8 * KIB; bytes <= 2 * MIB; bytes *= 4) {
		struct crew teams = duplicate(&all);
		struct transfer in = post(all.at[1], 0, 1, bytes);
		struct transfer out = start_send(all.at[0], 1, 1, bytes);

		progress(all.at[1]);
		progress(all.at[0]);
		leave_teams(&teams);
		RECEIVES(&in, all.at[0], 0, 1, bytes);
		OK(collect(&out, all.at[1]));
	}
}

static void fill_queue_and_leave_team(struct shmbell_group *g)
{
	struct shmbell_group *team = split(g, 0, 0);

	await(1);
	board->value[0] = fill_queue(team, 0, KIB);
	while (!put_within(team, 0, 0, 0, 0))
		board->value[0]++;
	shmbell_leave(team);
	reach(2);
	idle(g);
}

CASE(a_leave_gets_through_a_full_queue_with_no_further_call, TEAMS)
{
	struct shmbell_group *g = JOIN(0, 2, STEPWISE), *team;
	char data[KIB];

	SPAWN(fill_queue_and_leave_team, 1, 2);
	team = split(g, 0, 0);
	reach(1);
	await(2);
	for (int k = 0; k < board->value[0]; k++)
		OK(shmbell_recv(team, 1, SHMBELL_ANY_TAG, data, sizeof(data), NULL, PATIENCE));
	GIVES(-EPIPE, recv_nothing(team, 1, PATIENCE));
	shmbell_leave(team);
}

CASE(a_leave_frees_the_store_of_that_teams_messages, TEAMS)
{
	struct crew all = JOIN_CREW(2, 2, .store_bytes = 16 * KIB), teams = duplicate(&all);
	struct transfer out[40], last;

	for (size_t k = 0; k < ARRAY_SIZE(out); k++)
		out[k] = start_send(teams.at[0], 1, k, KIB);
	last = start_send(all.at[0], 1, 1, 8);
	GIVES(-ENOBUFS, take(all.at[1], 0, 1, 8));
	leave_team(&teams, 1);
	OK(take(all.at[1], 0, 1, 8));
	OK(collect(&last, NULL));
	leave_teams(&teams);
	for (size_t k = 0; k < ARRAY_SIZE(out); k++)
		free(out[k].data);
}

/* The next team may get the same room, and writes to it at once. */
static void leave_after_each_collective(struct shmbell_group *g)
{
	for (int kind = 0; kind < 2 * KINDS; kind++) {
		struct shmbell_group *team = split(g, 0, 0);

		perform(team,
			RECIPE(kind % KINDS, kind < KINDS ? 8 : 40 * KIB, kind % 4, .seed = kind));
		shmbell_leave(team);
	}
}

CASE(a_member_may_leave_as_soon_as_it_returns, TEAMS)
{
	ON_ALL_RANKS(leave_after_each_collective, 4);
}

static int split_and_leave(struct shmbell_group *g, int64_t timeout)
{
	struct shmbell_group *part;
	int result = shmbell_split(g, 0, 0, &part, timeout);

	shmbell_leave(part);
	return result;
}

static int shrink_and_leave(struct shmbell_group *g, int64_t timeout)
{
	struct shmbell_group *survivors;
	int result = shmbell_shrink(g, &survivors, timeout);

	shmbell_leave(survivors);
	return result;
}

/* A member often misses its turn, so that others are through before it has passed anything on. */
static int try_and_leave(call_fn *call, struct crew *teams, int i, uint64_t *state)
{
	int result = random_below(state, 2) ? -EAGAIN : call(teams->at[i], 0);

	if (!result)
		leave_team(teams, i);
	return result;
}

CASE(a_member_may_leave_right_after_a_regroup_split_or_shrink, TEAMS)
{
	call_fn *const calls[] = { shmbell_regroup, shmbell_barrier, split_and_leave,
				   shrink_and_leave };
	struct crew all = JOIN_CREW(4, 4, STEPWISE);
	uint64_t state = 1;

	for (int round = 0; round < 80; round++) {
		struct crew teams = duplicate(&all);

		IN_TURN(&teams, 0, try_and_leave(calls[round % 4], &teams, i, &state));
	}
}

CASE(a_member_that_is_late_to_look_still_gets_the_leavers_part, TEAMS)
{
	struct crew all = JOIN_CREW(2, 2, STEPWISE);
	struct crew alone = split_by(&all, INTS(NONE, 0), INTS(0)), teams = duplicate(&all);
	struct task t = task_prepare(teams.at[0], RECIPE(ALLGATHER, 64));
	struct shmbell_group *next;

	GIVES(-EAGAIN, task_call(&t, 0));
	perform(teams.at[1], RECIPE(ALLGATHER, 64));
	leave_team(&teams, 1);
	exchange(all.at[0], all.at[1]);
	next = split(alone.at[1], 0, 0);
	for (int seed = 1; seed <= 2; seed++)
		perform(next, RECIPE(ALLGATHER, 64, .seed = seed));
	OK(task_call(&t, PATIENCE));
	task_finish(&t);
	GIVES(-EPIPE, shmbell_barrier(teams.at[0], PATIENCE));
	shmbell_leave(next);
	leave_teams(&alone);
	leave_teams(&teams);
}

CASE(the_rank_is_given_up_with_the_last_of_its_groups, TEAMS)
{
	struct crew all = JOIN_CREW(3, 3, SMALL_STORE), teams = reverse(&all);
	struct transfer in = post(all.at[1], 0, 1, 8), out;

	OK(put(all.at[0], 1, 2, 8));
	leave(all.at[1]);
	free(in.data);
	OK(put(all.at[0], 1, 1, 8));
	out = start_send(all.at[0], 1, 1, OVERSIZE);
	OK(collect(&out, teams.at[1]));
	all_work(&teams);
	GIVES(-EAGAIN, recv_nothing(teams.at[1], SHMBELL_ANY_RANK, 0));
	CHECK_EQ(info_of(all.at[0], 1).state, SHMBELL_PEER_HELD);
	leave_team(&teams, 1);
	GIVES(-EPIPE, recv_nothing(all.at[0], 1, PATIENCE));
	GIVES(-EPIPE, recv_nothing(teams.at[0], 1, PATIENCE));

	leave_team(&teams, 2);
	OK(put(all.at[2], 0, 3, 8));
	OK(take_next(all.at[0], 2, 3, 8));
	leave(all.at[2]);
	GIVES(-EPIPE, recv_nothing(all.at[0], 2, PATIENCE));
	leave_teams(&teams);
}

/* Rank 2 is in two teams with the others, first in one and last in the other, and not in a third. */
static void join_two_teams(struct shmbell_group *g)
{
	struct shmbell_group *first = split(g, 0, -2);

	split(g, 0, 0);
	split(g, NONE, 0);
	OK(put(first, 2, 1, 8));
	OK(put(g, 0, 2, 8));
	idle(g);
}

struct scene {
	struct crew all, backwards, same, without;
	pid_t victim;
};

static struct scene set_scene(void)
{
	struct scene s = { .all = JOIN_CREW(2, 3) };

	s.victim = SPAWN(join_two_teams, 2, 3);
	s.backwards = reverse(&s.all);
	s.same = duplicate(&s.all);
	s.without = duplicate(&s.all);
	OK(take_next(s.all.at[0], 2, 2, 8));
	return s;
}

static void end_scene(struct scene *s)
{
	leave_teams(&s->backwards);
	leave_teams(&s->same);
	leave_teams(&s->without);
}

CASE(a_death_fails_only_the_teams_that_hold_the_rank, TEAMS | DEATHS)
{
	struct scene s = set_scene();
	struct task spared = task_begin(s.without.at[0], SAMPLE);
	struct task doomed = task_begin(s.backwards.at[0], SAMPLE);
	struct shmbell_status status;
	struct background job;

	block(&job, shmbell_barrier, s.same.at[1]);
	kill_rank(s.victim);
	FINISHES(-ECONNRESET, &job);
	CHECK(mentions(job.error, text("%d", s.victim)));
	GIVES(-ECONNRESET, shmbell_request_wait(doomed.g, &doomed.request, &status, PATIENCE));
	CHECK(status.rank == 0 && status.peer == info_of(doomed.g, 0).peer);
	task_free(&doomed);
	ALL_GIVE(-ECONNRESET, shmbell_barrier, &s.all);
	ALL_GIVE(-ECONNRESET, shmbell_barrier, &s.backwards);
	ALL_GIVE(-ECONNRESET, shmbell_regroup, &s.same);
	ALL_GIVE(-ECONNRESET, split_again, &s.same);
	GIVES(-ECONNRESET, put(s.backwards.at[1], 0, 1, 8));
	perform(s.without.at[1], SAMPLE);
	task_end(&spared);
	ALL_GIVE(0, shmbell_regroup, &s.without);
	all_work(&s.without);
	GIVES(-EAGAIN, recv_nothing(s.without.at[0], SHMBELL_ANY_RANK, 0));
	GIVES(-EAGAIN, shmbell_poll(s.without.at[0], SHMBELL_READY_MESSAGE, 0, 0));
	end_scene(&s);
}

static void hears_once(struct shmbell_group *g, int rank)
{
	GIVES(SHMBELL_READY_MESSAGE, shmbell_poll(g, SHMBELL_READY_MESSAGE, 0, PATIENCE));
	GIVES(-ECONNRESET, shmbell_probe(g, SHMBELL_ANY_RANK, 0, 0, NULL, PATIENCE));
	ENDS_WITH(-ECONNRESET, g, SHMBELL_ANY_RANK, rank, SHMBELL_STATUS_DIED);
	GIVES(-EAGAIN, recv_nothing(g, SHMBELL_ANY_RANK, 0));
	GIVES(-EAGAIN, shmbell_poll(g, SHMBELL_READY_MESSAGE, 0, 0));
	ENDS_WITH(-ECONNRESET, g, rank, rank, SHMBELL_STATUS_DIED);
	if (!has(BELLS))
		return;
	GIVES(SHMBELL_READY_BELL, shmbell_poll(g, SHMBELL_READY_BELL, 1, PATIENCE));
	GIVES(-ECONNRESET, wait_nothing(g, PATIENCE));
	GIVES(-EAGAIN, wait_nothing(g, 0));
	GIVES(-EAGAIN, shmbell_poll(g, SHMBELL_READY_BELL, 1, 0));
}

CASE(each_group_reports_a_death_once_and_after_the_messages, TEAMS | DEATHS)
{
	struct scene s = set_scene();

	kill_rank(s.victim);
	until_state(s.backwards.at[0], 0, SHMBELL_PEER_DIED);
	hears_once(s.same.at[0], 2);
	OK(take_next(s.backwards.at[0], SHMBELL_ANY_RANK, 1, 8));
	hears_once(s.backwards.at[0], 0);
	hears_once(s.all.at[0], 2);

	hears_once(s.all.at[1], 2);
	hears_once(s.backwards.at[1], 0);
	hears_once(s.same.at[1], 2);
	if (has(BELLS))
		GIVES(-EAGAIN, wait_nothing(s.without.at[1], 0));
	end_scene(&s);
}

CASE(one_death_ends_a_posted_receive_in_each_group, TEAMS | DEATHS)
{
	struct scene s = set_scene();
	struct shmbell_group *groups[] = { s.without.at[1], s.backwards.at[1], s.all.at[1],
					   s.same.at[1] };
	struct transfer in[4];

	for (int k = 0; k < 4; k++)
		in[k] = post(groups[k], SHMBELL_ANY_RANK, 5, 8);
	kill_rank(s.victim);
	for (int k = 1; k < 4; k++) {
		GIVES(-ECONNRESET, collect(&in[k], NULL));
		CHECK_EQ(in[k].status.rank, k == 1 ? 0 : 2);
	}
	CHECK(pending(&in[0]));
	abandon(&in[0]);
	end_scene(&s);
}

CASE(a_successor_is_no_member, TEAMS | DEATHS)
{
	struct scene s = set_scene();
	struct shmbell_group *old = s.same.at[0];
	struct crew fresh;

	kill_rank(s.victim);
	s.all.at[2] = JOIN(2, 3);
	ALL_GIVE(0, shmbell_regroup, &s.all);
	fresh = reverse(&s.all);
	all_work(&fresh);
	OK(put(fresh.at[2], 2, 4, 8));
	OK(put(s.all.at[2], 0, 5, 8));
	OK(take_next(s.all.at[0], SHMBELL_ANY_RANK, 5, 8));

	CHECK_EQ(info_of(old, 2).state, SHMBELL_PEER_DIED);
	GIVES(-ECONNRESET, put(old, 2, 1, 8));
	GIVES(-ECONNRESET, put(old, 2, 1, 8));
	GIVES(-EINVAL, put(old, info_of(s.all.at[0], 2).peer, 1, 8));
	if (has(BELLS))
		GIVES(-ECONNRESET, shmbell_ring(old, 2, 1));
	hears_once(old, 2);
	ALL_GIVE(-ECONNRESET, shmbell_barrier, &s.backwards);
	ALL_GIVE(-ECONNRESET, shmbell_regroup, &s.backwards);
	GIVES(-ENOENT, shmbell_translate(fresh.at[0], 0, old));
	GIVES(-ENOENT, shmbell_translate(old, 2, fresh.at[0]));
	GIVES(-ENOENT, shmbell_translate(s.all.at[0], 2, old));
	GIVES(2, shmbell_translate(s.backwards.at[0], 0, s.all.at[0]));

	OK(take_next(fresh.at[0], SHMBELL_ANY_RANK, 4, 8));
	GIVES(-EAGAIN, recv_nothing(fresh.at[0], SHMBELL_ANY_RANK, 0));
	end_scene(&s);
	all_work(&fresh);
	leave_teams(&fresh);
}

CASE(a_newcomers_split_regroups_by_itself, TEAMS | DEATHS)
{
	struct crew all = JOIN_CREW(1, 2), teams = { 0 };
	struct background job;

	visit(1, 2, 0, DIES);
	all.at[1] = JOIN(1, 2);
	background(&job, shmbell_regroup, all.at[0]);
	EVENTUALLY(shmbell_split(all.at[1], 0, 0, &teams.at[1], 0) == -EAGAIN && job.done);
	FINISHES(0, &job);
	teams = duplicate(&all);
	OK(put(teams.at[0], 1, 1, 8));
	OK(take_next(teams.at[1], 0, 1, 8));
	all_work(&teams);
	leave_teams(&teams);
}

static void join_one_team_of_two(struct shmbell_group *g)
{
	split(g, 0, -1);
	split(g, NONE, 0);
	idle(g);
}

static int until_set(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_wait_until(g, SHMBELL_ANY_RANK, 0, SHMBELL_CMP_NE, 0, NULL, timeout);
}

CASE(signals_go_by_a_teams_ranks_and_report_only_its_deaths, TEAMS | DEATHS | PUT_GET)
{
	struct shmbell_group *g = JOIN(0, 2, .memory_bytes = 4096), *with, *without;
	pid_t victim = SPAWN(join_one_team_of_two, 1, 2, .memory_bytes = 4096);
	uint64_t word;

	with = split(g, 0, 0);
	without = split(g, 0, 0);
	OK(shmbell_swap(with, 0, 8, 7, NULL, PATIENCE));
	OK(shmbell_get(g, 1, 8, &word, sizeof(word), PATIENCE));
	CHECK_EQ(word, 7);
	kill_rank(victim);
	GIVES(-ECONNRESET, until_set(with, PATIENCE));
	GIVES(-EAGAIN, until_set(with, 0));
	GIVES(-EAGAIN, until_set(without, 0));
	GIVES(-ECONNRESET, until_set(g, 0));
	shmbell_leave(with);
	shmbell_leave(without);
}

static void leave_team_and_die(struct shmbell_group *g)
{
	shmbell_leave(split(g, 0, 0));
	OK(put(g, 0, 1, 8));
	idle(g);
}

CASE(a_death_after_leaving_a_team_is_no_death_in_it, TEAMS | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2), *team;
	pid_t victim = SPAWN(leave_team_and_die, 1, 2);

	team = split(g, 0, 0);
	OK(take_next(g, 1, 1, 8));
	kill_rank(victim);
	GIVES(-ECONNRESET, recv_nothing(g, 1, PATIENCE));
	GIVES(-EAGAIN, recv_nothing(team, SHMBELL_ANY_RANK, 0));
	ENDS_WITH(-EPIPE, team, 1, 1, SHMBELL_STATUS_LEFT);
	GIVES(-EPIPE, put(team, 1, 1, 8));
	GIVES(-EPIPE, shmbell_barrier(team, PATIENCE));
	shmbell_leave(team);
}

static void join_most_teams(struct shmbell_group *g)
{
	for (int k = 0; k < 32; k++)
		split(g, 0, 0);
	idle(g);
}

CASE(teams_that_were_left_are_free_once_a_silent_member_dies, TEAMS | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2), *teams[32], *alone;
	pid_t victim = SPAWN(join_most_teams, 1, 2);

	for (int k = 0; k < 32; k++)
		teams[k] = split(g, 0, 0);
	stop_rank(victim);
	for (int k = 0; k < 32; k++)
		shmbell_leave(teams[k]);
	kill_rank(victim);
	OK(shmbell_shrink(g, &alone, PATIENCE));
	perform(alone, SAMPLE);
	shmbell_leave(alone);
}
