/* SPDX-License-Identifier: MIT */
/*
 * Loans. Each lender has a queue of frames to each rank, beside its messages. A frame names one of
 * the lender's buffers, which is in use while the frame is queued or the taker's held bit is set.
 * The lender reads those only when it runs short, so that neither side waits for the other's cache.
 *
 * The taker and the lender both move the head, to take and to drop, and so do it by compare and
 * exchange. The taker sets its held bit before that, and the lender reads the bits after the head.
 */
#ifndef BUFFER_LOAN_H
#define BUFFER_LOAN_H

#include "buffer/arena.h"
#include "msg/msg.h"
#include "transport/shm/shm.h"

#define NO_BUFFER UINT16_MAX

/* What we remember of a queued frame, since the shared copy cannot be trusted. */
struct sent_frame {
	uint16_t buffer; /* NO_BUFFER in a frame that will never be taken */
	bool for_all;
	uint32_t subscription;
};

/* Our frames for one rank. */
struct lending {
	struct shm_frames *shared;
	uint32_t head, tail;
	uint32_t holder; /* the word of the generation that they are for */
	uint32_t subscription; /* its choices, and their serial number */
	uint32_t for_all, for_one; /* as in the next frame */
	bool asked; /* it is to tell us when it takes or releases */
	bool moved; /* and it has, which no waiter may have seen */
	bool broken;
	struct rankset queued, pinned; /* buffers; the second also has those that it holds */
	struct sent_frame sent[MAX_FRAMES];
};

/* One lender's frames for us. */
struct taking {
	struct shm_frames *shared;
	const char *arena;
	uint32_t seen; /* the position up to which frames have counted as events */
	uint32_t subscription, for_all, for_one; /* what the next frame has if none was dropped */
	shmbell_peer publisher; /* whose frame we took last, until its end is reported; else 0 */
	struct rankset held; /* buffers */
	uint64_t offsets[LOAN_BUFFERS];
};

/* A frame that was taken. After a failure only @peer is set. */
struct frame {
	const void *data;
	shmbell_peer peer;
	uint64_t tag, bytes, missed;
};

struct loans {
	struct shm *shm;
	struct handler handler;
	uint32_t *changes; /* counts all ranks' changes of subscription */
	uint32_t frame_mask;

	/* As a taker. */
	uint32_t subscription;
	struct rankset ready; /* lenders that may have a frame or an end for us */
	int next_lender;
	struct taking *takings;

	/* As a lender. Otherwise @lendings is NULL. */
	struct lending *lendings;
	uint32_t changes_seen;
	bool stale; /* a holder has changed since @subscribers was made */
	struct rankset subscribers;
	struct rankset pinning; /* ranks that may use a buffer */
	struct rankset borrowed; /* buffers that are not yet published */
	uint64_t order;
	char *memory;
	struct shm_buffer *places;
	struct arena arena;
};

static inline struct shm_frames *loan_frames(const struct shm *shm, int lender, int taker)
{
	uint64_t index = (uint64_t)lender * shm->layout.ranks + (uint64_t)taker;

	return shm_at(shm, shm->layout.frames + index * shm->layout.frames_stride);
}

static inline char *loan_arena(const struct shm *shm, int lender)
{
	return shm_at(shm, shm->layout.arenas + (uint64_t)lender * shm->layout.arena_stride);
}

/* The loan_ calls are what the public ones do. They run under the lock, and set the error text. */

/* loan.c. Init does nothing without lenders. */
int loans_init(struct endpoint *ep);
void loans_destroy(struct endpoint *ep);
int loan_release(struct endpoint *ep, const void *buffer);

/* lending.c */
void lending_init(struct shm *shm);
int lending_look(struct shm *shm, int rank);
void lending_refresh(struct shm *shm, int rank);

/* lend.c */
bool lend_give_back(struct shm *shm, const void *data);
int loan_borrow(struct endpoint *ep, size_t bytes, void **data, int64_t timeout_ns);
int loan_publish(struct endpoint *ep, shmbell_peer to, uint64_t tag, void *data, size_t bytes,
		 int64_t timeout_ns);

/* take.c */
void take_init(struct shm *shm);
int take_look(struct shm *shm, int lender);
/* Whether a take from any rank would not wait; and the words that tell of a new frame. */
bool take_ready(struct endpoint *ep);
void take_watch(struct endpoint *ep, struct waiter *waiter, struct watch *watch);
bool take_give_back(struct shm *shm, const void *data);
int loan_subscribe(struct endpoint *ep, uint32_t flags, uint32_t depth);
int loan_take(struct endpoint *ep, int from, struct frame *frame, int64_t timeout_ns);

#endif
