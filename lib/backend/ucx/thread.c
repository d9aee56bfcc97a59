// SPDX-License-Identifier: MIT
/*
 * The thread that serves the roster's sockets, eventfds and alarms, and UCX while no call does.
 *
 * If it watched the worker all the time, each packet would wake it. So when it finds that calls
 * poll, it lets go and only looks at their count once a tick, until that stands still.
 */
#include "backend/ucx/ucx.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "base/error.h"
#include "base/thread.h"

#define TICK_NS (2 * MILLISECOND)
#define EVENTS 64
#define POLLS_PER_TURN 256

int watch_set(struct ucx *ucx, int operation, int fd, uint32_t events, enum source source,
	      unsigned int index)
{
	struct epoll_event event = { .events = events, .data.u64 = (uint64_t)source << 32 | index };

	return epoll_ctl(ucx->epoll, operation, fd, &event) ? -errno : 0;
}

int watch_open(struct ucx *ucx)
{
	if ((ucx->epoll = private_fd(epoll_create1(EPOLL_CLOEXEC))) < 0 ||
	    (ucx->wake_fd = private_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) < 0 ||
	    (ucx->poll_fd = private_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) < 0 ||
	    (ucx->tick_fd = private_fd(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC))) < 0 ||
	    (ucx->alarm_fd = private_fd(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC))) < 0 ||
	    watch_set(ucx, EPOLL_CTL_ADD, ucx->tick_fd, EPOLLIN, SOURCE_TICK, 0) ||
	    watch_set(ucx, EPOLL_CTL_ADD, ucx->alarm_fd, EPOLLIN, SOURCE_ALARM, 0))
		return fail_errno("make the group's descriptors");
	ucx->alarm = NEVER;
	return 0;
}

void watch_close(struct ucx *ucx)
{
	private_close(&ucx->epoll);
	private_close(&ucx->wake_fd);
	private_close(&ucx->poll_fd);
	private_close(&ucx->tick_fd);
	private_close(&ucx->alarm_fd);
}

/* Call UCX no more, and let the thread end. Calls give what @report does, and waits only sleep. */
void watch_halt(struct ucx *ucx, int (*report)(struct shmbell_group *group))
{
	ucx->group.lost = report;
	for (int rank = 0; rank < ucx->group.ranks; rank++)
		ucx->links[rank].channel.ep = NULL;
	match_event(&ucx->group.match);
}

static int report_closed(struct shmbell_group *group)
{
	return fail(EBADF, "%s is lost: the program has closed the rank's descriptors",
		    group->address);
}

/* UCX's descriptors will have gone with ours, and it aborts when it finds that. */
void watch_lose(struct ucx *ucx)
{
	watch_halt(ucx, report_closed);
}

/* Whether the group goes on. It does not if the program has closed our descriptors. */
bool watch_intact(struct ucx *ucx)
{
	if (!ucx->group.lost && !private_intact(ucx->epoll))
		watch_lose(ucx);
	return !ucx->group.lost;
}

/* Setting a timer also makes it unreadable. 0 stops it. */
static void set_timer(int fd, int flags, int64_t ns)
{
	const struct itimerspec setting = { .it_value = clock_timespec(ns) };

	timerfd_settime(fd, flags, &setting, NULL);
}

/* Give the thread a turn at @when, or before. */
void watch_alarm(struct ucx *ucx, int64_t when)
{
	if (when >= ucx->alarm)
		return;
	ucx->alarm = when;
	set_timer(ucx->alarm_fd, TFD_TIMER_ABSTIME, when);
}

void watch_take(struct ucx *ucx)
{
	if (ucx->thread_watches)
		watch_set(ucx, EPOLL_CTL_DEL, ucx->transport.fd, 0, SOURCE_WORKER, 0);
	ucx->thread_watches = false;
}

void watch_tick(struct ucx *ucx)
{
	if (!ucx->ticking)
		set_timer(ucx->tick_fd, 0, TICK_NS);
	ucx->ticking = true;
}

static bool arm_for_thread(struct ucx *ucx)
{
	struct transport *t = &ucx->transport;

	if (t->ucp->ucp_worker_arm(t->worker))
		return false;
	if (!ucx->thread_watches)
		ucx->thread_watches =
			!watch_set(ucx, EPOLL_CTL_ADD, t->fd, EPOLLIN, SOURCE_WORKER, 0);
	return ucx->thread_watches;
}

/* Have the thread answer the next packet at once, unless a caller will. */
void watch_give(struct ucx *ucx)
{
	if (!ucx->caller_watches && !ucx->group.lost && !arm_for_thread(ucx))
		watch_alarm(ucx, 1);
}

