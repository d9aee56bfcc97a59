// SPDX-License-Identifier: MIT
/* Collectives as requests: their order, what advances them, and what ends them. */
#include "crew.h"

#define LONG (300 * KIB)

/* Long and short ones alternate, so that a later one would be the first to end if it could. */
static void begin_every_kind(struct shmbell_group *g, struct task *tasks)
{
	for (int kind = 0; kind < KINDS; kind++)
		tasks[kind] = task_begin(g, RECIPE(kind, kind % 3 == 1 ? LONG / 2 : 9, kind % 2,
						   kind % PLACINGS, STREWN, kind));
}

static void complete_in_order(struct shmbell_group *g)
{
	struct shmbell_request *backwards[KINDS];
	struct shmbell_completion done[KINDS];
	struct task tasks[KINDS];

	begin_every_kind(g, tasks);
	for (int i = 0; i < KINDS; i++)
		backwards[i] = tasks[KINDS - 1 - i].request;
	/* Whichever is found complete, all that were started before it are too. */
	for (int left = KINDS; left;) {
		int index;

		GIVES(1, shmbell_request_wait_any(g, backwards, left, done, PATIENCE));
		OK(done[0].result);
		index = (int)done[0].index;
		GIVES(left - index - 1,
		      shmbell_request_test_some(g, backwards + index, left - index, done, KINDS));
		for (; left > index; left--)
			task_finish(&tasks[KINDS - left]);
	}
}

CASE(several_are_under_way_and_complete_in_order, COLLECTIVES)
{
	ON_ALL_RANKS(complete_in_order, 3);
}

static void block_behind_requests(struct shmbell_group *g)
{
	struct task first = task_begin(g, RECIPE(ALLREDUCE, LONG)), second, last;

	second = task_begin(g, SAMPLE);
	perform(g, RECIPE(SCAN, 4));
	CHECK(task_is_right(&first) && task_is_right(&second));
	last = task_begin(g, RECIPE(BROADCAST, LONG, 1));
	GIVES(-EALREADY, shmbell_request_cancel(g, first.request));
	task_end(&last);
	task_end(&second);
	task_end(&first);
}

CASE(a_blocking_call_takes_its_turn_behind_them, COLLECTIVES)
{
	ON_ALL_RANKS(block_behind_requests, 2);
	ON_ALL_RANKS(block_behind_requests, 3, STEPWISE);
}

CASE(a_call_that_timed_out_behind_them_is_resumed_and_admits_no_request, COLLECTIVES)
{
	struct crew all = JOIN_CREW(2, 2);
	struct task first = task_begin(all.at[0], RECIPE(ALLTOALL, LONG));
	struct shmbell_request *request;

	GIVES(-ETIMEDOUT, task_wait(&first, MS));
	SAYS("rank 1");
	GIVES(-EAGAIN, shmbell_barrier(all.at[0], 0));
	GIVES(-EINVAL, shmbell_ibarrier(all.at[0], &request));
	perform(all.at[1], RECIPE(ALLTOALL, LONG));
	ALL_GIVE(0, shmbell_barrier, &all);
	task_end(&first);
}

static void mix_with_messages(struct shmbell_group *g)
{
	int me = shmbell_rank(g), previous = (me + 2) % 3;
	struct task sum = task_begin(g, RECIPE(ALLREDUCE, LONG));
	struct transfer out = start_send(g, (me + 1) % 3, me, LONG),
			in = post(g, previous, previous, LONG);
	struct task swap = task_begin(g, SAMPLE);
	struct shmbell_request *requests[] = { swap.request, in.request, NULL, out.request,
					       sum.request };
	struct shmbell_completion done[ARRAY_SIZE(requests)];

	OK(shmbell_request_wait_all(g, requests, ARRAY_SIZE(requests), done, PATIENCE));
	DESCRIBES(&done[1].status, previous, previous, LONG);
	CHECK(pattern_holds(in.data, LONG, previous));
	CHECK(!requests[0] && !requests[4]);
	task_finish(&sum);
	task_finish(&swap);
	free(in.data);
	free(out.data);
}

