// SPDX-License-Identifier: MIT
/* Atomics, put-with-signal, and waiting for a word. */
#include <shmbell/access.h>
#include <shmbell/atomic.h>

#include "suite.h"

#define SMALL .memory_bytes = (64 * KIB)
#define HIGH (1ULL << 32)

/* Offsets. */
#define FLAG 64
#define COUNTER 128
#define LOCK 136
#define GUARDED 144
#define DATA (4 * KIB)

static char *own_memory(struct shmbell_group *g)
{
	char *memory = shmbell_memory(g, shmbell_rank(g), NULL);

	CHECK(memory);
	return memory;
}

static _Atomic uint64_t *own_word(struct shmbell_group *g, size_t offset)
{
	return (void *)(own_memory(g) + offset);
}

static uint64_t add(struct shmbell_group *g, int rank, uint64_t offset, uint64_t value)
{
	uint64_t old;

	OK(shmbell_fetch_add(g, rank, offset, value, &old, PATIENCE));
	return old;
}

static uint64_t swap(struct shmbell_group *g, int rank, uint64_t offset, uint64_t value)
{
	uint64_t old;

	OK(shmbell_swap(g, rank, offset, value, &old, PATIENCE));
	return old;
}

static uint64_t swap_if(struct shmbell_group *g, int rank, uint64_t offset, uint64_t expected,
			uint64_t value)
{
	uint64_t old;

	OK(shmbell_compare_swap(g, rank, offset, expected, value, &old, PATIENCE));
	return old;
}

static int flag_is(struct shmbell_group *g, shmbell_peer from, uint64_t value, int64_t timeout)
{
	return shmbell_wait_until(g, from, FLAG, SHMBELL_CMP_EQ, value, NULL, timeout);
}

static int high_from_one(struct shmbell_group *g, int64_t timeout)
{
	return flag_is(g, 1, HIGH, timeout);
}

static int high_from_any(struct shmbell_group *g, int64_t timeout)
{
	return flag_is(g, SHMBELL_ANY_RANK, HIGH, timeout);
}

enum way {
	BY_ADD,
	BY_SWAP,
	BY_COMPARE_SWAP,
	BY_SIGNAL_SET,
	BY_SIGNAL_ADD,
	BY_PUT,
	BY_LONGER_PUT,
	WAYS
};

/* Take the flag of @rank from @old to @value. */
static void write_flag(struct shmbell_group *g, int rank, enum way way, uint64_t old,
		       uint64_t value)
{
	uint64_t words[3] = { 1, value, 1 };

	if (way == BY_ADD)
		CHECK_EQ(add(g, rank, FLAG, value - old), old);
	else if (way == BY_SWAP)
		CHECK_EQ(swap(g, rank, FLAG, value), old);
	else if (way == BY_COMPARE_SWAP)
		CHECK_EQ(swap_if(g, rank, FLAG, old, value), old);
	else if (way == BY_SIGNAL_SET)
		OK(shmbell_put_signal(g, rank, DATA, NULL, 0, FLAG, value, SHMBELL_SIGNAL_SET,
				      PATIENCE));
	else if (way == BY_SIGNAL_ADD)
		OK(shmbell_put_signal(g, rank, DATA, &value, 8, FLAG, value - old,
				      SHMBELL_SIGNAL_ADD, PATIENCE));
	else if (way == BY_PUT)
		OK(shmbell_put(g, rank, FLAG, &value, 8, PATIENCE));
	else
		OK(shmbell_put(g, rank, FLAG - 8, words, sizeof(words), PATIENCE));
}

