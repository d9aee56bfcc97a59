// SPDX-License-Identifier: MIT
/* _ext.Queue, the put and get under shmbell.Queue. */
#include "python/queue.h"

#include <sys/mman.h>

#include "base/error.h"
#include "base/huge.h"

#define COPY_WITH_GIL (256 * KIB) /* a longer copy is worth releasing it for */

static PyObject *empty_error, *full_error;

static PyObject *fail_with(int error, PyObject *timed_out)
{
	if (error == -ETIMEDOUT)
		PyErr_SetNone(timed_out);
	else if (error == -ENOMEM || error == -ENOSPC)
		py_fail(NULL, fail(ENOMEM, "no memory for the queue or its item"));
	else if (error == -EBADMSG)
		py_fail(NULL, fail(EBADMSG, "the queue's shared memory is damaged"));
	else if (error != RAISED)
		py_fail(NULL,
			fail(-error, "cannot use the queue's memfd: %s", text_errno(-error).s));
	return NULL;
}

static bool is_open(const struct queue *queue)
{
	if (queue->closed)
		PyErr_SetString(PyExc_ValueError, "the queue is closed");
	return !queue->closed;
}

/* Start a call whose last two arguments are block and timeout. */
static bool begin_call(struct queue *queue, PyObject *const *args, Py_ssize_t count,
		       Py_ssize_t expected, struct queue_wait *wait)
{
	double seconds = 0;
	int block;

	if (count != expected) {
		PyErr_Format(PyExc_TypeError, "expected %zd arguments, got %zd", expected, count);
		return false;
	}
	block = PyObject_IsTrue(args[count - 2]);
	if (block > 0)
		seconds = args[count - 1] == Py_None ? INFINITY : PyFloat_AsDouble(args[count - 1]);
	if (isnan(seconds))
		PyErr_SetString(PyExc_ValueError, "the timeout is not a number");
	if (PyErr_Occurred() || !is_open(queue))
		return false;
	if (seconds >= (double)(NEVER / SECOND))
		wait->deadline = NEVER;
	else if (seconds > 0)
		wait->deadline = clock_deadline(clock_now(), (int64_t)(seconds * SECOND));
	queue->users++;
	return true;
}

void queue_end_use(struct queue *queue)
{
	if (--queue->users || !queue->closed)
		return;
	queue->items_at_close = load_once(&queue->file.header->items);
	queue_close(&queue->file);
}

/* With no @wait, an item that was got goes back to the front, even if the queue has filled up. */
static int lock_for_put(struct queue *queue, struct queue_wait *wait)
{
	return wait ? queue_lock_ready(queue, wait) : queue_lock(queue, NEVER);
}

/* Room is taken only by the finished item, so a kill during the copy leaks no place. */
static int put_long(struct queue *queue, const struct queue_parts *parts, struct queue_wait *wait)
{
	struct queue_file *file = &queue->file;
	struct queue_item item = { 0 };
	PyThreadState *thread = NULL;
	int ret = lock_for_put(queue, wait);

	ret = ret ?: queue_unlock(file, queue_borrow(file, parts->bytes, &item));
	if (ret)
		return ret;
	/* Before taking more memory, look for dead processes', if that costs little beside the copy. */
	if (!item.warm && load_once(&file->header->blocks) <= item.bytes / QUEUE_PAGE)
		queue_sweep(queue, 0);
	else
		queue_tidy(queue, clock_now());
	if (parts->bytes > COPY_WITH_GIL)
		thread = PyEval_SaveThread();
	ret = queue_fill(file, &item, parts);
	if (thread)
		PyEval_RestoreThread(thread);
	ret = ret ?: lock_for_put(queue, wait);
	ret = ret ?: queue_unlock(file, queue_push_long(file, &item, parts->kind, !wait));
	if (ret)
		queue_release(queue, item.block);
	return ret;
}

