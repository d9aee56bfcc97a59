// SPDX-License-Identifier: MIT
/* Packets in an order or a form that our own ranks never send. The test is rank 1, on bare UCX. */
#include "vendor/ucp.h"

#include <shmbell/access.h>

#include "support/frame.h"
#include "transport/access.h"

#define HANDLER_ID 1
#define MEMORY_BYTES 64

static const struct ucp_table *ucp;
static struct ucp_context *context;
static struct ucp_worker *worker;
static struct ucp_ep *ep;
static uint32_t stamp;
static int leader;

__attribute__((constructor)) static void keep_ranks_apart(void)
{
	setenv("SHMBELL_MACHINE_RANKS", "1", 1);
}

static struct wire hello; /* rank 0's latest */

static ucx_status note_hello(void *argument, const void *header, size_t header_bytes, void *data,
			     size_t bytes, const struct ucx_arrival *arrival)
{
	if (*(const uint8_t *)header == WIRE_HELLO)
		memcpy(&hello, header, sizeof(hello));
	return 0;
}

#define PROGRESS_UNTIL(condition)                        \
	EVENTUALLY(({                                    \
		while (ucp->ucp_worker_progress(worker)) \
			;                                \
		(condition);                             \
	}))

static void on_failure(void *argument, struct ucp_ep *failed, ucx_status status)
{
}

static void make_worker(void)
{
	const struct ucx_context_params features = { UCX_CONTEXT_FEATURES,
						     UCX_FEATURE_AM | UCX_FEATURE_WAKEUP };
	const struct ucx_handler_params handler = { UCX_HANDLER_ID | UCX_HANDLER_FUNCTION,
						    HANDLER_ID, .function = note_hello };
	static struct shmbell_vendor *vendor;

	if (!vendor)
		OK(shmbell_vendor_open(&ucp_spec, NULL, &vendor));
	ucp = shmbell_vendor_table(vendor);
	CHECK(!ucp->ucp_init_version(UCX_API_MAJOR, UCX_API_MINOR, &features, NULL, &context));
	CHECK(!ucp->ucp_worker_create(context, &(struct ucx_worker_params){}, &worker));
	CHECK(!ucp->ucp_worker_set_am_recv_handler(worker, &handler));
}

static void complete(void *request)
{
	CHECK(!ucx_failed(request));
	if (!request)
		return;
	PROGRESS_UNTIL(ucp->ucp_request_check_status(request) != UCX_INPROGRESS);
	ucp->ucp_request_free(request);
}

static void emit_raw(const void *header, size_t header_bytes, const void *data, size_t bytes)
{
	const struct ucx_op_params params = { .mask = UCX_OP_FLAGS, .flags = UCX_SEND_EAGER };

	complete(ucp->ucp_am_send_nbx(ep, HANDLER_ID, header, header_bytes, data, bytes, &params));
}

/* With @bytes of the pattern that @value seeds. */
static void emit(enum wire_kind kind, uint16_t number, uint64_t value, size_t bytes)
{
	struct wire packet = { (uint8_t)kind, 1, number, stamp, value };
	void *data = allocate(bytes);

	pattern_fill(data, bytes, value);
	emit_raw(&packet, sizeof(packet), data, bytes);
	free(data);
}

static void emit_envelope(enum wire_kind kind, uint16_t number, uint64_t total, uint32_t id,
			  size_t bytes)
{
	struct wire_envelope envelope = { { (uint8_t)kind, 1, number, stamp, 1 }, total, .id = id };

	emit_raw(&envelope, sizeof(envelope), "12345678", bytes);
}

