// SPDX-License-Identifier: MIT
/* The abstract sockets: their names, who is at the other end, and passing the memfd. */
#include "region/memfd/memfd.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fork.h"
#include "region/passing.h"

/* Root in a user namespace is somebody else outside it, and names belong to the outer user. */
static unsigned long map_uid(unsigned long uid, bool outwards)
{
	FILE *map = fopen("/proc/self/uid_map", "re");
	unsigned long result = uid;
	char line[64], *next;

	while (map && fgets(line, sizeof(line), map)) {
		unsigned long inner = strtoul(line, &next, 10);
		unsigned long outer = strtoul(next, &next, 10);
		unsigned long from = outwards ? inner : outer, to = outwards ? outer : inner;

		if (uid >= from && uid - from < strtoul(next, NULL, 10))
			result = to + (uid - from);
	}
	if (map)
		fclose(map);
	return result;
}

void memfd_name(char prefix[MEMFD_PREFIX_BYTES], const struct region_name *name)
{
	snprintf(prefix, MEMFD_PREFIX_BYTES, MEMFD_NAMES "%lu:%s:", map_uid(name->owner, true),
		 name->text);
}

/* Read the prefix at the start of @text. Gives what follows it, or NULL. */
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
	*name = (struct region_name){ .owner = (uid_t)map_uid(owner, false) };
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

static bool in_group(int connection, gid_t gid)
{
	socklen_t length = 0;
	bool found = false;
	gid_t *groups;

	/* The first call fails, and gives the length. */
	getsockopt(connection, SOL_SOCKET, SO_PEERGROUPS, NULL, &length);
	groups = length ? malloc(length) : NULL;
	if (groups && !getsockopt(connection, SOL_SOCKET, SO_PEERGROUPS, groups, &length))
		for (size_t i = 0; i < length / sizeof(*groups); i++)
			found |= groups[i] == gid;
	free(groups);
	return found;
}

bool memfd_admits(const struct memfd_region *m, int connection)
{
	struct ucred peer = memfd_credentials(connection);

	if (peer.uid == m->inode.st_uid)
		return true;
	if (peer.gid == m->inode.st_gid || in_group(connection, m->inode.st_gid))
		return (m->inode.st_mode & 0060) == 0060;
	return (m->inode.st_mode & 0006) == 0006;
}

/* If this fails, the joiner sees the connection close and asks again. */
void memfd_send_answer(int connection, const struct memfd_answer *answer, int memfd)
{
	pass_send(connection, answer, sizeof(*answer), memfd);
}

/* Gives the descriptor that came, or -1 and errno. */
static int receive(int connection, struct memfd_answer *answer)
{
	ssize_t bytes;
	int fd = pass_receive(connection, answer, sizeof(*answer), &bytes);

	if (bytes == sizeof(*answer) && fd >= 0)
		return fd;
	if (fd >= 0)
		close(fd);

	if (bytes == -EMFILE)
		errno = EMFILE;
	else if (bytes <= 0 || (bytes == sizeof(*answer) && answer->refused == MEMFD_NOTICE))
		errno = ECONNRESET;
	else if (bytes == sizeof(*answer) && answer->refused)
		errno = EACCES;
	else
		errno = EPROTO;
	return -1;
}

/* -ECONNRESET: the member went without answering. */
int memfd_receive_answer(int connection, struct memfd_answer *answer)
{
	int fd = private_fd(receive(connection, answer));

	return fd < 0 ? -errno : fd;
}