static int put_parts(struct queue *queue, const struct queue_parts *parts, struct queue_wait *wait)
{
	struct queue_file *file = &queue->file;
	int ret;

	if (parts->bytes > QUEUE_SHORT)
		ret = put_long(queue, parts, wait);
	else
		ret = lock_for_put(queue, wait) ?:
			      queue_unlock(file, queue_push_short(file, parts, !wait));
	if (!ret)
		queue_bell_ring(&file->header->added);
	return ret;
}

static int put_buffer(struct queue *queue, PyObject *data, enum queue_kind kind,
		      struct queue_wait *wait)
{
	struct iovec part;
	Py_buffer buffer;
	int ret;

	if (PyObject_GetBuffer(data, &buffer, PyBUF_SIMPLE))
		return RAISED;
	part = (struct iovec){ buffer.buf, (size_t)buffer.len };
	ret = put_parts(queue, &(struct queue_parts){ &part, 1, part.iov_len, kind }, wait);
	PyBuffer_Release(&buffer);
	return ret;
}

static int put_buffers(struct queue *queue, PyObject *list, Py_ssize_t count,
		       struct queue_wait *wait)
{
	Py_buffer *buffers = PyMem_Calloc((size_t)count, sizeof(*buffers));
	struct iovec *part = PyMem_Calloc((size_t)count, sizeof(*part));
	struct queue_parts parts = { .part = part };
	int ret = buffers && part ? 0 : -ENOMEM;

	for (Py_ssize_t i = 0; !ret && i < count; i++) {
		PyObject *piece = PyList_GetItem(list, i);

		if (!piece || PyObject_GetBuffer(piece, &buffers[i], PyBUF_SIMPLE)) {
			ret = RAISED;
			break;
		}
		part[parts.count++] = (struct iovec){ buffers[i].buf, (size_t)buffers[i].len };
		parts.bytes += (size_t)buffers[i].len;
	}
	ret = ret ?: put_parts(queue, &parts, wait);
	while (parts.count)
		PyBuffer_Release(&buffers[--parts.count]);
	PyMem_Free(part);
	PyMem_Free(buffers);
	return ret;
}

static int put_object(struct queue *queue, PyObject *object, struct queue_wait *wait)
{
	PyObject *list;
	Py_ssize_t count;
	int ret;

	if (PyBytes_CheckExact(object))
		return put_buffer(queue, object, QUEUE_BYTES, wait);
	if (PyByteArray_CheckExact(object))
		return put_buffer(queue, object, QUEUE_BYTEARRAY, wait);
	/* Pickle nothing for a full queue: that takes time, and may duplicate descriptors. */
	if (wait && queue->maxsize && !queue_is_ready(queue, true)) {
		ret = queue_lock_ready(queue, wait) ?: queue_unlock(&queue->file, 0);
		if (ret)
			return ret;
	}
	list = PyObject_CallFunctionObjArgs(queue->dump, object, NULL);
	count = list ? PyList_Size(list) : -1;
	if (count == 1)
		ret = put_buffer(queue, PyList_GetItem(list, 0), QUEUE_ENCODED, wait);
	else
		ret = count < 0 ? RAISED : put_buffers(queue, list, count, wait);
	Py_XDECREF(list);
	return ret;
}

static PyObject *queue_put(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
	struct queue *queue = (struct queue *)self;
	struct queue_wait wait = { .for_room = true };
	int ret;

	if (!begin_call(queue, args, count, 3, &wait))
		return NULL;
	ret = put_object(queue, args[0], &wait);
	queue_wait_end(queue, &wait);
	queue_end_use(queue);
	return ret ? fail_with(ret, full_error) : Py_NewRef(Py_None);
}

/* Remove the first item, and give its bytes as a buffer. The lock is held, and released here. */
static int take(struct queue *queue, struct queue_item *item, PyObject **data)
{
	int ret = queue_pop(&queue->file, item);

	if (ret)
		return queue_unlock(&queue->file, ret);
	/* None of these runs Python code, and the collector knows none of these types. */
	if (item->bytes > QUEUE_SHORT)
		*data = queue_view_new(queue, item);
	else if (item->kind == QUEUE_BYTES)
		*data = PyBytes_FromStringAndSize(item->data, (Py_ssize_t)item->bytes);
	else
		*data = PyByteArray_FromStringAndSize(item->data, (Py_ssize_t)item->bytes);
	if (queue_unlock(&queue->file, *data ? 0 : RAISED))
		return RAISED;
	if (queue->maxsize)
		queue_bell_ring(&queue->file.header->removed);
	if (item->block && item->bytes <= QUEUE_SHORT)
		queue_release(queue, item->block);
	return 0;
}

