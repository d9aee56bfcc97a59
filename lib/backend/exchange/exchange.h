/* SPDX-License-Identifier: MIT */
/*
 * The collectives, for a backend that can only send to one rank at a time. It learns who holds the
 * ranks from the group's match.ends, where a generation may be closed only after the last of its
 * notes was delivered. All of this runs under the group's lock.
 */
#ifndef BACKEND_EXCHANGE_EXCHANGE_H
#define BACKEND_EXCHANGE_EXCHANGE_H

#include "backend/backend.h"

/* A note is a header of this size, which means nothing to the backend, and its data. */
#define EXCHANGE_HEADER_BYTES 48
#define EXCHANGE_DATA_BYTES (512 * KIB) /* at most */

struct exchange;

struct exchange_ops {
	/*
	 * Send a note to @to, one generation of another rank, without waiting and without keeping
	 * either pointer. Notes need no order, take no room in the store, and must still arrive if
	 * the sender leaves next. Only a few for each rank are ever under way.
	 *
	 * -EAGAIN: a later exchange_progress() tries again. -ENOMEM fails the collective. Any other
	 * error means that @to is gone, which match.ends will show. Words nothing.
	 */
	int (*send)(struct shmbell_group *group, shmbell_peer to, const void *header,
		    const void *data, size_t bytes);
	/*
	 * Make passes, at least one, and sleep between them, until exchange_ready(). Gives 0, or
	 * -EAGAIN, -ETIMEDOUT or -ECANCELED unworded, as backend_ops.finish does.
	 */
	int (*wait)(struct shmbell_group *group, int64_t timeout_ns);
};

/* Call once match.ends shows the ranks as of the join. NULL without memory. */
struct exchange *exchange_create(struct shmbell_group *group, const struct exchange_ops *ops);
void exchange_destroy(struct exchange *exchange); /* NULL is fine */

/* What backend_ops.collective does. */
int exchange_collective(struct exchange *exchange, const struct collective *call,
			int64_t timeout_ns);

/* A whole note has come from one generation. Checks and copies it, and calls no operation. */
void exchange_deliver(struct exchange *exchange, shmbell_peer from, const void *header,
		      size_t header_bytes, const void *data, size_t bytes);

/* Call after each ends_update(): some rank has joined or ended. Calls no operation. */
void exchange_notice(struct exchange *exchange);

/*
 * Call at the end of every pass, whoever makes it: other ranks wait for what this one passes on,
 * also between its calls. Cheap when idle. Gives the work done, and counts match.events up when
 * exchange_ready() becomes true.
 */
int exchange_progress(struct exchange *exchange);

bool exchange_ready(const struct exchange *exchange);

/* What the wait is for, to give to activity_waiting(). */
struct activity_subject exchange_subject(const struct exchange *exchange);

/* For arm, after its pass: whether repeating the entered call would get further. True once a step. */
bool exchange_news(struct exchange *exchange);

#endif
