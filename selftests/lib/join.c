// SPDX-License-Identifier: MIT
/* Joining and leaving. */
#include "suite.h"

#define RACERS 6

CASE(any_order_works_and_nobody_waits, MESSAGES | LEADERLESS)
{
	struct shmbell_group *c = JOIN(2, 3), *a = JOIN(0, 3), *b = JOIN(1, 3);

	CHECK_EQ(shmbell_rank(a), 0);
	CHECK_EQ(shmbell_rank(b), 1);
	CHECK_EQ(shmbell_rank(c), 2);
	CHECK_EQ(shmbell_ranks(c), 3);
	OK(put(c, 0, 1, 8));
	OK(put(a, 1, 2, 8));
	OK(take(a, 2, 1, 8));
	OK(take(b, 0, 2, 8));
}

CASE(a_group_of_one_does_everything, 0)
{
	workout(JOIN(0, 1, .memory_bytes = has(MEMORY) ? 100 : 0));
}

CASE(impossible_ranks_are_refused, 0)
{
	GIVES(-EINVAL, TRY_JOIN(0, 4097));
	SAYS("4097");
	if (strncmp(address, "ucx:", 4) != 0) {
		GIVES(-EINVAL, TRY_JOIN(0, 257));
		SAYS("257, and must be from 1 to 256; ucx:");
	}
	GIVES(-EINVAL, TRY_JOIN(0, -1));
	GIVES(-EINVAL, TRY_JOIN(2, 2));
	GIVES(-EINVAL, TRY_JOIN(SHMBELL_ALL_RANKS, 2));
	nothing_was_made();
}

CASE(sizes_that_differ_are_refused_with_both_values, MEMORY)
{
	JOIN(0, 13, .memory_bytes = 7001, .common_bytes = 9001);
	GIVES(-EINVAL, TRY_JOIN(1, 17, .memory_bytes = 7001, .common_bytes = 9001));
	SAYS("13");
	SAYS("17");
	GIVES(-EINVAL, TRY_JOIN(16, 17, .memory_bytes = 7001, .common_bytes = 9001));
	SAYS("13");
	SAYS("17");
	GIVES(-EINVAL, TRY_JOIN(1, 13, .memory_bytes = 7003, .common_bytes = 9001));
	SAYS("7001");
	SAYS("7003");
	GIVES(-EINVAL, TRY_JOIN(1, 13, .memory_bytes = 7001, .common_bytes = 9003));
	SAYS("9001");
	SAYS("9003");
	OK(TRY_JOIN(1, 13, .memory_bytes = 7001, .common_bytes = 9001, .store_bytes = MIB,
		    .flags = SHMBELL_ONE_THREAD));
}

static void fail_to_join(int unused)
{
	GIVES(-EINVAL, TRY_JOIN(1, 3));
	GIVES(-EINVAL, TRY_JOIN(1, 2, .memory_bytes = 1));
	if (has(NAMES))
		GIVES(-EEXIST, TRY_JOIN(1, 2, .flags = SHMBELL_EXCLUSIVE));
	GIVES(-EBUSY, TRY_JOIN(0, 2));
}

CASE(a_refused_joiner_disturbs_nobody, ALL_CALLS | POLL)
{
	struct shmbell_group *g = JOIN(0, 2);

	OK(shmbell_ring(g, 1, 4));
	settle(g);
	reap(start(fail_to_join, 0));
	CHECK(!readable(shmbell_fd(g), BRIEF));
	CHECK_EQ(info_of(g, 1).state, SHMBELL_PEER_NEVER_HELD);
	CHECK_EQ(info_of(g, 0).generation, 1);
	GIVES(-EAGAIN, recv_nothing(g, SHMBELL_ANY_RANK, 0));
	CHECK_EQ(bells_rung(JOIN(1, 2)), 4);
}

