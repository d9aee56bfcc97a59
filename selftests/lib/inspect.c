// SPDX-License-Identifier: MIT
/* Describing and listing regions, also when their members are stopped or write rubbish. */
#include <sys/prctl.h>
#include <sys/stat.h>

#include <shmbell/frame.h>

#include "loans.h"
#include "observing.h"

#define WITH_POOLS (SHMBELL_FEATURE_POOLS | NAMES)

static struct shmbell_region_info region;
static struct shmbell_pool_info pools[256];

/* This fills @region too. */
static const struct shmbell_pool_info *pool_of(int rank)
{
	memset(pools, 0xff, sizeof(pools));
	OK(shmbell_inspect_pools(address, &region, pools, 256));
	return &pools[rank];
}

/* Of the subscription that is @index in the rank's list. */
#define COUNTS(rank, index, waits, holds, drops)                          \
	do {                                                              \
		CHECK_GE(pool_of(rank)->subscriptions, (index) + 1);      \
		CHECK_EQ(pools[rank].subscription[index].waiting, waits); \
		CHECK_EQ(pools[rank].subscription[index].held, holds);    \
		CHECK_EQ(pools[rank].subscription[index].dropped, drops); \
	} while (0)

static void check_rank(int rank, uint32_t state, uint32_t generation, pid_t pid)
{
	const struct shmbell_rank_info *info = look_at(rank);

	CHECK_EQ(info->state, state);
	CHECK_EQ(info->generation, generation);
	CHECK_EQ(info->pid, pid);
}

struct search {
	const char *address;
	int found;
};

static int count_one(void *context, const struct shmbell_region_info *info)
{
	struct search *search = context;

	search->found += !strcmp(info->address, search->address);
	return 0;
}

static int times_listed(const char *wanted)
{
	struct search search = { .address = wanted };

	OK(shmbell_list(count_one, &search));
	return search.found;
}

CASE(it_gives_the_sizes_and_the_permissions, MEMORY | SHMBELL_FEATURE_LOANS | NAMES)
{
	JOIN(0, 3, .memory_bytes = 1000, .common_bytes = 5000, .loan_bytes = MIB, .lenders = 2,
	     .mode = 0660);
	region = *look();
	CHECK(!strcmp(region.address, address));
	CHECK_EQ(region.flags, 0);
	CHECK_EQ(region.ranks, 3);
	CHECK_EQ(region.owner, geteuid());
	CHECK_EQ(region.gid, getegid());
	CHECK_EQ(region.mode, 0660);
	CHECK_EQ(region.memory_bytes, 1000);
	CHECK_EQ(region.common_bytes, 5000);
	CHECK_EQ(region.loan_bytes, MIB);
	CHECK_EQ(region.lenders, 1);
	CHECK_GE(region.pool_bytes, MIB);
	CHECK_GE(region.bytes, region.pool_bytes + 8000);
	CHECK_EQ(!!region.counters[0].name[0], scheme_is("kernel:"));

	JOIN(1, 3, .memory_bytes = 1000, .common_bytes = 5000, .loan_bytes = 2 * MIB, .lenders = 2);
	JOIN(2, 3, .memory_bytes = 1000, .common_bytes = 5000, .loan_bytes = 4 * MIB, .lenders = 2);
	CHECK_EQ(look()->lenders, 2);
	CHECK_EQ(look()->loan_bytes, 2 * MIB);
	CHECK_GE(look()->pool_bytes, 3 * MIB);
	CHECK_EQ(look()->bytes - look()->pool_bytes, region.bytes - region.pool_bytes);
	CHECK_EQ(pool_of(0)->limit, MIB);
	CHECK_EQ(pool_of(2)->limit, 0);
}

