// SPDX-License-Identifier: MIT
#include "base/eventfd.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fork.h"

int binding_check(int fd, int sample)
{
	char path[48], kind[32] = "";
	struct stat given, ours;

	if (fstat(fd, &given) || fstat(sample, &ours))
		return -errno;
	if (given.st_dev != ours.st_dev)
		return -EINVAL;
	/* Only /proc tells an eventfd from its relatives. */
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	if (readlink(path, kind, sizeof(kind) - 1) > 0 && strcmp(kind, "anon_inode:[eventfd]") != 0)
		return -EINVAL;
	return 0;
}

int binding_copy(int fd)
{
	fd = private_fd(fcntl(fd, F_DUPFD_CLOEXEC, 0));
	return fd < 0 ? -errno : fd;
}

int binding_copy_each(int fd, int sample, uint32_t bells, int fds[BELL_COUNT])
{
	int ret = fd == -1 ? 0 : binding_check(fd, sample);

	for (int bell = 0; bell < BELL_COUNT; bell++) {
		fds[bell] = -1;
		if (!ret && fd != -1 && ((bells >> bell) & 1)) {
			fds[bell] = binding_copy(fd);
			ret = fds[bell] < 0 ? fds[bell] : 0;
		}
	}
	return ret;
}

static bool is_ready(int fd, short event)
{
	struct pollfd entry = { .fd = fd, .events = event };

	return poll(&entry, 1, 0) > 0;
}

/* If its count is at the limit, it is readable anyway. */
void binding_signal(int fd)
{
	if (is_ready(fd, POLLOUT))
		private_signal(fd);
}

bool binding_take(int fd)
{
	eventfd_t count;
	struct iovec buffer = { .iov_base = &count, .iov_len = sizeof(count) };

	if (preadv2(fd, &buffer, 1, -1, RWF_NOWAIT) > 0)
		return true;
	/* Kernels before 5.8 lack the flag. */
	return errno == EOPNOTSUPP && is_ready(fd, POLLIN) && !eventfd_read(fd, &count);
}

int binding_refused(const char *address, int fd, int error)
{
	struct text other = text_errno(-error);
	const char *why = error == -EBADF  ? "it is not open" :
			  error == -EINVAL ? "it is not an eventfd" :
			  error == -EBUSY  ? "it is bound already" :
			  error == -ENOENT ? "it is not bound" :
			  error == -ENOSPC ? "the rank has bound 64 others" :
			  error == -EMLINK ? "its bindings would together ring over 1024 ranks" :
					     other.s;

	return fail(-error, "binding descriptor %d on %s: %s", fd, address, why);
}
