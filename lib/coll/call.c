// SPDX-License-Identifier: MIT
/* The rules of a blocking call: entering it, waiting for its steps, and resuming it. */
#include "coll/call.h"

#include <stdlib.h>

#include "transport/shm/shm.h"
#include "transport/smem/step.h"
#include "base/clock.h"
#include "base/error.h"

#define TIME_TO_INQUIRE SECOND /* before a timeout, or half of it if that is less */

int64_t timeout_left(struct timeout *timeout, int64_t margin)
{
	int64_t now, left;

	if (!timeout->ns || timeout->ns == SHMBELL_FOREVER)
		return timeout->ns;
	now = clock_now();
	if (!timeout->deadline)
		timeout->deadline = clock_deadline(now, timeout->ns);
	left = timeout->deadline - margin - now;
	return left > 0 ? left : 1;
}

/* The entered call has its turn once the requests before it are complete. */
static int check(struct endpoint *ep UNUSED, struct waiter *waiter)
{
	struct coll *coll = container_of(waiter, struct coll, waiter);

	if (list_empty(&coll->queue) && (!coll->started || coll_step_over(coll)))
		return 0;
	coll_describe(coll, waiter);
	return -EINPROGRESS;
}

static NOINLINE int await(struct coll *coll, struct timeout *timeout)
{
	if (coll->ops->inquire && timeout->ns && timeout->ns != SHMBELL_FOREVER) {
		int64_t margin = (int64_t)min_u64(timeout->ns / 2, TIME_TO_INQUIRE);
		int ret = endpoint_wait(coll->ep, &coll->waiter, timeout_left(timeout, margin));

		if (ret != -ETIMEDOUT)
			return ret;
		coll->ops->inquire(coll);
	}
	return endpoint_wait(coll->ep, &coll->waiter, timeout_left(timeout, 0));
}

/* How long an uneven call goes on is up to the other ranks, so that counts as waiting for them. */
static NOINLINE int pause_call(struct coll *coll, struct timeout *timeout)
{
	endpoint_yield_lock(coll->ep);
	if (!coll->call->uneven || timeout_left(timeout, 0) > 1)
		return 0;
	endpoint_event(coll->ep);
	return timeout->ns ? -ETIMEDOUT : -EAGAIN;
}

/* Gives 0 when the entered call is complete or has met a fault, and else why the wait ended. */
static int run(struct coll *coll, struct timeout *timeout)
{
	int ret = unlikely(!list_empty(&coll->queue)) ? await(coll, timeout) : 0;
	enum drive state;

	if (!ret && !coll->call) {
		coll_begin(coll, &coll->entered);
		coll->may_share = timeout->ns;
	}
	while (!ret && (state = coll_drive(coll, timeout->ns)) != DRIVE_ENDED)
		ret = state == DRIVE_WAITS ? await(coll, timeout) : pause_call(coll, timeout);
	return ret;
}

/* Whether @call repeats the entered one. The buffer must be the same once it has some results. */
static NOINLINE bool resumes(const struct coll *coll, const struct collective *call)
{
	const struct signature ours = signature_of(call), entered = signature_of(&coll->entered);

	return !memcmp(&ours, &entered, sizeof(ours)) &&
	       (coll->call != &coll->entered || !coll->steps.number ||
		call->out.data == coll->entered.out.data);
}

int coll_admit(struct coll *coll, const struct collective *call)
{
	const struct algorithm *entered = coll->entered.algorithm;

	if (unlikely(coll->calling))
		return fail(EINVAL, "%s on %s: another thread is in %s", call->algorithm->name,
			    coll->ep->address, entered->name);
	if (unlikely(entered) && call->algorithm != &regroup_algorithm)
		return fail(
			EINVAL,
			"%s on %s: an earlier %s is unfinished; repeat it unchanged, or regroup",
			call->algorithm->name, coll->ep->address, entered->name);
	return coll->ops->admit ? coll->ops->admit(coll, call) : 0;
}

int coll_run(struct coll *coll, const struct collective *call, struct timeout *timeout)
{
	int ret;

	if (likely(!coll->entered.algorithm) || coll->calling || !resumes(coll, call)) {
		ret = coll_admit(coll, call);
		if (unlikely(ret))
			return ret;
		if (unlikely(call->algorithm == &regroup_algorithm))
			coll_cancel(coll);
	}
	coll->entered = *call;
	coll->calling = true;
	ret = run(coll, timeout);
	coll->calling = false;
	if (unlikely(ret)) {
		coll->steps.resumed |= coll->call == &coll->entered;
		coll->announced = false;
		if (coll->call == &coll->entered && coll->steps.shared)
			sharing_recall(coll);
		return wait_ended(ret) ? blame_wait(coll, call, ret, timeout->ns) : ret;
	}
	coll->entered.algorithm = NULL;
	if (unlikely(coll->failure.fault)) {
		ret = blame_failure(coll, call, &coll->failure);
		coll->failure.earlier = true;
	}
	return ret;
}

