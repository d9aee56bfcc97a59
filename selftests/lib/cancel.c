// SPDX-License-Identifier: MIT
/* Cancelling requests before, during and after their transfer. */
#include "requests.h"

static const size_t sizes[] = { 8, KIB + 1, 40 * KIB, 200 * KIB + 1, OVERSIZE };

/* Let the sender and the receiver make progress in turn, @steps times in all. */
static void take_steps(struct shmbell_group *a, struct shmbell_group *b, int steps)
{
	CHECK_LE(steps, 10000);
	for (int i = 0; i < steps; i++)
		progress(i % 2 ? a : b);
}

/* The first steps of a transfer all differ; the later ones are alike. */
static int more_steps(int steps)
{
	return steps + 1 + steps / 4;
}

static bool cancels(struct transfer *t)
{
	int result = shmbell_request_cancel(t->g, t->request);

	if (result)
		GIVES(-EALREADY, result);
	return !result;
}

CASE(a_cancelled_receive_consumes_nothing, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct transfer in[] = { post(b, 0, 1, 8), post(b, 0, 1, 8), post(b, 0, 1, 8) };

	OK(shmbell_request_cancel(b, in[1].request));
	GIVES(-EALREADY, shmbell_request_cancel(b, in[1].request));
	for (int i = 0; i < 3; i++)
		OK(put(a, 1, 1, i));
	RECEIVES(&in[2], NULL, 0, 1, 1);
	RECEIVES(&in[0], NULL, 0, 1, 0);
	GIVES(-ECANCELED, collect(&in[1], NULL));
	OK(take(b, 0, 1, 2));
}

CASE(a_complete_request_keeps_its_result, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2, STEPWISE), *b = JOIN(1, 2, STEPWISE);
	struct transfer narrow = post(b, 0, 1, 7), in = post(b, 0, 1, 8);
	struct transfer out = start_send(a, 1, 1, 8);

	exchange(a, b);
	CHECK(!cancels(&out) && !cancels(&narrow) && !cancels(&in));
	OK(collect(&out, NULL));
	GIVES(-EMSGSIZE, collect(&narrow, NULL));
	RECEIVES(&in, NULL, 0, 1, 8);
}

CASE(sends_that_wait_their_turn_can_be_cancelled, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b;
	struct transfer out[10];

	for (size_t i = 0; i < ARRAY_SIZE(out); i++)
		out[i] = start_send(a, 1, i, sizes[i % ARRAY_SIZE(sizes)]);
	for (size_t i = 0; i < ARRAY_SIZE(out); i += 3)
		abandon(&out[i]);
	b = JOIN(1, 2);
	for (size_t i = 0; i < ARRAY_SIZE(out); i++) {
		if (i % 3) {
			NEXT_IS(b, a, i, out[i].bytes);
			OK(collect(&out[i], b));
		}
	}
	exchange(a, b);
	GIVES(-EAGAIN, recv_nothing(b, 0, 0));
}

/* Gives whether it was in time. Either way the receives get what was sent, in their order. */
static bool cancel_send_after(struct shmbell_group *a, struct shmbell_group *b, size_t bytes,
			      int steps, bool posted)
{
	struct transfer out, in[2];
	bool cancelled;

	for (int i = 0; posted && i < 2; i++)
		in[i] = post(b, 0, SHMBELL_ANY_TAG, bytes);
	out = start_send(a, 1, 1, bytes);
	take_steps(a, b, steps);
	cancelled = cancels(&out);
	GIVES(cancelled ? -ECANCELED : 0, collect(&out, NULL));

	out = start_send(a, 1, 2, bytes - 1);
	for (int i = 0; !posted && i < 2; i++)
		in[i] = post(b, 0, SHMBELL_ANY_TAG, bytes);
	if (!cancelled)
		RECEIVES(&in[0], a, 0, 1, bytes);
	RECEIVES(&in[!cancelled], a, 0, 2, bytes - 1);
	OK(collect(&out, b));
	if (cancelled)
		abandon(&in[1]);
	GIVES(-EAGAIN, recv_nothing(b, 0, 0));
	return cancelled;
}

static void cancel_sends(struct shmbell_group *a, struct shmbell_group *b, bool posted)
{
	int steps = 0;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		for (steps = 0; cancel_send_after(a, b, sizes[i], steps, posted);)
			steps = more_steps(steps);
	CHECK_GE(steps, 2);
}

