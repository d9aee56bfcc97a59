// SPDX-License-Identifier: MIT
#include "backend/posted.h"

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

void posted_add(struct posted *posted, struct shmbell_request *request)
{
	struct shmbell_request *later = list_last(&posted->all, struct shmbell_request, node);
	unsigned int index = place_mask(posted, request->mask);
	struct list *place = &posted->all;
	struct keyed_node *key_place = NULL;

	posted->masks[index].users++;
	request->key.tag = request->tag & posted->masks[index].mask;
	request->key.set = key_set(index, peer_rank(request->peer));

	/* A receive whose message was withdrawn gets its old place back. */
	if (later && later->order > request->order) {
		for (place = posted->all.next;
		     container_of(place, struct shmbell_request, node)->order < request->order;)
			place = place->next;
		key_place = keyed_first(&posted->table, request->key.tag, request->key.set);
		while (key_place && request_of(key_place)->order < request->order)
			key_place = keyed_next(key_place);
	}
	list_add_tail(&request->node, place);
	keyed_add(&posted->table, &request->key, key_place);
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
				       shmbell_peer sender, uint64_t tag)
{
	for (; node && (!best || request_of(node)->order < best->order); node = keyed_next(node))
		if (request_matches(request_of(node), sender, tag))
			return request_of(node);
	return best;
}

struct shmbell_request *posted_find(const struct posted *posted, shmbell_peer sender, uint64_t tag)
{
	struct shmbell_request *best = list_first(&posted->all, struct shmbell_request, node);
	const int ranks[] = { peer_rank(sender), SHMBELL_ANY_RANK };

	if (!best || request_matches(best, sender, tag))
		return best;
	best = NULL;
	for (unsigned int i = 0; i < posted->mask_count; i++)
		for (size_t j = 0; posted->masks[i].users && j < ARRAY_SIZE(ranks); j++)
			best = earlier(best,
				       keyed_first(&posted->table, tag & posted->masks[i].mask,
						   key_set(i, ranks[j])),
				       sender, tag);
	return best;
}
