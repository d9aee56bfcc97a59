/* SPDX-License-Identifier: MIT */
/*
 * What a rank has done and what it is waiting for, kept where observers can read it. Only the holder
 * writes it, under the endpoint's lock, so a count needs no atomic addition. Readers take no lock and
 * use load_once().
 */
#ifndef TRANSPORT_ACTIVITY_H
#define TRANSPORT_ACTIVITY_H

#include "base/atomic.h"
#include "base/list.h"

/* Part of the published layout. */
enum activity_call {
	ACTIVITY_NONE,
	ACTIVITY_SEND, /* these four are in the order of enum request_kind */
	ACTIVITY_RECV,
	ACTIVITY_PROBE,
	ACTIVITY_CLAIM,
	ACTIVITY_BARRIER,
	ACTIVITY_ALLGATHER,
	ACTIVITY_BROADCAST,
	ACTIVITY_ALLREDUCE,
	ACTIVITY_REGROUP,
	ACTIVITY_BELLS,
	ACTIVITY_BORROW,
	ACTIVITY_PUBLISH,
	ACTIVITY_TAKE,
	ACTIVITY_REDUCE,
	ACTIVITY_REDUCE_SCATTER,
	ACTIVITY_GATHER,
	ACTIVITY_SCATTER,
	ACTIVITY_ALLTOALL,
	ACTIVITY_SCAN,
	ACTIVITY_EXSCAN,
	ACTIVITY_SPLIT,
	ACTIVITY_WAIT_UNTIL,
};

/* Frames count as messages, once for each rank that gets them. Times are CLOCK_MONOTONIC. */
struct activity {
	uint64_t messages_sent, bytes_sent, messages_received, bytes_received;
	uint64_t sleeps;
	uint64_t waited; /* see activity_waited_ns() */
	uint64_t queued; /* unmatched messages in the store now */
	uint64_t deaths;

	uint64_t since_ns; /* when the longest present wait began, or 0; guards the next three */
	uint64_t detail; /* its tag, bells or offset, or a collective's context */
	uint32_t call;
	int32_t peer; /* a rank that it needs, or SHMBELL_ANY_RANK */
	uint64_t armed_ns; /* when the descriptor was armed, or 0 once something has happened */
	uint32_t holder; /* the holder word of the generation that all this is about */
} __attribute__((aligned(128)));

/* What a wait is for. */
struct activity_subject {
	int16_t call, peer;
	uint64_t detail;
};

/* One thread's wait, which starts as zero. The endpoint lists them, the longest first. */
struct activity_wait {
	struct list node;
	int64_t since, now;
	struct activity_subject subject;
};

static ALWAYS_INLINE void activity_add(uint64_t *count, uint64_t more)
{
	store_once(count, load_once(count) + more);
}

static ALWAYS_INLINE void activity_sent(struct activity *activity, uint64_t bytes)
{
	activity_add(&activity->messages_sent, 1);
	activity_add(&activity->bytes_sent, bytes);
}

static ALWAYS_INLINE void activity_received(struct activity *activity, uint64_t bytes)
{
	activity_add(&activity->messages_received, 1);
	activity_add(&activity->bytes_received, bytes);
}

/* 0 disarms. */
static inline void activity_armed(struct activity *activity, int64_t now)
{
	store_once(&activity->armed_ns, (uint64_t)now);
}

/* Some rank has joined or ended. */
static inline void activity_change(struct activity *activity, bool died)
{
	activity_add(&activity->deaths, died);
	activity_armed(activity, 0);
}

/*
 * For how long at least one thread has waited, up to @now. The word is twice that. During a wait it
 * is odd and lacks twice the present time, so that one load gives it all. A wait's end is its last
 * look at the clock, so a later result can be some microseconds smaller than an earlier one.
 */
static inline uint64_t activity_waited_ns(const struct activity *activity, int64_t now)
{
	uint64_t word = load_once(&activity->waited);

	if (word & 1)
		word += 2 * (uint64_t)now;
	return word > INT64_MAX ? 0 : word / 2;
}

static inline void activity_about(struct activity_subject *subject, enum activity_call call,
				  int peer, uint64_t detail)
{
	*subject = (struct activity_subject){ (int16_t)call, (int16_t)peer, detail };
}

/* Pass a reading of the clock through here, so that the wait counts up to it. Needs no lock. */
static inline int64_t activity_clock(struct activity_wait *wait, int64_t now)
{
	wait->now = now;
	return now;
}

/* The releases pair with a reader that finds the same since_ns before and after the others. */
static inline void activity_show(struct activity *activity, const struct activity_wait *wait)
{
	store_release(&activity->detail, wait->subject.detail);
	store_release(&activity->call, (uint32_t)wait->subject.call);
	store_release(&activity->peer, wait->subject.peer);
	store_release(&activity->since_ns, (uint64_t)wait->since);
}

/* @wait begins or goes on. */
static inline void activity_waiting(struct activity *activity, struct list *waits,
				    struct activity_wait *wait,
				    const struct activity_subject *subject, int64_t now)
{
	if (!wait->since) {
		if (list_empty(waits))
			activity_add(&activity->waited, 1 - 2 * (uint64_t)now);
		list_add_tail(&wait->node, waits);
		wait->since = now;
	}
	wait->now = now;
	wait->subject = *subject;
	if (waits->next == &wait->node)
		activity_show(activity, wait);
}

/* @wait is over, or never began. */
static inline void activity_waited(struct activity *activity, struct list *waits,
				   struct activity_wait *wait)
{
	bool shown = waits->next == &wait->node;

	if (!wait->since)
		return;
	list_del(&wait->node);
	if (!shown)
		return;
	store_once(&activity->since_ns, 0);
	if (list_empty(waits))
		activity_add(&activity->waited, 2 * (uint64_t)wait->now - 1);
	else
		activity_show(activity, container_of(waits->next, struct activity_wait, node));
}

#endif
