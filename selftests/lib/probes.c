// SPDX-License-Identifier: MIT
/* Probes, claims, and what becomes of them when the sender ends or gives up. */
#include "requests.h"

static const size_t sizes[] = { 0, 8, KIB, KIB + 1, 40 * KIB, OVERSIZE };

static int probe(struct shmbell_group *g, shmbell_peer from, uint64_t tag,
		 struct shmbell_status *status)
{
	return shmbell_probe(g, from, tag, SHMBELL_WHOLE_TAG, status, 0);
}

static struct shmbell_message *claim(struct shmbell_group *g, int from, uint64_t tag, size_t bytes)
{
	struct shmbell_message *message = NULL;
	struct shmbell_status status;

	OK(shmbell_claim(g, from, tag, SHMBELL_WHOLE_TAG, &message, &status, PATIENCE));
	CHECK(message);
	DESCRIBES(&status, from, tag, bytes);
	return message;
}

static struct transfer post_claimed(struct shmbell_group *g, struct shmbell_message *message,
				    size_t capacity)
{
	struct transfer t = { .g = g, .data = allocate(capacity), .bytes = capacity };

	OK(shmbell_irecv_claimed(g, &message, t.data, capacity, &t.request));
	CHECK(!message && t.request);
	return t;
}

/* Receive a claimed message, which on success must be this one. */
static int redeem(struct shmbell_group *g, struct shmbell_message **message, uint64_t tag,
		  size_t bytes, int64_t timeout)
{
	struct shmbell_status status;
	void *data = allocate(bytes);
	int result = shmbell_recv_claimed(g, message, data, bytes, &status, timeout);

	if (!result) {
		CHECK(!*message && status.tag == tag && status.bytes == bytes);
		CHECK(pattern_holds(data, bytes, tag));
	}
	free(data);
	return result;
}

CASE(a_probe_describes_and_consumes_nothing, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2, SMALL_STORE);
	struct shmbell_status status;

	GIVES(-EAGAIN, probe(b, 0, SHMBELL_ANY_TAG, &status));
	GIVES(-ETIMEDOUT, shmbell_probe(b, 0, 0, 0, &status, BRIEF));
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct transfer out[] = { start_send(a, 1, 0x11, sizes[i]),
					  start_send(a, 1, 0x22, 5) };

		exchange(a, b);
		OK(shmbell_probe(b, 0, 0x2f, 0xf0, &status, 0));
		DESCRIBES(&status, 0, 0x22, 5);
		OK(probe(b, SHMBELL_ANY_RANK, SHMBELL_ANY_TAG, &status));
		DESCRIBES(&status, 0, 0x11, sizes[i]);
		CHECK_EQ(status.peer, info_of(b, 0).peer);
		OK(probe(b, status.peer, 0x11, NULL));
		GIVES(-EAGAIN, probe(b, 0, 0x12, NULL));
		GIVES(-EAGAIN, probe(b, 1, 0x11, NULL));
		NEXT_IS(b, a, 0x11, sizes[i]);
		NEXT_IS(b, a, 0x22, 5);
		OK(collect(&out[0], b));
		OK(collect(&out[1], b));
	}
}

CASE(a_probe_does_not_see_what_a_posted_receive_will_get, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct shmbell_message *message;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct transfer in = post(b, 0, 1, sizes[i]), out = start_send(a, 1, 1, sizes[i]);

		GIVES(-EAGAIN, probe(b, 0, 1, NULL));
		GIVES(-EAGAIN, shmbell_claim(b, 0, 0, 0, &message, NULL, 0));
		RECEIVES(&in, a, 0, 1, sizes[i]);
		OK(collect(&out, b));
	}
}

static int probe_for_one(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_probe(g, SHMBELL_ANY_RANK, 1, SHMBELL_WHOLE_TAG, NULL, timeout);
}

CASE(one_message_wakes_every_probe, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct background jobs[2];

	block(&jobs[0], probe_for_one, b);
	block(&jobs[1], probe_for_one, b);
	OK(put(a, 1, 1, 8));
	FINISHES(0, &jobs[0]);
	FINISHES(0, &jobs[1]);
	OK(take(b, 0, 1, 8));
	block(&jobs[0], probe_for_one, b);
	shmbell_interrupt(b);
	FINISHES(-ECANCELED, &jobs[0]);
}

