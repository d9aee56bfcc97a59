// SPDX-License-Identifier: MIT
/* Resolving HOST:PORT, listening there, and connecting to it. */
#include "bootstrap/socket.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>

#include "base/await.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"

#define CONNECT_NS (3 * SECOND) /* for one address, so that a silent one does not hide the next */
#define BACKLOG 1024
#define OWN_NAME_ADDRESS 0x7f000101 /* what Debian's /etc/hosts gives for the machine's name */

static bool is_ipv6(const char *host)
{
	char bare[SHMBELL_ADDRESS_BYTES];
	struct in6_addr address;

	snprintf(bare, sizeof(bare), "%.*s", (int)strcspn(host, "%"), host);
	return inet_pton(AF_INET6, bare, &address) == 1;
}

int socket_address_parse(const char *scheme, const char *name, struct socket_address *address)
{
	const char *colon = strrchr(name, ':');
	size_t length = colon ? (size_t)(colon - name) : 0;
	bool bracketed = length >= 2 && name[0] == '[' && name[length - 1] == ']';
	uint64_t port;

	if (!length || length >= sizeof(address->host))
		return fail(EINVAL, "it must be %s:HOST:PORT", scheme);
	if (!text_to_number(colon + 1, UINT16_MAX, &port) || !port)
		return fail(EINVAL, "it must end with a port from 1 to 65535");
	snprintf(address->port, sizeof(address->port), "%u", (uint16_t)port);
	snprintf(address->host, sizeof(address->host), "%.*s", (int)length - 2 * bracketed,
		 name + bracketed);
	if (bracketed || strchr(address->host, ':'))
		return is_ipv6(address->host) ? 0 : fail(EINVAL, "its host is no IPv6 address");
	for (const char *at = address->host; *at; at++)
		if (!strchr("-._", *at) && (*at < '0' || *at > '9') &&
		    ((*at | 0x20) < 'a' || (*at | 0x20) > 'z'))
			return fail(EINVAL, "its host is neither a name nor an IP address");
	return 0;
}

static int resolve(const struct socket_address *address, struct addrinfo **list)
{
	const struct addrinfo hints = { .ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM };
	int result = getaddrinfo(address->host, address->port, &hints, list);

	if (result == EAI_SYSTEM)
		return fail_errno("look the host up");
	if (result)
		return fail(result == EAI_AGAIN ? EAGAIN : EHOSTUNREACH, "cannot look up %s: %s",
			    address->host, gai_strerror(result));
	return 0;
}

static void turn_on(int fd, int level, int option)
{
	setsockopt(fd, level, option, &(int){ 1 }, sizeof(int));
}

static int new_socket(const struct addrinfo *entry)
{
	int fd =
		private_fd(socket(entry->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));

	if (fd < 0)
		return -errno;
	turn_on(fd, SOL_SOCKET, SO_REUSEADDR);
	turn_on(fd, IPPROTO_TCP, TCP_NODELAY);
	return fd;
}

/* Other machines find another address under the name, and this one cannot tell which. */
static void widen(const struct socket_address *address, struct addrinfo *entry)
{
	struct sockaddr_in *ipv4 = (struct sockaddr_in *)(void *)entry->ai_addr;
	struct in_addr number;

	if (entry->ai_family == AF_INET && ipv4->sin_addr.s_addr == htonl(OWN_NAME_ADDRESS) &&
	    !inet_aton(address->host, &number))
		ipv4->sin_addr.s_addr = htonl(INADDR_ANY);
}

static int listen_at(const struct addrinfo *entry)
{
	int fd = new_socket(entry), error;

	if (fd < 0 || (!bind(fd, entry->ai_addr, entry->ai_addrlen) && !listen(fd, BACKLOG)))
		return fd;
	error = errno;
	private_close(&fd);
	return -error;
}

int socket_listen(const struct socket_address *address)
{
	struct addrinfo *list;
	int ret = resolve(address, &list);

	if (ret)
		return ret == -EAGAIN ? -EHOSTUNREACH : ret;
	ret = -EADDRNOTAVAIL;
	for (struct addrinfo *at = list; at && ret < 0 && ret != -EADDRINUSE; at = at->ai_next) {
		widen(address, at);
		ret = listen_at(at);
	}
	freeaddrinfo(list);
	if (ret == -EADDRNOTAVAIL)
		return fail(-ret, "rank 0 must run on %s, and that is not this machine",
			    address->host);
	if (ret < 0)
		return fail(-ret, "rank 0 cannot listen on port %s: %s", address->port,
			    text_errno(-ret).s);
	return ret;
}

int socket_accept(int listener)
{
	int fd = private_fd(accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));

	return fd < 0 ? -errno : fd;
}

/* While nobody listens, the kernel may pick that very port for our end. */
static bool meets_itself(int fd)
{
	struct sockaddr_storage ours = { 0 }, theirs = { 0 };
	socklen_t bytes = sizeof(ours);

	return !getsockname(fd, (void *)&ours, &bytes) &&
	       !getpeername(fd, (void *)&theirs, &bytes) && !memcmp(&ours, &theirs, bytes);
}

static int connect_to(const struct addrinfo *entry, int64_t deadline)
{
	int64_t soon = clock_now() + CONNECT_NS;
	int fd = new_socket(entry), error = 0;
	bool late = false;

	if (fd < 0)
		return fd;
	if (connect(fd, entry->ai_addr, entry->ai_addrlen) && errno != EINPROGRESS)
		error = errno;
	else
		late = !fd_await(fd, POLLOUT, soon < deadline ? soon : deadline);
	/* Also when the time is up, since a refusal says more. */
	if (!error)
		getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof(error) });
	if (!error && late)
		error = ETIMEDOUT;
	if (!error && meets_itself(fd))
		error = ECONNREFUSED;
	if (error)
		private_close(&fd);
	return error ? -error : fd;
}

int socket_connect(const struct socket_address *address, int64_t deadline)
{
	struct addrinfo *list;
	int ret = resolve(address, &list);
	bool refused = false;

	if (ret)
		return ret;
	ret = -EHOSTUNREACH;
	for (const struct addrinfo *at = list; at && ret < 0; at = at->ai_next) {
		ret = connect_to(at, deadline);
		refused |= ret == -ECONNREFUSED;
	}
	freeaddrinfo(list);
	if (ret >= 0)
		return ret;
	if (refused)
		return fail(ECONNREFUSED, "nobody listens there");
	error_set("cannot connect: %s", text_errno(-ret).s);
	return ret == -EMFILE || ret == -ENFILE || ret == -EAFNOSUPPORT ? ret : -EAGAIN;
}

struct socket_address socket_peer(int fd)
{
	struct socket_address address = { "an unknown host", "?" };
	struct sockaddr_storage theirs;
	socklen_t bytes = sizeof(theirs);

	if (!getpeername(fd, (void *)&theirs, &bytes))
		getnameinfo((void *)&theirs, bytes, address.host, sizeof(address.host),
			    address.port, sizeof(address.port), NI_NUMERICHOST | NI_NUMERICSERV);
	return address;
}
