// SPDX-License-Identifier: MIT
/* Work queues: each job goes to one worker, also when workers and publishers stop or end. */
#include "pools.h"

#define RETRY SHMBELL_RETRY
#define REPORT SHMBELL_REPORT
#define LOST SHMBELL_LOST_JOBS

static int dispatch_within(struct shmbell_group *g, uint64_t tag, size_t bytes, int policy,
			   int64_t timeout)
{
	void *buffer;
	int result = shmbell_borrow(g, bytes, &buffer, timeout);

	if (result)
		return result;
	pattern_fill(buffer, bytes, tag);
	result = shmbell_dispatch(g, tag, buffer, bytes, policy, timeout);
	if (result)
		OK(shmbell_release(g, buffer));
	return result;
}

static void dispatch_range(struct shmbell_group *g, int first, int end, int policy)
{
	for (int tag = first; tag < end; tag++)
		OK(dispatch_within(g, tag, SMALL, policy, 0));
}

static int dispatch_video(struct shmbell_group *g, int64_t timeout)
{
	return dispatch_within(g, VIDEO, SMALL, RETRY, timeout);
}

CASE(bad_arguments_change_nothing, POOLS)
{
	struct shmbell_group *g = JOIN(0, 1);
	char *buffer = BORROW(g, SMALL, VIDEO);
	int sub = SERVE(g, VIDEO);

	GIVES(-EINVAL, shmbell_dispatch(g, VIDEO, buffer, SMALL, 0, 0));
	GIVES(-EINVAL, shmbell_dispatch(g, VIDEO, buffer, SMALL, RETRY | REPORT, 0));
	GIVES(-EINVAL, shmbell_dispatch(g, VIDEO, buffer, SMALL + 1, RETRY, 0));
	SAYS("dispatch");
	GIVES(-EINVAL, shmbell_dispatch(g, VIDEO, buffer + 1, 1, RETRY, 0));
	SAYS("dispatch");
	GIVES(-EINVAL, shmbell_dispatch(g, VIDEO, buffer, SMALL, RETRY, -1));
	GIVES(-EAGAIN, try_topic(g, sub, 0));
	OK(shmbell_dispatch(g, VIDEO, buffer, SMALL, RETRY, 0));
	GIVES(-EINVAL, shmbell_release(g, buffer));
	TOPIC_HAS(g, sub, VIDEO, VIDEO + 1, 0);
}

CASE(jobs_wait_for_a_worker_of_their_topic_and_go_to_whichever_is_free, POOLS)
{
	struct shmbell_group *a = JOIN(0, 3, LENDING), *b = JOIN(1, 3), *c = JOIN(2, 3);
	int viewer = TOPIC(c, VIDEO, 0, 0), busy, free;
	struct shmbell_frame kept;

	dispatch_range(a, BOXES, BOXES + 2, RETRY);
	dispatch_range(a, VIDEO, VIDEO + 4, REPORT);
	dispatch_range(a, BOXES + 2, BOXES + 3, RETRY);
	busy = SERVE(b, VIDEO);
	free = SERVE(c, VIDEO);
	GIVES(1, emit(a, ALL, VIDEO + 9, SMALL));
	kept = NEXT(b, busy, VIDEO, SMALL, 0);
	CHECK(kept.status.rank == 0 && kept.flags == SHMBELL_FRAME_WRITABLE &&
	      can_write(kept.data));
	TOPIC_HAS(c, free, VIDEO + 1, VIDEO + 4, 0);
	TOPIC_HAS(c, viewer, VIDEO + 9, VIDEO + 10, 0);
	GIVES(-EAGAIN, take_any_topic(b, 0));

	/* Leaving the topic gives up nothing that was taken. */
	OK(shmbell_leave_topic(b, busy));
	GIVES(-EAGAIN, try_topic(a, LOST, 0));
	TOPIC_HAS(b, SERVE(b, BOXES), BOXES, BOXES + 3, 0);
	GIVES(-EAGAIN, borrow_all(a, 0));
	release(b, kept);
	OK(borrow_all(a, 0));
}

