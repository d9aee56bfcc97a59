// SPDX-License-Identifier: MIT
/* Starting requests; probes and claims. */
#include <string.h>

#include <shmbell/request.h>

#include "group/descriptor.h"
#include "group/owned.h"

static int check_iov(const struct shmbell_group *group, const struct iovec *iov, size_t count,
		     size_t *bytes)
{
	int ret = check_buffer(group, "send", iov, count);

	*bytes = 0;
	for (size_t i = 0; !ret && i < count; i++) {
		ret = check_buffer(group, "send", iov[i].iov_base, iov[i].iov_len);
		if (__builtin_add_overflow(*bytes, iov[i].iov_len, bytes))
			ret = refuse(group, "send", "the sum of the pieces' lengths overflows");
	}
	return ret;
}

int shmbell_sendv(struct shmbell_group *group, shmbell_peer to, uint64_t tag,
		  const struct iovec *iov, size_t count, int64_t timeout_ns)
{
	struct shmbell_request request;
	size_t bytes;
	int ret = check_send(group, to, tag, timeout_ns) ?: check_iov(group, iov, count, &bytes);

	if (ret)
		return ret;
	request_init_send(&request, &group->context, to, tag, iov, bytes);
	return locked(group, group_run(group, &request, NULL, timeout_ns));
}

int shmbell_isendv(struct shmbell_group *group, shmbell_peer to, uint64_t tag,
		   const struct iovec *iov, size_t count, struct shmbell_request **request)
{
	int ret = check_send(group, to, tag, 0) ?: check_handle(group, "send", request);
	struct owned_request *owned;
	size_t bytes;

	ret = ret ?: check_iov(group, iov, count, &bytes);
	ret = ret ?: owned_allocate(group, "send", count * sizeof(*iov), &owned);
	if (ret)
		return ret;
	if (count)
		memcpy(owned->room, iov, count * sizeof(*iov));
	request_init_send(&owned->request, &group->context, to, tag, (const void *)owned->room,
			  bytes);
	return owned_start(group, owned, request);
}

int shmbell_isend(struct shmbell_group *group, shmbell_peer to, uint64_t tag, const void *data,
		  size_t bytes, struct shmbell_request **request)
{
	const struct iovec iov = { .iov_base = (void *)data, .iov_len = bytes };

	return shmbell_isendv(group, to, tag, &iov, 1, request);
}

int shmbell_irecv(struct shmbell_group *group, shmbell_peer from, uint64_t tag, uint64_t mask,
		  void *data, size_t capacity, struct shmbell_request **request)
{
	int ret = check_receive(group, "receive", from, 0);
	struct owned_request *owned;

	ret = ret ?: check_buffer(group, "receive", data, capacity);
	ret = ret ?: check_handle(group, "receive", request);
	ret = ret ?: owned_allocate(group, "receive", 0, &owned);
	if (ret)
		return ret;
	request_init_recv(&owned->request, REQUEST_RECV, &group->context, from, tag, mask, data,
			  capacity);
	return owned_start(group, owned, request);
}

int shmbell_probe(struct shmbell_group *group, shmbell_peer from, uint64_t tag, uint64_t mask,
		  struct shmbell_status *status, int64_t timeout_ns)
{
	struct shmbell_request request;
	int ret = check_receive(group, "probe", from, timeout_ns);

	if (ret)
		return ret;
	request_init_recv(&request, REQUEST_PROBE, &group->context, from, tag, mask, NULL, 0);
	return locked(group, group_run(group, &request, status, timeout_ns));
}

int shmbell_claim(struct shmbell_group *group, shmbell_peer from, uint64_t tag, uint64_t mask,
		  struct shmbell_message **message, struct shmbell_status *status,
		  int64_t timeout_ns)
{
	struct shmbell_request request;
	int ret = check_receive(group, "claim", from, timeout_ns);

	ret = ret ?: check_handle(group, "claim", message);
	if (ret)
		return ret;
	request_init_recv(&request, REQUEST_CLAIM, &group->context, from, tag, mask, NULL, 0);
	ret = locked(group, group_run(group, &request, status, timeout_ns));
	*message = request.message;
	return ret;
}

static int check_claimed(const struct shmbell_group *group, struct shmbell_message **message,
			 const void *data, size_t capacity, int64_t timeout_ns)
{
	int ret = check_call(group, "receive", SHMBELL_FEATURE_MESSAGES, timeout_ns);

	ret = ret ?: check_handle(group, "receive", message ? *message : NULL);
	return ret ?: check_buffer(group, "receive", data, capacity);
}

/* A message's sender and tag never change, so they can be read without the lock. */
static void init_claimed(const struct shmbell_group *group, struct shmbell_request *request,
			 struct shmbell_message *message, void *data, size_t capacity)
{
	request_init_recv(request, REQUEST_RECV, &group->context,
			  group_from_endpoint(group, message->envelope.sender),
			  message->envelope.tag, UINT64_MAX, data, capacity);
	request->message = message;
}

/* The handle goes with the message, even if the call then reports that the group is lost. */
static int run_claimed(struct shmbell_group *group, struct shmbell_request *request,
		       struct shmbell_message **message, struct shmbell_status *status,
		       int64_t timeout_ns)
{
	int ret = group_run(group, request, status, timeout_ns);

	if (!ret || is_end(ret) || ret == -ENOMSG || ret == -EPROTO)
		*message = NULL;
	return ret;
}

int group_recv_claimed(struct shmbell_group *group, struct shmbell_message **message, void *data,
		       size_t capacity, struct descriptors *descriptors,
		       struct shmbell_status *status, int64_t timeout_ns)
{
	int ret = check_claimed(group, message, data, capacity, timeout_ns);
	struct shmbell_request request;

	if (ret)
		return ret;
	init_claimed(group, &request, *message, data, capacity);
	request.descriptors = descriptors;
	return locked(group, run_claimed(group, &request, message, status, timeout_ns));
}

int shmbell_recv_claimed(struct shmbell_group *group, struct shmbell_message **message, void *data,
			 size_t capacity, struct shmbell_status *status, int64_t timeout_ns)
{
	return group_recv_claimed(group, message, data, capacity, NULL, status, timeout_ns);
}

int shmbell_irecv_claimed(struct shmbell_group *group, struct shmbell_message **message, void *data,
			  size_t capacity, struct shmbell_request **request)
{
	int ret = check_claimed(group, message, data, capacity, 0);
	struct owned_request *owned;

	ret = ret ?: check_handle(group, "receive", request);
	ret = ret ?: owned_allocate(group, "receive", 0, &owned);
	if (ret)
		return ret;
	init_claimed(group, &owned->request, *message, data, capacity);
	ret = owned_start(group, owned, request);
	if (!ret)
		*message = NULL;
	return ret;
}

/* The pass asks the sender for what it still has. */
static int discard(struct shmbell_group *group, struct shmbell_message **message)
{
	match_discard(&group->ep->msg->match, *message);
	*message = NULL;
	progress_call(group->ep);
	return 0;
}

int shmbell_discard(struct shmbell_group *group, struct shmbell_message **message)
{
	int ret = check_call(group, "discard", SHMBELL_FEATURE_MESSAGES, 0);

	ret = ret ?: check_handle(group, "discard", message ? *message : NULL);
	return ret ?: locked(group, discard(group, message));
}