CASE(a_pool_shows_what_it_has_and_what_is_out, WITH_POOLS)
{
	struct shmbell_group *g = JOIN(0, 2);
	void *first;

	CHECK_EQ(pool_of(0)->flags, SHMBELL_POOL_HELD);
	CHECK_EQ(pools[0].limit + pools[0].reserved_bytes + pools[0].subscriptions, 0);
	CHECK_EQ(pools[1].flags | pools[255].flags | region.lenders, 0);

	first = BORROW(g, MIB, 1);
	OK(shmbell_retain(g, 0, 0, 1));
	GIVES(0, emit(g, ALL, 2, 2 * MIB));
	CHECK_EQ(pool_of(0)->limit, SHMBELL_POOL_LIMIT);
	CHECK_EQ(pools[0].out_bytes, 3 * MIB);
	CHECK_EQ(pools[0].out_buffers, 2);
	CHECK_EQ(pools[0].retained, 1);
	CHECK_GE(pools[0].reserved_bytes, 3 * MIB);
	CHECK_EQ(region.pool_bytes, pools[0].reserved_bytes);
	CHECK_EQ(region.out_bytes, 3 * MIB);
	CHECK_EQ(region.lenders, 1);
	CHECK_EQ(region.loan_bytes, 0);

	OK(shmbell_release(g, first));
	OK(shmbell_retain(g, 0, 0, 0));
	EVENTUALLY(!pool_of(0)->out_buffers && !pools[0].out_bytes);
	CHECK_EQ(pools[0].retained, 0);
}

CASE(each_subscription_shows_its_choices_and_its_frames, WITH_POOLS)
{
	struct shmbell_group *camera = JOIN(0, 2), *viewer = JOIN(1, 2);
	const struct shmbell_subscription_info *all = &pools[1].subscription[0], *topic = all + 1;
	int number = shmbell_subscribe_topic(viewer, 0x10, 0xf0, 2, DROP);
	struct shmbell_frame frame;

	OK(shmbell_subscribe(viewer, 0, 0));
	for (int i = 0; i < 5; i++)
		GIVES(2, emit(camera, ALL, 0x11, SMALL));
	COUNTS(1, 0, 5, 0, 0);
	COUNTS(1, 1, 2, 0, 3);
	CHECK_EQ(pools[1].subscriptions, 2);
	CHECK(!all->number && !all->flags && !all->mask && all->depth == 16);
	CHECK(topic->number == number && topic->flags == SHMBELL_SUBSCRIPTION_DROPS);
	CHECK(topic->tag == 0x10 && topic->mask == 0xf0 && topic->depth == 2);

	OK(shmbell_take_frame(viewer, number, 0, &frame, 0));
	COUNTS(1, 1, 1, 1, 3);
	CHECK(region.frames_waiting == 6 && region.frames_held == 1 && region.frames_dropped == 3);

	OK(shmbell_leave_topic(viewer, number));
	COUNTS(1, 1, 0, 1, 3);
	CHECK(topic->flags == SHMBELL_SUBSCRIPTION_INACTIVE && !topic->depth);
	OK(shmbell_release_frame(viewer, &frame));
	CHECK_EQ(pool_of(1)->subscriptions, 1);

	GIVES(number, shmbell_subscribe_topic(viewer, 0, 0, 2, DROP));
	COUNTS(1, 1, 0, 0, 0);
}

CASE(frames_for_one_rank_show_without_a_subscription, WITH_POOLS)
{
	struct shmbell_group *from = JOIN(0, 2), *to = JOIN(1, 2);
	const void *frame;

	GIVES(1, emit(from, 1, 7, SMALL));
	COUNTS(1, 0, 1, 0, 0);
	CHECK_EQ(pools[1].subscription[0].flags, SHMBELL_SUBSCRIPTION_INACTIVE);
	frame = FRAME(to, 0, 7, SMALL, 0);
	COUNTS(1, 0, 0, 1, 0);
	OK(shmbell_release(to, frame));
	CHECK_EQ(pool_of(1)->subscriptions, 0);
}

static void dispatch_three(struct shmbell_group *g)
{
	for (int i = 0; i < 3; i++)
		OK(shmbell_dispatch(g, 5, BORROW(g, SMALL, 5), SMALL, SHMBELL_RETRY, 0));
	OK(shmbell_subscribe(g, 0, 0));
	reach(1);
	idle(g);
}

