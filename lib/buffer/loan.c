// SPDX-License-Identifier: MIT
/* What the rest of the library sees of loans: a rank's two roles as one. */
#include "buffer/loan.h"

#include <stdlib.h>

#include "base/error.h"

static uint32_t look(struct shm *shm, int rank)
{
	struct endpoint *ep = shm->transport.ep;
	int work = rank < ep->lenders ? take_look(shm, rank) : 0;

	if (ep->loans->lendings)
		work += lending_look(shm, rank);
	if (work)
		endpoint_event(ep);
	return (uint32_t)work;
}

static void changed(struct handler *handler, int rank)
{
	struct loans *loans = container_of(handler, struct loans, handler);

	if (rank < loans->shm->transport.ep->lenders)
		rankset_add(&loans->ready, rank);
	if (loans->lendings)
		lending_refresh(loans->shm, rank);
}

int loans_init(struct endpoint *ep)
{
	struct shm *shm = shm_of(ep->transport);
	bool lender = ep->rank < ep->lenders;
	struct loans *loans;

	if (!shm || !ep->lenders)
		return 0;
	loans = calloc(1, sizeof(*loans));
	ep->loans = loans;
	if (loans) {
		loans->takings = calloc((size_t)ep->lenders, sizeof(*loans->takings));
		if (lender)
			loans->lendings = calloc((size_t)ep->ranks, sizeof(*loans->lendings));
	}
	if (!loans || !loans->takings || (lender && !loans->lendings))
		return fail(ENOMEM, "out of memory");
	loans->shm = shm;
	shm->loans = loans;
	loans->changes = shm_at(shm, shm->layout.subscriptions);
	loans->frame_mask = shm->layout.frame_slots - 1;
	loans->handler.changed = changed;
	list_add_tail(&loans->handler.node, &ep->handlers);
	shm->look_at_frames = look;
	take_init(shm);
	if (lender)
		lending_init(shm);
	return 0;
}

void loans_destroy(struct endpoint *ep)
{
	if (!ep->loans)
		return;
	list_del(&ep->loans->handler.node);
	free(ep->loans->takings);
	free(ep->loans->lendings);
	free(ep->loans);
}

int loan_release(struct endpoint *ep, const void *buffer)
{
	if (take_give_back(ep->loans->shm, buffer) || lend_give_back(ep->loans->shm, buffer))
		return 0;
	return fail(EINVAL, "release on %s: %p is neither taken nor borrowed", ep->address, buffer);
}
