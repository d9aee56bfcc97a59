// SPDX-License-Identifier: MIT
/* The one loop in which every call waits: make a pass, spin for a while, then sleep. */
#include "progress/progress.h"

#include <poll.h>
#include <signal.h>

#include "base/clock.h"

#define PASSES_TO_TRY 4 /* while things move, for a caller who does not wait */
#define BUSY_SPIN (100 * MICROSECOND) /* between two looks around, with SHMBELL_BUSY_POLL */
#define SIGNAL_PERIOD (200 * MICROSECOND)

struct wait {
	struct progress *p;
	struct waiter *waiter;
	struct activity_wait activity; /* has the time, as last read */
	int64_t timeout_ns, deadline;
	struct spin spin;
	uint32_t wakes; /* the transport's count, read before the pass */
	uint32_t interrupts; /* as of the start */
	int passes, stalls;
	bool idle; /* nothing has moved since a spin was lost */
	bool announced;
	bool rested; /* it has slept or announced a sleep, so peers no longer wake the background thread */

	/* A handler leaves no trace, so a thread that stays awake blocks signals and asks for them. */
	bool masked;
	int64_t signals_due;
	sigset_t *callers_mask;
};

static bool takes_signals(const struct wait *w)
{
	return (w->p->flags & SHMBELL_INTERRUPTIBLE) && !w->waiter->uninterruptible;
}

static void mask_signals(struct wait *w)
{
	static const int faults[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS };
	sigset_t blocked;

	sigfillset(&blocked);
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
		sigdelset(&blocked, faults[i]);
	pthread_sigmask(SIG_BLOCK, &blocked, w->callers_mask);
	w->masked = true;
}

static void unmask_signals(struct wait *w)
{
	if (unlikely(w->masked))
		pthread_sigmask(SIG_SETMASK, w->callers_mask, NULL);
	w->masked = false;
}

/* Let the handlers of blocked signals run. Whether there was one. */
static bool run_handlers(const struct wait *w)
{
	return w->masked && ppoll(NULL, 0, &(struct timespec){ 0 }, w->callers_mask) < 0 &&
	       errno == EINTR;
}

static NOINLINE bool signalled(struct wait *w, int64_t now)
{
	w->signals_due = now + SIGNAL_PERIOD;
	if (w->masked)
		return run_handlers(w);
	mask_signals(w);
	return false;
}

/* Only a region's peers need to be told. */
static void end_sleep(struct wait *w)
{
	if (w->announced)
		w->p->ep->shared->ops->end_sleep(w->p->ep->shared);
	w->announced = false;
}

static void count_awake(struct progress *p, int change)
{
	store_once(&p->awake, p->awake + (uint32_t)change);
}

static int sleep_once(struct wait *w)
{
	struct endpoint *ep = w->p->ep;
	struct transport *t = ep->transport;
	int64_t deadline = (int64_t)min_u64(w->deadline, w->p->timer_due);
	int ret;

	if (unlikely(run_handlers(w)))
		return -EINTR;
	unmask_signals(w);
	/* The kernel restarts a sleep for SA_RESTART only if it has no deadline. */
	if (takes_signals(w) && deadline == NEVER)
		deadline--;
	background_stand_back(w->p);
	endpoint_tell(ep);
	ep->pauses++;
	count_awake(w->p, -1);
	ret = t->ops->sleep(t, w->wakes, deadline);
	count_awake(w->p, 1);
	w->stalls = 0;
	end_sleep(w);
	if (w->waiter->woken && w->waiter->woken(ep, w->waiter))
		return 0;
	return ret && takes_signals(w) ? ret : -EINPROGRESS;
}

/* A receive from any rank may turn to each of the other senders once. */
static bool turn_elsewhere(struct wait *w)
{
	return w->waiter->stalled && ++w->stalls <= w->p->ep->ranks &&
	       w->waiter->stalled(w->p->ep, w->waiter);
}

/* Spinning has lost, or is not tried. */
static int rest(struct wait *w, int64_t now)
{
	struct transport *t = w->p->ep->shared;

	if (w->p->flags & SHMBELL_BUSY_POLL) {
		w->stalls = 0;
		turn_elsewhere(w);
		w->spin.until = now + BUSY_SPIN;
		return -EINPROGRESS;
	}
	spin_end(w->p, &w->spin, false, now);
	w->idle = w->rested = true;
	if (!w->announced && t) {
		t->ops->begin_sleep(t);
		w->announced = true;
		return -EINPROGRESS;
	}
	return turn_elsewhere(w) ? -EINPROGRESS : sleep_once(w);
}

