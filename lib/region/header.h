/* SPDX-License-Identifier: MIT */
/* What a member of any device does with its header. */
#ifndef REGION_HEADER_H
#define REGION_HEADER_H

#include "region/region.h"

_Static_assert(offsetof(struct shmbell_header, rank) - offsetof(struct shmbell_header, epoch) ==
		       offsetof(struct shmbell_status_page, rank),
	       "from its epoch on, a header reads like a status page");

static inline const struct shmbell_status_page *header_status(const struct shmbell_header *header)
{
	return (const void *)&header->epoch;
}

static inline bool header_has_run(const struct shmbell_header *header, const uint32_t run[2])
{
	const struct shmbell_header_format *format = &header->format;

	return load_once(&format->magic) == SHMBELL_MAGIC && load_once(&format->run[0]) == run[0] &&
	       load_once(&format->run[1]) == run[1];
}

#endif
