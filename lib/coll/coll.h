/* SPDX-License-Identifier: MIT */
/* What the public calls need of the collectives. All of it runs under the endpoint's lock. */
#ifndef COLL_COLL_H
#define COLL_COLL_H

#include "coll/collective.h"
#include "msg/request.h"
#include "transport/transport.h"

struct coll;

/* All waits of a call share its timeout, which counts from the first. */
struct timeout {
	int64_t ns, deadline;
};

/* What is left of it until @margin before the deadline. Once that has passed, enough for one pass. */
int64_t timeout_left(struct timeout *timeout, int64_t margin);

/* What all ranks' calls must agree on. */
struct signature {
	uint64_t bytes;
	uint32_t detail, kind;
};

/* What the culprit did. Packets carry those up to FAULT_MEMORY. */
enum fault {
	FAULT_NONE,
	FAULT_DIED,
	FAULT_LEFT,
	FAULT_NONSENSE,
	FAULT_MEMORY,
	FAULT_DISAGREED, /* it called @odd */
	FAULT_SIZES, /* there is no culprit; the sizes of an uneven call disagreed */
	FAULT_ENGINE, /* there is no culprit; admit() says what is wrong */
};

struct failure {
	enum fault fault;
	int culprit;
	shmbell_peer peer; /* the culprit's generation, as the endpoint knows it */
	struct signature odd;
	bool earlier; /* a call has failed with it already */
};

/* A collective that is a request. */
struct coll_request {
	struct list node; /* in the queue */
	struct shmbell_request *request;
	struct coll *coll;
	struct collective call;
	struct failure failure;
};

/* Make our part of the region ready for the team @id, before anybody learns of it. False if in use. */
bool coll_prepare_team(struct endpoint *ep, uint8_t id);
/* Call once the transports have joined, and before they start. NULL without memory. */
struct coll *coll_create(struct context *context);
/* Complete all requests with -ECANCELED. */
void coll_cancel(struct coll *coll);
/* NULL is fine. */
void coll_destroy(struct coll *coll);

/* These three take a call whose arguments are checked, and set the error text. Enter or resume it. */
int coll_run(struct coll *coll, const struct collective *call, struct timeout *timeout);
int coll_barrier(struct coll *coll, const struct collective *call, struct timeout *timeout);
/* Queue @queued, of which the request and the call are set. */
int coll_start(struct coll *coll, struct coll_request *queued);

/* Whether a blocking call of @algorithm is unfinished. */
bool coll_entered(const struct coll *coll, const struct algorithm *algorithm);

#endif
