// SPDX-License-Identifier: MIT
/* The atomics, and put-with-signal. */
#include <shmbell/atomic.h>

#include "group/access.h"

static int fetch(struct shmbell_group *group, const char *call, shmbell_peer peer,
		 struct atomic atomic, uint64_t *old, int64_t timeout_ns)
{
	struct access access = { .atomic = atomic };
	int ret = group_access(group, call, peer, &access, timeout_ns);

	if (!ret && old)
		*old = access.old;
	return ret;
}

int shmbell_fetch_add(struct shmbell_group *group, shmbell_peer peer, uint64_t offset,
		      uint64_t value, uint64_t *old, int64_t timeout_ns)
{
	struct atomic atomic = { ATOMIC_ADD, offset, value, 0 };

	return fetch(group, "fetch_add", peer, atomic, old, timeout_ns);
}

int shmbell_swap(struct shmbell_group *group, shmbell_peer peer, uint64_t offset, uint64_t value,
		 uint64_t *old, int64_t timeout_ns)
{
	struct atomic atomic = { ATOMIC_SWAP, offset, value, 0 };

	return fetch(group, "swap", peer, atomic, old, timeout_ns);
}

int shmbell_compare_swap(struct shmbell_group *group, shmbell_peer peer, uint64_t offset,
			 uint64_t expected, uint64_t value, uint64_t *old, int64_t timeout_ns)
{
	struct atomic atomic = { ATOMIC_COMPARE_SWAP, offset, value, expected };

	return fetch(group, "compare_swap", peer, atomic, old, timeout_ns);
}

int shmbell_put_signal(struct shmbell_group *group, shmbell_peer to, uint64_t offset,
		       const void *data, size_t bytes, uint64_t signal_offset, uint64_t value,
		       int operation, int64_t timeout_ns)
{
	int ret = check_call(group, "put_signal", SHMBELL_FEATURE_PUT_GET, timeout_ns);
	struct access access = {
		.source = data,
		.offset = offset,
		.bytes = bytes,
		.atomic = { .kind = operation == SHMBELL_SIGNAL_ADD ? ATOMIC_ADD : ATOMIC_SWAP,
			    .offset = signal_offset,
			    .value = value },
	};

	if (!ret && operation != SHMBELL_SIGNAL_SET && operation != SHMBELL_SIGNAL_ADD)
		return fail(EINVAL, "put_signal on %s: the operation %d is unknown",
			    group->ep->address, operation);
	return ret ?: group_access(group, "put_signal", to, &access, timeout_ns);
}
