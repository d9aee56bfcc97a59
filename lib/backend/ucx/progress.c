// SPDX-License-Identifier: MIT
/* One pass over all that may need attention, and arming the descriptor when there is nothing. */
#include "backend/ucx/ucx.h"

#define POLLS_PER_CALL 64

/* Let UCX move, looking up to @tries times, and send what is due. */
int ucx_poll(struct ucx *ucx, unsigned int tries)
{
	struct transport *t = &ucx->transport;
	unsigned int arrivals = ucx->arrivals, work;

	if (unlikely(ucx->group.lost))
		return 0;
	while (!(work = t->ucp->ucp_worker_progress(t->worker)) && --tries &&
	       !load_once(&ucx->group.contenders))
		;
	work += ucx->arrivals - arrivals;
	ucx->matching = false;
	if (unlikely(!rankset_empty(&ucx->untended) || t->failures))
		links_tend(ucx);
	if (unlikely(!list_empty(&t->strays)))
		transport_sweep(t);
	/* A put or get that moves is no event, since it is nothing to a poller. */
	if (unlikely(ucx->accessors) && work && ucx->group.sleepers)
		ucx_wake(&ucx->group, false);
	if (likely(!ucx->leaving))
		work += (unsigned int)exchange_progress(ucx->exchange);
	ucx_tell_poller(ucx);
	return (int)work;
}

static int look_around(struct ucx *ucx, const struct shmbell_request *until)
{
	struct rankset due = ucx->pending;
	int work = 0;

	while (!rankset_empty(&due) && !request_done(until)) {
		int rank = rankset_pop_from(&due, ucx->next_rank);

		work += ucx_receive(ucx, &ucx->links[rank], until);
		ucx->next_rank = rank + 1;
	}
	return work;
}

/* What needs no news from UCX. */
static NOINLINE int catch_up(struct ucx *ucx, const struct shmbell_request *until)
{
	int work = 0;

	for_each_rank(rank, &ucx->sending)
		work += ucx_send_advance(ucx, &ucx->links[rank]);
	work += look_around(ucx, until);
	if (!request_done(until))
		for_each_rank(rank, &ucx->group.match.offering)
			work += ucx_grant(ucx, &ucx->links[rank]);
	if (!rankset_empty(&ucx->untended))
		links_tend(ucx);
	ucx_tell_poller(ucx);
	return work;
}

/*
 * It stops once @until is complete, so that a caller who keeps up gets each message straight into
 * its buffer, and none by way of the store.
 */
int ucx_pass(struct ucx *ucx, const struct shmbell_request *until, unsigned int tries)
{
	int work = 0;

	store_once(&ucx->polls, ucx->polls + 1);
	if ((!rankset_empty(&ucx->sending) || !rankset_empty(&ucx->pending) ||
	     !rankset_empty(&ucx->group.match.offering)) &&
	    !ucx->leaving) {
		work = catch_up(ucx, until);
		if (request_done(until))
			return work;
		tries = 1;
	}
	ucx->matching = true;
	ucx->until = until;
	return work + ucx_poll(ucx, tries);
}

/*
 * UCX reads a little at a time, and one thing leads to another. But a long send must not keep a
 * caller who does not want to wait. Gives what the last pass did.
 */
static int pass_until_quiet(struct ucx *ucx, int *total)
{
	unsigned int steps = ucx->steps;
	int work, polls = 0;

	do {
		uint32_t events = ucx->group.match.events;

		work = ucx_pass(ucx, NULL, 1) ?: events != ucx->group.match.events;
		*total += work;
	} while (work && ++polls < POLLS_PER_CALL && ucx->steps - steps < STEPS_PER_PASS);
	return work;
}

int ucx_progress(struct shmbell_group *group)
{
	int total = 0;

	pass_until_quiet(to_ucx(group), &total);
	return total;
}

void ucx_signal_poller(struct ucx *ucx)
{
	ucx->armed = false;
	activity_armed(ucx->group.activity, 0);
	private_signal(ucx->poll_fd);
}

int ucx_arm(struct shmbell_group *group)
{
	struct ucx *ucx = to_ucx(group);
	uint32_t interrupts;
	bool happened;
	int total = 0;

	if (!private_intact(ucx->poll_fd)) {
		watch_lose(ucx);
		return -EBADF;
	}
	ucx->armed = false;
	happened = pass_until_quiet(ucx, &total) | exchange_news(ucx->exchange);
	happened |= ucx->armed_events != group->match.events;
	if (!happened)
		private_drain(ucx->poll_fd);
	/* Pairs with shmbell_interrupt(): we see its count, or its signal comes after our read. */
	interrupts = load_ordered(&group->interrupts);
	happened |= ucx->armed_interrupts != interrupts;
	ucx->armed_events = group->match.events;
	ucx->armed_interrupts = interrupts;
	activity_armed(group->activity, happened ? 0 : clock_now());
	if (happened)
		return group_arm_refused(group);
	ucx->armed = true;
	watch_give(ucx);
	return 0;
}
