/* SPDX-License-Identifier: MIT */
/* Messages that no receive has taken yet: their memory, and finding each sender's oldest match. */
#ifndef MSG_STORE_H
#define MSG_STORE_H

#include "msg/request.h"

#define STORE_INDEXES 16
#define STORE_MIN_CHARGE 256 /* about what a message takes beside its data */

struct body {
	char *data;
	size_t bytes;
};

/*
 * The first @stashed bytes are in the body, and the rest of those @received in the receiver's
 * buffer. A message that flows has a body unless it has a receiver, or is unwanted.
 */
struct shmbell_message {
	struct envelope envelope;
	uint64_t received, stashed;
	uint64_t order, charge;
	struct body body;
	struct shmbell_request *receiver;
	struct store_entry *entries; /* in the indexes */
	struct list node; /* among its sender's in the store, or else among the taken ones */
	struct list rts; /* while it waits at its sender */
	struct keyed_node key; /* by its id, for as long */
	struct shared_range source; /* no key unless its RTS offers a direct copy */
	const char *place; /* where all of it is, if an empty fragment comes; or NULL */
	uint32_t id; /* of its RTS, or 0 */
	int lost; /* why a claimed message will never come */
	uint8_t in_place; /* as its RTS says */
	bool stored;
	bool flowing; /* the sender is to send it, or has */
	bool direct; /* it is being copied to its receiver; none of it counts as received yet */
	bool blocking; /* nothing comes from its sender until it has been sent */
	bool stalled; /* a receive has found it standing still */
	bool claimed;
	bool unwanted; /* what is still to come of it is thrown away */
	bool fds_taken; /* its descriptors are the program's */
	char small[];
};

/* Made when a search takes long, for the searches with the same mask that follow. */
struct store_index {
	uint64_t mask; /* 0 if the index is unused */
	uint64_t order; /* it has the messages up to this one; a search adds the later ones */
	uint64_t search; /* the latest that used it */
};

struct store {
	uint64_t used, limit;
	uint64_t count, latest; /* of the messages in it; and the latest order */
	struct rankset senders;
	struct shmbell_message *returned; /* the latest that came back out of order, or NULL */
	uint64_t returns; /* how many have since the latest search */
	struct body spare;
	struct keyed table; /* the entries of all indexes */
	uint64_t searches;
	struct store_index indexes[STORE_INDEXES];
	struct list *from; /* by rank */
};

static inline int message_rank(const struct shmbell_message *message)
{
	return peer_rank(message->envelope.sender);
}

/* False without memory. Destroy it even then. */
bool store_init(struct store *store, uint64_t limit, int ranks);
void store_destroy(struct store *store);

/* With @small, the message has its body within itself. NULL without memory. */
struct shmbell_message *message_new(const struct envelope *envelope, bool small);
/* Does nothing to one that has a body. False without memory. */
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

/* @rank's oldest message that matches. */
struct shmbell_message *store_find_from(struct store *store, const struct shmbell_request *request,
					int rank);
/*
 * The same for the rank that @request names. From any rank: the first sender's from @turn on, or the
 * oldest of all if that is negative. A message that has stalled is taken only if there is no other.
 */
struct shmbell_message *store_find(struct store *store, const struct shmbell_request *request,
				   int turn);

#endif
