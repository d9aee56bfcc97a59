// SPDX-License-Identifier: MIT
/* Sleepers wait on their event count as a futex. Pollers are woken through their connections. */
#include "region/memfd/memfd.h"

#include <sys/epoll.h>

#include "base/fork.h"
#include "base/futex.h"

static void wake_sleepers(struct memfd_region *m, int rank)
{
	futex_count(&m->status->rank[rank].events);
}

static void send_byte(struct memfd_region *m, int rank)
{
	const struct memfd_peer *peer = &m->peers[rank];

	/* A rank that we see held has greeted us, but the thread may not have run since. */
	if ((peer->fd < 0 || peer->ticket != load_once(&m->slots[rank].ticket)) &&
	    private_intact(m->listener))
		memfd_accept(m);
	/* If the socket is full, it is readable already. */
	if (peer->fd >= 0 && private_intact(peer->fd))
		send(peer->fd, "", 1, MSG_NOSIGNAL);
}

/* Wake sleepers and pollers alike. Needs the lock, unless @rank is our own. */
void memfd_wake_all(struct memfd_region *m, int rank)
{
	if (rank == m->region.rank)
		private_signal(m->self_fd);
	else
		send_byte(m, rank);
	wake_sleepers(m, rank);
}

void memfd_wake(struct region *region, const struct rankset *ranks, const struct rankset *polling)
{
	struct memfd_region *m = to_memfd(region);

	for_each_rank(rank, ranks) {
		if (!rankset_has(polling, rank)) {
			wake_sleepers(m, rank);
		} else if (rank == region->rank) {
			memfd_wake_all(m, rank);
		} else {
			pthread_mutex_lock(&m->lock);
			memfd_wake_all(m, rank);
			pthread_mutex_unlock(&m->lock);
		}
	}
}

int memfd_sleep(struct region *region, uint32_t events, int64_t deadline)
{
	return futex_sleep(region->events, events, deadline);
}

/* The buffer holds more single bytes than a socket does. */
void memfd_discard(int connection)
{
	char bytes[4096];

	recv(connection, bytes, sizeof(bytes), 0);
}

void memfd_clear(struct region *region)
{
	struct memfd_region *m = to_memfd(region);
	struct epoll_event ready[MAX_RANKS + 1];
	int count;

	pthread_mutex_lock(&m->lock);
	/* Otherwise the thread might announce, later, a join or end that the caller has seen. */
	memfd_serve(m);
	count = epoll_wait(region->poll_fd, ready, ARRAY_SIZE(ready), 0);
	for (int i = 0; i < count; i++) {
		if (ready[i].data.u32 == TAG_SELF)
			private_drain(m->self_fd);
		else
			memfd_read_wakes(m, (int)(ready[i].data.u32 & TAG_INDEX));
	}
	/* One of those bytes may have been meant for the thread. */
	memfd_forward_bells(m);
	pthread_mutex_unlock(&m->lock);
}

void memfd_drain(struct region *region)
{
	struct memfd_region *m = to_memfd(region);
	struct epoll_event ready[MAX_RANKS + 1];
	bool signalled = false;
	int count = 0;

	pthread_mutex_lock(&m->lock);
	if (private_intact(region->poll_fd))
		count = epoll_wait(region->poll_fd, ready, ARRAY_SIZE(ready), 0);
	for (int i = 0; i < count; i++) {
		/* A connection that has ended stays readable, and is the service's to close. */
		if (ready[i].data.u32 == TAG_SELF || ready[i].events != EPOLLIN)
			continue;
		signalled = signalled || private_signal(m->self_fd);
		memfd_read_wakes(m, (int)(ready[i].data.u32 & TAG_INDEX));
	}
	memfd_forward_bells(m); /* as in memfd_clear() */
	pthread_mutex_unlock(&m->lock);
}
