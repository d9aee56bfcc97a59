/* SPDX-License-Identifier: MIT */
/* For the cases on huge pages, which show in how few faults a first write takes. */
#ifndef SELFTESTS_PAGES_H
#define SELFTESTS_PAGES_H

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "suite.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

#define PAGE (4 * KIB)
#define FEW_FAULTS 99 /* one huge page that is missing makes 512 */

static long shortages_at_first;

static inline bool shmem_enabled_is(const char *setting)
{
	FILE *file = fopen("/sys/kernel/mm/transparent_hugepage/shmem_enabled", "re");
	char line[128] = "";

	if (!file)
		skip_case("this kernel has no transparent huge pages");
	CHECK(fgets(line, sizeof(line), file));
	fclose(file);
	return strstr(line, text("[%s]", setting));
}

/* How often the kernel has looked for a huge page in vain. */
static inline long shortages(void)
{
	static const char *const keys[] = { "thp_collapse_alloc_failed ", "thp_file_fallback " };
	FILE *file = fopen("/proc/vmstat", "re");
	char line[128];
	long count = 0;

	CHECK(file);
	while (fgets(line, sizeof(line), file))
		for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
			if (!strncmp(line, keys[i], strlen(keys[i])))
				count += strtol(line + strlen(keys[i]), NULL, 10);
	fclose(file);
	return count;
}

static inline void need_huge_pages(void)
{
	if (getpagesize() != PAGE)
		skip_case("needs pages of 4 KiB");
	if (shmem_enabled_is("deny") || prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0))
		skip_case("huge pages are denied here");
	if (scheme_has_memfd() && madvise(NULL, 0, MADV_COLLAPSE))
		skip_case("needs MADV_COLLAPSE, of Linux 6.1");
	shortages_at_first = shortages();
}

/* After need_huge_pages(), and in the same process. */
static inline void were_huge(long faults)
{
	if (faults > FEW_FAULTS && shortages() != shortages_at_first)
		skip_case("the machine's memory is too fragmented for huge pages");
	CHECK_LE(faults, FEW_FAULTS);
}

/* A sanitizer's own memory would fault too. */
__attribute__((no_sanitize("address", "thread"))) static inline long
faults_of_writing(struct shmbell_group *g, int rank)
{
	struct rusage before, after;
	size_t bytes;
	volatile char *memory = shmbell_memory(g, rank, &bytes);

	CHECK(memory);
	SYS(getrusage(RUSAGE_THREAD, &before));
	for (size_t at = 0; at < bytes; at += PAGE)
		memory[at]++;
	SYS(getrusage(RUSAGE_THREAD, &after));
	return after.ru_minflt + after.ru_majflt - before.ru_minflt - before.ru_majflt;
}

/* Each page of @rank's memory has been through faults_of_writing() that many @times. */
static inline void was_written(struct shmbell_group *g, int rank, int times)
{
	size_t bytes;
	const char *memory = shmbell_memory(g, rank, &bytes);

	for (size_t at = 0; at < bytes; at += PAGE)
		CHECK_EQ(memory[at], times);
}

#endif /* SELFTESTS_PAGES_H */
