/* SPDX-License-Identifier: MIT */
/* Describing a collective from its public arguments, and running it. All set the error text. */
#ifndef GROUP_COLLECTIVE_H
#define GROUP_COLLECTIVE_H

#include <shmbell/collective.h>

#include "group/check.h"

/* A buffer with a block for each rank, as the caller has given it. */
struct parts {
	struct blocks blocks;
	bool uneven;
};

static ALWAYS_INLINE struct parts even(const void *data, size_t bytes)
{
	return (struct parts){ { .data = (char *)data, .bytes = bytes, .stride = bytes }, false };
}

static ALWAYS_INLINE struct parts uneven(const void *data, const size_t *counts,
					 const size_t *offsets)
{
	return (struct parts){ { (char *)data, 1, 0, counts, offsets }, true };
}

/* Begin *@call. At most one of @giver and @taker is not NULL, and points to the root. */
static ALWAYS_INLINE int call_init(const struct shmbell_group *group, struct collective *call,
				   const struct algorithm *algorithm, const int *giver,
				   const int *taker)
{
	const int *root = giver ?: taker;
	int ret = check_call(group, algorithm->name, SHMBELL_FEATURE_COLLECTIVES, 0);

	/* Member by member: gcc would clear the whole with a string instruction, which is slow. */
	call->algorithm = algorithm;
	call->giver = (int16_t)(giver ? *giver : EVERYBODY);
	call->taker = (int16_t)(taker ? *taker : EVERYBODY);
	call->reduction = (struct reduction){ 0 };
	call->uneven = false;
	call->bytes = 0;
	call->in = (struct blocks){ 0 };
	call->out = (struct blocks){ 0 };
	return ret || !root ? ret : check_peer(group, algorithm->name, *root, 0);
}

/* Make @side, of @call, the one block of @bytes at @data. */
static ALWAYS_INLINE int set_block(const struct shmbell_group *group, const struct collective *call,
				   struct blocks *side, const void *data, size_t bytes)
{
	side->data = (char *)data;
	side->bytes = bytes;
	if (unlikely(bytes > PTRDIFF_MAX))
		return refuse(group, call->algorithm->name, "no buffer can hold that many bytes");
	return check_buffer(group, call->algorithm->name, data, bytes);
}

/* Make it @parts, whose sizes count @unit bytes each. */
int set_parts(const struct shmbell_group *group, const struct collective *call, struct blocks *side,
	      const struct parts *parts, size_t unit);

static ALWAYS_INLINE int collective_run(struct shmbell_group *group, const struct collective *call,
					int64_t timeout_ns)
{
	int ret = check_call(group, call->algorithm->name, 0, timeout_ns);
	struct timeout timeout = { .ns = timeout_ns };

	return ret ?: locked(group, coll_run(group->coll, call, &timeout));
}

int collective_start(struct shmbell_group *group, const struct collective *call,
		     struct shmbell_request **request);

#endif