CASE(only_its_jobs_show_after_a_holders_death, WITH_POOLS | DEATHS)
{
	struct shmbell_group *worker = JOIN(1, 2);
	pid_t pid = SPAWN(dispatch_three, 0, 2);
	int number = shmbell_serve_topic(worker, 5, UINT64_MAX);
	struct shmbell_frame job;

	await(1);
	CHECK_EQ(pool_of(0)->jobs_waiting, 3);
	CHECK_EQ(pools[0].out_buffers, 3);
	CHECK_EQ(pools[0].subscriptions, 1);
	OK(shmbell_take_frame(worker, number, 0, &job, 0));
	COUNTS(1, 0, 0, 1, 0);
	CHECK_EQ(pools[1].subscription[0].flags, SHMBELL_SUBSCRIPTION_SERVES);
	CHECK_EQ(pools[1].subscription[0].depth, 0);

	kill_rank(pid);
	until_state(worker, 0, SHMBELL_PEER_DIED);
	CHECK(!memcmp(pool_of(0), &(struct shmbell_pool_info){ .jobs_waiting = 2 },
		      sizeof(*pools)));
	CHECK(region.jobs_waiting == 2 && !region.pool_bytes && !region.lenders);
	JOIN(0, 2);
	CHECK_EQ(pool_of(0)->jobs_waiting, 2);
	CHECK_EQ(pools[0].subscriptions, 0);
}

static void hold_a_frame(struct shmbell_group *g)
{
	struct shmbell_frame frame;

	GIVES(1, shmbell_subscribe_topic(g, 0, 0, 2, DROP));
	reach(1);
	await(2);
	OK(shmbell_take_frame(g, 1, 0, &frame, 0));
	reach(3);
	idle(g);
}

CASE(a_successor_shows_none_of_its_predecessors_frames, WITH_POOLS | DEATHS)
{
	struct shmbell_group *camera = JOIN(0, 2), *viewer;
	pid_t pid = SPAWN(hold_a_frame, 1, 2);

	await(1);
	for (int i = 0; i < 3; i++)
		GIVES(1, emit(camera, ALL, 0, SMALL));
	GIVES(1, emit(camera, 1, 0, SMALL));
	reach(2);
	await(3);
	COUNTS(1, 0, 1, 0, 0);
	COUNTS(1, 1, 1, 1, 1);
	kill_rank(pid);
	until_state(camera, 1, SHMBELL_PEER_DIED);
	viewer = JOIN(1, 2);
	EVENTUALLY(!pool_of(1)->subscriptions);
	GIVES(1, shmbell_subscribe_topic(viewer, 0, 0, 2, DROP));
	COUNTS(1, 0, 0, 0, 0);
	GIVES(1, emit(camera, ALL, 0, SMALL));
	COUNTS(1, 0, 1, 0, 0);
}

CASE(only_the_pools_that_were_asked_for_are_written, WITH_POOLS)
{
	JOIN(0, 2);
	JOIN(1, 2);
	pools[1].flags = 0xdead;
	OK(shmbell_inspect_pools(address, &region, pools, 1));
	CHECK_EQ(pools[0].flags, SHMBELL_POOL_HELD);
	CHECK_EQ(pools[1].flags, 0xdead);
}

CASE(it_gives_each_ranks_state_generation_and_pid, DEATHS | NAMES)
{
	struct shmbell_group *g = JOIN(0, 4);
	pid_t left, died;

	visit(1, 4, 0, DIES);
	left = visit(1, 4, 0, LEAVES);
	died = visit(2, 4, 0, DIES);
	until_state(g, 2, SHMBELL_PEER_DIED);
	check_rank(0, SHMBELL_PEER_HELD, 1, getpid());
	check_rank(1, SHMBELL_PEER_LEFT, 2, left);
	check_rank(2, SHMBELL_PEER_DIED, 1, died);
	check_rank(3, SHMBELL_PEER_NEVER_HELD, 0, 0);
	CHECK_EQ(look_at(3)->flags, 0);
}

CASE(the_last_of_256_ranks_is_within_reach, MESSAGES | NAMES)
{
	struct shmbell_group *g = JOIN(255, 256);

	OK(put(g, 255, 1, 8));
	CHECK_EQ(look_at(255)->bytes_sent, 8);
	for (int number = 1; number < SHMBELL_MAX_SUBSCRIPTIONS; number++)
		GIVES(number, shmbell_subscribe_topic(g, (uint64_t)number, UINT64_MAX, 0, 0));
	OK(shmbell_subscribe(g, 0, 0));
	CHECK_EQ(pool_of(255)->subscriptions, 64);
	CHECK_EQ(pools[255].subscription[63].tag, 63);
}

