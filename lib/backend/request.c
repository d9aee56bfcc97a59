// SPDX-License-Identifier: MIT
#include "backend/request.h"

#include <inttypes.h>

#include "backend/backend.h"
#include "base/error.h"

static const char *const call_names[] = {
	[REQUEST_SEND] = "send",
	[REQUEST_RECV] = "receive",
	[REQUEST_PROBE] = "probe",
	[REQUEST_CLAIM] = "claim",
};

/* @offered stays in the order in which its ids come round again, so only the first can be in the way. */
void request_offer(struct shmbell_request *request, struct list *offered, uint32_t *last)
{
	for (;;) {
		struct shmbell_request *first = list_first(offered, struct shmbell_request, node);

		request->id = ++*last ?: ++*last;
		if (!first || first->id != request->id)
			break;
		list_move_tail(&first->node, offered);
	}
	list_move_tail(&request->node, offered);
}

void request_gather(struct shmbell_request *request, void *to, size_t bytes,
		    void *(*copy)(void *to, const void *from, size_t bytes))
{
	request->sent += bytes;
	while (bytes) {
		size_t piece = min_u64(bytes, request->iov->iov_len - request->offset);

		if (piece)
			to = copy(to, (char *)request->iov->iov_base + request->offset, piece);
		bytes -= piece;
		request->offset += piece;
		if (request->offset == request->iov->iov_len) {
			request->iov++;
			request->offset = 0;
		}
	}
}

static NOINLINE int word_failure(struct shmbell_group *group, const struct shmbell_request *request)
{
	const struct shmbell_status *status = &request->status;
	const char *call = call_names[request->kind];

	switch (request->result) {
	case -EMSGSIZE:
		return fail(EMSGSIZE,
			    "receive on %s: the message from %s has %" PRIu64
			    " bytes, and the buffer %zu",
			    group->address, group_peer_text(group, status->peer).s, status->bytes,
			    request->bytes);
	case -ENOMSG:
		return fail(ENOMSG, "receive on %s: %s withdrew the claimed message",
			    group->address, group_peer_text(group, status->peer).s);
	case -ENOMEM:
		return fail(ENOMEM, "%s on %s: out of memory", call, group->address);
	case -ECANCELED:
		return fail(ECANCELED, "%s on %s was cancelled", call, group->address);
	default:
		return group_peer_failed(group, call, request->result, status->peer);
	}
}

int request_report(struct shmbell_group *group, const struct shmbell_request *request,
		   struct shmbell_status *status)
{
	if (status)
		*status = request->status;
	return request->result ? word_failure(group, request) : 0;
}

int request_unfinished(struct shmbell_group *group, const struct shmbell_request *request,
		       int error, int64_t timeout_ns)
{
	const char *call = call_names[request->kind];
	int rank = request->status.rank;

	if (error == -ENOBUFS)
		return fail(ENOBUFS,
			    "%s on %s is stuck behind unmatched messages, which fill %" PRIu64
			    " of the store's %s",
			    call, group->address, group->match.store.used,
			    text_bytes(group->match.store.limit).s);
	return group_wait_failed(group, call, error, timeout_ns,
				 rank < 0 ? "a message from any rank" : group_label(group, rank));
}

void request_start(struct shmbell_group *group, struct shmbell_request *request)
{
	group->ops->start(group, request);
	request->pending = request->result == -EINPROGRESS;
}

int request_run(struct shmbell_group *group, struct shmbell_request *request,
		struct shmbell_status *status, int64_t timeout_ns)
{
	int ret;

	request->blocking = true;
	request->only_try = !timeout_ns;
	request_start(group, request);
	ret = request->pending ? group->ops->finish(group, request, timeout_ns) : 0;
	if (likely(!ret))
		return request_report(group, request, status);
	ret = request_unfinished(group, request, ret, timeout_ns);
	request->pending = false; /* giving up is no news to other threads */
	group->ops->cancel(group, request);
	return ret;
}
