/* SPDX-License-Identifier: MIT */
/* After mlockall(MCL_FUTURE), every new mapping counts in full against RLIMIT_MEMLOCK. */
#ifndef BASE_MEMLOCK_H
#define BASE_MEMLOCK_H

#include <stdint.h>

/* That limit if it applies to new mappings, else UINT64_MAX. Keeps errno. */
uint64_t memlock_limit(void);

#endif