/* The short path: a step that the engine needs nothing for, and that is often over without a wait. */
int coll_barrier(struct coll *coll, const struct collective *call, struct timeout *timeout)
{
	bool over;

	if (unlikely(coll->entered.algorithm || coll->call || coll->failure.fault ||
		     coll->regrouping || coll->ops->admit || !list_empty(&coll->queue)))
		return coll_run(coll, call, timeout);
	coll->call = call;
	coll->first_step = false;
	coll->step++;
	over = coll->ops->start(coll, timeout->ns);
	coll->call = NULL;
	if (likely(over && !coll->failure.fault))
		return 0;
	coll->entered = *call;
	coll_begin(coll, &coll->entered);
	coll->started = true;
	coll->over = over;
	return coll_run(coll, call, timeout);
}

bool coll_entered(const struct coll *coll, const struct algorithm *algorithm)
{
	return coll->entered.algorithm == algorithm;
}

/* Whether repeating the entered call would now get further. True once for each time that it returns. */
static bool news(struct handler *handler)
{
	struct coll *coll = container_of(handler, struct coll, handler);

	if (!coll->started || coll->call != &coll->entered || coll->calling || coll->announced)
		return false;
	coll->announced = coll_step_over(coll) ||
			  (coll->ops->awaits_caller && coll->ops->awaits_caller(coll));
	return coll->announced;
}

static void changed(struct handler *handler, int rank)
{
	struct coll *coll = container_of(handler, struct coll, handler);

	if (context_rank(coll->context, rank) >= 0)
		members_review(coll, context_rank(coll->context, rank));
}

static void fill(struct steps *steps UNUSED, char *outbox, const char *data, size_t bytes)
{
	memcpy(outbox, data, bytes);
}

bool coll_prepare_team(struct endpoint *ep, uint8_t id)
{
	return !ep->shared || flat_prepare_team(shm_of(ep->shared), id);
}

/*
 * Whether all members are in our region, and stay there. They all come to the same answer, unless one
 * has ended, and then the team's collectives fail with either engine.
 */
static bool shares_region(const struct context *context)
{
	struct endpoint *ep = context->ep;

	if (ep->shared == ep->transport)
		return true;
	if (!ep->shared || !context->team)
		return false;
	endpoint_refresh(ep);
	for (int i = 0; i < context->ranks; i++) {
		const struct remote *remote = &ep->peers[context->map[i]];

		if (remote->transport != ep->shared ||
		    word_generation(remote->holder.word) != context->generation[i])
			return false;
	}
	return true;
}

static struct coll *create_engine(const struct context *context)
{
	struct smem *smem = smem_of(context->ep->transport);

	if (shares_region(context))
		return flat_create(shm_of(context->ep->shared), context);
	return smem ? offload_create(smem, context->ranks) : exchange_create(context->ranks);
}

static void free_engine(struct coll *coll)
{
	if (coll->ops->release)
		coll->ops->release(coll);
	free(coll->steps.sharing);
	free(coll->steps.inputs);
	free(coll->steps.results);
	free(coll->member);
	free(coll);
}

struct coll *coll_create(struct context *context)
{
	struct coll *coll = create_engine(context);
	size_t ranks = (size_t)context->ranks;

	if (!coll)
		return NULL;
	coll->member = malloc(ranks * sizeof(*coll->member));
	coll->steps.inputs = malloc(ranks * sizeof(*coll->steps.inputs));
	coll->steps.results = malloc(ranks * sizeof(*coll->steps.results));
	if (!coll->member || !coll->steps.inputs || !coll->steps.results) {
		free_engine(coll);
		return NULL;
	}
	coll->ep = context->ep;
	coll->context = context;
	coll->steps.rank = context->rank;
	coll->steps.ranks = context->ranks;
	coll->steps.fill = coll->steps.fill ?: fill;
	coll->needs = NO_RANK;
	coll->waiter.check = check;
	coll->handler.changed = changed;
	coll->handler.news = news;
	members_init(coll);
	queue_init(coll);
	list_add_tail(&coll->handler.node, &coll->ep->handlers);
	return coll;
}

void coll_destroy(struct coll *coll)
{
	if (!coll)
		return;
	list_del(&coll->handler.node);
	list_del(&coll->runner.node);
	free_engine(coll);
}
