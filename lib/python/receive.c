// SPDX-License-Identifier: MIT
#include "python/method.h"

#include <sys/mman.h>

#include "base/error.h"
#include "base/huge.h"
#include "python/kept.h"

#define FIRST_GUESS 512 /* at the length of a message that is to be allocated */

struct receive {
	shmbell_peer from;
	uint64_t tag;
	int64_t timeout_ns;
	void *at;
	size_t capacity;
	struct shmbell_status status;
	struct shmbell_request **request;
};

static bool address_receive(struct receive *receive, const struct args *args)
{
	receive->from = SHMBELL_ANY_RANK;
	receive->tag = SHMBELL_ANY_TAG;
	return py_to_peer(args->source, "source", &receive->from) &&
	       py_to_tag(args->tag, &receive->tag) &&
	       py_to_timeout(args->timeout, &receive->timeout_ns);
}

static int attempt_receive(struct shmbell_group *handle, void *context, int64_t timeout_ns)
{
	struct receive *r = context;

	return shmbell_recv(handle, r->from, r->tag, r->at, r->capacity, &r->status, timeout_ns);
}

static struct py_kept *find_kept(struct py_group *group, struct receive *receive)
{
	struct py_kept *kept = py_kept_find(group, receive->from, receive->tag, KEPT_MESSAGE);

	if (kept)
		receive->status = kept->status;
	return kept;
}

static int receive_kept(struct py_kept *kept, void *at, size_t capacity)
{
	size_t bytes = (size_t)kept->status.bytes;

	if (bytes > capacity)
		return fail(EMSGSIZE, "receive: the message has %zu bytes, and the buffer %zu",
			    bytes, capacity);
	if (bytes)
		memcpy(at, PyByteArray_AsString(kept->object), bytes);
	Py_DecRef(py_kept_take(kept));
	return 0;
}

/* Give @result, unless it is NULL or a signal's handler raises. Then keep the message, which is @at. */
static PyObject *deliver(struct py_group *group, const struct receive *receive, const char *at,
			 PyObject *result)
{
	if (likely(result && !PyErr_CheckSignals()))
		return result;
	py_keep(group, PyByteArray_FromStringAndSize(at, (Py_ssize_t)receive->status.bytes),
		&receive->status, KEPT_MESSAGE);
	Py_XDECREF(result);
	return NULL;
}

/* A receive that is stopped half way loses nothing, but its message then goes through the store. */
static int receive_at(struct py_group *group, struct receive *receive, void *at, size_t capacity)
{
	struct py_kept *kept = find_kept(group, receive);

	if (unlikely(kept))
		return receive_kept(kept, at, capacity);
	receive->at = at;
	receive->capacity = capacity;
	return py_call_copying(group, attempt_receive, receive, receive->timeout_ns, capacity);
}

METHOD(group, recv_into, ", buffer, source=None, tag=None, timeout=None",
       "Receive a message into a buffer or tensor, and give its Status. A failure consumes none.")
{
	struct receive receive;
	PyObject *result = NULL;
	struct py_data data;

	if (!address_receive(&receive, args))
		return NULL;
	if (py_data_get(&data, args->buffer, true)) {
		int ret = receive_at(group, &receive, data.at, data.bytes);

		result = ret ? py_fail(group, ret) :
			       deliver(group, &receive, data.at, py_status(&receive.status));
	}
	py_data_release(&data);
	return result;
}

/* Its bytes are not set. In huge pages, a long message takes far fewer faults to arrive. */
static PyObject *new_bytes(uint64_t length)
{
	PyObject *bytes =
		length < PY_SSIZE_T_MAX ? PyByteArray_FromStringAndSize(NULL, 0) : PyErr_NoMemory();
	char *at;

	if (!bytes || PyByteArray_Resize(bytes, (Py_ssize_t)length)) {
		Py_XDECREF(bytes);
		return NULL;
	}
	at = PyByteArray_AsString(bytes);
	if (length >= 2 * HUGE_PAGE)
		madvise(at + -(uintptr_t)at % HUGE_PAGE,
			(size_t)length - -(uintptr_t)at % HUGE_PAGE, MADV_HUGEPAGE);
	return bytes;
}

