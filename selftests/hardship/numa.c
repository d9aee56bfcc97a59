// SPDX-License-Identifier: MIT
/* A rank's memory and loans land on its NUMA node. selftests/vm/numa.sh provides the guest. */
#include <linux/capability.h>
#include <linux/mempolicy.h>
#include <linux/seccomp.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <shmbell/loan.h>

#include "../lib/pages.h"
#include "guest.h"

#define CGROUP "/sys/fs/cgroup/shmbell-numa"
#define SMALL_REGION .memory_bytes = MIB, .common_bytes = MIB
#define LARGE_REGION .memory_bytes = 6 * MIB, .common_bytes = 2 * MIB + 5000
#define MASK_BITS (8 * sizeof(long))

#define ON_TWO_NODES()                                                                         \
	REQUIRE(!access("/.vm", F_OK) && !access("/sys/devices/system/node/node1/cpu1", F_OK), \
		"needs the guest of selftests/vm/numa.sh")

/* Each node has the CPU of the same number. */
static void run_on(int node)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(node, &cpus);
	SYS(sched_setaffinity(0, sizeof(cpus), &cpus));
}

static void set_privilege(bool privileged)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

	SYS(syscall(SYS_capget, &header, sets));
	sets[0].effective = sets[0].permitted & ~(privileged ? 0 : 1U << CAP_SYS_NICE);
	SYS(syscall(SYS_capset, &header, sets));
}

/* Each rank has a mapping of its own, so the kernel takes those of one process for strangers. */
#define JOIN_ON(node, ...) (run_on(node), set_privilege(false), JOIN(__VA_ARGS__))

static void set_policy(int mode, unsigned long nodes)
{
	SYS(syscall(SYS_set_mempolicy, mode, &nodes, MASK_BITS));
}

static size_t bytes_on(int node, const char *start, size_t bytes)
{
	size_t found = 0;

	for (size_t at = 0; at < bytes; at += PAGE) {
		int actual;

		SYS(syscall(SYS_get_mempolicy, &actual, NULL, 0UL, start + at,
			    (unsigned long)(MPOL_F_NODE | MPOL_F_ADDR)));
		found += actual == node ? PAGE : 0;
	}
	return found;
}

/* How much of @rank's memory is on @node. Touches all of it. */
static size_t memory_on(struct shmbell_group *g, int rank, int node)
{
	size_t bytes;
	const char *memory = shmbell_memory(g, rank, &bytes);

	CHECK(memory);
	return bytes_on(node, memory, bytes);
}

#define IS_ON(g, rank, node) CHECK_EQ(memory_on(g, rank, !(node)), 0)

CASE(each_rank_of_a_small_region_gets_its_memory, MEMORY | NAMES)
{
	struct shmbell_group *g;

	ON_TWO_NODES();
	g = JOIN_ON(0, 0, 3, SMALL_REGION);
	JOIN_ON(1, 1, 3, SMALL_REGION);
	JOIN_ON(0, 2, 3, SMALL_REGION);
	IS_ON(g, 0, 0);
	IS_ON(g, 1, 1);
	IS_ON(g, 2, 0);
	IS_ON(g, SHMBELL_COMMON, 0);
}

CASE(and_of_a_large_one_in_pages_that_stay_huge, MEMORY | NAMES)
{
	struct shmbell_group *g;

	ON_TWO_NODES();
	need_huge_pages();
	g = JOIN_ON(1, 1, 3, LARGE_REGION);
	JOIN_ON(0, 0, 3, LARGE_REGION);
	JOIN_ON(0, 2, 3, LARGE_REGION);
	were_huge(faults_of_writing(g, 0) + faults_of_writing(g, 2));
	IS_ON(g, 0, 0);
	IS_ON(g, 1, 1);
	IS_ON(g, 2, 0);
	IS_ON(g, SHMBELL_COMMON, 1);
}

CASE(a_huge_page_that_two_ranks_share_goes_to_the_one_that_has_more_of_it, MEMORY | NAMES)
{
	struct shmbell_group *g;

	ON_TWO_NODES();
	g = JOIN_ON(0, 0, 3, .memory_bytes = 4 * MIB + 768 * KIB);
	JOIN_ON(1, 1, 3, .memory_bytes = 4 * MIB + 768 * KIB);
	/* From the end: 4.75 MiB are nearest to 4, and 9.5 to 10. */
	CHECK_EQ(memory_on(g, 2, 1), 768 * KIB);
	IS_ON(g, 1, 1);
	CHECK_EQ(memory_on(g, 0, 1), 512 * KIB);
}

CASE(a_lender_gets_its_arena, LOANS | NAMES)
{
	struct shmbell_group *g[2];
	void *buffer;

	ON_TWO_NODES();
	for (int rank = 0; rank < 2; rank++)
		g[rank] = JOIN_ON(rank, rank, 2, .loan_bytes = MIB, .lenders = 2);
	for (int rank = 0; rank < 2; rank++) {
		OK(shmbell_borrow(g[rank], MIB, &buffer, 0));
		CHECK_EQ(bytes_on(rank, buffer, MIB), MIB);
	}
}

static void write_and_die(struct shmbell_group *g)
{
	faults_of_writing(g, 1);
	die(g);
}

CASE(a_successor_gets_the_memory_with_what_it_held, MEMORY | NAMES | DEATHS)
{
	struct shmbell_group *g;

	ON_TWO_NODES();
	JOIN_ON(0, 0, 2, LARGE_REGION);
	for (int node = 0; node < 2; node++) {
		reap_killed(SPAWN(write_and_die, 1, 2, LARGE_REGION));
		g = JOIN_ON(node, 1, 2, LARGE_REGION);
		IS_ON(g, 1, node);
		was_written(g, 1, node + 1);
		leave(g);
	}
}

