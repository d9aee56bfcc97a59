// SPDX-License-Identifier: MIT
/* Starting, waiting for and testing requests, and gathering. */
#include <sys/wait.h>

#include "loans.h"
#include "requests.h"

static const size_t sizes[] = { 0,
				1,
				8,
				47,
				48,
				49,
				64,
				100,
				KIB - 1,
				KIB,
				KIB + 1,
				4 * KIB,
				16 * KIB + 1,
				64 * KIB,
				600 * KIB + 3,
				OVERSIZE };

CASE(every_size_arrives_whichever_side_starts, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct transfer out, in;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		in = post(b, 0, i, sizes[i]);
		CHECK(pending(&in));
		out = start_send(a, 1, i, sizes[i]);
		RECEIVES(&in, a, 0, i, sizes[i]);
		CHECK_EQ(in.status.peer, info_of(b, 0).peer);
		OK(collect(&out, b));

		out = start_send(a, 1, i, sizes[i]);
		OK(collect(&out, b));
		in = post(b, SHMBELL_ANY_RANK, i, sizes[i] + 9);
		RECEIVES(&in, a, 0, i, sizes[i]);
	}
	GIVES(-EAGAIN, recv_nothing(b, SHMBELL_ANY_RANK, 0));
}

CASE(bad_arguments_start_nothing, MESSAGES)
{
	static const shmbell_peer bad_peers[] = { 2, 256, SHMBELL_ALL_RANKS, SHMBELL_COMMON,
						  INT64_MIN };
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct shmbell_request *request = NULL;
	char byte = 0;
	struct iovec piece = { &byte, 1 };

	for (size_t i = 0; i < ARRAY_SIZE(bad_peers); i++) {
		GIVES(-EINVAL, shmbell_isend(a, bad_peers[i], 0, &byte, 1, &request));
		GIVES(-EINVAL, shmbell_isendv(a, bad_peers[i], 0, &piece, 1, &request));
		GIVES(-EINVAL, shmbell_sendv(a, bad_peers[i], 0, &piece, 1, 0));
		GIVES(-EINVAL, shmbell_irecv(b, bad_peers[i], 0, 0, &byte, 1, &request));
	}
	GIVES(-EINVAL, shmbell_isend(a, SHMBELL_ANY_RANK, 0, &byte, 1, &request));
	GIVES(-EINVAL, shmbell_isend(a, 1, SHMBELL_ANY_TAG, &byte, 1, &request));
	GIVES(-EINVAL, shmbell_isend(a, 1, 0, NULL, 1, &request));
	GIVES(-EINVAL, shmbell_isend(a, 1, 0, &byte, 1, NULL));
	GIVES(-EINVAL, shmbell_isend(NULL, 1, 0, &byte, 1, &request));
	GIVES(-EINVAL, shmbell_irecv(b, 0, 0, 0, NULL, 1, &request));
	GIVES(-EINVAL, shmbell_irecv(b, 0, 0, 0, &byte, 1, NULL));
	GIVES(-EINVAL, shmbell_irecv(NULL, 0, 0, 0, &byte, 1, &request));
	CHECK(!request);
	OK(put(a, 1, 7, 1));
	OK(take_next(b, 0, 7, 1));
}

CASE(bad_pieces_send_nothing, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct shmbell_request *request = NULL;
	char byte = 0;
	const struct iovec good[] = { { &byte, 1 }, { &byte, 1 } };
	const struct iovec hole[] = { { &byte, 1 }, { NULL, 1 } };
	const struct iovec wraps[] = { { &byte, SIZE_MAX }, { &byte, 2 } };
	const struct iovec *bad[] = { NULL, hole, wraps };

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		GIVES(-EINVAL, shmbell_sendv(a, 1, 0, bad[i], 2, 0));
		GIVES(-EINVAL, shmbell_isendv(a, 1, 0, bad[i], 2, &request));
	}
	GIVES(-EINVAL, shmbell_sendv(a, 1, SHMBELL_ANY_TAG, good, 2, 0));
	GIVES(-EINVAL, shmbell_sendv(a, 1, 0, good, 2, -1));
	GIVES(-EINVAL, shmbell_isendv(a, 1, SHMBELL_ANY_TAG, good, 2, &request));
	GIVES(-EINVAL, shmbell_isendv(a, 1, 0, good, 2, NULL));
	CHECK(!request);
	GIVES(-EAGAIN, recv_nothing(b, 0, 0));
}

