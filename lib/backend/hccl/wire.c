// SPDX-License-Identifier: MIT
/* A wire's life, and the group's way to its channels. */
#include "backend/hccl/channel.h"

#include <stdlib.h>

#include "base/error.h"

static int init_comm(struct wire *wire, int32_t device)
{
	const struct hccd_attributes attributes = { HCCD_MODE_NORMAL, (uint32_t)device };
	int result = wire->calls->HcclInitComm(wire->table, (uint32_t)wire->rank, &attributes,
					       &wire->comm);
	int ret;

	if (!result)
		return 0;
	wire->comm = NULL;
	ret = hccd_failed("HcclInitComm", result);
	if (result == HCCD_INTERNAL) {
		error_prefix("libhccd.so refuses the rank table, or failed within: ");
		ret = -EINVAL;
	} else if (result == HCCD_NO_DRIVER) {
		error_prefix("libhccd.so finds no Ascend driver (libascend_hal.so): ");
	} else if (result == HCCD_UNAVAILABLE) {
		error_prefix("rank %d, its port or its device is in use: ", wire->rank);
	}
	return ret;
}

void wire_destroy(struct wire *wire)
{
	packets_unregister(wire);
	/* Only now are the packets that it has ours again. */
	if (wire->comm)
		wire->calls->HcclFinalizeComm(wire->comm);
	shmbell_vendor_close(wire->vendor);
	private_close(&wire->fd);
	if (wire->is_user)
		vendor_user_end(&hccl_user);
	linger_remove(wire);
	shmbell_loop_destroy(wire->loop);
	packets_destroy(&wire->pool);
	pthread_mutex_destroy(&wire->lock);
	free(wire->table);
	free(wire);
}

static void init_channels(struct wire *wire, const struct table_entry *entries)
{
	for (int rank = 0; rank < wire->ranks; rank++) {
		struct channel *channel = &wire->channels[rank];

		channel_init(channel, rank);
		channel->ip = rank;
		for (int other = wire->ranks - 1; other >= 0; other--) {
			if (!IN6_ARE_ADDR_EQUAL(&entries[rank].ip, &entries[other].ip))
				continue;
			channel->ip = other;
			channel->shares_ip |= other != rank && other != wire->rank;
		}
	}
}

static int open_library(struct wire *wire)
{
	int ret = shmbell_vendor_open(&hccd_spec, NULL, &wire->vendor);

	if (ret == -ENOENT)
		error_prefix("only an Ascend card's own CPU has the real library, and a host the "
			     "CPU edition: ");
	wire->calls = shmbell_vendor_table(wire->vendor);
	return ret;
}

/* A process's second communicator would be made without a word, and never get a connection. */
static int become_user(struct wire *wire, int64_t deadline)
{
	int (*takes_many)(void) = shmbell_vendor_symbol(wire->vendor, HCCD_CPU_TAKES_MANY);
	int ret;

	if (takes_many && takes_many())
		return 0;
	ret = vendor_user_begin(&hccl_user, deadline);
	wire->is_user = !ret;
	return ret;
}

int wire_open(struct rank_table *table, int rank, int64_t timeout_ns, struct wire **result)
{
	struct wire *wire = calloc(1, sizeof(*wire) + table->ranks * sizeof(struct channel));
	int64_t deadline = clock_deadline(clock_now(), timeout_ns);
	int ret;

	if (!wire)
		return fail(ENOMEM, "out of memory");
	wire->table = table->text;
	table->text = NULL;
	wire->rank = rank;
	wire->ranks = table->ranks;
	wire->patience_ns = timeout_ns;
	wire->deadline = NEVER;
	wire->pinged_at = clock_now();
	wire->fd = -1;
	pthread_mutex_init(&wire->lock, NULL);
	list_init(&wire->node);
	list_init(&wire->registrations);
	packets_init(&wire->pool);
	init_channels(wire, table->entries);

	ret = open_library(wire) ?: linger_await(wire, deadline) ?: become_user(wire, deadline);
	ret = ret ?: init_comm(wire, table->entries[rank].device);
	ret = ret ?: packets_grow(wire);
	ret = ret ?: linger_watch_exit();
	ret = ret ?: drive_start(wire);
	if (ret) {
		wire_destroy(wire);
		return ret;
	}
	linger_add(wire);
	*result = wire;
	return 0;
}

static struct packet *new_packet(struct wire *wire, struct header header)
{
	struct packet *packet = packets_get(wire, packet_length(&header));

	if (packet)
		packet_init(packet, header);
	return packet;
}

struct packet *wire_packet(struct wire *wire, struct header header)
{
	return wire_locked(wire, new_packet(wire, header));
}

