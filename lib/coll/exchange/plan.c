// SPDX-License-Identifier: MIT
/*
 * What a rank does in each round of a stream.
 *
 * Most rounds have a root, and a leader on each machine. Operands go to their leader and up a binary tree
 * of the machines to the root, and results go down the same way. So a piece takes each of those ways
 * over the network once for each machine but one, as it would in a ring. Leaders change from round to
 * round, and so does the root of an allreduce, which shares the work among ranks and machines.
 */
#include "coll/exchange/stream.h"

#include "coll/partial.h"

#define PIECE_ALIGN 64
#define LEAST_PIECE (4 * KIB)
#define LEAST_SHARE (32 * KIB) /* of a piece that is only cut so that all machines get as many */
#define ROUND_BYTES \
	(2 * MIB) /* what a rank may be sent for one piece, by all who have one for it */

struct plan {
	const struct machines *m;
	struct lane *lane;
	int self;
	bool credits; /* some give without taking, and a later round waits for this one's lane */
	int root, leader; /* that of our machine */
	int parent, children[2]; /* the leaders next to ours in the tree, or NO_RANK */
};

static void add(struct plan *p, enum move_kind kind, int peer)
{
	p->lane->moves[p->lane->count++] = (struct move){ (uint16_t)kind, (uint16_t)peer };
}

static void take(struct plan *p, enum move_kind kind, int peer)
{
	if (peer == NO_RANK)
		return;
	add(p, kind, peer);
	if (p->credits)
		add(p, GIVE_CREDIT, peer);
}

static void give(struct plan *p, enum move_kind kind, int peer)
{
	if (peer != NO_RANK)
		add(p, kind, peer);
}

/* Last, so that nothing else waits for them. */
static void take_credits(struct plan *p)
{
	for (int i = 0, count = p->lane->count; p->credits && i < count; i++) {
		struct move move = p->lane->moves[i];

		if (move_gives(move) && move.kind != GIVE_CREDIT)
			add(p, TAKE_CREDIT, move.peer);
	}
}

/* The leader of the machine that is @node above the root's, if there is one. */
static int leader_at(const struct plan *p, int node)
{
	int machine;

	if (node >= p->m->count)
		return NO_RANK;
	if (!node)
		return p->root;
	machine = machine_at(p->m, p->m->machine[p->root], node);
	return machine_rank(p->m, machine,
			    (int)(p->lane->round % (uint64_t)machine_size(p->m, machine)));
}

/*
 * A node's children are 1 and @span above it, where @span halves with each step down. Only machines that
 * are a power of two apart are ever joined, whichever the root is, so few connections are needed.
 */
static void find_tree(struct plan *p, int root)
{
	int ours = machine_at(p->m, p->m->ours, -p->m->machine[root]), node = 0, span = 1;

	p->root = root;
	p->parent = NO_RANK;
	while (2 * span <= p->m->count)
		span *= 2;
	for (; node != ours; span /= 2) {
		p->parent = leader_at(p, node);
		node += ours >= node + span ? span : 1;
	}
	p->leader = leader_at(p, node);
	p->children[0] = span > 1 ? leader_at(p, node + 1) : NO_RANK;
	p->children[1] = span > 1 ? leader_at(p, node + span) : NO_RANK;
}

/* In rank order. The first two are combined in one pass, so ours may as well come first. */
static void go_up(struct plan *p)
{
	const struct machines *m = p->m;
	int ours = m->place[p->self] - m->first[m->ours];

	if (p->self != p->leader) {
		give(p, GIVE_INPUT, p->leader);
		return;
	}
	if (ours < 2)
		add(p, ADD_OWN, p->self);
	for (int nth = 0; nth < machine_size(m, m->ours); nth++) {
		if (nth != ours)
			take(p, TAKE_OPERAND, machine_rank(m, m->ours, nth));
		else if (ours >= 2)
			add(p, ADD_OWN, p->self);
	}
	take(p, TAKE_OPERAND, p->children[0]);
	take(p, TAKE_OPERAND, p->children[1]);
	give(p, GIVE_PARTIAL, p->parent);
	if (p->self == p->root)
		add(p, FINISH, p->self);
}

static void go_down(struct plan *p)
{
	const struct machines *m = p->m;

	if (p->self != p->leader) {
		take(p, TAKE_OUTPUT, p->leader);
		return;
	}
	take(p, TAKE_OUTPUT, p->parent);
	give(p, GIVE_OUTPUT, p->children[0]);
	give(p, GIVE_OUTPUT, p->children[1]);
	for (int nth = 0; nth < machine_size(m, m->ours); nth++)
		if (machine_rank(m, m->ours, nth) != p->self)
			give(p, GIVE_OUTPUT, machine_rank(m, m->ours, nth));
}