CASE(a_dispatch_waits_while_too_many_jobs_do, POOLS | POLL)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct background job;
	int sub;

	dispatch_range(a, VIDEO, VIDEO + SHMBELL_MAX_JOBS, RETRY);
	GIVES(-ETIMEDOUT, dispatch_video(a, BRIEF));
	SAYS("worker");
	sub = SERVE(b, VIDEO);
	block(&job, dispatch_video, a);
	NEXT(b, sub, VIDEO, SMALL, 0);
	FINISHES(0, &job);

	GIVES(-EAGAIN, dispatch_video(a, 0));
	settle(a);
	NEXT(b, sub, VIDEO + 1, SMALL, 0);
	CHECK(readable(shmbell_fd(a), PATIENCE));
	OK(dispatch_video(a, 0));
}

CASE(a_job_wakes_takes_polls_and_event_loops, POOLS | POLL)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct background job;
	int sub;

	OK(dispatch_video(a, 0));
	settle(b);
	sub = SERVE(b, VIDEO);
	GIVES(-EBUSY, shmbell_arm(b));
	for (int round = 0; round < 3; round++) {
		GIVES(SHMBELL_READY_FRAME, shmbell_poll(b, SHMBELL_READY_FRAME, 0, 0));
		TOPIC_HAS(b, sub, VIDEO, VIDEO + 1, 0);
		dispatch_range(a, BOXES, BOXES + 1, RETRY);
		GIVES(-EAGAIN, shmbell_poll(b, SHMBELL_READY_FRAME, 0, 0));
		settle(b);
		OK(dispatch_video(a, 0));
		CHECK(readable(shmbell_fd(b), PATIENCE));
	}
	OK(take_any_topic(b, 0));
	block(&job, take_any_topic, b);
	OK(dispatch_video(a, 0));
	FINISHES(0, &job);

	/* A rank's own threads can be its workers. */
	block(&job, take_any_topic, b);
	OK(dispatch_video(b, 0));
	FINISHES(0, &job);
}

/* Finishes one job and keeps the next. */
static void work_and_idle(struct shmbell_group *g)
{
	int sub = SERVE(g, VIDEO);
	struct shmbell_frame frame;

	OK(try_topic(g, sub, PATIENCE));
	OK(shmbell_take_frame(g, sub, ANY, &frame, PATIENCE));
	counter_add(&board->step);
	idle(g);
}

CASE(a_dead_workers_job_goes_to_another_and_a_stopped_ones_does_not, POOLS | DEATHS)
{
	struct shmbell_group *a = JOIN(0, 4, LENDING), *b = JOIN(1, 4), *c = JOIN(2, 4);
	pid_t pid = SPAWN(work_and_idle, 3, 4);
	struct shmbell_frame frame;
	int sub;

	dispatch_range(a, VIDEO, VIDEO + 3, RETRY);
	await(1);
	stop_rank(pid);
	sub = SERVE(b, VIDEO);
	frame = NEXT(b, sub, VIDEO + 2, SMALL, 0);
	CHECK(!frame.flags && !can_write(frame.data));
	release(b, frame);
	GIVES(-ETIMEDOUT, try_topic(b, sub, BRIEF));
	settle(b);
	kill_rank(pid);
	CHECK(readable(shmbell_fd(b), PATIENCE));
	until_state(a, 3, SHMBELL_PEER_DIED);
	GIVES(-EAGAIN, borrow_all(a, 0));
	frame = NEXT_WITHIN(b, sub, VIDEO + 1, SMALL, 0, PATIENCE);
	CHECK(frame.flags == SHMBELL_FRAME_RETRIED && frame.status.rank == 0);

	/* A leave is no release either. */
	sub = SERVE(c, VIDEO);
	GIVES(-EAGAIN, try_topic(c, sub, 0));
	leave(b);
	release(c, NEXT_WITHIN(c, sub, VIDEO + 1, SMALL, 0, PATIENCE));
	GIVES(-EAGAIN, take_any_topic(a, 0));
	OK(borrow_all(a, 0));
}

