/* SPDX-License-Identifier: MIT */
/* A request that outlives the call that started it. */
#ifndef GROUP_OWNED_H
#define GROUP_OWNED_H

#include "group/check.h"

struct owned_request {
	struct list node; /* in the group's requests */
	struct shmbell_request request;
	struct iovec iov[];
};

static inline int check_handle(const struct shmbell_group *group, const char *call,
			       const void *handle)
{
	return handle ? 0 : refuse(group, call, "the handle is NULL");
}

#endif
