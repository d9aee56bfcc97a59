// SPDX-License-Identifier: MIT
/* No frame is torn, repeated, reordered or lost, or changes while it is held; and all come back. */
#include "worker.h"

#include <shmbell/loan.h>

#define LONGEST_FRAME (ledger->config.loan_bytes / 4)

static bool lends(const struct worker *w)
{
	return w->rank < (int)ledger->config.lenders;
}

void subscribe(struct worker *w)
{
	SUCCEEDS(shmbell_unsubscribe(w->g), -EALREADY);
	OK(shmbell_subscribe(w->g, 1 + below(w, 8), w->drops ? SHMBELL_DROP_OLDEST : 0));
}

void publish(struct worker *w)
{
	shmbell_peer to = below(w, 2) ? SHMBELL_ALL_RANKS : some_peer(w);
	union label label = { .stream = FOR_ALL, .from = LOW_BITS(w->generation) };
	void *buffer;
	size_t bytes;
	int count;

	if (!lends(w) || (to < 0 && to != SHMBELL_ALL_RANKS))
		return;
	label.order = w->frame_order + 1;
	if (to != SHMBELL_ALL_RANKS) {
		label.stream = FRAMES;
		label.number = w->life->to[(uint32_t)to].sent[FRAMES];
		label.to = LOW_BITS(generation_of(to));
	}
	bytes = 1 + length_of(label, LONGEST_FRAME);
	if (!SUCCEEDS(shmbell_borrow(w->g, bytes, &buffer, some_timeout(w)), 0))
		return;
	pattern_fill(buffer, bytes, label.tag);
	count = shmbell_publish(w->g, to, label.tag, buffer, bytes, some_timeout(w));
	if (!SUCCEEDS(count < 0 ? count : 0, 0)) {
		OK(shmbell_release(w->g, buffer));
		return;
	}
	w->frame_order++;
	if (to != SHMBELL_ALL_RANKS)
		w->life->to[(uint32_t)to].sent[FRAMES]++;
}

static bool frame_holds(const void *data, union label label)
{
	return pattern_holds(data, 1 + length_of(label, LONGEST_FRAME), label.tag);
}

static void release(struct worker *w, int slot)
{
	if (!w->held[slot].data)
		return;
	CHECK(frame_holds(w->held[slot].data, w->held[slot].label));
	OK(shmbell_release(w->g, w->held[slot].data));
	w->held[slot].data = NULL;
}

static void check_frame(struct worker *w, const void *data, const struct shmbell_status *status)
{
	struct account *account = account_of(w, status->peer);
	union label label = { .tag = status->tag };

	CHECK_EQ(label.from, LOW_BITS(generation_of(status->peer)));
	CHECK_GE((int16_t)(label.order - account->frame_order), 1);
	account->frame_order = label.order;
	CHECK_EQ(status->bytes, 1 + length_of(label, LONGEST_FRAME));
	CHECK(frame_holds(data, label));
	if (label.stream == FRAMES) {
		CHECK_EQ(label.to, LOW_BITS(w->generation));
		if (!w->drops)
			CHECK_EQ(label.number, (uint16_t)account->got[FRAMES]++);
	}
	totals->frames++;
}

static int take_into(struct worker *w, int slot, int from, int64_t timeout)
{
	struct shmbell_status status;
	const void *data;
	int result;

	release(w, slot);
	result = shmbell_take(w->g, from, &data, &status, NULL, timeout);
	if (result == -ECONNRESET || result == -EPIPE)
		check_end(status.rank, generation_of(status.peer), result);
	if (!SUCCEEDS(result, 0))
		return result;
	check_frame(w, data, &status);
	w->held[slot].data = data;
	w->held[slot].label.tag = status.tag;
	return 0;
}

void take_frame(struct worker *w)
{
	int from = below(w, 2) ? SHMBELL_ANY_RANK : (int)below(w, ledger->config.lenders);

	take_into(w, (int)below(w, HELD_FRAMES), from, some_timeout(w));
}

/* A frame outlives its publisher, so those of every generation are due. */
void drain_frames(struct worker *w)
{
	while (take_into(w, 0, SHMBELL_ANY_RANK, 0) != -EAGAIN)
		;
	for (int slot = 0; slot < HELD_FRAMES; slot++)
		release(w, slot);
	for (int rank = 0; rank < w->ranks && !w->drops; rank++) {
		for (uint32_t generation = 0; generation < LIVES; generation++) {
			shmbell_peer peer = peer_of(rank, generation);

			CHECK_GE(account_of(w, peer)->got[FRAMES], sent_to_us(w, peer, FRAMES));
			CHECK_LE(account_of(w, peer)->got[FRAMES], sent_to_us(w, peer, FRAMES) + 1);
		}
	}
}

void borrow_all(struct worker *w)
{
	void *buffer;

	if (lends(w))
		OK(shmbell_borrow(w->g, ledger->config.loan_bytes, &buffer, 0));
}
