// SPDX-License-Identifier: MIT
/* Handing what comes from a rank to the core. */
#include "transport/hccl/wire.h"

#include "base/error.h"
#include "base/job.h"
#include "base/log.h"

static void set_state(struct wire *wire, const struct channel *channel, uint32_t state)
{
	const struct holder holder = { .word = holder_word(GENERATION, state) };

	endpoint_set_holder(wire->transport.ep, channel->rank, &holder);
}

static int report_lost(struct endpoint *ep)
{
	const struct wire *wire = wire_of(ep->transport);

	if (wire->lost == -EACCES)
		job_refused();
	else
		error_set("libhccd.so refuses to connect to it, as it does when two ranks' tables "
			  "differ; give all ranks the same one");
	error_prefix("%s is lost, because of rank %d: ", ep->address, wire->stranger);
	return wire->lost;
}

/* A rank has only one holder, so a group in which a stranger has taken one can never be whole. */
static void lose_to(struct wire *wire, const struct channel *channel, int error)
{
	if (wire->lost)
		return;
	wire->lost = error;
	wire->stranger = channel->rank;
	wire->transport.ep->lost = report_lost;
	endpoint_event(wire->transport.ep);
}

static int deliver(struct wire *wire, const struct channel *channel, const struct hccl_packet *from)
{
	struct packet packet = hccl_packet_for_core(from);

	packet.peer = peer_make(channel->rank, GENERATION);
	if (packet.kind == PACKET_FRAGMENT)
		packet.id = channel->cts_id;
	return endpoint_deliver(wire->transport.ep, &packet);
}

static void keep(struct wire *wire, int rank, struct hccl_packet *packet, struct list *list)
{
	list_add_tail(&packet->node, list);
	rankset_add(&wire->transport.ep->readable, rank);
}

static bool take_greeting(struct wire *wire, struct channel *channel, struct hccl_packet *packet)
{
	const struct header *header = &packet->header;

	if (header->kind == HCCL_JOB) {
		if (jobs_conflict(wire->job, header->tag))
			lose_to(wire, channel, -EACCES);
		return true;
	}
	if (header->kind != HCCL_HELLO || header->context != HCCL_VERSION)
		return false;
	channel->greeted = true;
	if (wire->pid_space && header->tag == wire->pid_space)
		channel->pid = (int)header->id;
	/* A window of them takes at most half its store, so that its receives are seldom blocked. */
	channel->eager_bytes =
		min_u64(max_u64(header->bytes / WINDOW / 2, EAGER_LEAST), EAGER_BYTES);
	keep(wire, channel->rank, packet, &channel->messages);
	if (channel->rank != wire->transport.ep->rank)
		set_state(wire, channel, SHMBELL_HOLDER_HELD);
	return true;
}

/* Deal with @packet, or keep it for receive_read(). False if it is nonsense. */
static bool take(struct wire *wire, struct channel *channel, struct hccl_packet *packet)
{
	unsigned int kind = packet->header.kind;

	if (unlikely(wire->lost))
		return true;
	if (!channel->greeted)
		return take_greeting(wire, channel, packet);
	if (lane_of(kind) == LANE_MESSAGES)
		keep(wire, channel->rank, packet, &channel->messages);
	else if (lane_of(kind) == LANE_FRAGMENTS || kind == HCCL_CANCEL)
		keep(wire, channel->rank, packet, &channel->fragments);
	else
		return (kind == HCCL_CTS || kind == HCCL_COLLECTIVE) &&
		       !deliver(wire, channel, packet);
	return true;
}

/* Free a packet that came on @channel, and give its place in the window back. A close frees all. */
static void release(struct wire *wire, struct channel *channel, struct hccl_packet *packet)
{
	enum lane lane = lane_of(packet->header.kind);

	wire_lock(wire);
	packets_put(wire, packet);
	if (lane != LANE_FREE) {
		channel->windows[lane].held--;
		if (++channel->windows[lane].owed >= lane_window(lane) / 2)
			channel_control(wire, channel, (struct header){ .kind = HCCL_CREDIT });
	}
	wire_unlock(wire);
}

/* The rank has sent nonsense: have no more to do with it, and free @packets. */
static void reject(struct wire *wire, struct channel *channel, struct list *packets)
{
	wire_lock(wire);
	channel_reject(wire, channel);
	channel_recall(wire, channel);
	packets_put_all(wire, &channel->arrived);
	packets_put_all(wire, packets);
	channel->told = true;
	wire_unlock(wire);
}

