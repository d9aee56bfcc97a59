/* SPDX-License-Identifier: MIT */
/*
 * Only pthread_cancel() ends a poll of descriptors that the program has closed. A region's thread
 * disables cancelling as it starts, and allows it in this call alone, where it holds nothing.
 */
#ifndef REGION_CANCEL_H
#define REGION_CANCEL_H

#include <poll.h>
#include <pthread.h>

static inline void poll_cancellably(struct pollfd *fds, nfds_t count, int timeout_ms)
{
	pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
	poll(fds, count, timeout_ms);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
}

#endif
