/* SPDX-License-Identifier: MIT */
/* Receives that wait for a message, found by sender and tag in the order of their posting. */
#ifndef MSG_POSTED_H
#define MSG_POSTED_H

#include "msg/request.h"

#define POSTED_MASKS 16

struct posted {
	struct list all; /* by order, once posted_first() has been called */
	bool unsorted;
	struct keyed table;
	/* The tag masks in use. The first is always 0, and also takes those that find no place. */
	struct {
		uint64_t mask;
		size_t users;
	} masks[POSTED_MASKS];
	unsigned int mask_count;
};

void posted_init(struct posted *posted);
void posted_destroy(struct posted *posted);
void posted_add(struct posted *posted, struct shmbell_request *request);
/* Does nothing if @request is not posted. */
void posted_del(struct posted *posted, struct shmbell_request *request);
struct shmbell_request *posted_find(struct posted *posted, const struct envelope *envelope);
void posted_restore_order(struct posted *posted);

static inline struct shmbell_request *posted_first(struct posted *posted)
{
	if (unlikely(posted->unsorted))
		posted_restore_order(posted);
	return list_first(&posted->all, struct shmbell_request, node);
}

#endif