static void take_end(struct wire *wire, struct channel *channel, const struct wire_end *end)
{
	struct endpoint *ep = wire->transport.ep;

	if (end->error == -EINVAL) {
		lose_to(wire, channel, -EINVAL);
		return;
	}
	if (end->error == -ECONNRESET && end->call)
		log_at(SHMBELL_LOG_WARNING, "%s: %s failed for %s with %d (%s)", ep->address,
		       end->call, endpoint_peer_text(ep, channel->rank).s, end->result,
		       hccd_result_name(end->result));
	rankset_add(&ep->readable, channel->rank);
	channel->nonsense = end->error == -EPROTO;
	if (!channel->nonsense)
		set_state(wire, channel,
			  end->error == -EPIPE ? SHMBELL_HOLDER_LEFT : SHMBELL_HOLDER_DIED);
}

static void collect(struct wire *wire, struct channel *channel)
{
	struct endpoint *ep = wire->transport.ep;
	struct list packets = { &packets, &packets };
	struct wire_end end = { 0 };
	struct hccl_packet *packet;
	bool credited;

	wire_lock(wire);
	rankset_remove(&wire->arrivals, channel->rank);
	credited = channel->credited;
	channel->credited = false;
	while (!list_empty(&channel->arrived))
		list_move_tail(channel->arrived.next, &packets);
	if (channel_end_due(channel)) {
		channel->told = true;
		end = channel->end;
		/* A leave promises that all its sender's messages have come. */
		if (end.error == -EPIPE && channel->lost)
			end.error = -ECONNRESET;
	}
	wire_unlock(wire);

	if (credited)
		endpoint_credit(ep, channel->rank);
	ep->work += credited || end.error;
	for (; (packet = first_packet(&packets)); ep->work++) {
		list_del(&packet->node);
		if (!take(wire, channel, packet)) {
			reject(wire, channel, &packets);
			end.error = -EPROTO;
		}
		if (list_empty(&packet->node))
			release(wire, channel, packet);
	}
	if (end.error)
		take_end(wire, channel, &end);
}

void receive_refresh(struct transport *t)
{
	struct wire *wire = wire_of(t);
	struct rankset arrivals;

	wire_lock(wire);
	for_each_channel(channel, wire)
		channel_move(wire, channel);
	/* A caller that only polls must learn of a death too. */
	failure_ping(wire, clock_now(), true);
	arrivals = wire->arrivals;
	wire_unlock(wire);
	for_each_rank(rank, &arrivals)
		collect(wire, &wire->channels[rank]);
}

static void copy_out(struct list *packets)
{
	struct hccl_packet *packet;

	list_for_each_entry(packet, packets, node)
		if (packet_landed(packet))
			packet->data = memcpy(packet->room, packet->data, BULK_BYTES);
}

/* Waits for the fetches that are under way. */
void receive_recall(struct transport *t, int rank)
{
	struct wire *wire = wire_of(t);
	struct channel *channel = &wire->channels[rank];

	wire_lock(wire);
	channel_recall(wire, channel);
	copy_out(&channel->arrived);
	wire_unlock(wire);
	copy_out(&channel->fragments);
}

/* An RTS that the core has not seen goes without a trace. */
static void drop_rts(struct wire *wire, struct channel *channel, uint32_t id)
{
	struct hccl_packet *packet, *next;

	list_for_each_entry_safe(packet, next, &channel->messages, node)
		if (is_rts(packet->header.kind) && packet->header.id == id)
			release(wire, channel, packet);
}

/* Whatever a peer sends, nothing may land in a buffer once its message is over. */
static int read_fragment(struct wire *wire, struct channel *channel, struct hccl_packet *packet)
{
	const struct header *header = &packet->header;
	bool current = channel->missing && header->id == channel->cts_id;

	if (header->kind == HCCL_BULK ? channel->missing <= BULK_BYTES :
	    header->kind == HCCL_LAST ? !current || header->bytes != channel->missing :
					!header->id)
		return -EPROTO;
	if (header->kind == HCCL_BULK) {
		channel->missing -= BULK_BYTES;
	} else if (current) {
		channel->missing = 0;
		receive_recall(&wire->transport, channel->rank);
	} else {
		drop_rts(wire, channel, header->id);
	}
	return deliver(wire, channel, packet);
}

int receive_read(struct transport *t, int rank)
{
	struct wire *wire = wire_of(t);
	struct channel *channel = &wire->channels[rank];
	bool broken = rankset_has(&t->ep->broken, rank);
	int ret = 0;

	while (!broken && !ret) {
		struct hccl_packet *fragment = first_packet(&channel->fragments);
		struct hccl_packet *packet = fragment ?: first_packet(&channel->messages);

		if (!packet)
			break;
		if (endpoint_satisfied(t->ep))
			return -EAGAIN;
		ret = fragment ? read_fragment(wire, channel, packet) :
				 deliver(wire, channel, packet);
		if (!ret)
			release(wire, channel, packet);
		t->ep->work += !ret;
	}
	if (!broken && !channel->nonsense && ret != -EPROTO)
		return ret;
	reject(wire, channel, &channel->fragments);
	reject(wire, channel, &channel->messages);
	return broken ? 0 : -EPROTO;
}
