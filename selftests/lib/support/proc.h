/* SPDX-License-Identifier: MIT */
/* What /proc says of threads, descriptors and mappings. */
#ifndef SELFTESTS_PROC_H
#define SELFTESTS_PROC_H

#include <stdbool.h>
#include <sys/types.h>

/* The value after "@key:" in a file like /proc/meminfo, as from text(); "" if there is none. */
const char *proc_field(const char *path, const char *key);
const char *thread_field(pid_t tid, const char *key);

/* How often the thread has given up its CPU. */
long switches(pid_t tid);

/* The thread sleeps, and has for a moment: it is not just passing through a lock. */
bool is_asleep(pid_t tid);
void until_asleep(pid_t tid);

struct numbers {
	int count, at[1024];
};

void list_threads(pid_t pid, struct numbers *threads);
pid_t thread_named(const char *name); /* the newest of the caller's, or 0 */
void list_descriptors(struct numbers *descriptors);
int count_descriptors(void);
/* The newest descriptor that is a rank of the module, or -1. */
int rank_descriptor(void);
bool listed(const struct numbers *numbers, int number);

/* The caller's shared mappings, other than the harness's and the board's anonymous ones. */
struct mappings {
	int count;
	size_t bytes;
	struct {
		char *start;
		size_t bytes;
		bool writable;
	} at[256];
};

void list_region_mappings(struct mappings *mappings);

#endif /* SELFTESTS_PROC_H */
