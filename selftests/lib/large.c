// SPDX-License-Identifier: MIT
/* Large messages that are cut off half way, and huge ones. */
#include <sys/resource.h>

#include "requests.h"

static void send_large(struct shmbell_group *g)
{
	OK(put(g, 0, 1, LARGE));
	OK(put(g, 0, 2, 8));
}

/* Rank 1, stopped in a send of which rank 0 has taken nothing. */
static pid_t stopped_half_way(rank_fn *body, int ranks)
{
	pid_t sender = SPAWN(body, 1, ranks);

	until_asleep(sender);
	stop_rank(sender);
	return sender;
}

static int recv_large(struct shmbell_group *g, int64_t timeout)
{
	void *buffer = allocate(LARGE);
	int result = shmbell_recv(g, 1, 1, buffer, LARGE, NULL, timeout);

	CHECK(result || pattern_holds(buffer, LARGE, 1));
	explicit_bzero(buffer, LARGE);
	free(buffer);
	return result;
}

static int recv_large_from_any(struct shmbell_group *g, int64_t timeout)
{
	struct shmbell_status status;
	void *buffer = allocate(LARGE);
	int result =
		shmbell_recv(g, SHMBELL_ANY_RANK, SHMBELL_ANY_TAG, buffer, LARGE, &status, timeout);

	CHECK(result || pattern_holds(buffer, status.bytes, status.tag));
	free(buffer);
	return result ?: (int)status.tag;
}

static void survives_failed_receives(struct shmbell_group *g)
{
	pid_t sender = stopped_half_way(send_large, 2);

	GIVES(-EAGAIN, recv_large(g, 0));
	GIVES(-ETIMEDOUT, recv_large(g, BRIEF));
	CHECK_GE(shmbell_progress(g), 0);
	GIVES(-ETIMEDOUT, recv_large(g, BRIEF));
	continue_rank(sender);
	OK(take_next(g, 1, 1, LARGE));
	OK(take_next(g, 1, 2, 8));
}

CASE(a_receive_that_stops_half_way_consumes_nothing, MESSAGES)
{
	survives_failed_receives(JOIN(0, 2));
}

CASE(its_part_is_kept_even_beyond_the_store, MESSAGES)
{
	survives_failed_receives(JOIN(0, 2, SMALL_STORE));
}

CASE(receives_that_only_try_get_a_large_message_in_the_end, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 2, SMALL_STORE);
	void *buffer = allocate(LARGE);
	int result;

	SPAWN(send_large, 1, 2);
	EVENTUALLY((result = shmbell_recv(g, 1, 1, buffer, LARGE, NULL, 0)) != -EAGAIN);
	OK(result);
	CHECK(pattern_holds(buffer, LARGE, 1));
	free(buffer);
}

CASE(an_interrupted_receive_consumes_nothing, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t sender = stopped_half_way(send_large, 2);
	struct background job;

	block(&job, recv_large, g);
	shmbell_interrupt(g);
	FINISHES(-ECANCELED, &job);
	continue_rank(sender);
	EVENTUALLY(shmbell_recv(g, 1, 2, NULL, 0, NULL, 0) == -EMSGSIZE || shmbell_progress(g) < 0);
	OK(recv_large(g, 0));
}

CASE(a_stopped_sender_does_not_hold_up_a_wildcard, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 3), *c = JOIN(2, 3);
	pid_t sender = stopped_half_way(send_large, 3);
	struct background job;

	block(&job, recv_large_from_any, a);
	OK(put(c, 0, 7, 100));
	FINISHES(7, &job);
	OK(put(c, 0, 8, 100));
	CHECK_EQ(recv_large_from_any(a, PATIENCE), 8);
	continue_rank(sender);
	CHECK_EQ(recv_large_from_any(a, PATIENCE), 1);
}

CASE(a_sender_killed_half_way_delivers_nothing, MESSAGES | DEATHS)
{
	enum {
		UNTOUCHED,
		PARTLY_STORED,
		BEING_RECEIVED,
		STAGES
	};
	/* With room for one such message only, so the cut one's room must come back. */
	struct shmbell_group *g = JOIN(0, 2, .store_bytes = LARGE + MIB);
	struct background job;

	for (int stage = 0; stage < STAGES; stage++) {
		pid_t sender = stopped_half_way(send_large, 2);

		if (stage == PARTLY_STORED)
			CHECK_GE(shmbell_progress(g), 0);
		if (stage == BEING_RECEIVED)
			block(&job, recv_large, g);
		kill_rank(sender);
		if (stage != BEING_RECEIVED)
			background(&job, recv_large, g);
		FINISHES(-ECONNRESET, &job);
	}
	SPAWN(send_large, 1, 2);
	OK(take(g, 1, 2, 8));
	OK(take_next(g, 1, 1, LARGE));
}

static void send_other_large(struct shmbell_group *g)
{
	OK(put(g, 0, 3, LARGE));
}

