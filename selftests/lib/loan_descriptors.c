// SPDX-License-Identifier: MIT
/* Descriptors that travel with frames. Each is a pipe's only writing end, so EOF shows that no copy is left. */
#include <poll.h>
#include <sys/resource.h>

#include <shmbell/descriptor.h>

#include "pools.h"

#define BOTH (POOLS | DESCRIPTORS)
#define VIEWER_MOST 4

static bool closed(int reading_end)
{
	struct pollfd end = { .fd = reading_end };

	return SYS(poll(&end, 1, 0)) && (end.revents & POLLHUP);
}

/* Gives the reading end. */
static int attach_pipe(struct shmbell_group *g, const void *data)
{
	int ends[2];

	SYS(pipe2(ends, O_CLOEXEC));
	OK(shmbell_attach_fds(g, data, &ends[1], 1));
	close(ends[1]);
	return ends[0];
}

static int publish_pipe(struct shmbell_group *g, shmbell_peer to, uint64_t tag)
{
	void *buffer = BORROW(g, SMALL, tag);
	int end = attach_pipe(g, buffer);

	CHECK_GE(shmbell_publish(g, to, tag, buffer, SMALL, PATIENCE), 0);
	return end;
}

static int dispatch_pipe(struct shmbell_group *g, uint64_t tag, int policy)
{
	void *buffer = BORROW(g, SMALL, tag);
	int end = attach_pipe(g, buffer);

	OK(shmbell_dispatch(g, tag, buffer, SMALL, policy, 0));
	return end;
}

/* Take a frame that has the pipe of @reading_end, or with -1 any pipe. */
static struct shmbell_frame take_pipe(struct shmbell_group *g, int sub, uint64_t tag,
				      uint64_t missed, int reading_end)
{
	struct shmbell_frame frame = NEXT_WITHIN(g, sub, tag, SMALL, missed, PATIENCE);
	struct stat ours, theirs;
	int fd;

	CHECK(frame.flags & SHMBELL_FRAME_DESCRIPTORS);
	GIVES(1, shmbell_frame_fds(g, frame.data, &fd, 1));
	CHECK_EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
	SYS(fstat(fd, &ours));
	CHECK(S_ISFIFO(ours.st_mode));
	CHECK(reading_end < 0 || (!fstat(reading_end, &theirs) && ours.st_ino == theirs.st_ino));
	close(fd);
	return frame;
}

CASE(attaching_replaces_and_a_failure_changes_nothing, BOTH)
{
	struct shmbell_group *g = JOIN(0, 1);
	char *buffer = BORROW(g, SMALL, 1);
	int first = attach_pipe(g, buffer), second, fds[SHMBELL_MAX_FDS + 1] = { -1 };

	GIVES(-EBADF, shmbell_attach_fds(g, buffer, fds, 1));
	GIVES(-EINVAL, shmbell_attach_fds(g, buffer, fds, SHMBELL_MAX_FDS + 1));
	GIVES(-EINVAL, shmbell_attach_fds(g, buffer + 1, &first, 1));
	SAYS("neither taken nor borrowed");
	GIVES(-EINVAL, shmbell_frame_fds(g, buffer + 1, fds, 1));
	GIVES(-EINVAL, shmbell_frame_fds(g, buffer, NULL, 1));
	GIVES(-EMSGSIZE, shmbell_frame_fds(g, buffer, NULL, 0));
	CHECK(!closed(first));
	second = attach_pipe(g, buffer);
	CHECK(closed(first) && !closed(second));
	OK(shmbell_attach_fds(g, buffer, NULL, 0));
	CHECK(closed(second));
	GIVES(0, shmbell_frame_fds(g, buffer, NULL, 0));
	GIVES(1, shmbell_publish(g, 0, 1, buffer, SMALL, 0));
	CHECK_EQ(NEXT(g, 0, 1, SMALL, 0).flags, SHMBELL_FRAME_WRITABLE);

	for (int i = 0; i < SHMBELL_MAX_FDS; i++)
		fds[i] = first;
	buffer = BORROW(g, SMALL, 2);
	OK(shmbell_attach_fds(g, buffer, fds, SHMBELL_MAX_FDS));
	GIVES(1, shmbell_publish(g, 0, 2, buffer, SMALL, 0));
	GIVES(SHMBELL_MAX_FDS,
	      shmbell_frame_fds(g, NEXT(g, 0, 2, SMALL, 0).data, fds, SHMBELL_MAX_FDS));
	first = attach_pipe(g, BORROW(g, SMALL, 3));
	leave(g);
	CHECK(closed(first));
}