static int take_lost_job(struct shmbell_group *g, int64_t timeout)
{
	return try_topic(g, LOST, timeout);
}

CASE(or_it_is_reported_to_its_publisher_who_may_dispatch_it_again, POOLS | DEATHS)
{
	struct shmbell_group *a = JOIN(0, 3, LENDING), *b = JOIN(1, 3);
	pid_t pid = SPAWN(work_and_idle, 2, 3);
	shmbell_peer worker = info_of(a, 2).peer;
	struct shmbell_frame frame;
	struct background job;
	int sub;

	dispatch_range(a, VIDEO, VIDEO + 2, REPORT);
	await(1);
	sub = SERVE(b, VIDEO);
	GIVES(-EAGAIN, take_lost_job(a, 0));
	kill_rank(pid);
	JOIN(2, 3);
	GIVES(SHMBELL_READY_FRAME, shmbell_poll(a, SHMBELL_READY_FRAME, 0, PATIENCE));
	GIVES(-EAGAIN, try_topic(b, sub, 0));
	GIVES(-EAGAIN, borrow_all(a, 0));
	frame = NEXT(a, SHMBELL_ANY_SUBSCRIPTION, VIDEO + 1, SMALL, 0);
	CHECK(frame.subscription == LOST && frame.status.peer == worker && frame.status.rank == 2);
	GIVES(-EAGAIN, take_lost_job(a, 0));

	OK(shmbell_dispatch(a, VIDEO + 1, frame.data, SMALL, REPORT, 0));
	NEXT(b, sub, VIDEO + 1, SMALL, 0);
	block(&job, take_lost_job, a);
	leave(b);
	FINISHES(0, &job);
	OK(borrow_all(a, 0));
}

CASE(a_job_that_is_published_onward_is_done, POOLS)
{
	struct shmbell_group *a = JOIN(0, 3, LENDING), *b = JOIN(1, 3), *c = JOIN(2, 3);
	int first = SERVE(b, VIDEO), second = NUMBER(shmbell_serve_topic(c, 0, 0));
	struct shmbell_frame frame;

	dispatch_range(a, VIDEO, VIDEO + 1, RETRY);
	dispatch_range(a, VIDEO + 1, VIDEO + 2, REPORT);
	GIVES(1, pass_on(b, 0, NEXT(b, first, VIDEO, SMALL, 0)));
	frame = NEXT(b, first, VIDEO + 1, SMALL, 0);
	pattern_fill(frame.data, SMALL, BOXES);
	OK(shmbell_dispatch(b, BOXES, frame.data, SMALL, RETRY, 0));
	leave(b);
	until_state(a, 1, SHMBELL_PEER_LEFT);
	GIVES(-EAGAIN, take_lost_job(a, 0));
	CONSUME(a, 1, VIDEO, SMALL, 0);
	GIVES(-EAGAIN, borrow_all(a, 0));
	release(c, NEXT(c, second, BOXES, SMALL, 0));
	HEARS(c, second, -EPIPE, 1);
	GIVES(-EAGAIN, try_topic(c, second, 0));
	OK(borrow_all(a, 0));
}

static void dispatch_and_idle(struct shmbell_group *g)
{
	for (int tag = VIDEO; tag < VIDEO + 4; tag++)
		OK(dispatch_within(g, tag, MIB, (int)board->value[0], 0));
	counter_add(&board->step);
	idle(g);
}

