// SPDX-License-Identifier: MIT
#include "coll/exchange/machines.h"

#include <stdlib.h>

bool machines_init(struct machines *m, int ranks)
{
	size_t each = (size_t)ranks;

	m->machine = malloc((6 * each + 1) * sizeof(*m->machine));
	if (!m->machine)
		return false;
	m->place = m->machine + each;
	m->rank = m->place + each;
	m->table = m->rank + each;
	m->first = m->table + 2 * each;
	return true;
}

void machines_free(struct machines *m)
{
	free(m->machine);
}

/*
 * 0 for a rank that counts as a machine of its own. Two ranks always do: they then send each other one
 * packet, and neither passes anything on.
 */
static uint64_t machine_id(const struct coll *coll, int rank)
{
	return coll->steps.ranks > 2 ? coll->ep->peers[coll->context->map[rank]].machine : 0;
}

/* Of a member that has a successor, we may never learn where it was. */
static bool heard_of(const struct coll *coll, int rank)
{
	return coll->steps.ranks <= 2 ||
	       word_generation(holder_of(coll, rank)) == coll->member[rank];
}

/* The lowest rank on the machine of @rank. Call it for each in turn; the table is a hash of those. */
static int lowest_with(struct machines *m, const struct coll *coll, int rank)
{
	uint32_t slots = 2 * (uint32_t)coll->steps.ranks;
	uint64_t id = machine_id(coll, rank);
	uint32_t slot = (uint32_t)(id * 0x9e3779b97f4a7c15 >> 32) % slots;

	if (!id)
		return rank;
	while (m->table[slot] != NO_RANK && machine_id(coll, m->table[slot]) != id)
		slot = (slot + 1) % slots;
	if (m->table[slot] == NO_RANK)
		m->table[slot] = (uint16_t)rank;
	return m->table[slot];
}

static void sort_ranks(struct machines *m, const struct coll *coll)
{
	int ranks = coll->steps.ranks;

	memset(m->table, 0xff, 2 * (size_t)ranks * sizeof(*m->table));
	memset(m->first, 0, ((size_t)ranks + 1) * sizeof(*m->first));
	m->hash = 0;
	m->largest = 0;
	for (int rank = 0; rank < ranks; rank++) {
		int lowest = lowest_with(m, coll, rank);

		m->machine[rank] = lowest == rank ? (uint16_t)m->count++ : m->machine[lowest];
		m->place[rank] = m->first[m->machine[rank] + 1]++;
		m->largest = (int)max_u64(m->largest, m->place[rank] + 1);
		m->hash = (m->hash + coll->member[rank]) * ROSTER_HASH + m->machine[rank];
		m->hash ^= m->hash >> 15;
	}
	for (int machine = 0; machine < m->count; machine++)
		m->first[machine + 1] += m->first[machine];
	for (int rank = 0; rank < ranks; rank++) {
		m->place[rank] += m->first[m->machine[rank]];
		m->rank[m->place[rank]] = (uint16_t)rank;
	}
	m->ours = m->machine[coll->steps.rank];
}

bool machines_find(struct machines *m, const struct coll *coll)
{
	if (likely(m->count))
		return true;
	if (coll->replaced && coll->steps.ranks > 2)
		return false;
	for (; m->heard < coll->steps.ranks; m->heard++)
		if (!heard_of(coll, m->heard))
			return false;
	sort_ranks(m, coll);
	return true;
}
