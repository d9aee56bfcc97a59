// SPDX-License-Identifier: MIT
#include "msg/store.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define MAPPED_BYTES (128 * KIB) /* bodies this large are mapped, and cost nothing until touched */
#define LONG_SEARCH 16
#define STALE_SEARCHES 256 /* an index that so many have not used may make way for another */

struct store_entry {
	struct keyed_node key;
	struct store_entry *next; /* of the message's */
	struct shmbell_message *message;
};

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

bool store_init(struct store *store, uint64_t limit, int ranks)
{
	store->limit = limit;
	keyed_init(&store->table);
	store->from = calloc((size_t)ranks, sizeof(*store->from));
	for (int i = 0; store->from && i < ranks; i++)
		list_init(&store->from[i]);
	return store->from;
}

void store_destroy(struct store *store)
{
	struct shmbell_message *message, *next;

	for_each_rank(rank, &store->senders) {
		list_for_each_entry_safe(message, next, &store->from[rank], node) {
			store_del(store, message);
			message_free(store, message);
		}
	}
	body_release(&store->spare);
	free(store->from);
}

struct shmbell_message *message_new(const struct envelope *envelope, bool small)
{
	struct shmbell_message *message = malloc(sizeof(*message) + (small ? envelope->bytes : 0));

	if (!message)
		return NULL;
	memset(message, 0, offsetof(struct shmbell_message, small));
	message->envelope = *envelope;
	message->body.data = small ? message->small : NULL;
	list_init(&message->node);
	list_init(&message->rts);
	return message;
}