CASE(each_uses_all_64_bits_of_one_word, PUT_GET)
{
	struct shmbell_group *g[] = { JOIN(0, 2, SMALL), JOIN(1, 2, SMALL) };

	for (int rank = 0; rank < 2; rank++) {
		CHECK_EQ(add(g[0], rank, FLAG, HIGH - 1), 0);
		CHECK_EQ(add(g[0], rank, FLAG, 6), HIGH - 1);
		CHECK_EQ(swap_if(g[0], rank, FLAG, 5, 9), HIGH + 5);
		CHECK_EQ(swap_if(g[0], rank, FLAG, HIGH, 9), HIGH + 5);
		CHECK_EQ(swap_if(g[0], rank, FLAG, HIGH + 5, 3 * HIGH + 5), HIGH + 5);
		CHECK_EQ(swap(g[0], rank, FLAG, UINT64_MAX), 3 * HIGH + 5);
		OK(shmbell_fetch_add(g[0], rank, FLAG, 8, NULL, PATIENCE));
		CHECK_EQ(*own_word(g[rank], FLAG), 7);
		CHECK(!*own_word(g[rank], FLAG - 8) && !*own_word(g[rank], FLAG + 8));
	}
}

#define CONTENDERS 4
#define TICKETS 300
#define BOTH_HALVES (HIGH + 1)

/* The owner uses the CPU's atomics until the others are done. Their sum shows a lost addition. */
static void contend(struct shmbell_group *g)
{
	uint64_t own = 0, last = 0;

	OK(shmbell_barrier(g, PATIENCE));
	if (!shmbell_rank(g)) {
		_Atomic uint64_t *counter = own_word(g, COUNTER), *done = own_word(g, FLAG);

		for (; *done < CONTENDERS - 1 && !board->failed; own++) {
			*counter += BOTH_HALVES;
			if (own % 1024 == 1023)
				sched_yield();
		}
		CHECK_EQ(*counter, (own + (uint64_t)(CONTENDERS - 1) * TICKETS) * BOTH_HALVES);
	} else {
		for (int i = 0; i < TICKETS; i++) {
			uint64_t ticket = add(g, 0, COUNTER, BOTH_HALVES);

			CHECK(ticket % BOTH_HALVES == 0 && (!i || ticket > last));
			last = ticket;
		}
		add(g, 0, FLAG, 1);
	}
	OK(shmbell_barrier(g, PATIENCE));
}

CASE(a_contended_counter_loses_nothing, PUT_GET | COLLECTIVES)
{
	ON_ALL_RANKS(contend, CONTENDERS, SMALL);
}

#define TURNS 50

static void count_under_a_lock(struct shmbell_group *g)
{
	uint64_t self = (uint64_t)(shmbell_rank(g) + 1) * HIGH, count;

	OK(shmbell_barrier(g, PATIENCE));
	for (int i = 0; i < TURNS; i++) {
		while (swap_if(g, 1, LOCK, 0, self) && !board->failed)
			nap(50 * US);
		OK(shmbell_get(g, 0, GUARDED, &count, 8, PATIENCE));
		count++;
		nap(10 * US);
		OK(shmbell_put(g, 0, GUARDED, &count, 8, PATIENCE));
		CHECK_EQ(swap(g, 1, LOCK, 0), self);
	}
	OK(shmbell_barrier(g, PATIENCE));
	CHECK_EQ(*own_word(g, GUARDED), shmbell_rank(g) ? 0 : CONTENDERS * TURNS);
}

CASE(a_lock_admits_one_rank_at_a_time, PUT_GET | COLLECTIVES)
{
	ON_ALL_RANKS(count_under_a_lock, CONTENDERS, SMALL);
}

/* The last bytes are looked at first, since they are the likeliest to be late. */
static void pass_data(struct shmbell_group *g)
{
	static const size_t sizes[] = { 1, 8, 93, 4 * KIB + 1, 300 * KIB, LARGE, 8 };
	char *data = allocate(LARGE), *arrived = own_memory(g) + DATA + 1;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		size_t bytes = sizes[i];

		pattern_fill(data, bytes, i);
		if (shmbell_rank(g)) {
			OK(flag_is(g, 0, i + 1, PATIENCE));
			CHECK(arrived[bytes - 1] == data[bytes - 1]);
			CHECK(pattern_holds(arrived, bytes, i));
			add(g, 0, FLAG, 1);
		} else {
			OK(shmbell_put_signal(g, 1, DATA + 1, data, bytes, FLAG, i % 2 ? 1 : i + 1,
					      i % 2 ? SHMBELL_SIGNAL_ADD : SHMBELL_SIGNAL_SET,
					      PATIENCE));
			OK(flag_is(g, 1, i + 1, PATIENCE));
		}
	}
	free(data);
}

