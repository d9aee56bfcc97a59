// SPDX-License-Identifier: MIT
/* The peer of the module's row: two processes that wake each other through eventfds. */
#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "../traffic.h"
#include "extra.h"

int module_open_eventfds(int fds[2])
{
	int ret;

	fds[0] = eventfd(0, EFD_CLOEXEC);
	if (fds[0] < 0)
		return -errno;
	fds[1] = eventfd(0, EFD_CLOEXEC);
	if (fds[1] >= 0)
		return 0;
	ret = -errno;
	close(fds[0]);
	return ret;
}

static inline void signal_peer(const struct link *link)
{
	const int *fds = link->carrier;

	if (eventfd_write(fds[link->peer], 1))
		member_fail("cannot write an eventfd: %s", strerror(errno));
}

static inline void await_peer(const struct link *link)
{
	const int *fds = link->carrier;
	eventfd_t count;

	if (eventfd_read(fds[link->member], &count))
		member_fail("cannot read an eventfd: %s", strerror(errno));
}

static void eventfd_ping_pong(void *link, uint64_t count)
{
	traffic_ping_pong(link, count, signal_peer, await_peer);
}

double module_eventfd_pair(const struct member *member)
{
	int fds[2] = { member->fds[0], member->fds[1] };
	struct link link = traffic_link(member->number, 0, fds);

	return timing_run(eventfd_ping_pong, &link, member->job->time_ns) / 2;
}