CASE(attach_adopts_the_sizes, MEMORY)
{
	struct shmbell_group *a, *b;
	size_t created, adopted;

	GIVES(-ENOENT, TRY_JOIN(1, 0, .flags = SHMBELL_ATTACH));
	if (has(NAMES))
		GIVES(-ENOENT, TRY_JOIN(1, 3, .flags = SHMBELL_ATTACH));
	SAYS("%s", address);
	a = JOIN(0, 3, .memory_bytes = 5000, .common_bytes = 70000);
	b = JOIN(2, 0, .flags = SHMBELL_ATTACH);
	CHECK_EQ(shmbell_rank(b), 2);
	CHECK_EQ(shmbell_ranks(b), 3);
	shmbell_memory(a, 1, &created);
	shmbell_memory(b, 1, &adopted);
	CHECK_EQ(adopted, created);
	shmbell_memory(a, SHMBELL_COMMON, &created);
	shmbell_memory(b, SHMBELL_COMMON, &adopted);
	CHECK_EQ(adopted, created);
	GIVES(-EINVAL, TRY_JOIN(3, 0, .flags = SHMBELL_ATTACH));
}

CASE(exclusive_only_creates, NAMES)
{
	struct shmbell_group *g = JOIN(1, 2, .flags = SHMBELL_EXCLUSIVE);

	GIVES(-EEXIST, TRY_JOIN(0, 2, .flags = SHMBELL_EXCLUSIVE));
	GIVES(-EEXIST, TRY_JOIN(1, 2, .flags = SHMBELL_EXCLUSIVE));
	GIVES(-EINVAL, TRY_JOIN(0, 2, .flags = SHMBELL_EXCLUSIVE | SHMBELL_ATTACH));
	leave(g);
	OK(TRY_JOIN(0, 5, .flags = SHMBELL_EXCLUSIVE));
}

CASE(a_held_rank_is_busy, DEATHS)
{
	pid_t holder;

	join_leader_if_needed(2);
	holder = SPAWN(idle, 1, 2);
	GIVES(-EBUSY, TRY_JOIN(1, 2));
	SAYS("rank 1");
	SAYS("pid %d", holder);
	if (has(LEADERLESS))
		JOIN(0, 2);
	GIVES(-EBUSY, TRY_JOIN(0, 2));
}

CASE(any_rank_takes_a_free_one_other_than_zero, DEATHS)
{
	struct shmbell_group *first, *second;
	int freed;

	join_leader_if_needed(3);
	first = JOIN(SHMBELL_ANY_RANK, 3);
	second = JOIN(SHMBELL_ANY_RANK, 0, .flags = SHMBELL_ATTACH);
	freed = shmbell_rank(second);
	CHECK_EQ(1 << shmbell_rank(first) | 1 << freed, 6);
	GIVES(-EUSERS, TRY_JOIN(SHMBELL_ANY_RANK, 3));
	leave(second);
	visit(SHMBELL_ANY_RANK, 3, 0, DIES);
	CHECK_EQ(shmbell_rank(JOIN(SHMBELL_ANY_RANK, 3)), freed);
	CHECK_EQ(info_of(first, freed).generation, 3);
}

CASE(any_rank_finds_none_in_a_group_of_one, DEATHS)
{
	join_leader_if_needed(1);
	GIVES(-EUSERS, TRY_JOIN(SHMBELL_ANY_RANK, 1));
	nothing_was_made();
}

static struct shmbell_config waiter;

static int join_waiting(struct shmbell_group *unused, int64_t timeout)
{
	waiter.timeout_ns = timeout;
	return try_join(address, &waiter);
}

/* The waiter may look again and again, so it need not stay asleep as block() requires. */
static void start_waiter(struct background *job, const struct shmbell_config *config)
{
	waiter = *config;
	background(job, join_waiting, NULL);
	nap(5 * BRIEF);
	if (job->done)
		FAIL("a join gave %d and did not wait. %s", job->result, job->error);
}

CASE(a_join_may_wait_for_its_region, MEMORY)
{
	struct shmbell_group *g;
	struct background job;

	REQUIRE(!scheme_is("device:"), "the device is there from the start");
	start_waiter(&job, CONFIG(SHMBELL_ANY_RANK, 0, .flags = SHMBELL_ATTACH | SHMBELL_WAIT));
	g = JOIN(0, 2);
	FINISHES(0, &job);
	until_state(g, 1, SHMBELL_PEER_LEFT);
	CHECK_EQ(info_of(g, 1).generation, 1);
}