static void wait_for_a_bell(struct shmbell_group *g)
{
	reach(1);
	CHECK_EQ(bells_rung(g), 1);
}

CASE(looking_wakes_no_rank_and_keeps_nothing, BELLS | NAMES)
{
	pid_t pid = SPAWN(wait_for_a_bell, 0, 2);
	struct shmbell_group *g;
	int before = holdings();
	long sleeps;

	await(1);
	EVENTUALLY(look_at(0)->sleeps);
	until_asleep(pid);
	sleeps = switches(pid);
	for (int i = 0; i < 20; i++)
		check_rank(1, SHMBELL_PEER_NEVER_HELD, 0, 0);
	CHECK_EQ(switches(pid), sleeps);
	CHECK_EQ(holdings(), before);

	g = JOIN(1, 2);
	OK(shmbell_ring(g, 0, 1));
	reap(pid);
	leave(g);
	GIVES(-ENOENT, shmbell_inspect(address, &region));
	SAYS("%s: there is no such region", address);
}

CASE(a_group_that_is_all_stopped_shows_in_full, BELLS | DEATHS | NAMES)
{
	pid_t waiter = SPAWN(wait_for_a_bell, 0, 3), other = SPAWN(idle, 2, 3);

	await(1);
	until_asleep(waiter);
	stop_rank(waiter);
	stop_rank(other);
	check_rank(0, SHMBELL_PEER_HELD, 1, waiter);
	CHECK_EQ(look_at(0)->flags, SHMBELL_RANK_STOPPED | SHMBELL_RANK_ACTIVITY);
	CHECK(!strcmp(look_at(0)->call, "wait"));
	CHECK_EQ(pool_of(0)->flags, SHMBELL_POOL_HELD);
	if (alone)
		CHECK_EQ(times_listed(address), 1);

	continue_rank(other);
	EVENTUALLY(look_at(2)->flags == SHMBELL_RANK_ACTIVITY);
	kill_rank(other);
	check_rank(2, SHMBELL_PEER_DIED, 1, other);
}

static void hide_from_proc(int unused)
{
	become(OWNER, OWN_GROUP, OWN_GROUP);
	SYS(prctl(PR_SET_DUMPABLE, 0));
	JOIN(1, 3);
	reach(1);
	idle(NULL);
}

static void see_only_the_pid(int pid)
{
	become(OWNER, OWN_GROUP, OWN_GROUP);
	region = *look();
	CHECK_EQ(region.flags, SHMBELL_REGION_PARTIAL);
	CHECK_EQ(region.ranks, 2);
	CHECK_EQ(region.rank[1].state, SHMBELL_PEER_HELD);
	CHECK_EQ(region.rank[1].pid, pid);
	CHECK_EQ(region.rank[1].flags, SHMBELL_RANK_STOPPED);
}

CASE(a_stopped_member_that_hides_its_descriptors_still_gives_its_pid, NAMES)
{
	pid_t pid;

	NEEDS_ROOT();
	REQUIRE(scheme_has_memfd(), "only memfd: needs a member's help");
	pid = start(hide_from_proc, 0);
	await(1);
	stop_rank(pid);
	reap(start(see_only_the_pid, pid));
}

static void look_from_a_pid_namespace(int unused)
{
	pid_t child;
	int status;

	SYS(unshare(CLONE_NEWPID));
	child = SYS(fork());
	if (!child) {
		check_rank(0, SHMBELL_PEER_HELD, 1, 0);
		_exit(0);
	}
	SYS(waitpid(child, &status, 0));
	CHECK_EQ(status, 0);
}

CASE(a_pid_of_another_namespace_is_not_shown, NAMES)
{
	REQUIRE(can_unshare(CLONE_NEWPID), "needs pid namespaces");
	JOIN(0, 1);
	reap(start(look_from_a_pid_namespace, 0));
}

