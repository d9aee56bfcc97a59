/* SPDX-License-Identifier: MIT */
/*
 * A UCX worker, and channels that carry packets from it to others. A packet is an active message.
 * UCX cannot cancel a send, so it never gets a caller's buffer here: it copies from one during the call,
 * or from a parcel later. The endpoint's lock guards all of this.
 */
#ifndef TRANSPORT_UCX_CHANNEL_H
#define TRANSPORT_UCX_CHANNEL_H

#include "base/list.h"
#include "vendor/ucp.h"

#define HEADER_MAX 64
#define PART_MIN KIB
#define PART_MAX (256 * KIB)

struct parcel;

struct worker {
	const struct ucp_table *ucp;
	struct ucp_context *context;
	struct ucp_worker *handle;
	struct ucx_op_params at_once, packed;
	struct parcel *spare;
	struct list strays; /* parcels of closed channels, which UCX has yet to let go */
	int fd; /* readable after an event, if the worker is armed */
	bool failures; /* some channel has failed since this was last cleared */

	/* What others need to reach the worker. */
	void *address;
	size_t address_bytes;
};

struct channel {
	struct worker *worker;
	struct ucp_ep *ep, *abandoned;
	struct parcel *flight; /* the one that UCX has */
	struct list queue;
	uint32_t part; /* the most data that UCX moves in one piece, as far as is known */
	ucx_status failure;
};

/* The memory at @worker must be zero. Close it also after a failure. */
int worker_open(struct worker *worker, ucx_handler_fn *arrive, void *argument);
void worker_close(struct worker *worker);

/* Close an endpoint of any worker, without waiting. */
void worker_close_endpoint(struct worker *worker, struct ucp_ep *ep);

/* Free the strays that UCX has let go. */
void worker_sweep(struct worker *worker);

void channel_prepare(struct channel *channel, struct worker *worker);
void channel_connect(struct channel *channel, const void *address);

/* What has been sent may be lost. The queue stays. */
void channel_disconnect(struct channel *channel);

/* Disconnect a free channel, but leave its endpoint open until that fails, or the next is abandoned. */
void channel_abandon(struct channel *channel);

/* Whether UCX would take a packet now. */
static inline bool channel_free(const struct channel *channel)
{
	return channel->ep && !channel->flight && !channel->failure;
}

/*
 * These give 0 or -ENOMEM. Emitting needs a free channel, and overtakes the queue. The first sends
 * inline if UCX can.
 */
int channel_emit(struct channel *channel, const void *header, size_t header_bytes, const void *data,
		 size_t bytes);
int channel_emit_parcel(struct channel *channel, const void *header, size_t header_bytes,
			const void *data, size_t bytes);
int channel_queue(struct channel *channel, const void *header, size_t header_bytes,
		  const void *data, size_t bytes);

/* Notice that UCX is done with a parcel, and with @more give it those of the queue. */
void channel_advance(struct channel *channel, bool more);

#endif
