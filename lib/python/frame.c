// SPDX-License-Identifier: MIT
#include "python/frame.h"

#include <structmember.h>

PyTypeObject *py_frame_type;

struct py_frame *py_frame_new(struct py_group *group)
{
	struct py_frame *frame = (void *)PyType_GenericAlloc(py_frame_type, 0);

	if (!frame)
		return NULL;
	frame->group = (void *)Py_NewRef((PyObject *)group);
	frame->frame.status.rank = group->rank;
	frame->frame.status.peer = group->rank;
	return frame;
}

void py_frame_pin(struct py_frame *frame, struct shmbell_group *owner, bool inherited)
{
	frame->pin.owner = owner;
	frame->pin.data = frame->frame.data;
	frame->pin.bytes = (size_t)frame->frame.status.bytes;
	frame->pin.inherited = inherited;
	pin_add(&frame->pin);
}

static void give_back(struct py_frame *frame)
{
	pin_remove(&frame->pin);
	if (frame->held && py_group_open(frame->group)) {
		if (frame->frame.id)
			shmbell_release_frame(frame->group->handle, &frame->frame);
		else
			shmbell_release(frame->group->handle, frame->frame.data);
	}
	frame->held = false;
}

static void frame_free(struct py_frame *frame)
{
	give_back(frame);
	Py_DECREF((PyObject *)frame->group);
	PyObject_Free(frame);
	Py_DECREF(py_frame_type);
}

bool py_frame_check(const struct py_frame *frame)
{
	return !frame->released ||
	       PyErr_Format(PyExc_ValueError, "the frame was released or published");
}

static int begin_view(struct py_frame *frame, Py_buffer *view, int flags)
{
	view->obj = NULL;
	if (!py_frame_check(frame) ||
	    PyBuffer_FillInfo(view, (PyObject *)frame, frame->frame.data ?: "",
			      (Py_ssize_t)frame->frame.status.bytes,
			      !(frame->frame.flags & SHMBELL_FRAME_WRITABLE), flags))
		return -1;
	frame->views++;
	return 0;
}

void py_frame_end_view(struct py_frame *frame)
{
	if (!--frame->views && frame->released)
		give_back(frame);
}

static void end_view(struct py_frame *frame, Py_buffer *view UNUSED)
{
	py_frame_end_view(frame);
}

static PyObject *release(struct py_frame *frame, PyObject *unused UNUSED)
{
	frame->released = true;
	if (!frame->views)
		give_back(frame);
	Py_RETURN_NONE;
}

static PyObject *enter(struct py_frame *frame, PyObject *unused UNUSED)
{
	return py_frame_check(frame) ? Py_NewRef((PyObject *)frame) : NULL;
}

/* Call a function of shmbell._arrays with @frame in front of the arguments. */
static PyObject *call_python(const char *name, PyObject *frame, PyObject *arguments,
			     PyObject *keywords)
{
	PyObject *module = PyImport_ImportModule("shmbell._arrays");
	PyObject *function = module ? PyObject_GetAttrString(module, name) : NULL;
	PyObject *method = function ? PyObject_CallMethod(function, "__get__", "O", frame) : NULL;
	PyObject *result = method ? PyObject_Call(method, arguments, keywords) : NULL;

	Py_XDECREF(method);
	Py_XDECREF(function);
	Py_XDECREF(module);
	return result;
}

static PyObject *array(PyObject *frame, PyObject *arguments, PyObject *keywords)
{
	return call_python("array", frame, arguments, keywords);
}

static PyObject *tensor(PyObject *frame, PyObject *arguments, PyObject *keywords)
{
	return call_python("tensor", frame, arguments, keywords);
}

static Py_ssize_t length(struct py_frame *frame)
{
	return (Py_ssize_t)frame->frame.status.bytes;
}

static PyObject *get_flag(struct py_frame *frame, void *flag)
{
	return PyBool_FromLong(frame->frame.flags & *(uint32_t *)flag);
}

#define MEMBER(name, type, field, text)                                            \
	{                                                                          \
		name, type, offsetof(struct py_frame, frame.field), READONLY, text \
	}

PyTypeObject *py_frame_make_type(void)
{
	static uint32_t writable = SHMBELL_FRAME_WRITABLE, retried = SHMBELL_FRAME_RETRIED;
	static PyMethodDef methods[] = {
		{ "array", (PyCFunction)(void (*)(void))array, METH_VARARGS | METH_KEYWORDS,
		  "array($self, dtype='uint8', shape=-1, offset=0)\n--\n\nA NumPy array on its memory." },
		{ "tensor", (PyCFunction)(void (*)(void))tensor, METH_VARARGS | METH_KEYWORDS,
		  "tensor($self, dtype=None, shape=-1, offset=0)\n--\n\nA PyTorch tensor on its memory, or a copy if that is read-only." },
		{ "release", (PyCFunction)release, METH_NOARGS,
		  "release($self)\n--\n\nGive it back, as soon as no view of it is left." },
		{ "__enter__", (PyCFunction)enter, METH_NOARGS, NULL },
		{ "__exit__", (PyCFunction)release, METH_VARARGS, NULL },
		{ 0 },
	};
	static PyMemberDef members[] = {
		MEMBER("rank", T_INT, status.rank, "Its publisher."),
		MEMBER("peer", T_LONGLONG, status.peer, "That holder of the rank."),
		MEMBER("tag", T_ULONGLONG, status.tag, NULL),
		MEMBER("nbytes", T_ULONGLONG, status.bytes, NULL),
		MEMBER("missed", T_ULONGLONG, missed,
		       "How many of its publisher's were dropped just before."),
		MEMBER("subscription", T_INT, subscription, NULL),
		{ 0 },
	};
	static PyGetSetDef properties[] = {
		{ "writable", (getter)get_flag, NULL, "Nobody else has it.", &writable },
		{ "retried", (getter)get_flag, NULL, "An earlier worker ended with this job.",
		  &retried },
		{ 0 },
	};
	PyType_Slot slots[] = {
		{ Py_tp_doc,
		  "A borrowed buffer, or a frame that was taken. It lives as long as any view of it." },
		{ Py_tp_methods, methods },
		{ Py_tp_members, members },
		{ Py_tp_getset, properties },
		{ Py_tp_dealloc, frame_free },
		{ Py_sq_length, length },
		{ Py_bf_getbuffer, begin_view },
		{ Py_bf_releasebuffer, end_view },
		{ 0 },
	};
	PyType_Spec spec = { "shmbell.Frame", sizeof(struct py_frame), 0, CLOSED_TYPE, slots };

	py_frame_type = (void *)PyType_FromSpec(&spec);
	return py_frame_type;
}
