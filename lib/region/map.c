// SPDX-License-Identifier: MIT
#include "region/map.h"

#include <sys/mman.h>

#include "base/error.h"
#include "base/fork.h"
#include "base/memlock.h"

int region_map(int fd, off_t offset, uint64_t bytes, void **memory)
{
	errno = ENOMEM;
	*memory = bytes <= PTRDIFF_MAX ? private_map(fd, offset, bytes, PROT_READ | PROT_WRITE) :
					 NULL;
	if (*memory)
		return 0;
	if (errno != ENOMEM)
		return fail_errno("map the region");
	if (memlock_limit() != UINT64_MAX)
		return fail(ENOMEM, "cannot map %s", text_bytes(bytes).s);
	return fail(ENOMEM, "%s exceed the limit on this process's address space",
		    text_bytes(bytes).s);
}

void region_blank(void *memory, uint64_t bytes)
{
	fork_hold();
	if (mmap(memory, bytes, PROT_READ | PROT_WRITE,
		 MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED)
		private_advise(memory, bytes);
	fork_release();
}
