// SPDX-License-Identifier: MIT
/* Sending and receiving. */
#include "python/method.h"

#include <sys/mman.h>

#include "base/huge.h"

#define SHORT_BYTES KIB /* such a send needs only queue space */
#define LONG_BYTES (4 * MIB) /* from here on, starting a copy again would be felt */
#define FIRST_GUESS 512 /* at the length of a message that is to be allocated */

static PyTypeObject *status_type;

PyObject *py_status(const struct shmbell_status *status)
{
	const uint64_t fields[] = { (uint64_t)status->rank, status->tag, status->bytes,
				    (uint64_t)status->peer };
	PyObject *result = PyStructSequence_New(status_type);

	for (size_t i = 0; result && i < ARRAY_SIZE(fields); i++) {
		PyObject *number = PyLong_FromUnsignedLongLong(fields[i]);

		if (number)
			PyStructSequence_SetItem(result, (Py_ssize_t)i, number);
		else
			Py_CLEAR(result);
	}
	return result;
}

PyTypeObject *py_status_make_type(void)
{
	static PyStructSequence_Field fields[] = {
		{ "rank", "the sender" },
		{ "tag", NULL },
		{ "nbytes", "the message's length" },
		{ "peer", "this holder of the rank, so that a reply cannot reach a successor" },
		{ 0 },
	};
	static PyStructSequence_Desc description = { "shmbell.Status",
						     "What was received, and from whom.", fields,
						     ARRAY_SIZE(fields) - 1 };

	status_type = PyStructSequence_NewType(&description);
	return status_type;
}

struct send {
	shmbell_peer to;
	uint64_t tag;
	struct iovec *iov;
	size_t count, bytes;
	bool tried;
	struct shmbell_request **request;
};

static bool address_send(struct send *send, const struct args *args)
{
	return py_required(args->to, "to") && py_to_peer(args->to, "to", &send->to) &&
	       py_to_tag(args->tag, &send->tag);
}

static int send_whole(struct shmbell_group *handle, const struct send *send, int64_t timeout_ns)
{
	if (send->count == 1)
		return shmbell_send(handle, send->to, send->tag, send->iov->iov_base, send->bytes,
				    timeout_ns);
	return shmbell_sendv(handle, send->to, send->tag, send->iov, send->count, timeout_ns);
}

static int start_send(struct shmbell_group *handle, void *context, int64_t timeout_ns UNUSED)
{
	struct send *send = context;

	return shmbell_isendv(handle, send->to, send->tag, send->iov, send->count, send->request);
}

/* A blocking send that is stopped must begin again, and so might never end. A request goes on. */
static int attempt_send(struct shmbell_group *handle, void *context, int64_t timeout_ns)
{
	struct send *send = context;
	bool first = !send->tried;
	int ret;

	send->tried = true;
	if (!timeout_ns || send->bytes <= SHORT_BYTES || (first && send->bytes < LONG_BYTES))
		return send_whole(handle, send, timeout_ns);
	ret = *send->request ? 0 : start_send(handle, send, 0);
	return ret ?: shmbell_request_wait(handle, send->request, NULL, timeout_ns);
}

static PyObject *run_send(struct py_group *group, struct send send, PyObject *timeout)
{
	struct shmbell_request *request = NULL;
	int64_t timeout_ns;
	int ret = -EAGAIN;

	if (!py_to_timeout(timeout, &timeout_ns) || !py_group_check(group))
		return NULL;
	/* Releasing the GIL would take longer than this. */
	if (send.bytes <= SHORT_BYTES)
		ret = send_whole(group->handle, &send, 0);
	send.request = &request;
	if (ret == -EAGAIN)
		ret = py_call(group, attempt_send, &send, timeout_ns);
	if (likely(!ret))
		Py_RETURN_NONE;
	py_fail(group, ret);
	if (!request)
		return NULL;
	/* The library must have done with the data before its owner may free it. */
	if (!py_group_open(group)) {
		py_group_leave(group);
		return NULL;
	}
	shmbell_request_cancel(group->handle, request);
	if (shmbell_request_wait(group->handle, &request, NULL, 0) || ret == RAISED)
		return NULL;
	PyErr_Clear();
	Py_RETURN_NONE;
}

METHOD(group, send, ", to, data, tag=0, timeout=None",
       "Send the bytes of a buffer or tensor. A failure delivers nothing.")
{
	struct iovec iov;
	struct send send = { .iov = &iov, .count = 1 };
	PyObject *result = NULL;
	struct py_data data;

	if (!address_send(&send, args))
		return NULL;
	if (py_data_get(&data, args->data, false)) {
		iov = (struct iovec){ data.at, data.bytes };
		send.bytes = data.bytes;
		result = run_send(group, send, args->timeout);
	}
	py_data_release(&data);
	return result;
}

