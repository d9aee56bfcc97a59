// SPDX-License-Identifier: MIT
#include "base/await.h"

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
