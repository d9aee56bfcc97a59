/* SPDX-License-Identifier: MIT */
/* What the layers above need of messages. All of it runs under the endpoint's lock. */
#ifndef MSG_MSG_H
#define MSG_MSG_H

#include "msg/direct.h"
#include "msg/match.h"
#include "transport/transport.h"

/* Our messages to one rank. */
struct send_queue {
	struct list queued; /* sends that have not begun, after the one that has started */
	struct list announced; /* those whose RTS has gone */
	struct shmbell_request *started,
		*cleared; /* whose fragments flow: unasked, and after a CTS */
	uint32_t *cancels; /* ids whose CANCEL has yet to go; has room for every announced one's */
	size_t cancel_count, cancel_room, announced_count;
	struct notices notices;
	bool tried; /* a send gave -EAGAIN, so room is an event */
};

/* Since when a rank has had its latest generation. */
struct tenure {
	uint32_t generation; /* 0 if it was never held */
	uint32_t roster; /* msg's, with that generation in it for the first time */
};

struct msg {
	struct endpoint *ep;
	struct handler handler;
	uint32_t team_serial; /* of the latest team */
	struct rankset noticed; /* ranks that have been read, and are owed a notice for it */
	bool leaving; /* a leave waits for credit, and counts as a request that is pending */
	int next_rank; /* where the next pass starts reading, so that all get their turn */
	struct match match;
	struct keyed announced; /* sends, by rank and id */
	struct rankset ending; /* ranks whose end waits for their last packets to be read */
	struct rankset looked; /* empty, except within one search of the store */
	uint64_t under_way; /* what the senders together may have sent without asking */
	shmbell_peer *senders; /* the generation of each rank's latest hello, or 0 */
	struct send_queue *queues; /* by rank */
	uint32_t roster; /* the sum of all ranks' latest generations, as in struct epoch */
	struct tenure *tenures; /* by rank */
	struct direct direct;
};

/*
 * msg.c. Begin once the transports have joined, and before they start: no packet may be delivered
 * until then. That is false without memory. @msg must be zero.
 */
void msg_init(struct msg *msg, struct endpoint *ep);
bool msg_begin(struct msg *msg);
void msg_destroy(struct msg *msg);
/* From now on, copy long messages directly where @ops can share their buffers. */
void msg_use_ranges(struct msg *msg, const struct range_ops *ops);

/* Set the text for an end, -EPROTO or -EINVAL about @peer, and give it. That tells of the end. */
int msg_peer_failed(struct endpoint *ep, const char *call, int error, shmbell_peer peer);

/* Whether the generation @peer has ended, and all its packets have been delivered. */
static inline bool msg_closed(const struct endpoint *ep, shmbell_peer peer)
{
	return generation_after(ep->msg->match.ends.rank[peer_rank(peer)].open,
				peer_generation(peer));
}

/* As endpoint_resolve(). To have left @team, which may be NULL, is an end in it. */
static inline int team_resolve(const struct endpoint *ep, const struct team *team,
			       shmbell_peer *peer)
{
	return team_left(team, peer_rank(*peer)) ? -EPIPE : endpoint_resolve(ep, peer);
}

/* Set *@generation to @rank's latest if that was a member of @epoch, whose regroup we were in. */
static inline void msg_holder_in(const struct msg *msg, int rank, const struct epoch *epoch,
				 uint32_t *generation)
{
	const struct tenure *tenure = &msg->tenures[rank];

	if (tenure->generation && !after(tenure->roster, epoch->roster))
		*generation = tenure->generation;
}

/* After a regroup: announce no end of the generations before @member. */
void msg_forget_ends(struct endpoint *ep, shmbell_peer member);

/* send.c */
void send_start(struct msg *msg, struct shmbell_request *request);
void send_cancel(struct msg *msg, struct shmbell_request *request);
void send_advance(struct msg *msg, int rank);
void send_cleared(struct msg *msg, int rank, uint32_t id);
/* Fail the sends to @rank in the team @id, which it has left. Emits nothing. */
void send_fail_context(struct msg *msg, int rank, uint8_t id);
void send_holder_changed(struct msg *msg, int rank);

/* receive.c */
int receive_packet(struct endpoint *ep, const struct packet *packet);
void receive_start(struct msg *msg, struct shmbell_request *request);
void receive_advance(struct msg *msg);
/* Ask for the fragments of a message that has been cleared. */
void receive_emit_cts(struct msg *msg, struct shmbell_message *message);
/* Try the short path for a blocking receive that has slept. Whether that has completed it. */
bool receive_woken(struct msg *msg, struct shmbell_request *request);

/*
 * The short path of a receive, for a caller who knows that no other receive comes first: an eager
 * message straight from the transport, without matching.
 */
static ALWAYS_INLINE bool receive_now(struct endpoint *ep, struct short_recv *recv)
{
	struct msg *msg = ep->msg;
	struct match *match = &msg->match;
	struct transport *t = ep->transport;
	int rank = peer_rank(recv->from);

	if (likely(rank >= 0)) {
		if (unlikely(!list_empty(&match->store.from[rank]) ||
			     !list_empty(&match->ends.rank[rank].ends)))
			return false;
		t = ep->peers[rank].transport;
		return t->ops->recv_now && t->ops->recv_now(t, recv) >= 0;
	}
	if (unlikely(match->store.count || !list_empty(&match->ends.deaths) ||
		     !rankset_empty(&msg->ending) || t->next || !t->ops->recv_now))
		return false;
	recv->turn = match->turn;
	rank = t->ops->recv_now(t, recv);
	if (unlikely(rank < 0))
		return false;
	match->turn = rank + 1;
	if (unlikely(!list_empty(&match->ends.rank[rank].ends)))
		ends_pass_over(&match->ends, rank, UINT64_MAX);
	return true;
}

#endif
