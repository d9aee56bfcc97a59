// SPDX-License-Identifier: MIT
/* Finding an object's bytes and their type, by the buffer protocol or by DLPack. */
#include "python/binding.h"

#include <shmbell/collective.h>

/* DLPack's ABI, in versions 0 and 1. */
enum dl_device {
	DL_CPU = 1,
	DL_CUDA_HOST = 3,
	DL_ROCM_HOST = 11
};
enum dl_kind {
	DL_INT,
	DL_UINT,
	DL_FLOAT,
	DL_OPAQUE,
	DL_BFLOAT,
	DL_COMPLEX,
	DL_BOOL
};

#define DL_READ_ONLY 1

struct dl_tensor {
	char *data;
	int32_t device, device_number, dimensions;
	uint8_t kind, bits;
	uint16_t lanes;
	int64_t *shape, *strides;
	uint64_t offset;
};

struct dl_versioned {
	uint32_t major, minor;
	void *context;
	void (*deleter)(struct dl_versioned *self);
	uint64_t flags;
	struct dl_tensor tensor;
};

static void set_type(struct py_data *data, unsigned int kind, size_t bytes)
{
	static const uint8_t types[DL_BOOL + 1][17] = {
		[DL_INT] = { [1] = SHMBELL_INT8,
			     [2] = SHMBELL_INT16,
			     [4] = SHMBELL_INT32,
			     [8] = SHMBELL_INT64 },
		[DL_UINT] = { [1] = SHMBELL_UINT8,
			      [2] = SHMBELL_UINT16,
			      [4] = SHMBELL_UINT32,
			      [8] = SHMBELL_UINT64 },
		[DL_FLOAT] = { [2] = SHMBELL_FLOAT16,
			       [4] = SHMBELL_FLOAT32,
			       [8] = SHMBELL_FLOAT64 },
		[DL_BFLOAT] = { [2] = SHMBELL_BFLOAT16 },
		[DL_COMPLEX] = { [4] = SHMBELL_FLOAT16,
				 [8] = SHMBELL_FLOAT32,
				 [16] = SHMBELL_FLOAT64 },
		[DL_BOOL] = { [1] = SHMBELL_BOOL },
	};

	data->item_bytes = bytes ?: 1;
	data->type = kind <= DL_BOOL && bytes < ARRAY_SIZE(types[0]) ? types[kind][bytes] : 0;
	data->complex = kind == DL_COMPLEX;
}

/* Of a format in the manner of the struct module. */
static enum dl_kind kind_of(const char *format)
{
	format += *format == '@' || *format == '=' || *format == '<';
	if (*format == 'Z' && (format[1] == 'f' || format[1] == 'd') && !format[2])
		return DL_COMPLEX;
	if (!*format || format[1])
		return DL_OPAQUE;
	if (*format == 'B' || strchr("HILQN", *format))
		return DL_UINT;
	if (strchr("bhilqn", *format))
		return DL_INT;
	return strchr("efd", *format) ? DL_FLOAT : *format == '?' ? DL_BOOL : DL_OPAQUE;
}

/* The names of fields stand between colons. */
static bool has_objects(const char *format)
{
	for (bool in_name = false; *format; format++) {
		in_name ^= *format == ':';
		if (*format == 'O' && !in_name)
			return true;
	}
	return false;
}

/* Data that is only read may have any strides, and is then copied. */
static bool set_bytes(struct py_data *data, const Py_buffer *view, bool writable)
{
	data->at = view->buf;
	data->bytes = (size_t)view->len;
	if (writable && view->readonly)
		return PyErr_Format(PyExc_TypeError,
				    "the buffer is to be written, and is read-only");
	if (likely(PyBuffer_IsContiguous(view, 'C')))
		return true;
	if (writable)
		return PyErr_Format(PyExc_ValueError,
				    "the buffer is to be written, and is not C-contiguous");
	data->at = data->copy = malloc(data->bytes);
	if (!data->copy)
		return PyErr_NoMemory();
	return !PyBuffer_ToContiguous(data->copy, view, view->len, 'C');
}

static bool get_buffer(struct py_data *data, PyObject *object, bool writable)
{
	const char *format;

	if (PyObject_GetBuffer(object, &data->view, PyBUF_RECORDS_RO))
		return false;
	format = data->view.format ?: "B";
	if (has_objects(format))
		return PyErr_Format(PyExc_TypeError,
				    "the array holds Python objects; use send_object()");
	set_type(data, kind_of(format), (size_t)data->view.itemsize);
	return set_bytes(data, &data->view, writable);
}

