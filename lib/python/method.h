/* SPDX-License-Identifier: MIT */
/* Defining methods, and reading their arguments. */
#ifndef PYTHON_METHOD_H
#define PYTHON_METHOD_H

#include "python/binding.h"

/* clang-format off */
#define PARAMETERS(X) \
	X(bells) X(buffer) X(color) X(count) X(counts) X(data) X(depth) X(drop_oldest) X(key) \
	X(mask) X(nbytes) X(op) X(other) X(out) X(out_counts) X(parts) X(peer) X(rank) X(requests) \
	X(retry) X(root) X(source) X(subscription) X(tag) X(timeout) X(to)
/* clang-format on */

/* A call's arguments by name. One that is None, or was not given, is NULL. */
struct args {
#define FIELD(name) PyObject *name;
	PARAMETERS(FIELD)
#undef FIELD
};

#define MOST_PARAMETERS 6

struct method {
	PyMethodDef definition;
	struct method *next;
	int count, required;
	uint8_t index[MOST_PARAMETERS]; /* of each parameter in struct args */
};

/* Each type's list, which is filled as the extension is loaded. */
extern struct method *py_group_methods, *py_request_methods;

void py_method_register(struct method **list, struct method *method);
bool py_method_parse(const struct method *method, PyObject *const *values, Py_ssize_t count,
		     PyObject *keywords, struct args *args);
/* For a type's spec. It is never freed. */
PyMethodDef *py_method_table(const struct method *list);

/*
 * Begin the function for a method of struct py_@type, whose body has @type and args. @parameters is
 * as in Python, with a comma first, and serves both help() and the parsing.
 */
#define METHOD(type, name, parameters, text)                                                     \
	static PyObject *do_##name(struct py_##type *(type), const struct args *args);           \
	static struct method method_##name;                                                      \
	static PyObject *enter_##name(PyObject *self, PyObject *const *values, Py_ssize_t count, \
				      PyObject *keywords)                                        \
	{                                                                                        \
		struct args args = { 0 };                                                        \
                                                                                                 \
		if (!py_method_parse(&method_##name, values, count, keywords, &args))            \
			return NULL;                                                             \
		return do_##name((struct py_##type *)self, &args);                               \
	}                                                                                        \
	static void __attribute__((constructor)) register_##name(void)                           \
	{                                                                                        \
		method_##name.definition =                                                       \
			(PyMethodDef){ #name, (PyCFunction)(void (*)(void))enter_##name,         \
				       METH_FASTCALL | METH_KEYWORDS,                            \
				       #name "($self" parameters ")\n--\n\n" text };             \
		py_method_register(&py_##type##_methods, &method_##name);                        \
	}                                                                                        \
	static PyObject *do_##name(struct py_##type *(type), const struct args *args UNUSED)

/* These leave *@value as it is if @object is NULL. */
bool py_to_number(PyObject *object, const char *name, uint64_t most, uint64_t *value);
bool py_to_int(PyObject *object, const char *name, int *value);
bool py_to_peer(PyObject *object, const char *name, shmbell_peer *value);
bool py_to_bool(PyObject *object, bool *value);

bool py_required(PyObject *object, const char *name);
/* From seconds. NULL and None are SHMBELL_FOREVER. */
bool py_to_timeout(PyObject *object, int64_t *timeout_ns);

static inline bool py_to_tag(PyObject *object, uint64_t *tag)
{
	return py_to_number(object, "tag", SHMBELL_ANY_TAG - 1, tag);
}

#endif