static PyObject *copy_long(const struct queue_item *item)
{
	bool frozen = item->kind == QUEUE_BYTES;
	PyObject *bytes = frozen ? PyBytes_FromStringAndSize(NULL, (Py_ssize_t)item->bytes) :
				   PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)item->bytes);
	PyThreadState *thread = NULL;
	char *to;

	if (!bytes)
		return NULL;
	to = frozen ? PyBytes_AsString(bytes) : PyByteArray_AsString(bytes);
	if (item->bytes > COPY_WITH_GIL)
		thread = PyEval_SaveThread();
	/* Memory of this size is new, and its page faults would take longer than the copy. */
	if (suits_huge_pages(item->bytes)) {
		size_t before = -(uintptr_t)to % HUGE_PAGE;

		madvise(to + before, (item->bytes - before) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
	}
	memcpy(to, item->data, item->bytes);
	if (thread)
		PyEval_RestoreThread(thread);
	return bytes;
}

/* For an item that a get has removed and cannot give. It is @object, or else the bytes in @data. */
static void put_back(struct queue *queue, PyObject *object, PyObject *data, enum queue_kind kind)
{
	PyObject *type, *value, *traceback;
	int ret;

	PyErr_Fetch(&type, &value, &traceback);
	ret = object ? put_object(queue, object, NULL) : put_buffer(queue, data, kind, NULL);
	if (ret) {
		fail_with(ret, full_error);
		PyErr_WriteUnraisable((PyObject *)queue);
	}
	PyErr_Restore(type, value, traceback);
}

static bool is_interruption(void)
{
	return PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) ||
	       PyErr_ExceptionMatches(PyExc_SystemExit);
}

/*
 * The object in @data, which this consumes. Making it may take long, and so may freeing a long item.
 * A signal meanwhile would raise as the get returns, so it is handled here, where the item can go back.
 */
static PyObject *decode(struct queue *queue, const struct queue_item *item, PyObject *data)
{
	bool encoded = item->kind == QUEUE_ENCODED;
	PyObject *object;

	if (encoded)
		object = PyObject_CallFunctionObjArgs(queue->load, data, NULL);
	else
		object = item->bytes > QUEUE_SHORT ? copy_long(item) : Py_NewRef(data);
	if (object ? PyErr_CheckSignals() : !encoded || is_interruption()) {
		put_back(queue, NULL, data, item->kind);
		Py_CLEAR(object);
	}
	Py_DECREF(data);
	if (object && item->block && PyErr_CheckSignals()) {
		put_back(queue, object, NULL, item->kind);
		Py_CLEAR(object);
	}
	return object;
}

static PyObject *queue_get(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
	struct queue *queue = (struct queue *)self;
	PyObject *data = NULL, *object;
	struct queue_wait wait = { 0 };
	struct queue_item item;
	int ret;

	if (!begin_call(queue, args, count, 2, &wait))
		return NULL;
	ret = queue_lock_ready(queue, &wait) ?: take(queue, &item, &data);
	queue_wait_end(queue, &wait);
	object = data ? decode(queue, &item, data) : fail_with(ret, empty_error);
	queue_end_use(queue);
	return object;
}

static PyObject *queue_qsize(PyObject *self, PyObject *unused UNUSED)
{
	struct queue *queue = (struct queue *)self;
	uint64_t items;
	int ret;

	if (!queue->file.header)
		return PyLong_FromUnsignedLongLong(queue->items_at_close);
	queue->users++;
	/* The lock undoes what a killed process left. While its holder is stopped, do without. */
	ret = queue_lock(queue, 0);
	items = load_once(&queue->file.header->items);
	if (!ret)
		queue_unlock(&queue->file, 0);
	queue_end_use(queue);
	return ret && ret != -ETIMEDOUT ? fail_with(ret, NULL) : PyLong_FromUnsignedLongLong(items);
}

