// SPDX-License-Identifier: MIT
/* Exporting memory as a dma-buf. */
#include <shmbell/dmabuf.h>

#include "group/check.h"

int shmbell_export(struct shmbell_group *group, const void *data, size_t bytes, uint32_t flags)
{
	int ret = check_call(group, "export", SHMBELL_FEATURE_DMABUF, 0);

	if (!ret && (flags & ~SHMBELL_EXPORT_READ_ONLY))
		return fail(EOPNOTSUPP, "export on %s: the flags %#x are unknown",
			    group->ep->address, flags & ~SHMBELL_EXPORT_READ_ONLY);
	return ret   ?:
		       group->ep->transport->ops->export_dmabuf(group->ep->transport, data, bytes,
								flags);
}
