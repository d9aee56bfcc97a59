// SPDX-License-Identifier: MIT
/* Waiting for requests, collecting them and cancelling them. */
#include <stdlib.h>

#include <shmbell/request.h>

#include "group/owned.h"

#define WAITING "waiting for requests"

struct set_waiter {
	struct waiter waiter;
	struct shmbell_request **requests;
	size_t count;
	size_t first; /* those before it are NULL, or for a wait for all, complete */
	bool all;
	uint32_t events; /* at the latest look at each; a completion counts them up */
	struct shmbell_request *stuck;
};

static int collect(struct shmbell_group *group, struct shmbell_request **request,
		   struct shmbell_status *status)
{
	struct owned_request *owned = container_of(*request, struct owned_request, request);
	int ret = request_report(group->ep, *request, status);

	group_status(group, status);
	list_del(&owned->node);
	free(owned);
	*request = NULL;
	return ret;
}

static int collect_at(struct shmbell_group *group, struct shmbell_request **requests, size_t index,
		      struct shmbell_completion *completion)
{
	*completion = (struct shmbell_completion){ .index = index };
	if (requests[index])
		completion->result = collect(group, &requests[index], &completion->status);
	return completion->result;
}

static int wait_one(struct shmbell_group *group, struct shmbell_request **request,
		    struct shmbell_status *status, int64_t timeout_ns)
{
	int ret = request_done(*request) ? 0 : request_wait(group->ep, *request, timeout_ns);

	return ret ? request_unfinished(group->ep, *request, ret, timeout_ns) :
		     collect(group, request, status);
}

int shmbell_request_wait(struct shmbell_group *group, struct shmbell_request **request,
			 struct shmbell_status *status, int64_t timeout_ns)
{
	const char *call = "waiting for a request";
	int ret = check_call(group, call, 0, timeout_ns);

	ret = ret ?: check_handle(group, call, request ? *request : NULL);
	return ret ?: locked(group, wait_one(group, request, status, timeout_ns));
}

/* One of the requests that cannot go on until other messages are received, or NULL. */
static struct shmbell_request *find_stuck(const struct match *match,
					  struct shmbell_request **requests, size_t count)
{
	for (size_t i = 0; i < count && match_crowded(match); i++)
		if (requests[i] && !request_done(requests[i]) && match_stuck(match, requests[i]))
			return requests[i];
	return NULL;
}

/* Collect up to @capacity that are complete, and give how many. */
static int collect_some(struct shmbell_group *group, struct shmbell_request **requests,
			size_t count, struct shmbell_completion *completions, size_t capacity)
{
	size_t found = 0;

	for (size_t i = 0; i < count && found < capacity; i++)
		if (requests[i] && request_done(requests[i]))
			collect_at(group, requests, i, &completions[found++]);
	return (int)found;
}

static int test_some(struct shmbell_group *group, struct shmbell_request **requests, size_t count,
		     struct shmbell_completion *completions, size_t capacity)
{
	struct shmbell_request *stuck;
	int found;

	progress_call(group->ep);
	found = collect_some(group, requests, count, completions, min_u64(capacity, INT32_MAX));
	stuck = found ? NULL : find_stuck(&group->ep->msg->match, requests, count);
	return stuck ? request_unfinished(group->ep, stuck, -ENOBUFS, 0) : found;
}

int shmbell_request_test_some(struct shmbell_group *group, struct shmbell_request **requests,
			      size_t count, struct shmbell_completion *completions, size_t capacity)
{
	const char *call = "testing requests";
	int ret = check_call(group, call, 0, 0);

	ret = ret ?: check_buffer(group, call, requests, count);
	ret = ret ?: check_buffer(group, call, completions, capacity);
	return ret ?: locked(group, test_some(group, requests, count, completions, capacity));
}

