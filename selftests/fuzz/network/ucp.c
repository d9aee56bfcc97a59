// SPDX-License-Identifier: MIT
/* UCX, as far as the transport can tell. What is sent goes nowhere, and what arrives is the input. */
#include "network.h"

#include <string.h>
#include <sys/eventfd.h>

#include "msg/msg.h"
#include "transport/ucx/library.h"
#include "transport/ucx/ucx.h"

#define SEALED_BYTES (sizeof(handle) + sizeof(uint64_t)) /* an address or a key, and its seal */

static struct {
	struct ucx *ucx;
	ucx_handler_fn *arrive, *take_ticket;
	const struct ucx_datatype_ops *datatype;
	struct wire_ticket ticket; /* of the latest invitation, until it is shown; or zero */
	uint32_t rts; /* the id of the latest that was sent, and its length */
	uint64_t rts_bytes;
	struct ucx_ep_params endpoint; /* of @latest */
	struct ucp_ep *latest; /* of the links' endpoints */
	uintptr_t endpoints, workers;
	int fd;
	unsigned int answers; /* how many more come unasked by the input */
	bool slow; /* sends stay under way */
	ucx_status failure; /* of sends and new endpoints */
} ucp;

/* Every handle but an endpoint's or a worker's. Those are numbers. */
static char handle[8];

void ucp_reset(struct input *input)
{
	memset(&ucp, 0, sizeof(ucp));
	ucp.answers = take_below(input, 64);
}

static void *as_pointer(intptr_t number)
{
	return (void *)number; /* NOLINT(performance-no-int-to-ptr): as UCX gives failures */
}

void ucp_misbehave(struct input *input)
{
	uint32_t choice = take_below(input, 16);

	ucp.slow = choice & 1;
	ucp.failure = choice / 2 == 7 ? UCX_UNREACHABLE : 0;
	if (choice / 2 == 6 && ucp.latest)
		ucp.endpoint.on_failure(ucp.endpoint.argument, ucp.latest, UCX_UNREACHABLE);
}

static uint64_t missing(const struct shmbell_message *message)
{
	return message ? message->envelope.bytes - message->received : 0;
}

/* Gives the length of its data. */
static size_t build(struct input *input, const struct link *link,
		    const struct reassembly *reassembly, struct wire_envelope *envelope)
{
	static const uint8_t contexts[] = { 1, CONTEXT_CONTROL, CONTEXT_CONTROL | 1,
					    CONTEXT_NOTICE };
	const struct pieces *awaited = &link->session.awaited;
	uint32_t choice = take_below(input, 256);

	envelope->wire.value = choice % 4;
	switch (envelope->wire.kind) {
	case WIRE_EAGER:
	case WIRE_EAGER_IN_CONTEXT:
		envelope->context = choice >= 192 ? contexts[choice / 16 % 4] : 0;
		if (envelope->context == CONTEXT_NOTICE)
			envelope->wire.value =
				(uint64_t)(choice / 4 % 4) << 40 | 1ULL << 32 | choice % 4;
		return take_length(input, 0);
	case WIRE_FIRST:
	case WIRE_RTS:
		envelope->bytes = take_length(input, 0);
		envelope->id = envelope->wire.kind == WIRE_RTS ? choice / 4 % 4 + 1 : 0;
		envelope->blocking = choice / 16 % 2;
		envelope->in_place = choice / 32 % 4;
		return envelope->id ? 0 : envelope->bytes >> choice / 64;
	case WIRE_FRAGMENT:
		if (choice < 192)
			envelope->wire.value = reassembly->cleared ? reassembly->cleared->id : 0;
		if (link->guest && choice & 4)
			return 0;
		return take_length(input, missing(reassembly->cleared ?: reassembly->started));
	case WIRE_CTS:
		if (choice < 224)
			envelope->wire.value = ucp.rts;
		return choice & 4 ? sizeof(struct wire_grant) + SEALED_BYTES : 0;
	case WIRE_INVITE:
		return choice < 224 ? SEALED_BYTES : 0;
	case WIRE_CREDIT:
		envelope->wire.value = (uint64_t)take_length(input, 0) << 32 | link->out.spent;
		return 0;
	case WIRE_GET:
		envelope->bytes = take_length(input, 0);
		return 0;
	case WIRE_PUT:
	case WIRE_PUT_LAST:
		envelope->wire.value *= choice * 8;
		return take_length(input, 0);
	case WIRE_ATOMIC:
		envelope->wire.value *= choice * 4;
		return choice < 224 ? sizeof(struct wire_atomic) : take_length(input, 0);
	case WIRE_ANSWER:
		return choice < 192 ? awaited->at[awaited->first].bytes : take_length(input, 0);
	default:
		return 0;
	}
}

