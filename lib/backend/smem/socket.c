// SPDX-License-Identifier: MIT
#include "backend/smem/socket.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/fork.h"
#include "vendor/smem.h"

/* Gives whether @text is an address, and in *@wildcard whether it is the one that means any. */
static bool parse_ip(char *text, uint16_t port, union smem_endpoint *where, bool *wildcard)
{
	size_t length = strlen(text);
	bool valid;

	if (text[0] == '[' && text[length - 1] == ']') {
		text[length - 1] = '\0';
		where->v6.sin6_family = AF_INET6;
		where->v6.sin6_port = htons(port);
		valid = inet_pton(AF_INET6, text + 1, &where->v6.sin6_addr) == 1;
		*wildcard = IN6_IS_ADDR_UNSPECIFIED(&where->v6.sin6_addr);
	} else {
		where->v4.sin_family = AF_INET;
		where->v4.sin_port = htons(port);
		valid = inet_pton(AF_INET, text, &where->v4.sin_addr) == 1;
		*wildcard = !where->v4.sin_addr.s_addr;
	}
	return valid;
}

int smem_endpoint_parse(const char *name, union smem_endpoint *where)
{
	const char *colon = strrchr(name, ':');
	char ip[INET6_ADDRSTRLEN + 2] = "";
	bool wildcard;
	uint64_t port;

	memset(where, 0, sizeof(*where));
	if (!colon || !text_to_number(colon + 1, UINT16_MAX, &port) || port < SMEM_FIRST_PORT)
		return fail(EINVAL, "it must be smem:IP:PORT, with a port from %d to %d",
			    SMEM_FIRST_PORT, UINT16_MAX);
	if ((size_t)(colon - name) < sizeof(ip))
		memcpy(ip, name, (size_t)(colon - name));
	if (!parse_ip(ip, (uint16_t)port, where, &wildcard))
		return fail(EINVAL, "its IP must be A.B.C.D or [IPV6]; smem: takes no host names");
	if (wildcard)
		return fail(EINVAL, "its IP must be one at which all ranks reach rank 0");
	return 0;
}

void smem_endpoint_url(const union smem_endpoint *where, char url[SMEM_URL_BYTES])
{
	char ip[INET6_ADDRSTRLEN];

	if (where->any.sa_family == AF_INET)
		snprintf(url, SMEM_URL_BYTES, "tcp://%s:%d",
			 inet_ntop(AF_INET, &where->v4.sin_addr, ip, sizeof(ip)),
			 ntohs(where->v4.sin_port));
	else
		snprintf(url, SMEM_URL_BYTES, "tcp://[%s]:%d",
			 inet_ntop(AF_INET6, &where->v6.sin6_addr, ip, sizeof(ip)),
			 ntohs(where->v6.sin6_port));
}

/*
 * Accepted sockets inherit both options. With SO_REUSEADDR, the vendor's store can listen on the
 * port that our connections still use.
 */
int smem_socket(const union smem_endpoint *where)
{
	int fd = private_fd(
		socket(where->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
	int on = 1;

	if (fd < 0)
		return fail_errno("make a socket");
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	return fd;
}

int smem_socket_bind(union smem_endpoint *where)
{
	socklen_t bytes = sizeof(*where);
	int fd = smem_socket(where), ret;

	if (fd < 0 || (!bind(fd, &where->any, bytes) && !getsockname(fd, &where->any, &bytes)))
		return fd;
	if (errno == EADDRNOTAVAIL)
		ret = fail(EADDRNOTAVAIL, "rank 0 must run on the machine that has that IP");
	else
		ret = fail_errno("take the port");
	private_close(&fd);
	return ret;
}
