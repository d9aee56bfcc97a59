// SPDX-License-Identifier: MIT
#include "region/limit.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>

#include "base/macros.h"

#define STRICT_OVERCOMMIT 2

static const struct limit no_limit = { .room = UINT64_MAX };

struct cgroup_files {
	const char *mount, *limit, *limit_key, *usage, *active_cache, *inactive_cache;
};

static const struct cgroup_files cgroup_v2 = {
	"/sys/fs/cgroup", "memory.max", "", "memory.current", "active_file ", "inactive_file ",
};

/* This limit takes in those of hidden ancestors. */
static const struct cgroup_files cgroup_v1 = {
	"/sys/fs/cgroup/memory", "memory.stat",	       "hierarchical_memory_limit ",
	"memory.usage_in_bytes", "total_active_file ", "total_inactive_file ",
};

/* The number after @key at the start of a line of @folder/@name, else @missing. */
static uint64_t read_number(const char *folder, const char *name, const char *key, uint64_t missing)
{
	char path[PATH_MAX + 32], line[128], *end;
	size_t length = strlen(key);
	uint64_t number = missing;
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	file = fopen(path, "re");
	if (!file)
		return missing;
	while (fgets(line, sizeof(line), file)) {
		if (strncmp(line, key, length) != 0)
			continue;
		number = strtoull(line + length, &end, 10);
		if (end == line + length)
			number = missing;
		break;
	}
	fclose(file);
	return number;
}

static uint64_t read_meminfo(const char *key, uint64_t missing)
{
	return read_number("/proc", "meminfo", key, missing / KIB) * KIB;
}

struct limit machine_limit(bool with_swap)
{
	struct limit limit = { .bytes = INT64_MAX, .owner = "the machine's" };
	struct sysinfo info = { 0 };

	if (!sysinfo(&info))
		limit.bytes = (uint64_t)info.totalram * info.mem_unit;
	limit.room = read_meminfo("MemAvailable:", limit.bytes);
	if (with_swap) {
		limit.bytes += (uint64_t)info.totalswap * info.mem_unit;
		limit.room += (uint64_t)info.freeswap * info.mem_unit;
	}
	return limit;
}

static struct limit limit_with(uint64_t bytes, uint64_t used, const char *owner)
{
	return (struct limit){ bytes, bytes - min_u64(used, bytes), owner };
}

struct limit commit_limit(void)
{
	if (read_number("/proc/sys/vm", "overcommit_memory", "", 0) != STRICT_OVERCOMMIT)
		return no_limit;
	return limit_with(read_meminfo("CommitLimit:", UINT64_MAX),
			  read_meminfo("Committed_AS:", 0), "the machine's commit");
}

static struct limit read_cgroup(const struct cgroup_files *files, const char *folder)
{
	uint64_t bytes = read_number(folder, files->limit, files->limit_key, UINT64_MAX);
	uint64_t used, cache;

	if (bytes >= INT64_MAX / 2)
		return no_limit;
	used = read_number(folder, files->usage, "", 0);
	cache = read_number(folder, "memory.stat", files->active_cache, 0) +
		read_number(folder, "memory.stat", files->inactive_cache, 0);
	return limit_with(bytes, used - min_u64(used, cache), "the cgroup's");
}

/* The tightest limit of the cgroup at @path and its ancestors. */
static struct limit read_ancestry(const struct cgroup_files *files, const char *path)
{
	struct limit limit = no_limit;
	char folder[PATH_MAX], *end;

	snprintf(folder, sizeof(folder), "%s%s", files->mount, strcmp(path, "/") != 0 ? path : "");
	for (;;) {
		limit = tighter(limit, read_cgroup(files, folder));
		end = strrchr(folder + strlen(files->mount), '/');
		if (!end)
			return limit;
		*end = '\0';
	}
}

struct limit cgroup_limit(void)
{
	FILE *file = fopen("/proc/self/cgroup", "re");
	struct limit limit = no_limit;
	char line[PATH_MAX / 2];

	if (!file)
		return limit;
	while (fgets(line, sizeof(line), file)) {
		const char *v1;

		line[strcspn(line, "\n")] = '\0';
		v1 = strstr(line, ":memory:");
		if (v1)
			limit = tighter(limit, read_ancestry(&cgroup_v1, v1 + strlen(":memory:")));
		else if (!strncmp(line, "0::", 3))
			limit = tighter(limit, read_ancestry(&cgroup_v2, line + 3));
	}
	fclose(file);
	return limit;
}
