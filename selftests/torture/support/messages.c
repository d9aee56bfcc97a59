// SPDX-License-Identifier: MIT
/* No message is torn, repeated, reordered, given to a successor, or lost after a successful send. */
#include "worker.h"

#include <string.h>

static union label next_label(struct worker *w, shmbell_peer to, enum stream stream)
{
	int rank = (int)(uint32_t)to;

	return (union label){ .stream = stream,
			      .number = w->life->to[rank].sent[stream],
			      .order = ++w->with[rank].order,
			      .from = LOW_BITS(w->generation),
			      .to = LOW_BITS(generation_of(to)) };
}

/* After a failure the number is used again, so a failed send that arrives shows as a repeat. */
void send_blocking(struct worker *w)
{
	shmbell_peer to = some_peer(w);
	union label label;
	size_t bytes;

	if (to < 0)
		return;
	label = next_label(w, to, BLOCKING);
	bytes = length_of(label, LONGEST);
	pattern_fill(w->outbox, bytes, label.tag);
	if (SUCCEEDS(shmbell_send(w->g, to, label.tag, w->outbox, bytes, some_timeout(w)), 0))
		w->life->to[(uint32_t)to].sent[BLOCKING]++;
	memset(w->outbox, 0, bytes);
}

static void collect_send(struct worker *w, int rank, bool cancel)
{
	int result;

	if (cancel)
		SUCCEEDS(shmbell_request_cancel(w->g, w->with[rank].request), -EALREADY);
	result = shmbell_request_wait(w->g, &w->with[rank].request, NULL, some_timeout(w));
	if (SUCCEEDS(result, cancel ? -ECANCELED : 0) &&
	    w->with[rank].request_generation == w->life->to[rank].generation)
		w->life->to[rank].sent[REQUESTED]++;
}

void send_requested(struct worker *w)
{
	shmbell_peer to = some_peer(w);
	int rank = (int)(uint32_t)to;
	union label label;
	size_t bytes;

	if (to < 0)
		return;
	if (w->with[rank].request) {
		collect_send(w, rank, !below(w, 16));
		return;
	}
	label = next_label(w, to, REQUESTED);
	bytes = length_of(label, LONGEST);
	w->with[rank].buffer = w->with[rank].buffer ?: allocate(LONGEST);
	w->with[rank].request_generation = generation_of(to);
	pattern_fill(w->with[rank].buffer, bytes, label.tag);
	OK(shmbell_isend(w->g, to, label.tag, w->with[rank].buffer, bytes, &w->with[rank].request));
}

void stop_sending(struct worker *w)
{
	for (int rank = 0; rank < w->ranks; rank++)
		if (w->with[rank].request)
			collect_send(w, rank, true);
}

static void check_message(struct worker *w, const struct shmbell_status *status)
{
	struct account *account = account_of(w, status->peer);
	union label label = { .tag = status->tag };

	CHECK_EQ(label.to, LOW_BITS(w->generation));
	CHECK_EQ(label.from, LOW_BITS(generation_of(status->peer)));
	CHECK(!account->closed && label.stream <= REQUESTED);
	CHECK_EQ(label.number, (uint16_t)account->got[label.stream]++);
	if (!w->picky && account->got[BLOCKING] + account->got[REQUESTED] > 1)
		CHECK_GE((int16_t)(label.order - account->message_order), 1);
	account->message_order = label.order;
	CHECK_EQ(status->bytes, length_of(label, LONGEST));
	CHECK(pattern_holds(w->inbox, status->bytes, label.tag));
	totals->messages++;
}

static bool received(struct worker *w, int result, const struct shmbell_status *status)
{
	if (result == -ECONNRESET || result == -EPIPE)
		check_end(status->rank, generation_of(status->peer), result);
	if (!SUCCEEDS(result, -ENOBUFS))
		return false;
	check_message(w, status);
	return true;
}

