// SPDX-License-Identifier: MIT
/* Handing packets to UCX, which may keep one parcel of each channel at a time. */
#include "transport/ucx/channel.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "transport/ucx/library.h"
#include "base/error.h"

#define HANDLER_ID 1
#define AT_ONCE_MAX (8 * KIB) /* no transport sends more than this inline */

struct parcel {
	struct list node; /* first, for list_free() */
	void *request;
	const char *source; /* @data, or a caller's buffer while its call lasts */
	size_t bytes, room, header_bytes;
	size_t piece; /* the length of the first piece, if UCX has cut it up */
	char header[HEADER_MAX];
	char data[];
};

static void *start_pack(void *context UNUSED, const void *parcel, size_t count UNUSED)
{
	return (void *)parcel;
}

static size_t packed_size(void *state)
{
	return ((struct parcel *)state)->bytes;
}

static size_t pack(void *state, size_t offset, void *to, size_t most)
{
	struct parcel *parcel = state;
	size_t bytes = min_u64(most, parcel->bytes - offset);

	if (!offset && bytes < parcel->bytes)
		parcel->piece = bytes;
	memcpy(to, parcel->source + offset, bytes);
	return bytes;
}

static void finish_pack(void *state UNUSED)
{
}

/* Only sends use it. */
static const struct ucx_datatype_ops parcel_type = {
	.start_pack = start_pack,
	.packed_size = packed_size,
	.pack = pack,
	.finish = finish_pack,
};

static int make_context(struct worker *w)
{
	const struct ucx_context_params params = {
		.mask = UCX_CONTEXT_FEATURES,
		.features = UCX_FEATURE_AM | UCX_FEATURE_WAKEUP,
	};
	struct ucp_config *config;
	ucx_status status;
	int ret = library_settings(w->ucp, &config);

	if (ret)
		return ret;
	status = w->ucp->ucp_init_version(UCX_API_MAJOR, UCX_API_MINOR, &params, config,
					  &w->context);
	w->ucp->ucp_config_release(config);
	return status ? library_failed(w->ucp, "start", status) : 0;
}

static int make_worker(struct worker *w, ucx_handler_fn *arrive, void *argument)
{
	const struct ucx_worker_params params = { .mask = UCX_WORKER_THREADS,
						  .threads = UCX_THREADS_TAKE_TURNS };
	const struct ucx_handler_params handler = {
		.mask = UCX_HANDLER_ID | UCX_HANDLER_FLAGS | UCX_HANDLER_FUNCTION |
			UCX_HANDLER_ARGUMENT,
		.id = HANDLER_ID,
		.flags = UCX_HANDLE_WHOLE,
		.function = arrive,
		.argument = argument,
	};
	const struct ucp_table *ucp = w->ucp;
	ucx_status status = ucp->ucp_worker_create(w->context, &params, &w->handle);

	if (!status)
		status = ucp->ucp_worker_set_am_recv_handler(w->handle, &handler);
	if (!status)
		status = ucp->ucp_worker_get_efd(w->handle, &w->fd);
	if (!status)
		status = ucp->ucp_worker_get_address(w->handle, &w->address, &w->address_bytes);
	if (!status)
		status = ucp->ucp_dt_create_generic(&parcel_type, NULL, &w->packed.datatype);
	return status ? library_failed(ucp, "make a worker", status) : 0;
}

