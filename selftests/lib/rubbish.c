// SPDX-License-Identifier: MIT
/* The promise that a peer's rubbish crashes nobody and holds no call past its timeout. */
#include <linux/shmbell.h>

#include <shmbell/log.h>

#include "suite.h"

#define RANKS 3
#define CAPACITY (20 * KIB)
#define TIMEOUT (100 * US)

enum manner {
	EVERYWHERE,
	ALL_ONES,
	ALL_ZEROS,
	WORDS_IN_USE,
	NEAR_MISSES,
	MANNERS
};

static uint32_t rubbish_for(uint32_t word, enum manner manner, uint64_t *state)
{
	uint64_t random = random_next(state);

	switch (manner) {
	case ALL_ONES:
		return UINT32_MAX;
	case ALL_ZEROS:
		return 0;
	case NEAR_MISSES:
		return random & 1 ? word + (random >> 8) % 9 - 4 : word ^ 1U << (random >> 8) % 32;
	default:
		return random;
	}
}

/* The words that are in use are few, so two manners keep to those and their neighbours. */
__attribute__((no_sanitize("thread", "address", "undefined"))) static void
scribble(volatile uint32_t *words, size_t count, enum manner manner, uint64_t *state)
{
	uint32_t odds = manner < WORDS_IN_USE ? 1 : 2U << random_below(state, 6);

	for (size_t i = 0; i + 1 < count; i += 2) {
		if (manner >= WORDS_IN_USE &&
		    (!(words[i] | words[i + 1]) || random_below(state, odds)))
			continue;
		for (size_t j = i; j < i + 2; j++)
			if (odds == 1 || random_below(state, 2))
				words[j] = rubbish_for(words[j], manner, state);
	}
}

/* Where the mappings of several ranks of this process are alike, one stands for all. */
static void scribble_on_the_region(enum manner manner, uint64_t *state)
{
	/* Spoiling a device's format ends its run, and then no call reads the rest. */
	size_t spared =
		has(NAMES) || manner == EVERYWHERE ? 0 : sizeof(struct shmbell_header_format);
	struct mappings mappings;
	size_t done = 0;

	list_region_mappings(&mappings);
	for (int i = 0; i < mappings.count; i++) {
		if (!mappings.at[i].writable || mappings.at[i].bytes == done)
			continue;
		done = mappings.at[i].bytes;
		scribble((uint32_t *)(mappings.at[i].start + spared), (done - spared) / 4, manner,
			 state);
	}
	CHECK(done);
}

static char *buffer;
static int protocol_errors;

