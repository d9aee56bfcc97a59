// SPDX-License-Identifier: MIT
/*
 * What a member does for observers. It keeps one connection to each monitor, which a joiner makes to
 * the monitors that are there, and a new monitor to the members. A connection that closes without a
 * goodbye is a death. Nothing here waits for a monitor, and no failure here fails a call.
 */
#include "region/memfd/memfd.h"

#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fork.h"

/* 0 if it is unknown. */
uint64_t memfd_pid_namespace(void)
{
	struct stat inode;

	return stat("/proc/self/ns/pid", &inode) ? 0 : inode.st_ino;
}

void memfd_sign_card(const struct memfd_region *m)
{
	struct memfd_card *card = memfd_card(m);

	store_once(&card->holder[m->region.rank].pid_namespace, memfd_pid_namespace());
	/* Pairs with memfd_card_pid(). */
	store_release(&card->holder[m->region.rank].process,
		      (uint64_t)m->region.generation << 32 | (uint32_t)getpid());
}

/* 0 if the card does not give it for the caller's namespace. */
int memfd_card_pid(const struct memfd_card *card, int rank, uint32_t generation,
		   uint64_t pid_namespace)
{
	/* Pairs with memfd_sign_card(). */
	uint64_t process = load_acquire(&card->holder[rank].process);

	if (!pid_namespace || load_once(&card->holder[rank].pid_namespace) != pid_namespace ||
	    process >> 32 != generation || (int32_t)process < 0)
		return 0;
	return (int32_t)process;
}

/* At most two are sent on a connection, so there is room. */
static void tell(const struct memfd_region *m, int fd, uint32_t state)
{
	struct memfd_notice notice = {
		.kind = MEMFD_NOTICE,
		.rank = (uint32_t)m->region.rank,
		.holder = state ? holder_word(m->region.generation, state) : 0,
		.time_ns = clock_now(),
	};

	if (fd < 0)
		return;
	memcpy(notice.prefix, m->prefix, sizeof(notice.prefix));
	send(fd, &notice, sizeof(notice), MSG_NOSIGNAL);
}

static void keep(struct memfd_region *m, uint32_t number, int *fd)
{
	m->monitors[number] = *fd;
	/* If this fails, the descriptor outlasts the monitor. */
	memfd_watch(m, *fd, EPOLLRDHUP, TAG_MONITOR | number);
	*fd = -1;
}

void memfd_call_monitors(struct memfd_region *m)
{
	int unused = -1;

	for (uint32_t number = 0; number < MEMFD_MONITORS; number++) {
		int fd = memfd_connect(MEMFD_MONITOR_PREFIX, (int)number, &unused);

		if (fd >= 0 && memfd_admits(m, fd) == VERDICT_YES) {
			tell(m, fd, SHMBELL_HOLDER_HELD);
			keep(m, number, &fd);
		}
		private_close(&fd);
	}
	private_close(&unused);
}

/* Let go of a monitor that has gone. */
void memfd_check_monitor(struct memfd_region *m, uint32_t number)
{
	struct pollfd monitor = { .fd = m->monitors[number], .events = POLLRDHUP };

	if (poll(&monitor, 1, 0) > 0)
		memfd_unwatch(m, &m->monitors[number]);
}

/* Takes *@fd, unless we called that monitor while it was calling us. */
void memfd_add_monitor(struct memfd_region *m, uint32_t number, int *fd)
{
	if (number >= MEMFD_MONITORS)
		return;
	memfd_check_monitor(m, number);
	if (m->monitors[number] < 0)
		keep(m, number, fd);
	else
		tell(m, *fd, SHMBELL_HOLDER_NEVER_HELD);
}

/* One that is not known to be admitted is only told to forget the connection. */
static void tell_caller(const struct memfd_region *m, int fd, uint32_t state)
{
	if (fd >= 0)
		tell(m, fd, memfd_admits(m, fd) == VERDICT_YES ? state : SHMBELL_HOLDER_NEVER_HELD);
}

/* The thread has stopped. Any caller that it has not heard may be a monitor. */
void memfd_say_goodbye(struct memfd_region *m, bool held)
{
	uint32_t state = held ? SHMBELL_HOLDER_LEFT : SHMBELL_HOLDER_NEVER_HELD;
	int fd;

	if (m->listener < 0 || !private_intact(m->listener))
		return;
	for (size_t i = 0; i < ARRAY_SIZE(m->monitors); i++)
		tell(m, m->monitors[i], state);
	for (size_t i = 0; i < ARRAY_SIZE(m->callers); i++)
		tell_caller(m, m->callers[i], state);
	shutdown(m->listener, SHUT_RDWR);
	while ((fd = private_fd(accept4(m->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK))) >=
	       0) {
		tell_caller(m, fd, state);
		private_close(&fd);
	}
}
