// SPDX-License-Identifier: MIT
/* The rules of a collective call: entering it, waiting for its steps, resuming it, and failing. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "coll/engine.h"
#include "msg/msg.h"
#include "transport/shm/shm.h"
#include "transport/smem/step.h"
#include "base/clock.h"
#include "base/error.h"

#define NAMED_RANKS 4
#define TIME_TO_INQUIRE SECOND /* before a timeout, or half of it if that is less */

const char *algorithm_names[1 << KIND_BITS];

/* All steps of a call share its timeout, which counts from the first that has to wait. */
struct timeout {
	int64_t ns, deadline;
};

static const char *label(struct coll *coll, int rank)
{
	return endpoint_label(coll->ep, coll->context.map[rank]);
}

static int admit(struct coll *coll, const struct collective *call)
{
	return coll->ops->admit ? coll->ops->admit(coll, call) : 0;
}

static int set_disagreement(struct coll *coll, const struct collective *call)
{
	const char *name = call->algorithm->name, *address = coll->ep->address;
	const char *who = label(coll, coll->culprit), *other = NULL;
	const struct signature *odd = &coll->odd;

	if (!coll->entered.algorithm)
		return fail(EINVAL, "%s on %s: an earlier one disagreed with %s, so regroup first",
			    name, address, who);
	if (odd->kind < ARRAY_SIZE(algorithm_names))
		other = algorithm_names[odd->kind];
	if (odd->kind != call->algorithm->kind)
		return fail(EINVAL, "%s on %s: %s called %s", name, address, who,
			    other ?: "no collective");
	if (odd->bytes != call->bytes)
		return fail(EINVAL, "%s on %s: %s gave %" PRIu64 " bytes, and this rank %zu", name,
			    address, who, odd->bytes, call->bytes);
	return fail(EINVAL, "%s on %s: %s gave other arguments", name, address, who);
}

static NOINLINE int set_fault(struct coll *coll, const struct collective *call)
{
	shmbell_peer culprit = member_of(coll, coll->culprit);
	const char *name = call->algorithm->name;
	struct endpoint *ep = coll->ep;

	switch (coll->fault) {
	case FAULT_DIED:
		return msg_peer_failed(ep, name, -ECONNRESET, culprit);
	case FAULT_LEFT:
		return msg_peer_failed(ep, name, -EPIPE, culprit);
	case FAULT_NONSENSE:
		return msg_peer_failed(ep, name, -EPROTO, culprit);
	case FAULT_MEMORY:
		return fail(ENOMEM, "%s on %s: %s ran out of memory", name, ep->address,
			    endpoint_peer_text(ep, culprit).s);
	case FAULT_DISAGREED:
		return set_disagreement(coll, call);
	default:
		return admit(coll, call);
	}
}

static NOINLINE int set_wait_error(struct coll *coll, int error, int64_t timeout_ns)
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
	if (!vacancy)
		whom = coll->ops->awaited(coll, &awaited);
	for_each_rank(rank, &awaited)
		if (++count <= NAMED_RANKS)
			end = stpcpy(stpcpy(end, count > 1 ? ", " : ""), label(coll, rank));
	if (count > NAMED_RANKS)
		end += sprintf(end, " and %d more", count - NAMED_RANKS);
	if (vacancy)
		stpcpy(end, " to be held");
	return endpoint_wait_failed(coll->ep, coll->entered.algorithm->name, error, timeout_ns,
				    whom ?: names);
}

static bool over(struct coll *coll)
{
	return coll->fault || coll->ops->test(coll);
}

static int check(struct endpoint *ep UNUSED, struct waiter *waiter)
{
	struct coll *coll = container_of(waiter, struct coll, waiter);

	if (over(coll))
		return 0;
	activity_about(&waiter->subject,
		       coll->regrouping ? ACTIVITY_REGROUP : coll->entered.algorithm->activity,
		       coll->needs == NO_RANK ? SHMBELL_ANY_RANK : coll->context.map[coll->needs],
		       0);
	return -EINPROGRESS;
}

/* Wait until @margin before the deadline. Once that has passed, still make one pass. */
static int wait_until(struct coll *coll, struct timeout *timeout, int64_t margin)
{
	int64_t now = clock_now(), left;

	if (!timeout->deadline)
		timeout->deadline = clock_deadline(now, timeout->ns);
	left = timeout->deadline - margin - now;
	return endpoint_wait(coll->ep, &coll->waiter, left > 0 ? left : 1);
}

/* Gives 0 once the step or regroup is over. */
static NOINLINE int await(struct coll *coll, struct timeout *timeout)
{
	int ret;

	coll->waiter.due = !coll->regrouping;
	if (!timeout->ns || timeout->ns == SHMBELL_FOREVER)
		return endpoint_wait(coll->ep, &coll->waiter, timeout->ns);
	if (coll->ops->inquire) {
		ret = wait_until(coll, timeout, (int64_t)min_u64(timeout->ns / 2, TIME_TO_INQUIRE));
		if (ret != -ETIMEDOUT)
			return ret;
		coll->ops->inquire(coll);
	}
	return wait_until(coll, timeout, 0);
}