CASE(they_go_to_all_and_onward_and_close_at_the_last_release, BOTH)
{
	struct shmbell_group *a = JOIN(0, 3), *b = JOIN(1, 3), *c = JOIN(2, 3);
	int one = TOPIC(b, VIDEO, 0, 0), two = TOPIC(b, VIDEO, 0, DROP);
	int end = publish_pipe(a, ALL, VIDEO);
	struct shmbell_frame frame;

	release(b, take_pipe(b, two, VIDEO, 0, end));
	GIVES(1, pass_on(b, 2, take_pipe(b, one, VIDEO, 0, end)));
	frame = take_pipe(c, 0, VIDEO, 0, end);
	CHECK(!closed(end));
	release(c, frame);
	CHECK(closed(end));
}

CASE(late_joiners_get_those_of_retained_frames, BOTH)
{
	struct shmbell_group *a = JOIN(0, 2), *b;
	int old, end;

	OK(shmbell_retain(a, VIDEO, KIND, 1));
	old = publish_pipe(a, ALL, VIDEO);
	end = publish_pipe(a, ALL, VIDEO + 1);
	CHECK(closed(old));
	b = JOIN(1, 2);
	release(b, take_pipe(b, TOPIC(b, VIDEO, 0, 0), VIDEO + 1, 0, end));
	CHECK(!closed(end));
	OK(shmbell_retain(a, VIDEO, KIND, 0));
	CHECK(closed(end));
}

CASE(a_forked_child_has_none, BOTH | FORK)
{
	struct shmbell_group *g = JOIN(0, 1, STEPWISE);
	int taken = publish_pipe(g, 0, 1), gate[2];
	struct shmbell_frame frame = take_pipe(g, 0, 1, 0, taken);
	void *buffer = BORROW(g, SMALL, 2);
	int borrowed = attach_pipe(g, buffer);
	pid_t child;
	char byte;

	SYS(pipe(gate));
	child = SYS(fork());
	if (!child) {
		close(gate[1]);
		_exit((int)read(gate[0], &byte, 1));
	}
	release(g, frame);
	OK(shmbell_release(g, buffer));
	EVENTUALLY(closed(taken) && closed(borrowed));
	close(gate[1]);
	succeeds(child);
}

CASE(a_take_without_room_for_them_consumes_nothing, BOTH)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	int sub = SERVE(b, VIDEO), end = publish_pipe(a, 1, 1), results[2];
	int job = dispatch_pipe(a, VIDEO, SHMBELL_RETRY);
	struct rlimit usual, none;

	/* So that only the descriptors are lacking. */
	EVENTUALLY(shmbell_progress(b) <= 0);
	SYS(getrlimit(RLIMIT_NOFILE, &usual));
	none = (struct rlimit){ 3, usual.rlim_max };
	SYS(setrlimit(RLIMIT_NOFILE, &none));
	results[0] = try_topic(b, 0, 0);
	results[1] = try_topic(b, sub, 0);
	SYS(setrlimit(RLIMIT_NOFILE, &usual));
	CHECK_EQ(results[0], -EMFILE);
	CHECK_EQ(results[1], -EMFILE);
	SAYS("descriptors");
	release(b, take_pipe(b, 0, 1, 0, end));
	release(b, take_pipe(b, sub, VIDEO, 0, job));
	EVENTUALLY(closed(end) && closed(job));
}

