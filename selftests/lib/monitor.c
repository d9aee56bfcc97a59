// SPDX-License-Identifier: MIT
/* The stream of joins, leaves and deaths. */
#include "observing.h"

#define JOINED SHMBELL_PEER_HELD
#define LEFT SHMBELL_PEER_LEFT
#define DIED SHMBELL_PEER_DIED

static struct shmbell_monitor *open_monitor(void)
{
	struct shmbell_monitor *monitor;

	OK(shmbell_monitor_open(&monitor));
	return monitor;
}

/* Passes over the regions of other programs. */
static int next(struct shmbell_monitor *monitor, struct shmbell_event *event)
{
	int result;

	while (!(result = shmbell_monitor_read(monitor, event)) &&
	       !strstr(event->address, region_name))
		;
	return result;
}

static struct shmbell_event await_event(struct shmbell_monitor *monitor)
{
	struct shmbell_event event;
	int result;

	while ((result = next(monitor, &event)) == -EAGAIN)
		CHECK(readable(shmbell_monitor_fd(monitor), PATIENCE));
	OK(result);
	return event;
}

#define REPORTS(monitor, rank_, state_, generation_, pid_)          \
	({                                                          \
		struct shmbell_event event_ = await_event(monitor); \
		CHECK(!strcmp(event_.address, address));            \
		CHECK_EQ(event_.state, state_);                     \
		CHECK_EQ(event_.rank, rank_);                       \
		CHECK_EQ(event_.generation, generation_);           \
		CHECK_EQ(event_.pid, pid_);                         \
	})

static void close_when_quiet(struct shmbell_monitor *monitor)
{
	struct shmbell_event event;

	GIVES(-EAGAIN, next(monitor, &event));
	shmbell_monitor_close(monitor);
}

CASE(a_region_that_came_and_went_unread_is_reported_in_order, DEATHS | NAMES)
{
	struct shmbell_monitor *monitor;
	struct shmbell_group *g;
	pid_t pids[4];

	NEEDS_MONITOR();
	NEEDS_OWN_NETWORK();
	monitor = open_monitor();
	g = JOIN(0, 2);
	for (int i = 0; i < 4; i++)
		pids[i] = visit(1, 2, 0, i % 2 ? LEAVES : DIES);
	leave(g);
	REPORTS(monitor, 0, JOINED, 1, getpid());
	for (int i = 0; i < 4; i++) {
		REPORTS(monitor, 1, JOINED, i + 1, pids[i]);
		REPORTS(monitor, 1, i % 2 ? LEFT : DIED, i + 1, pids[i]);
	}
	REPORTS(monitor, 0, LEFT, 1, getpid());
	close_when_quiet(monitor);
}

CASE(members_from_before_are_reported_when_they_end_and_so_is_the_last, DEATHS | NAMES)
{
	struct shmbell_monitor *monitor;
	struct shmbell_group *g;
	pid_t pid;

	NEEDS_MONITOR();
	NEEDS_OWN_NETWORK();
	g = JOIN(0, 2);
	pid = SPAWN(idle, 1, 2);
	stop_rank(pid);
	monitor = open_monitor();
	leave(g);
	REPORTS(monitor, 0, LEFT, 1, getpid());
	kill_rank(pid);
	REPORTS(monitor, 1, DIED, 1, pid);
	close_when_quiet(monitor);
}

CASE(it_holds_no_region_and_rests_while_nothing_happens, NAMES)
{
	struct shmbell_monitor *monitor;
	struct shmbell_event event;
	int before = holdings();
	pid_t pid;

	NEEDS_MONITOR();
	NEEDS_OWN_NETWORK();
	pid = SPAWN(idle, 0, 2);
	monitor = open_monitor();
	GIVES(-EAGAIN, next(monitor, &event));
	CHECK(!readable(shmbell_monitor_fd(monitor), BRIEF));
	CHECK_LE(holdings(), before + 8);
	kill_rank(pid);
	OK(TRY_JOIN(0, 3, .flags = SHMBELL_EXCLUSIVE));
	shmbell_monitor_close(monitor);
	CHECK_EQ(holdings(), before);
}

CASE(a_member_keeps_nothing_of_a_monitor_that_has_gone, NAMES)
{
	int before;

	NEEDS_MONITOR();
	NEEDS_OWN_NETWORK();
	JOIN(0, 2);
	before = holdings();
	for (int i = 0; i < 20; i++)
		shmbell_monitor_close(open_monitor());
	EVENTUALLY(holdings() == before);
}

