// SPDX-License-Identifier: MIT
/*
 * The ivshmem server. Every seat has a doorbell and a station's number from the start, and each
 * client is told of them all, taken or not. So a joiner can be rung as soon as it is there.
 *
 * When a client goes, the others are told so, and then of the seat's next number. It must be a new
 * one: QEMU frees what it keeps for a peer that has gone, and would write there if that came back.
 */
#include "region/ivshmem/server.h"

#include <endian.h>
#include <limits.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/thread.h"
#include "region/cancel.h"
#include "region/ivshmem/ivshmem.h"
#include "region/map.h"
#include "region/memory.h"
#include "region/passing.h"

#define RETRY_MS 10 /* while waiting for what cannot be polled for */
#define NOBODY (-1)

/* A greeting: these, then the other seats' doorbells, then the client's own. */
enum {
	SAY_VERSION,
	SAY_STATION,
	SAY_MEMORY,
	SAY_DOORBELLS
};

enum {
	POLL_STOP,
	POLL_LISTENER,
	POLL_CLIENTS
};

/* Between the start and the stop, only the thread changes anything. */
struct shmbell_server {
	struct shmbell_server_options options;
	struct shmbell_header_format format; /* as it was at the start */
	struct ivshmem device;
	struct fork_mark mark;
	int memory, listener, stop;
	char *path; /* absolute, once the socket is bound */
	struct stat inode;
	pthread_t thread;
	bool retry; /* something waits for descriptors, or for a client to read */
	uint64_t departures; /* of clients; the clock by which news is dated */
	struct seat {
		int32_t station; /* its client's number, or its next one's */
		uint64_t numbered_at;
		int fd; /* its client's connection, or -1. The rest is about that client */
		uint32_t said; /* messages of the greeting */
		bool has_news; /* @known may be out of date */
		uint64_t read_at; /* when it was last found to have read all */
		bool behind; /* a station came before it had read of that number */
		int32_t *known; /* by seat: the station that it was told of, or NOBODY */
	} seats[SHMBELL_MAX_STATIONS];
	int32_t known[]; /* a row for each seat */
};

#define for_each_seat(each, server)                  \
	for (struct seat * (each) = (server)->seats; \
	     (each) < (server)->seats + (server)->options.clients; (each)++)

static int say(int connection, int64_t number, int fd)
{
	uint64_t message = htole64((uint64_t)number);

	return pass_send(connection, &message, sizeof(message), fd);
}

static int introduce(const struct shmbell_server *server, struct seat *to, uint32_t other)
{
	int32_t station = server->seats[other].station;
	int ret = say(to->fd, station, server->device.doorbells[other]);

	if (!ret)
		to->known[other] = station;
	return ret;
}

static int say_next(const struct shmbell_server *server, struct seat *seat)
{
	uint32_t own = (uint32_t)(seat - server->seats);

	switch (seat->said) {
	case SAY_VERSION:
		return say(seat->fd, IVSHMEM_VERSION, -1);
	case SAY_STATION:
		return say(seat->fd, seat->station, -1);
	case SAY_MEMORY:
		return say(seat->fd, IVSHMEM_MEMORY, server->memory);
	default:
		return introduce(server, seat,
				 (own + 1 + seat->said - SAY_DOORBELLS) % server->options.clients);
	}
}

static int greet(const struct shmbell_server *server, struct seat *seat)
{
	for (; seat->said < SAY_DOORBELLS + server->options.clients; seat->said++) {
		int ret = say_next(server, seat);

		if (ret)
			return ret;
	}
	return 0;
}

/* A slow reader is not told of stations that came and went meanwhile, so nothing piles up here. */
static int notify(const struct shmbell_server *server, struct seat *seat)
{
	for (uint32_t other = 0; seat->has_news && other < server->options.clients; other++) {
		int32_t *known = &seat->known[other];
		int ret;

		if (*known == server->seats[other].station)
			continue;
		ret = *known == NOBODY ? 0 : say(seat->fd, *known, -1);
		if (ret)
			return ret;
		*known = NOBODY;
		ret = introduce(server, seat, other);
		if (ret)
			return ret;
	}
	seat->has_news = false;
	return 0;
}

static bool has_read_all(const struct seat *seat)
{
	int unread = 0;

	ioctl(seat->fd, SIOCOUTQ, &unread);
	return !seat->has_news && !unread;
}

/* QEMU drops a ring for a number that it has not read of. Once it has, make up for any such. */
static void make_up_rings(struct shmbell_server *server, struct seat *ringer)
{
	if (!has_read_all(ringer)) {
		server->retry = true;
		return;
	}
	ringer->behind = false;
	for_each_seat(seat, server)
		if (seat != ringer && seat->fd >= 0)
			private_signal(ivshmem_doorbell(&server->device, (uint32_t)seat->station));
}

