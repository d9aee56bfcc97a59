// SPDX-License-Identifier: MIT
/* An endpoint's messages as a whole: their part in a pass, and in a change of holder. */
#include "msg/msg.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/log.h"

static void advance(struct handler *handler)
{
	struct msg *msg = container_of(handler, struct msg, handler);
	struct endpoint *ep = msg->ep;

	if (!ep->matching)
		return;
	if (!rankset_empty(&ep->sending))
		for_each_rank(rank, &ep->sending)
			send_advance(msg, rank);
	receive_advance(msg);
	while (unlikely(!rankset_empty(&msg->noticed)))
		send_advance(msg, rankset_pop_from(&msg->noticed, 0));
	if (unlikely(msg->leaving))
		teams_track_leaves(msg);
}

static void note_tenure(struct msg *msg, int rank)
{
	uint32_t generation = word_generation(endpoint_holder(msg->ep, rank));
	struct tenure *tenure = &msg->tenures[rank];

	if (generation == tenure->generation)
		return;
	msg->roster += generation - tenure->generation;
	*tenure = (struct tenure){ generation, msg->roster };
}

static void changed(struct handler *handler, int rank)
{
	struct msg *msg = container_of(handler, struct msg, handler);

	/* An end is announced after the rank's last packets, of which a kill may have cut off the news. */
	if (msg->match.ends.rank[rank].open != word_living(endpoint_holder(msg->ep, rank))) {
		rankset_add(&msg->ending, rank);
		rankset_add(&msg->ep->readable, rank);
	}
	note_tenure(msg, rank);
	teams_holder_changed(msg, rank);
	send_holder_changed(msg, rank);
}

void msg_init(struct msg *msg, struct endpoint *ep)
{
	msg->ep = ep;
	msg->handler = (struct handler){ .advance = advance, .changed = changed };
	ep->msg = msg;
	ep->deliver = receive_packet;
}

static void add_words(struct handler *handler, struct watch *watch)
{
	direct_watch(container_of(handler, struct msg, handler), watch);
}

void msg_use_ranges(struct msg *msg, const struct range_ops *ops)
{
	msg->direct.ops = ops;
	msg->handler.watch = add_words;
}

/* A window for each rank, but no more than MAX_RANKS of them: the rest wait in the transport. */
static uint64_t under_way(const struct endpoint *ep)
{
	uint64_t window = 0;

	for (const struct transport *t = ep->transport; t; t = t->next)
		window = max_u64(window, t->window);
	return window * min_u64((uint64_t)ep->ranks, MAX_RANKS);
}

bool msg_begin(struct msg *msg)
{
	struct endpoint *ep = msg->ep;
	size_t ranks = (size_t)ep->ranks;

	keyed_init(&msg->announced);
	msg->senders = calloc(ranks, sizeof(*msg->senders));
	msg->queues = calloc(ranks, sizeof(*msg->queues));
	msg->tenures = calloc(ranks, sizeof(*msg->tenures));
	msg->direct.rank = calloc(ranks, sizeof(*msg->direct.rank));
	if (!match_init(&msg->match, ep) || !msg->senders || !msg->queues || !msg->tenures ||
	    !msg->direct.rank)
		return false;
	for (int rank = 0; rank < ep->ranks; rank++) {
		list_init(&msg->queues[rank].queued);
		list_init(&msg->queues[rank].announced);
		ends_begin(&msg->match.ends, rank, endpoint_holder(ep, rank));
		note_tenure(msg, rank);
	}
	msg->under_way = under_way(ep);
	list_add_tail(&msg->handler.node, &ep->handlers);
	return true;
}

void msg_destroy(struct msg *msg)
{
	/* The join failed before msg_begin(). */
	if (!msg->match.ep)
		return;
	match_destroy(&msg->match);
	keyed_reset(&msg->announced);
	for (int rank = 0; msg->queues && rank < msg->ep->ranks; rank++)
		free(msg->queues[rank].cancels);
	free(msg->senders);
	free(msg->queues);
	free(msg->tenures);
	free(msg->direct.rank);
}

int msg_peer_failed(struct endpoint *ep, const char *call, int error, shmbell_peer peer)
{
	const char *what = "has had no such generation";

	if (error == -EPIPE && !endpoint_resolve(ep, &peer)) {
		what = "left the team";
	} else if (is_end(error)) {
		ends_tell(&ep->msg->match.ends, peer);
		what = error == -ECONNRESET ? "died" : "left";
	} else if (error == -EPROTO) {
		what = ep->features & SHMBELL_FEATURE_MEMORY ? "put nonsense in shared memory" :
							       "sent nonsense";
	}
	error_peer = peer;
	error_set("%s on %s: %s %s", call, ep->address, endpoint_peer_text(ep, peer).s, what);
	if (error == -EPROTO)
		log_at(SHMBELL_LOG_ERROR, "%s", shmbell_last_error());
	return error;
}

void msg_forget_ends(struct endpoint *ep, shmbell_peer member)
{
	int rank = peer_rank(member);

	if (generation_after(peer_generation(member),
			     word_generation(holder_last_death(&ep->peers[rank].holder)))) {
		rankset_remove(&ep->unwaited, rank);
		rankset_remove(&ep->unwaited_until, rank);
	}
	ends_forget(&ep->msg->match.ends, rank, peer_generation(member));
}
