// SPDX-License-Identifier: MIT
/* What comes from a rank. Only messages and offers can be kept waiting by a full store. */
#include "backend/hccl/hccl.h"

#include "backend/inflow.h"
#include "base/job.h"
#include "base/log.h"
#include "vendor/hccd.h"

static shmbell_peer peer_of(const struct hccl_link *link)
{
	return peer_make(link->rank, GENERATION);
}

static struct shmbell_message *flowing(const struct hccl *hccl, const struct hccl_link *link)
{
	return hccl->group.match.inflows[link->rank].granted;
}

static void set_state(struct hccl *hccl, const struct hccl_link *link, uint32_t state)
{
	const struct holder holder = { .word = holder_word(GENERATION, state) };

	group_update_holder(&hccl->group, link->rank, &holder);
	exchange_notice(hccl->exchange);
}

/* A rank has only one holder, so a group in which a stranger has taken one can never be whole. */
static void lose_to(struct hccl *hccl, const struct hccl_link *link, int error)
{
	if (hccl->lost)
		return;
	hccl->lost = error;
	hccl->stranger = link->rank;
	match_event(&hccl->group.match);
}

int hccl_lost(struct shmbell_group *group)
{
	const struct hccl *hccl = to_hccl(group);

	if (likely(!hccl->lost))
		return 0;
	if (hccl->lost == -EACCES)
		job_refused();
	else
		error_set("libhccd.so refuses to connect to it, as it does when two ranks' tables "
			  "differ; give all ranks the same one");
	error_prefix("%s is lost, because of rank %d: ", group->address, hccl->stranger);
	return hccl->lost;
}

static bool take_hello(struct hccl *hccl, struct hccl_link *link, const struct header *header)
{
	if (header->kind == PACKET_JOB) {
		if (jobs_conflict(hccl->job, header->tag))
			lose_to(hccl, link, -EACCES);
		return true;
	}
	if (header->kind != PACKET_HELLO || header->flag != PACKET_VERSION)
		return false;
	if (hccl->pid_space && header->tag == hccl->pid_space)
		link->pid = (int)header->id;
	hccl_send_limit(link, header->bytes);
	set_state(hccl, link, SHMBELL_HOLDER_HELD);
	return true;
}

static bool take_part(struct hccl *hccl, struct hccl_link *link, const struct packet *packet)
{
	const struct header *header = &packet->header;
	const struct shmbell_message *message = flowing(hccl, link);
	uint64_t left = message ? message->bytes - message->received : 0;

	if (header->kind == PACKET_BULK ?
		    left <= BULK_BYTES :
		    !left || header->bytes != left || header->id != message->id)
		return false;
	return !inflow_append(&hccl->group.match, link->rank, message->id, packet->data,
			      header->bytes);
}

static void abort_flow(struct hccl *hccl, struct hccl_link *link, int reason)
{
	struct shmbell_message *message = flowing(hccl, link);

	wire_recall(hccl->wire, link->rank);
	hccl->group.match.inflows[link->rank].granted = NULL;
	match_abort(&hccl->group.match, message, reason);
}

/* With @id 0, all of them. One that matching has not seen goes without a trace. */
static void drop_offers(struct hccl *hccl, struct hccl_link *link, uint32_t id, int reason)
{
	struct match *match = &hccl->group.match;
	struct shmbell_message *message = flowing(hccl, link);
	struct packet *packet, *next;

	list_for_each_entry_safe(packet, next, &link->backlog, node) {
		if (packet->header.kind == PACKET_OFFER && (!id || packet->header.id == id)) {
			list_del(&packet->node);
			wire_release(hccl->wire, link->rank, packet);
		}
	}
	if (message && (!id || message->id == id))
		abort_flow(hccl, link, reason);
	while ((message = match_offer(match, link->rank, id)))
		match_abort(match, message, reason);
}

