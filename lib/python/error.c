// SPDX-License-Identifier: MIT
/* The library's failures as exceptions. */
#include "python/binding.h"

#include <shmbell/team.h>

#include "base/error.h"

static PyObject *died_type, *left_type;

void py_failure_take(struct py_failure *failure, struct py_group *group, int result)
{
	const char *text = shmbell_last_error();
	shmbell_peer peer = error_peer;
	struct shmbell_peer_info info;

	*failure = (struct py_failure){ .error = -result, .rank = -1 };
	failure->text = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
	if ((result != -ECONNRESET && result != -EPIPE) || !group || !py_group_open(group) ||
	    !(group->features & SHMBELL_FEATURE_MESSAGES) ||
	    shmbell_peer_inspect(group->root->handle, peer, &info))
		return;
	failure->rank = shmbell_translate(group->root->handle, info.rank, group->handle);
	failure->pid = info.pid;
}

static bool set_number(PyObject *error, const char *name, int value)
{
	PyObject *number = PyLong_FromLong(value);
	bool good = number && !PyObject_SetAttrString(error, name, number);

	Py_XDECREF(number);
	return good;
}

PyObject *py_failure_raise(const struct py_failure *failure)
{
	PyObject *type = PyExc_OSError, *error;

	if (!failure->text)
		return PyErr_NoMemory();
	if (failure->error == EINVAL || failure->error == ENOMEM) {
		PyErr_SetObject(failure->error == EINVAL ? PyExc_ValueError : PyExc_MemoryError,
				failure->text);
		return NULL;
	}
	if (failure->error == ECONNRESET || failure->error == EPIPE)
		type = failure->error == EPIPE ? left_type : died_type;
	/* OSError turns itself into the subclass for the number. */
	error = PyObject_CallFunction(type, "iO", failure->error, failure->text);
	if (error && (failure->rank < 0 || set_number(error, "rank", failure->rank)) &&
	    (!failure->pid || set_number(error, "pid", failure->pid)))
		PyErr_SetObject((PyObject *)Py_TYPE(error), error);
	Py_XDECREF(error);
	return NULL;
}

PyObject *py_fail(struct py_group *group, int result)
{
	struct py_failure failure;

	if (result == RAISED)
		return NULL;
	py_failure_take(&failure, group, result);
	py_failure_raise(&failure);
	Py_XDECREF(failure.text);
	return NULL;
}

static PyObject *add_exception(PyObject *module, const char *name, const char *text, PyObject *base)
{
	PyObject *fields = Py_BuildValue("{sOsO}", "rank", Py_None, "pid", Py_None);
	PyObject *type = fields ? PyErr_NewExceptionWithDoc(name, text, base, fields) : NULL;

	Py_XDECREF(fields);
	return type && !PyModule_AddType(module, (PyTypeObject *)type) ? type : NULL;
}

bool py_add_exceptions(PyObject *module)
{
	died_type =
		add_exception(module, "shmbell.PeerDied",
			      "A rank that the call needs has died. Its rank and pid say which.",
			      PyExc_ConnectionResetError);
	if (!died_type)
		return false;
	left_type =
		add_exception(module, "shmbell.PeerLeft",
			      "A rank that the call needs has left. Its rank and pid say which.",
			      PyExc_BrokenPipeError);
	return left_type;
}