/* UCX has new work, of which its descriptor may not tell. */
void watch_nudge(struct ucx *ucx)
{
	if (ucx->caller_watches)
		private_signal(ucx->wake_fd);
	else if (ucx->thread_watches)
		watch_tick(ucx);
}

/* Needs no lock. An eventfd is always writable, so this is an event until it is served. */
bool watch_ask_flush(struct ucx *ucx)
{
	return private_intact(ucx->epoll) &&
	       !watch_set(ucx, EPOLL_CTL_ADD, ucx->wake_fd, EPOLLOUT, SOURCE_EXIT, 0);
}

/* Calls may do this too. A slot may have changed hands since its event, which does no harm. */
void watch_serve(struct ucx *ucx)
{
	struct epoll_event events[EVENTS];
	int count = watch_intact(ucx) ? epoll_wait(ucx->epoll, events, EVENTS, 0) : 0;
	bool flush = false;

	for (int i = 0; i < count; i++) {
		unsigned int index = (uint32_t)events[i].data.u64;

		switch (events[i].data.u64 >> 32) {
		case SOURCE_EXIT:
			watch_set(ucx, EPOLL_CTL_DEL, ucx->wake_fd, 0, SOURCE_EXIT, 0);
			flush = true;
			break;
		case SOURCE_LEADER:
			member_serve(ucx);
			break;
		case SOURCE_LISTENER:
			hub_accept(ucx);
			break;
		case SOURCE_GUEST:
			hub_serve(ucx, index);
			break;
		case SOURCE_TRIGGER:
			ucx_fire(ucx, index);
			break;
		default:
			break;
		}
	}
	if (flush)
		leave_begin_flush(ucx);
	links_tend(ucx);
	ucx_tell_poller(ucx);
}

static void ring_alarms(struct ucx *ucx)
{
	if (ucx->alarm == NEVER || ucx->alarm > clock_now())
		return;
	ucx->alarm = NEVER;
	set_timer(ucx->alarm_fd, 0, 0);
	links_ring_alarms(ucx);
	hub_resume(ucx);
}

/* @polled: calls have polled since the previous turn. */
static void take_turn(struct ucx *ucx, bool sockets, bool polled)
{
	bool awaited = ucx->armed;
	int polls = 0;

	ring_alarms(ucx);
	if (sockets)
		watch_serve(ucx);
	while (ucx_poll(ucx, 1) && ++polls < POLLS_PER_TURN)
		group_breathe(&ucx->group);
	if (ucx->exiting)
		leave_check_flush(ucx);
	if (ucx->group.lost)
		return;

	if (ucx->ticking)
		set_timer(ucx->tick_fd, 0, 0);
	ucx->ticking = false;
	if (ucx->caller_watches || ((awaited || !polled) && arm_for_thread(ucx)))
		return;
	watch_take(ucx);
	watch_tick(ucx);
	if (polls && (awaited || !polled))
		watch_alarm(ucx, 1);
}

/* Only cancelling ends a wait on descriptors that the program has closed. */
static int await_events(struct ucx *ucx, struct epoll_event *events)
{
	int count;

	pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
	count = epoll_wait(ucx->epoll, events, EVENTS, -1);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	return private_intact(ucx->epoll) ? count : 0;
}

static void *run(void *argument)
{
	struct ucx *ucx = argument;
	uint32_t seen = 0;

	for (bool stopping = false; !stopping;) {
		struct epoll_event events[EVENTS];
		int count = await_events(ucx, events);
		uint32_t polls = load_once(&ucx->polls);
		bool polled = polls != seen, sockets = false;

		seen = polls;
		for (int i = 0; i < count; i++)
			sockets |= events[i].data.u64 >> 32 > SOURCE_WORKER;
		/* Only this thread ends the ticking, so it can go on without the lock. */
		if (polled && count == 1 && events[0].data.u64 >> 32 == SOURCE_TICK) {
			set_timer(ucx->tick_fd, 0, TICK_NS);
			continue;
		}
		group_lock(&ucx->group);
		stopping = ucx->stopping || !watch_intact(ucx);
		if (!stopping)
			take_turn(ucx, sockets, polled);
		group_unlock(&ucx->group);
	}
	return NULL;
}

int thread_begin(struct ucx *ucx)
{
	int ret;

	watch_tick(ucx);
	ret = thread_start(&ucx->thread, "shmbell-ucx", run, ucx);
	ucx->has_thread = !ret;
	return ret;
}

/* Runs without the lock. */
void thread_end(struct ucx *ucx)
{
	if (!ucx->has_thread)
		return;
	group_lock(&ucx->group);
	ucx->stopping = true;
	if (private_intact(ucx->epoll) && private_intact(ucx->alarm_fd))
		watch_alarm(ucx, 1);
	else
		pthread_cancel(ucx->thread);
	group_unlock(&ucx->group);
	pthread_join(ucx->thread, NULL);
}