CASE(every_monitor_gets_every_event, NAMES)
{
	struct shmbell_monitor *monitors[16], *extra;

	NEEDS_MONITOR();
	NEEDS_OWN_NETWORK();
	for (int i = 0; i < 16; i++)
		monitors[i] = open_monitor();
	GIVES(-EBUSY, shmbell_monitor_open(&extra));
	SAYS("16 monitors");
	OK(TRY_JOIN(0, 1));
	for (int i = 0; i < 16; i++) {
		REPORTS(monitors[i], 0, JOINED, 1, getpid());
		REPORTS(monitors[i], 0, LEFT, 1, getpid());
		close_when_quiet(monitors[i]);
	}
}

static void come_and_go(int unused)
{
	while (!board->value[0]) {
		OK(TRY_JOIN(1, 2));
		counter_add(&board->step);
		nap(50 * US);
	}
}

CASE(opening_beside_joins_and_leaves_invents_and_loses_nothing, NAMES)
{
	pid_t pid;

	NEEDS_MONITOR();
	NEEDS_OWN_NETWORK();
	JOIN(0, 2);
	pid = start(come_and_go, 0);
	for (int round = 0; round < (scheme_is("memfd:") ? 100 : 10); round++) {
		struct shmbell_monitor *monitor = open_monitor();
		struct shmbell_event first = await_event(monitor);

		CHECK_NE(first.state, DIED);
		if (first.state == JOINED)
			REPORTS(monitor, 1, LEFT, first.generation, pid);
		REPORTS(monitor, 1, JOINED, first.generation + 1, pid);
		REPORTS(monitor, 1, LEFT, first.generation + 1, pid);
		shmbell_monitor_close(monitor);
	}
	board->value[0] = 1;
	reap(pid);
}

CASE(a_monitor_that_falls_behind_holds_nobody_up_says_so_and_goes_on, DEATHS | NAMES)
{
	struct shmbell_monitor *monitor;
	struct shmbell_event event;
	int result, overflows = 0, events = 0;
	pid_t pid;

	NEEDS_MONITOR();
	NEEDS_OWN_NETWORK();
	REQUIRE(scheme_is("memfd:"), "the module's own tests overflow its socket");
	JOIN(0, 3);
	monitor = open_monitor();
	for (int i = 0; i < 600; i++)
		OK(TRY_JOIN(1, 3));
	pid = SPAWN(idle, 2, 3);
	while ((result = next(monitor, &event)) != -EAGAIN) {
		CHECK(!result || result == -ENOBUFS);
		overflows += !!result;
		events += !result;
	}
	CHECK_EQ(overflows, 1);
	CHECK_GE(events, 2 * 512);
	kill_rank(pid);
	REPORTS(monitor, 2, DIED, 1, pid);
	close_when_quiet(monitor);
}

static void watch_as_a_guest(int unused)
{
	struct shmbell_monitor *monitor;
	struct shmbell_event event;

	become(GUEST, OTHER_GROUP, OTHER_GROUP);
	monitor = open_monitor();
	counter_add(&board->step);
	await(4);
	event = await_event(monitor);
	CHECK(!strcmp(event.address, text("%s@%d", address, OWNER)));
	CHECK_EQ(event.pid, board->value[0]);
	CHECK_EQ(event.state, JOINED);
	close_when_quiet(monitor);
}

CASE(a_user_hears_only_of_the_regions_that_admit_it, DEATHS | NAMES)
{
	pid_t pid, guest;

	NEEDS_MONITOR();
	NEEDS_ROOT();
	pid = start(own_a_region, 0660);
	await(1);
	guest = start(watch_as_a_guest, 0);
	await(2);
	kill_rank(pid);
	OK(TRY_JOIN(0, 1));
	board->value[0] = start(own_a_region, 0666);
	await(3);
	reach(4);
	reap(guest);
}

CASE(misuse_is_refused, NAMES)
{
	struct shmbell_monitor *monitor;
	struct shmbell_event event;
	pid_t child;
	int status;

	NEEDS_MONITOR();
	NEEDS_OWN_NETWORK();
	monitor = open_monitor();
	GIVES(-EINVAL, shmbell_monitor_open(NULL));
	GIVES(-EINVAL, shmbell_monitor_fd(NULL));
	GIVES(-EINVAL, shmbell_monitor_read(NULL, &event));
	GIVES(-EINVAL, shmbell_monitor_read(monitor, NULL));
	shmbell_monitor_close(NULL);
	child = SYS(fork());
	if (!child) {
		GIVES(-ECHILD, shmbell_monitor_read(monitor, &event));
		shmbell_monitor_close(monitor);
		_exit(0);
	}
	SYS(waitpid(child, &status, 0));
	CHECK_EQ(status, 0);
	OK(TRY_JOIN(0, 1));
	REPORTS(monitor, 0, JOINED, 1, getpid());
	shmbell_monitor_close(monitor);
}
