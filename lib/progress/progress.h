/* SPDX-License-Identifier: MIT */
/* The one pass, wait and arm, and an endpoint's background work. All need the endpoint's lock. */
#ifndef PROGRESS_PROGRESS_H
#define PROGRESS_PROGRESS_H

#include "loop/service.h"
#include "transport/transport.h"

/* Why a wait may end soon. Spinning wins or loses for each of them apart from the others. */
enum spin_reason {
	SPIN_UNASKED, /* only a sender that streams would be quick */
	SPIN_ANSWER, /* the caller has sent something to a peer that was awake */
	SPIN_WOKEN, /* or that it had to wake */
	SPIN_DUE, /* see struct waiter */
	SPIN_REASONS,
};

struct backoff {
	unsigned int losses;
	unsigned int skips; /* waits before the next full spin */
};

struct progress {
	struct endpoint *ep;
	uint32_t flags; /* the join's */
	struct list waits; /* struct activity_wait */

	uint32_t short_spins; /* how long a short path may spin */
	struct backoff backoffs[SPIN_REASONS];
	uint64_t sent, received; /* messages and bytes, as of the latest spin */
	bool rang; /* since then */
	unsigned int crowded; /* above 0 while a peer shares our CPU */
	unsigned int slow_yields;
	int64_t no_yield_until;

	uint32_t armed_events, armed_interrupts; /* as of the latest arm */

	struct service service;
	struct service second; /* watches the second transport, and does the same */
	bool ticking; /* the service is scheduled */
	bool watching; /* it has the transport's descriptor */

	struct service timer;
	int64_t timer_due; /* NEVER while that service runs it */

	/* The background thread uses these without the lock too. */
	bool stopped;
	bool needs_polling; /* some transport does */
	bool urgent; /* its next turn is not to be put off */
	uint32_t requests; /* pending ones that it advances */
	uint32_t listeners; /* see background_listen() */
	uint32_t awake; /* threads in a wait that are not asleep */
	uint32_t polls; /* ep->polls as of its latest turn */
};

static inline uint32_t progress_short_spins(const struct endpoint *ep)
{
	return ep->progress->short_spins;
}

/* pass.c. Init precedes the transports' joins. */
void progress_init(struct progress *p, struct endpoint *ep, uint32_t flags);
/* Only the transports' part of a pass, which matches nothing. */
void progress_poll(struct endpoint *ep);
/* These give how much moved. The first is a call's, and stops reading once *@result is set. */
uint32_t progress_pass(struct endpoint *ep, const int *result, enum poll_mode mode);
uint32_t progress_background_pass(struct endpoint *ep, bool matching);
/* What shmbell_progress() and shmbell_arm() do. */
int progress_call(struct endpoint *ep);
int progress_arm(struct endpoint *ep);

/* wait.c */
int progress_wait(struct endpoint *ep, struct waiter *waiter, int64_t timeout_ns);

/* spin.c. One stretch of a wait in which nothing moves. */
struct spin {
	int64_t start, until; /* the first is 0 between stretches */
	struct transport *t; /* of the rank that is awaited, or else the first */
	enum spin_reason reason;
	bool full; /* not cut short by the back-off */
};

void spin_init(struct progress *p);
void spin_begin(struct progress *p, struct spin *spin, const struct waiter *waiter, int64_t now);
/* It has @won if something moved before the time was up. Does nothing between stretches. */
void spin_end(struct progress *p, struct spin *spin, bool won, int64_t now);
/* Spin or yield for a while, at most until @deadline. Gives the time when it last looked. */
int64_t spin_once(struct progress *p, struct spin *spin, struct waiter *waiter, uint32_t wakes,
		  int64_t now, int64_t deadline);

/* background.c. The first two set the error text. Stopping runs without the lock. */
int background_start(struct progress *p);
int background_prepare(struct progress *p); /* for a request that is about to start */
bool background_add_request(struct progress *p); /* whether it takes one that is pending */
/* Count one more or one less reason to make passes on news, though they match no message. */
void background_listen(struct progress *p, bool listens);
void background_stop(struct progress *p);
void background_nudge(struct endpoint *ep, bool at_once);
/* A caller is about to sleep, and will do the work meanwhile; and the last of them is back. */
void background_stand_back(struct progress *p);
void background_resume(struct progress *p);
/* The program's descriptor is about to be armed. */
void background_arm(struct progress *p);

/* timer.c. Have the handlers' timer functions run once, at about @when. */
void timer_set(struct progress *p, int64_t when);
void timer_run(struct progress *p);
/* Run them now if they are due, and no thread would. */
void timer_check(struct progress *p);

static inline void background_remove_request(struct progress *p)
{
	store_once(&p->requests, p->requests - 1);
}

#endif
