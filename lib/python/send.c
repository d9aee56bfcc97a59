// SPDX-License-Identifier: MIT
#include "python/method.h"

#define SHORT_BYTES KIB /* such a send needs only queue space */
#define LONG_BYTES (4 * MIB) /* from here on, starting a copy again would be felt */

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
	pending = send->iov ? py_pending_new(send->count) : NULL;
	if (!send->iov)
		PyErr_NoMemory();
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
