// SPDX-License-Identifier: MIT
/* Waiting for any or all of several requests, and sending and receiving in one call. */
#include "requests.h"

#define COUNT 5
#define SENT SHMBELL_STATUS_SENT
#define RECEIVED SHMBELL_STATUS_RECEIVED

/* Entry n receives the tag n into data[n], but the first and the last stay NULL. */
static struct shmbell_request *requests[COUNT];
static struct shmbell_completion done[COUNT];
static uint64_t data[COUNT];

static void post_all(struct shmbell_group *g, shmbell_peer from)
{
	memset(done, 0xff, sizeof(done));
	for (int i = 1; i < COUNT - 1; i++)
		OK(shmbell_irecv(g, from, i, SHMBELL_WHOLE_TAG, &data[i], 8, &requests[i]));
}

static int still_there(void)
{
	int count = 0;

	for (int i = 0; i < COUNT; i++)
		count += !!requests[i];
	return count;
}

static int wait_any(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_request_wait_any(g, requests, COUNT, done, timeout);
}

static int wait_all(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_request_wait_all(g, requests, COUNT, done, timeout);
}

static void collected(const struct shmbell_completion *completion, int index, int result)
{
	CHECK_EQ(completion->index, index);
	CHECK_EQ(completion->result, result);
	CHECK(!completion->reserved && !requests[index]);
	if (result)
		return;
	DESCRIBES(&completion->status, 1, index, 8);
	CHECK(pattern_holds(&data[index], 8, index));
}

CASE(a_set_without_requests_is_not_waited_for, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 1);

	GIVES(0, wait_any(g, SHMBELL_FOREVER));
	GIVES(0, wait_all(g, SHMBELL_FOREVER));
	GIVES(0, shmbell_request_wait_any(g, requests, 0, done, SHMBELL_FOREVER));
	GIVES(0, shmbell_request_wait_all(g, requests, 0, NULL, SHMBELL_FOREVER));
}

CASE(a_wait_for_any_collects_one_at_a_time, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct background job;
	int first;

	post_all(a, 1);
	GIVES(-EAGAIN, wait_any(a, 0));
	GIVES(-ETIMEDOUT, wait_any(a, BRIEF));
	block(&job, wait_any, a);
	OK(put(b, 0, 2, 8));
	FINISHES(1, &job);
	collected(done, 2, 0);
	CHECK(done[1].index == UINT64_MAX);

	OK(put(b, 0, 3, 8));
	OK(put(b, 0, 1, 8));
	GIVES(1, wait_any(a, PATIENCE));
	first = (int)done->index;
	collected(done, first, 0);
	CHECK_EQ(still_there(), 1);
	GIVES(1, wait_any(a, PATIENCE));
	collected(done, 4 - first, 0);
	GIVES(0, wait_any(a, PATIENCE));
}

CASE(a_wait_for_any_gives_a_failure_in_the_completion, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct shmbell_request *doomed;
	struct background job;

	post_all(a, 1);
	OK(put(b, 0, 1, 9));
	GIVES(1, wait_any(a, PATIENCE));
	collected(done, 1, -EMSGSIZE);
	DESCRIBES(&done->status, 1, 1, 9);

	doomed = requests[3];
	block(&job, wait_any, a);
	OK(shmbell_request_cancel(a, doomed));
	FINISHES(1, &job);
	collected(done, 3, -ECANCELED);

	block(&job, wait_any, a);
	leave(b);
	FINISHES(1, &job);
	collected(done, 2, -EPIPE);
	CHECK_EQ(done->status.flags, SHMBELL_STATUS_LEFT);
}

CASE(a_wait_for_all_collects_all_or_none, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct background job;

	post_all(a, 1);
	OK(put(b, 0, 3, 8));
	OK(put(b, 0, 1, 8));
	GIVES(-EAGAIN, wait_all(a, 0));
	GIVES(-ETIMEDOUT, wait_all(a, BRIEF));
	SAYS("rank 1");
	block(&job, wait_all, a);
	shmbell_interrupt(a);
	FINISHES(-ECANCELED, &job);
	CHECK_EQ(still_there(), 3);

	GIVES(1, shmbell_clear_interrupt(a));
	block(&job, wait_all, a);
	OK(put(b, 0, 2, 8));
	FINISHES(0, &job);
	for (int i = 1; i < COUNT - 1; i++)
		collected(&done[i], i, 0);
}

