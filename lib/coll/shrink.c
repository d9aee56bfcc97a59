// SPDX-License-Identifier: MIT
#include "coll/shrink.h"

#include "msg/msg.h"
#include "base/error.h"

#define LATE_VOTES 4 /* for a call that only tries, that many for each rank */

_Static_assert(offsetof(struct vote, generation) <= EAGER_LEAST,
	       "a vote never waits for its receiver");

static shmbell_peer member(const struct agreement *a, int rank)
{
	return peer_make(a->context->map[rank], a->generation[rank]);
}

static bool has_ended(const struct agreement *a, int rank)
{
	shmbell_peer peer = member(a, rank);

	return is_end(team_resolve(a->context->ep, a->context->team, &peer));
}

static void begin_round(struct agreement *a)
{
	a->sent = 0;
	a->heard = 0;
	a->early = 0;
	a->unanimous = true;
	a->next = a->ours.alive;
}

/* Start with the members in a->generation. */
static void begin(struct agreement *a, struct epoch epoch)
{
	a->ours = (struct vote){ .epoch = epoch };
	a->gone = a->decided = (struct rankset){ 0 };
	memset(a->addresses, 0, (size_t)a->context->ranks * sizeof(*a->addresses));
	for (int rank = 0; rank < a->context->ranks; rank++) {
		a->ours.generation[rank] = (uint16_t)a->generation[rank];
		if (rank == a->context->rank || !has_ended(a, rank))
			rankset_add(&a->ours.alive, rank);
	}
	begin_round(a);
}

void agreement_begin(struct agreement *a, const struct context *context)
{
	a->context = context;
	a->late = 0;
	memcpy(a->generation, context->generation, (size_t)context->ranks * sizeof(*a->generation));
	begin(a, context->epoch);
}

void agreement_offer(struct agreement *a, struct team_address address)
{
	a->addresses[a->context->rank] = a->ours.address = address;
}

/* How many votes there are is up to the other ranks, so going through them counts as waiting. */
static int run_in_time(struct agreement *a, struct shmbell_request *request,
		       struct timeout *timeout)
{
	int64_t left = timeout_left(timeout, 0);

	if ((left != 0 && left != 1) || a->late++ < LATE_VOTES * (left ? 1 : a->context->ranks))
		return request_run(a->context->ep, request, NULL, left);
	endpoint_event(a->context->ep);
	return left ? -ETIMEDOUT : -EAGAIN;
}

/* Gives 0, an end, or else an error with its text. One that sends nonsense counts as dead. */
static int run(struct agreement *a, struct shmbell_request *request, int rank,
	       struct timeout *timeout)
{
	struct endpoint *ep = a->context->ep;
	shmbell_peer peer = member(a, rank);
	int ret;

	/* A first holder has no name until it comes. */
	if (!endpoint_holder(ep, peer_rank(peer)))
		peer = peer_rank(peer);
	request->context |= CONTEXT_CONTROL;
	request->peer = request->status.peer = peer;
	ret = run_in_time(a, request, timeout);
	if (ret == -EPROTO || ret == -EMSGSIZE)
		return -ECONNRESET;
	if (!ret || is_end(ret))
		return ret;
	a->late = 0;
	if (wait_ended(ret))
		return endpoint_wait_failed(ep, "shrink", ret, timeout->ns,
					    endpoint_label(ep, peer_rank(peer)));
	error_prefix("shrink: ");
	return ret;
}

static int send_votes(struct agreement *a, struct timeout *timeout)
{
	const struct iovec iov = { &a->ours, offsetof(struct vote, generation) +
						     (size_t)a->context->ranks * sizeof(uint16_t) };
	struct shmbell_request request;

	for (; a->sent < a->context->ranks; a->sent++) {
		int ret;

		if (a->sent == a->context->rank || !rankset_has(&a->ours.alive, a->sent))
			continue;
		request_init_send(&request, a->context, a->sent, 0, &iov, iov.iov_len);
		ret = run(a, &request, a->sent, timeout);
		if (ret && !is_end(ret))
			return ret;
	}
	return 0;
}

/* A vote goes only to those who are in it. */
static bool well_formed(const struct agreement *a, const struct vote *vote)
{
	const struct context *context = a->context;

	return vote->address.id <= (uint32_t)teams_limit(context->ep->ranks) &&
	       vote->full <= (uint32_t)context->ranks && rankset_has(&vote->alive, context->rank) &&
	       rankset_next(&vote->alive, context->ranks) < 0;
}

