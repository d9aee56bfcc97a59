// SPDX-License-Identifier: MIT
/* The ranks' memory and the common area. */
#include "suite.h"

#define SIZES .memory_bytes = 5000, .common_bytes = 70001

static const int areas[] = { 0, 1, 2, SHMBELL_COMMON };

CASE(areas_are_aligned_large_enough_and_zero, MEMORY)
{
	struct shmbell_group *g = JOIN(1, 3, SIZES);

	for (size_t i = 0; i < ARRAY_SIZE(areas); i++) {
		size_t bytes;
		const char *area = shmbell_memory(g, areas[i], &bytes);

		CHECK(area);
		CHECK_EQ((uintptr_t)area % getpagesize(), 0);
		CHECK_GE(bytes, areas[i] == SHMBELL_COMMON ? 70001 : 5000);
		for (size_t at = 0; at < bytes; at++)
			CHECK(!area[at]);
	}
}

static void fill_all_areas(struct shmbell_group *g)
{
	for (size_t i = 0; i < ARRAY_SIZE(areas); i++) {
		size_t bytes;
		void *area = shmbell_memory(g, areas[i], &bytes);

		pattern_fill(area, bytes, i);
	}
}

static void check_all_areas(struct shmbell_group *g)
{
	for (size_t i = 0; i < ARRAY_SIZE(areas); i++) {
		size_t bytes;
		void *area = shmbell_memory(g, areas[i], &bytes);

		CHECK(bytes && pattern_holds(area, bytes, i));
	}
}

CASE(every_rank_reaches_every_area_and_none_overlap, MEMORY)
{
	struct shmbell_group *g = JOIN(0, 3, SIZES);

	reap(SPAWN(fill_all_areas, 1, 3, SIZES));
	check_all_areas(g);
	check_all_areas(JOIN(2, 3, SIZES));
}

CASE(the_library_keeps_out_of_the_areas, MEMORY | MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 3, SIZES), *b = JOIN(2, 3, SIZES);
	int sent = fill_queue(b, 0, KIB);

	fill_all_areas(a);
	for (int i = 0; i < sent; i++)
		OK(take_next(a, 2, i, KIB));
	OK(put(b, 2, 1, LARGE));
	fill_queue(a, 2, 3 * KIB);
	check_all_areas(a);
}

static void fill_and_die(struct shmbell_group *g)
{
	fill_all_areas(g);
	die(g);
}

CASE(memory_keeps_its_contents_for_a_successor, MEMORY | DEATHS)
{
	JOIN(0, 3, SIZES);
	reap_killed(SPAWN(fill_and_die, 1, 3, SIZES));
	reap(SPAWN(check_all_areas, 1, 3, SIZES));
	check_all_areas(JOIN(1, 3, SIZES));
}

static void has_no_memory(struct shmbell_group *g, int rank)
{
	size_t bytes = 1;

	CHECK(!shmbell_memory(g, rank, &bytes));
	CHECK_EQ(bytes, 0);
}

CASE(what_is_not_there_is_null, MEMORY)
{
	struct shmbell_group *g = JOIN(0, 2, .memory_bytes = 1);

	has_no_memory(g, SHMBELL_COMMON);
	has_no_memory(g, 2);
	has_no_memory(g, SHMBELL_ANY_RANK);
	has_no_memory(g, SHMBELL_ALL_RANKS);
	leave(g);
	g = JOIN(0, 2, .common_bytes = 1);
	has_no_memory(g, 0);
	has_no_memory(g, 1);
}

/* Whether the mapping that holds @address is marked "do not dump". */
static bool is_left_out_of_dumps(const void *address)
{
	FILE *maps = fopen("/proc/self/smaps", "re");
	bool inside = false;
	char line[512] = "", *rest;

	CHECK(maps);
	while (fgets(line, sizeof(line), maps) && !(inside && !strncmp(line, "VmFlags:", 8))) {
		uintptr_t first = strtoul(line, &rest, 16);

		if (*rest == '-')
			inside = first <= (uintptr_t)address &&
				 (uintptr_t)address < strtoul(rest + 1, NULL, 16);
	}
	fclose(maps);
	CHECK(inside);
	return strstr(line, " dd");
}

CASE(a_core_dump_leaves_the_region_out, MEMORY | DURABLE)
{
	struct shmbell_group *g = JOIN(0, 3, SIZES);

	for (size_t i = 0; i < ARRAY_SIZE(areas); i++)
		CHECK(is_left_out_of_dumps(shmbell_memory(g, areas[i], NULL)));
	CHECK(!is_left_out_of_dumps(&g));
}

CASE(and_a_ranks_own_memory_where_no_other_is_mapped, PUT_GET)
{
	CHECK(is_left_out_of_dumps(shmbell_memory(JOIN(0, 1, .memory_bytes = MIB), 0, NULL)));
}
