/* SPDX-License-Identifier: MIT */
/*
 * All ranks in one thread, on a transport that delays packets, reorders those of collectives, refuses
 * some for a while, and tells each rank of joins and ends at a time of its own. A calm network does
 * none of that, and is quick enough for thousands of ranks, which then have only collectives.
 */
#ifndef SELFTESTS_EXCHANGE_NET_H
#define SELFTESTS_EXCHANGE_NET_H

#include "../../torture/support/drill.h"
#include "group/group.h"

#define MAX_TURNS 20000000

#define MUST(condition) ((condition) ? (void)0 : broken(__FILE__, __LINE__, #condition))

/* Where the holders are. */
struct placement {
	enum {
		PLACED_NOWHERE, /* the transport knows of no machines, so each rank is its own */
		PLACED_IN_BLOCKS, /* of @number ranks */
		PLACED_IN_TURN, /* on @number machines */
		PLACED_AT_RANDOM, /* likewise, and successors too */
	} kind;
	int number;
};

/* What collectives have sent. */
struct traffic {
	uint64_t packets, bytes;
};

struct node {
	struct engine engine;
	struct transport transport;
	struct shmbell_group *joined;
	int rank;
	shmbell_peer self;
	bool absent, frozen; /* it makes no call; nor any pass */
	int machine; /* counts from 0 */
	struct traffic within, between; /* to its own machine, and to others */

	/* The rest is the tests' own. */
	struct shmbell_group *group; /* in which it makes its calls */
	struct shmbell_group *made;
	struct drill drill;
	bool entered, regrouping;
	int number; /* of the call, since the latest regroup */
	int successes, error;
};

struct flight {
	struct packet packet; /* as it is delivered, but for its header */
	shmbell_peer to;
	char header[COLLECTIVE_HEADER_BYTES];
	int order;
};

extern struct node *nodes[MAX_GROUP_RANKS];
extern struct flight flights[];
extern int ranks, flying, packets_sent;

_Noreturn void broken(const char *file, int line, const char *condition);
int below(int limit);

/* End all ranks, and make a new group. The first places it as @variation has it. */
void net_begin(int count, unsigned int variation);
void net_begin_placed(int count, unsigned int variation, struct placement placement);
void net_begin_calm(int count, struct placement placement);
/* On a calm network: deliver packets until none is under way. Gives the most that were at once. */
int net_settle(void);
void join(int rank);
/* A death loses some of the packets that were under way. */
void end(int rank, uint32_t state);
/* Let a little happen. */
void stir(void);
void deliver(struct node *node, const struct flight *flight);
void drop(int index);

/* Run @turn until @condition has held of each @node that is present. */
#define UNTIL_EACH(node, condition, turn)                     \
	for (int turns = 0, at = 0; at < ranks;) {            \
		struct node *(node) = nodes[at];              \
                                                              \
		MUST(turns++ < MAX_TURNS);                    \
		if (!(node) || (node)->absent || (condition)) \
			at++;                                 \
		else                                          \
			(turn);                               \
	}

#endif