static void take_result(struct coll *coll)
{
	coll->started = false;
	coll->announced = false;
}

static NOINLINE int regroup(struct coll *coll, struct timeout *timeout)
{
	int ret;

	if (!coll->regrouping || !coll->started) {
		if (coll->ops->regroup)
			coll->ops->regroup(coll);
		coll->fault = FAULT_NONE;
		coll->regrouping = true;
		coll->started = true;
		coll->announced = false;
	}
	ret = await(coll, timeout);
	if (ret)
		return ret;
	take_result(coll);
	if (!coll->fault)
		members_end_regroup(coll);
	return 0;
}

/* Whether the step is over already. */
static bool start(struct coll *coll, const struct collective *call, bool may_spin)
{
	if (call->bytes)
		call->algorithm->load(&coll->steps, call);
	coll->step++;
	coll->started = true;
	return coll->ops->start(coll, may_spin);
}

/* Gives 0 when the call is complete or has met a fault, and else why the wait ended. */
static int run(struct coll *coll, const struct collective *call, struct timeout *timeout)
{
	struct steps *steps = &coll->steps;
	int ret;

	if (unlikely(call->algorithm == &regroup_algorithm))
		return regroup(coll, timeout);
	if (unlikely(coll->regrouping)) {
		ret = regroup(coll, timeout);
		if (ret || coll->fault)
			return ret;
	}
	do {
		ret = !coll->started && start(coll, call, timeout->ns) ? 0 : await(coll, timeout);
		if (ret)
			return ret;
		take_result(coll);
		if (coll->fault || !call->bytes)
			break;
		steps->done = steps->next;
		call->algorithm->store(steps, call);
		steps->offset += steps->done.completes;
	} while (steps->offset < call->bytes);
	return 0;
}

/* Whether @call repeats the entered one. The buffer must be the same once it has some results. */
static bool resumes(const struct coll *coll, const struct collective *call)
{
	const struct collective *entered = &coll->entered;

	return call->algorithm == entered->algorithm && call->bytes == entered->bytes &&
	       call->detail == entered->detail &&
	       (!coll->steps.offset || call->out == entered->out);
}

static int enter(struct coll *coll, const struct collective *call)
{
	const struct algorithm *entered = coll->entered.algorithm;
	int ret;

	if (unlikely(entered)) {
		if (coll->calling)
			return fail(EINVAL, "%s on %s: another thread is in %s",
				    call->algorithm->name, coll->ep->address, entered->name);
		if (resumes(coll, call))
			return 0;
		if (call->algorithm != &regroup_algorithm)
			return fail(
				EINVAL,
				"%s on %s: an earlier %s is unfinished; repeat it unchanged, or regroup",
				call->algorithm->name, coll->ep->address, entered->name);
	}
	ret = admit(coll, call);
	if (ret)
		return ret;
	if (unlikely(coll->fault) && call->algorithm != &regroup_algorithm)
		return set_fault(coll, call);
	coll->steps.offset = 0;
	coll->steps.done.pattern = PATTERN_NONE;
	coll->steps.next = (struct step){ .pattern = PATTERN_NONE };
	return 0;
}

int coll_run(struct coll *coll, const struct collective *call, int64_t timeout_ns)
{
	int ret = enter(coll, call);

	if (unlikely(ret))
		return ret;
	coll->entered = *call;
	coll->calling = true;
	ret = run(coll, call, &(struct timeout){ .ns = timeout_ns });
	coll->calling = false;
	if (unlikely(ret))
		return wait_ended(ret) ? set_wait_error(coll, ret, timeout_ns) : ret;
	if (unlikely(coll->fault))
		ret = set_fault(coll, call);
	coll->entered.algorithm = NULL;
	return ret;
}

/* Whether repeating the entered call would now get further. True once for each step. */
static bool news(struct handler *handler)
{
	struct coll *coll = container_of(handler, struct coll, handler);

	if (!coll->started || coll->calling || coll->announced)
		return false;
	coll->announced = over(coll);
	return coll->announced;
}

static void changed(struct handler *handler, int rank UNUSED)
{
	members_survey(container_of(handler, struct coll, handler));
}

struct coll *coll_create(const struct context *context)
{
	struct shm *shm = shm_of(context->ep->transport);
	struct smem *smem = smem_of(context->ep->transport);
	struct coll *coll;

	if (shm && !context->id)
		coll = flat_create(shm);
	else if (smem)
		coll = offload_create(smem);
	else
		coll = exchange_create(context->ranks);
	if (!coll)
		return NULL;
	coll->ep = context->ep;
	coll->context = *context;
	coll->steps.rank = context->rank;
	coll->steps.ranks = context->ranks;
	coll->needs = NO_RANK;
	coll->waiter.check = check;
	coll->handler.changed = changed;
	coll->handler.news = news;
	members_init(coll);
	list_add_tail(&coll->handler.node, &coll->ep->handlers);
	return coll;
}

void coll_destroy(struct coll *coll)
{
	if (!coll)
		return;
	list_del(&coll->handler.node);
	if (coll->ops->release)
		coll->ops->release(coll);
	free(coll);
}
