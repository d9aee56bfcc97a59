// SPDX-License-Identifier: MIT
/* Setting the transport up on a rank table. */
#include "transport/hccl/join.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "base/stdfd.h"
#include "bootstrap/pids.h"
#include "transport/hccl/wire.h"

#define FEATURES                                                                          \
	(SHMBELL_FEATURE_MESSAGES | SHMBELL_FEATURE_COLLECTIVES | SHMBELL_FEATURE_TEAMS | \
	 SHMBELL_FEATURE_POLL | SHMBELL_FEATURE_JOIN_ALONE | SHMBELL_FEATURE_LEADERLESS)
#define ROUND_TRIP (50 * MICROSECOND)

static int hccl_start(struct transport *t, int64_t deadline UNUSED)
{
	receive_refresh(t);
	return 0;
}

static int hccl_pid(struct transport *t, shmbell_peer peer)
{
	return wire_of(t)->channels[peer_rank(peer)].pid;
}

static struct limits hccl_limits(struct transport *t, int rank)
{
	size_t eager = wire_of(t)->channels[rank].eager_bytes;

	return (struct limits){ .eager = eager, .unasked = eager };
}

static void hccl_poll(struct transport *t, enum poll_mode mode UNUSED)
{
	receive_refresh(t);
}

static const struct transport_ops hccl_ops = {
	.start = hccl_start,
	.close = wire_close,
	.refresh = receive_refresh,
	.pid = hccl_pid,
	.limits = hccl_limits,
	.emit = send_emit,
	.recall = receive_recall,
	.poll = hccl_poll,
	.read = receive_read,
	.sleep = drive_sleep,
	.wake = wakeup_wake,
	.fd = wakeup_fd,
	.arm = drive_arm,
	.disarm = drive_disarm,
	.notify = drive_notify,
	.arm_background = drive_arm_background,
	.register_memory = memory_register,
	.unregister_memory = memory_unregister,
};

static int check_config(const struct shmbell_config *config, const struct rank_table *table)
{
	if (config->memory_bytes || config->common_bytes || config->loan_bytes)
		return fail(EOPNOTSUPP, "libhccd.so shares no memory, so memory_bytes, "
					"common_bytes and loan_bytes must be 0");
	if (config->mode || (config->flags & (SHMBELL_EXCLUSIVE | SHMBELL_SET_GID)))
		return fail(EOPNOTSUPP, "there is no region for SHMBELL_EXCLUSIVE, "
					"SHMBELL_SET_GID or a mode to apply to");
	if (config->rank == SHMBELL_ANY_RANK)
		return fail(EOPNOTSUPP, "libhccd.so cannot find a free rank; name one");
	if (!(config->flags & SHMBELL_ATTACH) && config->ranks != table->ranks)
		return fail(EINVAL, "the rank table has %d ranks, and this rank asked for %d",
			    table->ranks, config->ranks);
	if (config->rank >= table->ranks)
		return fail(EINVAL, "there is no rank %d among the table's %d ranks", config->rank,
			    table->ranks);
	return 0;
}

/* Our own rank too. */
static void greet(struct wire *wire, const struct endpoint *ep)
{
	const struct header key = { .kind = HCCL_JOB, .tag = wire->job };
	const struct header hello = {
		.kind = HCCL_HELLO,
		.context = HCCL_VERSION,
		.id = (uint32_t)getpid(),
		.tag = wire->pid_space,
		.bytes = ep->store_bytes,
	};

	wire_lock(wire);
	for_each_channel(channel, wire) {
		if (wire->job)
			channel_control(wire, channel, key);
		channel_control(wire, channel, hello);
	}
	wire_unlock(wire);
	wire->channels[ep->rank].pid = getpid();
}

static int join(struct endpoint *ep, const struct join_request *request, struct rank_table *table)
{
	const struct shmbell_config *config = request->config;
	struct wire *wire;
	int ret = wire_open(table, config->rank, config->timeout_ns, &wire);

	if (ret)
		return ret;
	wire->pid_space = pid_space();
	wire->job = request->job;
	wire->transport.ops = &hccl_ops;
	wire->transport.wakes = &wire->wakeup.count;
	wire->transport.window = WINDOW * EAGER_BYTES;
	wire->transport.round_trip_ns = ROUND_TRIP;
	ep->rank = config->rank;
	ep->ranks = table->ranks;
	ep->features = FEATURES | (memory_can_register(wire) ? SHMBELL_FEATURE_REGISTER : 0);
	ep->peers[ep->rank].holder.word = holder_word(GENERATION, SHMBELL_HOLDER_HELD);
	greet(wire, ep);
	endpoint_attach(ep, &wire->transport);
	return 0;
}

int hccl_check_name(const char *name)
{
	return *name ? 0 : fail(EINVAL, "it names no rank table; use hccl:FILE");
}

int hccl_join(struct endpoint *ep, struct join_request *request)
{
	struct rank_table table;
	int ret = rank_table_read(request->name, &table);

	ret = ret ?: check_config(request->config, &table);
	if (!ret) {
		stdfd_reserve(); /* for the library's descriptors */
		ret = join(ep, request, &table);
		stdfd_release();
	}
	free(table.text);
	return ret;
}
