/* SPDX-License-Identifier: MIT */
/*
 * The blocks of a queue's file, and the items in them.
 *
 * A block is free, or in the chain from the header's first to its last, or owned by a process that
 * fills it or uses what it got. Short items lie side by side in a small block, and are copied in and
 * out under the lock. A long one has a block to itself, which changes hands.
 *
 * All calls need the lock, unless they say otherwise.
 */
#ifndef PYTHON_QUEUE_BLOCKS_H
#define PYTHON_QUEUE_BLOCKS_H

#include "python/queue_file.h"

#include <sys/uio.h>

#define QUEUE_SHORT (16 * KIB - 8) /* the longest short item */

/* What an item's bytes are. */
enum queue_kind {
	QUEUE_ENCODED,
	QUEUE_BYTES,
	QUEUE_BYTEARRAY,
	QUEUE_KINDS
};

/* An item on its way in. */
struct queue_parts {
	const struct iovec *part;
	size_t count, bytes;
	enum queue_kind kind;
};

/* An item on its way out, or the room for one on its way in. */
struct queue_item {
	uint64_t block; /* if this process has come to own one, and else 0 */
	uint64_t offset; /* of @data in the file */
	char *data;
	size_t bytes;
	enum queue_kind kind;
	bool warm; /* @data has its memory already */
};

/* Add a short item, at the end or at the @front. */
int queue_push_short(struct queue_file *file, const struct queue_parts *parts, bool front);
/* A long item takes these three calls. The second needs neither the lock nor the GIL. */
int queue_borrow(struct queue_file *file, size_t bytes, struct queue_item *item);
int queue_fill(const struct queue_file *file, const struct queue_item *item,
	       const struct queue_parts *parts);
int queue_push_long(struct queue_file *file, const struct queue_item *item, enum queue_kind kind,
		    bool front);

/* Remove the first item. If it is short, its data stays valid only until the unlock. */
int queue_pop(struct queue_file *file, struct queue_item *item);

/* Free an owned block with its memory, and give 1. Gives 0 if enough of its size are free. */
int queue_free_warm(struct queue_file *file, uint64_t block);
/* Give the range of an owned block. Once its memory is gone, it can be freed by the next call. */
int queue_extent(struct queue_file *file, uint64_t block, uint64_t *offset, uint64_t *bytes);
int queue_free_cold(struct queue_file *file, uint64_t block);
/* Leave an owned block to queue_next_unwanted(). Needs no lock. */
void queue_abandon(struct queue_file *file, uint64_t block);

struct queue_search {
	uint64_t orders; /* those whose warm blocks are unwanted */
	uint64_t next; /* the block to look at for a dead owner */
	uint64_t alive[16]; /* seats that have been asked about */
};

/* Take a block whose memory should go, or give 0 in @block. */
int queue_next_unwanted(struct queue_file *file, struct queue_search *search, uint64_t *block);

#endif