static void write_for_rank_1(int unused)
{
	struct shmbell_group *g = JOIN_ON(0, 0, 2, LARGE_REGION);

	faults_of_writing(g, 1);
	reach(1);
	idle(g);
}

CASE(what_a_peer_has_touched_moves_only_with_privilege, MEMORY | NAMES)
{
	struct shmbell_group *g;

	ON_TWO_NODES();
	start(write_for_rank_1, 0);
	await(1);
	g = JOIN_ON(1, 1, 2, LARGE_REGION);
	IS_ON(g, 1, 0);
	leave(g);
	set_privilege(true);
	g = JOIN(1, 2, LARGE_REGION);
	IS_ON(g, 1, 1);
	was_written(g, 1, 1);
}

CASE(a_process_s_policy_comes_before_its_cpu, MEMORY | NAMES)
{
	static const struct {
		int mode;
		unsigned long nodes;
		int cpu, lands_on;
	} rows[] = {
		{ MPOL_BIND, 1, 1, 0 },	     { MPOL_BIND, 2, 0, 1 },	   { MPOL_BIND, 3, 0, 0 },
		{ MPOL_PREFERRED, 2, 0, 1 }, { MPOL_INTERLEAVE, 3, 0, 1 }, { MPOL_LOCAL, 0, 0, 0 },
	};

	ON_TWO_NODES();
	JOIN_ON(0, 0, 2, SMALL_REGION);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		struct shmbell_group *g;

		set_policy(rows[i].mode, rows[i].nodes);
		g = JOIN_ON(rows[i].cpu, 1, 2, SMALL_REGION);
		IS_ON(g, 1, rows[i].lands_on);
		leave(g);
	}
}

CASE(an_interleaving_creator_spreads_huge_pages_too, MEMORY | NAMES)
{
	struct shmbell_group *g;

	ON_TWO_NODES();
	set_policy(MPOL_INTERLEAVE, 3);
	g = JOIN_ON(0, 0, 1, .memory_bytes = 16 * MIB);
	CHECK_EQ(memory_on(g, 0, 1), 8 * MIB);
}

CASE(the_move_leaves_no_policy_behind, MEMORY | NAMES)
{
	struct shmbell_group *g;
	int mode;

	ON_TWO_NODES();
	JOIN_ON(0, 0, 2, SMALL_REGION);
	g = JOIN_ON(1, 1, 2, SMALL_REGION);
	IS_ON(g, 1, 1);
	SYS(syscall(SYS_get_mempolicy, &mode, NULL, 0UL, shmbell_memory(g, 1, NULL),
		    (unsigned long)MPOL_F_ADDR));
	CHECK_EQ(mode, MPOL_DEFAULT);
}

static void make_cgroup(const char *controller)
{
	write_file("/sys/fs/cgroup/cgroup.subtree_control", text("+%s", controller));
	rmdir(CGROUP); /* a case that failed has left it */
	SYS(mkdir(CGROUP, 0755));
}

static void join_in_a_cpuset(int node)
{
	write_file(CGROUP "/cpuset.mems", text("%d", node));
	write_file(CGROUP "/cgroup.procs", "0");
	IS_ON(JOIN_ON(!node, 1, 2, SMALL_REGION), 1, node);
}

CASE(a_cpuset_comes_before_the_cpu, MEMORY | NAMES)
{
	ON_TWO_NODES();
	make_cgroup("cpuset");
	JOIN_ON(0, 0, 2, SMALL_REGION);
	for (int node = 0; node < 2; node++)
		reap(start(join_in_a_cpuset, node));
	EVENTUALLY(!rmdir(CGROUP));
}

static void create_in_the_cgroup(int unused)
{
	struct shmbell_group *g;

	write_file(CGROUP "/cgroup.procs", "0");
	g = JOIN_ON(0, 0, 2, LARGE_REGION);
	reach(1);
	idle(g);
}

CASE(a_move_needs_no_room_in_the_creator_s_cgroup, MEMORY | NAMES)
{
	pid_t creator;

	ON_TWO_NODES();
	make_cgroup("memory");
	creator = start(create_in_the_cgroup, 0);
	await(1);
	/* Room for its thread to greet a joiner, and not for a huge page. */
	write_file(CGROUP "/memory.max",
		   text("%zu", strtoul(read_file(CGROUP "/memory.current"), NULL, 10) + 512 * KIB));
	IS_ON(JOIN_ON(1, 1, 2, LARGE_REGION), 1, 1);
	CHECK(strstr(read_file(CGROUP "/memory.events"), "\noom 0\n"));
	kill_rank(creator);
	EVENTUALLY(!rmdir(CGROUP));
}

static void join_filtered(int call)
{
	filter_calls((int[]){ call, -1 }, SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_ALLOW);
	faults_of_writing(JOIN_ON(1, 1, 2, SMALL_REGION), 1);
}

CASE(a_filter_that_denies_the_move_is_no_error, MEMORY | NAMES)
{
	struct shmbell_group *g;

	ON_TWO_NODES();
	g = JOIN_ON(0, 0, 2, SMALL_REGION);
	reap(start(join_filtered, SYS_get_mempolicy));
	reap(start(join_filtered, SYS_mbind));
	IS_ON(g, 1, 0);
	was_written(g, 1, 2);
}
