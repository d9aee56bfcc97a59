// SPDX-License-Identifier: MIT
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "case.h"
#include "proc.h"
#include "traffic.h"

#define GOLDEN 0x9e3779b97f4a7c15ULL

/* Instrumenting the patterns would take most of a sanitized run's time. */
#define UNCHECKED __attribute__((no_sanitize("thread", "address", "undefined")))

uint64_t random_next(uint64_t *state)
{
	uint64_t value = *state += GOLDEN;

	value = (value ^ value >> 32) * GOLDEN;
	value = (value ^ value >> 29) * GOLDEN;
	return value ^ value >> 32;
}

uint32_t random_below(uint64_t *state, uint32_t limit)
{
	return random_next(state) % limit;
}

void *allocate(size_t bytes)
{
	void *data = malloc(bytes ?: 1);

	CHECK(data);
	return data;
}

/* No two words of a pattern are alike, so a piece that is moved or repeated shows. */
UNCHECKED void pattern_fill(void *data, size_t bytes, uint64_t seed)
{
	uint64_t word = random_next(&seed);
	char *at = data;

	for (; bytes >= 8; bytes -= 8, at += 8, word += GOLDEN)
		__builtin_memcpy(at, &word, 8);
	for (; bytes; bytes--, word >>= 8)
		*at++ = (char)word;
}

UNCHECKED bool pattern_holds(const void *data, size_t bytes, uint64_t seed)
{
	uint64_t word = random_next(&seed), found;
	const char *at = data;

	for (; bytes >= 8; bytes -= 8, at += 8, word += GOLDEN) {
		__builtin_memcpy(&found, at, 8);
		if (found != word)
			return false;
	}
	for (; bytes; bytes--, word >>= 8)
		if (*at++ != (char)word)
			return false;
	return true;
}

int put_within(struct shmbell_group *g, shmbell_peer to, uint64_t tag, size_t bytes,
	       int64_t timeout)
{
	void *data = allocate(bytes);
	int result;

	pattern_fill(data, bytes, tag);
	result = shmbell_send(g, to, tag, data, bytes, timeout);
	explicit_bzero(data, bytes);
	free(data);
	return result;
}

int put(struct shmbell_group *g, shmbell_peer to, uint64_t tag, size_t bytes)
{
	return put_within(g, to, tag, bytes, PATIENCE);
}

static int take_matching(struct shmbell_group *g, shmbell_peer from, uint64_t match, uint64_t tag,
			 size_t bytes)
{
	struct shmbell_status status;
	void *data = allocate(bytes);
	int result = shmbell_recv(g, from, match, data, bytes, &status, PATIENCE);

	if (!result && (status.tag != tag || status.bytes != bytes || status.flags ||
			!pattern_holds(data, bytes, tag))) {
		dprintf(STDOUT_FILENO,
			"# wrong or spoilt message: tag %llu of %llu bytes, for tag %llu of %zu\n",
			(unsigned long long)status.tag, (unsigned long long)status.bytes,
			(unsigned long long)tag, bytes);
		result = -EBADMSG;
	}
	free(data);
	return result;
}

int take(struct shmbell_group *g, shmbell_peer from, uint64_t tag, size_t bytes)
{
	return take_matching(g, from, tag, tag, bytes);
}

int take_next(struct shmbell_group *g, shmbell_peer from, uint64_t tag, size_t bytes)
{
	return take_matching(g, from, SHMBELL_ANY_TAG, tag, bytes);
}

int recv_nothing(struct shmbell_group *g, shmbell_peer from, int64_t timeout)
{
	return shmbell_recv(g, from, SHMBELL_ANY_TAG, NULL, 0, NULL, timeout);
}

int wait_nothing(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_wait(g, UINT32_MAX, NULL, timeout);
}

uint32_t bells_rung(struct shmbell_group *g)
{
	uint32_t rung;

	OK(shmbell_wait(g, UINT32_MAX, &rung, PATIENCE));
	return rung;
}

int fill_queue(struct shmbell_group *g, shmbell_peer to, size_t bytes)
{
	int sent = 0, result;

	while (!(result = put_within(g, to, sent, bytes, 0)))
		CHECK_LE(++sent, 1000000);
	GIVES(-EAGAIN, result);
	return sent;
}

void settle(struct shmbell_group *g)
{
	int result, tries = 0;

	do {
		CHECK_LE(tries++, 100);
		let_news_arrive();
	} while ((result = shmbell_arm(g)) == -EBUSY);
	OK(result);
}

bool readable(int fd, int64_t timeout)
{
	struct pollfd entry = { .fd = fd, .events = POLLIN };

	SYS(poll(&entry, 1, (int)(timeout / MS)));
	CHECK_EQ(entry.revents & ~POLLIN, 0);
	return entry.revents;
}