CASE(a_refused_wait_leaves_the_request_alone, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct transfer in = post(b, 0, 1, 8);
	struct shmbell_completion completion;
	struct shmbell_request *none = NULL;

	OK(put(a, 1, 1, 8));
	GIVES(-EINVAL, shmbell_request_wait(b, &in.request, NULL, -1));
	GIVES(-EINVAL, shmbell_request_wait(b, NULL, NULL, 0));
	GIVES(-EINVAL, shmbell_request_wait(b, &none, NULL, 0));
	GIVES(-EINVAL, shmbell_request_wait(NULL, &in.request, NULL, 0));
	GIVES(-EINVAL, shmbell_request_wait(b, NULL, NULL, 0));
	GIVES(-EINVAL, shmbell_request_wait(b, &none, NULL, 0));
	GIVES(-EINVAL, shmbell_request_cancel(b, NULL));
	GIVES(-EINVAL, shmbell_request_test_some(b, NULL, 1, &completion, 1));
	GIVES(-EINVAL, shmbell_request_test_some(b, &in.request, 1, NULL, 1));
	RECEIVES(&in, NULL, 0, 1, 8);
}

CASE(a_wait_that_times_out_leaves_it_under_way, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct transfer in = post(b, 0, 1, 8);
	int64_t began = now();

	GIVES(-ETIMEDOUT, shmbell_request_wait(b, &in.request, NULL, BRIEF));
	CHECK_GE(now() - began, BRIEF);
	SAYS("rank 0");
	GIVES(-EAGAIN, shmbell_request_wait(b, &in.request, NULL, 0));
	GIVES(-EAGAIN, shmbell_request_wait(b, &in.request, NULL, 0));
	OK(put(a, 1, 1, 8));
	OK(shmbell_request_wait(b, &in.request, NULL, SHMBELL_FOREVER));
	CHECK(!in.request && pattern_holds(in.data, 8, 1));
	free(in.data);
}

static struct transfer awaited;

static int wait_for_awaited(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_request_wait(g, &awaited.request, NULL, timeout);
}

CASE(an_interrupt_ends_the_wait_but_not_the_request, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct background job;

	awaited = post(b, 0, 1, 8);
	block(&job, wait_for_awaited, b);
	shmbell_interrupt(b);
	FINISHES(-ECANCELED, &job);
	GIVES(-ECANCELED, wait_for_awaited(b, PATIENCE));
	CHECK(pending(&awaited));
	OK(put(a, 1, 1, 8));
	RECEIVES(&awaited, a, 0, 1, 8);
}

CASE(a_message_too_long_for_one_receive_goes_to_the_next, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2, SMALL_STORE);

	for (size_t i = 1; i < ARRAY_SIZE(sizes); i++) {
		struct transfer early = post(b, 0, i, sizes[i] - 1);
		struct transfer out = start_send(a, 1, i, sizes[i]);
		struct transfer late = post(b, 0, i, 0), fits = post(b, 0, i, sizes[i]);

		RECEIVES(&fits, a, 0, i, sizes[i]);
		GIVES(-EMSGSIZE, collect(&early, NULL));
		DESCRIBES(&early.status, 0, i, sizes[i]);
		GIVES(-EMSGSIZE, collect(&late, NULL));
		OK(collect(&out, b));
	}
}

static size_t mostly_small(int i)
{
	return i % 97 == 5 ? 200 * KIB : i % 13 ? (size_t)i % 100 : 3 * KIB;
}

CASE(sends_keep_the_order_of_their_starting, MESSAGES)
{
	static struct transfer out[1000];
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	int queued = fill_queue(a, 1, 8), count = ARRAY_SIZE(out);

	for (int i = 0; i < count / 2; i++)
		out[i] = start_send(a, 1, i, mostly_small(i));
	CHECK(pending(&out[0]));
	for (int i = 0; i < queued; i++)
		OK(take_next(b, 0, i, 8));
	/* The queue has room now, which the later ones must not use first. */
	for (int i = count / 2; i < count; i++)
		out[i] = start_send(a, 1, i, mostly_small(i));
	for (int i = 0; i < count; i++)
		NEXT_IS(b, a, i, mostly_small(i));
	for (int i = count; i--;)
		OK(collect(&out[i], b));
}

