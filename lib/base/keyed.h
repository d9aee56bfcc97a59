/* SPDX-License-Identifier: MIT */
/*
 * A hash table of queues, one for each key. The first node of a queue stands for it in the table,
 * so a long queue slows no other key, and adding a node cannot fail.
 */
#ifndef BASE_KEYED_H
#define BASE_KEYED_H

#include "base/list.h"

struct keyed_node {
	struct list queue; /* a ring without a head */
	struct keyed_node *chain;
	uint64_t tag;
	uint32_t set; /* with @tag, the key */
	bool first;
};

struct keyed {
	struct keyed_node **buckets;
	unsigned int bits;
	size_t keys;
	struct keyed_node *small[8];
};

void keyed_init(struct keyed *table);
/* Forget all nodes, and give back the table's memory. */
void keyed_reset(struct keyed *table);

struct keyed_node *keyed_first(const struct keyed *table, uint64_t tag, uint32_t set);

/* Queue @node, whose key is set, before @place, or last if that is NULL. */
void keyed_add(struct keyed *table, struct keyed_node *node, struct keyed_node *place);
void keyed_del(struct keyed *table, struct keyed_node *node);

static inline struct keyed_node *keyed_next(const struct keyed_node *node)
{
	struct keyed_node *next = container_of(node->queue.next, struct keyed_node, queue);

	return next->first ? NULL : next;
}

#endif