static void publish_and_die(struct shmbell_group *g)
{
	publish_pipe(g, ALL, BOXES);
	dispatch_pipe(g, VIDEO, SHMBELL_RETRY);
	dispatch_pipe(g, VIDEO + 1, SHMBELL_RETRY);
	die(g);
}

CASE(they_survive_the_publishers_kill_with_the_worker_that_has_them, BOTH | DEATHS)
{
	struct shmbell_group *a = JOIN(0, 3), *b = JOIN(1, 3);
	int sub = TOPIC(a, BOXES, 0, 0), early = SERVE(a, VIDEO), late;
	struct shmbell_frame frame;

	reap_killed(SPAWN(publish_and_die, 2, 3));
	until_state(b, 2, SHMBELL_PEER_DIED);
	late = SERVE(b, VIDEO);
	GIVES(-EAGAIN, try_topic(b, late, 0));
	release(a, take_pipe(a, sub, BOXES, 0, -1));
	release(a, take_pipe(a, early, VIDEO, 0, -1));
	GIVES(-EAGAIN, try_topic(b, late, 0));

	/* Now nobody has them. */
	OK(shmbell_leave_topic(a, early));
	frame = NEXT_WITHIN(b, late, VIDEO + 1, SMALL, 0, PATIENCE);
	CHECK_EQ(frame.flags, SHMBELL_FRAME_DESCRIPTORS_LOST);
	GIVES(0, shmbell_frame_fds(b, frame.data, NULL, 0));
}

CASE(those_of_dropped_and_unsubscribed_frames_close, BOTH)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	int sub = TOPIC(b, VIDEO, 1, DROP), end = publish_pipe(a, ALL, VIDEO), direct;

	GIVES(1, emit(a, ALL, VIDEO + 1, SMALL));
	TOPIC_HAS(b, sub, VIDEO + 1, VIDEO + 2, 1);
	CHECK(closed(end));
	end = publish_pipe(a, ALL, VIDEO);
	OK(shmbell_leave_topic(b, sub));
	CHECK(closed(end));

	/* Also behind a frame that stays. */
	OK(shmbell_subscribe(b, 0, 0));
	direct = publish_pipe(a, 1, 1);
	end = publish_pipe(a, ALL, 2);
	OK(shmbell_unsubscribe(b));
	CHECK(closed(end));
	release(b, take_pipe(b, 0, 1, 0, direct));
}

static int publish_one_more(struct shmbell_group *g, int64_t timeout)
{
	void *buffer = BORROW(g, SMALL, VIDEO);

	close(attach_pipe(g, buffer));
	return shmbell_publish(g, ALL, VIDEO, buffer, SMALL, timeout);
}

CASE(the_bound_holds_a_publisher_up_and_a_failure_leaves_nothing, BOTH)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	int one = TOPIC(b, VIDEO, 0, 0), two = TOPIC(b, VIDEO, 0, 0), end;
	int filler = TOPIC(b, BOXES, SHMBELL_MAX_FD_MESSAGES, 0);
	void *buffer = BORROW(a, SMALL, VIDEO);
	struct background job;

	/* That leaves room for one of the two parcels. */
	for (int i = 1; i < SHMBELL_MAX_FD_MESSAGES; i++)
		close(publish_pipe(a, ALL, BOXES));
	end = attach_pipe(a, buffer);
	GIVES(-ETIMEDOUT, shmbell_publish(a, ALL, VIDEO, buffer, SMALL, BRIEF));
	OK(shmbell_release(a, buffer));
	GIVES(-EAGAIN, try_topic(b, one, 0));
	GIVES(-EAGAIN, try_topic(b, two, 0));
	CHECK(closed(end));

	block(&job, publish_one_more, a);
	GIVES(-EAGAIN, try_topic(b, one, 0));
	release(b, take_pipe(b, filler, BOXES, 0, -1));
	FINISHES(2, &job);
	release(b, take_pipe(b, one, VIDEO, 0, -1));
	release(b, take_pipe(b, two, VIDEO, 0, -1));
}