/* The data of a CTS or an invitation. */
static void seal(struct input *input, uint8_t kind, char *data, size_t bytes)
{
	uint64_t sum;

	bytes -= sizeof(sum);
	if (kind == WIRE_CTS)
		((struct wire_grant *)(void *)data)->bytes = ucp.rts_bytes;
	take_damage(input, data, bytes);
	sum = wire_seal(data, bytes);
	take_damage(input, &sum, sizeof(sum));
	memcpy(data + bytes, &sum, sizeof(sum));
}

static void deliver(struct input *input, const struct link *link)
{
	union {
		char bytes[HEADER_MAX];
		struct wire_envelope envelope;
	} header = { { 0 } };
	struct wire *packet = &header.envelope.wire;
	size_t bytes, header_bytes = sizeof(*packet);
	struct note note = { 0 };
	uint32_t turn;
	uint8_t kind;
	void *copy, *data;

	kind = (uint8_t)take_below(input, WIRE_INVITE + 6);
	packet->kind = kind > WIRE_INVITE ? WIRE_COLLECTIVE : kind;
	bytes = build(input, link, &ucp.ucx->ep->msg->match.reassembly[link->rank],
		      &header.envelope);
	if (packet->kind == WIRE_COLLECTIVE) {
		take_any_note(input, ucp.ucx->ep, link->rank, &note);
		packet->value = note.context;
		bytes = note.bytes;
		memcpy(header.bytes + sizeof(*packet), note.header, sizeof(note.header));
		header_bytes += COLLECTIVE_HEADER_BYTES;
	} else if (wire_has_envelope(packet->kind)) {
		header_bytes = sizeof(header.envelope);
	}
	turn = take_below(input, 32);
	packet->from = (uint8_t)link->rank;
	packet->number = (uint16_t)((packet->kind == WIRE_HELLO ? link->session.dials :
								  link->session.next_in) +
				    (turn > 28 ? turn - 28 : 0));
	packet->stamp = wire_stamp(
		link->rank, word_living(endpoint_holder(ucp.ucx->ep, link->rank)), ucp.ucx->nonce);
	header_bytes = take_damage(input, &header, header_bytes);

	/* No longer than they are said to be, and gone afterwards. */
	copy = memcpy(zeroed(header_bytes), &header, header_bytes);
	data = bytes ? zeroed(bytes) : NULL;
	if (bytes && (kind == WIRE_CTS || kind == WIRE_INVITE))
		seal(input, kind, data, bytes);
	else if (bytes && note.context)
		memcpy(data, note.data, min_u64(bytes, sizeof(note.data)));
	else
		take_into(input, data ?: copy, min_u64(bytes, input->left));
	if (packet->kind == WIRE_ATOMIC && bytes == sizeof(struct wire_atomic))
		*(struct wire_atomic *)data =
			(struct wire_atomic){ .value = turn, .kind = turn % 5 };
	ucp.arrive(ucp.ucx, copy, header_bytes, data, bytes, &(struct ucx_arrival){ 0 });
	free(data);
	free(copy);
}

/* The guest connects at once. */
static unsigned int show_ticket(void)
{
	struct wire_ticket ticket = ucp.ticket;

	if (!ticket.token)
		return 0;
	ucp.ticket.token = 0;
	ucp.take_ticket(ucp.ucx, &ticket, take_damage(script, &ticket, sizeof(ticket)), NULL, 0,
			&(struct ucx_arrival){ 0 });
	return 1;
}

/* The neighbours send now too, since nothing else of the stand-ins runs within a call. */
static unsigned int progress(struct ucp_worker *worker)
{
	struct endpoint *ep = ucp.ucx->ep;
	struct input recipe;

	if (worker != ucp.ucx->worker.handle)
		return worker == ucp.ucx->bulk.sink ? show_ticket() : 0;
	for (int rank = 0; rank < MOST_RANKS && rank < ep->ranks; rank++) {
		if (rank == ep->rank || !recipes_next(rank, &recipe))
			continue;
		if (ep->peers[rank].transport == ep->shared)
			machine_deliver(&recipe, ep, rank);
		else
			deliver(&recipe, &ucp.ucx->links[rank]);
		return 1;
	}
	return 0;
}

