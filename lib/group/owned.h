/* SPDX-License-Identifier: MIT */
/* A request that outlives the call that started it. */
#ifndef GROUP_OWNED_H
#define GROUP_OWNED_H

#include "group/check.h"

struct owned_request {
	struct list node; /* in the group's requests */
	struct shmbell_request request;
	uint64_t room[]; /* for a send's pieces, or a collective and its sizes */
};

/* These set the error text. The second takes @owned, which is initialised or has its collective. */
int owned_allocate(const struct shmbell_group *group, const char *call, size_t room,
		   struct owned_request **owned);
int owned_start(struct shmbell_group *group, struct owned_request *owned,
		struct shmbell_request **request);

static inline int check_handle(const struct shmbell_group *group, const char *call,
			       const void *handle)
{
	return handle ? 0 : refuse(group, call, "the handle is NULL");
}

#endif
