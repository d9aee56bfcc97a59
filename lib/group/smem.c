// SPDX-License-Identifier: MIT
/* The calls that only smem: has. */
#include <shmbell/smem.h>

#include "transport/smem/device.h"
#include "group/check.h"

#define CONTEXT "setting the context"
#define REACH "reach"

static int check_smem(const struct shmbell_group *group, const char *call, int64_t timeout_ns)
{
	int ret = check_call(group, call, 0, timeout_ns);

	if (ret || smem_of(group->ep->transport))
		return ret;
	return fail(EOPNOTSUPP, "%s on %s: only smem: can do that", call, group->ep->address);
}

int shmbell_smem_set_context(struct shmbell_group *group, const void *data, size_t bytes,
			     int64_t timeout_ns)
{
	int ret = check_smem(group, CONTEXT, timeout_ns);

	ret = ret ?: check_buffer(group, CONTEXT, data, bytes);
	if (!ret && (!bytes || bytes > SHMBELL_SMEM_CONTEXT_BYTES))
		ret = fail(EINVAL, CONTEXT " on %s: it has %zu bytes, and must have 1 to %d",
			   group->ep->address, bytes, SHMBELL_SMEM_CONTEXT_BYTES);
	return ret   ?:
		       locked(group, smem_set_context(smem_of(group->ep->transport), data, bytes,
						      timeout_ns));
}

int shmbell_smem_reach(struct shmbell_group *group, int rank, uint32_t *ways)
{
	int ret = check_smem(group, REACH, 0) ?: check_peer(group, REACH, rank, 0);
	uint32_t ignored;

	return ret ?: smem_reach(smem_of(group->ep->transport), rank, ways ?: &ignored);
}
