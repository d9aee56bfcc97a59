// SPDX-License-Identifier: MIT
/* The compiler calls these before each load of that width. A target may define its own. */
#include "base/macros.h"

#define IGNORE_LOADS(bytes)                                                     \
	__attribute__((weak)) void __sanitizer_cov_load##bytes(void *at UNUSED) \
	{                                                                       \
	}

IGNORE_LOADS(1)
IGNORE_LOADS(2)
IGNORE_LOADS(4)
IGNORE_LOADS(8)
IGNORE_LOADS(16)
