// SPDX-License-Identifier: MIT
/*
 * A rank in a host process: a station of its own. The background thread turns its doorbell into what
 * sleepers and pollers wait for, as the interrupt handler does in a guest.
 */
#include "region/ivshmem/ivshmem.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/futex.h"
#include "loop/service.h"
#include "region/map.h"

struct member {
	struct region region;
	struct shmbell_header_format format;
	uint32_t held; /* our holder word, once we have one */
	uint32_t events;
	uint32_t no_bells;
	int connection;
	struct service rings, server; /* watch the doorbell and the connection */

	/* Guards the rest, and keeps a ring from being half way between the two eventfds. */
	pthread_mutex_t lock;
	bool lost;
	struct ivshmem device;
};

static struct member *to_member(struct region *region)
{
	return container_of(region, struct member, region);
}

static void wake_self(struct member *m, bool pollers_too)
{
	if (pollers_too)
		private_signal(m->region.poll_fd);
	futex_count(&m->events);
}

/* Cut the process off from the memory once its run has ended. Needs the lock. */
static bool check_lost(struct member *m)
{
	if (m->lost || header_has_run(m->device.header, m->format.run))
		return m->lost;
	m->lost = true;
	region_blank(m->device.header, m->device.bytes);
	wake_self(m, true);
	return true;
}

/* Needs the lock. */
static void answer_doorbell(struct member *m)
{
	if (private_drain(ivshmem_doorbell(&m->device, m->device.station)))
		wake_self(m, true);
}

/*
 * The server tells of each station that goes, and of its successor's number and doorbell. That is
 * the seat's doorbell, which we have, and deaths come through the header. So nothing is kept.
 */
static void skip_notifications(int connection)
{
	int64_t numbers[8];

	while (recv(connection, numbers, sizeof(numbers), MSG_DONTWAIT) > 0)
		;
}

static void serve_rings(struct service *service, uint32_t events UNUSED)
{
	struct member *m = container_of(service, struct member, rings);

	pthread_mutex_lock(&m->lock);
	answer_doorbell(m);
	if (check_lost(m))
		service_watch(service, -1, 0);
	pthread_mutex_unlock(&m->lock);
}

static void serve_server(struct service *service, uint32_t events)
{
	struct member *m = container_of(service, struct member, server);

	/* The program has closed it, which ends this rank and no other. */
	if (!private_intact(m->connection))
		return;
	skip_notifications(m->connection);
	pthread_mutex_lock(&m->lock);
	/* Without a server nobody would hear of deaths, so the run ends for all. */
	if ((events & ~EPOLLIN) && !check_lost(m))
		header_revoke(&m->device, m->format.shape.ranks);
	if (check_lost(m) || (events & ~EPOLLIN))
		service_watch(service, -1, 0);
	pthread_mutex_unlock(&m->lock);
}

static int listen_to(struct service *service, service_fn *serve, int fd, uint32_t events)
{
	int ret = service_start(service, serve);

	if (ret)
		return ret;
	ret = service_watch(service, fd, events);
	return ret ? fail(-ret, "cannot watch the device: %s", text_errno(-ret).s) : 0;
}

static void member_leave(struct region *region)
{
	struct member *m = to_member(region);
	/* If not, the server has ended the rank, which may have a successor. */
	bool connected = m->connection >= 0 && private_intact(m->connection);

	service_stop(&m->rings);
	service_stop(&m->server);
	pthread_mutex_lock(&m->lock);
	if (m->held && !check_lost(m) && connected) {
		header_set(&m->device, m->format.shape.ranks, (uint32_t)region->rank,
			   holder_word(region->generation, SHMBELL_HOLDER_LEFT));
		header_sign_off(&m->device);
	}
	pthread_mutex_unlock(&m->lock);
	if (connected)
		shutdown(m->connection, SHUT_RD);

	ivshmem_close(&m->device);
	private_close(&m->connection);
	private_close(&region->poll_fd);
	pthread_mutex_destroy(&m->lock);
	free(m);
}

static void member_wake(struct region *region, const struct rankset *ranks,
			const struct rankset *polling)
{
	for_each_rank(rank, ranks) {
		if (rank == region->rank)
			wake_self(to_member(region), rankset_has(polling, rank));
		else
			header_wake(&to_member(region)->device, (uint32_t)rank);
	}
}

static int member_sleep(struct region *region, uint32_t events, int64_t deadline)
{
	return futex_sleep(region->events, events, deadline);
}

