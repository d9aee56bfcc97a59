/* SPDX-License-Identifier: MIT */
/*
 * The wire: one communicator of libhccd.so, as an ordered stream of packets to and from each rank.
 * The library moves only while it is called, so a hook on the wire's own thread calls it while
 * something is pending. That never touches the group, and so the wire can outlive it.
 *
 * All of this is thread-safe. The wire's lock is taken inside the group's.
 */
#ifndef BACKEND_HCCL_WIRE_H
#define BACKEND_HCCL_WIRE_H

#include "backend/hccl/packet.h"
#include "backend/hccl/table.h"

struct wire;

/* Why nothing more comes from a rank. */
struct wire_end {
	int error; /* -EPIPE, -ECONNRESET, -EPROTO, or -EINVAL if it never connected; else 0 */
	const char *call; /* the first that failed, or NULL */
	int result; /* the library's */
};

/* Takes the table's text. Words its failure. */
int wire_open(struct rank_table *table, int rank, int64_t timeout_ns, struct wire **wire);

/* Waits for no peer. The wire stays until they have fetched what was sent, and exit() waits. */
void wire_close(struct wire *wire);

/* Whether a packet of @lane can go now. If not, the room's coming counts as an arrival. */
bool wire_room(struct wire *wire, int rank, enum lane lane);

/* With room for header.bytes of data, if its kind has any. NULL without memory. */
struct packet *wire_packet(struct wire *wire, struct header header);

/* These cannot fail: trouble, lack of memory too, ends the rank. The wire frees @packet. */
void wire_send(struct wire *wire, int rank, struct packet *packet);
void wire_control(struct wire *wire, int rank, struct header header);

/* Move what can be moved for @rank, or for SHMBELL_ALL_RANKS. Gives the ranks that have arrivals. */
struct rankset wire_move(struct wire *wire, int rank);

/* Append @rank's arrivals to @packets. An end is given once, and follows them. */
struct wire_end wire_take(struct wire *wire, int rank, struct list *packets);

/* Free a packet that came from @rank, and give its place in the window back. A close frees all. */
void wire_release(struct wire *wire, int rank, struct packet *packet);

/* @rank has sent nonsense: have no more to do with it. */
void wire_reject(struct wire *wire, int rank);

/* Fetch @rank's next bulk packets straight to @data, if that lies in registered memory. */
void wire_land(struct wire *wire, int rank, char *data, size_t bytes);

/* Undo that, also for those not yet taken. Waits for the fetches that are under way. */
void wire_recall(struct wire *wire, int rank);

/* memory.c. These word their failures, for the caller to put the address in front. */
bool wire_can_register(const struct wire *wire);
int wire_register(struct wire *wire, void *data, size_t bytes);
int wire_unregister(struct wire *wire, void *data);

/* drive.c. A sleep ends once there have been more wakes than @wakes; each arrival is one. */
uint32_t wire_wakes(const struct wire *wire);
void wire_sleep(struct wire *wire, uint32_t wakes, int64_t deadline);
void wire_wake(struct wire *wire, bool pollers_too); /* async-signal-safe */

/* Arming empties the descriptor, and the next arrival makes it readable. */
int wire_fd(const struct wire *wire);
void wire_arm(struct wire *wire, bool armed);

#endif
