// SPDX-License-Identifier: MIT
/* Blocking send and receive. Each tries the backend's short path, and else runs a request. */
#include "group/check.h"

static NOINLINE int send_request(struct shmbell_group *group, shmbell_peer to, uint64_t tag,
				 const void *data, size_t bytes, int64_t timeout_ns)
{
	struct iovec iov = { .iov_base = (void *)data, .iov_len = bytes };
	struct shmbell_request request;

	request_init_send(&request, to, tag, &iov, bytes);
	return check_lost(group) ?: request_run(group, &request, NULL, timeout_ns);
}

int shmbell_send(struct shmbell_group *group, shmbell_peer to, uint64_t tag, const void *data,
		 size_t bytes, int64_t timeout_ns)
{
	int ret = check_send(group, to, tag, timeout_ns);

	ret = ret ?: check_buffer(group, "send", data, bytes);
	if (unlikely(ret))
		return ret;
	group_lock(group);
	if (unlikely(!group->ops->send_now(group, to, tag, data, bytes)))
		ret = send_request(group, to, tag, data, bytes, timeout_ns);
	ret = check_lost(group) ?: ret;
	group_unlock(group);
	return ret;
}

static NOINLINE int recv_request(struct shmbell_group *group, shmbell_peer from, uint64_t tag,
				 void *data, size_t capacity, struct shmbell_status *status,
				 int64_t timeout_ns)
{
	struct shmbell_request request;

	request_init_recv(&request, REQUEST_RECV, from, tag, UINT64_MAX, data, capacity);
	return check_lost(group) ?: request_run(group, &request, status, timeout_ns);
}

int shmbell_recv(struct shmbell_group *group, shmbell_peer from, uint64_t tag, void *data,
		 size_t capacity, struct shmbell_status *status, int64_t timeout_ns)
{
	int ret = check_receive(group, "receive", from, timeout_ns);

	ret = ret ?: check_buffer(group, "receive", data, capacity);
	if (unlikely(ret))
		return ret;
	group_lock(group);
	if (unlikely(!group->ops->recv_now(group, from, tag, data, capacity, status, timeout_ns)))
		ret = recv_request(group, from, tag, data, capacity, status, timeout_ns);
	ret = check_lost(group) ?: ret;
	group_unlock(group);
	return ret;
}
