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
	FEED_PLACED,
};

/* Our endpoint to one rank's sink, and the message that it carries. */
struct feed {
	struct list node; /* among the busy or the idle ones */
	struct link *link;
	struct ucp_ep *ep;
	struct wire_ticket ticket;
	enum feed_state state;
	ucx_status failure;
	void *request[2]; /* at most a put and its flush */
	unsigned int requests;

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

static void drop_key(struct ucx *ucx, struct feed *feed)
{
	if (feed->key && !ucx->ep->lost)
		ucx->worker.ucp->ucp_rkey_destroy(feed->key);
	feed->key = NULL;
}

static void drop_message(struct ucx *ucx, struct feed *feed)
{
	drop_key(ucx, feed);
	if (feed->mapping)
		mapping_put(ucx, feed->mapping);
	feed->mapping = NULL;
	feed->id = 0;
}

static void free_feed(struct ucx *ucx, struct feed *feed)
{
	drop_message(ucx, feed);
	endpoint_credit(ucx->ep, feed->link->rank);
	feed->link->feed = NULL;
	list_del(&feed->node);
	free(feed);
}

/*
 * To close only the endpoint would not do. UCX 1.22 then keeps a TCP socket that is half-way through a
 * put, and uses freed memory when the other end closes it.
 */
static void close_source(struct ucx *ucx)
{
	const struct ucp_table *ucp = ucx->worker.ucp;
	struct bulk *bulk = &ucx->bulk;
	struct feed *feed, *next;

	list_for_each_entry_safe(feed, next, &bulk->busy, node) {
		while (feed->requests)
			ucp->ucp_request_free(feed->request[--feed->requests]);
		list_move_tail(&feed->node, &bulk->idle);
	}
	list_for_each_entry(feed, &bulk->idle, node)
		drop_key(ucx, feed);
	ucp->ucp_worker_destroy(bulk->source);
	bulk->source = NULL;
	list_for_each_entry_safe(feed, next, &bulk->idle, node)
		free_feed(ucx, feed);
}

/* Whether UCX is done with all of the feed's requests. */
static bool reap(struct ucx *ucx, struct feed *feed)
{
	const struct ucp_table *ucp = ucx->worker.ucp;

	while (feed->requests) {
		void *request = feed->request[feed->requests - 1];
		ucx_status status = ucp->ucp_request_check_status(request);

		if (status == UCX_INPROGRESS)
			return false;
		ucp->ucp_request_free(request);
		feed->requests--;
		feed->failure = feed->failure ?: status;
		ucx->ep->work++;
	}
	return true;
}

/* From its return on, UCX does not read the caller's buffer. */
void source_disconnect(struct ucx *ucx, struct link *link)
{
	struct feed *feed = link->feed;

	if (!feed)
		return;
	if (ucx->ep->lost) {
		free_feed(ucx, feed);
	} else if (reap(ucx, feed)) {
		drop_key(ucx, feed);
		worker_close_endpoint(&ucx->worker, feed->ep);
		free_feed(ucx, feed);
	} else {
		close_source(ucx);
	}
}

static void on_failure(void *argument, struct ucp_ep *ep UNUSED, ucx_status status)
{
	((struct feed *)argument)->failure = status;
}

/* Keep what an operation of a busy feed gave, for advance(). */
static void await(struct feed *feed, void *request)
{
	if (ucx_failed(request))
		feed->failure = ucx_status_of(request);
	else if (request)
		feed->request[feed->requests++] = request;
}

static void advance(struct ucx *ucx, struct feed *feed)
{
	const struct ucp_table *ucp = ucx->worker.ucp;

	if (!reap(ucx, feed))
		return;
	if (feed->failure) {
		log_at(SHMBELL_LOG_DEBUG, "%s: the connection for puts to %s failed: %s",
		       ucx->ep->address, endpoint_label(ucx->ep, feed->link->rank),
		       ucp->ucs_status_string(feed->failure));
		source_disconnect(ucx, feed->link);
	} else if (feed->state == FEED_CONNECTING) {
		feed->state = FEED_IDLE;
		await(feed, ucp->ucp_am_send_nbx(feed->ep, TICKET_HANDLER_ID, &feed->ticket,
						 sizeof(feed->ticket), NULL, 0, &plain));
	} else {
		if (feed->state == FEED_PUTTING)
			feed->state = FEED_PLACED;
		list_move_tail(&feed->node, &ucx->bulk.idle);
		endpoint_credit(ucx->ep, feed->link->rank);
	}
	ucx->ep->work++;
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

	/*
	 * A put to a sink that is closed does no harm, and will fail long before its message is copied.
	 * If we closed the source for it, other ranks would close their sinks, and so on.
	 */
	if (!bytes && link->feed && link->feed->requests) {
		link->feed->failure = UCX_UNREACHABLE;
		return;
	}
	source_disconnect(ucx, link);
	if (!bytes || ucx->leaving || !bulk_suits(ucx, BULK_LEAST) ||
	    !bulk_open_worker(ucx, &ucx->bulk.source) || !descriptors_free(DESCRIPTORS_SPARE))
		return;
	params.argument = feed = malloc(sizeof(*feed));
	if (!feed)
		return;
	*feed = (struct feed){ .link = link, .ticket = { token, (uint64_t)ucx->ep->rank } };
	if (ucp->ucp_ep_create(ucx->bulk.source, &params, &feed->ep)) {
		free(feed);
		return;
	}
	link->feed = feed;
	list_add_tail(&feed->node, &ucx->bulk.busy);
	await(feed, ucp->ucp_ep_flush_nbx(feed->ep, &plain));
}

/* Forget the feed's message, and stop it if UCX is at work. */
static void abandon(struct ucx *ucx, struct feed *feed)
{
	if (feed->state == FEED_PUTTING) {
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
	if (!feed || feed->failure || feed->state != FEED_IDLE ||
	    bytes <= sizeof(feed->grant) + sizeof(uint64_t))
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
	list_move_tail(&feed->node, &ucx->bulk.busy);
	feed->state = FEED_PUTTING;
	await(feed, ucx->worker.ucp->ucp_put_nbx(feed->ep, data, feed->grant.bytes,
						 feed->grant.address, feed->key, &params));
	await(feed, ucx->worker.ucp->ucp_ep_flush_nbx(feed->ep, &plain));
	/* UCX has work now, of which its descriptor may not tell. */
	endpoint_nudge(ucx->ep, false);
	ucx->ep->work++;
}

int source_put(struct ucx *ucx, struct link *link, const struct packet *packet,
	       const struct payload *payload)
{
	struct feed *feed = link->feed;

	if (feed->failure || !feed->id || feed->id != packet->id || payload->sent ||
	    payload->iov->iov_len != packet->total || feed->grant.bytes != packet->total)
		return -ENOTSUP;
	if (feed->state == FEED_PLACED)
		return 0;
	/* The ticket's request may be the last to complete. */
	if (feed->state == FEED_GRANTED && !feed->requests)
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
