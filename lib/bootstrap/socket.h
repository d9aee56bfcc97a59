/* SPDX-License-Identifier: MIT */
/* TCP sockets for HOST:PORT, where rank 0 listens. They are private, and do not block. */
#ifndef BOOTSTRAP_SOCKET_H
#define BOOTSTRAP_SOCKET_H

#include <shmbell/info.h>

#include "base/macros.h"

#define HOST_ADDRESSES_MAX 64 /* that are listened on, or tried */

/* The host is a name or an IP address, without brackets. */
struct socket_address {
	char host[SHMBELL_ADDRESS_BYTES], port[8];
};

/* @name follows "@scheme:" in a group's address. Sets the error text. */
int socket_address_parse(const char *scheme, const char *name, struct socket_address *address);

/* The other end's address, for messages. */
struct socket_address socket_peer(int fd);

/* The rest give sockets with SO_REUSEADDR and TCP_NODELAY. All but the last set the error text. */

/* Listen on each of the host's addresses that is ours, and give how many. -EADDRINUSE, if any is. */
int socket_listen(const struct socket_address *address, int fds[HOST_ADDRESSES_MAX]);
/* The first of the host's addresses to answer. -ECONNREFUSED: nobody listens. -EAGAIN: it may pass. */
int socket_connect(const struct socket_address *address, int64_t deadline);
int socket_accept(int listener);

#endif
