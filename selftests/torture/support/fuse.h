/* SPDX-License-Identifier: MIT */
#ifndef SELFTESTS_TORTURE_FUSE_H
#define SELFTESTS_TORTURE_FUSE_H

#include <stdint.h>

/* Raise SIGKILL in place of this thread's @count-th store to a region, by the library, from now on. */
void fuse_light(uint64_t count);

#endif /* SELFTESTS_TORTURE_FUSE_H */
