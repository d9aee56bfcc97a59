// SPDX-License-Identifier: MIT
/*
 * One step, level by level. A member's end does not fail it by itself: that rank may have done its
 * part, and what it sent may be on its way here through others. Those whom it owes a packet can tell,
 * and each rank that fails tells its own targets.
 */
#include <stdlib.h>

#include "coll/exchange/exchange.h"

/* Gives 0, -EAGAIN or -ENOMEM. @to is the endpoint's. One that has ended needs no packet. */
int exchange_send(struct exchange *x, shmbell_peer to, const struct header *header,
		  const void *data, size_t bytes)
{
	const struct remote *remote = &x->coll.ep->peers[peer_rank(to)];
	const struct team *team = x->coll.context->team;
	const struct iovec iov = { (void *)data, bytes };
	struct payload payload = { .iov = &iov };
	struct packet packet = { .kind = PACKET_COLLECTIVE,
				 .context = team_remote_id(team, peer_rank(to)),
				 .peer = to,
				 .header = header,
				 .bytes = bytes };
	uint32_t word = remote->holder.word;
	int ret;

	if (unlikely(!word || generation_after(peer_generation(to), word_generation(word))))
		return -EAGAIN;
	if (unlikely(word != holder_word(peer_generation(to), SHMBELL_HOLDER_HELD) ||
		     team_left(team, peer_rank(to))))
		return 0;
	ret = remote->transport->ops->emit(remote->transport, &packet, &payload);
	return ret == -EAGAIN || ret == -ENOMEM ? ret : 0;
}

static void end_step(struct exchange *x)
{
	x->running = false;
	x->question_due = false;
	endpoint_event(x->coll.ep);
}

/* A regroup never fails: the others could not tell which round comes next. */
void exchange_fail(struct exchange *x, enum fault fault, int culprit)
{
	if (x->coll.failure.fault || x->coll.regrouping)
		return;
	coll_fail(&x->coll, fault, culprit);
	x->quit = (struct header){ .key = present_key(x),
				   .rank = (uint16_t)culprit,
				   .type = HEADER_QUIT,
				   .fault = (uint8_t)fault };
	x->quit_sent = x->sent;
	/* Everybody learns of a disagreement in the step itself. */
	x->quits = fault == FAULT_DISAGREED ? 0 : (1U << x->levels) - 1;
	end_step(x);
}

static void fail_for_end(struct exchange *x)
{
	exchange_fail(x, member_fault(&x->coll, x->coll.ended), x->coll.ended);
}

static void send_quits(struct exchange *x)
{
	for (int level = 0; level < x->levels; level++) {
		struct header header = x->quit;

		header.key.step += level < x->quit_sent;
		if (!(x->quits & 1U << level) ||
		    exchange_send(x, member_of(&x->coll, rank_at(x, 1 << level)), &header, NULL, 0))
			continue;
		x->quits &= ~(1U << level);
		x->coll.ep->work++;
	}
}

static void begin_step(struct exchange *x, struct signature call)
{
	x->call = call;
	x->running = true;
	x->sent = 0;
	x->taken = 0;
	x->odd_rank = NO_RANK;
	x->suspect = NO_RANK;
}

static bool send_level(struct exchange *x)
{
	struct header header = { .call = x->call,
				 .key = present_key(x),
				 .rank = (uint16_t)x->odd_rank,
				 .type = HEADER_STEP };
	const void *data = NULL;
	size_t bytes = 0;
	int ret;

	if (likely(x->odd_rank == NO_RANK))
		bytes = blocks_pack(x, x->sent, &data);
	else
		header.odd = x->coll.failure.odd;
	ret = exchange_send(x, member_of(&x->coll, rank_at(x, 1 << x->sent)), &header, data, bytes);
	if (unlikely(ret == -ENOMEM))
		exchange_fail(x, FAULT_MEMORY, x->coll.steps.rank);
	x->sent += !ret;
	return !ret;
}

/* The present step's packet from the source of @level, if it has come. */
static const struct delivery *delivery_at(const struct exchange *x, int level)
{
	const struct delivery *delivery = &x->source[level].delivery[x->coll.step % 2];

	return delivery->header.type && is_present(x, &delivery->header.key) ? delivery : NULL;
}

static bool take_level(struct exchange *x)
{
	const struct delivery *delivery = delivery_at(x, x->taken);
	int source = rank_at(x, -(1 << x->taken));

	if (!delivery)
		return false;
	if (unlikely(x->coll.regrouping || x->odd_rank != NO_RANK)) {
		/* There is nothing to agree on, or one witness already. */
	} else if (unlikely(memcmp(&delivery->header.call, &x->call, sizeof(x->call)) != 0)) {
		x->odd_rank = source;
		x->coll.failure.odd = delivery->header.call;
	} else if (unlikely(delivery->header.rank != NO_RANK)) {
		x->odd_rank = delivery->header.rank;
		x->coll.failure.odd = delivery->header.odd;
	} else if (!blocks_unpack(x, x->taken, delivery->room.data, delivery->bytes)) {
		exchange_fail(x, FAULT_NONSENSE, source);
		return false;
	}
	x->taken++;
	return true;
}