/* Gives what to poll the client for. */
static short tell(struct shmbell_server *server, struct seat *seat)
{
	int ret = greet(server, seat) ?: notify(server, seat);

	if (ret == -EAGAIN)
		return POLLOUT;
	/* Too many descriptors are in flight, or the client has gone and will be swept. */
	if (ret)
		server->retry = true;
	else if (seat->behind)
		make_up_rings(server, seat);
	return 0;
}

/*
 * A seat that has run out of numbers keeps its last, and so its clients go unannounced. Numbers
 * start again when nobody is left who has heard them.
 */
static void renumber(struct shmbell_server *server, struct seat *vacated)
{
	int32_t next = vacated->station + (int32_t)server->device.seat_mask + 1;
	bool empty = true;

	if (next <= SHMBELL_LAST_STATION)
		vacated->station = next;
	vacated->numbered_at = ++server->departures;
	for_each_seat(seat, server) {
		seat->has_news = true;
		empty &= seat->fd < 0;
	}
	for (uint32_t index = 0; empty && index < server->options.clients; index++)
		server->seats[index].station = (int32_t)index;
}

static void drop(struct shmbell_server *server, struct seat *seat)
{
	header_evict(&server->device, (uint32_t)seat->station);
	private_close(&seat->fd);
	log_at(SHMBELL_LOG_INFO, "station %d has gone", seat->station);
	renumber(server, seat);
}

/* Only a full hang-up counts: a client that has merely shut one direction may still be writing. */
static void sweep(struct shmbell_server *server)
{
	struct pollfd fds[SHMBELL_MAX_STATIONS];

	for (uint32_t index = 0; index < server->options.clients; index++)
		fds[index] = (struct pollfd){ .fd = server->seats[index].fd };
	if (poll(fds, server->options.clients, 0) <= 0)
		return;
	for (uint32_t index = 0; index < server->options.clients; index++)
		if (fds[index].revents)
			drop(server, &server->seats[index]);
}

/* The one with the lowest number, so that the seats use up theirs evenly. */
static struct seat *free_seat(struct shmbell_server *server)
{
	struct seat *best = NULL;

	for_each_seat(seat, server)
		if (seat->fd < 0 && (!best || seat->station < best->station))
			best = seat;
	return best;
}

static void admit(struct shmbell_server *server, int fd)
{
	struct seat *taken = free_seat(server);
	struct ucred peer = { 0 };
	socklen_t length = sizeof(peer);

	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length);
	if (!taken) {
		log_at(SHMBELL_LOG_WARNING, "pid %d is refused: %u clients are connected already",
		       peer.pid, server->options.clients);
		say(fd, IVSHMEM_VERSION, -1);
		say(fd, IVSHMEM_FULL, -1);
		private_close(&fd);
		return;
	}
	for_each_seat(seat, server) {
		if (seat->fd >= 0 && has_read_all(seat))
			seat->read_at = server->departures;
		seat->behind |= seat->read_at < taken->numbered_at;
	}
	*taken = (struct seat){
		.station = taken->station,
		.fd = fd,
		.read_at = server->departures,
		.known = taken->known,
	};
	log_at(SHMBELL_LOG_INFO, "station %d is pid %d", taken->station, peer.pid);
}

static void *serve(void *argument)
{
	struct shmbell_server *server = argument;
	struct pollfd fds[POLL_CLIENTS + SHMBELL_MAX_STATIONS] = {
		[POLL_STOP] = { .fd = server->stop, .events = POLLIN },
		[POLL_LISTENER] = { .events = POLLIN },
	};

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	/* It also ends if the program has closed its descriptors. */
	while (!fds[POLL_STOP].revents && private_intact(server->stop) &&
	       private_intact(server->listener)) {
		int fd = private_fd(
			accept4(server->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));

		server->retry = fd < 0 && errno != EAGAIN;
		fds[POLL_LISTENER].fd = server->retry ? -1 : server->listener;
		/* In this order, a successor never finds its dead predecessor holding the rank. */
		sweep(server);
		if (fd >= 0)
			admit(server, fd);
		for (uint32_t index = 0; index < server->options.clients; index++) {
			struct seat *seat = &server->seats[index];

			fds[POLL_CLIENTS + index].events = seat->fd < 0 ? 0 : tell(server, seat);
			fds[POLL_CLIENTS + index].fd = seat->fd;
		}
		poll_cancellably(fds, POLL_CLIENTS + server->options.clients,
				 server->retry ? RETRY_MS : -1);
	}
	return NULL;
}

