// SPDX-License-Identifier: MIT
/*
 * Sockets that are files, made to behave as abstract ones do.
 *
 * A file outlives its socket, so whoever wants a name first removes a file that has no socket behind
 * it. The directory's flock guards that removal and the bind; a kill releases it. Nobody else removes
 * the file of a socket that is still open, so its owner needs no lock to do so.
 */
#include "region/memfd/memfd.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/fork.h"

/* The directory and the members decide who gets in. Cleaners of /tmp spare a sticky file. */
#define SOCKET_MODE (S_ISVTX | 0666)

/* A file has no permissions from its bind until just before it listens. */
static int connect_error(const struct stat *file)
{
	if (errno == ENOENT || (errno == EACCES && !(file->st_mode & ALLPERMS)))
		return -ECONNREFUSED;
	return -errno;
}

/*
 * -EADDRINUSE: a socket has the name. -ECONNREFUSED: only its file is left. -ENOENT: not even that.
 * -ENOTSOCK: the file is none of ours. A datagram socket finds out without entering a backlog, and
 * whatever it may connect to notices nothing.
 */
int socket_file_probe(const struct sockaddr_un *address)
{
	struct stat file;
	int fd, ret = -EADDRINUSE;

	if (lstat(address->sun_path, &file))
		return -errno;
	if (!S_ISSOCK(file.st_mode))
		return -ENOTSOCK;
	fd = private_fd(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
	if (fd < 0)
		return -errno;
	if (connect(fd, (const struct sockaddr *)address, sizeof(*address)) && errno != EPROTOTYPE)
		ret = connect_error(&file);
	private_close(&fd);
	return ret;
}

/* Needs the directory's lock. Gives 0 if the name is free now. */
int socket_file_clear(const struct sockaddr_un *address)
{
	int ret = socket_file_probe(address);

	if (ret == -ECONNREFUSED)
		ret = unlink(address->sun_path) ? -errno : 0;
	return ret == -ENOENT ? 0 : ret;
}

static int bind_and_listen(int fd, const struct sockaddr_un *address)
{
	int error;

	if (fchmod(fd, 0) || bind(fd, (const struct sockaddr *)address, sizeof(*address)))
		return -errno;
	if (!fchmodat(AT_FDCWD, address->sun_path, SOCKET_MODE, AT_SYMLINK_NOFOLLOW) &&
	    !listen(fd, INT_MAX))
		return 0;
	error = errno;
	unlink(address->sun_path);
	return -error;
}

/* -EAGAIN: somebody has the directory's lock. */
int socket_file_listen(int fd, const struct sockaddr_un *address)
{
	struct sockaddr_un parent = *address;
	int lock, ret;

	if (socket_file_probe(address) == -EADDRINUSE)
		return -EADDRINUSE;
	*strrchr(parent.sun_path, '/') = '\0';
	lock = private_fd(open(parent.sun_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	if (lock < 0)
		return -errno;
	ret = flock(lock, LOCK_EX | LOCK_NB) ? -errno : 0;
	ret = ret ?: socket_file_clear(address) ?: bind_and_listen(fd, address);
	/* A child that is between fork and exec would keep it. */
	flock(lock, LOCK_UN);
	private_close(&lock);
	return ret;
}

/* connect() would follow a symbolic link, so it is given a file that we have looked at. */
int socket_file_connect(int fd, const struct sockaddr_un *address)
{
	int pinned = private_fd(open(address->sun_path, O_PATH | O_NOFOLLOW | O_CLOEXEC));
	struct sockaddr_un checked = { .sun_family = AF_UNIX };
	struct stat file;
	int ret = 0;

	if (pinned < 0)
		return errno == ENOENT ? -ECONNREFUSED : -errno;
	memfd_fd_path(checked.sun_path, pinned);
	if (fstat(pinned, &file))
		ret = -errno;
	else if (!S_ISSOCK(file.st_mode))
		ret = -ECONNREFUSED;
	else if (connect(fd, (struct sockaddr *)&checked, sizeof(checked)))
		ret = connect_error(&file);
	private_close(&pinned);
	return ret;
}
