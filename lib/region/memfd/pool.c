// SPDX-License-Identifier: MIT
/* The pools' space is the sparse end of the memfd. */
#include "region/memfd/memfd.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fork.h"

static int check_descriptor(const struct region *region)
{
	return private_intact(region->pool_fd) ?
		       0 :
		       fail(EBADF, "the program has closed the rank's descriptors");
}

/* An access beyond the end of the file would raise SIGBUS. */
int memfd_pool_cover(struct region *region, uint64_t offset, uint64_t bytes)
{
	uint64_t end = region->pool_base + offset + bytes;
	int ret = check_descriptor(region);
	struct stat inode;

	if (ret || (!fstat(region->pool_fd, &inode) && (uint64_t)inode.st_size >= end))
		return ret;
	ret = memory_check_file_size(end);
	/* The seal refuses it if another rank has made the file longer meanwhile. */
	if (!ret && ftruncate(region->pool_fd, (off_t)end) && errno != EPERM)
		return fail_errno("extend the region's file");
	return ret;
}

int memfd_pool_reserve(struct region *region, uint64_t offset, uint64_t bytes)
{
	return check_descriptor(region) ?:
		       memory_reserve_range(region->pool_fd, region->pool_base + offset, bytes);
}

void memfd_pool_free(struct region *region, uint64_t offset, uint64_t bytes)
{
	if (private_intact(region->pool_fd))
		fallocate(region->pool_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
			  (off_t)(region->pool_base + offset), (off_t)bytes);
}