CASE(a_wait_for_all_outlasts_a_failure_and_gives_the_first, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);

	post_all(a, 1);
	OK(put(b, 0, 2, 9));
	GIVES(-ETIMEDOUT, wait_all(a, BRIEF));
	OK(put(b, 0, 1, 8));
	leave(b);
	GIVES(-EMSGSIZE, wait_all(a, PATIENCE));
	collected(&done[1], 1, 0);
	collected(&done[2], 2, -EMSGSIZE);
	collected(&done[3], 3, -EPIPE);
}

static void overfill(struct shmbell_group *g)
{
	for (;;)
		OK(shmbell_send(g, 0, 99, NULL, 0, SHMBELL_FOREVER));
}

CASE(a_set_behind_a_full_store_says_so, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 2, SMALL_STORE);

	post_all(g, 1);
	SPAWN(overfill, 1, 2);
	GIVES(-ENOBUFS, wait_any(g, PATIENCE));
	GIVES(-ENOBUFS, wait_all(g, PATIENCE));
	CHECK_EQ(still_there(), 3);
}

CASE(a_refused_wait_leaves_the_set_alone, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);

	post_all(a, 1);
	for (int i = 1; i < COUNT - 1; i++)
		OK(put(b, 0, i, 8));
	GIVES(-EINVAL, wait_any(a, -1));
	GIVES(-EINVAL, wait_all(a, -1));
	GIVES(-EINVAL, wait_any(NULL, 0));
	GIVES(-EINVAL, wait_all(NULL, 0));
	GIVES(-EINVAL, shmbell_request_wait_any(a, NULL, 1, done, 0));
	GIVES(-EINVAL, shmbell_request_wait_all(a, NULL, 1, done, 0));
	CHECK_EQ(still_there(), 3);
	OK(shmbell_request_wait_all(a, requests, COUNT, NULL, PATIENCE));
	CHECK_EQ(still_there(), 0);
}

/* The even ranks wait for all at once, and the odd ones for one after another. */
static void exchange_with_all(struct shmbell_group *g)
{
	struct shmbell_request *set[8];
	struct transfer t[8];
	int me = shmbell_rank(g);

	for (int i = 0; i < 8; i++) {
		t[i] = i < 4 ? start_send(g, i, me, OVERSIZE) : post(g, i - 4, i - 4, OVERSIZE);
		set[i] = t[i].request;
	}
	for (int i = 0; me % 2 && i < 8; i++) {
		GIVES(1, shmbell_request_wait_any(g, set, 8, done, PATIENCE));
		CHECK_EQ(done->result, 0);
	}
	OK(shmbell_request_wait_all(g, set, 8, NULL, PATIENCE));
	for (int i = 0; i < 8; i++) {
		CHECK(!set[i] && pattern_holds(t[i].data, OVERSIZE, i < 4 ? me : i - 4));
		free(t[i].data);
	}
}

CASE(either_wait_advances_the_whole_set, MESSAGES)
{
	ON_ALL_RANKS(exchange_with_all, 4, SMALL_STORE);
	ON_ALL_RANKS(exchange_with_all, 4, SMALL_STORE, STEPWISE);
}

static struct shmbell_status status;

/* Send the pattern of the tag 1, and receive that of the tag 2. */
static int trade(struct shmbell_group *g, shmbell_peer to, size_t bytes, shmbell_peer from,
		 size_t capacity, int64_t timeout)
{
	void *out = allocate(bytes), *in = allocate(capacity);
	int result;

	memset(&status, 0xff, sizeof(status));
	pattern_fill(out, bytes, 1);
	result = shmbell_sendrecv(g, to, 1, out, bytes, from, 2, in, capacity, &status, timeout);
	if (result != -EINVAL && (status.flags & RECEIVED))
		CHECK(status.tag == 2 && pattern_holds(in, status.bytes, 2));
	explicit_bzero(out, bytes);
	free(out);
	free(in);
	return result;
}

static void shift_round_the_ring(struct shmbell_group *g)
{
	static const size_t sizes[] = { 0, 8, KIB + 1, 100 * KIB, OVERSIZE };
	int me = shmbell_rank(g), ranks = shmbell_ranks(g);
	int next = (me + 1) % ranks, previous = (me + ranks - 1) % ranks;
	void *out = allocate(OVERSIZE), *in = allocate(OVERSIZE);

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		pattern_fill(out, sizes[i], me + i);
		OK(shmbell_sendrecv(g, next, i, out, sizes[i], i % 2 ? SHMBELL_ANY_RANK : previous,
				    SHMBELL_ANY_TAG, in, OVERSIZE, &status, PATIENCE));
		CHECK_EQ(status.flags, SENT | RECEIVED);
		CHECK(status.rank == previous && status.tag == i && status.bytes == sizes[i]);
		CHECK(pattern_holds(in, sizes[i], previous + i));
	}
	OK(shmbell_sendrecv(g, next, 0, NULL, 0, previous, 0, NULL, 0, NULL, PATIENCE));
	free(out);
	free(in);
}