CASE(a_blocking_send_does_not_overtake_a_request, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	int queued = fill_queue(a, 1, 8);
	struct transfer out = start_send(a, 1, 1, 8);

	for (int i = 0; i < queued; i++)
		OK(take_next(b, 0, i, 8));
	OK(put(a, 1, 2, 8));
	NEXT_IS(b, a, 1, 8);
	NEXT_IS(b, a, 2, 8);
	OK(collect(&out, b));
}

CASE(receives_keep_the_order_of_their_posting, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	const shmbell_peer froms[] = { 0, SHMBELL_ANY_RANK, info_of(b, 0).peer };
	const uint64_t tags[] = { 0x55, SHMBELL_ANY_TAG, 0x50, 0x55 };
	const uint64_t masks[] = { SHMBELL_WHOLE_TAG, SHMBELL_WHOLE_TAG, 0xf0, 0 };
	struct transfer in[24];

	for (size_t i = 0; i < ARRAY_SIZE(in); i++)
		in[i] = post_masked(b, froms[i % 3], tags[i % 4], masks[i % 4], 64);
	for (size_t i = 0; i <= ARRAY_SIZE(in); i++)
		OK(put(a, 1, 0x55, i));
	/* A blocking receive is posted last of all. */
	OK(take(b, 0, 0x55, ARRAY_SIZE(in)));
	for (size_t i = ARRAY_SIZE(in); i--;)
		RECEIVES(&in[i], NULL, 0, 0x55, i);
}

CASE(a_send_waits_for_the_first_holder, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b;
	struct transfer out[] = { start_send(a, 1, 1, 8), start_send(a, 1, 2, OVERSIZE) };
	struct transfer in = post(a, 1, 3, 8);

	GIVES(-ETIMEDOUT, shmbell_request_wait(a, &out[0].request, NULL, BRIEF));
	b = JOIN(1, 2);
	NEXT_IS(b, a, 1, 8);
	NEXT_IS(b, a, 2, OVERSIZE);
	OK(put(b, 0, 3, 8));
	RECEIVES(&in, NULL, 1, 3, 8);
	OK(collect(&out[0], b));
	OK(collect(&out[1], b));
}

CASE(a_rank_sends_itself_more_than_its_store, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 1, SMALL_STORE);
	struct transfer out = start_send(g, 0, 1, OVERSIZE), in;

	OK(take(g, 0, 1, OVERSIZE));
	OK(collect(&out, NULL));
	in = post(g, 0, 2, OVERSIZE);
	OK(put(g, 0, 2, OVERSIZE));
	RECEIVES(&in, NULL, 0, 2, OVERSIZE);
}

static void exchange_with_all(struct shmbell_group *g)
{
	struct transfer out[4], in[4];
	int me = shmbell_rank(g);

	for (int rank = 0; rank < 4; rank++)
		out[rank] = start_send(g, rank, me * 4 + rank, OVERSIZE);
	for (int rank = 0; rank < 4; rank++)
		in[rank] = post(g, rank, SHMBELL_ANY_TAG, OVERSIZE);
	for (int rank = 0; rank < 4; rank++)
		OK(collect(&out[rank], NULL));
	for (int rank = 0; rank < 4; rank++)
		RECEIVES(&in[rank], NULL, rank, rank * 4 + me, OVERSIZE);
}

CASE(crossed_requests_complete_beyond_the_store, MESSAGES)
{
	ON_ALL_RANKS(exchange_with_all, 4, SMALL_STORE);
	ON_ALL_RANKS(exchange_with_all, 4, SMALL_STORE, .flags = SHMBELL_ONE_THREAD);
}

/* Rank 1 does its part of each waiting call only once rank 0's requests have done theirs. */
static void wait_with_requests_pending(struct shmbell_group *g)
{
	for (int call = 0; call < 3; call++) {
		struct transfer out, in;

		if (call == 1 && !has(BELLS))
			continue;
		if (shmbell_rank(g)) {
			OK(take(g, 0, 1, OVERSIZE));
			OK(put(g, 0, 2, OVERSIZE));
			OK(call == 0 ? shmbell_barrier(g, PATIENCE) :
			   call == 1 ? shmbell_ring(g, 0, 1) :
				       put(g, 0, 3, 8));
			continue;
		}
		out = start_send(g, 1, 1, OVERSIZE);
		in = post(g, 1, 2, OVERSIZE);
		OK(call == 0 ? shmbell_barrier(g, PATIENCE) :
		   call == 1 ? wait_nothing(g, PATIENCE) :
			       take(g, 1, 3, 8));
		OK(collect(&out, NULL));
		RECEIVES(&in, NULL, 1, 2, OVERSIZE);
	}
}

