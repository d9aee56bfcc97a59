// SPDX-License-Identifier: MIT
/* Loans; and with pools also topics, jobs and frames that are published onward. */
#include "support/call.h"

#include <shmbell/info.h>

static bool has_pools(const struct call *call)
{
	uint64_t features = 0;

	shmbell_features(call->group, &features);
	return features & SHMBELL_FEATURE_POOLS;
}

static int publish(const struct call *call, void *buffer, size_t bytes)
{
	shmbell_peer to = call->from < 0 ? SHMBELL_ALL_RANKS : call->to;
	int64_t timeout_ns = call_begins(call->timeout_ns);

	if (call->choice >= 160 && has_pools(call))
		return check(shmbell_dispatch(call->group, call->tag, buffer, bytes,
					      call->choice & 8 ? SHMBELL_RETRY : SHMBELL_REPORT,
					      timeout_ns));
	return check(shmbell_publish(call->group, to, call->tag, buffer, bytes, timeout_ns));
}

void lend(const struct call *call)
{
	struct slot *slot = call->slot;
	void *buffer;
	int ret;

	if (!slot->borrowed) {
		if (check(shmbell_borrow(call->group, call->bytes, &buffer, call->timeout_ns)))
			return;
		check_loan(buffer, call->bytes, shmbell_rank(call->group), true);
		slot->borrowed = buffer;
		slot->borrowed_bytes = call->bytes;
	}
	if (call->choice % 8 == 7)
		return;
	if (call->choice % 8 == 6)
		ret = check(shmbell_release(call->group, slot->borrowed));
	else
		ret = publish(call, slot->borrowed, slot->borrowed_bytes);
	if (ret >= 0)
		slot->borrowed = NULL;
}

static int take_from_pool(const struct call *call, struct shmbell_frame *frame)
{
	static const int subscriptions[] = { SHMBELL_ANY_SUBSCRIPTION, SHMBELL_ANY_SUBSCRIPTION, 1,
					     SHMBELL_LOST_JOBS };

	return shmbell_take_frame(call->group, subscriptions[call->tag], (int32_t)call->from, frame,
				  call->timeout_ns);
}

/* It may forget a frame, which then stays held. */
void take_frame(const struct call *call)
{
	struct shmbell_frame *held = &call->slot->taken, frame = { 0 };
	bool pools = has_pools(call);
	int ret;

	if (held->data && call->choice % 8)
		check(held->id ? shmbell_release_frame(call->group, held) :
				 shmbell_release(call->group, held->data));
	held->data = NULL;
	if (pools && call->choice & 48)
		ret = take_from_pool(call, &frame);
	else
		ret = shmbell_take(call->group, (int32_t)call->from, (const void **)&frame.data,
				   &frame.status, &frame.missed, call->timeout_ns);
	if (check(ret))
		return;
	check_status(call, &frame.status, SIZE_MAX);
	check_loan(frame.data, frame.status.bytes, frame.status.rank,
		   frame.flags & SHMBELL_FRAME_WRITABLE);
	if (!pools || call->choice % 8 < 5 || publish(call, frame.data, frame.status.bytes) < 0)
		*held = frame;
}

static int use_topic(const struct call *call, uint32_t flags)
{
	uint64_t mask = call->choice & 4 ? 1 : 0;

	switch (call->choice / 8 % 8) {
	case 0:
		return shmbell_leave_topic(call->group, 1 + (int)call->tag % 2);
	case 1:
	case 2:
		return shmbell_retain(call->group, call->tag, mask, call->choice % 4);
	case 3:
	case 4:
		return shmbell_subscribe_topic(call->group, call->tag, mask, call->rank, flags);
	default:
		return shmbell_serve_topic(call->group, call->tag, mask);
	}
}

void subscribe(const struct call *call)
{
	uint32_t flags = call->choice % 2 ? SHMBELL_DROP_OLDEST : 0;

	if (call->choice >= 64 && has_pools(call))
		check(use_topic(call, flags));
	else if (call->choice % 4 == 3)
		check(shmbell_unsubscribe(call->group));
	else
		check(shmbell_subscribe(call->group, (uint32_t)call->tag, flags));
}
