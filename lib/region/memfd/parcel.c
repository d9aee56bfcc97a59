// SPDX-License-Identifier: MIT
/* A read that finds no room for descriptors destroys them, so all is peeked at before it is read. */
#include "region/memfd/memfd.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/fork.h"
#include "region/passing.h"

#define WAKES_MOST 4096 /* more single bytes than a socket holds */

_Static_assert(PARCEL_FDS <= PASS_FDS, "a parcel is one message");

struct channel {
	struct channel *next;
	int fd;
	bool wrapped; /* @fd is a connection, with the channel still in it */
	bool ended; /* nothing more will be sent */
};

struct label {
	uint64_t key;
	uint32_t generation, reserved; /* the sender's */
};

static void append(struct parcels *parcels, int rank, struct channel *channel)
{
	struct channel **link = &parcels->in[rank];

	while (*link)
		link = &(*link)->next;
	*link = channel;
}

static void close_channel(struct channel **link)
{
	struct channel *channel = *link;

	*link = channel->next;
	private_close(&channel->fd);
	free(channel);
}

static bool is_empty(int socket)
{
	char byte;

	return recv(socket, &byte, 1, MSG_PEEK | MSG_DONTWAIT) <= 0;
}

static void close_spent(struct parcels *parcels, int rank)
{
	for (struct channel **link = &parcels->in[rank]; *link;) {
		if ((*link)->ended && is_empty((*link)->fd))
			close_channel(link);
		else
			link = &(*link)->next;
	}
}

/* Whether a channel waits in @connection. *@bytes is how many come first, with the one that has it. */
static bool carries_channel(int connection, size_t *bytes)
{
	char wakes[WAKES_MOST];
	struct iovec piece = { .iov_base = wakes, .iov_len = sizeof(wakes) };
	struct msghdr message = { .msg_iov = &piece, .msg_iovlen = 1 };
	ssize_t length = recvmsg(connection, &message, MSG_PEEK);

	*bytes = length < 0 ? 0 : (size_t)length;
	return length > 0 && (message.msg_flags & MSG_CTRUNC);
}

static void skip(int socket, size_t bytes)
{
	char wakes[WAKES_MOST];

	if (bytes)
		recv(socket, wakes, bytes, MSG_DONTWAIT);
}

static int peek_one(int connection)
{
	char wakes[WAKES_MOST];
	unsigned int count = 1;
	int fd = -1;

	pass_peek(connection, wakes, sizeof(wakes), &fd, &count);
	return count ? fd : -1;
}

/* Gives a descriptor for the channel that waits in @connection, or -1 if there is no room. */
static int unwrap(int connection)
{
	return private_fd(peek_one(connection));
}

/* Read the first @bytes of @rank's connection, the last of which has its channel. */
static int take_channel(struct memfd_region *m, int rank, size_t bytes)
{
	struct channel *channel = calloc(1, sizeof(*channel));

	if (!channel)
		return -ENOMEM;
	channel->fd = unwrap(m->peers[rank].fd);
	if (channel->fd < 0) {
		free(channel);
		return -EMFILE;
	}
	skip(m->peers[rank].fd, bytes);
	append(&m->parcels, rank, channel);
	rankset_add(&m->parcels.receiving, rank);
	return 0;
}

void memfd_read_wakes(struct memfd_region *m, int rank)
{
	bool was_jammed = rankset_has(&m->parcels.jammed, rank);
	int connection = m->peers[rank].fd, ret = 0;
	size_t bytes;

	if (!rankset_has(&m->parcels.receiving, rank)) {
		if (carries_channel(connection, &bytes))
			ret = take_channel(m, rank, bytes);
		else
			skip(connection, bytes);
	}
	if (rankset_has(&m->parcels.receiving, rank))
		memfd_discard(connection);
	rankset_assign(&m->parcels.jammed, rank, ret);
	if (was_jammed != !!ret)
		memfd_watch_peers(m);
	/* The thread then tries again, and wakes us on a timer in the peer's stead. */
	if (ret)
		memfd_starve(m, -ret);
}

