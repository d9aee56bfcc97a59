// SPDX-License-Identifier: MIT
#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "floors.h"
#include "futex.h"
#include "traffic.h"

/* The shared word names the member whose turn it is. It carries no data, so needs no order. */
static inline void pass_line(const struct link *link)
{
	atomic_store_explicit((atomic_uint *)link->carrier, link->peer, memory_order_relaxed);
}

static inline void await_line(const struct link *link)
{
	atomic_uint *turn = link->carrier;
	unsigned int peer = link->peer;

	while (atomic_load_explicit(turn, memory_order_relaxed) == peer)
		;
}

static void line_ping_pong(void *link, uint64_t count)
{
	traffic_ping_pong(link, count, pass_line, await_line);
}

double floor_cache_line(const struct member *member)
{
	struct link link = traffic_link(member->number, 0, member->scratch);

	return timing_run(line_ping_pong, &link, member->job->time_ns) / 2;
}

static inline void pass_futex(const struct link *link)
{
	futex_post(link->carrier, link->peer);
}

static inline void await_futex(const struct link *link)
{
	futex_await_change(link->carrier, link->peer);
}

static void futex_ping_pong(void *link, uint64_t count)
{
	traffic_ping_pong(link, count, pass_futex, await_futex);
}

double floor_futex(const struct member *member)
{
	struct link link = traffic_link(member->number, 0, member->scratch);

	return timing_run(futex_ping_pong, &link, member->job->time_ns) / 2;
}

static void copies(void *context, uint64_t count)
{
	const struct link *link = context;

	while (count--) {
		memcpy(link->in, link->out, link->bytes);
		/* Keeps the compiler from merging the copies. */
		__asm__ volatile("" : : : "memory");
	}
}

double floor_memcpy(const struct member *member)
{
	struct link to_itself = { .bytes = member->job->bytes };

	return traffic_time(&to_itself, copies, member->job->time_ns);
}

int floor_open_sockets(int fds[2])
{
	return socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) ? -errno : 0;
}

static size_t moved(ssize_t ret)
{
	if (ret > 0)
		return ret;
	if (ret < 0 && errno == EINTR)
		return 0;
	member_fail("Unix socket: %s", ret ? strerror(errno) : "closed by the other end");
}

static inline void socket_send(const struct link *link)
{
	const int *fd = link->carrier;

	for (size_t done = 0; done < link->bytes;)
		done += moved(send(*fd, link->out + done, link->bytes - done, MSG_NOSIGNAL));
}

static inline void socket_receive(const struct link *link)
{
	const int *fd = link->carrier;

	for (size_t done = 0; done < link->bytes;)
		done += moved(recv(*fd, link->in + done, link->bytes - done, MSG_WAITALL));
}

static void socket_ping_pong(void *link, uint64_t count)
{
	traffic_ping_pong(link, count, socket_send, socket_receive);
}

static void socket_stream(void *link, uint64_t count)
{
	traffic_stream(link, count, socket_send, socket_receive);
}

double floor_socket_latency(const struct member *member)
{
	int fd = member->fds[member->number];
	struct link link = traffic_link(member->number, member->job->bytes, &fd);

	return traffic_latency(&link, socket_ping_pong, member->job->time_ns);
}

double floor_socket_rate(const struct member *member)
{
	int fd = member->fds[member->number];
	struct link link = traffic_link(member->number, member->job->bytes, &fd);

	return traffic_rate(&link, socket_stream, member->job->time_ns);
}