CASE(requests_advance_in_any_call_that_waits, MESSAGES | COLLECTIVES)
{
	ON_ALL_RANKS(wait_with_requests_pending, 2, SMALL_STORE);
	ON_ALL_RANKS(wait_with_requests_pending, 2, SMALL_STORE, STEPWISE);
}

CASE(a_sleeping_thread_advances_a_request_started_later, MESSAGES | BELLS)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2, SMALL_STORE);
	struct background job;
	struct transfer out;

	block(&job, wait_nothing, a);
	out = start_send(a, 1, 1, OVERSIZE);
	OK(take(b, 0, 1, OVERSIZE));
	OK(shmbell_ring(b, 0, 1));
	FINISHES(0, &job);
	OK(collect(&out, b));
}

/* Cut the pattern into @count pieces, each on its own in the heap, and every third one empty. */
static struct iovec *cut(uint64_t tag, size_t bytes, size_t count, uint64_t *seed)
{
	struct iovec *iov = allocate(count * sizeof(*iov));
	char *whole = allocate(bytes);
	size_t done = 0;

	pattern_fill(whole, bytes, tag);
	for (size_t i = 0; i < count; i++) {
		size_t piece = i % 3 ? random_below(seed, 2 * bytes / count + 2) : 0;

		if (i == count - 1 || piece > bytes - done)
			piece = bytes - done;
		iov[i].iov_len = piece;
		iov[i].iov_base = piece ? memcpy(allocate(piece), whole + done, piece) : NULL;
		done += piece;
	}
	free(whole);
	return iov;
}

static void free_pieces(struct iovec *iov, size_t count)
{
	for (size_t i = 0; i < count; i++)
		free(iov[i].iov_base);
	free(iov);
}

static const size_t piece_counts[] = { 1, 3, 17, 1500 };

static void gather_every_size(struct shmbell_group *g)
{
	uint64_t seed = test_seed();

	for (size_t i = 0; i < ARRAY_SIZE(sizes) * ARRAY_SIZE(piece_counts); i++) {
		size_t count = piece_counts[i % ARRAY_SIZE(piece_counts)];
		struct iovec *iov = cut(i, sizes[i / ARRAY_SIZE(piece_counts)], count, &seed);

		OK(shmbell_sendv(g, 0, i, iov, count, PATIENCE));
		free_pieces(iov, count);
	}
}

CASE(pieces_arrive_as_one_message, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t peer = SPAWN(gather_every_size, 1, 2);

	for (size_t i = 0; i < ARRAY_SIZE(sizes) * ARRAY_SIZE(piece_counts); i++)
		OK(take_next(g, 1, i, sizes[i / ARRAY_SIZE(piece_counts)]));
	reap(peer);
}

CASE(a_request_copies_the_array_of_pieces, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2, SMALL_STORE);
	uint64_t seed = test_seed();

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		size_t count = piece_counts[i % ARRAY_SIZE(piece_counts)];
		struct iovec *iov = cut(i, sizes[i], count, &seed);
		struct iovec *copy =
			memcpy(allocate(count * sizeof(*iov)), iov, count * sizeof(*iov));
		struct transfer out = { .g = a };
		int queued = fill_queue(a, 1, KIB);

		OK(shmbell_isendv(a, 1, i, copy, count, &out.request));
		explicit_bzero(copy, count * sizeof(*copy));
		free(copy);
		for (int j = 0; j < queued; j++)
			OK(take_next(b, 0, j, KIB));
		NEXT_IS(b, a, i, sizes[i]);
		OK(outcome(&out, b));
		free_pieces(iov, count);
	}
}

CASE(no_pieces_are_an_empty_message, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct transfer out = { .g = a };

	OK(shmbell_sendv(a, 1, 1, NULL, 0, 0));
	OK(shmbell_isendv(a, 1, 2, NULL, 0, &out.request));
	OK(outcome(&out, b));
	OK(take_next(b, 0, 1, 0));
	OK(take_next(b, 0, 2, 0));
}