CASE(a_successor_does_not_complete_a_cut_message, MESSAGES | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t sender = stopped_half_way(send_large, 2);

	GIVES(-ETIMEDOUT, recv_large(g, MS));
	kill_rank(sender);
	until_asleep(SPAWN(send_other_large, 1, 2));
	GIVES(-ECONNRESET, take_next(g, 1, 1, LARGE));
	OK(take_next(g, 1, 3, LARGE));
}

CASE(a_send_that_times_out_half_way_delivers_nothing, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct background job;

	GIVES(-EAGAIN, put_within(b, 0, 1, LARGE, 0));
	GIVES(-EAGAIN, recv_nothing(a, 1, 0));
	GIVES(-ETIMEDOUT, put_within(b, 0, 1, LARGE, BRIEF));
	GIVES(-ETIMEDOUT, recv_large(a, BRIEF));
	GIVES(-ETIMEDOUT, put_within(b, 0, 1, LARGE, BRIEF));
	background(&job, recv_large_from_any, a);
	OK(put(b, 0, 2, LARGE));
	FINISHES(2, &job);
	GIVES(-EAGAIN, recv_nothing(a, 1, 0));
}

static int put_large(struct shmbell_group *g, int64_t timeout)
{
	return put_within(g, 0, 1, LARGE, timeout);
}

static void keep_trying(struct shmbell_group *g)
{
	uint64_t state = test_seed();
	void *data = allocate(LARGE);

	for (int tag = 1; tag <= 20; tag++) {
		int result;

		pattern_fill(data, LARGE, tag);
		result = shmbell_send(g, 0, tag, data, LARGE, 1 + random_below(&state, 200 * US));
		if (result)
			GIVES(-ETIMEDOUT, result);
		board->value[tag] = !result;
	}
	free(data);
	OK(put(g, 0, 100, 0));
}

CASE(exactly_the_sends_that_succeeded_arrive, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 2);
	bool arrived[21] = {};
	int tag;

	SPAWN(keep_trying, 1, 2);
	while ((tag = recv_large_from_any(g, PATIENCE)) != 100) {
		CHECK(tag >= 1 && tag <= 20 && !arrived[tag]);
		arrived[tag] = true;
	}
	for (tag = 1; tag <= 20; tag++)
		CHECK_EQ(arrived[tag], board->value[tag]);
}

CASE(a_receiver_that_leaves_half_way_fails_the_send, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct background job;

	block(&job, put_large, b);
	leave(a);
	FINISHES(-EPIPE, &job);
}

static void recv_when_told(struct shmbell_group *g)
{
	await(1);
	reach(2);
	OK(recv_large(g, PATIENCE));
}

/* Rank 0, asleep in a receive that has taken all that the stopped sender gave it. */
static pid_t receiver_half_way(rank_fn *send, pid_t *sender)
{
	pid_t receiver = SPAWN(recv_when_told, 0, 3);

	*sender = stopped_half_way(send, 3);
	reach(1);
	await(2);
	until_asleep(receiver);
	return receiver;
}

static void send_only_large(struct shmbell_group *g)
{
	OK(put_large(g, PATIENCE));
}

CASE(a_receiver_stopped_half_way_only_delays_the_send, MESSAGES)
{
	pid_t sender, receiver = receiver_half_way(send_only_large, &sender);

	stop_rank(receiver);
	continue_rank(sender);
	until_asleep(sender);
	continue_rank(receiver);
	reap(sender);
	reap(receiver);
}

static void send_to_the_doomed(struct shmbell_group *g)
{
	GIVES(-ECONNRESET, put(g, 0, 1, LARGE));
	OK(put(g, 0, 3, LARGE));
}

CASE(a_receiver_replaced_half_way_fails_the_send, MESSAGES | DEATHS | LEADERLESS)
{
	pid_t sender, receiver = receiver_half_way(send_to_the_doomed, &sender);
	struct shmbell_group *g;

	/* Somebody must be running to let the successor in. */
	JOIN(2, 3);
	kill_rank(receiver);
	g = JOIN(0, 3);
	continue_rank(sender);
	OK(take_next(g, 1, 3, LARGE));
	reap(sender);
}

/* WINDOW does not divide 4 GiB, so an offset that wraps at 32 bits lands on other bytes. */
#define WINDOW (3 * MIB)
#define OVER_4_GIB 1367 /* windows */
#define HALF_A_GIB 171
#define HUGE_BYTES(windows) ((uint64_t)WINDOW * (windows)-5)

