// SPDX-License-Identifier: MIT
/*
 * The pools' space is a real memfd. Each of the library's mappings of it gets a slot of addresses to
 * itself, so that a stray access faults. The vandal writes through a window of its own, since theirs
 * may be read-only, or gone by the time that it strikes.
 */
#include "region.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "transport/shm/pools.h"

#define STINGY_BYTES MIB

static struct mapping {
	uint64_t offset, bytes; /* 0 bytes if the slot is free */
	bool writable;
} mappings[MAPPING_SLOTS];
static uint32_t next_slot, in_use;

static void *map_nothing(void *at, size_t bytes)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);

	at = mmap(at, bytes, PROT_NONE, flags, -1, 0);
	EXPECT(at != MAP_FAILED);
	return at;
}

void pools_create(void)
{
	world.slots = world.slots ?: map_nothing(NULL, MAPPING_SLOTS * SLOT_BYTES);
	world.window = world.window ?: map_nothing(NULL, WINDOW_BYTES);
	world.pool_fd = memfd_create("pools", MFD_CLOEXEC);
	EXPECT(world.pool_fd >= 0 && !ftruncate(world.pool_fd, WINDOW_BYTES));
	EXPECT(mmap(world.window, WINDOW_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
		    world.pool_fd, 0) != MAP_FAILED);
	next_slot = 1;
}

void pools_destroy(void)
{
	EXPECT(!in_use);
	map_nothing(world.window, WINDOW_BYTES);
	close(world.pool_fd);
}

static void check_range(uint64_t offset, uint64_t bytes)
{
	EXPECT(!world.device && !(offset % POOL_GRANULE) && !(bytes % POOL_GRANULE));
	EXPECT(offset <= 2 * POOL_SPACE && bytes <= POOL_SPACE);
}

/* Pages come when they are touched. A stingy machine refuses those far into a bank. */
int pools_reserve(struct region *region UNUSED, uint64_t offset, uint64_t bytes)
{
	check_range(offset, bytes);
	if (world.stingy && bytes > POOL_GRANULE &&
	    offset % (1 << LEAST_BANK_ORDER) + bytes > STINGY_BYTES)
		return fail(ENOMEM, "the stand-in has no more memory");
	return 0;
}

void pools_free(struct region *region, uint64_t offset, uint64_t bytes)
{
	check_range(offset, bytes);
	memfd_pool_free(region, offset, bytes);
}

void *__real_private_map(int fd, off_t offset, size_t bytes, int protection);
int __real_munmap(void *at, size_t bytes);
int __real_mprotect(void *at, size_t bytes, int protection);

void *__wrap_private_map(int fd, off_t offset, size_t bytes, int protection)
{
	char *at = world.slots + next_slot * SLOT_BYTES;

	if (!world.bytes || fd != world.pool_fd)
		return __real_private_map(fd, offset, bytes, protection);
	if (next_slot == MAPPING_SLOTS || bytes > SLOT_BYTES / 2) {
		world.stingy = true;
		errno = ENOMEM;
		return NULL;
	}
	EXPECT(mmap(at, bytes, protection, MAP_SHARED | MAP_FIXED, fd, offset) == at);
	mappings[next_slot++] = (struct mapping){ (uint64_t)offset, bytes, false };
	in_use++;
	return at;
}

static struct mapping *mapping_at(const void *at)
{
	return in_slots(at) ? &mappings[(size_t)((const char *)at - world.slots) / SLOT_BYTES] :
			      NULL;
}

static uint64_t within_slot(const void *at)
{
	return (uint64_t)((const char *)at - world.slots) % SLOT_BYTES;
}

int __wrap_mprotect(void *at, size_t bytes, int protection)
{
	if (mapping_at(at))
		mapping_at(at)->writable = protection & PROT_WRITE;
	return __real_mprotect(at, bytes, protection);
}

int __wrap_munmap(void *at, size_t bytes)
{
	struct mapping *mapping = mapping_at(at);

	if (!mapping)
		return __real_munmap(at, bytes);
	EXPECT(!within_slot(at) && bytes == mapping->bytes);
	map_nothing(at, bytes);
	mapping->bytes = 0;
	in_use--;
	return 0;
}

bool pools_have(const void *buffer, uint64_t bytes, bool writable)
{
	const struct mapping *mapping = mapping_at(buffer);

	return mapping && within_slot(buffer) < mapping->bytes &&
	       bytes <= mapping->bytes - within_slot(buffer) && (mapping->writable || !writable);
}

void *window_for(const void *at)
{
	const struct mapping *mapping = mapping_at(at);

	if (within_slot(at) >= mapping->bytes)
		finding("a load from outside the pools' mappings");
	return window_at(mapping->offset + within_slot(at), sizeof(uint64_t));
}
