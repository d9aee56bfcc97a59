// SPDX-License-Identifier: MIT
/* Publishing a frame that was taken: through chains and circles, and with links that end. */
#include "pools.h"

CASE(a_frame_goes_on_in_place_and_comes_back_after_its_last_taker, POOLS)
{
	struct shmbell_group *a = JOIN(0, 4, LENDING), *b = JOIN(1, 4, .lenders = 1);
	struct shmbell_group *c = JOIN(2, 4), *d = JOIN(3, 4);
	int subs[] = { TOPIC(c, BOXES, 0, 0), TOPIC(d, BOXES, 0, 0) };
	void *buffer = BORROW(a, ROOM, 1);
	struct shmbell_frame frame, last;
	struct background job;

	GIVES(1, shmbell_publish(a, 1, 1, buffer, ROOM - 1, 0));
	frame = NEXT(b, 0, 1, ROOM - 1, 0);
	pattern_fill(frame.data, 5000, BOXES);
	GIVES(-EINVAL, shmbell_publish(b, ALL, BOXES, frame.data, ROOM, 0));
	GIVES(2, shmbell_publish(b, ALL, BOXES, frame.data, 5000, 0));
	GIVES(-EINVAL, shmbell_release_frame(b, &frame));
	GIVES(-EINVAL, pass_on(b, 2, frame));
	release(c, NEXT(c, subs[0], BOXES, 5000, 0));
	last = NEXT(d, subs[1], BOXES, 5000, 0);
	CHECK(last.status.rank == 1 && !last.flags && !can_write(last.data));
	pattern_fill(buffer, 5000, 2);
	CHECK(pattern_holds(last.data, 5000, 2));
	block(&job, borrow_all, a);
	release(d, last);
	FINISHES(0, &job);
}

CASE(a_frame_that_reaches_nobody_comes_back_and_a_failure_keeps_it, POOLS)
{
	struct shmbell_group *a = JOIN(0, 3, LENDING), *b = JOIN(1, 3);
	struct shmbell_frame frame;

	GIVES(1, emit(a, 1, 1, ROOM));
	frame = NEXT(b, 0, 1, ROOM, 0);
	GIVES(-EAGAIN, pass_on(b, 2, frame));
	GIVES(-EAGAIN, try_borrow(a, 1, 0));
	GIVES(0, pass_on(b, ALL, frame));
	OK(borrow_all(a, 0));
}

CASE(a_frame_circles_for_ever_at_no_growing_cost, POOLS)
{
	struct shmbell_group *g[] = { JOIN(0, 3, LENDING), JOIN(1, 3), JOIN(2, 3) };
	struct shmbell_frame frame;
	int64_t before = 0;

	GIVES(1, emit(g[0], 1, 1, SMALL));
	for (int hop = 1; hop < 6000; hop++) {
		frame = NEXT(g[hop % 3], 0, 1, SMALL, 0);
		CHECK_EQ(frame.flags, SHMBELL_FRAME_WRITABLE);
		GIVES(1, pass_on(g[hop % 3], (hop + 1) % 3, frame));
		if (hop % 1000 == 0)
			GIVES(-EAGAIN, borrow_all(g[0], 0));
		if (hop == 10)
			before = region_memory();
	}
	CHECK_LE(region_memory(), before);
	CONSUME(g[0], 2, 1, SMALL, 0);
	OK(borrow_all(g[0], 0));
}

CASE(a_stream_through_a_relay_takes_no_growing_memory, POOLS)
{
	struct shmbell_group *a = JOIN(0, 3), *b = JOIN(1, 3), *c = JOIN(2, 3);
	int64_t before = region_memory();

	for (int tag = 0; tag < 8000; tag++) {
		GIVES(1, emit(a, 1, tag, SMALL));
		GIVES(1, pass_on(b, 2, NEXT(b, 0, tag, SMALL, 0)));
		if (tag % 1000)
			CONSUME(c, 1, tag, SMALL, 0);
		else
			FRAME(c, 1, tag, SMALL, 0);
	}
	CHECK_LE(region_memory() - before, SLACK / 2);
}

