// SPDX-License-Identifier: MIT
#include "msg/request.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/error.h"
#include "msg/msg.h"

#define MEMORY_RETRY (10 * MILLISECOND)

_Static_assert(ACTIVITY_CLAIM - ACTIVITY_SEND == REQUEST_CLAIM, "in the same order");

struct request_waiter {
	struct waiter waiter;
	struct shmbell_request *request;
};

static const char *const call_names[] = {
	[REQUEST_SEND] = "send",
	[REQUEST_RECV] = "receive",
	[REQUEST_PROBE] = "probe",
	[REQUEST_CLAIM] = "claim",
};

/* Word what @request's descriptors have caused. */
static int descriptors_failed(struct endpoint *ep, const struct shmbell_request *request)
{
	const char *call = call_names[request->kind];
	int error = -request->result;

	if (error == EMSGSIZE)
		return fail(
			error,
			"receive on %s: the message from %s has %u descriptors, and there is room "
			"for %u",
			ep->address, endpoint_peer_text(ep, request->status.peer).s,
			request->descriptors->count, request->descriptors->room);
	if (error == ETOOMANYREFS)
		return fail(error, "send on %s: this user has too many descriptors under way",
			    ep->address);
	return fail(error, "%s on %s: cannot pass the descriptors: %s", call, ep->address,
		    text_errno(error).s);
}

static NOINLINE int set_error(struct endpoint *ep, const struct shmbell_request *request)
{
	const struct shmbell_status *status = &request->status;
	const char *call = call_names[request->kind];

	switch (request->result) {
	case -EMSGSIZE:
		if (request->descriptors && status->bytes <= request->bytes)
			return descriptors_failed(ep, request);
		return fail(EMSGSIZE,
			    "receive on %s: the message from %s has %" PRIu64
			    " bytes, and the buffer %zu",
			    ep->address, endpoint_peer_text(ep, status->peer).s, status->bytes,
			    request->bytes);
	case -ENOMSG:
		return fail(ENOMSG, "receive on %s: %s withdrew the claimed message", ep->address,
			    endpoint_peer_text(ep, status->peer).s);
	case -ENOMEM:
		return fail(ENOMEM, "%s on %s: out of memory", call, ep->address);
	case -ECANCELED:
		return fail(ECANCELED, "%s on %s was cancelled", call, ep->address);
	default:
		if (request->descriptors && !is_end(request->result) &&
		    request->result != -EPROTO && request->result != -EINVAL)
			return descriptors_failed(ep, request);
		return msg_peer_failed(ep, call, request->result, status->peer);
	}
}

int request_report(struct endpoint *ep, const struct shmbell_request *request,
		   struct shmbell_status *status)
{
	if (status)
		*status = request->status;
	if (likely(!request->result))
		return 0;
	return request->kind == REQUEST_COLLECTIVE ? request->ops->report(request) :
						     set_error(ep, request);
}

int request_unfinished(struct endpoint *ep, const struct shmbell_request *request, int error,
		       int64_t timeout_ns)
{
	int rank = request->status.rank;
	const char *call;

	if (request->kind == REQUEST_COLLECTIVE)
		return request->ops->unfinished(request, error, timeout_ns);
	call = call_names[request->kind];
	if (error == -ENOBUFS)
		return fail(ENOBUFS,
			    "%s on %s is stuck behind unmatched messages, which fill %" PRIu64
			    " of the store's %s",
			    call, ep->address, ep->msg->match.store.used,
			    text_bytes(ep->store_bytes).s);
	return endpoint_wait_failed(ep, call, error, timeout_ns,
				    rank < 0 ? "a message from any rank" :
					       endpoint_label(ep, rank));
}

void request_start(struct endpoint *ep, struct shmbell_request *request)
{
	if (request->kind == REQUEST_SEND)
		send_start(ep->msg, request);
	else
		receive_start(ep->msg, request);
	request->pending = !request_done(request);
}

int request_cancel(struct endpoint *ep, struct shmbell_request *request)
{
	if (request->kind != REQUEST_SEND)
		return match_cancel(&ep->msg->match, request);
	send_cancel(ep->msg, request);
	return 0;
}

int request_check(struct endpoint *ep, const struct shmbell_request *request, struct waiter *waiter)
{
	if (request_done(request))
		return 0;
	if (request->kind == REQUEST_COLLECTIVE) {
		request->ops->describe(request, waiter);
		return -EINPROGRESS;
	}
	activity_about(&waiter->subject, (enum activity_call)(ACTIVITY_SEND + request->kind),
		       request->status.rank, request->tag);
	waiter->due = request->kind == REQUEST_SEND || request->message;
	return match_stuck(&ep->msg->match, request) ? -ENOBUFS : -EINPROGRESS;
}

static struct shmbell_request *request_of(struct waiter *waiter)
{
	return container_of(waiter, struct request_waiter, waiter)->request;
}

static int check(struct endpoint *ep, struct waiter *waiter)
{
	return request_check(ep, request_of(waiter), waiter);
}

/* A blocked receive from any rank must not wait for one sender while another has a message. */
static bool stalled(struct endpoint *ep, struct waiter *waiter)
{
	return match_unstall(&ep->msg->match, request_of(waiter));
}

/* A sleep leaves caches and branch predictors cold, and a whole pass then takes microseconds. */
static bool woken(struct endpoint *ep, struct waiter *waiter)
{
	return receive_woken(ep->msg, request_of(waiter));
}

int request_wait(struct endpoint *ep, struct shmbell_request *request, int64_t timeout_ns)
{
	struct request_waiter wait = { { .check = check, .result = &request->result }, request };

	if (request->kind == REQUEST_RECV && request->blocking) {
		wait.waiter.stalled = stalled;
		wait.waiter.woken = woken;
	}
	return endpoint_wait(ep, &wait.waiter, timeout_ns);
}

static int check_done(struct endpoint *ep, struct waiter *waiter)
{
	return check(ep, waiter) ? -EINPROGRESS : 0;
}

void request_give_up(struct endpoint *ep, struct shmbell_request *request)
{
	struct request_waiter wait = { { .check = check_done, .uninterruptible = true }, request };

	request->pending = false; /* giving up is no news to other threads */
	while (!request_done(request) && request_cancel(ep, request)) {
		request->pending = true;
		endpoint_wait(ep, &wait.waiter, MEMORY_RETRY);
	}
}

int request_run(struct endpoint *ep, struct shmbell_request *request, struct shmbell_status *status,
		int64_t timeout_ns)
{
	int ret;

	request->blocking = true;
	request->only_try = !timeout_ns;
	request_start(ep, request);
	ret = request->pending ? request_wait(ep, request, timeout_ns) : 0;
	if (unlikely(ret)) {
		ret = request_unfinished(ep, request, ret, timeout_ns);
		request_give_up(ep, request);
		if (request->result == -ECANCELED)
			return ret;
	}
	return request_report(ep, request, status);
}
