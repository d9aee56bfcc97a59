// SPDX-License-Identifier: MIT
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "check.h"
#include "elsewhere.h"
#include "proc.h"

const char *proc_field(const char *path, const char *key)
{
	FILE *file = fopen(path, "re");
	size_t length = strlen(key);
	const char *value = "";
	char line[256];

	if (!file)
		return value;
	while (!*value && fgets(line, sizeof(line), file)) {
		line[strcspn(line, "\n")] = '\0';
		if (!strncmp(line, key, length) && line[length] == ':')
			value = text("%s", line + length + 1 + strspn(line + length + 1, " \t"));
	}
	fclose(file);
	return value;
}

const char *thread_field(pid_t tid, const char *key)
{
	return proc_field(text("/proc/%d/status", tid), key);
}

long switches(pid_t tid)
{
	return strtol(thread_field(tid, "voluntary_ctxt_switches"), NULL, 10);
}

bool is_asleep(pid_t tid)
{
	long before = switches(tid);

	if (*thread_field(tid, "State") != 'S')
		return false;
	nap(2 * MS);
	if (*thread_field(tid, "State") != 'S' || switches(tid) != before)
		return false;
	return !elsewhere_is_awake || !elsewhere_is_awake(tid);
}

void until_asleep(pid_t tid)
{
	EVENTUALLY(is_asleep(tid));
}

static void list_numbers(const char *path, struct numbers *numbers, bool descriptors)
{
	DIR *folder = opendir(path);
	struct dirent *entry;

	CHECK(folder);
	numbers->count = 0;
	while ((entry = readdir(folder))) {
		int number = (int)strtol(entry->d_name, NULL, 10);

		if (entry->d_name[0] == '.' || (descriptors && number == dirfd(folder)))
			continue;
		CHECK_LE(numbers->count + 1, sizeof(numbers->at) / sizeof(numbers->at[0]));
		numbers->at[numbers->count++] = number;
	}
	closedir(folder);
}

void list_threads(pid_t pid, struct numbers *threads)
{
	list_numbers(text("/proc/%d/task", pid), threads, false);
}

pid_t thread_named(const char *name)
{
	struct numbers threads;

	list_threads(getpid(), &threads);
	for (int i = threads.count - 1; i >= 0; i--)
		if (!strcmp(thread_field(threads.at[i], "Name"), name))
			return threads.at[i];
	return 0;
}

void list_descriptors(struct numbers *descriptors)
{
	list_numbers("/proc/self/fd", descriptors, true);
}

int count_descriptors(void)
{
	struct numbers descriptors;

	list_descriptors(&descriptors);
	return descriptors.count;
}

int rank_descriptor(void)
{
	struct numbers all;

	list_descriptors(&all);
	while (all.count--)
		if (*proc_field(text("/proc/self/fdinfo/%d", all.at[all.count]), "shmbell-rank"))
			return all.at[all.count];
	return -1;
}

bool listed(const struct numbers *numbers, int number)
{
	for (int i = 0; i < numbers->count; i++)
		if (numbers->at[i] == number)
			return true;
	return false;
}

void list_region_mappings(struct mappings *mappings)
{
	FILE *file = fopen("/proc/self/maps", "re");
	char line[512], access[5];
	void *start, *end;

	CHECK(file);
	*mappings = (struct mappings){};
	while (fgets(line, sizeof(line), file)) {
		if (sscanf(line, "%p-%p %4s", &start, &end, access) != 3 || access[3] != 's' ||
		    strstr(line, "/dev/zero"))
			continue;
		CHECK_LE(mappings->count + 1, sizeof(mappings->at) / sizeof(mappings->at[0]));
		mappings->at[mappings->count].start = start;
		mappings->at[mappings->count].bytes = (char *)end - (char *)start;
		mappings->at[mappings->count].writable = access[1] == 'w';
		mappings->bytes += mappings->at[mappings->count++].bytes;
	}
	fclose(file);
}
