// SPDX-License-Identifier: MIT
/* The process around a rank: its descriptors, their limit, and its timers. */
#include <sys/resource.h>
#include <sys/time.h>

#include <shmbell/log.h>

#include "support/frame.h"

static void set_limit(rlim_t descriptors)
{
	struct rlimit limit;

	SYS(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = descriptors;
	SYS(setrlimit(RLIMIT_NOFILE, &limit));
}

/* Lower the limit until only @count are free. */
static void leave_free(int count)
{
	int fd = 0;

	for (; count || fcntl(fd, F_GETFD) >= 0; fd++)
		count -= fcntl(fd, F_GETFD) < 0;
	set_limit(fd);
}

static void join_with_few(int count)
{
	int limit = getdtablesize(), result;
	struct shmbell_group *g;

	leave_free(count);
	result = shmbell_join(address, CONFIG(1, 2), &g);
	if (result) {
		GIVES(-EMFILE, result);
		SAYS("limit of %d open files (RLIMIT_NOFILE", getdtablesize());
	} else {
		OK(put(g, 0, 1, 100 * KIB));
		shmbell_leave(g);
		reach(1);
	}
	set_limit(limit);
}

CASE(a_join_near_the_limit_on_descriptors_works_or_names_it, 0)
{
	struct shmbell_group *g = JOIN(0, 2);

	for (int count = 0; !board->step; count++)
		reap(start(join_with_few, count));
	OK(take(g, 1, 1, 100 * KIB));
}

static void lead_a_large_group(int unused)
{
	leave_free(300);
	GIVES(-EMFILE, TRY_JOIN(0, 300));
	SAYS("RLIMIT_NOFILE");
	SAYS("each rank");
	OK(TRY_JOIN(0, 200));
}

CASE(the_connections_to_all_ranks_must_fit_the_limit, 0)
{
	REQUIRE(getdtablesize() >= 1024, "the limit on descriptors is low already");
	reap(start(lead_a_large_group, 0));
}

static void note_complaint(void *context, int level, const char *line)
{
	if (strstr(line, "RLIMIT_NOFILE") && strstr(line, "rank 2"))
		board->value[0] = 1;
}

static void run_out_for_a_while(struct shmbell_group *g)
{
	int limit = getdtablesize();

	shmbell_set_log(note_complaint, NULL, SHMBELL_LOG_ERROR);
	until_state(g, 2, SHMBELL_PEER_HELD);
	leave_free(0);
	if (board->value[1])
		OK(put(g, 2, 2, 8));
	reach(1);
	await(2);
	set_limit(limit);
	OK(take(g, 2, 1, 100 * KIB));
}

static void connect_without_descriptors(bool member_first)
{
	struct shmbell_group *late;
	pid_t member;

	board->value[1] = member_first;
	JOIN(0, 3);
	member = SPAWN(run_out_for_a_while, 1, 3);
	late = JOIN(2, 3);
	await(1);
	if (!member_first)
		OK(put(late, 1, 1, 100 * KIB));
	EVENTUALLY(board->value[0]);
	reach(2);
	if (member_first) {
		OK(take(late, 1, 2, 8));
		OK(put(late, 1, 1, 100 * KIB));
	}
	reap(member);
}

CASE(a_member_without_descriptors_says_so_and_connects_when_it_has_some, 0)
{
	connect_without_descriptors(true);
}

CASE(also_if_the_other_rank_is_the_first_to_connect, 0)
{
	connect_without_descriptors(false);
}

static void work_without_standard(int rank)
{
	int output = SYS(dup(STDOUT_FILENO)), taken = 0;
	struct shmbell_group *g;

	if (rank)
		SYS(close_range(0, STDERR_FILENO, 0));
	g = JOIN(rank, 3);
	/* Rank 0 closes them when it has joined, and before the others connect. */
	if (!rank)
		SYS(close_range(0, STDERR_FILENO, 0));
	counter_add(&board->step);
	workout(g);
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		taken += !(fcntl(fd, F_GETFL) & O_PATH);
	OK(shmbell_barrier(g, PATIENCE));
	leave(g);
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		taken += fcntl(fd, F_GETFD) >= 0;
	SYS(dup2(output, STDOUT_FILENO));
	CHECK_EQ(taken, 0);
}

CASE(no_connection_takes_a_standard_descriptor, 0)
{
	pid_t pids[3];

	for (int rank = 0; rank < 3; rank++) {
		pids[rank] = start(work_without_standard, rank);
		await(rank + 1);
	}
	for (int rank = 0; rank < 3; rank++)
		reap(pids[rank]);
}

/* UCX's own thread aborts if it finds its descriptors closed, so none may have work for it. */
static void close_all_and_go_on(int reuse)
{
	int spare = SYS(open("/dev/null", O_RDONLY | O_CLOEXEC));
	struct numbers before, all, threads;
	struct shmbell_group *g;

	list_descriptors(&before);
	g = JOIN(1, 2);
	list_threads(getpid(), &threads);
	for (int i = 0; i < threads.count; i++)
		if (threads.at[i] != gettid())
			until_asleep(threads.at[i]);
	list_descriptors(&all);
	for (int i = 0; i < all.count; i++)
		if (!listed(&before, all.at[i]))
			SYS(reuse ? dup2(spare, all.at[i]) : close(all.at[i]));
	GIVES(-EBADF, recv_nothing(g, 0, PATIENCE));
	SAYS("closed the rank's descriptors");
	GIVES(-EBADF, put(g, 0, 1, 8));
	leave(g);
	for (int i = 0; reuse && i < all.count; i++)
		SYS(fcntl(all.at[i], F_GETFD));
	/* UCX's worker cannot be freed any more, which a leak check would report. */
	_exit(0);
}

CASE(a_rank_whose_descriptors_were_closed_fails_and_can_leave, 0)
{
	struct shmbell_group *g = JOIN(0, 2);

	for (int reuse = 0; reuse < 2; reuse++) {
		reap(start(close_all_and_go_on, reuse));
		until_state(g, 1, SHMBELL_PEER_DIED);
	}
}

static void on_tick(int number)
{
}

static void join_under_a_timer(int unused)
{
	const struct itimerval often = { { 0, 200 }, { 0, 200 } };
	struct shmbell_group *leader, *member;

	SYS(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_tick }, NULL));
	SYS(setitimer(ITIMER_REAL, &often, NULL));
	GIVES(-ETIMEDOUT, TRY_JOIN(1, 2, .memory_bytes = LARGE, .timeout_ns = BRIEF));
	leader = JOIN(0, 2, .memory_bytes = LARGE);
	member = JOIN(1, 2, .memory_bytes = LARGE);
	OK(put(member, 0, 1, 100 * KIB));
	OK(take(leader, 1, 1, 100 * KIB));
	leave(member);
	leave(leader);
}

CASE(a_join_finishes_or_times_out_under_a_fast_timer, 0)
{
	reap(start(join_under_a_timer, 0));
}
