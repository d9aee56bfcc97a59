// SPDX-License-Identifier: MIT
/* The exchange engine and every algorithm, on the model network. */
#include <limits.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <shmbell/collective.h>
#include <shmbell/team.h>

#include "support/net.h"
#include "base/clock.h"

/* Last, so that it leaves our ARRAY_SIZE alone. */
#include <kselftest_harness.h>

#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 150

#define UNTIL_ALL(node, condition, enough) UNTIL_EACH(node, condition, take_turn(enough))

static size_t most_words;
static int kinds;

/* Make a new group, whose calls have up to @words in a block. */
static void begin(int count, size_t words, unsigned int variation)
{
	net_begin(count, variation);
	most_words = words;
	/* The first three are even. An uneven call takes megabytes, so long series soon do without. */
	kinds = variation < 35 ? DRILL_KINDS : 3;
}

/* All ranks make the same calls in turn: each kind at all of the words, and then at a few. */
static void choose_call(struct node *node)
{
	uint64_t seed = (node->number + 1ULL) * 0x9e3779b97f4a7c15;
	size_t words =
		node->number / DRILL_KINDS % 2 ? 1 + (seed >> 32) % most_words % 41 : most_words;

	drill_prepare(&node->drill, node->group, node->number % kinds, words, seed);
	node->entered = true;
}

/* Begin or resume the rank's next call, which after a failure is a regroup. */
static int call_once(struct node *node, int64_t timeout_ns)
{
	int ret;

	if (!node->entered && !node->regrouping)
		choose_call(node);
	ret = node->regrouping ? shmbell_regroup(node->group, timeout_ns) :
				 drill_call(&node->drill, false, timeout_ns);
	if (ret == -EAGAIN || ret == -ETIMEDOUT)
		return ret;
	node->entered = false;
	if (ret) {
		MUST((ret == -ECONNRESET || ret == -EPIPE) && !node->regrouping);
		node->error = ret;
		node->regrouping = true;
		return ret;
	}
	MUST(node->regrouping || drill_is_right(&node->drill));
	node->number = node->regrouping ? 0 : node->number + 1;
	node->successes++;
	node->regrouping = false;
	return 0;
}

static void take_turn(int enough)
{
	struct node *node = nodes[below(ranks)];

	stir();
	if (node && !node->absent && node->successes < enough)
		call_once(node, 0);
}

TEST(every_number_of_ranks_gets_the_right_data)
{
	for (int count = 1; count <= 34; count++) {
		/* Every third has enough for a reduction to be streamed. */
		begin(count, (count % 3 ? 1 : 32) * KIB / count + 3, count);
		UNTIL_ALL(node, node->successes == 2 * DRILL_KINDS, 2 * DRILL_KINDS);
	}
}

TEST(so_do_more_than_a_region_has)
{
	net_begin_calm(DRILL_RANKS - 1, (struct placement){ PLACED_AT_RANDOM, 11 });
	for (int kind = 0; kind < DRILL_KINDS; kind++) {
		for (int rank = 0; rank < ranks; rank++) {
			drill_prepare(&nodes[rank]->drill, nodes[rank]->group, kind, 35, kind);
			MUST(!drill_call(&nodes[rank]->drill, true, 0));
		}
		net_settle();
		for (int rank = 0; rank < ranks; rank++) {
			struct drill *d = &nodes[rank]->drill;

			MUST(!shmbell_request_wait(d->g, &d->request, NULL, 0) &&
			     drill_is_right(d));
		}
	}
}

/* Each has more rounds than lanes. */
TEST(long_calls_go_in_pieces)
{
	for (int count = 2; count <= 4; count++) {
		begin(count, 600001, count);
		UNTIL_ALL(node, node->successes == DRILL_KINDS, DRILL_KINDS);
	}
}

/* The pages that lie wholly within its buffers of @bytes. */
static void protect(const struct drill *d, size_t bytes, int protection)
{
	size_t page = (size_t)getpagesize();
	char *buffers[] = { (char *)d->in, (char *)d->out };

	for (size_t i = 0; i < ARRAY_SIZE(buffers); i++) {
		size_t skipped = -(uintptr_t)buffers[i] % page;

		MUST(!mprotect(buffers[i] + skipped, (bytes - skipped) / page * page, protection));
	}
}

