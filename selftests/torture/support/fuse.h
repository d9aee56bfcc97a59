/* SPDX-License-Identifier: MIT */
#ifndef SELFTESTS_TORTURE_FUSE_H
#define SELFTESTS_TORTURE_FUSE_H

#include <stdint.h>

/* Call @action before this thread's @count-th store to a region, by the library, from now on. */
void fuse_light(uint64_t count, void (*action)(void));

#endif /* SELFTESTS_TORTURE_FUSE_H */