CASE(the_data_is_there_before_its_signal, PUT_GET)
{
	ON_ALL_RANKS(pass_data, 2, .memory_bytes = 9 * MIB);
}

CASE(every_comparison_is_of_64_unsigned_bits, PUT_GET)
{
	static const struct {
		int comparison;
		bool less, equal, greater;
	} rows[] = {
		{ SHMBELL_CMP_EQ, 0, 1, 0 }, { SHMBELL_CMP_NE, 1, 0, 1 },
		{ SHMBELL_CMP_GT, 0, 0, 1 }, { SHMBELL_CMP_GE, 0, 1, 1 },
		{ SHMBELL_CMP_LT, 1, 0, 0 }, { SHMBELL_CMP_LE, 1, 1, 0 },
	};
	static const uint64_t rising[] = { 0, 5, HIGH, HIGH + 5, 1ULL << 63, UINT64_MAX };
	struct shmbell_group *g = JOIN(0, 1, SMALL);

	for (size_t row = 0; row < ARRAY_SIZE(rows); row++) {
		for (size_t i = 0; i < ARRAY_SIZE(rising) * ARRAY_SIZE(rising); i++) {
			size_t word = i / ARRAY_SIZE(rising), value = i % ARRAY_SIZE(rising);
			bool holds = word < value  ? rows[row].less :
				     word == value ? rows[row].equal :
						     rows[row].greater;
			uint64_t seen = 1;

			*own_word(g, FLAG) = rising[word];
			GIVES(holds ? 0 : -EAGAIN,
			      shmbell_wait_until(g, 0, FLAG, rows[row].comparison, rising[value],
						 &seen, 0));
			CHECK_EQ(seen, rising[word]);
		}
	}
}

/* From another rank, and from another thread of the sleeper's. */
CASE(every_way_of_writing_wakes_a_sleeper, PUT_GET)
{
	struct shmbell_group *g[] = { JOIN(0, 2, SMALL), JOIN(1, 2, SMALL) };
	struct background job;

	for (int i = 0; i < 2 * WAYS; i++) {
		*own_word(g[0], FLAG) = 0;
		block(&job, high_from_any, g[0]);
		write_flag(g[i % 2], 0, i / 2, 0, HIGH);
		FINISHES(0, &job);
	}
}

static int counter_reaches_two(struct shmbell_group *g, int64_t timeout)
{
	return shmbell_wait_until(g, 1, COUNTER, SHMBELL_CMP_GE, 2, NULL, timeout);
}

CASE(threads_sleep_on_until_their_own_word_is_right, PUT_GET)
{
	struct shmbell_group *g = JOIN(0, 2, SMALL), *writer = JOIN(1, 2, SMALL);
	struct background flag, counter;

	block(&counter, counter_reaches_two, g);
	block(&flag, high_from_one, g);
	add(writer, 0, COUNTER, 1);
	until_asleep(counter.tid);
	until_asleep(flag.tid);
	CHECK(!counter.done && !flag.done);
	add(writer, 0, COUNTER, 1);
	FINISHES(0, &counter);
	until_asleep(flag.tid);
	swap(writer, 0, FLAG, HIGH);
	FINISHES(0, &flag);
}

CASE(writes_to_other_places_let_it_sleep, PUT_GET | MEMORY)
{
	struct shmbell_group *g = JOIN(0, 2, SMALL), *writer = JOIN(1, 2, SMALL);
	struct background job;
	long before;

	block(&job, high_from_one, g);
	before = switches(job.tid);
	for (int i = 0; i < 20; i++) {
		add(writer, 0, FLAG + 8, 1);
		OK(shmbell_put(writer, 0, FLAG - 4, &i, 4, 0));
		until_asleep(job.tid);
	}
	/* The news of the writer's join may still have been on its way. */
	CHECK_LE(switches(job.tid) - before, 5);
	swap(writer, 0, FLAG, HIGH);
	FINISHES(0, &job);
}

