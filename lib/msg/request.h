/* SPDX-License-Identifier: MIT */
/* A send, receive or collective that is under way. Blocking calls keep theirs on the stack. */
#ifndef MSG_REQUEST_H
#define MSG_REQUEST_H

#include "base/keyed.h"
#include "transport/endpoint.h"

enum request_kind {
	REQUEST_SEND,
	REQUEST_RECV,
	REQUEST_PROBE, /* only describes the message */
	REQUEST_CLAIM, /* takes the message out of matching, for a later receive */
	REQUEST_COLLECTIVE,
};

struct shmbell_request;

/* A collective's own forms of request_report(), request_unfinished() and request_check(). */
struct request_ops {
	int (*report)(const struct shmbell_request *request);
	int (*unfinished)(const struct shmbell_request *request, int error, int64_t timeout_ns);
	void (*describe)(const struct shmbell_request *request, struct waiter *waiter);
};

/* Its ranks are the endpoint's. */
struct shmbell_request {
	int result; /* -EINPROGRESS until it is complete */
	enum request_kind kind;
	uint8_t context;
	bool blocking; /* its caller sends nothing else meanwhile, and may give up */
	bool only_try; /* its caller gives up at once */
	bool pending; /* it did not complete when it was started */
	bool background; /* the background thread advances it */
	bool only_messages; /* from any rank, leaving the reports of ends to other receives */
	shmbell_peer peer;
	uint64_t tag;
	size_t bytes; /* a send's length, or a receive's capacity */
	struct descriptors *descriptors; /* NULL if a send has none, or a receive closes them */
	struct shmbell_status status;
	struct list node; /* among the posted receives, or in a send queue */
	struct keyed_node key; /* a posted receive's, or an announced send's */
	union {
		struct {
			uint64_t mask, order;
			shmbell_peer holder; /* the generation that @peer meant at the start */
			bool doomed; /* it is known to report an end */
			char *data;
			struct shmbell_message *message; /* the one it takes */
		};
		struct {
			struct payload payload;
			uint32_t id; /* of its RTS, or 0 */
			uint64_t cookie; /* the transport's */
		};
		struct {
			const struct request_ops *ops;
			struct coll_request *collective;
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

static inline bool request_done(const struct shmbell_request *request)
{
	return request->result != -EINPROGRESS;
}

/* Start @request, which is no collective, without waiting. Its result may be a failure. */
void request_start(struct endpoint *ep, struct shmbell_request *request);
/* Complete it with -ECANCELED. Gives -ENOMEM, with no error text, if it has to go on. */
int request_cancel(struct endpoint *ep, struct shmbell_request *request);
/* The same for a call that is about to return, which waits while it has to go on. */
void request_give_up(struct endpoint *ep, struct shmbell_request *request);

/* For a waiter's check: 0 if @request is complete, -ENOBUFS if it is stuck, or else -EINPROGRESS. */
int request_check(struct endpoint *ep, const struct shmbell_request *request,
		  struct waiter *waiter);
/* Gives 0 once it is complete, else why the wait ended, with no error text. */
int request_wait(struct endpoint *ep, struct shmbell_request *request, int64_t timeout_ns);
/* Start @request, wait for it, and give up if that fails. Fills @status and sets any error text. */
int request_run(struct endpoint *ep, struct shmbell_request *request, struct shmbell_status *status,
		int64_t timeout_ns);

/* Fill @status and give the result of a request that is complete, with its text. */
int request_report(struct endpoint *ep, const struct shmbell_request *request,
		   struct shmbell_status *status);
/* Set the text for @error, with which a wait for @request ended, and give it. */
int request_unfinished(struct endpoint *ep, const struct shmbell_request *request, int error,
		       int64_t timeout_ns);

/* Only the members that are read before they are written: a full clear shows in the latency. */
static inline void request_init(struct shmbell_request *request, enum request_kind kind,
				const struct context *context, shmbell_peer peer, uint64_t tag,
				size_t bytes)
{
	request->result = -EINPROGRESS;
	request->kind = kind;
	request->context = context->id;
	request->blocking = false;
	request->only_try = false;
	request->pending = false;
	request->background = false;
	request->only_messages = false;
	request->peer = context_to_endpoint(context, peer);
	request->tag = tag;
	request->bytes = bytes;
	request->descriptors = NULL;
	request->status =
		(struct shmbell_status){ .peer = request->peer, .rank = peer_rank(request->peer) };
	list_init(&request->node);
}

/* These two take a peer of @context. */
static inline void request_init_send(struct shmbell_request *request, const struct context *context,
				     shmbell_peer to, uint64_t tag, const struct iovec *iov,
				     size_t bytes)
{
	request_init(request, REQUEST_SEND, context, to, tag, bytes);
	request->payload = (struct payload){ .iov = iov };
	request->id = 0;
}

static inline void request_init_recv(struct shmbell_request *request, enum request_kind kind,
				     const struct context *context, shmbell_peer from, uint64_t tag,
				     uint64_t mask, void *data, size_t capacity)
{
	request_init(request, kind, context, from, tag, capacity);
	request->mask = tag == SHMBELL_ANY_TAG ? 0 : mask;
	request->data = data;
	request->message = NULL;
}

/* What matching knows of a message. */
struct envelope {
	shmbell_peer sender;
	uint64_t tag, bytes;
	uint8_t context;
	uint8_t fd_count;
	uint64_t fd_key; /* the transport's name for those descriptors */
};

static inline bool request_matches(const struct shmbell_request *request,
				   const struct envelope *envelope)
{
	return !((request->tag ^ envelope->tag) & request->mask) &&
	       request->context == envelope->context &&
	       peer_covers(request->peer, envelope->sender);
}

#endif
