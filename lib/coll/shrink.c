// SPDX-License-Identifier: MIT
#include "coll/shrink.h"

#include <stdio.h>

#include "msg/msg.h"
#include "base/error.h"

#define LATE_VOTES 4 /* for a call that only tries, that many for each rank */
#define RELAYED 3 /* a step's result, beside the AGREEMENT_ ones */

_Static_assert(sizeof(struct vote) <= EAGER_LEAST, "a vote never waits for its receiver");

static shmbell_peer member(const struct agreement *a, int rank)
{
	return peer_make(a->context->map[rank], a->generation[rank]);
}

static bool has_ended(const struct agreement *a, int rank)
{
	shmbell_peer peer = member(a, rank);

	return is_end(team_resolve(a->context->ep, a->context->team, &peer));
}

static int leader(const struct agreement *a)
{
	return a->candidate % a->context->ranks;
}

static bool leads(const struct agreement *a)
{
	return leader(a) == a->context->rank;
}

static void go_to(struct agreement *a, enum vote_kind step)
{
	a->step = step;
	a->done = 0;
	a->part = 0;
}

/* Follow the first candidate from @candidate on. We are one ourselves, so there is such a one. */
static void follow(struct agreement *a, int candidate)
{
	for (a->candidate = candidate;; a->candidate++) {
		bool senior = a->context->team || a->generation[leader(a)] == 1;

		if (senior == (a->candidate < a->context->ranks))
			break;
	}
	go_to(a, VOTE_CALL);
}

/*
 * We took part in every regroup that anybody has finished, so we know who its members were. Of those
 * that have been replaced since, it is enough to know that they have ended.
 */
static void begin(struct agreement *a, struct term term)
{
	const struct context *context = a->context;
	bool regrouped = !context->team && !same_epoch(&term.epoch, &context->epoch);
	struct msg *msg = context->ep->msg;

	a->term = term;
	match_begin_term(&msg->match, context->id, &term);
	for (int rank = 0; rank < context->ranks; rank++) {
		a->generation[rank] = context->generation[rank];
		if (regrouped && rank != context->rank)
			msg_holder_in(msg, rank, &term.epoch, &a->generation[rank]);
	}
	a->proposed = a->unmade = a->called_all = false;
	follow(a, 0);
}

size_t agreement_bytes(int ranks)
{
	return sizeof(struct agreement) +
	       (size_t)ranks * (2 * sizeof(struct survivor) + sizeof(uint32_t));
}

void agreement_begin(struct agreement *a, const struct context *context)
{
	const struct term *next = &context->ep->msg->match.terms[context->id];
	const struct term first = { context->epoch, 0 };

	*a = (struct agreement){ .context = context };
	a->proposal = (struct survivor *)a->tables;
	a->draft = a->proposal + context->ranks;
	a->generation = (uint32_t *)(a->draft + context->ranks);
	begin(a, term_after(next, &first) ? *next : first);
}

