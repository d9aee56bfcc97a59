// SPDX-License-Identifier: MIT
/* Moving packets through the library. */
#include "transport/hccl/wire.h"

#include <sched.h>
#include <string.h>

#include "base/stdfd.h"

#define TAG 0
#define ROUNDS (2 * WINDOW) /* so that one busy rank does not keep the others waiting */

void channel_init(struct channel *channel, int rank)
{
	*channel = (struct channel){ .rank = rank };
	for (int lane = 0; lane < LANES; lane++)
		channel->windows[lane].room = lane_window(lane);
	list_init(&channel->messages);
	list_init(&channel->fragments);
	list_init(&channel->queued);
	list_init(&channel->sent);
	list_init(&channel->fetching);
	list_init(&channel->arrived);
}

static void announce(struct wire *wire, const struct channel *channel)
{
	rankset_add(&wire->arrivals, channel->rank);
	drive_announce(wire);
}

/* The library keeps the packets that it has, until it is finalised. */
static void stop_sending(struct wire *wire, struct channel *channel)
{
	packets_put_all(wire, &channel->queued);
	list_del(&channel->sent);
	channel->precious = 0;
}

void channel_fail(struct wire *wire, struct channel *channel, const char *call, int result)
{
	if (!channel->end.call) {
		channel->end.call = call;
		channel->end.result = result;
	}
	stop_sending(wire, channel);
	wire->moves++;
}

void channel_close(struct wire *wire, struct channel *channel, int error)
{
	if (!channel->closed || error == -EPROTO || error == -EINVAL)
		channel->end.error = error;
	channel->closed = true;
	stop_sending(wire, channel);
	wire->moves++;
}

void channel_reject(struct wire *wire, struct channel *channel)
{
	channel->gap = true;
	channel_close(wire, channel, -EPROTO);
}

/* False if the peer has overstepped a window. */
static bool count_in(struct wire *wire, struct channel *channel, const struct header *header)
{
	for (enum lane lane = 0; lane < LANES; lane++) {
		struct window *window = &channel->windows[lane];

		window->held += lane == lane_of(header->kind);
		window->room += header->credit[lane];
		if (window->held > lane_window(lane) || window->room > lane_window(lane))
			return false;
		if (header->credit[lane] && window->wants_credit) {
			window->wants_credit = false;
			channel->credited = true;
			announce(wire, channel);
		}
	}
	return true;
}

/* Whether the packet goes to the core. */
static bool account(struct wire *wire, struct channel *channel, struct hccl_packet *packet)
{
	if (packet->length <= PING_BYTES || channel->gap)
		return false;
	if (!hccl_packet_decode(packet) || !count_in(wire, channel, &packet->header)) {
		channel_reject(wire, channel);
		return false;
	}
	channel->heard = true;
	return packet->header.kind != HCCL_CREDIT && !wire->leaving;
}

static void arrive(struct wire *wire, struct channel *channel, struct hccl_packet *packet)
{
	if (account(wire, channel, packet)) {
		list_add_tail(&packet->node, &channel->arrived);
		announce(wire, channel);
	} else {
		channel->lost |= channel->gap && packet_precious(packet);
		packets_put(wire, packet);
	}
}

int channel_test(struct wire *wire, struct hccl_packet *packet)
{
	struct hccd_status status = { 0 };
	int done = 0, index, result;

	/* The library clears the request when it is complete. */
	if (!packet->request)
		return 0;
	result = wire->calls->HcclTestSome(1, &packet->request, &done, &index, &status);
	if (result && result != HCCD_IN_STATUS)
		return result;
	return done ? status.error ?: result : -EINPROGRESS;
}

/* Only the first is tested, since the library finishes a channel's requests in their order. */
static bool finish_send(struct wire *wire, struct channel *channel)
{
	struct hccl_packet *packet = first_packet(&channel->sent);
	int result = packet ? channel_test(wire, packet) : -EINPROGRESS;

	if (result && result != -EINPROGRESS)
		failure_of_send(wire, channel, "a send", result);
	if (result)
		return false;
	channel->precious -= packet_precious(packet);
	if (packet->length == PING_BYTES)
		channel->unanswered_since = 0;
	packets_put(wire, packet);
	wire->moves++;
	return true;
}

static bool finish_fetch(struct wire *wire, struct channel *channel)
{
	struct hccl_packet *packet = first_packet(&channel->fetching);
	int result;

	if (!packet)
		return false;
	result = channel_test(wire, packet);
	if (result && (result == -EINPROGRESS || !failure_of_fetch(wire, channel))) {
		if (!packet->deadline || clock_now() < packet->deadline)
			return false;
		result = HCCD_TIMEOUT;
	}
	list_del(&packet->node);
	wire->moves++;
	if (!result) {
		arrive(wire, channel, packet);
		return true;
	}
	/* The packet stays the library's. */
	channel_fail(wire, channel, "a receive", result);
	channel->gap = true;
	channel->lost |= packet_precious(packet);
	return true;
}

int channel_post(struct wire *wire, struct channel *channel, struct hccl_packet *packet)
{
	int result = wire->calls->HcclIsend(packet->length ? packet->room : NULL,
					    (int)packet->length, HCCD_BYTES, channel->rank, TAG,
					    wire->comm, &packet->request);

	if (!result) {
		list_move_tail(&packet->node, &channel->sent);
		wire->moves++;
	}
	return result;
}