/* False if it is nonsense. */
static bool take(struct hccl *hccl, struct hccl_link *link, struct packet *packet)
{
	const struct header *header = &packet->header;

	if (unlikely(hccl->lost))
		return true;
	if (!hccl_holder(hccl, link->rank))
		return take_hello(hccl, link, header);
	switch (header->kind) {
	case PACKET_OFFER:
	case PACKET_WHOLE:
		if (header->tag == SHMBELL_ANY_TAG ||
		    (header->kind == PACKET_OFFER && (!header->id || !header->bytes)))
			return false;
		list_add_tail(&packet->node, &link->backlog);
		rankset_add(&hccl->backlogged, link->rank);
		return true;
	case PACKET_GRANT:
		hccl_send_granted(link, header->id);
		return true;
	case PACKET_WITHDRAW:
		if (header->id)
			drop_offers(hccl, link, header->id, -ENOMSG);
		return header->id;
	case PACKET_BULK:
	case PACKET_LAST:
		return take_part(hccl, link, packet);
	case PACKET_NOTE:
		if (header->bytes < EXCHANGE_HEADER_BYTES)
			return false;
		exchange_deliver(hccl->exchange, peer_of(link), packet->data, EXCHANGE_HEADER_BYTES,
				 packet->data + EXCHANGE_HEADER_BYTES,
				 header->bytes - EXCHANGE_HEADER_BYTES);
		return true;
	default:
		return false;
	}
}

static void discard(struct hccl *hccl, const struct hccl_link *link, struct list *packets)
{
	while (!list_empty(packets))
		wire_release(hccl->wire, link->rank, list_first(packets, struct packet, node));
}

static void take_end(struct hccl *hccl, struct hccl_link *link, const struct wire_end *end)
{
	struct shmbell_group *group = &hccl->group;

	if (end->error == -EINVAL) {
		lose_to(hccl, link, -EINVAL);
		return;
	}
	if (end->error == -ECONNRESET && end->call)
		log_at(SHMBELL_LOG_WARNING, "%s: %s failed for %s with %d (%s)", group->address,
		       end->call, group_peer_text(group, link->rank).s, end->result,
		       hccd_result_name(end->result));
	hccl_send_fail(hccl, link, end->error);
	drop_offers(hccl, link, 0, end->error);
	if (end->error == -EPROTO) {
		hccl_feed(hccl, link, NULL);
		discard(hccl, link, &link->backlog);
		match_break(&group->match, link->rank);
		return;
	}
	set_state(hccl, link, end->error == -EPIPE ? SHMBELL_HOLDER_LEFT : SHMBELL_HOLDER_DIED);
	rankset_add(&hccl->backlogged, link->rank);
	hccl_feed(hccl, link, NULL);
}

static int collect(struct hccl *hccl, struct hccl_link *link)
{
	struct list packets = { &packets, &packets };
	struct wire_end end = wire_take(hccl->wire, link->rank, &packets);
	struct packet *packet;
	int work = 0;

	for (; (packet = list_first(&packets, struct packet, node)); work++) {
		bool sense;

		list_del(&packet->node);
		sense = take(hccl, link, packet);
		if (list_empty(&packet->node))
			wire_release(hccl->wire, link->rank, packet);
		if (!sense) {
			wire_reject(hccl->wire, link->rank);
			discard(hccl, link, &packets);
			end.error = -EPROTO;
		}
	}
	if (end.error)
		take_end(hccl, link, &end);
	return work + !!end.error;
}

int hccl_collect(struct hccl *hccl, int rank)
{
	struct rankset arrivals = wire_move(hccl->wire, rank);
	int work = 0;

	for_each_rank(each, &arrivals)
		if (rank < 0 || each == rank)
			work += collect(hccl, &hccl->links[each]);
	return work;
}

/* A receive that has a long message of @link's is not stuck, and will make room or end the wait. */
static bool awaits_parts(const struct hccl *hccl, const struct hccl_link *link)
{
	const struct shmbell_message *message = flowing(hccl, link);

	return (message && message->receiver) ||
	       !list_empty(&hccl->group.match.offers[link->rank].wanted);
}

