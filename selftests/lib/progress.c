// SPDX-License-Identifier: MIT
/* Requests that advance while their caller makes no call, and the one thread that advances them. */
#include <sys/wait.h>

#include "requests.h"

static void start_sends_and_idle(struct shmbell_group *g)
{
	static struct transfer out[3];

	for (size_t i = 0; i < ARRAY_SIZE(out); i++)
		out[i] = start_send(g, 0, i, i == 1 ? 8 : LARGE);
	reach(1);
	idle(g);
}

CASE(sends_advance_while_their_caller_makes_no_call, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 2, SMALL_STORE);

	SPAWN(start_sends_and_idle, 1, 2);
	await(1);
	OK(take_next(g, 1, 0, LARGE));
	OK(take_next(g, 1, 1, 8));
	/* By now the sender's thread has gone to sleep. */
	nap(BRIEF);
	OK(take_next(g, 1, 2, LARGE));
}

static void post_and_pause(struct shmbell_group *g)
{
	struct transfer in[] = { post(g, 0, 1, LARGE), post(g, SHMBELL_ANY_RANK, 2, LARGE) };

	await(1);
	RECEIVES(&in[0], NULL, 0, 1, LARGE);
	RECEIVES(&in[1], NULL, 0, 2, LARGE);
}

CASE(receives_advance_while_their_caller_makes_no_call, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t receiver = SPAWN(post_and_pause, 1, 2, SMALL_STORE);

	OK(put(g, 1, 1, LARGE));
	nap(BRIEF);
	OK(put(g, 1, 2, LARGE));
	reach(1);
	reap(receiver);
}

CASE(a_send_behind_a_full_queue_or_before_the_first_holder_advances, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b;
	struct transfer out = start_send(a, 1, 7, 8);
	int queued;

	nap(BRIEF);
	b = JOIN(1, 2);
	OK(take_next(b, 0, 7, 8));
	OK(collect(&out, NULL));

	queued = fill_queue(a, 1, KIB);
	out = start_send(a, 1, queued, KIB);
	nap(BRIEF);
	for (int tag = 0; tag <= queued; tag++)
		OK(take_next(b, 0, tag, KIB));
	OK(collect(&out, NULL));
}

/* Each rank enters the second group's barrier only once its part of the transfer is under way. */
static void send_across_a_barrier(struct shmbell_group *g)
{
	int me = shmbell_rank(g);
	struct shmbell_group *other = JOIN_AT(text("%s-other", address), me, 2);
	struct transfer t;

	if (me) {
		t = start_send(g, 0, 1, LARGE);
		OK(shmbell_barrier(other, PATIENCE));
		OK(collect(&t, NULL));
		OK(put(g, 0, 2, LARGE));
		OK(shmbell_barrier(other, PATIENCE));
	} else {
		OK(take(g, 1, 1, LARGE));
		OK(shmbell_barrier(other, PATIENCE));
		t = post(g, 1, 2, LARGE);
		OK(shmbell_barrier(other, PATIENCE));
		RECEIVES(&t, NULL, 1, 2, LARGE);
	}
	leave(other);
}

CASE(requests_advance_while_their_caller_waits_in_another_group, MESSAGES | COLLECTIVES | NAMES)
{
	ON_ALL_RANKS(send_across_a_barrier, 2, SMALL_STORE);
}

/* The thread takes over after about a millisecond without calls. These stop all round that time. */
CASE(the_thread_takes_over_whenever_the_calls_stop, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2, SMALL_STORE), *b = JOIN(1, 2, SMALL_STORE);
	uint64_t seed = test_seed();

	for (int round = 0; round < 60; round++) {
		struct transfer t =
			round % 2 ? post(a, 1, round, OVERSIZE) : start_send(a, 1, round, OVERSIZE);

		for (int calls = (int)random_below(&seed, 4); calls--;) {
			nap(random_below(&seed, 2 * MS));
			if (calls % 2)
				progress(a);
			else
				GIVES(-ETIMEDOUT, shmbell_recv(a, 1, 99, NULL, 0, NULL, MS / 2));
		}
		if (round % 2) {
			OK(put(b, 0, round, OVERSIZE));
			RECEIVES(&t, NULL, 1, round, OVERSIZE);
		} else {
			OK(take(b, 0, round, OVERSIZE));
			OK(collect(&t, NULL));
		}
	}
}

/* Some of these calls time out when they have told the peers that they will sleep, and not yet slept. */
CASE(the_thread_goes_on_after_a_call_that_nearly_slept, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2, SMALL_STORE), *b = JOIN(1, 2, SMALL_STORE);

	for (int64_t timeout = 500; timeout < 50000; timeout += timeout / 16) {
		struct transfer t = start_send(a, 1, 1, OVERSIZE);

		nap(3 * MS);
		GIVES(-ETIMEDOUT, shmbell_recv(a, 1, 99, NULL, 0, NULL, timeout));
		OK(take(b, 0, 1, OVERSIZE));
		OK(collect(&t, NULL));
	}
}

