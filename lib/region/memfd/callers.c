// SPDX-License-Identifier: MIT
/* Answering those who connect to a member: joiners, observers and monitors. */
#include "region/memfd/memfd.h"

#include <errno.h>
#include <sys/epoll.h>

#include "base/fork.h"
#include "base/log.h"

static bool is_new_peer(const struct memfd_region *m, const struct memfd_greeting *greeting)
{
	return greeting->kind == MEMFD_HELLO && greeting->rank < m->region.shape.ranks &&
	       greeting->rank != (uint32_t)m->region.rank &&
	       (m->peers[greeting->rank].fd < 0 ||
		after(greeting->ticket, m->peers[greeting->rank].ticket));
}

/* False if the caller has said nothing yet. Otherwise *@fd is used up. */
static bool hear(struct memfd_region *m, int *fd)
{
	struct memfd_answer answer = { .shape = m->region.shape };
	struct memfd_greeting greeting;
	ssize_t bytes = recv(*fd, &greeting, sizeof(greeting), 0);

	if (bytes < 0 && errno == EAGAIN)
		return false;
	if (bytes == sizeof(greeting) && is_new_peer(m, &greeting)) {
		memfd_add_peer(m, *fd, &greeting);
		*fd = -1;
	} else if (bytes == sizeof(greeting) && greeting.kind == MEMFD_ASK) {
		memfd_send_answer(*fd, &answer, m->memfd);
	} else if (bytes == sizeof(greeting) && greeting.kind == MEMFD_WATCH) {
		memfd_add_monitor(m, greeting.rank, fd);
	}
	memfd_unwatch(m, fd);
	return true;
}

static void refuse(const struct memfd_region *m, int fd)
{
	const struct memfd_answer answer = { .refused = 1 };
	struct ucred caller = memfd_credentials(fd);

	log_at(SHMBELL_LOG_WARNING, "%s: refused pid %d of user %u", m->address, caller.pid,
	       caller.uid);
	memfd_send_answer(fd, &answer, -1);
	private_close(&fd);
}

/*
 * Only the joiner whose turn it is has reason to be silent for a moment, and it calls at most
 * twice. So if there is no room, one of the others is dropped.
 */
static void keep_caller(struct memfd_region *m, int fd)
{
	unsigned int index = m->next_caller++ % MEMFD_CALLERS;
	int ret;

	if (m->callers[index] >= 0 && !hear(m, &m->callers[index]))
		memfd_unwatch(m, &m->callers[index]);
	m->callers[index] = fd;
	ret = memfd_watch(m, fd, EPOLLIN, TAG_CALLER | index);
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
	for (int i = 0; i < SOMAXCONN; i++) {
		int fd = private_fd(accept4(m->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));

		if (fd < 0 && errno == EAGAIN)
			return true;
		if (fd < 0) {
			memfd_starve(m, errno);
			return false;
		}
		if (!memfd_admits(m, fd))
			refuse(m, fd);
		else if (!hear(m, &fd))
			keep_caller(m, fd);
	}
	memfd_retry(m);
	return false;
}

/* Take in all who have called. False if some have to wait. */
bool memfd_accept(struct memfd_region *m)
{
	memfd_hear_callers(m);
	return accept_callers(m);
}
