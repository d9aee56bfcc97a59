// SPDX-License-Identifier: MIT
/* Requests, which keep their buffers for as long as the library may use them. */
#include "python/method.h"

#define ORPHANS_PER_START 2 /* that are looked at, so that they go faster than they come */

struct py_request {
	PyObject ob_base;
	struct py_group *group;
	struct py_pending *pending; /* NULL once it is collected */
	bool busy; /* a call on it is under way, which may free the handle at any moment */
	bool has_status;
	struct shmbell_status status;
	struct py_failure failure;
};

static PyTypeObject *request_type;

struct py_pending *py_pending_new(size_t count)
{
	struct py_pending *pending = calloc(1, sizeof(*pending) + count * sizeof(struct py_data));

	if (!pending)
		return (void *)PyErr_NoMemory();
	pending->count = count;
	return pending;
}

void py_pending_free(struct py_pending *pending)
{
	for (size_t i = 0; pending && i < pending->count; i++)
		py_data_release(&pending->data[i]);
	free(pending);
}

/* Whether the library has let go of the buffers. */
static bool finished(struct py_group *group, struct py_pending *pending)
{
	if (pending->handle && py_group_open(group))
		shmbell_request_wait(group->handle, &pending->handle, NULL, 0);
	return !pending->handle || group->forks != py_forks || !group->handle;
}

static void drop(struct py_group *group, struct py_pending *pending)
{
	if (finished(group, pending))
		py_pending_free(pending);
	else
		list_add_tail(&pending->node, &group->orphans);
}

static struct py_request *new_request(struct py_group *group, bool has_status)
{
	struct py_request *request = (void *)PyType_GenericAlloc(request_type, 0);

	if (request) {
		request->group = (void *)Py_NewRef((PyObject *)group);
		request->has_status = has_status;
	}
	return request;
}

PyObject *py_request_start(struct py_group *group, struct py_pending *pending, attempt_fn *start,
			   void *context, bool has_status)
{
	struct py_request *request;
	int ret;

	for (int i = 0; i < ORPHANS_PER_START && !list_empty(&group->orphans); i++) {
		struct py_pending *orphan = list_first(&group->orphans, struct py_pending, node);

		list_del(&orphan->node);
		drop(group, orphan);
	}
	request = new_request(group, has_status);
	if (!request) {
		py_pending_free(pending);
		return NULL;
	}
	request->pending = pending;
	ret = py_call(group, start, context, 0);
	if (!ret)
		return (PyObject *)request;
	py_fail(group, ret);
	Py_DECREF((PyObject *)request);
	return NULL;
}

PyObject *py_request_received(struct py_group *group, const struct shmbell_status *status)
{
	struct py_request *request = new_request(group, true);

	if (request)
		request->status = *status;
	return (PyObject *)request;
}

static void request_free(struct py_request *request)
{
	if (request->pending)
		drop(request->group, request->pending);
	Py_XDECREF(request->failure.text);
	Py_DECREF((PyObject *)request->group);
	PyObject_Free(request);
	Py_DECREF(request_type);
}

static bool check_idle(const struct py_request *request)
{
	return !request->busy ||
	       PyErr_Format(PyExc_RuntimeError, "another thread is waiting for the request");
}

/* The library has just freed the handle, and given @result. */
static void collect(struct py_request *request, int result)
{
	struct py_pending *pending = request->pending;

	if (result)
		py_failure_take(&request->failure, request->group, result);
	request->pending = NULL;
	py_pending_free(pending);
}

struct waiting {
	struct py_request *request;
	int result;
};

static int attempt_wait(struct shmbell_group *handle, void *context, int64_t timeout_ns)
{
	struct waiting *waiting = context;
	struct shmbell_request **request = &waiting->request->pending->handle;

	waiting->result =
		shmbell_request_wait(handle, request, &waiting->request->status, timeout_ns);
	return *request ? waiting->result : 0;
}

/* 0 once it is complete, whatever its result. */
static int await(struct py_request *request, int64_t timeout_ns)
{
	struct waiting waiting = { .request = request };
	int ret;

	if (!request->pending)
		return 0;
	if (!check_idle(request))
		return RAISED;
	request->busy = true;
	ret = py_call(request->group, attempt_wait, &waiting, timeout_ns);
	request->busy = false;
	if (!ret)
		collect(request, waiting.result);
	return ret;
}