/* A message that is too long stays, and its status has the length. */
static PyObject *receive_new(struct py_group *group, struct receive *receive)
{
	int64_t deadline = receive->timeout_ns == SHMBELL_FOREVER ?
				   NEVER :
				   clock_deadline(clock_now(), receive->timeout_ns);
	PyObject *bytes = NULL;
	char first[FIRST_GUESS];
	int ret = receive_at(group, receive, first, sizeof(first));

	if (!ret)
		return PyByteArray_FromStringAndSize(first, (Py_ssize_t)receive->status.bytes);
	while (ret == -EMSGSIZE) {
		uint64_t length = receive->status.bytes;

		Py_XDECREF(bytes);
		bytes = new_bytes(length);
		if (!bytes)
			return NULL;
		receive->timeout_ns = clock_left(receive->timeout_ns, deadline);
		ret = receive_at(group, receive, PyByteArray_AsString(bytes), (size_t)length);
	}
	if (!ret && !PyByteArray_Resize(bytes, (Py_ssize_t)receive->status.bytes))
		return bytes;
	py_fail(group, ret ?: RAISED);
	Py_XDECREF(bytes);
	return NULL;
}

static PyObject *receive_bytes(struct py_group *group, const struct args *args, bool with_status)
{
	struct receive receive;
	PyObject *result,
		*bytes = address_receive(&receive, args) ? receive_new(group, &receive) : NULL;

	if (!bytes)
		return NULL;
	result = with_status ? Py_BuildValue("ON", bytes, py_status(&receive.status)) :
			       Py_NewRef(bytes);
	result = deliver(group, &receive, PyByteArray_AsString(bytes), result);
	Py_DECREF(bytes);
	return result;
}

METHOD(group, recv, ", source=None, tag=None, timeout=None",
       "Receive a message of any length as a bytearray.")
{
	return receive_bytes(group, args, false);
}

METHOD(group, recvfrom, ", source=None, tag=None, timeout=None",
       "As recv(), with the message's Status.")
{
	return receive_bytes(group, args, true);
}

METHOD(group, _keep, ", data, rank, tag, peer",
       "Put back what recvfrom() gave, for the next receive.")
{
	struct shmbell_status status = { 0 };
	PyObject *copy;

	if (!py_to_int(args->rank, "rank", &status.rank) || !py_to_tag(args->tag, &status.tag) ||
	    !py_to_peer(args->peer, "peer", &status.peer))
		return NULL;
	copy = PyByteArray_FromObject(args->data ?: Py_None);
	if (!copy)
		return NULL;
	status.bytes = (uint64_t)PyByteArray_Size(copy);
	py_keep(group, copy, &status, KEPT_MESSAGE);
	return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static int attempt_probe(struct shmbell_group *handle, void *context, int64_t timeout_ns)
{
	struct receive *r = context;

	return shmbell_probe(handle, r->from, r->tag, SHMBELL_WHOLE_TAG, &r->status, timeout_ns);
}

METHOD(group, probe, ", source=None, tag=None, timeout=None",
       "The Status of the message that a receive would get, which stays.")
{
	struct receive receive;
	int ret = RAISED;

	if (address_receive(&receive, args))
		ret = find_kept(group, &receive) ?
			      0 :
			      py_call(group, attempt_probe, &receive, receive.timeout_ns);
	return ret ? py_fail(group, ret) : py_status(&receive.status);
}

static int start_receive(struct shmbell_group *handle, void *context, int64_t timeout_ns UNUSED)
{
	struct receive *r = context;

	return shmbell_irecv(handle, r->from, r->tag, SHMBELL_WHOLE_TAG, r->at, r->capacity,
			     r->request);
}

METHOD(group, irecv, ", buffer, source=None, tag=None",
       "Start a receive. The request's result is a Status.")
{
	struct receive receive;
	struct py_pending *pending = address_receive(&receive, args) ? py_pending_new(1) : NULL;
	struct py_kept *kept;

	if (!pending || !py_data_get(pending->data, args->buffer, true)) {
		py_pending_free(pending);
		return NULL;
	}
	kept = find_kept(group, &receive);
	if (unlikely(kept)) {
		int ret = receive_kept(kept, pending->data->at, pending->data->bytes);
		PyObject *request =
			ret ? py_fail(group, ret) : py_request_received(group, &receive.status);

		py_pending_free(pending);
		return request;
	}
	receive.at = pending->data->at;
	receive.capacity = pending->data->bytes;
	receive.request = &pending->handle;
	return py_request_start(group, pending, start_receive, &receive, true);
}
