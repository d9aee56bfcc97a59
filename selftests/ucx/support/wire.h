/* SPDX-License-Identifier: MIT */
/* Either end of a connection to rank 0, played by a test. All of it is on 127.0.0.1. */
#ifndef SELFTESTS_UCX_WIRE_H
#define SELFTESTS_UCX_WIRE_H

#include "bootstrap/protocol.h"
#include "transport/ucx/wire.h"

/* The suite has its own. */
#undef ARRAY_SIZE
#undef KIB
#undef MIB

/* The port of the case's address. */
int case_port(void);

/* Blocking sockets at that port. */
int dial(void);
int listen_as_rank_zero(void);

void say(int fd, const void *data, size_t bytes);

/* The next control message, in a buffer that the next call reuses. It must be of @kind. */
void *hear(int fd, uint32_t kind);

/* Wait until the other end has closed, and close ours. */
void is_shown_out(int fd);

/* What a joiner without a job key and without memory asks. */
struct ask plain_ask(int rank, int ranks);

/* Connect, and be told that the ask is fine. */
int dial_and_ask(int rank, int ranks);

/* Claim the rank of the ask. The answer is in hear()'s buffer. */
const struct answer *claim(int fd);

#endif
