// SPDX-License-Identifier: MIT
/*
 * Finding out that a peer is gone, and which.
 *
 * A send fails only if its descriptor cannot be delivered. One that arrived before the peer died
 * stays under way for ever, so only a new send, a ping, shows a death.
 *
 * All connections to one IP address share their completion queues. An error there fails whichever
 * request is tested next, which may be another rank's and then goes on unharmed. The request that
 * did fail may never be reported.
 */
#include "transport/hccl/wire.h"

#define PING_PERIOD (500 * MILLISECOND)
#define PING_SHARE 4 /* a longer pause is this part of the time for which no ping was fetched */

#define FETCH_LIMIT SECOND /* far longer than a remote read of one packet takes */
#define FLUSH_TIME (2 * MILLISECOND) /* allowed for a broken connection to fail a new send */
#define MOST_ERRORS 4096 /* more than a completion queue holds */

static struct hccl_packet *new_ping(struct wire *wire)
{
	struct hccl_packet *packet = packets_get(wire, PING_BYTES);

	if (packet)
		packet->room[0] = 0;
	return packet;
}

/* Pings that a stopped peer does not fetch fill the library's window, so they get ever rarer. */
void failure_ping(struct wire *wire, int64_t now, bool wanted)
{
	if (now - wire->pinged_at < PING_PERIOD)
		return;
	wire->pinged_at = now;
	for_each_channel(channel, wire) {
		int64_t since = channel->unanswered_since ?: now;
		struct hccl_packet *packet;

		if (!(wanted || channel->precious) || channel->rank == wire->rank ||
		    !channel->heard || !channel_sends(channel) || !list_empty(&channel->queued) ||
		    now - channel->pinged_at < (now - since) / PING_SHARE)
			continue;
		packet = new_ping(wire);
		if (!packet)
			continue;
		channel->unanswered_since = since;
		channel->pinged_at = now;
		channel_send(wire, channel, packet);
	}
}

/* Whether any error shows while a new ping is tested. Afterwards the queue holds none. */
static bool ping_draws_error(struct wire *wire, struct channel *channel)
{
	int64_t deadline = clock_now() + FLUSH_TIME;
	struct hccl_packet *packet = new_ping(wire);
	int result, errors = 0;

	if (!packet)
		return false;
	result = channel_post(wire, channel, packet);
	if (result) {
		packets_put(wire, packet);
		return result != HCCD_AGAIN;
	}
	while ((result = channel_test(wire, packet)))
		if (result == -EINPROGRESS ? clock_now() >= deadline : ++errors == MOST_ERRORS)
			break;
	return errors;
}

/* A broken connection fails each new send at once. The first ping may only meet older errors. */
static bool is_broken(struct wire *wire, struct channel *channel)
{
	for (int i = 0; i < 2; i++)
		if (!ping_draws_error(wire, channel))
			return false;
	return true;
}

/* The library compares the ranks' tables when it connects. */
static bool refused(struct wire *wire, struct channel *channel, int result)
{
	if (channel->heard || result != HCCD_INTERNAL)
		return false;
	channel_close(wire, channel, -EINVAL);
	return true;
}

void failure_of_send(struct wire *wire, struct channel *channel, const char *call, int result)
{
	if (refused(wire, channel, result))
		return;
	if (!channel->shares_ip) {
		channel_fail(wire, channel, call, result);
		return;
	}
	for_each_channel(each, wire) {
		if (each->ip == channel->ip && each->rank != wire->rank && channel_sends(each) &&
		    (each->heard || each == channel) && is_broken(wire, each))
			channel_fail(wire, each, call, result);
	}
}

bool failure_of_fetch(struct wire *wire, const struct channel *channel)
{
	int64_t deadline = clock_now() + FETCH_LIMIT;
	struct hccl_packet *packet;

	for_each_channel(each, wire) {
		if (each->ip == channel->ip)
			list_for_each_entry(packet, &each->fetching, node)
				packet->deadline = packet->deadline ?: deadline;
	}
	return !channel->shares_ip;
}

/* If the error may be another rank's, pings will tell. */
bool failure_of_probe(struct wire *wire, struct channel *channel, int result)
{
	return !refused(wire, channel, result) &&
	       !(channel->shares_ip && channel->heard && channel_sends(channel));
}
