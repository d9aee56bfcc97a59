// SPDX-License-Identifier: MIT
/*
 * The ivshmem server. All stations' doorbells exist from the start, and each client gets them all at
 * once. So a joiner can be rung before anybody has heard of it, and QEMU is never told that a peer
 * went, after which it cannot take the same number again.
 */
#include "region/ivshmem/server.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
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

#define RETRY_MS 10 /* while descriptors are short */

/* A greeting: these, then the other stations' doorbells, then the client's own. */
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
	bool starved; /* something waits for descriptors, which cannot be polled for */
	struct client {
		int fd;
		uint32_t said; /* messages of the greeting */
	} clients[SHMBELL_MAX_STATIONS];
};

static int say(int connection, int64_t number, int fd)
{
	return pass_send(connection, &number, sizeof(number), fd);
}

static int say_next(const struct shmbell_server *server, uint32_t station)
{
	const struct client *client = &server->clients[station];
	uint32_t other;

	switch (client->said) {
	case SAY_VERSION:
		return say(client->fd, IVSHMEM_VERSION, -1);
	case SAY_STATION:
		return say(client->fd, station, -1);
	case SAY_MEMORY:
		return say(client->fd, IVSHMEM_MEMORY, server->memory);
	default:
		other = (station + 1 + client->said - SAY_DOORBELLS) % server->options.clients;
		return say(client->fd, other, server->device.doorbells[other]);
	}
}

static bool greeted(const struct shmbell_server *server, const struct client *client)
{
	return client->said == SAY_DOORBELLS + server->options.clients;
}

/* Gives what to poll the client for. */
static short greet(struct shmbell_server *server, uint32_t station)
{
	struct client *client = &server->clients[station];

	while (client->fd >= 0 && !greeted(server, client)) {
		int ret = say_next(server, station);

		if (ret == -EAGAIN)
			return POLLOUT;
		/* Too many descriptors are in flight, or the client has gone and will be swept. */
		if (ret) {
			server->starved = true;
			break;
		}
		client->said++;
	}
	return 0;
}

static void drop(struct shmbell_server *server, uint32_t station)
{
	struct client *client = &server->clients[station];
	char last = 0;

	recv(client->fd, &last, sizeof(last), 0);
	header_evict(&server->device, station, last == IVSHMEM_GOODBYE);
	private_close(&client->fd);
	log_at(SHMBELL_LOG_INFO, "station %u has gone", station);
}

/* Only a full hang-up counts: a client that has merely shut one direction may still be writing. */
static void sweep(struct shmbell_server *server)
{
	struct pollfd fds[SHMBELL_MAX_STATIONS];

	for (uint32_t station = 0; station < server->options.clients; station++)
		fds[station] = (struct pollfd){ .fd = server->clients[station].fd };
	if (poll(fds, server->options.clients, 0) <= 0)
		return;
	for (uint32_t station = 0; station < server->options.clients; station++)
		if (fds[station].revents)
			drop(server, station);
}

static void admit(struct shmbell_server *server, int fd)
{
	struct ucred peer = { 0 };
	socklen_t length = sizeof(peer);

	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length);
	for (uint32_t station = 0; station < server->options.clients; station++) {
		if (server->clients[station].fd < 0) {
			server->clients[station] = (struct client){ .fd = fd };
			log_at(SHMBELL_LOG_INFO, "station %u is pid %d", station, peer.pid);
			return;
		}
	}
	log_at(SHMBELL_LOG_WARNING, "pid %d is refused: %u clients are connected already", peer.pid,
	       server->options.clients);
	say(fd, IVSHMEM_VERSION, -1);
	say(fd, IVSHMEM_FULL, -1);
	private_close(&fd);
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

		server->starved = fd < 0 && errno != EAGAIN;
		fds[POLL_LISTENER].fd = server->starved ? -1 : server->listener;
		/* In this order, a successor never finds its dead predecessor holding the rank. */
		sweep(server);
		if (fd >= 0)
			admit(server, fd);
		for (uint32_t station = 0; station < server->options.clients; station++) {
			fds[POLL_CLIENTS + station].events = greet(server, station);
			fds[POLL_CLIENTS + station].fd = server->clients[station].fd;
		}
		poll_cancellably(fds, POLL_CLIENTS + server->options.clients,
				 server->starved ? RETRY_MS : -1);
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
	for (size_t station = 0; station < ARRAY_SIZE(server->clients); station++)
		private_close(&server->clients[station].fd);
	private_close(&server->stop);
	private_close(&server->memory);
	ivshmem_close(&server->device);
	free(server);
}

int ivshmem_serve(const struct region_request *request,
		  const struct shmbell_server_options *options, struct shmbell_server **result)
{
	struct shmbell_server *server = malloc(sizeof(*server));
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
	for (size_t station = 0; station < ARRAY_SIZE(server->clients); station++)
		server->clients[station].fd = -1;

	ret = fork_mark_init(&server->mark) ?: make_memory(server) ?: make_eventfd(&server->stop);
	for (uint32_t station = 0; !ret && station < options->clients; station++)
		ret = make_eventfd(&server->device.doorbells[station]);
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