void memfd_salvage(struct memfd_region *m, int rank, int *connection)
{
	struct channel *channel;
	size_t bytes;

	if (*connection < 0 || !carries_channel(*connection, &bytes))
		return;
	channel = malloc(sizeof(*channel));
	if (!channel)
		return;
	epoll_ctl(m->watch_fd, EPOLL_CTL_DEL, *connection, NULL);
	epoll_ctl(m->region.poll_fd, EPOLL_CTL_DEL, *connection, NULL);
	*channel = (struct channel){ .fd = *connection, .wrapped = true, .ended = true };
	append(&m->parcels, rank, channel);
	*connection = -1;
}

void memfd_drop_peer(struct memfd_region *m, int rank)
{
	struct parcels *parcels = &m->parcels;

	for (struct channel *channel = parcels->in[rank]; channel; channel = channel->next)
		channel->ended = true;
	close_spent(parcels, rank);
	if (!rankset_has(&parcels->receiving, rank))
		memfd_salvage(m, rank, &m->peers[rank].fd);
	memfd_unwatch(m, &m->peers[rank].fd);
	if (rankset_has(&parcels->sending, rank))
		private_close(&parcels->out[rank]);
	rankset_remove(&parcels->sending, rank);
	rankset_remove(&parcels->receiving, rank);
	rankset_remove(&parcels->jammed, rank);
}

void memfd_parcels_close(struct parcels *parcels)
{
	for_each_rank(rank, &parcels->sending)
		private_close(&parcels->out[rank]);
	for (size_t rank = 0; rank < ARRAY_SIZE(parcels->in); rank++)
		while (parcels->in[rank])
			close_channel(&parcels->in[rank]);
}

static int make_pair(int ends[2])
{
	int ret;

	private_begin();
	ret = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) ? -errno :
											    0;
	for (int i = 0; i < 2; i++)
		ends[i] = ret ? -1 : private_fd(ends[i]);
	private_end(-1);
	return ret;
}

/* A peer that never polls leaves its wakes unread, so a full connection is widened for a moment. */
static int send_channel(int connection, int fd)
{
	int ret = pass_send(connection, "", 1, fd), room;
	socklen_t length = sizeof(room);

	if (ret != -EAGAIN || getsockopt(connection, SOL_SOCKET, SO_SNDBUF, &room, &length))
		return ret;
	/* The kernel doubles what it is given. */
	setsockopt(connection, SOL_SOCKET, SO_SNDBUF, &room, sizeof(room));
	ret = pass_send(connection, "", 1, fd);
	room /= 2;
	setsockopt(connection, SOL_SOCKET, SO_SNDBUF, &room, sizeof(room));
	return ret;
}

static int keep_own_channel(struct memfd_region *m, int *fd)
{
	struct channel *channel = calloc(1, sizeof(*channel));

	if (!channel)
		return -ENOMEM;
	channel->fd = *fd;
	*fd = -1;
	append(&m->parcels, m->region.rank, channel);
	return 0;
}

static int open_channel(struct memfd_region *m, int rank)
{
	int ends[2], ret = make_pair(ends);

	if (!ret && (ends[0] < 0 || ends[1] < 0))
		ret = -ENOMEM;
	else if (!ret && rank == m->region.rank)
		ret = keep_own_channel(m, &ends[1]);
	else if (!ret)
		ret = private_intact(m->peers[rank].fd) ? send_channel(m->peers[rank].fd, ends[1]) :
							  -EBADF;
	private_close(&ends[1]);
	if (ret) {
		private_close(&ends[0]);
		return ret;
	}
	m->parcels.out[rank] = ends[0];
	rankset_add(&m->parcels.sending, rank);
	return 0;
}

/* Whether the connection is to the latest process that tried for @rank. */
static bool is_connected(const struct memfd_region *m, int rank)
{
	return rank == m->region.rank ||
	       (m->peers[rank].fd >= 0 &&
		m->peers[rank].ticket == load_once(&m->slots[rank].ticket));
}

static bool has_callers(const struct memfd_region *m)
{
	struct pollfd listener = { .fd = m->listener, .events = POLLIN };

	return poll(&listener, 1, 0) > 0;
}

