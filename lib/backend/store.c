// SPDX-License-Identifier: MIT
#include "backend/store.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define MAPPED_BYTES (128 * KIB) /* bodies this large are mapped, and cost nothing until touched */
#define LONG_SEARCH 16

static void *map(uint64_t bytes)
{
	void *data = MAP_FAILED;

	if (bytes <= PTRDIFF_MAX)
		data = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	return data == MAP_FAILED ? NULL : data;
}

static void body_release(struct body *body)
{
	if (body->bytes >= MAPPED_BYTES)
		munmap(body->data, body->bytes);
	else
		free(body->data);
	*body = (struct body){ 0 };
}

void store_init(struct store *store, uint64_t limit)
{
	*store = (struct store){ .limit = min_u64(limit, INT64_MAX / 2) };
	list_init(&store->all);
	for (size_t i = 0; i < ARRAY_SIZE(store->indexes); i++)
		keyed_init(&store->indexes[i].table);
	for (size_t i = 0; i < ARRAY_SIZE(store->from); i++)
		list_init(&store->from[i]);
}

void store_destroy(struct store *store)
{
	struct shmbell_message *message, *next;

	list_for_each_entry_safe(message, next, &store->all, all) {
		store_del(store, message);
		message_free(store, message);
	}
	body_release(&store->spare);
}

struct shmbell_message *message_new(shmbell_peer sender, uint64_t tag, uint64_t bytes, bool small)
{
	struct shmbell_message *message = malloc(sizeof(*message) + (small ? bytes : 0));

	if (!message)
		return NULL;
	memset(message, 0, offsetof(struct shmbell_message, keys));
	message->sender = sender;
	message->tag = tag;
	message->bytes = bytes;
	message->body.data = small ? message->small : NULL;
	list_init(&message->all);
	list_init(&message->from);
	list_init(&message->offer);
	return message;
}

bool message_add_body(struct store *store, struct shmbell_message *message)
{
	uint64_t bytes = message->bytes;
	void *data;

	/* One that goes straight to a receiver gives its body back soon, so any size will do. */
	if (store->spare.bytes >= bytes && (message->receiver || store->spare.bytes / 2 < bytes)) {
		message->body = store->spare;
		store->spare = (struct body){ 0 };
		return true;
	}
	data = bytes < MAPPED_BYTES ? malloc(bytes) : map(bytes);
	if (!data)
		return false;
	message->body = (struct body){ .data = data, .bytes = bytes };
	return true;
}

/* The largest body is kept for the next message, so that a steady flow makes no system call. */
static void keep_or_release(struct store *store, struct body *body)
{
	bool costly = body->bytes > store->limit && (body->touched || sizeof(void *) == 4);

	if (costly || body->bytes <= store->spare.bytes) {
		body_release(body);
		return;
	}
	if (store->spare.bytes)
		body_release(&store->spare);
	store->spare = *body;
}

void message_free(struct store *store, struct shmbell_message *message)
{
	store->used -= message->charge;
	message->body.touched |= message->stashed != 0;
	if (message->body.bytes)
		keep_or_release(store, &message->body);
	list_del(&message->all);
	list_del(&message->offer);
	free(message);
}

void store_charge(struct store *store, struct shmbell_message *message)
{
	store->used -= message->charge;
	message->charge = store_cost(message->body.data ? message->bytes : 0);
	store->used += message->charge;
}

static uint32_t key_set(const struct store_index *index, shmbell_peer peer)
{
	return index->by_rank ? (uint32_t)peer_rank(peer) : 0;
}

static void index_add(struct store *store, size_t i, struct shmbell_message *message)
{
	struct store_index *index = &store->indexes[i];

	message->keys[i].tag = message->tag & index->mask;
	message->keys[i].set = key_set(index, message->sender);
	keyed_add(&index->table, &message->keys[i], NULL);
}

static void index_drop(struct store_index *index)
{
	if (index->mask)
		keyed_reset(&index->table);
	index->mask = 0;
}

