/* SPDX-License-Identifier: MIT */
/*
 * An endpoint is one rank's place in a job: its lock, who holds the other ranks, and which transport
 * reaches each. It is what the layers share, and how a transport reaches those above it.
 */
#ifndef TRANSPORT_ENDPOINT_H
#define TRANSPORT_ENDPOINT_H

#include <pthread.h>

#include <shmbell/info.h>

#include "base/fork.h"
#include "base/rankset.h"
#include "base/text.h"
#include "transport/activity.h"
#include "transport/context.h"
#include "transport/packet.h"

struct waiter;
struct watch;

struct remote {
	struct transport *transport;
	shmbell_peer direct; /* the generation that a send may reach by the short path, or 0 */
	struct holder holder; /* as of the transport's latest look */
	uint32_t last_rts; /* the latest id; a transport sets it if a predecessor's may be in use */
	int local; /* its rank in ep->shared's region, which it keeps; -1 if it was never there */
	/*
	 * Where its latest holder is. Holders have the same number if they share a region, and all ranks
	 * see the same numbers. 0 if the rank was never held, or the endpoint has only one transport.
	 */
	uint64_t machine;
};

/* A layer's part in each pass and each change of holder. Any of the functions may be NULL. */
struct handler {
	struct list node;
	void (*advance)(struct handler *handler); /* counts what it does in ep->work */
	void (*changed)(struct handler *handler, int rank); /* emits nothing */
	void (*deliver)(struct handler *handler,
			const struct packet *collective); /* nor does this */
	void (*watch)(struct handler *handler, struct watch *watch); /* add words for a spin */
	void (*timer)(struct handler *handler); /* see timer_set() */
	bool (*news)(struct handler *handler); /* for an arm: whether a call would get further */
};

/* Learns of events at once, under the lock, on whichever thread they happen. */
struct listener {
	void (*stirred)(struct listener *listener);
};

struct endpoint {
	struct fork_mark mark;
	struct activity *activity; /* where observers see it; may be read until the leave begins */
	struct transport *transport; /* the first */
	struct transport
		*shared; /* the one that has a region, or NULL; the second in a mixed group */
	uint64_t features;
	int rank, ranks, lenders;
	bool locking; /* false with SHMBELL_ONE_THREAD, unless the transport's join sets it */

	/* Not under the lock, since a signal handler sets them. */
	bool interrupted;
	uint32_t interrupts;

	/* The layers above. */
	struct progress *progress;
	struct msg *msg;
	struct loans *loans;
	int (*deliver)(struct endpoint *ep, const struct packet *packet);
	int (*wait)(struct endpoint *ep, struct waiter *waiter, int64_t timeout_ns);
	void (*nudge)(struct endpoint *ep, bool at_once);

	/* Guards the rest, and the state of all layers and transports. */
	pthread_mutex_t lock;
	uint32_t contenders; /* threads that want the lock; changed without it */
	uint32_t sleepers;
	/* 0, or the error that all calls give from now on, with its text. Mostly NULL. */
	int (*lost)(struct endpoint *ep);

	/* Counts what a waiting thread or an event loop should look at. Spinners read it unlocked. */
	uint32_t events;
	uint32_t told; /* @events when the sleepers were last woken */
	bool armed; /* the program's descriptor is, and no event has come since */
	bool watched; /* the background thread sleeps until the transport has news */
	bool background_reads; /* and then reads messages or frames */
	struct listener *listener; /* or NULL; taken away without the lock */
	struct list handlers;

	/* The present pass. */
	uint32_t work; /* counts whatever moves */
	bool in_background; /* no call is making it, so it may come at any moment */
	bool matching; /* it may give messages to receives and to the store */
	const int *result; /* see struct waiter */
	uint32_t polls; /* by calls; the background thread reads it without the lock */
	uint32_t pauses; /* sleeps and yields */

	struct rankset readable; /* ranks whose packets or end need a look */
	struct rankset blocked; /* those of them whose next packet found no room in the store */
	struct rankset
		moved; /* ranks of whose earlier holders the other transport may have packets */
	struct rankset broken; /* ranks that sent nonsense */
	struct rankset sending; /* ranks for which a send waits, be it for a CTS */
	struct rankset wants_credit; /* those of them for which it waits for credit */
	uint64_t store_bytes;
	uint64_t
		eager_bytes; /* the longest message that may start without a CTS; 0 when nearly full */
	uint32_t bells; /* rung, and not yet taken */
	struct rankset unwaited; /* ranks whose death shmbell_wait() has yet to report */
	struct rankset unwaited_until; /* and shmbell_wait_until() for any rank */

	struct remote peers[MAX_GROUP_RANKS];
	struct {
		int rank;
		uint32_t word; /* the holder that @text describes */
		struct text text;
	} labels[16]; /* a cache, by the rank's low bits */
	char address[4 * SHMBELL_ADDRESS_BYTES]; /* printable */
	struct activity own_activity; /* unless the transport's join points @activity elsewhere */
};

/* The memory at @ep must be zero. */
int endpoint_init(struct endpoint *ep, const char *address, const struct shmbell_config *config);

void endpoint_lock_contended(struct endpoint *ep);
/* For the background thread, which one endpoint must not hold up: false after a millisecond. */
bool endpoint_try_lock(struct endpoint *ep);
/* Let a thread that wants the lock have it. */
void endpoint_yield_lock(struct endpoint *ep);
void endpoint_wake_sleepers(struct endpoint *ep);

