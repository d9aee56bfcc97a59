// SPDX-License-Identifier: MIT
/* A wire's life. */
#include "transport/hccl/wire.h"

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
	private_close(&wire->wakeup.fd);
	private_close(&wire->transport.background_fd);
	if (wire->is_user)
		vendor_user_end(&hccl_user);
	linger_remove(wire);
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
	wire->wakeup.fd = wire->transport.background_fd = -1;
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

/* Waits for no peer. The wire stays until they have fetched what was sent, and exit() waits. */
void wire_close(struct transport *t)
{
	struct wire *wire = wire_of(t);
	bool late;

	wire_lock(wire);
	for_each_channel(channel, wire) {
		channel_recall(wire, channel);
		packets_put_all(wire, &channel->arrived);
		if (channel->rank != wire->rank)
			channel_send(wire, channel, packets_get(wire, BYE_BYTES));
	}
	memory_unregister_all(wire);
	drive_disarm(t);
	wire->background_due = 0;
	wire->leaving = true;
	if (wire->is_user)
		vendor_user_leaving(&hccl_user);
	drive_hurry(wire);
	late = !wire->deadline;
	/* From here on it may be freed. */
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
