/* SPDX-License-Identifier: MIT */
/* A group's view of an endpoint. Packets of one context never match calls of another. */
#ifndef TRANSPORT_CONTEXT_H
#define TRANSPORT_CONTEXT_H

#include <string.h>

#include "base/rankset.h"
#include "transport/peer.h"

/* A packet's context is its receiver's id for the group: 0 for the one that joined, else a team's. */
#define MAX_TEAMS 32
#define CONTEXT_CONTROL 0x80 /* added to an id: the library's own messages in that group */
#define CONTEXT_NOTICE 0xff /* see msg/team.h */

/* Each regroup begins one. The members agree on it through the roster. */
struct epoch {
	uint32_t roster; /* the sum of their generations, which only grows */
	uint32_t round; /* counts the regroups with this roster */
};

/* Names one shrink of a group. Each message in CONTEXT_CONTROL begins with that of its own. */
struct term {
	struct epoch epoch;
	uint32_t shrinks; /* those before it in that epoch */
};

struct context {
	struct endpoint *ep;
	struct team *team; /* NULL for the group that joined, whose ranks are the endpoint's */
	int rank, ranks;
	uint8_t id;
	const uint16_t *map; /* the endpoint's rank for each of the group's */
	const int16_t *unmap; /* the group's rank for each of the endpoint's, or -1 */
	struct epoch epoch; /* of the latest regroup that we have finished */
	uint32_t *generation; /* its members. A team's never change */
};

/*
 * How many teams a rank may be in, if its endpoint or region has @ranks. A large region has less room
 * for their stages. That of a group which spans machines has min(@ranks, MAX_RANKS), so the two agree.
 */
static inline int teams_limit(int ranks)
{
	return ranks > 128 ? 12 : MAX_TEAMS;
}

static inline bool same_epoch(const struct epoch *a, const struct epoch *b)
{
	return a->roster == b->roster && a->round == b->round;
}

static inline bool epoch_after(const struct epoch *a, const struct epoch *b)
{
	return a->roster == b->roster ? after(a->round, b->round) : after(a->roster, b->roster);
}

static inline bool term_after(const struct term *a, const struct term *b)
{
	return same_epoch(&a->epoch, &b->epoch) ? after(a->shrinks, b->shrinks) :
						  epoch_after(&a->epoch, &b->epoch);
}

/* The endpoint's name for a peer of the group. Wildcards stay what they are. */
static inline shmbell_peer context_to_endpoint(const struct context *context, shmbell_peer peer)
{
	if (likely(!context->id) || peer < 0)
		return peer;
	return peer_make(context->map[peer_rank(peer)], context->generation[peer_rank(peer)]);
}

/* The group's rank for the endpoint's @rank, or -1. */
static inline int context_rank(const struct context *context, int rank)
{
	return context->unmap[rank];
}

#endif
