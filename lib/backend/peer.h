/* SPDX-License-Identifier: MIT */
/* A shmbell_peer is a plain rank, or PEER_EXACT | generation << 32 | rank. */
#ifndef BACKEND_PEER_H
#define BACKEND_PEER_H

#include <shmbell/shmbell.h>

#include "region/holder.h"

#define PEER_EXACT ((shmbell_peer)1 << 62)

static inline shmbell_peer peer_make(int rank, uint32_t generation)
{
	return PEER_EXACT | (shmbell_peer)generation << 32 | rank;
}

static inline bool peer_exact(shmbell_peer peer)
{
	return peer >= PEER_EXACT;
}

/* SHMBELL_ANY_RANK and SHMBELL_ALL_RANKS stay what they are. */
static inline int peer_rank(shmbell_peer peer)
{
	return (int32_t)peer;
}

static inline uint32_t peer_generation(shmbell_peer peer)
{
	return (uint32_t)(peer >> 32) & GENERATION_MASK;
}

/* For two generations of one rank. */
static inline bool peer_after(shmbell_peer a, shmbell_peer b)
{
	return generation_after(peer_generation(a), peer_generation(b));
}

static inline bool peer_valid(shmbell_peer peer, int ranks)
{
	return (uint32_t)peer < (uint32_t)ranks && (!(peer >> 32) || peer_exact(peer));
}

/* Whether a receive from @from takes what the generation @sender sent. */
static inline bool peer_covers(shmbell_peer from, shmbell_peer sender)
{
	return from == sender || from == peer_rank(sender) || from == SHMBELL_ANY_RANK;
}

#endif