/* The buffer ends at a page that cannot be touched. */
static void map_buffer(void)
{
	char *area = mmap(NULL, 2 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(area != MAP_FAILED);
	SYS(mprotect(area, MIB, PROT_READ | PROT_WRITE));
	buffer = area + MIB - CAPACITY;
}

static int random_call(struct shmbell_group *g, uint64_t *state)
{
	int rank = (int)random_below(state, RANKS), result;
	size_t bytes = random_below(state, CAPACITY) >> random_below(state, 14);
	char *data = buffer + CAPACITY - bytes;
	struct shmbell_status status;
	uint32_t rung;

	switch (random_below(state, 12)) {
	case 0 ... 3:
		return shmbell_send(g, rank, random_below(state, 2), data, bytes, TIMEOUT);
	case 4 ... 6:
		result = shmbell_recv(g, rank ?: SHMBELL_ANY_RANK,
				      (uint64_t)random_below(state, 3) - 1, data, bytes, &status,
				      TIMEOUT);
		if (!result)
			CHECK(status.bytes <= bytes && status.rank >= 0 && status.rank < RANKS);
		return result;
	case 7:
		return shmbell_ring(g, rank ?: SHMBELL_ALL_RANKS, 1);
	case 8:
		result = shmbell_wait(g, 3, &rung, TIMEOUT);
		CHECK(result || (rung && !(rung & ~3U)));
		return result;
	case 9:
		if (rank == 0)
			return shmbell_regroup(g, TIMEOUT);
		if (rank == 1)
			return shmbell_barrier(g, TIMEOUT);
		return shmbell_allgather(g, buffer, 4 * KIB, buffer + CAPACITY - 4 * KIB * RANKS,
					 TIMEOUT);
	case 10:
		return rank ? shmbell_arm(g) : shmbell_peer_inspect(g, 1, NULL);
	default:
		result = shmbell_progress(g);
		return result > 0 ? 0 : result;
	}
}

static void call_at_random(struct shmbell_group *g, uint64_t *state)
{
	int64_t began = now();
	int result = random_call(g, state);

	CHECK_LE(now() - began, 10 * SECOND);
	switch (-result) {
	case EPROTO:
		protocol_errors++;
		break;
	case ESTALE:
		CHECK(!has(NAMES));
		break;
	case 0:
	case EAGAIN:
	case EBUSY:
	case ECONNRESET:
	case EINVAL:
	case EMSGSIZE:
	case ENOBUFS:
	case EPIPE:
	case ETIMEDOUT:
		break;
	default:
		FAIL("a call gave %d: %s", result, shmbell_last_error());
	}
}

static _Atomic int errors_logged;

static void count_error(void *context, int level, const char *line)
{
	CHECK(printable(line));
	errors_logged++;
}

static void one_round(enum manner manner, uint64_t *state)
{
	struct shmbell_group *a = JOIN(0, RANKS, .store_bytes = 64 * KIB), *b = JOIN(1, RANKS), *c;

	for (int i = 0; i < 100; i++) {
		if (i == 40)
			scribble_on_the_region(manner, state);
		call_at_random(i % 2 ? a : b, state);
	}
	if (!shmbell_join(address, CONFIG(2, 0, .flags = SHMBELL_ATTACH, .timeout_ns = BRIEF),
			  &c)) {
		CHECK_EQ(shmbell_ranks(c), RANKS);
		for (int i = 0; i < 20; i++)
			call_at_random(i % 2 ? a : c, state);
		shmbell_leave(c);
	}
	leave(a);
	leave(b);
}

CASE(rubbish_between_calls_is_survived_and_reported, ALL_CALLS | POLL | MEMORY)
{
	uint64_t state = test_seed();
	int64_t end = now() + SECOND;

	map_buffer();
	shmbell_set_log(count_error, NULL, SHMBELL_LOG_ERROR);
	for (enum manner manner = 0; manner < MANNERS; manner++)
		one_round(manner, &state);
	/* Few rounds fit a second in an emulator, and rubbish seldom lands where it shows. */
	while (now() < end + (protocol_errors && errors_logged ? 0 : PATIENCE))
		one_round(WORDS_IN_USE + random_below(&state, 2), &state);
	CHECK_GE(protocol_errors, 1);
	CHECK_GE(errors_logged, 1);
}

static void scribble_for_ever(struct shmbell_group *g)
{
	uint64_t state = board->value[0];

	await(1);
	for (;;) {
		scribble_on_the_region(board->value[1], &state);
		reach(2);
	}
}

CASE(rubbish_during_calls_is_survived, ALL_CALLS | POLL | MEMORY)
{
	uint64_t state = test_seed();

	map_buffer();
	for (int round = 0; round < 2 * MANNERS; round++) {
		struct shmbell_group *a = JOIN(0, RANKS), *b = JOIN(1, RANKS);
		pid_t vandal;

		reach(0);
		board->value[0] = (int64_t)random_next(&state);
		board->value[1] = round < MANNERS ? round : NEAR_MISSES;
		vandal = SPAWN(scribble_for_ever, 2, RANKS);
		for (int i = 0; i < 200 || board->step < 2; i++) {
			if (i == 20)
				reach(1);
			call_at_random(i % 2 ? a : b, &state);
			CHECK(!board->failed);
		}
		kill_rank(vandal);
		for (int i = 0; i < 20; i++)
			call_at_random(i % 2 ? a : b, &state);
		leave(a);
		leave(b);
	}
}
