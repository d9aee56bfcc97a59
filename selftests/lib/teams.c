// SPDX-License-Identifier: MIT
/* Splitting a group: who is in which team, what that costs, and what a team shares or refuses. */
#include <limits.h>
#include <sys/eventfd.h>
#include <sys/wait.h>

#include <shmbell/accel.h>
#include <shmbell/access.h>
#include <shmbell/attach.h>
#include <shmbell/eventfd.h>
#include <shmbell/loan.h>

#include "crew.h"

#define MOST_TEAMS 32

CASE(members_go_by_color_then_key_then_rank, TEAMS)
{
	struct crew all = JOIN_CREW(5, 5);
	struct crew teams = split_by(&all, INTS(INT_MAX, 0, INT_MAX, NONE, INT_MAX),
				     INTS(INT_MAX, 9, INT_MIN, 0, INT_MAX));

	for (int i = 0; i < 5; i += 2)
		MEMBERS_ARE(teams.at[i], all.at[i], 2, 0, 4);
	MEMBERS_ARE(teams.at[1], all.at[1], 1);
	GIVES(-ENOENT, shmbell_translate(all.at[0], 1, teams.at[0]));
	GIVES(-EINVAL, shmbell_translate(teams.at[0], 3, all.at[0]));
	GIVES(-EINVAL, shmbell_translate(teams.at[0], SHMBELL_ANY_RANK, all.at[0]));
	GIVES(-EINVAL, shmbell_translate(teams.at[0], 0, all.at[2]));
	GIVES(-EINVAL, shmbell_translate(teams.at[0], 0, NULL));
	all_work(&teams);
	all_work(&all);
	leave_teams(&teams);
	split_by(&all, INTS(NONE, NONE, NONE, NONE, NONE), INTS(0));
	all_work(&all);
}

CASE(a_team_can_be_split_and_its_parts_outlive_it, TEAMS)
{
	struct crew all = JOIN_CREW(4, 4), backwards = reverse(&all);
	struct crew halves = split_by(&backwards, INTS(0, 0, 1, 1), INTS(0));
	struct crew columns = split_by(&all, INTS(0, 1, 0, 1), INTS(0));

	MEMBERS_ARE(halves.at[0], backwards.at[0], 2, 3);
	MEMBERS_ARE(halves.at[0], all.at[0], 1, 0);
	MEMBERS_ARE(halves.at[3], all.at[3], 3, 2);
	GIVES(1, shmbell_translate(halves.at[3], 0, columns.at[3]));
	GIVES(-ENOENT, shmbell_translate(halves.at[3], 1, columns.at[3]));
	leave_teams(&backwards);
	all_work(&halves);
	all_work(&columns);
	leave_teams(&halves);
	leave_teams(&columns);
}

CASE(bad_arguments_enter_no_split, TEAMS)
{
	struct crew all = JOIN_CREW(2, 2), teams;
	struct shmbell_group *g = all.at[0], *team = g;

	GIVES(-EINVAL, shmbell_split(g, NONE - 1, 0, &team, PATIENCE));
	CHECK(!team);
	GIVES(-EINVAL, shmbell_split(g, 0, 0, NULL, PATIENCE));
	GIVES(-EINVAL, shmbell_split(g, 0, 0, &team, -1));
	GIVES(-EINVAL, shmbell_split(NULL, 0, 0, &team, PATIENCE));
	GIVES(-EINVAL, shmbell_shrink(g, NULL, PATIENCE));
	GIVES(-EINVAL, shmbell_shrink(g, &team, -1));
	GIVES(-EINVAL, shmbell_shrink(NULL, &team, PATIENCE));
	all_work(&all);
	teams = reverse(&all);
	leave_teams(&teams);
}

CASE(a_split_that_timed_out_must_be_repeated_unchanged, TEAMS)
{
	struct crew all = JOIN_CREW(2, 2), teams;
	struct shmbell_group *g = all.at[0], *team;

	GIVES(-EAGAIN, shmbell_split(g, 3, 1, &team, 0));
	GIVES(-ETIMEDOUT, shmbell_split(g, 3, 1, &team, MS));
	SAYS("rank 1");
	GIVES(-EINVAL, shmbell_split(g, 4, 1, &team, 0));
	GIVES(-EINVAL, shmbell_split(g, 3, 2, &team, 0));
	GIVES(-EINVAL, shmbell_barrier(g, 0));
	CHECK(!team);
	teams = split_by(&all, INTS(3, 3), INTS(1, 0));
	MEMBERS_ARE(teams.at[0], g, 1, 0);
	all_work(&teams);
	leave_teams(&teams);
}