static void *operate(struct ucp_ep *ep, const struct ucx_op_params *params UNUSED)
{
	EXPECT(ep);
	return ucp.slow && !ucp.failure ? handle : as_pointer(ucp.failure);
}

/* Have @rank send a packet of @kind. The others are the first two choices in building it. */
static void answer(int rank, uint8_t kind, uint8_t first, uint8_t second)
{
	const uint8_t recipe[] = { 2, kind, first, second };

	if (ucp.answers && rank < MOST_RANKS) {
		ucp.answers--;
		recipes_add(&(struct input){ recipe, sizeof(recipe) }, rank);
	}
}

/* Keep what a later packet may answer, and give the answers that most inputs would never find. */
static void overhear(const struct link *link, const void *header, size_t bytes)
{
	const struct wire_envelope envelope = wire_decode(header);
	const struct endpoint *ep = ucp.ucx->ep;
	const uint8_t *note = (const uint8_t *)header + sizeof(struct wire);

	switch (envelope.wire.kind) {
	case WIRE_COLLECTIVE:
		/* In a meeting, a rank hears from as far below it as it sends above. */
		answer(envelope.wire.value ? link->rank :
					     (2 * ep->rank + ep->ranks - link->rank) % ep->ranks,
		       WIRE_COLLECTIVE, 0, note_sent((uint8_t)envelope.wire.value, note, bytes));
		break;
	case WIRE_RTS:
		ucp.rts = envelope.id;
		ucp.rts_bytes = envelope.bytes;
		if (envelope.in_place && !link->feed)
			answer(link->rank, WIRE_INVITE, 0, 0);
		answer(link->rank, WIRE_CTS, link->feed ? 4 : 0, 0);
		break;
	case WIRE_CTS:
		for (int i = 0; i < (bytes ? 1 : 3); i++)
			answer(link->rank, WIRE_FRAGMENT, bytes ? 4 : 0, 7);
		break;
	case WIRE_INVITE:
		ucp.ticket = (struct wire_ticket){ envelope.wire.value, (uint64_t)link->rank };
		break;
	default:
		break;
	}
}

/* A parcel gives its data through the datatype. Only its last byte is read. */
static size_t unwrap(const void *parcel)
{
	void *state = ucp.datatype->start_pack(NULL, parcel, 1);
	size_t bytes = ucp.datatype->packed_size(state);
	char last;

	EXPECT(ucp.datatype->pack(state, bytes - 1, &last, 1) == 1);
	ucp.datatype->finish(state);
	return bytes;
}

static void *send_packet(struct ucp_ep *ep, unsigned int id UNUSED, const void *header,
			 size_t header_bytes UNUSED, const void *data, size_t count,
			 const struct ucx_op_params *params)
{
	if (params->mask & UCX_OP_AT_ONCE && ucp.slow)
		return as_pointer(UCX_NO_RESOURCE);
	if (params->mask & UCX_OP_DATATYPE)
		count = unwrap(data);
	for (int rank = 0; rank < ucp.ucx->ep->ranks; rank++)
		if (ucp.ucx->links[rank].channel.ep == ep)
			overhear(&ucp.ucx->links[rank], header, count);
	return operate(ep, params);
}

/* The sanitizer reports a put that reaches beyond the caller's buffer. */
static void *put(struct ucp_ep *ep, const void *data, size_t bytes, uint64_t address UNUSED,
		 struct ucp_rkey *key, const struct ucx_op_params *params)
{
	EXPECT((void *)key == handle);
	(void)((const volatile char *)data)[bytes - 1];
	return operate(ep, params);
}

static ucx_status check_request(void *request)
{
	EXPECT(request == handle);
	return ucp.slow ? UCX_INPROGRESS : ucp.failure;
}

static ucx_status create_endpoint(struct ucp_worker *worker, const struct ucx_ep_params *params,
				  struct ucp_ep **ep)
{
	*ep = as_pointer(++ucp.endpoints);
	if (worker == ucp.ucx->worker.handle) {
		ucp.endpoint = *params;
		ucp.latest = *ep;
	}
	return ucp.failure;
}