int worker_open(struct worker *w, ucx_handler_fn *arrive, void *argument)
{
	const struct ucp_table *ucp;
	sigset_t all, old;
	int ret = library_open(&ucp);

	if (ret)
		return ret;
	w->ucp = ucp;
	list_init(&w->strays);
	w->at_once.mask = UCX_OP_FLAGS | UCX_OP_AT_ONCE;
	w->at_once.flags = UCX_SEND_EAGER;
	w->packed.mask = UCX_OP_FLAGS | UCX_OP_DATATYPE;
	w->packed.flags = UCX_SEND_EAGER;

	/* UCX starts a thread of its own here, which inherits the mask. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	ret = make_context(w) ?: make_worker(w, arrive, argument);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	return ret;
}

void worker_sweep(struct worker *w)
{
	struct parcel *parcel, *next;

	list_for_each_entry_safe(parcel, next, &w->strays, node) {
		if (w->ucp->ucp_request_check_status(parcel->request) == UCX_INPROGRESS)
			continue;
		w->ucp->ucp_request_free(parcel->request);
		list_del(&parcel->node);
		free(parcel);
	}
}

void worker_close(struct worker *w)
{
	const struct ucp_table *ucp = w->ucp;
	struct parcel *parcel;

	if (!ucp)
		return;
	list_for_each_entry(parcel, &w->strays, node)
		ucp->ucp_request_free(parcel->request);
	if (w->address)
		ucp->ucp_worker_release_address(w->handle, w->address);
	if (w->handle)
		ucp->ucp_worker_destroy(w->handle);
	list_free(&w->strays);
	free(w->spare);
	if (w->packed.datatype)
		ucp->ucp_dt_destroy(w->packed.datatype);
	if (w->context)
		ucp->ucp_cleanup(w->context);
	library_close();
}

void channel_prepare(struct channel *channel, struct worker *worker)
{
	*channel = (struct channel){ .worker = worker, .part = PART_MAX };
	list_init(&channel->queue);
}

static void channel_fail(struct channel *channel, ucx_status status)
{
	channel->failure = status;
	channel->worker->failures = true;
}

/* By force: a gentle close waits for the peer, and leaks the endpoint if that has closed first. */
void worker_close_endpoint(struct worker *w, struct ucp_ep *ep)
{
	const struct ucx_op_params params = { .mask = UCX_OP_FLAGS, .flags = UCX_CLOSE_FORCE };
	void *request = w->ucp->ucp_ep_close_nbx(ep, &params);

	if (request && !ucx_failed(request))
		w->ucp->ucp_request_free(request);
}

void channel_disconnect(struct channel *channel)
{
	struct worker *w = channel->worker;

	if (!channel->ep)
		return;
	worker_close_endpoint(w, channel->ep);
	channel->ep = NULL;
	if (channel->flight)
		list_add_tail(&channel->flight->node, &w->strays);
	channel->flight = NULL;
}

void channel_abandon(struct channel *channel)
{
	if (channel->abandoned)
		worker_close_endpoint(channel->worker, channel->abandoned);
	channel->abandoned = channel->ep;
	channel->ep = NULL;
}

static struct parcel *parcel_new(size_t room)
{
	struct parcel *parcel = malloc(sizeof(*parcel) + room);

	if (parcel)
		parcel->room = room;
	return parcel;
}

static void parcel_fill(struct parcel *parcel, const void *header, size_t header_bytes,
			const void *data, size_t bytes)
{
	memcpy(parcel->header, header, header_bytes);
	parcel->header_bytes = header_bytes;
	parcel->source = data;
	parcel->bytes = bytes;
	parcel->piece = 0;
}

static void parcel_detach(struct parcel *parcel)
{
	if (parcel->bytes)
		memcpy(parcel->data, parcel->source, parcel->bytes);
	parcel->source = parcel->data;
}

/* The largest is kept, so that a steady flow allocates nothing. */
static void parcel_retire(struct channel *channel, struct parcel *parcel)
{
	struct worker *w = channel->worker;

	/* UCX would assemble the pieces of a longer packet, which costs one more copy. */
	if (parcel->piece > HEADER_MAX)
		channel->part = (uint32_t)max_u64(
			min_u64(parcel->piece - HEADER_MAX, channel->part), PART_MIN);
	if (w->spare && w->spare->room >= parcel->room) {
		free(parcel);
		return;
	}
	free(w->spare);
	w->spare = parcel;
}

/* Whether UCX, having given @request for @parcel, keeps it. */
static bool keeps(struct channel *channel, struct parcel *parcel, void *request)
{
	if (request && !ucx_failed(request)) {
		parcel->request = request;
		channel->flight = parcel;
		return true;
	}
	if (request)
		channel_fail(channel, ucx_status_of(request));
	parcel_retire(channel, parcel);
	return false;
}

static void on_failure(void *argument, struct ucp_ep *ep, ucx_status status)
{
	struct channel *channel = argument;

	if (ep == channel->ep) {
		channel_fail(channel, status);
	} else if (ep == channel->abandoned) {
		channel->abandoned = NULL;
		worker_close_endpoint(channel->worker, ep);
	}
}

/* A flush keeps the channel from being free until its connection is made. */
static void await_connection(struct channel *channel)
{
	static const struct ucx_op_params params;
	struct parcel *parcel = parcel_new(0);
	void *request;

	if (!parcel) {
		channel_fail(channel, UCX_NO_MEMORY);
		return;
	}
	parcel->piece = 0;
	request = channel->worker->ucp->ucp_ep_flush_nbx(channel->ep, &params);
	keeps(channel, parcel, request);
}

void channel_connect(struct channel *channel, const void *address)
{
	const struct ucx_ep_params params = {
		.mask = UCX_EP_ADDRESS | UCX_EP_FAILURES | UCX_EP_ON_FAILURE,
		.address = address,
		.failures = UCX_FAILURES_OF_PEER,
		.on_failure = on_failure,
		.argument = channel,
	};
	struct worker *w = channel->worker;
	ucx_status status;

	channel->failure = 0;
	channel->part = PART_MAX;
	status = w->ucp->ucp_ep_create(w->handle, &params, &channel->ep);
	if (status) {
		channel->ep = NULL;
		channel_fail(channel, status);
		return;
	}
	await_connection(channel);
}

static bool hand_over(struct channel *channel, struct parcel *parcel)
{
	static const struct ucx_op_params plain = { .mask = UCX_OP_FLAGS, .flags = UCX_SEND_EAGER };
	struct worker *w = channel->worker;

	return keeps(channel, parcel,
		     w->ucp->ucp_am_send_nbx(channel->ep, HANDLER_ID, parcel->header,
					     parcel->header_bytes, parcel, !!parcel->bytes,
					     parcel->bytes ? &w->packed : &plain));
}

NOINLINE int channel_emit_parcel(struct channel *channel, const void *header, size_t header_bytes,
				 const void *data, size_t bytes)
{
	struct worker *w = channel->worker;
	struct parcel *parcel = w->spare;

	if (parcel && parcel->room >= bytes)
		w->spare = NULL;
	else
		parcel = parcel_new(bytes);
	if (!parcel)
		return -ENOMEM;
	parcel_fill(parcel, header, header_bytes, data, bytes);
	if (hand_over(channel, parcel))
		parcel_detach(parcel);
	return 0;
}

int channel_emit(struct channel *channel, const void *header, size_t header_bytes, const void *data,
		 size_t bytes)
{
	struct worker *w = channel->worker;

	if (likely(bytes <= AT_ONCE_MAX)) {
		void *result = w->ucp->ucp_am_send_nbx(channel->ep, HANDLER_ID, header,
						       header_bytes, data, bytes, &w->at_once);

		if (likely(!result))
			return 0;
		if (ucx_status_of(result) != UCX_NO_RESOURCE) {
			channel_fail(channel, ucx_status_of(result));
			return 0;
		}
	}
	return channel_emit_parcel(channel, header, header_bytes, data, bytes);
}

int channel_queue(struct channel *channel, const void *header, size_t header_bytes,
		  const void *data, size_t bytes)
{
	struct parcel *parcel = parcel_new(bytes);

	if (!parcel)
		return -ENOMEM;
	parcel_fill(parcel, header, header_bytes, data, bytes);
	parcel_detach(parcel);
	list_add_tail(&parcel->node, &channel->queue);
	return 0;
}

void channel_advance(struct channel *channel, bool more)
{
	const struct ucp_table *ucp = channel->worker->ucp;
	struct parcel *parcel = channel->flight, *next;

	if (parcel) {
		ucx_status status = ucp->ucp_request_check_status(parcel->request);

		if (status == UCX_INPROGRESS)
			return;
		if (status)
			channel_fail(channel, status);
		ucp->ucp_request_free(parcel->request);
		channel->flight = NULL;
		parcel_retire(channel, parcel);
	}
	list_for_each_entry_safe(parcel, next, &channel->queue, node) {
		if (!more || !channel_free(channel))
			break;
		list_del(&parcel->node);
		hand_over(channel, parcel);
	}
}