CASE(test_some_collects_what_is_complete, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct shmbell_request *requests[7] = {};
	struct shmbell_completion done[5];
	const int wanted[] = { 1, 0, -EMSGSIZE, -ECANCELED, 1, 0, 1 };
	uint64_t data[7];

	GIVES(0, shmbell_request_test_some(b, requests, 7, done, 5));
	GIVES(0, shmbell_request_test_some(b, requests, 0, done, 5));
	for (int i = 1; i <= 5; i++)
		OK(shmbell_irecv(b, 0, i, SHMBELL_WHOLE_TAG, &data[i], 8, &requests[i]));
	GIVES(0, shmbell_request_test_some(b, requests, 7, done, 5));
	OK(put(a, 1, 5, 8));
	OK(put(a, 1, 2, 9));
	OK(put(a, 1, 1, 8));
	OK(shmbell_request_cancel(b, requests[3]));

	memset(done, 0xff, sizeof(done));
	GIVES(3, shmbell_request_test_some(b, requests, 7, done, 3));
	CHECK(done[3].index == UINT64_MAX);
	GIVES(1, shmbell_request_test_some(b, requests, 7, done + 3, 2));
	for (int i = 0; i < 4; i++) {
		uint64_t index = done[i].index;

		CHECK(index < 7 && !requests[index] && !done[i].reserved);
		for (int j = 0; j < i; j++)
			CHECK_NE(done[j].index, index);
		CHECK_EQ(done[i].result, wanted[index]);
		if (index != 3)
			DESCRIBES(&done[i].status, 0, index, index == 2 ? 9 : 8);
		if (!done[i].result)
			CHECK(pattern_holds(&data[index], 8, index));
	}
	GIVES(0, shmbell_request_test_some(b, requests, 7, done, 5));
	CHECK(requests[4]);
	leave(b);
}

CASE(a_request_behind_a_full_store_says_so_and_loses_nothing, MESSAGES)
{
	static struct transfer out[100];
	struct shmbell_group *a = JOIN(0, 2, STEPWISE),
			     *b = JOIN(1, 2, .store_bytes = 16 * KIB, STEPWISE);
	struct transfer in = post(b, 0, ARRAY_SIZE(out) - 1, KIB);
	struct shmbell_completion done;

	for (size_t i = 0; i < ARRAY_SIZE(out); i++)
		out[i] = start_send(a, 1, i, KIB);
	exchange(a, b);
	GIVES(-ENOBUFS, shmbell_request_wait(b, &in.request, NULL, 0));
	GIVES(-ENOBUFS, shmbell_request_wait(b, &in.request, NULL, PATIENCE));
	GIVES(-ENOBUFS, shmbell_request_test_some(b, &in.request, 1, &done, 1));
	GIVES(-ENOBUFS, shmbell_probe(b, 0, 1000, SHMBELL_WHOLE_TAG, NULL, PATIENCE));
	for (size_t i = 0; i < ARRAY_SIZE(out) - 1; i++)
		NEXT_IS(b, a, i, KIB);
	RECEIVES(&in, a, 0, ARRAY_SIZE(out) - 1, KIB);
	for (size_t i = 0; i < ARRAY_SIZE(out); i++)
		OK(collect(&out[i], b));
}

/* One turn of an event loop that makes no other call. Gives whether it would now sleep. */
static bool would_sleep(struct shmbell_group *g)
{
	int result = shmbell_arm(g);

	if (result == -EBUSY)
		return false;
	OK(result);
	return true;
}

/* libhccd.so has no descriptor, so the library's thread looks at each armed group on a timer. */
static void let_the_timers_look(struct shmbell_group **g)
{
	pid_t tid = thread_named("shmbell-work");
	long before = switches(tid);

	if (scheme_is("hccl:"))
		EVENTUALLY(switches(tid) >= before + 6 || readable(shmbell_fd(g[0]), 0) ||
			   readable(shmbell_fd(g[1]), 0));
}

