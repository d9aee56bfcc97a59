// SPDX-License-Identifier: MIT
#include "transport/wakeup.h"

#include <sys/eventfd.h>

#include "base/error.h"
#include "base/futex.h"

static struct wakeup *wakeup_of(struct transport *t)
{
	return container_of(t->wakes, struct wakeup, count);
}

int wakeup_open(struct wakeup *wakeup)
{
	wakeup->fd = private_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	return wakeup->fd < 0 ? fail_errno("make an eventfd") : 0;
}

void wakeup_signal(struct wakeup *wakeup)
{
	/* Pairs with the store of an arm, so that the signal follows the drain of that arm. */
	if (load_once(&wakeup->armed) && fetch_set(&wakeup->armed, false))
		private_signal(wakeup->fd);
}

int wakeup_sleep(struct transport *t, uint32_t wakes, int64_t deadline)
{
	int ret;

	endpoint_sleep(t->ep);
	ret = futex_sleep(t->wakes, wakes, deadline);
	endpoint_woken(t->ep);
	return ret;
}

void wakeup_wake(struct transport *t, bool pollers_too)
{
	futex_count(&wakeup_of(t)->count);
	if (pollers_too)
		private_signal(wakeup_fd(t));
}

int wakeup_fd(struct transport *t)
{
	return wakeup_of(t)->fd;
}

int wakeup_arm(struct transport *t)
{
	if (!private_intact(wakeup_fd(t)))
		return -EBADF;
	private_drain(wakeup_fd(t));
	/* The pass that follows takes the news's lock: it sees the news, or the news sees this. */
	store_ordered(&wakeup_of(t)->armed, true);
	return 0;
}
