// SPDX-License-Identifier: MIT
/*
 * Finding unix: regions, and the table of unix_observer. /proc/net/unix would show only one network
 * namespace, and paths that mean nothing outside the process that bound them. But each member has
 * the directory open, beside a memfd that is named after it, and /proc shows both.
 */
#include "region/memfd/observe.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fork.h"

#define LINK_START "/memfd:" MEMFD_NAMES
/* Leaves room in an address for the scheme, a '/' and an owner. */
#define PATH_BYTES (SHMBELL_ADDRESS_BYTES - sizeof("unix:/@4294967295") + 1)

struct findings {
	struct region_name
		*names; /* @text is the label, and @directory is empty until it is found */
	size_t count;
};

static bool has_label(const char *path, const char *label)
{
	char text[SHMBELL_NAME_BYTES];
	struct stat inode;

	if (stat(path, &inode) || !S_ISDIR(inode.st_mode))
		return false;
	directory_label(text, &inode);
	return !strcmp(text, label);
}

static bool read_link(DIR *fds, const char *number, char target[PATH_BYTES])
{
	ssize_t bytes = readlinkat(dirfd(fds), number, target, PATH_BYTES);

	if (bytes <= 0 || bytes == PATH_BYTES)
		return false;
	target[bytes] = '\0';
	return true;
}

/* The member's own path is best. If that leads elsewhere here, go through its root. */
static void find_directory(int pid, DIR *fds, struct region_name *name)
{
	char target[PATH_BYTES], path[PATH_BYTES + 32];
	const struct dirent *entry;

	rewinddir(fds);
	while ((entry = readdir(fds))) {
		if (!read_link(fds, entry->d_name, target) || target[0] != '/')
			continue;
		snprintf(path, sizeof(path), "/proc/%d/fd/%.16s", pid, entry->d_name);
		if (!has_label(path, name->text))
			continue;
		snprintf(path, sizeof(path), "/proc/%d/root%s", pid, target);
		if (has_label(target, name->text))
			memcpy(name->directory, target, strlen(target) + 1);
		else if (!name->directory[0] && strlen(path) < PATH_BYTES)
			memcpy(name->directory, path, strlen(path) + 1);
		return;
	}
}

/* Gives the index of the region with @label, which is added if it is new. */
static ssize_t note(struct findings *findings, const char *label)
{
	struct region_name *grown;

	for (size_t i = 0; i < findings->count; i++)
		if (!strcmp(findings->names[i].text, label))
			return (ssize_t)i;
	grown = reallocarray(findings->names, findings->count + 1, sizeof(*grown));
	if (!grown)
		return fail(ENOMEM, "out of memory");
	findings->names = grown;
	grown += findings->count;
	*grown = (struct region_name){ .owner = geteuid(), .any_owner = true };
	snprintf(grown->text, sizeof(grown->text), "%.63s", label);
	return (ssize_t)findings->count++;
}

static int search_process(int pid, struct findings *findings)
{
	char path[32], target[PATH_BYTES];
	const struct dirent *entry;
	ssize_t index = 0;
	DIR *fds;

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	fds = opendir(path);
	if (!fds)
		return errno == EMFILE || errno == ENFILE ? fail_errno("search /proc") : 0;
	while (index >= 0 && (entry = readdir(fds))) {
		long position = telldir(fds);

		if (!read_link(fds, entry->d_name, target) ||
		    strncmp(target, LINK_START ":", strlen(LINK_START ":")) != 0)
			continue;
		*strchrnul(target, ' ') = '\0';
		index = note(findings, target + strlen(LINK_START));
		if (index >= 0)
			find_directory(pid, fds, &findings->names[index]);
		seekdir(fds, position);
	}
	closedir(fds);
	return index < 0 ? (int)index : 0;
}

static int list_regions(region_found_fn *found, void *context)
{
	struct findings findings = { 0 };
	DIR *processes = opendir("/proc");
	const struct dirent *entry;
	uint64_t pid;
	int ret = 0;

	if (!processes)
		return errno == ENOENT || errno == EACCES ? 0 : fail_errno("search /proc");
	while (!ret && (entry = readdir(processes)))
		if (text_to_number(entry->d_name, INT32_MAX, &pid))
			ret = search_process((int)pid, &findings);
	closedir(processes);
	for (size_t i = 0; !ret && i < findings.count; i++)
		if (findings.names[i].directory[0])
			ret = found(&findings.names[i], context);
	free(findings.names);
	return ret;
}

/* Which ranks are bound. Unless the owner was given, a member's user stands in for it. */
static int sight(struct memfd_sighting *sighting)
{
	for (int rank = MAX_RANKS - 1; rank >= 0; rank--) {
		struct sockaddr_un address;
		struct stat file;
		int ret;

		memfd_address(sighting->prefix, rank, &address);
		ret = socket_file_probe(&address);
		if (ret == -ENOENT || ret == -ECONNREFUSED || ret == -ENOTSOCK)
			continue;
		if (ret != -EADDRINUSE)
			return fail(-ret, "cannot examine the socket of rank %d: %s", rank,
				    text_errno(-ret).s);
		rankset_add(&sighting->bound, rank);
		if (sighting->name.any_owner && !lstat(address.sun_path, &file))
			sighting->name.owner = file.st_uid;
	}
	return 0;
}

static int open_region(const struct region_name *name, size_t bytes, struct region_view *view)
{
	struct memfd_sighting sighting = { .name = *name };
	struct ids ids;
	int directory, ret = ids_read(&ids);

	if (ret)
		return ret;
	if (!name->any_owner && id_outward(&ids.users, name->owner) == NO_ID)
		return region_owner_unmapped(name);
	directory = directory_open(&sighting.name, sighting.prefix);
	if (directory < 0)
		return directory;
	ret = sight(&sighting) ?: memfd_view_open(&ids, &sighting, bytes, view);
	private_close(&directory);
	return ret;
}

const struct observer unix_observer = {
	.scheme = "unix:",
	.parse = region_path_parse,
	.list = list_regions,
	.open = open_region,
	.close = memfd_view_close,
};