CASE(they_are_waited_for_with_sends_and_receives, COLLECTIVES | MESSAGES)
{
	ON_ALL_RANKS(mix_with_messages, 3, SMALL_STORE);
}

CASE(a_wait_for_any_takes_a_message_or_a_collective, COLLECTIVES | MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct shmbell_request *requests[2];
	struct shmbell_completion done;

	OK(shmbell_ibarrier(a, &requests[0]));
	for (int index = 1; index >= 0; index--) {
		OK(shmbell_irecv(a, 1, 1, SHMBELL_WHOLE_TAG, NULL, 0, &requests[1]));
		GIVES(-EAGAIN, shmbell_request_wait_any(a, requests, 2, &done, 0));
		OK(index ? put(b, 0, 1, 0) : shmbell_barrier(b, PATIENCE));
		GIVES(1, shmbell_request_wait_any(a, requests, 2, &done, PATIENCE));
		CHECK_EQ(done.index, index);
		OK(done.result);
	}
}

/* Rank 0 makes no call between starting them and hearing that rank 1 is through. */
static void leave_them_to_the_library(struct shmbell_group *g)
{
	struct task tasks[KINDS];

	begin_every_kind(g, tasks);
	if (!shmbell_rank(g))
		await(1);
	for (int kind = 0; kind < KINDS; kind++)
		task_end(&tasks[kind]);
	reach(1);
}

CASE(they_advance_with_no_call, COLLECTIVES)
{
	ON_ALL_RANKS(leave_them_to_the_library, 2);
}

CASE(with_one_thread_they_advance_only_in_calls, COLLECTIVES)
{
	struct crew all = JOIN_CREW(2, 2, STEPWISE);
	struct task first[2], second[2];

	for_each_in(i, &all) {
		first[i] = task_begin(all.at[i], RECIPE(ALLGATHER, 8));
		second[i] = task_begin(all.at[i], RECIPE(ALLGATHER, 8, .seed = 1));
	}
	GIVES(-ETIMEDOUT, task_wait(&second[1], BRIEF));
	CHECK(!task_is_right(&second[0]));
	IN_TURN(&all, 0,
		(progress(all.at[0]), progress(all.at[1]), task_is_right(&second[i])) ? 0 :
											-EAGAIN);
	for_each_in(i, &all) {
		task_end(&first[i]);
		task_end(&second[i]);
	}
}

static void sleep_on_the_descriptor(struct shmbell_group *g)
{
	int fd = shmbell_fd(g), result;
	struct task tasks[KINDS];

	begin_every_kind(g, tasks);
	for (int kind = 0; kind < KINDS; kind++) {
		while ((result = task_wait(&tasks[kind], 0)) == -EAGAIN)
			if (!shmbell_arm(g))
				CHECK(readable(fd, PATIENCE));
		OK(result);
		task_finish(&tasks[kind]);
	}
}

CASE(the_descriptor_tells_when_to_look_again, COLLECTIVES | POLL)
{
	ON_ALL_RANKS(sleep_on_the_descriptor, 3);
	ON_ALL_RANKS(sleep_on_the_descriptor, 2, STEPWISE);
}

static void cancel_by_regrouping(struct shmbell_group *g)
{
	struct task tasks[3];
	int count = shmbell_rank(g) ? 0 : ARRAY_SIZE(tasks);

	for (int i = 0; i < count; i++) {
		tasks[i] = task_begin(g, RECIPE(ALLTOALL + i, LONG));
		GIVES(-EOPNOTSUPP, shmbell_request_cancel(g, tasks[i].request));
		GIVES(-EAGAIN, task_wait(&tasks[i], 0));
	}
	/* On smem:, another rank's regroup would fail them first. */
	if (count)
		GIVES(-EAGAIN, shmbell_regroup(g, 0));
	(count ? reach : await)(1);
	OK(shmbell_regroup(g, PATIENCE));
	for (int i = 0; i < count; i++) {
		GIVES(-ECANCELED, task_wait(&tasks[i], 0));
		CHECK(!tasks[i].request);
		task_free(&tasks[i]);
	}
	tasks[0] = task_begin(g, SAMPLE);
	task_end(&tasks[0]);
}

