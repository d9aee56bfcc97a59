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
#include "base/rankset.h"

#define CONNECT_NS (3 * SECOND) /* after which the caller begins again, with a new look-up */
#define STAGGER_NS (50 * MILLISECOND) /* the head start that an address has over the next */
#define REDIAL_NS (250 * MILLISECOND) /* for an address that has failed while another is silent */
#define BACKLOG MAX_GROUP_RANKS /* all may come at once */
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

static bool is_wildcard(const struct addrinfo *entry)
{
	const struct sockaddr_in6 *ipv6 = (const void *)entry->ai_addr;
	const struct sockaddr_in *ipv4 = (const void *)entry->ai_addr;

	return entry->ai_family == AF_INET ? ipv4->sin_addr.s_addr == htonl(INADDR_ANY) :
					     IN6_IS_ADDR_UNSPECIFIED(&ipv6->sin6_addr);
}

/* Whether another entry of @list stands for @entry: an equal one before it, or a wildcard. */
static bool is_covered(const struct addrinfo *list, const struct addrinfo *entry)
{
	bool before = true;

	for (const struct addrinfo *at = list; at; at = at->ai_next) {
		before &= at != entry;
		if (at->ai_family != entry->ai_family)
			continue;
		if (memcmp(at->ai_addr, entry->ai_addr, entry->ai_addrlen) ? is_wildcard(at) :
									     before)
			return true;
	}
	return false;
}

/* An address of another machine, of a family that this one lacks, or of no link. */
static bool is_foreign(int error)
{
	return error == -EADDRNOTAVAIL || error == -EAFNOSUPPORT || error == -EINVAL ||
	       error == -ENODEV;
}

static int listen_at_all(const struct addrinfo *list, int fds[HOST_ADDRESSES_MAX])
{
	int count = 0;

	for (const struct addrinfo *at = list; at && count < HOST_ADDRESSES_MAX; at = at->ai_next) {
		int fd = is_covered(list, at) ? -EADDRNOTAVAIL : listen_at(at);

		if (fd >= 0) {
			fds[count++] = fd;
		} else if (!is_foreign(fd)) {
			while (count)
				private_close(&fds[--count]);
			return fd;
		}
	}
	return count ?: -EADDRNOTAVAIL;
}

int socket_listen(const struct socket_address *address, int fds[HOST_ADDRESSES_MAX])
{
	struct addrinfo *list;
	int ret = resolve(address, &list);

	if (ret)
		return ret == -EAGAIN ? -EHOSTUNREACH : ret;
	for (struct addrinfo *at = list; at; at = at->ai_next)
		widen(address, at);
	ret = listen_at_all(list, fds);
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

/* Attempts to connect to all of a host's addresses, which overlap. */
struct race {
	const struct addrinfo *entries[HOST_ADDRESSES_MAX];
	struct pollfd polls[HOST_ADDRESSES_MAX]; /* with -1 while there is no attempt */
	int64_t due[HOST_ADDRESSES_MAX]; /* the next attempt, or NEVER during one */
	unsigned int count, begun, running;
	int error; /* the most telling so far */
};

static void note_error(struct race *race, int error)
{
	if (error == ECONNREFUSED || race->error == EAFNOSUPPORT)
		race->error = error;
}

static void give_up(struct race *race, unsigned int i, int error)
{
	int64_t now = clock_now();

	private_close(&race->polls[i].fd);
	race->running--;
	race->due[i] = now + REDIAL_NS;
	if (race->begun < race->count)
		race->due[race->begun] = now;
	note_error(race, error);
}

static void attempt(struct race *race, unsigned int i)
{
	const struct addrinfo *entry = race->entries[i];
	int fd = new_socket(entry);

	race->begun += i == race->begun;
	race->running++;
	race->due[i] = NEVER;
	if (fd < 0) {
		give_up(race, i, -fd);
		return;
	}
	race->polls[i].fd = fd;
	if (connect(fd, entry->ai_addr, entry->ai_addrlen) && errno != EINPROGRESS)
		give_up(race, i, errno);
}

/* Wait for attempts to end, up to @until. Gives a socket that has connected, or -1. */
static int await_attempts(struct race *race, int64_t until)
{
	int64_t now = clock_now();
	struct timespec timeout = clock_timespec(until > now ? until - now : 0);

	if (ppoll(race->polls, race->begun, &timeout, NULL) <= 0)
		return -1;
	for (unsigned int i = 0; i < race->begun; i++) {
		int fd = race->polls[i].fd, error = 0;

		if (!race->polls[i].revents)
			continue;
		getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof(error) });
		if (!error && !meets_itself(fd)) {
			race->polls[i].fd = -1;
			return fd;
		}
		give_up(race, i, error ?: ECONNREFUSED);
	}
	return -1;
}

/* Each address gets an attempt even if @end has passed, since a refusal says more than a timeout. */
static int run_race(struct race *race, int64_t end)
{
	for (;;) {
		int64_t now = clock_now(), until = end;
		int fd;

		for (unsigned int i = 0; i < race->count; i++)
			if (race->due[i] <= now)
				attempt(race, i);
		for (unsigned int i = 0; i < race->count; i++)
			until = race->due[i] < until ? race->due[i] : until;
		fd = race->running ? await_attempts(race, until) : -1;
		if (fd >= 0)
			return fd;
		if (race->begun < race->count || (race->running && now < end))
			continue;
		if (race->running)
			note_error(race, ETIMEDOUT);
		return -race->error;
	}
}

static int connect_to_any(const struct addrinfo *list, int64_t deadline)
{
	int64_t now = clock_now(), left_ns = deadline > now ? deadline - now : 0, stagger_ns;
	struct race race = { .error = EAFNOSUPPORT };
	int ret;

	for (const struct addrinfo *at = list; at && race.count < HOST_ADDRESSES_MAX;
	     at = at->ai_next)
		race.entries[race.count++] = at;
	left_ns = (int64_t)min_u64((uint64_t)left_ns, CONNECT_NS);
	/* The last address is left half of the time. */
	stagger_ns = (int64_t)min_u64((uint64_t)left_ns / (2 * race.count + 1), STAGGER_NS);
	for (unsigned int i = 0; i < race.count; i++) {
		race.polls[i] = (struct pollfd){ .fd = -1, .events = POLLOUT };
		race.due[i] = now + i * stagger_ns;
	}
	ret = run_race(&race, now + left_ns);
	for (unsigned int i = 0; i < race.count; i++)
		private_close(&race.polls[i].fd);
	return ret;
}

int socket_connect(const struct socket_address *address, int64_t deadline)
{
	struct addrinfo *list;
	int ret = resolve(address, &list);

	if (ret)
		return ret;
	ret = connect_to_any(list, deadline);
	freeaddrinfo(list);
	if (ret >= 0)
		return ret;
	if (ret == -ECONNREFUSED)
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