/* Read the next vote of a->heard. Those of an earlier epoch were given up. */
static int hear(struct agreement *a, struct vote *vote, struct timeout *timeout)
{
	struct shmbell_request request;
	int ret;

	do {
		*vote = (struct vote){ 0 };
		request_init_recv(&request, REQUEST_RECV, a->context, a->heard, 0, 0, vote,
				  sizeof(*vote));
		ret = run(a, &request, a->heard, timeout);
	} while (!ret && epoch_after(&a->ours.epoch, &vote->epoch));
	return ret || well_formed(a, vote) ? ret : -ECONNRESET;
}

static void count(struct agreement *a, int rank, const struct vote *vote)
{
	a->addresses[rank] = vote->address;
	if (vote->decided) {
		a->next = vote->alive;
		a->ours.full = vote->full;
		rankset_add(&a->decided, rank);
	} else if (rankset_empty(&a->decided)) {
		a->unanimous &= !memcmp(&vote->alive, &a->ours.alive, sizeof(vote->alive));
		for (unsigned int i = 0; i < ARRAY_SIZE(a->next.word); i++)
			rankset_set_word(&a->next, i, a->next.word[i] & vote->alive.word[i]);
	}
}

/*
 * Begin again in the epoch of @vote, which is the first of a->heard there. We have seen all members
 * of that regroup, since we took part, so each is the latest generation that has those low bits.
 */
static int restart(struct agreement *a, const struct vote *vote)
{
	const struct context *context = a->context;
	int sender = a->heard;

	for (int rank = 0; !context->team && rank < context->ranks; rank++) {
		uint32_t latest = word_generation(endpoint_holder(context->ep, rank));

		if (rank != context->rank)
			a->generation[rank] = generation_add(
				latest, -(uint16_t)(latest - vote->generation[rank]));
	}
	begin(a, vote->epoch);
	a->early = sender + 1;
	count(a, sender, vote);
	return AGREEMENT_VOID;
}

static int run_round(struct agreement *a, struct timeout *timeout)
{
	int ret = send_votes(a, timeout);
	struct vote vote;

	if (ret)
		return ret;
	for (; a->heard < a->context->ranks; a->heard++) {
		if (a->heard == a->context->rank || !rankset_has(&a->ours.alive, a->heard) ||
		    a->heard + 1 == a->early)
			continue;
		ret = hear(a, &vote, timeout);
		if (ret && !is_end(ret))
			return ret;
		if (!ret && !same_epoch(&vote.epoch, &a->ours.epoch))
			return restart(a, &vote);
		if (!ret) {
			count(a, a->heard, &vote);
		} else if (rankset_empty(&a->decided)) {
			a->unanimous = false;
			rankset_remove(&a->next, a->heard);
		}
	}
	return 0;
}

/* One who takes over a decision may never have heard some of its members, and so takes this too. */
static uint32_t find_full(const struct agreement *a)
{
	if (!rankset_empty(&a->decided))
		return a->ours.full ?: a->ours.address.id ? 0 : (uint32_t)a->context->rank + 1;
	for_each_rank(rank, &a->next)
		if (!a->addresses[rank].id)
			return (uint32_t)rank + 1;
	return 0;
}

int agreement_decide(struct agreement *a, struct timeout *timeout)
{
	while (!a->ours.decided) {
		int ret = run_round(a, timeout);

		if (ret)
			return ret;
		a->ours.decided = a->unanimous || !rankset_empty(&a->decided);
		a->ours.full = a->ours.decided ? find_full(a) : 0;
		a->ours.alive = a->next;
		begin_round(a);
	}
	return 0;
}

/* Read a->heard's votes up to its decision. Of one that is left out, drop all up to its end. */
static int hear_out(struct agreement *a, struct timeout *timeout)
{
	bool survives = rankset_has(&a->ours.alive, a->heard);
	struct vote vote;
	int ret;

	if (survives ? rankset_has(&a->decided, a->heard) : !has_ended(a, a->heard))
		return 0;
	while (!(ret = hear(a, &vote, timeout))) {
		if (survives && !same_epoch(&vote.epoch, &a->ours.epoch))
			return restart(a, &vote);
		if (survives && vote.decided)
			return 0;
	}
	if (survives && ret == -EPIPE)
		rankset_add(&a->gone, a->heard);
	return is_end(ret) ? 0 : ret;
}

int agreement_confirm(struct agreement *a, struct timeout *timeout)
{
	int ret = send_votes(a, timeout);

	while (!ret && a->heard < a->context->ranks) {
		ret = a->heard == a->context->rank ? 0 : hear_out(a, timeout);
		a->heard += !ret;
	}
	return ret;
}
