// SPDX-License-Identifier: MIT
/* Put, get and registered buffers. */
#include <sys/mman.h>

#include <shmbell/access.h>

#include "suite.h"

#define REGISTER SHMBELL_FEATURE_REGISTER
#define SMALL .memory_bytes = (2 * MIB)
#define GUARD 0x5a

static char *own_memory(struct shmbell_group *g, size_t *bytes)
{
	char *memory = shmbell_memory(g, shmbell_rank(g), bytes);

	CHECK(memory);
	return memory;
}

static int neighbour(struct shmbell_group *g, int distance)
{
	return (shmbell_rank(g) + shmbell_ranks(g) + distance) % shmbell_ranks(g);
}

/* The buffer is spoiled and freed as soon as the call returns. */
static int put_pattern(struct shmbell_group *g, shmbell_peer to, size_t offset, size_t bytes,
		       uint64_t seed)
{
	char *data = allocate(bytes);
	int result;

	pattern_fill(data, bytes, seed);
	result = shmbell_put(g, to, offset, data, bytes, PATIENCE);
	memset(data, 0, bytes);
	free(data);
	return result;
}

static void get_pattern(struct shmbell_group *g, shmbell_peer from, size_t offset, size_t bytes,
			uint64_t seed)
{
	char *data = allocate(bytes + 2);

	memset(data, GUARD, bytes + 2);
	OK(shmbell_get(g, from, offset, data + 1, bytes, PATIENCE));
	CHECK(pattern_holds(data + 1, bytes, seed));
	CHECK(data[0] == GUARD && data[bytes + 1] == GUARD);
	free(data);
}

static void pass_round(struct shmbell_group *g)
{
	static const size_t sizes[] = { 0, 1, 8, 93, 4 * KIB + 1, 100 * KIB + 3, LARGE };
	char *memory = own_memory(g, NULL);

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		size_t bytes = sizes[i], offset = 1 + 7 * i;

		memset(memory, GUARD, offset + bytes + 1);
		OK(shmbell_barrier(g, PATIENCE));
		OK(put_pattern(g, neighbour(g, 1), offset, bytes, bytes + shmbell_rank(g)));
		OK(shmbell_barrier(g, PATIENCE));
		CHECK(pattern_holds(memory + offset, bytes, bytes + neighbour(g, -1)));
		CHECK(memory[offset - 1] == GUARD && memory[offset + bytes] == GUARD);
		get_pattern(g, neighbour(g, -1), offset, bytes, bytes + neighbour(g, -2));
		OK(shmbell_barrier(g, PATIENCE));
	}
}

CASE(any_size_at_any_offset_reaches_only_its_bytes, PUT_GET | COLLECTIVES)
{
	ON_ALL_RANKS(pass_round, 3, .memory_bytes = 10 * MIB);
}

CASE(a_rank_reaches_its_own_memory, PUT_GET)
{
	struct shmbell_group *g = JOIN(0, 1, SMALL);
	char *memory = own_memory(g, NULL);

	OK(put_pattern(g, 0, 5, 1000, 1));
	CHECK(pattern_holds(memory + 5, 1000, 1));
	get_pattern(g, 0, 5, 1000, 1);
	OK(shmbell_put(g, 0, 10, memory + 5, 1000, 0));
	CHECK(pattern_holds(memory + 10, 1000, 1));
	OK(shmbell_get(g, 0, 10, memory + 20, 1000, 0));
	CHECK(pattern_holds(memory + 20, 1000, 1));
}

static void hand_over(struct shmbell_group *g, int round)
{
	if (round % 2)
		OK(shmbell_ring(g, !shmbell_rank(g), 1));
	else
		OK(put(g, !shmbell_rank(g), round, 0));
}

static void take_over(struct shmbell_group *g, int round)
{
	if (round % 2)
		CHECK_EQ(bells_rung(g), 1);
	else
		OK(take(g, !shmbell_rank(g), round, 0));
}

