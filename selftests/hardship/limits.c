// SPDX-License-Identifier: MIT
/* Under a limit on memory, a joiner gets what fits. Otherwise it is told why, and nobody is killed. */
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/swap.h>

#include "../lib/loans.h"
#include "../lib/pages.h"
#include "guest.h"

#define ROOT "/sys/fs/cgroup"
#define LIMITED ROOT "/shmbell-limited"
#define INNER LIMITED "/inner"
#define RACERS 4

/* The limit is on the parent of the cgroup that the joiners enter. */
static void make_cgroups(const char *file, const char *limit)
{
	write_file(ROOT "/cgroup.subtree_control", "+memory");
	/* A case that failed has left them. */
	rmdir(INNER);
	rmdir(LIMITED);
	SYS(mkdir(LIMITED, 0755));
	SYS(mkdir(INNER, 0755));
	write_file(LIMITED "/cgroup.subtree_control", "+memory");
	write_file(text(LIMITED "/%s", file), limit);
}

static void remove_cgroups(void)
{
	bool no_oom = strstr(read_file(LIMITED "/memory.events"), "\noom 0\n");

	EVENTUALLY(!rmdir(INNER));
	EVENTUALLY(!rmdir(LIMITED));
	CHECK(no_oom);
}

static void enter(bool hidden)
{
	write_file(INNER "/cgroup.procs", "0");
	if (!hidden)
		return;
	SYS(unshare(CLONE_NEWCGROUP));
	mount_empty(ROOT);
	SYS(mount("cgroup2", ROOT, "cgroup2", 0, NULL));
}

static void ask_for_too_much(int hidden)
{
	enter(hidden);
	GIVES(-ENOMEM, TRY_JOIN(0, 1, .common_bytes = 48 * MIB));
	SAYS(hidden ? "cgroup, or one above it" : "the cgroup's limit is 33554432 bytes");
	OK(TRY_JOIN(0, 1, .common_bytes = 26 * MIB));
}

CASE(a_cgroups_limit_fails_the_join_even_if_it_is_hidden, MEMORY | NAMES)
{
	IN_A_GUEST();
	for (int hidden = 0; hidden < 2; hidden++) {
		make_cgroups("memory.max", "32M");
		reap(start(ask_for_too_much, hidden));
		remove_cgroups();
	}
}

static void ask_with_memory_locked(int unused)
{
	enter(false);
	SYS(mlockall(MCL_FUTURE));
	GIVES(-ENOMEM, TRY_JOIN(0, 1, .common_bytes = 48 * MIB));
}

CASE(and_even_if_each_mapping_takes_its_pages_at_once, MEMORY | NAMES)
{
	IN_A_GUEST();
	make_cgroups("memory.max", "32M");
	reap(start(ask_with_memory_locked, 0));
	remove_cgroups();
}

static void borrow_until_refused(int unused)
{
	struct shmbell_group *g;
	void *buffers[16];
	int count = 0, result;

	enter(false);
	g = JOIN(0, 1);
	while (!(result = shmbell_borrow(g, 3 * MIB, &buffers[count], PATIENCE)))
		CHECK_LE(++count, 10);
	GIVES(-ENOMEM, result);
	SAYS("cgroup");
	CHECK_GE(count, 7);
	for (int i = 0; i < count; i++) {
		pattern_fill(buffers[i], 3 * MIB, i);
		OK(shmbell_release(g, buffers[i]));
	}
	/* This fits only in place of what the others had. */
	BORROW(g, 20 * MIB, 0);
}

CASE(it_fails_a_borrow_and_never_the_use_of_a_buffer, POOLS)
{
	IN_A_GUEST();
	make_cgroups("memory.max", "32M");
	reap(start(borrow_until_refused, 0));
	remove_cgroups();
}

static void write_within_the_limit(int unused)
{
	enter(false);
	board->value[0] = faults_of_writing(JOIN(0, 1, .common_bytes = 20 * MIB), SHMBELL_COMMON);
}