CASE(a_probe_leaves_an_end_and_a_claim_consumes_it, MESSAGES | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2);
	struct shmbell_message *message = NULL;
	struct shmbell_status status;
	shmbell_peer dead;

	visit(1, 2, 5, DIES);
	dead = info_of(g, 1).peer;
	OK(put(JOIN(1, 2), 0, 6, 8));
	OK(probe(g, 1, SHMBELL_ANY_TAG, &status));
	DESCRIBES(&status, 1, 5, 8);
	for (int i = 0; i < 4; i++) {
		GIVES(-ECONNRESET, probe(g, i % 2 ? 1 : SHMBELL_ANY_RANK, 7, &status));
		CHECK(status.peer == dead && status.flags == SHMBELL_STATUS_DIED);
	}
	status = (struct shmbell_status){};
	GIVES(-ECONNRESET, shmbell_claim(g, 1, 6, SHMBELL_WHOLE_TAG, &message, &status, 0));
	CHECK(!message && status.peer == dead && status.flags == SHMBELL_STATUS_DIED);
	GIVES(-EAGAIN, probe(g, SHMBELL_ANY_RANK, 7, NULL));
	OK(take_next(g, 1, 5, 8));
	OK(take_next(g, 1, 6, 8));
}

CASE(a_probe_of_any_rank_passes_over_a_leave, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 2);
	struct shmbell_status status;

	leave(JOIN(1, 2));
	GIVES(-EPIPE, shmbell_probe(g, 1, 0, 0, &status, PATIENCE));
	CHECK(status.rank == 1 && status.flags == SHMBELL_STATUS_LEFT);
	GIVES(-EAGAIN, probe(g, SHMBELL_ANY_RANK, SHMBELL_ANY_TAG, NULL));
}

CASE(bad_probes_and_claims_take_nothing, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2);
	struct shmbell_message *message = NULL;
	struct shmbell_request *request = NULL;
	char room[8];

	OK(put(a, 1, 1, 8));
	GIVES(-EINVAL, shmbell_probe(b, 2, 0, 0, NULL, 0));
	GIVES(-EINVAL, shmbell_probe(b, SHMBELL_ALL_RANKS, 0, 0, NULL, 0));
	GIVES(-EINVAL, shmbell_probe(b, 0, 0, 0, NULL, -1));
	GIVES(-EINVAL, shmbell_claim(b, 2, 0, 0, &message, NULL, 0));
	GIVES(-EINVAL, shmbell_claim(b, 0, 0, 0, NULL, NULL, 0));
	GIVES(-EINVAL, shmbell_claim(b, 0, 0, 0, &message, NULL, -1));
	GIVES(-EINVAL, shmbell_recv_claimed(b, &message, room, 8, NULL, 0));
	GIVES(-EINVAL, shmbell_recv_claimed(b, NULL, room, 8, NULL, 0));
	GIVES(-EINVAL, shmbell_irecv_claimed(b, &message, room, 8, &request));
	GIVES(-EINVAL, shmbell_irecv_claimed(b, NULL, room, 8, &request));
	message = claim(b, 0, 1, 8);
	GIVES(-EINVAL, shmbell_recv_claimed(b, &message, NULL, 8, NULL, 0));
	GIVES(-EINVAL, shmbell_recv_claimed(b, &message, room, 8, NULL, -1));
	GIVES(-EINVAL, shmbell_irecv_claimed(b, &message, NULL, 8, &request));
	GIVES(-EINVAL, shmbell_irecv_claimed(b, &message, room, 8, NULL));
	CHECK(!request);
	OK(redeem(b, &message, 1, 8, 0));
}

CASE(only_its_claim_receives_a_claimed_message, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2, SMALL_STORE);
	struct shmbell_message *messages[ARRAY_SIZE(sizes)];
	struct transfer out[ARRAY_SIZE(sizes)], in;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		out[i] = start_send(a, 1, 1, sizes[i]);
		messages[i] = claim(b, 0, 1, sizes[i]);
	}
	exchange(a, b);
	GIVES(-EAGAIN, probe(b, SHMBELL_ANY_RANK, SHMBELL_ANY_TAG, NULL));
	OK(put(a, 1, 1, 3));
	NEXT_IS(b, a, 1, 3);
	for (size_t i = ARRAY_SIZE(sizes); i--;) {
		in = post_claimed(b, messages[i], sizes[i]);
		RECEIVES(&in, a, 0, 1, sizes[i]);
		OK(collect(&out[i], b));
	}
}

