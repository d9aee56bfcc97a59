/* SPDX-License-Identifier: MIT */
/* Frames that carry patterns, and short forms of the calls on them. */
#ifndef SELFTESTS_LOANS_H
#define SELFTESTS_LOANS_H

#include <shmbell/loan.h>

#include "suite.h"

#define ROOM (256 * KIB)
#define LENDING .loan_bytes = ROOM
#define SMALL 100 /* so many of these fit that room is never the limit */

#define ALL SHMBELL_ALL_RANKS
#define DROP SHMBELL_DROP_OLDEST

/* A ucx: group has pools too, though only a machine's team has the calls of that feature. */
static inline bool has_pools(void)
{
	return has(POOLS) || scheme_is("ucx:");
}

static inline bool spans_machines(void)
{
	return scheme_is("ucx:") &&
	       (getenv("SHMBELL_MACHINE_RANKS") || getenv("SHMBELL_TEST_NETNS"));
}

#define ONLY_ON_DEVICES() REQUIRE(!has_pools(), "pools have other rules")
#define ONLY_ON_ONE_MACHINE(reason) REQUIRE(!spans_machines(), reason)
#define NEEDS_TAKERS_TO_KEEP_ROOM() \
	ONLY_ON_ONE_MACHINE(        \
		"a frame on another machine is a copy, and keeps no room of its publisher's")

/* What a call with @timeout 0 finds on one machine at once, takes a moment between machines. */
static inline int64_t after_news(int64_t timeout)
{
	if (timeout || !spans_machines())
		return timeout;
	let_news_arrive();
	return 10 * BRIEF;
}

/* The @result of a call that was given after_news(@timeout). */
static inline int as_within(int64_t timeout, int result)
{
	return !timeout && result == -ETIMEDOUT ? -EAGAIN : result;
}

#define BORROW(g, bytes, tag) borrow_at(HERE, g, bytes, tag)
static inline void *borrow_at(const char *where, struct shmbell_group *g, size_t bytes,
			      uint64_t tag)
{
	void *buffer = NULL;

	check_result(where, "the borrow", 0, shmbell_borrow(g, bytes, &buffer, after_news(0)));
	pattern_fill(buffer, bytes, tag);
	return buffer;
}

/* Borrow, fill with the pattern that @tag seeds, and publish. After a failure nothing is out. */
static inline int emit_within(struct shmbell_group *g, shmbell_peer to, uint64_t tag, size_t bytes,
			      int64_t timeout)
{
	void *buffer;
	int result = as_within(timeout, shmbell_borrow(g, bytes, &buffer, after_news(timeout)));

	if (result)
		return result;
	pattern_fill(buffer, bytes, tag);
	result =
		as_within(timeout, shmbell_publish(g, to, tag, buffer, bytes, after_news(timeout)));
	if (result < 0)
		OK(shmbell_release(g, buffer));
	return result;
}

static inline int emit(struct shmbell_group *g, shmbell_peer to, uint64_t tag, size_t bytes)
{
	return emit_within(g, to, tag, bytes, 0);
}

/* Take a frame that is there already, and must be exactly this one. */
#define FRAME(g, from, tag, bytes, missed) frame_at(HERE, g, from, tag, bytes, missed)
static inline const void *frame_at(const char *where, struct shmbell_group *g, int from,
				   uint64_t tag, size_t bytes, uint64_t missed)
{
	struct shmbell_status status;
	uint64_t told = UINT64_MAX;
	const void *frame;

	memset(&status, 0xff, sizeof(status));
	/* Older frames are dropped only when the newer ones have come. */
	if (missed && spans_machines())
		let_news_settle();
	check_result(where, "the take", 0,
		     shmbell_take(g, from, &frame, &status, &told, after_news(0) ? PATIENCE : 0));
	if ((from != SHMBELL_ANY_RANK && status.rank != from) || status.flags ||
	    status.tag != tag || status.bytes != bytes || told != missed)
		fail_at(where, "rank %d, tag %llu, %llu bytes, %llu missed; wanted %llu, %zu, %llu",
			status.rank, (unsigned long long)status.tag,
			(unsigned long long)status.bytes, (unsigned long long)told,
			(unsigned long long)tag, bytes, (unsigned long long)missed);
	if (!pattern_holds(frame, bytes, tag))
		fail_at(where, "the frame is spoilt");
	return frame;
}

#define CONSUME(g, from, tag, bytes, missed) \
	OK(shmbell_release(g, FRAME(g, from, tag, bytes, missed)))

/* The result of a take or a borrow whose buffer goes back at once. */
static inline int try_take(struct shmbell_group *g, int from, int64_t timeout)
{
	const void *frame;
	int result;

	after_news(timeout);
	result = shmbell_take(g, from, &frame, NULL, NULL, timeout);
	return result ?: shmbell_release(g, frame);
}

static inline int try_borrow(struct shmbell_group *g, size_t bytes, int64_t timeout)
{
	void *buffer;
	int result;

	after_news(timeout);
	result = shmbell_borrow(g, bytes, &buffer, timeout);
	return result ?: shmbell_release(g, buffer);
}

/* Calls for background() and block(). */
static inline int take_any(struct shmbell_group *g, int64_t timeout)
{
	return try_take(g, SHMBELL_ANY_RANK, timeout);
}

static inline int borrow_all(struct shmbell_group *g, int64_t timeout)
{
	return try_borrow(g, ROOM, timeout);
}

static inline int emit_99_to_all(struct shmbell_group *g, int64_t timeout)
{
	return emit_within(g, ALL, 99, SMALL, timeout);
}

static inline int emit_99_to_rank_1(struct shmbell_group *g, int64_t timeout)
{
	return emit_within(g, 1, 99, SMALL, timeout);
}

#endif /* SELFTESTS_LOANS_H */
