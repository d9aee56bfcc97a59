// SPDX-License-Identifier: MIT
/* The agreement of a shrink, on the model network. */
#include <shmbell/team.h>

#include "support/net.h"

/* Last, so that it leaves our ARRAY_SIZE alone. */
#include <kselftest_harness.h>

#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 150

/* Of the first rank that has returned from this shrink. */
static struct {
	bool known;
	int ranks;
	shmbell_peer members[MAX_RANKS];
} outcome;

static void check_members(const struct context *context)
{
	if (!outcome.known) {
		outcome.known = true;
		outcome.ranks = context->ranks;
		for (int rank = 0; rank < context->ranks; rank++)
			outcome.members[rank] = context_to_endpoint(context, rank);
	}
	MUST(context->ranks == outcome.ranks);
	for (int rank = 0; rank < context->ranks; rank++)
		MUST(context_to_endpoint(context, rank) == outcome.members[rank]);
}

/* Gives the node whose turn it is, if it has yet to count a success. */
static struct node *next_turn(void)
{
	struct node *node = nodes[below(ranks)];

	stir();
	return node && !node->absent && !node->successes ? node : NULL;
}

static void count(struct node *node, int ret)
{
	MUST(!ret || ret == -EAGAIN);
	node->successes = !ret;
}

/* Whoever has returned may send to any member, which must know the team by then. */
static void check_made(const struct context *context)
{
	for (int i = 0; i < context->ranks; i++) {
		const struct team_member *member = &context->team->member[context->map[i]];
		const struct node *other = nodes[context->map[i]];
		const struct team *team;

		if (!other || other->absent || other->self != context_to_endpoint(context, i))
			continue;
		team = other->engine.msg.match.teams[member->id];
		MUST(team && team->address.serial == member->serial &&
		     rankset_has(&team->members, context->ep->rank));
	}
}

static void shrink_turn(void)
{
	struct node *node = next_turn();

	if (node)
		count(node, shmbell_shrink(node->group, &node->made, 0));
	if (node && node->made) {
		check_members(&node->made->context);
		check_made(&node->made->context);
	}
}

static void regroup_turn(void)
{
	struct node *node = next_turn();

	if (node)
		count(node, shmbell_regroup(node->group, 0));
}

static void barrier_turn(void)
{
	struct node *node = next_turn();

	if (node)
		count(node, shmbell_barrier(node->made, 0));
}

static void next_call(void)
{
	outcome.known = false;
	for (int rank = 0; rank < ranks; rank++)
		if (nodes[rank])
			nodes[rank]->successes = 0;
}

static bool all_members_live(void)
{
	for (int rank = 0; rank < outcome.ranks; rank++)
		if (!nodes[peer_rank(outcome.members[rank])])
			return false;
	return true;
}

/* Each living rank returns and so is a member, has no vote left, and can use the team. */
static void finish_shrink(void)
{
	UNTIL_EACH(node, node->successes, shrink_turn());
	for (int rank = 0; rank < ranks; rank++)
		MUST(!nodes[rank] || (nodes[rank]->made->context.rank >= 0 &&
				      !nodes[rank]->engine.msg.match.store.count));
	next_call();
	if (all_members_live())
		UNTIL_EACH(node, node->successes, barrier_turn());
	next_call();
}

/* Gives @ranks if there is none. */
static int next_living(int rank)
{
	while (rank < ranks && !nodes[rank])
		rank++;
	return rank;
}

/* Every other end is the leader's. */
static void shrink_amid_ends(void)
{
	bool living[MAX_RANKS] = { 0 };

	for (int rank = 0; rank < ranks; rank++)
		living[rank] = nodes[rank];
	for (int ends = below(4); ends; ends--) {
		int rank = below(2) ? below(ranks) : next_living(0);

		for (int i = below(12 * ranks * ranks); i; i--)
			shrink_turn();
		if (nodes[rank] && next_living(next_living(0) + 1) < ranks)
			end(rank, below(8) ? SHMBELL_HOLDER_DIED : SHMBELL_HOLDER_LEFT);
	}
	finish_shrink();
	for (int rank = 0; rank < outcome.ranks; rank++)
		MUST(living[peer_rank(outcome.members[rank])]);
}

/* The second shrink is of the same group, or of the first one's team. */
TEST(all_who_return_have_the_same_members)
{
	for (int variation = 0; variation < 1000; variation++) {
		net_begin(2 + variation % 7, variation);
		shrink_amid_ends();
		for (int rank = 0; variation % 2 && rank < ranks; rank++)
			if (nodes[rank])
				nodes[rank]->group = nodes[rank]->made;
		shrink_amid_ends();
	}
}

/* Those who lack the leader's last word must do without the ones that have had it. */
TEST(the_leader_may_die_when_some_have_returned)
{
	int relays = 0;

	for (int variation = 0; variation < 1000; variation++) {
		int sent;

		net_begin(3 + variation % 6, variation);
		next_call();
		while (!outcome.known)
			shrink_turn();
		end(0, SHMBELL_HOLDER_DIED);
		sent = packets_sent;
		for (int i = below(4 * ranks); i; i--)
			shrink_turn();
		if (variation % 2)
			end(1 + below(ranks - 1), SHMBELL_HOLDER_DIED);
		UNTIL_EACH(node, node->successes, shrink_turn());
		relays += packets_sent != sent;
		finish_shrink();
		finish_shrink();
		MUST(all_members_live());
	}
	MUST(relays >= 100);
}

