// SPDX-License-Identifier: MIT
/*
 * Handing a rank's packets to the core, and giving credit for them. Those that the core cannot take
 * as they arrive wait in the link's inbox, which the window bounds.
 */
#include "transport/ucx/ucx.h"

#include <stdlib.h>

#define PACKETS_PER_READ 256
#define CATCH_BYTES (8 * KIB) /* the first fragment of a longer message would go to the inbox */
#define CATCH_TRIES 32

uint32_t inbox_eager_bytes(const struct ucx *ucx)
{
	return (uint32_t)min_u64(ucx->ep->eager_bytes, ucx->window / 2);
}

/* A packet with @bytes is consumed. Only a long message or an RTS needs a new eager limit at once. */
static ALWAYS_INLINE void credit(struct ucx *ucx, struct link *link, size_t bytes)
{
	struct inbound *in = &link->in;

	in->consumed += wire_cost(bytes);
	if (likely(in->consumed - in->credited < ucx->window / 8 &&
		   ((bytes && bytes <= EAGER_LEAST) || in->eager == inbox_eager_bytes(ucx))))
		return;
	link->session.owe_credit = true;
	rankset_add(&ucx->untended, link->rank);
}

void inbox_send_credit(struct ucx *ucx, struct link *link)
{
	struct inbound *in = &link->in;

	if (!link->session.owe_credit || !link_clear(ucx, link))
		return;
	link->session.owe_credit = false;
	in->credited = in->consumed;
	in->eager = inbox_eager_bytes(ucx);
	wire_tell(ucx, link, WIRE_CREDIT, (uint64_t)in->eager << 32 | in->consumed);
}

/* Gives what endpoint_deliver() does. */
static ALWAYS_INLINE int deliver(struct ucx *ucx, struct link *link, shmbell_peer sender,
				 const void *header, const void *data, size_t bytes)
{
	static const uint8_t kinds[] = {
		[WIRE_EAGER] = PACKET_EAGER,   [WIRE_FRAGMENT] = PACKET_FRAGMENT,
		[WIRE_CANCEL] = PACKET_CANCEL, [WIRE_EAGER_IN_CONTEXT] = PACKET_EAGER,
		[WIRE_FIRST] = PACKET_FIRST,   [WIRE_RTS] = PACKET_RTS,
		[WIRE_CTS] = PACKET_CTS,       [WIRE_COLLECTIVE] = PACKET_COLLECTIVE,
	};
	const struct wire_envelope envelope = wire_decode(header);
	const unsigned int kind = envelope.wire.kind;
	const struct packet packet = {
		.kind = kinds[kind],
		.context =
			kind == WIRE_COLLECTIVE ? (uint8_t)envelope.wire.value : envelope.context,
		.blocking = envelope.blocking,
		.in_place = envelope.in_place,
		.id = kind == WIRE_FRAGMENT || kind == WIRE_CANCEL || kind == WIRE_CTS ?
			      (uint32_t)envelope.wire.value :
			      envelope.id,
		.peer = sender,
		.tag = envelope.wire.value,
		.total = envelope.bytes,
		.header = (const char *)header + sizeof(struct wire),
		.data = data ?: "",
		.bytes = bytes,
	};
	int ret;

	if (unlikely(kind == WIRE_FIRST && packet.total > ucx->window))
		return -EPROTO;
	if (kind == WIRE_FRAGMENT && link->guest)
		sink_fragment(ucx, link, packet.id, bytes);
	ret = endpoint_deliver(ucx->ep, &packet);
	if (likely(!ret && wire_in_stream(kind) && kind != WIRE_CANCEL &&
		   sender == link->session.peer))
		credit(ucx, link, bytes);
	return ret;
}

/* Whether the packet is done with. */
static bool deliver_now(struct ucx *ucx, struct link *link, const void *header, const void *data,
			size_t bytes)
{
	int ret = deliver(ucx, link, link->session.peer, header, data, bytes);

	if (unlikely(ret == -EPROTO))
		endpoint_break(ucx->ep, link->rank, "a packet does not fit its message");
	return ret != -ENOBUFS;
}

static void release(struct ucx *ucx, struct held_packet *held)
{
	if (held->envelope.wire.kind == WIRE_RTS)
		keyed_del(&ucx->waiting_rts, &held->rts);
	list_del(&held->node);
	free(held);
}

void inbox_drop(struct ucx *ucx, struct link *link)
{
	struct held_packet *held, *next;

	list_for_each_entry_safe(held, next, &link->in.inbox, node)
		release(ucx, held);
}

/* Keep a packet in the inbox, before @place. */
static NOINLINE void keep(struct ucx *ucx, struct link *link, struct list *place,
			  const void *header, const void *data, size_t bytes)
{
	struct held_packet *held = wire_hold(ucx, link, header, data, bytes);

	if (!held)
		return;
	if (held->envelope.wire.kind == WIRE_RTS) {
		held->rts.tag = (uint64_t)held->sender;
		held->rts.set = held->envelope.id;
		keyed_add(&ucx->waiting_rts, &held->rts, NULL);
	}
	list_add_tail(&held->node, place);
	rankset_add(&ucx->ep->readable, link->rank);
	endpoint_event(ucx->ep);
}

