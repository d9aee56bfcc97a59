// SPDX-License-Identifier: MIT
/* One pass over all that may need attention, and arming the descriptor when there is nothing. */
#include "progress/progress.h"

#include "base/clock.h"
#include "base/error.h"

#define PASSES_TO_ARM 4

void progress_init(struct progress *p, struct endpoint *ep, uint32_t flags)
{
	p->ep = ep;
	p->flags = flags;
	p->timer_due = NEVER;
	list_init(&p->waits);
	spin_init(p);
	ep->progress = p;
	ep->wait = progress_wait;
	ep->nudge = background_nudge;
}

static void poll_transports(struct endpoint *ep, enum poll_mode mode)
{
	for (struct transport *t = ep->transport; t; t = t->next)
		t->ops->poll(t, mode);
}

void progress_poll(struct endpoint *ep)
{
	store_once(&ep->polls, ep->polls + 1);
	poll_transports(ep, POLL_ONCE);
}

static uint32_t pass(struct endpoint *ep, bool matching, const int *result, enum poll_mode mode)
{
	uint32_t work = ep->work;
	struct handler *handler, *next;

	ep->matching = matching;
	ep->result = result;
	poll_transports(ep, mode);
	list_for_each_entry_safe(handler, next, &ep->handlers, node)
		if (handler->advance)
			handler->advance(handler);
	ep->matching = false;
	ep->result = NULL;
	return ep->work - work;
}

uint32_t progress_pass(struct endpoint *ep, const int *result, enum poll_mode mode)
{
	store_once(&ep->polls, ep->polls + 1);
	return pass(ep, true, result, mode);
}

uint32_t progress_background_pass(struct endpoint *ep, bool matching)
{
	uint32_t work;

	ep->in_background = true;
	work = pass(ep, matching, NULL, POLL_ONCE);
	ep->in_background = false;
	return work;
}

int progress_call(struct endpoint *ep)
{
	uint32_t events = ep->events;
	uint32_t work = progress_pass(ep, NULL, POLL_DRAIN);

	timer_check(ep->progress);
	return work ? (int)min_u64(work, INT32_MAX) : events != ep->events;
}

/* Work that leads to no event is nothing to the caller, once it has come to rest. */
static bool anything_happened(struct progress *p)
{
	struct endpoint *ep = p->ep;
	/* Pairs with shmbell_interrupt(): we see its count, or its wake comes after our arming. */
	uint32_t interrupts = load_ordered(&ep->interrupts);
	struct handler *handler;
	bool happened;
	int passes = 0;

	do
		happened = progress_pass(ep, NULL, POLL_DRAIN);
	while (happened && p->armed_events == ep->events && ++passes < PASSES_TO_ARM);
	list_for_each_entry(handler, &ep->handlers, node)
		happened |= handler->news && handler->news(handler);
	happened |= p->armed_events != ep->events || p->armed_interrupts != interrupts;
	p->armed_events = ep->events;
	p->armed_interrupts = interrupts;
	return happened;
}

static bool arm_transports(struct progress *p)
{
	struct transport *t = p->ep->transport;

	if (t->ops->arm(t))
		return false;
	/* This empties the second one's descriptor, where a peer answers each arm only once. */
	background_arm(p);
	return !t->next || !t->next->ops->arm(t->next);
}

int progress_arm(struct endpoint *ep)
{
	struct transport *t = ep->transport->next ?: ep->transport;
	struct progress *p = ep->progress;

	ep->armed = false;
	if (!anything_happened(p)) {
		if (!arm_transports(p))
			return fail(EBADF, "arm on %s: the program has closed its descriptor",
				    ep->address);
		activity_armed(ep->activity, clock_now());
		ep->armed = !anything_happened(p);
		if (ep->armed)
			return 0;
	}
	if (t->ops->disarm) {
		t->ops->disarm(t);
		if (ep->watched)
			endpoint_nudge(ep, false);
	}
	activity_armed(ep->activity, 0);
	error_join((const char *const[]){ "arm on ", ep->address,
					  ": something happened since the previous arm", NULL });
	return -EBUSY;
}
