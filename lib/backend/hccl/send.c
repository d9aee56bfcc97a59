// SPDX-License-Identifier: MIT
/* Sending. The data is copied into packets, so a send can end whatever the library still holds. */
#include "backend/hccl/hccl.h"

#include <string.h>

#define WHOLE_LEAST KIB

/* A window of them takes at most half the receiver's store, so that they seldom jam. */
void hccl_send_limit(struct hccl_link *link, uint64_t store_bytes)
{
	link->whole_bytes = min_u64(max_u64(store_bytes / WINDOW / 2, WHOLE_LEAST), WHOLE_BYTES);
}

static void finish(struct hccl *hccl, struct hccl_link *link, struct shmbell_request *request,
		   int result)
{
	if (link->granted == request)
		link->granted = NULL;
	list_del(&request->node);
	match_complete(&hccl->group.match, request, result);
}

static void withdraw(struct hccl *hccl, struct hccl_link *link, struct shmbell_request *request,
		     int result)
{
	if (request->id)
		wire_control(hccl->wire, link->rank,
			     (struct header){ .kind = PACKET_WITHDRAW, .id = request->id });
	finish(hccl, link, request, result);
}

/* Send the next @bytes of @request. False if they have to wait. */
static bool push(struct hccl *hccl, struct hccl_link *link, struct shmbell_request *request,
		 enum packet_kind kind, size_t bytes)
{
	struct packet *packet;

	if (!wire_room(hccl->wire, link->rank, lane_of(kind)))
		return false;
	packet = wire_packet(hccl->wire, (struct header){ .kind = kind,
							  .id = request->id,
							  .tag = request->tag,
							  .bytes = bytes });
	if (!packet) {
		withdraw(hccl, link, request, -ENOMEM);
		return true;
	}
	request_gather(request, packet->data, bytes, mempcpy);
	wire_send(hccl->wire, link->rank, packet);
	if (kind != PACKET_BULK)
		finish(hccl, link, request, 0);
	return true;
}

static bool offer(struct hccl *hccl, struct hccl_link *link, struct shmbell_request *request)
{
	if (request->only_try || !wire_room(hccl->wire, link->rank, LANE_MESSAGES))
		return false;
	request_offer(request, &link->offered, &link->last_offer);
	wire_control(hccl->wire, link->rank,
		     (struct header){ .kind = PACKET_OFFER,
				      .flag = request->blocking,
				      .id = request->id,
				      .tag = request->tag,
				      .bytes = request->bytes });
	return true;
}

/* Sends to one rank take turns: none overtakes a blocked one. */
static bool may_begin(const struct hccl *hccl, const struct hccl_link *link)
{
	const struct shmbell_request *last =
		list_last(&link->offered, struct shmbell_request, node);

	return word_held(hccl_holder(hccl, link->rank)) && !(last && last->blocking);
}

/* Send one more packet. False if there is none, or no room for it. */
static bool step(struct hccl *hccl, struct hccl_link *link)
{
	struct shmbell_request *request = list_first(&link->queued, struct shmbell_request, node);
	size_t left;

	if (request && may_begin(hccl, link) &&
	    (request->bytes > link->whole_bytes ?
		     offer(hccl, link, request) :
		     push(hccl, link, request, PACKET_WHOLE, request->bytes)))
		return true;
	request = link->granted;
	if (!request)
		return false;
	left = request->bytes - request->sent;
	return left > BULK_BYTES ? push(hccl, link, request, PACKET_BULK, BULK_BYTES) :
				   push(hccl, link, request, PACKET_LAST, left);
}

int hccl_send_advance(struct hccl *hccl, struct hccl_link *link)
{
	int work = 0;

	/* Room may come back as fast as it is used, and the other ranks want their turn. */
	while (work < WINDOW && step(hccl, link))
		work++;
	if (link->hungry && list_empty(&link->queued) && may_begin(hccl, link) &&
	    wire_room(hccl->wire, link->rank, LANE_MESSAGES)) {
		link->hungry = false;
		match_event(&hccl->group.match);
	}
	if (link->hungry || !list_empty(&link->queued) || !list_empty(&link->offered))
		rankset_add(&hccl->sending, link->rank);
	else
		rankset_remove(&hccl->sending, link->rank);
	return work;
}

void hccl_send_start(struct hccl *hccl, struct shmbell_request *request)
{
	struct hccl_link *link = &hccl->links[peer_rank(request->peer)];
	struct match *match = &hccl->group.match;
	int ret;

	hccl_collect(hccl, link->rank);
	ret = ends_resolve(&match->ends, &request->status.peer);
	if (rankset_has(&match->broken, link->rank))
		ret = -EPROTO;
	request->status.tag = request->tag;
	request->status.bytes = request->bytes;
	if (ret) {
		match_complete(match, request, ret);
		return;
	}
	list_add_tail(&request->node, &link->queued);
	hccl_send_advance(hccl, link);
}

void hccl_send_cancel(struct hccl *hccl, struct shmbell_request *request)
{
	struct hccl_link *link = &hccl->links[peer_rank(request->peer)];

	link->hungry |= request->only_try && request->bytes <= link->whole_bytes;
	withdraw(hccl, link, request, -ECANCELED);
	hccl_send_advance(hccl, link);
}

void hccl_send_granted(struct hccl_link *link, uint32_t id)
{
	link->granted = request_find_offer(&link->offered, id) ?: link->granted;
}

void hccl_send_fail(struct hccl *hccl, struct hccl_link *link, int error)
{
	struct shmbell_request *request, *next;

	list_for_each_entry_safe(request, next, &link->offered, node)
		finish(hccl, link, request, error);
	list_for_each_entry_safe(request, next, &link->queued, node)
		finish(hccl, link, request, error);
	link->hungry = false;
}

int hccl_send_note(struct shmbell_group *group, shmbell_peer to, const void *header,
		   const void *data, size_t bytes)
{
	struct packet *packet = wire_packet(
		to_hccl(group)->wire,
		(struct header){ .kind = PACKET_NOTE, .bytes = EXCHANGE_HEADER_BYTES + bytes });

	if (!packet)
		return -ENOMEM;
	memcpy(packet->data, header, EXCHANGE_HEADER_BYTES);
	if (bytes)
		memcpy(packet->data + EXCHANGE_HEADER_BYTES, data, bytes);
	wire_send(to_hccl(group)->wire, peer_rank(to), packet);
	return 0;
}
