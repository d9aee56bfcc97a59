// SPDX-License-Identifier: MIT
/* The pools' space of a region in the module. */
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fork.h"
#include "region/kernel.h"
#include "region/memory.h"

/* A 32-bit program gives mmap() its offset as a word, in units of 4 KiB. */
#define MAPPABLE_BYTES \
	(sizeof(long) < 8 ? (1ULL << 44) - POOL_GRANULE - SHMBELL_OFFSET_POOLS : SHMBELL_POOL_SPACE)

_Static_assert(POOL_GRANULE == SHMBELL_POOL_GRANULE, "the module has the same granule");
/* NOLINTNEXTLINE(misc-redundant-expression): two headers define them */
_Static_assert(POOL_SPACE <= SHMBELL_POOL_SPACE, "the module has the whole space");

/* All of the space is there from the start, so this only says why a range cannot be used. */
int kernel_pool_cover(struct region *region, uint64_t offset, uint64_t bytes)
{
	if (!(to_kernel(region)->features & SHMBELL_INFO_POOLS))
		return kernel_too_old();
	if (!private_intact(region->pool_fd))
		return fail(EBADF, "the program has closed the rank's descriptor");
	if (offset > MAPPABLE_BYTES || bytes > MAPPABLE_BYTES - offset)
		return fail(ENOMEM,
			    "a %zu-bit program can use only the first %s of the pools' space",
			    sizeof(long) * 8, text_bytes(MAPPABLE_BYTES).s);
	return 0;
}

static int change(struct region *region, uint32_t flags, uint64_t offset, uint64_t bytes)
{
	struct shmbell_ioc_pool pool = {
		.size = sizeof(pool),
		.flags = flags,
		.offset = offset,
		.bytes = bytes,
	};

	return ioctl(region->pool_fd, SHMBELL_IOC_POOL, &pool);
}

/* The process may have lost its access to the node since it joined. */
static int cap_refused(uint64_t bytes)
{
	struct shmbell_ioc_info info = { .size = sizeof(info) };
	int node = kernel_open_node();
	bool known = node >= 0 && !ioctl(node, SHMBELL_IOC_INFO, &info);

	if (node >= 0)
		close(node);
	if (known)
		return kernel_bytes_refused(&info, bytes);
	return fail(ENOMEM, "cannot reserve %s: the module's limit, max_user_bytes, is in the way",
		    text_bytes(bytes).s);
}

int kernel_pool_reserve(struct region *region, uint64_t offset, uint64_t bytes)
{
	int ret = kernel_pool_cover(region, offset, bytes);

	if (ret || !bytes || !change(region, 0, offset, bytes))
		return ret;
	switch (errno) {
	case EDQUOT:
		return cap_refused(bytes);
	case ENOMEM:
		return memory_refused(bytes);
	case ESHUTDOWN:
		return fail(EBADF, "the program has closed a copy of the rank's descriptor");
	default:
		return fail_errno("reserve memory for a pool");
	}
}

void kernel_pool_free(struct region *region, uint64_t offset, uint64_t bytes)
{
	if (private_intact(region->pool_fd))
		change(region, SHMBELL_POOL_FREE, offset, bytes);
}
