/* SPDX-License-Identifier: MIT */
/* HOST:PORT, where rank 0 listens. Sockets are private, and do not block. */
#ifndef BACKEND_UCX_PLACE_H
#define BACKEND_UCX_PLACE_H

#include <shmbell/info.h>

#include "base/macros.h"

struct place {
	char host[SHMBELL_ADDRESS_BYTES], port[8];
};

int place_parse(const char *name, struct place *place);

/* These give a socket. -EADDRINUSE: another has the port. */
int place_listen(const struct place *place);
int place_accept(int listener); /* unworded */

/* Try each of the host's addresses once. -ECONNREFUSED: nobody listens. -EAGAIN: it may pass. */
int place_connect(const struct place *place, int64_t deadline);

/* The other end's address, for messages. */
struct place socket_peer(int fd);

#endif
