// SPDX-License-Identifier: MIT
/* Joining and leaving, and the table of operations. */
#include "backend/ucx/join.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "backend/pids.h"
#include "backend/ucx/descriptors.h"
#include "backend/ucx/library.h"
#include "backend/ucx/ucx.h"
#include "base/error.h"
#include "base/stdfd.h"
#include "region/memory.h"

#define FEATURES                                                                           \
	(SHMBELL_FEATURE_BELLS | SHMBELL_FEATURE_MESSAGES | SHMBELL_FEATURE_COLLECTIVES |  \
	 SHMBELL_FEATURE_POLL | SHMBELL_FEATURE_EVENTFD | SHMBELL_FEATURE_DEATHS |         \
	 SHMBELL_FEATURE_CONTAINERS | SHMBELL_FEATURE_PUT_GET | SHMBELL_FEATURE_REGISTER | \
	 SHMBELL_FEATURE_JOIN_ALONE)

static void destroy(struct ucx *ucx)
{
	thread_end(ucx);
	hub_close(ucx);
	line_close(&ucx->leader);
	for (int rank = 0; ucx->links && rank < ucx->group.ranks; rank++)
		link_destroy(ucx, &ucx->links[rank]);
	if (!ucx->group.lost)
		transport_close(&ucx->transport);
	ucx_bells_destroy(ucx);
	watch_close(ucx);
	exchange_destroy(ucx->exchange);
	if (ucx->memory)
		munmap(ucx->memory, ucx->sizes.memory_bytes);
	free(ucx->links);
	free(ucx->scratch);
	free(ucx->record);
	group_destroy(&ucx->group);
	free(ucx);
	stdfd_release();
}

static bool awaits_answer(const struct ucx *ucx, const struct link *link)
{
	return link->session.peer && (!link->session.known || !link_clear(ucx, link));
}

static int check_answers(struct ucx *ucx, struct waiter *waiter UNUSED)
{
	for (int rank = 0; rank < ucx->group.ranks; rank++)
		if (awaits_answer(ucx, &ucx->links[rank]))
			return -EINPROGRESS;
	return 0;
}

static void ucx_leave(struct shmbell_group *group)
{
	group_lock(group);
	leave_say_goodbye(to_ucx(group));
	group_unlock(group);
	leave_delist(to_ucx(group));
	destroy(to_ucx(group));
}

static void *ucx_memory(struct shmbell_group *group, int rank UNUSED, size_t *bytes)
{
	*bytes = to_ucx(group)->sizes.memory_bytes;
	return to_ucx(group)->memory;
}

static int ucx_fd(struct shmbell_group *group)
{
	return to_ucx(group)->poll_fd;
}

static void ucx_refresh(struct shmbell_group *group)
{
	watch_serve(to_ucx(group));
}

static void ucx_start(struct shmbell_group *group, struct shmbell_request *request)
{
	if (request->kind == REQUEST_SEND)
		ucx_send_start(to_ucx(group), request);
	else
		ucx_recv_start(to_ucx(group), request);
	ucx_tell_poller(to_ucx(group));
}

static int check_request(struct ucx *ucx, struct waiter *waiter)
{
	return match_check(&ucx->group.match, waiter->request);
}

static int ucx_finish(struct shmbell_group *group, struct shmbell_request *request,
		      int64_t timeout_ns)
{
	struct waiter waiter = { .check = check_request, .request = request };

	return ucx_wait(to_ucx(group), &waiter, timeout_ns);
}

static void ucx_cancel(struct shmbell_group *group, struct shmbell_request *request)
{
	if (request->kind == REQUEST_SEND)
		ucx_send_cancel(to_ucx(group), request);
	else
		match_cancel(&group->match, request);
	ucx_tell_poller(to_ucx(group));
}

static int ucx_collective(struct shmbell_group *group, const struct collective *call,
			  int64_t timeout_ns)
{
	return exchange_collective(to_ucx(group)->exchange, call, timeout_ns);
}