CASE(arm_and_poll_alone_carry_a_transfer, MESSAGES | POLL)
{
	struct shmbell_group *g[] = { JOIN(0, 2, STEPWISE), JOIN(1, 2, SMALL_STORE, STEPWISE) };

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct transfer out = start_send(g[0], 1, i, sizes[i]);
		struct transfer in = post(g[1], 0, i, sizes[i]);
		bool asleep[2] = {};

		for (int turn = 0, quiet = 0; quiet < 2; turn++) {
			int me = turn % 2;

			CHECK_LE(turn, 100000);
			let_news_arrive();
			if (asleep[0] && asleep[1] && !quiet)
				let_the_timers_look(g);
			if (asleep[me] && !readable(shmbell_fd(g[me]), 0)) {
				quiet++;
				continue;
			}
			quiet = 0;
			asleep[me] = would_sleep(g[me]);
		}
		/* A test could finish the work itself; a cancellation only looks. */
		GIVES(-EALREADY, shmbell_request_cancel(g[0], out.request));
		GIVES(-EALREADY, shmbell_request_cancel(g[1], in.request));
		OK(collect(&out, NULL));
		RECEIVES(&in, NULL, 0, i, sizes[i]);
	}
}

static void run_event_loop(struct shmbell_group *g)
{
	enum {
		COUNT = 400
	};
	static struct shmbell_request *requests[COUNT];
	static struct transfer t[COUNT];
	struct shmbell_completion done[7];
	int peer = !shmbell_rank(g), found;

	for (int i = 0; i < COUNT; i++) {
		size_t bytes = i / 2 == 150 ? OVERSIZE : mostly_small(i / 2);

		t[i] = i % 2 ? post(g, peer, i / 2, bytes) : start_send(g, peer, i / 2, bytes);
		requests[i] = t[i].request;
	}
	for (int left = COUNT; left; left -= found) {
		found = shmbell_request_test_some(g, requests, COUNT, done, ARRAY_SIZE(done));
		CHECK_GE(found, 0);
		for (int i = 0; i < found; i++) {
			struct transfer *one = &t[done[i].index];

			CHECK_EQ(done[i].result, 0);
			CHECK(pattern_holds(one->data, one->bytes, done[i].index / 2));
			free(one->data);
		}
		if (!found && would_sleep(g))
			CHECK(readable(shmbell_fd(g), PATIENCE));
	}
}

CASE(two_event_loops_never_sleep_through_a_completion, MESSAGES | POLL)
{
	ON_ALL_RANKS(run_event_loop, 2, SMALL_STORE);
	ON_ALL_RANKS(run_event_loop, 2, SMALL_STORE, STEPWISE);
}

static _Atomic int next_thread;

static int trade_on_own_tag(struct shmbell_group *g, int64_t timeout)
{
	int peer = !shmbell_rank(g), tag = next_thread++;

	for (int i = 0; i < 200; i++) {
		struct transfer out = start_send(g, peer, tag, mostly_small(i));
		struct transfer in = post(g, peer, tag, mostly_small(i));

		RECEIVES(&in, NULL, peer, tag, mostly_small(i));
		OK(collect(&out, NULL));
	}
	return 0;
}

static void trade_on_threads(struct shmbell_group *g)
{
	struct background jobs[4];

	for (size_t i = 0; i < ARRAY_SIZE(jobs); i++)
		background(&jobs[i], trade_on_own_tag, g);
	for (size_t i = 0; i < ARRAY_SIZE(jobs); i++)
		FINISHES(0, &jobs[i]);
}

CASE(threads_wait_for_their_own_requests, MESSAGES)
{
	ON_ALL_RANKS(trade_on_threads, 2, SMALL_STORE);
}

/* The leak check at the end of a case under ASan sees whatever is not freed. */
CASE(leaving_frees_requests_and_claims_at_every_stage, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 3, SMALL_STORE, STEPWISE),
			     *b = JOIN(1, 3, SMALL_STORE, STEPWISE);
	struct shmbell_message *claims[3];
	struct shmbell_request *claimed;
	struct transfer t[11], told[2];
	char room[8];

	t[0] = start_send(b, 0, 0, 8);
	t[1] = start_send(b, 0, 1, 8);
	t[2] = start_send(b, 0, 2, OVERSIZE);
	exchange(a, b);
	for (int i = 0; i < 3; i++)
		OK(shmbell_claim(a, 1, i, SHMBELL_WHOLE_TAG, &claims[i], NULL, 0));
	OK(shmbell_irecv_claimed(a, &claims[0], room, sizeof(room), &claimed));
	t[3] = start_send(a, 1, 3, 8);
	t[4] = start_send(a, 1, 4, OVERSIZE);
	t[5] = start_send(a, 2, 5, 8);
	t[6] = post(a, 1, 6, LARGE);
	t[7] = post_masked(a, SHMBELL_ANY_RANK, 0x700, 0xf00, 8);
	t[8] = post(a, 2, 8, 8);
	OK(shmbell_request_cancel(a, t[8].request));
	t[9] = start_send(a, 0, 9, OVERSIZE);
	t[10] = start_send(a, 1, 10, LARGE);
	told[0] = start_send(b, 0, 6, LARGE);
	told[1] = post(b, 0, 10, LARGE);
	for (int i = 0; i < 2; i++) {
		progress(b);
		progress(a);
	}
	leave(a);

	for (size_t i = 3; i < ARRAY_SIZE(t); i++)
		free(t[i].data);
	OK(collect(&t[0], NULL));
	OK(collect(&t[1], NULL));
	GIVES(-EPIPE, collect(&t[2], NULL));
	GIVES(-EPIPE, collect(&told[0], NULL));
	GIVES(-EPIPE, collect(&told[1], NULL));
	OK(take_next(b, 0, 3, 8));
	GIVES(-EPIPE, recv_nothing(b, 0, 0));
}