/* Nobody may touch the buffers of a call that has timed out. */
static void hidden_turn(void)
{
	struct node *node = nodes[below(ranks)];
	size_t bytes = most_words * ranks * sizeof(uint32_t);
	struct drill *d = &node->drill;

	stir();
	if (node->successes == DRILL_KINDS)
		return;
	if (node->entered)
		protect(d, bytes, PROT_READ | PROT_WRITE);
	if (call_once(node, 0) == -EAGAIN)
		protect(d, bytes, PROT_NONE);
}

TEST(a_stream_leaves_the_buffers_alone_while_its_caller_is_away)
{
	for (int variation = 0; variation < 3; variation++) {
		begin(3 + variation, 70001, variation);
		UNTIL_EACH(node, node->successes == DRILL_KINDS, hidden_turn());
	}
}

/* Whether @node is in the call with @number. */
static bool is_in(const struct node *node, int number)
{
	return node->number > number || (node->number == number && node->entered);
}

TEST(an_end_in_a_stream_leaves_nobody_waiting)
{
	for (int variation = 0; variation < 8 * DRILL_KINDS; variation++) {
		int kind = variation % DRILL_KINDS, victim;

		begin(3 + variation % 5, 17000, variation);
		kinds = DRILL_KINDS;
		for (int rank = 0; rank < ranks; rank++)
			nodes[rank]->number = kind;
		UNTIL_ALL(node, is_in(node, kind), 1);
		for (int i = below(100 * ranks); i; i--)
			take_turn(1);
		victim = below(ranks);
		end(victim, below(2) ? SHMBELL_HOLDER_DIED : SHMBELL_HOLDER_LEFT);
		UNTIL_ALL(node, node->error || node->successes, 1);
		join(victim);
		kinds = 3;
		for (int rank = 0; rank < ranks; rank++)
			nodes[rank]->successes = 0;
		UNTIL_ALL(node, node->successes > 2, INT_MAX);
	}
}

TEST(a_timeout_names_the_rank_that_is_away_from_a_stream)
{
	static uint32_t data[8][512 * KIB];

	for (int variation = 0; variation < 11; variation++) {
		struct shmbell_request *requests[8];
		int culprit;
		char name[32];

		begin(4 + variation % 5, 1, variation);
		culprit = 1 + below(ranks - 1);
		sprintf(name, "waiting for rank %d", culprit);
		for (int rank = 1; rank < ranks; rank++)
			MUST(rank == culprit ||
			     !shmbell_iallreduce(nodes[rank]->group, data[rank],
						 ARRAY_SIZE(data[0]), SHMBELL_UINT32, SHMBELL_SUM,
						 data[rank], &requests[rank]));
		MUST(shmbell_allreduce(nodes[culprit]->group, data[culprit], ARRAY_SIZE(data[0]),
				       SHMBELL_UINT32, SHMBELL_SUM, data[culprit], 0) == -EAGAIN);
		MUST(shmbell_allreduce(nodes[0]->group, data[0], ARRAY_SIZE(data[0]),
				       SHMBELL_UINT32, SHMBELL_SUM, data[0], SECOND) == -ETIMEDOUT);
		MUST(strstr(shmbell_last_error(), name));
	}
}

static void disagree_turn(int odd, size_t words)
{
	static uint32_t data[64 * KIB];
	struct node *node = nodes[below(ranks)];

	stir();
	if (node->error == -EINVAL)
		return;
	node->error = shmbell_allreduce(node->group, data, node->rank == odd ? 1 : words,
					SHMBELL_UINT32, SHMBELL_SUM, data, 0);
	MUST(node->error == -EAGAIN || node->error == -EINVAL);
}

TEST(all_ranks_hear_of_a_disagreement)
{
	for (int variation = 0; variation < 44; variation++) {
		int odd;

		begin(2 + variation % 15, 1, variation);
		odd = below(ranks);
		UNTIL_EACH(node, node->error == -EINVAL,
			   disagree_turn(odd, variation % 2 ? 64 * KIB : 2));
	}
}