/* Be admitted, hear rank 0's hello, and make @dials endpoints to it. */
static void become_rank_one(int dials)
{
	struct ucx_ep_params params = { UCX_EP_ADDRESS | UCX_EP_FAILURES | UCX_EP_ON_FAILURE,
					.failures = UCX_FAILURES_OF_PEER,
					.on_failure = on_failure };
	struct record ours = { .control.kind = CONTROL_RECORD };
	const struct contact *theirs;
	struct ask ask = plain_ask(1, 3);
	size_t bytes;
	void *where;

	make_worker();
	CHECK(!ucp->ucp_worker_get_address(worker, &where, &bytes));
	ours.control.bytes = (uint32_t)(sizeof(ours) + sizeof(struct contact) + bytes);
	ask.sizes.memory_bytes = MEMORY_BYTES;
	leader = dial();
	say(leader, &ask, sizeof(ask));
	hear(leader, CONTROL_ANSWER);
	claim(leader);
	say(leader, &ours, sizeof(ours));
	say(leader, &(struct contact){ .machine = 1 }, sizeof(struct contact));
	say(leader, where, bytes);
	ucp->ucp_worker_release_address(worker, where);
	theirs = (void *)((struct record *)hear(leader, CONTROL_RECORD))->data;
	stamp = wire_stamp(1, 1, theirs->nonce);
	params.address = theirs->address;
	hello.number = 0;
	PROGRESS_UNTIL(hello.number);
	while (dials--)
		CHECK(!ucp->ucp_ep_create(worker, &params, &ep));
}

/* Rank 0 of a new group. It has a bell for rank 1, and so will connect to that. */
static struct shmbell_group *lead(void)
{
	struct shmbell_group *g = JOIN(0, 3, .memory_bytes = MEMORY_BYTES);

	OK(shmbell_ring(g, 1, 1));
	return g;
}

/* The same, once the test has become rank 1. */
static struct shmbell_group *intrude(void)
{
	struct shmbell_group *g = lead();

	become_rank_one(1);
	emit(WIRE_HELLO, 1, 1, 0);
	return g;
}

static void drop_worker(void)
{
	const struct ucx_op_params force = { .mask = UCX_OP_FLAGS, .flags = UCX_CLOSE_FORCE };
	void *request = ucp->ucp_ep_close_nbx(ep, &force);

	if (request && !ucx_failed(request))
		ucp->ucp_request_free(request);
	ucp->ucp_worker_destroy(worker);
	ucp->ucp_cleanup(context);
}

static void withdraw(struct shmbell_group *g)
{
	drop_worker();
	close(leader);
	until_state(g, 1, SHMBELL_PEER_DIED);
	leave(g);
}

CASE(a_rank_makes_as_many_endpoints_as_the_one_that_greets_it, 0)
{
	struct shmbell_group *g = lead();

	become_rank_one(3);
	emit(WIRE_HELLO, 3, 0, 0);
	PROGRESS_UNTIL(hello.value);
	CHECK_EQ(hello.number, 3);
	withdraw(g);
}

static void see_rank_one_die(struct shmbell_group *g)
{
	OK(shmbell_ring(g, 1, 1));
	until_state(g, 1, SHMBELL_PEER_DIED);
	reach(1);
	idle(g);
}

/* On a network, the news from rank 0 can overtake the dead rank's last packets. */
CASE(ucxs_request_may_come_after_the_news_of_its_senders_death, 0)
{
	const struct ucx_op_params params = { .mask = UCX_OP_FLAGS, .flags = UCX_SEND_EAGER };
	static char not_inline[256 * KIB];
	struct shmbell_group *witness;
	void *request;
	char byte;

	SPAWN(see_rank_one_die, 0, 3, .memory_bytes = MEMORY_BYTES);
	/* With keepalives, UCX would send its request as it connects. */
	SYS(setenv("UCX_KEEPALIVE_INTERVAL", "inf", 1));
	become_rank_one(1);
	complete(ucp->ucp_ep_flush_nbx(ep, &(struct ucx_op_params){}));
	close(leader);
	await(1);
	witness = JOIN(2, 3, .memory_bytes = MEMORY_BYTES);
	request = ucp->ucp_am_send_nbx(ep, HANDLER_ID, "", 1, not_inline, sizeof(not_inline),
				       &params);
	CHECK(!ucx_failed(request));
	if (request)
		ucp->ucp_request_free(request);
	/* Each get shows that the survivor has polled since. */
	OK(shmbell_get(witness, 0, 0, &byte, 1, PATIENCE));
	drop_worker();
	for (int i = 0; i < 10; i++)
		OK(shmbell_get(witness, 0, 0, &byte, 1, PATIENCE));
}