/* Gives -1 unless all other threads sleep. */
static long switches_of_sleepers(void)
{
	struct numbers threads;
	long sum = 0;

	list_threads(getpid(), &threads);
	for (int i = 0; i < threads.count; i++) {
		if (threads.at[i] == gettid())
			continue;
		if (*thread_field(threads.at[i], "State") != 'S')
			return -1;
		sum += switches(threads.at[i]);
	}
	return sum;
}

/* Waking a thread makes it runnable at once, so two like rounds mean that none has work left. */
void until_threads_rest(void)
{
	long sum;

	EVENTUALLY((sum = switches_of_sleepers()) >= 0 && sum == switches_of_sleepers());
}

void let_news_arrive(void)
{
	if (scheme && !has(SHMBELL_FEATURE_NAMES) && !scheme_is("hccl:"))
		until_threads_rest();
}

void let_news_settle(void)
{
	long sum;

	/* The background thread goes on once the calls have paused for a tick. */
	if (scheme_is("ucx:"))
		EVENTUALLY((sum = switches_of_sleepers()) >= 0 && !usleep(5000) &&
			   sum == switches_of_sleepers());
}

void allgather_checked(struct shmbell_group *g, size_t bytes, uint64_t seed)
{
	char *mine = allocate(bytes), *all = allocate(bytes * shmbell_ranks(g));

	pattern_fill(mine, bytes, seed * 256 + shmbell_rank(g));
	OK(shmbell_allgather(g, mine, bytes, all, PATIENCE));
	for (int rank = 0; rank < shmbell_ranks(g); rank++)
		if (!pattern_holds(all + rank * bytes, bytes, seed * 256 + rank))
			FAIL("rank %d's part of an allgather of %zu bytes is wrong", rank, bytes);
	free(all);
	free(mine);
}

void workout(struct shmbell_group *g)
{
	static const size_t sizes[] = { 0, 1, 8, 100, KIB, KIB + 1, 70 * KIB + 3, 3 * MIB + 5 };
	int me = shmbell_rank(g), ranks = shmbell_ranks(g);
	int next = (me + 1) % ranks, previous = (me + ranks - 1) % ranks;
	uint64_t features;
	size_t bytes = 0;

	OK(shmbell_features(g, &features));
	if (features & SHMBELL_FEATURE_MEMORY) {
		void *mine = shmbell_memory(g, me, &bytes);

		pattern_fill(mine, bytes, me);
	}
	if (features & SHMBELL_FEATURE_BELLS) {
		OK(shmbell_ring(g, next, 1U << 31));
		CHECK_EQ(bells_rung(g), 1U << 31);
	}
	if (bytes)
		CHECK(pattern_holds(shmbell_memory(g, previous, NULL), bytes, previous));
	if (features & SHMBELL_FEATURE_MESSAGES) {
		for (size_t i = 0; i < sizeof(sizes) / sizeof(sizes[0]); i++) {
			OK(put(g, next, (1ULL << 63) + i, sizes[i]));
			OK(take_next(g, previous, (1ULL << 63) + i, sizes[i]));
		}
	}
	allgather_checked(g, 5, 1);
	allgather_checked(g, 40 * KIB + 1, 2);
	OK(shmbell_barrier(g, PATIENCE));
}

static int recv_from_one(struct shmbell_group *g, int64_t timeout)
{
	return recv_nothing(g, 1, timeout);
}

static int recv_from_any(struct shmbell_group *g, int64_t timeout)
{
	return recv_nothing(g, SHMBELL_ANY_RANK, timeout);
}

static int send_beyond_the_store(struct shmbell_group *g, int64_t timeout)
{
	void *zeros = mmap(NULL, 65 * MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int result;

	CHECK(zeros != MAP_FAILED);
	result = shmbell_send(g, 1, 0, zeros, 65 * MIB, timeout);
	munmap(zeros, 65 * MIB);
	return result;
}

static int allgather_a_byte(struct shmbell_group *g, int64_t timeout)
{
	static char all[256];

	return shmbell_allgather(g, "x", 1, all, timeout);
}

static const struct waiting_call all_waiting_calls[] = {
	{ "wait", wait_nothing, SHMBELL_FEATURE_BELLS, true },
	{ "recv", recv_from_one, SHMBELL_FEATURE_MESSAGES, true },
	{ "recv from any", recv_from_any, SHMBELL_FEATURE_MESSAGES, true },
	{ "send", send_beyond_the_store, SHMBELL_FEATURE_MESSAGES, true },
	{ "barrier", shmbell_barrier, SHMBELL_FEATURE_COLLECTIVES, true },
	{ "allgather", allgather_a_byte, SHMBELL_FEATURE_COLLECTIVES, true },
	{ "regroup", shmbell_regroup, SHMBELL_FEATURE_COLLECTIVES, false },
	{},
};

struct waiting_call waiting_calls[sizeof(all_waiting_calls) / sizeof(all_waiting_calls[0])];

void choose_waiting_calls(uint64_t features)
{
	struct waiting_call *next = waiting_calls;

	for (const struct waiting_call *each = all_waiting_calls; each->name; each++)
		if (each->needs & features)
			*next++ = *each;
}