static void run_levels(struct exchange *x)
{
	while (x->taken < x->levels) {
		if (!(x->sent == x->taken ? send_level(x) : take_level(x)))
			return;
		x->suspect = NO_RANK;
		x->coll.ep->work++;
	}
	if (unlikely(x->odd_rank != NO_RANK))
		exchange_fail(x, FAULT_DISAGREED, x->odd_rank);
	else
		end_step(x);
}

/* Fail if a packet that the step needs will never come. */
static void check_sources(struct exchange *x)
{
	struct coll *coll = &x->coll;

	for (int level = x->taken; level < x->levels; level++) {
		const struct header *quit = &x->source[level].quit;
		int source = rank_at(x, -(1 << level));

		if (delivery_at(x, level))
			continue;
		if (unlikely(quit->type) && same_epoch(&quit->key.epoch, &coll->epoch) &&
		    !after(quit->key.step, x->coll.step))
			exchange_fail(x, quit->fault, quit->rank);
		else if (unlikely(coll->ended != NO_RANK) && member_fault(coll, source) &&
			 (msg_closed(coll->ep, member_of(coll, source)) ||
			  team_left(coll->context->team, coll->context->map[source])))
			fail_for_end(x);
	}
	if (unlikely(coll->replaced))
		fail_for_end(x);
}

/* The rank that a running step needs next. */
int exchange_needs(const struct exchange *x)
{
	return rank_at(x, x->sent == x->taken ? 1 << x->sent : -(1 << x->taken));
}

static bool test(struct coll *coll)
{
	struct exchange *x = to_exchange(coll);

	coll->needs = x->running ? exchange_needs(x) : NO_RANK;
	return !x->running && (!coll->regrouping || coll->proposed);
}

static void begin_epoch(struct exchange *x)
{
	for (int level = 0; level < x->levels; level++) {
		x->source[level].delivery[0].header = x->source[level].early;
		x->source[level].delivery[0].bytes = 0;
	}
	begin_step(x, (struct signature){ .kind = regroup_algorithm.kind });
	x->coll.ep->work++;
	run_levels(x);
}

/* In every pass, since other ranks wait for what this one passes on, also between its calls. */
static void advance(struct handler *handler)
{
	struct exchange *x = container_of(handler, struct exchange, coll.handler);
	struct coll *coll = &x->coll;

	/* First, because a rank that has finished may have ended already. */
	if (x->running)
		run_levels(x);
	if (unlikely(coll->regrouping)) {
		if (coll->started && !test(coll) && members_propose(coll))
			begin_epoch(x);
	} else if (x->running) {
		check_sources(x);
		if (unlikely(coll->ended != NO_RANK) && (x->suspect == NO_RANK || !x->asked_of_end))
			ask_begin(x);
	}
	if (unlikely(x->quits))
		send_quits(x);
	if (unlikely(x->question_due || !rankset_empty(&x->askers)))
		ask_advance(x);
}

static bool start(struct coll *coll, bool may_spin UNUSED)
{
	struct exchange *x = to_exchange(coll);

	begin_step(x, signature_of(coll->call));
	/* With more than one level, a rank's part includes passing on what we have yet to send. */
	if (unlikely(coll->ended != NO_RANK) &&
	    (coll->replaced || x->levels > 1 || coll->context->team))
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
}

static void inquire(struct coll *coll)
{
	ask_begin(to_exchange(coll));
	advance(&coll->handler);
}

static const char *awaited(struct coll *coll, struct rankset *ranks)
{
	const struct exchange *x = to_exchange(coll);

	for (int rank = 0; rank < coll->steps.ranks; rank++)
		if (!holder_of(coll, rank))
			rankset_add(ranks, rank);
	if (rankset_empty(ranks) && x->running)
		rankset_add(ranks, x->suspect != NO_RANK ? x->suspect : exchange_needs(x));
	return NULL;
}

static void release(struct coll *coll)
{
	struct exchange *x = to_exchange(coll);

	for (int parity = 0; parity < 2; parity++) {
		for (int level = 0; level < x->levels; level++)
			free(x->source[level].delivery[parity].room.data);
		free(x->blocks[parity].data);
	}
	free(x->packed.data);
}

static const struct engine_ops exchange_ops = {
	.admit = blocks_reserve,
	.start = start,
	.regroup = regroup,
	.test = test,
	.inquire = inquire,
	.awaited = awaited,
	.release = release,
};

struct coll *exchange_create(int ranks)
{
	struct exchange *x = calloc(1, sizeof(*x));

	if (!x)
		return NULL;
	while (1 << x->levels < ranks)
		x->levels++;
	x->sent = x->levels;
	x->suspect = NO_RANK;
	x->coll.ops = &exchange_ops;
	x->coll.handler.advance = advance;
	x->coll.handler.deliver = exchange_deliver;
	blocks_init(x, ranks);
	return &x->coll;
}
