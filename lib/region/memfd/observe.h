/* SPDX-License-Identifier: MIT */
/* The parts of memfd_observer and unix_observer. */
#ifndef REGION_MEMFD_OBSERVE_H
#define REGION_MEMFD_OBSERVE_H

#include <string.h>

#include "region/memfd/memfd.h"
#include "region/observe.h"

/* A region's name, and the ranks whose sockets were bound. */
struct memfd_sighting {
	struct region_name name; /* its owner is NO_ID if the caller's namespace does not map it */
	char prefix[MEMFD_PREFIX_BYTES];
	struct rankset bound;
};

static inline bool same_name(const struct region_name *a, const struct region_name *b)
{
	return a->owner == b->owner && !strcmp(a->text, b->text);
}

/* names.c. Gives the number of regions. The caller frees *@sightings, also after a failure. */
int memfd_scan(const struct ids *ids, struct memfd_sighting **sightings);

/* view.c */
int memfd_view_open(const struct ids *ids, const struct memfd_sighting *sighting, size_t bytes,
		    struct region_view *view);
void memfd_view_close(struct region_view *view);

/* monitor.c */
int memfd_subscribe(struct region_stream **stream);
int memfd_next(struct region_stream *stream, struct region_event *event);
void memfd_unsubscribe(struct region_stream *stream);

#endif
