// SPDX-License-Identifier: MIT
/* The sender's side of the puts that bulk.h describes. */
#include "transport/ucx/ucx.h"

#include <stdlib.h>

#include "base/log.h"
#include "bootstrap/descriptors.h"

enum feed_state {
	FEED_CONNECTING,
	FEED_IDLE,
	FEED_GRANTED,
	FEED_PUTTING,
	FEED_FLUSHING,
	FEED_PLACED,
};

/* Our endpoint to one rank's sink, and the message that it carries. */
struct feed {
	struct list node; /* among the busy ones, while there is a request */
	struct link *link;
	struct ucp_ep *ep;
	struct wire_ticket ticket;
	enum feed_state state;
	ucx_status failure;
	void *request;

	uint32_t id;
	struct wire_grant grant;
	struct ucp_rkey *key;
	struct mapping *mapping; /* NULL unless the buffer is registered */
};

static const struct ucx_op_params plain;

enum in_place source_offer(const struct ucx *ucx, const struct packet *packet)
{
	if (!packet->in_place || !bulk_suits(ucx, packet->total))
		return IN_PLACE_NEVER;
	return mapping_find(ucx, packet->data, packet->total) ? IN_PLACE_WANTED : packet->in_place;
}

static void drop_message(struct ucx *ucx, struct feed *feed)
{
	if (feed->key && !ucx->ep->lost)
		ucx->worker.ucp->ucp_rkey_destroy(feed->key);
	if (feed->mapping)
		mapping_put(ucx, feed->mapping);
	feed->key = NULL;
	feed->mapping = NULL;
	feed->id = 0;
}

/* Only for a request of an endpoint that is closed by force, which waits for no peer. */
static void see_out(struct ucx *ucx, void *request)
{
	const struct ucp_table *ucp = ucx->worker.ucp;

	if (!request || ucx_failed(request))
		return;
	while (ucp->ucp_request_check_status(request) == UCX_INPROGRESS)
		ucp->ucp_worker_progress(ucx->bulk.source);
	ucp->ucp_request_free(request);
}

/* From its return on, UCX does not read the caller's buffer. */
void source_disconnect(struct ucx *ucx, struct link *link)
{
	static const struct ucx_op_params force = { .mask = UCX_OP_FLAGS, .flags = UCX_CLOSE_FORCE };
	struct feed *feed = link->feed;

	if (!feed)
		return;
	if (!ucx->ep->lost) {
		see_out(ucx, ucx->worker.ucp->ucp_ep_close_nbx(feed->ep, &force));
		see_out(ucx, feed->request);
	}
	drop_message(ucx, feed);
	list_del(&feed->node);
	free(feed);
	link->feed = NULL;
	endpoint_credit(ucx->ep, link->rank);
}

static void on_failure(void *argument, struct ucp_ep *ep UNUSED, ucx_status status)
{
	((struct feed *)argument)->failure = status;
}

/* Enter @state, in which UCX works on @request. advance() goes on from there. */
static void await(struct ucx *ucx, struct feed *feed, enum feed_state state, void *request)
{
	feed->state = state;
	if (ucx_failed(request))
		feed->failure = ucx_status_of(request);
	else
		feed->request = request;
	if (list_empty(&feed->node))
		list_add_tail(&feed->node, &ucx->bulk.busy);
}

static void show_ticket(struct ucx *ucx, struct feed *feed)
{
	const struct ucp_table *ucp = ucx->worker.ucp;

	await(ucx, feed, FEED_IDLE,
	      ucp->ucp_am_send_nbx(feed->ep, TICKET_HANDLER_ID, &feed->ticket, sizeof(feed->ticket),
				   NULL, 0, &plain));
}

/* Whether UCX is done with the feed's request, if there is one. */
static bool reap(struct ucx *ucx, struct feed *feed)
{
	const struct ucp_table *ucp = ucx->worker.ucp;
	ucx_status status;

	if (!feed->request)
		return true;
	status = ucp->ucp_request_check_status(feed->request);
	if (status == UCX_INPROGRESS)
		return false;
	ucp->ucp_request_free(feed->request);
	feed->request = NULL;
	feed->failure = feed->failure ?: status;
	ucx->ep->work++;
	return true;
}

static void advance(struct ucx *ucx, struct feed *feed)
{
	const struct ucp_table *ucp = ucx->worker.ucp;

	while (reap(ucx, feed) && !feed->failure) {
		if (feed->state == FEED_CONNECTING) {
			show_ticket(ucx, feed);
		} else if (feed->state == FEED_PUTTING) {
			await(ucx, feed, FEED_FLUSHING, ucp->ucp_ep_flush_nbx(feed->ep, &plain));
		} else {
			if (feed->state == FEED_FLUSHING)
				feed->state = FEED_PLACED;
			list_del(&feed->node);
			endpoint_credit(ucx->ep, feed->link->rank);
			return;
		}
	}
	if (!feed->failure)
		return;
	log_at(SHMBELL_LOG_DEBUG, "%s: the connection for puts to %s failed: %s", ucx->ep->address,
	       endpoint_label(ucx->ep, feed->link->rank), ucp->ucs_status_string(feed->failure));
	source_disconnect(ucx, feed->link);
}

