// SPDX-License-Identifier: MIT
/* The engine for a vendor's library that can only gather. Every pattern is a gather of outboxes. */
#include <stdlib.h>

#include "coll/engine.h"
#include "transport/smem/step.h"
#include "base/error.h"

struct offload {
	struct coll coll;
	struct smem *smem;
	struct smem_buffers buffers;
	struct text awaited;
};

static struct offload *to_offload(struct coll *coll)
{
	return container_of(coll, struct offload, coll);
}

/* What each rank gives to the gather. */
static size_t piece_bytes(const struct step *step)
{
	return step->pattern == PATTERN_ALLTOALL ? step->total : step->block;
}

static char *outbox(struct steps *steps, int rank)
{
	struct offload *o = container_of(steps, struct offload, coll.steps);

	return o->buffers.mine + block_offset(&steps->next, rank);
}

static const char *inbox(struct steps *steps, int rank)
{
	struct offload *o = container_of(steps, struct offload, coll.steps);

	return o->buffers.all + (size_t)rank * piece_bytes(&steps->done) +
	       block_offset(&steps->done, steps->rank);
}

static int admit(struct coll *coll, const struct collective *call)
{
	int ret = smem_fault(to_offload(coll)->smem);

	if (ret)
		error_prefix("%s on %s: ", call->algorithm->name, coll->ep->address);
	return ret;
}

static bool start(struct coll *coll, bool may_spin UNUSED)
{
	const struct collective *call = &coll->entered;
	const struct smem_call vote = { call->algorithm->kind, call->detail, call->bytes };
	const struct step *step = &coll->steps.next;

	smem_post_step(to_offload(coll)->smem, &vote, piece_bytes(step),
		       coll->steps.offset + step->completes == call->bytes);
	return false;
}

static void regroup(struct coll *coll)
{
	const struct smem_call vote = { .kind = regroup_algorithm.kind };

	smem_post_regroup(to_offload(coll)->smem, &vote);
}

static bool test(struct coll *coll)
{
	struct smem_call odd;
	int rank, ret = smem_test(to_offload(coll)->smem, &rank, &odd);

	if (ret == -EINVAL) {
		coll->odd = (struct signature){ odd.bytes, odd.detail, odd.kind };
		return coll_fail(coll, FAULT_DISAGREED, rank);
	}
	return ret == -EIO ? coll_fail(coll, FAULT_ENGINE, 0) : !ret;
}

static const char *awaited(struct coll *coll, struct rankset *ranks UNUSED)
{
	struct offload *o = to_offload(coll);

	o->awaited = smem_awaited(o->smem);
	return o->awaited.s;
}

struct coll *offload_create(struct smem *smem)
{
	static const struct engine_ops ops = {
		.admit = admit, .start = start, .regroup = regroup, .test = test, .awaited = awaited
	};
	struct offload *o = calloc(1, sizeof(*o));

	if (!o)
		return NULL;
	o->smem = smem;
	o->buffers = smem_buffers(smem);
	o->coll.ops = &ops;
	o->coll.steps =
		(struct steps){ .align = sizeof(uint64_t), .outbox = outbox, .inbox = inbox };
	for (int pattern = 0; pattern < PATTERNS; pattern++)
		o->coll.steps.capacity[pattern] = o->buffers.piece_bytes;
	return &o->coll;
}