/* An RTS that is cancelled before the core has seen it was never made. */
static bool strike_rts(struct ucx *ucx, struct link *link, uint32_t id)
{
	struct keyed_node *node = keyed_first(&ucx->waiting_rts, (uint64_t)link->session.peer, id);
	struct held_packet *held;

	if (!node)
		return false;
	held = container_of(node, struct held_packet, rts);
	credit(ucx, link, held->bytes);
	release(ucx, held);
	return true;
}

/* Whether the core has had all that came before from the link's present generation. */
static ALWAYS_INLINE bool is_next(const struct link *link)
{
	return list_empty(&link->in.inbox) && link->in.sender == link->session.peer;
}

static NOINLINE void take(struct ucx *ucx, struct link *link, const void *header, const void *data,
			  size_t bytes)
{
	struct inbound *in = &link->in;
	struct wire wire;

	memcpy(&wire, header, sizeof(wire));
	if (likely(wire.kind != WIRE_CANCEL))
		in->arrived += wire_cost(bytes);
	else if (strike_rts(ucx, link, (uint32_t)wire.value))
		return;
	if (unlikely(in->arrived - in->credited > ucx->window))
		endpoint_break(ucx->ep, link->rank, "it sends more than there is room for");
	if (unlikely(ucx->leaving || rankset_has(&ucx->ep->broken, link->rank)))
		return;
	if (!ucx->in_pass || !is_next(link) || !endpoint_takes_now(ucx->ep) ||
	    !deliver_now(ucx, link, header, data, bytes))
		keep(ucx, link, &in->inbox, header, data, bytes);
}

/* Whether the catcher takes this packet. */
static ALWAYS_INLINE bool catches(struct ucx *ucx, struct link *link, const void *header,
				  const void *data, size_t bytes)
{
	struct short_recv *recv = ucx->catcher.recv;
	shmbell_peer sender = link->session.peer;
	struct wire wire;

	memcpy(&wire, header, sizeof(wire));
	if (!recv || wire.kind != WIRE_EAGER ||
	    (recv->tag != wire.value && recv->tag != SHMBELL_ANY_TAG) || bytes > recv->capacity ||
	    !peer_covers(recv->from, sender) || !is_next(link) ||
	    rankset_has(&ucx->ep->broken, link->rank))
		return false;
	if (bytes)
		memcpy(recv->data, data, bytes);
	if (recv->status)
		*recv->status = (struct shmbell_status){
			.peer = sender, .rank = link->rank, .tag = wire.value, .bytes = bytes
		};
	recv->bytes = bytes;
	ucx->catcher = (struct catcher){ .rank = link->rank };
	link->in.arrived += wire_cost(bytes);
	credit(ucx, link, bytes);
	return true;
}

/* The next packet of the present holder's stream has arrived. */
void inbox_arrive(struct ucx *ucx, struct link *link, const void *header, const void *data,
		  size_t bytes)
{
	if (!catches(ucx, link, header, data, bytes))
		take(ucx, link, header, data, bytes);
}

/* A CTS or a collective's packet. */
void inbox_arrive_unordered(struct ucx *ucx, struct link *link, const void *header,
			    const void *data, size_t bytes)
{
	deliver_now(ucx, link, header, data, bytes);
}

int ucx_recv_now(struct transport *t, struct short_recv *recv)
{
	struct ucx *ucx = to_ucx(t);

	if (!recv->spins || recv->spins == AFTER_SLEEP || recv->capacity > CATCH_BYTES ||
	    !rankset_empty(&ucx->ep->readable))
		return -1;
	store_once(&ucx->ep->polls, ucx->ep->polls + 1);
	ucx->catcher = (struct catcher){ .recv = recv, .rank = -1 };
	ucx_progress(ucx, (unsigned int)min_u64(recv->spins, CATCH_TRIES));
	ucx->catcher.recv = NULL;
	return ucx->catcher.rank;
}

static int read_held(struct ucx *ucx, struct link *link, const struct held_packet *held)
{
	if (link->in.sender != held->sender) {
		const struct packet hello = { .kind = PACKET_HELLO,
					      .peer = held->sender,
					      .id = held->died };
		int ret = endpoint_deliver(ucx->ep, &hello);

		if (ret)
			return ret;
		link->in.sender = held->sender;
	}
	return deliver(ucx, link, held->sender, held->header, held->data, held->bytes);
}

uint32_t ucx_next_sender(struct transport *t, int rank)
{
	const struct held_packet *held =
		list_first(&to_ucx(t)->links[rank].in.inbox, struct held_packet, node);

	return held ? peer_generation(held->sender) : 0;
}

int ucx_read(struct transport *t, int rank)
{
	struct ucx *ucx = to_ucx(t);
	struct link *link = &ucx->links[rank];
	struct held_packet *held, *next;
	int count = 0, ret = 0;

	if (unlikely(rankset_has(&ucx->ep->broken, rank))) {
		inbox_drop(ucx, link);
		return 0;
	}
	list_for_each_entry_safe(held, next, &link->in.inbox, node) {
		if (endpoint_satisfied(ucx->ep) || count++ == PACKETS_PER_READ)
			ret = -EAGAIN;
		else
			ret = read_held(ucx, link, held);
		if (ret)
			break;
		release(ucx, held);
	}
	inbox_send_credit(ucx, link);
	return ret;
}
