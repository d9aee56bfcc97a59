// SPDX-License-Identifier: MIT
/*
 * Handing over what was sent, at a leave or at the process's exit. Either sends one more packet and
 * waits until that is confirmed, since packets are taken in order.
 */
#include "backend/ucx/ucx.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/await.h"
#include "base/error.h"
#include "base/futex.h"

#define FLUSH_NS (3 * SECOND) /* for the members to take what has yet to arrive */

/* Guards @groups. An exit holds it while it waits, so that no group goes meanwhile. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list groups = { &groups, &groups };
static pid_t groups_pid; /* a forked child must not touch those two; 0 after the exit's flush */

/* Between an exit and the groups' threads. One group may need another's confirmation. */
static pthread_t exiting_thread;
static uint32_t groups_flushed, groups_halted; /* futexes */
static bool flushing_over;

/* Whether the rank would lose something if this link ended now, for all we know. */
static bool has_sent(const struct link *link)
{
	return link->bells || (link->session.kinds_sent & PACKETS_OF_CALLERS);
}

static bool awaits_confirmation(const struct link *link)
{
	return link->session.unconfirmed && !link->channel.failure;
}

static int check_all(struct ucx *ucx, struct waiter *waiter UNUSED)
{
	for (int rank = 0; rank < ucx->group.ranks; rank++)
		if (awaits_confirmation(&ucx->links[rank]))
			return -EINPROGRESS;
	return 0;
}

static int check_sent(struct ucx *ucx, struct waiter *waiter UNUSED)
{
	for (int rank = 0; rank < ucx->group.ranks; rank++)
		if (awaits_confirmation(&ucx->links[rank]) && has_sent(&ucx->links[rank]))
			return -EINPROGRESS;
	return 0;
}

/* Send the bells that wait, and then a bye or a flush. */
void leave_send_last(struct ucx *ucx, struct link *link, enum packet_kind kind)
{
	if (link->bells)
		packet_tell(ucx, link, PACKET_RING, link->bells);
	link->bells = 0;
	link->session.unconfirmed = kind;
	packet_tell(ucx, link, kind, rankset_has(&ucx->group.match.broken, link->rank));
}

/* Eventfds may have been signalled since the thread's last turn. Rank 0 keeps rings for later. */
static void collect_bells(struct ucx *ucx)
{
	watch_serve(ucx);
	for (int rank = 0; rank < ucx->group.ranks; rank++) {
		uint32_t kept = ucx_holder(ucx, rank)->word ? 0 : ucx->links[rank].bells;

		if (kept && !ucx->hub && ucx->links[0].session.peer)
			packet_tell(ucx, &ucx->links[0], PACKET_RING_LATER,
				    (uint64_t)rank << 32 | kept);
	}
}

void leave_say_goodbye(struct ucx *ucx)
{
	struct leaving leaving = { .memo = { MEMO_LEAVING, sizeof(leaving) } };

	if (!watch_intact(ucx))
		return;
	collect_bells(ucx);
	ucx->leaving = true;
	for (int rank = 0; rank < ucx->group.ranks; rank++) {
		if (has_sent(&ucx->links[rank]))
			rankset_add(&leaving.receivers, rank);
		rankset_add(&ucx->untended, rank);
	}
	if (ucx->hub)
		hub_announce_leave(ucx, &leaving);
	else
		member_announce_leave(ucx, &leaving);
	links_tend(ucx);
	if (!ucx_await_links(ucx, check_all, COURTESY_NS) && check_sent(ucx, NULL))
		ucx_await_links(ucx, check_sent, FLUSH_NS - COURTESY_NS);
}

void leave_begin_flush(struct ucx *ucx)
{
	ucx->exiting = true;
	watch_alarm(ucx, 1);
	if (ucx->leaving)
		return;
	collect_bells(ucx);
	for (int rank = 0; rank < ucx->group.ranks; rank++) {
		struct link *link = &ucx->links[rank];

		if (link->session.peer && rank != ucx->group.rank && has_sent(link))
			leave_send_last(ucx, link, PACKET_FLUSH);
	}
}

/* The other threads are about to end, and an error might make them spoil the exit status. */
static int report_exit(struct shmbell_group *group)
{
	if (!pthread_equal(pthread_self(), load_once(&exiting_thread)))
		return 0;
	return fail(ESHUTDOWN, "%s is closed: the process is exiting", group->address);
}

void leave_check_flush(struct ucx *ucx)
{
	/* UCX's destructors come next, and after those a peer's end would make it abort. */
	if (load_once(&flushing_over)) {
		watch_halt(ucx, report_exit);
		futex_count(&groups_halted);
		return;
	}
	if (!ucx->flushed && !check_sent(ucx, NULL)) {
		ucx->flushed = true;
		futex_count(&groups_flushed);
	}
	/* A caller that is meant to poll may be the one whose signal handler called exit(). */
	watch_alarm(ucx, clock_now() + MILLISECOND);
}

static void await_groups(const uint32_t *count, uint32_t all, int64_t deadline)
{
	uint32_t seen;

	/* Pairs with futex_count() in leave_check_flush(). */
	while ((seen = load_acquire(count)) < all && clock_now() < deadline)
		futex_sleep(count, seen, deadline);
}

/*
 * exit() may be called from a signal handler or the log callback, with any lock held. So the groups'
 * threads do the work, and this one only waits for them, up to a deadline. As a destructor it runs
 * after the program's exit handlers, which may still send.
 */
__attribute__((destructor)) static void flush_at_exit(void)
{
	int64_t deadline = clock_now() + FLUSH_NS;
	uint32_t asked = 0;
	struct ucx *ucx;

	if (load_once(&groups_pid) != getpid())
		return;
	store_once(&groups_pid, 0);
	store_once(&exiting_thread, pthread_self());
	while (pthread_mutex_trylock(&lock)) {
		if (clock_now() >= deadline)
			return;
		fd_await(-1, 0, clock_now() + MILLISECOND);
	}
	list_for_each_entry(ucx, &groups, node)
		asked += watch_ask_flush(ucx);
	await_groups(&groups_flushed, asked, deadline);
	store_once(&flushing_over, true);
	await_groups(&groups_halted, asked, clock_now() + COURTESY_NS);
	pthread_mutex_unlock(&lock);
}

/* If we are opened after UCX, its destructors precede ours. This handler then precedes both. */
__attribute__((constructor)) static void watch_exit(void)
{
	atexit(flush_at_exit);
}

void leave_enlist(struct ucx *ucx)
{
	pthread_mutex_lock(&lock);
	store_once(&groups_pid, getpid());
	list_add_tail(&ucx->node, &groups);
	pthread_mutex_unlock(&lock);
}

void leave_delist(struct ucx *ucx)
{
	pthread_mutex_lock(&lock);
	list_del(&ucx->node);
	pthread_mutex_unlock(&lock);
}
