// SPDX-License-Identifier: MIT
/* Reaching a rank's memory: put, get and the way of the atomics. Registering buffers. */
#include "group/access.h"

#include <inttypes.h>

#include <shmbell/access.h>

static int check_range(const struct shmbell_group *group, const char *call, uint64_t offset,
		       size_t bytes)
{
	size_t size = 0;

	group->ep->shared->ops->memory(group->ep->shared, group->ep->rank, &size);
	if (offset > size || bytes > size - offset)
		return fail(ERANGE,
			    "%s on %s: %zu bytes at offset %" PRIu64
			    " do not lie within a rank's memory of %zu bytes",
			    call, group->ep->address, bytes, offset, size);
	return 0;
}

int check_word(const struct shmbell_group *group, const char *call, uint64_t offset)
{
	if (offset % WORD_BYTES)
		return fail(EINVAL, "%s on %s: the word's offset %" PRIu64 " is no multiple of 8",
			    call, group->ep->address, offset);
	return check_range(group, call, offset, WORD_BYTES);
}

static int check_access(struct shmbell_group *group, const char *call, shmbell_peer peer,
			const struct access *access, int64_t timeout_ns)
{
	int ret = check_call(group, call, SHMBELL_FEATURE_PUT_GET, timeout_ns);

	ret = ret ?: check_peer(group, call, peer, 0);
	ret = ret ?: check_buffer(group, call, access->source ?: access->target, access->bytes);
	ret = ret ?: check_range(group, call, access->offset, access->bytes);
	if (!ret && access->atomic.kind)
		ret = check_word(group, call, access->atomic.offset);
	return ret;
}

/* Under the lock, on mapped memory: do the atomic, if any, and tell the owner what was written. */
static int finish(struct endpoint *ep, int rank, struct access *access, bool awaited)
{
	struct transport *t = ep->shared;
	size_t size;

	if (access->atomic.kind) {
		access->old = atomic_apply(&access->atomic, t->ops->memory(t, rank, &size));
		/* Pairs with awaited_add(), and with the fences of the owner's sleep and arm. */
		full_fence();
		awaited |= awaited_overlaps(t->ops->awaited(t, rank), access->atomic.offset,
					    WORD_BYTES);
	}
	ep->progress->rang = true;
	t->ops->written(t, rank, awaited);
	return 0;
}

/* Gives 1 if the memory is mapped and there are bytes, so that the caller has to copy. */
static int transfer(struct shmbell_group *group, const char *call, shmbell_peer peer,
		    struct access *access, int64_t timeout_ns)
{
	struct endpoint *ep = group->ep;
	int rank = peer_rank(peer), ret;
	struct transport *t;

	endpoint_refresh_region(ep);
	t = ep->peers[rank].transport;
	ret = group_resolve(group, &peer);
	if (!ret && t != ep->shared)
		ret = t->ops->access(t, peer, access, timeout_ns);
	else if (!ret)
		ret = -EXDEV;
	if (ret == -EXDEV) {
		if (!access->atomic.kind)
			return access->bytes != 0;
		/* As after a ring, the region has to last until a late owner has come. */
		rankset_add(&engine_of(ep)->rung, rank);
		return access->bytes ? 1 : finish(ep, rank, access, false);
	}
	if (!ret && access->atomic.kind)
		ep->progress->rang = true;
	if (ret == -ENOMEM)
		return fail(ENOMEM, "%s on %s: out of memory", call, ep->address);
	if (wait_ended(ret))
		return endpoint_wait_failed(ep, call, ret, timeout_ns, endpoint_label(ep, rank));
	return ret ? msg_peer_failed(ep, call, ret, peer) : 0;
}

/*
 * Runs without the lock, so that a long copy holds up no other thread. A get needs no fence: the
 * ring, message or wait before it is an acquire.
 */
static int copy(struct shmbell_group *group, int rank, struct access *access)
{
	struct transport *t = group->ep->shared;
	size_t size;
	char *memory = t->ops->memory(t, rank, &size);
	bool awaited;

	if (access->target)
		memmove(access->target, memory + access->offset, access->bytes);
	if (!access->source)
		return 0;
	put_apply(memory, access->offset, access->source, access->bytes);
	/* Pairs with awaited_add(), and with the fences of the owner's sleep and arm. */
	full_fence();
	awaited = awaited_overlaps(t->ops->awaited(t, rank), access->offset, access->bytes);
	if (!awaited && !access->atomic.kind)
		return 0;
	return locked(group, finish(group->ep, rank, access, awaited));
}

int group_access(struct shmbell_group *group, const char *call, shmbell_peer peer,
		 struct access *access, int64_t timeout_ns)
{
	int ret = check_access(group, call, peer, access, timeout_ns);

	if (ret)
		return ret;
	peer = group_to_endpoint(group, peer);
	ret = locked(group, transfer(group, call, peer, access, timeout_ns));
	return ret > 0 ? copy(group, peer_rank(peer), access) : ret;
}

int shmbell_put(struct shmbell_group *group, shmbell_peer to, uint64_t offset, const void *data,
		size_t bytes, int64_t timeout_ns)
{
	struct access access = { .source = data, .offset = offset, .bytes = bytes };

	return group_access(group, "put", to, &access, timeout_ns);
}

int shmbell_get(struct shmbell_group *group, shmbell_peer from, uint64_t offset, void *data,
		size_t bytes, int64_t timeout_ns)
{
	struct access access = { .target = data, .offset = offset, .bytes = bytes };

	return group_access(group, "get", from, &access, timeout_ns);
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