/* Pauses around the length of a spin put the write just where the other falls asleep. */
static void ping_pong(struct shmbell_group *g)
{
	int rank = shmbell_rank(g);
	uint64_t random = test_seed() + rank;

	for (uint64_t round = 0; round < 1500; round++) {
		int64_t until;

		if (rank)
			OK(flag_is(g, 0, (round + 1) * HIGH, SHMBELL_FOREVER));
		until = now() + random_below(&random, round % 3 ? 4 * US : 250 * US);
		while (now() < until)
			;
		write_flag(g, !rank, random_below(&random, BY_LONGER_PUT), round * HIGH,
			   (round + 1) * HIGH);
		if (!rank)
			OK(flag_is(g, 1, (round + 1) * HIGH, SHMBELL_FOREVER));
	}
}

/* Its waits have no timeout, whose last look at the word would hide a lost wake-up. */
CASE(no_wake_up_is_lost, PUT_GET)
{
	ON_ALL_RANKS(ping_pong, 2, SMALL);
}

CASE(an_event_loop_misses_no_write, PUT_GET | POLL)
{
	struct shmbell_group *g[] = { JOIN(0, 2, SMALL), JOIN(1, 2, SMALL) };
	int fd = shmbell_fd(g[0]);

	for (int i = 0; i < 2 * WAYS; i++) {
		*own_word(g[0], FLAG) = 0;
		settle(g[0]);
		GIVES(-EAGAIN, high_from_any(g[0], 0));
		write_flag(g[i % 2], 0, i / 2, 0, 1);
		GIVES(-EBUSY, shmbell_arm(g[0]));

		EVENTUALLY(!shmbell_arm(g[0]) && !readable(fd, 0));
		write_flag(g[i % 2], 0, i / 2, 1, HIGH);
		CHECK(readable(fd, PATIENCE));
		OK(high_from_any(g[0], 0));
	}
}

CASE(an_atomic_on_any_word_tells_an_armed_rank, PUT_GET | POLL)
{
	struct shmbell_group *g = JOIN(0, 2, SMALL), *writer = JOIN(1, 2, SMALL);
	int fd = shmbell_fd(g);

	OK(shmbell_put(writer, 0, DATA, "", 1, PATIENCE));
	EVENTUALLY(!shmbell_arm(g) && !readable(fd, 0));
	add(writer, 0, COUNTER, 1);
	CHECK(readable(fd, PATIENCE));
}

static void signal_and_die(struct shmbell_group *g)
{
	OK(shmbell_put_signal(g, 0, DATA, "last", 5, FLAG, HIGH, SHMBELL_SIGNAL_SET, PATIENCE));
	await(1);
	die(g);
}

CASE(a_word_that_is_right_wins_over_a_death, PUT_GET | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2, SMALL);
	pid_t victim = SPAWN(signal_and_die, 1, 2, SMALL);
	uint64_t seen = 0;

	reach(1);
	reap_killed(victim);
	until_state(g, 1, SHMBELL_PEER_DIED);
	OK(high_from_one(g, PATIENCE));
	OK(high_from_any(g, PATIENCE));
	CHECK(!strcmp(own_memory(g) + DATA, "last"));
	GIVES(-ECONNRESET, shmbell_wait_until(g, 1, FLAG, SHMBELL_CMP_GT, HIGH, &seen, PATIENCE));
	SAYS("rank 1 (pid %d", victim);
	CHECK_EQ(seen, HIGH);
	GIVES(-ECONNRESET, flag_is(g, SHMBELL_ANY_RANK, 1, PATIENCE));
	GIVES(-ECONNRESET, shmbell_fetch_add(g, 1, FLAG, 1, NULL, PATIENCE));
	GIVES(-ECONNRESET, shmbell_put_signal(g, 1, 0, "", 1, FLAG, 1, SHMBELL_SIGNAL_ADD, 0));
}

