/* SPDX-License-Identifier: MIT */
/*
 * Looking at regions without taking a rank. A caller sees the regions that it could join, or more
 * where the kind says so. Nothing here disturbs a member or keeps a region's name alive, and only an
 * open view keeps its memory. Failures set a sentence, to which the caller adds the address.
 */
#ifndef REGION_OBSERVE_H
#define REGION_OBSERVE_H

#include "region/region.h"

#define VIEW_COUNTERS 8

/* A region at one moment. Open for no longer than it takes to read it. */
struct region_view {
	struct shmbell_shape shape; /* zero, like @mode and @gid, if only the holders are known */
	uint32_t owner, mode, gid;
	const void
		*memory; /* read-only; the start of the region's memory, or NULL if out of reach */
	size_t mapped_bytes;
	struct {
		uint32_t holder; /* the holder word; its generation is 0 if that is unknown */
		int pid; /* of that generation, in the caller's namespace, or 0 */
	} rank[MAX_RANKS];
	/* What the kind itself counts for the region, up to the first without a name. */
	struct {
		const char *name; /* static; [a-z_], at most 23 bytes */
		uint64_t value;
	} counters[VIEW_COUNTERS];
};

struct region_event {
	struct region_name name;
	int rank, pid;
	uint32_t
		holder; /* the word after it: HELD for a join, LEFT or DIED; generation 0 if unknown */
};

/* A kind embeds this in its own struct. One thread at a time uses it. */
struct region_stream {
	int fd; /* after next() gave -EAGAIN, it becomes readable when next() has more */
};

/* A result other than 0 ends the listing, which then gives it. */
typedef int region_found_fn(const struct region_name *name, void *context);

/* The caller has called fork_mark_init(). */
struct observer {
	const char *scheme; /* with its ':' */
	int (*parse)(const char *text, struct region_name *name); /* what follows the scheme */

	/*
	 * Report each region once, in any order. It may include some that open() then refuses.
	 * -ENODEV, here and below: this kind is not on the machine. -EACCES: it is denied.
	 */
	int (*list)(region_found_fn *found, void *context);

	/*
	 * Fill @view, which is zero, and map the first @bytes of the memory, or all if it has fewer.
	 * -ENOENT: no such region. -EACCES: the caller may not see it.
	 */
	int (*open)(const struct region_name *name, size_t bytes, struct region_view *view);
	void (*close)(struct region_view *view);

	/* Optional, with the next two. Every later join and end is reported, in order for each rank. */
	int (*subscribe)(struct region_stream **stream);
	/* Never blocks. -EAGAIN: nothing now. -ENOBUFS: events were lost. Neither sets a sentence. */
	int (*next)(struct region_stream *stream, struct region_event *event);
	void (*unsubscribe)(struct region_stream *stream);
};

extern const struct observer kernel_observer, memfd_observer, unix_observer;

/* Every kind, up to a NULL. The table is in observe.c. */
extern const struct observer *const observers[];

#endif
