// SPDX-License-Identifier: MIT
#include "base/eventfd.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/await.h"
#include "base/error.h"
#include "base/fork.h"

void bindings_init(struct bindings *bindings)
{
	memset(bindings, -1, sizeof(*bindings));
	bindings->bound = 0;
}

static void close_each(int *fds, int count)
{
	for (int i = 0; i < count; i++)
		private_close(&fds[i]);
}

void bindings_close(struct bindings *bindings)
{
	close_each(bindings->bell_fds, BELL_COUNT);
	close_each(bindings->trigger_fds, TRIGGERS);
}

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

static int copy(int fd)
{
	fd = private_fd(fcntl(fd, F_DUPFD_CLOEXEC, 0));
	return fd < 0 ? -errno : fd;
}

int bindings_set(struct bindings *bindings, int fd, int sample, uint32_t bells)
{
	int ret = fd == -1 ? 0 : binding_check(fd, sample);
	int fds[BELL_COUNT];

	memset(fds, -1, sizeof(fds));
	for (uint32_t rest = bells; fd != -1 && ret >= 0 && rest; rest &= rest - 1)
		ret = fds[__builtin_ctz(rest)] = copy(fd);
	if (ret < 0) {
		close_each(fds, BELL_COUNT);
		return ret;
	}
	for (uint32_t rest = bells; rest; rest &= rest - 1) {
		private_close(&bindings->bell_fds[__builtin_ctz(rest)]);
		bindings->bell_fds[__builtin_ctz(rest)] = fds[__builtin_ctz(rest)];
	}
	bindings->bound = fd == -1 ? bindings->bound & ~bells : bindings->bound | bells;
	return 0;
}

/* With -1, a vacant one. */
static int find_trigger(const struct bindings *bindings, int callers_fd)
{
	for (int index = 0; index < TRIGGERS; index++)
		if (bindings->callers_fds[index] == callers_fd)
			return index;
	return -1;
}

int trigger_add(struct bindings *bindings, int fd, int epoll, uint32_t tag)
{
	int index = find_trigger(bindings, -1), ours, ret;

	if (find_trigger(bindings, fd) >= 0)
		return -EBUSY;
	if (index < 0)
		return -ENOSPC;
	ours = copy(fd);
	ret = ours < 0 ? ours : epoll_set(epoll, ours, EPOLLIN, tag + (uint32_t)index);
	if (ret) {
		private_close(&ours);
		return ret;
	}
	bindings->trigger_fds[index] = ours;
	bindings->callers_fds[index] = fd;
	return index;
}

int trigger_remove(struct bindings *bindings, int fd, int epoll)
{
	int index = find_trigger(bindings, fd);

	if (index < 0)
		return -ENOENT;
	/* Closing alone would leave it in the epoll set, since the caller has a copy. */
	epoll_ctl(epoll, EPOLL_CTL_DEL, bindings->trigger_fds[index], NULL);
	private_close(&bindings->trigger_fds[index]);
	bindings->callers_fds[index] = -1;
	return 0;
}

static bool is_ready(int fd, short event)
{
	struct pollfd entry = { .fd = fd, .events = event };

	return poll(&entry, 1, 0) > 0;
}

void bindings_signal(const struct bindings *bindings, uint32_t bells)
{
	for (uint32_t rest = bells & bindings->bound; rest; rest &= rest - 1) {
		int fd = bindings->bell_fds[__builtin_ctz(rest)];

		/* If its count is at the limit, it is readable anyway. */
		if (is_ready(fd, POLLOUT))
			private_signal(fd);
	}
}

bool trigger_take(const struct bindings *bindings, int index)
{
	int fd = bindings->trigger_fds[index];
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
