// SPDX-License-Identifier: MIT
#include "base/keyed.h"

#include <stdlib.h>

#define GOLDEN_RATIO 0x9e3779b97f4a7c15ULL

void keyed_init(struct keyed *table)
{
	*table = (struct keyed){ .buckets = table->small, .bits = 3 };
}

void keyed_reset(struct keyed *table)
{
	if (table->buckets != table->small)
		free(table->buckets);
	keyed_init(table);
}

/* The link that points to the key's first node, or the NULL that ends its chain. */
static struct keyed_node **find(const struct keyed *table, uint64_t tag, uint32_t set)
{
	uint64_t hash = (tag + set * GOLDEN_RATIO) * GOLDEN_RATIO;
	struct keyed_node **link;

	hash = (hash ^ hash >> 32) * GOLDEN_RATIO;
	link = &table->buckets[hash >> (64 - table->bits)];
	while (*link && ((*link)->tag != tag || (*link)->set != set))
		link = &(*link)->chain;
	return link;
}

/* Without memory, the chains just get longer. */
static void grow(struct keyed *table)
{
	size_t count = (size_t)1 << table->bits;
	struct keyed_node **old = table->buckets;
	struct keyed_node **buckets = calloc(4 * count, sizeof(struct keyed_node *));

	if (!buckets)
		return;
	table->buckets = buckets;
	table->bits += 2;
	for (size_t i = 0; i < count; i++) {
		while (old[i]) {
			struct keyed_node *node = old[i];

			old[i] = node->chain;
			node->chain = NULL;
			*find(table, node->tag, node->set) = node;
		}
	}
	if (old != table->small)
		free(old);
}

struct keyed_node *keyed_first(const struct keyed *table, uint64_t tag, uint32_t set)
{
	return *find(table, tag, set);
}

static void replace_first(struct keyed_node **link, struct keyed_node *old, struct keyed_node *node)
{
	old->first = false;
	node->first = true;
	node->chain = old->chain;
	*link = node;
}

void keyed_add(struct keyed *table, struct keyed_node *node, struct keyed_node *place)
{
	struct keyed_node **link = find(table, node->tag, node->set);

	node->first = !*link;
	if (*link) {
		list_add_tail(&node->queue, place ? &place->queue : &(*link)->queue);
		if (place == *link)
			replace_first(link, place, node);
		return;
	}
	list_init(&node->queue);
	node->chain = NULL;
	*link = node;
	if (++table->keys > (size_t)1 << table->bits)
		grow(table);
}

void keyed_del(struct keyed *table, struct keyed_node *node)
{
	if (node->first) {
		struct keyed_node **link = find(table, node->tag, node->set);
		struct keyed_node *next = keyed_next(node);

		if (next) {
			replace_first(link, node, next);
		} else {
			*link = node->chain;
			table->keys--;
		}
	}
	list_del(&node->queue);
}
