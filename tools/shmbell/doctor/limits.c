// SPDX-License-Identifier: MIT
/* The limits that hold with or without the module. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "doctor.h"

#define MAX_RANKS 256
#define OWN_DESCRIPTORS \
	32 /* what a memfd: rank takes beside one a peer, and some for the program */

struct cgroup_files {
	const char *key, *mount, *limit, *usage, *cache[2];
};

static const struct cgroup_files versions[] = {
	{ "0::",
	  "/sys/fs/cgroup",
	  "memory.max",
	  "memory.current",
	  { "active_file ", "inactive_file " } },
	{ ":memory:",
	  "/sys/fs/cgroup/memory",
	  "memory.limit_in_bytes",
	  "memory.usage_in_bytes",
	  { "total_active_file ", "total_inactive_file " } },
};

struct tightest {
	uint64_t bytes, room;
	char file[PATH_MAX + 32]; /* empty for the machine's own limit */
};

/* Page cache counts as room, since it can be reclaimed. */
static void tighten(const struct cgroup_files *files, const char *folder, struct tightest *tightest)
{
	uint64_t bytes, used, cache;

	if (!read_number(folder, files->limit, "", &bytes) ||
	    !read_number(folder, files->usage, "", &used))
		return;
	for (size_t i = 0; i < ARRAY_SIZE(files->cache); i++)
		if (read_number(folder, "memory.stat", files->cache[i], &cache))
			used -= cache < used ? cache : used;
	if (used > bytes)
		used = bytes;
	if (bytes - used >= tightest->room)
		return;
	tightest->bytes = bytes;
	tightest->room = bytes - used;
	snprintf(tightest->file, sizeof(tightest->file), "%s/%s", folder, files->limit);
}

/* The cgroup at @path and its ancestors. */
static void tighten_path(const struct cgroup_files *files, const char *path,
			 struct tightest *tightest)
{
	char folder[PATH_MAX], *end;

	snprintf(folder, sizeof(folder), "%s%s", files->mount, strcmp(path, "/") != 0 ? path : "");
	do {
		tighten(files, folder, tightest);
		end = strrchr(folder + strlen(files->mount), '/');
		if (end)
			*end = '\0';
	} while (end);
}

static void tighten_cgroups(struct tightest *tightest)
{
	FILE *file = fopen("/proc/self/cgroup", "re");
	char line[PATH_MAX / 2];

	if (!file)
		return;
	while (fgets(line, sizeof(line), file)) {
		line[strcspn(line, "\n")] = '\0';
		for (size_t i = 0; i < ARRAY_SIZE(versions); i++) {
			const char *key = strstr(line, versions[i].key);

			if (key)
				tighten_path(&versions[i], key + strlen(versions[i].key), tightest);
		}
	}
	fclose(file);
}

void check_memory(void)
{
	struct tightest tightest = { 0 };
	bool tight;

	if (!read_number("/proc", "meminfo", "MemTotal:", &tightest.bytes) ||
	    !read_number("/proc", "meminfo", "MemAvailable:", &tightest.room)) {
		finding("memory", VERDICT_NOTE, "the limits are unknown without /proc/meminfo");
		fix("mount /proc, so that a memfd: region that is too large fails at the join");
		return;
	}
	tightest.bytes *= 1024;
	tightest.room *= 1024;
	tighten_cgroups(&tightest);

	tight = tightest.room < LITTLE_BYTES;
	finding("memory", tight ? VERDICT_NOTE : VERDICT_OK, "%s are free of the %s %s",
		cli_format_size(tightest.room).text, *tightest.file ? "cgroup's" : "machine's",
		cli_format_size(tightest.bytes).text);
	if (tight && *tightest.file)
		fix("raise %s: --memory for a container, MemoryMax= for a systemd unit",
		    tightest.file);
	else if (tight)
		fix("end other programs, or add memory");
}

void check_descriptors(void)
{
	const rlim_t wanted = MAX_RANKS + OWN_DESCRIPTORS;
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_cur >= wanted) {
		finding("descriptors", VERDICT_OK, "enough for %d ranks on memfd:", MAX_RANKS);
		return;
	}
	finding("descriptors", VERDICT_NOTE,
		"a process may have %d, and a memfd: rank takes one for each of up to %d peers",
		(int)limit.rlim_cur, MAX_RANKS - 1);
	if (limit.rlim_max >= wanted)
		fix("run: ulimit -n %d", (int)wanted);
	else
		fix("raise the hard limit to %d or more: nofile in /etc/security/limits.conf, "
		    "--ulimit for a container, LimitNOFILE= for a systemd unit",
		    (int)wanted);
}
