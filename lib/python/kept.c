// SPDX-License-Identifier: MIT
#include "python/kept.h"

void py_keep(struct py_group *group, PyObject *object, const struct shmbell_status *status,
	     int subscription)
{
	struct py_kept *kept = object ? malloc(sizeof(*kept)) : NULL;

	if (!kept) {
		Py_XDECREF(object);
		PyErr_NoMemory();
		return;
	}
	*kept = (struct py_kept){ .status = *status,
				  .subscription = subscription,
				  .object = object };
	/* In front, since it may just have come from there. */
	list_add_tail(&kept->node, group->kept.next);
}

struct py_kept *py_kept_find(struct py_group *group, shmbell_peer from, uint64_t tag,
			     int subscription)
{
	struct py_kept *kept;

	list_for_each_entry(kept, &group->kept, node) {
		const struct shmbell_status *status = &kept->status;

		if ((from == SHMBELL_ANY_RANK || from == status->rank || from == status->peer) &&
		    (tag == SHMBELL_ANY_TAG || tag == status->tag) &&
		    (subscription == kept->subscription ||
		     (subscription == SHMBELL_ANY_SUBSCRIPTION &&
		      kept->subscription != KEPT_MESSAGE)))
			return py_group_open(group) ? kept : NULL;
	}
	return NULL;
}

PyObject *py_kept_take(struct py_kept *kept)
{
	PyObject *object = kept->object;

	list_del(&kept->node);
	free(kept);
	return object;
}