static PyObject *queue_fileno(PyObject *self, PyObject *unused UNUSED)
{
	struct queue *queue = (struct queue *)self;

	return is_open(queue) ? PyLong_FromLong(queue->file.fd) : NULL;
}

/* Arrays that outlive the queue keep its file, but need not keep its free memory. */
static PyObject *trim(struct queue *queue, bool close)
{
	if (!queue->closed) {
		queue->closed = close;
		if (queue->users++)
			queue_sweep(queue, UINT64_MAX);
		queue_end_use(queue);
	}
	return Py_NewRef(Py_None);
}

static PyObject *queue_trim(PyObject *self, PyObject *unused UNUSED)
{
	return trim((struct queue *)self, false);
}

static PyObject *queue_close_method(PyObject *self, PyObject *unused UNUSED)
{
	return trim((struct queue *)self, true);
}

static PyObject *queue_new(PyTypeObject *type, PyObject *args, PyObject *keywords UNUSED)
{
	PyObject *dump, *load;
	struct queue *queue;
	Py_ssize_t maxsize;
	int fd, ret;

	if (!PyArg_ParseTuple(args, "inOO:Queue", &fd, &maxsize, &dump, &load))
		return NULL;
	queue = (struct queue *)PyType_GenericAlloc(type, 0);
	if (!queue)
		return NULL;
	queue->maxsize = maxsize > 0 ? (uint64_t)maxsize : 0;
	queue->dump = Py_NewRef(dump);
	queue->load = Py_NewRef(load);
	ret = queue_open(&queue->file, fd);
	if (!ret)
		return (PyObject *)queue;
	Py_DECREF((PyObject *)queue);
	return fail_with(ret, NULL);
}

static void queue_dealloc(PyObject *self)
{
	struct queue *queue = (struct queue *)self;
	PyTypeObject *type = Py_TYPE(self);

	if (queue->file.header)
		queue_close(&queue->file);
	Py_DECREF(queue->dump);
	Py_DECREF(queue->load);
	PyObject_Free(self);
	Py_DECREF((PyObject *)type);
}

PyTypeObject *py_queue_make_type(void)
{
	static PyMethodDef methods[] = {
		{ "put", (PyCFunction)(void (*)(void))queue_put, METH_FASTCALL,
		  "put($self, item, block, timeout, /)\n--\n\n" },
		{ "get", (PyCFunction)(void (*)(void))queue_get, METH_FASTCALL,
		  "get($self, block, timeout, /)\n--\n\n" },
		{ "qsize", queue_qsize, METH_NOARGS, "qsize($self, /)\n--\n\n" },
		{ "fileno", queue_fileno, METH_NOARGS, "fileno($self, /)\n--\n\n" },
		{ "trim", queue_trim, METH_NOARGS, "trim($self, /)\n--\n\n" },
		{ "close", queue_close_method, METH_NOARGS, "close($self, /)\n--\n\n" },
		{ 0 },
	};
	PyType_Slot slots[] = {
		{ Py_tp_doc,
		  "Queue(fd, maxsize, dump, load, /)\n--\n\n"
		  "The queue in the file fd, which it takes over, or with -1 a new one." },
		{ Py_tp_new, queue_new },
		{ Py_tp_dealloc, queue_dealloc },
		{ Py_tp_methods, methods },
		{ 0 },
	};
	PyType_Spec spec = { "shmbell._ext.Queue", sizeof(struct queue), 0,
			     Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE, slots };
	PyObject *standard = PyImport_ImportModule("queue");

	empty_error = standard ? PyObject_GetAttrString(standard, "Empty") : NULL;
	full_error = empty_error ? PyObject_GetAttrString(standard, "Full") : NULL;
	Py_XDECREF(standard);
	return full_error && queue_view_init() ? (PyTypeObject *)PyType_FromSpec(&spec) : NULL;
}
