// SPDX-License-Identifier: MIT
/* Event loops: the descriptor and arming it. */
#include <sys/epoll.h>

#include "suite.h"

#define EVERYTHING (POLL | MESSAGES | COLLECTIVES)

enum event {
	MESSAGE,
	RING,
	JOINING,
	LEAVING,
	DEATH,
	COLLECTIVE,
	INTERRUPT,
	ROOM,
	EVENTS
};

struct scene {
	struct shmbell_group *me, *other;
	pid_t victim;
	int queued;
};

static bool can_happen(enum event event)
{
	return event == RING ? has(BELLS) : event != DEATH || has(DEATHS);
}

static void set_up(struct scene *scene, enum event event)
{
	scene->me = JOIN(0, 2);
	scene->other = event == JOINING || event == DEATH ? NULL : JOIN(1, 2);
	if (event == DEATH)
		scene->victim = SPAWN(idle, 1, 2);
	if (event == COLLECTIVE)
		GIVES(-EAGAIN, shmbell_barrier(scene->me, 0));
	if (event == ROOM)
		scene->queued = fill_queue(scene->me, 1, KIB);
	settle(scene->me);
	if (readable(shmbell_fd(scene->me), 0))
		FAIL("readable before event %d", event);
}

static void cause(struct scene *scene, enum event event)
{
	switch (event) {
	case MESSAGE:
		OK(put(scene->other, 0, 1, 0));
		break;
	case RING:
		OK(shmbell_ring(scene->other, 0, 1));
		break;
	case JOINING:
		scene->other = JOIN(1, 2);
		break;
	case LEAVING:
		leave(scene->other);
		scene->other = NULL;
		break;
	case DEATH:
		kill_rank(scene->victim);
		break;
	case COLLECTIVE:
		OK(shmbell_barrier(scene->other, PATIENCE));
		break;
	case INTERRUPT:
		shmbell_interrupt(scene->me);
		break;
	default:
		for (int tag = 0; tag < scene->queued; tag++)
			OK(take_next(scene->other, 0, tag, KIB));
	}
}

static void tear_down(struct scene *scene)
{
	leave(scene->me);
	if (scene->other)
		leave(scene->other);
}

CASE(each_event_makes_an_armed_descriptor_readable_once, EVERYTHING)
{
	for (enum event event = 0; event < EVENTS; event++) {
		struct scene scene;

		if (!can_happen(event))
			continue;
		set_up(&scene, event);
		cause(&scene, event);
		if (!readable(shmbell_fd(scene.me), PATIENCE))
			FAIL("not readable after event %d", event);
		if (shmbell_arm(scene.me) != -EBUSY)
			FAIL("arm is not busy after event %d", event);
		recv_nothing(scene.me, SHMBELL_ANY_RANK, 0);
		wait_nothing(scene.me, 0);
		settle(scene.me);
		if (readable(shmbell_fd(scene.me), BRIEF))
			FAIL("still readable after event %d", event);
		tear_down(&scene);
	}
}

CASE(another_call_does_not_hide_an_event_from_arm, EVERYTHING)
{
	for (enum event event = 0; event < EVENTS; event++) {
		struct scene scene;

		if (!can_happen(event))
			continue;
		set_up(&scene, event);
		cause(&scene, event);
		if (event == DEATH)
			until_state(scene.me, 1, SHMBELL_PEER_DIED);
		CHECK_GE(shmbell_progress(scene.me), 0);
		shmbell_recv(scene.me, 0, 99, NULL, 0, NULL, MS);
		if (!readable(shmbell_fd(scene.me), PATIENCE))
			FAIL("a call in between hid event %d from poll", event);
		if (shmbell_arm(scene.me) != -EBUSY)
			FAIL("a call in between hid event %d from arm", event);
		tear_down(&scene);
	}
}

CASE(the_first_arm_reports_what_came_before, POLL | MESSAGES | BELLS)
{
	struct shmbell_group *a = JOIN(0, 3), *b = JOIN(1, 3), *c;

	OK(shmbell_ring(a, 2, 1));
	c = JOIN(2, 3);
	let_news_arrive();
	GIVES(-EBUSY, shmbell_arm(c));
	OK(put(a, 1, 1, 8));
	let_news_arrive();
	GIVES(-EBUSY, shmbell_arm(b));
}

CASE(what_comes_between_draining_and_arming_is_not_missed, POLL | MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);

	settle(a);
	for (int round = 0; round < 6; round++) {
		bool rings = round % 2 && has(BELLS);

		OK(rings ? shmbell_ring(b, 0, 1) : put(b, 0, 1, 0));
		let_news_arrive();
		GIVES(-EBUSY, shmbell_arm(a));
		OK(rings ? wait_nothing(a, 0) : recv_nothing(a, 1, 0));
	}
}

