/* SPDX-License-Identifier: MIT */
/*
 * Matching: which receive gets which message or end. The backend feeds in each rank's messages and
 * ends in their order. A message arrives whole, in parts that follow at once, or as an offer whose
 * data waits at the sender until match_grant() asks for it. The group's lock guards all of this.
 */
#ifndef BACKEND_MATCH_H
#define BACKEND_MATCH_H

#include "backend/activity.h"
#include "backend/ends.h"
#include "backend/posted.h"
#include "backend/store.h"
#include "base/atomic.h"

/* One rank's offers that have not been granted. */
struct offers {
	struct list wanted; /* a receive has taken them, or they are to be thrown away */
	struct list storable;
	struct list oversized; /* larger than the store */
};

/* One rank's messages whose parts may be arriving. See inflow.h. */
struct inflow {
	struct shmbell_message *started, *granted;
};

/* Learns of events at once, under the lock, on whichever thread they happen. */
struct match_listener {
	void (*stirred)(struct match_listener *listener);
};

struct match {
	/* Counts what a waiting thread or an event loop should look at. Spinners read it unlocked. */
	uint32_t events;
	struct match_listener *listener; /* or NULL; taken away without the lock */
	uint64_t order;
	struct activity *activity; /* the group's */
	struct list taken; /* messages that are claimed, or on their way to a receiver */
	struct rankset offering; /* ranks that may have an offer to grant */
	struct rankset jammed; /* ranks whose next message got -ENOBUFS; the backend keeps it */
	struct rankset broken; /* ranks that sent nonsense */
	struct rankset newly_broken; /* those that no receive from any rank has reported */
	struct posted posted;
	struct store store;
	struct ends ends;
	struct offers offers[MAX_RANKS];
	struct inflow inflows[MAX_RANKS];
};

/* A message's envelope. */
struct arrival {
	shmbell_peer sender;
	uint64_t tag, bytes;
	uint64_t overdraft; /* how far it may take the store beyond its limit */
	uint32_t id; /* not 0 for an offer */
	bool blocking;
};

void match_init(struct match *match, uint64_t store_bytes);
void match_destroy(struct match *match);

/* There may be work for a pass, though nothing has happened that a caller waits for. */
static inline void match_stir(struct match *match)
{
	struct match_listener *listener = load_once(&match->listener);

	if (unlikely(listener))
		listener->stirred(listener);
}

static inline void match_event(struct match *match)
{
	store_once(&match->events, match->events + 1);
	match_stir(match);
}

/* Complete a request of any kind. The ends and -EPROTO are about status.peer. */
void match_complete(struct match *match, struct shmbell_request *request, int result);

int match_address_anew(struct match *match, shmbell_peer *to);

/*
 * As ends_resolve(), for a message or frame that is about to be sent. A plain rank does not lead to a
 * successor while the caller may be awaiting an answer from the predecessor: until a call has told
 * it of that end, this gives the end. Else it could take the successor's answer for the lost one.
 */
static inline int match_address(struct match *match, shmbell_peer *to)
{
	const struct rank_ends *ends = &match->ends.rank[peer_rank(*to)];

	if (unlikely(!ends->addressed || !peer_covers(*to, ends->addressed) ||
		     ends->holder.word !=
			     holder_word(peer_generation(ends->addressed), SHMBELL_HOLDER_HELD)))
		return match_address_anew(match, to);
	*to = ends->addressed;
	return 0;
}

/* Start a receive, probe or claim. If request->message is set, receive that claimed message. */
void match_post(struct match *match, struct shmbell_request *request);
void match_cancel(struct match *match, struct shmbell_request *request);

/* Give a claimed message back to matching. */
void match_unclaim(struct match *match, struct shmbell_message *message);

/* Throw away a claimed message, and whatever is still to come of it. */
void match_discard(struct match *match, struct shmbell_message *message);

/* Move a receive from any rank from a message that stands still to another, if there is one. */
bool match_unstall(struct match *match, struct shmbell_request *request);

/* These two give -ENOBUFS if the message has to stay where it is for now. */
int match_whole(struct match *match, const struct arrival *arrival, const void *data);
int match_begin(struct match *match, const struct arrival *arrival,
		struct shmbell_message **message);

/*
 * Add data, which may lie in its place already, to a message that flows. After the last of it,
 * @message is no longer the caller's.
 */
void match_append(struct match *match, struct shmbell_message *message, const void *data,
		  size_t bytes);

/* The offer of @rank that should flow next, or NULL. */
struct shmbell_message *match_grant(struct match *match, int rank);

/* @rank's offer @id, if it has not been granted. With @id 0, any such offer. */
struct shmbell_message *match_offer(struct match *match, int rank, uint32_t id);

/* The rest of @message will never come. A claim on it learns @reason. */
void match_abort(struct match *match, struct shmbell_message *message, int reason);

/* Whether any rank may be waiting for room in the store. */
static inline bool match_crowded(const struct match *match)
{
	return !rankset_empty(&match->offering) || !rankset_empty(&match->jammed);
}

/* Whether @request cannot go on until the caller takes other messages from the store. */
bool match_stuck(const struct match *match, const struct shmbell_request *request);

/* What a wait for @request gives after a pass: 0, -ENOBUFS if it is stuck, or else -EINPROGRESS. */
static inline int match_check(const struct match *match, const struct shmbell_request *request)
{
	if (request->result != -EINPROGRESS)
		return 0;
	return match_stuck(match, request) ? -ENOBUFS : -EINPROGRESS;
}

/* All messages of @rank's generations up to @last have arrived. As ends_close(). */
bool match_end(struct match *match, int rank, uint32_t last, uint32_t death);

/* @rank sent nonsense, and nothing more will be read from it. */
void match_break(struct match *match, int rank);

#endif
