/* SPDX-License-Identifier: MIT */
/* One call of a collective, as the backend gets it. */
#ifndef BACKEND_COLLECTIVE_H
#define BACKEND_COLLECTIVE_H

#include "base/macros.h"

enum collective_kind {
	COLLECTIVE_NONE,
	COLLECTIVE_BARRIER,
	COLLECTIVE_ALLGATHER,
	COLLECTIVE_BROADCAST,
	COLLECTIVE_ALLREDUCE,
	COLLECTIVE_REGROUP,
};

struct collective {
	enum collective_kind kind;
	uint32_t detail; /* all ranks agree on it: a broadcast's root, or a reduction's operation */
	const char *in; /* NULL if this rank contributes nothing */
	char *out;
	size_t bytes; /* of one rank's part */
};

static inline const char *collective_name(unsigned int kind)
{
	static const char *const names[] = { "no collective", "barrier",   "allgather",
					     "broadcast",     "allreduce", "regroup" };

	return names[kind < ARRAY_SIZE(names) ? kind : COLLECTIVE_NONE];
}

/* Whether @call repeats @entered, whose first @done bytes went to that call's buffer. */
static inline bool collective_resumes(const struct collective *call,
				      const struct collective *entered, size_t done)
{
	return call->kind == entered->kind && call->bytes == entered->bytes &&
	       call->detail == entered->detail && (!done || call->out == entered->out);
}

struct shmbell_group;

/* These word -EINVAL and give it. In the last, @rank called @kind with @bytes. */
int collective_busy(const struct shmbell_group *group, const struct collective *call,
		    const struct collective *entered);
int collective_unfinished(const struct shmbell_group *group, const struct collective *call,
			  const struct collective *entered);
int collective_disagreed(struct shmbell_group *group, const struct collective *call,
			 const struct collective *entered, int rank, unsigned int kind,
			 uint64_t bytes);

/* An allreduce's detail is its type, shifted by this, and its operation. */
#define REDUCE_TYPE_SHIFT 8

/* 0 if there is no such type. */
size_t reduce_type_bytes(int type);

/* Combine the elements at @next into those at @total. */
void reduce(uint32_t detail, void *total, const void *next, size_t bytes);

#endif