CASE(what_the_caller_leaves_alone_does_not_keep_it_busy, POLL | MESSAGES | BELLS)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);

	OK(put(b, 0, 1, 8));
	OK(shmbell_ring(b, 0, 1));
	GIVES(-EAGAIN, shmbell_recv(a, 1, 2, NULL, 0, NULL, 0));
	GIVES(-EAGAIN, shmbell_wait(a, 2, NULL, 0));
	settle(a);
	CHECK(!readable(shmbell_fd(a), BRIEF));
	OK(shmbell_ring(b, 0, 2));
	CHECK(readable(shmbell_fd(a), PATIENCE));
}

CASE(other_ranks_traffic_and_unwanted_room_are_quiet, POLL | MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 3), *b = JOIN(1, 3), *c = JOIN(2, 3);

	OK(put(a, 1, 1, 8));
	settle(a);
	OK(take(b, 0, 1, 8));
	OK(put(b, 2, 1, 8));
	OK(take(c, 1, 1, 8));
	if (has(BELLS))
		OK(shmbell_ring(c, 1, 1));
	CHECK(!readable(shmbell_fd(a), BRIEF));
	OK(shmbell_arm(a));
}

CASE(a_send_or_ring_to_oneself_is_an_event, POLL | MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 1);

	settle(g);
	OK(put(g, 0, 1, 8));
	CHECK(readable(shmbell_fd(g), PATIENCE));
	if (!has(BELLS))
		return;
	settle(g);
	OK(shmbell_ring(g, 0, 1));
	CHECK(readable(shmbell_fd(g), PATIENCE));
}

static int take_first(struct shmbell_group *g, int64_t timeout)
{
	return take(g, 1, 1, 8);
}

CASE(a_sleeping_thread_and_the_descriptor_both_wake, POLL | MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct background job;

	block(&job, take_first, a);
	settle(a);
	OK(put(b, 0, 2, 8));
	CHECK(readable(shmbell_fd(a), PATIENCE));
	settle(a);
	OK(put(b, 0, 1, 8));
	FINISHES(0, &job);
}

static void send_numbered(struct shmbell_group *g)
{
	for (int tag = 0; tag < 200; tag++)
		OK(put(g, 0, tag, tag % 50 ? 100 : 3 * MIB));
	if (!has(DURABLE))
		EVENTUALLY(board->value[shmbell_rank(g)] == 200);
	die(g);
}

CASE(an_edge_triggered_server_gets_every_message_and_death, POLL | MESSAGES | DEATHS)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };
	struct shmbell_group *g = JOIN(0, 4, .flags = SHMBELL_ONE_THREAD);
	int epoll = SYS(epoll_create1(0)), next[4] = {}, dead = 0;
	void *buffer = allocate(3 * MIB);
	struct shmbell_status status;

	SYS(epoll_ctl(epoll, EPOLL_CTL_ADD, shmbell_fd(g), &event));
	for (int rank = 1; rank < 4; rank++)
		SPAWN(send_numbered, rank, 4);
	while (dead < 3) {
		int result = shmbell_recv(g, SHMBELL_ANY_RANK, SHMBELL_ANY_TAG, buffer, 3 * MIB,
					  &status, 0);

		if (result == -EAGAIN) {
			if (!shmbell_arm(g))
				CHECK_EQ(epoll_wait(epoll, &event, 1, PATIENCE / MS), 1);
		} else if (result == -ECONNRESET) {
			CHECK_EQ(next[status.rank], 200);
			dead++;
		} else {
			OK(result);
			CHECK_EQ(status.tag, next[status.rank]++);
			CHECK(pattern_holds(buffer, status.bytes, status.tag));
			board->value[status.rank] = next[status.rank];
		}
	}
	free(buffer);
}

static void gather_by_polling(struct shmbell_group *g)
{
	const size_t bytes = 300 * KIB;
	char *all = allocate(3 * bytes), *mine = all + shmbell_rank(g) * bytes;
	int result;

	for (int round = 0; round < 5; round++) {
		pattern_fill(mine, bytes, 3 * round + shmbell_rank(g));
		while ((result = shmbell_allgather(g, mine, bytes, all, 0)) == -EAGAIN)
			if (!shmbell_arm(g))
				CHECK(readable(shmbell_fd(g), PATIENCE));
		OK(result);
		for (int rank = 0; rank < 3; rank++)
			CHECK(pattern_holds(all + rank * bytes, bytes, 3 * round + rank));
	}
	free(all);
}

CASE(a_collective_of_many_steps_runs_from_a_loop, POLL | COLLECTIVES)
{
	ON_ALL_RANKS(gather_by_polling, 3);
}
