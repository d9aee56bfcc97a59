// SPDX-License-Identifier: MIT
/*
 * How the work grows with the number of requests and messages. Each case compares the CPU time of one
 * job at two sizes, with a margin that lies half way between the right growth and the next worse.
 */
#include "requests.h"

#define FEW 1000
#define GROWTH 16
#define MANY (FEW * GROWTH)
#define MARGIN 4
#define TRIES 5

/* No byte of these messages ever moves. The store has room for all of their envelopes. */
#define STORE .store_bytes = (8 * MIB)
#define BEYOND_STORE (9 * MIB)

static struct shmbell_group *a, *b;

static int64_t cpu_time(void)
{
	struct timespec time;

	SYS(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time));
	return time.tv_sec * SECOND + time.tv_nsec;
}

/* Gives the CPU time of its measured part. It starts with fresh ranks, which it need not tidy. */
typedef int64_t job_fn(int size, int variant);

static int64_t measure(job_fn *job, int size, int variant)
{
	int64_t time;

	a = JOIN(0, 2, STEPWISE);
	b = JOIN(1, 2, STEPWISE, STORE);
	time = job(size, variant);
	leave(b);
	leave(a);
	return time;
}

/* Other work on the machine can spoil a try. */
static void grows_at_most(int factor, job_fn *job, int variant)
{
	int64_t few, many;

	for (int try = 0; try < TRIES; try++) {
		few = measure(job, FEW, variant);
		many = measure(job, MANY, variant);
		if (many <= few * factor * MARGIN)
			return;
	}
	FAIL("variant %d took %lld us for %d, and %lld us for %d", variant, few / US, FEW,
	     many / US, MANY);
}

enum order {
	OLDEST_FIRST,
	NEWEST_FIRST,
	SCATTERED,
	ORDERS
};

static struct shmbell_request *sends[MANY], *receives[MANY];
static char long_message[BEYOND_STORE];

static void announce(int count)
{
	for (int i = 0; i < count; i++)
		OK(shmbell_isend(a, 1, i, long_message, BEYOND_STORE, &sends[i]));
	exchange(a, b);
}

static void cancel_all(struct shmbell_group *g, struct shmbell_request **requests, int count,
		       enum order order)
{
	const int64_t strides[] = { 1, count - 1, 7919 /* a prime */ };

	for (int i = 0; i < count; i++)
		OK(shmbell_request_cancel(g, requests[i * strides[order] % count]));
}

static int64_t cancel_sends(int count, int order)
{
	int64_t began;

	announce(count);
	began = cpu_time();
	cancel_all(a, sends, count, order);
	exchange(a, b);
	GIVES(-EAGAIN, recv_nothing(b, 0, 0));
	return cpu_time() - began;
}

CASE(cancelling_announced_sends_is_linear, MESSAGES)
{
	for (enum order order = 0; order < ORDERS; order++)
		grows_at_most(GROWTH, cancel_sends, order);
}

static int64_t cancel_receives(int count, int order)
{
	struct shmbell_message *message;
	struct shmbell_status status;
	int64_t began;

	announce(count);
	/* The messages will have to go back in front of this one. */
	OK(put(a, 1, count, 8));
	exchange(a, b);
	for (int i = 0; i < count; i++)
		OK(shmbell_irecv(b, 0, i, SHMBELL_WHOLE_TAG, long_message, BEYOND_STORE,
				 &receives[i]));
	progress(b);
	began = cpu_time();
	cancel_all(b, receives, count, order);
	for (int tag = 0; tag <= count; tag++) {
		OK(shmbell_claim(b, 0, 0, 0, &message, &status, 0));
		CHECK_EQ(status.tag, tag);
	}
	return cpu_time() - began;
}

CASE(cancelling_matched_receives_is_linear, MESSAGES)
{
	for (enum order order = 0; order < ORDERS; order++)
		grows_at_most(GROWTH, cancel_receives, order);
}

/* The receives get their old places back, in front of one that was posted later. */
static int64_t withdraw_from_receives(int count, int order)
{
	static char byte;
	struct shmbell_request *last;
	int64_t began;

	announce(count);
	for (int i = 0; i < count; i++)
		OK(shmbell_irecv(b, 0, 0, 0, long_message, BEYOND_STORE, &receives[i]));
	OK(shmbell_irecv(b, 0, 0, 0, &byte, 1, &last));
	began = cpu_time();
	cancel_all(a, sends, count, order);
	exchange(a, b);
	for (int tag = 0; tag < count; tag++) {
		struct shmbell_status status;

		OK(shmbell_send(a, 1, tag, NULL, 0, PATIENCE));
		exchange(a, b);
		OK(shmbell_request_wait(b, &receives[tag], &status, PATIENCE));
		CHECK_EQ(status.tag, tag);
	}
	return cpu_time() - began;
}

CASE(cancelling_sends_that_receives_have_matched_is_linear, MESSAGES)
{
	for (enum order order = 0; order < ORDERS; order++)
		grows_at_most(GROWTH, withdraw_from_receives, order);
}

static void probe_with_masks(int masks, uint64_t tag)
{
	struct shmbell_status status;

	for (int i = 0; i < masks; i++) {
		OK(shmbell_probe(b, i % 2 ? 0 : SHMBELL_ANY_RANK, tag,
				 UINT32_MAX | 1ULL << (32 + i), &status, 0));
		CHECK_EQ(status.tag, tag);
	}
}

static int64_t probe_the_newest(int count, int masks)
{
	int64_t began;

	for (int tag = 0; tag < count; tag++) {
		OK(put(a, 1, tag, 0));
		if (tag % 10 == 0)
			progress(b);
	}
	exchange(a, b);
	/* The first use of a mask may look at every message. */
	probe_with_masks(masks, count - 1);
	began = cpu_time();
	for (int round = 1; round <= 200; round++)
		probe_with_masks(masks, count - round);
	return cpu_time() - began;
}

CASE(probes_with_many_masks_do_not_search_the_store, MESSAGES)
{
	grows_at_most(1, probe_the_newest, 5);
	grows_at_most(1, probe_the_newest, 16);
}