CASE(a_death_wakes_sleepers_and_any_rank_hears_of_it_once, PUT_GET | DEATHS | BELLS)
{
	struct shmbell_group *g = JOIN(0, 3, SMALL);
	pid_t first = SPAWN(idle, 1, 3, SMALL), second = SPAWN(idle, 2, 3, SMALL);
	struct background named, any;

	block(&named, high_from_one, g);
	block(&any, high_from_any, g);
	kill_rank(second);
	FINISHES(-ECONNRESET, &any);
	CHECK(mentions(any.error, "rank 2"));
	GIVES(-ETIMEDOUT, high_from_any(g, BRIEF));
	GIVES(-ECONNRESET, wait_nothing(g, 0));
	CHECK(!named.done);

	kill_rank(first);
	FINISHES(-ECONNRESET, &named);
	GIVES(-ECONNRESET, wait_nothing(g, 0));
	GIVES(-ECONNRESET, high_from_any(g, 0));
	SAYS("rank 1 (pid %d", first);
	GIVES(-EAGAIN, high_from_any(g, 0));
	GIVES(-ECONNRESET, high_from_one(g, 0));
}

static void regroup_and_idle(struct shmbell_group *g)
{
	OK(shmbell_regroup(g, PATIENCE));
	idle(g);
}

CASE(regrouping_forgets_a_death, PUT_GET | DEATHS | COLLECTIVES)
{
	struct shmbell_group *g = JOIN(0, 2, SMALL);

	kill_rank(SPAWN(idle, 1, 2, SMALL));
	until_state(g, 1, SHMBELL_PEER_DIED);
	SPAWN(regroup_and_idle, 1, 2, SMALL);
	OK(shmbell_regroup(g, PATIENCE));
	GIVES(-EAGAIN, high_from_any(g, 0));
}

CASE(a_leave_fails_only_a_wait_that_names_the_rank, PUT_GET)
{
	struct shmbell_group *g = JOIN(0, 2, SMALL), *peer;
	struct background named, any;

	block(&named, high_from_one, g);
	block(&any, high_from_any, g);
	peer = JOIN(1, 2, SMALL);
	until_state(g, 1, SHMBELL_PEER_HELD);
	leave(peer);
	FINISHES(-EPIPE, &named);
	GIVES(-EPIPE, shmbell_swap(g, 1, FLAG, 1, NULL, PATIENCE));
	swap(g, 0, FLAG, HIGH);
	FINISHES(0, &any);
}

static void outlive_the_writer(struct shmbell_group *g)
{
	until_state(g, 2, SHMBELL_PEER_HELD);
	reach(1);
	GIVES(-ECONNRESET, flag_is(g, 2, HIGH, PATIENCE));
}

/* The waiter is stopped, so that it learns of the end and of the successor at once. */
CASE(a_successor_does_not_hide_the_end, PUT_GET | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 3, SMALL), *next;
	pid_t victim = SPAWN(idle, 2, 3, SMALL), waiter = SPAWN(outlive_the_writer, 1, 3, SMALL);
	shmbell_peer first;

	until_state(g, 2, SHMBELL_PEER_HELD);
	first = info_of(g, 2).peer;
	await(1);
	until_asleep(waiter);
	stop_rank(waiter);
	kill_rank(victim);
	until_state(g, 2, SHMBELL_PEER_DIED);
	next = JOIN(2, 3, SMALL);
	continue_rank(waiter);
	reap(waiter);

	until_state(g, 2, SHMBELL_PEER_HELD);
	GIVES(-ECONNRESET, flag_is(g, first, HIGH, PATIENCE));
	GIVES(-ECONNRESET, shmbell_swap(g, first, FLAG, 1, NULL, PATIENCE));
	CHECK(!*own_word(next, FLAG));
	GIVES(-EAGAIN, flag_is(g, 2, HIGH, 0));
	GIVES(-EINVAL, flag_is(g, info_of(g, 2).peer + (shmbell_peer)HIGH, 0, 0));
}

CASE(a_wait_times_out_or_is_interrupted, PUT_GET)
{
	struct shmbell_group *g = JOIN(0, 2, SMALL);
	struct background job;

	*own_word(g, FLAG) = 77;
	GIVES(-ETIMEDOUT, high_from_one(g, BRIEF));
	SAYS("rank 1 (never held) to write the word at offset %d, which is 77", FLAG);
	block(&job, high_from_any, g);
	shmbell_interrupt(g);
	FINISHES(-ECANCELED, &job);
}