/* More often than a rank can have teams, so none may stay reserved. */
CASE(a_regroup_abandons_a_split_at_either_step, TEAMS)
{
	struct crew all = JOIN_CREW(2, 2, STEPWISE), teams;
	struct shmbell_group *team;

	for (int round = 0; round < 2 * MOST_TEAMS + 2; round++) {
		GIVES(-EAGAIN, shmbell_split(all.at[0], 0, 0, &team, 0));
		if (round % 2)
			GIVES(-EAGAIN, shmbell_split(all.at[1], 0, 0, &team, 0));
		ALL_GIVE(0, shmbell_regroup, &all);
	}
	teams = reverse(&all);
	all_work(&teams);
	leave_teams(&teams);
}

static int split_or_other(struct shmbell_group *g, int other)
{
	static char bytes[2][16], all[2][32];
	struct shmbell_group *team;

	if (shmbell_rank(g))
		return shmbell_split(g, 0, 0, &team, 0);
	return other ? shmbell_allgather(g, bytes[0], 16, all[0], 0) : shmbell_barrier(g, 0);
}

CASE(a_split_matches_no_other_collective, TEAMS)
{
	struct crew all = JOIN_CREW(2, 2), teams;

	for (int round = 0; round < MOST_TEAMS + 1; round++) {
		IN_TURN(&all, -EINVAL, split_or_other(all.at[i], round % 2));
		ALL_GIVE(0, shmbell_regroup, &all);
	}
	teams = duplicate(&all);
	all_work(&teams);
	leave_teams(&teams);
}

CASE(a_split_waits_behind_requests_and_not_behind_a_call_that_timed_out, TEAMS)
{
	struct crew all = JOIN_CREW(2, 2), teams;
	struct shmbell_group *team;
	struct task tasks[2];

	GIVES(-EAGAIN, shmbell_barrier(all.at[0], 0));
	GIVES(-EINVAL, shmbell_split(all.at[0], 5, 5, &team, 0));
	ALL_GIVE(0, shmbell_barrier, &all);
	for_each_in(i, &all)
		tasks[i] = task_begin(all.at[i], RECIPE(ALLREDUCE, 300 * KIB));
	teams = reverse(&all);
	for_each_in(i, &all) {
		CHECK(task_is_right(&tasks[i]));
		task_end(&tasks[i]);
	}
	leave_teams(&teams);
}

CASE(teams_take_no_thread_descriptor_or_mapping, TEAMS)
{
	struct crew all = JOIN_CREW(2, 2, STEPWISE), teams[MOST_TEAMS];
	struct numbers threads[2];
	struct mappings mappings[2];
	int descriptors;

	all_perform(&all, RECIPE(ALLTOALL, 100 * KIB));
	descriptors = count_descriptors();
	list_threads(getpid(), &threads[0]);
	list_region_mappings(&mappings[0]);
	for (int k = 0; k < MOST_TEAMS; k++) {
		teams[k] = reverse(&all);
		all_work(&teams[k]);
	}
	list_threads(getpid(), &threads[1]);
	list_region_mappings(&mappings[1]);
	CHECK_LE(count_descriptors(), descriptors);
	CHECK_LE(threads[1].count, threads[0].count);
	CHECK_LE(mappings[1].bytes, mappings[0].bytes);
	for (int k = 0; k < MOST_TEAMS; k++)
		leave_teams(&teams[k]);
}

static int split_in_two(struct shmbell_group *g, struct shmbell_group **team)
{
	int color = shmbell_rank(g) / 2, result = shmbell_split(g, color, 0, team, 0);

	if (color || result == -EAGAIN)
		return result;
	GIVES(-ENOSPC, result);
	SAYS("rank 1");
	CHECK(!*team);
	return 0;
}