CASE(packets_are_put_in_order_also_when_their_numbers_wrap, 0)
{
	static const uint16_t order[] = { 3, 1, 4, 0, 2, 7, 6, 5 };
	const uint16_t first = UINT16_MAX - 2;
	struct shmbell_group *g = intrude();

	for (uint16_t number = 0; number < first; number++)
		emit(WIRE_RING, number, 1, 0);
	for (size_t i = 0; i < ARRAY_SIZE(order); i++)
		emit(WIRE_EAGER, (uint16_t)(first + order[i]), order[i], 8);
	for (size_t tag = 0; tag < ARRAY_SIZE(order); tag++)
		OK(take_next(g, 1, tag, 8));
	withdraw(g);
}

CASE(packets_for_another_process_or_from_no_rank_are_ignored, 0)
{
	struct shmbell_group *g = intrude();
	struct wire packet = { WIRE_EAGER, 1, 0, stamp + 1, 5 };

	emit_raw(&packet, sizeof(packet), NULL, 0);
	packet.stamp = stamp ^ 1U << 30;
	emit_raw(&packet, sizeof(packet), NULL, 0);
	packet.stamp = stamp;
	emit_raw(&packet, sizeof(packet) - 1, NULL, 0);
	for (int from = 0; from < 256; from++) {
		packet.from = (uint8_t)from;
		if (from != 1)
			emit_raw(&packet, sizeof(packet), NULL, 0);
	}
	emit(WIRE_EAGER, 0, 6, 8);
	OK(take_next(g, SHMBELL_ANY_RANK, 6, 8));
	GIVES(-EAGAIN, recv_nothing(g, SHMBELL_ANY_RANK, 0));
	withdraw(g);
}

enum nonsense {
	UNKNOWN_KIND,
	NO_ENVELOPE,
	FRAGMENT_OF_NOTHING,
	FIRST_LONGER_THAN_ITS_MESSAGE,
	FRAGMENT_BEYOND_THE_END,
	EAGER_WITHIN_ANOTHER,
	RTS_WITHOUT_ID,
	NUMBER_TWICE,
	PUT_BEYOND_THE_MEMORY,
	GET_BEYOND_THE_MEMORY,
	ATOMIC_BEYOND_THE_MEMORY,
	ATOMIC_NOT_ALIGNED,
	ATOMIC_OF_NO_KIND,
	ATOMIC_OF_AN_UNKNOWN_KIND,
	ATOMIC_CUT_SHORT,
	ANSWER_TO_NOTHING,
	INVITATION_WITHOUT_SEAL,
	GRANT_WITHOUT_SEAL,
	END_OF_A_PUT_THAT_WAS_NOT_GRANTED,
	NUMBER_TOO_FAR_AHEAD,
	BEYOND_THE_WINDOW,
	NONSENSES
};

static void emit_atomic(uint64_t offset, uint32_t kind, size_t missing)
{
	struct wire packet = { WIRE_ATOMIC, 1, 0, stamp, offset };
	struct wire_atomic atomic = { .value = 1, .kind = kind };

	emit_raw(&packet, sizeof(packet), &atomic, sizeof(atomic) - missing);
}