/* Rank 0 puts, rank 1 checks and overwrites, and rank 0 gets. */
static void take_turns(struct shmbell_group *g)
{
	char *memory = own_memory(g, NULL);

	for (int round = 0; round < 60; round++) {
		size_t bytes = (size_t)1 << round % 21;

		if (shmbell_rank(g)) {
			take_over(g, round);
			CHECK(pattern_holds(memory, bytes, round));
			pattern_fill(memory, bytes, ~round);
			hand_over(g, round);
		} else {
			OK(put_pattern(g, 1, 0, bytes, round));
			hand_over(g, round);
			take_over(g, round);
			get_pattern(g, 1, 0, bytes, ~round);
		}
	}
	OK(shmbell_barrier(g, PATIENCE));
}

CASE(rings_and_messages_order_them, PUT_GET | ALL_CALLS)
{
	ON_ALL_RANKS(take_turns, 2, SMALL);
}

static void reach_an_idle_rank(struct shmbell_group *g)
{
	if (shmbell_rank(g)) {
		await(1);
		return;
	}
	OK(put_pattern(g, 1, 0, MIB, 3));
	get_pattern(g, 1, 0, MIB, 3);
	reach(1);
}

CASE(the_owner_need_make_no_call, PUT_GET)
{
	ON_ALL_RANKS(reach_an_idle_rank, 2, SMALL);
}

static void try_the_edges(struct shmbell_group *g)
{
	const char *memory;
	char data[2] = { 1, 2 };
	size_t size;

	memory = own_memory(g, &size);
	GIVES(-ERANGE, shmbell_put(g, neighbour(g, 1), size - 1, data, 2, PATIENCE));
	SAYS("%zu", size);
	GIVES(-ERANGE, shmbell_get(g, neighbour(g, 1), size, data, 1, PATIENCE));
	GIVES(-ERANGE, shmbell_put(g, neighbour(g, 1), size + 1, data, 0, PATIENCE));
	GIVES(-ERANGE, shmbell_put(g, neighbour(g, 1), UINT64_MAX, data, 2, PATIENCE));
	GIVES(-ERANGE, shmbell_get(g, neighbour(g, 1), 2, data, SIZE_MAX, PATIENCE));
	OK(shmbell_put(g, neighbour(g, 1), size, NULL, 0, PATIENCE));
	OK(shmbell_put(g, neighbour(g, 1), size - 2, data, 1, PATIENCE));
	OK(shmbell_barrier(g, PATIENCE));
	CHECK(memory[size - 2] == 1 && !memory[size - 1] && !memory[0]);
	OK(shmbell_get(g, neighbour(g, 1), size - 1, data, 1, PATIENCE));
	CHECK(!data[0] && data[1] == 2);
	OK(shmbell_barrier(g, PATIENCE));
}

CASE(nothing_passes_the_end_of_the_memory, PUT_GET | COLLECTIVES)
{
	ON_ALL_RANKS(try_the_edges, 2, SMALL);
}

CASE(bad_arguments_are_refused, PUT_GET)
{
	static const shmbell_peer peers[] = { 1, SHMBELL_ANY_RANK, SHMBELL_ALL_RANKS,
					      SHMBELL_COMMON };
	struct shmbell_group *g = JOIN(0, 1, SMALL);
	char byte = 0;

	for (size_t i = 0; i < ARRAY_SIZE(peers); i++) {
		GIVES(-EINVAL, shmbell_put(g, peers[i], 0, &byte, 1, 0));
		GIVES(-EINVAL, shmbell_get(g, peers[i], 0, &byte, 1, 0));
	}
	GIVES(-EINVAL, shmbell_put(NULL, 0, 0, &byte, 1, 0));
	GIVES(-EINVAL, shmbell_get(NULL, 0, 0, &byte, 1, 0));
	GIVES(-EINVAL, shmbell_put(g, 0, 0, NULL, 1, 0));
	GIVES(-EINVAL, shmbell_get(g, 0, 0, NULL, 1, 0));
	GIVES(-EINVAL, shmbell_put(g, 0, 0, &byte, 1, -1));
	GIVES(-EINVAL, shmbell_get(g, 0, 0, &byte, 1, -1));
}

