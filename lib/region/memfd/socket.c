// SPDX-License-Identifier: MIT
/* The sockets: their names, and who is at the other end. */
#include "region/memfd/memfd.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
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

char *memfd_fd_path(char path[MEMFD_FD_PATH_BYTES], int fd)
{
	return path + snprintf(path, MEMFD_FD_PATH_BYTES, "/proc/thread-self/fd/%d", fd);
}

static bool names_files(const char *prefix)
{
	return prefix[0] == '/';
}

socklen_t memfd_address(const char *prefix, int rank, struct sockaddr_un *address)
{
	char *end;

	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	end = stpcpy(address->sun_path + !names_files(prefix), prefix);
	end += rank < 0 ? sprintf(end, TURN_NAME "%d", MEMFD_TURN - rank) :
			  sprintf(end, "%d", rank);
	return (socklen_t)(end - (char *)address);
}

static int new_socket(void)
{
	return private_fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

int memfd_listen(const char *prefix, int rank)
{
	struct sockaddr_un address;
	socklen_t length = memfd_address(prefix, rank, &address);
	int fd = new_socket(), ret = 0;

	if (fd < 0)
		return -errno;
	if (names_files(prefix))
		ret = socket_file_listen(fd, &address);
	else if (bind(fd, (struct sockaddr *)&address, length) || listen(fd, INT_MAX))
		ret = -errno;
	if (ret)
		private_close(&fd);
	return ret ?: fd;
}

int memfd_not_listening(const struct memfd_region *m, int rank, int error)
{
	struct sockaddr_un address;

	if (m->directory < 0)
		return fail(error, "cannot make a socket: %s", text_errno(error).s);
	memfd_address(FILE_PREFIX, rank, &address);
	return directory_refused(m->directory, address.sun_path + 1, error);
}

/* Ours refuses by now. If another answers, somebody has deleted our file, and this is not it. */
static void remove_file(const char *prefix, int rank)
{
	int unused = -1, fd = memfd_connect(prefix, rank, &unused);
	struct sockaddr_un address;
	struct stat file;

	memfd_address(prefix, rank, &address);
	if (fd < 0 && fd != -EAGAIN && !lstat(address.sun_path, &file) && S_ISSOCK(file.st_mode))
		unlink(address.sun_path);
	private_close(&fd);
	private_close(&unused);
}

void memfd_unlisten(const struct memfd_region *m, int rank, int *fd)
{
	if (*fd >= 0 && private_intact(*fd)) {
		/* A child that is between fork and exec still has a copy of the socket. */
		shutdown(*fd, SHUT_RDWR);
		if (m->directory >= 0 && private_intact(m->directory))
			remove_file(m->prefix, rank);
	}
	private_close(fd);
}

/* *@unused keeps the socket of a failed attempt for the next one. It starts as -1. */
int memfd_connect(const char *prefix, int rank, int *unused)
{
	struct sockaddr_un address;
	socklen_t length = memfd_address(prefix, rank, &address);
	int fd = *unused >= 0 ? *unused : new_socket(), ret;

	*unused = fd;
	if (fd < 0)
		return -errno;
	if (names_files(prefix))
		ret = socket_file_connect(fd, &address);
	else
		ret = connect(fd, (struct sockaddr *)&address, length) ? -errno : 0;
	if (!ret)
		*unused = -1;
	return ret ?: fd;
}

struct ucred memfd_credentials(int connection)
{
	struct ucred peer = { .uid = (uid_t)-1, .gid = (gid_t)-1 };
	socklen_t length = sizeof(peer);

	getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &length);
	return peer;
}