CASE(a_join_may_wait_for_a_rank_to_be_free, DEATHS)
{
	static const int wanted[] = { 1, SHMBELL_ANY_RANK };
	struct background job;

	JOIN(0, 2);
	for (size_t i = 0; i < ARRAY_SIZE(wanted); i++) {
		const struct shmbell_config *config = CONFIG(wanted[i], 2, .flags = SHMBELL_WAIT);
		struct shmbell_group *holder = JOIN(1, 2);
		pid_t victim;

		start_waiter(&job, config);
		leave(holder);
		FINISHES(0, &job);

		victim = SPAWN(idle, 1, 2);
		start_waiter(&job, config);
		kill_rank(victim);
		FINISHES(0, &job);
	}
}

#define WAITS_IN_VAIN(rank, ranks, more_flags)                                                \
	({                                                                                    \
		int64_t began_ = now();                                                       \
		GIVES(-ETIMEDOUT, TRY_JOIN(rank, ranks, .flags = SHMBELL_WAIT | (more_flags), \
					   .timeout_ns = SECOND));                            \
		CHECK_GE(now() - began_, SECOND);                                             \
	})

CASE(a_join_that_waits_in_vain_says_for_what, DEATHS)
{
	pid_t holder;

	if (has(NAMES)) {
		WAITS_IN_VAIN(1, 0, SHMBELL_ATTACH);
		SAYS("%s", address);
		nothing_was_made();
	}
	JOIN(0, 2);
	holder = SPAWN(idle, 1, 2);
	WAITS_IN_VAIN(1, 2, 0);
	SAYS("rank 1");
	SAYS("pid %d", holder);
	WAITS_IN_VAIN(SHMBELL_ANY_RANK, 2, 0);
}

CASE(a_join_waits_out_no_other_error, DEATHS)
{
	struct background job;

	JOIN(0, 2);
	waiter = *CONFIG(1, 3, .flags = SHMBELL_WAIT);
	background(&job, join_waiting, NULL);
	FINISHES(-EINVAL, &job);
	GIVES(-EINVAL, try_join("carrier-pigeon:a", &waiter));
	if (!has(NAMES))
		return;
	waiter = *CONFIG(1, 2, .flags = SHMBELL_WAIT | SHMBELL_EXCLUSIVE);
	background(&job, join_waiting, NULL);
	FINISHES(-EEXIST, &job);
}

CASE(simultaneous_joiners_make_one_region, 0)
{
	for (int round = 0; round < 2; round++)
		ON_ALL_RANKS(workout, 5, .memory_bytes = has(MEMORY) ? 4 * KIB : 0);
}

enum race {
	FOR_ONE_RANK,
	FOR_ANY_RANK,
	TO_CREATE
};

static void racer(int index)
{
	enum race race = board->value[RACERS];
	const struct shmbell_config *configs[] = {
		[FOR_ONE_RANK] = CONFIG(1, RACERS),
		[FOR_ANY_RANK] = CONFIG(SHMBELL_ANY_RANK, RACERS),
		[TO_CREATE] = CONFIG(index, RACERS, .flags = SHMBELL_EXCLUSIVE),
	};
	struct shmbell_group *g;
	int result;

	counter_add(&board->step);
	await(RACERS);
	result = shmbell_join(address, configs[race], &g);
	board->value[index] = result ?: shmbell_rank(g);
	counter_add(&board->step);
	idle(NULL);
}

/* Gives the number of racers that won a rank, all different. The others must have got @refusal. */
static int run_race(enum race race, int refusal)
{
	unsigned int won = 0;
	pid_t pids[RACERS];

	reach(0);
	prepare_group(CONFIG(0, RACERS));
	board->value[RACERS] = race;
	for (int i = 0; i < RACERS; i++)
		pids[i] = start(racer, i);
	await(2 * RACERS);
	for (int i = 0; i < RACERS; i++) {
		kill_rank(pids[i]);
		if (board->value[i] == refusal)
			continue;
		CHECK_GE(board->value[i], 0);
		CHECK(!(won & 1U << board->value[i]));
		won |= 1U << board->value[i];
	}
	return __builtin_popcount(won);
}