static void outlive_the_publisher(int policy)
{
	struct shmbell_group *g = JOIN(0, 3);
	int64_t before = region_memory();
	int step = board->step, sub;
	pid_t publisher, worker;

	board->value[0] = policy;
	publisher = SPAWN(dispatch_and_idle, 1, 3);
	await(step + 1);
	stop_rank(publisher);
	worker = SPAWN(work_and_idle, 2, 3);
	await(step + 2);
	sub = SERVE(g, VIDEO);
	release(g, NEXT(g, sub, VIDEO + 2, MIB, 0));
	kill_rank(publisher);
	kill_rank(worker);
	until_state(g, 1, SHMBELL_PEER_DIED);
	until_state(g, 2, SHMBELL_PEER_DIED);
	if (policy == RETRY)
		release(g, NEXT(g, sub, VIDEO + 1, MIB, 0));
	release(g, NEXT(g, sub, VIDEO + 3, MIB, 0));
	HEARS(g, sub, -ECONNRESET, 1);
	GIVES(-EAGAIN, try_topic(g, sub, 0));
	SHRINKS_TO(g, before + SLACK);
	leave(g);
}

CASE(jobs_need_neither_a_running_nor_a_living_publisher, POOLS | DEATHS)
{
	outlive_the_publisher(RETRY);
	outlive_the_publisher(REPORT);
}

CASE(a_successors_jobs_come_after_its_predecessors, POOLS)
{
	struct shmbell_group *worker = JOIN(1, 2), *g = NULL;
	int sub = SERVE(worker, VIDEO);

	for (int life = 0; life < 3; life++) {
		if (g)
			leave(g);
		g = JOIN(0, 2, LENDING);
		dispatch_range(g, VIDEO + 2 * life, VIDEO + 2 * life + 2,
			       life % 2 ? RETRY : REPORT);
	}
	for (int i = 0; i < 6; i++) {
		GIVES(-EAGAIN, borrow_all(g, 0));
		release(worker, NEXT(worker, sub, VIDEO + i, SMALL, 0));
		if (i == 1 || i == 3)
			HEARS(worker, sub, -EPIPE, 0);
	}
	OK(borrow_all(g, 0));
}

#define WORKERS 3
#define JOBS 3000
#define BITS 32 /* of each of the board's values, from the second on */

/* Whether it was done before. */
static bool mark_done(uint64_t tag)
{
	int64_t bit = 1LL << tag % BITS;

	return atomic_fetch_or(&board->value[1 + tag / BITS], bit) & bit;
}

static bool all_done(void)
{
	int count = 0;

	for (int i = 0; i <= JOBS / BITS; i++)
		count += __builtin_popcountll(board->value[1 + i]);
	return count == JOBS;
}

static void work_for_ever(struct shmbell_group *g)
{
	int sub = NUMBER(shmbell_serve_topic(g, 0, 0));
	struct shmbell_frame frame;

	for (;;) {
		OK(shmbell_take_frame(g, sub, 0, &frame, 4 * PATIENCE));
		CHECK(pattern_holds(frame.data, 5000, frame.status.tag));
		CHECK(!mark_done(frame.status.tag) || (frame.flags & SHMBELL_FRAME_RETRIED));
		release(g, frame);
	}
}

CASE(each_job_is_done_once_while_workers_are_killed_and_replaced, POOLS | DEATHS)
{
	struct shmbell_group *g = JOIN(0, WORKERS + 1, LENDING);
	uint64_t seed = test_seed();
	pid_t pids[WORKERS];

	for (int i = 0; i < WORKERS; i++)
		pids[i] = SPAWN(work_for_ever, 1 + i, WORKERS + 1);
	for (int tag = 0; tag < JOBS; tag++) {
		int victim = (int)random_below(&seed, WORKERS);

		OK(dispatch_within(g, tag, 5000, RETRY, PATIENCE));
		if (tag % 150)
			continue;
		kill_rank(pids[victim]);
		pids[victim] = SPAWN(work_for_ever, 1 + victim, WORKERS + 1);
	}
	OK(borrow_all(g, PATIENCE));
	CHECK(all_done());
}