#define MANY 200

static void view(struct shmbell_group *g)
{
	int sub = TOPIC(g, VIDEO, 1, DROP);

	reach(1);
	await(2);
	release(g, take_pipe(g, sub, VIDEO + VIEWER_MOST - 1, VIEWER_MOST - 1, -1));
	reach(3);
	release(g, take_pipe(g, sub, VIDEO + MANY, MANY - VIEWER_MOST, -1));
}

CASE(a_stopped_viewer_has_few_and_misses_the_rest, BOTH)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t viewer = SPAWN(view, 1, 2);
	int ends[MANY];

	await(1);
	stop_rank(viewer);
	for (int i = 0; i < MANY; i++) {
		ends[i] = publish_pipe(g, ALL, VIDEO + i);
		CHECK_EQ(closed(ends[i]), i >= VIEWER_MOST);
	}
	continue_rank(viewer);
	reach(2);
	await(3);
	for (int i = 0; i < MANY; i++)
		CHECK(closed(ends[i]));
	publish_pipe(g, ALL, VIDEO + MANY);
	reap(viewer);
}

CASE(jobs_bring_them_to_late_workers_beyond_the_bound_and_losers_close_theirs, BOTH)
{
	struct shmbell_group *a = JOIN(0, 3), *b = JOIN(1, 3), *c = JOIN(2, 3);
	int loser = SERVE(c, VIDEO), ends[MANY], sub;

	for (int i = 0; i < MANY; i++)
		ends[i] = dispatch_pipe(a, VIDEO + i, SHMBELL_RETRY);
	sub = SERVE(b, VIDEO);
	for (int i = 0; i < MANY; i++)
		release(b, take_pipe(b, sub, VIDEO + i, 0, ends[i]));
	GIVES(-EAGAIN, try_topic(c, loser, 0));
	for (int i = 0; i < MANY; i++)
		EVENTUALLY(closed(ends[i]));
}

CASE(a_worker_passes_over_a_job_until_it_is_offered_them, BOTH)
{
	struct shmbell_group *a = JOIN(0, 2, STEPWISE), *b = JOIN(1, 2);
	int end = dispatch_pipe(a, VIDEO, SHMBELL_RETRY), sub;

	OK(shmbell_dispatch(a, VIDEO + 1, BORROW(a, SMALL, VIDEO + 1), SMALL, SHMBELL_RETRY, 0));
	sub = SERVE(b, VIDEO);
	TOPIC_HAS(b, sub, VIDEO + 1, VIDEO + 2, 0);
	shmbell_progress(a);
	release(b, take_pipe(b, sub, VIDEO, 0, end));
	shmbell_progress(a);
	CHECK(closed(end));
}

static void take_two_and_idle(struct shmbell_group *g)
{
	int sub = SERVE(g, VIDEO);

	take_pipe(g, sub, VIDEO, 0, -1);
	take_pipe(g, sub, VIDEO + 1, 0, -1);
	reach(1);
	idle(g);
}

CASE(a_killed_workers_jobs_are_retried_and_reported_with_them, BOTH | DEATHS)
{
	struct shmbell_group *a = JOIN(0, 3), *b = JOIN(1, 3);
	int sub = SERVE(b, VIDEO), retried = dispatch_pipe(a, VIDEO, SHMBELL_RETRY);
	int lost = dispatch_pipe(a, VIDEO + 1, SHMBELL_REPORT);
	pid_t worker = SPAWN(take_two_and_idle, 2, 3);

	await(1);
	GIVES(-EAGAIN, try_topic(b, sub, 0));
	kill_rank(worker);
	release(b, take_pipe(b, sub, VIDEO, 0, retried));
	release(a, take_pipe(a, SHMBELL_LOST_JOBS, VIDEO + 1, 0, lost));
	EVENTUALLY(closed(retried) && closed(lost));
}