CASE(races_have_the_right_number_of_winners, DEATHS | LEADERLESS | JOIN_ALONE)
{
	for (int round = 0; round < 3; round++) {
		CHECK_EQ(run_race(FOR_ONE_RANK, -EBUSY), 1);
		CHECK_EQ(run_race(FOR_ANY_RANK, -EUSERS), RACERS - 1);
		if (has(NAMES))
			CHECK_EQ(run_race(TO_CREATE, -EEXIST), 1);
	}
}

static void come_and_go(int rank)
{
	int64_t end = now() + 300 * MS;

	do
		OK(TRY_JOIN(rank, 3, .timeout_ns = PATIENCE));
	while (now() < end);
}

CASE(joining_races_with_the_last_leave, DEATHS | NAMES)
{
	pid_t first = start(come_and_go, 0), second = start(come_and_go, 1);

	come_and_go(2);
	reap(first);
	reap(second);
}

CASE(a_region_outlives_its_creator, MEMORY | DEATHS | LEADERLESS)
{
	pid_t creator = SPAWN(idle, 0, 3, .common_bytes = 100);
	struct shmbell_group *g = JOIN(1, 3, .common_bytes = 100);

	pattern_fill(shmbell_memory(g, SHMBELL_COMMON, NULL), 100, 1);
	kill_rank(creator);
	g = JOIN(2, 0, .flags = SHMBELL_ATTACH);
	CHECK(pattern_holds(shmbell_memory(g, SHMBELL_COMMON, NULL), 100, 1));
	CHECK_EQ(info_of(g, 0).state, SHMBELL_PEER_DIED);
}

CASE(a_stopped_member_does_not_hold_up_a_joiner, LEADERLESS)
{
	pid_t members[] = { SPAWN(idle, 0, 3), SPAWN(idle, 1, 3) };

	for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
		stop_rank(members[i]);
		OK(TRY_JOIN(2, 3));
		continue_rank(members[i]);
	}
}

/* A backend may need a member's help. It must then give up, and never start a second region. */
CASE(joining_stopped_members_works_or_names_one, LEADERLESS | DEATHS)
{
	pid_t member = SPAWN(idle, 0, 2);
	struct shmbell_group *g;
	int64_t began;
	int result;

	stop_rank(member);
	began = now();
	result = shmbell_join(address, CONFIG(1, 2, .timeout_ns = 200 * MS), &g);
	if (result) {
		GIVES(-ETIMEDOUT, result);
		SAYS("pid %d", member);
		CHECK_GE(now() - began, 200 * MS);
		CHECK_LE(now() - began, 5 * SECOND);
		continue_rank(member);
		OK(shmbell_join(address, CONFIG(1, 2), &g));
	}
	CHECK_EQ(info_of(g, 0).pid, member);
	CHECK_EQ(info_of(g, 1).generation, 1);
	shmbell_leave(g);
}

CASE(leave_waits_for_no_peer, MESSAGES | COLLECTIVES)
{
	struct shmbell_group *g = JOIN(0, 2);
	int64_t began;

	stop_rank(SPAWN(idle, 1, 2));
	fill_queue(g, 1, KIB);
	GIVES(-EAGAIN, shmbell_barrier(g, 0));
	began = now();
	leave(g);
	CHECK_LE(now() - began, 5 * SECOND);
}

CASE(a_config_may_grow_but_not_shrink, 0)
{
	struct {
		struct shmbell_config known;
		uint64_t later[4];
	} config = { .known = { .size = sizeof(config), .ranks = 1 } };

	OK(try_join(address, &config.known));
	config.later[3] = 1ULL << 63;
	GIVES(-E2BIG, try_join(address, &config.known));
	config.known.size = sizeof(config.known);
	OK(try_join(address, &config.known));
	config.known.size = 8;
	GIVES(-EINVAL, try_join(address, &config.known));
}

CASE(unknown_flags_are_refused, 0)
{
	for (uint32_t flag = SHMBELL_WAIT << 1; flag; flag <<= 1)
		GIVES(-EOPNOTSUPP, TRY_JOIN(0, 1, .flags = flag));
}