/* Where a message of @order belongs in the list whose nodes are at @offset in their messages. */
static struct list *place_in(struct list *head, size_t offset, uint64_t order)
{
	struct shmbell_message *other = list_entry_at(head, head->prev, offset);
	struct list *place = head->next;

	if (!other || other->order < order)
		return head;
	while ((other = list_entry_at(head, place, offset)) && other->order < order)
		place = place->next;
	return place;
}

void store_add(struct store *store, struct shmbell_message *message)
{
	struct list *from = &store->from[peer_rank(message->sender)];

	list_del(&message->all);
	list_add_tail(&message->all,
		      place_in(&store->all, offsetof(struct shmbell_message, all), message->order));
	list_add_tail(&message->from,
		      place_in(from, offsetof(struct shmbell_message, from), message->order));
	store->count++;
	store_charge(store, message);

	/* A message that comes back from a failed receive is rare enough to cost the indexes. */
	for (size_t i = 0; i < STORE_INDEXES; i++) {
		if (message->all.next != &store->all)
			index_drop(&store->indexes[i]);
		else if (store->indexes[i].mask)
			index_add(store, i, message);
	}
}

void store_del(struct store *store, struct shmbell_message *message)
{
	if (list_empty(&message->from))
		return;
	list_del(&message->from);
	store->count--;
	list_del(&message->all);
	for (size_t i = 0; i < STORE_INDEXES; i++) {
		if (list_empty(&store->all))
			index_drop(&store->indexes[i]);
		else if (store->indexes[i].mask)
			keyed_del(&store->indexes[i].table, &message->keys[i]);
	}
}

struct search {
	const struct shmbell_request *request;
	struct shmbell_message *found; /* or the first that stalled */
	struct rankset stalled;
};

/* Whether the search is over. */
static bool consider(struct search *search, struct shmbell_message *message)
{
	int rank = peer_rank(message->sender);

	if (!request_matches(search->request, message->sender, message->tag) ||
	    rankset_has(&search->stalled, rank))
		return false;
	if (message->stalled && search->request->peer == SHMBELL_ANY_RANK) {
		rankset_add(&search->stalled, rank);
		search->found = search->found ?: message;
		return false;
	}
	search->found = message;
	return true;
}

/* False if the search would be long, and an index could shorten it. */
static bool search_list(struct store *store, struct search *search)
{
	int rank = peer_rank(search->request->peer);
	struct list *head = rank < 0 ? &store->all : &store->from[rank];
	size_t offset = rank < 0 ? offsetof(struct shmbell_message, all) :
				   offsetof(struct shmbell_message, from);
	size_t steps = 0;

	for (struct list *node = head->next; node != head; node = node->next) {
		if (consider(search, list_entry_at(head, node, offset)))
			break;
		if (++steps == LONG_SEARCH && search->request->mask)
			return false;
	}
	return true;
}

static size_t index_for(struct store *store, uint64_t mask, bool by_rank)
{
	struct shmbell_message *message;
	size_t i;

	for (i = 0; i < STORE_INDEXES; i++)
		if (store->indexes[i].mask == mask && store->indexes[i].by_rank == by_rank)
			return i;
	i = store->next_index++ % STORE_INDEXES;
	index_drop(&store->indexes[i]);
	store->indexes[i].mask = mask;
	store->indexes[i].by_rank = by_rank;
	list_for_each_entry(message, &store->all, all)
		index_add(store, i, message);
	return i;
}

struct shmbell_message *store_find(struct store *store, const struct shmbell_request *request)
{
	struct search search = { .request = request };
	struct keyed_node *node;
	size_t i;

	if (search_list(store, &search))
		return search.found;
	i = index_for(store, request->mask, request->peer != SHMBELL_ANY_RANK);
	node = keyed_first(&store->indexes[i].table, request->tag & request->mask,
			   key_set(&store->indexes[i], request->peer));
	while (node && !consider(&search, container_of(node - i, struct shmbell_message, keys)))
		node = keyed_next(node);
	return search.found;
}
