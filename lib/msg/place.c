// SPDX-License-Identifier: MIT
#include "msg/place.h"

#include "msg/msg.h"

static bool is_loan(const struct msg *msg, const void *data, size_t bytes)
{
	return msg->direct.ops && msg->direct.ops->holds(msg->ep, data, bytes);
}

void place_offer(struct msg *msg, const struct shmbell_request *request, struct packet *packet)
{
	const struct iovec *iov = request->payload.iov;

	/* A send that only tries makes no RTS. */
	if (request->only_try || iov->iov_len != request->bytes)
		return;
	packet->data = iov->iov_base;
	packet->in_place =
		is_loan(msg, iov->iov_base, request->bytes) ? IN_PLACE_WANTED : IN_PLACE_POSSIBLE;
}

void place_accept(struct msg *msg, struct shmbell_message *message, struct packet *cts)
{
	struct store *store = &msg->match.store;

	cts->in_place = message->in_place;
	/* Taking a buffer back is dear, so a receive that is about to give up gets a copy. */
	if (message->receiver && message->receiver->only_try)
		cts->data = NULL;
	if (cts->data && is_loan(msg, cts->data, cts->total))
		cts->in_place = IN_PLACE_WANTED;
	if (!cts->data && cts->in_place == IN_PLACE_WANTED && !message->unwanted &&
	    cts->total <= store->limit && message_add_body(store, message))
		cts->data = message->body.data;
}