CASE(a_viewer_that_drops_does_not_stall_the_camera_through_a_relay, POOLS)
{
	struct shmbell_group *camera = JOIN(0, 4, LENDING), *relay = JOIN(1, 4);
	struct shmbell_group *viewer = JOIN(2, 4), *recorder = JOIN(3, 4);
	int sub = TOPIC(viewer, VIDEO, 0, DROP);

	for (int tag = VIDEO; tag < VIDEO + 40; tag++) {
		GIVES(1, emit(camera, 1, tag, ROOM / 4));
		GIVES(1, pass_on(relay, ALL, NEXT(relay, 0, tag, ROOM / 4, 0)));
	}
	release(viewer, NEXT(viewer, sub, VIDEO + 36, ROOM / 4, 36));
	OK(borrow_all(camera, 0));
	GIVES(-EAGAIN, shmbell_poll(viewer, SHMBELL_READY_FRAME, 0, 0));
	GIVES(-EAGAIN, try_topic(viewer, sub, 0));

	/* Nothing is taken from the viewer while another keeps the buffer anyway. */
	TOPIC(recorder, VIDEO, 0, 0);
	GIVES(1, emit(camera, 1, VIDEO, ROOM));
	GIVES(2, pass_on(relay, ALL, NEXT(relay, 0, VIDEO, ROOM, 0)));
	GIVES(-EAGAIN, try_borrow(camera, 1, 0));
	release(viewer, NEXT(viewer, sub, VIDEO, ROOM, 3));
}

CASE(a_relay_can_keep_a_frame_for_late_joiners_after_its_owner_has_left, POOLS)
{
	struct shmbell_group *b = JOIN(1, 3), *c = JOIN(2, 3), *a;
	int64_t before = region_memory();

	a = JOIN(0, 3);
	OK(shmbell_retain(b, 0, 0, 1));
	for (int tag = 0; tag < 3; tag++) {
		GIVES(1, emit(a, 1, tag, 2 * MIB));
		GIVES(0, pass_on(b, ALL, NEXT(b, 0, tag, 2 * MIB, 0)));
	}
	leave(a);
	release(c, NEXT_WITHIN(c, TOPIC(c, 0, 0, 0), 2, 2 * MIB, 0, PATIENCE));
	OK(shmbell_retain(b, 0, 0, 0));
	SHRINKS_TO(b, before + SLACK);
}

#define LINKS 3

/* Rank 0 makes one frame, and each passes it to the next. */
static void be_a_link(struct shmbell_group *g)
{
	int rank = shmbell_rank(g);

	if (rank)
		GIVES(1, pass_on(g, rank + 1, NEXT_WITHIN(g, 0, 1, 2 * MIB, 0, PATIENCE)));
	else
		GIVES(1, emit(g, 1, 1, 2 * MIB));
	counter_add(&board->step);
	idle(g);
}

static void kill_links(int victims, bool replace)
{
	struct shmbell_group *g = JOIN(LINKS, LINKS + 1), *next[LINKS] = {};
	int64_t before = region_memory();
	int step = board->step;
	struct shmbell_frame frame;
	pid_t pids[LINKS];

	for (int rank = LINKS; rank--;)
		pids[rank] = SPAWN(be_a_link, rank, LINKS + 1);
	await(step + LINKS);
	for (int rank = 0; rank < LINKS; rank++) {
		if (!(victims >> rank & 1))
			continue;
		kill_rank(pids[rank]);
		until_state(g, rank, SHMBELL_PEER_DIED);
		next[rank] = replace ? JOIN(rank, LINKS + 1, .loan_bytes = 2 * MIB) : NULL;
		if (replace)
			GIVES(rank ? 0 : -EAGAIN, emit(next[rank], ALL, 2, 2 * MIB));
	}
	frame = NEXT(g, 0, 1, 2 * MIB, 0);
	for (int rank = 0; rank < LINKS; rank++) {
		if (next[rank])
			leave(next[rank]);
		if (!(victims >> rank & 1))
			kill_rank(pids[rank]);
	}
	until_state(g, 0, next[0] ? SHMBELL_PEER_LEFT : SHMBELL_PEER_DIED);
	CHECK_GE(shmbell_progress(g), 0);
	CHECK(pattern_holds(frame.data, 2 * MIB, 1));
	release(g, frame);
	SHRINKS_TO(g, before + SLACK);
	leave(g);
}

