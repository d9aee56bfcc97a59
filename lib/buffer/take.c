// SPDX-License-Identifier: MIT
/* Taking a frame: which subscription and publisher have their turn, ends, and the wait. */
#include "buffer/short.h"

#include "base/error.h"
#include "buffer/parcel.h"
#include "progress/progress.h"

struct take_waiter {
	struct waiter waiter;
	struct shipping *ship;
	struct subscription *sub; /* NULL for any */
	uint32_t word; /* its word at the start */
	int from; /* the endpoint's rank, or SHMBELL_ANY_RANK */
	struct shmbell_frame *frame;
	shmbell_peer holder; /* the generation that @from meant at the start */
};

static int take_from(struct loans *loans, struct subscription *sub, int publisher,
		     struct shmbell_frame *frame)
{
	int ret;

	if (sub->serves)
		return job_take(loans, sub, publisher, frame);
	ret = sub->inlets[publisher].shared ? 0 : inlet_open(loans, sub, publisher);
	if (ret)
		frame->status.peer = endpoint_rank(loans, publisher);
	if (ret || !sub->inlets[publisher].shared)
		return ret ?: -EINPROGRESS;
	return inlet_take(loans, sub, publisher, frame);
}

/* The caller has refreshed, so every frame of a generation that shows as ended is visible. */
static int take_or_end(struct loans *loans, struct subscription *sub, int publisher,
		       struct shmbell_frame *frame)
{
	uint32_t word = known_holder(loans, publisher);
	int ret = take_from(loans, sub, publisher, frame);

	frame->subscription = sub->number == LOST_JOBS ? SHMBELL_LOST_JOBS : sub->number;
	if (ret == -EAGAIN || (ret == -EINPROGRESS && word != known_holder(loans, publisher)))
		return -EINPROGRESS;
	if (ret == -EINPROGRESS)
		ret = inlet_report_end(loans, &sub->inlets[publisher], 0, frame) ?: ret;
	if (ret == -EINPROGRESS)
		rankset_remove(&sub->ready, publisher);
	return ret;
}

static int take_from_any(struct loans *loans, struct subscription *sub, struct shmbell_frame *frame)
{
	int first = sub->next_publisher;

	for (int lap = 0; lap < 2; lap++) {
		for (int publisher = rankset_next(&sub->ready, lap ? 0 : first);
		     publisher >= 0 && (!lap || publisher < first);
		     publisher = rankset_next(&sub->ready, publisher + 1)) {
			int ret;

			sub->next_publisher = publisher + 1;
			ret = take_or_end(loans, sub, publisher, frame);
			if (ret != -EINPROGRESS)
				return ret;
		}
	}
	return -EINPROGRESS;
}

static int take_from_one(struct loans *loans, struct subscription *sub, struct take_waiter *wait)
{
	int rank = loans->ep->peers[wait->from].local;

	if (rank < 0)
		return -EINPROGRESS;
	if (sub->number == LOST_JOBS)
		return rank == loans->rank ? take_from_any(loans, sub, wait->frame) : -EINPROGRESS;
	if (wait->sub && !(wait->ship && rank_here(loans, wait->from) < 0) &&
	    is_end(endpoint_resolve(loans->ep, &wait->holder)))
		inlet_expect_end(&sub->inlets[rank], wait->holder);
	rankset_add(&sub->ready, rank);
	return take_or_end(loans, sub, rank, wait->frame);
}

/* Whether the queue from the endpoint's @from may have more, though no frame could be caught. */
static bool undrained(const struct loans *loans, const struct subscription *sub, int from)
{
	int rank = from < 0 ? -1 : loans->ep->peers[from].local;

	return rank >= 0 && rankset_has(&sub->ready, rank);
}

static int try_subscription(struct loans *loans, struct subscription *sub, struct take_waiter *wait)
{
	return wait->from == SHMBELL_ANY_RANK ? take_from_any(loans, sub, wait->frame) :
						take_from_one(loans, sub, wait);
}

/*
 * For subscription 0. This machine and the others take turns. Where a rank's holders have been on both,
 * the side of its latest comes second.
 */
static int try_all_machines(struct loans *loans, struct take_waiter *wait)
{
	struct shipping *ship = wait->ship;
	bool any = wait->from == SHMBELL_ANY_RANK, here = !any && rank_here(loans, wait->from) >= 0;
	shmbell_peer ended = 0;
	int ret = -EINPROGRESS;

	if (any ? ship->first : here)
		ret = dock_take(ship, wait->from, 0, wait->frame);
	ship->first = false;
	if (ret != -EINPROGRESS)
		return ret;
	ret = try_subscription(loans, wait->sub, wait);
	ship->first = ret != -EINPROGRESS;
	if (ret != -EINPROGRESS || here || undrained(loans, wait->sub, wait->from))
		return ret;
	if (!any && is_end(endpoint_resolve(loans->ep, &wait->holder)))
		ended = wait->holder;
	return dock_take(ship, wait->from, ended, wait->frame);
}