CASE(only_a_regroup_cancels_them, COLLECTIVES)
{
	ON_ALL_RANKS(cancel_by_regrouping, 2);
}

static void disagree_in_the_middle(struct shmbell_group *g)
{
	struct task good = task_begin(g, SAMPLE), bad, later;

	bad = task_begin(g, RECIPE(shmbell_rank(g) ? SCAN : EXSCAN, 8));
	later = task_begin(g, SAMPLE);
	GIVES(-EINVAL, task_wait(&later, PATIENCE));
	GIVES(-EINVAL, task_wait(&bad, 0));
	SAYS("exscan");
	task_end(&good);
	task_free(&bad);
	task_free(&later);
	OK(shmbell_regroup(g, PATIENCE));
	perform(g, SAMPLE);
}

CASE(a_disagreement_fails_those_behind_it_and_none_before, COLLECTIVES)
{
	ON_ALL_RANKS(disagree_in_the_middle, 2);
}

CASE(a_death_fails_all_that_are_queued, COLLECTIVES | DEATHS)
{
	struct crew all = JOIN_CREW(2, 3);
	pid_t victim = SPAWN(idle, 2, 3);
	struct shmbell_status status;
	struct task tasks[2][4];

	for_each_in(i, &all)
		for (int k = 0; k < 3; k++)
			tasks[i][k] = task_begin(all.at[i], RECIPE(ALLTOALL + k, LONG));
	kill_rank(victim);
	for_each_in(i, &all) {
		tasks[i][3] = task_begin(all.at[i], SAMPLE);
		for (int k = 3; k >= 0; k--) {
			GIVES(-ECONNRESET, shmbell_request_wait(all.at[i], &tasks[i][k].request,
								&status, PATIENCE));
			SAYS("rank 2");
			CHECK_EQ(status.rank, 2);
			CHECK_EQ(status.flags, SHMBELL_STATUS_DIED);
			CHECK_EQ(status.peer, info_of(all.at[i], 2).peer);
			task_free(&tasks[i][k]);
		}
	}
	all.at[2] = JOIN(2, 3);
	ALL_GIVE(0, shmbell_regroup, &all);
	all_work(&all);
}

CASE(a_newcomers_first_request_regroups_by_itself, COLLECTIVES | DEATHS)
{
	struct shmbell_group *a = JOIN(0, 2);
	struct task t;

	visit(1, 2, 0, DIES);
	t = task_begin(JOIN(1, 2), SAMPLE);
	OK(shmbell_regroup(a, PATIENCE));
	perform(a, SAMPLE);
	task_end(&t);
}

CASE(leaving_frees_those_that_are_pending_and_fails_the_others, COLLECTIVES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2, STEPWISE);
	struct task mine[2], theirs[2];
	struct shmbell_status status;

	for (int k = 0; k < 2; k++)
		theirs[k] = task_begin(b, RECIPE(ALLGATHER, 4 * LONG));
	for (int k = 0; k < 2; k++)
		mine[k] = task_begin(a, RECIPE(ALLGATHER, 4 * LONG));
	leave(b);
	for (int k = 0; k < 2; k++)
		task_free(&theirs[k]);
	GIVES(-EPIPE, shmbell_request_wait(a, &mine[1].request, &status, PATIENCE));
	CHECK_EQ(status.rank, 1);
	CHECK_EQ(status.flags, SHMBELL_STATUS_LEFT);
	leave(a);
	for (int k = 0; k < 2; k++)
		task_free(&mine[k]);
}
