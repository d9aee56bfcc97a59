// SPDX-License-Identifier: MIT
#include "python/method.h"

struct method *py_group_methods, *py_request_methods;

#define NAME(name) #name,
static const char *const names[] = { PARAMETERS(NAME) };
static PyObject *interned[ARRAY_SIZE(names)];

static uint8_t find_name(const char *text, size_t length)
{
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (!strncmp(names[i], text, length) && !names[i][length])
			return (uint8_t)i;
	abort(); /* PARAMETERS lacks it */
}

void py_method_register(struct method **list, struct method *method)
{
	const char *text = method->definition.ml_doc;

	while (*(text += strcspn(text, ",)")) == ',') {
		size_t length;

		text += strlen(", ");
		length = strcspn(text, "=,)");
		method->index[method->count++] = find_name(text, length);
		method->required += text[length] != '=';
	}
	method->next = *list;
	*list = method;
}

PyMethodDef *py_method_table(const struct method *list)
{
	PyMethodDef *table;
	size_t count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (!interned[i] && !(interned[i] = PyUnicode_InternFromString(names[i])))
			return NULL;
	for (const struct method *method = list; method; method = method->next)
		count++;
	table = calloc(count + 1, sizeof(*table));
	if (!table)
		return (void *)PyErr_NoMemory();
	for (const struct method *method = list; method; method = method->next)
		table[--count] = method->definition;
	return table;
}

static int find_keyword(const struct method *method, PyObject *keyword)
{
	for (int i = 0; i < method->count; i++)
		if (keyword == interned[method->index[i]])
			return i;
	for (int i = 0; i < method->count; i++)
		if (!PyUnicode_CompareWithASCIIString(keyword, names[method->index[i]]))
			return i;
	return -1;
}

static void set_argument(struct args *args, size_t index, PyObject *value)
{
	*(PyObject **)((char *)args + index * sizeof(void *)) = value == Py_None ? NULL : value;
}

bool py_method_parse(const struct method *method, PyObject *const *values, Py_ssize_t count,
		     PyObject *keywords, struct args *args)
{
	Py_ssize_t named = keywords ? PyTuple_Size(keywords) : 0;
	const char *name = method->definition.ml_name;
	unsigned int given;

	if (count > method->count)
		return PyErr_Format(PyExc_TypeError, "%s() takes at most %d arguments (%zd given)",
				    name, method->count, count);
	for (Py_ssize_t i = 0; i < count; i++)
		set_argument(args, method->index[i], values[i]);
	given = (1U << count) - 1;
	for (Py_ssize_t i = 0; i < named; i++) {
		PyObject *keyword = PyTuple_GetItem(keywords, i);
		int place = find_keyword(method, keyword);

		if (place < 0 || (given & (1U << place)))
			return PyErr_Format(PyExc_TypeError, "%s() got %s argument %R", name,
					    place < 0 ? "an unexpected keyword" :
							"multiple values for",
					    keyword);
		given |= 1U << place;
		set_argument(args, method->index[place], values[count + i]);
	}
	if (__builtin_ctz(~given) < method->required)
		return PyErr_Format(PyExc_TypeError, "%s() missing required argument '%s'", name,
				    names[method->index[__builtin_ctz(~given)]]);
	return true;
}

bool py_required(PyObject *object, const char *name)
{
	return object || PyErr_Format(PyExc_TypeError, "%s must not be None", name);
}

bool py_to_number(PyObject *object, const char *name, uint64_t most, uint64_t *value)
{
	PyObject *number = object ? PyNumber_Index(object) : NULL;

	if (!number)
		return !object;
	*value = PyLong_AsUnsignedLongLong(number);
	Py_DECREF(number);
	if (likely(*value <= most) && (*value != UINT64_MAX || !PyErr_Occurred()))
		return true;
	PyErr_Clear();
	return PyErr_Format(PyExc_ValueError, "%s is %R, and must be from 0 to %llu", name, object,
			    (unsigned long long)most);
}

bool py_to_int(PyObject *object, const char *name, int *value)
{
	uint64_t number = (uint64_t)*value;
	bool good = py_to_number(object, name, INT_MAX, &number);

	*value = (int)number;
	return good;
}

bool py_to_peer(PyObject *object, const char *name, shmbell_peer *value)
{
	return py_to_number(object, name, INT64_MAX, (uint64_t *)value);
}

bool py_to_bool(PyObject *object, bool *value)
{
	int truth = object ? PyObject_IsTrue(object) : *value;

	*value = truth > 0;
	return truth >= 0;
}

bool py_to_timeout(PyObject *object, int64_t *timeout_ns)
{
	double seconds;

	*timeout_ns = SHMBELL_FOREVER;
	if (!object || object == Py_None)
		return true;
	seconds = PyFloat_AsDouble(object);
	if (seconds == -1 && PyErr_Occurred())
		return false;
	if (!(seconds >= 0))
		return PyErr_Format(PyExc_ValueError,
				    "timeout is %R, and must be None or at least 0", object);
	if (seconds < 9e9)
		*timeout_ns = (int64_t)(seconds * 1e9) ?: seconds > 0;
	return true;
}
