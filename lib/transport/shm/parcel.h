/* SPDX-License-Identifier: MIT */
/*
 * Descriptors between ranks, for messages and frames. A sender posts them under a key, and then says
 * so in shared memory. The receiver claims them by that key, in any order, or closes them.
 *
 * All needs SHMBELL_FEATURE_DESCRIPTORS and the endpoint's lock. Nothing waits or sets the error text.
 * A mixed group lacks that feature, so the region's ranks are the endpoint's.
 */
#ifndef TRANSPORT_SHM_PARCEL_H
#define TRANSPORT_SHM_PARCEL_H

#include <shmbell/descriptor.h>

#include "transport/transport.h"

/* Set in the keys of messages, and in no others. */
#define PARCEL_OF_MESSAGE (1ULL << 63)

struct shm;
struct link;

/* Starts as zero. */
struct link_parcels {
	/* The messages with descriptors since the latest hello, by which both sides name them. */
	uint64_t sent, read;

	bool waiting; /* for room */
	uint32_t asked;

	struct held_parcel *held; /* out of the region and not yet claimed, the oldest first */
	struct held_parcel *unwanted; /* keys to discard, whose parcels could not be reached */
	unsigned int held_count;
	uint32_t settled;
	bool retiring; /* messages' parcels from before @living are yet to be closed */
	uint32_t living;
};

static inline uint64_t parcel_message_key(uint32_t sender_generation, uint64_t serial)
{
	return PARCEL_OF_MESSAGE | (uint64_t)sender_generation << 33 |
	       (serial & ((1ULL << 33) - 1));
}

/*
 * Send copies of 1 to SHMBELL_MAX_FDS descriptors to the present holder of @rank. -EAGAIN: it has
 * SHMBELL_MAX_FD_MESSAGES parcels of our rank's, or the region takes no more; endpoint_event() follows
 * when that may have changed. Else it fails as region_ops.send_parcel does, or with -EMFILE or -ENOMEM.
 */
int shm_parcel_post(struct shm *shm, int rank, uint64_t key, const int *fds, unsigned int count);
/* 0, or -EAGAIN as a post would give for the first of those reasons. */
int shm_parcel_room(struct shm *shm, int rank);

/*
 * How many descriptors @rank has posted under @key. After that, a claim with room for them succeeds.
 * -ENOENT: there are none. -EMFILE, -ENOMEM: they, or older ones, found no room; nothing is lost.
 */
int shm_parcel_find(struct shm *shm, int rank, uint64_t key);
/* The same, and they become the caller's. -EMSGSIZE: there are more than @room, and they stay. */
int shm_parcel_claim(struct shm *shm, int rank, uint64_t key, int *fds, unsigned int room);
/* Close what was posted under @key: now, or in the first pass that has room to reach it. */
void shm_parcel_discard(struct shm *shm, int rank, uint64_t key);

/*
 * Close each of @rank's parcels, other than messages', for which @keep gives false. It may be shown
 * one that shared memory does not tell of yet. -EMFILE, -ENOMEM: it was not shown all.
 */
typedef bool parcel_keep_fn(void *context, uint64_t key, uint32_t sender_generation);
int shm_parcel_sweep(struct shm *shm, int rank, parcel_keep_fn *keep, void *context);

/* Close descriptors that private_keep() has kept. This one needs neither the feature nor the lock. */
void shm_close_kept(const int *fds, unsigned int count);

/* Part of reading a rank, while link->parcels_due. */
void shm_parcels_look(struct shm *shm, struct link *link);
/* Close all that is held. This one needs no feature. */
void shm_parcels_close(struct shm *shm);

/* The transport's operations. */
int shm_claim_fds(struct transport *t, int rank, uint64_t key, int *fds, unsigned int count);
void shm_discard_fds(struct transport *t, int rank, uint64_t key);
void shm_retire_fds(struct transport *t, int rank, uint32_t living);

#endif