/* What the thread has dealt with is still news to the program. */
static void has_news(struct shmbell_group *g)
{
	nap(BRIEF);
	CHECK(readable(shmbell_fd(g), PATIENCE));
	GIVES(-EBUSY, shmbell_arm(g));
}

CASE(requests_of_an_armed_group_advance_and_its_descriptor_tells, MESSAGES | POLL)
{
	struct shmbell_group *a = JOIN(0, 2, SMALL_STORE), *b = JOIN(1, 2, SMALL_STORE);
	struct transfer t = start_send(a, 1, 1, LARGE);

	settle(a);
	OK(take(b, 0, 1, LARGE));
	has_news(a);
	OK(collect(&t, NULL));

	for (size_t bytes = 8; bytes <= LARGE; bytes *= KIB) {
		t = post(a, 1, 2, bytes);
		settle(a);
		nap(BRIEF);
		OK(put(b, 0, 2, bytes));
		has_news(a);
		RECEIVES(&t, NULL, 1, 2, bytes);
	}
}

CASE(the_thread_hides_no_other_event_from_an_armed_descriptor, MESSAGES | POLL)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct transfer in = post(a, 1, 1, 8);

	settle(a);
	nap(BRIEF);
	OK(put(b, 0, 2, 8));
	has_news(a);
	OK(take(a, 1, 2, 8));
	if (has(BELLS)) {
		settle(a);
		nap(BRIEF);
		OK(shmbell_ring(b, 0, 1));
		has_news(a);
		OK(wait_nothing(a, 0));
	}
	abandon(&in);
}

CASE(requests_of_a_one_thread_group_advance_only_in_its_calls, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2, SMALL_STORE, .flags = SHMBELL_ONE_THREAD);
	struct shmbell_group *b = JOIN(1, 2, SMALL_STORE);
	struct transfer out = start_send(a, 1, 1, LARGE), in = post(b, 0, 1, LARGE);

	GIVES(-ETIMEDOUT, shmbell_request_wait(b, &in.request, NULL, 10 * BRIEF));
	OK(collect(&out, NULL));
	RECEIVES(&in, a, 0, 1, LARGE);

	in = post(a, 1, 2, LARGE);
	out = start_send(b, 0, 2, LARGE);
	GIVES(-ETIMEDOUT, shmbell_request_wait(b, &out.request, NULL, 10 * BRIEF));
	RECEIVES(&in, NULL, 1, 2, LARGE);
	OK(collect(&out, a));
}

static int count_library_threads(void)
{
	struct numbers threads;
	int count = 0;

	list_threads(getpid(), &threads);
	for (int i = 0; i < threads.count; i++)
		count += !strncmp(thread_field(threads.at[i], "Name"), "shmbell", 7);
	return count;
}

CASE(one_thread_serves_all_groups_and_ends_with_the_last, MESSAGES | POLL)
{
	struct shmbell_group *g[4];
	struct transfer in[4];

	for (int round = 0; round < 2; round++) {
		for (int rank = 0; rank < 4; rank++) {
			g[rank] = JOIN(rank, 4, SMALL_STORE);
			in[rank] = post(g[rank], SHMBELL_ANY_RANK, 1, LARGE);
			settle(g[rank]);
		}
		if (has(NAMES))
			leave(JOIN_AT(text("%s-other", address), 0, 1));
		EVENTUALLY(thread_named("shmbell-work"));
		for (int rank = 3; rank >= 0; rank--) {
			/* The CPU edition has its own copy of shmbell, and takes a thread to finalise. */
			if (scheme_is("hccl:"))
				EVENTUALLY(count_library_threads() == 2);
			else
				CHECK_EQ(count_library_threads(), 1);
			OK(put(g[0], rank, 1, LARGE));
			RECEIVES(&in[rank], NULL, 0, 1, LARGE);
			leave(g[rank]);
		}
		EVENTUALLY(!count_library_threads());
	}
}

CASE(a_forked_child_gets_a_thread_of_its_own, MESSAGES | FORK)
{
	struct shmbell_group *g;
	struct transfer in;
	pid_t child;
	int status;

	REQUIRE(!SANITIZED, "TSan allows no thread in the child of a process that has threads");
	g = JOIN(0, 2, SMALL_STORE);
	in = post(g, 1, 1, LARGE);
	child = SYS(fork());
	if (!child) {
		struct transfer out;

		OK(shmbell_join(address, CONFIG(1, 2), &g));
		out = start_send(g, 0, 1, LARGE);
		await(1);
		OK(collect(&out, NULL));
		shmbell_leave(g);
		_exit(0);
	}
	RECEIVES(&in, NULL, 1, 1, LARGE);
	reach(1);
	SYS(waitpid(child, &status, 0));
	CHECK_EQ(status, 0);
}