CASE(a_rank_in_too_many_teams_fails_only_its_color, TEAMS)
{
	struct crew all = JOIN_CREW(4, 4), own[MOST_TEAMS], teams = { 0 };

	for (int k = 0; k < MOST_TEAMS; k++)
		own[k] = split_by(&all, INTS(NONE, 0, k ? NONE : 0, NONE), INTS(0));
	for (int round = 0; round < MOST_TEAMS + 1; round++) {
		IN_TURN(&all, 0, split_in_two(all.at[i], &teams.at[i]));
		all_work(&teams);
		leave_teams(&teams);
	}
	teams = split_by(&all, INTS(0, NONE, 0, 0), INTS(0));
	leave_teams(&teams);
	/* The other member of this one is yet to hear that rank 1 has left. */
	leave_team(&own[0], 1);
	teams = reverse(&all);
	all_work(&teams);
	GIVES(-EPIPE, shmbell_barrier(own[0].at[2], PATIENCE));
	leave_teams(&teams);
	for (int k = 0; k < MOST_TEAMS; k++)
		leave_teams(&own[k]);
}

#define MANY_RANKS 130

CASE(a_rank_of_a_large_region_can_be_in_12_teams, TEAMS)
{
	struct crew all = { 0 }, teams[12] = { 0 };
	struct shmbell_group *more;

	REQUIRE(scheme_is("memfd:") && !SANITIZED, "130 ranks take too long here");
	all.at[0] = JOIN(0, MANY_RANKS);
	all.at[1] = JOIN(MANY_RANKS - 1, MANY_RANKS);
	for (int rank = 1; rank < MANY_RANKS - 1; rank++)
		leave(JOIN(rank, MANY_RANKS));
	IN_TURN(&all, 0, shmbell_shrink(all.at[i], &teams[0].at[i], 0));
	for (int k = 1; k < 12; k++)
		teams[k] = reverse(&teams[k - 1]);
	all_perform(&teams[11], RECIPE(ALLREDUCE, 40 * KIB));
	IN_TURN(&all, -ENOSPC, shmbell_split(teams[0].at[i], 0, 0, &more, 0));
	for (int k = 0; k < 12; k++)
		leave_teams(&teams[k]);
}

CASE(memory_goes_by_the_teams_ranks, TEAMS | PUT_GET)
{
	struct crew all = JOIN_CREW(3, 3, .memory_bytes = 4 * KIB);
	struct crew teams = split_by(&all, INTS(NONE, 0, 0), INTS(0, 1, 0));
	char *memory = shmbell_memory(all.at[2], 2, NULL), byte = 0;

	CHECK(shmbell_memory(teams.at[2], 0, NULL) == memory);
	CHECK(!shmbell_memory(teams.at[2], 2, NULL));
	OK(shmbell_put(teams.at[1], 0, 5, "x", 1, PATIENCE));
	OK(shmbell_get(all.at[0], 2, 5, &byte, 1, PATIENCE));
	CHECK(byte == 'x');
	OK(shmbell_put(all.at[0], 1, 6, "y", 1, PATIENCE));
	OK(shmbell_get(teams.at[2], 1, 6, &byte, 1, PATIENCE));
	CHECK(byte == 'y');
	GIVES(-EINVAL, shmbell_put(teams.at[1], 2, 0, "x", 1, PATIENCE));
	leave_teams(&teams);
}

CASE(bells_are_shared_and_rung_by_the_teams_ranks, TEAMS | BELLS)
{
	struct crew all = JOIN_CREW(4, 4);
	struct crew teams = split_by(&all, INTS(NONE, 0, 0, 0), INTS(0, 2, 1, 0));

	OK(shmbell_ring(teams.at[1], 0, 1));
	CHECK_EQ(bells_rung(all.at[3]), 1);
	OK(shmbell_ring(teams.at[1], SHMBELL_ALL_RANKS, 2));
	CHECK_EQ(bells_rung(teams.at[2]), 2);
	CHECK_EQ(bells_rung(teams.at[3]), 2);
	let_news_arrive();
	for_each_in(i, &all)
		GIVES(-EAGAIN, wait_nothing(all.at[i], 0));
	leave_teams(&teams);
}

CASE(the_descriptor_and_interrupts_are_shared, TEAMS | POLL)
{
	struct crew all = JOIN_CREW(2, 2), teams = reverse(&all);
	int fd = shmbell_fd(all.at[0]);
	struct background job;

	GIVES(fd, shmbell_fd(teams.at[0]));
	settle(all.at[0]);
	OK(put(teams.at[1], 1, 1, 8));
	CHECK(readable(fd, PATIENCE));
	block(&job, shmbell_barrier, teams.at[0]);
	shmbell_interrupt(all.at[0]);
	FINISHES(-ECANCELED, &job);
	GIVES(1, shmbell_clear_interrupt(teams.at[0]));
	GIVES(0, shmbell_clear_interrupt(all.at[0]));
	ALL_GIVE(0, shmbell_barrier, &teams);
	leave_teams(&teams);
}