CASE(without_memory_no_byte_is_in_range, PUT_GET)
{
	struct shmbell_group *g = JOIN(0, 1);
	char byte = 0;

	GIVES(-ERANGE, shmbell_put(g, 0, 0, &byte, 1, 0));
	GIVES(-ERANGE, shmbell_get(g, 0, 0, &byte, 1, 0));
	OK(shmbell_put(g, 0, 0, &byte, 0, 0));
}

CASE(an_ended_rank_fails_them_and_its_successor_is_another, PUT_GET | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2, SMALL), *next;
	pid_t victim = SPAWN(idle, 1, 2, SMALL);
	shmbell_peer first;
	char byte = 1;

	OK(put_pattern(g, 1, 100, KIB, 1));
	first = info_of(g, 1).peer;
	kill_rank(victim);
	until_state(g, 1, SHMBELL_PEER_DIED);
	GIVES(-ECONNRESET, shmbell_put(g, 1, 0, &byte, 1, PATIENCE));
	SAYS("rank 1 (pid %d", victim);
	GIVES(-ECONNRESET, shmbell_get(g, 1, 0, &byte, 1, PATIENCE));

	next = JOIN(1, 2, SMALL);
	until_state(g, 1, SHMBELL_PEER_HELD);
	byte = 1;
	GIVES(-ECONNRESET, shmbell_put(g, first, 0, &byte, 1, PATIENCE));
	OK(put_pattern(g, 1, 100, KIB, 2));
	CHECK(!*own_memory(next, NULL) && pattern_holds(own_memory(next, NULL) + 100, KIB, 2));
	leave(next);
	until_state(g, 1, SHMBELL_PEER_LEFT);
	GIVES(-EPIPE, shmbell_get(g, 1, 0, &byte, 1, PATIENCE));
}

static int put_a_page(struct shmbell_group *g, int64_t timeout)
{
	static char page[4 * KIB];

	pattern_fill(page, sizeof(page), 9);
	return shmbell_put(g, 1, 0, page, sizeof(page), timeout);
}

CASE(a_put_to_a_rank_never_held_reaches_its_first_holder, PUT_GET)
{
	struct shmbell_group *g = JOIN(0, 2, SMALL), *late;
	struct background job;

	if (has(MEMORY)) {
		OK(put_a_page(g, 0));
		late = JOIN(1, 2, SMALL);
	} else {
		GIVES(-EAGAIN, put_a_page(g, 0));
		GIVES(-ETIMEDOUT, put_a_page(g, BRIEF));
		SAYS("rank 1");
		block(&job, put_a_page, g);
		late = JOIN(1, 2, SMALL);
		FINISHES(0, &job);
	}
	CHECK(pattern_holds(own_memory(late, NULL), 4 * KIB, 9));
}

/* A timeout must leave nothing behind that still uses the buffer, which then faults. */
CASE(a_stopped_owner_holds_them_up_no_longer_than_their_timeout, PUT_GET)
{
	struct shmbell_group *g = JOIN(0, 2, .memory_bytes = LARGE);
	pid_t owner = SPAWN(idle, 1, 2, .memory_bytes = LARGE);

	OK(put_pattern(g, 1, 0, 8, 1));
	stop_rank(owner);
	for (int i = 0; i < 4; i++) {
		size_t bytes = i < 2 ? 8 : LARGE;
		char *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
				  -1, 0);
		int result;

		CHECK(data != MAP_FAILED);
		result = i % 2 ? shmbell_put(g, 1, 0, data, bytes, BRIEF) :
				 shmbell_get(g, 1, 0, data, bytes, BRIEF);
		if (result) {
			GIVES(-ETIMEDOUT, result);
			SAYS("rank 1");
		}
		SYS(mprotect(data, bytes, PROT_NONE));
	}
	continue_rank(owner);
	OK(put_pattern(g, 1, 0, LARGE, 2));
	get_pattern(g, 1, 0, LARGE, 2);
}

