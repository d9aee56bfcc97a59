// SPDX-License-Identifier: MIT
#include "base/memlock.h"

#include <errno.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/resource.h>

/* Only a mapping that exceeds the limit tells whether locking is on and the caller is not exempt. */
uint64_t memlock_limit(void)
{
	uint64_t bytes = UINT64_MAX;
	struct rlimit limit;
	int error = errno;
	void *trial;

	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur >= PTRDIFF_MAX)
		return bytes;
	trial = mmap(NULL, limit.rlim_cur + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (trial != MAP_FAILED)
		munmap(trial, limit.rlim_cur + 1);
	else if (errno == EAGAIN)
		bytes = limit.rlim_cur;
	errno = error;
	return bytes;
}
