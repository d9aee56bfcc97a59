// SPDX-License-Identifier: MIT
/*
 * A meeting. The lowest rank of each machine is its leader, and takes a packet from each of the others
 * there. The leaders then go through ceil(log2(machines)) levels: at level k each sends a packet to
 * the machine 2^k above its own and takes one from that 2^k below, going round. Last, each sends one to
 * the other ranks of its machine. A record, or a machine's partial result, comes to each machine once.
 */
#include "coll/exchange/exchange.h"
#include "coll/partial.h"

/* One packet that we send or take. */
struct turn {
	enum {
		LEG_UP,
		LEG_ACROSS,
		LEG_DOWN,
	} leg;
	bool gives;
	int peer;
	int span; /* across: how many machines apart the two are */
};

static int levels(const struct machines *m)
{
	return m->count > 1 ? 32 - __builtin_clz((unsigned int)m->count - 1) : 0;
}

static bool leads(const struct exchange *x)
{
	return machine_rank(&x->machines, x->machines.ours, 0) == x->coll.steps.rank;
}

/* Our @nth turn. False if there are not so many. */
static bool find_turn(const struct exchange *x, int nth, struct turn *turn)
{
	const struct machines *m = &x->machines;
	int others = machine_size(m, m->ours) - 1, across = 2 * levels(m);

	if (!leads(x)) {
		*turn = (struct turn){ nth ? LEG_DOWN : LEG_UP, !nth, machine_rank(m, m->ours, 0),
				       0 };
		return nth < 2;
	}
	if (nth < others) {
		*turn = (struct turn){ LEG_UP, false, machine_rank(m, m->ours, nth + 1), 0 };
		return true;
	}
	nth -= others;
	if (nth < across) {
		int span = 1 << nth / 2, machine = machine_at(m, m->ours, nth % 2 ? -span : span);

		*turn = (struct turn){ LEG_ACROSS, !(nth % 2), machine_rank(m, machine, 0), span };
		return true;
	}
	nth -= across;
	if (nth >= others)
		return false;
	*turn = (struct turn){ LEG_DOWN, true, machine_rank(m, m->ours, nth + 1), 0 };
	return true;
}

/* 0 if no data travels: ranks that disagree would not know its size. */
static size_t record(const struct exchange *x)
{
	return x->odd_rank == NO_RANK ? record_bytes(&x->coll.steps.next, x->ranks) : 0;
}

/* Where what @machine adds begins in x->all. */
static size_t offset_of(const struct exchange *x, int machine)
{
	if (x->way == WAY_COMBINED)
		return (size_t)machine * partial_bytes(x->reduction, record(x));
	return x->machines.first[machine] * record(x);
}

static char *our_partial(const struct exchange *x)
{
	return x->all.data + offset_of(x, x->machines.ours);
}

static struct span place_of(const struct exchange *x, int rank)
{
	return (struct span){ x->all.data + x->machines.place[rank] * record(x), record(x) };
}

/* What the machine @sender passes on to the one @span above it: all that that one still lacks. */
static void find_across(const struct exchange *x, int sender, int span, struct span *data)
{
	const struct machines *m = &x->machines;
	int giver = x->coll.steps.next.giver, known = (int)min_u64(span, m->count - span);
	int from = sender + 1 - known;
	size_t start;

	if (giver != EVERYBODY) {
		if (machine_at(m, sender, -m->machine[giver]) < known)
			data[0] = (struct span){ x->mine.data, record(x) };
		return;
	}
	start = offset_of(x, from < 0 ? 0 : from);
	data[0] = (struct span){ x->all.data + start, offset_of(x, sender + 1) - start };
	if (from >= 0)
		return;
	start = offset_of(x, from + m->count);
	data[1] = (struct span){ x->all.data + start, offset_of(x, m->count) - start };
}

/* Where the data of @turn lies or goes, as two spans that start empty. */
static void find_data(const struct exchange *x, const struct turn *turn, struct span *data)
{
	const struct step *step = &x->coll.steps.next;
	bool gathers = step->giver == EVERYBODY && x->way == WAY_COPIED;
	const struct span mine = { x->mine.data, record(x) };
	int self = x->coll.steps.rank;
	int sender = turn->gives ? self : turn->peer, receiver = turn->gives ? turn->peer : self;

	if (!mine.bytes)
		return;
	if (turn->leg == LEG_ACROSS)
		find_across(x, x->machines.machine[sender], turn->span, data);
	else if (turn->leg == LEG_UP && takes_in(step->giver, sender))
		data[0] = gathers && !turn->gives ? place_of(x, sender) : mine;
	else if (turn->leg == LEG_DOWN && takes_in(step->taker, receiver) &&
		 receiver != step->giver)
		data[0] = gathers ? (struct span){ x->all.data, mine.bytes * (size_t)x->ranks } :
				    mine;
}

/* A leader starts with its own record. */
static void begin(struct exchange *x)
{
	if (!record(x) || !leads(x))
		return;
	if (x->way == WAY_COMBINED)
		partial_widen(x->reduction, our_partial(x), x->mine.data, record(x));
	else if (x->coll.steps.next.giver == EVERYBODY)
		memcpy(place_of(x, x->coll.steps.rank).data, x->mine.data, record(x));
}

