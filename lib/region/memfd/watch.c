// SPDX-License-Identifier: MIT
/* The service, on the background thread, that answers joiners and notices deaths. */
#include "region/memfd/memfd.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/await.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/log.h"

#define STARVED_RETRY (50 * MILLISECOND)

int memfd_watch(const struct memfd_region *m, int fd, uint32_t events, uint32_t tag)
{
	return epoll_set(m->watch_fd, fd, events, tag);
}

/* Closing alone would leave it in the epoll sets while another copy is open. */
void memfd_unwatch(const struct memfd_region *m, int *fd)
{
	if (*fd < 0)
		return;
	epoll_ctl(m->watch_fd, EPOLL_CTL_DEL, *fd, NULL);
	epoll_ctl(m->region.poll_fd, EPOLL_CTL_DEL, *fd, NULL);
	private_close(fd);
}

/* Have the thread call recover() until all is well. */
void memfd_retry(struct memfd_region *m)
{
	if (!m->starved)
		service_schedule(&m->service, 0);
	m->starved = true;
}

void memfd_starve(struct memfd_region *m, int error)
{
	if (!m->starved)
		log_at(SHMBELL_LOG_ERROR, "%s: cannot keep one descriptor for each peer: %s",
		       m->address, text_errno(error).s);
	memfd_retry(m);
}

/* The thread reads a peer's bytes only while it has bells to forward. Nobody can if it is jammed. */
static int watch_peer(struct memfd_region *m, uint32_t rank)
{
	struct memfd_peer *peer = &m->peers[rank];
	uint32_t bytes = rankset_has(&m->parcels.jammed, (int)rank) ? 0 : EPOLLIN;
	int ret = memfd_watch(m, peer->fd, EPOLLRDHUP | (m->bindings.bound ? bytes : 0),
			      TAG_PEER | rank);

	ret = ret ?: epoll_set(m->region.poll_fd, peer->fd, bytes | EPOLLRDHUP, TAG_PEER | rank);
	peer->watched = !ret;
	if (ret)
		memfd_starve(m, -ret);
	return ret;
}

void memfd_watch_peers(struct memfd_region *m)
{
	for (uint32_t rank = 0; rank < m->region.shape.ranks; rank++)
		if (m->peers[rank].fd >= 0)
			watch_peer(m, rank);
}

void memfd_add_peer(struct memfd_region *m, int fd, const struct memfd_greeting *greeting)
{
	struct memfd_peer *peer = &m->peers[greeting->rank];

	memfd_drop_peer(m, (int)greeting->rank);
	peer->fd = fd;
	peer->ticket = greeting->ticket;
	if (peer->seen[0].generation != greeting->generation)
		peer->seen[1] = peer->seen[0];
	peer->seen[0].generation = greeting->generation;
	peer->seen[0].pid = memfd_credentials(fd).pid;
	if (m->running)
		watch_peer(m, greeting->rank);
}

/*
 * Every member that notices does this, so one that is stopped half way delays nobody. The counted
 * epoch pairs with its readers' acquire.
 */
void memfd_mark_dead(struct memfd_region *m, int rank, uint32_t word)
{
	if (word_held(word))
		compare_exchange(&m->status->rank[rank].holder, &word,
				 holder_word(word_generation(word), SHMBELL_HOLDER_DIED));
	fetch_add(&m->status->epoch, 1);
	if (m->running)
		region_wake_self(&m->region, true);
}

static void peer_gone(struct memfd_region *m, int rank)
{
	/* The acquire pairs with publish(): a later holder's ticket is visible with its word. */
	uint32_t word = load_acquire(&m->status->rank[rank].holder);
	bool same = load_once(&m->slots[rank].ticket) == m->peers[rank].ticket;

	memfd_drop_peer(m, rank);
	memfd_mark_dead(m, rank, same ? word : 0);
}

static void handle(struct memfd_region *m, const struct epoll_event *event)
{
	int index = (int)(event->data.u32 & TAG_INDEX);
	struct pollfd peer = { .events = POLLRDHUP };

	switch (event->data.u32 & ~TAG_INDEX) {
	case TAG_LISTENER:
		memfd_accept(m);
		break;
	case TAG_CALLER:
		memfd_hear_callers(m);
		break;
	case TAG_PEER:
		/* Look again: an earlier event of this batch may have replaced the connection. */
		peer.fd = m->peers[index].fd;
		if ((event->events & ~EPOLLIN) && poll(&peer, 1, 0) > 0) {
			peer_gone(m, index);
		} else if (peer.fd >= 0) {
			memfd_read_wakes(m, index);
			private_signal(m->self_fd);
		}
		memfd_forward_bells(m);
		break;
	case TAG_MONITOR:
		memfd_check_monitor(m, (uint32_t)index);
		break;
	case TAG_TRIGGER:
		memfd_fire(m, index);
		break;
	default:
		break;
	}
}