METHOD(request, wait, ", timeout=None",
       "Wait until it is complete, and give or raise its result. After a timeout it goes on.")
{
	int64_t timeout_ns;
	int ret = py_to_timeout(args->timeout, &timeout_ns) ? await(request, timeout_ns) : RAISED;

	if (ret)
		return py_fail(request->group, ret);
	if (request->failure.error)
		return py_failure_raise(&request->failure);
	return request->has_status ? py_status(&request->status) : Py_NewRef(Py_None);
}

METHOD(request, test, "", "Whether it is complete. If so, wait() has its result.")
{
	int ret = await(request, 0);

	return ret && ret != -EAGAIN ? py_fail(request->group, ret) : PyBool_FromLong(!ret);
}

METHOD(request, cancel, "",
       "Stop a send or a receive, which then moves nothing. False: it was complete.")
{
	int ret;

	if (!request->pending)
		Py_RETURN_FALSE;
	if (!check_idle(request) || !py_group_check(request->group))
		return NULL;
	ret = shmbell_request_cancel(request->group->handle, request->pending->handle);
	if (ret && ret != -EALREADY)
		return py_fail(request->group, ret);
	collect(request, shmbell_request_wait(request->group->handle, &request->pending->handle,
					      &request->status, 0));
	return PyBool_FromLong(!ret);
}

struct several {
	struct shmbell_request **handles;
	size_t count;
	struct shmbell_completion completion;
};

static int attempt_any(struct shmbell_group *handle, void *context, int64_t timeout_ns)
{
	struct several *s = context;

	return shmbell_request_wait_any(handle, s->handles, s->count, &s->completion, timeout_ns);
}

static struct py_request *request_at(PyObject *tuple, size_t index)
{
	return (void *)PyTuple_GetItem(tuple, (Py_ssize_t)index);
}

/* Gives the index of one that is complete, or RAISED. */
static int await_any(struct py_group *group, PyObject *tuple, struct several *several,
		     int64_t timeout_ns)
{
	struct py_request *request;
	size_t taken = 0;
	int ret = RAISED;

	for (size_t i = 0; i < several->count; i++) {
		request = request_at(tuple, i);
		if (!Py_IS_TYPE((PyObject *)request, request_type) || request->group != group) {
			PyErr_Format(PyExc_ValueError, "entry %zu is no request of this group", i);
			return RAISED;
		}
		if (!request->pending)
			return (int)i;
	}
	for (; taken < several->count && check_idle(request = request_at(tuple, taken)); taken++) {
		request->busy = true;
		several->handles[taken] = request->pending->handle;
	}
	if (taken == several->count)
		ret = py_call(group, attempt_any, several, timeout_ns);
	while (taken--)
		request_at(tuple, taken)->busy = false;
	if (ret < 0) {
		py_fail(group, ret);
		return RAISED;
	}
	request = request_at(tuple, several->completion.index);
	request->status = several->completion.status;
	collect(request, several->completion.result);
	return (int)several->completion.index;
}

METHOD(group, wait_any, ", requests, timeout=None",
       "Wait until one of this group's requests is complete, and give its index.")
{
	struct several several = { 0 };
	int index = RAISED;
	int64_t timeout_ns;
	PyObject *tuple;

	if (!py_to_timeout(args->timeout, &timeout_ns))
		return NULL;
	tuple = PySequence_Tuple(args->requests ?: Py_None);
	if (!tuple)
		return NULL;
	several.count = (size_t)PyTuple_Size(tuple);
	several.handles = calloc(several.count + 1, sizeof(void *));
	if (!several.handles)
		PyErr_NoMemory();
	else if (!several.count)
		PyErr_SetString(PyExc_ValueError, "there is no request to wait for");
	else
		index = await_any(group, tuple, &several, timeout_ns);
	free(several.handles);
	Py_DECREF(tuple);
	return index == RAISED ? NULL : PyLong_FromLong(index);
}

PyTypeObject *py_request_make_type(void)
{
	PyType_Slot slots[] = {
		{ Py_tp_methods, py_method_table(py_request_methods) },
		{ Py_tp_doc,
		  "A call that is under way. It goes on if this is dropped, until the leave." },
		{ Py_tp_dealloc, request_free },
		{ 0 },
	};
	PyType_Spec spec = { "shmbell.Request", sizeof(struct py_request), 0, CLOSED_TYPE, slots };

	request_type = slots[0].pfunc ? (void *)PyType_FromSpec(&spec) : NULL;
	return request_type;
}
