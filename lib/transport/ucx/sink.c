// SPDX-License-Identifier: MIT
/* The receiver's side of the puts that bulk.h describes. */
#include "transport/ucx/ucx.h"

#include <stdlib.h>

#include "bootstrap/descriptors.h"

/* A rank that has been invited to a sink. */
struct guest {
	struct list node; /* among the guests, or the dismissed */
	struct link *link;
	uint64_t token; /* of its ticket; 0 once it is dismissed */
	bool connected;
	uint32_t id; /* of the message for which it has a grant, or 0 */
	struct mapping *mapping;
};

static void end_grant(struct ucx *ucx, struct guest *guest)
{
	if (!guest->id)
		return;
	mapping_put(ucx, guest->mapping);
	guest->id = 0;
	ucx->bulk.grants--;
}

static void free_guest(struct guest *guest)
{
	guest->link->guest = NULL;
	list_del(&guest->node);
	free(guest);
}

/* From its return on, UCX writes to none of the buffers that were granted. */
static void close_sink(struct ucx *ucx)
{
	struct bulk *bulk = &ucx->bulk;
	struct guest *guest, *next;

	if (!ucx->ep->lost)
		ucx->worker.ucp->ucp_worker_destroy(bulk->sink);
	bulk->sink = NULL;
	list_for_each_entry_safe(guest, next, &bulk->guests, node) {
		end_grant(ucx, guest);
		guest->token = 0;
		list_move_tail(&guest->node, &bulk->dismissed);
	}
	/* UCX may be calling, so they are told in the next pass. */
	endpoint_nudge(ucx->ep, false);
}

/* A sender need not see its connection close: a child of ours may have inherited the socket. */
void sink_tell_dismissed(struct ucx *ucx)
{
	struct guest *guest, *next;

	list_for_each_entry_safe(guest, next, &ucx->bulk.dismissed, node) {
		if (!ucx->leaving)
			wire_tell(ucx, guest->link, WIRE_INVITE, 0);
		free_guest(guest);
	}
}

static ucx_status take_ticket(void *argument, const void *header, size_t header_bytes,
			      void *data UNUSED, size_t bytes UNUSED,
			      const struct ucx_arrival *arrival UNUSED)
{
	struct ucx *ucx = argument;
	struct wire_ticket ticket;
	struct guest *guest;

	if (header_bytes != sizeof(ticket))
		return 0;
	memcpy(&ticket, header, sizeof(ticket));
	guest = ticket.rank < (uint64_t)ucx->ep->ranks ? ucx->links[ticket.rank].guest : NULL;
	if (guest && guest->token == ticket.token)
		guest->connected = true;
	return 0;
}

static bool open_sink(struct ucx *ucx)
{
	const struct ucx_handler_params handler = {
		.mask = UCX_HANDLER_ID | UCX_HANDLER_FUNCTION | UCX_HANDLER_ARGUMENT,
		.id = TICKET_HANDLER_ID,
		.function = take_ticket,
		.argument = ucx,
	};
	struct bulk *bulk = &ucx->bulk;

	return bulk->sink ||
	       (bulk_open_worker(ucx, &bulk->sink) &&
		!ucx->worker.ucp->ucp_worker_set_am_recv_handler(bulk->sink, &handler));
}

/* Send @wire with the first @bytes of the scratch, and their seal. Whether there was memory. */
static bool send_sealed(struct ucx *ucx, struct link *link, struct wire *wire, size_t bytes)
{
	uint64_t seal = wire_seal(ucx->scratch, bytes);

	memcpy(ucx->scratch + bytes, &seal, sizeof(seal));
	return !link_send(ucx, link, wire, ucx->scratch, bytes + sizeof(seal));
}

static void invite(struct ucx *ucx, struct link *link)
{
	/* Within a machine UCX would write to us by system calls, which nothing can stop. */
	struct ucx_worker_facts facts = { .mask = UCX_FACT_ADDRESS | UCX_FACT_ADDRESS_FLAGS,
					  .address_flags = UCX_ADDRESS_NETWORK_ONLY };
	const struct ucp_table *ucp = ucx->worker.ucp;
	struct bulk *bulk = &ucx->bulk;
	struct wire wire = { .kind = WIRE_INVITE };
	struct guest *guest;

	if (!open_sink(ucx) || !descriptors_free(DESCRIPTORS_SPARE) ||
	    ucp->ucp_worker_query(bulk->sink, &facts))
		return;
	wire.value = (uint64_t)ucx->nonce << 32 | (++bulk->invitations ?: ++bulk->invitations);
	guest = facts.address_bytes <= RECORD_DATA_MAX ? malloc(sizeof(*guest)) : NULL;
	if (guest)
		memcpy(ucx->scratch, facts.address, facts.address_bytes);
	if (guest && send_sealed(ucx, link, &wire, facts.address_bytes)) {
		*guest = (struct guest){ .link = link, .token = wire.value };
		list_add_tail(&guest->node, &bulk->guests);
		link->guest = guest;
	} else {
		free(guest);
	}
	ucp->ucp_worker_release_address(bulk->sink, facts.address);
}

static bool send_grant(struct ucx *ucx, struct link *link, const struct packet *cts,
		       const struct mapping *mapping)
{
	const struct wire_grant grant = { (uintptr_t)cts->data, cts->total };
	struct wire wire = { .kind = WIRE_CTS, .value = cts->id };
	const struct ucp_table *ucp = ucx->worker.ucp;
	size_t bytes;
	void *key;

	if (ucp->ucp_rkey_pack(ucx->bulk.context, mapping->handle, &key, &bytes))
		return false;
	/* A key has at most 256 bytes for each of 64 devices. */
	memcpy(mempcpy(ucx->scratch, &grant, sizeof(grant)), key, bytes);
	ucp->ucp_rkey_buffer_release(key);
	return send_sealed(ucx, link, &wire, sizeof(grant) + bytes);
}

bool sink_grant(struct ucx *ucx, struct link *link, const struct packet *cts)
{
	struct mapping *mapping;

	if (!cts->in_place || !cts->data || !bulk_suits(ucx, cts->total) ||
	    (cts->in_place != IN_PLACE_WANTED && !mapping_find(ucx, cts->data, cts->total)))
		return false;
	sink_tell_dismissed(ucx);
	if (!link->guest)
		invite(ucx, link);
	if (!link->guest || !link->guest->connected)
		return false;
	mapping = mapping_get(ucx, cts->data, cts->total);
	if (!mapping)
		return false;
	if (!send_grant(ucx, link, cts, mapping)) {
		mapping_put(ucx, mapping);
		return false;
	}
	link->guest->id = cts->id;
	link->guest->mapping = mapping;
	ucx->bulk.grants++;
	return true;
}

void sink_fragment(struct ucx *ucx, struct link *link, uint32_t id, size_t bytes)
{
	if (!id || link->guest->id != id)
		return;
	/* If the sender copies after all, parts of its put may still be on their way. */
	if (bytes)
		close_sink(ucx);
	else
		end_grant(ucx, link->guest);
}

void ucx_recall(struct transport *t, int rank)
{
	struct ucx *ucx = to_ucx(t);
	const struct guest *guest = ucx->links[rank].guest;

	if (guest && guest->id)
		close_sink(ucx);
}

void sink_forget(struct ucx *ucx, struct link *link)
{
	if (!link->guest)
		return;
	if (link->guest->id)
		close_sink(ucx);
	free_guest(link->guest);
}
