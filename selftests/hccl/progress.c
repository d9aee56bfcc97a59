// SPDX-License-Identifier: MIT
/* The wire's service, what outlasts a leave, and registered memory. */
#include <sys/wait.h>

#include <shmbell/access.h>

#include "support/services.h"

static int take_first(struct shmbell_group *g, int64_t timeout)
{
	return take(g, 0, 1, 8);
}

CASE(the_service_is_active_only_while_something_is_pending, 0)
{
	struct shmbell_group *a = JOIN(0, 2), *b;
	struct background job;

	services_run();
	b = JOIN(1, 2);
	EVENTUALLY(services_rest());

	OK(put(a, 1, 1, 8));
	services_run();
	OK(take(b, 0, 1, 8));
	EVENTUALLY(services_rest());

	block(&job, take_first, b);
	services_run();
	OK(put(a, 1, 1, 8));
	FINISHES(0, &job);
	EVENTUALLY(services_rest());

	settle(b);
	services_run();
	OK(put(a, 1, 1, 8));
	CHECK(readable(shmbell_fd(b), PATIENCE));
	EVENTUALLY(services_rest());

	/* Credit for these goes to a rank that makes no more calls. */
	for (int left = fill_queue(a, 1, 0) + 1; left; left--)
		GIVES(0, shmbell_recv(b, 0, SHMBELL_ANY_TAG, &job, sizeof(job), NULL, PATIENCE));
	EVENTUALLY(services_rest());
}

CASE(the_service_runs_for_a_request_only_while_that_is_pending, 0)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct transfer in;

	until_state(a, 1, SHMBELL_PEER_HELD);
	in = post(b, 0, 1, LARGE);
	services_run();
	OK(put(a, 1, 1, LARGE));
	OK(collect(&in, NULL));
	EVENTUALLY(services_rest());

	in = post(b, 0, 2, 8);
	services_run();
	OK(shmbell_request_cancel(b, in.request));
	GIVES(-ECANCELED, collect(&in, NULL));
	EVENTUALLY(services_rest());
}

CASE(room_makes_the_descriptor_readable_only_after_a_send_lacked_it, 0)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	int sent = fill_queue(a, 1, 8);

	settle(a);
	CHECK(!readable(shmbell_fd(a), BRIEF));
	for (int tag = 0; tag < sent; tag++)
		OK(take_next(b, 0, tag, 8));
	CHECK(readable(shmbell_fd(a), PATIENCE));
	GIVES(-EBUSY, shmbell_arm(a));

	for (int tag = 0; tag < sent; tag++)
		OK(put(a, 1, tag, 8));
	settle(a);
	for (int tag = 0; tag < sent; tag++)
		OK(take_next(b, 0, tag, 8));
	CHECK(!readable(shmbell_fd(a), BRIEF));
	shmbell_interrupt(a);
	CHECK(readable(shmbell_fd(a), 0));
}

CASE(messages_outlast_a_leave_and_then_all_is_given_back, 0)
{
	int descriptors = count_descriptors(), sent;
	struct shmbell_group *a = JOIN_WITH("WINDOW", "3", 0, 2), *b = JOIN(1, 2);
	long sleeps;

	/* Until it has our hello and rests, the peer's service fetches whatever comes. */
	until_state(b, 0, SHMBELL_PEER_HELD);
	EVENTUALLY(services_rest());
	sent = fill_queue(a, 1, KIB);
	leave(a);
	GIVES(-EBUSY, TRY_JOIN(0, 2, .timeout_ns = 300 * MS));
	SAYS("have not fetched");
	for (int tag = 0; tag < sent; tag++)
		OK(take_next(b, 0, tag, KIB));
	GIVES(-EPIPE, recv_nothing(b, 0, PATIENCE));
	leave(b);
	EVENTUALLY(!service_threads(&sleeps) && count_descriptors() == descriptors);
}

enum way_out {
	LEAVE_AND_EXIT,
	ONLY_EXIT,
	IN_AN_EXIT_HANDLER,
	LEAVE_AND_VANISH,
	LOSE_PATIENCE,
};

static struct shmbell_group *exiting;

static void send_last(void)
{
	await(1);
	OK(put(exiting, 0, 1, 8));
	reach(2);
	if (board->value[0] != ONLY_EXIT)
		shmbell_leave(exiting);
}