CASE(a_send_into_a_receive_is_cancelled_at_any_stage, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2, STEPWISE);

	cancel_sends(a, JOIN(1, 2, SMALL_STORE, STEPWISE), true);
}

CASE(a_send_into_the_store_is_cancelled_at_any_stage, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2, STEPWISE);

	cancel_sends(a, JOIN(1, 2, STEPWISE), false);
}

CASE(a_receive_that_loses_its_message_takes_one_that_came_meanwhile, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 3, STEPWISE), *b = JOIN(1, 3, STEPWISE),
			     *c = JOIN(2, 3, STEPWISE);
	struct transfer in = post(b, SHMBELL_ANY_RANK, SHMBELL_ANY_TAG, LARGE);
	struct transfer out = start_send(a, 1, 1, LARGE);

	take_steps(a, b, 3);
	OK(put(c, 1, 2, 8));
	progress(b);
	abandon(&out);
	RECEIVES(&in, NULL, 2, 2, 8);
}

/* The message must stay whole, and ahead of the one sent after it. */
static bool cancel_receive_after(struct shmbell_group *a, struct shmbell_group *b, size_t bytes,
				 int steps, bool heir_posted)
{
	struct transfer in = post(b, 0, 1, bytes), heir;
	struct transfer out[] = { start_send(a, 1, 1, bytes), start_send(a, 1, 2, 8) };
	bool cancelled;

	if (heir_posted)
		heir = post(b, 0, 1, bytes);
	take_steps(a, b, steps);
	cancelled = cancels(&in);
	if (cancelled) {
		GIVES(-ECANCELED, collect(&in, NULL));
		if (heir_posted)
			RECEIVES(&heir, a, 0, 1, bytes);
		else
			NEXT_IS(b, a, 1, bytes);
	} else {
		RECEIVES(&in, NULL, 0, 1, bytes);
		if (heir_posted)
			abandon(&heir);
	}
	NEXT_IS(b, a, 2, 8);
	OK(collect(&out[0], b));
	OK(collect(&out[1], b));
	GIVES(-EAGAIN, recv_nothing(b, 0, 0));
	return cancelled;
}

CASE(a_receive_is_cancelled_at_any_stage, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2, STEPWISE), *b = JOIN(1, 2, SMALL_STORE, STEPWISE);
	int steps = 0;

	for (size_t i = 0; i < 2 * ARRAY_SIZE(sizes); i++)
		for (steps = 0; cancel_receive_after(a, b, sizes[i / 2], steps, i % 2);)
			steps = more_steps(steps);
	CHECK_GE(steps, 2);
}

/* Gives whether it came too late, as it may where the sender's thread goes on between the steps. */
static bool give_up(struct transfer *t)
{
	bool late = !cancels(t);

	CHECK(!late || !has(DURABLE));
	GIVES(late ? 0 : -ECANCELED, collect(t, NULL));
	return late;
}

CASE(both_sides_give_up_half_way, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2, STEPWISE), *b = JOIN(1, 2, SMALL_STORE, STEPWISE);

	for (int i = 0; i < 8; i++) {
		struct transfer t[] = { start_send(a, 1, 1, LARGE), post(b, 0, 1, LARGE) };
		bool complete[2];

		take_steps(a, b, i / 2);
		complete[i % 2] = give_up(&t[i % 2]);
		complete[!(i % 2)] = give_up(&t[!(i % 2)]);
		/* Until it hears of the withdrawal, the receiver takes the message to be too long. */
		if (!has(DURABLE))
			exchange(a, b);
		if (complete[0] && !complete[1])
			NEXT_IS(b, a, 1, LARGE);
		t[0] = start_send(a, 1, 2, 100 * KIB);
		NEXT_IS(b, a, 2, 100 * KIB);
		OK(collect(&t[0], b));
	}
}

CASE(cancelled_sends_use_up_nothing, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2, .store_bytes = 4 * KIB);
	struct transfer out = start_send(a, 1, 1, OVERSIZE);

	/* The receiver looks only now and then, so its queue is full at times. */
	for (int i = 1; i <= 3000; i++) {
		OK(shmbell_request_cancel(a, out.request));
		GIVES(-ECANCELED, outcome(&out, NULL));
		OK(shmbell_isend(a, 1, 1, out.data, OVERSIZE, &out.request));
		if (i % 1000 < 200)
			exchange(a, b);
	}
	NEXT_IS(b, a, 1, OVERSIZE);
	OK(collect(&out, b));
	GIVES(-EAGAIN, recv_nothing(b, 0, 0));
}