static inline void endpoint_lock(struct endpoint *ep)
{
	if (ep->locking && unlikely(pthread_mutex_trylock(&ep->lock)))
		endpoint_lock_contended(ep);
}

/* Wake the threads that sleep, if anything has happened that they may be waiting for. */
static inline void endpoint_tell(struct endpoint *ep)
{
	if (unlikely(ep->sleepers) && ep->told != ep->events)
		endpoint_wake_sleepers(ep);
}

static inline void endpoint_unlock(struct endpoint *ep)
{
	if (ep->locking) {
		endpoint_tell(ep);
		pthread_mutex_unlock(&ep->lock);
	}
}

/* These two go around a sleep, for which the first drops the lock. */
static inline void endpoint_sleep(struct endpoint *ep)
{
	ep->told = ep->events;
	ep->sleepers++;
	activity_add(&ep->activity->sleeps, 1);
	endpoint_unlock(ep);
}

static inline void endpoint_woken(struct endpoint *ep)
{
	endpoint_lock(ep);
	ep->sleepers--;
}

/* There may be work for a pass, though nothing has happened that a caller waits for. */
static inline void endpoint_stir(struct endpoint *ep)
{
	struct listener *listener = load_once(&ep->listener);

	if (unlikely(listener))
		listener->stirred(listener);
	if (unlikely(ep->watched))
		ep->nudge(ep, false);
}

void endpoint_notify(struct endpoint *ep);

/* Something has happened that sleepers, pollers and an attached loop should look at. */
static inline void endpoint_event(struct endpoint *ep)
{
	store_once(&ep->events, ep->events + 1);
	if (unlikely(ep->armed))
		endpoint_notify(ep);
	endpoint_stir(ep);
}

/*
 * Make passes, and spin or sleep between them, until waiter->check() gives other than -EINPROGRESS.
 * Gives that; or the error of a lost endpoint; or one of wait_ended()'s, with no error text.
 */
static inline int endpoint_wait(struct endpoint *ep, struct waiter *waiter, int64_t timeout_ns)
{
	return ep->wait(ep, waiter, timeout_ns);
}

/* Whether @error says only that a wait was given up. */
static inline bool wait_ended(int error)
{
	return error == -EAGAIN || error == -ETIMEDOUT || error == -ECANCELED || error == -EINTR;
}

/* Set the text for one of those, from waiting for @whom, and give it. */
int endpoint_wait_failed(const struct endpoint *ep, const char *call, int error, int64_t timeout_ns,
			 const char *whom);

/* "rank 3 (pid 4711)". The label, of the latest generation, is cheap, and lasts until the next. */
struct text endpoint_peer_text(struct endpoint *ep, shmbell_peer peer);
const char *endpoint_label(struct endpoint *ep, int rank);

static inline uint32_t endpoint_holder(const struct endpoint *ep, int rank)
{
	return ep->peers[rank].holder.word;
}

/* As peer_resolve(). */
static inline int endpoint_resolve(const struct endpoint *ep, shmbell_peer *peer)
{
	return peer_resolve(&ep->peers[peer_rank(*peer)].holder, peer);
}

/* Have every transport bring the holders up to date. */
void endpoint_refresh(struct endpoint *ep);

/* The rest is for transports. */

/* Set when a packet has woken a peer, whose answer will take longer. The next wait clears it. */
extern __thread bool thread_woke_peer;

/*
 * Take @holder as @rank's present state. All that an ended generation sent must be where read()
 * finds it, and its bells and collective packets delivered.
 */
void endpoint_set_holder(struct endpoint *ep, int rank, const struct holder *holder);
/* The same for the end of its present holder. */
void endpoint_end_holder(struct endpoint *ep, int rank, uint32_t state);
/*
 * The same in a mixed group, for a later @holder, which @t reaches. The ends that we have seen stay as
 * we have seen them, since rank 0 does not know which leave has cost us something.
 */
void endpoint_place_holder(struct endpoint *ep, int rank, const struct holder *holder,
			   struct transport *t, uint64_t machine);

/*
 * Hand a packet to the core, which checks its fields, copies its data and emits nothing meanwhile.
 * -ENOBUFS: there is no room for it yet. -EPROTO: it is nonsense.
 */
static inline int endpoint_deliver(struct endpoint *ep, const struct packet *packet)
{
	return ep->deliver(ep, packet);
}

/* Whether the pass has what its caller waits for. Another message would go by way of the store. */
static inline bool endpoint_satisfied(const struct endpoint *ep)
{
	return ep->result && *ep->result != -EINPROGRESS;
}

/* Whether poll() may deliver a message now, if none of the same rank's is waiting to be read. */
bool endpoint_takes_now(const struct endpoint *ep);

/* @rank has sent nonsense. The next pass fails its messages and our sends. */
void endpoint_break(struct endpoint *ep, int rank, const char *why);

/* An emit to @rank that gave -EAGAIN might succeed now. */
static inline void endpoint_credit(struct endpoint *ep, int rank)
{
	if (rankset_has(&ep->wants_credit, rank)) {
		rankset_remove(&ep->wants_credit, rank);
		endpoint_event(ep);
	}
}

/* Keep @bells for shmbell_wait(). */
static inline void endpoint_rung(struct endpoint *ep, uint32_t bells)
{
	ep->bells |= bells;
	if (bells)
		endpoint_event(ep);
}

/*
 * What arm_background() set up may not tell of what is due now. Unless a call does so first, the
 * background thread makes a pass within a tick or @at_once.
 */
static inline void endpoint_nudge(struct endpoint *ep, bool at_once)
{
	ep->nudge(ep, at_once);
}

#endif
