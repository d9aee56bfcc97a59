// SPDX-License-Identifier: MIT
/* UCX, as far as the transport can tell. What is sent goes nowhere, and what arrives is the input. */
#include "network.h"

#include <string.h>
#include <sys/eventfd.h>

#include "msg/msg.h"
#include "transport/ucx/ucx.h"

static struct {
	struct ucx *ucx;
	ucx_handler_fn *arrive;
	struct ucx_ep_params endpoint; /* the latest */
	uintptr_t endpoints;
	int fd;
	bool slow; /* sends stay under way */
	ucx_status failure; /* of sends and new endpoints */
} ucp;

/* Every handle but an endpoint's. */
static char handle[8];

void ucp_reset(void)
{
	memset(&ucp, 0, sizeof(ucp));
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
	if (choice / 2 == 6 && ucp.endpoints)
		ucp.endpoint.on_failure(ucp.endpoint.argument, as_pointer(ucp.endpoints),
					UCX_UNREACHABLE);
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
		return envelope->id ? 0 : envelope->bytes >> choice / 64;
	case WIRE_FRAGMENT:
		if (choice < 192)
			envelope->wire.value = reassembly->cleared ? reassembly->cleared->id : 0;
		return take_length(input, missing(reassembly->cleared ?: reassembly->started));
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

static void deliver(struct input *input, const struct link *link)
{
	union {
		char bytes[HEADER_MAX];
		struct wire_envelope envelope;
	} header = { { 0 } };
	struct wire *packet = &header.envelope.wire;
	size_t bytes, header_bytes = sizeof(*packet);
	uint32_t turn;
	void *copy, *data;

	packet->kind = (uint8_t)take_below(input, WIRE_ATOMIC + 3);
	packet->kind = packet->kind > WIRE_ATOMIC ? WIRE_COLLECTIVE : packet->kind;
	bytes = build(input, link, &ucp.ucx->ep->msg->match.reassembly[link->rank],
		      &header.envelope);
	if (packet->kind == WIRE_COLLECTIVE) {
		packet->value = packet->value == 3;
		bytes = take_note(input, header.bytes + sizeof(*packet));
		header_bytes += COLLECTIVE_HEADER_BYTES;
	} else if (wire_has_envelope(packet->kind)) {
		header_bytes = sizeof(header.envelope);
	}
	turn = take_below(input, 32);
	packet->from = (uint8_t)link->rank;
	packet->number = (uint16_t)(link->session.next_in + (turn > 28 ? turn - 28 : 0));
	packet->stamp = wire_stamp(link->rank, peer_generation(link->session.peer), ucp.ucx->nonce);
	header_bytes = take_damage(input, &header, header_bytes);

	/* No longer than they are said to be, and gone afterwards. */
	copy = memcpy(zeroed(header_bytes), &header, header_bytes);
	data = bytes ? zeroed(bytes) : NULL;
	take_into(input, data ?: copy, min_u64(bytes, input->left));
	if (packet->kind == WIRE_ATOMIC && bytes == sizeof(struct wire_atomic))
		*(struct wire_atomic *)data =
			(struct wire_atomic){ .value = turn, .kind = turn % 5 };
	ucp.arrive(ucp.ucx, copy, header_bytes, data, bytes, &(struct ucx_arrival){ 0 });
	free(data);
	free(copy);
}

static unsigned int progress(struct ucp_worker *worker UNUSED)
{
	struct input recipe;

	for (int rank = 0; rank < MOST_RANKS && rank < ucp.ucx->ep->ranks; rank++) {
		if (recipes_next(rank, &recipe)) {
			deliver(&recipe, &ucp.ucx->links[rank]);
			return 1;
		}
	}
	return 0;
}

static void *operate(struct ucp_ep *ep, const struct ucx_op_params *params UNUSED)
{
	EXPECT(ep);
	return ucp.slow && !ucp.failure ? handle : as_pointer(ucp.failure);
}

static void *send_packet(struct ucp_ep *ep, unsigned int id UNUSED, const void *header,
			 size_t header_bytes UNUSED, const void *data UNUSED, size_t count,
			 const struct ucx_op_params *params)
{
	bool at_once = params->mask & UCX_OP_AT_ONCE;

	if (at_once && *(const uint8_t *)header == WIRE_COLLECTIVE)
		note_remember((const char *)header + sizeof(struct wire), count);
	return at_once && ucp.slow ? as_pointer(UCX_NO_RESOURCE) : operate(ep, params);
}

static ucx_status check_request(void *request)
{
	EXPECT(request == handle);
	return ucp.slow ? UCX_INPROGRESS : ucp.failure;
}

static ucx_status create_endpoint(struct ucp_worker *worker UNUSED,
				  const struct ucx_ep_params *params, struct ucp_ep **ep)
{
	ucp.endpoint = *params;
	*ep = as_pointer(++ucp.endpoints);
	return ucp.failure;
}

static ucx_status set_handler(struct ucp_worker *worker UNUSED,
			      const struct ucx_handler_params *params)
{
	ucp.arrive = params->function;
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

static const char *status_name(ucx_status status UNUSED)
{
	return "a failure";
}

/* One that makes no puts, which would need more workers. */
static void get_version(unsigned int *major, unsigned int *minor, unsigned int *release)
{
	*major = UCX_API_MAJOR;
	*minor = UCX_API_MINOR;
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
	LIKE(ucp_init_version, succeed),
	LIKE(ucp_worker_create, succeed),
	LIKE(ucp_worker_release_address, succeed),
	LIKE(ucp_worker_arm, succeed),
	LIKE(ucp_request_free, succeed),
	LIKE(ucp_dt_create_generic, succeed),
	LIKE(ucp_mem_map, succeed),
	LIKE(ucp_mem_unmap, succeed),
	.ucp_get_version = get_version,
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

void __wrap_library_close(void)
{
	serial_close(&ucp.fd);
}
