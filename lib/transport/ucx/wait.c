// SPDX-License-Identifier: MIT
/* What the core's waits need: polling the worker, sleeping on it, and arming it. */
#include "transport/ucx/ucx.h"

#include <poll.h>

#include "base/error.h"
#include "base/futex.h"

#define SPIN_TRIES 16
#define DRAIN_POLLS 64 /* UCX reads a little at a time */
#define NEAR_PASSES 16
#define BUSY_ARMS 16
#define NAP_NS MILLISECOND

struct ucx_waiter {
	struct waiter waiter;
	const struct ucx *ucx;
	bool (*pending)(const struct ucx *ucx);
};

/* Call UCX no more. Calls give what @report does, and waits only sleep. */
void ucx_halt(struct ucx *ucx, int (*report)(struct endpoint *ep))
{
	ucx->ep->lost = report;
	for (int rank = 0; rank < ucx->ep->ranks; rank++)
		ucx->links[rank].channel.ep = NULL;
	endpoint_event(ucx->ep);
}

static int report_closed(struct endpoint *ep)
{
	return fail(EBADF, "%s is lost: the program has closed the rank's descriptors",
		    ep->address);
}

/*
 * Whether the group goes on. It does not if the program has closed our descriptors: UCX's will have
 * gone with them, and it aborts when it finds that.
 */
bool ucx_intact(struct ucx *ucx)
{
	if (!ucx->ep->lost && !private_intact(ucx->epoll))
		ucx_halt(ucx, report_closed);
	return !ucx->ep->lost;
}

/* Let UCX move, looking up to @tries times, and send what is due. Whether anything moved. */
bool ucx_progress(struct ucx *ucx, unsigned int tries)
{
	struct worker *w = &ucx->worker;
	struct endpoint *ep = ucx->ep;
	uint32_t before = ep->work, work;

	if (unlikely(ep->lost))
		return false;
	if (unlikely(ucx->bulk.context) && bulk_progress(ucx))
		tries = 1;
	while (!(work = w->ucp->ucp_worker_progress(w->handle)) && --tries &&
	       !load_once(&ep->contenders))
		;
	ep->work += work;
	ucx->in_pass = false;
	if (unlikely(!rankset_empty(&ucx->untended) || w->failures))
		links_tend(ucx);
	if (unlikely(!list_empty(&w->strays)))
		worker_sweep(w);
	/* A put or get that moves is no event, since it is nothing to a poller. */
	if (unlikely(ucx->accessors) && ep->work != before && ep->sleepers)
		ucx_wake(&ucx->transport, false);
	return ep->work != before;
}

void ucx_poll(struct transport *t, enum poll_mode mode)
{
	int polls = mode == POLL_DRAIN ? DRAIN_POLLS : 1;
	struct ucx *ucx = to_ucx(t);

	/* Over TCP, each look is a system call. */
	if (mode == POLL_NEAR && ++ucx->near_polls % NEAR_PASSES && rankset_empty(&ucx->untended))
		return;
	/* The program may have closed descriptors since its last call. */
	if (unlikely(ucx->ep->in_background) && !ucx_intact(ucx))
		return;
	do
		ucx->in_pass = true;
	while (ucx_progress(ucx, mode == POLL_SPIN ? SPIN_TRIES : 1) && --polls &&
	       !endpoint_satisfied(ucx->ep));
	ucx->in_pass = false;
}

void ucx_wake(struct transport *t, bool pollers_too)
{
	struct ucx *ucx = to_ucx(t);

	futex_count(&ucx->wakes);
	private_signal(ucx->wake_fd);
	if (pollers_too)
		private_signal(ucx->poll_fd);
}

static int sleep_on_worker(struct ucx *ucx, int64_t deadline)
{
	struct endpoint *ep = ucx->ep;
	struct pollfd fds[] = { { ucx->wake_fd, POLLIN, 0 },
				{ ucx->worker.fd, POLLIN, 0 },
				{ ep->shared->background_fd, POLLIN, 0 } };
	int64_t left_ns = deadline - clock_now();
	struct timespec timeout;
	bool interrupted;

	/* Some of UCX's transports cannot be armed while a send waits for room. */
	if (bulk_arm_all(ucx))
		ucx->busy_arms = 0;
	else if (++ucx->busy_arms < BUSY_ARMS)
		return 0;
	else if (left_ns > NAP_NS)
		left_ns = NAP_NS;
	timeout = clock_timespec(left_ns > 0 ? left_ns : 0);

	ucx->caller_watches = true;
	endpoint_sleep(ep);
	interrupted = ppoll(fds, ARRAY_SIZE(fds),
			    deadline == NEVER && left_ns > NAP_NS ? NULL : &timeout, NULL) < 0 &&
		      errno == EINTR;
	endpoint_woken(ep);
	ucx->caller_watches = false;
	if ((fds[0].revents && !private_drain(ucx->wake_fd)) || (fds[1].revents & POLLNVAL))
		ucx_halt(ucx, report_closed);
	else if (fds[2].revents)
		ep->shared->ops->absorb(ep->shared);
	/* This wait may be over, so one of the others has to take the worker over. */
	if (ep->sleepers)
		futex_count(&ucx->wakes);
	return interrupted ? -EINTR : 0;
}

/* One caller sleeps on the worker and the region, and any others on the futex. */
int ucx_sleep(struct transport *t, uint32_t wakes, int64_t deadline)
{
	struct ucx *ucx = to_ucx(t);
	int ret;

	if (!ucx->caller_watches && !ucx->ep->lost) {
		/* An earlier sleeper may have taken that wake out of the eventfd. */
		if (!ucx_intact(ucx) || load_once(&ucx->wakes) != wakes)
			return 0;
		return sleep_on_worker(ucx, deadline);
	}
	endpoint_sleep(ucx->ep);
	ret = futex_sleep(&ucx->wakes, wakes, deadline);
	endpoint_woken(ucx->ep);
	return ret;
}

int ucx_arm(struct transport *t)
{
	struct ucx *ucx = to_ucx(t);

	if (!private_intact(ucx->poll_fd)) {
		ucx_halt(ucx, report_closed);
		return -EBADF;
	}
	private_drain(ucx->poll_fd);
	return 0;
}

void ucx_notify(struct transport *t)
{
	private_signal(to_ucx(t)->poll_fd);
}

bool ucx_arm_background(struct transport *t)
{
	struct ucx *ucx = to_ucx(t);

	return !ucx_intact(ucx) || bulk_arm_all(ucx);
}

static int check_pending(struct endpoint *ep UNUSED, struct waiter *waiter)
{
	const struct ucx_waiter *wait = container_of(waiter, struct ucx_waiter, waiter);

	return wait->pending(wait->ucx) ? -EINPROGRESS : 0;
}

/* A join's or a leave's wait until nothing is @pending. Whether that came in time. */
bool ucx_await(struct ucx *ucx, bool (*pending)(const struct ucx *ucx), int64_t timeout_ns)
{
	struct ucx_waiter wait = { { .check = check_pending, .uninterruptible = true },
				   ucx,
				   pending };
	int ret;

	ucx->greeting = true;
	ret = endpoint_wait(ucx->ep, &wait.waiter, timeout_ns);
	ucx->greeting = false;
	return !ret;
}
