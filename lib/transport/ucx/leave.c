// SPDX-License-Identifier: MIT
/*
 * Handing over what was sent, at a leave or at the process's exit. Either sends one more packet and
 * waits until that is confirmed, since packets are taken in order.
 */
#include "transport/ucx/ucx.h"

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

/* Between an exit and the groups' services. One group may need another's confirmation. */
static pthread_t exiting_thread;
static uint32_t groups_flushed, groups_halted; /* futexes */
static bool flushing_over;

/* Whether the rank would lose something if this link ended now, for all we know. */
static bool has_sent(const struct link *link)
{
	return link->bells || (link->session.kinds_sent & WIRE_OF_CALLERS);
}

static bool any_unconfirmed(const struct ucx *ucx, bool sent)
{
	for (int rank = 0; rank < ucx->ep->ranks; rank++) {
		const struct link *link = &ucx->links[rank];

		if (link->session.unconfirmed && !link->channel.failure &&
		    (!sent || has_sent(link)))
			return true;
	}
	return false;
}

static bool unconfirmed(const struct ucx *ucx)
{
	return any_unconfirmed(ucx, false);
}

static bool sent_unconfirmed(const struct ucx *ucx)
{
	return any_unconfirmed(ucx, true);
}

/* Send the bells that wait, and then a bye or a flush. */
void leave_send_last(struct ucx *ucx, struct link *link, enum wire_kind kind)
{
	if (link->bells)
		wire_tell(ucx, link, WIRE_RING, link->bells);
	link->bells = 0;
	link->session.unconfirmed = kind;
	wire_tell(ucx, link, kind, rankset_has(&ucx->ep->broken, link->rank));
}

/* Eventfds may have been signalled since the service's last turn. Rank 0 keeps rings for later. */
static void collect_bells(struct ucx *ucx)
{
	serve_now(ucx);
	for (int rank = 0; ucx->ep->rank && rank < ucx->ep->ranks; rank++)
		if (!endpoint_holder(ucx->ep, rank) && ucx->links[rank].bells)
			roll_ring_later(ucx, rank, ucx->links[rank].bells);
}

void ucx_leave(struct transport *t)
{
	struct ucx *ucx = to_ucx(t);
	struct rankset receivers = { 0 };
	int64_t deadline;

	if (!ucx_intact(ucx))
		return;
	collect_bells(ucx);
	ucx->leaving = true;
	for (int rank = 0; rank < ucx->ep->ranks; rank++) {
		if (has_sent(&ucx->links[rank]))
			rankset_add(&receivers, rank);
		rankset_add(&ucx->untended, rank);
	}
	/* A receiver that gets no bye may have missed more, and so takes the leave for a death. */
	roster_leave(&ucx->roster, &receivers);
	links_tend(ucx);
	deadline = clock_now() + COURTESY_NS;
	if (!ucx_await(ucx, unconfirmed, COURTESY_NS) && sent_unconfirmed(ucx))
		ucx_await(ucx, sent_unconfirmed, FLUSH_NS - COURTESY_NS);
	if (!ucx->ep->rank)
		roll_hand_over(ucx, (int64_t)max_u64(deadline, clock_now() + COURTESY_NS / 5));
}

void leave_begin_flush(struct ucx *ucx)
{
	ucx->exiting = true;
	serve_alarm(ucx, clock_now());
	if (ucx->leaving)
		return;
	collect_bells(ucx);
	for (int rank = 0; rank < ucx->ep->ranks; rank++) {
		struct link *link = &ucx->links[rank];

		if (link->session.peer && has_sent(link))
			leave_send_last(ucx, link, WIRE_FLUSH);
	}
}

/* The other threads are about to end, and an error might make them spoil the exit status. */
static int report_exit(struct endpoint *ep)
{
	if (!pthread_equal(pthread_self(), load_once(&exiting_thread)))
		return 0;
	return fail(ESHUTDOWN, "%s is closed: the process is exiting", ep->address);
}

void leave_check_flush(struct ucx *ucx)
{
	/* UCX's destructors come next, and after those a peer's end would make it abort. */
	if (load_once(&flushing_over)) {
		ucx_halt(ucx, report_exit);
		futex_count(&groups_halted);
		return;
	}
	if (!ucx->flushed && !sent_unconfirmed(ucx)) {
		ucx->flushed = true;
		futex_count(&groups_flushed);
	}
	/* A caller that is meant to poll may be the one whose signal handler called exit(). */
	serve_alarm(ucx, clock_now() + MILLISECOND);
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
 * services do the work, and this thread only waits for them, up to a deadline. As a destructor it runs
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
		asked += serve_ask_flush(ucx);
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
