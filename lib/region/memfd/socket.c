// SPDX-License-Identifier: MIT
/* The abstract sockets: their names, and who is at the other end. */
#include "region/memfd/memfd.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/fork.h"

void memfd_name(char prefix[MEMFD_PREFIX_BYTES], uid_t outer_uid, const char *name)
{
	snprintf(prefix, MEMFD_PREFIX_BYTES, MEMFD_NAMES "%u:%s:", outer_uid, name);
}

/* Read the prefix at the start of @text, with the uid as it is there. Gives what follows it, or NULL. */
const char *memfd_parse_name(const char *text, struct region_name *name)
{
	unsigned long owner;
	size_t length;
	char *end;

	if (strncmp(text, MEMFD_NAMES, strlen(MEMFD_NAMES)) != 0)
		return NULL;
	owner = strtoul(text + strlen(MEMFD_NAMES), &end, 10);
	if (*end++ != ':' || owner >= UINT32_MAX)
		return NULL;
	length = strcspn(end, ":@");
	if (!length || length >= sizeof(name->text) || end[length] != ':')
		return NULL;
	*name = (struct region_name){ .owner = (uid_t)owner };
	memcpy(name->text, end, length);
	return end + length + 1;
}

static socklen_t socket_address(const char *prefix, int rank, struct sockaddr_un *address)
{
	char *end;

	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	end = stpcpy(address->sun_path + 1, prefix);
	end += rank < 0 ? sprintf(end, "turn%d", MEMFD_TURN - rank) : sprintf(end, "%d", rank);
	return (socklen_t)(end - (char *)address);
}

static int new_socket(void)
{
	return private_fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

int memfd_listen(const char *prefix, int rank)
{
	struct sockaddr_un address;
	socklen_t length = socket_address(prefix, rank, &address);
	int fd = new_socket(), error;

	if (fd >= 0 && !bind(fd, (struct sockaddr *)&address, length) && !listen(fd, INT_MAX))
		return fd;
	error = errno;
	private_close(&fd);
	return -error;
}

/* *@unused keeps the socket of a failed attempt for the next one. It starts as -1. */
int memfd_connect(const char *prefix, int rank, int *unused)
{
	struct sockaddr_un address;
	socklen_t length = socket_address(prefix, rank, &address);
	int fd = *unused >= 0 ? *unused : new_socket();

	*unused = fd;
	if (fd < 0 || connect(fd, (struct sockaddr *)&address, length))
		return -errno;
	*unused = -1;
	return fd;
}

struct ucred memfd_credentials(int connection)
{
	struct ucred peer = { .uid = (uid_t)-1, .gid = (gid_t)-1 };
	socklen_t length = sizeof(peer);

	getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &length);
	return peer;
}