static void send_and_go(int way)
{
	if (way == IN_AN_EXIT_HANDLER)
		CHECK_EQ(atexit(send_last), 0);
	OK(shmbell_join(address,
			CONFIG(1, 2, .timeout_ns = way == LOSE_PATIENCE ? SECOND : PATIENCE),
			&exiting));
	if (way != IN_AN_EXIT_HANDLER)
		send_last();
	if (way == LEAVE_AND_VANISH)
		_exit(0);
	exit(0);
}

/* The peer sends once our service has its hello and rests, so that nothing fetches the message. */
static struct shmbell_group *after_last_send(enum way_out way, pid_t *peer)
{
	struct shmbell_group *g = JOIN(0, 2);

	reach(0);
	board->value[0] = way;
	*peer = start(send_and_go, way);
	until_state(g, 1, SHMBELL_PEER_HELD);
	EVENTUALLY(services_rest());
	reach(1);
	await(2);
	return g;
}

CASE(exit_waits_for_the_receiver, 0)
{
	for (enum way_out way = 0; way <= IN_AN_EXIT_HANDLER; way++) {
		pid_t peer;
		struct shmbell_group *g = after_last_send(way, &peer);

		until_asleep(peer);
		nap(200 * MS);
		OK(take_next(g, 1, 1, 8));
		reap(peer);
		GIVES(way == ONLY_EXIT ? -ECONNRESET : -EPIPE, recv_nothing(g, 1, PATIENCE));
		leave(g);
	}
}

CASE(a_leave_that_loses_a_message_is_reported_as_a_death, 0)
{
	for (enum way_out way = LEAVE_AND_VANISH; way <= LOSE_PATIENCE; way++) {
		pid_t peer;
		struct shmbell_group *g = after_last_send(way, &peer);

		reap(peer);
		GIVES(-ECONNRESET, take_next(g, 1, 1, 8));
		leave(g);
	}
}

static void exit_now(int number)
{
	exit(0); /* NOLINT(bugprone-signal-handler,cert-sig30-c): programs do */
}

/* Among many ranks, a pass spends most of its time under the lock. */
static void exit_inside_a_call(struct shmbell_group *g)
{
	signal(SIGALRM, exit_now);
	ualarm(1000, 0);
	for (;;)
		shmbell_progress(g);
}

CASE(an_exit_from_a_signal_handler_does_not_wait_for_its_own_lock, 0)
{
	REQUIRE(!SANITIZED, "a sanitizer reports an exit() in a signal handler");
	for (int round = 0; round < 10; round++)
		reap(SPAWN(exit_inside_a_call, 0, 16));
}

static void just_leave(struct shmbell_group *g)
{
	await(1);
}

CASE(a_rank_that_owes_nothing_exits_without_its_peers, 0)
{
	struct shmbell_group *g = JOIN(0, 3);
	pid_t peer = SPAWN(just_leave, 1, 3, .timeout_ns = SHMBELL_FOREVER);

	reach(1);
	reap(peer);
	GIVES(-EPIPE, recv_nothing(g, 1, PATIENCE));
}

CASE(a_forked_childs_exit_waits_for_nothing_of_its_parents, 0)
{
	struct shmbell_group *a = JOIN(0, 2, .timeout_ns = SHMBELL_FOREVER), *b = JOIN(1, 2);
	int status;
	pid_t child;

	REQUIRE(!SANITIZED, "a sanitizer's exit looks for the parent's threads");
	OK(put(a, 1, 1, 8));
	child = SYS(fork());
	if (!child)
		exit(0);
	SYS(waitpid(child, &status, 0));
	CHECK_EQ(status, 0);
	OK(take(b, 0, 1, 8));
}

/* Has @b's service fetch the first parts of @in's message, without a call that would copy them. */
static void fetch_first_parts(struct shmbell_group *a, struct shmbell_group *b, struct transfer *in)
{
	memset(in->data, 0, in->bytes);
	settle(b);
	EVENTUALLY((progress(a), readable(shmbell_fd(b), 0)));
	/* This takes the service's lock, and so follows its first fetch. */
	GIVES(-ENOENT, shmbell_unregister(b, in));
}