static int make_memory(struct shmbell_server *server)
{
	struct ivshmem *device = &server->device;
	void *memory;
	int ret;

	server->memory =
		private_fd(memfd_create("shmbell-ivshmem", MFD_CLOEXEC | MFD_ALLOW_SEALING));
	if (server->memory < 0)
		return fail_errno("create a memfd");
	device->bytes = server->options.bytes;
	ret = memory_reserve(server->memory, device->bytes, NEVER);
	if (ret)
		return ret;
	if (fcntl(server->memory, F_ADD_SEALS, IVSHMEM_SEALS))
		return fail_errno("seal the memfd");
	ret = region_map(server->memory, 0, device->bytes, &memory);
	if (ret)
		return ret;
	device->header = memory;
	ret = header_write(device, &server->format);
	return ret ? fail(-ret, "cannot choose a run id: %s", text_errno(-ret).s) : 0;
}

static int make_eventfd(int *fd)
{
	*fd = private_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	return *fd < 0 ? fail_errno("make an eventfd for each client") : 0;
}

static int new_socket(void)
{
	return private_fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

/* A server that was killed leaves its socket. */
static int remove_stale(const struct sockaddr_un *address)
{
	struct stat inode;
	int probe, error;

	if (lstat(address->sun_path, &inode))
		return 0;
	if (!S_ISSOCK(inode.st_mode))
		return fail(EADDRINUSE, "a file is there, and it is no socket");
	probe = new_socket();
	if (probe < 0)
		return fail_errno("make a socket");
	error = connect(probe, (const struct sockaddr *)address, sizeof(*address)) ? errno : 0;
	private_close(&probe);
	if (error != ECONNREFUSED)
		return fail(EADDRINUSE, "a server is there already");
	return unlink(address->sun_path) ? fail_errno("remove an earlier server's socket") : 0;
}

/* Nobody can connect before the listen, so nobody gets in under the wrong mode. */
static int make_listener(struct shmbell_server *server, const struct region_request *request)
{
	struct sockaddr_un address;
	int ret = ivshmem_address(request->device, &address) ?: remove_stale(&address);

	if (ret)
		return ret;
	server->listener = new_socket();
	if (server->listener < 0 ||
	    bind(server->listener, (struct sockaddr *)&address, sizeof(address)))
		return fail_errno("make the socket");
	server->path = realpath(address.sun_path, NULL);
	if (!server->path || lstat(server->path, &server->inode))
		return fail_errno("find the socket again");
	if ((request->flags & SHMBELL_JOIN_GID) && lchown(server->path, (uid_t)-1, request->gid))
		return region_refused(request, errno, NULL, 0);
	if (chmod(server->path, request->mode | 0600))
		return fail_errno("set the socket's mode");
	return listen(server->listener, INT_MAX) ? fail_errno("listen") : 0;
}

static void destroy(struct shmbell_server *server)
{
	struct stat inode;

	if (server->path && !lstat(server->path, &inode) && inode.st_dev == server->inode.st_dev &&
	    inode.st_ino == server->inode.st_ino)
		unlink(server->path);
	free(server->path);
	private_close(&server->listener);
	for_each_seat(seat, server)
		private_close(&seat->fd);
	private_close(&server->stop);
	private_close(&server->memory);
	ivshmem_close(&server->device);
	free(server);
}

int ivshmem_serve(const struct region_request *request,
		  const struct shmbell_server_options *options, struct shmbell_server **result)
{
	size_t seats = options->clients;
	struct shmbell_server *server = malloc(sizeof(*server) + seats * seats * sizeof(int32_t));
	int ret;

	if (!server)
		return fail(ENOMEM, "out of memory");
	*server = (struct shmbell_server){
		.options = *options,
		.format.shape = request->shape,
		.memory = -1,
		.listener = -1,
		.stop = -1,
	};
	memcpy(server->format.label, options->label, strlen(options->label));
	server->options.label = server->format.label;
	ivshmem_init(&server->device);
	server->device.seat_mask = ivshmem_seat_mask(options->clients);
	for (size_t index = 0; index < seats; index++)
		server->seats[index] = (struct seat){
			.station = (int32_t)index,
			.fd = -1,
			.known = server->known + index * seats,
		};

	ret = fork_mark_init(&server->mark) ?: make_memory(server) ?: make_eventfd(&server->stop);
	for (size_t index = 0; !ret && index < seats; index++)
		ret = make_eventfd(&server->device.doorbells[index]);
	ret = ret ?: make_listener(server, request);
	ret = ret ?: thread_start(&server->thread, "shmbell-serve", serve, server);
	if (ret)
		destroy(server);
	else
		*result = server;
	return ret;
}

const struct shmbell_server_options *shmbell_server_inspect(const struct shmbell_server *server)
{
	return server ? &server->options : NULL;
}

void shmbell_server_stop(struct shmbell_server *server)
{
	struct shmbell_header_format format;

	/* A child has none of its descriptors, and no thread. */
	if (!server || fork_mark_inherited(&server->mark))
		return;
	if (!private_signal(server->stop))
		pthread_cancel(server->thread);
	pthread_join(server->thread, NULL);
	if (!header_read(&server->device, &format))
		header_revoke(&server->device, format.shape.ranks);
	destroy(server);
}
