/* SPDX-License-Identifier: MIT */
/*
 * Sleeping and arming, for a transport whose news comes from another thread of this process. That
 * thread may outlive the endpoint, so it tells of news only through a futex and an eventfd.
 */
#ifndef TRANSPORT_WAKEUP_H
#define TRANSPORT_WAKEUP_H

#include "transport/transport.h"

struct wakeup {
	uint32_t count; /* the futex, to which transport.wakes must point */
	int fd; /* the program's; a private descriptor */
	bool armed; /* the next news signals @fd */
};

/* Sets the error text. */
int wakeup_open(struct wakeup *wakeup);

/* Signal the descriptor if it is armed. Hold a lock that guards the news, and that a pass takes. */
void wakeup_signal(struct wakeup *wakeup);

/* The operations of those names. */
int wakeup_sleep(struct transport *t, uint32_t wakes, int64_t deadline);
void wakeup_wake(struct transport *t, bool pollers_too);
int wakeup_fd(struct transport *t);
int wakeup_arm(struct transport *t);

#endif