CASE(a_forked_child_cannot_use_requests, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct transfer in = post(b, 0, 1, 8);
	struct shmbell_completion done;
	struct shmbell_message *message;
	struct shmbell_request *request;
	pid_t child = SYS(fork());
	int status;

	if (!child) {
		GIVES(-ECHILD, shmbell_isend(a, 1, 1, NULL, 0, &request));
		GIVES(-ECHILD, shmbell_isendv(a, 1, 1, NULL, 0, &request));
		GIVES(-ECHILD, shmbell_sendv(a, 1, 1, NULL, 0, 0));
		GIVES(-ECHILD, shmbell_irecv(b, 0, 1, 0, NULL, 0, &request));
		GIVES(-ECHILD, shmbell_request_wait(b, &in.request, NULL, 0));
		GIVES(-ECHILD, shmbell_request_test_some(b, &in.request, 1, &done, 1));
		GIVES(-ECHILD, shmbell_request_wait_any(b, &in.request, 1, &done, 0));
		GIVES(-ECHILD, shmbell_request_wait_all(b, &in.request, 1, &done, 0));
		GIVES(-ECHILD, shmbell_request_cancel(b, in.request));
		GIVES(-ECHILD, shmbell_sendrecv(a, 1, 1, NULL, 0, 1, 1, NULL, 0, NULL, 0));
		GIVES(-ECHILD, shmbell_poll(b, SHMBELL_READY_MESSAGE, 0, 0));
		GIVES(-ECHILD, shmbell_probe(b, 0, 1, 0, NULL, 0));
		GIVES(-ECHILD, shmbell_claim(b, 0, 1, 0, &message, NULL, 0));
		shmbell_leave(b);
		_exit(0);
	}
	SYS(waitpid(child, &status, 0));
	CHECK_EQ(status, 0);
	OK(put(a, 1, 1, 8));
	RECEIVES(&in, NULL, 0, 1, 8);
}

/*
 * The receive from @other may end before it has looked at @sender, and the one from @sender looks
 * only at the message that it matches.
 */
static void match_amid_news(struct shmbell_group *g, struct shmbell_group *sender,
			    struct shmbell_group *other)
{
	struct transfer out = start_send(sender, 0, 1, OVERSIZE), in;

	exchange(g, sender);
	/* This leaves the turn with the rank after @sender. */
	OK(shmbell_ring(sender, 0, 1));
	CHECK_EQ(bells_rung(g), 1);

	OK(shmbell_ring(sender, 0, 2));
	GIVES(1, emit(sender, 0, 3, SMALL));
	OK(put(other, 0, 2, 8));
	OK(take(g, shmbell_rank(other), 2, 8));
	in = post(g, shmbell_rank(sender), 1, OVERSIZE);
	OK(shmbell_wait(g, 2, NULL, 0));
	CONSUME(g, shmbell_rank(sender), 3, SMALL, 0);
	RECEIVES(&in, sender, shmbell_rank(sender), 1, OVERSIZE);
	OK(collect(&out, g));
}

CASE(matching_a_stored_message_hides_no_bell_or_frame, MESSAGES | BELLS | LOANS)
{
	struct shmbell_group *g = JOIN(0, 3, SMALL_STORE, LENDING, STEPWISE);
	struct shmbell_group *a = JOIN(1, 3, LENDING, STEPWISE), *b = JOIN(2, 3, LENDING, STEPWISE);

	match_amid_news(g, a, b);
}