static const struct backend_ops ucx_ops = {
	.leave = ucx_leave,
	.memory = ucx_memory,
	.fd = ucx_fd,
	.wake = ucx_wake,
	.refresh = ucx_refresh,
	.pid = ucx_pid,
	.progress = ucx_progress,
	.arm = ucx_arm,
	.ring = ucx_ring,
	.wait = ucx_wait_bells,
	.hold = ucx_hold,
	.eventfd_out = ucx_eventfd_out,
	.eventfd_in = ucx_eventfd_in,
	.send_now = ucx_send_now,
	.recv_now = ucx_recv_now,
	.start = ucx_start,
	.finish = ucx_finish,
	.cancel = ucx_cancel,
	.collective = ucx_collective,
	.put = ucx_put,
	.get = ucx_get,
};

static int check_step(struct ucx *ucx, struct waiter *waiter)
{
	if (exchange_ready(ucx->exchange))
		return 0;
	waiter->subject = exchange_subject(ucx->exchange);
	return -EINPROGRESS;
}

static int await_step(struct shmbell_group *group, int64_t timeout_ns)
{
	struct waiter waiter = { .check = check_step };

	return ucx_wait(to_ucx(group), &waiter, timeout_ns);
}

static const struct exchange_ops exchange_ops = { .send = packet_send_note, .wait = await_step };

static int make_memory(struct ucx *ucx, int64_t deadline)
{
	uint64_t bytes = ucx->sizes.memory_bytes;

	return bytes ? memory_allocate(bytes, deadline, &ucx->memory) : 0;
}

static int make_record(struct ucx *ucx)
{
	const struct transport *t = &ucx->transport;
	size_t bytes = sizeof(*ucx->record) + t->address_bytes;

	if (bytes > MEMO_MAX)
		return fail(E2BIG, "UCX's address takes %zu bytes; give it fewer UCX_NET_DEVICES",
			    t->address_bytes);
	if (getrandom(&ucx->nonce, sizeof(ucx->nonce), GRND_NONBLOCK) < 0)
		ucx->nonce = (uint32_t)clock_now();
	ucx->record = malloc(bytes);
	if (!ucx->record)
		return fail(ENOMEM, "out of memory");
	*ucx->record = (struct record){
		.memo = { MEMO_RECORD, (uint32_t)bytes },
		.holder.word = holder_word(1, SHMBELL_HOLDER_HELD),
		.pid_space = pid_space(),
		.pid = getpid(),
		.nonce = ucx->nonce,
		.eager = ucx_eager_bytes(ucx),
		.address_bytes = (uint32_t)t->address_bytes,
	};
	memcpy(ucx->record->data, t->address, t->address_bytes);
	return 0;
}

static int make_links(struct ucx *ucx)
{
	int peers = (int)ucx->sizes.ranks - 1;

	if (!descriptors_free((ucx->hub ? 2 * peers : peers) + DESCRIPTORS_SPARE))
		return descriptors_refused("a connection to each rank");
	ucx->group.ranks = peers + 1;
	ucx->window = window_bytes(ucx->group.ranks);
	ucx->scratch = malloc(PART_MAX);
	ucx->links = ucx->scratch ? calloc(ucx->sizes.ranks, sizeof(*ucx->links)) : NULL;
	if (!ucx->links)
		return fail(ENOMEM, "out of memory");
	for (int rank = 0; rank < ucx->group.ranks; rank++)
		link_init(ucx, rank);
	return 0;
}

/* Rank 0 makes the group, and the others learn its sizes from there. */
static int meet(struct ucx *ucx, const char *name, const struct shmbell_config *config,
		int64_t deadline)
{
	struct place place;
	int ret = place_parse(name, &place);

	if (ret)
		return ret;
	if (config->flags & SHMBELL_ATTACH)
		return member_ask(ucx, &place, config, deadline);
	ucx->sizes = (struct sizes){ (uint32_t)config->ranks, config->lenders, config->memory_bytes,
				     config->common_bytes, config->loan_bytes };
	if (config->rank == SHMBELL_ANY_RANK && config->ranks == 1)
		return fail(EUSERS, "no rank other than 0 is free");
	if (config->rank)
		return member_ask(ucx, &place, config, deadline);
	ret = hub_open(ucx, &place);
	if (ret != -EADDRINUSE)
		return ret;
	return fail(config->flags & SHMBELL_EXCLUSIVE ? EEXIST : EBUSY,
		    "port %s is in use: rank 0 is held, or another program has it", place.port);
}

