// SPDX-License-Identifier: MIT
#include "region/memfd/ids.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fork.h"

#define LAST_ID (UINT32_MAX - 1)

static uint32_t read_overflow(const char *path)
{
	FILE *file = fopen(path, "re");
	uint32_t id = NO_ID;
	char line[16];

	if (file && fgets(line, sizeof(line), file))
		id = (uint32_t)strtoul(line, NULL, 10);
	if (file)
		fclose(file);
	return id;
}

/* Gives 0 or an errno. */
static int read_map(struct id_map *map, const char *path, const char *overflow_path)
{
	FILE *file = fopen(path, "re");
	uint64_t mapped = 0;
	char line[64], *next;
	int error;

	if (!file)
		return errno;
	for (map->count = 0; map->count < ID_RANGES && fgets(line, sizeof(line), file);) {
		struct id_range *range = &map->range[map->count++];

		range->inner = (uint32_t)strtoul(line, &next, 10);
		range->outer = (uint32_t)strtoul(next, &next, 10);
		range->length = (uint32_t)strtoul(next, NULL, 10);
		mapped += range->length;
	}
	error = ferror(file) ? errno : 0;
	fclose(file);
	map->whole = mapped == NO_ID;
	map->overflow = map->whole ? NO_ID : read_overflow(overflow_path);
	return error;
}

/*
 * Only a namespace that maps every id, as the initial one does, has the last of them. Changing a
 * file's owner to an unmapped id gives EINVAL, before any check of permission. The first change
 * shows that no filter answers in the kernel's place.
 */
static bool maps_every_id(void)
{
	int fd = private_fd(memfd_create("shmbell-probe", MFD_CLOEXEC));
	bool mapped = fd >= 0 && !fchown(fd, geteuid(), getegid()) &&
		      (!fchown(fd, LAST_ID, LAST_ID) || errno == EPERM);

	private_close(&fd);
	return mapped;
}

int ids_read(struct ids *ids)
{
	int error = read_map(&ids->users, "/proc/self/uid_map", "/proc/sys/kernel/overflowuid") ?:
			    read_map(&ids->groups, "/proc/self/gid_map",
				     "/proc/sys/kernel/overflowgid");

	if (!error)
		return 0;
	if (error == EMFILE || error == ENFILE || error == ENOMEM)
		return fail(error, "cannot read /proc/self/uid_map: %s", text_errno(error).s);
	/* Not its own errno: -ENOENT and -EACCES would be taken to be about a region. */
	if (!maps_every_id())
		return fail(EIO,
			    "cannot tell which user this is outside its user namespace without "
			    "/proc/self/uid_map and gid_map (%s); mount /proc, or use kernel:",
			    text_errno(error).s);
	ids->users = (struct id_map){ .whole = true, .count = 1, .range[0].length = NO_ID };
	ids->groups = ids->users;
	return 0;
}

static uint32_t translate(const struct id_map *map, uint32_t id, bool outward)
{
	for (const struct id_range *range = map->range; range < map->range + map->count; range++) {
		uint32_t offset = id - (outward ? range->inner : range->outer);

		if (offset < range->length)
			return (outward ? range->outer : range->inner) + offset;
	}
	return NO_ID;
}

uint32_t id_outward(const struct id_map *map, uint32_t id)
{
	return translate(map, id, true);
}

uint32_t id_inward(const struct id_map *map, uint32_t id)
{
	return translate(map, id, false);
}

enum verdict id_matches(const struct id_map *map, uint32_t one, uint32_t other)
{
	if (one != other)
		return VERDICT_NO;
	if (map->whole || (map->overflow != NO_ID && one != map->overflow))
		return VERDICT_YES;
	return VERDICT_UNSURE;
}

/* The kernel lets a file's times be set only by its owner, or with a capability over a mapped one. */
bool ids_owns(const struct ids *ids, uid_t uid, int fd, const struct stat *inode)
{
	const struct timespec times[] = { inode->st_atim, { .tv_nsec = UTIME_OMIT } };
	enum verdict same = id_matches(&ids->users, inode->st_uid, uid);

	return same == VERDICT_YES || (same == VERDICT_UNSURE && !futimens(fd, times));
}

/* As for a file, the first class that a user is in decides; but root is nobody special. */
static enum verdict admit(const struct stat *inode, enum verdict is_owner, enum verdict in_group)
{
	uint32_t classes =
		(in_group != VERDICT_NO ? 0060 : 0) | (in_group != VERDICT_YES ? 0006 : 0);
	uint32_t granted = mode_granted(inode->st_mode) & classes;

	if (is_owner == VERDICT_YES || granted == classes)
		return VERDICT_YES;
	return is_owner == VERDICT_NO && !granted ? VERDICT_NO : VERDICT_UNSURE;
}

static enum verdict peer_has_group(const struct ids *ids, int connection, gid_t gid)
{
	enum verdict found = VERDICT_UNSURE;
	socklen_t length = 0;
	gid_t *groups;

	/* Unless there are none, this fails and gives the length. */
	if (!getsockopt(connection, SOL_SOCKET, SO_PEERGROUPS, NULL, &length))
		return VERDICT_NO;
	groups = length ? malloc(length) : NULL;
	if (groups && !getsockopt(connection, SOL_SOCKET, SO_PEERGROUPS, groups, &length)) {
		found = VERDICT_NO;
		for (size_t i = 0; found == VERDICT_NO && i < length / sizeof(*groups); i++)
			found = id_matches(&ids->groups, groups[i], gid);
	}
	free(groups);
	return found;
}

enum verdict ids_admit_peer(const struct ids *ids, const struct stat *inode, int connection)
{
	struct ucred peer;
	socklen_t length = sizeof(peer);
	enum verdict is_owner, in_group;

	if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &length))
		return admit(inode, VERDICT_UNSURE, VERDICT_UNSURE);
	is_owner = id_matches(&ids->users, peer.uid, inode->st_uid);
	in_group = id_matches(&ids->groups, peer.gid, inode->st_gid);
	if (is_owner != VERDICT_YES && in_group == VERDICT_NO)
		in_group = peer_has_group(ids, connection, inode->st_gid);
	return admit(inode, is_owner, in_group);
}

enum verdict ids_admit_self(const struct ids *ids, const struct stat *inode)
{
	gid_t gid = group_member(inode->st_gid) ? inode->st_gid : getegid();

	return admit(inode, id_matches(&ids->users, geteuid(), inode->st_uid),
		     id_matches(&ids->groups, gid, inode->st_gid));
}