/* Gives -ENOBUFS if it has to stay in the backlog. */
static int match_packet(struct hccl *hccl, const struct hccl_link *link,
			const struct packet *packet)
{
	const struct header *header = &packet->header;
	struct arrival arrival = { .sender = peer_of(link),
				   .tag = header->tag,
				   .bytes = header->bytes };
	struct match *match = &hccl->group.match;
	struct shmbell_message *offer;

	/* Neither offers nor an end wait for room that data has taken. The window bounds the latter. */
	if (header->kind == PACKET_OFFER || word_ended(hccl_holder(hccl, link->rank)))
		arrival.overdraft = match->store.limit + WHOLE_BYTES * WINDOW * hccl->group.ranks +
				    inflow_half_way(match, hccl->group.ranks);
	if (header->kind == PACKET_WHOLE)
		return match_whole(match, &arrival, packet->data);
	arrival.id = header->id;
	arrival.blocking = header->flag;
	return match_begin(match, &arrival, &offer);
}

/* Stops once @until is complete, so that a caller who keeps up gets no message by way of the store. */
int hccl_feed(struct hccl *hccl, struct hccl_link *link, const struct shmbell_request *until)
{
	struct match *match = &hccl->group.match;
	uint32_t word = hccl_holder(hccl, link->rank);
	struct packet *packet;
	int work = 0;

	rankset_remove(&match->jammed, link->rank);
	for (; (packet = list_first(&link->backlog, struct packet, node)); work++) {
		if (request_done(until))
			return work;
		if (match_packet(hccl, link, packet)) {
			if (!awaits_parts(hccl, link))
				rankset_add(&match->jammed, link->rank);
			return work;
		}
		list_del(&packet->node);
		wire_release(hccl->wire, link->rank, packet);
	}
	if (word_ended(word)) {
		if (!match_end(match, link->rank, GENERATION,
			       word_state(word) == SHMBELL_HOLDER_DIED ? word : 0))
			return work;
		exchange_notice(hccl->exchange);
	}
	rankset_remove(&hccl->backlogged, link->rank);
	return work;
}

int hccl_grant(struct hccl *hccl, struct hccl_link *link)
{
	uint32_t id = inflow_grant(&hccl->group.match, link->rank);
	const struct shmbell_message *message = flowing(hccl, link);
	const struct shmbell_request *receiver;

	if (!id)
		return 0;
	/* A blocked receive from any rank may turn to another message at any time. */
	receiver = message->receiver;
	if (receiver && !(receiver->blocking && receiver->peer == SHMBELL_ANY_RANK) &&
	    link->rank != hccl->group.rank)
		wire_land(hccl->wire, link->rank, receiver->data, message->bytes);
	wire_control(hccl->wire, link->rank, (struct header){ .kind = PACKET_GRANT, .id = id });
	return 1;
}

void hccl_recv_start(struct hccl *hccl, struct shmbell_request *request)
{
	struct match *match = &hccl->group.match;
	const struct shmbell_message *stored =
		request->message ? NULL : store_find(&match->store, request);

	/* One that is not whole may have been withdrawn since. */
	if (stored && stored->received < stored->bytes)
		hccl_collect(hccl, SHMBELL_ALL_RANKS);
	match_post(match, request);
	if (request->result == -EINPROGRESS && request->message)
		rankset_remove(&match->jammed, peer_rank(request->message->sender));
	/* If the caller does not wait, a thread that sleeps is to grant, or to use the room. */
	if (hccl->group.sleepers &&
	    (!rankset_empty(&match->offering) || !rankset_empty(&hccl->backlogged)))
		match_event(match);
}

void hccl_recv_cancel(struct hccl *hccl, struct shmbell_request *request)
{
	const struct shmbell_message *message = request->message;

	if (message && message->flowing)
		wire_recall(hccl->wire, peer_rank(message->sender));
	match_cancel(&hccl->group.match, request);
}