static void send_or_fail(struct wire *wire, struct channel *channel, struct packet *packet)
{
	if (packet) {
		channel_send(wire, channel, packet);
	} else {
		channel_fail(wire, channel, "making a packet", HCCD_NO_MEMORY);
		drive_ensure(wire);
	}
}

void wire_close(struct wire *wire)
{
	bool late;

	wire_lock(wire);
	for_each_channel(channel, wire)
	{
		channel_recall(wire, channel);
		packets_put_all(wire, &channel->arrived);
		if (channel->rank != wire->rank)
			send_or_fail(wire, channel, packets_get(wire, BYE_BYTES));
	}
	memory_unregister_all(wire);
	wire->armed = false;
	wire->leaving = true;
	if (wire->is_user)
		vendor_user_leaving(&hccl_user);
	drive_hurry(wire);
	late = !wire->deadline;
	/* From here on the thread may free it. */
	wire_unlock(wire);
	/* The caller is an exit handler that runs after ours. */
	if (late)
		linger_flush();
}

bool wire_owes(const struct wire *wire)
{
	for (int rank = 0; rank < wire->ranks; rank++)
		if (wire->channels[rank].precious)
			return true;
	return false;
}

static bool has_room(struct channel *channel, struct window *window)
{
	/* A send to a rank that is failing waits for the end, and gets that as its result. */
	bool room = window->room && channel_sends(channel);

	window->hungry |= !room;
	return room;
}

bool wire_room(struct wire *wire, int rank, enum lane lane)
{
	struct channel *channel = &wire->channels[rank];

	return wire_locked(wire, has_room(channel, &channel->windows[lane]));
}

void wire_send(struct wire *wire, int rank, struct packet *packet)
{
	wire_lock(wire);
	send_or_fail(wire, &wire->channels[rank], packet);
	wire_unlock(wire);
}

void wire_control(struct wire *wire, int rank, struct header header)
{
	wire_lock(wire);
	send_or_fail(wire, &wire->channels[rank], new_packet(wire, header));
	wire_unlock(wire);
}

struct rankset wire_move(struct wire *wire, int rank)
{
	struct rankset arrivals;

	wire_lock(wire);
	if (rank >= 0)
		channel_move(wire, &wire->channels[rank]);
	else
		for_each_channel(channel, wire) channel_move(wire, channel);
	/* A caller that only polls must learn of a death too. */
	if (rank < 0)
		failure_ping(wire, clock_now(), true);
	arrivals = wire->arrivals;
	wire_unlock(wire);
	return arrivals;
}

struct wire_end wire_take(struct wire *wire, int rank, struct list *packets)
{
	struct channel *channel = &wire->channels[rank];
	struct wire_end end = { 0 };

	wire_lock(wire);
	rankset_remove(&wire->arrivals, rank);
	while (!list_empty(&channel->arrived))
		list_move_tail(channel->arrived.next, packets);
	if (channel->closed && !channel->told && list_empty(&channel->fetching)) {
		channel->told = true;
		end = channel->end;
		/* A leave promises that all its sender's messages have come. */
		if (end.error == -EPIPE && channel->lost)
			end.error = -ECONNRESET;
	}
	wire_unlock(wire);
	return end;
}

void wire_release(struct wire *wire, int rank, struct packet *packet)
{
	struct channel *channel = &wire->channels[rank];
	enum lane lane = lane_of(packet->header.kind);

	wire_lock(wire);
	packets_put(wire, packet);
	if (lane != LANE_FREE) {
		channel->windows[lane].held--;
		if (++channel->windows[lane].owed >= lane_window(lane) / 2)
			send_or_fail(wire, channel,
				     new_packet(wire, (struct header){ .kind = PACKET_CREDIT }));
	}
	wire_unlock(wire);
}

void wire_reject(struct wire *wire, int rank)
{
	struct channel *channel = &wire->channels[rank];

	wire_lock(wire);
	channel_reject(wire, channel);
	channel_recall(wire, channel);
	packets_put_all(wire, &channel->arrived);
	channel->told = true;
	wire_unlock(wire);
}

void wire_land(struct wire *wire, int rank, char *data, size_t bytes)
{
	struct channel *channel = &wire->channels[rank];

	wire_lock(wire);
	if (memory_registered(wire, data, bytes)) {
		channel->landing = data;
		/* The last part, which is never empty, has a header. */
		channel->landing_end = data + (bytes - 1) / BULK_BYTES * BULK_BYTES;
	}
	wire_unlock(wire);
}

void wire_recall(struct wire *wire, int rank)
{
	wire_lock(wire);
	channel_recall(wire, &wire->channels[rank]);
	wire_unlock(wire);
}
