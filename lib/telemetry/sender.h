/* SPDX-License-Identifier: MIT */
/* The process's send thread: it connects, shakes hands, and writes what producers commit. */
#ifndef TELEMETRY_SENDER_H
#define TELEMETRY_SENDER_H

#include <shmbell/loop.h>
#include <shmbell/telemetry.h>

#include "telemetry/endpoint.h"
#include "telemetry/pool.h"

/* These run with none of the sender's locks held, and all but the first on its thread. */
struct sender_ops {
	/* Make timers on @loop, which lasts until the stop. */
	int (*prepare)(struct shmbell_loop *loop);
	/* The collector has acknowledged, or takes no more packets. */
	void (*activate)(void);
	void (*deactivate)(void);
	/* A packet after the acknowledgement. A worded -EPROTO ends the connection. */
	int (*command)(uint32_t type, const unsigned char *body, size_t bytes);
	/* Commit what is due. Runs at every wake-up, and again once a refused reserve can work. */
	void (*produce)(void);
	/* Whether all that a flush covers is committed. @fresh: another flush has begun. */
	bool (*settle)(bool fresh);
	/* The connection is about to end in order: commit the last packets. */
	void (*conclude)(void);
};

enum urgency {
	SEND_NOW,
	SEND_SOON, /* within the start's @delay_ns, along with others */
};

/* Packets that were lost, for any reason. Producers add those that they could not reserve. */
extern uint64_t sender_drops;

/* The caller serialises these two. Stop drops what is queued, so close first. */
int sender_start(const struct endpoint *endpoint, const struct sender_ops *ops, int64_t delay_ns);
void sender_stop(void);

/* In a forked child: be off, and touch nothing of the parent's. */
void sender_forget(void);

int sender_state(void);

/* Any thread may call these three, and they never wait for the collector. */
struct packet *sender_reserve(size_t bytes);
/* Commit before the stop. With @bytes 0 the packet only goes back to the pool. */
void sender_commit(struct packet *packet, size_t bytes, enum urgency urgency);
void sender_wake(enum urgency urgency);

/* Wait until the producer has settled and all that was committed by then is written. */
int sender_flush(int64_t timeout_ns);

/*
 * Flush, end the stream, and give the collector the rest of the time, up to 1 s, to close its side.
 * Gives the result of the flush. The thread then ends, and the stop frees the rest.
 */
int sender_close(int64_t timeout_ns);

#endif