static int try_each(struct loans *loans, struct take_waiter *wait, bool *drained)
{
	for (size_t i = 0; i < ARRAY_SIZE(loans->subscriptions); i++) {
		size_t number = (loans->next_subscription + i) % ARRAY_SIZE(loans->subscriptions);
		struct subscription *sub = loans->subscriptions[number];
		int ret;

		if (!sub || !subscription_takes(sub))
			continue;
		ret = try_subscription(loans, sub, wait);
		if (ret != -EINPROGRESS) {
			loans->next_subscription = number + 1;
			return ret;
		}
		*drained &= !undrained(loans, sub, wait->from);
	}
	return -EINPROGRESS;
}

static int no_subscription(const struct loans *loans, int number)
{
	return fail(EINVAL, "take on %s: there is no subscription %d", loans->ep->address, number);
}

static int check_take(struct endpoint *ep, struct waiter *waiter)
{
	struct take_waiter *wait = container_of(waiter, struct take_waiter, waiter);
	struct subscription *sub = wait->sub;
	shmbell_peer peer = wait->from;
	bool drained = true;
	int ret;

	if (sub && sub->number && sub->word != wait->word)
		return no_subscription(ep->loans, sub->number);
	if (!sub)
		ret = try_each(ep->loans, wait, &drained);
	else if (wait->ship)
		ret = try_all_machines(ep->loans, wait);
	else
		ret = try_subscription(ep->loans, sub, wait);
	if (ret != -EINPROGRESS || wait->from < 0 || !drained ||
	    (sub && undrained(ep->loans, sub, wait->from)))
		return ret;
	ret = endpoint_resolve(ep, sub ? &peer : &wait->holder);
	wait->frame->status.peer = !is_end(ret) ? wait->from : sub ? peer : wait->holder;
	return is_end(ret) ? ret : -EINPROGRESS;
}

/* The publisher that the short path may spin on: the only one that can have a frame, or -1. */
static ALWAYS_INLINE int only_publisher(const struct loans *loans, const struct subscription *sub,
					int from)
{
	const struct shm *shm = loans->shm;
	int rank;

	if (from != SHMBELL_ANY_RANK) {
		rank = loans->ep->peers[from].local;
		return rank >= 0 && shm->links[rank].in.hot ? rank : -1;
	}
	if (shm->hot_count != 1 || !shm_only_hot_readable(shm))
		return -1;
	rank = shm->hot[0]->local;
	if (sub->ready.used & ~(1ULL << rank / 64))
		return -1;
	return sub->ready.word[rank / 64] & ~(1ULL << rank % 64) ? -1 : rank;
}

static ALWAYS_INLINE int take_now(struct loans *loans, struct subscription *sub, int from,
				  struct shmbell_frame *frame, uint32_t spins)
{
	struct shm *shm = loans->shm;
	int publisher = only_publisher(loans, sub, from), ret;
	const struct inlet *inlet;
	uint32_t head;

	if (unlikely(publisher < 0 || !sub->inlets[publisher].shared || sub->serves))
		return -EINPROGRESS;
	inlet = &sub->inlets[publisher];
	head = load_once(&inlet->shared->head);
	while (from != SHMBELL_ANY_RANK ||
	       (shm_current(shm) && !load_once(&shm->shared->any_news))) {
		if (frame_arrives(loans, inlet, publisher, head)) {
			if (likely(take_plain(loans, sub, publisher, head, frame)))
				return 0;
			ret = inlet_take(loans, sub, publisher, frame);
			return ret == -EAGAIN ? -EINPROGRESS : ret;
		}
		if (!spins-- || load_once(&loans->ep->contenders))
			break;
		cpu_relax();
	}
	return -EINPROGRESS;
}

void take_watch(struct endpoint *ep, struct waiter *waiter UNUSED, struct watch *watch)
{
	const struct loans *loans = ep->loans;

	for (unsigned int i = 0; i < loans->shm->hot_count; i++) {
		int rank = loans->shm->hot[i]->local;

		if (loans->pools)
			watch_word(watch, &loans->pools[rank].changes,
				   loans->partners[rank].changes);
		for_each_number(number, loans->subscribed)
		{
			const struct inlet *inlet = &loans->subscriptions[number]->inlets[rank];

			if (inlet->shared)
				watch_stamp(watch,
					    &inlet->shared->frame[inlet->seen & loans->frame_mask]
						     .stamp,
					    inlet->seen);
		}
	}
}