static void collect_receive(struct worker *w, bool cancel)
{
	struct shmbell_status status;
	int result;

	if (cancel)
		SUCCEEDS(shmbell_request_cancel(w->g, w->receiving), -EALREADY);
	result = shmbell_request_wait(w->g, &w->receiving, &status, some_timeout(w));
	if (!cancel || result != -ECANCELED)
		received(w, result, &status);
}

void receive(struct worker *w)
{
	shmbell_peer from = below(w, 2) ? SHMBELL_ANY_RANK : (shmbell_peer)below(w, w->ranks);
	union label one = { .stream = below(w, 2) }, mask = { .stream = 3 };
	size_t capacity = below(w, 16) ? LONGEST : 64;
	struct shmbell_status status;
	int result;

	if (w->receiving) {
		collect_receive(w, !below(w, 4));
	} else if (w->picky || !below(w, 4)) {
		OK(shmbell_irecv(w->g, from, w->picky ? one.tag : SHMBELL_ANY_TAG, mask.tag,
				 w->inbox, LONGEST, &w->receiving));
		collect_receive(w, false);
	} else {
		result = shmbell_recv(w->g, from, SHMBELL_ANY_TAG, w->inbox, capacity, &status,
				      some_timeout(w));
		if (result == -EMSGSIZE)
			CHECK(status.bytes > capacity);
		else
			received(w, result, &status);
	}
}

/* Receive all that @peer has sent, and give the result that came after. */
static int exhaust(struct worker *w, shmbell_peer peer)
{
	struct shmbell_status status;
	int result;

	if (w->receiving)
		collect_receive(w, true);
	do
		result = shmbell_recv(w->g, peer, SHMBELL_ANY_TAG, w->inbox, LONGEST, &status, 0);
	while (received(w, result, &status));
	return result;
}

/* It may have been killed between a success and writing that down. */
static void audit(struct worker *w, shmbell_peer peer)
{
	struct account *account = account_of(w, peer);
	int result = exhaust(w, peer);

	if (result != -ECONNRESET && result != -EPIPE)
		FAIL("an ended peer gave %d: %s", result, shmbell_last_error());
	for (enum stream stream = BLOCKING; stream <= REQUESTED; stream++) {
		CHECK_GE(account->got[stream], sent_to_us(w, peer, stream));
		CHECK_LE(account->got[stream], sent_to_us(w, peer, stream) + 1);
	}
	account->closed = true;
	totals->audits += account->got[BLOCKING] > 0;
}

void audit_ends(struct worker *w)
{
	for (int rank = 0; rank < w->ranks; rank++) {
		uint32_t *generation = &w->with[rank].unaudited, living;
		struct shmbell_peer_info info;

		OK(shmbell_peer_inspect(w->g, rank, &info));
		living = info.generation;
		if (info.state != SHMBELL_PEER_HELD)
			living = next_generation(living);
		for (; *generation != living; *generation = next_generation(*generation))
			audit(w, peer_of(rank, *generation));
	}
}

/* What is still amiss, or NULL. */
static const char *shortfall(struct worker *w)
{
	const char *amiss = NULL;

	for (int rank = 0; rank < w->ranks; rank++) {
		shmbell_peer peer = peer_of(rank, w->with[rank].unaudited);
		const uint32_t *got = account_of(w, peer)->got;

		if (exhaust(w, peer) != -EAGAIN || got[BLOCKING] != sent_to_us(w, peer, BLOCKING) ||
		    got[REQUESTED] != sent_to_us(w, peer, REQUESTED))
			amiss = text("rank %d has %u of %u and %u of %u messages: %s", w->rank,
				     got[BLOCKING], sent_to_us(w, peer, BLOCKING), got[REQUESTED],
				     sent_to_us(w, peer, REQUESTED), shmbell_last_error());
	}
	return amiss;
}

/* A sender may have yet to withdraw an offer that is in the way. */
void drain_messages(struct worker *w)
{
	int64_t deadline = now() + PATIENCE;
	const char *amiss;

	audit_ends(w);
	for (; (amiss = shortfall(w)); nap(MS))
		if (now() > deadline)
			FAIL("%s", amiss);
}
