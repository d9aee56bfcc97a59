// SPDX-License-Identifier: MIT
/* Describing and listing regions, also when their members are stopped or write rubbish. */
#include <sys/prctl.h>
#include <sys/stat.h>

#include "observing.h"

static struct shmbell_region_info region;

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
	/* With pools, these are each rank's choice. */
	CHECK_EQ(region.loan_bytes, has(POOLS) ? 0 : MIB);
	CHECK_EQ(region.lenders, has(POOLS) ? 0 : 2);
	CHECK_GE(region.bytes, (has(POOLS) ? 0 : 2 * MIB) + 8000);
	CHECK_EQ(!!region.counters[0].name[0], scheme_is("kernel:"));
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
	OK(put(JOIN(255, 256), 255, 1, 8));
	CHECK_EQ(look_at(255)->bytes_sent, 8);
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