CASE(a_team_refuses_loans_eventfds_accelerators_and_loops, TEAMS)
{
	struct shmbell_group *g = JOIN(0, 1, .loan_bytes = has(LOANS) ? MIB : 0);
	const struct shmbell_callbacks callbacks = { .size = sizeof(callbacks) };
	struct shmbell_group *team = split(g, 0, 0);
	int fd = SYS(eventfd(0, 0));
	struct shmbell_accel *accel;
	struct shmbell_loop *loop;
	uint64_t features;
	const void *frame;
	void *loan;

	OK(shmbell_features(team, &features));
	CHECK_EQ(features, (backend_features & ~(LOANS | POOLS | EVENTFD)) |
				   (scheme_is("ucx:") ? MEMORY : 0));
	GIVES(-EOPNOTSUPP, shmbell_borrow(team, 1, &loan, 0));
	GIVES(-EOPNOTSUPP, shmbell_subscribe(team, 1, 0));
	GIVES(-EOPNOTSUPP, shmbell_take(team, 0, &frame, NULL, NULL, 0));
	GIVES(-EOPNOTSUPP, shmbell_poll(team, SHMBELL_READY_FRAME, 0, 0));
	GIVES(-EOPNOTSUPP, shmbell_eventfd_out(team, fd, 1));
	GIVES(-EOPNOTSUPP, shmbell_eventfd_in(team, fd, 0, 1));
	GIVES(-EOPNOTSUPP, shmbell_accel_open(team, SHMBELL_ACCEL_OPENCL, &fd, &accel));
	OK(shmbell_loop_create(&loop));
	GIVES(-EOPNOTSUPP, shmbell_loop_attach(loop, team, &callbacks));
	SAYS("team");
	OK(shmbell_loop_attach(loop, g, &callbacks));
	CHECK_LE(shmbell_loop_detach(team), -1);
	shmbell_leave(team);
	OK(shmbell_loop_detach(g));
	OK(shmbell_loop_destroy(loop));
}

static void note_message(void *count, struct shmbell_message **message,
			 const struct shmbell_status *status)
{
	CHECK_EQ(status->tag, 2);
	*message = NULL;
	++*(int *)count;
}

static void note_end(void *count, const struct shmbell_status *status)
{
	FAIL("rank %d is said to have ended", status->rank);
}

CASE(a_loop_hears_nothing_of_the_teams_of_its_group, TEAMS | POLL)
{
	struct crew all = JOIN_CREW(2, 2), teams = duplicate(&all);
	int messages = 0;
	const struct shmbell_callbacks callbacks = { .size = sizeof(callbacks),
						     .context = &messages,
						     .on_message = note_message,
						     .on_end = note_end };
	struct shmbell_loop *loop;

	OK(shmbell_loop_create(&loop));
	OK(shmbell_loop_attach(loop, all.at[0], &callbacks));
	OK(put(teams.at[1], 0, 1, 8));
	leave_team(&teams, 1);
	OK(put(all.at[1], 0, 2, 8));
	EVENTUALLY(shmbell_loop_progress(loop) >= 0 && messages);
	OK(take_next(teams.at[0], 1, 1, 8));
	GIVES(-EPIPE, recv_nothing(teams.at[0], 1, PATIENCE));
	CHECK_GE(shmbell_loop_progress(loop), 0);
	OK(shmbell_loop_destroy(loop));
	leave_teams(&teams);
}

CASE(a_child_can_neither_use_a_team_nor_leave_it, TEAMS | FORK)
{
	struct crew all = JOIN_CREW(2, 2, STEPWISE), teams = duplicate(&all);
	pid_t child = SYS(fork());
	int status;

	if (!child) {
		GIVES(-ECHILD, shmbell_barrier(teams.at[0], 0));
		GIVES(-ECHILD, shmbell_translate(teams.at[0], 0, all.at[0]));
		GIVES(-ECHILD, shmbell_shrink(teams.at[0], &teams.at[2], 0));
		leave_teams(&teams);
		_exit(0);
	}
	SYS(waitpid(child, &status, 0));
	CHECK_EQ(status, 0);
	all_work(&teams);
	leave_teams(&teams);
}
