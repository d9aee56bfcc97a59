/* SPDX-License-Identifier: MIT */
/* A shmbell_peer is a plain rank, or PEER_EXACT | generation << 32 | rank. */
#ifndef TRANSPORT_PEER_H
#define TRANSPORT_PEER_H

#include <errno.h>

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

/* Whether @error reports a death or a leave. */
static inline bool is_end(int error)
{
	return error == -ECONNRESET || error == -EPIPE;
}

/*
 * Turn *@peer, whose rank has @holder, into one generation: for a plain rank the latest, or the first
 * if it was never held. Gives -ECONNRESET or -EPIPE if that has ended, and -EINVAL if it has not begun.
 */
static inline int peer_resolve(const struct holder *holder, shmbell_peer *peer)
{
	uint32_t latest = holder->word ? word_generation(holder->word) : 1, state;

	if (!peer_exact(*peer))
		*peer = peer_make(peer_rank(*peer), latest);
	else if (!holder->word || generation_after(peer_generation(*peer), latest))
		return -EINVAL;
	state = holder_state(holder, peer_generation(*peer));
	if (!holder->word || state == SHMBELL_HOLDER_HELD)
		return 0;
	return state == SHMBELL_HOLDER_DIED ? -ECONNRESET :
	       state == SHMBELL_HOLDER_LEFT ? -EPIPE :
					      0;
}

#endif
