/* SPDX-License-Identifier: MIT */
/*
 * Parcels without the module.
 *
 * Before its first parcel to a peer, a member makes a channel, which is a pair of sockets, and sends
 * one end over their connection. Parcels wait in the channel until they are asked for. So they take
 * none of the receiver's descriptors meanwhile, and never stand in the way of the bytes that wake it.
 */
#ifndef REGION_MEMFD_PARCEL_H
#define REGION_MEMFD_PARCEL_H

#include "region/region.h"

struct memfd_region;

/* Starts as zero. The region's lock guards it. */
struct parcels {
	struct rankset sending; /* ranks whose connection has carried our channel */
	struct rankset receiving; /* those whose connection has brought theirs */
	struct rankset jammed; /* those whose connection holds a channel that found no room */
	int out[MAX_RANKS];
	struct channel *in[MAX_RANKS]; /* the oldest first */
};

int memfd_send_parcel(struct region *region, int rank, const struct parcel *parcel);
int memfd_receive_parcel(struct region *region, int rank, struct parcel *parcel);
void memfd_parcels_close(struct parcels *parcels);

/* These need the lock. Discard the wakes on @rank's connection, as far as that is not jammed. */
void memfd_read_wakes(struct memfd_region *m, int rank);
/* Give up the connection to a holder of @rank that has ended, but not what it sent. */
void memfd_drop_peer(struct memfd_region *m, int rank);
/* If an ended holder's *@connection has a channel in it, keep it and set that to -1. */
void memfd_salvage(struct memfd_region *m, int rank, int *connection);

#endif
