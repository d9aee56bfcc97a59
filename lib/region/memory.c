// SPDX-License-Identifier: MIT
/* How much memory can be had. Touching more than that would wake the OOM killer, not fail. */
#include "region/memory.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"

#define RESERVE_STEP (16 * MIB) /* a signal undoes one fallocate() */

struct limit {
	uint64_t bytes, room;
	const char *owner;
};

struct cgroup_files {
	const char *mount, *limit, *usage, *active_cache, *inactive_cache;
};

static const struct cgroup_files cgroup_v2 = {
	"/sys/fs/cgroup", "memory.max", "memory.current", "active_file ", "inactive_file ",
};

static const struct cgroup_files cgroup_v1 = {
	"/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
	"total_active_file ",	 "total_inactive_file ",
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

/* Tighten @limit by the cgroup at @path and its ancestors. Page cache can be reclaimed. */
static void check_cgroup(const struct cgroup_files *files, const char *path, struct limit *limit)
{
	size_t root = strlen(files->mount);
	char folder[PATH_MAX], *end;

	snprintf(folder, sizeof(folder), "%s%s", files->mount, path);
	for (;;) {
		uint64_t bytes = read_number(folder, files->limit, "", UINT64_MAX), used;

		if (bytes < INT64_MAX / 2) {
			used = read_number(folder, files->usage, "", 0);
			used -= min_u64(used,
					read_number(folder, "memory.stat", files->active_cache, 0) +
						read_number(folder, "memory.stat",
							    files->inactive_cache, 0));
			used = min_u64(used, bytes);
			if (bytes - used < limit->room)
				*limit = (struct limit){ bytes, bytes - used, "the cgroup's" };
		}
		end = strrchr(folder + root, '/');
		if (!end)
			return;
		*end = '\0';
	}
}

static struct limit tightest_limit(void)
{
	struct limit limit = {
		.bytes = read_number("/proc", "meminfo", "MemTotal:", UINT64_MAX / KIB) * KIB,
		.room = read_number("/proc", "meminfo", "MemAvailable:", UINT64_MAX / KIB) * KIB,
		.owner = "the machine's",
	};
	FILE *file = fopen("/proc/self/cgroup", "re");
	char line[PATH_MAX / 2];

	if (!file)
		return limit;
	while (fgets(line, sizeof(line), file)) {
		const char *v1;

		line[strcspn(line, "\n")] = '\0';
		v1 = strstr(line, ":memory:");
		if (v1)
			check_cgroup(&cgroup_v1, v1 + strlen(":memory:"), &limit);
		else if (!strncmp(line, "0::", 3))
			check_cgroup(&cgroup_v2, line + 3, &limit);
	}
	fclose(file);
	return limit;
}

static int refuse(uint64_t bytes, const struct limit *limit)
{
	return fail(ENOMEM, "cannot reserve %s: %s limit is %s, of which %s are free",
		    text_bytes(bytes).s, limit->owner, text_bytes(limit->bytes).s,
		    text_bytes(limit->room).s);
}

int memory_check(uint64_t bytes)
{
	struct limit limit = tightest_limit();

	/* The kernel's own records of the pages take room too. */
	return bytes + bytes / 128 > limit.room ? refuse(bytes, &limit) : 0;
}

int memory_refused(uint64_t bytes)
{
	struct limit limit = tightest_limit();

	return refuse(bytes, &limit);
}

int memory_reserve(int fd, uint64_t bytes, int64_t deadline)
{
	struct rlimit limit;

	/* Growing a file beyond this limit raises a signal. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < bytes)
		return fail(ENOMEM, "cannot reserve %s: the file size limit (ulimit -f) is %s",
			    text_bytes(bytes).s, text_bytes(limit.rlim_cur).s);
	if (memory_check(bytes))
		return -ENOMEM;
	for (uint64_t done = 0; done < bytes;) {
		uint64_t step = min_u64(bytes - done, RESERVE_STEP);

		if (!fallocate(fd, 0, (off_t)done, (off_t)step))
			done += step;
		else if (errno == ENOMEM || errno == ENOSPC)
			return memory_refused(bytes);
		else if (errno != EINTR)
			return fail_errno("reserve the memory");
		else if (clock_now() >= deadline)
			return fail(ETIMEDOUT, "timed out reserving %s", text_bytes(bytes).s);
	}
	return 0;
}