static void emit_nonsense(enum nonsense nonsense)
{
	if (nonsense == FRAGMENT_BEYOND_THE_END || nonsense == EAGER_WITHIN_ANOTHER)
		emit_envelope(WIRE_FIRST, 0, 12, 0, 8);
	switch (nonsense) {
	case UNKNOWN_KIND:
		emit((enum wire_kind)200, 0, 1, 0);
		break;
	case NO_ENVELOPE:
		emit(WIRE_RTS, 0, 1, 0);
		break;
	case FRAGMENT_OF_NOTHING:
		emit(WIRE_FRAGMENT, 0, 0, 8);
		break;
	case FIRST_LONGER_THAN_ITS_MESSAGE:
		emit_envelope(WIRE_FIRST, 0, 7, 0, 8);
		break;
	case FRAGMENT_BEYOND_THE_END:
		emit(WIRE_FRAGMENT, 1, 0, 5);
		break;
	case EAGER_WITHIN_ANOTHER:
		emit(WIRE_EAGER, 1, 2, 8);
		break;
	case RTS_WITHOUT_ID:
		emit_envelope(WIRE_RTS, 0, 12, 0, 0);
		break;
	case NUMBER_TWICE:
		emit(WIRE_EAGER, 5, 2, 8);
		emit(WIRE_EAGER, 5, 2, 8);
		break;
	case NUMBER_TOO_FAR_AHEAD:
		emit(WIRE_EAGER, INT16_MAX + 1, 2, 8);
		break;
	case PUT_BEYOND_THE_MEMORY:
		emit(WIRE_PUT, 0, MEMORY_BYTES - 7, 8);
		break;
	case GET_BEYOND_THE_MEMORY:
		emit_envelope(WIRE_GET, 0, UINT64_MAX, 0, 0);
		break;
	case ATOMIC_BEYOND_THE_MEMORY:
		emit_atomic(MEMORY_BYTES, ATOMIC_ADD, 0);
		break;
	case ATOMIC_NOT_ALIGNED:
		emit_atomic(4, ATOMIC_ADD, 0);
		break;
	case ATOMIC_OF_NO_KIND:
		emit_atomic(0, ATOMIC_NONE, 0);
		break;
	case ATOMIC_OF_AN_UNKNOWN_KIND:
		emit_atomic(0, ATOMIC_COMPARE_SWAP + 1, 0);
		break;
	case ATOMIC_CUT_SHORT:
		emit_atomic(0, ATOMIC_ADD, 1);
		break;
	case INVITATION_WITHOUT_SEAL:
		emit(WIRE_INVITE, 0, 1, 100);
		break;
	case GRANT_WITHOUT_SEAL:
		emit(WIRE_CTS, 0, 1, 3);
		break;
	case END_OF_A_PUT_THAT_WAS_NOT_GRANTED:
		emit_envelope(WIRE_FIRST, 0, 12, 0, 0);
		emit(WIRE_FRAGMENT, 1, 0, 0);
		break;
	case ANSWER_TO_NOTHING:
		emit(WIRE_ANSWER, 0, 0, 8);
		break;
	default:
		for (uint32_t number = 0; number <= window_bytes(3) / (32 * KIB); number++)
			emit(WIRE_EAGER, (uint16_t)number, 2, 32 * KIB);
		nap(10 * BRIEF);
	}
}

CASE(nonsense_breaks_only_its_own_link, 0)
{
	for (enum nonsense nonsense = 0; nonsense < NONSENSES; nonsense++) {
		struct shmbell_group *g = intrude();
		char buffer[12];

		emit_nonsense(nonsense);
		GIVES(-EPROTO, shmbell_recv(g, 1, 1, buffer, sizeof(buffer), NULL, PATIENCE));
		SAYS("rank 1 sent nonsense");
		GIVES(-EPROTO, put(g, 1, 1, 8));
		OK(put(g, 0, 1, 8));
		OK(take(g, 0, 1, 8));
		withdraw(g);
	}
}

CASE(a_leave_is_a_death_if_either_side_has_dropped_packets, 0)
{
	for (int leaver_dropped = 0; leaver_dropped < 2; leaver_dropped++) {
		struct shmbell_group *g = intrude();

		emit(leaver_dropped ? WIRE_CREDIT : WIRE_ANSWER, 0, 0, 0);
		emit(WIRE_BYE, 1, leaver_dropped, 0);
		until_state(g, 1, SHMBELL_PEER_DIED);
		withdraw(g);
	}
}
