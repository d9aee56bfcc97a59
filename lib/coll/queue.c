// SPDX-License-Identifier: MIT
/* Collectives that are requests. They wait in a queue, whose first one every pass takes further. */
#include "coll/call.h"
#include "base/error.h"

static int report(const struct shmbell_request *request)
{
	const struct coll_request *queued = request->collective;

	if (request->result == -ECANCELED)
		return fail(ECANCELED, "%s on %s was cancelled by a regroup",
			    queued->call.algorithm->name, queued->coll->ep->address);
	return blame_failure(queued->coll, &queued->call, &queued->failure);
}

static int unfinished(const struct shmbell_request *request, int error, int64_t timeout_ns)
{
	return blame_wait(request->collective->coll, &request->collective->call, error, timeout_ns);
}

static void describe(const struct shmbell_request *request, struct waiter *waiter)
{
	coll_describe(request->collective->coll, waiter);
}

static void complete(struct coll *coll, struct coll_request *queued, int result)
{
	list_del(&queued->node);
	if (list_empty(&coll->queue))
		list_del(&coll->runner.node);
	match_complete(&coll->ep->msg->match, queued->request, result);
}

static void conclude(struct coll *coll, struct coll_request *queued)
{
	struct shmbell_status *status = &queued->request->status;
	int result = fault_error(coll->failure.fault);

	queued->failure = coll->failure;
	coll->failure.earlier = result;
	if (is_end(result)) {
		status->peer = coll->failure.peer;
		status->rank = peer_rank(status->peer);
	}
	complete(coll, queued, result);
}

static void run_queue(struct coll *coll)
{
	uint32_t step = coll->step;
	struct coll_request *queued;
	enum drive state = DRIVE_ENDED;

	while ((queued = list_first(&coll->queue, struct coll_request, node))) {
		if (!coll->call)
			coll_begin(coll, &queued->call);
		if (coll->started && !coll_step_over(coll))
			break;
		state = coll_drive(coll, false);
		if (state == DRIVE_PAUSED)
			break;
		if (state == DRIVE_ENDED) {
			conclude(coll, queued);
			coll->ep->work++;
		}
		/* Nothing else would make a sleeper go on with the rest. */
		if (coll->step - step > STEPS_IN_A_ROW) {
			state = DRIVE_PAUSED;
			break;
		}
	}
	if (state == DRIVE_PAUSED)
		endpoint_event(coll->ep);
	coll->ep->work += coll->step != step;
}

static void advance(struct handler *handler)
{
	struct coll *coll = container_of(handler, struct coll, runner);

	if (coll->ep->matching)
		run_queue(coll);
}

void queue_init(struct coll *coll)
{
	list_init(&coll->queue);
	list_init(&coll->runner.node);
	coll->runner.advance = advance;
}

int coll_start(struct coll *coll, struct coll_request *queued)
{
	static const struct request_ops ops = { report, unfinished, describe };
	struct shmbell_request *request = queued->request;
	int ret = coll_admit(coll, &queued->call);

	if (ret)
		return ret;
	request_init(request, REQUEST_COLLECTIVE, coll->context, SHMBELL_ANY_RANK, 0, 0);
	request->ops = &ops;
	request->collective = queued;
	queued->coll = coll;
	list_add_tail(&queued->node, &coll->queue);
	/* After the engine's own handler, so that it sees in the same pass what that has finished. */
	list_move_tail(&coll->runner.node, &coll->ep->handlers);
	run_queue(coll);
	request->pending = !request_done(request);
	return 0;
}

void coll_cancel(struct coll *coll)
{
	struct coll_request *queued;

	if (coll->steps.shared)
		sharing_end(coll, false);
	while ((queued = list_first(&coll->queue, struct coll_request, node)))
		complete(coll, queued, -ECANCELED);
	coll->call = NULL;
}