/* Pass the time after a pass in which something @moved, or not. -EINPROGRESS: make another. */
static int pause_once(struct wait *w, bool moved)
{
	struct progress *p = w->p;
	int64_t now = clock_now();

	if (!w->activity.since) {
		w->deadline = clock_deadline(now, w->timeout_ns);
		w->signals_due = takes_signals(w) ? now + SIGNAL_PERIOD : NEVER;
	}
	activity_waiting(p->ep->activity, &p->waits, &w->activity, &w->waiter->subject, now);
	if (now >= w->deadline)
		return turn_elsewhere(w) ? -EINPROGRESS : -ETIMEDOUT;
	if (unlikely(now >= p->timer_due)) {
		timer_run(p);
		return -EINPROGRESS;
	}
	if (unlikely(now >= w->signals_due) && signalled(w, now))
		return -EINTR;
	if (moved) {
		end_sleep(w);
		spin_end(p, &w->spin, true, now);
		w->idle = false;
		w->stalls = 0;
		endpoint_yield_lock(p->ep);
		return -EINPROGRESS;
	}
	if (!w->idle && !w->spin.start)
		spin_begin(p, &w->spin, w->waiter, now);
	if (w->idle || now >= w->spin.until)
		return rest(w, now);
	activity_clock(&w->activity, spin_once(p, &w->spin, w->waiter, w->wakes, now, w->deadline));
	return -EINPROGRESS;
}

static enum poll_mode poll_mode(const struct wait *w)
{
	const struct endpoint *ep = w->p->ep;
	int peer = w->waiter->subject.peer;

	if (!w->timeout_ns)
		return POLL_DRAIN;
	if (!w->idle && peer >= 0 && ep->peers[peer].transport == ep->shared)
		return POLL_NEAR;
	return w->p->short_spins && !w->idle ? POLL_SPIN : POLL_ONCE;
}

/* Whether shmbell_interrupt() applies. A clear that follows it spares only later calls. */
static bool interrupted(const struct wait *w)
{
	const struct endpoint *ep = w->p->ep;

	return (load_once(&ep->interrupted) || load_once(&ep->interrupts) != w->interrupts) &&
	       !w->waiter->uninterruptible;
}

static int step(struct wait *w)
{
	struct waiter *waiter = w->waiter;
	struct endpoint *ep = w->p->ep;
	uint32_t work = ep->work;
	bool moved;
	int ret;

	/*
	 * Pairs with the count's release by whoever wakes us, after what we are to see. It must be from
	 * before the announcement: a peer wakes each one only once, perhaps late and for something
	 * that we have dealt with, and that wake must end the sleep.
	 */
	if (!w->announced)
		w->wakes = load_acquire(ep->transport->wakes);
	progress_pass(ep, waiter->result, poll_mode(w));
	ret = unlikely(ep->lost) ? ep->lost(ep) : 0;
	ret = ret ?: waiter->check(ep, waiter);
	moved = work != ep->work;
	/* A full store is not in the way of another rank's message, which may be next. */
	if (moved && (ret == -ENOBUFS || (ret == -EINPROGRESS && !w->timeout_ns)) &&
	    ++w->passes < PASSES_TO_TRY)
		return -EINPROGRESS;
	if (ret != -EINPROGRESS)
		return ret;
	if (!w->timeout_ns)
		return turn_elsewhere(w) ? -EINPROGRESS : -EAGAIN;
	return interrupted(w) ? -ECANCELED : pause_once(w, moved);
}

int progress_wait(struct endpoint *ep, struct waiter *waiter, int64_t timeout_ns)
{
	struct progress *p = ep->progress;
	sigset_t callers_mask;
	struct wait w = {
		.p = p,
		.waiter = waiter,
		.timeout_ns = timeout_ns,
		.interrupts = load_once(&ep->interrupts),
		.callers_mask = &callers_mask,
	};
	int ret;

	count_awake(p, 1);
	while ((ret = step(&w)) == -EINPROGRESS)
		;
	count_awake(p, -1);
	end_sleep(&w);
	spin_end(p, &w.spin, !wait_ended(ret), w.activity.now);
	if (w.rested) {
		activity_clock(&w.activity, clock_now());
		background_resume(p);
	}
	activity_waited(ep->activity, &p->waits, &w.activity);
	unmask_signals(&w);
	return ret;
}
