/* SPDX-License-Identifier: MIT */
/*
 * The background thread, of which a process has one. It runs services, each of which waits for a
 * descriptor, a time or both. It starts with the first service, ends with the last, and sleeps
 * while none is due. A service must not block, since that would hold up all others.
 */
#ifndef LOOP_SERVICE_H
#define LOOP_SERVICE_H

#include "base/list.h"

struct service;

/* Runs with no lock held. @events are epoll's, or 0 if only its time has come. */
typedef void service_fn(struct service *service, uint32_t events);

/* All zero while it is stopped. The fields are service.c's. */
struct service {
	service_fn *serve;
	struct runner *runner;
	struct list node;
	int64_t due;
	uint64_t key; /* in the events of the present watch */
	int fd;
	uint32_t events, ready; /* watched for, and reported */
	bool stopping;
};

static inline bool service_started(const struct service *service)
{
	return service->serve;
}

/* It waits for nothing yet. Sets the error text. */
int service_start(struct service *service, service_fn *serve);

/*
 * Waits until it is not running, so the caller must hold no lock that it takes, and must not be a
 * service. Does nothing to one that is stopped.
 */
void service_stop(struct service *service);

/*
 * The next two never wait for a service, and so may be called by one or under any lock. They do
 * nothing to one that is stopped.
 */

/*
 * Run it on epoll's @events for the private descriptor @fd, in place of any earlier one, or for none
 * with -1. End the watch before closing @fd. Gives 0 or a negative errno, and sets no error text.
 */
int service_watch(struct service *service, int fd, uint32_t events);

/* Run it once at @when, or sooner if an earlier call said so. */
void service_schedule(struct service *service, int64_t when);

#endif
