// SPDX-License-Identifier: MIT
/* shmbell.Status. It is no named tuple, since making one takes as long as a short receive. */
#include "python/binding.h"

#include <structmember.h>

struct py_status {
	PyObject ob_base;
	struct shmbell_status status;
};

static PyTypeObject *status_type;

PyObject *py_status(const struct shmbell_status *status)
{
	struct py_status *self = PyObject_New(struct py_status, status_type);

	if (self)
		self->status = *status;
	return (PyObject *)self;
}

static void status_free(PyObject *self)
{
	PyObject_Free(self);
	Py_DECREF(status_type);
}

static PyObject *describe(struct py_status *self)
{
	return PyUnicode_FromFormat("<shmbell.Status: rank %d, tag %llu, %llu bytes>",
				    self->status.rank, (unsigned long long)self->status.tag,
				    (unsigned long long)self->status.bytes);
}

#define MEMBER(name, type, field, text)                                              \
	{                                                                            \
		name, type, offsetof(struct py_status, status.field), READONLY, text \
	}

PyTypeObject *py_status_make_type(void)
{
	static PyMemberDef members[] = {
		MEMBER("rank", T_INT, rank, "The sender."),
		MEMBER("peer", T_LONGLONG, peer,
		       "That holder of the rank. A reply to it never reaches a successor."),
		MEMBER("tag", T_ULONGLONG, tag, NULL),
		MEMBER("nbytes", T_ULONGLONG, bytes, "The message's length."),
		{ 0 },
	};
	PyType_Slot slots[] = {
		{ Py_tp_doc, "What was received, and from whom." },
		{ Py_tp_members, members },
		{ Py_tp_repr, describe },
		{ Py_tp_dealloc, status_free },
		{ 0 },
	};
	PyType_Spec spec = { "shmbell.Status", sizeof(struct py_status), 0, CLOSED_TYPE, slots };

	status_type = (void *)PyType_FromSpec(&spec);
	return status_type;
}
