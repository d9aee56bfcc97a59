// SPDX-License-Identifier: MIT
/* Counters, and the telemetry that sends them. */
#include "python/method.h"

#include <shmbell/telemetry.h>

struct py_counter {
	PyObject ob_base;
	struct shmbell_counter *handle;
};

static PyObject *counter_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
	static char *names[] = { "name", "units", "level", NULL };
	const char *name, *units = NULL;
	struct py_counter *counter;
	int ret, level = 0;

	if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "s|zp:Counter", names, &name, &units,
					 &level))
		return NULL;
	counter = (void *)PyType_GenericAlloc(type, 0);
	if (!counter)
		return NULL;
	ret = shmbell_counter_create(name, units, level ? SHMBELL_COUNTER_LEVEL : 0,
				     &counter->handle);
	if (!ret)
		return (PyObject *)counter;
	py_fail(NULL, ret);
	Py_DECREF((PyObject *)counter);
	return NULL;
}

static void counter_free(struct py_counter *counter)
{
	PyTypeObject *type = Py_TYPE((PyObject *)counter);

	shmbell_counter_destroy(counter->handle);
	PyObject_Free(counter);
	Py_DECREF(type);
}

static PyObject *add(struct py_counter *counter, PyObject *const *values, Py_ssize_t count)
{
	long long amount = 1;

	if (count > 1)
		return PyErr_Format(PyExc_TypeError, "add() takes at most 1 argument (%zd given)",
				    count);
	if (count && !PyArg_Parse(values[0], "L", &amount))
		return NULL;
	shmbell_counter_add(counter->handle, amount);
	Py_RETURN_NONE;
}

static PyObject *set(struct py_counter *counter, PyObject *object)
{
	long long value;

	if (!PyArg_Parse(object, "L", &value))
		return NULL;
	shmbell_counter_set(counter->handle, value);
	Py_RETURN_NONE;
}

PyTypeObject *py_counter_make_type(void)
{
	static PyMethodDef methods[] = {
		{ "add", (PyCFunction)(void (*)(void))add, METH_FASTCALL,
		  "add($self, amount=1, /)\n--\n\n" },
		{ "set", (PyCFunction)set, METH_O, "set($self, value, /)\n--\n\n" },
		{ 0 },
	};
	PyType_Slot slots[] = {
		{ Py_tp_doc,
		  "Counter(name, units=None, level=False)\n--\n\nA number whose growth, or level, is sent to a collector." },
		{ Py_tp_new, counter_new },
		{ Py_tp_methods, methods },
		{ Py_tp_dealloc, counter_free },
		{ 0 },
	};
	PyType_Spec spec = { "shmbell.Counter", sizeof(struct py_counter), 0,
			     Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE, slots };

	return (void *)PyType_FromSpec(&spec);
}

static PyObject *start(PyObject *module UNUSED, PyObject *object)
{
	const char *address;

	return PyArg_Parse(object, "s", &address) ?
		       py_done(NULL, shmbell_telemetry_start(address)) :
		       NULL;
}

static PyObject *await_collector(int (*call)(int64_t timeout_ns), PyObject *timeout)
{
	PyThreadState *thread;
	int64_t timeout_ns;
	int ret;

	if (!py_to_timeout(timeout, &timeout_ns))
		return NULL;
	thread = PyEval_SaveThread();
	ret = call(timeout_ns);
	PyEval_RestoreThread(thread);
	return py_done(NULL, ret);
}

static PyObject *flush(PyObject *module UNUSED, PyObject *timeout)
{
	return await_collector(shmbell_telemetry_flush, timeout);
}

static PyObject *stop(PyObject *module UNUSED, PyObject *timeout)
{
	return await_collector(shmbell_telemetry_stop, timeout);
}

PyMethodDef py_telemetry_functions[] = {
	{ "telemetry_start", start, METH_O, NULL },
	{ "telemetry_flush", flush, METH_O, NULL },
	{ "telemetry_stop", stop, METH_O, NULL },
	{ 0 },
};