static void plan_allreduce(struct plan *p)
{
	uint64_t round = p->lane->round;
	int machine = (int)(round % (uint64_t)p->m->count);

	p->credits = false;
	find_tree(p, machine_rank(p->m, machine,
				  (int)(round % (uint64_t)machine_size(p->m, machine))));
	go_up(p);
	go_down(p);
}

/*
 * Each block goes straight to its taker. Both give before they take, since the one piece may replace the
 * other; but a root begins alone, so that it is sent no more than it is ready for.
 */
static void plan_pair(struct plan *p, const struct stream *s, int peer)
{
	bool gives = takes_in(s->giver, p->self) && takes_in(s->taker, peer);
	bool takes = takes_in(s->giver, peer) && takes_in(s->taker, p->self);
	bool answers = peer == s->giver || peer == s->taker;

	p->credits = false;
	if (!gives && !takes)
		return;
	if (peer == p->self) {
		add(p, COPY_OWN, peer);
		return;
	}
	if (!answers)
		give(p, gives ? GIVE_INPUT : GIVE_CREDIT, peer);
	take(p, takes ? TAKE_OUTPUT : TAKE_CREDIT, peer);
	if (answers)
		give(p, gives ? GIVE_INPUT : GIVE_CREDIT, peer);
}

/* A chain in rank order, which is also the order that floats are added in. */
static void plan_scan(struct plan *p, bool inclusive, int ranks)
{
	take(p, TAKE_OPERAND, p->self ? p->self - 1 : NO_RANK);
	add(p, inclusive || !p->self ? ADD_OWN : FINISH_ADD_OWN, p->self);
	give(p, GIVE_PARTIAL, p->self + 1 < ranks ? p->self + 1 : NO_RANK);
	if (inclusive)
		add(p, FINISH, p->self);
}

/* How many rounds it takes to move one piece of each block. */
static int rounds_per_piece(const struct stream *s, int ranks)
{
	if (s->pattern == PATTERN_SPREAD)
		return s->giver == EVERYBODY ? ranks : 1;
	return s->pattern == PATTERN_PAIRS || s->pattern == PATTERN_REDUCE_EACH ? ranks : 1;
}

void plan_round(const struct stream *s, const struct machines *m, int rank, struct lane *lane)
{
	struct plan p = { m, lane, rank, .credits = lane->round + WINDOW < s->rounds };
	int ranks = m->first[m->count];
	uint64_t each = (uint64_t)rounds_per_piece(s, ranks);

	lane->block = (int)(lane->round % each);
	lane->offset = (size_t)(lane->round / each) * s->piece;
	lane->count = 0;
	if (s->pattern == PATTERN_PAIRS) {
		lane->block = (lane->block + ranks - rank) % ranks;
		plan_pair(&p, s, lane->block);
	} else if (s->pattern == PATTERN_SPREAD) {
		find_tree(&p, s->giver == EVERYBODY ? lane->block : s->giver);
		if (rank == p.root)
			add(&p, COPY_OWN, rank);
		go_down(&p);
	} else if (s->pattern == PATTERN_SCAN || s->pattern == PATTERN_EXSCAN) {
		plan_scan(&p, s->pattern == PATTERN_SCAN, ranks);
	} else if (s->pattern == PATTERN_REDUCE && s->taker == EVERYBODY) {
		plan_allreduce(&p);
	} else {
		find_tree(&p, s->taker == EVERYBODY ? lane->block : s->taker);
		go_up(&p);
	}
	take_credits(&p);
}

void plan_rounds(struct stream *s, const struct machines *m, int ranks)
{
	size_t senders = (size_t)(s->pattern == PATTERN_PAIRS ? ranks : m->largest);
	size_t most = min_u64(PIECE_BYTES, max_u64(ROUND_BYTES / senders, LEAST_PIECE));
	uint64_t pieces, even;

	if (s->reduction.type)
		most /= partial_bytes(s->reduction, 1);
	/* FINISH_ADD_OWN needs the other half of a lane's room. */
	if (s->pattern == PATTERN_EXSCAN)
		most /= 2;
	pieces = divide_up(s->bytes, most & -(size_t)PIECE_ALIGN);
	even = divide_up(pieces, (uint64_t)m->count) * (uint64_t)m->count;
	if (s->pattern == PATTERN_REDUCE && s->bytes / even >= LEAST_SHARE)
		pieces = even;
	s->piece = align_up(divide_up(s->bytes, pieces), PIECE_ALIGN);
	s->rounds = divide_up(s->bytes, s->piece) * (uint64_t)rounds_per_piece(s, ranks);
}
