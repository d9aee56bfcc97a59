/* SPDX-License-Identifier: MIT */
/* Messages that no receive has taken yet: their memory, and finding them in order of arrival. */
#ifndef BACKEND_STORE_H
#define BACKEND_STORE_H

#include "backend/request.h"
#include "base/rankset.h"

#define STORE_INDEXES 4
#define STORE_MIN_CHARGE 256 /* about what a message takes beside its data */

struct body {
	char *data;
	size_t bytes;
	bool touched;
};

/*
 * The first @stashed bytes are in the body, and the rest of those @received in the receiver's
 * buffer. The body is there from the moment that data flows, even for a message that goes straight
 * to a receiver, so that giving up half way cannot fail for want of memory.
 */
struct shmbell_message {
	shmbell_peer sender;
	uint64_t tag, bytes, received, stashed;
	uint64_t order, charge;
	struct body body;
	struct shmbell_request *receiver;
	struct list all; /* in the store, or else among the taken ones */
	struct list from; /* in the store */
	struct list offer; /* while it waits at its sender */
	uint32_t id; /* the backend's */
	int lost; /* why a claimed message will never come */
	bool flowing; /* the sender is to send it, or has */
	bool blocking; /* nothing comes from its sender until it has been sent */
	bool stalled; /* a receive has found it standing still */
	bool claimed;
	bool unwanted; /* what is still to come of it is thrown away, so it needs no body */
	struct keyed_node keys[STORE_INDEXES];
	char small[];
};

/* Made when a search takes long, for the searches of the same form that follow. */
struct store_index {
	struct keyed table;
	uint64_t mask; /* 0 if the index is unused */
	bool by_rank;
};

struct store {
	struct list all;
	uint64_t used, limit;
	uint64_t count; /* of @all */
	struct body spare;
	struct store_index indexes[STORE_INDEXES];
	unsigned int next_index;
	struct list from[MAX_RANKS];
};

void store_init(struct store *store, uint64_t limit);
void store_destroy(struct store *store);

/* With @small, the message has its body within itself. NULL without memory. */
struct shmbell_message *message_new(shmbell_peer sender, uint64_t tag, uint64_t bytes, bool small);
bool message_add_body(struct store *store, struct shmbell_message *message);
/* It must be out of the store. */
void message_free(struct store *store, struct shmbell_message *message);

static inline uint64_t store_cost(uint64_t bytes)
{
	return max_u64(bytes, STORE_MIN_CHARGE);
}

static inline bool store_has_room(const struct store *store, uint64_t cost, uint64_t overdraft)
{
	uint64_t limit = store->limit + overdraft;

	return store->used <= limit && cost <= limit - store->used;
}

/* Count @message against the limit: in full if it has a body. */
void store_charge(struct store *store, struct shmbell_message *message);

void store_add(struct store *store, struct shmbell_message *message);
/* Does nothing if @message is not in the store. */
void store_del(struct store *store, struct shmbell_message *message);

/* The oldest match. From any rank: the oldest of a sender that has not stalled, if there is one. */
struct shmbell_message *store_find(struct store *store, const struct shmbell_request *request);

#endif
