/* SPDX-License-Identifier: MIT */
/*
 * Which of a group's ranks are on which machine. That depends only on the epoch's members, so all
 * ranks find the same once they have heard of those. Machines are numbered in the order of their lowest
 * ranks. A rank's place is its number when all are sorted by machine.
 */
#ifndef COLL_EXCHANGE_MACHINES_H
#define COLL_EXCHANGE_MACHINES_H

#include "coll/engine.h"

struct machines {
	int heard; /* no rank below this is unheard of */
	int count; /* 0 until all are heard of, and the rest is known */
	int ours, largest; /* our machine, and how many ranks the largest has */
	uint32_t hash; /* of the members and their machines */
	uint16_t *machine, *place; /* by rank */
	uint16_t *rank; /* by place */
	uint16_t *first; /* the first place of each machine, and then the number of ranks */
	uint16_t *table; /* scratch */
};

/* False without memory. */
bool machines_init(struct machines *m, int ranks);
void machines_free(struct machines *m);
/* Whether they are known now. If not, m->heard is a rank that we have to hear of. */
bool machines_find(struct machines *m, const struct coll *coll);

/* For a new epoch. */
static inline void machines_forget(struct machines *m)
{
	m->heard = 0;
	m->count = 0;
}

static inline int machine_size(const struct machines *m, int machine)
{
	return m->first[machine + 1] - m->first[machine];
}

/* The @nth rank of @machine. */
static inline int machine_rank(const struct machines *m, int machine, int nth)
{
	return m->rank[m->first[machine] + nth];
}

/* The machine @distance above @machine, going round at most once either way. */
static inline int machine_at(const struct machines *m, int machine, int distance)
{
	return (machine + m->count + distance) % m->count;
}

#endif