/* Fill @send from a sequence of parts, which is freed here. The caller frees send->iov. */
static struct py_pending *get_parts(struct send *send, PyObject *tuple)
{
	struct py_pending *pending;
	bool good;

	if (!tuple)
		return NULL;
	send->count = (size_t)PyTuple_Size(tuple);
	send->iov = calloc(send->count ?: 1, sizeof(*send->iov));
	pending = send->iov ? py_pending_new(send->count) : (void *)PyErr_NoMemory();
	good = pending;
	for (size_t i = 0; good && i < send->count; i++) {
		struct py_data *data = &pending->data[i];

		good = py_data_get(data, PyTuple_GetItem(tuple, (Py_ssize_t)i), false);
		send->iov[i] = (struct iovec){ data->at, data->bytes };
		send->bytes += data->bytes;
	}
	Py_DECREF(tuple);
	if (!good)
		py_pending_free(pending);
	return good ? pending : NULL;
}

METHOD(group, sendv, ", to, parts, tag=0, timeout=None", "Send several buffers as one message.")
{
	struct py_pending *pending;
	struct send send = { 0 };
	PyObject *result;

	if (!address_send(&send, args))
		return NULL;
	pending = get_parts(&send, PySequence_Tuple(args->parts ?: Py_None));
	result = pending ? run_send(group, send, args->timeout) : NULL;
	py_pending_free(pending);
	free(send.iov);
	return result;
}

static PyObject *isend_parts(struct py_group *group, struct send *send, PyObject *tuple)
{
	struct py_pending *pending = get_parts(send, tuple);
	PyObject *request = NULL;

	if (pending) {
		send->request = &pending->handle;
		request = py_request_start(group, pending, start_send, send, false);
	}
	free(send->iov);
	return request;
}

METHOD(group, isend, ", to, data, tag=0",
       "Start a send. Do not change the data until it is complete.")
{
	struct send send = { 0 };

	if (!address_send(&send, args))
		return NULL;
	return isend_parts(group, &send, PyTuple_Pack(1, args->data ?: Py_None));
}

METHOD(group, isendv, ", to, parts, tag=0", "Start a send of several buffers as one message.")
{
	struct send send = { 0 };

	if (!address_send(&send, args))
		return NULL;
	return isend_parts(group, &send, PySequence_Tuple(args->parts ?: Py_None));
}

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

/* A receive that is stopped half way loses nothing, but its message then goes through the store. */
static int receive_at(struct py_group *group, struct receive *receive, void *at, size_t capacity)
{
	receive->at = at;
	receive->capacity = capacity;
	return (capacity < LONG_BYTES ? py_call : py_call_unbroken)(group, attempt_receive, receive,
								    receive->timeout_ns);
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

		result = ret ? py_fail(group, ret) : py_status(&receive.status);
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
		if (deadline != NEVER && receive->timeout_ns) {
			int64_t left = deadline - clock_now();

			receive->timeout_ns = left > 0 ? left : 1;
		}
		ret = receive_at(group, receive, PyByteArray_AsString(bytes), (size_t)length);
	}
	if (!ret && !PyByteArray_Resize(bytes, (Py_ssize_t)receive->status.bytes))
		return bytes;
	py_fail(group, ret ?: RAISED);
	Py_XDECREF(bytes);
	return NULL;
}

METHOD(group, recv, ", source=None, tag=None, timeout=None",
       "Receive a message of any length as a bytearray.")
{
	struct receive receive;

	return address_receive(&receive, args) ? receive_new(group, &receive) : NULL;
}

METHOD(group, recvfrom, ", source=None, tag=None, timeout=None",
       "As recv(), with the message's Status.")
{
	struct receive receive;
	PyObject *bytes = address_receive(&receive, args) ? receive_new(group, &receive) : NULL;

	return bytes ? Py_BuildValue("NN", bytes, py_status(&receive.status)) : NULL;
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
		ret = py_call(group, attempt_probe, &receive, receive.timeout_ns);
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

	if (!pending || !py_data_get(pending->data, args->buffer, true)) {
		py_pending_free(pending);
		return NULL;
	}
	receive.at = pending->data->at;
	receive.capacity = pending->data->bytes;
	receive.request = &pending->handle;
	return py_request_start(group, pending, start_receive, &receive, true);
}