/* More of them than may await their answers, so that some are never sent. */
CASE(an_atomic_that_timed_out_takes_effect_at_most_once, PUT_GET)
{
	struct shmbell_group *g = JOIN(0, 2, SMALL);
	pid_t owner = SPAWN(idle, 1, 2, SMALL);
	bool mapped = has(MEMORY) || share_a_machine(0, 1);
	int result = mapped ? 0 : -ETIMEDOUT;
	uint64_t sum, old[12];

	add(g, 1, COUNTER, 0);
	GIVES(mapped ? 0 : -EAGAIN, shmbell_fetch_add(g, 1, FLAG, 1, NULL, 0));
	CHECK_EQ(add(g, 1, FLAG, 0), mapped);
	stop_rank(owner);
	for (size_t i = 0; i < ARRAY_SIZE(old); i++) {
		GIVES(result, shmbell_fetch_add(g, 1, COUNTER, 1ULL << 4 * i, &old[i], BRIEF));
		old[i] = 99;
	}
	continue_rank(owner);
	sum = add(g, 1, COUNTER, 0);
	CHECK_EQ(sum & ~0x111111111111ULL, 0);
	CHECK_EQ(add(g, 1, COUNTER, 0), sum);
	for (size_t i = 0; i < ARRAY_SIZE(old); i++)
		CHECK_EQ(old[i], 99);
}

static void all_give(int error, struct shmbell_group *g, shmbell_peer peer, uint64_t offset,
		     int64_t timeout)
{
	GIVES(error, shmbell_fetch_add(g, peer, offset, 1, NULL, timeout));
	GIVES(error, shmbell_swap(g, peer, offset, 1, NULL, timeout));
	GIVES(error, shmbell_compare_swap(g, peer, offset, 0, 1, NULL, timeout));
	GIVES(error,
	      shmbell_put_signal(g, peer, 0, "x", 1, offset, 1, SHMBELL_SIGNAL_SET, timeout));
	GIVES(error, shmbell_wait_until(g, peer, offset, SHMBELL_CMP_EQ, 0, NULL, timeout));
}

CASE(bad_arguments_are_refused_and_write_nothing, PUT_GET)
{
	struct shmbell_group *g = JOIN(0, 1, SMALL);
	size_t size;
	const char *memory = shmbell_memory(g, 0, &size);

	all_give(-EINVAL, NULL, 0, 0, 0);
	all_give(-EINVAL, g, 1, 0, 0);
	all_give(-EINVAL, g, SHMBELL_ALL_RANKS, 0, 0);
	all_give(-EINVAL, g, SHMBELL_COMMON, 0, 0);
	all_give(-EINVAL, g, 0, 0, -1);
	all_give(-EINVAL, g, 0, 12, 0);
	SAYS("offset 12 is no multiple of 8");
	all_give(-ERANGE, g, 0, size, 0);
	SAYS("%zu", size);
	all_give(-ERANGE, g, 0, UINT64_MAX - 7, 0);
	GIVES(-EINVAL, shmbell_swap(g, SHMBELL_ANY_RANK, 0, 1, NULL, 0));
	GIVES(-EINVAL, shmbell_put_signal(g, 0, 0, NULL, 1, 8, 1, SHMBELL_SIGNAL_SET, 0));
	GIVES(-ERANGE, shmbell_put_signal(g, 0, size - 1, "xy", 2, 8, 1, SHMBELL_SIGNAL_SET, 0));
	GIVES(-EINVAL, shmbell_put_signal(g, 0, 0, "x", 1, 8, 1, 0, 0));
	GIVES(-EINVAL, shmbell_put_signal(g, 0, 0, "x", 1, 8, 1, 3, 0));
	SAYS("operation 3");
	GIVES(-EINVAL, shmbell_wait_until(g, 0, 0, 0, 0, NULL, 0));
	GIVES(-EINVAL, shmbell_wait_until(g, 0, 0, 7, 0, NULL, 0));
	SAYS("comparison 7");
	for (size_t i = 0; i < size; i++)
		CHECK(!memory[i]);
	CHECK_EQ(add(g, 0, size - 8, 1), 0);
}

CASE(they_need_the_feature_and_some_memory, 0)
{
	all_give(has(PUT_GET) ? -ERANGE : -EOPNOTSUPP, JOIN(0, 1), 0, 0, 0);
}
