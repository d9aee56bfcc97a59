/* SPDX-License-Identifier: MIT */
/* Which mappings are worth huge pages. See docs/reference/memory.md. */
#ifndef BASE_HUGE_H
#define BASE_HUGE_H

#include <unistd.h>

#include "base/macros.h"

#define HUGE_PAGE (2 * MIB)
#define HUGE_FROM (16 * MIB)

/* The module has the same threshold. With larger pages than 4 KiB, a huge one is 32 MiB or more. */
static inline bool suits_huge_pages(uint64_t bytes)
{
	return bytes >= HUGE_FROM && getpagesize() == 4 * KIB;
}

#endif