static void look_as_a_guest(int admitted)
{
	char theirs[SHMBELL_ADDRESS_BYTES + 16];

	snprintf(theirs, sizeof(theirs), "%s@%d", address, OWNER);
	become(GUEST, OTHER_GROUP, OTHER_GROUP);
	/* A path is one region for all users, and is found only through processes that one may trace. */
	if (!scheme_is("unix:"))
		GIVES(-ENOENT, shmbell_inspect(address, &region));
	CHECK_EQ(times_listed(theirs), admitted && !scheme_is("unix:"));
	CHECK_EQ(times_listed(address), 0);
	if (!admitted) {
		CHECK_NE(shmbell_inspect(theirs, &region), 0);
		return;
	}
	OK(shmbell_inspect(theirs, &region));
	CHECK_EQ(region.owner, OWNER);
	CHECK(region.rank[0].flags & SHMBELL_RANK_ACTIVITY);
}

CASE(a_user_sees_only_the_regions_that_admit_it, NAMES)
{
	pid_t pid;

	NEEDS_ROOT();
	pid = start(own_a_region, 0660);
	await(1);
	reap(start(look_as_a_guest, false));
	kill_rank(pid);
	start(own_a_region, 0666);
	await(2);
	reap(start(look_as_a_guest, true));
}

/* The kernel gives this root power only over its own namespace. */
static void look_as_root_of_a_container(int unused)
{
	int map;

	become(GUEST, OTHER_GROUP, OTHER_GROUP);
	SYS(unshare(CLONE_NEWUSER));
	map = SYS(open("/proc/self/uid_map", O_WRONLY));
	CHECK(dprintf(map, "0 %d 1", GUEST) > 0);
	CHECK_EQ(geteuid(), 0);
	CHECK_NE(shmbell_inspect(address, &region), 0);
	CHECK_EQ(times_listed(address), 0);
}

CASE(the_root_of_a_container_does_not_see_the_regions_of_root, NAMES)
{
	NEEDS_ROOT();
	REQUIRE(can_unshare(CLONE_NEWUSER), "cannot make a user namespace");
	JOIN(0, 2);
	if (scheme_is("unix:"))
		SYS(chmod(address + strlen(scheme), 0777));
	reap(start(look_as_root_of_a_container, 0));
}

CASE(root_sees_any_users_region_and_still_cannot_join_it, NAMES)
{
	char owners[SHMBELL_ADDRESS_BYTES + 16];
	pid_t pid;

	NEEDS_ROOT();
	snprintf(owners, sizeof(owners), "%s@%d", address, OWNER);
	pid = start(own_a_region, 0);
	await(1);
	OK(shmbell_inspect(owners, &region));
	CHECK_EQ(region.flags, 0);
	CHECK_EQ(region.owner, OWNER);
	CHECK_EQ(region.mode, 0600);
	CHECK_EQ(region.rank[0].pid, pid);
	CHECK_EQ(times_listed(owners), 1);
	GIVES(-EACCES, try_join(owners, CONFIG(1, 2)));
	stop_rank(pid);
	OK(shmbell_inspect(owners, &region));
	CHECK_EQ(region.flags, 0);
	CHECK(region.rank[0].flags & SHMBELL_RANK_STOPPED);
	CHECK_EQ(region.rank[1].generation, 0);
}

CASE(any_name_is_listed_once_and_as_it_is, NAMES)
{
	static const char *const endings[] = { "", "\n", " \"\\", "\033[2J\xff\n0\n", "/../é" };
	/* In a path, the last one would be no name. */
	const size_t count = sizeof(endings) / sizeof(endings[0]) - scheme_is("unix:");
	char names[sizeof(endings) / sizeof(endings[0])][SHMBELL_ADDRESS_BYTES + 16];

	NEEDS_OWN_NETWORK();
	for (size_t i = 0; i < count; i++) {
		snprintf(names[i], sizeof(names[i]), "%s%s", address, endings[i]);
		JOIN_AT(names[i], 0, 2);
		JOIN_AT(names[i], 1, 2);
	}
	for (size_t i = 0; i < count; i++)
		CHECK_EQ(times_listed(names[i]), 1);
}

static int give_up(void *calls, const struct shmbell_region_info *info)
{
	++*(int *)calls;
	return -EACCES;
}

CASE(the_callers_result_ends_a_listing, NAMES)
{
	int calls = 0;

	NEEDS_OWN_NETWORK();
	JOIN(0, 1);
	JOIN_AT(text("%s-2", address), 0, 1);
	CHECK_EQ(shmbell_list(give_up, &calls), -EACCES);
	CHECK_EQ(calls, 1);
}

