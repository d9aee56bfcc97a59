// SPDX-License-Identifier: MIT
/* Two processes that wake each other through the kernel, with no library and no spinning. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/shmbell.h>

#include "../traffic.h"
#include "extra.h"

#define DEVICE "/dev/shmbell"
#define BELL 1U

static int join(const struct member *member)
{
	struct shmbell_ioc_join join = {
		.size = sizeof(join),
		.shape = { .ranks = 2, .bytes = 1 << 16 },
		.rank = member->number,
	};
	int device = open(DEVICE, O_RDWR | O_CLOEXEC);
	int rank;

	if (device < 0)
		member_fail("cannot open " DEVICE ": %s", strerror(errno));
	snprintf(join.name, sizeof(join.name), "bench-module-%d", getppid());
	rank = ioctl(device, SHMBELL_IOC_JOIN, &join);
	if (rank < 0)
		member_fail("cannot join a region: %s", strerror(errno));
	close(device);
	return rank;
}

static void call(const struct link *link, unsigned long command, void *argument)
{
	const int *rank = link->carrier;

	if (ioctl(*rank, command, argument))
		member_fail("cannot ring or wait: %s", strerror(errno));
}

static void ring_and_wait(void *context, uint64_t count)
{
	const struct link *link = context;
	struct shmbell_ioc_ring ring = {
		.size = sizeof(ring),
		.target = { .bells = BELL, .ranks = { 1ULL << link->peer } },
	};
	struct shmbell_ioc_wait wait = {
		.size = sizeof(wait),
		.deadline_ns = ~0ULL,
		.bells = BELL,
	};

	/* Member 1 answers, so it starts with a wait alone and ends with a ring alone. */
	if (link->member == 1) {
		call(link, SHMBELL_IOC_WAIT, &wait);
		count--;
	}
	wait.flags = SHMBELL_WAIT_RING;
	wait.target = ring.target;
	while (count--)
		call(link, SHMBELL_IOC_WAIT, &wait);
	if (link->member == 1)
		call(link, SHMBELL_IOC_RING, &ring);
}

double module_ring_and_wait(const struct member *member)
{
	int rank = join(member);
	struct link link = traffic_link(member->number, 0, &rank);
	double ns = timing_run(ring_and_wait, &link, member->job->time_ns) / 2;

	close(rank);
	return ns;
}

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
