/* SPDX-License-Identifier: MIT */
/*
 * User and group ids, as the caller's user namespace shows them. The kernel shows every id that the
 * namespace does not map as one number, the overflow id, so two ids that look alike may differ.
 */
#ifndef REGION_MEMFD_IDS_H
#define REGION_MEMFD_IDS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#define NO_ID UINT32_MAX
#define ID_RANGES 340 /* the kernel's limit */

struct id_map {
	bool whole; /* every id is mapped */
	uint32_t overflow; /* unless @whole; NO_ID if it is unknown */
	unsigned int count;
	struct id_range {
		uint32_t inner, outer, length;
	} range[ID_RANGES];
};

struct ids {
	struct id_map users, groups;
};

enum verdict {
	VERDICT_NO,
	VERDICT_UNSURE, /* it depends on an id that is not mapped, or could not be learnt */
	VERDICT_YES
};

int ids_read(struct ids *ids);

/* Between the caller's namespace and its parent. NO_ID if the id is not mapped. */
uint32_t id_outward(const struct id_map *map, uint32_t id);
uint32_t id_inward(const struct id_map *map, uint32_t id);

enum verdict id_matches(const struct id_map *map, uint32_t one, uint32_t other);

/* Whether the file @fd, which has @inode, is known to belong to @uid. */
bool ids_owns(const struct ids *ids, uid_t uid, int fd, const struct stat *inode);

/* Whether the owner, group and mode in @inode admit the peer of @connection, or the caller. */
enum verdict ids_admit_peer(const struct ids *ids, const struct stat *inode, int connection);
enum verdict ids_admit_self(const struct ids *ids, const struct stat *inode);

/* The classes of @mode, other than the owner, that have both of their bits. */
static inline uint32_t mode_granted(uint32_t mode)
{
	return ((mode & 0060) == 0060 ? 0060 : 0) | ((mode & 0006) == 0006 ? 0006 : 0);
}

#endif
