/* SPDX-License-Identifier: MIT */
/* The address IP:PORT, and TCP sockets there. All are private and non-blocking. */
#ifndef BACKEND_SMEM_SOCKET_H
#define BACKEND_SMEM_SOCKET_H

#include <netinet/in.h>

#include "base/macros.h"

#define SMEM_URL_BYTES 64

union smem_endpoint {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* Takes what the vendor library takes, and no more. */
int smem_endpoint_parse(const char *name, union smem_endpoint *where);
void smem_endpoint_url(const union smem_endpoint *where, char url[SMEM_URL_BYTES]);

/* These give a descriptor. Bind fills in a port that was 0. */
int smem_socket(const union smem_endpoint *where);
int smem_socket_bind(union smem_endpoint *where);

#endif