CASE(a_frame_outlives_any_links_of_its_chain, POOLS | DEATHS)
{
	for (int victims = 1; victims < 1 << LINKS; victims++) {
		kill_links(victims, false);
		kill_links(victims, true);
	}
}

#define RING 4
#define RING_BYTES(tag) (1 + (size_t)((tag)*2654435761U % (ROOM / 4)))

/* Make frames, and pass on those of others: to a rank, to all, or as a job. All stay whole. */
static void play(struct shmbell_group *g, uint64_t *seed)
{
	uint64_t tag = random_next(seed) >> 1;
	uint32_t way = random_below(seed, RING + 3);
	struct shmbell_frame frame;
	int result = shmbell_take_frame(g, SHMBELL_ANY_SUBSCRIPTION, ANY, &frame, 0);

	if (result == -ECONNRESET)
		return;
	if (result) {
		GIVES(-EAGAIN, result);
		result = shmbell_borrow(g, RING_BYTES(tag), &frame.data, MS);
		if (result == -ETIMEDOUT)
			return;
		OK(result);
		pattern_fill(frame.data, RING_BYTES(tag), tag);
	} else {
		tag = frame.status.tag;
		CHECK_EQ(frame.status.bytes, RING_BYTES(tag));
		if (!random_below(seed, 50))
			nap(100 * US);
		CHECK(pattern_holds(frame.data, RING_BYTES(tag), tag));
		board->value[0]++;
	}
	if (!random_below(seed, 3))
		result = -EAGAIN;
	else if (way <= RING)
		result = shmbell_publish(g, way == RING ? ALL : (int)way, tag, frame.data,
					 RING_BYTES(tag), 0);
	else
		result = shmbell_dispatch(g, tag, frame.data, RING_BYTES(tag), (int)way - RING, 0);
	CHECK(result >= 0 || result == -EAGAIN || result == -ECONNRESET);
	if (result < 0)
		OK(shmbell_release(g, frame.data));
}

static void play_for_ever(struct shmbell_group *g)
{
	uint64_t seed = test_seed() + 1000ULL * board->joined + shmbell_rank(g);

	OK(shmbell_subscribe(g, 4, shmbell_rank(g) % 2 ? DROP : 0));
	NUMBER(shmbell_subscribe_topic(g, 0, 3, 2, DROP));
	NUMBER(shmbell_serve_topic(g, 0, 0));
	OK(shmbell_retain(g, 1, 1, 1));
	for (;;)
		play(g, &seed);
}

CASE(frames_stay_whole_and_none_is_left_in_a_ring_that_is_killed_at_random, POOLS | DEATHS)
{
	struct shmbell_group *g = JOIN(RING, RING + 1);
	int64_t before = region_memory();
	uint64_t seed = test_seed();
	pid_t pids[RING];
	int sub;

	for (int rank = 0; rank < RING; rank++)
		pids[rank] = SPAWN(play_for_ever, rank, RING + 1, LENDING);
	for (uint64_t kills = setting("SHMBELL_TEST_KILLS", 30); kills; kills--) {
		int victim = (int)random_below(&seed, RING);
		int64_t goal = board->value[0] + 200;

		EVENTUALLY(board->value[0] >= goal || board->failed);
		kill_rank(pids[victim]);
		pids[victim] = SPAWN(play_for_ever, victim, RING + 1, LENDING);
	}
	for (int rank = 0; rank < RING; rank++) {
		kill_rank(pids[rank]);
		until_state(g, rank, SHMBELL_PEER_DIED);
	}
	sub = NUMBER(shmbell_serve_topic(g, 0, 0));
	EVENTUALLY(try_topic(g, sub, 0) == -EAGAIN);
	for (int rank = 0; rank < RING; rank++) {
		struct shmbell_group *next = JOIN(rank, RING + 1, LENDING);

		OK(borrow_all(next, 0));
		leave(next);
	}
	/* Each has a granule or two of queues, and one of references. */
	SHRINKS_TO(g, before + RING * 256 * KIB);
}