CASE(bad_arguments_are_refused, NAMES)
{
	GIVES(-EINVAL, shmbell_inspect(address, NULL));
	GIVES(-EINVAL, shmbell_inspect("nowhere:x", &region));
	SAYS("scheme");
	GIVES(-EINVAL, shmbell_inspect_pools(address, &region, NULL, 1));
	SAYS("the pools is NULL");
	GIVES(-EINVAL, shmbell_list(NULL, NULL));
}

/* Words that are in use keep their value half the time, so that the rubbish gets further. */
__attribute__((no_sanitize("thread"))) static void scribble(uint32_t *words, size_t count,
							    uint64_t *state)
{
	for (size_t i = 0; i < count; i++) {
		uint64_t random = random_next(state);

		if (!words[i] || random % 64 == 0)
			words[i] = (uint32_t)(random >> 32) >> (random >> 8) % 32;
	}
}

static void write_rubbish(struct shmbell_group *g)
{
	uint64_t state = test_seed() + (uint64_t)board->value[0];
	struct mappings mappings;

	list_region_mappings(&mappings);
	for (int i = 0; i < mappings.count; i++)
		if (mappings.at[i].writable)
			scribble((uint32_t *)mappings.at[i].start, 128 * KIB / 4, &state);
	counter_add(&board->step);
	idle(g);
}

static void check_in_range(const struct shmbell_pool_info *pool)
{
	CHECK_LE(pool->subscriptions, SHMBELL_MAX_SUBSCRIPTIONS);
	CHECK_LE(pool->reserved_bytes, region.bytes);
	for (uint32_t i = 0; i < pool->subscriptions; i++) {
		CHECK_LE(pool->subscription[i].waiting, 256U * (uint32_t)region.ranks);
		CHECK_LE(pool->subscription[i].dropped, region.frames_dropped);
	}
}

/* The first word in the region's writable mappings that has @value. */
__attribute__((no_sanitize("thread"))) static uint64_t *find_word(uint64_t value)
{
	struct mappings mappings;

	list_region_mappings(&mappings);
	for (int i = 0; i < mappings.count; i++)
		for (uint64_t *word = (uint64_t *)mappings.at[i].start;
		     mappings.at[i].writable &&
		     (char *)word < (char *)mappings.at[i].start + mappings.at[i].bytes;
		     word++)
			if (*word == value)
				return word;
	return NULL;
}

/* A topic that occurs nowhere else shows where the words of the pool are. */
static void spoil_the_pool(struct shmbell_group *g)
{
	uint64_t state = test_seed() + (uint64_t)board->value[0], *topic;

	GIVES(1, shmbell_subscribe_topic(g, 0x1234567887654321, UINT64_MAX, 0, 0));
	topic = find_word(0x1234567887654321);
	CHECK(topic);
	scribble((uint32_t *)topic - KIB, 4 * KIB, &state);
	counter_add(&board->step);
	idle(g);
}

CASE(rubbish_in_a_pools_words_gives_counts_that_are_in_range, WITH_POOLS)
{
	for (int round = 1; round <= 10; round++) {
		pid_t pid;

		board->value[0] = round;
		pid = SPAWN(spoil_the_pool, 0, 3);
		await(round);
		CHECK_NE(pool_of(0)->reserved_bytes | pools[0].out_bytes, 0);
		check_in_range(&pools[0]);
		CHECK_LE(region.lenders, 1);
		kill_rank(pid);
	}
}

CASE(rubbish_in_the_region_gives_a_description_that_is_in_range, NAMES)
{
	for (int round = 1; round <= 10; round++) {
		pid_t pid;

		board->value[0] = round;
		pid = SPAWN(write_rubbish, 0, 3);
		await(round);
		region = *look();
		CHECK(region.ranks >= 1 && region.ranks <= 256);
		for (int rank = 0; rank < region.ranks; rank++) {
			const struct shmbell_rank_info *info = &region.rank[rank];

			CHECK(info->peer >= SHMBELL_ANY_RANK && info->peer < region.ranks);
			CHECK(info->pid >= 0 && info->state <= SHMBELL_PEER_DIED);
			CHECK(strnlen(info->call, sizeof(info->call)) < sizeof(info->call));
			CHECK_LE(info->waiting_ns, now());
		}
		kill_rank(pid);
	}
}
