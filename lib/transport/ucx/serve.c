// SPDX-License-Identifier: MIT
/* The service that runs the roster, triggers, alarms and an exit's flush on the background thread. */
#include "transport/ucx/ucx.h"

#include <sys/epoll.h>

#include "base/await.h"
#include "base/error.h"

#define SOURCE_ROSTER TRIGGERS
#define SOURCE_EXIT (TRIGGERS + 1)
#define SOURCES (TRIGGERS + 2)

/* Give the service a turn at @when, or before. */
void serve_alarm(struct ucx *ucx, int64_t when)
{
	if (when >= ucx->alarm)
		return;
	ucx->alarm = when;
	service_schedule(&ucx->service, when);
}

/* Needs no lock. An eventfd is always writable, so this is an event until it is served. */
bool serve_ask_flush(struct ucx *ucx)
{
	return private_intact(ucx->epoll) &&
	       !epoll_set(ucx->epoll, ucx->wake_fd, EPOLLOUT, SOURCE_EXIT);
}

void serve_roster(struct ucx *ucx)
{
	/* Adopting a successor reads the roster for its predecessor's end, which it cannot from within. */
	endpoint_refresh_region(ucx->ep);
	ucx->in_roster = true;
	roster_serve(&ucx->roster);
	ucx->in_roster = false;
	roll_advance(ucx);
	serve_alarm(ucx, ucx->roster.alarm);
}

/* Calls may do this too. */
void serve_now(struct ucx *ucx)
{
	struct epoll_event events[SOURCES];
	int count = ucx_intact(ucx) ? epoll_wait(ucx->epoll, events, SOURCES, 0) : 0;
	bool flush = false;

	for (int i = 0; i < count; i++) {
		if (events[i].data.u32 == SOURCE_EXIT)
			flush = !epoll_ctl(ucx->epoll, EPOLL_CTL_DEL, ucx->wake_fd, NULL);
		else if (events[i].data.u32 == SOURCE_ROSTER)
			serve_roster(ucx);
		else
			bells_fire(ucx, (int)events[i].data.u32);
	}
	if (flush)
		leave_begin_flush(ucx);
	links_tend(ucx);
}

static void take_turn(struct ucx *ucx)
{
	if (ucx->alarm <= clock_now()) {
		ucx->alarm = NEVER;
		links_ring_alarms(ucx);
		serve_roster(ucx);
	}
	serve_now(ucx);
	if (ucx->exiting) {
		ucx_poll(&ucx->transport, POLL_DRAIN);
		leave_check_flush(ucx);
	}
	if (ucx->alarm != NEVER)
		service_schedule(&ucx->service, ucx->alarm);
	endpoint_nudge(ucx->ep, true);
}

static void serve(struct service *service, uint32_t events UNUSED)
{
	struct ucx *ucx = container_of(service, struct ucx, service);

	if (!endpoint_try_lock(ucx->ep)) {
		service_schedule(service, clock_now());
		return;
	}
	if (ucx_intact(ucx))
		take_turn(ucx);
	else
		service_watch(service, -1, 0);
	endpoint_unlock(ucx->ep);
}

int serve_start(struct ucx *ucx)
{
	int ret = service_start(&ucx->service, serve);

	if (ret)
		return ret;
	ret = epoll_set(ucx->epoll, ucx->roster.fd, EPOLLIN, SOURCE_ROSTER) ?:
		      service_watch(&ucx->service, ucx->epoll, EPOLLIN);
	return ret ? fail(-ret, "cannot watch a socket: %s", text_errno(-ret).s) : 0;
}
