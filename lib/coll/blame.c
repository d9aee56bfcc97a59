// SPDX-License-Identifier: MIT
/* Saying why a call has failed, or whom it waits for. */
#include <inttypes.h>
#include <stdio.h>

#include "coll/call.h"
#include "base/error.h"

#define NAMED_RANKS 4

const char *algorithm_names[1 << KIND_BITS];

static const char *label(struct coll *coll, int rank)
{
	return endpoint_label(coll->ep, coll->context->map[rank]);
}

static int set_disagreement(struct coll *coll, const struct collective *call,
			    const struct failure *failure)
{
	const char *name = call->algorithm->name, *address = coll->ep->address;
	const char *who = label(coll, failure->culprit), *other = NULL;
	const struct signature *odd = &failure->odd;

	if (failure->earlier)
		return fail(EINVAL, "%s on %s: an earlier one disagreed with %s, so regroup first",
			    name, address, who);
	if (odd->kind < ARRAY_SIZE(algorithm_names))
		other = algorithm_names[odd->kind];
	if (odd->kind != call->algorithm->kind)
		return fail(EINVAL, "%s on %s: %s called %s", name, address, who,
			    other ?: "a collective of another release");
	if (odd->bytes != call->bytes && !call->uneven && !(odd->detail & DETAIL_UNEVEN))
		return fail(EINVAL, "%s on %s: %s gave %" PRIu64 " bytes, and this rank %zu", name,
			    address, who, odd->bytes, call->bytes);
	return fail(EINVAL, "%s on %s: %s gave other arguments", name, address, who);
}

int blame_failure(struct coll *coll, const struct collective *call, const struct failure *failure)
{
	shmbell_peer culprit = failure->peer;
	const char *name = call->algorithm->name;
	struct endpoint *ep = coll->ep;

	switch (failure->fault) {
	case FAULT_DIED:
	case FAULT_LEFT:
	case FAULT_NONSENSE:
		return msg_peer_failed(ep, name, fault_error(failure->fault), culprit);
	case FAULT_MEMORY:
		return fail(ENOMEM, "%s on %s: %s ran out of memory", name, ep->address,
			    endpoint_peer_text(ep, culprit).s);
	case FAULT_DISAGREED:
		return set_disagreement(coll, call, failure);
	case FAULT_SIZES:
		return fail(EINVAL, "%s on %s: %s", name, ep->address,
			    failure->earlier ?
				    "the sizes of an earlier one disagreed, so regroup first" :
				    "some rank gives another a size that it does not expect");
	default:
		return coll->ops->admit(coll, call);
	}
}

int blame_wait(struct coll *coll, const struct collective *call, int error, int64_t timeout_ns)
{
	char names[NAMED_RANKS * (sizeof(struct text) + 2) + 32] = "the other ranks", *end = names;
	struct rankset awaited = { 0 };
	const char *whom = NULL;
	bool vacancy;
	int count = 0;

	for (int rank = 0; coll->regrouping && rank < coll->steps.ranks; rank++)
		if (!word_held(holder_of(coll, rank)))
			rankset_add(&awaited, rank);
	vacancy = !rankset_empty(&awaited);
	if (!vacancy && coll->started)
		whom = coll->ops->awaited(coll, &awaited);
	for_each_rank(rank, &awaited)
		if (++count <= NAMED_RANKS)
			end = stpcpy(stpcpy(end, count > 1 ? ", " : ""), label(coll, rank));
	if (count > NAMED_RANKS)
		end += sprintf(end, " and %d more", count - NAMED_RANKS);
	if (vacancy)
		stpcpy(end, " to be held");
	return endpoint_wait_failed(coll->ep, call->algorithm->name, error, timeout_ns,
				    whom ?: names);
}
