// SPDX-License-Identifier: MIT
/* Put, get, and registering buffers. */
#include <inttypes.h>
#include <string.h>

#include <shmbell/access.h>

#include "group/check.h"

static int check_access(struct shmbell_group *group, const char *call, shmbell_peer peer,
			uint64_t offset, const void *data, size_t bytes, int64_t timeout_ns)
{
	int ret = check_call(group, call, SHMBELL_FEATURE_PUT_GET, timeout_ns);
	size_t size = 0;

	ret = ret ?: check_peer(group, call, peer, 0);
	ret = ret ?: check_buffer(group, call, data, bytes);
	if (ret)
		return ret;
	group->ep->transport->ops->memory(group->ep->transport, group->ep->rank, &size);
	if (offset > size || bytes > size - offset)
		return fail(ERANGE,
			    "%s on %s: %zu bytes at offset %" PRIu64
			    " do not lie within a rank's memory of %zu bytes",
			    call, group->ep->address, bytes, offset, size);
	return 0;
}

/* Gives 1 if the memory is mapped, so that the caller has to copy. */
static int transfer(struct endpoint *ep, const char *call, shmbell_peer peer, uint64_t offset,
		    const void *source, void *target, size_t bytes, int64_t timeout_ns)
{
	struct transport *t = ep->peers[peer_rank(peer)].transport;
	int ret;

	if (t->refreshes_cheaply)
		t->ops->refresh(t);
	ret = endpoint_resolve(ep, &peer);
	if (!ret && (!t->ops->access || peer_rank(peer) == ep->rank))
		return 1;
	ret = ret ?: t->ops->access(t, peer, offset, source, target, bytes, timeout_ns);
	if (ret == -ENOMEM)
		return fail(ENOMEM, "%s on %s: out of memory", call, ep->address);
	if (wait_ended(ret))
		return endpoint_wait_failed(ep, call, ret, timeout_ns,
					    endpoint_label(ep, peer_rank(peer)));
	return ret ? msg_peer_failed(ep, call, ret, peer) : 0;
}

/*
 * A copy runs without the lock, so that a long one holds up no other thread. It needs no fence: the
 * ring or message that follows a put is a release, and the one before a get an acquire.
 */
static int put_or_get(struct shmbell_group *group, const char *call, shmbell_peer peer,
		      uint64_t offset, const void *source, void *target, size_t bytes,
		      int64_t timeout_ns)
{
	int ret = check_access(group, call, peer, offset, source ?: target, bytes, timeout_ns);
	struct transport *t;
	size_t size;
	char *mapped;

	if (ret)
		return ret;
	peer = group_to_endpoint(group, peer);
	ret = locked(group,
		     transfer(group->ep, call, peer, offset, source, target, bytes, timeout_ns));
	if (ret <= 0 || !bytes)
		return ret < 0 ? ret : 0;
	t = group->ep->peers[peer_rank(peer)].transport;
	mapped = (char *)t->ops->memory(t, peer_rank(peer), &size) + offset;
	memmove(target ?: mapped, source ?: mapped, bytes);
	return 0;
}

int shmbell_put(struct shmbell_group *group, shmbell_peer to, uint64_t offset, const void *data,
		size_t bytes, int64_t timeout_ns)
{
	return put_or_get(group, "put", to, offset, data, NULL, bytes, timeout_ns);
}

int shmbell_get(struct shmbell_group *group, shmbell_peer from, uint64_t offset, void *data,
		size_t bytes, int64_t timeout_ns)
{
	return put_or_get(group, "get", from, offset, NULL, data, bytes, timeout_ns);
}

/* With @bytes 0, unregister. */
static int set_registered(struct endpoint *ep, const char *call, void *data, size_t bytes)
{
	int ret = 0;

	for (struct transport *t = ep->transport; !ret && t; t = t->next)
		if (t->ops->register_memory)
			ret = bytes ? t->ops->register_memory(t, data, bytes) :
				      t->ops->unregister_memory(t, data);
	if (ret)
		error_prefix("%s on %s: ", call, ep->address);
	return ret;
}

int shmbell_register(struct shmbell_group *group, void *data, size_t bytes)
{
	int ret = check_call(group, "register", SHMBELL_FEATURE_REGISTER, 0);

	ret = ret ?: check_buffer(group, "register", data, 1);
	if (ret)
		return ret;
	if (!bytes)
		return refuse(group, "register", "the buffer is empty");
	if (bytes > UINTPTR_MAX - (uintptr_t)data)
		return refuse(group, "register", "the buffer passes the end of the address space");
	return locked(group, set_registered(group->ep, "register", data, bytes));
}

int shmbell_unregister(struct shmbell_group *group, void *data)
{
	int ret = check_call(group, "unregister", SHMBELL_FEATURE_REGISTER, 0);

	ret = ret ?: check_buffer(group, "unregister", data, 1);
	return ret ?: locked(group, set_registered(group->ep, "unregister", data, 0));
}
