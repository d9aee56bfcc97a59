// SPDX-License-Identifier: MIT
#include "msg/fds.h"

#include "msg/msg.h"

static struct transport *transport_of(const struct match *match, int rank)
{
	return match->ep->peers[rank].transport;
}

static void retire_if_due(struct match *match, int rank)
{
	struct transport *t = transport_of(match, rank);

	if (!match->with_fds[rank].ended && t->ops->retire_fds)
		t->ops->retire_fds(t, rank, match->ends.rank[rank].open);
}

void fds_count(struct match *match, const struct shmbell_message *message)
{
	match->with_fds[message_rank(message)].all++;
}

void fds_release(struct match *match, const struct shmbell_message *message)
{
	int rank = message_rank(message);

	if (message->received == message->envelope.bytes && !message->fds_taken)
		fds_discard(match, &message->envelope);
	match->with_fds[rank].all--;
	if (msg_closed(match->ep, message->envelope.sender)) {
		match->with_fds[rank].ended--;
		retire_if_due(match, rank);
	}
}

int fds_take(struct match *match, struct shmbell_message *message)
{
	struct transport *t = transport_of(match, message_rank(message));
	int ret =
		t->ops->claim_fds(t, message_rank(message), message->envelope.fd_key,
				  message->receiver->descriptors->fds, message->envelope.fd_count);

	message->fds_taken = message->receiver->descriptors->taken = !ret;
	return ret;
}

void fds_discard(struct match *match, const struct envelope *envelope)
{
	int rank = peer_rank(envelope->sender);
	struct transport *t = transport_of(match, rank);

	t->ops->discard_fds(t, rank, envelope->fd_key);
}

void fds_ended(struct match *match, int rank)
{
	match->with_fds[rank].ended = match->with_fds[rank].all;
	retire_if_due(match, rank);
}