CASE(a_long_message_is_fetched_straight_into_registered_memory, 0)
{
	struct shmbell_group *a = JOIN(0, 2, STEPWISE), *b = JOIN(1, 2, SMALL_STORE, STEPWISE);

	for (int registered = 0; registered < 2; registered++) {
		struct transfer out = start_send(a, 1, 1, LARGE), in = post(b, 0, 1, LARGE);

		OK(shmbell_register(b, in.data, LARGE - !registered));
		fetch_first_parts(a, b, &in);
		CHECK_EQ(pattern_holds(in.data, 256 * KIB, 1), registered);
		OK(outcome(&in, a));
		CHECK(pattern_holds(in.data, LARGE, 1));
		OK(shmbell_unregister(b, in.data));
		free(in.data);
		OK(collect(&out, b));
	}
}

CASE(a_cancelled_receive_gives_registered_memory_back_at_any_stage, 0)
{
	struct shmbell_group *a = JOIN(0, 2, STEPWISE);
	struct shmbell_group *b = JOIN_WITH("DELAY", "2", 1, 2, SMALL_STORE, STEPWISE);
	char *buffer = allocate(OVERSIZE);
	struct shmbell_request *request;
	int result = 0;

	OK(shmbell_register(b, buffer, OVERSIZE));
	until_state(a, 1, SHMBELL_PEER_HELD);
	for (int steps = 0; !result; steps++) {
		struct transfer out = start_send(a, 1, steps, OVERSIZE);

		CHECK_LE(steps, 1000);
		OK(shmbell_irecv(b, 0, 0, 0, buffer, OVERSIZE, &request));
		for (int i = 0; i < steps; i++) {
			if (i % 2)
				progress(a);
			else
				shmbell_arm(b);
		}
		nap(MS);
		result = shmbell_request_cancel(b, request);
		GIVES(result ? 0 : -ECANCELED, shmbell_request_wait(b, &request, NULL, 0));
		if (!result) {
			pattern_fill(buffer, OVERSIZE, 0xbad);
			NEXT_IS(b, a, steps, OVERSIZE);
		}
		CHECK(pattern_holds(buffer, OVERSIZE, result ? steps : 0xbad));
		OK(collect(&out, b));
	}
	leave(b);
	free(buffer);
}

CASE(a_buffer_is_registered_once_and_by_its_start, 0)
{
	struct shmbell_group *g = JOIN(0, 1);
	static char buffer[64];

	OK(shmbell_register(g, buffer, 64));
	GIVES(-EEXIST, shmbell_register(g, buffer, 32));
	GIVES(-ENOENT, shmbell_unregister(g, buffer + 1));
	SAYS("unregister on %s", address);
	OK(shmbell_unregister(g, buffer));
	GIVES(-ENOENT, shmbell_unregister(g, buffer));
}

static const size_t edges[] = { 256 * KIB - 33, 256 * KIB - 32, 256 * KIB - 31, 256 * KIB - 80,
				256 * KIB,	256 * KIB + 1,	512 * KIB - 32, 512 * KIB };

static void trade_edges(struct shmbell_group *g)
{
	for (size_t i = 0; i < ARRAY_SIZE(edges); i++) {
		OK(put(g, !shmbell_rank(g), i, edges[i]));
		OK(take_next(g, !shmbell_rank(g), i, edges[i]));
		allgather_checked(g, edges[i], i);
	}
}

CASE(no_packet_is_mistaken_for_a_bulk_one_by_its_length, 0)
{
	ON_ALL_RANKS(trade_edges, 2);
}

CASE(messages_that_fill_store_and_window_hold_up_no_fragment, 0)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2, SMALL_STORE);
	struct transfer out = start_send(a, 1, 1, LARGE), in;
	struct shmbell_completion done;
	int found;

	do
		fill_queue(a, 1, KIB);
	while (progress(b));
	GIVES(-ENOBUFS, shmbell_recv(b, 0, 1ULL << 40, NULL, 0, NULL, PATIENCE));
	in = post(b, 0, SHMBELL_ANY_TAG, LARGE);
	EVENTUALLY((progress(a), found = shmbell_request_test_some(b, &in.request, 1, &done, 1)));
	GIVES(1, found);
	CHECK(!done.result && pattern_holds(in.data, LARGE, 1));
	free(in.data);
	OK(collect(&out, NULL));
	fill_queue(a, 1, KIB);
	GIVES(-ENOBUFS, shmbell_recv(b, 0, 1ULL << 40, NULL, 0, NULL, PATIENCE));
}
