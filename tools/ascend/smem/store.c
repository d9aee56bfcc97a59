// SPDX-License-Identifier: MIT
/*
 * Rank 0's store. It holds no data here. It takes the TCP port as the real one does, tells each
 * client its identity, and lets them notice when it has gone.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "edition.h"

#define SCHEME "tcp://"
#define FIRST_PORT 1025
#define ATTEMPTS 60
#define GREETING "cpu smem store 1"

union endpoint {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

static int listener = -1, connection = -1;
static pthread_t server;
static uint64_t served_identity, identity;

static bool parse(const char *url, union endpoint *where)
{
	const char *host = url + strlen(SCHEME), *colon = strrchr(url, ':');
	char text[INET6_ADDRSTRLEN + 2] = "";
	unsigned long port;
	size_t length;

	if (strncmp(url, SCHEME, strlen(SCHEME)) != 0 || colon <= host)
		return false;
	length = (size_t)(colon - host);
	port = strtoul(colon + 1, NULL, 10);
	if (length >= sizeof(text) || colon[1 + strspn(colon + 1, "0123456789")] ||
	    port < FIRST_PORT || port > UINT16_MAX)
		return false;
	memcpy(text, host, length);
	if (text[0] == '[' && text[length - 1] == ']') {
		text[length - 1] = '\0';
		where->v6 =
			(struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(port) };
		return inet_pton(AF_INET6, text + 1, &where->v6.sin6_addr) == 1;
	}
	where->v4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port) };
	return inet_pton(AF_INET, text, &where->v4.sin_addr) == 1 && where->v4.sin_addr.s_addr;
}

static int make_socket(const union endpoint *where)
{
	int fd = socket(where->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;

	if (fd >= 0)
		setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
	return fd;
}

/* Whether all @bytes came, within @seconds of each other. */
static bool receive(int fd, void *data, size_t bytes, int seconds)
{
	struct pollfd entry = { .fd = fd, .events = POLLIN };

	for (size_t got = 0; got < bytes;) {
		int ready = poll(&entry, 1, seconds * 1000);
		ssize_t more = ready > 0 ? recv(fd, (char *)data + got, bytes - got, 0) : ready;

		if (!more || (more < 0 && errno != EINTR))
			return false;
		got += more > 0 ? (size_t)more : 0;
	}
	return true;
}

static bool greet(int fd)
{
	char greeting[sizeof(GREETING)];

	return receive(fd, greeting, sizeof(greeting), 1) &&
	       !memcmp(greeting, GREETING, sizeof(greeting)) &&
	       send(fd, &served_identity, sizeof(served_identity), MSG_NOSIGNAL) > 0;
}

/* Clients say nothing after their greeting, so one that is readable has gone. */
static int drop_gone(struct pollfd *clients, int count)
{
	poll(clients, (nfds_t)count, 0);
	for (int i = count - 1; i >= 0; i--) {
		if (clients[i].revents) {
			close(clients[i].fd);
			clients[i] = clients[--count];
		}
	}
	return count;
}

static void *serve_clients(void *unused)
{
	struct pollfd clients[MOST_RANKS];
	int count = 0, fd;

	pthread_setname_np(pthread_self(), "shmbell-store");
	/* The shutdown in store_close() makes this fail with EINVAL, and a close with the others. */
	while ((fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0 ||
	       (errno != EINVAL && errno != EBADF && errno != ENOTSOCK)) {
		count = drop_gone(clients, count);
		if (fd < 0)
			pause_for(10);
		else if (count < MOST_RANKS && greet(fd))
			clients[count++] = (struct pollfd){ .fd = fd, .events = POLLIN };
		else
			close(fd);
	}
	while (count)
		close(clients[--count].fd);
	return unused;
}

static int start_thread(void)
{
	sigset_t all, old;
	int error;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	error = pthread_create(&server, NULL, serve_clients, NULL);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	return error;
}

static int32_t start_server(const char *url, const union endpoint *where)
{
	int error;

	listener = make_socket(where);
	if (listener < 0 || bind(listener, &where->any, sizeof(*where)) ||
	    listen(listener, MOST_RANKS) ||
	    getrandom(&served_identity, sizeof(served_identity), 0) < 0)
		error = errno;
	else
		error = start_thread();
	if (!error)
		return 0;
	if (listener >= 0)
		close(listener);
	listener = -1;
	return refuse(FAILURE, "cannot start the store at %s: %s", url, strerror(error));
}

/* A socket that is connected to itself reads its own greeting. */
static bool try_connecting(const union endpoint *where)
{
	int fd = make_socket(where);

	if (fd < 0)
		return false;
	if (connect(fd, &where->any, sizeof(*where)) ||
	    send(fd, GREETING, sizeof(GREETING), MSG_NOSIGNAL) < 0 ||
	    !receive(fd, &identity, sizeof(identity), ATTEMPTS) ||
	    !memcmp(&identity, GREETING, sizeof(identity))) {
		close(fd);
		return false;
	}
	connection = fd;
	return true;
}

int32_t store_open(const char *url, bool serve)
{
	union endpoint where = { .v6 = { 0 } };

	if (!parse(url, &where))
		return refuse(FAILURE, "the URL is not tcp://IP:PORT, with a port of %d or more",
			      FIRST_PORT);
	if (serve && start_server(url, &where))
		return FAILURE;
	/* As in the real one, no timeout has a say in this. */
	for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
		if (try_connecting(&where))
			return 0;
		pause_for(1000);
	}
	store_close();
	return refuse(FAILURE, "no store answered at %s in %d attempts", url, ATTEMPTS);
}

void store_close(void)
{
	if (connection >= 0)
		close(connection);
	if (listener >= 0) {
		shutdown(listener, SHUT_RDWR);
		pthread_join(server, NULL);
		close(listener);
	}
	connection = -1;
	listener = -1;
}

uint64_t store_identity(void)
{
	return identity;
}

bool store_gone(int64_t deadline)
{
	struct pollfd entry = { .fd = connection, .events = POLLIN };
	int64_t left = deadline - now();

	do {
		int64_t ms = left > 0 ? left / MILLISECOND + 1 : 0;

		if (poll(&entry, 1, ms < INT32_MAX ? (int)ms : INT32_MAX) > 0)
			return true;
		left = deadline - now();
	} while (left > 0);
	return false;
}
