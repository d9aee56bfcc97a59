// SPDX-License-Identifier: MIT
/*
 * Sending. A message that UCX moves in one piece is one packet. A longer one starts at once if the
 * receiver's store can take it, and else is offered; until its last part it can be withdrawn.
 */
#include "backend/ucx/ucx.h"

#include <string.h>

#define AT_ONCE_BYTES (128 * KIB) /* up to this length, all parts go out in one step */

static bool has_room(const struct ucx *ucx, const struct outbound *out, uint32_t cost)
{
	return out->spent - out->credited + (uint64_t)cost <= ucx->window;
}

/* Puts and gets take the channel as soon as it is free, so a part may queue behind each of theirs. */
static bool has_turn(const struct ucx *ucx, const struct link *link)
{
	return link_clear(ucx, link) || link->out.overtaken;
}

static bool goes_whole(const struct link *link, size_t bytes)
{
	return bytes <= SMALL_BYTES || (bytes <= link->channel.part && bytes <= link->out.eager);
}

bool ucx_send_now(struct shmbell_group *group, shmbell_peer to, uint64_t tag, const void *data,
		  size_t bytes)
{
	struct packet packet = { .kind = PACKET_WHOLE, .value = tag };
	struct ucx *ucx = to_ucx(group);
	struct link *link = &ucx->links[peer_rank(to)];

	if (unlikely(rankset_has(&ucx->sending, link->rank) || !link_clear(ucx, link) ||
		     link->session.peer != group->match.ends.rank[link->rank].addressed ||
		     (peer_exact(to) && to != link->session.peer) || !goes_whole(link, bytes) ||
		     !has_room(ucx, &link->out, packet_cost(bytes)) ||
		     packet_send(ucx, link, &packet, sizeof(packet), data, bytes)))
		return false;
	link->out.spent += packet_cost(bytes);
	activity_sent(group->activity, bytes);
	return true;
}

static void finish(struct ucx *ucx, struct outbound *out, struct shmbell_request *request,
		   int result)
{
	/* The turn is free, for a send that gave -EAGAIN too. */
	if (out->hungry && (request->id || request == out->started))
		match_event(&ucx->group.match);
	if (out->started == request)
		out->started = NULL;
	if (out->granted == request)
		out->granted = NULL;
	list_del(&request->node);
	match_complete(&ucx->group.match, request, result);
}

static void give_up(struct ucx *ucx, struct link *link, struct shmbell_request *request, int result)
{
	if (request->id || request == link->out.started)
		packet_tell(ucx, link, PACKET_WITHDRAW, request->id);
	finish(ucx, &link->out, request, result);
}

/* The next @bytes of @request, in one place. */
static const void *take_bytes(struct ucx *ucx, struct shmbell_request *request, size_t bytes)
{
	const char *data;

	if (!bytes || request->iov->iov_len - request->offset < bytes) {
		request_gather(request, ucx->scratch, bytes, mempcpy);
		return ucx->scratch;
	}
	data = (const char *)request->iov->iov_base + request->offset;
	request->offset += bytes;
	request->sent += bytes;
	if (request->offset == request->iov->iov_len) {
		request->iov++;
		request->offset = 0;
	}
	return data;
}

/* Send a packet with the next @bytes of @request. False once the request is complete. */
static bool push(struct ucx *ucx, struct link *link, struct shmbell_request *request,
		 enum packet_kind kind, size_t bytes)
{
	bool enveloped = kind == PACKET_START || kind == PACKET_OFFER;
	struct envelope envelope = {
		.packet.kind = (uint8_t)kind,
		.packet.value = kind == PACKET_PART ? request->id : request->tag,
		.bytes = request->bytes,
		.id = request->id,
		.flags = request->blocking ? ENVELOPE_BLOCKING : 0,
	};

	if (packet_send(ucx, link, &envelope.packet,
			enveloped ? sizeof(envelope) : sizeof(envelope.packet),
			take_bytes(ucx, request, bytes), bytes)) {
		give_up(ucx, link, request, -ENOMEM);
		return false;
	}
	link->out.spent += packet_cost(bytes);
	link->out.overtaken = false;
	if (request->sent < request->bytes)
		return true;
	finish(ucx, &link->out, request, 0);
	return false;
}

static size_t next_part(const struct link *link, const struct shmbell_request *request)
{
	return min_u64(link->channel.part, request->bytes - request->sent);
}

/* Send one more part. False if it has to wait. */
static bool flow(struct ucx *ucx, struct link *link, struct shmbell_request *request)
{
	size_t bytes = next_part(link, request);

	if (!has_turn(ucx, link) || !has_room(ucx, &link->out, packet_cost(bytes)))
		return false;
	push(ucx, link, request, PACKET_PART, bytes);
	return true;
}

static bool start(struct ucx *ucx, struct link *link, struct shmbell_request *request)
{
	bool at_once = request->only_try || request->bytes <= AT_ONCE_BYTES;
	size_t part = next_part(link, request);
	uint32_t parts = at_once ? (uint32_t)divide_up(request->bytes, part) : 1;

	if (!has_turn(ucx, link) || !has_room(ucx, &link->out, parts * packet_cost(part)))
		return false;
	link->out.started = request;
	if (!push(ucx, link, request, PACKET_START, part) || !at_once)
		return true;
	while (push(ucx, link, request, PACKET_PART, min_u64(part, request->bytes - request->sent)))
		;
	return true;
}

