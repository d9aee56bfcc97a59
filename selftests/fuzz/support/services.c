// SPDX-License-Identifier: MIT
/* A stand-in for the background thread, whose services run only when the target says so. */
#include <poll.h>

#include "loop/service.h"
#include "support/serial.h"

static struct list services = { &services, &services };

int __wrap_service_start(struct service *service, service_fn *serve)
{
	*service = (struct service){ .serve = serve, .due = NEVER, .fd = -1 };
	list_add_tail(&service->node, &services);
	return 0;
}

void __wrap_service_stop(struct service *service)
{
	if (service_started(service))
		list_del(&service->node);
	*service = (struct service){ 0 };
}

int __wrap_service_watch(struct service *service, int fd, uint32_t events)
{
	if (service_started(service)) {
		service->fd = fd;
		service->events = events;
	}
	return 0;
}

void __wrap_service_schedule(struct service *service, int64_t when)
{
	if (service_started(service) && when < service->due)
		service->due = when;
}

bool serial_run_services(void)
{
	struct service *service;

	list_for_each_entry(service, &services, node) {
		struct pollfd watched = { .fd = service->fd, .events = (short)service->events };
		bool due = service->due <= serial_now;

		if (poll(&watched, 1, 0) <= 0 && !due)
			continue;
		if (due)
			service->due = NEVER;
		service->serve(service, (uint16_t)watched.revents);
	}
	return !list_empty(&services);
}
