/* SPDX-License-Identifier: MIT */
/*
 * Matching: which receive gets which message or end. Each rank's messages and ends are fed in in
 * their order. A message arrives whole, in fragments that follow at once, or as an RTS whose data
 * waits at the sender until match_clear() asks for it. The endpoint's lock guards all of this.
 */
#ifndef MSG_MATCH_H
#define MSG_MATCH_H

#include "msg/ends.h"
#include "msg/posted.h"
#include "msg/store.h"
#include "msg/team.h"

/* One rank's messages that have had no CTS. */
struct announced {
	struct list wanted; /* a receive has taken them, or they are to be thrown away */
	struct list storable;
	struct list oversized; /* larger than the store */
};

/* One rank's messages whose fragments may be arriving. See reassembly.h. */
struct reassembly {
	struct shmbell_message *started, *cleared;
};

/* One rank's messages that have descriptors. See fds.h. */
struct with_fds {
	uint32_t all, ended; /* the second of generations that have ended */
};

struct match {
	struct endpoint *ep;
	uint64_t order;
	int turn; /* the rank that a receive from any rank tries first */
	struct list taken; /* messages that are claimed, or on their way to a receiver */
	struct rankset announcing; /* ranks that may have a message to clear */
	struct rankset broken; /* ranks that sent nonsense */
	struct rankset newly_broken; /* those that no receive from any rank has reported */
	struct posted posted;
	struct store store;
	struct ends ends;
	bool first_closed; /* the group that joined has been left, and its teams go on */
	struct team *teams[MAX_TEAMS + 1]; /* by id */
	struct term terms[MAX_TEAMS + 1]; /* by id: control messages of earlier ones are dropped */
	struct keyed ids; /* announced messages, by rank and id */
	struct rankset cleared; /* ranks that may have a message which flows after a CTS */

	/* By rank. */
	struct announced *announced;
	struct reassembly *reassembly;
	struct with_fds *with_fds;
};

struct arrival {
	struct envelope envelope;
	uint64_t overdraft; /* how far it may take the store beyond its limit */
	struct shared_range source; /* as in the message */
	uint32_t id; /* not 0 for an RTS */
	uint8_t in_place;
	bool blocking;
};

/* The memory at @match must be zero. False without memory; destroy it even then. */
bool match_init(struct match *match, struct endpoint *ep);
void match_destroy(struct match *match);

/* The team that a request's @context belongs to, or NULL. */
static inline struct team *match_team(const struct match *match, uint8_t context)
{
	return match->teams[context & ~CONTEXT_CONTROL];
}

/* Complete a request of any kind. The ends and -EPROTO are about status.peer. */
void match_complete(struct match *match, struct shmbell_request *request, int result);

int match_address_anew(struct match *match, shmbell_peer *to);

/* Whether @to means the generation of the latest send to its rank, which still holds it. */
static inline bool match_addressed(const struct match *match, shmbell_peer to)
{
	shmbell_peer addressed = match->ends.rank[peer_rank(to)].addressed;

	return addressed && peer_covers(to, addressed) &&
	       endpoint_holder(match->ep, peer_rank(to)) ==
		       holder_word(peer_generation(addressed), SHMBELL_HOLDER_HELD);
}

/*
 * As peer_resolve(), for a message or frame that is about to be sent. A plain rank does not lead to a
 * successor while the caller may be awaiting an answer from the predecessor: until a call has told
 * it of that end, this gives the end. Else it could take the successor's answer for the lost one.
 */
static inline int match_address(struct match *match, shmbell_peer *to)
{
	if (unlikely(!match_addressed(match, *to)))
		return match_address_anew(match, to);
	*to = match->ends.rank[peer_rank(*to)].addressed;
	return 0;
}

/* Whether senders take turns for @request. A death comes after older messages, so those go first. */
static inline bool match_in_turn(const struct match *match, const struct shmbell_request *request)
{
	return request->only_messages || request->context || list_empty(&match->ends.deaths);
}

/* The stored message that @request would be shown. */
static inline struct shmbell_message *match_find(struct match *match,
						 const struct shmbell_request *request)
{
	if (!match->store.count)
		return NULL;
	return store_find(&match->store, request, match_in_turn(match, request) ? match->turn : -1);
}

/* Start a receive, probe or claim. If request->message is set, receive that claimed message. */
void match_post(struct match *match, struct shmbell_request *request);
/* The same in two halves, between which it gets only what arrives. */
void match_post_ahead(struct match *match, struct shmbell_request *request);
void match_look(struct match *match, struct shmbell_request *request);
/* As request_cancel(). */
int match_cancel(struct match *match, struct shmbell_request *request);

/* The same, but the message that it has taken, if any, is thrown away. */
void match_abandon(struct match *match, struct shmbell_request *request);
/* Throw away a message that is in the store; or all stored and claimed ones of the group @id. */
void match_drop(struct match *match, struct shmbell_message *message);
void match_drop_context(struct match *match, uint8_t id);
/* Whether a whole message, in the valid @context, is of a term that is over. */
bool match_outdated(const struct match *match, uint8_t context, const void *data, uint64_t bytes);
/* End the terms of the group @id that come before @term, and drop their stored messages. */
void match_begin_term(struct match *match, uint8_t id, const struct term *term);

/* Give a claimed message back to matching. */
void match_unclaim(struct match *match, struct shmbell_message *message);
/* Throw away a claimed message, and whatever is still to come of it. */
void match_discard(struct match *match, struct shmbell_message *message);
/* Move a receive from any rank from a message that stands still to another, if there is one. */
bool match_unstall(struct match *match, struct shmbell_request *request);

/* These two give -ENOBUFS if the message has to stay where it is for now. */
int match_eager(struct match *match, const struct arrival *arrival, const void *data);
int match_begin(struct match *match, const struct arrival *arrival,
		struct shmbell_message **message);

/*
 * Add data, which may lie in its place already, to a message that flows. After the last of it,
 * @message is no longer the caller's.
 */
void match_append(struct match *match, struct shmbell_message *message, const void *data,
		  size_t bytes);

/* The announced message of @rank that should flow next, or NULL. */
struct shmbell_message *match_clear(struct match *match, int rank);
/* @rank's message @id, if it has had no CTS. With @id 0, any such message. */
struct shmbell_message *match_announced(struct match *match, int rank, uint32_t id);
/* The rest of @message will never come. A claim on it learns @reason. */
void match_abort(struct match *match, struct shmbell_message *message, int reason);

/* Whether any rank may be waiting for room in the store. */
static inline bool match_crowded(const struct match *match)
{
	return !rankset_empty(&match->announcing) || !rankset_empty(&match->ep->blocked);
}

/* Whether @request cannot go on until the caller takes other messages from the store. */
bool match_stuck(const struct match *match, const struct shmbell_request *request);

/* The member of @request's team whose death it would report now, or -1. */
int match_team_death(struct match *match, const struct shmbell_request *request);
/* Let the posted receives that @rank concerns look again. */
void match_review(struct match *match, int rank);

/* All messages of @rank's generations up to @last have arrived. As ends_close(). */
bool match_end(struct match *match, int rank, uint32_t last, uint32_t death);
/* @rank sent nonsense, and nothing more will be read from it. */
void match_break(struct match *match, int rank);

#endif
