// SPDX-License-Identifier: MIT
/* No frame is torn, or changes while it is held, however often it was passed on; and all come back. */
#include "worker.h"

#include <string.h>

#define SECOND_BANK (17 * MIB) /* more than a pool's first bank holds */

static size_t content_length(uint32_t content)
{
	if (!(content % 128))
		return 1 + (size_t)content * 8;
	return 1 + length_of((union label){ .tag = content }, LONGEST);
}

static bool lends(const struct worker *w)
{
	return w->rank < (int)ledger->config.lenders;
}

static bool send_out(struct worker *w, void *data, uint32_t content)
{
	return (below(w, 3) ? publish : dispatch)(w, data, content_length(content), content);
}

void lend(struct worker *w)
{
	uint32_t content = below(w, 1 << CONTENT_BITS);
	size_t bytes = content_length(content), room = below(w, 512) ? bytes : SECOND_BANK;
	void *buffer;

	if (!lends(w) || (w->loan_bytes && room > w->loan_bytes) ||
	    !SUCCEEDS(shmbell_borrow(w->g, room, &buffer, some_timeout(w)), 0))
		return;
	pattern_fill(buffer, bytes, content);
	if (!send_out(w, buffer, content))
		OK(shmbell_release(w->g, buffer));
}

static void check_content(const struct held *held)
{
	const struct shmbell_frame *frame = &held->frame;
	union frame_label label = { .tag = frame->status.tag };

	CHECK_EQ(frame->status.bytes, content_length(label.content));
	if (!held->spoilt && !pattern_holds(frame->data, frame->status.bytes, label.content))
		FAIL("a frame of subscription %d with flags %#x has changed", frame->subscription,
		     frame->flags);
}

/* Whoever else has a frame that is said to be ours alone finds it changed. */
static void release(struct worker *w, struct held *held)
{
	if (!held->frame.data)
		return;
	check_content(held);
	job_finishing(held->job, true);
	if (held->frame.flags & SHMBELL_FRAME_WRITABLE)
		memset(held->frame.data, 0, held->frame.status.bytes);
	OK(shmbell_release_frame(w->g, &held->frame));
	job_finished(held->job);
	held->frame.data = NULL;
}

void pass_on(struct worker *w)
{
	struct held *held = &w->held[below(w, HELD_FRAMES)];
	union frame_label label = { .tag = held->frame.status.tag };

	if (!held->frame.data || held->spoilt)
		return;
	check_content(held);
	job_finishing(held->job, true);
	if (!send_out(w, held->frame.data, label.content)) {
		job_finishing(held->job, false);
		return;
	}
	job_finished(held->job);
	held->frame.data = NULL;
	totals->relays++;
}

static int take_into(struct worker *w, struct held *held, int subscription, int from,
		     int64_t timeout)
{
	struct shmbell_frame frame;
	int result;

	release(w, held);
	w->life->taking = true;
	result = shmbell_take_frame(w->g, subscription, from, &frame, timeout);
	if (result == -ECONNRESET || result == -EPIPE)
		check_end(frame.status.rank, generation_of(frame.status.peer), result);
	if (SUCCEEDS(result, 0)) {
		*held = (struct held){ .frame = frame };
		if (frame.subscription == SHMBELL_LOST_JOBS)
			check_lost_job(w, held);
		else if (frame.subscription == w->serving)
			check_job(w, held);
		else
			check_frame(w, &frame);
		check_content(held);
	}
	w->life->taking = false;
	return result;
}

void take_frame(struct worker *w)
{
	const int subscriptions[] = { 0,
				      w->topic.subscription,
				      w->serving,
				      SHMBELL_LOST_JOBS,
				      SHMBELL_ANY_SUBSCRIPTION,
				      SHMBELL_ANY_SUBSCRIPTION,
				      SHMBELL_ANY_SUBSCRIPTION,
				      SHMBELL_ANY_SUBSCRIPTION };
	int subscription = subscriptions[below(w, sizeof(subscriptions) / sizeof(int))];
	int from = below(w, 4) ? SHMBELL_ANY_RANK : (int)below(w, w->ranks);
	struct held *held = &w->held[below(w, HELD_FRAMES)];

	take_into(w, held, subscription, from, some_timeout(w));
}

void drain_frames(struct worker *w)
{
	OK(shmbell_retain(w->g, RETAINED.tag, RETAINED.tag, 0));
	serve(w, 0);
	while (take_into(w, w->held, SHMBELL_ANY_SUBSCRIPTION, SHMBELL_ANY_RANK, 0) != -EAGAIN)
		;
	for (int slot = 0; slot < HELD_FRAMES; slot++)
		release(w, &w->held[slot]);
	audit_frames(w);
}

/* Another rank's background thread may have replayed a retained frame to us after the drain. */
void empty_pool(struct worker *w)
{
	void *buffer;

	drain_frames(w);
	EVENTUALLY((shmbell_progress(w->g), trim_pool(w->g), !references_in_use(w->g)));
	if (lends(w) && w->loan_bytes) {
		OK(shmbell_borrow(w->g, w->loan_bytes, &buffer, 0));
		OK(shmbell_release(w->g, buffer));
	}
	EVENTUALLY((trim_pool(w->g), !idle_pool_bytes(w->g)));
	free_reserve(w->g);
}