/* Do what the thread may not have yet. False if some callers still wait, for want of descriptors. */
static bool meet_callers(struct memfd_region *m)
{
	memfd_hear_callers(m);
	return !has_callers(m) || !private_intact(m->listener) || memfd_accept(m) ||
	       !has_callers(m);
}

static int send_parcel(struct memfd_region *m, int rank, const struct parcel *parcel)
{
	struct label label = { .key = parcel->key, .generation = m->region.generation };
	bool met = is_connected(m, rank) || meet_callers(m);
	/* Read after the connection is chosen, which is then no successor's. */
	uint32_t word = region_holder(&m->region, rank).word;
	int ret = 0;

	if (generation_after(word_living(word), parcel->generation))
		return 0;
	if (word != holder_word(parcel->generation, SHMBELL_HOLDER_HELD))
		return -EAGAIN;
	/* Until a joiner has got through, the thread wakes us on a timer. */
	if (!is_connected(m, rank))
		return met ? -EAGAIN : -EMFILE;
	if (!rankset_has(&m->parcels.sending, rank))
		ret = open_channel(m, rank);
	if (!ret && !private_intact(m->parcels.out[rank]))
		ret = -EBADF;
	if (!ret)
		ret = pass_send_many(m->parcels.out[rank], &label, sizeof(label), parcel->fds,
				     parcel->count);
	return ret == -EPIPE || ret == -ECONNRESET ? 0 : ret == -ENOBUFS ? -ENOMEM : ret;
}

int memfd_send_parcel(struct region *region, int rank, const struct parcel *parcel)
{
	struct memfd_region *m = to_memfd(region);
	int ret;

	pthread_mutex_lock(&m->lock);
	ret = send_parcel(m, rank, parcel);
	pthread_mutex_unlock(&m->lock);
	return ret;
}

static int read_channel(struct channel *channel, struct parcel *parcel)
{
	struct label label = { 0 };
	ssize_t bytes;

	if (!private_intact(channel->fd))
		return -EAGAIN;
	if (channel->wrapped) {
		int fd = unwrap(channel->fd);

		if (fd < 0)
			return -EMFILE;
		private_close(&channel->fd);
		channel->fd = fd;
		channel->wrapped = false;
	}
	parcel->count = PARCEL_FDS;
	bytes = pass_peek(channel->fd, &label, sizeof(label), parcel->fds, &parcel->count);
	if (bytes == -EMFILE || bytes == -ENOMEM)
		return -EMFILE;
	if (bytes > 0 || parcel->count)
		skip(channel->fd, sizeof(label));
	parcel->key = label.key;
	parcel->generation = label.generation & GENERATION_MASK;
	return parcel->count ? 0 : -EAGAIN;
}

static int read_channels(struct parcels *parcels, int rank, struct parcel *parcel)
{
	int ret = -EAGAIN;

	for (struct channel *channel = parcels->in[rank]; channel && ret == -EAGAIN;
	     channel = channel->next)
		ret = read_channel(channel, parcel);
	close_spent(parcels, rank);
	return ret;
}

/* Take the channel out of @rank's connection, if it is there. The wakes before it still count. */
static int fetch_channel(struct memfd_region *m, int rank)
{
	int connection = m->peers[rank].fd, ret;
	size_t bytes;

	if (connection < 0 || rankset_has(&m->parcels.receiving, rank) ||
	    !private_intact(connection) || !carries_channel(connection, &bytes))
		return 0;
	if (bytes > 1)
		private_signal(m->self_fd);
	ret = take_channel(m, rank, bytes);
	memfd_forward_bells(m); /* as in memfd_clear() */
	return ret ? -EMFILE : 0;
}

int memfd_receive_parcel(struct region *region, int rank, struct parcel *parcel)
{
	struct memfd_region *m = to_memfd(region);
	bool met = true;
	int ret;

	pthread_mutex_lock(&m->lock);
	ret = read_channels(&m->parcels, rank, parcel);
	if (ret == -EAGAIN && rank != region->rank) {
		met = meet_callers(m) || is_connected(m, rank);
		ret = fetch_channel(m, rank) ?: read_channels(&m->parcels, rank, parcel);
	}
	pthread_mutex_unlock(&m->lock);
	return ret == -EAGAIN && !met ? -EMFILE : ret;
}
