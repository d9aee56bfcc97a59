/* SPDX-License-Identifier: MIT */
/*
 * What a call had received when Ctrl-C came. Python runs handlers as a call returns, and drops its result
 * if one raises. So a call that has consumed something runs them first, and then keeps it for the next.
 */
#ifndef PYTHON_KEPT_H
#define PYTHON_KEPT_H

#include "python/binding.h"

#define KEPT_MESSAGE INT_MIN /* in place of a frame's subscription */

struct py_kept {
	struct list node;
	struct shmbell_status status;
	int subscription;
	PyObject *object; /* a bytearray or a frame */
};

/* Takes over the reference to @object. */
void py_keep(struct py_group *group, PyObject *object, const struct shmbell_status *status,
	     int subscription);

/* The first that a receive or a take would match, or NULL. Raises nothing. */
struct py_kept *py_kept_find(struct py_group *group, shmbell_peer from, uint64_t tag,
			     int subscription);
/* Free @kept, and give its object. */
PyObject *py_kept_take(struct py_kept *kept);

#endif