void source_advance(struct ucx *ucx)
{
	struct feed *feed, *next;

	list_for_each_entry_safe(feed, next, &ucx->bulk.busy, node)
		advance(ucx, feed);
}

/*
 * A later sink, or another process, may have the port of this one by now. So the ticket goes only when
 * all connections are made, and no grant comes unless it has reached the sink that it is for.
 */
void source_invited(struct ucx *ucx, struct link *link, uint64_t token, const void *address,
		    size_t bytes)
{
	struct ucx_ep_params params = {
		.mask = UCX_EP_ADDRESS | UCX_EP_FAILURES | UCX_EP_ON_FAILURE,
		.address = address,
		.failures = UCX_FAILURES_OF_PEER,
		.on_failure = on_failure,
	};
	const struct ucp_table *ucp = ucx->worker.ucp;
	struct feed *feed;

	source_disconnect(ucx, link);
	if (!bytes || ucx->leaving || !bulk_suits(ucx, BULK_LEAST) ||
	    !bulk_open_worker(ucx, &ucx->bulk.source) || !descriptors_free(DESCRIPTORS_SPARE))
		return;
	params.argument = feed = malloc(sizeof(*feed));
	if (!feed)
		return;
	*feed = (struct feed){ .link = link, .ticket = { token, (uint64_t)ucx->ep->rank } };
	list_init(&feed->node);
	if (ucp->ucp_ep_create(ucx->bulk.source, &params, &feed->ep)) {
		free(feed);
		return;
	}
	link->feed = feed;
	await(ucx, feed, FEED_CONNECTING, ucp->ucp_ep_flush_nbx(feed->ep, &plain));
}

/* Forget the feed's message, and stop it if UCX is at work. */
static void abandon(struct ucx *ucx, struct feed *feed)
{
	if (feed->state == FEED_PUTTING || feed->state == FEED_FLUSHING) {
		source_disconnect(ucx, feed->link);
	} else if (feed->state != FEED_CONNECTING) {
		drop_message(ucx, feed);
		feed->state = FEED_IDLE;
	}
}

void source_cleared(struct ucx *ucx, struct link *link, uint32_t id, const void *grant,
		    size_t bytes)
{
	struct feed *feed;

	abandon(ucx, link->feed);
	feed = link->feed;
	if (!feed || feed->state != FEED_IDLE || bytes <= sizeof(feed->grant))
		return;
	memcpy(&feed->grant, grant, sizeof(feed->grant));
	if (ucx->worker.ucp->ucp_ep_rkey_unpack(feed->ep, (const char *)grant + sizeof(feed->grant),
						&feed->key)) {
		feed->key = NULL;
		return;
	}
	feed->id = id;
	feed->state = FEED_GRANTED;
}

static void start_put(struct ucx *ucx, struct feed *feed, const void *data)
{
	struct ucx_op_params params = { 0 };

	/* UCX maps any other buffer by itself, and only for reading. */
	if (mapping_find(ucx, data, feed->grant.bytes)) {
		feed->mapping = mapping_get(ucx, data, feed->grant.bytes);
		params.mask = UCX_OP_MAPPING;
		params.mapping = feed->mapping->handle;
	}
	await(ucx, feed, FEED_PUTTING,
	      ucx->worker.ucp->ucp_put_nbx(feed->ep, data, feed->grant.bytes, feed->grant.address,
					   feed->key, &params));
	/* UCX has work now, of which its descriptor may not tell. */
	endpoint_nudge(ucx->ep, false);
	ucx->ep->work++;
}

int source_put(struct ucx *ucx, struct link *link, const struct packet *packet,
	       const struct payload *payload)
{
	struct feed *feed = link->feed;

	if (!feed->id || feed->id != packet->id || payload->sent ||
	    payload->iov->iov_len != packet->total || feed->grant.bytes != packet->total)
		return -ENOTSUP;
	if (feed->state == FEED_PLACED)
		return 0;
	/* The ticket's request may be the last to complete. */
	if (feed->state == FEED_GRANTED && !feed->request)
		start_put(ucx, feed, payload->iov->iov_base);
	return -EAGAIN;
}

void ucx_release(struct transport *t, int rank, uint32_t id)
{
	struct ucx *ucx = to_ucx(t);
	struct feed *feed = ucx->links[rank].feed;

	if (feed && feed->id == id)
		abandon(ucx, feed);
}