static bool start_send(struct wire *wire, struct channel *channel)
{
	struct hccl_packet *packet = first_packet(&channel->queued);
	int result = packet ? channel_post(wire, channel, packet) : HCCD_AGAIN;

	if (result && result != HCCD_AGAIN)
		failure_of_send(wire, channel, "HcclIsend", result);
	return !result;
}

static void cut_off(struct wire *wire, struct channel *channel, const char *call, int result)
{
	channel_fail(wire, channel, call, result);
	channel_close(wire, channel, -ECONNRESET);
}

/* The library writes all that was sent, so the buffer's size comes from the probe and nowhere else. */
static void fetch(struct wire *wire, struct channel *channel, void *message, int count)
{
	struct hccl_packet *packet;
	int result;

	if (count < 0 || (size_t)count > LONGEST_PACKET) {
		channel_reject(wire, channel);
		return;
	}
	packet = packets_get(wire, (size_t)count);
	if (!packet) {
		cut_off(wire, channel, "making room for a packet", HCCD_NO_MEMORY);
		return;
	}
	if (count == BULK_BYTES && channel->landing != channel->landing_end) {
		packet->data = channel->landing;
		channel->landing += BULK_BYTES;
	}
	result = wire->calls->HcclImrecv(count ? packet->data : NULL, count, HCCD_BYTES, &message,
					 &packet->request);
	if (count == BYE_BYTES)
		channel_close(wire, channel, -EPIPE);
	if (result) {
		cut_off(wire, channel, "HcclImrecv", result);
		packets_put(wire, packet);
	} else {
		list_add_tail(&packet->node, &channel->fetching);
	}
	wire->moves++;
}

static bool start_fetch(struct wire *wire, struct channel *channel)
{
	const struct hccd_calls *calls = wire->calls;
	struct hccd_status status;
	int found = 0, result, count;
	void *message;

	if (channel->closed)
		return false;
	result = calls->HcclImprobe(channel->rank, TAG, wire->comm, &found, &message, &status);
	if (result) {
		if (failure_of_probe(wire, channel, result))
			cut_off(wire, channel, "HcclImprobe", result);
		return false;
	}
	if (!found) {
		if (channel->end.call)
			channel_close(wire, channel, -ECONNRESET);
		return false;
	}
	count = status.count;
	result = calls->HcclGetCount ? calls->HcclGetCount(&status, HCCD_BYTES, &count) : 0;
	if (result || status.error)
		cut_off(wire, channel, "a probe", status.error ?: result);
	else
		fetch(wire, channel, message, count);
	return true;
}

void channel_move(struct wire *wire, struct channel *channel)
{
	bool moved = channel->rank != wire->rank;
	/* The library makes a connection's sockets in these calls. */
	bool connecting = moved && !channel->heard && !channel->closed;

	if (unlikely(connecting))
		stdfd_reserve();
	for (int round = 0; moved && round < ROUNDS; round++) {
		moved = finish_send(wire, channel);
		moved |= start_send(wire, channel);
		moved |= start_fetch(wire, channel);
		moved |= finish_fetch(wire, channel);
	}
	if (unlikely(connecting))
		stdfd_release();
	if (channel_end_due(channel) && !rankset_has(&wire->arrivals, channel->rank))
		announce(wire, channel);
}

static void count_out(struct channel *channel, struct hccl_packet *packet)
{
	struct header *header = &packet->header;

	if (lane_of(header->kind) != LANE_FREE)
		channel->windows[lane_of(header->kind)].room--;
	if (!header->kind || header->kind == HCCL_BULK)
		return;
	for (int lane = 0; lane < LANES; lane++) {
		header->credit[lane] = (uint8_t)channel->windows[lane].owed;
		channel->windows[lane].owed = 0;
	}
	hccl_packet_encode(packet);
}

void channel_send(struct wire *wire, struct channel *channel, struct hccl_packet *packet)
{
	if (!packet) {
		channel_fail(wire, channel, "making a packet", HCCD_NO_MEMORY);
		drive_ensure(wire);
		return;
	}
	if (!channel_sends(channel)) {
		packets_put(wire, packet);
		return;
	}
	count_out(channel, packet);
	if (channel->rank == wire->rank) {
		packet->data = packet->room;
		arrive(wire, channel, packet);
		return;
	}
	channel->precious += packet_precious(packet);
	list_add_tail(&packet->node, &channel->queued);
	while (start_send(wire, channel))
		;
	drive_ensure(wire);
}

void channel_control(struct wire *wire, struct channel *channel, struct header header)
{
	channel_send(wire, channel, packets_make(wire, header));
}

static bool is_landing(const struct channel *channel)
{
	const struct hccl_packet *packet;

	list_for_each_entry(packet, &channel->fetching, node)
		if (packet_landed(packet))
			return true;
	return false;
}

/* A fetch is a remote read, which ends without the sender's help, or else gets a deadline. */
void channel_recall(struct wire *wire, struct channel *channel)
{
	channel->landing = channel->landing_end = NULL;
	while (is_landing(channel))
		if (!finish_fetch(wire, channel))
			sched_yield();
}
