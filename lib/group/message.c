// SPDX-License-Identifier: MIT
/* Blocking sends and receives. One alone tries the transport's short path, and else runs a request. */
#include "group/check.h"

int group_run(struct shmbell_group *group, struct shmbell_request *request,
	      struct shmbell_status *status, int64_t timeout_ns)
{
	int ret = request_run(group->ep, request, status, timeout_ns);

	if (request->result != -ECANCELED)
		group_status(group, status);
	return ret;
}

static NOINLINE int send_request(struct shmbell_group *group, shmbell_peer to, uint64_t tag,
				 const void *data, size_t bytes, int64_t timeout_ns)
{
	struct iovec iov = { .iov_base = (void *)data, .iov_len = bytes };
	int rank = peer_rank(group_to_endpoint(group, to)), ret;
	struct shmbell_request request;
	struct transport *t;

	request_init_send(&request, &group->context, to, tag, &iov, bytes);
	ret = check_lost(group->ep) ?: request_run(group->ep, &request, NULL, timeout_ns);
	t = group->ep->peers[rank].transport;
	if (!ret && timeout_ns && t->ops->settle)
		t->ops->settle(t, rank, timeout_ns);
	return ret;
}

static ALWAYS_INLINE bool send_now(struct endpoint *ep, shmbell_peer to, uint64_t tag,
				   const void *data, size_t bytes)
{
	const struct remote *remote = &ep->peers[peer_rank(to)];
	struct transport *t = remote->transport;

	if (unlikely(!remote->direct || (peer_exact(to) && to != remote->direct) ||
		     !t->ops->send_now(t, peer_rank(to), tag, data, bytes)))
		return false;
	activity_sent(ep->activity, bytes);
	return true;
}

int shmbell_send(struct shmbell_group *group, shmbell_peer to, uint64_t tag, const void *data,
		 size_t bytes, int64_t timeout_ns)
{
	int ret = check_send(group, to, tag, timeout_ns);
	struct endpoint *ep;

	ret = ret ?: check_buffer(group, "send", data, bytes);
	if (unlikely(ret))
		return ret;
	ep = group->ep;
	endpoint_lock(ep);
	if (unlikely(group->context.id || !send_now(ep, to, tag, data, bytes)))
		ret = send_request(group, to, tag, data, bytes, timeout_ns);
	ret = check_lost(ep) ?: ret;
	endpoint_unlock(ep);
	return ret;
}

static NOINLINE int recv_request(struct shmbell_group *group, const struct short_recv *recv,
				 int64_t timeout_ns)
{
	struct shmbell_request request;

	request_init_recv(&request, REQUEST_RECV, &group->context, recv->from, recv->tag,
			  UINT64_MAX, recv->data, recv->capacity);
	return check_lost(group->ep) ?: group_run(group, &request, recv->status, timeout_ns);
}

int shmbell_recv(struct shmbell_group *group, shmbell_peer from, uint64_t tag, void *data,
		 size_t capacity, struct shmbell_status *status, int64_t timeout_ns)
{
	int ret = check_receive(group, "receive", from, timeout_ns);
	struct short_recv recv;
	struct endpoint *ep;

	ret = ret ?: check_buffer(group, "receive", data, capacity);
	if (unlikely(ret))
		return ret;
	/* Member by member, and ahead of the lock: each store and saved register shows in the rate. */
	recv.from = from;
	recv.tag = tag;
	recv.data = data;
	recv.capacity = capacity;
	recv.status = status;
	ep = group->ep;
	endpoint_lock(ep);
	recv.spins = timeout_ns ? progress_short_spins(ep) : 0;
	if (likely(!group->context.id && list_empty(&ep->msg->match.posted.all) &&
		   receive_now(ep, &recv)))
		activity_received(ep->activity, recv.bytes);
	else
		ret = recv_request(group, &recv, timeout_ns);
	ret = check_lost(ep) ?: ret;
	endpoint_unlock(ep);
	return ret;
}

struct swap {
	struct waiter waiter;
	struct shmbell_request send, recv;
};

static bool failed(const struct shmbell_request *request)
{
	return request->result && request_done(request);
}

static int check_swap(struct endpoint *ep, struct waiter *waiter)
{
	struct swap *swap = container_of(waiter, struct swap, waiter);

	if (failed(&swap->send) || failed(&swap->recv))
		return 0;
	/* The pass may stop for the half that is left. */
	waiter->result = request_done(&swap->send) ? &swap->recv.result : NULL;
	return request_check(ep, &swap->recv, waiter) ?: request_check(ep, &swap->send, waiter);
}

static int run_swap(struct endpoint *ep, struct swap *swap, struct shmbell_status *status,
		    int64_t timeout_ns)
{
	struct shmbell_request *send = &swap->send, *recv = &swap->recv, *first = recv;
	int ret = 0;

	send->blocking = true;
	send->only_try = recv->only_try = !timeout_ns;
	request_start(ep, recv);
	if (failed(recv))
		send->result = -ECANCELED;
	else
		request_start(ep, send);
	if (check_swap(ep, &swap->waiter))
		ret = endpoint_wait(ep, &swap->waiter, timeout_ns);
	if (ret)
		request_unfinished(ep, request_done(recv) ? send : recv, ret, timeout_ns);
	else if (failed(send) && !failed(recv))
		first = send;
	request_give_up(ep, send);
	request_give_up(ep, recv);
	/* A receive that could not give up may have been all that was missing. */
	if (!ret || (!send->result && !recv->result))
		ret = request_report(ep, first, NULL);
	*status = recv->result ? first->status : recv->status;
	status->flags |= (send->result ? 0 : SHMBELL_STATUS_SENT) |
			 (recv->result ? 0 : SHMBELL_STATUS_RECEIVED);
	return ret;
}

int shmbell_sendrecv(struct shmbell_group *group, shmbell_peer to, uint64_t send_tag,
		     const void *out, size_t bytes, shmbell_peer from, uint64_t recv_tag, void *in,
		     size_t capacity, struct shmbell_status *status, int64_t timeout_ns)
{
	struct iovec iov = { .iov_base = (void *)out, .iov_len = bytes };
	int ret = check_send(group, to, send_tag, timeout_ns);
	struct swap swap = { .waiter.check = check_swap };
	struct shmbell_status ignored;

	status = status ?: &ignored;
	*status = (struct shmbell_status){ .peer = SHMBELL_ANY_RANK, .rank = SHMBELL_ANY_RANK };
	ret = ret ?: check_buffer(group, "send", out, bytes);
	ret = ret ?: check_peer(group, "receive", from, SHMBELL_ANY_RANK);
	ret = ret ?: check_buffer(group, "receive", in, capacity);
	if (ret)
		return ret;
	request_init_send(&swap.send, &group->context, to, send_tag, &iov, bytes);
	request_init_recv(&swap.recv, REQUEST_RECV, &group->context, from, recv_tag, UINT64_MAX, in,
			  capacity);
	ret = locked(group, run_swap(group->ep, &swap, status, timeout_ns));
	group_status(group, status);
	return ret;
}