static int wait_for_frame(struct loans *loans, struct shipping *ship, struct subscription *sub,
			  int from, struct shmbell_frame *frame, int64_t timeout_ns)
{
	struct take_waiter wait = { { .check = check_take, .watch = take_watch },
				    ship,
				    sub,
				    sub ? sub->word : 0,
				    from,
				    frame,
				    from };

	if (from != SHMBELL_ANY_RANK) {
		shm_refresh(loans->shm);
		/* The answer that the caller awaits may be from a holder that is gone already. */
		wait.holder = loans->ep->msg->match.ends.rank[from].untold ?: from;
		endpoint_resolve(loans->ep, &wait.holder);
		/* A team's member whose successor is on another machine. */
		if (loans->ship && !ship && rank_here(loans, from) < 0) {
			int rank = loans->ep->peers[from].local;

			wait.holder = peer_make(from, word_generation(known_holder(loans, rank)));
		}
	}
	activity_about(&wait.waiter.subject, ACTIVITY_TAKE, from, 0);
	return endpoint_wait(loans->ep, &wait.waiter, timeout_ns);
}

/* As a receive does, a take that names a rank passes over an end that a send has overtaken. */
static ALWAYS_INLINE void pass_over_end(const struct loans *loans, struct inlet *inlet)
{
	const struct ends *ends = &loans->ep->msg->match.ends;

	if (inlet->publisher && ends_overtaken(ends, inlet->publisher))
		inlet->publisher = 0;
	if (unlikely(inlet->untold) && ends_overtaken(ends, inlet->untold))
		inlet->untold = 0;
}

static NOINLINE int set_error(struct endpoint *ep, int error, int from, shmbell_peer peer,
			      int64_t timeout_ns)
{
	if (is_end(error) || error == -EPROTO)
		return msg_peer_failed(ep, "take", error, peer);
	if (wait_ended(error))
		return endpoint_wait_failed(ep, "take", error, timeout_ns,
					    from < 0 ? "a frame from any rank" :
						       endpoint_label(ep, from));
	if (error == -ENOMEM || error == -EMFILE)
		error_prefix("take on %s: ", ep->address);
	return error;
}

int loan_take(struct loans *loans, struct shipping *ship, int number, int from,
	      struct shmbell_frame *frame, int64_t timeout_ns)
{
	int rank = from < 0 ? -1 : loans->ep->peers[from].local;
	struct subscription *sub = NULL;
	int ret = -EINPROGRESS;

	parcels_look(loans);
	if (likely(number != SHMBELL_ANY_SUBSCRIPTION)) {
		if (unlikely(number == LOST_JOBS) && subscription_create(loans, number))
			return set_error(loans->ep, -ENOMEM, from, from, timeout_ns);
		sub = loans->subscriptions[number];
		if (unlikely(!sub || !subscription_takes(sub)))
			return no_subscription(loans, number);
		if (rank >= 0)
			pass_over_end(loans, &sub->inlets[rank]);
		frame->subscription = number == LOST_JOBS ? SHMBELL_LOST_JOBS : number;
		if (ship && from >= 0 && dock_inlet(ship, from))
			pass_over_end(loans, dock_inlet(ship, from));
		if (!ship || !dock_ready(ship, from))
			ret = take_now(loans, sub, from, frame,
				       timeout_ns ? progress_short_spins(loans->ep) : 0);
	} else if (rank >= 0) {
		for_each_subscription(each, loans) pass_over_end(loans, &each->inlets[rank]);
	}
	if (unlikely(ret == -EINPROGRESS))
		ret = wait_for_frame(loans, ship, sub, from, frame, timeout_ns);
	return likely(!ret) ? 0 : set_error(loans->ep, ret, from, frame->status.peer, timeout_ns);
}

static bool has_frame(struct loans *loans, struct subscription *sub, int publisher)
{
	int ret;

	if (!sub->serves)
		return (!sub->inlets[publisher].shared && inlet_open(loans, sub, publisher)) ||
		       inlet_skip(loans, sub, publisher);
	ret = job_take(loans, sub, publisher, NULL);
	return ret != -EINPROGRESS && ret != -EAGAIN;
}

bool take_ready(struct loans *loans, struct shipping *ship)
{
	shmbell_peer peer;

	for_each_subscription(sub, loans)
	{
		if (!subscription_takes(sub))
			continue;
		for_each_rank(publisher, &sub->ready)
			if (has_frame(loans, sub, publisher) ||
			    inlet_end(loans, &sub->inlets[publisher], 0, &peer))
				return true;
	}
	return ship && dock_ready(ship, SHMBELL_ANY_RANK);
}