static void member_clear(struct region *region)
{
	struct member *m = to_member(region);

	pthread_mutex_lock(&m->lock);
	/* Otherwise the thread might announce, later, what the caller has seen. */
	answer_doorbell(m);
	if (!check_lost(m))
		private_drain(region->poll_fd);
	pthread_mutex_unlock(&m->lock);
}

static int member_pid(struct region *region, int rank, uint32_t generation)
{
	return header_pid(&to_member(region)->device, (uint32_t)rank, generation);
}

static int member_lost(struct region *region)
{
	struct member *m = to_member(region);
	bool lost;

	pthread_mutex_lock(&m->lock);
	lost = check_lost(m);
	pthread_mutex_unlock(&m->lock);
	return lost ? -ESTALE : 0;
}

static const struct region_ops member_ops = {
	.leave = member_leave,
	.wake = member_wake,
	.sleep = member_sleep,
	.clear = member_clear,
	.pid = member_pid,
	.lost = member_lost,
};

static int check_header(struct member *m, struct region_request *request)
{
	const struct shmbell_shape *shape = &m->format.shape;
	int ret = header_read(&m->device, &m->format);

	if (ret)
		return ret;
	if (request->flags & SHMBELL_JOIN_EXCLUSIVE)
		return -EEXIST;
	if (shape->protocol != request->shape.protocol)
		return -EPROTO;
	if (header_has_other_job(&m->device, shape->ranks))
		return -EKEYREJECTED;
	if (!(request->flags & SHMBELL_JOIN_ATTACH) &&
	    memcmp(shape, &request->shape, sizeof(*shape)) != 0)
		return -EBADFD;
	return request->rank < shape->ranks ? 0 : -ERANGE;
}

static int claim(struct member *m, uint32_t rank)
{
	uint32_t holder;
	int ret = header_claim(&m->device, &m->format, rank, &holder);

	if (!ret) {
		m->region.rank = (int)rank;
		m->held = holder;
	}
	return ret;
}

static int claim_any(struct member *m)
{
	for (uint32_t rank = 1; rank < m->format.shape.ranks; rank++) {
		int ret = claim(m, rank);

		if (ret != -EBUSY)
			return ret;
	}
	return -EUSERS;
}

static int try_rank(struct member *m, struct region_request *request)
{
	int ret = check_header(m, request);

	if (ret)
		return ret;
	m->device.pauses = 0;
	return request->flags & SHMBELL_JOIN_ANY_RANK ? claim_any(m) : claim(m, request->rank);
}

static int take_rank(struct member *m, struct region_request *request, int64_t deadline)
{
	int ret, pid = 0;

	m->device.job = request->job;
	do
		ret = try_rank(m, request);
	while (ret == -EAGAIN && clock_now() < deadline);
	if (ret == -EBADFD) {
		request->shape = m->format.shape;
		return ret;
	}
	if (ret == -EBUSY)
		pid = member_pid(
			&m->region, (int)request->rank,
			word_generation(region_holder(&m->region, (int)request->rank).word));
	return ret ? region_refused(request, -ret, &m->format.shape, pid) : 0;
}

static int set_up(struct member *m, struct region_request *request)
{
	int64_t deadline = clock_deadline(clock_now(), request->timeout_ns);
	struct region *region = &m->region;
	int ret;

	ret = ivshmem_connect(&m->device, request->device, request->timeout_ns);
	if (ret < 0)
		return ret;
	m->connection = ret;
	region->poll_fd = private_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (region->poll_fd < 0)
		return fail_errno("make an eventfd");
	region->status = header_status(m->device.header);
	ret = take_rank(m, request, deadline);
	if (ret)
		return ret;
	region->shape = m->format.shape;
	region->generation = word_generation(m->held);
	region->memory = (char *)m->device.header + SHMBELL_HEADER_BYTES;
	region->events = &m->events;
	region->bells = &m->no_bells;
	return listen_to(&m->server, serve_server, m->connection, EPOLLIN | EPOLLRDHUP) ?:
		       listen_to(&m->rings, serve_rings,
				 ivshmem_doorbell(&m->device, m->device.station),
				 EPOLLIN | EPOLLET);
}

int ivshmem_region_join(struct region_request *request, struct region **region)
{
	struct member *m = calloc(1, sizeof(*m));
	int ret;

	if (!m)
		return fail(ENOMEM, "out of memory");
	m->region.ops = &member_ops;
	m->region.poll_fd = -1;
	m->connection = -1;
	pthread_mutex_init(&m->lock, NULL);
	ret = set_up(m, request);
	if (ret)
		member_leave(&m->region);
	else
		*region = &m->region;
	return ret;
}
