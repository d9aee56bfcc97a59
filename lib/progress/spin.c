// SPDX-License-Identifier: MIT
/*
 * Whether and how a wait spins. A spin that wins saves a sleep and a wake-up, and one that loses has
 * burnt its time for nothing. So each loss doubles the number of waits that hardly spin at all.
 */
#include "progress/progress.h"

#include <sched.h>

#include "base/clock.h"

#define SPIN_LEAST MICROSECOND /* enough to see a sender that is streaming */
#define SPIN_WAKE_UP (200 * MICROSECOND) /* how long a peer that we woke may take */
#define SPIN_UNPOLLED (4 * MICROSECOND) /* on a region, between two polls of the other transport */
#define UNASKED_SHARE 5 /* of a round trip */
#define BULK_BYTES (32 * KIB) /* received between two waits, they count as a transfer under way */
#define MOST_LOSSES 8
#define SHORT_SPINS 128
#define SPINS_PER_CLOCK 16

#define CROWDED_WAITS 4 /* how long one sign of sharing a CPU is believed */
#define REAL_YIELD (5 * MICROSECOND) /* another thread has run meanwhile */
#define SLOW_YIELD (500 * MICROSECOND) /* the CPU went to somebody who does not yield it back */
#define MOST_SLOW_YIELDS 6

void spin_init(struct progress *p)
{
	p->short_spins = SHORT_SPINS;
}

/* A question may go through one group and its answer through another, so waking is the thread's. */
static enum spin_reason find_reason(struct progress *p, const struct waiter *waiter)
{
	uint64_t sent = p->ep->activity->messages_sent;
	uint64_t received = p->ep->activity->bytes_received;
	bool bulk = received - p->received >= BULK_BYTES;
	bool asked = p->rang || p->sent != sent, woke = thread_woke_peer;

	p->sent = sent;
	p->received = received;
	p->rang = false;
	thread_woke_peer = false;
	if (woke)
		return SPIN_WOKEN;
	if (waiter->due || bulk)
		return SPIN_DUE;
	return asked ? SPIN_ANSWER : SPIN_UNASKED;
}

void spin_begin(struct progress *p, struct spin *spin, const struct waiter *waiter, int64_t now)
{
	struct endpoint *ep = p->ep;
	int peer = waiter->subject.peer;
	int64_t limit;

	spin->t = peer >= 0 ? ep->peers[peer].transport : ep->transport;
	/* In a collective, a rank of this machine may itself be waiting for the network. */
	limit = (waiter->due ? ep->transport : spin->t)->round_trip_ns;
	if (ep->shared && ep->shared->ops->crowded(ep->shared))
		p->crowded = CROWDED_WAITS;
	else if (p->crowded)
		p->crowded--;
	spin->reason = find_reason(p, waiter);
	spin->full = !p->backoffs[spin->reason].skips;
	if (!spin->full)
		limit = p->crowded ? 0 : (int64_t)min_u64(limit, SPIN_LEAST);
	else if (spin->reason == SPIN_UNASKED)
		limit /= UNASKED_SHARE;
	else if (spin->reason == SPIN_WOKEN && limit)
		limit = (int64_t)max_u64(limit, SPIN_WAKE_UP);
	spin->start = now;
	spin->until = now + limit;
}

void spin_end(struct progress *p, struct spin *spin, bool won, int64_t now)
{
	struct backoff *backoff = &p->backoffs[spin->reason];

	if (!spin->start)
		return;
	p->short_spins = won && !p->crowded ? SHORT_SPINS : 0;
	/*
	 * The longer spin is there to get two ranks out of waking each other in turn. It is not worth
	 * its time for a peer that goes back to sleep anyway.
	 */
	if (won && (p->crowded || spin->reason != SPIN_WOKEN ||
		    now - spin->start <= spin->t->round_trip_ns)) {
		backoff->losses -= !!backoff->losses;
		backoff->skips = (unsigned int)min_u64(backoff->skips, (1U << backoff->losses) - 1);
	} else if (spin->full) {
		backoff->losses += backoff->losses < MOST_LOSSES;
		backoff->skips = (1U << backoff->losses) - 1;
	} else {
		backoff->skips -= !!backoff->skips;
	}
	spin->start = 0;
}

/* A sleeper is woken ahead of a thread that keeps the CPU, and one that yields is not. */
static int64_t yield(struct progress *p, struct spin *spin, int64_t now)
{
	int64_t took;

	if (now < p->no_yield_until && !(p->flags & SHMBELL_BUSY_POLL)) {
		spin->until = now;
		return now;
	}
	p->ep->pauses++;
	endpoint_unlock(p->ep);
	sched_yield();
	took = clock_now() - now;
	endpoint_lock(p->ep);
	/* Ranks that we share no region with leave no note on a CPU, so this is the only sign of them. */
	if (took > REAL_YIELD && p->ep->transport != p->ep->shared)
		p->crowded = CROWDED_WAITS;
	if (took > SLOW_YIELD) {
		bool again = now - p->no_yield_until < 4 * took;

		p->slow_yields =
			again ? (unsigned int)min_u64(p->slow_yields + 1, MOST_SLOW_YIELDS) : 0;
		p->no_yield_until = now + (int64_t)min_u64(took << (2 + p->slow_yields), SECOND);
	}
	return now + took;
}

static bool changed(const struct watch *watch)
{
	for (unsigned int i = 0; i < watch->count; i++)
		if (load_once(watch->item[i].word) != watch->item[i].value)
			return true;
	return watch->incomplete;
}

static int64_t spin_on_words(struct endpoint *ep, struct waiter *waiter, uint32_t wakes,
			     int64_t now, int64_t until)
{
	struct handler *handler;
	struct watch watch;

	watch.count = 0;
	watch.incomplete = false;
	if (waiter->watch)
		waiter->watch(ep, waiter, &watch);
	list_for_each_entry(handler, &ep->handlers, node)
		if (handler->watch)
			handler->watch(handler, &watch);
	watch_word(&watch, ep->transport->wakes, wakes);
	if (ep->locking)
		watch_word(&watch, &ep->events, ep->events);
	ep->shared->ops->watch(ep->shared, &watch);
	endpoint_unlock(ep);
	for (unsigned int i = 1; now < until && !changed(&watch); i++) {
		cpu_relax();
		if (!(i % SPINS_PER_CLOCK))
			now = clock_now();
	}
	endpoint_lock(ep);
	return now;
}

int64_t spin_once(struct progress *p, struct spin *spin, struct waiter *waiter, uint32_t wakes,
		  int64_t now, int64_t deadline)
{
	struct endpoint *ep = p->ep;

	/* Spinning on a CPU that the awaited rank needs only delays it. */
	if (p->crowded ||
	    (ep->transport != ep->shared && now - spin->start >= ep->transport->yield_after_ns))
		return yield(p, spin, now);
	if (spin->t == ep->shared) {
		int64_t until = (int64_t)min_u64(spin->until, deadline);

		if (ep->transport != ep->shared)
			until = (int64_t)min_u64(until, now + SPIN_UNPOLLED);
		return spin_on_words(ep, waiter, wakes, now, until);
	}
	endpoint_tell(ep);
	endpoint_yield_lock(ep);
	return now;
}
