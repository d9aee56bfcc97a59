// SPDX-License-Identifier: MIT
/* A large region has huge pages where it can, and works alike where it cannot. */
#include <linux/seccomp.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "pages.h"

/* 32 MiB in all, and no area is a multiple of a huge page. */
#define SIZES .memory_bytes = 11 * MIB + 5000, .common_bytes = 10 * MIB + 70001

static const int areas[] = { 0, 1, SHMBELL_COMMON };

static void write_all(struct shmbell_group *g)
{
	long faults = 0;

	for (size_t i = 0; i < ARRAY_SIZE(areas); i++)
		faults += faults_of_writing(g, areas[i]);
	board->value[shmbell_rank(g)] = faults;
}

static void all_was_written(struct shmbell_group *g, int times)
{
	for (size_t i = 0; i < ARRAY_SIZE(areas); i++)
		was_written(g, areas[i], times);
}

/* The module's file has no descriptor, and its own tests ask it. */
static void memfd_has_no_hole(void)
{
	struct numbers descriptors;
	struct stat file;
	int found = 0;

	list_descriptors(&descriptors);
	for (int i = 0; i < descriptors.count; i++) {
		int seals = fcntl(descriptors.at[i], F_GET_SEALS);

		if (seals < 0 || !(seals & F_SEAL_SHRINK))
			continue;
		SYS(fstat(descriptors.at[i], &file));
		CHECK_GE(file.st_blocks * 512, file.st_size);
		found++;
	}
	CHECK_EQ(found, scheme_has_memfd());
}

CASE(the_creator_and_later_joiners_write_32_mib_in_under_100_faults, MEMORY | NAMES)
{
	struct shmbell_group *g;

	need_huge_pages();
	g = JOIN(0, 2, SIZES);
	memfd_has_no_hole();
	write_all(g);
	were_huge(board->value[0]);
	reap(SPAWN(write_all, 1, 2, SIZES));
	were_huge(board->value[1]);
	write_all(JOIN(1, 0, .flags = SHMBELL_ATTACH));
	were_huge(board->value[1]);
	all_was_written(g, 3);
}

enum denial {
	BY_FILTER,
	BY_PRCTL
};

static void create_denied(int denial)
{
	struct shmbell_group *g;

	if (denial == BY_FILTER)
		filter_calls((int[]){ SYS_madvise, -1 }, SECCOMP_RET_ERRNO | EPERM,
			     SECCOMP_RET_ALLOW);
	else
		SYS(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0));
	g = JOIN(0, 2, SIZES);
	memfd_has_no_hole();
	write_all(g);
	reach(1);
	await(2);
	all_was_written(g, 2);
}

static void works_denied(enum denial denial)
{
	pid_t creator = start(create_denied, denial);

	await(1);
	write_all(JOIN(1, 2, SIZES));
	reach(2);
	reap(creator);
}

CASE(a_filter_that_denies_them_is_no_error, MEMORY | NAMES)
{
	works_denied(BY_FILTER);
}

CASE(nor_is_a_process_that_has_turned_them_off, MEMORY | NAMES)
{
	works_denied(BY_PRCTL);
}

/* A page that is reserved counts as absent until it has been zeroed. */
static size_t bytes_zeroed(void)
{
	static unsigned char present[64 * MIB / PAGE];
	struct mappings mappings;
	size_t bytes = 0;

	list_region_mappings(&mappings);
	CHECK_EQ(mappings.count, 1);
	CHECK_LE(mappings.bytes / PAGE, sizeof(present));
	SYS(mincore(mappings.at[0].start, mappings.bytes, present));
	for (size_t i = 0; i < mappings.bytes / PAGE; i++)
		bytes += (present[i] & 1) * PAGE;
	return bytes;
}

CASE(a_join_zeroes_neither_a_small_region_nor_the_queues_of_a_large_one, MEMORY | NAMES)
{
	struct shmbell_group *g;

	REQUIRE(scheme_has_memfd(), "the module zeroes all memory at creation");
	need_huge_pages();
	REQUIRE(shmem_enabled_is("never"), "the administrator has turned huge pages on");
	g = JOIN(0, 2, .memory_bytes = 4 * MIB);
	CHECK_LE(bytes_zeroed(), 256 * KIB);
	leave(g);
	g = JOIN(0, 16);
	CHECK_LE(bytes_zeroed(), 256 * KIB);
	leave(g);
	JOIN(0, 16, .common_bytes = 2 * MIB);
	CHECK_LE(bytes_zeroed(), 4 * MIB + 256 * KIB);
}
