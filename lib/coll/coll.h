/* SPDX-License-Identifier: MIT */
/* What the public calls need of the collectives. All of it runs under the endpoint's lock. */
#ifndef COLL_COLL_H
#define COLL_COLL_H

#include "coll/collective.h"
#include "transport/transport.h"

struct coll;

/* Call once the transports have joined, and before they start. NULL without memory. */
struct coll *coll_create(const struct context *context);
/* After the transports have closed. NULL is fine. */
void coll_destroy(struct coll *coll);

/* Enter or resume @call, whose arguments are checked. Sets the error text. */
int coll_run(struct coll *coll, const struct collective *call, int64_t timeout_ns);

#endif
