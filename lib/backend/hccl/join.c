// SPDX-License-Identifier: MIT
/* Setting a group up on a rank table, and the table of its operations. */
#include "backend/hccl/join.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backend/hccl/hccl.h"
#include "backend/pids.h"
#include "base/error.h"
#include "base/stdfd.h"

#define FEATURES                                                                         \
	(SHMBELL_FEATURE_MESSAGES | SHMBELL_FEATURE_COLLECTIVES | SHMBELL_FEATURE_POLL | \
	 SHMBELL_FEATURE_JOIN_ALONE | SHMBELL_FEATURE_LEADERLESS)

static void hccl_leave(struct shmbell_group *group)
{
	struct hccl *hccl = to_hccl(group);

	if (hccl->wire)
		wire_close(hccl->wire);
	exchange_destroy(hccl->exchange);
	group_destroy(group);
	free(hccl);
}

static int hccl_fd(struct shmbell_group *group)
{
	return wire_fd(to_hccl(group)->wire);
}

static void hccl_wake(struct shmbell_group *group, bool pollers_too)
{
	wire_wake(to_hccl(group)->wire, pollers_too);
}

static void hccl_refresh(struct shmbell_group *group)
{
	hccl_collect(to_hccl(group), SHMBELL_ALL_RANKS);
}

static int hccl_pid(struct shmbell_group *group, shmbell_peer peer)
{
	return to_hccl(group)->links[peer_rank(peer)].pid;
}

static bool no_short_send(struct shmbell_group *group UNUSED, shmbell_peer to UNUSED,
			  uint64_t tag UNUSED, const void *data UNUSED, size_t bytes UNUSED)
{
	return false;
}

static bool no_short_recv(struct shmbell_group *group UNUSED, shmbell_peer from UNUSED,
			  uint64_t tag UNUSED, void *data UNUSED, size_t capacity UNUSED,
			  struct shmbell_status *status UNUSED, bool may_spin UNUSED)
{
	return false;
}

static void hccl_start(struct shmbell_group *group, struct shmbell_request *request)
{
	if (request->kind == REQUEST_SEND)
		hccl_send_start(to_hccl(group), request);
	else
		hccl_recv_start(to_hccl(group), request);
}

static int hccl_finish(struct shmbell_group *group, struct shmbell_request *request,
		       int64_t timeout_ns)
{
	return hccl_wait(to_hccl(group), request, timeout_ns);
}

static void hccl_cancel(struct shmbell_group *group, struct shmbell_request *request)
{
	if (request->kind == REQUEST_SEND)
		hccl_send_cancel(to_hccl(group), request);
	else
		hccl_recv_cancel(to_hccl(group), request);
}

static int hccl_collective(struct shmbell_group *group, const struct collective *call,
			   int64_t timeout_ns)
{
	return exchange_collective(to_hccl(group)->exchange, call, timeout_ns);
}

static int hccl_register(struct shmbell_group *group, void *data, size_t bytes)
{
	int ret = wire_register(to_hccl(group)->wire, data, bytes);

	if (ret)
		error_prefix("register on %s: ", group->address);
	return ret;
}

static int hccl_unregister(struct shmbell_group *group, void *data)
{
	int ret = wire_unregister(to_hccl(group)->wire, data);

	if (ret)
		error_prefix("unregister on %s: ", group->address);
	return ret;
}

static const struct backend_ops hccl_ops = {
	.leave = hccl_leave,
	.fd = hccl_fd,
	.wake = hccl_wake,
	.refresh = hccl_refresh,
	.pid = hccl_pid,
	.progress = hccl_progress,
	.arm = hccl_arm,
	.send_now = no_short_send,
	.recv_now = no_short_recv,
	.start = hccl_start,
	.finish = hccl_finish,
	.cancel = hccl_cancel,
	.collective = hccl_collective,
	.register_memory = hccl_register,
	.unregister_memory = hccl_unregister,
};

static int await_collective(struct shmbell_group *group, int64_t timeout_ns)
{
	return hccl_wait(to_hccl(group), NULL, timeout_ns);
}

static const struct exchange_ops exchange_ops = {
	.send = hccl_send_note,
	.wait = await_collective,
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

static void link_init(struct hccl *hccl, int rank)
{
	struct hccl_link *link = &hccl->links[rank];
	struct holder holder = { 0 };

	link->rank = rank;
	list_init(&link->queued);
	list_init(&link->offered);
	list_init(&link->backlog);
	hccl_send_limit(link, 0);
	if (rank == hccl->group.rank) {
		link->pid = getpid();
		hccl_send_limit(link, hccl->group.match.store.limit);
		holder.word = holder_word(GENERATION, SHMBELL_HOLDER_HELD);
		group_set_activity(&hccl->group, &hccl->activity, holder.word);
	}
	ends_begin(&hccl->group.match.ends, rank, &holder);
}

static void greet(struct hccl *hccl)
{
	const struct header hello = {
		.kind = PACKET_HELLO,
		.flag = PACKET_VERSION,
		.id = (uint32_t)getpid(),
		.tag = hccl->pid_space,
		.bytes = hccl->group.match.store.limit,
	};
	const struct header key = { .kind = PACKET_JOB, .tag = hccl->job };

	for (int rank = 0; rank < hccl->group.ranks; rank++) {
		if (rank == hccl->group.rank)
			continue;
		if (hccl->job)
			wire_control(hccl->wire, rank, key);
		wire_control(hccl->wire, rank, hello);
	}
	hccl_collect(hccl, SHMBELL_ALL_RANKS);
}

static int join(const char *address, struct rank_table *table, const struct shmbell_config *config,
		uint64_t job, struct shmbell_group **group)
{
	size_t bytes = sizeof(struct hccl) + (size_t)table->ranks * sizeof(struct hccl_link);
	struct hccl *hccl =
		aligned_alloc(_Alignof(struct hccl), align_up(bytes, _Alignof(struct hccl)));
	int ret;

	if (!hccl)
		return fail(ENOMEM, "out of memory");
	memset(hccl, 0, bytes);
	hccl->group.ops = &hccl_ops;
	hccl->group.rank = config->rank;
	hccl->group.ranks = table->ranks;
	hccl->group.lost = hccl_lost;
	hccl->pid_space = pid_space();
	hccl->job = job;
	ret = group_init(&hccl->group, address, config);
	for (int rank = 0; rank < table->ranks; rank++)
		link_init(hccl, rank);
	hccl->exchange = exchange_create(&hccl->group, &exchange_ops);
	if (!ret && !hccl->exchange)
		ret = fail(ENOMEM, "out of memory");
	ret = ret ?: wire_open(table, config->rank, config->timeout_ns, &hccl->wire);
	if (ret) {
		hccl_leave(&hccl->group);
		return ret;
	}
	hccl->group.features =
		FEATURES | (wire_can_register(hccl->wire) ? SHMBELL_FEATURE_REGISTER : 0);
	greet(hccl);
	*group = &hccl->group;
	return 0;
}

int hccl_check_name(const char *name)
{
	return *name ? 0 : fail(EINVAL, "it names no rank table; use hccl:FILE");
}

int hccl_join(const char *address, const char *name, const struct shmbell_config *config,
	      uint64_t job, struct shmbell_group **group)
{
	struct rank_table table;
	int ret = rank_table_read(name, &table);

	ret = ret ?: check_config(config, &table);
	if (!ret) {
		stdfd_reserve(); /* for the library's descriptors */
		ret = join(address, &table, config, job, group);
		stdfd_release();
	}
	free(table.text);
	return ret;
}
