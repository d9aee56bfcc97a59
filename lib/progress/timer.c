// SPDX-License-Identifier: MIT
/*
 * An endpoint's one timer, for work that is in no hurry. The background thread runs it. Where that
 * may not touch the endpoint or cannot start, waits and a few other calls do.
 */
#include "progress/progress.h"

#include "base/clock.h"

void timer_run(struct progress *p)
{
	struct handler *handler;

	p->timer_due = NEVER;
	if (p->ep->lost && p->ep->lost(p->ep))
		return;
	list_for_each_entry(handler, &p->ep->handlers, node)
		if (handler->timer)
			handler->timer(handler);
}

static void serve(struct service *service, uint32_t events UNUSED)
{
	struct progress *p = container_of(service, struct progress, timer);

	if (!endpoint_try_lock(p->ep)) {
		service_schedule(service, clock_now() + 10 * MILLISECOND);
		return;
	}
	if (!p->stopped)
		timer_run(p);
	endpoint_unlock(p->ep);
}

void timer_set(struct progress *p, int64_t when)
{
	if (!(p->flags & SHMBELL_ONE_THREAD) && !p->stopped && !service_started(&p->timer) &&
	    !background_prepare(p))
		service_start(&p->timer, serve);
	if (service_started(&p->timer))
		service_schedule(&p->timer, when);
	else if (when < p->timer_due)
		p->timer_due = when;
}

void timer_check(struct progress *p)
{
	if (p->timer_due != NEVER && clock_now() >= p->timer_due)
		timer_run(p);
}
