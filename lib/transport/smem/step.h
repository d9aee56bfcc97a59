/* SPDX-License-Identifier: MIT */
/*
 * What the collectives need of this transport: a step, in which the ranks vote and then gather one
 * piece from each. All of it runs under the endpoint's lock and never waits. The transport raises an
 * event when smem_test() stops giving -EINPROGRESS.
 */
#ifndef TRANSPORT_SMEM_STEP_H
#define TRANSPORT_SMEM_STEP_H

#include "transport/transport.h"

struct smem;

/* They never change. The worker uses the memory from a post until smem_test() gives its result. */
struct smem_buffers {
	char *mine;
	const char *all; /* after a step of n bytes, rank r's are at r * n */
	size_t piece_bytes; /* the most that a step takes from one rank; at least 8 for each rank */
};

/* What all ranks' calls must agree on. It means nothing to the transport. */
struct smem_call {
	uint32_t kind; /* below 0x100 */
	uint32_t detail;
	uint64_t bytes;
};

/* NULL if @t is another kind of transport. */
struct smem *smem_of(struct transport *t);
struct smem_buffers smem_buffers(const struct smem *s);

/*
 * Vote on @call, and gather @bytes, which may be 0. After the call's @last step, also wait until all
 * ranks have come out of the library. Nothing else may be under way.
 */
void smem_post_step(struct smem *s, const struct smem_call *call, size_t bytes, bool last);
/* Finish any step that is under way and drop its result. Then vote on @call until all agree. */
void smem_post_regroup(struct smem *s, const struct smem_call *call);

/*
 * The state of the latest post, as often as it is asked for: -EINPROGRESS; 0; -EINVAL if *@rank
 * called *@odd instead; or -EIO for a fault. @rank may be NULL. Sets no error text.
 */
int smem_test(struct smem *s, int *rank, struct smem_call *odd);

/*
 * 0 if there is no fault. Else give its error, and set the text, for the caller to put call and
 * address in front. A fault is for good, and the worker may be stuck in the buffers: post no more.
 */
int smem_fault(struct smem *s);

/* Whom the latest post waits for: a rank, "the other ranks", or the vendor's library. */
struct text smem_awaited(struct smem *s);

#endif
