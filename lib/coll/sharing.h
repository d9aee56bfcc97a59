/* SPDX-License-Identifier: MIT */
/*
 * Ranks whose input lies in a pool share it: where they would copy a piece to an outbox, they only say
 * where it is. The steps are the same either way, so each rank chooses for itself. If any has shared,
 * one more step ends the call, and says that all have finished reading. Nobody writes to another's
 * buffer.
 *
 * A rank whose caller gets the buffer back before that step is over recalls its shares: it copies the
 * pieces that may still be read to their outboxes after all, and says so in its note. Readers look at
 * the note after they have read, and if need be read again.
 *
 * All but the first two calls are for when steps.shared is set.
 */
#ifndef COLL_SHARING_H
#define COLL_SHARING_H

#include "coll/engine.h"

/* For an engine whose blocks are aligned to lines. NULL without memory; coll_destroy() frees it. */
struct sharing *sharing_create(struct coll *coll, int ranks);
/* Each rank has one word in the region, which is 0 at first and which only it writes. */
void sharing_place_note(struct sharing *sharing, int rank, uint64_t *note);

/* All have begun the step. Gives NO_RANK if it is over, perhaps with a fault, or whom it awaits. */
int sharing_conclude(struct coll *coll);
/* Not all have begun it. Whether it has failed. */
bool sharing_failed(struct coll *coll);

/* We have read all that we need. */
void sharing_close(struct coll *coll);
/* The caller is about to get its buffers back. The rest of our input is staged. */
void sharing_recall(struct coll *coll);
/* The call is @complete, or else has failed or is cancelled. */
void sharing_end(struct coll *coll, bool complete);

#endif