static int take_rank(struct ucx *ucx, const struct shmbell_config *config, int64_t deadline)
{
	struct record *roster[MAX_RANKS] = { 0 };
	int ret = ucx->hub ? 0 : member_enter(ucx, config, deadline, roster);
	static const struct holder never_held;

	if (!ret) {
		const struct record *own = roster[ucx->group.rank] ?: ucx->record;

		ucx->generation = word_generation(own->holder.word);
		ucx->record->order = own->order;
		group_set_activity(&ucx->group, &ucx->activity, own->holder.word);
		for (int rank = 0; rank < ucx->group.ranks; rank++)
			ends_begin(&ucx->group.match.ends, rank, &never_held);
		if (ucx->hub)
			link_begin(ucx, own);
	}
	for (int rank = 0; rank < ucx->group.ranks; rank++) {
		if (!ret && roster[rank])
			link_begin(ucx, roster[rank]);
		free(roster[rank]);
	}
	return ret;
}

/* No transport in common is a mistake in the settings, which waiting would not mend. */
static int check_reach(struct ucx *ucx)
{
	for (int rank = 0; rank < ucx->group.ranks; rank++) {
		const struct link *link = &ucx->links[rank];

		if (awaits_answer(ucx, link) && link->channel.failure == UCX_UNREACHABLE) {
			int ret = library_failed(ucx->transport.ucp, "reach it", UCX_UNREACHABLE);

			error_prefix("%s: ", group_label(&ucx->group, rank));
			return ret;
		}
	}
	return 0;
}

static int settle_in(struct ucx *ucx, int64_t deadline)
{
	int64_t left_ns = deadline - clock_now();
	int ret;

	ucx->exchange = exchange_create(&ucx->group, &exchange_ops);
	ret = ucx->exchange ? thread_begin(ucx) : fail(ENOMEM, "out of memory");
	if (ret) {
		member_announce_leave(ucx, NULL);
		return ret;
	}
	/* A member that is stopped or cut off only delays us a little. */
	if (left_ns <= 0 ||
	    ucx_await_links(ucx, check_answers, left_ns < COURTESY_NS ? left_ns : COURTESY_NS))
		return 0;
	ret = check_reach(ucx);
	if (ret)
		leave_say_goodbye(ucx);
	return ret;
}

static struct ucx *allocate(void)
{
	struct ucx *ucx = aligned_alloc(_Alignof(struct ucx), sizeof(*ucx));

	if (!ucx)
		return NULL;
	memset(ucx, 0, sizeof(*ucx));
	ucx->group.ops = &ucx_ops;
	ucx->group.features = FEATURES;
	ucx->leader.fd = ucx->epoll = ucx->tick_fd = ucx->alarm_fd = -1;
	ucx->wake_fd = ucx->poll_fd = -1;
	ucx_bells_init(ucx);
	ucx_wait_init(ucx);
	return ucx;
}

int ucx_join(const char *address, const char *name, const struct shmbell_config *config,
	     uint64_t job, struct shmbell_group **group)
{
	int64_t deadline = clock_deadline(clock_now(), config->timeout_ns);
	struct ucx *ucx = allocate();
	int ret;

	if (!ucx)
		return fail(ENOMEM, "out of memory");
	ret = group_init(&ucx->group, address, config);
	ucx->group.locking = true;
	ucx->job = job;
	/* UCX's own thread accepts connections at any time, so this lasts as long as the group. */
	stdfd_reserve();
	ret = ret ?: transport_open(&ucx->transport, packet_arrive, ucx);
	ret = ret ?: watch_open(ucx);
	ret = ret ?: meet(ucx, name, config, deadline);
	ret = ret ?: make_links(ucx);
	ret = ret ?: make_memory(ucx, deadline);
	ret = ret ?: make_record(ucx);
	ret = ret ?: take_rank(ucx, config, deadline);
	if (!ret) {
		group_lock(&ucx->group);
		ret = settle_in(ucx, deadline);
		group_unlock(&ucx->group);
	}
	if (ret) {
		destroy(ucx);
		return ret;
	}
	leave_enlist(ucx);
	*group = &ucx->group;
	return 0;
}

int ucx_check_name(const char *name)
{
	struct place place;

	return place_parse(name, &place);
}