TEST(so_they_do_of_roots_that_differ_by_256)
{
	struct shmbell_request *requests[MAX_RANKS + 1];
	char data[MAX_RANKS + 1] = { 0 };

	net_begin_calm(MAX_RANKS + 1, (struct placement){ PLACED_IN_BLOCKS, 16 });
	for (int rank = 0; rank < ranks; rank++)
		MUST(!shmbell_ibroadcast(nodes[rank]->group, rank == 20 ? MAX_RANKS : 0,
					 &data[rank], 1, &requests[rank]));
	net_settle();
	for (int rank = 0; rank < ranks; rank++)
		MUST(shmbell_request_wait(nodes[rank]->group, &requests[rank], NULL, 0) == -EINVAL);
}

TEST(nobody_finishes_while_one_is_absent_and_timeouts_name_it)
{
	for (int variation = 0; variation < 20; variation++) {
		char name[32];
		int culprit;

		begin(5 + variation, 1, variation);
		culprit = below(ranks);
		nodes[culprit]->absent = true;
		nodes[culprit]->frozen = variation % 2;
		sprintf(name, "waiting for rank %d ", culprit);
		for (int rank = 0; rank < ranks; rank++)
			MUST(rank == culprit || call_once(nodes[rank], 0) == -EAGAIN);
		for (int i = 1; i < 5; i++) {
			char error[512];

			MUST(call_once(nodes[(culprit + i) % ranks], SECOND) == -ETIMEDOUT);
			snprintf(error, sizeof(error), "%s ", shmbell_last_error());
			MUST(strstr(error, name));
		}
	}
}

TEST(a_death_fails_all_who_wait_even_while_another_rank_is_absent)
{
	for (int variation = 0; variation < 200; variation++) {
		int victim;

		begin(3 + variation % 14, 1, variation);
		victim = below(ranks);
		nodes[(victim + 1 + below(ranks - 1)) % ranks]->absent = true;
		for (int i = below(50 * ranks); i; i--)
			take_turn(1);
		end(victim, SHMBELL_HOLDER_DIED);
		UNTIL_ALL(node, node->error == -ECONNRESET, 1);
	}
}

TEST(and_while_another_rank_regroups_instead)
{
	for (int variation = 0; variation < 100; variation++) {
		int victim;
		struct node *odd;

		begin(3 + variation % 14, 1, variation);
		victim = below(ranks);
		odd = nodes[(victim + 1 + below(ranks - 1)) % ranks];
		odd->regrouping = true;
		for (int i = 200 * ranks; i; i--)
			take_turn(1);
		end(victim, SHMBELL_HOLDER_DIED);
		UNTIL_ALL(node, node == odd || node->error == -ECONNRESET, 1);
	}
}

TEST(ranks_that_finish_and_leave_fail_nobody)
{
	for (int variation = 0; variation < 300; variation++) {
		begin(2 + variation % 15, 5, variation);
		for (int left = 0, turns = 0; left < ranks;) {
			int rank = below(ranks);

			MUST(turns++ < MAX_TURNS);
			take_turn(4);
			MUST(!nodes[rank] || !nodes[rank]->error);
			if (nodes[rank] && nodes[rank]->successes == 4) {
				end(rank, SHMBELL_HOLDER_LEFT);
				left++;
			}
		}
	}
}

TEST(after_any_ends_and_joins_the_group_gets_going_again)
{
	for (int variation = 0; variation < 400; variation++) {
		begin(2 + variation % 10, 9, variation);
		for (int changes = 0; changes < 12; changes++) {
			int rank = below(ranks);

			for (int i = below(1 << below(12)); i; i--)
				take_turn(INT_MAX);
			if (nodes[rank])
				end(rank, below(2) ? SHMBELL_HOLDER_DIED : SHMBELL_HOLDER_LEFT);
			for (rank = 0; rank < ranks; rank++)
				if (!nodes[rank] && (below(2) || changes == 11))
					join(rank);
		}
		for (int rank = 0; rank < ranks; rank++)
			nodes[rank]->successes = 0;
		UNTIL_ALL(node, node->successes > 8, INT_MAX);
	}
}