/* Every leader combines the machines' results in the same order, and so gets the same bits. */
static void combine(struct exchange *x)
{
	for (int machine = 1; machine < x->machines.count; machine++)
		partial_add(x->reduction, x->all.data, x->all.data,
			    x->all.data + offset_of(x, machine), record(x));
	partial_finish(x->reduction, x->mine.data, x->all.data, x->ranks, record(x));
}

static void end_turn(struct exchange *x)
{
	const struct machines *m = &x->machines;

	x->met++;
	if (x->way == WAY_COMBINED && record(x) && leads(x) &&
	    x->met == machine_size(m, m->ours) - 1 + 2 * levels(m))
		combine(x);
	exchange_moved(x);
}

static bool give(struct exchange *x, const struct turn *turn)
{
	struct header header = { .call = x->call,
				 .key = present_key(x),
				 .rank = (uint16_t)x->odd_rank,
				 .type = HEADER_STEP };
	struct span data[2] = { 0 };

	if (unlikely(x->coll.regrouping))
		header.call.bytes = x->machines.hash;
	if (unlikely(x->odd_rank != NO_RANK))
		header.odd = x->coll.failure.odd;
	find_data(x, turn, data);
	return exchange_give(x, turn->peer, &header, data);
}

/* False if it has the wrong size. */
static bool unpack(struct exchange *x, const struct turn *turn, const char *from, size_t bytes)
{
	struct span data[2] = { 0 };

	find_data(x, turn, data);
	if (bytes != data[0].bytes + data[1].bytes)
		return false;
	if (bytes && x->way == WAY_COMBINED && turn->leg == LEG_UP)
		partial_add_input(x->reduction, our_partial(x), our_partial(x), from, bytes);
	else if (bytes)
		memcpy(data[0].data, from, data[0].bytes);
	if (data[1].bytes)
		memcpy(data[1].data, from + data[0].bytes, data[1].bytes);
	return true;
}

static bool take(struct exchange *x, const struct turn *turn, const struct header *header,
		 const char *data, size_t bytes)
{
	if (unlikely(x->odd_rank != NO_RANK)) {
		/* One witness is enough. */
	} else if (unlikely(memcmp(&header->call, &x->call, sizeof(x->call)) != 0)) {
		x->odd_rank = turn->peer;
		x->coll.failure.odd = header->call;
	} else if (unlikely(header->rank != NO_RANK)) {
		x->odd_rank = header->rank;
		x->coll.failure.odd = header->odd;
	} else if (!unpack(x, turn, data, bytes)) {
		exchange_fail(x, FAULT_NONSENSE, turn->peer);
		return false;
	}
	return true;
}

/*
 * Ranks that have heard of different successors may have begun the same epoch with other members and
 * machines. They must not meet, and will all begin a later one once they have heard the rest.
 */
static bool has_regrouped(const struct exchange *x, int rank)
{
	const struct regrouped *regrouped = &x->source[rank].present;

	return same_epoch(&regrouped->epoch, &x->coll.epoch) && regrouped->hash == x->machines.hash;
}

static bool take_kept(struct exchange *x, const struct turn *turn)
{
	struct kept *kept;
	bool taken;

	if (unlikely(x->coll.regrouping))
		return has_regrouped(x, turn->peer);
	kept = kept_find(x, turn->peer, HEADER_STEP, 0);
	if (!kept)
		return false;
	taken = take(x, turn, &kept->header, kept->data, kept->bytes);
	kept_drop(x, turn->peer, kept);
	return taken;
}

bool meeting_run(struct exchange *x, bool may_emit)
{
	struct turn turn;

	if (x->met < 0) {
		if (!machines_find(&x->machines, &x->coll))
			return false;
		begin(x);
		x->met = 0;
		exchange_moved(x);
	}
	while (find_turn(x, x->met, &turn)) {
		if (!(turn.gives ? may_emit && give(x, &turn) : take_kept(x, &turn)))
			return false;
		end_turn(x);
	}
	return true;
}

bool meeting_take(struct exchange *x, int rank, const struct header *header, const char *data,
		  size_t bytes)
{
	struct turn turn;

	if (!find_turn(x, x->met, &turn) || turn.gives || turn.peer != rank)
		return false;
	if (take(x, &turn, header, data, bytes))
		end_turn(x);
	return true;
}

int meeting_needs(const struct exchange *x)
{
	struct turn turn;

	return find_turn(x, x->met, &turn) ? turn.peer : NO_RANK;
}

bool meeting_starved(struct exchange *x)
{
	struct turn turn;

	for (int nth = x->met; find_turn(x, nth, &turn); nth++)
		if (!turn.gives && exchange_closed(x, turn.peer) &&
		    !kept_find(x, turn.peer, HEADER_STEP, 0))
			return true;
	return false;
}

void meeting_targets(const struct exchange *x, struct rankset *ranks)
{
	struct turn turn;

	for (int nth = 0; find_turn(x, nth, &turn); nth++)
		if (turn.gives)
			rankset_add(ranks, turn.peer);
}
