// SPDX-License-Identifier: MIT
#include "base/await.h"

#include <errno.h>
#include <sys/epoll.h>

#include "base/clock.h"

bool fd_await(int fd, short events, int64_t deadline)
{
	struct pollfd entry = { .fd = fd, .events = events };
	int64_t left;

	while ((left = deadline - clock_now()) > 0) {
		struct timespec timeout = clock_timespec(left);

		if (ppoll(&entry, 1, &timeout, NULL) > 0)
			return true;
	}
	return false;
}

int epoll_set(int epoll, int fd, uint32_t events, uint32_t tag)
{
	struct epoll_event event = { .events = events, .data.u32 = tag };

	if (!epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event))
		return 0;
	return errno == EEXIST && !epoll_ctl(epoll, EPOLL_CTL_MOD, fd, &event) ? 0 : -errno;
}