/* Do what is due now. Callers that cannot wait for the thread to be scheduled use this too. */
void memfd_serve(struct memfd_region *m)
{
	struct epoll_event
		events[MAX_RANKS + MEMFD_CALLERS + MEMFD_MONITORS + SHMBELL_MAX_EVENTFDS + 2];
	int count = epoll_wait(m->watch_fd, events, ARRAY_SIZE(events), 0);

	if (count <= 0 || !private_intact(m->watch_fd))
		return;
	for (int i = 0; i < count; i++)
		handle(m, &events[i]);
}

/* Without a connection, the sign of a death is that the rank's name is free. */
static void probe_peers(struct memfd_region *m)
{
	private_close(&m->spare_fd);
	for (int rank = 0; rank < (int)m->region.shape.ranks; rank++) {
		uint32_t word = region_holder(&m->region, rank).word;

		if (word_held(word) && rank != m->region.rank && memfd_is_unbound(m, rank))
			memfd_mark_dead(m, rank, word);
	}
	m->spare_fd = private_fd(fcntl(m->self_fd, F_DUPFD_CLOEXEC, 0));
	/* Peers that we have not accepted cannot wake us. */
	memfd_forward_bells(m);
	region_wake_self(&m->region, true);
}

static void recover(struct memfd_region *m)
{
	bool well = memfd_accept(m);

	for (uint32_t rank = 0; rank < m->region.shape.ranks; rank++)
		if (m->peers[rank].fd >= 0 && !m->peers[rank].watched && watch_peer(m, rank))
			well = false;
	for_each_rank(rank, &m->parcels.jammed)
		memfd_read_wakes(m, rank);
	probe_peers(m);
	m->starved = !well || !rankset_empty(&m->parcels.jammed);
}

static void serve(struct service *service, uint32_t events UNUSED)
{
	struct memfd_region *m = container_of(service, struct memfd_region, service);

	if (!private_intact(m->watch_fd)) {
		log_at(SHMBELL_LOG_ERROR, "%s: the program has closed the rank's descriptors",
		       m->address);
		return;
	}
	pthread_mutex_lock(&m->lock);
	memfd_serve(m);
	if (m->starved)
		recover(m);
	if (m->starved)
		service_schedule(service, clock_now() + STARVED_RETRY);
	pthread_mutex_unlock(&m->lock);
}

static bool make_descriptors(struct memfd_region *m)
{
	m->watch_fd = private_fd(epoll_create1(EPOLL_CLOEXEC));
	m->region.poll_fd = private_fd(epoll_create1(EPOLL_CLOEXEC));
	m->self_fd = private_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	m->spare_fd = private_fd(eventfd(0, EFD_CLOEXEC));
	return m->watch_fd >= 0 && m->region.poll_fd >= 0 && m->self_fd >= 0 && m->spare_fd >= 0;
}

/* Needs the lock, which keeps the thread waiting until the rank is published. */
int memfd_watch_start(struct memfd_region *m)
{
	int ret;

	if (!make_descriptors(m) || memfd_watch(m, m->listener, EPOLLIN | EPOLLET, TAG_LISTENER) ||
	    epoll_set(m->region.poll_fd, m->self_fd, EPOLLIN, TAG_SELF))
		return fail_errno("make the descriptors that watch the region");
	memfd_watch_peers(m);
	ret = service_start(&m->service, serve);
	if (ret)
		return ret;
	ret = service_watch(&m->service, m->watch_fd, EPOLLIN);
	if (ret)
		return fail(-ret, "cannot watch the region: %s", text_errno(-ret).s);
	if (m->starved)
		service_schedule(&m->service, 0);
	m->running = true;
	return 0;
}

void memfd_watch_stop(struct memfd_region *m)
{
	service_stop(&m->service);
	m->running = false;
	private_close(&m->watch_fd);
	private_close(&m->region.poll_fd);
	private_close(&m->self_fd);
	private_close(&m->spare_fd);
}
