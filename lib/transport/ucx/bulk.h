/* SPDX-License-Identifier: MIT */
/*
 * Long messages that UCX puts straight from the sender's buffer into the receiver's.
 *
 * UCX can neither cancel a put nor refuse one: over TCP it does not even check the key. So puts stay
 * off the links. They go from a second worker, the source, to a third, the sink. A sender takes its
 * buffer back by destroying its source, and a receiver by destroying its sink. The other messages that
 * this interrupts start again as fragments.
 *
 *  1. For a message that would gain by it, the receiver invites the sender to its sink. The sender
 *     connects and shows its ticket. Until that has arrived, messages flow as fragments.
 *  2. From then on a CTS carries a grant: the address and key of the receiver's buffer.
 *  3. The sender puts and flushes, and then sends an empty fragment on the link. Only that delivers
 *     the message, so a sender that gives up first has sent nothing.
 *
 * The workers and their context are made when first needed. The endpoint's lock guards all of this.
 */
#ifndef TRANSPORT_UCX_BULK_H
#define TRANSPORT_UCX_BULK_H

#include "base/list.h"
#include "transport/transport.h"
#include "vendor/ucp.h"

#define BULK_LEAST (256 * KIB) /* shorter messages are faster without the two round trips */
#define TICKET_HANDLER_ID 2

struct link;
struct ucx;

/* Memory that UCX has mapped: for shmbell_register(), or else for one message. */
struct mapping {
	struct list node; /* among the registered ones, or alone */
	const char *data;
	size_t bytes;
	struct ucp_mem *handle;
	unsigned int users; /* messages */
};

struct bulk {
	struct ucp_context *context;
	struct ucp_worker *source, *sink;
	struct list registered;
	struct list busy, idle; /* feeds that wait for UCX, and the others */
	struct list guests, dismissed; /* of the sink; and of closed ones, who are yet to be told */
	unsigned int grants; /* that are open */
	uint32_t invitations, polls;
	bool refused; /* UCX could not make a worker, and is not asked again */
};

/* bulk.c */
void bulk_init(struct bulk *bulk);
void bulk_close(struct ucx *ucx);
/* Whether UCX would put a message of @bytes without copying it. */
bool bulk_suits(const struct ucx *ucx, uint64_t bytes);
int bulk_open_context(struct ucx *ucx);
/* Make *@worker unless it is there. Whether it is there now. */
bool bulk_open_worker(struct ucx *ucx, struct ucp_worker **worker);
/* Let the two workers move. Whether a message is under way. */
bool bulk_progress(struct ucx *ucx);
/* Arm the links' worker and these two, which share its descriptor. False: poll them first. */
bool bulk_arm_all(struct ucx *ucx);
/* The link's session is ending. */
void bulk_end_session(struct ucx *ucx, struct link *link);

/* mapping.c */
int ucx_register(struct transport *t, void *data, size_t bytes);
int ucx_unregister(struct transport *t, void *data);
void mappings_destroy(struct ucx *ucx);
/* The registered buffer that has all of the range, or NULL. */
struct mapping *mapping_find(const struct ucx *ucx, const void *data, size_t bytes);
/* That, or else a new mapping, or NULL. Each takes one put. */
struct mapping *mapping_get(struct ucx *ucx, const void *data, size_t bytes);
void mapping_put(struct ucx *ucx, struct mapping *mapping);

/* source.c */
/* What to tell the receiver about the message of a FIRST or an RTS. */
enum in_place source_offer(const struct ucx *ucx, const struct packet *packet);
void source_invited(struct ucx *ucx, struct link *link, uint64_t token, const void *address,
		    size_t bytes);
/* A CTS has come, with a grant of @bytes or none. */
void source_cleared(struct ucx *ucx, struct link *link, uint32_t id, const void *grant,
		    size_t bytes);
/* 0: the message of this fragment is in place. -EAGAIN: not yet. -ENOTSUP: it must be copied. */
int source_put(struct ucx *ucx, struct link *link, const struct packet *packet,
	       const struct payload *payload);
void source_advance(struct ucx *ucx);
void source_disconnect(struct ucx *ucx, struct link *link);
void ucx_release(struct transport *t, int rank, uint32_t id);

/* sink.c */
/* Send @cts with a grant. False if that was not possible, or not worth it. */
bool sink_grant(struct ucx *ucx, struct link *link, const struct packet *cts);
/* A fragment of the message @id is about to be delivered. */
void sink_fragment(struct ucx *ucx, struct link *link, uint32_t id, size_t bytes);
void sink_tell_dismissed(struct ucx *ucx);
void sink_forget(struct ucx *ucx, struct link *link);
void ucx_recall(struct transport *t, int rank);

#endif