CASE(a_claim_stands_after_too_small_a_buffer, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2, SMALL_STORE);
	struct shmbell_request *request = NULL;
	struct shmbell_status status;
	char room[7];

	for (size_t i = 1; i < ARRAY_SIZE(sizes); i++) {
		struct transfer out = start_send(a, 1, i, sizes[i]), in;
		struct shmbell_message *message = claim(b, 0, i, sizes[i]);

		GIVES(-EMSGSIZE, shmbell_recv_claimed(b, &message, room, sizeof(room), &status, 0));
		DESCRIBES(&status, 0, i, sizes[i]);
		GIVES(-EMSGSIZE, shmbell_irecv_claimed(b, &message, room, sizeof(room), &request));
		CHECK(message && !request);
		GIVES(-EAGAIN, probe(b, 0, i, NULL));
		in = post_claimed(b, message, sizes[i]);
		RECEIVES(&in, a, 0, i, sizes[i]);
		OK(collect(&out, b));
	}
}

static void discard(struct shmbell_group *g, struct shmbell_message *message)
{
	OK(shmbell_discard(g, &message));
	CHECK(!message);
	GIVES(-EINVAL, shmbell_discard(g, &message));
}

CASE(a_discarded_message_is_gone_and_its_send_succeeds, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2, SMALL_STORE);
	struct transfer last;

	for (size_t i = 0; i < 3 * ARRAY_SIZE(sizes); i++) {
		size_t bytes = sizes[i % ARRAY_SIZE(sizes)];
		struct transfer out = start_send(a, 1, 1, bytes), next = start_send(a, 1, 2, 8);

		if (i >= ARRAY_SIZE(sizes))
			exchange(a, b);
		discard(b, claim(b, 0, 1, bytes));
		OK(collect(&out, b));
		NEXT_IS(b, a, 2, 8);
		OK(collect(&next, b));
	}
	/* This completes only if the store has all its room back. */
	last = start_send(a, 1, 3, 64 * KIB);
	OK(collect(&last, b));
}

CASE(a_message_is_discarded_half_way_or_while_its_sender_gives_up, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2, STEPWISE), *b = JOIN(1, 2, SMALL_STORE, STEPWISE);
	struct transfer out = start_send(a, 1, 1, LARGE);
	struct shmbell_message *message = claim(b, 0, 1, LARGE);

	GIVES(-EAGAIN, redeem(b, &message, 1, LARGE, 0));
	progress(a);
	GIVES(-EAGAIN, redeem(b, &message, 1, LARGE, 0));
	discard(b, message);
	OK(collect(&out, b));

	for (int first = 0; first < 2; first++) {
		out = start_send(a, 1, 2, LARGE);
		message = claim(b, 0, 2, LARGE);
		if (first)
			discard(b, message);
		abandon(&out);
		exchange(a, b);
		if (!first)
			discard(b, message);
	}
	out = start_send(a, 1, 3, OVERSIZE);
	NEXT_IS(b, a, 3, OVERSIZE);
	OK(collect(&out, b));
}

CASE(a_claim_stands_after_a_timeout_half_way, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2, STEPWISE), *b = JOIN(1, 2, SMALL_STORE, STEPWISE);
	struct transfer out = start_send(a, 1, 1, LARGE), in;
	struct shmbell_message *message = claim(b, 0, 1, LARGE);

	in = post(b, 0, SHMBELL_ANY_TAG, LARGE);
	GIVES(-EAGAIN, redeem(b, &message, 1, LARGE, 0));
	progress(a);
	GIVES(-ETIMEDOUT, redeem(b, &message, 1, LARGE, BRIEF));
	progress(a);
	shmbell_interrupt(b);
	GIVES(-ECANCELED, redeem(b, &message, 1, LARGE, PATIENCE));
	EVENTUALLY((progress(a), redeem(b, &message, 1, LARGE, 0) != -EAGAIN));
	CHECK(!message);
	OK(collect(&out, b));
	abandon(&in);
}

CASE(cancelling_gives_a_claimed_message_its_place_back, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2, STEPWISE), *b = JOIN(1, 2, SMALL_STORE, STEPWISE);

	for (int i = 0; i < 4; i++) {
		struct transfer out, in, heir;

		OK(put(a, 1, 1, 8));
		out = start_send(a, 1, 2, OVERSIZE);
		OK(put(a, 1, 3, 8));
		in = post_claimed(b, claim(b, 0, 2, OVERSIZE), OVERSIZE);
		if (i & 1) {
			progress(a);
			progress(b);
		}
		if (i & 2)
			heir = post(b, 0, 2, OVERSIZE);
		abandon(&in);
		NEXT_IS(b, a, 1, 8);
		if (i & 2)
			RECEIVES(&heir, a, 0, 2, OVERSIZE);
		else
			NEXT_IS(b, a, 2, OVERSIZE);
		NEXT_IS(b, a, 3, 8);
		OK(collect(&out, b));
	}
}