static struct transfer awaited;

static int collect_awaited(struct shmbell_group *g, int64_t timeout)
{
	return collect(&awaited, NULL);
}

static void cancel_under_a_waiter(struct shmbell_group *g)
{
	struct shmbell_request *request = awaited.request;
	struct background job;

	block(&job, collect_awaited, g);
	OK(shmbell_request_cancel(g, request));
	FINISHES(-ECANCELED, &job);
}

CASE(cancelling_wakes_the_thread_that_waits_for_a_send, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2, SMALL_STORE, STEPWISE);
	struct transfer in = post(b, 0, 2, LARGE);

	awaited = start_send(a, 1, 2, LARGE);
	take_steps(a, b, 2);
	cancel_under_a_waiter(a);
	abandon(&in);
}

CASE(cancelling_wakes_the_thread_that_waits_for_a_receive, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2, STEPWISE), *b = JOIN(1, 2, SMALL_STORE);
	void *room = allocate(LARGE);
	struct transfer out;

	awaited = post(b, 0, 1, 8);
	cancel_under_a_waiter(b);

	/* The sender takes its one step while nothing empties the queue, and so stops half way. */
	out = start_send(a, 1, 3, LARGE);
	GIVES(-ETIMEDOUT, shmbell_recv(b, 0, 3, room, LARGE, NULL, BRIEF));
	progress(a);
	awaited = post(b, 0, 3, LARGE);
	cancel_under_a_waiter(b);
	NEXT_IS(b, a, 3, LARGE);
	OK(collect(&out, b));
	free(room);
}

#define RACES 400
#define RACE_BYTES(tag) ((tag) % 8 ? (size_t)(tag)*61 : 700 * KIB + (tag))

static void dawdle(struct shmbell_group *g, uint64_t *seed)
{
	for (int64_t until = now() + random_below(seed, 100) * US; now() < until;)
		progress(g);
}

/* Sets a bit on the board for each send that succeeds. */
static void send_and_cancel(struct shmbell_group *g)
{
	uint64_t seed = test_seed();

	for (int tag = 0; tag < RACES; tag++) {
		struct transfer out = start_send(g, 0, tag, RACE_BYTES(tag));
		bool cancelled = false;

		dawdle(g, &seed);
		if (random_below(&seed, 2))
			cancelled = cancels(&out);
		GIVES(cancelled ? -ECANCELED : 0, collect(&out, NULL));
		board->value[tag / 32] |= (int64_t)!cancelled << tag % 32;
	}
	OK(put(g, 0, RACES, RACE_BYTES(RACES)));
}

CASE(exactly_the_sends_that_succeed_arrive_while_both_sides_cancel, MESSAGES | BELLS)
{
	struct shmbell_group *g = JOIN(0, 2, SMALL_STORE);
	pid_t peer = SPAWN(send_and_cancel, 1, 2);
	int64_t arrived[RACES / 32 + 1] = {}, tag = -1;
	uint64_t seed = ~test_seed();
	struct background job;

	background(&job, wait_nothing, g);
	while (tag < RACES) {
		struct transfer in = post(g, 1, SHMBELL_ANY_TAG, MIB);

		dawdle(g, &seed);
		if (random_below(&seed, 2) && cancels(&in)) {
			GIVES(-ECANCELED, collect(&in, NULL));
			continue;
		}
		OK(outcome(&in, NULL));
		CHECK((int64_t)in.status.tag > tag && in.status.tag <= RACES);
		tag = (int64_t)in.status.tag;
		CHECK_EQ(in.status.bytes, RACE_BYTES(tag));
		CHECK(pattern_holds(in.data, in.status.bytes, tag));
		free(in.data);
		arrived[tag / 32] |= (int64_t)(tag < RACES) << tag % 32;
	}
	OK(shmbell_ring(g, 0, 1));
	FINISHES(0, &job);
	reap(peer);
	for (size_t i = 0; i < ARRAY_SIZE(arrived); i++)
		CHECK_EQ(arrived[i], board->value[i]);
}