/* Large enough for a proposal to have several parts. */
TEST(votes_go_only_to_and_from_the_leader)
{
	net_begin(150, 0);
	next_call();
	end(0, SHMBELL_HOLDER_DIED);
	end(130, SHMBELL_HOLDER_DIED);
	for (int rank = 0; rank < ranks; rank++)
		while (nodes[rank] && word_held(endpoint_holder(&nodes[rank]->engine.ep, 0)))
			stir();
	UNTIL_EACH(node, node->successes, shrink_turn());
	MUST(outcome.ranks == ranks - 2 && packets_sent <= 10 * ranks);
	for (int rank = 2; rank < ranks; rank++)
		for (int other = 0; nodes[rank] && other < ranks; other++)
			MUST(!nodes[rank]->engine.msg.senders[other] == (other != 1));
}

static void failing_barrier_turn(void)
{
	struct node *node = next_turn();
	int ret = node ? shmbell_barrier(node->made, 0) : -EAGAIN;

	MUST(ret == -EAGAIN || ret == -EPIPE);
	if (ret == -EPIPE)
		node->successes = 1;
}

/* It does not end, so only the agreement can tell the others that it will never be in their team. */
TEST(nobody_waits_for_one_that_has_left_the_old_team_meanwhile)
{
	int included = 0;

	for (int variation = 0; variation < 1000; variation++) {
		struct node *leaver;

		net_begin(3 + variation % 4, variation);
		next_call();
		finish_shrink();
		for (int rank = 0; rank < ranks; rank++)
			nodes[rank]->group = nodes[rank]->made;
		for (int i = below(8 * ranks * ranks); i; i--)
			shrink_turn();
		leaver = nodes[below(ranks)];
		shmbell_leave(leaver->group);
		shmbell_leave(leaver->successes ? leaver->made : NULL);
		leaver->absent = true;
		UNTIL_EACH(node, node->successes, shrink_turn());
		next_call();
		if (outcome.ranks < ranks)
			continue;
		included++;
		UNTIL_EACH(node, node->successes, failing_barrier_turn());
	}
	MUST(included >= 100 && included <= 950);
}

static void crowded_turn(void)
{
	struct node *node = next_turn();

	if (!node)
		return;
	node->error = shmbell_shrink(node->group, &node->made, 0);
	count(node, node->error == -ENOSPC ? 0 : node->error);
}

TEST(all_or_none_fail_for_a_rank_that_has_no_id_and_dies)
{
	int refusals = 0;

	for (int variation = 0; variation < 500; variation++) {
		struct team *team;

		net_begin(3 + variation % 3, variation);
		while (!team_reserve(&nodes[1]->engine.msg, &team))
			;
		for (int i = below(4 * ranks); i; i--)
			crowded_turn();
		end(1, SHMBELL_HOLDER_DIED);
		UNTIL_EACH(node, node->successes, crowded_turn());
		for (int rank = 2; rank < ranks; rank++)
			MUST(nodes[rank]->error == nodes[0]->error);
		refusals += nodes[0]->error == -ENOSPC;
	}
	MUST(refusals >= 25 && refusals <= 475);
}

/* The first rank that has made its team, and has not been given it. Or -1. */
static int find_decider(void)
{
	for (int rank = 0; rank < ranks; rank++)
		if (nodes[rank] &&
		    nodes[rank]->engine.groups.next != nodes[rank]->engine.groups.prev)
			return rank;
	return -1;
}

/* Afterwards no first holder is left. */
static void replace_all(void)
{
	for (int rank = 0; rank < ranks; rank++) {
		end(rank, SHMBELL_HOLDER_DIED);
		join(rank);
	}
	UNTIL_EACH(node, node->successes, regroup_turn());
}

/*
 * The first or last rank is replaced, and another dies in the regroup, which perhaps only some finish.
 * Before that, all may have given up a shrink.
 */
TEST(a_regroup_that_only_some_have_finished_counts_for_all)
{
	int mixed = 0;

	for (int variation = 0; variation < 1500; variation++) {
		int heir, decider, finished = 0, witnesses = 0, unfinished = 0;

		net_begin(4 + variation % 5, variation);
		heir = below(2) ? ranks - 1 : 0;
		if (!below(3))
			replace_all();
		next_call();
		end(heir, SHMBELL_HOLDER_DIED);
		for (int i = variation % 2 * below(40 * ranks * ranks); i && find_decider() < 0;
		     i--)
			shrink_turn();
		decider = find_decider();
		join(heir);
		while (!nodes[0]->successes && !nodes[ranks - 1]->successes &&
		       below(30 * ranks * ranks))
			regroup_turn();
		end(1, SHMBELL_HOLDER_DIED);
		for (int i = below(8 * ranks); i; i--)
			regroup_turn();
		for (int rank = 0; rank < ranks; rank++) {
			finished += nodes[rank] && nodes[rank]->successes;
			unfinished += nodes[rank] && !nodes[rank]->successes;
			witnesses += nodes[rank] && nodes[rank]->successes && rank != heir &&
				     rank != decider;
		}
		/* The others can complete the earlier epoch's shrink without those two, who then wait. */
		if (finished && !witnesses)
			continue;
		if (!nodes[heir]->successes) {
			MUST(shmbell_shrink(nodes[heir]->group, &nodes[heir]->made, 0) == -EINVAL);
			end(heir, SHMBELL_HOLDER_LEFT);
		}
		mixed += finished && unfinished;
		next_call();
		finish_shrink();
	}
	MUST(mixed >= 30);
}

TEST_HARNESS_MAIN
