// SPDX-License-Identifier: MIT
/* Exporting memory as a dma-buf. */
#include <shmbell/dmabuf.h>

#include <unistd.h>

#include "buffer/range.h"
#include "group/loan.h"

/* Where the range is in the pools' space, if it is in a buffer or frame that the caller has; or 0. */
static uint64_t pool_offset(struct endpoint *ep, const char *data, size_t bytes)
{
	const struct holding *hold;
	uint64_t offset;

	endpoint_lock(ep);
	hold = hold_around(ep->loans, data, bytes, (size_t)getpagesize());
	offset = hold ? view_offset(hold->view, data) : 0;
	endpoint_unlock(ep);
	return offset;
}

int shmbell_export(struct shmbell_group *group, const void *data, size_t bytes, uint32_t flags)
{
	int ret = check_call(group, "export", SHMBELL_FEATURE_DMABUF, 0);

	if (!ret && (flags & ~SHMBELL_EXPORT_READ_ONLY))
		return fail(EOPNOTSUPP, "export on %s: the flags %#x are unknown",
			    group->ep->address, flags & ~SHMBELL_EXPORT_READ_ONLY);
	if (ret)
		return ret;
	ret = locked(group, loan_pin(group->ep->loans, data, bytes));
	if (ret) {
		error_prefix("export on %s: ", group->ep->address);
		return ret;
	}
	return group->ep->transport->ops->export_dmabuf(
		group->ep->transport, data, pool_offset(group->ep, data, bytes), bytes, flags);
}