static ucx_status set_handler(struct ucp_worker *worker UNUSED,
			      const struct ucx_handler_params *params)
{
	*(params->id == TICKET_HANDLER_ID ? &ucp.take_ticket : &ucp.arrive) = params->function;
	ucp.ucx = params->argument;
	return 0;
}

static ucx_status get_fd(struct ucp_worker *worker UNUSED, int *fd)
{
	*fd = ucp.fd = eventfd(0, EFD_CLOEXEC);
	return 0;
}

static ucx_status get_address(struct ucp_worker *worker UNUSED, void **address, size_t *bytes)
{
	*address = handle;
	*bytes = sizeof(handle);
	return 0;
}

static ucx_status query(struct ucp_worker *worker, struct ucx_worker_facts *facts)
{
	return get_address(worker, &facts->address, &facts->address_bytes);
}

static ucx_status pack_key(struct ucp_context *context UNUSED, struct ucp_mem *mapping UNUSED,
			   void **packed, size_t *bytes)
{
	return get_address(NULL, packed, bytes);
}

static ucx_status unpack_key(struct ucp_ep *ep UNUSED, const void *packed UNUSED,
			     struct ucp_rkey **key)
{
	*key = (void *)handle;
	return ucp.failure;
}

static ucx_status create_context(unsigned int major UNUSED, unsigned int minor UNUSED,
				 const struct ucx_context_params *params UNUSED,
				 const struct ucp_config *config UNUSED,
				 struct ucp_context **context)
{
	*context = (void *)handle;
	return 0;
}

static ucx_status create_worker(struct ucp_context *context UNUSED,
				const struct ucx_worker_params *params UNUSED,
				struct ucp_worker **worker)
{
	*worker = as_pointer(++ucp.workers);
	return 0;
}

static ucx_status create_datatype(const struct ucx_datatype_ops *ops, void *context UNUSED,
				  uint64_t *datatype UNUSED)
{
	ucp.datatype = ops;
	return 0;
}

static const char *status_name(ucx_status status UNUSED)
{
	return "a failure";
}

/* One that makes puts. */
static void get_version(unsigned int *major, unsigned int *minor, unsigned int *release)
{
	*major = UCX_API_MAJOR;
	*minor = PUTS_MINOR;
	*release = 0;
}

/* Whatever its arguments are. The handles that it leaves NULL are never looked at. */
static ucx_status succeed(void)
{
	return 0;
}

#define LIKE(name, function) .name = (typeof(table.name))(void (*)(void))(function)

static const struct ucp_table table = {
	LIKE(ucp_config_release, succeed),
	LIKE(ucp_config_modify, succeed),
	LIKE(ucp_cleanup, succeed),
	LIKE(ucp_worker_destroy, succeed),
	LIKE(ucp_worker_release_address, succeed),
	LIKE(ucp_worker_arm, succeed),
	LIKE(ucp_request_free, succeed),
	LIKE(ucp_mem_map, succeed),
	LIKE(ucp_mem_unmap, succeed),
	LIKE(ucp_rkey_buffer_release, succeed),
	LIKE(ucp_rkey_destroy, succeed),
	.ucp_get_version = get_version,
	.ucp_init_version = create_context,
	.ucp_worker_create = create_worker,
	.ucp_dt_create_generic = create_datatype,
	.ucp_worker_query = query,
	.ucp_rkey_pack = pack_key,
	.ucp_ep_rkey_unpack = unpack_key,
	.ucp_put_nbx = put,
	.ucp_worker_get_address = get_address,
	.ucp_worker_set_am_recv_handler = set_handler,
	.ucp_worker_get_efd = get_fd,
	.ucp_worker_progress = progress,
	.ucp_ep_create = create_endpoint,
	.ucp_ep_close_nbx = operate,
	.ucp_ep_flush_nbx = operate,
	.ucp_am_send_nbx = send_packet,
	.ucp_request_check_status = check_request,
	.ucs_status_string = status_name,
};

int __wrap_library_open(const struct ucp_table **result)
{
	*result = &table;
	return 0;
}

int __wrap_library_settings(const struct ucp_table *given UNUSED, struct ucp_config **config)
{
	*config = NULL;
	return 0;
}

bool __wrap_library_has_descriptors(void)
{
	return true;
}

void __wrap_library_close(void)
{
	serial_close(&ucp.fd);
}