static int use_a_slice(struct shmbell_group *g, int64_t timeout)
{
	static _Atomic int threads;
	size_t offset = threads++ * 100 * KIB;

	for (int round = 0; round < 30; round++) {
		size_t bytes = 1 + round * 3 * KIB;

		OK(put_pattern(g, neighbour(g, 1), offset, bytes, offset + round));
		get_pattern(g, neighbour(g, 1), offset, bytes, offset + round);
	}
	return 0;
}

static void use_threads(struct shmbell_group *g)
{
	struct background jobs[3];

	for (size_t i = 0; i < ARRAY_SIZE(jobs); i++)
		background(&jobs[i], use_a_slice, g);
	for (size_t i = 0; i < ARRAY_SIZE(jobs); i++)
		FINISHES(0, &jobs[i]);
	OK(shmbell_barrier(g, PATIENCE));
}

CASE(threads_use_them_at_once, PUT_GET | COLLECTIVES)
{
	ON_ALL_RANKS(use_threads, 2, SMALL);
}

static void send_registered(struct shmbell_group *g)
{
	static char kept[64 * KIB]; /* for leave to unregister */
	char *data = allocate(MIB);

	OK(shmbell_register(g, kept, sizeof(kept)));
	for (int round = 0; round < 3; round++) {
		if (round < 2)
			OK(shmbell_register(g, data, MIB));
		if (shmbell_rank(g)) {
			OK(shmbell_recv(g, 0, 1, data + 3, MIB - 3, NULL, PATIENCE));
			CHECK(pattern_holds(data + 3, MIB - 5, round));
		} else {
			pattern_fill(data + 5, MIB - 5, round);
			OK(shmbell_send(g, 1, 1, data + 5, MIB - 5, PATIENCE));
		}
		if (round < 2)
			OK(shmbell_unregister(g, data));
	}
	free(data);
}

CASE(registered_buffers_carry_messages, REGISTER | MESSAGES)
{
	ON_ALL_RANKS(send_registered, 2);
}

static void access_registered(struct shmbell_group *g)
{
	char *data = allocate(2 * MIB);

	OK(shmbell_register(g, data, 2 * MIB));
	pattern_fill(data + 1, MIB - 1, shmbell_rank(g));
	OK(shmbell_put(g, neighbour(g, 1), 0, data + 1, MIB - 1, PATIENCE));
	OK(shmbell_get(g, neighbour(g, 1), 0, data + MIB, MIB - 1, PATIENCE));
	CHECK(pattern_holds(data + MIB, MIB - 1, shmbell_rank(g)));
	OK(shmbell_unregister(g, data));
	free(data);
	OK(shmbell_barrier(g, PATIENCE));
}

CASE(registered_buffers_are_put_and_got, REGISTER | PUT_GET | COLLECTIVES)
{
	ON_ALL_RANKS(access_registered, 2, SMALL);
}

CASE(bad_buffers_are_not_registered, REGISTER)
{
	struct shmbell_group *g = JOIN(0, 1);
	char byte;

	GIVES(-EINVAL, shmbell_register(NULL, &byte, 1));
	GIVES(-EINVAL, shmbell_register(g, NULL, 1));
	GIVES(-EINVAL, shmbell_register(g, &byte, 0));
	GIVES(-EINVAL, shmbell_register(g, &byte, SIZE_MAX));
	GIVES(-EINVAL, shmbell_unregister(NULL, &byte));
	GIVES(-EINVAL, shmbell_unregister(g, NULL));
}
