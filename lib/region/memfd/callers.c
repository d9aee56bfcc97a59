// SPDX-License-Identifier: MIT
/* Answering those who connect to a member: joiners, observers and monitors. */
#include "region/memfd/memfd.h"

#include <errno.h>
#include <sys/epoll.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/log.h"

#define SILENCE (100 * MILLISECOND)

static bool is_new_peer(const struct memfd_region *m, const struct memfd_greeting *greeting)
{
	return greeting->kind == MEMFD_HELLO && greeting->rank < m->region.shape.ranks &&
	       greeting->rank != (uint32_t)m->region.rank &&
	       (m->peers[greeting->rank].fd < 0 ||
		after(greeting->ticket, m->peers[greeting->rank].ticket));
}

/* Takes *@fd if it is to be kept. */
static void reply(struct memfd_region *m, int *fd, const struct memfd_greeting *greeting)
{
	/* Strangers were refused when they were accepted. */
	bool admitted = memfd_admits(m, *fd) == VERDICT_YES;

	if (is_new_peer(m, greeting) && (admitted || greeting->password == m->password)) {
		memfd_add_peer(m, *fd, greeting);
		*fd = -1;
	} else if (greeting->kind == MEMFD_HELLO && greeting->rank < m->region.shape.ranks &&
		   (admitted || greeting->password == m->password)) {
		/* It has been replaced already, but may have sent parcels. */
		memfd_salvage(m, (int)greeting->rank, fd);
	} else if (greeting->kind == MEMFD_ASK) {
		memfd_hand_over(m, *fd, admitted);
	} else if (greeting->kind == MEMFD_WATCH && admitted) {
		memfd_add_monitor(m, greeting->rank, fd);
	} else if (greeting->kind == MEMFD_WATCH) {
		memfd_refuse(*fd, REFUSED_UNKNOWN);
	}
}

/* False if the caller has said nothing yet. Otherwise *@fd is used up. */
static bool hear(struct memfd_region *m, int *fd)
{
	struct memfd_greeting greeting;
	ssize_t bytes = recv(*fd, &greeting, sizeof(greeting), 0);

	if (bytes < 0 && errno == EAGAIN)
		return false;
	if (bytes == sizeof(greeting))
		reply(m, fd, &greeting);
	else if (bytes > 0)
		memfd_refuse(*fd, REFUSED_VERSION);
	memfd_unwatch(m, fd);
	return true;
}

static void refuse(const struct memfd_region *m, int fd)
{
	struct ucred caller = memfd_credentials(fd);

	log_at(SHMBELL_LOG_WARNING, "%s: refused pid %d of user %u", m->address, caller.pid,
	       caller.uid);
	memfd_refuse(fd, REFUSED_USER);
	private_close(&fd);
}

/*
 * Only the joiner whose turn it is has reason to be silent for a moment. So if there is no room, the
 * caller that has been silent for longest is dropped, once its moment is over. Gives a place, or -1.
 */
static int make_room(struct memfd_region *m)
{
	int oldest = 0;

	for (int i = 0; i < MEMFD_CALLERS; i++) {
		if (m->callers[i] < 0)
			return i;
		if (m->called_at[i] < m->called_at[oldest])
			oldest = i;
	}
	if (clock_now() - m->called_at[oldest] < SILENCE)
		return -1;
	if (!hear(m, &m->callers[oldest]))
		memfd_unwatch(m, &m->callers[oldest]);
	return oldest;
}

static void keep_caller(struct memfd_region *m, int place, int fd)
{
	int ret = memfd_watch(m, fd, EPOLLIN, TAG_CALLER | (uint32_t)place);

	m->callers[place] = fd;
	m->called_at[place] = clock_now();
	if (ret)
		memfd_starve(m, -ret);
}

void memfd_hear_callers(struct memfd_region *m)
{
	for (size_t i = 0; i < ARRAY_SIZE(m->callers); i++)
		if (m->callers[i] >= 0)
			hear(m, &m->callers[i]);
}

/* The listener is edge-triggered, so that a connection that cannot be accepted is no busy loop. */
static bool accept_callers(struct memfd_region *m)
{
	for (int i = 0, place; i < SOMAXCONN && (place = make_room(m)) >= 0; i++) {
		int fd = private_fd(accept4(m->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));

		if (fd < 0 && errno == EAGAIN)
			return true;
		if (fd < 0) {
			memfd_starve(m, errno);
			return false;
		}
		if (memfd_admits(m, fd) == VERDICT_NO)
			refuse(m, fd);
		else if (!hear(m, &fd))
			keep_caller(m, place, fd);
	}
	memfd_retry(m);
	return false;
}

/* Take in all who have called. False if some have to wait, or have yet to call or be called. */
bool memfd_accept(struct memfd_region *m)
{
	bool accepted;

	memfd_hear_callers(m);
	accepted = accept_callers(m);
	return memfd_check_peers(m) && accepted;
}