static bool offer(struct ucx *ucx, struct link *link, struct shmbell_request *request)
{
	struct outbound *out = &link->out;

	if (request->only_try || !has_room(ucx, out, packet_cost(0)))
		return false;
	request_offer(request, &out->offered, &out->last_offer);
	push(ucx, link, request, PACKET_OFFER, 0);
	return true;
}

/* Send, start or offer the first queued message. False if it has to wait. */
static bool begin(struct ucx *ucx, struct link *link, struct shmbell_request *request)
{
	size_t bytes = request->bytes;

	if (!goes_whole(link, bytes))
		return bytes <= min_u64(link->out.eager, ucx->window / 2) ?
			       start(ucx, link, request) :
			       offer(ucx, link, request);
	if ((bytes > SMALL_BYTES && !has_turn(ucx, link)) ||
	    !has_room(ucx, &link->out, packet_cost(bytes)))
		return false;
	push(ucx, link, request, PACKET_WHOLE, bytes);
	return true;
}

/* Sends to one rank take turns: none overtakes a blocked one. */
static bool turn_taken(const struct outbound *out)
{
	const struct shmbell_request *last = list_last(&out->offered, struct shmbell_request, node);

	return last && last->blocking;
}

/* Send one more thing. False if there is nothing, or no room for it. */
static bool step(struct ucx *ucx, struct link *link)
{
	struct outbound *out = &link->out;
	struct shmbell_request *first = list_first(&out->queued, struct shmbell_request, node);

	/* After a failure the sends wait to learn whether the rank has ended. */
	if (!link->session.peer || (link->session.heard && link->channel.failure))
		return false;
	if (out->started)
		return flow(ucx, link, out->started);
	/* First what the receiver is waiting for: it may have no room for anything else. */
	if (out->granted && flow(ucx, link, out->granted))
		return true;
	return first && !turn_taken(out) && begin(ucx, link, first);
}

/* Fail all sends with @error, or else those whose generation has ended. */
static void fail_all(struct ucx *ucx, struct outbound *out, int error)
{
	struct list *lists[] = { &out->offered, &out->queued };
	struct shmbell_request *request, *next;

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		list_for_each_entry_safe(request, next, lists[i], node) {
			int ret =
				error ?:
					ends_resolve(&ucx->group.match.ends, &request->status.peer);

			if (ret)
				finish(ucx, out, request, ret);
		}
	}
}

/* Gives how many steps it took. It stops in time for the other links to get theirs. */
int ucx_send_advance(struct ucx *ucx, struct link *link)
{
	bool broken = rankset_has(&ucx->group.match.broken, link->rank);
	struct outbound *out = &link->out;
	int work = 0;

	if (unlikely(broken))
		fail_all(ucx, out, -EPROTO);
	while (work < STEPS_PER_PASS && step(ucx, link))
		work++;
	ucx->steps += (unsigned int)work;
	if (broken || !list_empty(&out->queued) || !list_empty(&out->offered))
		rankset_add(&ucx->sending, link->rank);
	else
		rankset_remove(&ucx->sending, link->rank);
	/* Nothing else would make a sleeper go on with them. */
	if (work == STEPS_PER_PASS)
		match_event(&ucx->group.match);
	return work;
}

void ucx_send_start(struct ucx *ucx, struct shmbell_request *request)
{
	struct link *link = &ucx->links[peer_rank(request->peer)];
	int ret;

	/* A caller that only ever sends must not leave the channel's queue to the thread. */
	if (!link_clear(ucx, link))
		ucx_poll(ucx, 1);
	ret = match_address(&ucx->group.match, &request->status.peer);
	request->status.tag = request->tag;
	request->status.bytes = request->bytes;
	if (unlikely(ret)) {
		match_complete(&ucx->group.match, request, ret);
		return;
	}
	list_add_tail(&request->node, &link->out.queued);
	ucx_send_advance(ucx, link);
}

void ucx_send_cancel(struct ucx *ucx, struct shmbell_request *request)
{
	struct link *link = &ucx->links[peer_rank(request->peer)];

	link->out.hungry |= request->only_try;
	give_up(ucx, link, request, -ECANCELED);
	ucx_send_advance(ucx, link);
}

void ucx_send_granted(struct ucx *ucx, struct link *link, uint32_t id)
{
	struct shmbell_request *request = request_find_offer(&link->out.offered, id);

	if (request) {
		link->out.granted = request;
		match_event(&ucx->group.match);
	}
}

/* The window or the channel has room again. */
void ucx_send_room(struct ucx *ucx, struct link *link)
{
	struct outbound *out = &link->out;

	if (out->hungry || out->granted || !list_empty(&out->queued))
		match_event(&ucx->group.match);
	out->hungry = false;
}

/* The holder of @link's rank has changed. */
void ucx_send_refresh(struct ucx *ucx, struct link *link)
{
	fail_all(ucx, &link->out, 0);
	link->out.hungry = link->out.overtaken = false;
}
