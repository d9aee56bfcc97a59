/* SPDX-License-Identifier: MIT */
/*
 * Requests that carry patterns. Most cases hold both ranks in one thread. Between STEPWISE ranks, a
 * transfer then moves only when the case lets it.
 */
#ifndef SELFTESTS_REQUESTS_H
#define SELFTESTS_REQUESTS_H

#include <shmbell/request.h>

#include "suite.h"

/* With this store, a message of OVERSIZE bytes waits at its sender. */
#define SMALL_STORE .store_bytes = (64 * KIB)
#define OVERSIZE (2 * MIB + 5)

struct transfer {
	struct shmbell_group *g;
	struct shmbell_request *request;
	void *data;
	size_t bytes;
	struct shmbell_status status;
};

/* Start to send the pattern that @tag seeds, as put() does. */
static inline struct transfer start_send(struct shmbell_group *g, shmbell_peer to, uint64_t tag,
					 size_t bytes)
{
	struct transfer t = { .g = g, .data = allocate(bytes), .bytes = bytes };

	pattern_fill(t.data, bytes, tag);
	OK(shmbell_isend(g, to, tag, t.data, bytes, &t.request));
	CHECK(t.request);
	return t;
}

static inline struct transfer post_masked(struct shmbell_group *g, shmbell_peer from, uint64_t tag,
					  uint64_t mask, size_t capacity)
{
	struct transfer t = { .g = g, .data = allocate(capacity), .bytes = capacity };

	OK(shmbell_irecv(g, from, tag, mask, t.data, capacity, &t.request));
	CHECK(t.request);
	return t;
}

static inline struct transfer post(struct shmbell_group *g, shmbell_peer from, uint64_t tag,
				   size_t capacity)
{
	return post_masked(g, from, tag, SHMBELL_WHOLE_TAG, capacity);
}

static inline int progress(struct shmbell_group *g)
{
	int work = shmbell_progress(g);

	CHECK_GE(work, 0);
	return work;
}

/*
 * Let two ranks of this process make progress until neither finds more to do. Work may be left if the
 * library's thread does some of @b's, so @b must be STEPWISE or have no request where that matters.
 */
static inline void exchange(struct shmbell_group *a, struct shmbell_group *b)
{
	int64_t deadline = now() + PATIENCE;

	do {
		CHECK_LE(now(), deadline);
		let_news_arrive();
	} while (progress(a) + progress(b));
}

static inline bool pending(struct transfer *t)
{
	return shmbell_request_wait(t->g, &t->request, &t->status, 0) == -EAGAIN && t->request;
}

/* The result of @t, with the help of @other unless that is NULL. Keeps the buffer. */
static inline int outcome(struct transfer *t, struct shmbell_group *other)
{
	int64_t deadline = now() + PATIENCE;
	int result;

	for (;;) {
		result = shmbell_request_wait(t->g, &t->request, &t->status, other ? 0 : PATIENCE);
		if (now() > deadline)
			FAIL("a request took all of its time, and gave %d", result);
		if (!t->request)
			return result;
		if (!other || result != -EAGAIN)
			FAIL("a request is stuck with %d. %s", result, shmbell_last_error());
		progress(other);
	}
}

/* The same, but the buffer is spoiled and freed, since it is the caller's again. */
static inline int collect(struct transfer *t, struct shmbell_group *other)
{
	int result = outcome(t, other);

	explicit_bzero(t->data, t->bytes);
	free(t->data);
	t->data = NULL;
	return result;
}

#define DESCRIBES(status, rank, tag, bytes) describes_at(HERE, status, rank, tag, bytes)
static inline void describes_at(const char *where, const struct shmbell_status *status, int rank,
				uint64_t tag, size_t bytes)
{
	if (status->rank != rank || status->tag != tag || status->bytes != bytes || status->flags)
		fail_at(where, "rank %d, tag %#llx, %llu bytes, flags %#x; wanted %d, %#llx, %zu",
			status->rank, (unsigned long long)status->tag,
			(unsigned long long)status->bytes, status->flags, rank,
			(unsigned long long)tag, bytes);
}

/* Collect a receive, which must get exactly this message. */
#define RECEIVES(t, other, rank, tag, bytes) receives_at(HERE, t, other, rank, tag, bytes)
static inline void receives_at(const char *where, struct transfer *t, struct shmbell_group *other,
			       int rank, uint64_t tag, size_t bytes)
{
	check_result(where, "the receive", 0, outcome(t, other));
	describes_at(where, &t->status, rank, tag, bytes);
	if (!pattern_holds(t->data, bytes, tag))
		fail_at(where, "the message of %zu bytes is spoilt", bytes);
	free(t->data);
	t->data = NULL;
}

/* The next message from @sender, whatever its tag, must be this one. */
#define NEXT_IS(g, sender, tag, bytes) next_is_at(HERE, g, sender, tag, bytes)
static inline void next_is_at(const char *where, struct shmbell_group *g,
			      struct shmbell_group *sender, uint64_t tag, size_t bytes)
{
	struct transfer t = post(g, shmbell_rank(sender), SHMBELL_ANY_TAG, bytes);

	receives_at(where, &t, sender, shmbell_rank(sender), tag, bytes);
}

static inline void abandon(struct transfer *t)
{
	OK(shmbell_request_cancel(t->g, t->request));
	GIVES(-ECANCELED, shmbell_request_wait(t->g, &t->request, NULL, 0));
	CHECK(!t->request);
	explicit_bzero(t->data, t->bytes);
	free(t->data);
}

#endif /* SELFTESTS_REQUESTS_H */
