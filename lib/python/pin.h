/* SPDX-License-Identifier: MIT */
/*
 * Python can neither revoke a view of memory nor move it. So shared memory that it may have views of is
 * pinned: where a leave or a fork would take it away, a private copy takes its place. None of these
 * needs the GIL.
 */
#ifndef PYTHON_PIN_H
#define PYTHON_PIN_H

#include <shmbell/shmbell.h>

#include "base/list.h"

struct pin {
	struct list node; /* in a list for as long as the memory is shared */
	const struct shmbell_group *owner;
	char *data;
	size_t bytes;
	bool inherited; /* the library itself gives a forked child a copy */
	struct copy *copy; /* the private pages that it lies in after a leave */
	void *for_child;
	uint64_t order; /* its address, for list_sort() */
};

int pins_init(void);
void pin_add(struct pin *pin);
/* @pin may also be zeroed and never added. */
void pin_remove(struct pin *pin);
/* shmbell_leave() of the last group of a join. */
void pins_leave(struct shmbell_group *owner);

#endif
