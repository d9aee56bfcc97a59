/* SPDX-License-Identifier: MIT */
/* A send or receive that is under way. Blocking calls keep theirs on the stack. */
#ifndef BACKEND_REQUEST_H
#define BACKEND_REQUEST_H

#include <errno.h>
#include <sys/uio.h>

#include "backend/keyed.h"
#include "backend/peer.h"

enum request_kind {
	REQUEST_SEND,
	REQUEST_RECV,
	REQUEST_PROBE, /* only describes the message */
	REQUEST_CLAIM, /* takes the message out of matching, for a later receive */
};

struct shmbell_request {
	int result; /* -EINPROGRESS until it is complete */
	enum request_kind kind;
	bool blocking; /* its caller sends nothing else meanwhile, and may give up */
	bool only_try; /* its caller gives up at once */
	bool pending; /* it did not complete when it was started */
	bool only_messages; /* from any rank, leaving the reports of ends to other receives */
	shmbell_peer peer;
	uint64_t tag;
	size_t bytes; /* a send's length, or a receive's capacity */
	struct shmbell_status status;
	struct list node; /* among the posted receives, or the backend's sends */

	union {
		struct {
			uint64_t mask, order;
			shmbell_peer holder; /* the generation that @peer meant at the start */
			bool doomed; /* it is known to report an end */
			char *data;
			struct shmbell_message *message; /* the one it takes */
			struct keyed_node key;
		};
		struct {
			const struct iovec *iov; /* the piece to send next */
			size_t offset; /* within that piece */
			size_t sent;
			uint32_t id; /* of its offer, or 0 */
			uint64_t position; /* the backend's */
		};
	};
};

/* The flags of a status that goes with @result. */
static inline uint32_t status_flags(int result)
{
	return result == -ECONNRESET ? SHMBELL_STATUS_DIED :
	       result == -EPIPE	     ? SHMBELL_STATUS_LEFT :
				       0;
}

/* NULL, which a pass that serves no request has, is never done. */
static inline bool request_done(const struct shmbell_request *request)
{
	return request && request->result != -EINPROGRESS;
}

/* The send among @offered whose id is @id. NULL if it has been withdrawn meanwhile. */
static inline struct shmbell_request *request_find_offer(const struct list *offered, uint32_t id)
{
	struct shmbell_request *request;

	list_for_each_entry(request, offered, node)
		if (request->id == id)
			return request;
	return NULL;
}

/*
 * Give @request the id after *@last, and move it to the end of @offered. No id is 0, or that of an
 * offer which has waited there for a whole lap of the ids.
 */
void request_offer(struct shmbell_request *request, struct list *offered, uint32_t *last);

/* Copy the next @bytes of a send, with mempcpy() or its like. */
void request_gather(struct shmbell_request *request, void *to, size_t bytes,
		    void *(*copy)(void *to, const void *from, size_t bytes));

/* Start @request, wait for it, and cancel it if that fails. Fills @status and words any failure. */
int request_run(struct shmbell_group *group, struct shmbell_request *request,
		struct shmbell_status *status, int64_t timeout_ns);

/* Start @request without waiting. Its result may be a failure. */
void request_start(struct shmbell_group *group, struct shmbell_request *request);

/* Fill @status and word the result of a request that is complete. */
int request_report(struct shmbell_group *group, const struct shmbell_request *request,
		   struct shmbell_status *status);

/* Word @error, with which a wait for @request ended. */
int request_unfinished(struct shmbell_group *group, const struct shmbell_request *request,
		       int error, int64_t timeout_ns);

/* Only the members that are read before they are written: a full clear shows in the latency. */
static inline void request_init(struct shmbell_request *request, enum request_kind kind,
				shmbell_peer peer, uint64_t tag, size_t bytes)
{
	request->result = -EINPROGRESS;
	request->kind = kind;
	request->blocking = false;
	request->only_try = false;
	request->pending = false;
	request->only_messages = false;
	request->peer = peer;
	request->tag = tag;
	request->bytes = bytes;
	request->status = (struct shmbell_status){ .peer = peer, .rank = peer_rank(peer) };
	list_init(&request->node);
}

static inline void request_init_send(struct shmbell_request *request, shmbell_peer to, uint64_t tag,
				     const struct iovec *iov, size_t bytes)
{
	request_init(request, REQUEST_SEND, to, tag, bytes);
	request->iov = iov;
	request->offset = 0;
	request->sent = 0;
	request->id = 0;
}

static inline void request_init_recv(struct shmbell_request *request, enum request_kind kind,
				     shmbell_peer from, uint64_t tag, uint64_t mask, void *data,
				     size_t capacity)
{
	request_init(request, kind, from, tag, capacity);
	request->mask = tag == SHMBELL_ANY_TAG ? 0 : mask;
	request->data = data;
	request->message = NULL;
}

static inline bool request_matches(const struct shmbell_request *request, shmbell_peer sender,
				   uint64_t tag)
{
	return !((request->tag ^ tag) & request->mask) && peer_covers(request->peer, sender);
}

#endif