CASE(a_limit_that_leaves_room_allows_huge_pages, MEMORY | NAMES)
{
	IN_A_GUEST();
	need_huge_pages();
	make_cgroups("memory.max", "32M");
	reap(start(write_within_the_limit, 0));
	remove_cgroups();
	were_huge(board->value[0]);
}

static void race(int index)
{
	struct shmbell_group *g;
	int result;

	enter(false);
	counter_add(&board->step);
	await(RACERS);
	result = shmbell_join(text("%s-%d", address, index), CONFIG(0, 1, .common_bytes = 20 * MIB),
			      &g);
	if (result)
		GIVES(-ENOMEM, result);
	else
		board->value[0]++;
	counter_add(&board->step);
	await(2 * RACERS);
}

CASE(of_creators_that_race_for_room_for_one_one_wins_and_none_is_killed, MEMORY | NAMES)
{
	pid_t pids[RACERS];

	IN_A_GUEST();
	REQUIRE(scheme_is("memfd:"), "the module fills the cgroup before it gives up");
	make_cgroups("memory.max", "32M");
	for (int i = 0; i < RACERS; i++)
		pids[i] = start(race, i);
	for (int i = 0; i < RACERS; i++)
		reap(pids[i]);
	remove_cgroups();
	CHECK_EQ(board->value[0], 1);
}

/* The kernel's caches of names are reclaimed as page cache is, and count as used until then. */
static void join_beside_caches(int unused)
{
	char name[200];

	enter(false);
	memset(name, 'x', sizeof(name));
	for (int i = 0; i < 24000; i++)
		CHECK(access(text(ROOT "/%d%.*s", i, (int)sizeof(name), name), F_OK));
	CHECK_GE(strtol(read_file(LIMITED "/memory.current"), NULL, 10), 8 * MIB);
	OK(TRY_JOIN(0, 1, .common_bytes = 26 * MIB));
}

CASE(what_can_be_reclaimed_is_room, MEMORY | NAMES)
{
	IN_A_GUEST();
	make_cgroups("memory.max", "32M");
	reap(start(join_beside_caches, 0));
	remove_cgroups();
}

static void join_beyond_ram(int unused)
{
	enter(false);
	OK(TRY_JOIN(0, 1, .common_bytes = 48 * MIB));
}

CASE(so_is_swap, MEMORY | NAMES)
{
	IN_A_GUEST();
	REQUIRE(scheme_is("memfd:"), "the module's memory is never swapped");
	REQUIRE(!access("/dev/zram0", F_OK), "needs the zram module");
	write_file("/sys/block/zram0/disksize", "64M");
	CHECK_EQ(system("mkswap /dev/zram0 >/dev/null"), 0); /* NOLINT(cert-env33-c) */
	SYS(swapon("/dev/zram0", 0));
	make_cgroups("memory.max", "32M");
	reap(start(join_beyond_ram, 0));
	remove_cgroups();
	SYS(swapoff("/dev/zram0"));
}

static void join_throttled(int unused)
{
	enter(false);
	GIVES(-ETIMEDOUT, TRY_JOIN(0, 1, .common_bytes = 64 * MIB, .timeout_ns = BRIEF));
	SAYS("timed out after reserving");
}

CASE(a_throttled_reservation_times_out, MEMORY | NAMES)
{
	IN_A_GUEST();
	REQUIRE(scheme_is("memfd:"), "the module reserves in one call");
	make_cgroups("memory.high", "32M");
	reap(start(join_throttled, 0));
	remove_cgroups();
}

CASE(strict_overcommit_is_named, MEMORY | NAMES)
{
	long committed = strtol(proc_field("/proc/meminfo", "Committed_AS"), NULL, 10);
	int result;

	IN_A_GUEST();
	write_file("/proc/sys/vm/overcommit_kbytes", text("%ld", committed + 32 * 1024));
	write_file("/proc/sys/vm/overcommit_memory", "2");
	result = TRY_JOIN(0, 1, .common_bytes = 64 * MIB);
	write_file("/proc/sys/vm/overcommit_memory", "0");
	write_file("/proc/sys/vm/overcommit_ratio", "50");
	GIVES(-ENOMEM, result);
	SAYS("the machine's commit limit");
}