static void split_turn(const int *colors, const int *keys)
{
	struct node *node = nodes[below(ranks)];
	int ret;

	stir();
	if (node->made)
		return;
	ret = shmbell_split(node->joined, colors[node->rank], keys[node->rank], &node->made, 0);
	MUST(!ret || ret == -EAGAIN);
	node->group = node->made;
}

TEST(a_team_is_some_ranks_in_any_order_and_only_their_deaths_fail_it)
{
	for (int variation = 0; variation < 14; variation++) {
		int colors[MAX_RANKS] = { 0 }, keys[MAX_RANKS] = { 0 };

		begin(3 + variation % 14, 23, variation);
		for (int rank = 0; rank < ranks; rank++) {
			colors[rank] = rank < 3 ? rank / 2 : below(2);
			keys[rank] = below(ranks);
		}
		UNTIL_EACH(node, node->made, split_turn(colors, keys));
		UNTIL_ALL(node, node->successes == 4, 4);
		end(1, SHMBELL_HOLDER_DIED);
		MUST(call_once(nodes[0], SECOND) == -ECONNRESET);
		MUST(strstr(shmbell_last_error(), "rank 1 died"));
		join(1);
		for (int rank = 0; rank < ranks; rank++)
			nodes[rank]->absent = !colors[rank];
		UNTIL_ALL(node, node->successes == DRILL_KINDS || node->error, DRILL_KINDS);
		for (int rank = 0; rank < ranks; rank++)
			MUST(!colors[rank] || !nodes[rank]->error);
	}
}

/* ASan fills new memory with other bytes, and so does this setting of malloc(). */
TEST(padding_never_has_what_the_heap_had)
{
	static const char ones[] = { 1, 1 }, padded[16] = { 1 };
	char in[2];

	mallopt(M_PERTURB, 0x55);
	begin(2, 1, 0);
	while (!flying)
		MUST(shmbell_alltoall(nodes[1]->group, ones, 1, in, 0) == -EAGAIN);
	MUST(flights[0].packet.bytes == sizeof(padded));
	MUST(!memcmp(flights[0].packet.data, padded, sizeof(padded)));
}

TEST(a_packet_of_the_wrong_form_is_nonsense)
{
	for (int variation = 0; variation < 3; variation++) {
		struct flight flight;

		begin(2, 1, variation);
		while (!flying)
			call_once(nodes[1], 0);
		flight = flights[0];
		flight.packet.data = (char[]){ "data" };
		flight.packet.bytes = variation ? 0 : 4;
		if (variation)
			memset(flight.header, variation == 1 ? 0 : 0xff, sizeof(flight.header));
		deliver(nodes[0], &flight);
		drop(0);
		MUST(shmbell_barrier(nodes[0]->group, SECOND) == -EPROTO);
		MUST(strstr(shmbell_last_error(), "rank 1"));
	}
}

TEST(so_is_a_piece_of_the_wrong_size_and_one_too_many)
{
	static char data[2][80 * KIB];

	for (int variation = 0; variation < 2; variation++) {
		struct shmbell_request *requests[2];
		struct flight piece;

		net_begin_calm(2, (struct placement){ PLACED_NOWHERE, 0 });
		for (int rank = 0; rank < ranks; rank++)
			MUST(!shmbell_ibroadcast(nodes[rank]->group, 1, data[rank], sizeof(data[0]),
						 &requests[rank]));
		/* The meeting's two packets, after the first of which the root sends two pieces. */
		deliver(nodes[1], &flights[0]);
		MUST(shmbell_progress(nodes[1]->group) >= 0 && flying == 4);
		piece = flights[2];
		piece.packet.bytes -= !variation;
		for (int copies = variation ? 100 : 1; copies; copies--)
			deliver(nodes[0], &piece);
		deliver(nodes[0], &flights[1]);
		MUST(shmbell_request_wait(nodes[0]->group, &requests[0], NULL, 0) == -EPROTO);
		MUST(strstr(shmbell_last_error(), "rank 1"));
	}
}

TEST_HARNESS_MAIN
