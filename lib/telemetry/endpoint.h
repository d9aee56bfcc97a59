/* SPDX-License-Identifier: MIT */
/* Where a collector, or `shmbell run`, listens. */
#ifndef TELEMETRY_ENDPOINT_H
#define TELEMETRY_ENDPOINT_H

#include <sys/socket.h>
#include <sys/un.h>

struct endpoint {
	struct sockaddr_un address;
	socklen_t length;
	char text[sizeof(struct sockaddr_un)];
};

int endpoint_parse(const char *text, struct endpoint *endpoint);

/* Gives a private descriptor that does not block, -EAGAIN for a full backlog, or -ENOTCONN. */
int endpoint_connect(const struct endpoint *endpoint);

#endif
