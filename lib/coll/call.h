/* SPDX-License-Identifier: MIT */
/* What blocking calls and requests share. */
#ifndef COLL_CALL_H
#define COLL_CALL_H

#include "coll/drive.h"

/* call.c. Refuse a new @call if another is unfinished, or the engine does. */
int coll_admit(struct coll *coll, const struct collective *call);

/* queue.c */
void queue_init(struct coll *coll);

/* blame.c. These set the error text, and give the error. */
int blame_failure(struct coll *coll, const struct collective *call, const struct failure *failure);
int blame_wait(struct coll *coll, const struct collective *call, int error, int64_t timeout_ns);

#endif