CASE(a_claim_is_void_when_the_sender_gives_up, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2, STEPWISE), *b = JOIN(1, 2, SMALL_STORE, STEPWISE);
	struct transfer out = start_send(a, 1, 1, OVERSIZE), in;
	struct shmbell_message *message = claim(b, 0, 1, OVERSIZE);

	abandon(&out);
	OK(put(a, 1, 1, 8));
	GIVES(-ENOMSG, redeem(b, &message, 1, OVERSIZE, PATIENCE));
	CHECK(!message);
	OK(take(b, 0, 1, 8));

	for (int steps = 0; steps < 3; steps++) {
		out = start_send(a, 1, 2, OVERSIZE);
		in = post_claimed(b, claim(b, 0, 2, OVERSIZE), OVERSIZE);
		for (int i = 0; i < steps; i++)
			progress(i % 2 ? b : a);
		abandon(&out);
		OK(put(a, 1, 2, 8));
		GIVES(-ENOMSG, collect(&in, NULL));
		OK(take(b, 0, 2, 8));
	}
}

CASE(a_message_whose_sender_gave_up_cannot_be_probed, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2), *b = JOIN(1, 2, SMALL_STORE);
	struct transfer out = start_send(a, 1, 1, OVERSIZE);

	OK(probe(b, 0, 1, NULL));
	abandon(&out);
	exchange(a, b);
	GIVES(-EAGAIN, probe(b, 0, 1, NULL));
}

static void offer_and_wait(struct shmbell_group *g)
{
	struct transfer out[2];

	OK(put(g, 0, 1, 8));
	out[0] = start_send(g, 0, 2, OVERSIZE);
	out[1] = start_send(g, 0, 3, OVERSIZE);
	await(1);
	CHECK(out[0].request && out[1].request);
}

static void claims_meet_an_end(enum ending ending)
{
	int result = ending == DIES ? -ECONNRESET : -EPIPE;
	struct shmbell_group *g = JOIN(0, 2, SMALL_STORE);
	pid_t pid = SPAWN(offer_and_wait, 1, 2, STEPWISE);
	struct shmbell_message *whole = claim(g, 1, 1, 8), *waiting = claim(g, 1, 2, OVERSIZE);
	struct transfer in = post_claimed(g, claim(g, 1, 3, OVERSIZE), OVERSIZE);

	if (ending == DIES) {
		kill_rank(pid);
	} else {
		reach(1);
		reap(pid);
	}
	OK(put(JOIN(1, 2), 0, 2, 8));
	GIVES(result, collect(&in, NULL));
	GIVES(result, redeem(g, &waiting, 2, OVERSIZE, PATIENCE));
	CHECK(!waiting);
	OK(redeem(g, &whole, 1, 8, PATIENCE));
}

CASE(a_death_takes_only_the_claims_still_at_the_sender, MESSAGES | DEATHS)
{
	claims_meet_an_end(DIES);
}

CASE(a_leave_takes_only_the_claims_still_at_the_sender, MESSAGES | DEATHS)
{
	claims_meet_an_end(LEAVES);
}

#define CLAIMERS 4
#define CLAIMS 600
#define CLAIM_BYTES(tag) ((tag) % 50 ? (size_t)(tag)*7 : 300 * KIB + (tag))

static _Atomic int times_received[CLAIMS];

static int claim_until_the_end(struct shmbell_group *g, int64_t timeout)
{
	struct shmbell_message *message;
	struct shmbell_status status;
	int result;

	while (!(result = shmbell_claim(g, 1, 0, 0, &message, &status, timeout))) {
		CHECK(status.tag < CLAIMS && status.bytes == CLAIM_BYTES(status.tag));
		OK(redeem(g, &message, status.tag, status.bytes, timeout));
		times_received[status.tag]++;
	}
	return result;
}

static void send_all_claims(struct shmbell_group *g)
{
	for (int tag = 0; tag < CLAIMS; tag++)
		OK(put(g, 0, tag, CLAIM_BYTES(tag)));
}

CASE(threads_claim_each_message_once, MESSAGES)
{
	struct shmbell_group *g = JOIN(0, 2, SMALL_STORE);
	struct background jobs[CLAIMERS];

	for (int i = 0; i < CLAIMERS; i++)
		background(&jobs[i], claim_until_the_end, g);
	reap(SPAWN(send_all_claims, 1, 2));
	for (int i = 0; i < CLAIMERS; i++)
		FINISHES(-EPIPE, &jobs[i]);
	for (int tag = 0; tag < CLAIMS; tag++)
		CHECK_EQ(times_received[tag], 1);
}
