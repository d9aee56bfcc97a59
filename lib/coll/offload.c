// SPDX-License-Identifier: MIT
/* The engine for a vendor's library that can only gather. Every step is a gather of outboxes. */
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
static size_t given_bytes(const struct steps *steps, const struct step *step)
{
	return step->each ? step->each * (size_t)steps->ranks : step->common;
}

static char *outbox(struct steps *steps, int rank)
{
	struct offload *o = container_of(steps, struct offload, coll.steps);

	return o->buffers.mine + (size_t)rank * steps->next.each;
}

static const char *inbox(struct steps *steps, int from, int to)
{
	struct offload *o = container_of(steps, struct offload, coll.steps);

	return o->buffers.all + (size_t)from * given_bytes(steps, &steps->done) +
	       (size_t)to * steps->done.each;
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
	const struct signature call = signature_of(coll->call);
	const struct smem_call vote = { call.kind, call.detail, call.bytes };

	smem_post_step(to_offload(coll)->smem, &vote, given_bytes(&coll->steps, &coll->steps.next),
		       coll->steps.next.last);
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
		coll->failure.odd = (struct signature){ odd.bytes, odd.detail, odd.kind };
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

struct coll *offload_create(struct smem *smem, int ranks)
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
	steps_share_outbox(&o->coll.steps, o->buffers.piece_bytes, ranks);
	return &o->coll;
}
