/* SPDX-License-Identifier: MIT */
/* One call of a collective, and the algorithm that it asks for. */
#ifndef COLL_COLLECTIVE_H
#define COLL_COLLECTIVE_H

#include "transport/activity.h"

#define KIND_BITS 4

struct steps;

struct collective {
	const struct algorithm *algorithm;
	uint32_t detail; /* all ranks agree on it: a broadcast's root, or a reduction's operation */
	const char *in; /* NULL if this rank contributes nothing */
	char *out;
	size_t bytes; /* of one rank's part */
};

/* A call of no bytes is one step without data, for which neither function is called. */
struct algorithm {
	const char *name;
	uint32_t kind; /* unique, not 0, and of KIND_BITS; devices store it, so it never changes */
	enum activity_call activity;
	/* Describe steps->next, and fill its outboxes. NULL if the call has no arguments. */
	void (*load)(struct steps *steps, const struct collective *call);
	/* Give the caller what steps->done brought. */
	void (*store)(struct steps *steps, const struct collective *call);
};

extern const struct algorithm barrier_algorithm, allgather_algorithm, broadcast_algorithm,
	allreduce_algorithm, regroup_algorithm;

/* By kind, to say what another rank has called. Each algorithm's file enters its own. */
extern const char *algorithm_names[1 << KIND_BITS];

#define REGISTER_ALGORITHM(algorithm)                                       \
	static void __attribute__((constructor)) register_##algorithm(void) \
	{                                                                   \
		algorithm_names[(algorithm).kind] = (algorithm).name;       \
	}

#endif