bool message_add_body(struct store *store, struct shmbell_message *message)
{
	uint64_t bytes = message->envelope.bytes;
	void *data;

	if (message->body.data)
		return true;
	if (store->spare.bytes >= bytes && store->spare.bytes / 2 < bytes) {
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
	if (body->bytes > store->limit || body->bytes <= store->spare.bytes) {
		body_release(body);
		return;
	}
	body_release(&store->spare);
	store->spare = *body;
}

void message_free(struct store *store, struct shmbell_message *message)
{
	store->used -= message->charge;
	if (message->body.bytes)
		keep_or_release(store, &message->body);
	list_del(&message->node);
	free(message);
}

void store_charge(struct store *store, struct shmbell_message *message)
{
	store->used -= message->charge;
	message->charge = store_cost(message->body.data ? message->envelope.bytes : 0);
	store->used += message->charge;
}

static uint32_t key_set(size_t index, int rank)
{
	return (uint32_t)index * MAX_GROUP_RANKS + (uint32_t)rank;
}

static struct shmbell_message *message_of(const struct keyed_node *node)
{
	return container_of(node, struct store_entry, key)->message;
}

/* Take @message out of @index, or out of all with STORE_INDEXES. */
static void drop_entries(struct store *store, struct shmbell_message *message, size_t index)
{
	for (struct store_entry **link = &message->entries, *entry; (entry = *link);) {
		if (index != STORE_INDEXES && entry->key.set / MAX_GROUP_RANKS != index) {
			link = &entry->next;
			continue;
		}
		*link = entry->next;
		keyed_del(&store->table, &entry->key);
		free(entry);
	}
}

static void drop_index(struct store *store, size_t index)
{
	struct shmbell_message *message;

	for_each_rank(rank, &store->senders)
		list_for_each_entry(message, &store->from[rank], node)
			drop_entries(store, message, index);
	store->indexes[index] = (struct store_index){ 0 };
}

/* False without memory, or if a message that has @returned belongs far down its queue. */
static bool add_entry(struct store *store, size_t index, struct shmbell_message *message,
		      bool returned)
{
	struct keyed_node key = { .tag = message->envelope.tag & store->indexes[index].mask,
				  .set = key_set(index, message_rank(message)) };
	struct keyed_node *place = returned ? keyed_first(&store->table, key.tag, key.set) : NULL;
	struct store_entry *entry;

	for (int steps = 0; place && message_of(place)->order < message->order; steps++) {
		if (steps == LONG_SEARCH)
			return false;
		place = keyed_next(place);
	}
	entry = malloc(sizeof(*entry));
	if (!entry)
		return false;
	*entry = (struct store_entry){ key, message->entries, message };
	message->entries = entry;
	keyed_add(&store->table, &entry->key, place);
	return true;
}

/* Where a message of @order belongs among @rank's. */
static struct list *place_of(struct store *store, int rank, uint64_t order)
{
	struct shmbell_message *near = store->returned;

	return list_place(&store->from[rank],
			  near && message_rank(near) == rank ? &near->node : NULL,
			  list_distance(struct shmbell_message, node, order), order);
}

void store_add(struct store *store, struct shmbell_message *message)
{
	int rank = message_rank(message);
	struct list *place = &store->from[rank];

	/* Finding each one's place could take quadratic time, so the next search sorts the rest. */
	if (message->order <= store->latest && ++store->returns <= LONG_SEARCH)
		place = place_of(store, rank, message->order);
	list_move_tail(&message->node, place);
	rankset_add(&store->senders, rank);
	message->stored = true;
	store->count++;
	store_charge(store, message);
	if (message->order > store->latest) {
		store->latest = message->order;
		return;
	}
	store->returned = message;
	for (size_t i = 0; i < STORE_INDEXES; i++)
		if (message->order <= store->indexes[i].order &&
		    !add_entry(store, i, message, true))
			drop_index(store, i);
}

void store_del(struct store *store, struct shmbell_message *message)
{
	if (!message->stored)
		return;
	message->stored = false;
	list_del(&message->node);
	if (list_empty(&store->from[message_rank(message)]))
		rankset_remove(&store->senders, message_rank(message));
	if (store->returned == message)
		store->returned = NULL;
	drop_entries(store, message, STORE_INDEXES);
	if (--store->count || !store->searches)
		return;
	memset(store->indexes, 0, sizeof(store->indexes));
	keyed_reset(&store->table);
	store->searches = 0;
}

/* Add the messages that have come since the index was last used. False without memory. */
static bool catch_up(struct store *store, size_t index)
{
	uint64_t order = store->indexes[index].order;

	for_each_rank(rank, &store->senders) {
		struct list *head = &store->from[rank];
		struct list *node =
			list_place(head, head->prev,
				   list_distance(struct shmbell_message, node, order), order + 1);

		for (; node != head; node = node->next)
			if (!add_entry(store, index,
				       container_of(node, struct shmbell_message, node), false))
				return false;
	}
	store->indexes[index].order = store->latest;
	return true;
}

/* The index for @mask, up to date; or STORE_INDEXES. Masks in use never displace each other. */
static size_t index_for(struct store *store, uint64_t mask)
{
	struct store_index *indexes = store->indexes;
	size_t i = 0, oldest = 0;

	store->searches++;
	for (; i < STORE_INDEXES && indexes[i].mask != mask; i++)
		oldest = indexes[i].search < indexes[oldest].search ? i : oldest;
	if (i == STORE_INDEXES) {
		i = oldest;
		if (indexes[i].mask && store->searches - indexes[i].search < STALE_SEARCHES)
			return STORE_INDEXES;
		if (indexes[i].mask)
			drop_index(store, i);
		indexes[i].mask = mask;
	}
	indexes[i].search = store->searches;
	if (indexes[i].order == store->latest || catch_up(store, i))
		return i;
	drop_index(store, i);
	return STORE_INDEXES;
}

static void restore_order(struct store *store)
{
	if (unlikely(store->returns > LONG_SEARCH))
		for_each_rank(rank, &store->senders)
			list_sort(&store->from[rank],
				  list_distance(struct shmbell_message, node, order));
	store->returns = 0;
}

struct search {
	const struct shmbell_request *request;
	size_t steps; /* through the senders' lists */
	size_t index; /* once those have added up, unless there is none */
};

static struct shmbell_message *search_rank(struct store *store, struct search *search, int rank)
{
	const struct shmbell_request *request = search->request;
	struct shmbell_message *message;
	struct keyed_node *node;

	restore_order(store);
	list_for_each_entry(message, &store->from[rank], node) {
		if (request_matches(request, &message->envelope))
			return message;
		if (++search->steps == LONG_SEARCH && request->mask)
			search->index = index_for(store, request->mask);
		if (search->index != STORE_INDEXES)
			break;
	}
	if (!message)
		return NULL;
	node = keyed_first(&store->table, request->tag & request->mask,
			   key_set(search->index, rank));
	while (node && !request_matches(request, &message_of(node)->envelope))
		node = keyed_next(node);
	return node ? message_of(node) : NULL;
}

struct shmbell_message *store_find_from(struct store *store, const struct shmbell_request *request,
					int rank)
{
	return search_rank(store, &(struct search){ request, 0, STORE_INDEXES }, rank);
}

struct shmbell_message *store_find(struct store *store, const struct shmbell_request *request,
				   int turn)
{
	struct search search = { request, 0, STORE_INDEXES };
	struct shmbell_message *best = NULL;

	if (request->peer != SHMBELL_ANY_RANK)
		return search_rank(store, &search, peer_rank(request->peer));
	for_each_rank_from(rank, &store->senders, turn < 0 ? 0 : turn) {
		struct shmbell_message *message = search_rank(store, &search, rank);

		if (message &&
		    (!best || (message->stalled == best->stalled ? message->order < best->order :
								   best->stalled)))
			best = message;
		if (best && !best->stalled && turn >= 0)
			break;
	}
	return best;
}