/* Whether the wait is over. */
static bool look(struct set_waiter *set)
{
	struct shmbell_request **requests = set->requests;

	while (set->first < set->count &&
	       (!requests[set->first] || (set->all && request_done(requests[set->first]))))
		set->first++;
	for (size_t i = set->first; !set->all && i < set->count; i++)
		if (requests[i] && request_done(requests[i]))
			return true;
	return set->first == set->count;
}

static int check_set(struct endpoint *ep, struct waiter *waiter)
{
	struct set_waiter *set = container_of(waiter, struct set_waiter, waiter);

	if (set->events != ep->events && look(set))
		return 0;
	set->events = ep->events;
	request_check(ep, set->requests[set->first], waiter);
	set->stuck =
		find_stuck(&ep->msg->match, set->requests + set->first, set->count - set->first);
	return set->stuck ? -ENOBUFS : -EINPROGRESS;
}

static int await_set(struct endpoint *ep, struct shmbell_request **requests, size_t count, bool all,
		     int64_t timeout_ns)
{
	struct set_waiter set = { .waiter.check = check_set,
				  .requests = requests,
				  .count = count,
				  .all = all,
				  .events = ep->events };
	int ret = look(&set) ? 0 : endpoint_wait(ep, &set.waiter, timeout_ns);

	return ret ? request_unfinished(ep, set.stuck ?: requests[set.first], ret, timeout_ns) : 0;
}

static int wait_any(struct shmbell_group *group, struct shmbell_request **requests, size_t count,
		    struct shmbell_completion *completion, int64_t timeout_ns)
{
	int ret = await_set(group->ep, requests, count, false, timeout_ns);

	return ret ?: collect_some(group, requests, count, completion, 1);
}

int shmbell_request_wait_any(struct shmbell_group *group, struct shmbell_request **requests,
			     size_t count, struct shmbell_completion *completion,
			     int64_t timeout_ns)
{
	int ret = check_call(group, WAITING, 0, timeout_ns);

	ret = ret ?: check_buffer(group, WAITING, requests, count);
	ret = ret ?: check_buffer(group, WAITING, completion, 1);
	return ret ?: locked(group, wait_any(group, requests, count, completion, timeout_ns));
}

static int wait_all(struct shmbell_group *group, struct shmbell_request **requests, size_t count,
		    struct shmbell_completion *completions, int64_t timeout_ns)
{
	int ret = await_set(group->ep, requests, count, true, timeout_ns);
	struct shmbell_completion ignored;

	if (ret)
		return ret;
	/* Backwards, so that the error text is the first failure's. */
	while (count--)
		ret = collect_at(group, requests, count, completions ? &completions[count] : &ignored) ?:
			      ret;
	return ret;
}

int shmbell_request_wait_all(struct shmbell_group *group, struct shmbell_request **requests,
			     size_t count, struct shmbell_completion *completions,
			     int64_t timeout_ns)
{
	int ret = check_call(group, WAITING, 0, timeout_ns);

	ret = ret ?: check_buffer(group, WAITING, requests, count);
	return ret ?: locked(group, wait_all(group, requests, count, completions, timeout_ns));
}

static int cancel(struct endpoint *ep, struct shmbell_request *request)
{
	if (request_done(request))
		return fail(EALREADY, "cancel on %s: the request is complete", ep->address);
	if (request->kind == REQUEST_COLLECTIVE)
		return fail(EOPNOTSUPP, "cancel on %s: only a regroup can cancel a collective",
			    ep->address);
	if (request_cancel(ep, request))
		return fail(ENOMEM, "cancel on %s: there is no memory to keep the message of %s",
			    ep->address, text_bytes(request->status.bytes).s);
	if (request->result != -ECANCELED)
		return fail(EALREADY, "cancel on %s: the request is complete", ep->address);
	return 0;
}

int shmbell_request_cancel(struct shmbell_group *group, struct shmbell_request *request)
{
	int ret = check_call(group, "cancel", 0, 0);

	ret = ret ?: check_handle(group, "cancel", request);
	return ret ?: locked(group, cancel(group->ep, request));
}
