// SPDX-License-Identifier: MIT
#include "group/owned.h"

#include <stdlib.h>

int owned_allocate(const struct shmbell_group *group, const char *call, size_t room,
		   struct owned_request **owned)
{
	*owned = malloc(sizeof(**owned) + room);
	return *owned ? 0 : fail(ENOMEM, "%s on %s: out of memory", call, group->ep->address);
}

static int start(struct shmbell_group *group, struct shmbell_request *request)
{
	bool claimed = request->kind == REQUEST_RECV && request->message;

	if (request->kind == REQUEST_COLLECTIVE)
		return coll_start(group->coll, request->collective);
	request_start(group->ep, request);
	return claimed && request->result == -EMSGSIZE ? request_report(group->ep, request, NULL) :
							 0;
}

/* Unlike locked(), it keeps its result: a later loss is the request's to report. */
int owned_start(struct shmbell_group *group, struct owned_request *owned,
		struct shmbell_request **request)
{
	struct endpoint *ep = group->ep;
	int ret;

	endpoint_lock(ep);
	ret = check_lost(ep) ?: background_prepare(ep->progress);
	ret = ret ?: start(group, &owned->request);
	if (ret) {
		free(owned);
	} else {
		endpoint_stir(ep);
		if (owned->request.pending)
			owned->request.background = background_add_request(ep->progress);
		list_add_tail(&owned->node, &group->requests);
		*request = &owned->request;
	}
	endpoint_unlock(ep);
	return ret;
}