/* Ours is the same, unless the member has ended. Then it may be an earlier one. */
uint32_t agreement_generation(const struct agreement *a, int rank)
{
	uint32_t ours = a->generation[rank];

	if (a->context->team || !has_ended(a, rank))
		return ours;
	return generation_add(ours, (uint16_t)(a->proposal[rank].generation - ours));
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

static int give_up(struct agreement *a, int rank, int error, int64_t timeout_ns)
{
	struct endpoint *ep = a->context->ep;
	char whom[sizeof(struct text) + 48];

	a->late = 0;
	if (!wait_ended(error)) {
		error_prefix("shrink: ");
		return error;
	}
	snprintf(whom, sizeof(whom), "%s%s", endpoint_label(ep, a->context->map[rank]),
		 rank == leader(a) ? ", which collects the answers of all" : "");
	return endpoint_wait_failed(ep, "shrink", error, timeout_ns, whom);
}

/* Gives 0, an end, or else an error with its text. One that sends nonsense counts as dead. */
static int run(struct agreement *a, struct shmbell_request *request, int rank,
	       struct timeout *timeout)
{
	shmbell_peer peer = member(a, rank);
	int ret;

	/* A first holder has no name until it comes. */
	if (!endpoint_holder(a->context->ep, peer_rank(peer)))
		peer = peer_rank(peer);
	request->context |= CONTEXT_CONTROL;
	request->peer = request->status.peer = peer;
	ret = run_in_time(a, request, timeout);
	if (ret == -EPROTO || ret == -EMSGSIZE)
		return -ECONNRESET;
	return !ret || is_end(ret) ? ret : give_up(a, rank, ret, timeout->ns);
}

static struct survivor own_report(const struct agreement *a)
{
	return (struct survivor){ a->address.serial, (uint16_t)a->generation[a->context->rank],
				  (uint8_t)a->address.id, true };
}

/* How many survivors the next part of a proposal has. */
static int part_length(const struct agreement *a)
{
	return (int)min_u64((uint64_t)(a->context->ranks - a->part), VOTE_SURVIVORS);
}

static size_t gone_words(const struct agreement *a)
{
	return ((size_t)a->context->ranks + 63) / 64;
}

/* The present step's vote, or its next part. Gives its length. */
static size_t compose(const struct agreement *a, struct vote *vote)
{
	size_t bytes = 0;

	vote->term = a->term;
	vote->kind = a->step;
	if (a->step == VOTE_REPORT) {
		bytes = sizeof(vote->report);
		vote->report = own_report(a);
	} else if (a->step == VOTE_PROPOSAL) {
		bytes = (size_t)part_length(a) * sizeof(*vote->survivors);
		memcpy(vote->survivors, a->proposal + a->part, bytes);
	} else if (a->step == VOTE_SURE || a->step == VOTE_RELAY) {
		bytes = gone_words(a) * sizeof(*vote->gone);
		memcpy(vote->gone, a->gone.word, bytes);
	}
	return offsetof(struct vote, report) + bytes;
}

/* Whether that was the last part of the present step's vote. */
static bool next_part(struct agreement *a)
{
	a->part += part_length(a);
	if (a->step == VOTE_PROPOSAL && a->part < a->context->ranks)
		return false;
	a->part = 0;
	return true;
}

/* Send @rank the present step's vote. Its end is left for a receive to find. */
static int tell(struct agreement *a, int rank, struct timeout *timeout)
{
	struct shmbell_request request;
	struct vote vote;
	int ret;

	do {
		const struct iovec iov = { &vote, compose(a, &vote) };

		request_init_send(&request, a->context, rank, 0, &iov, iov.iov_len);
		ret = run(a, &request, rank, timeout);
	} while (!ret && !next_part(a));
	if (!is_end(ret))
		return ret;
	a->part = 0;
	return 0;
}

static bool well_formed(const struct agreement *a, const struct survivor *survivor)
{
	return survivor->id <= teams_limit(a->context->ep->ranks);
}

/* These two give false for nonsense. */
static bool take_part(struct agreement *a, const struct vote *vote)
{
	const struct survivor ours = own_report(a);

	for (int i = 0; i < part_length(a); i++) {
		if (!well_formed(a, &vote->survivors[i]) ||
		    (a->part + i == a->context->rank &&
		     memcmp(&vote->survivors[i], &ours, sizeof(ours)) != 0))
			return false;
		a->draft[a->part + i] = vote->survivors[i];
	}
	return true;
}

static bool take_gone(struct agreement *a, const struct vote *vote)
{
	struct rankset gone = { 0 };

	for (unsigned int i = 0; i < gone_words(a); i++)
		rankset_set_word(&gone, i, vote->gone[i]);
	if (!a->proposed || rankset_next(&gone, a->context->ranks) >= 0 ||
	    rankset_has(&gone, a->context->rank))
		return false;
	a->gone = gone;
	return true;
}

/* Gives 0, RELAYED, or -ECONNRESET for nonsense. */
static int take(struct agreement *a, int rank, const struct vote *vote)
{
	bool good = vote->kind == a->step;

	if (vote->kind == VOTE_RELAY)
		return take_gone(a, vote) ? RELAYED : -ECONNRESET;
	if (good && a->step == VOTE_REPORT) {
		good = well_formed(a, &vote->report);
		a->draft[rank] = vote->report;
	} else if (good && a->step == VOTE_PROPOSAL) {
		good = take_part(a, vote);
	} else if (good && a->step == VOTE_SURE) {
		good = take_gone(a, vote);
	}
	return good ? 0 : -ECONNRESET;
}

/* Read @rank's vote of the present step. Gives that of run() or take(), or AGREEMENT_VOID. */
static int hear(struct agreement *a, int rank, struct timeout *timeout)
{
	for (;;) {
		struct shmbell_request request;
		struct vote vote = { 0 };
		int ret;

		request_init_recv(&request, REQUEST_RECV, a->context, rank, 0, 0, &vote,
				  sizeof(vote));
		ret = run(a, &request, rank, timeout);
		if (ret)
			return ret;
		if (term_after(&vote.term, &a->term)) {
			begin(a, vote.term);
			return AGREEMENT_VOID;
		}
		if (vote.kind == VOTE_CALL)
			continue;
		ret = take(a, rank, &vote);
		if (ret || next_part(a))
			return ret;
	}
}

/* Whether the present step is between the leader and @rank, or in a relay between us and it. */
static bool takes_part(const struct agreement *a, int rank)
{
	return rank != a->context->rank && (a->step <= VOTE_REPORT || a->proposal[rank].survives);
}

static int tell_all(struct agreement *a, struct timeout *timeout)
{
	int ret = 0;

	for (; !ret && a->done < a->context->ranks; a->done += !ret)
		ret = takes_part(a, a->done) ? tell(a, a->done, timeout) : 0;
	return ret;
}

static int hear_all(struct agreement *a, struct timeout *timeout)
{
	for (; a->done < a->context->ranks; a->done++) {
		int ret = takes_part(a, a->done) ? hear(a, a->done, timeout) : 0;

		if (ret && !is_end(ret))
			return ret;
		if (ret && a->step == VOTE_REPORT)
			a->draft[a->done] = (struct survivor){ 0 };
		if (a->step == VOTE_MADE)
			rankset_assign(&a->gone, a->done, ret == -EPIPE);
	}
	return 0;
}

/* A team stays as it is if the proposal does, since a member that was sure may have used it. */
static void adopt_draft(struct agreement *a)
{
	size_t bytes = (size_t)a->context->ranks * sizeof(*a->draft);

	a->unmade = !a->proposed || memcmp(a->proposal, a->draft, bytes) != 0;
	a->proposed = true;
	memcpy(a->proposal, a->draft, bytes);
}

static void propose(struct agreement *a)
{
	rankset_clear(&a->gone);
	if (a->proposed)
		return;
	for (int rank = 0; rank < a->context->ranks; rank++)
		if (has_ended(a, rank))
			a->draft[rank] = (struct survivor){ 0 };
	a->draft[a->context->rank] = own_report(a);
	adopt_draft(a);
}

static int call(struct agreement *a, struct timeout *timeout)
{
	int ret;

	if (a->called_all)
		return 0;
	if (!leads(a) && a->candidate < a->context->ranks)
		return tell(a, leader(a), timeout);
	ret = tell_all(a, timeout);
	a->called_all = !ret;
	return ret;
}

static int run_step(struct agreement *a, struct timeout *timeout)
{
	switch (a->step) {
	case VOTE_CALL:
		return call(a, timeout);
	case VOTE_REPORT:
	case VOTE_MADE:
	case VOTE_HEARD:
		return leads(a) ? hear_all(a, timeout) : tell(a, leader(a), timeout);
	case VOTE_RELAY:
		return tell_all(a, timeout);
	default:
		return leads(a) ? tell_all(a, timeout) : hear(a, leader(a), timeout);
	}
}

static void end_step(struct agreement *a)
{
	struct term next = { a->term.epoch, a->term.shrinks + 1 };

	if (a->step == VOTE_REPORT && leads(a))
		propose(a);
	else if (a->step == VOTE_PROPOSAL && !leads(a))
		adopt_draft(a);
	a->finished = a->step >= VOTE_DONE;
	if (a->finished)
		match_begin_term(&a->context->ep->msg->match, a->context->id, &next);
	else
		go_to(a, a->step + 1);
}

int agreement_run(struct agreement *a, struct timeout *timeout)
{
	while (!a->finished && !a->unmade) {
		int ret = run_step(a, timeout);

		if (ret == RELAYED || (is_end(ret) && a->step > VOTE_SURE))
			go_to(a, VOTE_RELAY);
		else if (is_end(ret))
			follow(a, a->candidate + 1);
		else if (ret)
			return ret;
		else
			end_step(a);
	}
	return a->finished ? 0 : AGREEMENT_PROPOSED;
}