/* The first and the last window are memory of their own; all between are one and the same. */
static char *map_huge(size_t windows)
{
	char *area = mmap(NULL, windows * WINDOW, PROT_NONE,
			  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	int fd = SYS(memfd_create("windows", 0));

	CHECK(area != MAP_FAILED);
	SYS(ftruncate(fd, 3 * WINDOW));
	for (size_t i = 0; i < windows; i++) {
		off_t offset = WINDOW * ((i > 0) + (i == windows - 1));

		CHECK(mmap(area + i * WINDOW, WINDOW, PROT_READ | PROT_WRITE,
			   MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, offset) != MAP_FAILED);
	}
	close(fd);
	return area;
}

static char *huge_message(size_t windows)
{
	char *area = map_huge(windows);

	pattern_fill(area, WINDOW, 1);
	pattern_fill(area + WINDOW, WINDOW, 2);
	pattern_fill(area + (windows - 1) * WINDOW, WINDOW, 3);
	return area;
}

static void check_huge(const char *area, size_t windows)
{
	CHECK(pattern_holds(area, WINDOW, 1));
	CHECK(pattern_holds(area + WINDOW, WINDOW, 2));
	CHECK(pattern_holds(area + (windows - 1) * WINDOW, WINDOW - 5, 3));
	CHECK(!memcmp(area + HUGE_BYTES(windows), "\0\0\0\0", 5));
}

static void send_huge(struct shmbell_group *g)
{
	size_t windows = board->value[0];

	OK(shmbell_send(g, 0, 1, huge_message(windows), HUGE_BYTES(windows), SHMBELL_FOREVER));
}

/* Start rank 1 sending, and give a buffer for its message. */
static char *expect_huge(size_t windows)
{
	board->value[0] = (int64_t)windows;
	SPAWN(send_huge, 1, 2);
	return map_huge(windows);
}

#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 3600 /* the runner's limit comes first */

CASE(a_message_over_4_gib_arrives_whole, MESSAGES)
{
	struct shmbell_status status;
	struct shmbell_group *g;
	char *area;

	REQUIRE(sizeof(size_t) == 8, "needs a 64-bit address space");
	REQUIRE(!SANITIZED, "a sanitizer's shadow of 4 GiB cannot be aliased");
	REQUIRE(access("/.vm", F_OK) || getenv("SHMBELL_TEST_SECONDS"),
		"in a guest, it needs a longer $SHMBELL_TEST_SECONDS");
	g = JOIN(0, 2);
	area = expect_huge(OVER_4_GIB);
	GIVES(-EMSGSIZE, shmbell_recv(g, 1, 1, area, UINT32_MAX, &status, SHMBELL_FOREVER));
	CHECK_EQ(status.bytes, HUGE_BYTES(OVER_4_GIB));
	OK(shmbell_recv(g, 1, 1, area, HUGE_BYTES(OVER_4_GIB), &status, SHMBELL_FOREVER));
	CHECK_EQ(status.bytes, HUGE_BYTES(OVER_4_GIB));
	check_huge(area, OVER_4_GIB);
}

#define NEEDS_A_LIMIT() REQUIRE(!SANITIZED, "sanitizers do not work in a limited address space")

/* Leave room for a backend's buffers, but not for another HALF_A_GIB. */
static void limit_address_space(void)
{
	rlim_t bytes = strtoull(thread_field(getpid(), "VmSize"), NULL, 10) * KIB + 256 * MIB;

	SYS(setrlimit(RLIMIT_AS, &(struct rlimit){ bytes, bytes }));
}

static bool has_begun(const char *area)
{
	return pattern_holds(area, 8, 1);
}

CASE(a_receive_maps_no_second_buffer, MESSAGES)
{
	struct shmbell_group *g;
	char *area;

	NEEDS_A_LIMIT();
	g = JOIN(0, 2);
	area = expect_huge(HALF_A_GIB);
	limit_address_space();
	OK(shmbell_recv(g, 1, 1, area, HUGE_BYTES(HALF_A_GIB), NULL, SHMBELL_FOREVER));
	check_huge(area, HALF_A_GIB);
}

CASE(a_receive_that_cannot_keep_its_part_goes_on_past_its_timeout, MESSAGES)
{
	struct shmbell_group *g;
	char *area;
	int result;

	NEEDS_A_LIMIT();
	g = JOIN(0, 2);
	area = expect_huge(HALF_A_GIB);
	limit_address_space();
	do
		result = shmbell_recv(g, 1, 1, area, HUGE_BYTES(HALF_A_GIB), NULL, 5 * MS);
	while (result == -ETIMEDOUT && !has_begun(area));
	OK(result);
	check_huge(area, HALF_A_GIB);
}

CASE(a_request_that_cannot_keep_its_part_is_not_cancelled, MESSAGES)
{
	struct shmbell_request *out, *in;
	struct shmbell_group *a, *b;
	char *area;
	int result;

	NEEDS_A_LIMIT();
	a = JOIN(0, 2, STEPWISE);
	b = JOIN(1, 2, STEPWISE);
	area = map_huge(HALF_A_GIB);
	OK(shmbell_isend(a, 1, 1, huge_message(HALF_A_GIB), HUGE_BYTES(HALF_A_GIB), &out));
	limit_address_space();
	OK(shmbell_irecv(b, 0, 1, SHMBELL_WHOLE_TAG, area, HUGE_BYTES(HALF_A_GIB), &in));
	EVENTUALLY((progress(a), progress(b), has_begun(area)));
	GIVES(-ENOMEM, shmbell_request_cancel(b, in));
	while ((result = shmbell_request_wait(b, &in, NULL, 0)) == -EAGAIN)
		progress(a);
	OK(result);
	check_huge(area, HALF_A_GIB);
	OK(shmbell_request_wait(a, &out, NULL, PATIENCE));
}
