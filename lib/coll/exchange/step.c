// SPDX-License-Identifier: MIT
/*
 * One step, from its start to its end. A member's end does not fail it by itself: that rank may have done its
 * part, and what it sent may be on its way here through others. Those whom it owes a packet can tell,
 * and each rank that fails tells its own targets.
 */
#include <stdlib.h>

#include "coll/exchange/exchange.h"

/* Gives 0, -EAGAIN or -ENOMEM. @to is the endpoint's. One that has ended needs no packet. */
int exchange_send(struct exchange *x, shmbell_peer to, const struct header *header,
		  const struct span *data)
{
	const struct remote *remote = &x->coll.ep->peers[peer_rank(to)];
	const struct team *team = x->coll.context->team;
	struct iovec iov[2] = { 0 };
	struct payload payload = { .iov = iov };
	struct packet packet = { .kind = PACKET_COLLECTIVE,
				 .context = team_remote_id(team, peer_rank(to)),
				 .peer = to,
				 .header = header };
	uint32_t word = remote->holder.word;
	int ret;

	if (unlikely(!word || generation_after(peer_generation(to), word_generation(word))))
		return -EAGAIN;
	if (unlikely(word != holder_word(peer_generation(to), SHMBELL_HOLDER_HELD) ||
		     team_left(team, peer_rank(to))))
		return 0;
	for (size_t i = 0; data && i < ARRAY_SIZE(iov); i++) {
		iov[i] = (struct iovec){ data[i].data, data[i].bytes };
		packet.bytes += data[i].bytes;
	}
	ret = remote->transport->ops->emit(remote->transport, &packet, &payload);
	return ret == -EAGAIN || ret == -ENOMEM ? ret : 0;
}

bool exchange_give(struct exchange *x, int rank, const struct header *header,
		   const struct span *data)
{
	int ret = exchange_send(x, member_of(&x->coll, rank), header, data);

	if (unlikely(ret == -ENOMEM))
		exchange_fail(x, FAULT_MEMORY, x->coll.steps.rank);
	return !ret;
}

static void end_step(struct exchange *x)
{
	x->running = false;
	x->streaming = false;
	x->question_due = false;
	endpoint_event(x->coll.ep);
}

/* A regroup never fails: the others could not tell which round comes next. */
void exchange_fail(struct exchange *x, enum fault fault, int culprit)
{
	if (x->coll.failure.fault || x->coll.regrouping)
		return;
	coll_fail(&x->coll, fault, culprit);
	x->quit = (struct header){ .key = { x->coll.epoch,
					    x->coll.step + is_present(x, &x->finished) },
				   .rank = (uint16_t)culprit,
				   .type = HEADER_QUIT,
				   .fault = (uint8_t)fault };
	/* Everybody learns of a disagreement in the step itself. */
	x->quit_unaddressed = fault != FAULT_DISAGREED;
	if (x->running && x->way == WAY_STREAMED && x->met >= 0 && fault != FAULT_DISAGREED)
		stream_targets(x, &x->quits);
	end_step(x);
}

static void fail_for_end(struct exchange *x)
{
	exchange_fail(x, member_fault(&x->coll, x->coll.ended), x->coll.ended);
}

void exchange_hear(struct exchange *x, const struct header *quit)
{
	if (!x->heard.type || after(x->heard.key.step, quit->key.step))
		x->heard = *quit;
}

static void send_quits(struct exchange *x)
{
	if (x->quit_unaddressed && machines_find(&x->machines, &x->coll)) {
		meeting_targets(x, &x->quits);
		x->quit_unaddressed = false;
	}
	for_each_rank(rank, &x->quits) {
		if (exchange_send(x, member_of(&x->coll, rank), &x->quit, NULL))
			continue;
		rankset_remove(&x->quits, rank);
		x->coll.ep->work++;
	}
}

static void begin_step(struct exchange *x, struct signature call)
{
	x->call = call;
	x->way = x->next_way;
	x->next_way = WAY_COPIED;
	x->running = true;
	x->streaming = false;
	x->met = -1;
	x->odd_rank = NO_RANK;
	x->suspect = NO_RANK;
}

void exchange_run(struct exchange *x, bool may_emit)
{
	if (!x->streaming && !meeting_run(x, may_emit))
		return;
	x->streaming = x->way == WAY_STREAMED && x->odd_rank == NO_RANK;
	if (x->streaming && !stream_run(x, may_emit))
		return;
	x->finished = present_key(x);
	if (unlikely(x->odd_rank != NO_RANK))
		exchange_fail(x, FAULT_DISAGREED, x->odd_rank);
	else
		end_step(x);
}

bool exchange_closed(const struct exchange *x, int rank)
{
	const struct coll *coll = &x->coll;

	return member_fault(coll, rank) &&
	       (msg_closed(coll->ep, member_of(coll, rank)) ||
		team_left(coll->context->team, coll->context->map[rank]));
}

/* Whether an end keeps the step from finishing. Nobody has finished if we have yet to send. */
static bool starved(struct exchange *x)
{
	if (x->coll.replaced || x->met < 0)
		return true;
	return x->streaming ? stream_starved(x) : meeting_starved(x);
}

