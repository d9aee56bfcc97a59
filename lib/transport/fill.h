/* SPDX-License-Identifier: MIT */
/*
 * Filling a block for another core to read. Through the cache is fastest while the two cores share
 * one. When they do not, each line has to be taken from the reader and then passed back, and writing
 * straight to memory takes half the time. A scheduler or hypervisor may move either core at any
 * moment, so a sender keeps timing both ways.
 */
#ifndef TRANSPORT_FILL_H
#define TRANSPORT_FILL_H

#include "transport/packet.h"

/* For one reader. Starts as zero. */
struct filler {
	uint32_t blocks;
	uint32_t ns_per_kib[2]; /* through the cache, and past it */
	bool past_cache;
};

/* Copy the next @bytes of @payload to @block. A release store afterwards covers them. */
void fill_block(struct filler *filler, struct payload *payload, char *block, size_t bytes);

#endif