static bool get_tensor(struct py_data *data, const struct dl_tensor *tensor, bool read_only,
		       bool writable)
{
	Py_ssize_t shape[PyBUF_MAX_NDIM], strides[PyBUF_MAX_NDIM],
		item = tensor->bits * tensor->lanes / 8;
	Py_buffer view = {
		.buf = tensor->data ? tensor->data + tensor->offset : NULL,
		.len = item,
		.itemsize = item,
		.readonly = read_only,
		.ndim = tensor->dimensions,
		.format = "B",
		.shape = shape,
		.strides = tensor->strides ? strides : NULL,
	};

	if (tensor->device != DL_CPU && tensor->device != DL_CUDA_HOST &&
	    tensor->device != DL_ROCM_HOST)
		return PyErr_Format(PyExc_ValueError,
				    "the tensor is on a device, and must be on the CPU");
	if (view.ndim > PyBUF_MAX_NDIM || tensor->bits * tensor->lanes % 8)
		return PyErr_Format(
			PyExc_ValueError,
			"the tensor has more than %d dimensions, or elements that are not whole bytes",
			PyBUF_MAX_NDIM);
	for (int i = 0; i < view.ndim; i++) {
		shape[i] = (Py_ssize_t)tensor->shape[i];
		strides[i] = tensor->strides ? (Py_ssize_t)tensor->strides[i] * item : 0;
		if (__builtin_mul_overflow(view.len, tensor->shape[i], &view.len))
			return PyErr_NoMemory();
	}
	if (view.len && !tensor->data)
		return PyErr_Format(PyExc_ValueError, "the tensor has no memory");
	set_type(data, tensor->lanes == 1 ? tensor->kind : DL_OPAQUE, (size_t)item);
	return set_bytes(data, &view, writable);
}

static PyObject *export_tensor(PyObject *object)
{
	PyObject *method = PyObject_GetAttrString(object, "__dlpack__"), *empty, *keywords,
		 *capsule;

	if (!method) {
		PyErr_Clear();
		return PyErr_Format(PyExc_TypeError,
				    "a buffer or a DLPack tensor is needed, not %R",
				    Py_TYPE(object));
	}
	empty = PyTuple_New(0);
	keywords = Py_BuildValue("{s(ii)}", "max_version", 1, 0);
	capsule = empty && keywords ? PyObject_Call(method, empty, keywords) : NULL;
	/* DLPack has consumers fall back in this way for a producer of version 0. */
	if (!capsule && PyErr_ExceptionMatches(PyExc_TypeError)) {
		PyErr_Clear();
		capsule = PyObject_CallNoArgs(method);
	}
	Py_XDECREF(keywords);
	Py_XDECREF(empty);
	Py_DECREF(method);
	return capsule;
}

/* The capsule is left unconsumed, so it is the capsule's end that lets go of the tensor. */
static bool get_dlpack(struct py_data *data, PyObject *object, bool writable)
{
	const struct dl_versioned *versioned;

	data->capsule = PyCapsule_CheckExact(object) ? Py_NewRef(object) : export_tensor(object);
	if (!data->capsule)
		return false;
	/* PyTorch's capsule keeps only the tensor, whose memory goes if its .data is assigned. */
	if (data->capsule != object && PyObject_HasAttrString(object, "untyped_storage") &&
	    !(data->storage = PyObject_CallMethod(object, "untyped_storage", NULL)))
		return false;
	if (PyCapsule_IsValid(data->capsule, "dltensor"))
		return get_tensor(data, PyCapsule_GetPointer(data->capsule, "dltensor"), false,
				  writable);
	if (!PyCapsule_IsValid(data->capsule, "dltensor_versioned"))
		return PyErr_Format(PyExc_TypeError, "%R is no unused DLPack capsule",
				    data->capsule);
	versioned = PyCapsule_GetPointer(data->capsule, "dltensor_versioned");
	if (versioned->major != 1)
		return PyErr_Format(PyExc_BufferError, "the tensor is of DLPack %u, not 1",
				    versioned->major);
	return get_tensor(data, &versioned->tensor, versioned->flags & DL_READ_ONLY, writable);
}

bool py_data_get(struct py_data *data, PyObject *object, bool writable)
{
	data->view.obj = data->capsule = data->storage = NULL;
	data->copy = NULL;
	object = object ?: Py_None;
	if (likely(PyObject_CheckBuffer(object)))
		return get_buffer(data, object, writable);
	return get_dlpack(data, object, writable);
}

void py_data_release(struct py_data *data)
{
	PyBuffer_Release(&data->view);
	Py_XDECREF(data->capsule);
	Py_XDECREF(data->storage);
	if (data->copy)
		free(data->copy);
}

/* What a memoryview of a tensor's bytes refers to. */
struct py_view {
	PyObject ob_base;
	struct py_data data;
};

static PyTypeObject *view_type;

static int view_export(struct py_view *self, Py_buffer *view, int flags)
{
	return PyBuffer_FillInfo(view, (PyObject *)self, self->data.at ?: "",
				 (Py_ssize_t)self->data.bytes, 0, flags);
}

static void view_free(struct py_view *self)
{
	py_data_release(&self->data);
	PyObject_Free(self);
	Py_DECREF(view_type);
}

PyObject *py_view(PyObject *module UNUSED, PyObject *object)
{
	struct py_view *self = (void *)PyType_GenericAlloc(view_type, 0);
	PyObject *view = NULL;

	if (self && py_data_get(&self->data, object, true))
		view = PyMemoryView_FromObject((PyObject *)self);
	Py_XDECREF((PyObject *)self);
	return view;
}

PyTypeObject *py_view_make_type(void)
{
	PyType_Slot slots[] = { { Py_bf_getbuffer, view_export },
				{ Py_tp_dealloc, view_free },
				{ 0 } };
	PyType_Spec spec = { "shmbell._ext._View", sizeof(struct py_view), 0, CLOSED_TYPE, slots };

	view_type = (PyTypeObject *)PyType_FromSpec(&spec);
	return view_type;
}
