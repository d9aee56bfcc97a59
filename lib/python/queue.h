/* SPDX-License-Identifier: MIT */
/* One process's handle on a queue. The GIL guards it. */
#ifndef PYTHON_QUEUE_H
#define PYTHON_QUEUE_H

#include "python/queue_blocks.h"

/* Each spin that loses doubles the number of waits that do not spin. */
struct queue_backoff {
	unsigned int losses, skips;
};

struct queue {
	PyObject ob_base;
	struct queue_file file;
	uint64_t maxsize; /* or 0 */
	PyObject *dump, *load;
	struct queue_backoff backoffs[2][2]; /* by whether it is for room, and follows a wake-up */
	size_t users; /* calls under way and views, which keep the file open past a close */
	bool closed;
	uint64_t items_at_close;
};

/* The waiting of one put or get. */
struct queue_wait {
	int64_t deadline;
	bool for_room;
	bool slept;
};

/* queue.c */
void queue_end_use(struct queue *queue);

/* queue_wait.c. These may release the GIL. They give RAISED if a signal's handler has raised. */
bool queue_is_ready(const struct queue *queue, bool for_room);
int queue_lock(struct queue *queue, int64_t deadline);
/* For upkeep: runs no signal handlers, and soon gives up on a holder that is stopped. */
int queue_lock_briefly(struct queue *queue);
/* Lock the queue once it is ready. After one or more of these, call queue_wait_end(). */
int queue_lock_ready(struct queue *queue, struct queue_wait *wait);
void queue_wait_end(struct queue *queue, const struct queue_wait *wait);

/* queue_memory.c. These may release the GIL. What they cannot free now is left for later. */
void queue_release(struct queue *queue, uint64_t block);
/* Give back the memory of dead processes' blocks, and of the free blocks of @orders. */
void queue_sweep(struct queue *queue, uint64_t orders);
/* Sweep, if no process has done so for a second. */
void queue_tidy(struct queue *queue, int64_t now);

/* queue_view.c */
bool queue_view_init(void);
/* A writable buffer of a long @item, which takes over its block. Keeps the GIL. */
PyObject *queue_view_new(struct queue *queue, const struct queue_item *item);

#endif
