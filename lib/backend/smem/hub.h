/* SPDX-License-Identifier: MIT */
/*
 * A thread in rank 0's process, to which every rank has a connection. It gathers the ranks, counts
 * their votes and passes on their faults. It shares nothing with rank 0 but that connection.
 */
#ifndef BACKEND_SMEM_HUB_H
#define BACKEND_SMEM_HUB_H

#include "backend/smem/note.h"
#include "backend/smem/socket.h"

/*
 * Listen at @where until all ranks have come. @hello is rank 0's, and *@fd becomes its connection.
 * The hub ends when rank 0 shuts that down, or has left and the others have disconnected. It closes
 * that connection last.
 */
int smem_hub_start(union smem_endpoint *where, const struct smem_note *hello, int *fd);

#endif