static void check_step(struct exchange *x)
{
	if (unlikely(x->heard.type) && !after(x->heard.key.step, x->coll.step))
		exchange_fail(x, x->heard.fault, x->heard.rank);
	else if (likely(x->coll.ended == NO_RANK))
		return;
	else if (starved(x))
		fail_for_end(x);
	else if (!x->streaming && (x->suspect == NO_RANK || !x->asked_of_end))
		ask_begin(x);
}

/* The rank that a running step needs next, or NO_RANK. */
int exchange_needs(const struct exchange *x)
{
	int rank = x->met < 0	? x->machines.heard :
		   x->streaming ? stream_needs(x) :
				  meeting_needs(x);

	return rank == x->coll.steps.rank ? NO_RANK : rank;
}

static bool test(struct coll *coll)
{
	struct exchange *x = to_exchange(coll);

	coll->needs = x->running ? exchange_needs(x) : NO_RANK;
	return !x->running && (!coll->regrouping || coll->proposed);
}

static bool awaits_caller(struct coll *coll)
{
	struct exchange *x = to_exchange(coll);

	return x->streaming && stream_awaits_caller(x);
}

static void begin_epoch(struct exchange *x)
{
	for (int rank = 0; rank < x->ranks; rank++)
		if (same_epoch(&x->source[rank].early.epoch, &x->coll.epoch))
			x->source[rank].present = x->source[rank].early;
	kept_free_all(x);
	machines_forget(&x->machines);
	x->quit_unaddressed = false;
	x->heard.type = HEADER_NONE;
	begin_step(x, (struct signature){ .kind = regroup_algorithm.kind });
	x->coll.ep->work++;
	exchange_run(x, true);
}

/* In every pass, since other ranks wait for what this one passes on, also between its calls. */
static void advance(struct handler *handler)
{
	struct exchange *x = container_of(handler, struct exchange, coll.handler);
	struct coll *coll = &x->coll;

	/* First, because a rank that has finished may have ended already. */
	if (x->running)
		exchange_run(x, true);
	if (x->running && likely(!coll->regrouping))
		check_step(x);
	/* Before a new epoch has other machines. */
	if (unlikely(x->quit_unaddressed || !rankset_empty(&x->quits)))
		send_quits(x);
	if (unlikely(coll->regrouping) && coll->started && !test(coll) && members_propose(coll))
		begin_epoch(x);
	if (unlikely(x->question_due || !rankset_empty(&x->askers)))
		ask_advance(x);
	/* The program may be waiting on its descriptor to repeat the call. */
	if (unlikely(x->streaming) && !caller_present(coll) && coll->ep->armed &&
	    !coll->announced && awaits_caller(coll))
		endpoint_event(coll->ep);
}

static bool start(struct coll *coll, bool may_spin UNUSED)
{
	struct exchange *x = to_exchange(coll);

	begin_step(x, signature_of(coll->call));
	/* Among more than two, no rank can have finished without hearing from us. */
	if (unlikely(coll->ended != NO_RANK) &&
	    (coll->replaced || x->ranks > 2 || coll->context->team))
		fail_for_end(x);
	advance(&coll->handler);
	return !x->running;
}

static void regroup(struct coll *coll)
{
	struct exchange *x = to_exchange(coll);

	if (x->running && coll->ended != NO_RANK)
		fail_for_end(x);
	x->running = false;
	x->streaming = false;
}

static void inquire(struct coll *coll)
{
	ask_begin(to_exchange(coll));
	advance(&coll->handler);
}

static const char *awaited(struct coll *coll, struct rankset *ranks)
{
	const struct exchange *x = to_exchange(coll);
	int suspect = x->suspect == NO_RANK && x->running ? exchange_needs(x) : x->suspect;

	for (int rank = 0; rank < x->ranks; rank++)
		if (!holder_of(coll, rank))
			rankset_add(ranks, rank);
	if (rankset_empty(ranks) && x->running && suspect != NO_RANK)
		rankset_add(ranks, suspect);
	return NULL;
}

static void release(struct coll *coll)
{
	struct exchange *x = to_exchange(coll);

	kept_free_all(x);
	stream_free(&x->stream);
	machines_free(&x->machines);
	free(x->mine.data);
	free(x->all.data);
}

static const struct engine_ops exchange_ops = {
	.admit = blocks_reserve,
	.load = blocks_load,
	.store = blocks_store,
	.start = start,
	.regroup = regroup,
	.test = test,
	.awaits_caller = awaits_caller,
	.inquire = inquire,
	.awaited = awaited,
	.release = release,
};

struct coll *exchange_create(int ranks)
{
	struct exchange *x = calloc(1, sizeof(*x) + (size_t)ranks * sizeof(x->source[0]));

	if (!x || !machines_init(&x->machines, ranks)) {
		free(x);
		return NULL;
	}
	x->ranks = ranks;
	x->suspect = NO_RANK;
	x->coll.ops = &exchange_ops;
	x->coll.handler.advance = advance;
	x->coll.handler.deliver = exchange_deliver;
	blocks_init(x);
	return &x->coll;
}