CASE(a_ring_shifts_messages_that_are_larger_than_the_store, MESSAGES)
{
	for (int ranks = 1; ranks <= 3; ranks++)
		ON_ALL_RANKS(shift_round_the_ring, ranks, SMALL_STORE);
	ON_ALL_RANKS(shift_round_the_ring, 3, SMALL_STORE, STEPWISE);
}

CASE(a_timeout_tells_which_half_was_done_and_undoes_the_other, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2, SMALL_STORE);

	GIVES(-ETIMEDOUT, trade(a, 1, OVERSIZE, 1, 8, BRIEF));
	CHECK_EQ(status.flags, 0);

	OK(put(b, 0, 2, 8));
	OK(shmbell_probe(a, 1, 0, 0, NULL, PATIENCE));
	GIVES(-ETIMEDOUT, trade(a, 1, OVERSIZE, 1, 8, BRIEF));
	CHECK_EQ(status.flags, RECEIVED);
	CHECK(status.rank == 1 && status.bytes == 8);

	GIVES(-ETIMEDOUT, trade(a, 1, 8, 1, 8, BRIEF));
	CHECK_EQ(status.flags, SENT);
	GIVES(-EAGAIN, trade(a, 1, 7, 1, 8, 0));
	CHECK_EQ(status.flags, SENT);

	OK(put(b, 0, 2, 6));
	OK(take_next(a, 1, 2, 6));
	exchange(a, b);
	OK(take_next(b, 0, 1, 8));
	OK(take_next(b, 0, 1, 7));
	GIVES(-EAGAIN, recv_nothing(b, 0, 0));
}

CASE(a_receive_that_fails_cancels_the_send, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 3), *b = JOIN(1, 3, SMALL_STORE), *c = JOIN(2, 3);

	OK(put(c, 0, 2, 9));
	GIVES(-EMSGSIZE, trade(a, 1, OVERSIZE, 2, 8, PATIENCE));
	DESCRIBES(&status, 2, 2, 9);
	OK(take_next(a, 2, 2, 9));

	leave(c);
	GIVES(-EPIPE, trade(a, 1, OVERSIZE, 2, 8, PATIENCE));
	SAYS("rank 2");
	CHECK(status.rank == 2 && status.flags == SHMBELL_STATUS_LEFT);
	exchange(a, b);
	GIVES(-EAGAIN, recv_nothing(b, 0, 0));
}

static int trade_long_with_1_and_2(struct shmbell_group *g, int64_t timeout)
{
	return trade(g, 1, OVERSIZE, 2, 8, timeout);
}

CASE(a_send_that_fails_cancels_the_receive, MESSAGES | DEATHS)
{
	struct shmbell_group *a = JOIN(0, 3), *c = JOIN(2, 3);
	pid_t victim = SPAWN(idle, 1, 3, SMALL_STORE);
	struct background job;

	block(&job, trade_long_with_1_and_2, a);
	kill_rank(victim);
	FINISHES(-ECONNRESET, &job);
	CHECK(mentions(job.error, "rank 1"));
	CHECK(!(status.flags & (SENT | RECEIVED)));
	OK(put(c, 0, 2, 8));
	OK(take_next(a, 2, 2, 8));
}

CASE(a_refused_sendrecv_does_neither_half, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	char room[8];

	OK(put(b, 0, 2, 8));
	GIVES(-EINVAL, trade(NULL, 1, 8, 1, 8, 0));
	GIVES(-EINVAL, trade(a, 2, 8, 1, 8, 0));
	GIVES(-EINVAL, trade(a, SHMBELL_ANY_RANK, 8, 1, 8, 0));
	GIVES(-EINVAL, trade(a, 1, 8, 2, 8, 0));
	GIVES(-EINVAL, trade(a, 1, 8, 1, 8, -1));
	GIVES(-EINVAL, shmbell_sendrecv(a, 1, SHMBELL_ANY_TAG, "", 1, 1, 2, room, 8, NULL, 0));
	GIVES(-EINVAL, shmbell_sendrecv(a, 1, 1, NULL, 1, 1, 2, room, 8, NULL, 0));
	GIVES(-EINVAL, shmbell_sendrecv(a, 1, 1, "", 1, 1, 2, NULL, 8, NULL, 0));
	OK(take_next(a, 1, 2, 8));
	GIVES(-ETIMEDOUT, recv_nothing(b, 0, BRIEF));
}
