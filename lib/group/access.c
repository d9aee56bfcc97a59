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
	group->ops->memory(group, group->rank, &size);
	if (offset > size || bytes > size - offset)
		return fail(ERANGE,
			    "%s on %s: %zu bytes at offset %" PRIu64
			    " do not lie within a rank's memory of %zu bytes",
			    call, group->address, bytes, offset, size);
	return 0;
}

static int check_holder(struct shmbell_group *group, const char *call, shmbell_peer peer)
{
	int ret;

	group->ops->refresh(group);
	ret = ends_resolve(&group->match.ends, &peer);
	return ret ? group_peer_failed(group, call, ret, peer) : 0;
}

static char *mapped(struct shmbell_group *group, shmbell_peer peer, uint64_t offset)
{
	size_t size;

	return (char *)group->ops->memory(group, peer_rank(peer), &size) + offset;
}

/*
 * The copies run without the lock, so that a long one holds up no other thread. They need no fence:
 * the ring or message that follows a put is a release, and the one before a get an acquire.
 */
int shmbell_put(struct shmbell_group *group, shmbell_peer to, uint64_t offset, const void *data,
		size_t bytes, int64_t timeout_ns)
{
	int ret = check_access(group, "put", to, offset, data, bytes, timeout_ns);

	if (ret)
		return ret;
	if (group->ops->put)
		return locked(group, group->ops->put(group, to, offset, data, bytes, timeout_ns));
	ret = locked(group, check_holder(group, "put", to));
	if (!ret && bytes)
		memmove(mapped(group, to, offset), data, bytes);
	return ret;
}

int shmbell_get(struct shmbell_group *group, shmbell_peer from, uint64_t offset, void *data,
		size_t bytes, int64_t timeout_ns)
{
	int ret = check_access(group, "get", from, offset, data, bytes, timeout_ns);

	if (ret)
		return ret;
	if (group->ops->get)
		return locked(group, group->ops->get(group, from, offset, data, bytes, timeout_ns));
	ret = locked(group, check_holder(group, "get", from));
	if (!ret && bytes)
		memmove(data, mapped(group, from, offset), bytes);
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
	if (!group->ops->register_memory)
		return 0;
	return locked(group, group->ops->register_memory(group, data, bytes));
}

int shmbell_unregister(struct shmbell_group *group, void *data)
{
	int ret = check_call(group, "unregister", SHMBELL_FEATURE_REGISTER, 0);

	ret = ret ?: check_buffer(group, "unregister", data, 1);
	if (ret || !group->ops->unregister_memory)
		return ret;
	return locked(group, group->ops->unregister_memory(group, data));
}
