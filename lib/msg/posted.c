// SPDX-License-Identifier: MIT
#include "msg/posted.h"

#define ORDER list_distance(struct shmbell_request, node, order)
#define NEAR_THE_FRONT 64

static uint32_t key_set(unsigned int mask_index, int rank)
{
	return (uint32_t)(rank + 1) * POSTED_MASKS + mask_index;
}

static struct shmbell_request *request_of(struct keyed_node *node)
{
	return container_of(node, struct shmbell_request, key);
}

void posted_init(struct posted *posted)
{
	*posted = (struct posted){ .mask_count = 1 };
	list_init(&posted->all);
	keyed_init(&posted->table);
}

void posted_destroy(struct posted *posted)
{
	keyed_reset(&posted->table);
}

static unsigned int place_mask(struct posted *posted, uint64_t mask)
{
	unsigned int unused = 0;

	for (unsigned int i = 0; i < posted->mask_count; i++) {
		if (posted->masks[i].mask == mask)
			return i;
		if (!posted->masks[i].users)
			unused = i;
	}
	if (!unused && posted->mask_count < POSTED_MASKS)
		unused = posted->mask_count++;
	if (unused)
		posted->masks[unused].mask = mask;
	return unused;
}

/*
 * A receive whose message was withdrawn gets its old place back. Finding each one's could take
 * quadratic time, so one that is far down goes last, until the next search sorts them all.
 */
static struct list *old_place(struct posted *posted, const struct shmbell_request *request,
			      struct keyed_node **key_place)
{
	struct list *place = posted->all.next;

	for (int steps = 0; list_key(place, ORDER) < request->order; place = place->next)
		if (++steps == NEAR_THE_FRONT)
			return NULL;
	*key_place = keyed_first(&posted->table, request->key.tag, request->key.set);
	while (*key_place && request_of(*key_place)->order < request->order)
		*key_place = keyed_next(*key_place);
	return place;
}

void posted_add(struct posted *posted, struct shmbell_request *request)
{
	unsigned int index = place_mask(posted, request->mask);
	struct keyed_node *key_place = NULL;
	struct list *place = NULL;

	posted->masks[index].users++;
	request->key.tag = request->tag & posted->masks[index].mask;
	request->key.set = key_set(index, peer_rank(request->peer));
	if (unlikely(!list_empty(&posted->all) && !posted->unsorted &&
		     list_key(posted->all.prev, ORDER) > request->order)) {
		place = old_place(posted, request, &key_place);
		posted->unsorted = !place;
	}
	list_add_tail(&request->node, place ?: &posted->all);
	keyed_add(&posted->table, &request->key, key_place);
}

void posted_restore_order(struct posted *posted)
{
	struct shmbell_request *request;

	posted->unsorted = false;
	list_sort(&posted->all, ORDER);
	list_for_each_entry(request, &posted->all, node) {
		keyed_del(&posted->table, &request->key);
		keyed_add(&posted->table, &request->key, NULL);
	}
}

void posted_del(struct posted *posted, struct shmbell_request *request)
{
	if (list_empty(&request->node))
		return;
	list_del(&request->node);
	keyed_del(&posted->table, &request->key);
	posted->masks[request->key.set % POSTED_MASKS].users--;
}

/* The earlier of @best and the first receive under one key that matches. */
static struct shmbell_request *earlier(struct shmbell_request *best, struct keyed_node *node,
				       const struct envelope *envelope)
{
	for (; node && (!best || request_of(node)->order < best->order); node = keyed_next(node))
		if (request_matches(request_of(node), envelope))
			return request_of(node);
	return best;
}

struct shmbell_request *posted_find(struct posted *posted, const struct envelope *envelope)
{
	struct shmbell_request *best = posted_first(posted);
	const int ranks[] = { peer_rank(envelope->sender), SHMBELL_ANY_RANK };

	if (!best || request_matches(best, envelope))
		return best;
	best = NULL;
	for (unsigned int i = 0; i < posted->mask_count; i++)
		for (size_t j = 0; posted->masks[i].users && j < ARRAY_SIZE(ranks); j++)
			best = earlier(best,
				       keyed_first(&posted->table,
						   envelope->tag & posted->masks[i].mask,
						   key_set(i, ranks[j])),
				       envelope);
	return best;
}
